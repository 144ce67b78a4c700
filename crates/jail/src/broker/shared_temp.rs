//! Keeps the record of what the jail makes in `/tmp`, and closes the gaps that path rules leave there.
//!
//! Other programs make and remove names in that folder at any moment. So a name that was free when
//! it was checked is never replaced, and a file that is opened is checked again by what it is.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{FileStat, fstat};
use ravenclaws_policy::paths::{Access, CheckTime, SharedTemp};
use ravenclaws_provenance::TempEntries;
use ravenclaws_sys::files::{descriptor_path, entries_of};
use ravenclaws_sys::process::copy_descriptor;
use ravenclaws_undo::{Change, Place};

use super::caller::CallingThread;
use super::policy::JailPolicy;
use super::resolve::ResolvedPath;
use super::to_errno;
use crate::HelperEvent;
use crate::helper::send_event;
use crate::spec::JailRules;

/// Lets the path rules look entries up, which JSON could not carry.
pub fn attach_records(rules: &mut JailRules) {
    if let Some(entries) = &rules.temp_entries {
        let owners = Arc::new(entries.clone());
        let temp = SharedTemp::new(&entries.folders, owners, CheckTime::Operation);
        Arc::make_mut(&mut rules.paths.protected_paths).shared_temp = Some(temp);
    }
}

/// The records, if `path` is directly in a shared folder and no allowlist grants it.
pub fn records_for<'a>(rules: &'a JailRules, path: &Path) -> Option<&'a TempEntries> {
    let temp = rules.paths.shared_temp_for(path)?;
    if !temp.is_folder(path.parent()?) {
        return None;
    }
    rules.temp_entries.as_ref()
}

/// Calls `carry_out`, and brings the records in line with `change`.
pub fn track<T>(
    rules: &JailRules,
    change: Change<'_>,
    carry_out: impl FnOnce() -> nix::Result<T>,
) -> nix::Result<T> {
    match change {
        Change::Create(place, _) | Change::Link { to: place, .. } => {
            make(rules, place.path, carry_out)
        }
        Change::Remove(place) => remove(rules, place, carry_out),
        Change::Rename { from, to } => {
            record_before_move(rules, from, to)?;
            remove(rules, to, carry_out)
        }
        Change::Exchange(first, second) => {
            record_before_move(rules, first, second)?;
            record_before_move(rules, second, first)?;
            carry_out()
        }
        _ => carry_out(),
    }
}

/// Calls `carry_out`, which makes a file at `path`, and fails if there is one.
pub fn make<T>(
    rules: &JailRules,
    path: &Path,
    carry_out: impl FnOnce() -> nix::Result<T>,
) -> nix::Result<T> {
    match records_for(rules, path) {
        Some(entries) => entries.make(path, || Ok(carry_out()?)).map_err(to_errno),
        None => carry_out(),
    }
}

fn remove<T>(
    rules: &JailRules,
    place: Place<'_>,
    carry_out: impl FnOnce() -> nix::Result<T>,
) -> nix::Result<T> {
    let Some(entries) = records_for(rules, place.path) else {
        return carry_out();
    };
    // A descriptor shows afterwards whether the file has a name left.
    let Ok(file) = open_place(place) else {
        return carry_out();
    };
    if !entries.is_recorded(&file.metadata().map_err(to_errno)?) {
        return Err(Errno::EACCES);
    }
    let result = carry_out()?;
    if let Ok(removed) = file.metadata()
        && removed.nlink() == 0
    {
        entries.forget(&removed);
    }
    Ok(result)
}

fn record_before_move(rules: &JailRules, from: Place<'_>, to: Place<'_>) -> nix::Result<()> {
    // An entry has its record already.
    if records_for(rules, from.path).is_none()
        && let Some(entries) = records_for(rules, to.path)
    {
        let moved = open_place(from).and_then(|file| file.metadata());
        entries
            .record(&moved.map_err(to_errno)?)
            .map_err(to_errno)?;
    }
    Ok(())
}

fn open_place(place: Place<'_>) -> io::Result<File> {
    let name = place.name.ok_or(Errno::EINVAL)?;
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let file = nix::fcntl::openat(place.folder, name, flags, nix::sys::stat::Mode::empty())?;
    Ok(file.into())
}

/// If `target` is one of the agent's entries, returns it as a descriptor, which leads to the same
/// file whatever takes its name. Fails if another program's file has taken the name already.
pub fn pin(rules: &JailRules, target: &ResolvedPath) -> nix::Result<Option<ResolvedPath>> {
    let Some(entries) = records_for(rules, &target.path) else {
        return Ok(None);
    };
    if target.name.is_none() || !target.exists() || rules.paths.has_grant_for(&target.path, false) {
        return Ok(None);
    }
    let file = File::from(target.open_path_only()?);
    let metadata = file.metadata().map_err(to_errno)?;
    if !entries.is_recorded(&metadata) {
        // Another of the agent's jails may have just removed or replaced it.
        return Err(Errno::ESTALE);
    }
    Ok(Some(ResolvedPath {
        anchor: file.into(),
        name: None,
        path: target.path.clone(),
        stat: target.stat,
        has_trailing_slash: false,
    }))
}

/// A jail can hold an `O_PATH` descriptor for any file. Once another program's file in `/tmp` is
/// removed, its name is free, so the path rules would let the jail reach it through that descriptor.
/// A file that has lost its name is therefore only for a caller that really has it open.
pub fn require_named_or_open(
    rules: &JailRules,
    caller: CallingThread,
    target: &ResolvedPath,
) -> nix::Result<()> {
    if target.name.is_some()
        || target.is_directory()
        || rules.paths.shared_temp_for(&target.path).is_none()
    {
        return Ok(());
    }
    let stat = fstat(&target.anchor)?;
    let named = fs::symlink_metadata(&target.path);
    if named.is_ok_and(|file| is_same_file(&file, &stat)) || has_open(caller, &stat) {
        return Ok(());
    }
    Err(Errno::EACCES)
}

fn is_same_file(file: &Metadata, stat: &FileStat) -> bool {
    file.dev() == stat.st_dev && file.ino() == stat.st_ino
}

fn has_open(caller: CallingThread, stat: &FileStat) -> bool {
    let Ok(process) = caller.process() else {
        return false;
    };
    for entry in entries_of(format!("/proc/{process}/fd").as_ref()) {
        if let Ok(number) = entry.file_name().to_string_lossy().parse()
            && let Ok(copy) = copy_descriptor(process, number)
            && gives_access_to(&copy, stat)
        {
            return true;
        }
    }
    false
}

fn gives_access_to(file: &OwnedFd, stat: &FileStat) -> bool {
    fs::metadata(descriptor_path(file)).is_ok_and(|file| is_same_file(&file, stat))
        && fcntl(file, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_PATH == 0)
}

/// Landlock lets a build execute all that is in `/tmp`, since it cannot tell whose a file is. So a
/// program there that the jail may not read is ended as it starts.
pub fn stop_foreign_program(policy: &JailPolicy, caller: CallingThread) {
    let rules = &policy.rules;
    if rules.temp_entries.is_none() || !rules.executes_what_it_reads {
        return;
    }
    let program = caller.executable();
    if rules.paths.shared_temp_for(&program).is_some()
        && !rules.paths.has_grant_for(&program, false)
        && policy.require(&program, Access::Read).is_err()
    {
        send_event(&HelperEvent::RefusedProgramFailed);
        let _ = kill(caller.thread, Signal::SIGKILL);
    }
}
