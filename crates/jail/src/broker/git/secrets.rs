//! Tracked secret files that are not as git's index has them. Git skips them, so the result names each one. One that
//! has moved with its folder is shown to git at its new place, so that a commit records the move.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::fcntl::readlinkat;
use nix::sys::stat::SFlag;
use ravenclaws_protocol::lock;

use super::super::caller::Caller;
use super::super::decode::At;
use super::super::resolve::Place;
use super::super::{Broker, shown};
use super::index::{Entry, Index, is_blob};
use super::{SMALL_BYTES, content};
use crate::spec::Violation;

/// Files and folders of the work tree that are looked at, in search of a secret file that has moved.
const MAX_SEARCHED: usize = 200_000;

/// How the work tree differs from an entry of the index.
enum Difference {
    None,
    Changed,
    Missing,
}

fn holds(place: &Place, entry: &Entry<'_>) -> bool {
    // Filters and line endings can make an untouched file differ from its blob.
    if place
        .found
        .is_some_and(|found| entry.has_size_and_time_of(&found))
    {
        return true;
    }
    if place.is(SFlag::S_IFLNK) {
        let target = place
            .entry()
            .and_then(|name| readlinkat(&place.anchor, name));
        return target.is_ok_and(|target| is_blob(entry.id, target.as_bytes()));
    }
    content(place, SMALL_BYTES).is_ok_and(|bytes| is_blob(entry.id, &bytes))
}

impl Broker {
    fn difference(&self, path: &Path, entry: &Entry<'_>) -> Difference {
        match self.resolve(Caller::helper(), &At::named(path), false) {
            Ok(place) if place.found.is_some() && holds(&place, entry) => Difference::None,
            Ok(place) if place.found.is_some() => Difference::Changed,
            _ => Difference::Missing,
        }
    }

    /// Whether git, having skipped the secret file at `path`, has an entry for it that does not match it. That is reported.
    pub(super) fn report_if_changed(&self, path: &Path, entry: &Entry<'_>) -> bool {
        let is_changed = matches!(self.difference(path, entry), Difference::Changed);
        if is_changed {
            self.report(Violation::Skipped { path: shown(path) });
        }
        is_changed
    }

    /// The names in `index` that git is to skip. Reports those that have changed, and notes those that have moved.
    pub(super) fn secrets_to_skip(&self, index: &Index, top: &Path) -> HashSet<PathBuf> {
        let mut secret = HashSet::new();
        let mut missing = Vec::new();
        let mut unchanged = Vec::new();
        index.walk(|entry| {
            let path = top.join(entry.name);
            if !self.is_secret(&path) {
                return;
            }
            secret.insert(entry.name.to_owned());
            lock(&self.git)
                .tracked
                .insert(path.clone(), entry.id.to_vec());
            if entry.is_ignored_by_user() {
                return;
            }
            match self.difference(&path, entry) {
                Difference::None => unchanged.push((entry.name.to_owned(), entry.id.to_vec())),
                Difference::Changed => self.report(Violation::Skipped { path: shown(&path) }),
                Difference::Missing => missing.push((entry.name.to_owned(), entry.id.to_vec())),
            }
        });
        if missing.is_empty() {
            return secret;
        }
        let untracked = self.untracked_secrets(top, &secret);
        let mut skipped = secret;
        for (name, id) in missing {
            // Its new place may have been added already.
            if unchanged
                .iter()
                .any(|(other, other_id)| other.file_name() == name.file_name() && *other_id == id)
            {
                skipped.remove(&name);
                continue;
            }
            match self.new_place(&name, &id, &untracked, top) {
                Some(path) => {
                    skipped.remove(&name);
                    let git = &mut *lock(&self.git);
                    git.moved
                        .insert(path.strip_prefix(top).unwrap_or(path).to_owned());
                    git.tracked.insert(path.clone(), id);
                }
                None => self.report(Violation::Skipped {
                    path: shown(&top.join(name)),
                }),
            }
        }
        skipped
    }

    /// The secret files under `top` that the index does not have, and that the repository's own rules do not ignore.
    fn untracked_secrets(&self, top: &Path, tracked: &HashSet<PathBuf>) -> Vec<PathBuf> {
        let mut walk = ignore::WalkBuilder::new(top);
        walk.hidden(false)
            .ignore(false)
            .git_global(false)
            .filter_entry(|entry| entry.file_name() != ".git");
        let mut found = Vec::new();
        for entry in walk.build().take(MAX_SEARCHED).flatten() {
            let is_file = entry.file_type().is_some_and(|kind| !kind.is_dir());
            let name = entry.path().strip_prefix(top).unwrap_or(entry.path());
            if is_file && !tracked.contains(name) && self.is_secret(entry.path()) {
                found.push(entry.into_path());
            }
        }
        found
    }

    /// Where the tracked file `name` has gone: to a file of that name with its content or, if its folder is gone too, to
    /// any of that name. Git cannot read one that was edited, so adding it fails and says why.
    fn new_place<'a>(
        &self,
        name: &Path,
        id: &[u8],
        untracked: &'a [PathBuf],
        top: &Path,
    ) -> Option<&'a PathBuf> {
        let mut namesakes = untracked
            .iter()
            .filter(|path| path.file_name() == name.file_name());
        let has_content = |path: &&PathBuf| {
            let place = self.resolve(Caller::helper(), &At::named(path), false);
            place
                .and_then(|place| content(&place, SMALL_BYTES))
                .is_ok_and(|bytes| is_blob(id, &bytes))
        };
        if let Some(same) = namesakes.clone().find(has_content) {
            return Some(same);
        }
        let is_folder_gone = top
            .join(name)
            .parent()
            .is_some_and(|folder| !folder.exists());
        if is_folder_gone {
            namesakes.next()
        } else {
            None
        }
    }

    /// Lines for git's ignore file that let it see the secret files that have moved.
    pub(super) fn moved_as_gitignore(&self) -> String {
        let mut lines = String::new();
        for name in &lock(&self.git).moved {
            lines.push_str("\n!/");
            for character in name.to_string_lossy().chars() {
                if "\\*?[ ".contains(character) {
                    lines.push('\\');
                }
                lines.push(character);
            }
        }
        lines
    }
}
