//! What a person does to the calls of all instances, from a terminal or from the console. Each act is logged.
//! These block, and each runs a runtime of its own.

use std::path::Path;
use std::sync::Arc;

use ravenclaws_audit::{Log, LogContext, LogError, LogFiles, now};
use ravenclaws_config::Config;
use ravenclaws_config::audit::AuditSettings;
use ravenclaws_gateway::access::{Grant, Grants, NAMED, Revocations};
use ravenclaws_gateway::approval::{
    ApprovalAnswer, ApprovalRequest, ApprovalScope, Approvals, StandingApproval, Via,
};
use ravenclaws_gateway::instance::{Setting, StartError};
use ravenclaws_gateway::login::forget_logins;
use ravenclaws_gateway::pins::HeldChange;
use ravenclaws_gateway::{access, pause};
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::{Principal, VERSION};
use ravenclaws_store::Store;
use ravenclaws_sys::process::user_name;
use serde_json::{Value, json};

use crate::control;
use crate::control::{Command, Request};

fn failure(why: String) -> StartError {
    std::io::Error::other(why).into()
}

pub fn block_on<T, E: From<std::io::Error>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let done = runtime.block_on(work);
    // A name lookup that hangs cannot be cancelled.
    runtime.shutdown_background();
    done
}

/// Opens a log as a run that makes no call. Only the config's own log is kept as the config says.
pub fn attend(
    setting: &Setting,
    config: &Config,
    log: &Path,
    command: &str,
) -> Result<Log, LogError> {
    let mut context = LogContext::new(config, "", Arc::new(Redactor::new(config.secrets.clone())));
    if log != LogFiles::new(&config.log).path {
        context.settings = AuditSettings::default();
    }
    context.settings.keep_segments = None;
    Log::open(
        log,
        &setting.state,
        context,
        &json!({"version": VERSION, "command": command}),
    )
}

/// Adds records to the config's log.
pub fn record(setting: &Setting, kind: &'static str, records: &[Value]) -> Result<(), StartError> {
    let config = setting.config()?;
    block_on(async {
        let log = attend(setting, &config, &LogFiles::new(&config.log).path, kind)?;
        records.iter().for_each(|details| log.note(kind, details));
        Ok(log.seal().await?)
    })
}

pub fn waiting(setting: &Setting, id: &str) -> Result<ApprovalRequest, StartError> {
    let folder = setting.places.state.display();
    let why = format!(
        "no call waits as `{id}` in {folder}: it was answered, or has expired; see `ravenclaws approvals list`"
    );
    block_on(Approvals::new(&setting.store()?).request(id))?.ok_or(failure(why))
}

/// A yes is logged before it counts. A no, which has no `scope`, counts whatever becomes of its record.
pub fn answer(
    setting: &Setting,
    petition: &ApprovalRequest,
    scope: Option<ApprovalScope>,
    via: Via,
) -> Result<Value, StartError> {
    let (approvals, answer) = (
        Approvals::new(&setting.store()?),
        ApprovalAnswer {
            scope,
            by: user_name(),
            via,
        },
    );
    let mut details = json!(answer.record(&petition.id));
    (details["tool"], details["principal"]) =
        (json!(petition.key.tool), json!(petition.key.principal));
    let log = || record(setting, "approval", std::slice::from_ref(&details));
    scope.map_or(Ok(()), |_| log())?;
    if scope == Some(ApprovalScope::Always) {
        block_on(approvals.grant(&petition.key, &answer.giver(), now()))?;
    }
    block_on(approvals.answer(petition, &answer))?;
    let unlogged = |error| {
        failure(format!(
            "the call is denied, but that is not logged: {error}"
        ))
    };
    scope
        .map_or_else(|| log().map_err(unlogged), |_| Ok(()))
        .map(|()| details)
}

/// Ends an approval that was given for always.
pub fn revoke(setting: &Setting, id: &str, via: Via) -> Result<Value, StartError> {
    let approvals = Approvals::new(&setting.store()?);
    let unknown = || {
        failure(format!(
            "nothing is approved for always as `{id}`; see `ravenclaws approvals list`"
        ))
    };
    let StandingApproval { key: cover, .. } = block_on(approvals.all_standing())?
        .into_iter()
        .find(|it| it.key.id == id)
        .ok_or_else(unknown)?;
    block_on(approvals.revoke(id))?;
    let details = json!({"id": id, "answer": "revoked", "by": user_name(), "via": via, "tool": cover.tool, "principal": cover.principal});
    let unlogged = |error| {
        failure(format!(
            "the approval is revoked, but that is not logged: {error}"
        ))
    };
    record(setting, "approval", std::slice::from_ref(&details))
        .map_err(unlogged)
        .map(|()| details)
}

pub fn accept_pins(setting: &Setting, changes: &[&HeldChange]) -> Result<(), StartError> {
    let (state, by) = (&setting.store()?, user_name());
    let details = |it: &&HeldChange| json!({"server": it.owner.server, "event": "accepted", "items": [it.item], "ids": [it.id], "by": by});
    record(
        setting,
        "pin",
        &changes.iter().map(details).collect::<Vec<_>>(),
    )?;
    let stamps = changes
        .iter()
        .map(|change| block_on(change.accept(state)))
        .collect::<Result<Vec<_>, _>>()?;
    let approvals = Approvals::new(state);
    let mut lapsed = block_on(approvals.all_standing())?
        .into_iter()
        .filter(|standing| stamps.contains(&standing.key.pin));
    lapsed.try_for_each(|standing| block_on(approvals.revoke(&standing.key.id)))?;
    block_on(state.announce())?;
    Ok(control::ask_all(&setting.state, &Request::to_all(Command::Repin)).map(drop)?)
}

/// Gives a named token its access, once that is logged.
pub fn grant(setting: &Setting, grant: &Grant) -> Result<(), StartError> {
    record(
        setting,
        "access",
        &[json!({"event": "granted", "by": user_name(), "grant": grant.described()})],
    )?;
    Ok(block_on(Grants(&setting.store()?).add(grant))?)
}

/// Ends the access of an app or a named token, which is given by its id or its principal, or else of an identity
/// provider's user who has been here. Its approvals and logins go with it.
pub fn revoke_access(setting: &Setting, which: &str) -> Result<Value, StartError> {
    let store = setting.store()?;
    let is_it = |grant: &Grant| {
        grant.id == which || [which, &format!("{NAMED}{which}")].contains(&&*grant.principal.name)
    };
    if let Some(grant) = block_on(Grants(&store).all())?.into_iter().find(is_it) {
        block_on(Grants(&store).revoke(&grant.id))?;
        return finish_revoking(setting, &grant.principal, grant.described());
    }
    if block_on(Revocations(&store).knows(which))? {
        return revoke_user(setting, which);
    }
    Err(failure(format!(
        "nothing has access as `{which}`, so nothing is revoked; see `ravenclaws mcp clients`. \
         To bar an identity provider's user who has not called, add --user"
    )))
}

/// Bars an identity provider's user, whether or not it has been here.
pub fn revoke_user(setting: &Setting, name: &str) -> Result<Value, StartError> {
    let store = setting.store()?;
    let Some(jwt) = setting.config()?.http.and_then(|http| http.jwt) else {
        return Err(failure(
            "to revoke an identity provider's user, give the --config that has [http.jwt]".into(),
        ));
    };
    let holder = if access::is_providers_name(name) {
        block_on(access::holder_of(&store, name))?
    } else {
        None
    };
    let Some(user) = holder else {
        return Err(failure(format!(
            "no identity provider's user can be named `{name}`; leave out --user"
        )));
    };
    block_on(Revocations(&store).revoke(name))?;
    finish_revoking(
        setting,
        &user,
        json!({"principal": name, "issuer": jwt.issuer}),
    )
}

/// Logs a revocation, and deletes the principal's approvals and logins.
fn finish_revoking(
    setting: &Setting,
    principal: &Principal,
    described: Value,
) -> Result<Value, StartError> {
    let store = setting.store()?;
    let details = json!({"event": "revoked", "by": user_name(), "grant": described});
    let unlogged = |error| {
        failure(format!(
            "the access is revoked, but that is not logged: {error}"
        ))
    };
    record(setting, "access", &[details]).map_err(unlogged)?;
    let kept = |error| {
        failure(format!(
            "the access is revoked, but its approvals and logins are not deleted: {error}"
        ))
    };
    block_on(Approvals::new(&store).forget(&principal.name)).map_err(kept)?;
    block_on(forget_logins(&store, &setting.config()?.servers, principal)).map_err(kept)?;
    Ok(described)
}

/// Lets an identity provider's user in again, once that is logged.
pub fn restore_access(setting: &Setting, principal: &str) -> Result<(), StartError> {
    let store = setting.store()?;
    let revocation =
        block_on(Revocations(&store).find(principal))?.filter(|revocation| !revocation.is_restored);
    let unknown = || {
        failure(format!(
            "no identity provider's user `{principal}` is revoked; see `ravenclaws mcp clients`"
        ))
    };
    let revocation = revocation.ok_or_else(unknown)?;
    record(
        setting,
        "access",
        &[json!({"event": "restored", "by": user_name(), "grant": {"principal": principal}})],
    )?;
    Ok(block_on(Revocations(&store).restore(revocation))?)
}

pub fn is_paused(store: &Store) -> bool {
    block_on(async { Ok::<_, std::io::Error>(pause::is_set(store).await) }).unwrap_or(true)
}

fn set_paused(store: &Store, paused: bool) -> std::io::Result<()> {
    if paused {
        block_on(pause::set(store))
    } else {
        block_on(pause::clear(store))
    }
}

pub struct Heard {
    pub instances: usize,
    /// Those that did not answer.
    pub silent: usize,
    pub warning: Option<String>,
}

/// Nothing stands in the way of a pause, whereas calls resume only once that is logged.
pub fn pause(setting: &Setting, paused: bool, via: Via) -> Result<Heard, StartError> {
    let (state, store, by) = (&setting.state, setting.store()?, [json!({"by": via})]);
    let folder = Store::local(state);
    let changes = is_paused(&folder) != paused || is_paused(&store) != paused;
    if changes && !paused {
        let stays = |why: &dyn std::fmt::Display| {
            format!("calls stay paused, since resuming cannot be logged: {why}")
        };
        record(setting, "resume", &by).map_err(|error| match error {
            StartError::Config(why) => ravenclaws_config::ConfigError(stays(&why)).into(),
            other => failure(stays(&other)),
        })?;
    }
    let unset = |error| {
        failure(format!(
            "nothing has changed: the state folder cannot be written: {error}"
        ))
    };
    let alone = |error| {
        failure(format!(
            "only this machine has followed, and not its replicas: {error}"
        ))
    };
    // Among replicas the store alone has it, so that any of them can lift it. If that is lost, this machine can still stop.
    let shared = store.is_shared().then(|| set_paused(&store, paused));
    set_paused(&folder, paused && !matches!(shared, Some(Ok(())))).map_err(unset)?;
    shared.transpose().map_err(alone)?;
    let answers = control::ask_all(state, &Request::to_all(Command::Heed))?;
    let unlogged = (changes && paused)
        .then(|| record(setting, "pause", &by).err())
        .flatten();
    let instances = answers.iter().flatten().count();
    let warning =
        unlogged.map(|why| format!("only running instances have logged this pause: {why}"));
    Ok(Heard {
        instances,
        silent: answers.len() - instances,
        warning,
    })
}
