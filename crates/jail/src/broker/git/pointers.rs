//! Writes, for git, the files that tie a linked work tree or a submodule to its repository.
//!
//! Git writes them in place, so it is given a draft, which is checked and saved once it is closed.
//! A `.git` file may lead only to a folder whose config and hooks are guarded, by a path that no
//! jail can make lead elsewhere.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use ravenclaws_git::is_linked_work_tree;
use ravenclaws_policy::paths::Access;
use ravenclaws_protocol::lock;
use ravenclaws_sys::files::descriptor_path;
use ravenclaws_sys::lease::has_writer;
use ravenclaws_sys::paths::real_path;

use super::PathChange;
use super::config_diff::ASK_THE_USER;
use super::files::{MAX_SMALL_FILE_BYTES, replace_file};
use super::layout::{
    ControlFile, POINTER_PREFIX, WORK_TREES, has_lost_work_tree, holds_workdir, innermost_git_dir,
    is_inner_git_dir, is_replaceable, path_named_by, pointed_to_by,
};
use super::process::is_installed_git;
use crate::broker::caller::CallingThread;
use crate::broker::operation::FinalLink;
use crate::broker::policy::{ANY_FILE, JailPolicy, path_for_report};
use crate::broker::resolve::{ResolvedPath, resolve_for_helper};
use crate::broker::{Broker, stand_in, to_errno};
use crate::spec::{JailRules, Violation};

/// How many drafts may be open at once.
const MAX_DRAFTS: usize = 64;
/// All that a `commondir` may hold.
const COMMON_DIR: &[u8] = b"../..\n";

#[derive(Default)]
pub struct PointerDrafts(Mutex<Vec<PointerDraft>>);

struct PointerDraft {
    path: PathBuf,
    kind: ControlFile,
    writer: CallingThread,
    /// Open only for reading.
    file: File,
}

/// Why a file is not saved.
struct PointerRefusal {
    why: String,
    fix: &'static str,
    /// A path whose grant would allow it.
    grant: Option<PathBuf>,
}

impl PointerRefusal {
    fn new(why: impl Into<String>) -> Self {
        Self {
            why: why.into(),
            fix: ASK_THE_USER,
            grant: None,
        }
    }

    fn report(self, policy: &JailPolicy, path: &Path) -> Errno {
        policy.report(Violation::GitFile {
            path: path_for_report(path),
            why: self.why,
            fix: self.fix.into(),
            grant: self.grant.as_deref().map(path_for_report),
        });
        Errno::EACCES
    }
}

impl Broker {
    /// A draft of `target`, if that is such a file and the caller is git, writing it from the start.
    pub(in crate::broker) fn open_pointer_draft(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        flags: OFlag,
    ) -> nix::Result<Option<OwnedFd>> {
        let policy = &self.policy;
        let Some(kind) = ControlFile::at(policy, &target.path) else {
            return Ok(None);
        };
        let is_expected = match kind {
            ControlFile::Pointer | ControlFile::BackPointer => {
                !target.exists() || (target.is_regular_file() && flags.contains(OFlag::O_TRUNC))
            }
            ControlFile::CommonDir => !target.exists(),
            // A new work tree gets a copy of the settings of the one that it is made from.
            ControlFile::Config => !target.exists() && target.is_named("config.worktree"),
        };
        if !is_expected || !is_installed_git(&policy.rules, caller) {
            return Ok(None);
        }
        self.before_change(caller, &target.path, PathChange::Replace)?;

        caller.adopt_umask()?;
        if kind == ControlFile::CommonDir {
            // Git looks for this file with `stat` at once, before the draft could be saved.
            replace_file(policy, &self.changes, caller, target, COMMON_DIR, None)?;
        }

        let mut drafts = lock(&self.repositories.pointers.0);
        if drafts.len() == MAX_DRAFTS {
            return Err(Errno::EMFILE);
        }
        let file = File::from(stand_in::with_content(b"")?);
        let writable = File::options().write(true).open(descriptor_path(&file));
        drafts.push(PointerDraft {
            path: target.path.clone(),
            kind,
            writer: caller,
            file,
        });
        Ok(Some(writable.map_err(to_errno)?.into()))
    }

    /// The broker does not see a file being closed, so this runs before each call.
    pub(in crate::broker) fn save_closed_pointers(&self) {
        let closed: Vec<PointerDraft> = lock(&self.repositories.pointers.0)
            .extract_if(.., |draft| has_writer(&draft.file) != Some(true))
            .collect();
        for draft in closed {
            match self.save_pointer(&draft) {
                // This has been reported.
                Ok(()) | Err(Errno::EACCES) => {}
                Err(errno) => {
                    PointerRefusal::new(errno.desc()).report(&self.policy, &draft.path);
                }
            }
        }
    }

    fn save_pointer(&self, draft: &PointerDraft) -> nix::Result<()> {
        let policy = &self.policy;
        let mut written = Vec::new();
        let mut bounded = (&draft.file).take(MAX_SMALL_FILE_BYTES);
        bounded.read_to_end(&mut written).map_err(to_errno)?;

        let _names = self.name_lock.acquire()?;
        let target = resolve_for_helper(&policy.rules, &draft.path, FinalLink::NoFollow)?;
        let folder = draft.path.parent().ok_or(Errno::ENOENT)?;
        if target.path != draft.path || (target.exists() && !target.is_regular_file()) {
            return Err(Errno::ENOENT);
        }

        let checked = match draft.kind {
            ControlFile::Config => {
                return self.save_config_text(draft.writer, &target, &written, None);
            }
            ControlFile::CommonDir if written == COMMON_DIR => return Ok(()),
            ControlFile::CommonDir => Err(PointerRefusal::new(
                "it would name another repository than the one that it lies in",
            )),
            ControlFile::BackPointer => check_back_pointer(policy, folder, written),
            ControlFile::Pointer => check_pointer(policy, folder, &written),
        };
        let content = checked.map_err(|refusal| refusal.report(policy, &draft.path))?;
        let mode = target.mode();
        replace_file(policy, &self.changes, draft.writer, &target, &content, mode)
    }
}

/// The user's `git worktree remove` and `repair` act on the folder that a `gitdir` names.
fn check_back_pointer(
    policy: &JailPolicy,
    git_dir: &Path,
    written: Vec<u8>,
) -> Result<Vec<u8>, PointerRefusal> {
    let is_writable = path_named_by(&written, "", git_dir).is_some_and(|pointer| {
        pointer.ends_with(".git") && policy.allows(&pointer.with_file_name(ANY_FILE), Access::Write)
    });
    if !is_writable {
        return Err(PointerRefusal::new(
            "it would name a work tree that commands may not write",
        ));
    }
    if !has_lost_work_tree(git_dir) {
        return Err(PointerRefusal::new("its work tree is still there"));
    }
    Ok(written)
}

/// Returns what the `.git` file in `work_tree` is to hold.
fn check_pointer(
    policy: &JailPolicy,
    work_tree: &Path,
    written: &[u8],
) -> Result<Vec<u8>, PointerRefusal> {
    let rules = &policy.rules;
    let unguarded =
        || PointerRefusal::new("it would lead git to a config and hooks that are not guarded");
    let git_dir = path_named_by(written, POINTER_PREFIX, work_tree).ok_or_else(unguarded)?;
    let outer = innermost_git_dir(rules, &git_dir).ok_or_else(unguarded)?;
    let is_guarded = is_inner_git_dir(rules, &git_dir)
        && !rules.paths.is_private(&git_dir)
        && policy.allows(&git_dir.join(ANY_FILE), Access::Write)
        && real_path(&git_dir).is_ok_and(|real| real == git_dir);
    if !is_guarded {
        return Err(unguarded());
    }
    if holds_workdir(rules, work_tree) && pointed_to_by(work_tree).as_ref() != Some(&git_dir) {
        return Err(PointerRefusal::new(
            "it would give the workdir another repository",
        ));
    }

    let is_linked = git_dir.parent().is_some_and(|it| it.ends_with(WORK_TREES));
    if is_linked {
        require_no_programs_yet(rules, work_tree)?;
    }

    let is_absolute = written.get(POINTER_PREFIX.len()) == Some(&b'/');
    let holder = outer.parent().unwrap_or(outer);
    let is_fixed = !holder.ancestors().any(|it| is_replaceable(policy, it));
    let path = match upward_path(work_tree, outer, &git_dir) {
        Some(relative) if !is_absolute || !is_linked => relative,
        _ if is_fixed => git_dir,
        _ => {
            return Err(PointerRefusal {
                why: "a command could put another repository where this one is".into(),
                fix: "make the work tree in \"$TMPDIR\"",
                grant: Some(holder.into()),
            });
        }
    };
    Ok(format!("{POINTER_PREFIX}{}\n", path.display()).into_bytes())
}

/// The path from `work_tree` to `git_dir`, if it only goes up and then into the `.git` that is
/// `outer`. Wherever the work tree is moved, such a path leads into a `.git`.
fn upward_path(work_tree: &Path, outer: &Path, git_dir: &Path) -> Option<PathBuf> {
    let holder = outer.parent()?;
    let depth = work_tree.strip_prefix(holder).ok()?.iter().count();
    if depth == 0 || !outer.ends_with(".git") {
        return None;
    }
    Some(Path::new(&"../".repeat(depth)).join(git_dir.strip_prefix(holder).ok()?))
}

/// The programs that settings name are guarded in a folder from the moment that it is a linked
/// work tree. So nothing may have been put there before.
fn require_no_programs_yet(rules: &JailRules, work_tree: &Path) -> Result<(), PointerRefusal> {
    if is_linked_work_tree(work_tree) {
        return Ok(());
    }
    for program in &rules.paths.protected_paths.work_tree_programs.paths {
        let first_name = program.iter().next().unwrap_or_default();
        if work_tree.join(first_name).symlink_metadata().is_ok() {
            return Err(PointerRefusal::new(format!(
                "git would run {} from that folder, where it has not been guarded",
                program.display()
            )));
        }
    }
    Ok(())
}
