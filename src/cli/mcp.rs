//! `mcp serve`, `wrap`, `mcp list` and `mcp call`: the commands that run the pipeline.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::{Fault, Outcome, Status, show, show_json, trust};
use crate::catalog::{self, Catalog, Target};
use crate::config::Config;
use crate::front::serve_stdio;
use crate::instance::{Instance, Setting};
use crate::model::text::{cut, say};
use crate::model::{Call, Caller, Raw, Reply};
use crate::policy::pattern::wildcard;
use crate::tools::Builtin;
use crate::wire::{self, Object};

/// Catches the signals that ask us to stop, so that the log is sealed first.
fn interruption() -> io::Result<impl Future<Output = ()>> {
    // Caught, so that a write past the file size limit fails instead of killing us.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    let [term, int, hup] = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut term, mut int, mut hup) = (term?, int?, hup?);
    Ok(async move {
        tokio::select! { _ = term.recv() => {}, _ = int.recv() => {}, _ = hup.recv() => {} }
    })
}

pub type Interrupted = std::pin::Pin<Box<dyn Future<Output = ()>>>;

/// Runs `work` with an instance, then ends its servers and seals its log.
pub fn with_instance(setting: Setting, work: impl AsyncFnOnce(&Arc<Instance>, Interrupted) -> Outcome) -> Outcome {
    // Every jail and connection takes a few descriptors, and the usual soft limit is only 1,024.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(16_384)), hard));
    // One thread: a call passes from reader to gate to writer with no hand-off between threads.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let interrupted = Box::pin(interruption()?);
        let instance = Arc::new(Instance::start(setting)?);
        let outcome = work(&instance, interrupted).await;
        instance.stop().await.map_err(|error| Fault(Status::Failure, error.to_string())).and(outcome)
    });
    // A read of a terminal never returns by itself.
    runtime.shutdown_timeout(Duration::from_millis(200));
    outcome
}

fn warn_of_unknown_exclusions(config: &Config, catalog: Option<&Catalog>) {
    for pattern in &config.excluded_tools {
        let is_known = match catalog {
            Some(catalog) => {
                catalog.hidden.iter().any(|hidden| wildcard(pattern, &hidden.name) || wildcard(&hidden.name, pattern))
            }
            None => {
                let mut prefixes = config.servers.iter().map(|server| catalog::plain(&server.prefix));
                Builtin::ALL.iter().any(|tool| wildcard(pattern, tool.name()))
                    || prefixes.any(|prefix| pattern.starts_with(&prefix) || pattern.starts_with('*'))
            }
        };
        if !is_known {
            let hint = crate::model::text::suggestion(pattern, Builtin::ALL.map(Builtin::name));
            say(format!("warning: --exclude-tools names `{pattern}`, which is no tool{hint}"));
        }
    }
}

pub fn serve(setting: Setting) -> Outcome {
    with_instance(setting, async |instance, interrupted| {
        let gate = instance.gate();
        warn_of_unknown_exclusions(&gate.planner.config, None);
        say(format!("serving on stdio; the audit log is {}", gate.log.path().display()));
        serve_stdio(instance.clone(), interrupted).await?;
        Ok(Status::Success)
    })
}

async fn unless<T>(interrupted: Interrupted, work: impl Future<Output = T>) -> Result<T, Fault> {
    tokio::select! {
        done = work => Ok(done),
        () = interrupted => Err(Fault(Status::Failure, "interrupted".into())),
    }
}

pub fn list(setting: Setting, json: bool) -> Outcome {
    trust::offer(&setting)?;
    with_instance(setting, async |instance, interrupted| {
        let gate = instance.gate();
        let config = &gate.planner.config;
        let catalog = unless(interrupted, gate.settled_catalog()).await?;
        warn_of_unknown_exclusions(config, Some(&catalog));
        let described = catalog.entries.iter().map(|entry| {
            let server = if let Target::Upstream { server, .. } = entry.target {
                Some(&config.servers[server].name)
            } else {
                None
            };
            (entry, server, Object::new(&Raw::new(entry.definition.clone())).unwrap_or_else(Object::empty))
        });
        if json {
            let tools: Vec<String> = described
                .map(|(_, server, tool)| tool.without(&["server"]).with("server", &json!(server).to_string()).finish())
                .collect();
            show_json(format!(
                r#"{{"tools":[{}],"hidden":{},"notices":{}}}"#,
                tools.join(","),
                json!(catalog.hidden),
                json!(config.notices())
            ));
            return Ok(Status::Success);
        }
        let names =
            catalog.entries.iter().map(|entry| &entry.name).chain(catalog.hidden.iter().map(|hidden| &hidden.name));
        let width = names.map(String::len).max().unwrap_or(0).min(64);
        let row = |name: &str, text: &str| show(format!("  {:width$}  {text}", name.replace('\n', " ")));
        show("Tools:");
        for (entry, _, tool) in described {
            let description = tool.string("description").unwrap_or_default();
            row(
                &entry.name,
                cut(description.split(". ").next().unwrap_or_default().lines().next().unwrap_or_default(), 100),
            );
        }
        catalog.hidden.first().iter().for_each(|_| show("Hidden:"));
        catalog.hidden.iter().for_each(|hidden| row(&hidden.name, &hidden.reason));
        config.notices().iter().for_each(|notice| show(format!("Note: {notice}")));
        Ok(Status::Success)
    })
}

/// The arguments of a call, as typed.
pub fn arguments_from(text: &str, config: &Config) -> Result<Raw, Fault> {
    let unusable = |why| {
        Fault(
            Status::Usage,
            format!(r#"the arguments cannot be read: {why}; write them like '{{"path": "README.md"}}'"#),
        )
    };
    wire::strict_object(text.as_bytes(), config.limits.message_depth).map(|object| object.raw()).map_err(unusable)
}

pub fn call(setting: Setting, tool: String, arguments: &str, json: bool) -> Outcome {
    trust::offer(&setting)?;
    with_instance(setting, async |instance, interrupted| {
        let gate = instance.gate();
        let arguments = arguments_from(arguments, &gate.planner.config)?;
        let call = Call {
            caller: Caller::local("ravenclaws mcp call"),
            tool,
            arguments,
            params: None,
            meta: None,
            peer: None,
        };
        let reply = unless(interrupted, gate.call(&call)).await?;
        let body: Value = reply.body().decode().unwrap_or_default();
        match &reply {
            Reply::Result { body, .. } if json => show_json(body.as_str()),
            Reply::Error(error) if json => show_json(format!(r#"{{"error":{}}}"#, error.as_str())),
            Reply::Error(_) => say(body["message"].as_str().unwrap_or("the call failed")),
            Reply::Result { .. } => {
                let blocks = body["content"].as_array().filter(|blocks| !blocks.is_empty());
                let blocks = blocks.map_or(std::slice::from_ref(&body), Vec::as_slice);
                blocks
                    .iter()
                    .for_each(|block| show(block["text"].as_str().map_or_else(|| block.to_string(), String::from)));
            }
        }
        Ok(if reply.succeeded() { Status::Success } else { Status::Failure })
    })
}
