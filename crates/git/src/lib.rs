//! Reads a git repository's files: its index, its ignore files and its objects.
//!
//! An agent may have written any of them. So git is never run, the repository's config is never
//! read, and every file is read within a bound.

mod blobs;
mod fuzzing;
mod ignore_files;
mod index;
mod index_search;
mod objects;
mod repository;

pub use blobs::read_blob;
pub use fuzzing::git_index;
pub use ignore_files::IgnoreFiles;
pub use index::{EntryUpdate, GitIndex, IndexEntry, MAX_INDEX_BYTES, is_blob_id};
pub use index_search::IndexSearch;
pub use objects::ObjectNames;
pub use repository::{Repository, is_git_folder};
