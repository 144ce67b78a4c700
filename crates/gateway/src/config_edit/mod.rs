//! Edits to files that people maintain by hand: our own configs, and those of MCP clients.
//!
//! An edit preserves the file's comments, key order, encoding and line endings.
//!
//! - [`FileRevision`] reads a file, holds its new text, and saves that text only if nobody else
//!   has changed the file meanwhile.
//! - [`ConfigDraft`] edits the text of one of our configs.
//! - [`ClientDocument`] edits the text of a client's config, and [`restore_member`] undoes such an
//!   edit.

mod document;
mod draft;
mod json_nodes;
mod restore;
mod revision;
mod toml_tables;
mod toml_values;

pub use document::ClientDocument;
pub use draft::ConfigDraft;
pub use restore::restore_member;
pub use revision::{FileRevision, replace, replace_unchanged};
