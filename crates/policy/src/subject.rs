//! What a decision is about: a built-in tool, or one kind of traffic with an upstream server.

use std::collections::BTreeMap;

use ravenclaws_protocol::{Effect, Method};
use serde::Serialize;

use crate::hosts::HostRules;
use crate::paths::PathRules;
use crate::pattern::wildcard_matches;
use crate::profiles::ReadingCall;
use crate::rules::Rule;

// The names by which a config refers to traffic that is not a tool call.
pub const READ_RESOURCES: &str = "resources/read";
pub const GET_PROMPTS: &str = "prompts/get";
pub const ROOTS: &str = "roots/list";
pub const ELICITATION: &str = "elicitation/create";
pub const SAMPLING: &str = "sampling/createMessage";

/// The tool or MCP method that is being called.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A built-in tool, by its name.
    Builtin(&'a str),
    Upstream {
        traffic: Traffic,
        /// The name that clients see.
        exposed_name: &'a str,
        /// The name that clients would see if the config did not rename the tool.
        default_name: &'a str,
        /// The name that the server itself uses.
        upstream_name: &'a str,
        server: &'a ServerPolicy,
    },
}

impl<'a> Subject<'a> {
    /// The two names by which a config may refer to the subject: its exposed name, and the name
    /// that it had before any renaming.
    pub fn names(self) -> [&'a str; 2] {
        match self {
            Self::Builtin(name) => [name, name],
            Self::Upstream {
                exposed_name,
                default_name,
                ..
            } => [exposed_name, default_name],
        }
    }

    /// The server's name, and the name that the server uses for the subject. A built-in tool has
    /// neither.
    pub fn server_and_upstream_name(self) -> Option<(&'a str, &'a str)> {
        match self {
            Self::Builtin(_) => None,
            Self::Upstream {
                server,
                upstream_name,
                ..
            } => Some((&server.name, upstream_name)),
        }
    }

    pub(crate) fn traffic(self) -> Traffic {
        match self {
            Self::Builtin(_) => Traffic::Tool,
            Self::Upstream { traffic, .. } => traffic,
        }
    }
}

/// What passes between a client and a server. Everything but a tool goes by the name of an MCP
/// method.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Tool,
    /// Resources and prompts, which need approval as tools do.
    Content,
    /// What follows from an allowed call: its task, or its server's question to the user. Only a
    /// rule can deny this traffic.
    FollowUp,
    /// The server's request to use the client's model.
    Sampling,
}

impl Traffic {
    /// Classifies a name from which the server's prefix has been removed.
    pub fn from_name(name: &str) -> Self {
        match name {
            READ_RESOURCES | GET_PROMPTS => Self::Content,
            SAMPLING => Self::Sampling,
            ROOTS | ELICITATION => Self::FollowUp,
            _ if is_task_method(name) => Self::FollowUp,
            _ => Self::Tool,
        }
    }

    /// Whether `rule` can apply to this kind of traffic at all.
    pub(crate) fn is_governed_by(self, rule: &Rule) -> bool {
        match self {
            Self::Tool => true,
            Self::Content => !rule.reads_annotations(),
            Self::FollowUp => is_meant_for_methods(rule) && rule.effect == Effect::Deny,
            Self::Sampling => is_meant_for_methods(rule),
        }
    }
}

fn is_task_method(name: &str) -> bool {
    Method::from_name(name).is_some_and(|method| method.is_about_task())
}

/// Whether `rule` is meant for MCP methods, and not only for tools.
///
/// A rule on the arguments of all a server's tools must not deny what follows from a call that it
/// let through. So a rule that reads arguments counts only if it spells out a method's `/`.
fn is_meant_for_methods(rule: &Rule) -> bool {
    if rule.reads_annotations() {
        return false;
    }
    !rule.reads_call() || rule.tool.contains('/')
}

/// What one upstream server may do.
#[derive(Debug, Serialize)]
pub struct ServerPolicy {
    pub name: String,
    pub paths: PathRules,
    pub hosts: HostRules,
    /// Patterns for the tools that need no approval, by the server's own names for them.
    pub auto_approve: Vec<String>,
    /// The tools that the server's profile approves only for some arguments, by the server's own
    /// names for them.
    #[serde(skip)]
    pub reading_calls: BTreeMap<String, ReadingCall>,
    pub allow_sampling: bool,
}

impl ServerPolicy {
    pub(crate) fn auto_approves(&self, traffic: Traffic, upstream_name: &str) -> bool {
        for pattern in &self.auto_approve {
            // A tool cannot gain the approval of a method by taking the method's name.
            if traffic == Traffic::Tool && Traffic::from_name(pattern) == Traffic::Content {
                continue;
            }
            if wildcard_matches(pattern, upstream_name) {
                return true;
            }
        }
        false
    }
}
