//! Data flow. Outside content can give an agent orders, private data is what those orders are after, and an open
//! destination is where it would go. A run that has had the first two may not use the third unasked.

use serde::{Deserialize, Serialize};

use super::hosts::HostPattern;
use super::pattern::{Components, PathPattern, wildcard};

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Record,
    #[default]
    Ask,
    Deny,
}

/// What a call can do.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Labels {
    /// Take in content that a stranger could have written.
    pub outside: bool,
    pub private: bool,
    /// Send data where a stranger could read it.
    pub open: bool,
}

/// The user's own labels.
#[derive(Debug, Default, Serialize)]
pub struct FlowRules {
    pub mode: Mode,
    pub outside_tools: Vec<String>,
    pub private_tools: Vec<String>,
    pub open_tools: Vec<String>,
    /// These have only the labels that the lists above give them.
    pub trusted_tools: Vec<String>,
    pub outside_paths: Vec<PathPattern>,
    pub private_paths: Vec<PathPattern>,
    pub public_paths: Vec<PathPattern>,
    pub trusted_hosts: Vec<HostPattern>,
}

fn names(patterns: &[String], tool: [&str; 2]) -> bool {
    patterns
        .iter()
        .any(|pattern| tool.iter().any(|name| wildcard(pattern, name)))
}

fn lies_in(patterns: &[PathPattern], path: &Components, is_folder: bool) -> bool {
    patterns.iter().any(|pattern| {
        if is_folder {
            pattern.touches(path)
        } else {
            pattern.covers(path).is_some()
        }
    })
}

impl FlowRules {
    pub fn trusts(&self, tool: [&str; 2]) -> bool {
        names(&self.trusted_tools, tool)
    }

    /// `derived`, as the user has corrected it for a tool with these names.
    pub fn of_tool(&self, tool: [&str; 2], derived: Labels) -> Labels {
        let Labels {
            outside,
            private,
            open,
        } = if self.trusts(tool) {
            Labels::default()
        } else {
            derived
        };
        Labels {
            outside: outside || names(&self.outside_tools, tool),
            private: private || names(&self.private_tools, tool),
            open: open || names(&self.open_tools, tool),
        }
    }

    /// For a folder, whether anything in it is.
    pub fn is_private(&self, path: &Components, is_folder: bool) -> bool {
        lies_in(&self.private_paths, path, is_folder) || !lies_in(&self.public_paths, path, false)
    }

    pub fn is_outside(&self, path: &Components, is_folder: bool) -> bool {
        lies_in(&self.outside_paths, path, is_folder)
    }
}
