//! Tells the keys that the user has committed from those that a jail has.
//!
//! A jail can write a repository's refs and objects, so nothing in them says who wrote it. Instead,
//! the repository is looked at just before a jail first changes it, and again when that jail has
//! ended. A key that appears between the two looks is a jail's, for good. Any other is the user's.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ravenclaws_git::{ObjectStore, branch_tips, changed_files, work_tree_heads};
use ravenclaws_protocol::sha256_hex;
use serde::{Deserialize, Serialize};

use crate::history::BranchHistory;
use crate::{Provenance, may_be_fixture};

/// How many versions of keys are remembered for a repository.
const MAX_KEYS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Committer {
    User,
    Jail,
}

/// What is known of one repository. Commits are named in hex.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct RepositoryRecord {
    /// Whether a jail may have changed the repository since the last look.
    is_open_to_jail: bool,
    /// The commits of its work trees and branches at the last look.
    tips: BTreeSet<String>,
    /// A commit whose keys are all among those below. Others are compared with it.
    searched: Option<String>,
    users_keys: BTreeSet<String>,
    jails_keys: BTreeSet<String>,
    /// Set once a search has passed its bounds. No further key is then taken for the user's.
    is_too_large: bool,
    #[serde(default)]
    history: BranchHistory,
}

/// Stands for one version of a key at one path.
fn key_digest(name: &Path, blob_id: &[u8]) -> String {
    sha256_hex([name.as_os_str().as_encoded_bytes(), b"\0", blob_id].concat())
}

impl RepositoryRecord {
    /// Brings the record up to date. `has_running_jail` says whether one may still be changing it.
    fn look(&mut self, common_folder: &Path, has_running_jail: bool) -> io::Result<()> {
        if self.is_too_large {
            return Ok(());
        }
        let heads = work_tree_heads(common_folder)?;
        let objects = ObjectStore::open(common_folder);

        let mut tips = heads.clone();
        if self.is_open_to_jail {
            // After any error the repository stays open, or a jail could hide a commit from this
            // look by making it unreadable for the moment.
            tips.extend(branch_tips(common_folder)?);
            self.history.note_jails_moves(common_folder)?;
            for tip in &tips {
                if !self.tips.contains(&hex::encode(tip)) {
                    self.history.note_sighting(tip, Committer::Jail);
                    self.attribute_keys(&objects, tip, Committer::Jail)?;
                }
            }
            self.is_open_to_jail = has_running_jail;
        } else {
            tips.extend(branch_tips(common_folder).unwrap_or_default());
            self.history.note_users_moves(common_folder, &objects);
        }
        self.tips = tips.iter().map(hex::encode).collect();

        if !self.is_open_to_jail {
            for head in &heads {
                self.attribute_keys(&objects, head, Committer::User)?;
            }
        }
        Ok(())
    }

    /// Notes `committer` for each key of `commit` that is not known yet.
    fn attribute_keys(
        &mut self,
        objects: &ObjectStore,
        commit: &[u8],
        committer: Committer,
    ) -> io::Result<()> {
        let searched = self.searched.as_ref().and_then(|id| hex::decode(id).ok());
        let mut new_keys = Vec::new();
        let outcome = changed_files(
            objects,
            searched.as_deref(),
            commit,
            &mut |name, blob_id| {
                if may_be_fixture(name) && new_keys.len() <= MAX_KEYS {
                    new_keys.push(key_digest(name, blob_id));
                }
            },
        );
        if let Err(error) = outcome {
            self.is_too_large = error.kind() == io::ErrorKind::FileTooLarge;
            return Err(error);
        }

        for key in new_keys {
            if self.users_keys.len() + self.jails_keys.len() >= MAX_KEYS {
                self.is_too_large = true;
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            match committer {
                Committer::User if !self.jails_keys.contains(&key) => self.users_keys.insert(key),
                Committer::Jail if !self.users_keys.contains(&key) => self.jails_keys.insert(key),
                _ => continue,
            };
        }
        self.searched = Some(hex::encode(commit));
        Ok(())
    }
}

/// Names a repository's files here. It follows the folder, since a jail can move that.
pub(crate) fn repository_name(common_folder: &Path) -> io::Result<String> {
    let metadata = common_folder.metadata()?;
    // A device's number can change at a restart, so the time of birth is preferred.
    let identity = match metadata.created() {
        Ok(birth) => {
            let birth = birth
                .duration_since(std::time::UNIX_EPOCH)
                .unwrap_or_default();
            format!("{} born {}", metadata.ino(), birth.as_nanos())
        }
        Err(_) => format!("{} on {}", metadata.ino(), metadata.dev()),
    };
    Ok(format!("git-{}", sha256_hex(identity)))
}

/// While this lives, whatever is committed in a repository is a jail's work.
///
/// If its process is killed, the next look at the repository takes the place of the closing one.
pub struct RepositoryChange {
    provenance: Provenance,
    common_folder: PathBuf,
    /// Each such value holds a shared lock on this file.
    running: File,
}

impl RepositoryChange {
    /// Call this once the jail can change the repository no more.
    pub fn end(self) {
        drop(self.running);
        let _ = self.provenance.update(&self.common_folder, |_, _| Ok(()));
    }
}

impl Provenance {
    /// Call this before a jail first changes the refs or objects in `common_folder`.
    pub fn begin_change(&self, common_folder: &Path) -> io::Result<RepositoryChange> {
        let running = self.update(common_folder, |record, running| {
            running.lock_shared()?;
            record.is_open_to_jail = true;
            Ok(running)
        })?;
        Ok(RepositoryChange {
            provenance: self.clone(),
            common_folder: common_folder.into(),
            running,
        })
    }

    /// Whether the user, and no jail, has committed this blob under this name.
    pub(crate) fn is_users(
        &self,
        common_folder: &Path,
        name: &Path,
        blob_id: &[u8],
    ) -> io::Result<bool> {
        let key = key_digest(name, blob_id);
        self.update(common_folder, |record, _| {
            Ok(record.users_keys.contains(&key))
        })
    }

    /// Who has moved the repository's branches, up to now.
    pub(crate) fn branch_history(&self, common_folder: &Path) -> io::Result<BranchHistory> {
        self.update(common_folder, |record, _| Ok(record.history.clone()))
    }

    /// Looks at a repository, and then calls `then` with its record and its file of running jails.
    fn update<T>(
        &self,
        common_folder: &Path,
        then: impl FnOnce(&mut RepositoryRecord, File) -> io::Result<T>,
    ) -> io::Result<T> {
        let name = repository_name(common_folder)?;
        let _lock = self.lock()?;
        let saved = match fs::read(self.folder.join(&name)) {
            Ok(text) => serde_json::from_slice(&text).ok(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Some(RepositoryRecord::default())
            }
            Err(error) => return Err(error),
        };
        // A damaged record must not stop git, nor make a jail's keys the user's.
        let mut record = saved.clone().unwrap_or_else(|| RepositoryRecord {
            is_open_to_jail: true,
            ..RepositoryRecord::default()
        });

        let running = self.open_lock(&format!("{name}.running"))?;
        let has_running_jail = running.try_lock().is_err();
        running.unlock()?;
        // A repository that cannot be read gains no fixtures, and is otherwise no concern of ours.
        let _ = record.look(common_folder, has_running_jail);

        let result = then(&mut record, running)?;
        if saved.as_ref() != Some(&record) {
            self.save(&name, &serde_json::to_vec(&record)?)?;
        }
        Ok(result)
    }
}
