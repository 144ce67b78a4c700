//! The knowledge in `policies/` about the shell, programs, servers and the system, as types.
//!
//! Each file is compiled in, and parsed at its first use. A field has the name of its TOML key.

mod checkout;
mod fixtures;
mod folders;
mod program;
mod server;
mod shell;
mod system;
mod toolchains;

pub use checkout::CHECKOUT;
pub use fixtures::FIXTURES;
pub use folders::{FOLDERS, SourceStore};
pub use program::{
    KeyValueOptions, OperandUse, ProgramProfile, Reach, StoredValueFile, program_profile,
};
use serde::de::DeserializeOwned;
pub use server::{
    DataFile, ReadingCall, ServerProfile, is_data_file_name, server_profile, service_profile,
};
pub use shell::{NetworkCommandLists, SHELL, ShellBuiltinLists, ShellProfile, ShellVariableLists};
pub use system::{
    GIT, GitProfile, PackageRegistries, PackageRegistry, REGISTRIES, SYSTEM, SystemProfile, UNDO,
    UndoProfile,
};
pub use toolchains::{TOOLCHAINS, Toolchain};

/// Parses a TOML file that is compiled in.
///
/// # Panics
///
/// If the file does not fit `T`. The tests parse each file, so a mistake cannot reach a user.
pub fn parse_embedded<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("a file in policies/")
}
