//! `mcp login` and `mcp logout`, and the logins that the agent needs before it starts.

use std::process::{self, Stdio};
use std::sync::Arc;
use std::{env, future, io};

use ravenclaws_audit::Record;
use ravenclaws_audit::record::{LoginEvent, LoginRecord};
use ravenclaws_config::{Config, Options, Server};
use ravenclaws_gateway::access::holder_of;
use ravenclaws_gateway::instance::{Environment, Instance};
use ravenclaws_gateway::login::LoginAccount;
use ravenclaws_gateway::pipeline::admit_login;
use ravenclaws_gateway::upstream::ClientOffer;
use ravenclaws_protocol::{LOCAL_PRINCIPAL, Principal};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use super::diagnostics::print_message;
use super::dialogue::confirm;
use super::runtime::{unless_stopped, with_instance};
use super::{CliError, CliResult, ExitStatus, has_terminal, show, show_json, trust};
use crate::admin;
use crate::control::{self, ControlCommand, ControlRequest};

/// How a login talks to the person.
#[derive(Clone, Copy)]
enum LoginDialogue {
    /// The address goes to stdout, and the address at which the browser ends may be pasted back.
    Standalone { json: bool },
    /// The address goes to stderr, since stdout is the agent's. Nothing can be pasted, because a
    /// read that was left waiting would take the answer to a later question.
    BeforeAgent,
}

impl LoginDialogue {
    fn show_address(self, server: &str, url: &str) {
        let instruction = format!("open this address to log in to `{server}`");
        match self {
            Self::Standalone { json } => {
                print_message(format!(
                    "{instruction}; from another machine, paste here the address that it ends at"
                ));
                if json {
                    show_json(json!({"url": url}));
                } else {
                    show(url);
                }
            }
            Self::BeforeAgent => {
                print_message(instruction);
                print_message(url);
            }
        }
    }

    /// Completes only if the first line that the person enters is an address with a query.
    async fn pasted_address(self) -> String {
        if let Self::Standalone { .. } = self
            && let Ok(Some(line)) = BufReader::new(stdin()).lines().next_line().await
            && line.contains('?')
        {
            return line;
        }
        future::pending().await
    }
}

pub fn login(environment: &Environment, server: &str, principal: &str, json: bool) -> CliResult {
    trust::ask_if_untrusted(environment)?;
    perform_login(
        environment,
        server,
        principal,
        LoginDialogue::Standalone { json },
    )?;

    if json {
        show_json(json!({"server": server, "logged_in": true}));
    } else {
        show(format!("Logged in to `{server}`."));
    }
    Ok(ExitStatus::Success)
}

pub fn logout(environment: &Environment, server: &str, principal: &str, json: bool) -> CliResult {
    let holder = admin::block_on(holder_of(&environment.store()?, principal))?;
    let holder = Arc::new(holder.unwrap_or_else(|| Principal::new(principal, Vec::new())));

    // This is `None` if there was no login, and otherwise whether the server revoked the token.
    let revoked = with_instance(
        with_only_server(environment, server)?,
        Some(ClientOffer::nothing()),
        async |instance, _| {
            let gate = instance.gate().for_principal(&holder);
            let ticket = admit_login(&gate, server)
                .await
                .map_err(|error| CliError::failure(error.to_string()))?;

            let revoked = ticket.action().log_out(&ticket).await?;
            if revoked.is_some() {
                ticket.note(&logout_record(server, principal));
            }
            ticket.exited("logged out");
            Ok(revoked)
        },
    )?;

    if json {
        show_json(json!({
            "server": server,
            "was_logged_in": revoked.is_some(),
            "revoked": revoked == Some(true),
        }));
    } else {
        match revoked {
            None => show(format!("There was no login to `{server}`.")),
            Some(true) => show(format!("Logged out of `{server}`.")),
            Some(false) => show(format!(
                "Logged out of `{server}`. It could not be told, so end the access in your \
                 account there too."
            )),
        }
    }
    notify_instances(environment)?;
    Ok(ExitStatus::Success)
}

/// Has the user log in to each server whose `oauth` is `required`, unless that is done already.
pub fn ensure_required_logins(environment: &Environment, config: &Config) -> Result<(), CliError> {
    for server in &config.servers {
        if server.disabled.is_none()
            && let Some(remote) = &server.remote
            && remote.oauth.required == Some(true)
        {
            let provider = remote.oauth.provider.as_ref().unwrap_or(&server.name);
            ensure_login(environment, server, provider)?;
        }
    }
    Ok(())
}

fn ensure_login(
    environment: &Environment,
    server: &Server,
    provider: &str,
) -> Result<(), CliError> {
    let store = environment.store()?;
    let Some(account) = LoginAccount::of(&store, server, &Default::default(), Principal::local())
    else {
        return Ok(());
    };
    let is_logged_in: io::Result<bool> =
        admin::block_on(async { Ok(account.is_logged_in().await) });
    if is_logged_in.unwrap_or(false) {
        return Ok(());
    }

    let need = format!("the `{}` server needs a login to {provider}", server.name);
    if !has_terminal() || !confirm(&format!("ravenclaws: {need}. Connect now?"))? {
        return Err(CliError::failure(format!(
            "{need}; run `{}`, with the same --config",
            account.login_command()
        )));
    }
    perform_login(
        environment,
        &server.name,
        LOCAL_PRINCIPAL,
        LoginDialogue::BeforeAgent,
    )
}

fn perform_login(
    environment: &Environment,
    server: &str,
    principal: &str,
    dialogue: LoginDialogue,
) -> Result<(), CliError> {
    let Some(holder) = admin::block_on(holder_of(&environment.store()?, principal))? else {
        return Err(CliError::failure(format!(
            "nothing has access as `{principal}`; make it first with `ravenclaws mcp clients add`"
        )));
    };
    let holder = Arc::new(holder);

    with_instance(
        with_only_server(environment, server)?,
        Some(ClientOffer::everything()),
        async |instance, stop| {
            let result =
                unless_stopped(stop, authorize(instance, &holder, server, dialogue)).await?;
            result
                .map_err(|why| CliError::failure(format!("the login to `{server}` failed: {why}")))
        },
    )?;
    notify_instances(environment)
}

/// Sends the person to the server's authorization page, and waits for the login to end.
async fn authorize(
    instance: &Instance,
    holder: &Arc<Principal>,
    server: &str,
    dialogue: LoginDialogue,
) -> Result<(), String> {
    let gate = instance.gate().for_principal(holder);
    // The server's refusal of our connection says where its metadata is, and which scopes it wants.
    gate.servers.wait_for_all().await;

    let ticket = admit_login(&gate, server)
        .await
        .map_err(|error| error.to_string())?;
    let pending = LoginAccount::begin(ticket).await?;
    dialogue.show_address(server, pending.url.as_str());
    open_browser(pending.url.as_str());
    pending.finish(dialogue.pasted_address()).await
}

#[allow(
    clippy::disallowed_methods,
    reason = "the person's own browser is no tool, so it runs in no jail"
)]
fn open_browser(url: &str) {
    let Some(command) = browser_command() else {
        return;
    };
    let Some((program, arguments)) = command.split_first() else {
        return;
    };
    let _ = process::Command::new(program)
        .args(arguments)
        .arg(url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
}

/// The command in `BROWSER`, or else `xdg-open` if a person is at a desktop.
fn browser_command() -> Option<Vec<String>> {
    if let Ok(line) = env::var("BROWSER")
        && let Some(command) = shlex::split(&line)
    {
        return Some(command);
    }

    let has_screen = env::var_os("DISPLAY").is_some() || env::var_os("WAYLAND_DISPLAY").is_some();
    if has_screen && has_terminal() {
        return Some(vec!["xdg-open".into()]);
    }
    None
}

/// The same setting, but one that starts no other server.
fn with_only_server(environment: &Environment, server: &str) -> Result<Environment, CliError> {
    let options = Options {
        only_servers: Some(vec![server.into()]),
        task: None,
        is_trial: true,
        ..environment.options.clone()
    };
    Ok(Environment::new(options, environment.dirs.clone())?)
}

fn logout_record(server: &str, principal: &str) -> Record {
    Record::Login(LoginRecord {
        event: LoginEvent::LoggedOut,
        server: server.into(),
        principal: principal.into(),
        issuer: None,
        scopes: None,
    })
}

fn notify_instances(environment: &Environment) -> Result<(), CliError> {
    let request = ControlRequest::to_all(ControlCommand::RefreshPinsAndLogins);
    control::ask_all(&environment.state_folder, &request)?;
    Ok(())
}
