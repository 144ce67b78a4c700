//! Something that can be called: a tool, or one of a server's other methods.

use std::sync::OnceLock;

use ravenclaws_config::{Server, ServerId};
use ravenclaws_policy::{ServerPolicy, Subject, Traffic};
use ravenclaws_protocol::Raw;
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::wire::mirror::MirroredArgument;
use ravenclaws_protocol::wire::{InputSchema, Object};

use super::Code;
use super::names::plain;
use crate::skills::Source;
use crate::tools::Builtin;

/// The JSON Schema that every value satisfies.
const ACCEPT_ANYTHING: &str = "true";

/// What carries out a call.
// RENAME: CallTarget
pub enum Target {
    Builtin(Builtin),
    Upstream(UpstreamTarget),
    Code(Code),
    Skill(Source),
    /// A request about our own skills or prompts, whose result is already known.
    Ready(Raw),
}

/// The server that a call is forwarded to, and what the call is for there.
pub struct UpstreamTarget {
    // RENAME: server_id
    pub server: ServerId,
    pub traffic: Traffic,
    /// What `auto_approve` calls the target: the server's name for a tool, or else a method.
    // RENAME: approval_name
    pub approved_as: String,
    /// The server's prefix followed by `approval_name`. `[[rules]]` may use this name as well as
    /// the exposed one.
    // RENAME: default_name
    pub unrenamed: String,
    /// The server's own name, URI or id for the call's target.
    // RENAME: name_at_server
    pub own: String,
    /// The arguments that are repeated in HTTP headers.
    // RENAME: mirrored_arguments
    pub mirrored: Vec<MirroredArgument>,
    /// Whether the server runs the tool only as a task.
    pub needs_task: bool,
    /// Whether a hook must be given the result, which therefore cannot be left to a task.
    // RENAME: hook_needs_result
    pub is_hooked: bool,
}

impl UpstreamTarget {
    pub(super) fn new(
        id: ServerId,
        server: &Server,
        traffic: Traffic,
        approval_name: &str,
        name_at_server: String,
    ) -> Self {
        Self {
            server: id,
            traffic,
            approved_as: approval_name.into(),
            unrenamed: format!("{}{approval_name}", server.prefix),
            own: name_at_server,
            mirrored: Vec::new(),
            needs_task: false,
            is_hooked: false,
        }
    }

    /// This target as the policy knows it.
    pub fn subject<'a>(&'a self, exposed_name: &'a str, server: &'a ServerPolicy) -> Subject<'a> {
        Subject::Upstream {
            traffic: self.traffic,
            exposed_name,
            default_name: &self.unrenamed,
            upstream_name: &self.approved_as,
            server,
        }
    }
}

/// A tool, or one of a server's other methods, under the name that clients and rules use for it.
// RENAME: CatalogEntry
pub struct Entry {
    pub name: String,
    pub target: Target,
    /// The tool's definition as JSON. A server's definition keeps its bytes, apart from the name
    /// and the members that a hook rules out.
    pub definition: String,
    /// The definition for clients whose structured content must be an object, if that differs.
    pub(super) object_only_definition: Option<String>,
    /// Differs once a change to a server's tool has been accepted.
    // RENAME: pin_stamp
    pub pin: String,
    input_schema: OnceLock<InputSchema>,
}

impl Entry {
    pub fn new(name: String, target: Target, definition: String) -> Self {
        Self {
            name,
            target,
            definition,
            object_only_definition: None,
            pin: String::new(),
            input_schema: OnceLock::new(),
        }
    }

    /// An entry for a request to a server that is not a tool call. Rules and records name it by
    /// the server's prefix and `method`, as in `github__resources/read`.
    pub fn for_method(
        id: ServerId,
        server: &Server,
        traffic: Traffic,
        method: &str,
        name_at_server: String,
    ) -> Self {
        let target = UpstreamTarget::new(id, server, traffic, method, name_at_server);
        let name = plain(&server.prefix) + method;
        Self::new(name, Target::Upstream(target), String::new())
    }

    /// Whether the tool's definition claims that it changes nothing. For a server's tool, that
    /// claim is pinned with the rest of the definition. `job` never counts as read-only.
    // RENAME: is_read_only
    pub fn only_inspects(&self) -> bool {
        let annotations = self.parse_definition().object_or_empty("annotations");
        annotations.is_true("readOnlyHint") && !matches!(self.target, Target::Builtin(Builtin::Job))
    }

    /// The schema of the tool's arguments, which is parsed on first use.
    // RENAME: input_schema
    pub fn schema(&self) -> &InputSchema {
        self.input_schema.get_or_init(|| {
            let definition = self.parse_definition();
            InputSchema::new(definition.json("inputSchema").unwrap_or(ACCEPT_ANYTHING))
        })
    }

    /// The server that has this entry. `None` if the entry is one of ours.
    pub fn server_id(&self) -> Option<ServerId> {
        self.behind().map(|target| target.server)
    }

    /// Where calls are forwarded to. `None` if the entry is one of ours.
    // RENAME: upstream
    pub fn behind(&self) -> Option<&UpstreamTarget> {
        match &self.target {
            Target::Upstream(target) => Some(target),
            _ => None,
        }
    }

    /// The definition that a client of `era` is shown.
    pub(super) fn definition_for(&self, era: Era) -> &str {
        match &self.object_only_definition {
            Some(object_only) if !era.has_any_structured_content() => object_only,
            _ => &self.definition,
        }
    }

    fn parse_definition(&self) -> Object {
        Object::or_empty(Some(&Raw::new(self.definition.clone())))
    }
}
