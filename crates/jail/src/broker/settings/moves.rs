//! Checks each file that gets a new name: its credentials must stay hidden, and its stand-ins must
//! become real values.

use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{UnlinkatFlags, unlinkat};
use ravenclaws_protocol::lock;
use ravenclaws_secrets::{MAX_MASKED_BYTES, STAND_IN_PREFIX};
use ravenclaws_undo::Change;

use super::written::text_with_stand_in;
use super::{is_withheld_from_git, refuse_stand_in, report_credentials, restore};
use crate::broker::Broker;
use crate::broker::caller::CallingThread;
use crate::broker::git::{read_file, replace_file};
use crate::broker::policy::JailPolicy;
use crate::broker::resolve::ResolvedPath;

impl Broker {
    /// Call this once the rename is allowed. Returns true if it has been carried out here, with
    /// real values for the stand-ins in `from`.
    pub(in crate::broker) fn move_settings(
        &self,
        caller: CallingThread,
        from: &ResolvedPath,
        to: &ResolvedPath,
    ) -> nix::Result<bool> {
        let policy = &self.policy;
        self.save_draft_of(&from.path);
        self.save_draft_of(&to.path);
        self.require_no_stand_in_in_name(&to.path)?;
        if from.is_directory() {
            require_same_kinds_inside(policy, &from.path, &to.path)?;
            self.note_moved_directory(&from.path, &to.path);
            return Ok(false);
        }

        let has_credentials = self.require_stays_hidden(from, to)?;
        let is_new_work = self.is_written(&from.path) || !self.follows(&from.path);
        let is_settings_file = policy.settings_kind(&to.path).is_some();
        self.note_earlier_state(caller, from);
        if has_credentials || !(is_new_work || is_settings_file) {
            return Ok(false);
        }

        if self.follows(&to.path) && self.save_restored(caller, from, to)? {
            return Ok(true);
        }
        if is_settings_file && is_new_work && self.follows(&to.path) {
            lock(&self.settings.own).add(from);
        }
        Ok(false)
    }

    /// If `from` has stand-ins, saves it as `to` with their values, and returns true.
    fn save_restored(
        &self,
        caller: CallingThread,
        from: &ResolvedPath,
        to: &ResolvedPath,
    ) -> nix::Result<bool> {
        let policy = &self.policy;
        let Some(written) = text_with_stand_in(from, 0) else {
            return Ok(false);
        };
        // `sed -i.bak` has moved the file away by now.
        let old = if to.is_regular_file() {
            read_file(to, MAX_MASKED_BYTES)?
        } else {
            self.earlier_content(&to.path)
        };
        let content = restore(policy, &to.path, &old, &written)
            .map_err(|why| refuse_stand_in(policy, &to.path, why))?;
        if content == written {
            return Ok(false);
        }

        replace_file(policy, &self.changes, caller, to, &content, from.mode())?;
        self.keep_and(caller, Change::Remove(from.place()), || {
            unlinkat(&from.anchor, from.entry_name()?, UnlinkatFlags::NoRemoveDir)
        })?;
        self.note_moved_file(caller, &from.path, &to.path);
        Ok(true)
    }

    /// Fails if `from` has credentials that the name `to` would reveal. Returns whether it has any.
    pub(in crate::broker) fn require_stays_hidden(
        &self,
        from: &ResolvedPath,
        to: &ResolvedPath,
    ) -> nix::Result<bool> {
        let policy = &self.policy;
        let Some(settings) = self.guarded_settings(from)? else {
            return Ok(false);
        };
        let becomes_usable = policy.is_usable(&to.path) && !policy.is_usable(&from.path);
        if policy.settings_kind(&to.path) != Some(settings.kind) || becomes_usable {
            return Err(report_credentials(policy, &from.path));
        }
        Ok(true)
    }

    /// Call this once the removal of `target` is allowed. Git was told to pass over a withheld
    /// file, so a checkout would replace it without knowing what is lost.
    pub(in crate::broker) fn before_unlink(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
    ) -> nix::Result<()> {
        if self.journals.is_staging(caller) && is_withheld_from_git(&self.policy, &target.path) {
            self.roll_back_checkout(caller, &target.path);
            return Err(Errno::EACCES);
        }
        self.save_draft_of(&target.path);
        self.note_earlier_state(caller, target);
        Ok(())
    }

    /// A program that takes a stand-in for a path, such as a database's, must fail and not start anew.
    pub(in crate::broker) fn require_no_stand_in_in_name(&self, path: &Path) -> nix::Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.contains(STAND_IN_PREFIX) && self.policy.screen.key().has_own_in(name.as_bytes()) {
            return Err(refuse_stand_in(
                &self.policy,
                path,
                "its name has a stand-in for a secret",
            ));
        }
        Ok(())
    }
}

/// Some settings files are known by their directory's name too, as `.bundle/config` is.
fn require_same_kinds_inside(policy: &JailPolicy, from: &Path, to: &Path) -> Result<(), Errno> {
    for file in &policy.rules.secrets.settings_files {
        if let Ok(inside) = file.strip_prefix(from)
            && policy.settings_kind(&to.join(inside)) != policy.settings_kind(file)
        {
            return Err(report_credentials(policy, file));
        }
    }
    Ok(())
}
