//! Checks a call's arguments against its tool's JSON Schema.
//!
//! The schema is a server's, and references can make a short one cost exponential time, so every step is counted.
//! The arguments are read where they lie. A keyword that is not implemented, such as a reference to another document,
//! makes the answer unsure, and only what surely does not fit is refused.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::{Map, Value};

use super::scan::unquote;
use super::value::{canonical, children};
use crate::lock;
use crate::text::{suggestion, truncate};

const BASE_STEPS: usize = 1_000_000;
const STEPS_PER_BYTE: usize = 8;
const BYTES_PER_STEP: usize = 64;
/// Past each of these, the answer is unsure.
const MAX_LEVELS: usize = 192;
const MAX_PATTERNS: usize = 64;
const PATTERN_BYTES: usize = 256 * 1024;
const MATCHED_BYTES: usize = 64 * 1024;
const UNCHECKED: [&str; 9] = [
    "$dynamicRef",
    "$recursiveRef",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "format",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// What the value of a `$ref` names in its own document.
pub fn referenced<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    root.pointer(reference.as_str()?.strip_prefix('#')?)
}

pub struct Schema {
    root: Value,
    /// By the pattern, and whether it is for ASCII text.
    patterns: Mutex<HashMap<(String, bool), Option<Regex>>>,
}

struct Misfit {
    /// From the inside out.
    path: Vec<String>,
    why: String,
}

/// `Ok(false)` is unsure.
type Fit = Result<bool, Misfit>;

fn demand(holds: bool, why: impl FnOnce() -> String) -> Fit {
    if holds {
        Ok(true)
    } else {
        Err(Misfit {
            path: Vec::new(),
            why: why(),
        })
    }
}

fn within(fit: Fit, name: impl ToString) -> Fit {
    fit.map_err(|mut misfit| {
        misfit.path.push(truncate(&name.to_string(), 100).into());
        misfit
    })
}

fn all(mut fits: impl Iterator<Item = Fit>) -> Fit {
    fits.try_fold(true, |is_sure, fit| Ok(fit? && is_sure))
}

fn number(text: &str) -> Option<f64> {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        .then(|| text.parse().ok())?
}

fn has_type(text: &str, name: &Value) -> bool {
    match name.as_str().unwrap_or_default() {
        "object" => text.starts_with('{'),
        "array" => text.starts_with('['),
        "string" => text.starts_with('"'),
        "boolean" => text.starts_with(['t', 'f']),
        "null" => text == "null",
        "number" => number(text).is_some(),
        "integer" => number(text).is_some_and(|number| number.trunc() == number),
        _ => true,
    }
}

fn one_or_more(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn shown(value: &Value) -> String {
    truncate(&value.to_string(), 300).into()
}

impl Schema {
    /// Text that is no schema demands nothing.
    pub fn new(json: &str) -> Self {
        Self {
            root: serde_json::from_str(json).unwrap_or_default(),
            patterns: Mutex::default(),
        }
    }

    /// Says what is wrong, if anything is.
    pub fn check(&self, arguments: &str) -> Result<(), String> {
        let mut walk = Walk {
            schema: self,
            steps: BASE_STEPS + STEPS_PER_BYTE * arguments.len(),
            levels: 0,
        };
        match walk.fit(&self.root, arguments.trim()) {
            _ if walk.steps == 0 => Err("its schema takes too many steps to check them".into()),
            Ok(_) => Ok(()),
            Err(Misfit { path, why }) if path.is_empty() => Err(format!("the object {why}")),
            Err(Misfit { path, why }) => Err(format!(
                "`{}` {why}",
                Vec::from_iter(path.into_iter().rev()).join(".")
            )),
        }
    }
}

struct Walk<'a> {
    schema: &'a Schema,
    steps: usize,
    levels: usize,
}

impl Walk<'_> {
    /// Whether any steps are left.
    fn spend(&mut self, steps: usize) -> bool {
        self.steps = self.steps.saturating_sub(steps);
        self.steps > 0
    }

    fn children<'t>(&mut self, text: &'t str) -> Vec<(&'t str, &'t str)> {
        let members = if self.spend(text.len() / BYTES_PER_STEP) {
            children(text)
        } else {
            Vec::new()
        };
        self.spend(members.len());
        members
    }

    fn fit(&mut self, schema: &Value, text: &str) -> Fit {
        let Value::Object(keywords) = schema else {
            return demand(*schema != false, || "is not allowed".into());
        };
        // An inner `$id` changes what references mean, and OpenAPI's `nullable` is meant though it is no keyword.
        let is_doubtful = (self.levels > 0 && keywords.contains_key("$id"))
            || (text == "null" && schema["nullable"] == true);
        if !self.spend(1 + keywords.len()) || self.levels == MAX_LEVELS || is_doubtful {
            return Ok(false);
        }
        self.levels += 1;
        let is_older = || {
            self.schema.root["$schema"]
                .as_str()
                .is_some_and(|uri| uri.contains("draft-0"))
        };
        let fit = match keywords.get("$ref").filter(|_| is_older()) {
            Some(target) => self.keyword(schema, "$ref", target, text),
            None => self.all_of(schema, keywords, text),
        };
        self.levels -= 1;
        fit.inspect_err(|misfit| _ = self.spend(misfit.why.len() / 8))
    }

    fn all_of(&mut self, schema: &Value, keywords: &Map<String, Value>, text: &str) -> Fit {
        let is_sure = all(keywords
            .iter()
            .map(|(name, value)| self.keyword(schema, name, value, text)))?;
        let has = |words: &[&str]| {
            keywords
                .keys()
                .any(|name| words.iter().any(|word| name.ends_with(word)))
        };
        let inside = match text.as_bytes().first() {
            Some(b'{') if has(&["roperties", "required", "propertyNames"]) => {
                self.object(schema, text)?
            }
            Some(b'[') if has(&["tems"]) => self.array(schema, text)?,
            _ => true,
        };
        Ok(is_sure && inside)
    }

    fn keyword(&mut self, schema: &Value, name: &str, value: &Value, text: &str) -> Fit {
        let bound =
            |holds: fn(f64, f64) -> bool, words: &str| match number(text).zip(value.as_f64()) {
                // Beyond this, a number is rounded.
                Some((given, bound)) if given == bound && given.abs() >= 2f64.powi(53) => Ok(false),
                pair => demand(
                    pair.is_none_or(|(given, bound)| holds(given, bound)),
                    || format!("must be {words} {value}"),
                ),
            };
        match name {
            "type" => demand(
                one_or_more(value).iter().any(|name| has_type(text, name)),
                || format!("must be of type {}", shown(value)),
            ),
            "enum" if value.is_array() => {
                let is_listed = one_or_more(value)
                    .iter()
                    .any(|option| self.equals(option, text));
                demand(is_listed, || format!("must be one of {}", shown(value)))
            }
            "const" => demand(self.equals(value, text), || {
                format!("must be {}", shown(value))
            }),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf"
            | "minLength" | "maxLength" | "pattern"
                if !self.spend(text.len() / BYTES_PER_STEP) =>
            {
                Ok(false)
            }
            "minimum" => bound(|given, bound| given >= bound, "at least"),
            "maximum" => bound(|given, bound| given <= bound, "at most"),
            "exclusiveMinimum" => bound(|given, bound| given > bound, "more than"),
            "exclusiveMaximum" => bound(|given, bound| given < bound, "less than"),
            "multipleOf" => match text
                .parse::<i128>()
                .ok()
                .zip(value.as_u64().filter(|divisor| *divisor > 0))
            {
                Some((given, divisor)) => demand(given % i128::from(divisor) == 0, || {
                    format!("must be a multiple of {value}")
                }),
                None => Ok(number(text).is_none()),
            },
            "minLength" | "maxLength" if text.starts_with('"') => counted(
                schema,
                "Length",
                unquote(text).chars().count(),
                "characters",
            ),
            "pattern" if text.starts_with('"') => {
                match value.as_str().and_then(|it| self.finds(it, &unquote(text))) {
                    Some(is_found) => demand(is_found, || format!("must match {}", shown(value))),
                    None => Ok(false),
                }
            }
            "$ref" => {
                let pointer = value.as_str().and_then(|uri| uri.strip_prefix('#'));
                self.spend(pointer.map_or(0, str::len) / 8);
                referenced(&self.schema.root, value).map_or(Ok(false), |it| self.fit(it, text))
            }
            "allOf" => all(one_or_more(value)
                .iter()
                .map_while(|part| self.spend(1).then(|| self.fit(part, text)))),
            "anyOf" | "oneOf" => self.choice(one_or_more(value), name == "oneOf", text),
            "not" => match self.fit(value, text) {
                Ok(is_sure) => {
                    demand(!is_sure, || "has a form that is ruled out".into()).map(|_| false)
                }
                Err(_) => Ok(true),
            },
            "if" => match self.fit(value, text) {
                Ok(false) => Ok(false),
                fit => self.fit(&schema[if fit.is_ok() { "then" } else { "else" }], text),
            },
            _ => Ok(!UNCHECKED.contains(&name)),
        }
    }

    fn choice(&mut self, options: &[Value], is_exclusive: bool, text: &str) -> Fit {
        let (mut sure, mut unsure, mut nearest) = (0, 0, None::<Misfit>);
        for option in options {
            match self.fit(option, text) {
                _ if !self.spend(1) => return Ok(false),
                Ok(true) if !is_exclusive => return Ok(true),
                Ok(true) => sure += 1,
                Ok(false) => unsure += 1,
                Err(misfit)
                    if nearest
                        .as_ref()
                        .is_some_and(|it| it.why.ends_with("type \"null\"")) =>
                {
                    nearest = Some(misfit)
                }
                Err(misfit) => {
                    nearest = nearest
                        .filter(|it| it.path.len() >= misfit.path.len())
                        .or(Some(misfit))
                }
            }
        }
        match nearest.filter(|_| sure + unsure == 0) {
            Some(misfit) => Err(misfit),
            None => demand(sure < 2, || {
                "fits more than one of the forms in `oneOf`".into()
            })
            .map(|_| unsure == 0),
        }
    }

    fn equals(&mut self, value: &Value, text: &str) -> bool {
        self.spend(1 + text.len() / BYTES_PER_STEP)
            && match value {
                Value::Null => text == "null",
                Value::Bool(wanted) => text.starts_with(if *wanted { 't' } else { 'f' }),
                Value::Number(wanted) => number(text) == wanted.as_f64(),
                Value::String(wanted) => text.starts_with('"') && unquote(text) == *wanted,
                Value::Array(wanted) => {
                    let items = if text.starts_with('[') {
                        self.children(text)
                    } else {
                        return false;
                    };
                    items.len() == wanted.len()
                        && wanted
                            .iter()
                            .zip(items)
                            .all(|(it, (_, item))| self.equals(it, item))
                }
                Value::Object(wanted) => {
                    let members = if text.starts_with('{') {
                        self.children(text)
                    } else {
                        return false;
                    };
                    let is_wanted = |(key, member)| {
                        wanted
                            .get(&*unquote(key))
                            .is_some_and(|it| self.equals(it, member))
                    };
                    members.len() == wanted.len() && members.into_iter().all(is_wanted)
                }
            }
    }

    /// `None` if that cannot be told, as for a pattern that looks ahead.
    fn finds(&mut self, pattern: &str, text: &str) -> Option<bool> {
        (text.len() <= MATCHED_BYTES && self.spend(1 + text.len() + pattern.len() / 8))
            .then_some(())?;
        // Here these are the ends of a word, and in JavaScript plain characters.
        (!pattern.contains(r"\<") && !pattern.contains(r"\>")).then_some(())?;
        // Unicode's classes are large, and on ASCII they mean the same.
        let (mut patterns, key) = (
            lock(&self.schema.patterns),
            (pattern.to_owned(), text.is_ascii() && pattern.is_ascii()),
        );
        (patterns.len() < MAX_PATTERNS || patterns.contains_key(&key)).then_some(())?;
        let build = |(_, is_ascii): &_| {
            RegexBuilder::new(pattern)
                .unicode(!is_ascii)
                .size_limit(PATTERN_BYTES)
                .build()
                .ok()
        };
        Some(
            patterns
                .entry(key)
                .or_insert_with_key(build)
                .as_ref()?
                .is_match(text.as_bytes()),
        )
    }

    fn object(&mut self, schema: &Value, text: &str) -> Fit {
        let members: Vec<_> = self
            .children(text)
            .into_iter()
            .map(|(key, value)| (unquote(key), key, value))
            .collect();
        let mut is_sure = counted(schema, "Properties", members.len(), "members")?;
        for name in schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
        {
            let is_there = !self.spend(1 + members.len() / 4)
                || members.iter().any(|(given, ..)| given == name);
            within(demand(is_there, || "is missing".into()), name)?;
        }
        let (named, others) = (&schema["properties"], &schema["additionalProperties"]);
        for (name, key, value) in &members {
            let mut parts: Vec<&Value> = [&named[&**name]]
                .into_iter()
                .filter(|part| !part.is_null())
                .collect();
            let mut is_placed = true;
            for (pattern, part) in schema["patternProperties"]
                .as_object()
                .into_iter()
                .flatten()
            {
                let is_found = self.finds(pattern, name);
                is_placed &= is_found.is_some();
                parts.extend((is_found == Some(true)).then_some(part));
                if self.steps == 0 {
                    return Ok(false);
                }
            }
            if parts.is_empty() && is_placed {
                let known = || {
                    named
                        .as_object()
                        .into_iter()
                        .flatten()
                        .take(100)
                        .map(|(name, _)| truncate(name, 100))
                };
                let unknown = || {
                    format!(
                        "is not a known name{}",
                        suggestion(truncate(name, 100), known())
                    )
                };
                // Looking for the nearest name is the costly part.
                within(demand(*others != false || !self.spend(100), unknown), name)?;
                parts.push(others);
            }
            let fits = all(parts.into_iter().map(|part| self.fit(part, value)));
            // Models write `null` for an argument that they leave out, and most servers take it so.
            let is_optional = || {
                !schema["required"]
                    .as_array()
                    .is_some_and(|all| all.iter().any(|it| it == &**name))
            };
            let fits = if *value == "null" && fits.is_err() && is_optional() {
                Ok(false)
            } else {
                fits
            };
            is_sure &= within(fits, name)?
                & within(self.fit(&schema["propertyNames"], key), name)?
                & is_placed;
        }
        Ok(is_sure)
    }

    fn array(&mut self, schema: &Value, text: &str) -> Fit {
        let items = self.children(text);
        let mut is_sure = counted(schema, "Items", items.len(), "items")?;
        if schema["uniqueItems"] == true && self.spend(text.len()) {
            let distinct: HashSet<String> = items.iter().map(|(_, item)| canonical(item)).collect();
            demand(distinct.len() == items.len(), || {
                "must not repeat an item".into()
            })?;
            // One number has several spellings.
            is_sure &= items.iter().all(|(_, item)| item.starts_with('"'));
        }
        let (first, rest) = match (&schema["items"], schema["prefixItems"].as_array()) {
            (Value::Array(first), _) => (&first[..], &schema["additionalItems"]),
            (rest, first) => (first.map_or(&[][..], Vec::as_slice), rest),
        };
        let fits = items
            .iter()
            .enumerate()
            .map(|(at, (_, item))| within(self.fit(first.get(at).unwrap_or(rest), item), at));
        Ok(all(fits)? && is_sure)
    }
}

/// Holds `count` to the schema's `min` and `max` of that `kind`.
fn counted(schema: &Value, kind: &str, count: usize, units: &str) -> Fit {
    let bounds = schema
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(name, bound)| Some((name.strip_suffix(kind)?, bound.as_f64()?)));
    all(bounds.map(|(side, bound)| match side {
        "min" => demand(count as f64 >= bound, || {
            format!("must have at least {bound} {units}")
        }),
        "max" => demand(count as f64 <= bound, || {
            format!("must have at most {bound} {units}")
        }),
        _ => Ok(true),
    }))
}
