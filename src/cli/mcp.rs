//! `mcp serve`, `wrap`, `mcp list` and `mcp call`: the commands that run the pipeline.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ravenclaws_config::{Config, HandshakeMethod};
use ravenclaws_gateway::catalog::Catalog;
use ravenclaws_gateway::front::{Exposure, serve_http, serve_stdio};
use ravenclaws_gateway::instance::{Instance, Setting};
use ravenclaws_gateway::tools::Builtin;
use ravenclaws_gateway::upstream::{Clients, Offer};
use ravenclaws_gateway::{catalog, components};
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_protocol::text::{say, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, ListKind, Raw, Reply, wire};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{Fault, Outcome, Status, show, show_json, trust};
use crate::control::Control;

/// Catches the signals that ask us to stop, so that the log is sealed first. It is true for the one that asks patiently.
pub fn interruption() -> io::Result<impl Future<Output = bool>> {
    // Caught, so that a write past the file size limit fails instead of killing us.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    let [term, int, hup] = [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
    ]
    .map(signal);
    let (mut term, mut int, mut hup) = (term?, int?, hup?);
    Ok(async move {
        tokio::select! { _ = term.recv() => true, _ = int.recv() => false, _ = hup.recv() => false }
    })
}

pub type Interrupted = std::pin::Pin<Box<dyn Future<Output = bool>>>;

/// A call passes from reader to gate to writer with no hand-off between threads.
pub fn on_one_thread<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    // Every jail and connection takes a few descriptors, and the usual soft limit is only 1,024.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(16_384)), hard)
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // A read of a terminal never returns by itself.
    runtime.shutdown_timeout(Duration::from_millis(200));
    outcome
}

/// Runs `work` with an instance, then ends its servers and seals its log. They are greeted with `offer`, or with
/// none, as the stdio client greets us.
pub fn with_instance<T>(
    setting: Setting,
    offer: Option<Offer>,
    work: impl AsyncFnOnce(&Arc<Instance>, Interrupted) -> Result<T, Fault>,
) -> Result<T, Fault> {
    on_one_thread(async {
        let interrupted = Box::pin(interruption()?);
        let instance = Arc::new(Instance::start(setting, Clients::new(offer)).await?);
        let outcome = tokio::select! {
            biased;
            never = instance.export() => match never {},
            outcome = work(&instance, interrupted) => outcome,
            never = instance.follow_pause() => match never {},
        };
        instance.stop().await.map_err(Fault::from).and(outcome)
    })
}

fn warn_of_unknown_exclusions(config: &Config, catalog: Option<&Catalog>) {
    for pattern in &config.excluded_tools {
        let is_known = match catalog {
            Some(catalog) => catalog.hidden.iter().any(|hidden| {
                wildcard_matches(pattern, &hidden.name) || wildcard_matches(&hidden.name, pattern)
            }),
            None => {
                let mut prefixes = config
                    .servers
                    .iter()
                    .map(|server| catalog::plain(&server.prefix));
                Builtin::ALL
                    .iter()
                    .any(|tool| wildcard_matches(pattern, tool.name()))
                    || prefixes
                        .any(|prefix| pattern.starts_with(&prefix) || pattern.starts_with('*'))
            }
        };
        if !is_known {
            let hint =
                ravenclaws_protocol::text::suggestion(pattern, Builtin::ALL.map(Builtin::name));
            say(format!(
                "warning: --exclude-tools names `{pattern}`, which is no tool{hint}"
            ));
        }
    }
}

pub fn serve(setting: Setting, http: Option<SocketAddr>) -> Outcome {
    let state = setting.state.clone();
    let offer = http.map(|_| Offer {
        opening: Some(HandshakeMethod::Discover),
        ..Offer::everything()
    });
    with_instance(setting, offer, async |instance, interrupted| {
        warn_of_unknown_exclusions(&instance.gate().planner.config, None);
        let (mut listener, mut serving) = (None, "stdio".to_owned());
        if let Some(address) = http {
            let unusable = |error| {
                Fault(
                    Status::Failure,
                    format!("cannot listen on {address}: {error}; choose another port"),
                )
            };
            let (gate, is_open) = (instance.gate(), !address.ip().is_loopback());
            let settings = gate
                .planner
                .config
                .http
                .clone()
                .or(is_open.then(Default::default));
            Exposure::check(address, settings.as_ref())?;
            let socket = ravenclaws_net::listen(address).await.map_err(unusable)?;
            let exposure = Exposure::of(socket.local_addr()?, settings.as_ref())?;
            exposure
                .public_url
                .iter()
                .for_each(|url| _ = instance.shared.public_url.set(url.clone()));
            serving.clone_from(&exposure.local_url);
            listener = Some((socket, exposure));
        }
        let control = Control::open(&state, &instance.shared.instance_id).inspect_err(|error| {
            say(format!(
                "warning: `mcp status` and `mcp retry` cannot reach this run: {error}"
            ))
        });
        say(format!(
            "serving on {serving}; the audit log is {}",
            instance.gate().log.path().display()
        ));
        instance.shared.public_url.get().iter().for_each(|url| {
            say(format!(
                "clients reach it at {url}, and need credentials: see `ravenclaws mcp clients`"
            ))
        });
        let served = async {
            match listener {
                Some((listener, exposure)) => {
                    serve_http(instance.clone(), listener, exposure, interrupted).await
                }
                None => serve_stdio(instance.clone(), async { _ = interrupted.await }).await?,
            }
            Ok(Status::Success)
        };
        tokio::select! {
            outcome = served => outcome,
            never = instance.follow_config() => match never {},
            Some(never) = OptionFuture::from(control.as_ref().ok().map(|control| control.serve(instance, &serving))) => match never {},
        }
    })
}

pub async fn unless<T>(
    interrupted: Interrupted,
    work: impl Future<Output = T>,
) -> Result<T, Fault> {
    tokio::select! {
        done = work => Ok(done),
        _ = interrupted => Err(Fault(Status::Failure, "interrupted".into())),
    }
}

pub fn list(setting: Setting, json: bool) -> Outcome {
    trust::offer(&setting)?;
    with_instance(
        setting,
        Some(Offer::everything()),
        async |instance, interrupted| {
            let gate = instance.gate();
            let config = &gate.planner.config;
            let catalog = unless(
                interrupted,
                gate.servers.fresh_catalog(ListKind::Tools, |_| true),
            )
            .await?;
            warn_of_unknown_exclusions(config, Some(&catalog));
            let notices = [&config.notices()[..], &catalog.flags].concat();
            let described = catalog.listed().iter().map(|entry| {
                let server = entry
                    .behind()
                    .map(|behind| &config.servers[behind.server].name);
                (
                    entry,
                    server,
                    Object::new(&Raw::new(entry.definition.clone())).unwrap_or_else(Object::empty),
                )
            });
            if json {
                let tools: Vec<String> = described
                    .map(|(_, server, tool)| {
                        tool.without(&["server"])
                            .with("server", &json!(server).to_string())
                            .finish()
                    })
                    .collect();
                show_json(format!(
                    r#"{{"tools":[{}],"hidden":{},"notices":{}}}"#,
                    tools.join(","),
                    json!(catalog.hidden),
                    json!(notices)
                ));
                return Ok(Status::Success);
            }
            let names = catalog
                .listed()
                .iter()
                .map(|entry| &entry.name)
                .chain(catalog.hidden.iter().map(|hidden| &hidden.name));
            let width = names.map(String::len).max().unwrap_or(0).min(64);
            let row = |name: &str, text: &str| {
                show(format!("  {:width$}  {text}", name.replace('\n', " ")))
            };
            show("Tools:");
            for (entry, _, tool) in described {
                let description = tool.string("description").unwrap_or_default();
                let sentence = description
                    .split(". ")
                    .next()
                    .unwrap_or_default()
                    .lines()
                    .next()
                    .unwrap_or_default();
                row(
                    &entry.name,
                    &console::truncate_str(truncate(sentence, 1000), 100, "..."),
                );
            }
            catalog.hidden.first().iter().for_each(|_| show("Hidden:"));
            catalog
                .hidden
                .iter()
                .for_each(|hidden| row(&hidden.name, &hidden.reason));
            notices
                .iter()
                .for_each(|notice| show(format!("Note: {notice}")));
            Ok(Status::Success)
        },
    )
}

/// The arguments of a call, as typed.
pub fn arguments_from(text: &str, config: &Config) -> Result<Raw, Fault> {
    let unusable = |why| {
        Fault(
            Status::Usage,
            format!(
                r#"the arguments cannot be read: {why}; write them like '{{"path": "README.md"}}'"#
            ),
        )
    };
    wire::parse_strict_object(text.as_bytes(), config.limits.message_depth)
        .map(|object| object.raw())
        .map_err(unusable)
}

pub fn call(setting: Setting, tool: String, arguments: &str, json: bool) -> Outcome {
    trust::offer(&setting)?;
    with_instance(
        setting,
        Some(Offer::nothing()),
        async |instance, interrupted| {
            let gate = instance.gate();
            let arguments = arguments_from(arguments, &gate.planner.config)?;
            instance
                .shared
                .approvals
                .set_has_terminal(super::has_terminal());
            let call = Call::from_command("ravenclaws mcp call", tool, arguments);
            let reply = unless(interrupted, gate.call(&call)).await?;
            match &reply {
                Reply::Result { body, .. } if json => show_json(body.as_str()),
                Reply::Error(error) if json => {
                    show_json(format!(r#"{{"error":{}}}"#, error.as_str()))
                }
                Reply::Error(_) => say(wire::reply_text(&reply)),
                Reply::Result { .. } => show(
                    components::attached(&reply)
                        .as_ref()
                        .and_then(components::draw)
                        .unwrap_or_else(|| wire::reply_text(&reply)),
                ),
            }
            Ok(if reply.succeeded() {
                Status::Success
            } else {
                Status::Failure
            })
        },
    )
}
