//! What the helper's main thread does while the program runs.
//!
//! It starts the watch on the limits, and answers the run's other jails. If a command ends and leaves
//! processes, it tells the gateway so, and stays with them until the gateway closes its socket.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::Pid;
use ravenclaws_sys::channel;

use crate::broker::Broker;
use crate::helper::send_event;
use crate::limits::watch::LimitWatch;
use crate::spec::{HelperEvent, LeftProcess, ProgramExit};
use crate::stat::ProcessStat;
use crate::tree::{ProcessTree, Wakeup, descendants};

/// How long a command's last processes may take to end by themselves, as a `>(...)` does.
const SETTLING_TIME: Duration = Duration::from_millis(200);
const MAX_NAMED_PROCESSES: usize = 5;

pub struct StartedProgram {
    pub pid: Pid,
    /// Present if the program is jailed.
    pub supervision: Option<Supervision>,
}

/// What watches over a jailed program while it runs.
pub struct Supervision {
    pub broker: Arc<Broker>,
    pub limits: Arc<LimitWatch>,
}

impl StartedProgram {
    /// Returns how the program ended, or `None` if the jail is to be ended before it has. If
    /// `may_leave_processes`, this waits for those too.
    pub fn wait(
        &self,
        tree: &mut ProcessTree,
        may_leave_processes: bool,
    ) -> io::Result<Option<ProgramExit>> {
        let supervision = self.supervision.as_ref();
        let mut first_look = supervision.map(|it| Instant::now() + it.limits.first_delay());
        let mut settled_at = None;
        let mut exit = None;
        loop {
            let program = exit.is_none().then_some(self.pid);
            let deadline = first_look.into_iter().chain(settled_at).min();
            match tree.wait(program, deadline)? {
                Wakeup::Exited(status) if may_leave_processes => {
                    exit = Some(status);
                    settled_at = Some(Instant::now() + SETTLING_TIME);
                }
                Wakeup::Exited(status) => return Ok(Some(status)),
                Wakeup::Empty | Wakeup::Stop => return Ok(exit),
                Wakeup::Request(message, attached) => {
                    if let Some(supervision) = supervision {
                        supervision.broker.answer_peer(&message, attached);
                    }
                }
                Wakeup::Deadline if deadline == first_look => {
                    first_look = None;
                    if let Some(supervision) = supervision {
                        supervision.limits.start()?;
                    }
                }
                Wakeup::Deadline => {
                    settled_at = None;
                    if let Some(exit) = &exit {
                        self.outlast_call(exit.clone())?;
                    }
                }
            }
        }
    }

    fn outlast_call(&self, exit: ProgramExit) -> io::Result<()> {
        let Some(supervision) = &self.supervision else {
            report_left_processes(exit);
            return Ok(());
        };
        supervision.limits.outlast_call();
        // The broker may be waiting for the tracer, which is this thread.
        let broker = Arc::clone(&supervision.broker);
        std::thread::Builder::new().spawn(move || {
            broker.outlast_call();
            report_left_processes(exit);
        })?;
        Ok(())
    }
}

fn report_left_processes(exit: ProgramExit) {
    let stats = descendants().into_iter().filter_map(ProcessStat::read);
    let left = stats.take(MAX_NAMED_PROCESSES).map(|stat| LeftProcess {
        id: stat.id.as_raw(),
        name: stat.name,
    });
    send_event(&HelperEvent::Outlasting {
        exit,
        processes: left.collect(),
    });
}

/// Drops the requests of other jails, so that they need not wait for this one's end. A socket that is
/// closed with messages unread would also make the gateway lose ours.
pub fn stop_answering() {
    let control = io::stdin();
    let _ = shutdown(control.as_raw_fd(), Shutdown::Read);
    while channel::receive(&control).is_ok_and(|(message, _)| !message.is_empty()) {}
}
