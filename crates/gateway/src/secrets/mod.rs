//! Keeps secret values out of what programs and the model are shown.
//!
//! `ravenclaws_secrets` does the finding and replacing. This module gives it what takes I/O: the key
//! of the stand-ins, and the values in the project's own files.

mod key;
mod project;
mod search;

pub use key::StoredKey;
pub use project::ProjectSecrets;
