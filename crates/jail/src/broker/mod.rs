//! The broker: a thread of the helper that does the jailed program's file operations for it.
//!
//! Landlock can grant a folder, but cannot leave out `.env` or `.git/hooks` inside it. So the filter sends
//! every call that names a file here. The broker copies the path, resolves it itself, asks the policy's own
//! [`PathRules`](ravenclaws_policy::paths::PathRules), and acts on what it resolved. It never lets the kernel go on
//! with a path that the program could still change, and the outer Landlock layer binds it too.

mod caller;
mod decode;
mod git;
mod hidden;
mod inspect;
mod listeners;
mod metadata;
mod names;
mod open;
mod processes;
mod resolve;
mod signals;
mod sockets;
mod special;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use caller::Caller;
pub use decode::FILE_CALLS;
use decode::Operation;
pub use git::JAIL_VARIABLE;
use nix::errno::Errno;
use nix::sys::stat::SFlag;
pub use processes::{PRIORITY_CALLS, SIGNAL_CALLS, TUNING_CALLS};
use ravenclaws_policy::paths::{Access, Refusal};
use ravenclaws_protocol::lock;
use ravenclaws_sys::seccomp::{Listener, Notification};
use resolve::Place;
pub use sockets::SOCKET_CALLS;

use super::helper::report;
use super::spec::{Event, JailRules, Violation};
use super::tracer::{ERESTARTNOHAND, ERESTARTNOINTR, TracerHandle};

/// Stops that are remembered, so that they are not reported again.
const MAX_STOPS: usize = 200;
/// Calls that may block at once, each on a thread of its own.
const MAX_WAITING: usize = 256;

/// Work that may block. It is given the call's id.
type Work = Box<dyn FnOnce(&Broker, u64) -> nix::Result<Answer> + Send>;

enum Answer {
    Done,
    Value(i64),
    File {
        file: OwnedFd,
        close_on_exec: bool,
        /// Whether it matters if our copy is still open after the caller has closed its own. A program cannot be
        /// executed while it is open for writing, and a pipe's other end sees no close.
        must_be_only_copy: bool,
    },
    /// The caller makes the call again. The tracer must have interrupted it.
    Restart,
    /// A signal ends the wait, as it would unjailed. The tracer must have interrupted the caller.
    Interrupted,
    /// The kernel may run the call: only its registers were looked at.
    Resume,
    Later(Work),
}

pub struct Broker {
    listener: Listener,
    walls: JailRules,
    /// Its lock orders changes of names among all of this user's jails.
    turns: File,
    reported: Mutex<HashSet<Violation>>,
    waiting: AtomicUsize,
    sockets: Mutex<sockets::Sockets>,
    git: Mutex<git::Git>,
    terminals: Mutex<special::Terminals>,
    /// Held while a FIFO is opened or given up, so that no writer meets a reader that is about to leave.
    fifos: Mutex<()>,
    hidden_readers: Mutex<hidden::Readers>,
    tracer: TracerHandle,
}

impl Broker {
    pub fn spawn(
        listener: Listener,
        walls: JailRules,
        turns: File,
        tracer: TracerHandle,
    ) -> io::Result<Arc<Self>> {
        let broker = Arc::new(Self {
            listener,
            walls,
            turns,
            reported: Mutex::default(),
            waiting: AtomicUsize::default(),
            sockets: Mutex::default(),
            git: Mutex::default(),
            terminals: Mutex::default(),
            fifos: Mutex::default(),
            hidden_readers: Mutex::default(),
            tracer,
        });
        let server = broker.clone();
        std::thread::Builder::new().spawn(move || server.serve())?;
        Ok(broker)
    }

    /// If this ever returns, the listener closes and every brokered call fails.
    fn serve(self: Arc<Self>) {
        loop {
            match self.listener.next() {
                Ok(call) => self.answer(call.id, self.handle(&call)),
                // The caller was interrupted or killed first.
                Err(Errno::ENOENT | Errno::EINTR) if !self.listener.is_deserted() => {}
                Err(_) => return,
            }
        }
    }

    fn answer(self: &Arc<Self>, id: u64, answer: nix::Result<Answer>) {
        let failed = match answer {
            Ok(Answer::Done) => self.listener.finish(id, 0),
            Ok(Answer::Value(value)) => self.listener.finish(id, value),
            Ok(Answer::Restart) => self.listener.fail(id, ERESTARTNOINTR),
            Ok(Answer::Interrupted) => self.listener.fail(id, ERESTARTNOHAND),
            Ok(Answer::Resume) => self.listener.resume(id),
            Ok(Answer::File {
                file,
                close_on_exec,
                must_be_only_copy,
            }) => {
                if must_be_only_copy {
                    self.listener.give(id, file, close_on_exec)
                } else {
                    self.listener.share(id, file.as_fd(), close_on_exec)
                }
            }
            Ok(Answer::Later(_)) if self.waiting.load(Ordering::Relaxed) >= MAX_WAITING => {
                Err(Errno::EAGAIN)
            }
            Ok(Answer::Later(work)) => {
                let broker = self.clone();
                self.waiting.fetch_add(1, Ordering::Relaxed);
                let spawned = std::thread::Builder::new().spawn(move || {
                    broker.answer(id, work(&broker, id));
                    broker.waiting.fetch_sub(1, Ordering::Relaxed);
                });
                spawned.map(drop).map_err(|_| {
                    self.waiting.fetch_sub(1, Ordering::Relaxed);
                    Errno::EAGAIN
                })
            }
            Err(errno) => Err(errno),
        };
        if let Err(errno) = failed {
            let _ = self.listener.fail(id, errno as i32);
        }
    }

    fn handle(&self, call: &Notification) -> nix::Result<Answer> {
        let caller = Caller(call.thread);
        self.close_ended_stashes();
        match call.number {
            libc::SYS_rt_sigaction => return Ok(self.set_handler(caller, call)),
            libc::SYS_ptrace => return Ok(self.make_way_for_debugger(caller, call)),
            // Calls are answered in turn, so by now our copies of the files that were opened before are closed.
            libc::SYS_flock => return Ok(Answer::Resume),
            number if SOCKET_CALLS.contains(&number) => return self.socket_call(caller, call),
            _ => {}
        }
        match decode::operation(call, caller)? {
            None => processes::check(call),
            Some(Operation::Open { at, flags, mode }) => self.open(caller, &at, flags, mode),
            Some(Operation::Inspect { at, follow, what }) => {
                self.inspect(caller, &at, follow, what)
            }
            Some(Operation::Name(change)) => {
                self.change_name(caller, change).map(|()| Answer::Done)
            }
            Some(Operation::Metadata { at, follow, change }) => self
                .change_metadata(caller, &at, follow, change)
                .map(|()| Answer::Done),
        }
    }

    fn report(&self, stop: Violation) {
        let mut reported = lock(&self.reported);
        if reported.len() == MAX_STOPS {
            reported.clear();
        }
        if reported.insert(stop.clone()) {
            report(&Event::Stopped(stop));
        }
    }

    /// Whether it is a package's file with other names. pnpm and uv link those to a store that all the user's projects share.
    fn is_in_shared_store(&self, place: &Place) -> bool {
        place.is(SFlag::S_IFREG)
            && place.found.is_some_and(|found| found.st_nlink > 1)
            && self.walls.paths.is_third_party(&place.path)
    }

    /// Such a file may be replaced, but not changed in place.
    fn require_unshared(&self, place: &Place) -> nix::Result<()> {
        if self.is_in_shared_store(place) {
            self.report(Violation::SharedFile {
                path: shown(&place.path),
            });
            return Err(Errno::EACCES);
        }
        Ok(())
    }

    /// Asks the policy, and reports a refusal.
    fn require(&self, path: &Path, access: Access) -> nix::Result<()> {
        if let Err(why) = self.walls.paths.check(path, access) {
            self.report_refusal(path, access, why);
            return Err(Errno::EACCES);
        }
        Ok(())
    }

    fn report_refusal(&self, path: &Path, access: Access, why: Refusal) {
        let is_on_the_way = access == Access::List
            && self
                .walls
                .paths
                .grants
                .iter()
                .any(|grant| grant.path.starts_with(path));
        let path = shown(path);
        self.report(if is_on_the_way {
            Violation::Above { path }
        } else {
            Violation::Refused { path, access, why }
        });
    }
}

fn shown(path: &Path) -> String {
    ravenclaws_protocol::text::truncate(&path.to_string_lossy(), 1024).into()
}

fn errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
