//! Checks a call's arguments against its tool's JSON Schema.
//!
//! The schema comes from a server, and references can make a short one cost exponential time, so
//! every step is counted. The arguments are read as text, where they lie.
//!
//! A keyword that is not implemented, such as a reference to another document, makes the answer
//! unsure. Only arguments that surely do not fit are refused.

mod fit;
mod keywords;
mod patterns;
mod validator;

use std::slice;

use patterns::PatternCache;
use serde_json::Value;
use validator::Validator;

/// A check may take this many steps, and [`STEPS_PER_BYTE`] more for each byte of the arguments.
const BASE_STEPS: usize = 1_000_000;
const STEPS_PER_BYTE: usize = 8;

/// A tool's input schema.
pub struct InputSchema {
    root: Value,
    patterns: PatternCache,
}

impl InputSchema {
    /// Reads a schema. Text that is not a schema demands nothing of the arguments.
    pub fn new(json: &str) -> Self {
        Self {
            root: serde_json::from_str(json).unwrap_or_default(),
            patterns: PatternCache::default(),
        }
    }

    /// Checks `arguments`, which must be valid JSON. The error says what is wrong with them.
    ///
    /// A check that runs out of steps fails too.
    pub fn check(&self, arguments: &str) -> Result<(), String> {
        let steps = BASE_STEPS + STEPS_PER_BYTE * arguments.len();
        let mut validator = Validator::new(self, steps);
        let result = validator.check(&self.root, arguments.trim());

        if validator.is_exhausted() {
            return Err("its schema takes too many steps to check them".into());
        }
        match result {
            Ok(_) => Ok(()),
            Err(mismatch) => Err(mismatch.into_message()),
        }
    }
}

/// Returns the part of `root` that the value of a `$ref` names, if it names a part of `root` at all.
pub fn resolve_reference<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    root.pointer(local_pointer(reference)?)
}

/// Returns the JSON Pointer in the value of a `$ref` that refers to its own document.
fn local_pointer(reference: &Value) -> Option<&str> {
    reference.as_str()?.strip_prefix('#')
}

/// Returns the items of an array, or any other value as the only item.
pub(super) fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        single => slice::from_ref(single),
    }
}
