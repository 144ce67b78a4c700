//! `mcp login` and `mcp logout`, and the logins that the agent needs first.

use std::process::Stdio;
use std::sync::Arc;

use ravenclaws_config::{Config, Options};
use ravenclaws_gateway::access::holder_of;
use ravenclaws_gateway::instance::Setting;
use ravenclaws_gateway::upstream::Offer;
use ravenclaws_protocol::text::say;
use ravenclaws_protocol::{LOCAL_PRINCIPAL, Principal};
use serde_json::json;
use tokio::io::AsyncBufReadExt;

use super::dialogue::agrees;
use super::mcp::{unless, with_instance};
use super::{Fault, Outcome, Status, has_terminal, show, show_json, trust};
use crate::control;
use crate::control::{Command, Request};

fn failure(why: String) -> Fault {
    Fault(Status::Failure, why)
}

/// The person's own browser is no tool, so it runs in no jail.
#[allow(clippy::disallowed_methods)]
fn open_browser(url: &str) {
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    let named = std::env::var("BROWSER")
        .ok()
        .and_then(|line| shlex::split(&line));
    if let Some([program, words @ ..]) = named
        .or((has_screen && has_terminal()).then(|| vec!["xdg-open".into()]))
        .as_deref()
    {
        let _ = std::process::Command::new(program)
            .args(words)
            .arg(url)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
}

async fn pasted() -> String {
    match tokio::io::BufReader::new(tokio::io::stdin())
        .lines()
        .next_line()
        .await
    {
        Ok(Some(line)) if line.contains('?') => line,
        _ => std::future::pending().await,
    }
}

/// With only that server started.
fn only(setting: &Setting, server: &str) -> Result<Setting, Fault> {
    let options = Options {
        only_servers: Some(vec![server.into()]),
        task: None,
        is_trial: true,
        ..setting.options.clone()
    };
    Ok(Setting::new(options, setting.places.clone())?)
}

fn tell_instances(setting: &Setting) -> Outcome {
    control::ask_all(&setting.state, &Request::to_all(Command::Repin))?;
    Ok(Status::Success)
}

fn log_in(
    setting: &Setting,
    server: &str,
    principal: &str,
    announce: impl Fn(&str),
    takes_paste: bool,
) -> Outcome {
    let unknown = || {
        failure(format!(
            "nothing has access as `{principal}`; make it first with `ravenclaws mcp clients add`"
        ))
    };
    let holder = Arc::new(
        crate::admin::block_on(holder_of(&setting.store()?, principal))?.ok_or_else(unknown)?,
    );
    with_instance(
        only(setting, server)?,
        Some(Offer::everything()),
        async |instance, interrupted| {
            let work = async {
                let gate = instance.gate().for_principal(&holder);
                // Its refusal says where its metadata is, and which scopes it wants.
                gate.servers.wait_for_all().await;
                let ticket = ravenclaws_gateway::pipeline::admit_login(&gate, server)
                    .await
                    .map_err(|error| error.to_string())?;
                let pending = ravenclaws_gateway::login::Account::begin(ticket).await?;
                say(format!(
                    "open this address to log in to `{server}`{}",
                    if takes_paste {
                        "; from another machine, paste here the address that it ends at"
                    } else {
                        ""
                    }
                ));
                announce(pending.url.as_str());
                open_browser(pending.url.as_str());
                pending
                    .finish(async {
                        if takes_paste {
                            pasted().await
                        } else {
                            std::future::pending().await
                        }
                    })
                    .await
            };
            unless(interrupted, work)
                .await?
                .map_err(|why| failure(format!("the login to `{server}` failed: {why}")))
        },
    )?;
    tell_instances(setting)
}

pub fn login(setting: &Setting, server: &str, principal: &str, json: bool) -> Outcome {
    trust::offer(setting)?;
    log_in(
        setting,
        server,
        principal,
        |url| {
            if json {
                show_json(json!({"url": url}))
            } else {
                show(url)
            }
        },
        true,
    )?;
    if json {
        show_json(json!({"server": server, "logged_in": true}))
    } else {
        show(format!("Logged in to `{server}`."))
    }
    Ok(Status::Success)
}

pub fn logout(setting: &Setting, server: &str, principal: &str, json: bool) -> Outcome {
    let holder = crate::admin::block_on(holder_of(&setting.store()?, principal))?
        .unwrap_or_else(|| Principal::new(principal, Vec::new()));
    let holder = Arc::new(holder);
    let ended = with_instance(
        only(setting, server)?,
        Some(Offer::nothing()),
        async |instance, _| {
            let gate = instance.gate().for_principal(&holder);
            let ticket = ravenclaws_gateway::pipeline::admit_login(&gate, server)
                .await
                .map_err(|error| failure(error.to_string()))?;
            let ended = ticket.action().log_out(&ticket).await?;
            ended.iter().for_each(|_| {
                ticket.note(
                    "login",
                    &json!({"event": "logged out", "server": server, "principal": principal}),
                )
            });
            ticket.exited("logged out");
            Ok(ended)
        },
    )?;
    match ended {
        _ if json => show_json(
            json!({"server": server, "was_logged_in": ended.is_some(), "revoked": ended == Some(true)}),
        ),
        None => show(format!("There was no login to `{server}`.")),
        Some(true) => show(format!("Logged out of `{server}`.")),
        Some(false) => show(format!(
            "Logged out of `{server}`. It could not be told, so end the access in your account there too."
        )),
    }
    tell_instances(setting)
}

/// Has the user connect each server whose `oauth` is `required`.
pub fn require(setting: &Setting, config: &Config) -> Result<(), Fault> {
    for server in config
        .servers
        .iter()
        .filter(|server| server.disabled.is_none())
    {
        let Some(oauth) = server
            .remote
            .as_ref()
            .map(|remote| &remote.oauth)
            .filter(|it| it.required == Some(true))
        else {
            continue;
        };
        let Some(account) = ravenclaws_gateway::login::Account::of(
            &setting.store()?,
            server,
            &Default::default(),
            Principal::local(),
        )
        .filter(|it| {
            !crate::admin::block_on(async { Ok::<_, std::io::Error>(it.is_logged_in().await) })
                .unwrap_or(false)
        }) else {
            continue;
        };
        let need = format!(
            "the `{}` server needs a login to {}",
            server.name,
            oauth.provider.as_ref().unwrap_or(&server.name)
        );
        if !has_terminal() || !agrees(&format!("ravenclaws: {need}. Connect now?"))? {
            return Err(failure(format!(
                "{need}; run `{}`, with the same --config",
                account.command()
            )));
        }
        // A read that was left waiting would take the answer to a later question.
        log_in(
            setting,
            &server.name,
            LOCAL_PRINCIPAL,
            |url| say(url),
            false,
        )?;
    }
    Ok(())
}
