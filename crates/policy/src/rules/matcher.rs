//! What a rule can say of one argument's value, such as `{ not = { equals = "acme" } }`.
//!
//! A matcher has three answers: yes, no, and unknown. `not` leaves unknown as it is, so a value of
//! the wrong type cannot slip past a negated matcher.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::slice;

use regex::Regex;
use serde_json::{Number, Value};
use url::Url;

use super::facts::ResolvePath;
use super::sql;
use crate::hosts::{Destination, HostPattern};
use crate::pattern::wildcard_matches;

const MATCHER_NAMES: &str = "`equals`, `one_of`, `glob`, `regex`, `range`, `within`, `host`, \
                             `sql`, `present`, `not`, `any`, `all`";

/// A matcher's answer. `None` is unknown: the value is missing, or is not of the kind that the
/// matcher reads.
type Truth = Option<bool>;

#[derive(Clone, Debug)]
pub(super) enum Matcher {
    OneOf(Vec<Value>),
    Glob(String),
    Regex(Regex),
    /// Both bounds are inclusive.
    Range {
        min: Option<Number>,
        max: Option<Number>,
    },
    Within {
        written: String,
        /// The absolute path that `written` stands for, once the config's reader has found it.
        resolved: Option<PathBuf>,
    },
    Host(HostPattern),
    /// One PostgreSQL statement that only reads.
    ReadOnlySql,
    Present(bool),
    Not(Box<Self>),
    /// At least one of these matchers matches the value.
    Any(Vec<Self>),
    /// All of these matchers match the value.
    All(Vec<Self>),
    /// The value is a list, and the matcher matches at least one of its items.
    AnyItem(Box<Self>),
    /// The value is a list, and the matcher matches all of its items.
    AllItems(Box<Self>),
}

impl Matcher {
    /// Parses a table, all of whose entries must match.
    pub(super) fn parse(table: &Value) -> Result<Self, String> {
        let Some(entries) = table.as_object().filter(|entries| !entries.is_empty()) else {
            return Err(format!(
                "{table} is no matcher; write one such as {{ equals = \"x\" }}"
            ));
        };

        let mut matchers = Vec::new();
        for (name, operand) in entries {
            matchers.push(parse_entry(name, operand)?);
        }
        if matchers.len() == 1 {
            return Ok(matchers.remove(0));
        }
        Ok(Self::All(matchers))
    }

    /// Calls `visit` with the text and the resolved path of each `within` matcher.
    pub(super) fn visit_paths(&mut self, visit: &mut dyn FnMut(&str, &mut Option<PathBuf>)) {
        match self {
            Self::Within { written, resolved } => visit(written, resolved),
            Self::Not(inner) | Self::AnyItem(inner) | Self::AllItems(inner) => {
                inner.visit_paths(visit);
            }
            Self::Any(matchers) | Self::All(matchers) => {
                for matcher in matchers {
                    matcher.visit_paths(visit);
                }
            }
            _ => {}
        }
    }

    /// For a `regex` or a `glob`, a regular expression that matches the same strings.
    pub(super) fn to_regex(&self) -> Option<String> {
        match self {
            Self::Regex(regex) => Some(regex.as_str().into()),
            Self::Glob(glob) => {
                let literals: Vec<_> = glob.split('*').map(regex::escape).collect();
                Some(format!("(?s)^{}$", literals.join(".*")))
            }
            _ => None,
        }
    }

    /// Tests an argument's value, which is `None` if the argument is missing.
    pub(super) fn test(&self, value: Option<&Value>, resolve: ResolvePath<'_>) -> Truth {
        match self {
            Self::OneOf(choices) => {
                let value = value?;
                any(choices.iter().map(|choice| equals(value, choice)))
            }
            Self::Glob(glob) => Some(wildcard_matches(glob, value?.as_str()?)),
            Self::Regex(regex) => Some(regex.is_match(value?.as_str()?)),
            Self::Range { min, max } => {
                is_in_range(value?.as_number()?, min.as_ref(), max.as_ref())
            }
            Self::Within { resolved, .. } => {
                is_within(value?.as_str()?, resolved.as_deref(), resolve)
            }
            Self::Host(pattern) => {
                let destination = unambiguous_destination(value?.as_str()?)?;
                Some(pattern.matches(&destination))
            }
            Self::ReadOnlySql => Some(sql::only_reads(value?.as_str()?)),
            // Some servers read `null` as absent, and some do not.
            Self::Present(_) if value == Some(&Value::Null) => None,
            Self::Present(wanted) => Some(value.is_some() == *wanted),
            Self::Not(inner) => not(inner.test(value, resolve)),
            Self::Any(matchers) => any(matchers.iter().map(|inner| inner.test(value, resolve))),
            Self::All(matchers) => all(matchers.iter().map(|inner| inner.test(value, resolve))),
            Self::AnyItem(inner) => {
                let items = value?.as_array()?;
                any(items.iter().map(|item| inner.test(Some(item), resolve)))
            }
            Self::AllItems(inner) => {
                let items = value?.as_array()?;
                all(items.iter().map(|item| inner.test(Some(item), resolve)))
            }
        }
    }
}

fn not(answer: Truth) -> Truth {
    answer.map(|holds| !holds)
}

/// Yes if one answer is yes, whatever the others are. Otherwise unknown if one is unknown.
fn any(answers: impl IntoIterator<Item = Truth>) -> Truth {
    let mut result = Some(false);
    for answer in answers {
        match answer {
            Some(true) => return Some(true),
            Some(false) => {}
            None => result = None,
        }
    }
    result
}

/// No if one answer is no, whatever the others are. Otherwise unknown if one is unknown.
fn all(answers: impl IntoIterator<Item = Truth>) -> Truth {
    not(any(answers.into_iter().map(not)))
}

/// Whole numbers are compared exactly, since ids can be too large for a float to tell apart.
fn compare(left: &Number, right: &Number) -> Option<Ordering> {
    if let Some(left) = left.as_i128()
        && let Some(right) = right.as_i128()
    {
        return Some(left.cmp(&right));
    }
    left.as_f64()?.partial_cmp(&right.as_f64()?)
}

/// Compares two strings, two booleans or two numbers. Any other pair is unknown.
fn equals(left: &Value, right: &Value) -> Truth {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left == right),
        (Value::Bool(left), Value::Bool(right)) => Some(left == right),
        (Value::Number(left), Value::Number(right)) => compare(left, right).map(Ordering::is_eq),
        _ => None,
    }
}

fn is_in_range(number: &Number, min: Option<&Number>, max: Option<&Number>) -> Truth {
    let meets_min = match min {
        Some(min) => compare(number, min).map(Ordering::is_ge),
        None => Some(true),
    };
    let meets_max = match max {
        Some(max) => compare(number, max).map(Ordering::is_le),
        None => Some(true),
    };
    all([meets_min, meets_max])
}

fn is_within(text: &str, folder: Option<&Path>, resolve: ResolvePath<'_>) -> Truth {
    if is_url(text) {
        return None;
    }
    let path = resolve(text)?;
    Some(path.starts_with(folder?))
}

fn is_url(text: &str) -> bool {
    const FILE_SCHEME: &str = "file:";
    let start = text.get(..FILE_SCHEME.len());
    text.contains("://") || start.is_some_and(|start| start.eq_ignore_ascii_case(FILE_SCHEME))
}

/// Where a URL leads, unless parsers could disagree on its host. They do when the host comes with
/// a backslash, white space, a control character or a user's name.
fn unambiguous_destination(url: &str) -> Option<Destination> {
    let (scheme, rest) = url.split_once("://")?;
    if !scheme.chars().all(|c| c.is_ascii_alphabetic()) {
        return None;
    }

    let authority = rest.split(['/', '?', '#']).next()?;
    let is_ambiguous = |c: char| matches!(c, '\\' | '@') || c.is_whitespace() || c.is_control();
    if authority.is_empty() || authority.contains(is_ambiguous) {
        return None;
    }
    Destination::from_url(&Url::parse(url).ok()?)
}

/// Parses the entry `name = operand` of a matcher's table.
fn parse_entry(name: &str, operand: &Value) -> Result<Matcher, String> {
    let expected = |what: &str| format!("`{name}` takes {what}");
    match name {
        "equals" => parse_equals(operand)
            .ok_or_else(|| expected("a string, a number, true or false; `one_of` takes a list")),
        "one_of" => parse_one_of(operand)
            .ok_or_else(|| expected("a list that is not empty, of strings alone or numbers alone")),
        "glob" => parse_strings(name, operand, parse_glob),
        "regex" => parse_strings(name, operand, parse_regex),
        "within" => parse_strings(name, operand, parse_within),
        "host" => parse_strings(name, operand, parse_host),
        "range" => parse_range(operand)
            .ok_or_else(|| expected("{ min = A, max = B }, or one of the two, with A at most B")),
        "sql" => match operand.as_str() {
            Some("postgres-read") => Ok(Matcher::ReadOnlySql),
            _ => Err(expected("\"postgres-read\"")),
        },
        "present" => match operand {
            Value::Bool(wanted) => Ok(Matcher::Present(*wanted)),
            _ => Err(expected("true or false")),
        },
        "not" => Ok(Matcher::Not(Box::new(Matcher::parse(operand)?))),
        "any" => match operand {
            Value::Array(tables) => Ok(Matcher::Any(parse_tables(name, tables)?)),
            table => Ok(Matcher::AnyItem(Box::new(Matcher::parse(table)?))),
        },
        "all" => match operand {
            Value::Array(tables) => Ok(Matcher::All(parse_tables(name, tables)?)),
            table => Ok(Matcher::AllItems(Box::new(Matcher::parse(table)?))),
        },
        _ => {
            let hint = if operand.is_object() {
                "; a nested argument goes in quotes, as \"a.b\""
            } else {
                ""
            };
            Err(format!(
                "unknown matcher `{name}`, expected one of {MATCHER_NAMES}{hint}"
            ))
        }
    }
}

fn parse_tables(name: &str, tables: &[Value]) -> Result<Vec<Matcher>, String> {
    if tables.is_empty() {
        return Err(format!("`{name}` takes a list that is not empty"));
    }
    tables.iter().map(Matcher::parse).collect()
}

fn are_comparable(left: &Value, right: &Value) -> bool {
    equals(left, right).is_some()
}

fn parse_equals(operand: &Value) -> Option<Matcher> {
    if !are_comparable(operand, operand) {
        return None;
    }
    Some(Matcher::OneOf(vec![operand.clone()]))
}

fn parse_one_of(operand: &Value) -> Option<Matcher> {
    let choices = operand.as_array()?;
    let first = choices.first()?;
    if !choices.iter().all(|choice| are_comparable(choice, first)) {
        return None;
    }
    Some(Matcher::OneOf(choices.clone()))
}

fn parse_range(operand: &Value) -> Option<Matcher> {
    let table = operand.as_object()?;
    if table.is_empty() {
        return None;
    }

    let mut min = None;
    let mut max = None;
    for (key, bound) in table {
        let bound = bound.as_number()?.clone();
        match key.as_str() {
            "min" => min = Some(bound),
            "max" => max = Some(bound),
            _ => return None,
        }
    }

    if let Some(min) = &min
        && let Some(max) = &max
        && compare(min, max) == Some(Ordering::Greater)
    {
        return None;
    }
    Some(Matcher::Range { min, max })
}

/// Parses a string, or a list of strings of which any may match.
fn parse_strings(
    name: &str,
    operand: &Value,
    parse_one: fn(&str) -> Result<Matcher, String>,
) -> Result<Matcher, String> {
    let items = match operand {
        Value::Array(items) if !items.is_empty() => items.as_slice(),
        _ => slice::from_ref(operand),
    };

    let mut matchers = Vec::new();
    for item in items {
        let Some(text) = item.as_str() else {
            return Err(format!("`{name}` takes a string, or a list of strings"));
        };
        let matcher =
            parse_one(text).map_err(|why| format!("{name} = {item} cannot be used: {why}"))?;
        matchers.push(matcher);
    }
    Ok(Matcher::Any(matchers))
}

fn parse_glob(text: &str) -> Result<Matcher, String> {
    if text.contains(['?', '[', '{']) {
        return Err("`*` is the only wildcard; for `?`, `[` or `{`, give a list or a regex".into());
    }
    Ok(Matcher::Glob(text.into()))
}

fn parse_regex(text: &str) -> Result<Matcher, String> {
    let regex = Regex::new(text).map_err(|error| error.to_string())?;
    Ok(Matcher::Regex(regex))
}

fn parse_within(text: &str) -> Result<Matcher, String> {
    if text.contains(['*', '?']) {
        return Err("name a folder or a file, with no wildcard".into());
    }
    Ok(Matcher::Within {
        written: text.into(),
        resolved: None,
    })
}

fn parse_host(text: &str) -> Result<Matcher, String> {
    let pattern = HostPattern::parse(text)?;
    Ok(Matcher::Host(pattern.on_any_port()))
}
