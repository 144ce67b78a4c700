//! Reads a git repository's files: its index, its ignore files, its refs and its objects.
//!
//! An agent may have written any of them. So git is never run, the repository's config is never
//! read, and every file is read within a bound.

mod ancestry;
mod config_syntax;
mod fuzzing;
mod ignore_files;
mod index;
mod index_search;
mod object_store;
mod objects;
mod refs;
mod repository;
mod trees;

pub use ancestry::{is_known_ancestor, parents_of};
pub use config_syntax::{ConfigEntry, parse_config};
pub use fuzzing::git_index;
pub use ignore_files::{IgnoreFiles, gitignore_line};
pub use index::{EntryUpdate, GitIndex, IndexEntry, MAX_INDEX_BYTES, is_blob_id};
pub use index_search::IndexSearch;
pub use object_store::{ObjectKind, ObjectStore, read_blob, read_loose_commit_or_tag};
pub use objects::ObjectNames;
pub use refs::{branch_tips, branches, work_tree_heads};
pub use repository::{Repository, is_git_folder, is_linked_work_tree, read_file};
pub use trees::{CommittedFile, changed_files, entry_in_commit, file_in_commit};
