//! The words that every layer shares.

mod call;
mod caller;
mod check;
mod decision;
mod limits;
mod method;
mod peer;
pub mod text;
pub mod wire;
mod within;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use call::{Call, Raw, Reply};
pub use caller::{Caller, LOCAL, Principal, Trace};
pub use check::Check;
pub use decision::{Decision, DecisionSource, Effect};
pub use limits::Limits;
pub use method::{List, Method};
pub use peer::{ClientChannel, Level, NO_SESSION, Peer, Question};
pub use within::Within;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Locks `mutex`. No critical section here leaves its data half changed, so poisoning carries no news.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `N` bytes from the kernel's generator.
pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(bytes)
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    use sha2::Digest;
    hex::encode(sha2::Sha256::digest(bytes))
}

/// By RFC 7636's S256.
pub fn pkce_challenge(verifier: &str) -> String {
    base64::Engine::encode(
        &base64::prelude::BASE64_URL_SAFE_NO_PAD,
        <sha2::Sha256 as sha2::Digest>::digest(verifier),
    )
}
