//! The answer to a request, on its way out of the pipeline.

use serde_json::{Value, json};

use crate::{Decision, Raw};

/// The `result` or the `error` of a JSON-RPC response.
#[derive(Clone, Debug)]
pub enum Reply {
    /// A JSON-RPC `result`. `failed` mirrors its `isError`.
    Result { body: Raw, failed: bool },
    /// A JSON-RPC `error` object.
    Error(Raw),
}

impl Reply {
    /// Makes a result, which has failed if the `isError` of `body` is true.
    pub fn result(body: Value) -> Self {
        Self::Result {
            failed: body["isError"] == true,
            body: body.into(),
        }
    }

    /// Makes a result that is not a tool's, and so has no `isError` to read.
    pub fn success(body: Raw) -> Self {
        Self::Result {
            body,
            failed: false,
        }
    }

    /// Makes the result of a tool that succeeded.
    pub fn text(text: impl Into<String>) -> Self {
        Self::result(json!({
            "content": [{"type": "text", "text": text.into()}],
            "isError": false,
        }))
    }

    /// Makes the result of a tool that ran and failed. `text` should be something a model can act on.
    pub fn failure(text: impl Into<String>) -> Self {
        Self::result(json!({
            "content": [{"type": "text", "text": text.into()}],
            "isError": true,
        }))
    }

    /// Makes the result of a tool call that was not allowed. Clients find the decision in `_meta`.
    pub fn denial(decision: &Decision) -> Self {
        Self::result(json!({
            "content": [{"type": "text", "text": decision.to_string()}],
            "isError": true,
            "_meta": {"ravenclaws/decision": decision},
        }))
    }

    /// Like [`Self::denial`], for a request that has no tool's result to carry the decision. This
    /// makes a JSON-RPC error, and clients find the decision in its `data`.
    pub fn denial_error(code: i32, message: &str, decision: &Decision) -> Self {
        let error = json!({
            "code": code,
            "message": message,
            "data": {"ravenclaws/decision": decision},
        });
        Self::Error(error.into())
    }

    /// Makes a JSON-RPC error.
    pub fn error(code: i32, message: impl Into<String>) -> Self {
        let error = json!({"code": code, "message": message.into()});
        Self::Error(error.into())
    }

    /// Returns the same kind of reply, with another body.
    pub fn with_body(&self, body: Raw) -> Self {
        match *self {
            Self::Result { failed, .. } => Self::Result { body, failed },
            Self::Error(_) => Self::Error(body),
        }
    }

    /// Returns the `result` or the `error` object.
    pub fn body(&self) -> &Raw {
        match self {
            Self::Result { body, .. } | Self::Error(body) => body,
        }
    }

    /// Returns the name of the body's member that can hold our own keys.
    pub fn metadata_key(&self) -> &'static str {
        match self {
            Self::Result { .. } => "_meta",
            Self::Error(_) => "data",
        }
    }

    /// Whether this is a result, and not that of a tool that failed.
    pub fn succeeded(&self) -> bool {
        matches!(self, Self::Result { failed: false, .. })
    }
}
