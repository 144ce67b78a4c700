//! The rules for git. Hiding and protecting files must never damage the user's history, or stop
//! ordinary work.
//!
//! - Git is never shown a secret file as empty, which it would commit. It is shown an index that
//!   tells it to skip that file ([`secrets`]).
//! - A checkout that may not change a guarded file is rolled back whole, where git alone would carry
//!   on and leave that file stale ([`journal`], [`rollback`]).
//! - Git may save harmless settings in its config, and nothing else ([`config`]).
//! - It may make linked work trees and submodules, whose settings stay guarded ([`pointers`],
//!   [`submodules`]), and those may be removed again ([`removal`], [`made`]).
//! - Above the workdir, only its checkouts change files ([`outer_tree`]).
//! - Only git may remove or change what is in a `.git` ([`repository`]).
//! - A key that the jail commits does not become a fixture ([`commit_watch`]).
//!
//! A program gains nothing by merely calling itself git. A rule that lets git do more than
//! other programs asks for the git that is installed.

mod commit_watch;
mod config;
mod config_diff;
mod files;
mod journal;
mod layout;
mod made;
mod outer_tree;
mod pointers;
mod process;
mod remote_url;
mod remotes;
mod removal;
mod repository;
mod rollback;
mod secrets;
mod submodules;
mod todo;

pub use self::files::{read_file, replace_file, write_and_close};
pub use self::journal::{JournalEntry, Journals};
pub use self::outer_tree::require_checkout_outside_workdir;
pub use self::process::{is_git, is_installed_git, runs_git_command, work_tree_of};
pub use self::repository::{PathChange, RepositoryGuard};
pub use self::secrets::TrackedSecrets;
pub use self::submodules::{is_link_probe, require_no_link_to_submodule};
pub use self::todo::JAIL_VARIABLE;
