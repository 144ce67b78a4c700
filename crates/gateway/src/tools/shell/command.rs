//! Starts a command in its jail and waits for its end. A command never outlives its timeout, nor
//! the value that stands for it.

use std::sync::Arc;
use std::time::Duration;

use ravenclaws_audit::{Recorder, TicketRef};
use ravenclaws_jail::{ProgramExit, unavailable};
use ravenclaws_protocol::{Decision, Limits};

use super::output::{CommandOutput, StandardStream};
use super::screening::OutputScreening;
use crate::jail::{Jail, JailOutputs, ProgramSpec, Violations};

#[derive(Clone, PartialEq)]
pub(super) enum CommandState {
    Running,
    /// The command ended by itself.
    Ended(ProgramExit),
    /// The command was killed after running for this long.
    TimedOut(Duration),
    /// The command was killed on request.
    Stopped,
}

pub(super) struct RunningCommand {
    jail: Jail,
    pipes: JailOutputs,
    output: Arc<CommandOutput>,
    /// For how long in all its requests may wait for a person, beyond its timeout.
    max_waiting: Duration,
}

impl RunningCommand {
    pub(super) fn start(
        ticket: TicketRef<'_, ProgramSpec>,
        screening: &OutputScreening,
        limits: &Limits,
    ) -> Result<Self, Decision> {
        let violations = Violations::default();
        let (jail, pipes) = Jail::start_without_input(ticket, &violations)
            .map_err(|error| unavailable(&format!("its helper did not start: {error}")))?;

        let recorder = Recorder::clone(&ticket);
        let output = CommandOutput::new(violations, recorder, screening, limits);
        Ok(Self {
            jail,
            pipes,
            output: Arc::new(output),
            max_waiting: limits.approval_timeout(),
        })
    }

    /// The buffer that [`Self::wait`] fills. It can be read while the command runs, and afterwards.
    pub(super) fn output(&self) -> Arc<CommandOutput> {
        self.output.clone()
    }

    /// Collects the command's output until it ends, its time is up, or `stop` is ready.
    pub(super) async fn wait(
        self,
        timeout: Duration,
        stop: impl Future<Output = ()>,
    ) -> CommandState {
        let Self {
            mut jail,
            pipes,
            output,
            max_waiting,
        } = self;

        let mut has_timed_out = false;
        let time_is_up = jail.time_limit(timeout, max_waiting);
        let stop_or_timeout = async {
            tokio::select! {
                biased;
                () = stop => {}
                () = time_is_up => has_timed_out = true,
            }
        };
        let (exit, (), ()) = tokio::join!(
            jail.wait_unless(stop_or_timeout),
            output.capture(pipes.output, StandardStream::Stdout),
            output.capture(pipes.errors, StandardStream::Stderr),
        );

        output.set_changes_note(jail.take_changes_note());

        match exit {
            Some(exit) => CommandState::Ended(exit),
            None if has_timed_out => CommandState::TimedOut(timeout),
            None => CommandState::Stopped,
        }
    }
}
