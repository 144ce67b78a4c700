//! Runs the user's credential helpers and `ssh` for the proxy, outside any jail.
//!
//! Each start is decided and recorded like a server's. What a helper prints goes to the proxy alone,
//! and so does not appear even in the message about its failure.

use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ravenclaws_audit::Ticket;
use ravenclaws_jail::ProgramExit;
use tokio::io::{self, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::Launcher;
use crate::egress::{CredentialHelper, SshSession, UserPrograms};
use crate::jail::{Jail, JailStreams, ProgramSpec, Violations, read_capped};
use crate::plan::LaunchPlan;

/// A helper may have to wait for a person to unlock a keyring.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HELPER_BYTES: usize = 64 * 1024;
const MAX_SSH_ERROR_BYTES: usize = 2048;

/// The user's programs, as one call or launch may have them started.
pub(super) struct UserProgramRunner {
    pub launcher: Launcher,
}

impl fmt::Debug for UserProgramRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the user's programs")
    }
}

impl UserProgramRunner {
    async fn start(
        &self,
        launch: LaunchPlan,
    ) -> Result<(Ticket<ProgramSpec>, Jail, JailStreams), String> {
        let admitted = self.launcher.user_program(launch).await;
        let ticket = admitted.map_err(|error| error.to_string())?;
        let (process, streams) = Jail::start(ticket.by_ref(), &Violations::default())
            .map_err(|error| format!("it did not start: {error}"))?;
        Ok((ticket, process, streams))
    }

    async fn helper_output(&self, helper: &CredentialHelper) -> Result<String, String> {
        let launch = self.launcher.planner.helper_launch(helper);
        let (ticket, mut process, streams) = self.start(launch).await?;

        let question = match helper {
            CredentialHelper::Git(url) => format!("capability[]=authtype\nurl={url}\n\n"),
            CredentialHelper::Command(_) => String::new(),
        };
        // The future owns the helper's input, so that it is closed once the question is written.
        let mut input = streams.input;
        let write = async move { input.write_all(question.as_bytes()).await };
        let (exit, _, output, _) = tokio::join!(
            process.wait_unless(sleep(HELPER_TIMEOUT)),
            write,
            read_capped(streams.output, MAX_HELPER_BYTES),
            read_capped(streams.errors, 0),
        );

        let ending = match &exit {
            Some(exit) => exit.to_string(),
            None => format!("it did not end in {} s", HELPER_TIMEOUT.as_secs()),
        };
        ticket.exited(&ending);
        if exit != Some(ProgramExit::Code(0)) {
            return Err(ending);
        }
        if output.len() > MAX_HELPER_BYTES {
            return Err(format!("it printed more than {MAX_HELPER_BYTES} bytes"));
        }
        let output = String::from_utf8(output).map_err(|_| "what it printed is not text")?;
        if let CredentialHelper::Command(_) = helper {
            self.launcher.planner.secrets.add_known(output.trim());
        }
        Ok(output)
    }

    async fn relay_ssh(
        &self,
        session: &SshSession,
        git: BufReader<TcpStream>,
    ) -> Result<(), String> {
        let launch = self.launcher.planner.ssh_launch(session);
        let (ticket, mut process, streams) = self.start(launch).await?;
        let JailStreams {
            mut input,
            mut output,
            errors,
        } = streams;

        let (mut from_git, mut to_git) = io::split(git);
        let outbound = async {
            let _ = io::copy(&mut from_git, &mut input).await;
            drop(input);
            std::future::pending().await
        };
        let inbound = async {
            let _ = io::copy(&mut output, &mut to_git).await;
            drop(output);
        };
        let until_ssh_ends = async {
            let errors = read_capped(errors, MAX_SSH_ERROR_BYTES);
            tokio::join!(process.wait(), errors, inbound)
        };
        let (exit, errors, ()) = tokio::select! {
            ended = until_ssh_ends => ended,
            ended = outbound => ended,
        };

        ticket.exited(&exit.to_string());
        if exit == ProgramExit::Code(0) {
            return Ok(());
        }
        Err(format!(
            "{exit}: {}",
            String::from_utf8_lossy(&errors).trim()
        ))
    }
}

impl UserPrograms for UserProgramRunner {
    fn run_helper<'a>(
        &'a self,
        helper: &'a CredentialHelper,
    ) -> BoxFuture<'a, Result<String, String>> {
        self.helper_output(helper).boxed()
    }

    fn run_ssh<'a>(
        &'a self,
        session: &'a SshSession,
        git: BufReader<TcpStream>,
    ) -> BoxFuture<'a, Result<(), String>> {
        self.relay_ssh(session, git).boxed()
    }
}
