//! Drafts: what a program writes when it opens a settings file that has credentials.
//!
//! A draft is a memfd that starts as the file with its stand-ins. The broker does not see a file
//! being closed, so before each call it asks the kernel whether a draft still has a writer. No
//! program in the jail can therefore see the file as it was after its draft has been closed.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use ravenclaws_protocol::lock;
use ravenclaws_secrets::MAX_MASKED_BYTES;
use ravenclaws_sys::files::descriptor_path;
use ravenclaws_sys::lease::has_writer;
use ravenclaws_undo::Change;

use super::{Settings, refuse_stand_in, restore};
use crate::broker::caller::CallingThread;
use crate::broker::git::read_file;
use crate::broker::operation::FinalLink;
use crate::broker::resolve::{ResolvedPath, resolve_for_helper};
use crate::broker::{Broker, stand_in, to_errno};

/// How many drafts may be open at once.
const MAX_DRAFTS: usize = 64;

pub struct Draft {
    path: PathBuf,
    writer: CallingThread,
    /// Open only for reading.
    file: File,
    /// The mode that the draft started with.
    mode: Option<u32>,
    /// Whether the file is an agent's own, and so may be saved only while it stays that.
    is_own: bool,
}

impl Draft {
    fn reopen(&self, flags: OFlag) -> nix::Result<OwnedFd> {
        let flags = flags & (OFlag::O_ACCMODE | OFlag::O_APPEND | OFlag::O_TRUNC);
        open(
            &descriptor_path(&self.file),
            flags | OFlag::O_CLOEXEC,
            Mode::empty(),
        )
    }
}

impl Broker {
    pub(super) fn open_existing_draft(
        &self,
        path: &Path,
        flags: OFlag,
    ) -> nix::Result<Option<OwnedFd>> {
        let drafts = lock(&self.settings.drafts);
        let draft = drafts.iter().find(|draft| draft.path == path);
        draft.map(|draft| draft.reopen(flags)).transpose()
    }

    pub(super) fn open_draft(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        settings: &Settings,
        flags: OFlag,
    ) -> nix::Result<OwnedFd> {
        let view = settings.masked(&self.policy.screen).view();
        self.open_draft_of(caller, target, &view, flags)
    }

    /// A draft of `target` that starts as `view`.
    pub(super) fn open_draft_of(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        view: &[u8],
        flags: OFlag,
    ) -> nix::Result<OwnedFd> {
        // The file's own permissions still count.
        target.open(OFlag::O_WRONLY | OFlag::O_NONBLOCK, Mode::empty())?;
        if let Some(file) = self.open_existing_draft(&target.path, flags)? {
            return Ok(file);
        }
        self.note_earlier_state(caller, target);

        let mut drafts = lock(&self.settings.drafts);
        if drafts.len() == MAX_DRAFTS {
            return Err(Errno::EMFILE);
        }
        let draft = Draft {
            path: target.path.clone(),
            writer: caller,
            file: stand_in::imitating(target, view)?.into(),
            mode: target.mode(),
            is_own: self.policy.is_secret(&target.path),
        };
        let file = draft.reopen(flags)?;
        drafts.push(draft);
        Ok(file)
    }

    pub(in crate::broker) fn save_closed_drafts(&self) {
        self.save_drafts(|draft| has_writer(&draft.file) == Some(false));
    }

    pub(super) fn save_all_drafts(&self) {
        self.save_drafts(|_| true);
    }

    /// Call this before the name `path` is moved or removed.
    pub(super) fn save_draft_of(&self, path: &Path) {
        self.save_drafts(|draft| draft.path.starts_with(path));
    }

    fn save_drafts(&self, is_due: impl Fn(&Draft) -> bool) {
        let due: Vec<Draft> = lock(&self.settings.drafts)
            .extract_if(.., |draft| is_due(draft))
            .collect();
        for draft in due {
            if let Err(why) = self.save_draft(&draft) {
                refuse_stand_in(&self.policy, &draft.path, why);
            }
        }
    }

    /// The file is written in place, as the program asked, so it keeps its other names and its owner.
    fn save_draft(&self, draft: &Draft) -> Result<(), Box<dyn std::error::Error>> {
        let policy = &self.policy;
        let mut written = Vec::new();
        (&draft.file)
            .take(MAX_MASKED_BYTES + 1)
            .read_to_end(&mut written)?;
        if written.len() as u64 > MAX_MASKED_BYTES {
            return Err(Errno::EFBIG.into());
        }

        let target = resolve_for_helper(&policy.rules, &draft.path, FinalLink::NoFollow)?;
        if target.path != draft.path || !target.is_regular_file() {
            return Err(Errno::ENOENT.into());
        }
        let old = read_file(&target, MAX_MASKED_BYTES)?;
        let provenance = &policy.rules.provenance;
        if draft.is_own && !provenance.is_own(&draft.path, &old) {
            return Err("someone else has written in it meanwhile".into());
        }
        let content = restore(policy, &draft.path, &old, &written)?;
        let metadata = draft.file.metadata()?;
        let has_new_mode = Some(metadata.mode()) != draft.mode;
        if content == old && !has_new_mode {
            return Ok(());
        }

        self.keep_and(draft.writer, Change::Write(target.place()), || {
            let file = File::from(target.open(OFlag::O_WRONLY | OFlag::O_NONBLOCK, Mode::empty())?);
            file.write_all_at(&content, 0).map_err(to_errno)?;
            file.set_len(content.len() as u64).map_err(to_errno)?;
            if has_new_mode {
                file.set_permissions(metadata.permissions())
                    .map_err(to_errno)?;
            }
            Ok(())
        })?;
        if draft.is_own {
            provenance.record_own(&draft.path, &content)?;
        }
        Ok(())
    }
}
