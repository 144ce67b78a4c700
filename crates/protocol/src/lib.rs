//! The types that every other crate shares, and the JSON-RPC wire format.
//!
//! A request enters the pipeline as a [`Call`], the policy makes a [`Decision`] about it, and it
//! leaves as a [`Reply`]. JSON is carried as [`Raw`] text, so it is passed on as it was written.

mod call;
mod caller;
mod check;
pub mod compat;
mod decision;
mod limits;
mod method;
mod nested;
mod peer;
mod raw;
mod reply;
pub mod text;
pub mod wire;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
pub use call::Call;
pub use caller::{Caller, LOCAL_PRINCIPAL, Principal, TraceContext};
pub use check::Check;
pub use decision::{Decision, DecisionSource, Effect};
pub use limits::Limits;
pub use method::{ListKind, Method};
pub use nested::NestedCallContext;
pub use peer::{ClientChannel, LogLevel, NO_SESSION, Peer, Question};
pub use raw::Raw;
pub use reply::Reply;
use sha2::{Digest, Sha256};

/// The version of `ravenclaws`.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Locks `mutex`, even if it is poisoned.
///
/// No critical section in this workspace leaves its data half changed, so poisoning can be ignored.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns `N` bytes from the kernel's random number generator.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// Returns the SHA-256 digest of `bytes`, in lower-case hexadecimal.
pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Returns the code challenge for `verifier`, by the `S256` method of RFC 7636.
pub fn pkce_challenge(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))
}
