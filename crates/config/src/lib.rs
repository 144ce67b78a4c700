//! Turns config files and command-line flags into one checked [`Config`].
//!
//! Nothing is guessed: a key or value that is not understood is an error that shows where it is.
//!
//! Loading has three stages. `file` parses one file, `layers` finds the files and puts them in
//! order, and `builder` applies each layer through the modules that own its sections. A config
//! that was found in a project gets its risky settings only after the user trusts it; see `trust`.

mod agent_yaml;
pub mod audit;
mod builder;
pub mod components;
mod config;
pub mod container;
mod context;
mod data_flow;
mod edit_advice;
mod env_file;
mod environment;
mod error;
mod file;
pub mod fleet;
pub mod foreign;
mod grants;
pub mod hooks;
pub mod http;
mod layers;
mod limits;
pub mod llm;
mod options;
mod places;
mod read;
mod remote;
mod requests;
mod rules;
pub mod saving;
#[cfg(test)]
mod schema;
mod search;
mod secrets;
mod security;
mod server;
mod server_id;
mod servers;
mod tasks;
pub mod toolchains;
mod trust;
mod undo;
mod user_settings;
mod variables;
mod workdir;

pub use agent_yaml::AgentInfo;
pub use config::Config;
pub use edit_advice::EditAdvice;
pub use environment::inherited_variables;
pub use error::ConfigError;
pub use file::{HandshakeMethod, OAuth, SearchEngine, Test, Transport};
pub use layers::{DEFAULT_PRESET, FILE_NAME, PRESETS};
pub use options::{Listing, Options};
pub use places::UserDirs;
pub use read::read_text;
pub use remote::RemoteEndpoint;
pub use search::SearchConfig;
pub use secrets::{Secret, SecretCommand};
pub use server::{SCRIPT_EXTENSIONS, Server, ServerDefinition};
pub use server_id::{ByServer, ServerId};
pub use tasks::Task;
pub use trust::FoundConfig;
pub use undo::UndoSettings;
pub use variables::ESCAPED_DOLLAR_BRACE;

/// The JSON Schema of a config file, for editors.
pub const SCHEMA: &str = include_str!("../../../policies/config.schema.json");
