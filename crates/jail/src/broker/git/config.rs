//! Saves a repository's config for git, although the path rules protect that file.
//!
//! A config can name programs that git would later run outside the jail. So a new config is saved
//! only if [`super::config_diff`] and [`super::remotes`] find the change harmless, and only the
//! bytes that were checked are saved.

use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{UnlinkatFlags, unlinkat};
use ravenclaws_git::ConfigEntry;
use ravenclaws_policy::pattern::matches_any;
use ravenclaws_provenance::AddedUrls;
use ravenclaws_undo::Change;

use super::config_diff::{self, ASK_THE_USER, ConfigRefusal, Owner};
use super::files::{MAX_SMALL_FILE_BYTES, read_file, replace_file};
use super::layout::{ControlFile, holds_workdir, innermost_git_dir, is_in_submodules};
use super::process::{git_arguments, is_git};
use super::remote_url::RemoteUrl;
use super::remotes::{REMOTE_URLS, RemoteChange};
use super::submodules::{WorkTreeSetting, judge_work_tree_setting};
use crate::broker::caller::CallingThread;
use crate::broker::policy::{JailPolicy, path_for_report};
use crate::broker::resolve::ResolvedPath;
use crate::broker::settings::{refuse_stand_in, restore};
use crate::broker::{Broker, to_errno};
use crate::spec::Violation;

const WORK_TREE: &str = "core.worktree";

/// The `receivepack` of a remote that is a folder, and that a jail has added. A push runs the hooks
/// in that folder, which a jail may have written, so this lets it start only in a jail.
const JAILED_RECEIVE_PACK: &str = ": ${RAVENCLAWS_JAIL:?a jailed command added this remote, and may have written its hooks} && git-receive-pack";

impl Broker {
    /// Carries out the rename of `from` to `to`, if that moves a lock file over a protected config.
    /// Returns whether it was such a rename.
    pub(in crate::broker) fn save_git_config(
        &self,
        caller: CallingThread,
        from: &ResolvedPath,
        to: &ResolvedPath,
    ) -> nix::Result<bool> {
        let policy = &self.policy;
        if from.path != to.path.with_added_extension("lock")
            || ControlFile::at(policy, &to.path) != Some(ControlFile::Config)
        {
            return Ok(false);
        }

        let written = read_file(from, MAX_SMALL_FILE_BYTES)?;
        self.save_config_text(caller, to, &written, from.mode())?;
        self.keep_and(caller, Change::Remove(from.place()), || {
            unlinkat(&from.anchor, from.entry_name()?, UnlinkatFlags::NoRemoveDir)
        })?;
        Ok(true)
    }

    /// Puts `written` in `config` if that is harmless, and reports it otherwise.
    pub(super) fn save_config_text(
        &self,
        caller: CallingThread,
        config: &ResolvedPath,
        written: &[u8],
        mode: Option<u32>,
    ) -> nix::Result<()> {
        let policy = &self.policy;
        let provenance = &policy.rules.provenance;
        let git_dir = config.path.parent().ok_or(Errno::EACCES)?;
        let made = &self.repositories.made;
        if !config.exists() && config.is_named("config") {
            made.note_first_config(git_dir);
        }

        let old_text = read_file(config, MAX_SMALL_FILE_BYTES)?;
        let new_text = restore(policy, &config.path, &old_text, written)
            .map_err(|why| refuse_stand_in(policy, &config.path, why))?;
        let recorded_urls = provenance.added_urls(git_dir).map_err(to_errno)?;
        let outer_git_dir = innermost_git_dir(&policy.rules, git_dir).unwrap_or(git_dir);
        let holder = outer_git_dir.parent().unwrap_or(outer_git_dir);
        let is_workdirs = holds_workdir(&policy.rules, holder);
        let mut change = ConfigChange {
            policy,
            path: &config.path,
            git_dir,
            owner: made.owner_of(policy, git_dir),
            guards_pushes: is_workdirs || made.owner_of(policy, outer_git_dir) == Owner::User,
            added: recorded_urls.clone(),
        };
        let checked = change.check(&old_text, &new_text);
        let checked = checked.map_err(|refusal| refuse(policy, &config.path, refusal))?;

        // The gateway reads no further, when it looks for the files that a config runs.
        if checked.len() as u64 > MAX_SMALL_FILE_BYTES {
            return Err(Errno::EFBIG);
        }

        // At no moment may the config have a URL of a jail's that the record lacks.
        let added = change.added;
        if added != recorded_urls {
            provenance
                .record_added_urls(git_dir, &added)
                .map_err(to_errno)?;
        }
        if checked != old_text || !config.exists() {
            replace_file(policy, &self.changes, caller, config, &checked, mode)?;
        }
        Ok(())
    }
}

/// `git remote remove` deletes a remote's refs before its section. So if the section is to stay,
/// that command is refused its first change in `git_dir`.
pub fn require_no_removal_of_users_remote(
    policy: &JailPolicy,
    caller: CallingThread,
    git_dir: &Path,
) -> nix::Result<()> {
    if !is_git(caller) {
        return Ok(());
    }
    let arguments = git_arguments(caller);
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let ["remote", .., "remove" | "rm", name] = words[..] else {
        return Ok(());
    };
    let path = git_dir.join("config");
    if ControlFile::at(policy, &path).is_none() {
        return Ok(());
    }

    let text = ravenclaws_git::read_file(&path, MAX_SMALL_FILE_BYTES).map_err(to_errno)?;
    let old = config_diff::parse(&text).unwrap_or_default();
    let mut new = old.clone();
    new.retain(|entry| !matches_any(&REMOTE_URLS, &entry.name) || entry.subsection() != Some(name));
    let added = policy.rules.provenance.added_urls(git_dir);
    let change = RemoteChange {
        old: &old,
        new: &new,
        owner: Owner::User,
        added: &added.map_err(to_errno)?,
        recorded: &policy.rules.git.recorded_remotes,
        is_submodule: false,
    };
    if !change.users_remotes().contains_key(name) {
        return Ok(());
    }
    let verdict = change.require_harmless();
    verdict.map_err(|refusal| refuse(policy, &path, refusal))
}

fn refuse(policy: &JailPolicy, path: &Path, refusal: ConfigRefusal) -> Errno {
    policy.report(Violation::GitFile {
        path: path_for_report(path),
        why: refusal.why,
        fix: refusal.fix,
        grant: Some(path_for_report(path)),
    });
    Errno::EACCES
}

/// One config that is about to be replaced.
struct ConfigChange<'a> {
    policy: &'a JailPolicy,
    path: &'a Path,
    git_dir: &'a Path,
    owner: Owner,
    /// Whether this is a repository that the user works in, or a submodule of one.
    guards_pushes: bool,
    added: AddedUrls,
}

impl ConfigChange<'_> {
    /// Returns the text to save, and adds the new URLs in it to `self.added`.
    fn check(&mut self, old_text: &[u8], new_text: &[u8]) -> Result<Vec<u8>, ConfigRefusal> {
        let old = config_diff::parse(old_text)?;
        let new = config_diff::parse(new_text)?;
        if old == new {
            return Ok(old_text.into());
        }
        config_diff::require_plain_new_lines(old_text, new_text)?;

        // The broker adds these lines itself, and does so anew for each change.
        let was_guarded = guarded_urls(&old);
        let old: Vec<_> = old.into_iter().filter(|it| !is_push_guard(it)).collect();
        let (mut dropped, new): (Vec<_>, Vec<_>) = new.into_iter().partition(is_push_guard);

        config_diff::require_harmless(&old, &new, self.owner)?;
        dropped.extend(self.check_work_tree(&old, &new)?);
        self.check_remotes(&old, &new)?;

        let mut guarded = Vec::new();
        for entry in &new {
            let url = entry.text().unwrap_or_default();
            let is_new = !old.contains(entry) && self.guards_pushes;
            if matches_any(&REMOTE_URLS, &entry.name)
                && RemoteUrl::parse(url) == Some(RemoteUrl::Local)
                && (is_new || was_guarded.iter().any(|known| known == url))
            {
                guarded.push(entry);
            }
        }
        Ok(edited(new_text, &dropped, &guarded))
    }

    fn check_remotes(
        &mut self,
        old: &[ConfigEntry],
        new: &[ConfigEntry],
    ) -> Result<(), ConfigRefusal> {
        // A work tree's config adds to the repository's, so neither could be judged alone.
        if !self.path.ends_with("config") {
            let is_about_remotes = |entry: &&ConfigEntry| {
                let patterns = ["remote.*", "submodule.*.url", "branch.*remote"];
                matches_any(&patterns, &entry.name) && old.contains(entry) != new.contains(entry)
            };
            return match old.iter().chain(new).find(is_about_remotes) {
                Some(entry) => Err(ConfigRefusal::of(
                    entry,
                    "can be set only for the whole repository",
                    "leave out `--worktree`",
                )),
                None => Ok(()),
            };
        }

        let change = RemoteChange {
            old,
            new,
            owner: self.owner,
            added: &self.added,
            recorded: &self.policy.rules.git.recorded_remotes,
            is_submodule: is_in_submodules(&self.policy.rules, self.git_dir),
        };
        change.require_harmless()?;

        let added: Vec<ConfigEntry> = change.added_urls().into_iter().cloned().collect();
        for entry in added {
            if !self
                .added
                .add(&entry.name, entry.text().unwrap_or_default())
            {
                let why = "is one more URL than commands may add to a repository";
                let fix = "ask the user to run `ravenclaws trust`";
                return Err(ConfigRefusal::of(&entry, why, fix));
            }
        }
        Ok(())
    }

    /// Judges a change of `core.worktree`. Returns an entry that is to be left out.
    fn check_work_tree(
        &self,
        old: &[ConfigEntry],
        new: &[ConfigEntry],
    ) -> Result<Option<ConfigEntry>, ConfigRefusal> {
        let old: Vec<_> = old.iter().filter(|it| it.name == WORK_TREE).collect();
        let new: Vec<_> = new.iter().filter(|it| it.name == WORK_TREE).collect();
        let Some(changed) = new.first().or(old.first()) else {
            return Ok(None);
        };
        if old == new {
            return Ok(None);
        }

        let is_plain = self.path.ends_with("config") && old.len() <= 1 && new.len() <= 1;
        let old_value = old.first().map(|entry| entry.text().unwrap_or_default());
        let new_value = new.first().map(|entry| entry.text().unwrap_or_default());
        match judge_work_tree_setting(self.policy, self.git_dir, old_value, new_value) {
            WorkTreeSetting::Keep if is_plain => Ok(None),
            WorkTreeSetting::LeaveOut if is_plain => Ok(Some((*changed).clone())),
            _ => Err(ConfigRefusal::of(
                changed,
                "says where git writes files, and may only name the folder of that submodule",
                ASK_THE_USER,
            )),
        }
    }
}

fn is_push_guard(entry: &ConfigEntry) -> bool {
    entry.text() == Some(JAILED_RECEIVE_PACK) && matches_any(&["remote.*.receivepack"], &entry.name)
}

/// The URLs of the remotes that have [`JAILED_RECEIVE_PACK`].
fn guarded_urls(entries: &[ConfigEntry]) -> Vec<String> {
    let mut urls = Vec::new();
    for guard in entries.iter().filter(|entry| is_push_guard(entry)) {
        for entry in entries {
            if matches_any(&REMOTE_URLS, &entry.name) && entry.subsection() == guard.subsection() {
                urls.extend(entry.text().map(String::from));
            }
        }
    }
    urls
}

/// `text` without the `dropped` entries, and with a guard before the first of each remote's
/// `guarded` ones.
fn edited(text: &[u8], dropped: &[ConfigEntry], guarded: &[&ConfigEntry]) -> Vec<u8> {
    let guard = format!("\treceivepack = \"{JAILED_RECEIVE_PACK}\"\n");
    let mut edits = Vec::new();
    for entry in dropped {
        edits.push((entry.span.clone(), ""));
    }
    let mut remotes = Vec::new();
    for entry in guarded {
        if !remotes.contains(&entry.subsection()) {
            remotes.push(entry.subsection());
            edits.push((entry.span.start..entry.span.start, guard.as_str()));
        }
    }
    edits.sort_by_key(|(span, _)| span.start);

    let mut result = Vec::new();
    let mut position = 0;
    for (span, replacement) in edits {
        result.extend_from_slice(&text[position..span.start]);
        result.extend_from_slice(replacement.as_bytes());
        position = span.end;
    }
    result.extend_from_slice(&text[position..]);
    result
}
