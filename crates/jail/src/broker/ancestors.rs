//! Shows the folders above a grant as empty, to the programs that stop if they cannot list them.
//!
//! Bun looks for settings by listing each folder from the root down to the project. Other programs
//! ask for those files by name, and manage when the listing is refused.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::process;

use ravenclaws_policy::profiles::SYSTEM;

use super::caller::CallingThread;
use super::policy::{JailPolicy, path_for_report};
use super::resolve::ResolvedPath;
use crate::spec::Violation;

/// What the caller gets in place of `target`, which is outside its grants.
pub fn empty_folder_for(
    policy: &JailPolicy,
    caller: CallingThread,
    target: &ResolvedPath,
) -> Option<OwnedFd> {
    if !target.is_directory() || !policy.is_above_grant(&target.path) {
        return None;
    }
    let program = caller.executable();
    let mut listers = SYSTEM.ancestor_listers.iter();
    if !listers.any(|name| program.ends_with(name)) {
        return None;
    }

    // Nothing can be made in a folder that has been removed, so it stays empty.
    let name = format!(".empty-{}", process::id());
    let folder = policy.rules.shared_memory.join(name);
    fs::create_dir(&folder).ok()?;
    let opened = File::open(&folder);
    fs::remove_dir(&folder).ok()?;

    policy.report(Violation::AncestorListing {
        path: path_for_report(&target.path),
    });
    Some(opened.ok()?.into())
}
