//! The keywords that have no subschema: types, bounds on numbers and bounds on counts.
//!
//! In each function, `json` is the JSON text of the value that is checked. A keyword that does not
//! apply to the value's type is satisfied.

use serde_json::Value;

use super::fit::{Fit, FitResult, SchemaMismatch};
use super::one_or_many;
use crate::text::truncate;
use crate::wire::F64_EXACT_LIMIT;

/// How much of a keyword's value is quoted in a message.
const MAX_QUOTED_BYTES: usize = 300;

/// Makes a mismatch whose reason is `demand`, followed by the start of a keyword's `value`.
pub fn mismatch_quoting(demand: &str, value: &Value) -> SchemaMismatch {
    let value = value.to_string();
    SchemaMismatch::new(format!("{demand} {}", truncate(&value, MAX_QUOTED_BYTES)))
}

/// Returns the value of `json`, if it is a number.
pub fn parse_number(json: &str) -> Option<f64> {
    if !json.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
        return None;
    }
    json.parse().ok()
}

pub fn check_type(types: &Value, json: &str) -> FitResult {
    if one_or_many(types).iter().any(|name| has_type(json, name)) {
        return Ok(Fit::Sure);
    }

    let mut mismatch = mismatch_quoting("must be of type", types);
    mismatch.expected_null = types == "null";
    Err(mismatch)
}

/// Every value has a type whose name is not known.
fn has_type(json: &str, name: &Value) -> bool {
    match name.as_str().unwrap_or_default() {
        "object" => json.starts_with('{'),
        "array" => json.starts_with('['),
        "string" => json.starts_with('"'),
        "boolean" => json.starts_with(['t', 'f']),
        "null" => json == "null",
        "number" => parse_number(json).is_some(),
        "integer" => parse_number(json).is_some_and(|number| number.trunc() == number),
        _ => true,
    }
}

/// How a number must relate to the value of `minimum`, `maximum` or their exclusive forms.
#[derive(Clone, Copy)]
pub enum NumberBound {
    AtLeast,
    AtMost,
    MoreThan,
    LessThan,
}

impl NumberBound {
    pub fn check(self, bound: &Value, json: &str) -> FitResult {
        let Some(number) = parse_number(json) else {
            return Ok(Fit::Sure);
        };
        let Some(limit) = bound.as_f64() else {
            return Ok(Fit::Sure);
        };

        // Numbers this large are rounded, so two that compare equal may differ.
        if number == limit && number.abs() >= F64_EXACT_LIMIT {
            return Ok(Fit::Unsure);
        }
        if self.holds(number, limit) {
            return Ok(Fit::Sure);
        }
        let relation = self.as_str();
        Err(SchemaMismatch::new(format!("must be {relation} {bound}")))
    }

    fn holds(self, number: f64, limit: f64) -> bool {
        match self {
            Self::AtLeast => number >= limit,
            Self::AtMost => number <= limit,
            Self::MoreThan => number > limit,
            Self::LessThan => number < limit,
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::AtLeast => "at least",
            Self::AtMost => "at most",
            Self::MoreThan => "more than",
            Self::LessThan => "less than",
        }
    }
}

/// Checks `multipleOf`. Only integers can be divided exactly, so any other number is unsure.
pub fn check_multiple_of(divisor: &Value, json: &str) -> FitResult {
    if let Ok(number) = json.parse::<i128>()
        && let Some(whole_divisor) = divisor.as_u64()
        && whole_divisor > 0
    {
        if number % i128::from(whole_divisor) != 0 {
            let reason = format!("must be a multiple of {divisor}");
            return Err(SchemaMismatch::new(reason));
        }
        return Ok(Fit::Sure);
    }

    match parse_number(json) {
        Some(_) => Ok(Fit::Unsure),
        None => Ok(Fit::Sure),
    }
}

/// What a pair of keywords such as `minItems` and `maxItems` counts.
#[derive(Clone, Copy)]
pub enum CountBound {
    Characters,
    Members,
    Items,
}

impl CountBound {
    /// Holds `count` to the minimum and the maximum of this kind that `schema` sets.
    pub fn check(self, schema: &Value, count: usize) -> FitResult {
        let Value::Object(keywords) = schema else {
            return Ok(Fit::Sure);
        };

        let count = count as f64;
        for (name, value) in keywords {
            let Some(side) = name.strip_suffix(self.keyword_suffix()) else {
                continue;
            };
            let Some(limit) = value.as_f64() else {
                continue;
            };
            let relation = match side {
                "min" if count < limit => "at least",
                "max" if count > limit => "at most",
                _ => continue,
            };
            let reason = format!("must have {relation} {limit} {}", self.unit());
            return Err(SchemaMismatch::new(reason));
        }
        Ok(Fit::Sure)
    }

    fn keyword_suffix(self) -> &'static str {
        match self {
            Self::Characters => "Length",
            Self::Members => "Properties",
            Self::Items => "Items",
        }
    }

    fn unit(self) -> &'static str {
        match self {
            Self::Characters => "characters",
            Self::Members => "members",
            Self::Items => "items",
        }
    }
}
