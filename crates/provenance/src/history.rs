//! Finds the commits that are on the user's own branches, and that no jail made.
//!
//! Each look at a repository (see `commits`) notes which branches have moved, and whether a jail
//! could have moved them. A commit belongs to whoever was first seen to have it in a history. So one
//! that a jail has made or fetched stays the jail's, even once the user has merged it. Objects are
//! checked against their names, and replacements and grafts are not read.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::io;
use std::path::Path;

use ravenclaws_git::{ObjectKind, ObjectStore, branches, parents_of};
use serde::{Deserialize, Serialize};

use crate::Provenance;
use crate::commits::Committer;

/// How many moves of branches are remembered for a repository. The oldest is forgotten first.
const MAX_SIGHTINGS: usize = 5000;
/// How many commits are read in one search, and behind each tip to learn whose they are.
const MAX_COMMITS: usize = 10_000;

type CommitId = Vec<u8>;

/// Who has moved the branches of one repository. Commits are named in hex.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BranchHistory {
    /// Where each branch was at the last look.
    branches: BTreeMap<String, String>,
    /// Where the user last left each branch of theirs. A jail may have moved or deleted it since.
    users_branches: BTreeMap<String, String>,
    /// The commits that have been seen as tips, oldest first.
    sightings: VecDeque<(String, Committer)>,
}

fn read_branches(common_folder: &Path) -> io::Result<BTreeMap<String, String>> {
    let branches = branches(common_folder)?.into_iter();
    Ok(branches
        .map(|(name, tip)| (name, hex::encode(tip)))
        .collect())
}

impl BranchHistory {
    /// Call this at a look, if a jail may have changed the repository since the last.
    pub fn note_jails_moves(&mut self, common_folder: &Path) -> io::Result<()> {
        self.branches = read_branches(common_folder)?;
        Ok(())
    }

    /// Call this at a look, if no jail has changed the repository since the last.
    pub fn note_users_moves(&mut self, common_folder: &Path, objects: &ObjectStore) {
        let Ok(current) = read_branches(common_folder) else {
            return;
        };
        for name in self.branches.keys() {
            if !current.contains_key(name) {
                self.users_branches.remove(name);
            }
        }
        for (name, tip) in &current {
            // A jail can write the refs of a new repository before that is first looked at, and
            // bring the commits later.
            if self.branches.get(name) != Some(tip)
                && let Ok(commit) = hex::decode(tip)
                && objects.read(ObjectKind::Commit, &commit).is_some()
            {
                self.users_branches.insert(name.clone(), tip.clone());
                self.note_sighting(&commit, Committer::User);
            }
        }
        self.branches = current;
    }

    pub fn note_sighting(&mut self, commit: &[u8], committer: Committer) {
        let commit = hex::encode(commit);
        if self.sightings.iter().any(|(known, _)| *known == commit) {
            return;
        }
        if self.sightings.len() == MAX_SIGHTINGS {
            self.sightings.pop_front();
        }
        self.sightings.push_back((commit, committer));
    }
}

/// A search among the user's commits in one repository.
pub struct UsersHistory {
    objects: ObjectStore,
    tips: Vec<CommitId>,
    /// The sightings whose histories are still to be read, oldest first.
    sightings: VecDeque<(CommitId, Committer)>,
    committers: HashMap<CommitId, Committer>,
    /// What is left to read of the history of the sighting before those.
    walk: Option<Walk>,
}

struct Walk {
    committer: Committer,
    waiting: VecDeque<CommitId>,
    commits_left: usize,
}

impl Provenance {
    /// `common_folder` must be a real path, and one that every jail's broker watches.
    pub fn users_history(&self, common_folder: &Path) -> io::Result<UsersHistory> {
        let history = self.branch_history(common_folder)?;
        let mut sightings = VecDeque::new();
        for (commit, committer) in history.sightings {
            sightings.extend(hex::decode(commit).map(|commit| (commit, committer)));
        }
        Ok(UsersHistory {
            objects: ObjectStore::open(common_folder),
            tips: history
                .users_branches
                .values()
                .flat_map(hex::decode)
                .collect(),
            sightings,
            committers: HashMap::new(),
            walk: None,
        })
    }
}

impl UsersHistory {
    pub fn objects(&self) -> &ObjectStore {
        &self.objects
    }

    /// Whether `is_wanted` holds for one of the user's commits. The nearest to a tip are tried first.
    pub fn has_commit(&mut self, is_wanted: impl Fn(&ObjectStore, &[u8]) -> bool) -> bool {
        let mut seen = HashSet::new();
        let mut waiting = VecDeque::from(self.tips.clone());
        while let Some(commit) = waiting.pop_front()
            && seen.len() < MAX_COMMITS
        {
            if !seen.insert(commit.clone()) {
                continue;
            }
            if is_wanted(&self.objects, &commit) && self.is_users(&commit) {
                return true;
            }
            waiting.extend(parents_of(&self.objects, &commit));
        }
        false
    }

    /// Reads the sightings' histories in their order, only as far as it takes to meet `commit`.
    fn is_users(&mut self, commit: &[u8]) -> bool {
        while !self.committers.contains_key(commit) {
            if !self.attribute_next_commit() {
                return false;
            }
        }
        self.committers[commit] == Committer::User
    }

    /// Returns false once nothing is left to read.
    fn attribute_next_commit(&mut self) -> bool {
        if let Some(walk) = &mut self.walk
            && walk.commits_left > 0
            && let Some(commit) = walk.waiting.pop_front()
        {
            if !self.committers.contains_key(&commit) {
                walk.commits_left -= 1;
                walk.waiting.extend(parents_of(&self.objects, &commit));
                self.committers.insert(commit, walk.committer);
            }
            return true;
        }

        let Some((tip, committer)) = self.sightings.pop_front() else {
            return false;
        };
        self.walk = Some(Walk {
            committer,
            waiting: VecDeque::from([tip]),
            commits_left: MAX_COMMITS,
        });
        true
    }
}
