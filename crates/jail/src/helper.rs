//! The helper process, which builds a jail, starts the program in it, and supervises it.
//!
//! The order of the set-up is part of the jail's security, so all of it is in this file:
//!
//! 1. [`supervise`] prepares the helper, in every mode.
//! 2. [`start_jailed`] applies the restrictions that bind both the helper and the program.
//! 3. [`ProgramRestrictions::apply`] adds those of the program alone, between fork and exec.
//!
//! If any step fails, the program is not executed.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::thread;

use ::landlock::RulesetCreated;
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, dup2_stdin, setsid};
use ravenclaws_sys::files::descriptor_path;
use ravenclaws_sys::{channel, process, seccomp};

use crate::broker::{Broker, ChangeTracker};
use crate::limits::cgroup::{CgroupEntrance, JailCgroup};
use crate::limits::rlimits::{self, ResourceLimit};
use crate::limits::watch::LimitWatch;
use crate::peers::Peers;
use crate::spec::{CommandTraits, HelperEvent, HelperSpec, JailMode, JailRules, ProgramExit};
use crate::supervision::{StartedProgram, Supervision, stop_answering};
use crate::tracer::{Tracer, TracerHandle};
use crate::tree::ProcessTree;
use crate::{filter, landlock};

const COURIER_STACK_BYTES: usize = 128 * 1024;

/// The program's standard streams.
struct ProgramStreams {
    stdin: OwnedFd,
    stdout: OwnedFd,
    stderr: OwnedFd,
}

/// Runs one jail from start to end.
///
/// The descriptors are the control socket, the socket for changes, a file that holds the
/// [`HelperSpec`], and the program's three standard streams. `cgroup` is the one that is delegated
/// to us, if any.
pub(super) fn run(descriptors: [OwnedFd; 6], cgroup: Option<&Path>) -> ExitCode {
    let [control, changes_socket, spec_file, stdin, stdout, stderr] = descriptors;

    // With the control socket as standard input, any thread can report on it.
    if dup2_stdin(control).is_err() {
        return ExitCode::FAILURE;
    }

    let streams = ProgramStreams {
        stdin,
        stdout,
        stderr,
    };
    let ending = match supervise(spec_file, changes_socket, streams, cgroup) {
        Ok(ending) => ending,
        Err(error) => ProgramExit::Failed(error.to_string()),
    };
    stop_answering();
    send_event(&HelperEvent::Ended(ending));
    ExitCode::SUCCESS
}

/// Sends an event to the gateway.
pub(super) fn send_event(event: &HelperEvent) {
    let Ok(bytes) = serde_json::to_vec(event) else {
        return;
    };
    // If the gateway no longer listens, the helper is about to end the jail anyway.
    let _ = channel::send(io::stdin(), &bytes, &[]);
}

/// Names a step of the set-up in its error, if it failed.
fn step<T, E: Display>(name: &str, result: Result<T, E>) -> io::Result<T> {
    result.map_err(|error| io::Error::other(format!("{name} failed: {error}")))
}

/// Starts the program and waits for it. Returns only once no process of the jail is left.
fn supervise(
    spec_file: OwnedFd,
    changes_socket: OwnedFd,
    streams: ProgramStreams,
    cgroup: Option<&Path>,
) -> io::Result<ProgramExit> {
    let spec = read_spec(spec_file)?;

    // In a session of its own, the jail has no controlling terminal to type into. Nor can a signal
    // to the gateway's process group kill the helper and orphan the tree.
    step("leaving the terminal", setsid())?;

    let (tracer, tracer_handle) = Tracer::new();
    let mut tree = step("becoming a subreaper", ProcessTree::new(tracer))?;

    // A cancelled call closes its ends of these pipes. Holding them open here keeps a shell's trap
    // that prints from dying of SIGPIPE before it has cleaned up.
    let _pipe_readers = [
        File::open(descriptor_path(&streams.stdout)),
        File::open(descriptor_path(&streams.stderr)),
    ];

    // Any descriptor that the client left open in this process would be a way out of the jail.
    step(
        "closing inherited files",
        process::close_inherited_on_exec(),
    )?;
    step(
        &format!("entering {}", spec.cwd.display()),
        std::env::set_current_dir(&spec.cwd),
    )?;

    let command = build_command(&spec, streams);
    let needs_shutdown_time = matches!(spec.mode, JailMode::Chained | JailMode::Container);
    let started = match spec.mode {
        JailMode::Jailed(rules) => {
            let changes = ChangeTracker::new(spec.undo, changes_socket);
            start_jailed(
                command,
                *rules,
                spec.command,
                changes,
                tracer_handle,
                cgroup,
            )
        }
        JailMode::Off | JailMode::Chained | JailMode::Container => start_unjailed(command),
    };
    let program = match started {
        Ok(program) => program,
        Err(error) => {
            tree.terminate();
            return Err(error);
        }
    };

    let ending = program.wait(&mut tree, spec.command.is_some());
    stop_answering();
    let was_cut_short = matches!(ending, Ok(None));
    if needs_shutdown_time && was_cut_short {
        tree.request_shutdown(program.pid);
    }
    tree.terminate();
    if let Some(supervision) = program.supervision {
        supervision.limits.finish();
        supervision.broker.finish();
    }
    Ok(ending?.unwrap_or(ProgramExit::Signal(libc::SIGKILL)))
}

fn read_spec(file: OwnedFd) -> io::Result<HelperSpec> {
    let mut file = File::from(file);
    file.rewind()?;

    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(serde_json::from_slice(&bytes)?)
}

#[allow(clippy::disallowed_methods)]
fn build_command(spec: &HelperSpec, streams: ProgramStreams) -> Command {
    let mut command = Command::new(&spec.program);
    command
        .env_clear()
        .envs(&spec.env)
        .stdin(streams.stdin)
        .stdout(streams.stdout)
        .stderr(streams.stderr);
    if let Some((name, arguments)) = spec.words.split_first() {
        command.arg0(name).args(arguments);
    }
    command
}

fn start_unjailed(mut command: Command) -> io::Result<StartedProgram> {
    process::before_exec(&mut command, detach_from_helper)?;
    let pid = spawn(command)?;
    Ok(StartedProgram {
        pid,
        supervision: None,
    })
}

fn start_jailed(
    mut command: Command,
    rules: JailRules,
    traits: Option<CommandTraits>,
    changes: ChangeTracker,
    tracer: TracerHandle,
    delegated_cgroup: Option<&Path>,
) -> io::Result<StartedProgram> {
    // The broker locks this folder to order changes of names among all of the user's jails.
    let name_lock = step("opening the cache folder", File::open(&rules.jails_folder))?;

    // If the cgroup cannot be made, the watch still holds the limits.
    let cgroup = delegated_cgroup.and_then(|it| JailCgroup::create(it, &rules.limits).ok());
    let (cgroup, cgroup_entrance) = cgroup.unzip();
    let watch = LimitWatch::new(&rules, cgroup);

    // The program inherits no_new_privs, the empty capability sets and the outer Landlock layer.
    // They bind the helper too, so the broker can do no more than the grants allow, and keep
    // records for undo and of provenance.
    step("setting no_new_privs", prctl::set_no_new_privs())?;
    // With any capability left, root could read its parent's environment.
    step("dropping capabilities", process::drop_capabilities())?;
    // These two open files, so they come before the outer layer is enforced.
    let inner_layer = step("Landlock", landlock::inner_layer(&rules))?;
    let limits = rlimits::for_program(&rules);
    // Landlock can grant only a folder that exists. Without this one, what needs a record is
    // refused when it comes up, and a program that needs none still runs.
    let _ = rules.provenance.prepare();
    let outer_layer = step(
        "Landlock",
        landlock::outer_layer(&rules, changes.prepare_store()),
    )?;
    step("Landlock", landlock::enforce(outer_layer))?;

    let filter = filter::for_jail(rules.landlock_abi, traits);
    let (from_child, to_helper) = channel::pair()?;
    let mut restrictions = ProgramRestrictions {
        cgroup_entrance,
        limits,
        inner_layer: Some(inner_layer),
        filter,
        to_helper,
    };
    process::before_exec(&mut command, move || restrictions.apply())?;
    let spawned = spawn(command);

    // The child's message comes first, because it says more about a failure than `spawned` does.
    let (message, mut attached) = channel::receive(from_child)?;
    let Some(listener) = attached.pop() else {
        return Err(missing_listener_error(&message, spawned));
    };
    let pid = spawned?;

    // The broker truncates files for the program, so it needs the same limit on their size.
    rlimits::file_size(&rules).apply()?;
    let broker = Broker::spawn(
        seccomp::SeccompListener::new(listener),
        rules,
        name_lock,
        changes,
        tracer,
        Peers {
            is_in_run: traits.is_some(),
        },
    )?;
    Ok(StartedProgram {
        pid,
        supervision: Some(Supervision {
            broker,
            limits: watch,
        }),
    })
}

/// The restrictions that bind the program but not the helper. They are prepared before the fork.
struct ProgramRestrictions {
    cgroup_entrance: Option<CgroupEntrance>,
    limits: [ResourceLimit; 4],
    /// Enforcing the layer consumes it, which leaves `None`.
    inner_layer: Option<RulesetCreated>,
    filter: Vec<libc::sock_filter>,
    /// Carries the filter's listener to the helper, or else the reason that there is none.
    to_helper: OwnedFd,
}

impl ProgramRestrictions {
    /// Runs in the child, between fork and exec.
    fn apply(&mut self) -> io::Result<()> {
        detach_from_helper()?;
        if let Some(entrance) = &mut self.cgroup_entrance {
            entrance.enter()?;
        }
        for limit in &self.limits {
            limit.apply()?;
        }
        if let Some(layer) = self.inner_layer.take() {
            landlock::enforce(layer)?;
        }

        // The filter comes last, because from here on every file operation waits for the broker.
        // So may `sendmsg`. A thread that starts before the filter, and is not under it, therefore
        // sends the listener, and ends before the program begins.
        let (to_courier, installed) = mpsc::channel::<nix::Result<OwnedFd>>();
        let to_helper = &self.to_helper;
        let deliver = move || match installed.recv().unwrap_or(Err(Errno::EPIPE)) {
            Ok(listener) => channel::send(to_helper, b"ready", &[listener.as_fd()]),
            Err(errno) => {
                let _ = channel::send(to_helper, errno.desc().as_bytes(), &[]);
                Err(errno)
            }
        };
        thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(COURIER_STACK_BYTES);
            let courier = builder.spawn_scoped(scope, deliver)?;
            let _ = to_courier.send(seccomp::install_supervised(&self.filter));
            Ok(courier.join().unwrap_or(Err(Errno::EPIPE))?)
        })
    }
}

/// Says why the child sent no seccomp listener, given the message that it sent instead.
fn missing_listener_error(message: &[u8], spawned: io::Result<Pid>) -> io::Error {
    if !message.is_empty() {
        let reason = String::from_utf8_lossy(message);
        return io::Error::other(format!("seccomp failed: {reason}"));
    }
    match spawned {
        Ok(_) => io::Error::other("the program ended before its filter was installed"),
        Err(error) => error,
    }
}

/// Runs in the child, between fork and exec, in every mode.
fn detach_from_helper() -> io::Result<()> {
    // The helper blocks the signals that it waits for, and the program must not inherit that.
    SigSet::empty().thread_set_mask()?;
    // A `kill 0` in the program must not reach the helper.
    setsid()?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    Ok(())
}

/// Starts the program. Consuming `command` closes the helper's copies of the descriptors in it.
fn spawn(mut command: Command) -> io::Result<Pid> {
    let name = format!("starting {}", command.get_program().display());
    let child = step(&name, command.spawn())?;
    Ok(Pid::from_raw(child.id() as i32))
}
