//! A call on its way into the pipeline, and the reply on its way out.

use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Caller, Decision, Method, NO_SESSION, Peer, Principal, Trace, Within};

/// One valid JSON value, as the bytes that its sender wrote. Cloning and slicing copy nothing.
#[derive(Clone, Debug)]
pub struct Raw {
    text: Arc<String>,
    span: Range<usize>,
}

impl Raw {
    /// `text` must be valid JSON on one line.
    pub fn new(text: String) -> Self {
        Self {
            span: 0..text.len(),
            text: Arc::new(text),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text[self.span.clone()]
    }

    /// The part at `span`, counted from this value's start.
    pub fn slice(&self, span: Range<usize>) -> Self {
        Self {
            text: self.text.clone(),
            span: self.span.start + span.start..self.span.start + span.end,
        }
    }

    pub fn decode<'a, T: serde::Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_str())
    }
}

impl From<Value> for Raw {
    fn from(value: Value) -> Self {
        Self::new(value.to_string())
    }
}

#[derive(Clone)]
pub struct Call {
    pub caller: Arc<Caller>,
    pub method: Method,
    /// The exposed name of a tool or prompt, a resource's URI, or a task's id.
    pub target: String,
    /// A JSON object: a tool's arguments, or the parameters of any other method.
    pub arguments: Raw,
    /// The parameters beside those, which an upstream server receives as they came.
    pub params: Option<Raw>,
    /// The request's `_meta` object.
    pub meta: Option<Raw>,
    /// Absent at the command line.
    pub peer: Option<Arc<Peer>>,
    /// If it is made from inside, by a snippet or for a task, and so may use the tools that code mode does not list.
    pub within: Option<Arc<Within>>,
    /// The span that it came in, until the gate gives it its own.
    pub trace: Option<Arc<Trace>>,
}

impl Call {
    /// A call of a tool by one of our own commands.
    pub fn by(command: &str, tool: String, arguments: Raw) -> Self {
        let caller = Caller::new(Principal::local(), command);
        Self {
            caller,
            method: Method::CallTool,
            target: tool,
            arguments,
            params: None,
            meta: None,
            peer: None,
            within: None,
            trace: None,
        }
    }

    pub fn run(&self) -> u64 {
        self.peer.as_ref().map_or(NO_SESSION, |peer| peer.run)
    }

    pub fn is_modern(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.is_modern)
    }
}

#[derive(Clone, Debug)]
pub enum Reply {
    /// A JSON-RPC `result`; `failed` mirrors its `isError`.
    Result { body: Raw, failed: bool },
    /// A JSON-RPC `error` object.
    Error(Raw),
}

impl Reply {
    pub fn result(body: Value) -> Self {
        Self::Result {
            failed: body["isError"] == true,
            body: body.into(),
        }
    }

    /// A result that is not a tool's.
    pub fn of(body: Raw) -> Self {
        Self::Result {
            body,
            failed: false,
        }
    }

    /// The same kind of reply, with another body.
    pub fn with_body(&self, body: Raw) -> Self {
        match self {
            Self::Result { failed, .. } => Self::Result {
                body,
                failed: *failed,
            },
            Self::Error(_) => Self::Error(body),
        }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::result(json!({"content": [{"type": "text", "text": text.into()}], "isError": false}))
    }

    /// A tool that ran and failed, in words that a model can act on.
    pub fn failure(text: impl Into<String>) -> Self {
        Self::result(json!({"content": [{"type": "text", "text": text.into()}], "isError": true}))
    }

    /// A call that was stopped. Clients find the decision in `_meta`.
    pub fn denial(decision: &Decision) -> Self {
        let content = json!([{"type": "text", "text": decision.to_string()}]);
        Self::result(
            json!({"content": content, "isError": true, "_meta": {"ravenclaws/decision": decision}}),
        )
    }

    /// The same, where there is no tool's result to carry it.
    pub fn refusal(code: i32, message: &str, decision: &Decision) -> Self {
        Self::Error(
            json!({"code": code, "message": message, "data": {"ravenclaws/decision": decision}})
                .into(),
        )
    }

    pub fn error(code: i32, message: impl Into<String>) -> Self {
        Self::Error(json!({"code": code, "message": message.into()}).into())
    }

    pub fn body(&self) -> &Raw {
        match self {
            Self::Result { body, .. } | Self::Error(body) => body,
        }
    }

    /// The member of the body that can hold our own keys.
    pub fn holder(&self) -> &'static str {
        if matches!(self, Self::Error(_)) {
            "data"
        } else {
            "_meta"
        }
    }

    pub fn succeeded(&self) -> bool {
        matches!(self, Self::Result { failed: false, .. })
    }
}
