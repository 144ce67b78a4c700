//! The rules for git. Hiding and protecting files must never damage the user's history, or stop
//! ordinary work.
//!
//! - Git is never shown a secret file as empty, which it would commit. It is shown an index that
//!   tells it to skip that file ([`secrets`]).
//! - A checkout that meets a guarded file is rolled back whole, where git alone would carry on and
//!   leave that file stale ([`journal`], [`rollback`]).
//! - Git may save a branch's upstream in its config, and nothing else ([`config`]).
//! - Only git may remove or change what is in a `.git` ([`repository`]).
//! - A key that the jail commits does not become a fixture ([`commit_watch`]).
//!
//! A program gains nothing by merely calling itself git. The rule on `.git` asks for the git
//! that is installed, and none of the others widens what a program can read or write.

mod commit_watch;
mod config;
mod config_diff;
mod files;
mod journal;
mod process;
mod repository;
mod rollback;
mod secrets;
mod todo;

pub use self::files::{read_file, replace_file};
pub use self::journal::{JournalEntry, Journals};
pub use self::process::{is_git, runs_git_command, work_tree_of};
pub use self::repository::{PathChange, RepositoryGuard};
pub use self::secrets::{TrackedSecrets, gitignore_line};
pub use self::todo::JAIL_VARIABLE;
