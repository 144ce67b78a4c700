//! Settings files that hold credentials, such as `.npmrc`, and the stand-ins that they are read with.
//!
//! - A program reads such a file with a stand-in for each credential ([`opening`]).
//! - What it writes in place goes to a draft, which is saved once it is closed ([`drafts`]).
//! - What it moves onto such a file gets the real values back ([`moves`]).
//! - Any other file that is left with a stand-in is put back as it was ([`written`]).
//! - Git gets the real file only if the repository has its credentials already ([`commits`]).
//! - An environment file that an agent makes is written through drafts too ([`environment`]).
//!
//! So no program ever has a descriptor for a file with a credential that it was not to see, and no
//! stand-in lasts in the user's files.

mod commits;
mod drafts;
mod environment;
mod moves;
mod opening;
mod written;

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use ravenclaws_protocol::lock;
use ravenclaws_secrets::{FileKind, MAX_MASKED_BYTES, MaskedFile, MisplacedStandIn, Screen};

pub use self::commits::{
    is_withheld_from_git, patterns_for_withheld_files, require_no_stand_in_in_message,
};
use self::drafts::Draft;
pub use self::environment::{is_changeable, is_own, own_content};
use self::opening::OwnFiles;
use self::written::WrittenFiles;
use super::Broker;
use super::git::read_file;
use super::policy::{JailPolicy, path_for_report};
use super::resolve::ResolvedPath;
use crate::spec::Violation;

/// How soon a draft is saved if its program makes no further call.
const TICK: Duration = Duration::from_millis(100);

/// What one jail has done to settings files, and to files that could hold a stand-in.
#[derive(Default)]
pub struct SettingsFiles {
    own: Mutex<OwnFiles>,
    drafts: Mutex<Vec<Draft>>,
    written: Mutex<WrittenFiles>,
    ticker: OnceLock<()>,
}

/// The real content of a settings file that has a secret.
pub struct Settings {
    kind: &'static FileKind,
    content: Vec<u8>,
}

impl Settings {
    /// Returns `None` if `target` is no settings file, or has no secret.
    pub fn read(policy: &JailPolicy, target: &ResolvedPath) -> nix::Result<Option<Self>> {
        if !target.is_regular_file() {
            return Ok(None);
        }
        let Some(kind) = policy.settings_kind(&target.path) else {
            return Ok(None);
        };
        let size = target.stat.map_or(0, |stat| stat.st_size as u64);
        if !kind.may_apply_to(size) {
            return Ok(None);
        }

        let content = read_file(target, MAX_MASKED_BYTES).inspect_err(|errno| {
            if *errno == Errno::EFBIG {
                report_credentials(policy, &target.path);
            }
        })?;
        let has_secrets = MaskedFile::with_secrets(&content, kind, &policy.screen).is_some();
        Ok(has_secrets.then_some(Self { kind, content }))
    }

    fn masked<'a>(&'a self, screen: &'a Screen) -> MaskedFile<'a> {
        MaskedFile::new(&self.content, Some(self.kind), screen)
    }
}

impl Broker {
    /// Starts the thread that deals with closed files, once there is work for it.
    pub(super) fn start_ticker_if_needed(self: &Arc<Self>) {
        let settings = &self.settings;
        let follows_writes = self.policy.is_long_running() && !lock(&settings.written).is_empty();
        if !follows_writes && lock(&settings.drafts).is_empty() {
            return;
        }
        settings.ticker.get_or_init(|| {
            let broker = Arc::clone(self);
            // Without the thread, the same work is done when the jail ends.
            let _ = thread::Builder::new().spawn(move || broker.tick());
        });
    }

    fn tick(&self) {
        loop {
            thread::sleep(TICK);
            let _turn = lock(&self.turn);
            self.save_closed_drafts();
            if self.policy.is_long_running() {
                self.check_idle_files();
            }
        }
    }

    /// Deals with the files that are closed, when a command has ended and left processes.
    pub(super) fn finish_closed_settings(&self) {
        self.save_closed_drafts();
        self.check_files_idle_for(Duration::ZERO);
    }

    /// Call this once every process of the jail has ended.
    pub(super) fn finish_settings(&self) {
        let _turn = lock(&self.turn);
        self.save_all_drafts();
        self.check_all_written_files();
    }
}

/// What the file at `path`, which holds `old`, is to hold when `written` is saved in it.
pub fn restore(
    policy: &JailPolicy,
    path: &Path,
    old: &[u8],
    written: &[u8],
) -> Result<Vec<u8>, MisplacedStandIn> {
    MaskedFile::new(old, policy.settings_kind(path), &policy.screen).restore(written)
}

/// Reports a write that was not carried out, and returns the error for it.
pub fn refuse_stand_in(policy: &JailPolicy, path: &Path, why: impl ToString) -> Errno {
    policy.report(Violation::NotWritten {
        path: path_for_report(path),
        why: why.to_string(),
    });
    Errno::EACCES
}

/// Reports that a file with credentials may not be used so, and returns the error for that.
fn report_credentials(policy: &JailPolicy, path: &Path) -> Errno {
    policy.report(Violation::Credentials {
        path: path_for_report(path),
    });
    Errno::EACCES
}
