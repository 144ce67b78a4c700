//! Keeps programs from changing the rest of a repository whose subfolder is the workdir.
//!
//! A switch, a rebase or a stash changes files all over the work tree, so the jail is granted all
//! of it. Here that grant is narrowed to those commands of git's, to the `.git`, and to what a
//! workspace's build keeps at its top.

use std::path::Path;

use nix::errno::Errno;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_policy::profiles::GIT;

use super::layout::holds_workdir;
use super::process::{git_arguments, is_installed_git, runs_git_command};
use crate::broker::caller::CallingThread;
use crate::broker::policy::JailPolicy;
use crate::spec::JailRules;
use crate::tree::parent_of;

const RANDOM_ENDING_LENGTH: usize = 6;

/// Whether only git's checkouts may change `path`.
pub fn is_for_checkouts_only(rules: &JailRules, path: &Path) -> bool {
    let Some(top) = &rules.git.outer_work_tree else {
        return false;
    };
    if !path.starts_with(top) || path.starts_with(top.join(".git")) {
        return false;
    }
    let mut others = rules.paths.grants.iter().filter(|grant| grant.path != *top);
    let is_granted = others.any(|grant| grant.write && path.starts_with(&grant.path));
    !is_granted && !is_build_output(rules, path)
}

/// Requires that the caller may change `path`, which the path rules allow.
pub fn require_checkout_outside_workdir(
    policy: &JailPolicy,
    caller: CallingThread,
    path: &Path,
) -> nix::Result<()> {
    if !is_for_checkouts_only(&policy.rules, path) || is_checking_out(&policy.rules, caller) {
        return Ok(());
    }
    policy.report_refusal(path, Access::Write, PathRefusal::ReadOnly);
    Err(Errno::EACCES)
}

fn is_checking_out(rules: &JailRules, caller: CallingThread) -> bool {
    // The broker itself removes the backups of a checkout.
    if caller.thread == CallingThread::helper().thread {
        return true;
    }
    if !is_installed_git(rules, caller) {
        return false;
    }
    let arguments = git_arguments(caller);
    let is_started_by = |subcommand| {
        let parent = parent_of(caller.thread).map(CallingThread::new);
        parent.is_some_and(|parent| runs_git_command(parent, subcommand))
    };
    match arguments.first() {
        Some(subcommand) if subcommand == "clean" => is_started_by("stash"),
        Some(subcommand) if subcommand == "clone" => is_started_by("submodule--helper"),
        Some(subcommand) => GIT.checks_out.contains(subcommand),
        None => false,
    }
}

/// Whether `path` is or lies in an output of a workspace that the workdir belongs to.
fn is_build_output(rules: &JailRules, path: &Path) -> bool {
    let Some(folder) = path.ancestors().find(|it| holds_workdir(rules, it)) else {
        return false;
    };
    let Some(name) = path
        .strip_prefix(folder)
        .ok()
        .and_then(|it| it.iter().next())
    else {
        return false;
    };
    let name = name.to_string_lossy();
    GIT.workspace_outputs.iter().any(|(manifest, outputs)| {
        outputs.iter().any(|output| is_or_becomes(&name, output)) && folder.join(manifest).is_file()
    })
}

/// Cargo makes its folder with a random ending, and then renames it.
fn is_or_becomes(name: &str, output: &str) -> bool {
    let Some(ending) = name.strip_prefix(output) else {
        return false;
    };
    let is_random = ending.bytes().all(|byte| byte.is_ascii_alphanumeric());
    ending.is_empty() || (ending.len() == RANDOM_ENDING_LENGTH && is_random)
}
