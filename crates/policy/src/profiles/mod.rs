//! The knowledge in `policies/` about the shell, programs, servers and the system, as types.
//!
//! Each file is compiled in, and parsed at its first use. A field has the name of its TOML key.

mod program;
mod server;
mod shell;
mod system;

pub use program::{Operands, Profile, Reach, Settings, Store, program_profile};
use serde::de::DeserializeOwned;
pub use server::{DataFile, ReadingCall, ServerProfile, server_profile};
pub use shell::{Builtins, SHELL, Senders, Shell, Variables};
pub use system::{GIT, Git, REGISTRIES, Registries, Registry, SYSTEM, System, Toolchain};

/// Parses a TOML file that is compiled in.
///
/// # Panics
///
/// If the file does not fit `T`. The tests parse each file, so a mistake cannot reach a user.
// RENAME: parse_embedded
pub fn embedded<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("a file in policies/")
}
