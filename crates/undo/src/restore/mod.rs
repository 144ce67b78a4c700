//! Takes back the net effect of some entries.
//!
//! This runs outside any jail, on paths that an agent chose. So it follows no link, writes only
//! within the grants that the entries name, and sets no setuid bit. It writes a journal of its own,
//! by which a failure is rolled back, and by which it can be undone in its turn.

mod actions;
mod conflicts;
mod git;
mod run;
mod siblings;
mod tree;

use std::path::{Path, PathBuf};
use std::{fs, io};

use self::actions::Actions;
pub use self::conflicts::{Conflict, ConflictKind};
use self::tree::TreeEditor;
use crate::error::KeepError;
use crate::journal::{Journal, JournalSpec};
use crate::listing::{FileChange, list_changes};
use crate::net::NetChanges;
use crate::store::Entry;
use crate::summary::ChangeSummary;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("{0}; nothing was changed")]
    RolledBack(io::Error),
    #[error("{cause}; what had been done could not all be taken back ({rollback})")]
    Stuck {
        cause: io::Error,
        rollback: io::Error,
    },
}

/// What an undo has done.
pub struct Restored {
    pub summary: ChangeSummary,
    /// Folders that the entries created, and that stay because they hold other files.
    pub remaining_folders: Vec<PathBuf>,
}

/// The undo of some entries, before it is carried out.
pub struct RestorePlan<'a> {
    entries: &'a [&'a Entry],
    net: NetChanges,
}

impl<'a> RestorePlan<'a> {
    pub fn new(entries: &'a [&'a Entry]) -> io::Result<Self> {
        Ok(Self {
            entries,
            net: NetChanges::of(entries)?,
        })
    }

    /// Where the entries' subjects could write.
    pub fn grants(&self) -> Vec<PathBuf> {
        let mut grants = Vec::new();
        for entry in self.entries {
            grants.extend_from_slice(&entry.header.grants);
        }
        grants.sort();
        grants.dedup();
        grants
    }

    /// The changes that will be taken back.
    pub fn changes(&self) -> Vec<FileChange<'_>> {
        let actions = Actions::of(&self.net);
        let mut changes = list_changes(&self.net);
        changes.retain(|change| !actions.lasting.contains(change.path));
        changes
    }

    /// The rebuildable folders in which the entries changed something, which stays so.
    pub fn left_out(&self) -> impl Iterator<Item = &Path> {
        self.net.left_out.iter().map(PathBuf::as_path)
    }

    /// What stands in the way, as the files are now. `others` are the project's entries that stay.
    pub fn conflicts(&self, others: &[&Entry]) -> io::Result<Vec<Conflict>> {
        conflicts::find(&self.net, self.entries, others, &self.grants())
    }

    /// Carries the undo out, whole or not at all. With `force`, whatever is in the way is replaced,
    /// and kept in the undo's journal like everything else.
    pub fn carry_out(&self, spec: JournalSpec, force: bool) -> Result<Restored, RestoreError> {
        let grants = self.grants();
        let mut journal = Journal::new(spec);
        let opened = journal.open_entry();
        opened.map_err(|error| RestoreError::RolledBack(to_io_error(error)))?;

        let mut tree = TreeEditor::new(Some(&mut journal), &grants, force);
        match run::take_back(&self.net, &Actions::of(&self.net), &mut tree) {
            Ok(remaining_folders) => {
                self.drop_links();
                Ok(Restored {
                    summary: journal.finish(None),
                    remaining_folders,
                })
            }
            Err(cause) => match journal.abandon(|done| roll_back(done, &grants)) {
                Ok(()) => Err(RestoreError::RolledBack(cause)),
                Err(rollback) => Err(RestoreError::Stuck { cause, rollback }),
            },
        }
    }

    /// Leaves each file that had several names with as many as it had.
    fn drop_links(&self) {
        for link in self
            .net
            .removed
            .iter()
            .filter_map(|name| name.link.as_ref())
        {
            let _ = fs::remove_file(link);
        }
    }
}

/// A rollback writes no journal, since a full disk may be what it is there for.
fn roll_back(done: &NetChanges, grants: &[PathBuf]) -> io::Result<()> {
    let mut tree = TreeEditor::new(None, grants, true);
    run::take_back(done, &Actions::all_of(done), &mut tree)?;
    Ok(())
}

fn to_io_error(error: KeepError) -> io::Error {
    match error {
        KeepError::Io(error) => error,
        other => io::Error::other(other),
    }
}

fn is_granted(grants: &[PathBuf], path: &Path) -> bool {
    grants.iter().any(|grant| path.starts_with(grant))
}
