//! OAuth logins to servers at a URL.
//!
//! Each principal has a login of its own at each server. Logins are kept in the store, where no
//! jail can read them. Every request goes through [`HttpClient`](crate::egress::HttpClient), so it
//! is decided and logged, follows no redirect, and has a bounded reply.
//!
//! | Module | Job |
//! |---|---|
//! | `account` | Supplies the token for each request, and refreshes it under a lock. |
//! | `challenge` | Reads what a server asks for when it refuses a request. |
//! | `flow` | Starts a login: discovery, and the address that the user must visit. |
//! | `registration` | Chooses or registers the OAuth client that we act as. |
//! | `callback` | Ends a login: receives the code, redeems it and stores the tokens. |
//! | `stored` | The stored login, and its requests to the token and revocation endpoints. |
//! | `documents` | The JSON documents that we exchange with OAuth servers. |
//!
//! # Why this is not rmcp's OAuth client
//!
//! The extension points of rmcp 3.16's `transport::auth` would cover our connection checks, bounded
//! replies and refresh lock (`OAuthHttpClient` and `CredentialStore`). These obstacles remain:
//!
//! - Its `auth` feature, which also gates its document types, needs `oauth2` 5. That crate brings
//!   second versions of `base64`, `sha2` and `thiserror`, which `deny.toml` bans.
//! - `StoredCredentials` has no token endpoint, revocation endpoint, resource or client secret. We
//!   would still keep our own record, and rebuild an `AuthorizationManager` from it to refresh.
//! - `ClientRegistrationResponse` requires `redirect_uris`, so it rejects a reply that has only a
//!   `client_id`. The token response requires `token_type`, and rejects an `expires_in` that is a
//!   string. We accept all three.
//! - `register_client` always registers as a public client, whichever methods the server supports.
//! - `validate_server_metadata` goes on when a server does not say that it has PKCE,
//!   `resolve_metadata` guesses the endpoints of a server that has no metadata, and `discovery_get`
//!   follows redirects within an origin by itself. We would have to guard against each.
//! - It cannot revoke a token, and its errors have their own wording.

mod account;
mod callback;
mod challenge;
mod documents;
mod error;
mod flow;
mod registration;
mod stored;

pub use account::{LoginAccount, forget_logins};
