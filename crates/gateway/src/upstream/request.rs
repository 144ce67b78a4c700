//! A request to a server, before its connection has given it an id and a `_meta`.

use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, Method};
use tokio::sync::oneshot;

/// A request that is forwarded for a client, or one of our own.
pub struct UpstreamRequest<'a> {
    pub method: &'a str,
    /// The parameters, without `_meta` and `arguments`.
    pub params: ObjectWriter,
    /// A tool's arguments. They are kept apart so that they are copied only once.
    pub arguments: Option<&'a str>,
    /// The server's own name, URI or id for what the request is about.
    pub target: Option<&'a str>,
    /// The `Mcp-Param-*` headers, and their values before encoding.
    pub mirrored: Vec<(&'a str, String)>,
    /// The call that the request serves, and the `seq` of that call's record.
    pub during: Option<(&'a Call, u64)>,
    /// Takes the server's acknowledgement of a `subscriptions/listen`.
    pub acknowledged: Option<oneshot::Sender<Object>>,
}

impl<'a> UpstreamRequest<'a> {
    /// A request that has no target and serves no call.
    pub fn new(method: &'a str, params: ObjectWriter) -> Self {
        Self {
            method,
            params,
            arguments: None,
            target: None,
            mirrored: Vec::new(),
            during: None,
            acknowledged: None,
        }
    }

    /// A request about `target`, which is added to `params` under the key that `method` has for it.
    pub fn about(method: Method, target: &'a str, params: ObjectWriter) -> Self {
        let params = params.with(method.target_key(), &quoted(target));
        Self {
            target: Some(target),
            ..Self::new(method.name(), params)
        }
    }

    pub(super) fn call(&self) -> Option<&'a Call> {
        self.during.map(|(call, _seq)| call)
    }

    /// The name of the tool that is called, or else the method.
    pub(super) fn operation(&self) -> &'a str {
        match self.target {
            Some(tool) if self.method == Method::CallTool.name() => tool,
            _ => self.method,
        }
    }
}
