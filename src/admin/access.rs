//! Grants, revokes and restores access to the HTTP front.

use ravenclaws_audit::Record;
use ravenclaws_audit::record::{AccessEvent, AccessRecord};
use ravenclaws_gateway::access::{
    AccessGrant, Grants, NAMED_TOKEN_PREFIX, Revocations, holder_of, is_provider_user_name,
};
use ravenclaws_gateway::approval::Approvals;
use ravenclaws_gateway::instance::{Environment, StartError};
use ravenclaws_gateway::login::forget_logins;
use ravenclaws_protocol::Principal;
use ravenclaws_store::Store;
use ravenclaws_sys::process::user_name;
use serde_json::{Value, json};

use super::{block_on, failure, record};

/// Gives a named token its access, once that is logged.
pub fn grant_access(environment: &Environment, grant: &AccessGrant) -> Result<(), StartError> {
    block_on(async {
        record_access(environment, AccessEvent::Granted, grant.description()).await?;
        Grants(&environment.store()?).add(grant).await?;
        Ok(())
    })
}

/// Ends someone's access, and deletes their approvals and logins. Returns a description of what
/// was revoked.
///
/// `name` is the id or the principal of an app or a named token. Failing that, it is the principal
/// of an identity provider's user who has called before.
pub fn revoke_access(environment: &Environment, name: &str) -> Result<Value, StartError> {
    let store = environment.store()?;
    block_on(async {
        let grants = Grants(&store).all().await?;
        if let Some(grant) = grants.iter().find(|grant| is_named(grant, name)) {
            Grants(&store).revoke(&grant.id).await?;
            return finish_revoking(environment, &store, &grant.principal, grant.description())
                .await;
        }
        if Revocations(&store).is_known_user(name).await? {
            return revoke_provider_user(environment, &store, name).await;
        }
        Err(failure(format!(
            "nothing has access as `{name}`, so nothing is revoked; see `ravenclaws mcp clients`. \
             To bar an identity provider's user who has not called, add --user"
        )))
    })
}

/// Bars an identity provider's user, who need not have called before. Returns a description of
/// the user.
pub fn revoke_user(environment: &Environment, name: &str) -> Result<Value, StartError> {
    let store = environment.store()?;
    block_on(revoke_provider_user(environment, &store, name))
}

/// Lets an identity provider's user in again, once that is logged.
pub fn restore_access(environment: &Environment, principal: &str) -> Result<(), StartError> {
    let store = environment.store()?;
    block_on(async {
        let revocation = match Revocations(&store).find(principal).await? {
            Some(revocation) if !revocation.is_restored => revocation,
            _ => {
                return Err(failure(format!(
                    "no identity provider's user `{principal}` is revoked; \
                     see `ravenclaws mcp clients`"
                )));
            }
        };

        let description = json!({"principal": principal});
        record_access(environment, AccessEvent::Restored, description).await?;
        Revocations(&store).restore(revocation).await?;
        Ok(())
    })
}

/// Whether `name` is the grant's id or its principal. A named token's prefix may be left out.
fn is_named(grant: &AccessGrant, name: &str) -> bool {
    let principal = &grant.principal.name;
    grant.id == name
        || principal == name
        || principal.strip_prefix(NAMED_TOKEN_PREFIX) == Some(name)
}

async fn revoke_provider_user(
    environment: &Environment,
    store: &Store,
    name: &str,
) -> Result<Value, StartError> {
    let Some(jwt) = environment.load_config()?.http.and_then(|http| http.jwt) else {
        return Err(failure(
            "to revoke an identity provider's user, give the --config that has [http.jwt]",
        ));
    };
    let user = if is_provider_user_name(name) {
        holder_of(store, name).await?
    } else {
        None
    };
    let Some(user) = user else {
        return Err(failure(format!(
            "no identity provider's user can be named `{name}`; leave out --user"
        )));
    };

    Revocations(store).revoke(name).await?;
    let description = json!({"principal": name, "issuer": jwt.issuer});
    finish_revoking(environment, store, &user, description).await
}

/// Logs a revocation that has taken effect, and deletes the principal's approvals and logins.
async fn finish_revoking(
    environment: &Environment,
    store: &Store,
    principal: &Principal,
    description: Value,
) -> Result<Value, StartError> {
    if let Err(error) = record_access(environment, AccessEvent::Revoked, description.clone()).await
    {
        return Err(failure(format!(
            "the access is revoked, but that is not logged: {error}"
        )));
    }

    let not_deleted = |error| {
        failure(format!(
            "the access is revoked, but its approvals and logins are not deleted: {error}"
        ))
    };
    Approvals::new(store)
        .forget(&principal.name)
        .await
        .map_err(not_deleted)?;
    forget_logins(store, &environment.load_config()?.servers, principal)
        .await
        .map_err(not_deleted)?;
    Ok(description)
}

async fn record_access(
    environment: &Environment,
    event: AccessEvent,
    grant: Value,
) -> Result<(), StartError> {
    let access = AccessRecord {
        event,
        by: user_name(),
        grant,
    };
    record(environment, &[Record::Access(access)]).await
}
