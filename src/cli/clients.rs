//! `mcp clients` and `mcp revoke`: the apps and named tokens that may use the HTTP front.

use std::io;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds;
use ravenclaws_config::Config;
use ravenclaws_gateway::access::{
    AccessGrant, Grants, NAMED_TOKEN_PREFIX, Revocation, Revocations, TokenKind,
};
use ravenclaws_gateway::catalog::sanitize_name;
use ravenclaws_gateway::instance::Environment;
use ravenclaws_protocol::Principal;
use ravenclaws_protocol::text::truncate;
use ravenclaws_store::Store;
use serde_json::{Value, json};

use super::args::ClientsCommand;
use super::diagnostics::print_message;
use super::output::show_one_line;
use super::{CliError, CliResult, ExitStatus, show, show_json};
use crate::admin;

/// The length of the date at the start of an RFC 3339 time.
const DATE_BYTES: usize = "2000-01-01".len();

/// A named token that the user has asked for.
struct TokenRequest {
    name: String,
    groups: Vec<String>,
    is_read_only: bool,
    lifetime: Option<Duration>,
}

pub fn run(environment: &Environment, command: Option<ClientsCommand>, json: bool) -> CliResult {
    let config = environment.load_config()?;
    let store = environment.store()?;

    match command.unwrap_or(ClientsCommand::List) {
        ClientsCommand::List => list(&store, json)?,
        ClientsCommand::Restore { principal } => restore(environment, &principal, json)?,
        ClientsCommand::Code => {
            let code = admin::block_on(Grants(&store).new_owner_code())?;
            print_message("type this on the approval page; it works once, for ten minutes");
            show_secret("code", &code, json);
        }
        ClientsCommand::Add {
            name,
            group,
            read_only,
            expires,
        } => {
            let request = TokenRequest {
                name,
                groups: group,
                is_read_only: read_only,
                lifetime: expires,
            };
            let token = add_token(environment, config, &store, request)?;
            print_message("send this as `Authorization: Bearer TOKEN`; it is not shown again");
            show_secret("token", &token, json);
        }
    }
    Ok(ExitStatus::Success)
}

fn show_secret(json_key: &str, secret: &str, json: bool) {
    if json {
        show_json(json!({json_key: secret}));
    } else {
        show(secret);
    }
}

fn list(store: &Store, json: bool) -> io::Result<()> {
    let (mut revocations, grants) = admin::block_on::<_, io::Error>(async {
        let revocations = Revocations(store).all().await?;
        let grants = Grants(store).all().await?;
        Ok((revocations, grants))
    })?;
    revocations.retain(|revocation| !revocation.is_restored);

    if json {
        let clients: Vec<Value> = grants.iter().map(AccessGrant::description).collect();
        let revoked: Vec<Value> = revocations
            .iter()
            .map(|revocation| json!({"principal": revocation.principal, "since": revocation.time}))
            .collect();
        show_json(json!({"clients": clients, "revoked": revoked}));
    } else {
        show_grants(&grants);
        show_revocations(&revocations);
    }
    Ok(())
}

fn show_grants(grants: &[AccessGrant]) {
    let name_widths = grants.iter().map(|grant| grant.principal.name.len());
    let Some(name_width) = name_widths.max() else {
        show("No app or token has access.");
        return;
    };
    for grant in grants {
        show_one_line(&grant_row(grant, name_width));
    }
    show("End one with `ravenclaws mcp revoke ID`.");
}

fn grant_row(grant: &AccessGrant, name_width: usize) -> String {
    let principal = &grant.principal;
    let access = if principal.is_read_only {
        "read-only"
    } else {
        "full"
    };
    let date = truncate(&grant.time, DATE_BYTES);

    let mut row = format!(
        "{}  {:name_width$}  {access:9}  since {date}",
        grant.id, principal.name
    );
    if let Some((_, redirect_uri)) = &grant.client {
        row += &format!("  through {redirect_uri}");
    }
    if let Some(expiry) = &grant.expires {
        row += &format!("  until {expiry}");
    }
    if !principal.groups.is_empty() {
        row += &format!("  in {}", principal.groups.join(", "));
    }
    row
}

fn show_revocations(revocations: &[Revocation]) {
    for revocation in revocations {
        show(format!(
            "The identity provider's user {:?} is revoked since {}.",
            revocation.principal, revocation.time
        ));
    }
}

/// Grants the access, and returns the token.
fn add_token(
    environment: &Environment,
    config: Config,
    store: &Store,
    mut request: TokenRequest,
) -> Result<String, CliError> {
    let name = request.name;
    request.groups.sort();
    let principal = Principal {
        name: format!("{NAMED_TOKEN_PREFIX}{name}"),
        groups: request.groups,
        is_read_only: request.is_read_only,
        tenure: None,
    };
    if name.is_empty() || sanitize_name(&name) != name || has_grant(store, &principal)? {
        return Err(CliError::usage(format!(
            "`{name}` is taken, or has more than letters, digits, - and _"
        )));
    }

    let public_url = config.http.and_then(|http| http.public_url);
    let resource = public_url.map(|origin| origin + "/mcp");
    let mut grant = AccessGrant::new(principal, resource)?;
    grant.principal.tenure = Some(grant.id.clone());
    grant.expires = request
        .lifetime
        .map(|lifetime| format_rfc3339_seconds(SystemTime::now() + lifetime).to_string());

    admin::grant_access(environment, &grant)?;
    Ok(grant.issue_token(TokenKind::Access, request.lifetime)?)
}

fn has_grant(store: &Store, principal: &Principal) -> io::Result<bool> {
    let grants = admin::block_on(Grants(store).all())?;
    Ok(grants
        .iter()
        .any(|grant| grant.principal.name == principal.name))
}

fn restore(environment: &Environment, principal: &str, json: bool) -> Result<(), CliError> {
    admin::restore_access(environment, principal)?;
    if json {
        show_json(json!({"restored": principal}));
    } else {
        show(format!(
            "{principal} has access again, with a token that was issued after the revocation."
        ));
    }
    Ok(())
}

/// With `is_user`, `name` is taken for the principal of an identity provider's user.
pub fn revoke(environment: &Environment, name: &str, is_user: bool, json: bool) -> CliResult {
    let revoked = if is_user {
        admin::revoke_user(environment, name)?
    } else {
        admin::revoke_access(environment, name)?
    };

    if json {
        show_json(json!({"revoked": revoked}));
    } else if revoked["issuer"].is_string() {
        show(format!(
            "The identity provider's user {name:?} is revoked, until \
             `ravenclaws mcp clients restore`. What it has open ends within a second."
        ));
    } else {
        let principal = revoked["principal"].as_str().unwrap_or_default();
        show(format!(
            "{principal} is revoked. What it has open ends within a second."
        ));
    }
    Ok(ExitStatus::Success)
}
