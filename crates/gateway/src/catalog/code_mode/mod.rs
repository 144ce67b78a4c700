//! Code mode: three tools are listed in place of all the others. A model finds the others with
//! `search`, and calls them from snippets of JavaScript that it gives to `read` or `run`.

mod ranking;
mod signature;

use std::sync::Arc;

use ravenclaws_protocol::Limits;
use ravenclaws_protocol::text::truncate;
use serde_json::{Value, json};

use self::ranking::{Query, rank_tools};
use self::signature::signature;
use super::CatalogEntry;

/// How many tools a search describes.
const MAX_SIGNATURES: usize = 8;
/// How many tools a search names when none matches.
const MAX_NAMES: usize = 400;
/// How much of a query is searched for.
const MAX_QUERY_BYTES: usize = 1024;

/// One of the three tools of code mode.
#[derive(Clone, Copy, PartialEq)]
pub enum CodeModeTool {
    /// Finds tools, and shows their signatures.
    Search,
    /// Runs a snippet that can call only read-only tools.
    Read,
    /// Runs a snippet that can call any tool.
    Run,
}

impl CodeModeTool {
    pub const ALL: [Self; 3] = [Self::Search, Self::Read, Self::Run];

    pub fn name(self) -> &'static str {
        match self {
            Self::Search => "search",
            Self::Read => "read",
            Self::Run => "run",
        }
    }

    /// The inverse of [`Self::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    /// The tool as `tools/list` shows it.
    pub fn definition(self, limits: &Limits) -> Value {
        let argument = match self {
            Self::Search => "query",
            Self::Read | Self::Run => "code",
        };
        json!({
            "name": self.name(),
            "description": self.description(limits),
            "inputSchema": {
                "type": "object",
                "properties": {argument: {"type": "string"}},
                "required": [argument],
            },
            "annotations": {"readOnlyHint": self != Self::Run},
        })
    }

    fn description(self, limits: &Limits) -> String {
        match self {
            Self::Search => {
                "Finds the tools for a task, with their signatures. An empty query names them all."
                    .into()
            }
            Self::Read => {
                "Like `run`, but can call only the tools that `search` marks as inspecting.".into()
            }
            Self::Run => format!(
                "Runs the body of an async JavaScript function, such as \
                 `return await tools.NAME({{...}})`, and gives what it returns and logs. A call \
                 gives its structured content or else its text, and throws if it fails. No files, \
                 network, timers or imports; {} s, {} MB.",
                limits.snippet_secs, limits.snippet_mb
            ),
        }
    }
}

/// The reply of the `search` tool: the signatures of the best matches for `query`, or the names of
/// all `tools` if none matches.
pub fn search_tools(tools: &[Arc<CatalogEntry>], query: &str) -> String {
    let query = Query {
        exact_name: query.trim(),
        terms: ranking::terms(truncate(query, MAX_QUERY_BYTES)),
    };

    let matches = rank_tools(tools, &query);
    if matches.is_empty() {
        return list_names(tools, &query);
    }

    let mut paragraphs = Vec::new();
    for tool in matches.iter().take(MAX_SIGNATURES) {
        paragraphs.push(signature(tool));
    }
    if matches.len() > MAX_SIGNATURES {
        let omitted = matches.len() - MAX_SIGNATURES;
        paragraphs.push(format!("// {omitted} more match less well."));
    }
    paragraphs.join("\n\n")
}

fn list_names(tools: &[Arc<CatalogEntry>], query: &Query<'_>) -> String {
    let preface = if query.terms.is_empty() {
        ""
    } else {
        "No tool matches. "
    };
    let names: Vec<&str> = tools
        .iter()
        .take(MAX_NAMES)
        .map(|tool| tool.name.as_str())
        .collect();
    format!(
        "{preface}There are {} tools; search for a name to get its signature: {}",
        tools.len(),
        names.join(", ")
    )
}

/// A tool's definition, or `null` if that cannot be parsed.
fn definition_of(tool: &CatalogEntry) -> Value {
    serde_json::from_str(&tool.definition).unwrap_or_default()
}
