//! JSON that is carried as text, so that it is passed on exactly as it was written.

use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

/// One valid JSON value, as the bytes that its sender wrote. Cloning and slicing copy no text.
#[derive(Clone, Debug)]
pub struct Raw {
    /// The buffer that holds this value, which may be a whole message.
    text: Arc<String>,
    span: Range<usize>,
}

impl Raw {
    /// Wraps `text`, which must be valid JSON on one line. That is not checked.
    pub fn new(text: String) -> Self {
        Self {
            span: 0..text.len(),
            text: Arc::new(text),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text[self.span.clone()]
    }

    /// Returns the part at `span`, counted in bytes from this value's start.
    pub fn slice(&self, span: Range<usize>) -> Self {
        let start = self.span.start + span.start;
        let end = self.span.start + span.end;
        Self {
            text: Arc::clone(&self.text),
            span: start..end,
        }
    }

    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_str())
    }
}

impl From<Value> for Raw {
    fn from(value: Value) -> Self {
        Self::new(value.to_string())
    }
}
