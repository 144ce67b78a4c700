//! The walk over a schema and a value, within a budget of steps.
//!
//! In each method, `json` is the JSON text of the value that is checked. Once the budget is spent,
//! the walk only has to end quickly: its answer is discarded, and the check fails.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::{Map, Value};

use super::fit::{Fit, FitResult, MAX_NAME_BYTES, SchemaMismatch};
use super::keywords::{
    CountBound, NumberBound, check_multiple_of, check_type, mismatch_quoting, parse_number,
};
use super::{InputSchema, local_pointer, one_or_many, resolve_reference};
use crate::text::{suggestion, truncate};
use crate::wire::scan::unquote;
use crate::wire::value::{JsonChild, canonical, children};

/// Scanning this many bytes of a value costs one step.
const SCANNED_BYTES_PER_STEP: usize = 64;
/// Handling this many bytes of a pattern, a reference or a message costs one step.
const TEXT_BYTES_PER_STEP: usize = 8;
/// Comparing a required name with this many of an object's names costs one step.
const NAMES_PER_STEP: usize = 4;
/// The cost of looking for the known name that is nearest to an unknown one.
const SUGGESTION_STEPS: usize = 100;
const MAX_SUGGESTION_CANDIDATES: usize = 100;

/// The answer is unsure for a schema that is nested deeper than this.
const MAX_DEPTH: usize = 192;
/// The answer is unsure for a pattern on a string that is longer than this.
const MAX_MATCHED_BYTES: usize = 64 * 1024;

/// Keywords that restrict a value but are not implemented, and so make the answer unsure.
const UNCHECKED_KEYWORDS: [&str; 9] = [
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
/// Keywords that may read the whole of a number or a string, and so cost steps by its length.
const SCANNING_KEYWORDS: [&str; 8] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
];
/// How the keywords about an object's members end. The first suffix lacks its initial so that it
/// covers both `properties` and the likes of `minProperties`.
const OBJECT_KEYWORD_SUFFIXES: &[&str] = &["roperties", "required", "propertyNames"];
/// The same for an array: `items`, and the likes of `minItems`.
const ARRAY_KEYWORD_SUFFIXES: &[&str] = &["tems"];

/// How many of several alternatives a value must fit.
#[derive(Clone, Copy, PartialEq)]
enum Alternatives {
    AnyOf,
    OneOf,
}

/// A member of the object that is checked.
struct NamedMember<'a> {
    /// The decoded key.
    name: Cow<'a, str>,
    json: JsonChild<'a>,
}

/// The subschemas that apply to one member of an object.
struct MemberSchemas<'a> {
    schemas: Vec<&'a Value>,
    /// Whether some pattern could not be matched against the name, so that more may apply.
    may_be_incomplete: bool,
}

/// The state of one check.
pub struct Validator<'a> {
    document: &'a InputSchema,
    steps_left: usize,
    /// How many schemas the current one is nested in, counting those reached by a reference.
    depth: usize,
}

impl<'a> Validator<'a> {
    pub fn new(document: &'a InputSchema, steps: usize) -> Self {
        Self {
            document,
            steps_left: steps,
            depth: 0,
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.steps_left == 0
    }

    /// Takes `steps` from the budget. Returns whether any are left.
    fn spend(&mut self, steps: usize) -> bool {
        self.steps_left = self.steps_left.saturating_sub(steps);
        !self.is_exhausted()
    }

    /// Returns the members or items of `json`, or none if the budget does not cover the scan.
    fn scan_children<'j>(&mut self, json: &'j str) -> Vec<JsonChild<'j>> {
        if !self.spend(json.len() / SCANNED_BYTES_PER_STEP) {
            return Vec::new();
        }
        let children = children(json);
        self.spend(children.len());
        children
    }

    /// Checks a value against `schema`, which is the document's root or a part of it.
    pub fn check(&mut self, schema: &Value, json: &str) -> FitResult {
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Bool(false) => return Err(SchemaMismatch::new("is not allowed")),
            _ => return Ok(Fit::Sure),
        };

        if !self.spend(1 + keywords.len()) || self.depth == MAX_DEPTH {
            return Ok(Fit::Unsure);
        }
        // An inner `$id` changes what references mean.
        if self.depth > 0 && keywords.contains_key("$id") {
            return Ok(Fit::Unsure);
        }
        // OpenAPI's `nullable` is no keyword of JSON Schema, but whoever writes it means it.
        if json == "null" && schema["nullable"] == true {
            return Ok(Fit::Unsure);
        }

        self.depth += 1;
        let result = match keywords.get("$ref") {
            Some(reference) if self.reference_hides_siblings() => {
                self.check_reference(reference, json)
            }
            _ => self.check_keywords(schema, keywords, json),
        };
        self.depth -= 1;

        if let Err(mismatch) = &result {
            self.spend(mismatch.reason.len() / TEXT_BYTES_PER_STEP);
        }
        result
    }

    /// Up to draft 7 of JSON Schema, the keywords beside a `$ref` are ignored.
    fn reference_hides_siblings(&self) -> bool {
        let dialect = self.document.root["$schema"].as_str();
        dialect.is_some_and(|uri| uri.contains("draft-0"))
    }

    fn check_keywords(
        &mut self,
        schema: &Value,
        keywords: &Map<String, Value>,
        json: &str,
    ) -> FitResult {
        let mut fit = Fit::Sure;
        for (name, value) in keywords {
            fit &= self.check_keyword(schema, name, value, json)?;
        }

        // The keywords about members and items depend on each other, so they are checked together.
        if json.starts_with('{') && has_keyword_ending_in(keywords, OBJECT_KEYWORD_SUFFIXES) {
            fit &= self.check_object(schema, json)?;
        } else if json.starts_with('[') && has_keyword_ending_in(keywords, ARRAY_KEYWORD_SUFFIXES) {
            fit &= self.check_array(schema, json)?;
        }
        Ok(fit)
    }

    /// Checks the keyword of `schema` that has this `name` and `value`.
    fn check_keyword(
        &mut self,
        schema: &Value,
        name: &str,
        value: &Value,
        json: &str,
    ) -> FitResult {
        if SCANNING_KEYWORDS.contains(&name) && !self.spend(json.len() / SCANNED_BYTES_PER_STEP) {
            return Ok(Fit::Unsure);
        }

        let is_string = json.starts_with('"');
        match name {
            "type" => check_type(value, json),
            "enum" => self.check_enum(value, json),
            "const" => self.check_const(value, json),
            "minimum" => NumberBound::AtLeast.check(value, json),
            "maximum" => NumberBound::AtMost.check(value, json),
            "exclusiveMinimum" => NumberBound::MoreThan.check(value, json),
            "exclusiveMaximum" => NumberBound::LessThan.check(value, json),
            "multipleOf" => check_multiple_of(value, json),
            "minLength" | "maxLength" if is_string => {
                CountBound::Characters.check(schema, unquote(json).chars().count())
            }
            "pattern" if is_string => self.check_pattern(value, json),
            "$ref" => self.check_reference(value, json),
            "allOf" => self.check_all_of(one_or_many(value), json),
            "anyOf" => self.check_alternatives(Alternatives::AnyOf, one_or_many(value), json),
            "oneOf" => self.check_alternatives(Alternatives::OneOf, one_or_many(value), json),
            "not" => match self.check(value, json) {
                Ok(Fit::Sure) => Err(SchemaMismatch::new("has a form that is ruled out")),
                Ok(Fit::Unsure) => Ok(Fit::Unsure),
                Err(_) => Ok(Fit::Sure),
            },
            "if" => match self.check(value, json) {
                Ok(Fit::Sure) => self.check(&schema["then"], json),
                Ok(Fit::Unsure) => Ok(Fit::Unsure),
                Err(_) => self.check(&schema["else"], json),
            },
            _ if UNCHECKED_KEYWORDS.contains(&name) => Ok(Fit::Unsure),
            _ => Ok(Fit::Sure),
        }
    }

    fn check_enum(&mut self, options: &Value, json: &str) -> FitResult {
        let Value::Array(values) = options else {
            return Ok(Fit::Sure);
        };
        if values.iter().any(|value| self.equals(value, json)) {
            return Ok(Fit::Sure);
        }
        Err(mismatch_quoting("must be one of", options))
    }

    fn check_const(&mut self, expected: &Value, json: &str) -> FitResult {
        if self.equals(expected, json) {
            return Ok(Fit::Sure);
        }
        Err(mismatch_quoting("must be", expected))
    }

    fn equals(&mut self, expected: &Value, json: &str) -> bool {
        if !self.spend(1 + json.len() / SCANNED_BYTES_PER_STEP) {
            return false;
        }
        match expected {
            Value::Null => json == "null",
            Value::Bool(true) => json.starts_with('t'),
            Value::Bool(false) => json.starts_with('f'),
            Value::Number(number) => parse_number(json) == number.as_f64(),
            Value::String(text) => json.starts_with('"') && unquote(json) == *text,
            Value::Array(items) => json.starts_with('[') && self.equals_array(items, json),
            Value::Object(members) => json.starts_with('{') && self.equals_object(members, json),
        }
    }

    fn equals_array(&mut self, expected: &[Value], json: &str) -> bool {
        let items = self.scan_children(json);
        if items.len() != expected.len() {
            return false;
        }
        let mut pairs = expected.iter().zip(items);
        pairs.all(|(expected, item)| self.equals(expected, item.value))
    }

    fn equals_object(&mut self, expected: &Map<String, Value>, json: &str) -> bool {
        let members = self.scan_children(json);
        if members.len() != expected.len() {
            return false;
        }
        for member in members {
            let Some(expected) = expected.get(&*unquote(member.key)) else {
                return false;
            };
            if !self.equals(expected, member.value) {
                return false;
            }
        }
        true
    }

    fn check_pattern(&mut self, pattern: &Value, json: &str) -> FitResult {
        let Some(regex) = pattern.as_str() else {
            return Ok(Fit::Unsure);
        };
        match self.is_match(regex, &unquote(json)) {
            Some(true) => Ok(Fit::Sure),
            Some(false) => Err(mismatch_quoting("must match", pattern)),
            None => Ok(Fit::Unsure),
        }
    }

    /// Whether `pattern` matches somewhere in `text`. Returns `None` if that cannot be told.
    fn is_match(&mut self, pattern: &str, text: &str) -> Option<bool> {
        if text.len() > MAX_MATCHED_BYTES {
            return None;
        }
        if !self.spend(1 + text.len() + pattern.len() / TEXT_BYTES_PER_STEP) {
            return None;
        }
        self.document.patterns.is_match(pattern, text)
    }

    fn check_reference(&mut self, reference: &Value, json: &str) -> FitResult {
        let pointer = local_pointer(reference).unwrap_or_default();
        self.spend(pointer.len() / TEXT_BYTES_PER_STEP);

        match resolve_reference(&self.document.root, reference) {
            Some(target) => self.check(target, json),
            None => Ok(Fit::Unsure),
        }
    }

    fn check_all_of(&mut self, schemas: &[Value], json: &str) -> FitResult {
        let mut fit = Fit::Sure;
        for schema in schemas {
            if !self.spend(1) {
                break;
            }
            fit &= self.check(schema, json)?;
        }
        Ok(fit)
    }

    fn check_alternatives(
        &mut self,
        kind: Alternatives,
        schemas: &[Value],
        json: &str,
    ) -> FitResult {
        let mut sure_fits = 0;
        let mut unsure_fits = 0;
        let mut best_mismatch: Option<SchemaMismatch> = None;

        for schema in schemas {
            let result = self.check(schema, json);
            if !self.spend(1) {
                return Ok(Fit::Unsure);
            }
            match result {
                Ok(Fit::Sure) if kind == Alternatives::AnyOf => return Ok(Fit::Sure),
                Ok(Fit::Sure) => sure_fits += 1,
                Ok(Fit::Unsure) => unsure_fits += 1,
                Err(mismatch) => {
                    let best = best_mismatch.as_ref();
                    if best.is_none_or(|best| mismatch.explains_better_than(best)) {
                        best_mismatch = Some(mismatch);
                    }
                }
            }
        }

        if sure_fits > 1 {
            return Err(SchemaMismatch::new(
                "fits more than one of the forms in `oneOf`",
            ));
        }
        if unsure_fits > 0 {
            return Ok(Fit::Unsure);
        }
        match best_mismatch {
            Some(mismatch) if sure_fits == 0 => Err(mismatch),
            _ => Ok(Fit::Sure),
        }
    }

    fn check_object(&mut self, schema: &Value, json: &str) -> FitResult {
        let members: Vec<NamedMember<'_>> = self
            .scan_children(json)
            .into_iter()
            .map(|json| NamedMember {
                name: unquote(json.key),
                json,
            })
            .collect();

        let mut fit = CountBound::Members.check(schema, members.len())?;
        for name in required_names(schema) {
            if self.spend(1 + members.len() / NAMES_PER_STEP)
                && !members.iter().any(|member| member.name == name)
            {
                return Err(SchemaMismatch::new("is missing").inside(name));
            }
        }

        for member in &members {
            let Some(applicable) = self.member_schemas(schema, &member.name) else {
                return Ok(Fit::Unsure);
            };
            fit &= self
                .check_member(schema, member, applicable)
                .map_err(|mismatch| mismatch.inside(&member.name))?;
        }
        Ok(fit)
    }

    /// Finds the subschemas that `properties` and `patternProperties` give for the member `name`.
    ///
    /// Returns `None` if the budget runs out among the patterns.
    fn member_schemas<'s>(&mut self, schema: &'s Value, name: &str) -> Option<MemberSchemas<'s>> {
        let mut applicable = MemberSchemas {
            schemas: Vec::new(),
            may_be_incomplete: false,
        };

        let by_name = &schema["properties"][name];
        if !by_name.is_null() {
            applicable.schemas.push(by_name);
        }

        let Value::Object(patterns) = &schema["patternProperties"] else {
            return Some(applicable);
        };
        for (pattern, by_pattern) in patterns {
            match self.is_match(pattern, name) {
                Some(true) => applicable.schemas.push(by_pattern),
                Some(false) => {}
                None => applicable.may_be_incomplete = true,
            }
            if self.is_exhausted() {
                return None;
            }
        }
        Some(applicable)
    }

    /// Checks the value and the name of one member of an object that `schema` describes.
    fn check_member<'s>(
        &mut self,
        schema: &'s Value,
        member: &NamedMember<'_>,
        mut applicable: MemberSchemas<'s>,
    ) -> FitResult {
        if applicable.schemas.is_empty() && !applicable.may_be_incomplete {
            let additional = &schema["additionalProperties"];
            if *additional == false && self.spend(SUGGESTION_STEPS) {
                return Err(unknown_name(schema, &member.name));
            }
            applicable.schemas.push(additional);
        }

        let mut fit = match self.check_each(&applicable.schemas, member.json.value) {
            Ok(fit) => fit,
            // Models write `null` for an argument that they mean to leave out, and most servers
            // take it so.
            Err(_) if member.json.value == "null" && !is_required(schema, &member.name) => {
                Fit::Unsure
            }
            Err(mismatch) => return Err(mismatch),
        };

        fit &= self.check(&schema["propertyNames"], member.json.key)?;
        if applicable.may_be_incomplete {
            return Ok(Fit::Unsure);
        }
        Ok(fit)
    }

    fn check_each(&mut self, schemas: &[&Value], json: &str) -> FitResult {
        let mut fit = Fit::Sure;
        for schema in schemas {
            fit &= self.check(schema, json)?;
        }
        Ok(fit)
    }

    fn check_array(&mut self, schema: &Value, json: &str) -> FitResult {
        let items = self.scan_children(json);
        let mut fit = CountBound::Items.check(schema, items.len())?;
        if schema["uniqueItems"] == true && self.spend(json.len()) {
            fit &= check_unique(&items)?;
        }

        let (leading_schemas, rest_schema) = item_schemas(schema);
        for (index, item) in items.iter().enumerate() {
            let item_schema = leading_schemas.get(index).unwrap_or(rest_schema);
            fit &= self
                .check(item_schema, item.value)
                .map_err(|mismatch| mismatch.inside(&index.to_string()))?;
        }
        Ok(fit)
    }
}

fn has_keyword_ending_in(keywords: &Map<String, Value>, suffixes: &[&str]) -> bool {
    keywords
        .keys()
        .any(|name| suffixes.iter().any(|suffix| name.ends_with(suffix)))
}

fn required_names(schema: &Value) -> impl Iterator<Item = &str> {
    let names: &[Value] = match &schema["required"] {
        Value::Array(names) => names,
        _ => &[],
    };
    names.iter().filter_map(Value::as_str)
}

fn is_required(schema: &Value, name: &str) -> bool {
    required_names(schema).any(|required| required == name)
}

/// Makes the mismatch for a member that `schema` does not allow, with the nearest name that it does.
fn unknown_name(schema: &Value, name: &str) -> SchemaMismatch {
    let mut hint = String::new();
    if let Value::Object(properties) = &schema["properties"] {
        let known_names = properties
            .keys()
            .take(MAX_SUGGESTION_CANDIDATES)
            .map(|known| truncate(known, MAX_NAME_BYTES));
        hint = suggestion(truncate(name, MAX_NAME_BYTES), known_names);
    }
    SchemaMismatch::new(format!("is not a known name{hint}"))
}

fn check_unique(items: &[JsonChild<'_>]) -> FitResult {
    let distinct: HashSet<String> = items.iter().map(|item| canonical(item.value)).collect();
    if distinct.len() != items.len() {
        return Err(SchemaMismatch::new("must not repeat an item"));
    }

    // One number has several spellings, so only strings are surely distinct.
    if items.iter().all(|item| item.value.starts_with('"')) {
        Ok(Fit::Sure)
    } else {
        Ok(Fit::Unsure)
    }
}

/// Returns the schemas of an array's first items, one each, and the schema of all the rest.
fn item_schemas(schema: &Value) -> (&[Value], &Value) {
    // Before draft 2020-12, an array under `items` did the job of `prefixItems`.
    if let Value::Array(leading) = &schema["items"] {
        return (leading, &schema["additionalItems"]);
    }
    match &schema["prefixItems"] {
        Value::Array(leading) => (leading, &schema["items"]),
        _ => (&[], &schema["items"]),
    }
}
