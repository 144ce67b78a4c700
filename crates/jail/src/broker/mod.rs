//! The broker: a thread of the helper that does the jailed program's file operations for it.
//!
//! Landlock can grant a directory, but cannot leave out `.env` or `.git/hooks` inside it. So the
//! seccomp filter sends every system call that names a file here. For each one, the broker:
//!
//! 1. copies the arguments out of the caller's memory ([`decode`]);
//! 2. resolves the path itself, and holds a descriptor on what it found ([`resolve`]);
//! 3. asks the policy's own [`PathRules`](ravenclaws_policy::paths::PathRules) ([`policy`]);
//! 4. keeps what a change would destroy ([`changes`]);
//! 5. acts through that descriptor ([`open`], [`names`], [`metadata`], [`inspect`]).
//!
//! The broker never lets the kernel continue with a path that the program could still change. The
//! outer Landlock layer binds the broker too.

mod ancestors;
mod answers;
mod bound_socket;
mod caller;
mod changes;
mod control_messages;
mod decode;
mod failures;
mod fifos;
mod fixtures;
mod git;
mod guarded;
mod hidden;
mod inspect;
mod listeners;
mod metadata;
mod name_lock;
mod names;
mod open;
mod operation;
mod pnpm;
mod policy;
mod process_links;
mod processes;
mod proxy;
mod resolve;
mod response;
mod segments;
mod sending;
mod settings;
mod shared_temp;
mod signals;
mod sockets;
mod stand_in;
mod terminals;
mod udp;
mod unix_sockets;

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use nix::errno::Errno;
use ravenclaws_protocol::lock;
use ravenclaws_sys::seccomp::{SeccompListener, SeccompNotification};
use ravenclaws_undo::Change;

use self::caller::CallingThread;
pub use self::changes::ChangeTracker;
pub use self::decode::FILE_CALLS;
use self::failures::RefusedProcesses;
use self::fifos::Fifos;
pub use self::git::JAIL_VARIABLE;
use self::git::{Journals, RepositoryGuard, TrackedSecrets};
use self::guarded::GuardedWrites;
use self::hidden::HiddenFiles;
use self::listeners::TcpListeners;
pub use self::listeners::connect_to_peer;
use self::name_lock::NameLock;
use self::operation::FileOperation;
use self::pnpm::PnpmManifests;
use self::policy::JailPolicy;
pub use self::process_links::LINK_CALLS;
pub use self::processes::{PRIORITY_CALLS, SIGNAL_CALLS, TUNING_CALLS};
use self::response::{BlockingWork, SyscallResponse};
pub use self::segments::SEGMENT_CALLS;
use self::segments::Segments;
use self::sending::SEND_CALLS;
use self::settings::SettingsFiles;
pub use self::sockets::SOCKET_CALLS;
use self::terminals::Terminals;
use self::udp::UdpSockets;
pub use self::udp::{REFUSED_OPTIONS, SHARING_OPTIONS};
use self::unix_sockets::UnixSockets;
use crate::peers::Peers;
use crate::spec::JailRules;
use crate::tracer::{ERESTARTNOHAND, ERESTARTNOINTR, TracerHandle};

/// How many calls may block at once, each on a thread of its own.
const MAX_BLOCKED_CALLS: usize = 256;

/// Answers the seccomp notifications of one jail.
///
/// Each field owns one part of the state. The broker's own methods are the handlers of system
/// calls, which bring those parts together.
pub struct Broker {
    listener: SeccompListener,
    tracer: TracerHandle,
    blocked_calls: AtomicUsize,
    /// Held while a call is handled, so that the work on closed files falls between two calls.
    turn: Mutex<()>,
    policy: JailPolicy,
    refused: RefusedProcesses,
    name_lock: NameLock,
    changes: ChangeTracker,

    hidden_files: HiddenFiles,
    settings: SettingsFiles,
    pnpm: PnpmManifests,
    fifos: Fifos,
    terminals: Terminals,
    segments: Segments,

    peers: Peers,
    /// Whether a process has ever shared its descriptors with one that is not its own thread.
    shares_descriptors: AtomicBool,
    tcp_listeners: TcpListeners,
    udp_sockets: UdpSockets,
    unix_sockets: UnixSockets,

    repositories: RepositoryGuard,
    tracked_secrets: TrackedSecrets,
    journals: Journals,
    guarded: GuardedWrites,
}

impl Broker {
    /// Starts the thread that answers `listener`.
    ///
    /// All of this user's jails must open the same file as `lock_file`. They lock it to take turns
    /// at changing names.
    pub fn spawn(
        listener: SeccompListener,
        rules: JailRules,
        lock_file: File,
        changes: ChangeTracker,
        tracer: TracerHandle,
        peers: Peers,
    ) -> io::Result<Arc<Self>> {
        let broker = Arc::new(Self {
            listener,
            tracer,
            blocked_calls: AtomicUsize::new(0),
            turn: Mutex::default(),
            policy: JailPolicy::new(rules),
            refused: RefusedProcesses::default(),
            name_lock: NameLock::new(lock_file),
            changes,
            hidden_files: HiddenFiles::default(),
            settings: SettingsFiles::default(),
            pnpm: PnpmManifests::default(),
            fifos: Fifos::default(),
            terminals: Terminals::default(),
            segments: Segments::default(),
            peers,
            shares_descriptors: AtomicBool::new(false),
            tcp_listeners: TcpListeners::default(),
            udp_sockets: UdpSockets::default(),
            unix_sockets: UnixSockets::default(),
            repositories: RepositoryGuard::default(),
            tracked_secrets: TrackedSecrets::default(),
            journals: Journals::default(),
            guarded: GuardedWrites::default(),
        });

        let server = Arc::clone(&broker);
        thread::Builder::new().spawn(move || server.serve())?;
        if broker.changes.follows_files() {
            let watcher = Arc::clone(&broker);
            thread::Builder::new().spawn(move || watcher.changes.watch())?;
        }
        Ok(broker)
    }

    /// Reports what the command has done. Call this once it has ended, if it has left processes.
    pub fn outlast_call(self: &Arc<Self>) {
        let _turn = lock(&self.turn);
        self.policy.outlast_call();
        self.finish_guarded_writes();
        self.refused.report_ended();
        self.commit_ended_stashes();
        self.finish_closed_settings();
        self.save_closed_pointers();
        self.repositories.made.record_all(&self.policy.rules);
        self.start_ticker_if_needed();
        self.tcp_listeners.report_private_ports(&self.policy);
        self.changes.outlast_call();
    }

    /// Cleans up after git, and reports the changes. Call this once every process of the jail has ended.
    pub fn finish(&self) {
        {
            let _turn = lock(&self.turn);
            self.finish_guarded_writes();
        }
        self.save_closed_pointers();
        self.commit_all_journals();
        self.finish_settings();
        self.pnpm.mend_all(&self.policy);
        self.repositories
            .todos
            .disarm_all(&self.policy, &self.changes);
        self.repositories.commits.finish();
        self.udp_sockets.finish();
        self.segments.finish();
        self.refused.report_ended();
        self.repositories.made.record_all(&self.policy.rules);
        self.changes.finish();
    }

    /// If this ever returns, the listener closes and every brokered call fails.
    fn serve(self: Arc<Self>) {
        loop {
            match self.listener.receive() {
                Ok(call) => {
                    let result = self.handle(&call);
                    self.refused.note(&call, &result);
                    self.respond(call.id, result);
                    self.start_ticker_if_needed();
                    self.watch_udp_if_needed();
                }
                // The caller was interrupted or killed before its call was received.
                Err(Errno::ENOENT | Errno::EINTR) if !self.listener.has_hung_up() => {}
                Err(_) => return,
            }
        }
    }

    fn handle(&self, call: &SeccompNotification) -> nix::Result<SyscallResponse> {
        let caller = CallingThread::new(call.thread);
        let _turn = lock(&self.turn);
        self.settle_ended_checkouts();
        self.check_closed_rewrites();
        self.commit_ended_stashes();
        self.save_closed_drafts();
        self.pnpm.mend_closed(&self.policy);
        self.save_closed_pointers();

        match call.number {
            libc::SYS_set_tid_address => {
                shared_temp::stop_foreign_program(&self.policy, caller);
                self.changes.note_program(caller);
                Ok(SyscallResponse::Continue)
            }
            libc::SYS_rt_sigaction => {
                // A Go program has no C library. Its runtime handles this signal from the start.
                if call.args[0] == libc::SIGURG as u64 {
                    shared_temp::stop_foreign_program(&self.policy, caller);
                    self.changes.note_program(caller);
                }
                Ok(signals::on_sigaction(
                    &self.tracer,
                    &self.policy,
                    caller,
                    call,
                ))
            }
            libc::SYS_ptrace => Ok(signals::on_ptrace(&self.tracer, caller, call)),
            // Calls are answered in order, so by this time the broker has closed its copies of the
            // files that were opened earlier, and holds none of their locks.
            libc::SYS_flock => Ok(SyscallResponse::Continue),
            libc::SYS_kill | libc::SYS_pidfd_send_signal => {
                processes::send_signal(self, caller, call)
            }
            libc::SYS_setsockopt => udp::set_socket_option(caller, call),
            libc::SYS_clone => {
                self.shares_descriptors.store(true, Ordering::Relaxed);
                Ok(SyscallResponse::Continue)
            }
            number if SEND_CALLS.contains(&number) => self.handle_send(caller, call),
            number if SEGMENT_CALLS.contains(&number) => {
                self.segments.handle(&self.policy.rules.limits, call)
            }
            number if LINK_CALLS.contains(&number) => {
                process_links::handle(self.peers, caller, call)
            }
            number if SOCKET_CALLS.contains(&number) => self.handle_socket_call(caller, call),
            _ => match decode::file_operation(call, caller)? {
                Some(operation) => self.perform(caller, operation),
                None => processes::check_target(call),
            },
        }
    }

    fn perform(
        &self,
        caller: CallingThread,
        operation: FileOperation,
    ) -> nix::Result<SyscallResponse> {
        if self.settle_before(caller, &operation)? {
            return Ok(SyscallResponse::Success);
        }
        match operation {
            FileOperation::Open { at, flags, mode } => self.open(caller, &at, flags, mode),
            FileOperation::Inspect {
                at,
                final_link,
                inspection,
            } => self.inspect(caller, &at, final_link, inspection),
            FileOperation::Name(change) => {
                self.change_name(caller, change)?;
                Ok(SyscallResponse::Success)
            }
            FileOperation::Metadata {
                at,
                final_link,
                change,
            } => {
                self.change_metadata(caller, &at, final_link, change)?;
                Ok(SyscallResponse::Success)
            }
        }
    }

    /// Calls `carry_out` once what `change` would destroy is kept for undo.
    fn keep_and<T>(
        &self,
        caller: CallingThread,
        change: Change<'_>,
        carry_out: impl FnOnce() -> nix::Result<T>,
    ) -> nix::Result<T> {
        self.changes.record(&self.policy, caller, change, || {
            shared_temp::track(&self.policy.rules, change, carry_out)
        })
    }

    /// Ends the call `id`. If the response cannot be delivered, the call fails with that error.
    fn respond(self: &Arc<Self>, id: u64, result: nix::Result<SyscallResponse>) {
        let delivered = result.and_then(|response| self.deliver(id, response));
        if let Err(errno) = delivered {
            let _ = self.listener.fail(id, errno as i32);
        }
    }

    fn deliver(self: &Arc<Self>, id: u64, response: SyscallResponse) -> nix::Result<()> {
        match response {
            SyscallResponse::Success => self.listener.finish(id, 0),
            SyscallResponse::Value(value) => self.listener.finish(id, value),
            SyscallResponse::SharedFile {
                file,
                close_on_exec,
            } => self
                .listener
                .finish_with_shared_file(id, file.as_fd(), close_on_exec),
            SyscallResponse::ExclusiveFile {
                file,
                close_on_exec,
            } => self
                .listener
                .finish_with_moved_file(id, file, close_on_exec),
            SyscallResponse::Restart => self.listener.fail(id, ERESTARTNOINTR),
            SyscallResponse::Interrupted => self.listener.fail(id, ERESTARTNOHAND),
            SyscallResponse::Continue => self.listener.resume(id),
            SyscallResponse::Blocking(work) => self.spawn_blocking(id, work),
        }
    }

    /// Runs `work` on a new thread, which then responds to the call `id`.
    fn spawn_blocking(self: &Arc<Self>, id: u64, work: BlockingWork) -> nix::Result<()> {
        if self.blocked_calls.load(Ordering::Relaxed) >= MAX_BLOCKED_CALLS {
            return Err(Errno::EAGAIN);
        }

        let broker = Arc::clone(self);
        self.blocked_calls.fetch_add(1, Ordering::Relaxed);
        let spawned = thread::Builder::new().spawn(move || {
            broker.respond(id, work(&broker, id));
            broker.blocked_calls.fetch_sub(1, Ordering::Relaxed);
        });
        if spawned.is_err() {
            self.blocked_calls.fetch_sub(1, Ordering::Relaxed);
            return Err(Errno::EAGAIN);
        }
        Ok(())
    }
}

/// The error number to give the caller for `error`.
fn to_errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
