//! The executors of `shell` and `job`.
//!
//! A command starts only in the jail that its ticket describes. Its reply holds its output, within
//! the limit, and explains what the jail refused.

mod command;
mod jobs;
mod notes;
mod operands;
mod output;
mod screening;

use std::future::ready;
use std::time::{Duration, Instant};

use ravenclaws_audit::TicketRef;
use ravenclaws_protocol::{Decision, Peer, Reply};
use serde_json::json;

use self::command::{CommandState, RunningCommand};
pub use self::jobs::Jobs;
pub use self::operands::ShellOperands;
use self::output::{CommandOutput, list_of};
pub use self::screening::OutputScreening;
use super::{ToolAction, ToolContext, unplanned};
use crate::jail::ProgramSpec;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// Executes a call of `shell`.
pub(super) async fn run_command(
    ticket: TicketRef<'_, ToolAction>,
    context: &ToolContext<'_>,
) -> Reply {
    let ToolAction::Shell {
        timeout,
        background,
        operands,
        screening,
        ..
    } = ticket.action()
    else {
        return unplanned();
    };
    let Some(program) = ticket.part(ToolAction::program) else {
        return unplanned();
    };

    if *background {
        let start = context.jobs.start(
            program,
            screening,
            context.principal,
            *timeout,
            context.limits,
        );
        return reply_or_denial(start.await, context);
    }

    let snapshot = operands.snapshot(&context.seen);
    let reply = reply_or_denial(
        run_in_foreground(program, screening, *timeout, context).await,
        context,
    );
    snapshot.update_seen_files(&context.seen, &reply);
    reply
}

/// Executes a call of `job`.
pub(super) async fn run_job_tool(
    ticket: TicketRef<'_, ToolAction>,
    context: &ToolContext<'_>,
) -> Reply {
    let ToolAction::Job(arguments) = ticket.action() else {
        return unplanned();
    };
    let read = context
        .jobs
        .read_or_stop(arguments, context.principal, context.limits);
    reply_or_denial(read.await, context)
}

fn reply_or_denial(outcome: Result<Reply, Decision>, context: &ToolContext<'_>) -> Reply {
    outcome.unwrap_or_else(|denial| Reply::denial(&context.advice.complete_decision(denial)))
}

async fn run_in_foreground(
    program: TicketRef<'_, ProgramSpec>,
    screening: &OutputScreening,
    timeout: Duration,
    context: &ToolContext<'_>,
) -> Result<Reply, Decision> {
    let mut command = RunningCommand::start(program, screening, context.limits)?;
    let output = command.output();

    // Reporting progress never ends, so as the signal to stop it never fires. It is polled for
    // exactly as long as the command runs.
    let progress = report_progress(context.peer, &output, Instant::now());
    let state = command.wait(timeout, progress).await;
    let CommandState::Outlasted(exit, processes) = &state else {
        return output.take_reply(&state, None);
    };

    if let Err(denial) = context.jobs.check_room(context.limits) {
        let denial = context.advice.complete_decision(denial);
        command.wait(timeout, ready(())).await;
        output.add_note(&format!(
            "What it left running was ended, because {}: {}. Fix: {}.",
            denial.reason,
            list_of(processes),
            denial.fix.unwrap_or_default()
        ));
        return output.take_reply(&CommandState::Ended(exit.clone()), None);
    }
    let id = context.jobs.adopt(command, context.principal);
    output.take_reply(&state, Some(id))
}

/// Sends the command's last line at intervals, if the client asked for progress. Never returns.
async fn report_progress(peer: Option<&Peer>, output: &CommandOutput, started_at: Instant) {
    let Some(peer) = peer.filter(|peer| peer.wants_progress) else {
        return std::future::pending().await;
    };
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let progress = json!({
            "progress": started_at.elapsed().as_secs_f64(),
            "message": output.last_line(),
        });
        peer.notify_progress(&progress.into());
    }
}
