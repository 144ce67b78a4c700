//! Decides what a program gets when it opens a settings file.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, fstat};
use ravenclaws_protocol::lock;

use super::{Settings, commits, report_credentials};
use crate::broker::caller::CallingThread;
use crate::broker::fixtures::open_fixture;
use crate::broker::git::is_git;
use crate::broker::hidden::is_copier;
use crate::broker::policy::path_for_report;
use crate::broker::resolve::ResolvedPath;
use crate::broker::{Broker, stand_in};
use crate::spec::Violation;

/// Each takes one of the helper's descriptors.
const MAX_OWN_FILES: usize = 64;

/// The latest settings files whose content is the jail's own work, such as a key that a test has
/// made. They hold nothing that the jail does not know, so they get no stand-ins.
#[derive(Default)]
pub struct OwnFiles(VecDeque<OwnFile>);

struct OwnFile {
    /// While this is open, no other file can get the same inode.
    _handle: OwnedFd,
    stat: FileStat,
    since: Instant,
}

impl OwnFiles {
    pub fn add(&mut self, file: &ResolvedPath) {
        if let Ok(handle) = file.open_path_only()
            && let Ok(stat) = fstat(&handle)
        {
            self.0.truncate(MAX_OWN_FILES - 1);
            self.0.push_front(OwnFile {
                _handle: handle,
                stat,
                since: Instant::now(),
            });
        }
    }

    /// The user may add a credential to a file that a server wrote long ago.
    pub fn forget_older_than(&mut self, age: Duration) {
        self.0.retain(|file| file.since.elapsed() < age);
    }

    fn contains(&self, file: &ResolvedPath) -> bool {
        let Some(stat) = &file.stat else {
            return false;
        };
        let mut files = self.0.iter();
        files.any(|own| own.stat.st_ino == stat.st_ino && own.stat.st_dev == stat.st_dev)
    }
}

impl Broker {
    /// Returns `None` unless `target` has a secret that the jail may not see.
    pub(super) fn guarded_settings(&self, target: &ResolvedPath) -> nix::Result<Option<Settings>> {
        if lock(&self.settings.own).contains(target) {
            return Ok(None);
        }
        Settings::read(&self.policy, target)
    }

    /// What the caller is to read in place of `target`, if anything.
    pub(in crate::broker) fn settings_for_reading(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
    ) -> nix::Result<Option<OwnedFd>> {
        let policy = &self.policy;
        if self.journals.is_staging(caller) {
            commits::require_no_stand_in(policy, target)?;
        }
        let Some(settings) = self.guarded_settings(target)? else {
            return Ok(None);
        };

        if let Some(file) = open_fixture(policy, caller, target)? {
            return Ok(Some(file));
        }
        if is_git(caller) {
            if !settings.kind.is_read_by_git {
                return commits::open_for_git(policy, target, &settings).map(Some);
            }
        } else if is_copier(caller) {
            return Err(report_credentials(policy, &target.path));
        } else if !settings.kind.is_proxied && !policy.is_usable(&target.path) {
            policy.report(Violation::Settings {
                path: path_for_report(&target.path),
            });
        }

        if let Some(draft) = self.open_existing_draft(&target.path, OFlag::O_RDONLY)? {
            return Ok(Some(draft));
        }
        if policy.is_usable(&target.path) {
            return Ok(None);
        }
        let view = settings.masked(&policy.screen).view();
        stand_in::imitating(target, &view).map(Some)
    }

    /// The draft that the caller is to write in place of `target`, if it needs one. Call this once
    /// the write is allowed.
    pub(in crate::broker) fn settings_for_writing(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        flags: OFlag,
    ) -> nix::Result<Option<OwnedFd>> {
        if !target.exists() {
            self.require_no_stand_in_in_name(&target.path)?;
        }
        if !self.policy.is_usable(&target.path)
            && let Some(settings) = self.guarded_settings(target)?
        {
            return self.open_draft(caller, target, &settings, flags).map(Some);
        }
        self.note_write(
            caller,
            target,
            flags.contains(OFlag::O_APPEND) && !flags.contains(OFlag::O_TRUNC),
        );
        Ok(None)
    }

    /// Call this when the caller has been given the real file at `target` to write.
    pub(in crate::broker) fn note_own_file(&self, target: &ResolvedPath) {
        if self.policy.settings_kind(&target.path).is_some() && !self.policy.is_usable(&target.path)
        {
            lock(&self.settings.own).add(target);
        }
    }

    /// Cutting a credential short could leave a part of it that is no longer recognised.
    pub(in crate::broker) fn require_no_credentials(
        &self,
        target: &ResolvedPath,
    ) -> nix::Result<()> {
        match self.guarded_settings(target)? {
            Some(_) => Err(report_credentials(&self.policy, &target.path)),
            None => Ok(()),
        }
    }
}
