//! Who may use the HTTP front: apps that the owner has approved, named tokens, and the users of
//! the team's identity provider.
//!
//! An app or a named token has a [`Grant`] in the store, and its tokens are valid only while that
//! grant exists. A provider's user has a JWT, which is valid unless the owner has stored a
//! [`Revocation`] for that user. The names of the three kinds of principal never overlap.

mod codes;
mod grants;
mod jwt;
mod revocations;
mod tokens;

use std::io;

pub use codes::{AuthorizationCode, RedeemError};
pub use grants::{AccessGrant, Grants};
pub use jwt::{IdentityProvider, InvalidJwt, JwtError};
use ravenclaws_protocol::{LOCAL_PRINCIPAL, Principal};
use ravenclaws_store::Store;
pub use revocations::{Revocation, Revocations};
pub use tokens::{InvalidToken, TokenError, TokenKind, is_grant_token};

/// Starts the name of an app's principal.
pub const APP_PREFIX: &str = "app:";
/// Starts the name of a named token's principal.
pub const NAMED_TOKEN_PREFIX: &str = "token:";

/// Whether a user of the identity provider can have this name. The names of the local user, of
/// apps and of named tokens are reserved.
pub fn is_provider_user_name(name: &str) -> bool {
    name != LOCAL_PRINCIPAL
        && !name.starts_with(APP_PREFIX)
        && !name.starts_with(NAMED_TOKEN_PREFIX)
}

/// The principal that holds `name` at present, without its groups. Returns `None` if the name is
/// that of an app or a named token, and no grant has it.
pub async fn holder_of(store: &Store, name: &str) -> io::Result<Option<Principal>> {
    let tenure = if name == LOCAL_PRINCIPAL {
        None
    } else if is_provider_user_name(name) {
        let revocation = Revocations(store).find(name).await?;
        revocation.map(|revocation| revocation.tenure)
    } else {
        let mut grants = Grants(store).all().await?.into_iter();
        let Some(grant) = grants.find(|grant| grant.principal.name == name) else {
            return Ok(None);
        };
        grant.principal.tenure
    };

    Ok(Some(Principal {
        tenure,
        ..Principal::new(name, Vec::new())
    }))
}
