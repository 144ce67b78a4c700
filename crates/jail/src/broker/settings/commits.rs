//! Keeps stand-ins, and credentials that a repository does not have yet, out of its commits.
//!
//! Git is never given a stand-in for a file that it could commit. It gets the real file if the
//! version in its index has the same credentials, which it could read from there. Any other
//! settings file is withheld: git skips it if it is tracked, and ignores it if it is not.

use std::os::fd::OwnedFd;
use std::path::Path;

use memchr::memmem;
use nix::errno::Errno;
use ravenclaws_git::{
    GitIndex, IgnoreFiles, Repository, gitignore_line, is_blob_id, read_blob,
    read_loose_commit_or_tag,
};
use ravenclaws_secrets::MAX_MASKED_BYTES;

use super::written::open_text;
use super::{Settings, is_own, refuse_stand_in, report_credentials};
use crate::broker::caller::CallingThread;
use crate::broker::git::{read_file, runs_git_command, work_tree_of};
use crate::broker::operation::FinalLink;
use crate::broker::policy::{JailPolicy, path_for_report};
use crate::broker::resolve::{ResolvedPath, resolve_for_helper};
use crate::broker::stand_in;
use crate::spec::Violation;

pub(super) fn open_for_git(
    policy: &JailPolicy,
    target: &ResolvedPath,
    settings: &Settings,
) -> nix::Result<OwnedFd> {
    if has_new_credentials(policy, &target.path, settings) {
        return Err(report_credentials(policy, &target.path));
    }
    stand_in::imitating(target, &settings.content)
}

/// Call this when git reads `target` while it is changing its index.
pub(super) fn require_no_stand_in(policy: &JailPolicy, target: &ResolvedPath) -> nix::Result<()> {
    let is_gits_own = target.path.iter().any(|name| name == ".git");
    if is_gits_own
        || !target.is_regular_file()
        || policy.rules.paths.is_private(&target.path)
        || !policy.rules.paths.has_grant_for(&target.path, true)
    {
        return Ok(());
    }
    match read_file(target, MAX_MASKED_BYTES) {
        Ok(content)
            if policy.screen.key().has_own_in(&content)
                && staged_content(&target.path, &content).as_ref() != Some(&content) =>
        {
            let why = "it has a stand-in for a secret, so git may not stage it";
            Err(refuse_stand_in(policy, &target.path, why))
        }
        _ => Ok(()),
    }
}

/// Call this before `draft` is linked or moved. Git makes each object so, from a file that it has
/// finished writing.
pub fn require_no_stand_in_in_message(
    policy: &JailPolicy,
    draft: &ResolvedPath,
) -> nix::Result<()> {
    let name = draft.path.file_name().unwrap_or_default();
    let is_object = name.as_encoded_bytes().starts_with(b"tmp_obj_");
    if !is_object || policy.rules.paths.is_private(&draft.path) {
        return Ok(());
    }
    let text = open_text(draft).and_then(read_loose_commit_or_tag);
    if text.is_some_and(|text| policy.screen.key().has_own_in(&text)) {
        policy.report(Violation::StandInInMessage {});
        return Err(Errno::EACCES);
    }
    Ok(())
}

/// Whether `path` is one of the project's settings files, and git may not read it.
pub fn is_withheld_from_git(policy: &JailPolicy, path: &Path) -> bool {
    if !policy.rules.secrets.settings_files.contains(path) {
        return false;
    }
    let Ok(target) = resolve_for_helper(&policy.rules, path, FinalLink::NoFollow) else {
        return false;
    };
    match Settings::read(policy, &target) {
        Ok(Some(settings)) => {
            !settings.kind.is_read_by_git && has_new_credentials(policy, path, &settings)
        }
        Ok(None) | Err(_) => false,
    }
}

/// Lines for the ignore file of the git that calls. `git add` passes over an ignored file in
/// silence, so each that the repository itself does not ignore is reported.
pub fn patterns_for_withheld_files(
    policy: &JailPolicy,
    git: CallingThread,
    is_tracked: impl Fn(&Path) -> bool,
) -> String {
    let mut patterns = String::new();
    let Some(repository) = work_tree_of(git)
        .ok()
        .and_then(|folder| Repository::around(&folder))
    else {
        return patterns;
    };

    let mut ignore_files = IgnoreFiles::default();
    let is_adding = runs_git_command(git, "add");
    if is_adding {
        report_own_files(policy, &repository, &mut ignore_files, is_tracked);
    }
    for path in &policy.rules.secrets.settings_files {
        if let Ok(name) = path.strip_prefix(&repository.work_tree)
            && !name.starts_with(".git")
            && !ignore_files.ignores_file(&repository, path)
            && is_withheld_from_git(policy, path)
        {
            patterns.push_str(&gitignore_line("/", name));
            if is_adding {
                policy.report(Violation::Withheld {
                    path: path_for_report(path),
                });
            }
        }
    }
    patterns
}

/// The jail's ignore file hides each file with a secret's name. Nothing else would tell an agent
/// that one of its own making is left out.
fn report_own_files(
    policy: &JailPolicy,
    repository: &Repository,
    ignore_files: &mut IgnoreFiles,
    is_tracked: impl Fn(&Path) -> bool,
) {
    for path in policy.rules.provenance.own_paths() {
        if path.starts_with(&repository.work_tree)
            && !is_tracked(&path)
            && !ignore_files.ignores_file(repository, &path)
            && let Ok(file) = resolve_for_helper(&policy.rules, &path, FinalLink::NoFollow)
            && is_own(policy, &file)
        {
            policy.report(Violation::OwnFileIgnored {
                path: path_for_report(&path),
            });
        }
    }
}

fn has_new_credentials(policy: &JailPolicy, path: &Path, settings: &Settings) -> bool {
    let staged = staged_content(path, &settings.content).unwrap_or_default();
    if staged == settings.content {
        return false;
    }
    let masked = settings.masked(&policy.screen);
    let mut credentials = masked.credentials();
    credentials.any(|value| memmem::find(&staged, value).is_none())
}

/// What the index of the repository around `path` has for it. `current` is what the file holds.
fn staged_content(path: &Path, current: &[u8]) -> Option<Vec<u8>> {
    let repository = Repository::around(path.parent()?)?;
    let name = path.strip_prefix(&repository.work_tree).ok()?;
    let index = GitIndex::read(&repository.open_index().ok()?)?;

    let mut object_id = None;
    let mut is_staged = false;
    index.visit_entries(|entry| {
        if entry.name == name {
            object_id = Some(entry.object_id.to_vec());
        }
        // The file may have moved with its directory.
        if entry.name.file_name() == name.file_name() {
            is_staged |= is_blob_id(entry.object_id, current);
        }
    });
    if is_staged {
        return Some(current.into());
    }
    read_blob(&repository, &object_id?)
}
