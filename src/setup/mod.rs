//! A first config from what the user has already: their project, and their clients' servers.

mod clients;
mod edit;
mod import;
mod init;
mod install;
mod journal;
mod opencode;
mod own_tools;
mod restrictions;
mod trial;

pub use clients::{CLIENTS, Client};
pub use edit::Edit;
pub use import::{Tokens, add_servers, read_servers};
pub use init::{first_config, schema_path};
pub use install::{Home, Installation, Wishes};
pub use journal::{Journal, Undoing};
pub use trial::Sighting;
