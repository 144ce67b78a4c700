//! Keeps what the jailed program changes, for undo, and reports it to the gateway.
//!
//! A command's jail has one journal. A server's has one for each call, and the gateway says when
//! each call begins and ends. It says so before it sends the call, and the broker reads what is
//! waiting before each change. So no change is put down to an earlier call, and no call waits.

mod accounts;

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{Shutdown, shutdown};
use ravenclaws_protocol::lock;
use ravenclaws_sys::channel;
use ravenclaws_undo::{Change, JournalSpec, ProjectStore, Subject};

use self::accounts::Accounts;
use super::caller::CallingThread;
use super::policy::{JailPolicy, path_for_report};
use crate::spec::{CallBoundary, ChangeReport, MAX_REPORT_BYTES, Violation};

/// How soon a file that has been closed is settled.
const TICK: Duration = Duration::from_millis(250);

pub struct ChangeTracker {
    /// It is `None` if undo is off, and once the jail has ended.
    accounts: Mutex<Option<Accounts>>,
    socket: OwnedFd,
    /// Present if the jail can change any of the user's files.
    store: Option<ProjectStore>,
    /// Whether the program was started by itself, as a server is, and not by a call.
    serves_calls: bool,
}

impl ChangeTracker {
    pub fn new(spec: Option<JournalSpec>, socket: OwnedFd) -> Self {
        let writing_spec = spec.as_ref().filter(|spec| !spec.header.grants.is_empty());
        Self {
            store: writing_spec.map(|spec| spec.store.clone()),
            serves_calls: writing_spec.is_some_and(|spec| spec.header.subject == Subject::Launch),
            accounts: Mutex::new(spec.map(Accounts::new)),
            socket,
        }
    }

    pub fn follows_files(&self) -> bool {
        self.store.is_some()
    }

    /// Makes the store's folder, which Landlock can grant only if it exists, and returns it. If it
    /// cannot be made, each change is refused with the reason.
    pub fn prepare_store(&self) -> Option<&Path> {
        let store = self.store.as_ref()?;
        let _ = store.make_folder();
        Some(store.folder())
    }

    /// Calls `carry_out` once what `change` would destroy is kept. If it cannot be kept, that is
    /// reported and the change fails.
    pub fn record<T>(
        &self,
        policy: &JailPolicy,
        caller: CallingThread,
        change: Change<'_>,
        carry_out: impl FnOnce() -> nix::Result<T>,
    ) -> nix::Result<T> {
        let mut accounts = lock(&self.accounts);
        let Some(accounts) = accounts.as_mut() else {
            return carry_out();
        };
        self.read_boundaries(accounts);

        match accounts.record(caller, change, carry_out) {
            Ok(result) => result,
            Err(error) => {
                let path: PathBuf = match change {
                    Change::Rename { from, to } if !to.path.exists() => from.path.into(),
                    _ => change.path().into(),
                };
                policy.report(Violation::NotKept {
                    path: path_for_report(&path),
                    why: error.to_string(),
                    fix: error.fix(),
                });
                Err(Errno::from_raw(error.errno()))
            }
        }
    }

    /// Notes the program that `caller` runs.
    pub fn note_program(&self, caller: CallingThread) {
        if let Some(accounts) = lock(&self.accounts).as_mut() {
            self.read_boundaries(accounts);
            accounts.note_program(caller);
        }
    }

    /// Call this before the helper changes a file of its own accord.
    pub fn unsettle(&self, path: &Path) {
        if let Some(accounts) = lock(&self.accounts).as_mut() {
            accounts.unsettle(path);
        }
    }

    /// Answers the gateway, and settles files as they are closed, until the jail or the gateway ends.
    pub fn watch(&self) {
        let timeout = PollTimeout::try_from(TICK).unwrap_or(PollTimeout::MAX);
        let mut last_tick = Instant::now();
        loop {
            let mut watched = [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
            let _ = poll(&mut watched, timeout);
            if watched[0]
                .revents()
                .is_some_and(|events| events.contains(PollFlags::POLLHUP))
            {
                return;
            }

            let mut accounts = lock(&self.accounts);
            let Some(accounts) = accounts.as_mut() else {
                return;
            };
            self.read_boundaries(accounts);
            if last_tick.elapsed() >= TICK {
                accounts.settle_closed_files();
                if self.serves_calls {
                    self.send(accounts.end_background_if_quiet());
                }
                last_tick = Instant::now();
            }
        }
    }

    fn read_boundaries(&self, accounts: &mut Accounts) {
        while self.serves_calls
            && let Ok(message) = channel::receive_waiting(&self.socket, MAX_REPORT_BYTES)
            && let Ok(boundary) = serde_json::from_slice(&message)
        {
            let report = match boundary {
                CallBoundary::Begin { seq, paths } => accounts.begin_call(seq, paths),
                CallBoundary::End { seq } => Some(accounts.end_call(seq)),
            };
            self.send(report);
        }
    }

    /// Reports what the command has changed. What its processes go on to change gets a new journal.
    pub fn outlast_call(&self) {
        if let Some(accounts) = lock(&self.accounts).as_mut() {
            self.send(Some(ChangeReport {
                is_interim: true,
                ..accounts.restart_background()
            }));
        }
    }

    /// Ends every journal. Call this once every process of the jail has ended.
    pub fn finish(&self) {
        let Some(mut accounts) = lock(&self.accounts).take() else {
            return;
        };
        self.read_boundaries(&mut accounts);
        for report in accounts.end_all() {
            self.send(Some(report));
        }
        // The gateway waits for this, and need not wait for the helper's exit.
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }

    fn send(&self, report: Option<ChangeReport>) {
        if let Some(report) = report
            && let Ok(bytes) = serde_json::to_vec(&report)
        {
            // If the gateway is gone, the journal still serves.
            let _ = channel::send(&self.socket, &bytes, &[]);
        }
    }
}
