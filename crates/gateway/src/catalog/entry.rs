//! Something that can be called: a tool, or one of a server's other methods.

use std::sync::OnceLock;

use ravenclaws_config::{Server, ServerId};
use ravenclaws_policy::{ServerPolicy, Subject, Traffic};
use ravenclaws_protocol::Raw;
use ravenclaws_protocol::wire::mirror::MirroredArgument;
use ravenclaws_protocol::wire::{InputSchema, Object};

use super::Code;
use super::names::plain;
use crate::skills::Source;
use crate::tools::Builtin;

pub enum Target {
    Builtin(Builtin),
    Upstream(UpstreamTarget),
    Code(Code),
    Skill(Source),
    /// A request about our own skills or prompts, whose result is known.
    Ready(Raw),
}

/// What lies behind an entry of a server.
pub struct UpstreamTarget {
    pub server: ServerId,
    pub traffic: Traffic,
    /// What `auto_approve` calls it: the tool's own name, or a method.
    pub approved_as: String,
    /// What `[[rules]]` may call it too: the server's prefix and that.
    pub unrenamed: String,
    /// The server's own name, URI or id for the call's target.
    pub own: String,
    pub mirrored: Vec<MirroredArgument>,
    /// Whether the server runs it only as a task.
    pub needs_task: bool,
    /// Whether a hook has to have its result, which therefore cannot be left to a task.
    pub is_hooked: bool,
}

pub struct Entry {
    pub name: String,
    pub target: Target,
    /// As JSON. An upstream's is its own bytes, but for the name.
    pub definition: String,
    /// For clients of the older era, where that differs.
    pub(super) older_definition: Option<String>,
    /// Differs once a change to a server's tool has been accepted.
    pub pin: String,
    schema: OnceLock<InputSchema>,
}

impl UpstreamTarget {
    pub(super) fn new(
        index: ServerId,
        server: &Server,
        traffic: Traffic,
        approved_as: &str,
        own: String,
    ) -> Self {
        let (approved_as, unrenamed) = (
            approved_as.into(),
            format!("{}{approved_as}", server.prefix),
        );
        Self {
            server: index,
            traffic,
            approved_as,
            unrenamed,
            own,
            mirrored: Vec::new(),
            needs_task: false,
            is_hooked: false,
        }
    }

    pub fn subject<'a>(&'a self, exposed: &'a str, server: &'a ServerPolicy) -> Subject<'a> {
        Subject::Upstream {
            traffic: self.traffic,
            exposed_name: exposed,
            default_name: &self.unrenamed,
            upstream_name: &self.approved_as,
            server,
        }
    }
}

impl Entry {
    pub fn new(name: String, target: Target, definition: String) -> Self {
        Self {
            name,
            target,
            definition,
            older_definition: None,
            pin: String::new(),
            schema: OnceLock::new(),
        }
    }

    /// By its own word, which for a server's tool is pinned.
    pub fn only_inspects(&self) -> bool {
        let definition = Object::or_empty(Some(&Raw::new(self.definition.clone())));
        definition
            .object_or_empty("annotations")
            .is_true("readOnlyHint")
            && !matches!(self.target, Target::Builtin(Builtin::Job))
    }

    pub fn schema(&self) -> &InputSchema {
        let definition = || Object::or_empty(Some(&Raw::new(self.definition.clone())));
        self.schema
            .get_or_init(|| InputSchema::new(definition().json("inputSchema").unwrap_or("true")))
    }

    /// Rules and records name it by the server's prefix and `method`, as in `github__resources/read`.
    pub fn for_method(
        index: ServerId,
        server: &Server,
        traffic: Traffic,
        method: &str,
        own: String,
    ) -> Self {
        let target = Target::Upstream(UpstreamTarget::new(index, server, traffic, method, own));
        Self::new(plain(&server.prefix) + method, target, String::new())
    }

    /// The server that has it, unless it is one of ours.
    pub fn server_id(&self) -> Option<ServerId> {
        self.behind().map(|target| target.server)
    }

    pub fn behind(&self) -> Option<&UpstreamTarget> {
        if let Target::Upstream(behind) = &self.target {
            Some(behind)
        } else {
            None
        }
    }
}
