//! The helper process: builds the jail in one visible order, starts the program, and supervises it.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, setsid};
use ravenclaws_sys::files::by_descriptor;
use ravenclaws_sys::{channel, process, seccomp};

use super::broker::Broker;
use super::spec::{Ending, Event, JailRules, Mode, Spec};
use super::tracer::{Tracer, TracerHandle};
use super::tree::Tree;
use super::{filter, landlock};

/// Takes the control socket, a file that holds the [`Spec`], and the program's three streams.
pub(super) fn run([control, message, input, output, errors]: [OwnedFd; 5]) -> ExitCode {
    // Any thread can then report, on standard input.
    if nix::unistd::dup2_stdin(control).is_err() {
        return ExitCode::FAILURE;
    }
    let ending = supervise(message, [input, output, errors])
        .unwrap_or_else(|error| Ending::Failed(error.to_string()));
    report(&Event::Ended(ending));
    ExitCode::SUCCESS
}

pub(super) fn report(event: &Event) {
    // If nobody listens, the supervisor is about to end the jail anyway.
    let _ = serde_json::to_vec(event).map(|bytes| channel::send(io::stdin(), &bytes, &[]));
}

fn step<T, E: std::fmt::Display>(name: &str, result: Result<T, E>) -> io::Result<T> {
    result.map_err(|error| io::Error::other(format!("{name} failed: {error}")))
}

#[allow(clippy::disallowed_methods)]
fn supervise(message: OwnedFd, [input, output, errors]: [OwnedFd; 3]) -> io::Result<Ending> {
    let spec = read_spec(message)?;
    // No controlling terminal to type into, and no signal to our parent's group can orphan the tree.
    step("leaving the terminal", setsid())?;
    let (tracer, tracer_handle) = Tracer::new();
    let mut tree = step("becoming a subreaper", Tree::new(tracer))?;
    // A cancelled call closes its ends of these pipes. A trap that prints must not die of that before it has cleaned up.
    let _readers = [&output, &errors].map(|pipe| File::open(by_descriptor(pipe)));
    // Whatever the client left open in us would be a way out.
    step(
        "closing inherited files",
        process::close_inherited_on_exec(),
    )?;
    step(
        &format!("entering {}", spec.cwd.display()),
        std::env::set_current_dir(&spec.cwd),
    )?;

    let mut command = Command::new(&spec.program);
    command
        .env_clear()
        .envs(&spec.env)
        .stdin(input)
        .stdout(output)
        .stderr(errors);
    if let Some((name, arguments)) = spec.words.split_first() {
        command.arg0(name).args(arguments);
    }
    let shuts_down = matches!(spec.mode, Mode::Chained | Mode::Container);
    let started = match spec.mode {
        Mode::Jailed(walls) => start_jailed(command, *walls, tracer_handle),
        Mode::Off | Mode::Chained | Mode::Container => start_unjailed(command),
    };
    let Started { program, broker } = started.inspect_err(|_| tree.end())?;
    let ending = tree.wait(program);
    if shuts_down && matches!(ending, Ok(None)) {
        tree.ask_to_end(program);
    }
    tree.end();
    if let Some(broker) = broker {
        broker.finish();
    }
    Ok(ending?.unwrap_or(Ending::Signal(libc::SIGKILL)))
}

struct Started {
    program: Pid,
    broker: Option<Arc<Broker>>,
}

fn start_unjailed(mut command: Command) -> io::Result<Started> {
    process::before_exec(&mut command, detach)?;
    Ok(Started {
        program: start(command)?,
        broker: None,
    })
}

fn read_spec(message: OwnedFd) -> io::Result<Spec> {
    let (mut message, mut bytes) = (File::from(message), Vec::new());
    message
        .rewind()
        .and_then(|()| message.read_to_end(&mut bytes))?;
    Ok(serde_json::from_slice(&bytes)?)
}

fn start(mut command: Command) -> io::Result<Pid> {
    let name = format!("starting {}", command.get_program().display());
    step(&name, command.spawn()).map(|child| Pid::from_raw(child.id() as i32))
}

/// In the child, for every mode.
fn detach() -> io::Result<()> {
    SigSet::empty().thread_set_mask()?;
    // `kill 0` must not reach the supervisor.
    setsid()?;
    Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
}

fn start_jailed(
    mut command: Command,
    walls: JailRules,
    tracer: TracerHandle,
) -> io::Result<Started> {
    let turns = step("opening the cache folder", File::open(&walls.all_jails))?;
    // The program inherits these three. They bind the helper too, so the broker can do no more than the grants allow.
    step("setting no_new_privs", prctl::set_no_new_privs())?;
    // With any capability left, root could read its parent's environment.
    step("dropping capabilities", process::drop_capabilities())?;
    let mut inner = Some(step("Landlock", landlock::inner(&walls))?);
    let limits = limits(&walls);
    step(
        "Landlock",
        landlock::outer(&walls).and_then(landlock::enforce),
    )?;

    let program = filter::program(walls.landlock_abi);
    let (near_end, far_end) = channel::pair()?;
    process::before_exec(&mut command, move || {
        detach()?;
        limits
            .iter()
            .try_for_each(|(resource, most)| lower(*resource, *most))?;
        inner.take().map_or(Ok(()), landlock::enforce)?;
        // Last, since from here on every file operation waits for the broker.
        let listener = seccomp::install(&program)
            .inspect_err(|errno| _ = channel::send(&far_end, errno.desc().as_bytes(), &[]))?;
        Ok(channel::send(&far_end, b"ready", &[listener.as_fd()])?)
    })?;
    let started = start(command);
    let (message, mut attached) = channel::receive(near_end)?;
    match attached.pop() {
        Some(listener) => {
            let program = started?;
            // The broker truncates files for the program.
            lower(Resource::RLIMIT_FSIZE, walls.limits.file_mb << 20)?;
            let broker = Broker::spawn(seccomp::Listener::new(listener), walls, turns, tracer)?;
            Ok(Started {
                program,
                broker: Some(broker),
            })
        }
        None if message.is_empty() => started.and(Err(io::Error::other(
            "the program ended before its filter was installed",
        ))),
        None => Err(io::Error::other(format!(
            "seccomp failed: {}",
            String::from_utf8_lossy(&message)
        ))),
    }
}

fn limits(
    JailRules {
        limits, is_lasting, ..
    }: &JailRules,
) -> Vec<(Resource, u64)> {
    // The kernel counts all of a user's threads against this limit, so allow for every one now running.
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let running = load
        .split(['/', ' '])
        .nth(4)
        .and_then(|count| count.parse().ok())
        .unwrap_or(0);
    vec![
        // Not RLIMIT_AS: node reserves far more address space than it uses.
        (Resource::RLIMIT_DATA, limits.memory_mb << 20),
        (Resource::RLIMIT_FSIZE, limits.file_mb << 20),
        (Resource::RLIMIT_NOFILE, limits.open_files),
        (Resource::RLIMIT_NPROC, limits.processes + running),
        (
            Resource::RLIMIT_CPU,
            if *is_lasting {
                u64::MAX
            } else {
                limits.cpu_secs
            },
        ),
        (Resource::RLIMIT_CORE, 0),
    ]
}

fn lower(resource: Resource, most: u64) -> nix::Result<()> {
    // At the soft limit on processor time, the kernel sends a signal that tells the cause.
    let (ceiling, grace) = (
        getrlimit(resource)?.1,
        u64::from(resource == Resource::RLIMIT_CPU),
    );
    setrlimit(
        resource,
        most.min(ceiling),
        most.saturating_add(grace).min(ceiling),
    )
}
