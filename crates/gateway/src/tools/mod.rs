//! The built-in tools. Each runs only with a ticket, on paths, programs and hosts that the plan resolved.

mod attributes;
mod beneath;
mod browse;
mod clip;
mod definitions;
mod draft;
mod html;
mod jobs;
mod operands;
mod read;
mod shell;
mod walk;
mod web;
mod write;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use beneath::open_to_read;
pub use clip::Clip;
pub use definitions::Builtin;
pub use jobs::Jobs;
pub use operands::Operands;
use ravenclaws_audit::TicketRef;
use ravenclaws_config::SearchEngine;
use ravenclaws_policy::paths::PathRules;
use ravenclaws_protocol::{Limits, Peer, Principal, Reply};
use ravenclaws_store::SeenFiles;
use serde::Deserialize;
use url::Url;
pub use web::NOT_FETCHABLE;
pub use write::{content_of, edited, replace, replace_if};

use crate::egress::Network;
use crate::jail::Spec;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShellArguments {
    pub command: String,
    pub timeout_secs: Option<std::num::NonZeroU64>,
    pub workdir: Option<String>,
    pub background: Option<bool>,
}

/// The arguments of a file tool, apart from `path`.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum FileTask {
    ReadFile {
        offset: Option<u64>,
        limit: Option<u64>,
        max_bytes: Option<usize>,
    },
    WriteFile {
        content: String,
        append: Option<bool>,
    },
    EditFile {
        old: String,
        new: String,
    },
    ListDirectory {},
    SearchFiles {
        pattern: String,
        glob: Option<String>,
    },
}

impl FileTask {
    pub fn writes(&self) -> bool {
        matches!(self, Self::WriteFile { .. } | Self::EditFile { .. })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FetchArguments {
    pub url: String,
    pub max_bytes: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchArguments {
    pub query: String,
    pub max_results: Option<usize>,
}

pub enum Task {
    Shell {
        spec: Box<Spec>,
        timeout: Duration,
        background: bool,
        operands: Operands,
    },
    Job(jobs::JobArguments),
    File {
        path: PathBuf,
        task: FileTask,
        rules: PathRules,
    },
    Fetch {
        url: Url,
        max_bytes: Option<usize>,
        network: Network,
    },
    Search {
        url: Url,
        engine: SearchEngine,
        max_results: Option<usize>,
        network: Network,
    },
}

/// What the built-in tools need beside their ticket.
pub struct ToolContext<'a> {
    pub limits: &'a Limits,
    pub jobs: &'a Jobs,
    /// The versions of files that the caller's run has read.
    pub seen: Arc<SeenFiles>,
    pub principal: &'a Arc<Principal>,
    pub peer: Option<&'a Peer>,
}

impl Task {
    /// The program that it starts, if it starts one.
    fn spec(&self) -> Option<&Spec> {
        match self {
            Self::Shell { spec, .. } => Some(spec),
            _ => None,
        }
    }

    /// Whether it needs the shell's private folders to exist.
    pub fn uses_private_folders(&self) -> bool {
        match self {
            Self::Shell { .. } => true,
            Self::File { path, rules, .. } => rules.is_private(path),
            _ => false,
        }
    }

    /// Unless it can reach no host, or only the one that the user chose for it.
    pub fn network(&mut self) -> Option<&mut Network> {
        match self {
            Self::Shell { spec, .. } => {
                Some(&mut spec.network).filter(|network| !network.hosts.allowed.is_empty())
            }
            Self::Fetch { network, .. } => Some(network),
            _ => None,
        }
    }
}

/// Agents send several edits of one file at once. Taken in turn, each sees the last one's result.
static WRITES: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Runs the task that a ticket permits.
pub async fn run(ticket: TicketRef<'_, Task>, context: ToolContext<'_>) -> Reply {
    let ToolContext {
        limits,
        jobs,
        seen,
        principal,
        peer,
    } = context;
    let denied = |decision| Reply::denial(&decision);
    match ticket.action() {
        Task::Shell {
            timeout,
            background,
            operands,
            ..
        } => {
            let Some(program) = ticket.part(Task::spec) else {
                return Reply::failure("The call could not be planned.");
            };
            if *background {
                return jobs
                    .start(program, principal, *timeout, limits)
                    .await
                    .unwrap_or_else(denied);
            }
            let before = operands.clone().begin(&seen);
            let reply = shell::run(program, *timeout, limits, peer)
                .await
                .unwrap_or_else(denied);
            before.end(&seen, &reply);
            reply
        }
        Task::Job(arguments) => jobs
            .visit(arguments.clone(), principal, limits)
            .await
            .unwrap_or_else(denied),
        Task::Fetch {
            url,
            max_bytes,
            network,
        } => web::fetch(&ticket, url.clone(), *max_bytes, network, limits).await,
        Task::Search {
            url,
            engine,
            max_results,
            network,
        } => web::search(&ticket, url.clone(), *engine, *max_results, network, limits).await,
        Task::File { path, task, rules } => {
            let (path, task, rules) = (path.clone(), task.clone(), rules.clone());
            let turn = if task.writes() {
                Some(WRITES.lock().await)
            } else {
                None
            };
            let limits = *limits;
            // A thread is not stopped by dropping its handle, so it looks whether this is still here.
            let waiting = Arc::new(());
            let caller = Arc::downgrade(&waiting);
            let work = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                on_file(&path, task, &rules, &limits, &seen, &caller).map_or_else(
                    |error| Reply::failure(format!("{}: {error}", path.display())),
                    Reply::text,
                )
            });
            match tokio::time::timeout(limits.timeout() + Duration::from_secs(1), work).await {
                Ok(done) => {
                    done.unwrap_or_else(|error| Reply::failure(format!("The tool failed: {error}")))
                }
                Err(_) => Reply::failure(format!(
                    "The file system gave no answer in {} s ([limits] timeout_secs).",
                    limits.timeout_secs
                )),
            }
        }
    }
}

fn on_file(
    path: &std::path::Path,
    task: FileTask,
    rules: &PathRules,
    limits: &Limits,
    seen: &SeenFiles,
    caller: &Weak<()>,
) -> io::Result<String> {
    match task {
        FileTask::ReadFile {
            offset,
            limit,
            max_bytes,
        } => read::read_file(path, offset, limit, max_bytes, limits, seen),
        FileTask::WriteFile {
            content,
            append: Some(true),
        } => write::append(path, &content, seen),
        FileTask::WriteFile { content, .. } => write::write(path, &content, seen),
        FileTask::EditFile { old, new } => write::edit(path, &old, &new, limits, seen),
        FileTask::ListDirectory {} => browse::list(path, rules, limits),
        FileTask::SearchFiles { pattern, glob } => {
            browse::search(path, &pattern, glob.as_deref(), rules, limits, caller)
        }
    }
}
