//! `mcp clients` and `mcp revoke`: the apps and named tokens that may use the HTTP front.

use ravenclaws_gateway::access::{Grant, Grants, Kind, NAMED, Revocation, Revocations};
use ravenclaws_gateway::instance::Setting;
use ravenclaws_protocol::Principal;
use ravenclaws_protocol::text::say;
use serde_json::json;

use super::args::Clients;
use super::{Fault, Outcome, Status, show, show_json};
use crate::admin as oversight;

fn list(grants: &[Grant], revoked: &[Revocation], json: bool) {
    if json {
        let clients: Vec<_> = grants.iter().map(Grant::described).collect();
        let revoked: Vec<_> = revoked
            .iter()
            .map(|it| json!({"principal": it.principal, "since": it.time}))
            .collect();
        return show_json(json!({"clients": clients, "revoked": revoked}));
    }
    let width = grants
        .iter()
        .map(|grant| grant.principal.name.len())
        .max()
        .unwrap_or(0);
    for Grant {
        id,
        principal:
            Principal {
                name,
                groups,
                is_read_only,
                ..
            },
        client,
        time,
        expires,
        ..
    } in grants
    {
        let more = client
            .iter()
            .map(|(_, uri)| format!("  through {uri}"))
            .chain(expires.iter().map(|time| format!("  until {time}")));
        let more: String = more
            .chain(
                groups
                    .first()
                    .map(|_| format!("  in {}", groups.join(", "))),
            )
            .collect();
        let access = if *is_read_only { "read-only" } else { "full" };
        show(
            format!(
                "{id}  {name:width$}  {access:9}  since {}{more}",
                &time[..time.len().min(10)]
            )
            .replace('\n', "\\n"),
        );
    }
    show(if grants.is_empty() {
        "No app or token has access."
    } else {
        "End one with `ravenclaws mcp revoke ID`."
    });
    for Revocation {
        principal, time, ..
    } in revoked
    {
        show(format!(
            "The identity provider's user {principal:?} is revoked since {time}."
        ));
    }
}

pub fn run(setting: &Setting, command: Option<Clients>, json: bool) -> Outcome {
    let (config, store) = (setting.config()?, setting.store()?);
    let (key, secret, note) = match command.unwrap_or(Clients::List) {
        Clients::List => {
            let mut revoked = crate::admin::block_on(Revocations(&store).all())?;
            revoked.retain(|revocation| !revocation.is_restored);
            list(
                &crate::admin::block_on(Grants(&store).all())?,
                &revoked,
                json,
            );
            return Ok(Status::Success);
        }
        Clients::Restore { principal } => {
            oversight::restore_access(setting, &principal)?;
            if json {
                show_json(json!({"restored": principal}));
            } else {
                show(format!(
                    "{principal} has access again, with a token that was issued after the revocation."
                ));
            }
            return Ok(Status::Success);
        }
        Clients::Code => (
            "code",
            crate::admin::block_on(Grants(&store).new_owner_code())?,
            "type this on the approval page; it works once, for ten minutes",
        ),
        Clients::Add {
            name,
            group: mut groups,
            read_only,
            expires,
        } => {
            groups.sort();
            let principal = Principal {
                name: format!("{NAMED}{name}"),
                groups,
                is_read_only: read_only,
                tenure: None,
            };
            if name.is_empty()
                || ravenclaws_gateway::catalog::plain(&name) != name
                || crate::admin::block_on(Grants(&store).all())?
                    .iter()
                    .any(|it| it.principal.name == principal.name)
            {
                return Err(Fault(
                    Status::Usage,
                    format!("`{name}` is taken, or has more than letters, digits, - and _"),
                ));
            }
            let mut grant = Grant::new(
                principal,
                config
                    .http
                    .and_then(|http| http.public_url)
                    .map(|origin| origin + "/mcp"),
            )?;
            grant.principal.tenure = Some(grant.id.clone());
            grant.expires = expires.map(|life| {
                humantime::format_rfc3339_seconds(std::time::SystemTime::now() + life).to_string()
            });
            oversight::grant(setting, &grant)?;
            (
                "token",
                grant.token(Kind::Access, expires)?,
                "send this as `Authorization: Bearer TOKEN`; it is not shown again",
            )
        }
    };
    say(note);
    if json {
        show_json(json!({key: secret}))
    } else {
        show(secret)
    }
    Ok(Status::Success)
}

pub fn revoke(setting: &Setting, which: &str, is_user: bool, json: bool) -> Outcome {
    let revoke = if is_user {
        oversight::revoke_user
    } else {
        oversight::revoke_access
    };
    match revoke(setting, which)? {
        grant if json => show_json(json!({"revoked": grant})),
        user if user["issuer"].is_string() => show(format!(
            "The identity provider's user {which:?} is revoked, until `ravenclaws mcp clients restore`. \
             What it has open ends within a second."
        )),
        grant => show(format!(
            "{} is revoked. What it has open ends within a second.",
            grant["principal"].as_str().unwrap_or_default()
        )),
    }
    Ok(Status::Success)
}
