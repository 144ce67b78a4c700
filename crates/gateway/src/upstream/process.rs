//! A server that we start, in its jail, and speak to on its standard streams.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ravenclaws_audit::{Recorder, Ticket};
use ravenclaws_config::HandshakeMethod;
use ravenclaws_jail::{ProgramExit, ViolationSeverity};
use ravenclaws_protocol::lock;
use ravenclaws_protocol::wire::Frame;
use serde_json::json;
use tokio::io::AsyncRead;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::connection::{Connection, Link, Lost};
use super::noise::Noise;
use super::{Answerer, Ended, Next, Upstream};
use crate::jail::{Jail, Outputs, Spec, Streams};
use crate::transport::{Line, Lines, Outbox};

/// How long a server may take to exit once its input is closed.
const EXIT_GRACE: Duration = Duration::from_millis(500);
const STDERR_LINE_BYTES: usize = 64 * 1024;
/// As much of an unreadable line as shows what it was meant to be.
const OPENING_BYTES: usize = 128;
/// An older server may hang on `server/discover`. After this, it is started again without.
const PROBE_LIMIT: Duration = Duration::from_secs(90);

impl Upstream {
    /// `why` a process ended, with the last that it printed and what its jail stopped.
    fn account(&self, ticket: &Recorder, why: &str) -> String {
        let stopped = self
            .stops
            .report(ticket, &self.section, ViolationSeverity::Routine);
        self.noise
            .last()
            .iter()
            .chain(&stopped)
            .fold(self.noise.screened(why), |text, line| {
                format!("{text}\n  {line}")
            })
    }

    /// Runs the installer of this server's package to its end.
    pub async fn install(
        &self,
        ticket: &Ticket<Spec>,
        stop: impl Future<Output = String>,
    ) -> Result<(), String> {
        self.noise.forget();
        let started = Jail::start_without_input(ticket.by_ref(), &self.stops);
        let (mut jail, Outputs { output, errors }) =
            started.map_err(|error| format!("its jail did not start: {error}"))?;
        let ending =
            jail.wait_unless(async { _ = timeout(self.terms.limits.timeout(), stop).await });
        let ending = tokio::join!(
            ending,
            read_noise(output, self.noise.clone()),
            read_noise(errors, self.noise.clone())
        )
        .0;
        let why = ending.as_ref().map_or(
            "it was stopped before it was done".into(),
            ToString::to_string,
        );
        let account = self.account(
            ticket,
            &format!("its package could not be installed: {why}"),
        );
        if ending == Some(ProgramExit::Code(0)) {
            Ok(())
        } else {
            Err(account)
        }
    }

    /// Runs the server until it is lost or `stop` is ready.
    pub async fn run(
        &self,
        ticket: &Ticket<Spec>,
        answerer: Answerer,
        stop: impl Future<Output = String>,
    ) -> Ended {
        self.noise.forget();
        let (
            mut jail,
            Streams {
                input,
                output,
                errors,
            },
        ) = match Jail::start(ticket.by_ref(), &self.stops) {
            Ok(started) => started,
            Err(error) => {
                return Ended::new(
                    format!("its jail did not start: {error}"),
                    Next::RestartIfItWorked,
                );
            }
        };
        *lock(&self.jail) =
            json!({"kind": ticket.action().mode.kind(), "launch": ticket.seq()}).to_string();
        let outbox = Outbox::default();
        let connection = Connection::new(&self.terms, Link::Stream(outbox.clone()), answerer);
        let mut readers = JoinSet::new();
        readers.spawn(read_frames(output, connection.clone(), self.noise.clone()));
        readers.spawn(read_noise(errors, self.noise.clone()));
        // A server that does one thing at a time reads nothing for as long as a call takes.
        let (queue, stall) = (
            outbox.clone(),
            self.terms
                .limits
                .stall_timeout()
                .max(self.terms.limits.timeout()),
        );
        let mut writer = tokio::spawn(async move { queue.pump(input, stall).await });
        let talk = async {
            let of_client = self
                .terms
                .audience
                .offer()
                .await
                .opening
                .filter(|_| !self.fails_probes.load(Ordering::Relaxed));
            let opening = self
                .terms
                .opening
                .or(of_client)
                .unwrap_or(HandshakeMethod::Initialize);
            let greeting = self.greet(&connection, opening, false);
            let greeting =
                match self.terms.opening.is_none() && opening == HandshakeMethod::Discover {
                    true => timeout(PROBE_LIMIT, greeting)
                        .await
                        .map_err(|_| self.silence())??,
                    false => greeting.await?,
                };
            self.converse(ticket, &connection, greeting).await
        };
        let why = tokio::select! {
            biased;
            ending = jail.wait() => Err(ending),
            why = stop => Ok(why),
            Err(Lost { why, .. }) = talk => Ok(why),
            // A broken pipe means that it is exiting, and its status says more.
            Ok(Err(error)) = &mut writer => match timeout(EXIT_GRACE, jail.wait()).await {
                Ok(ending) => Err(ending),
                Err(_) => Ok(error.to_string()),
            },
        };
        let had_connected = lock(&self.connection).take().is_some();
        outbox.close();
        jail.wait_unless(tokio::time::sleep(EXIT_GRACE)).await;
        // Replies that it wrote before it ended still count.
        let _ = timeout(EXIT_GRACE, readers.join_all()).await;
        writer.abort();
        connection.incoming.record_tally(ticket);
        let why = self.account(ticket, &why.unwrap_or_else(|ending| ending.to_string()));
        connection.close(&why);
        let was_probed = connection.offer.get().is_some_and(|offer| {
            self.terms.opening.is_none() && offer.opening == Some(HandshakeMethod::Discover)
        });
        let failed_probe = was_probed
            && connection.greeting().is_none()
            && !self.fails_probes.swap(true, Ordering::Relaxed);
        Ended::new(
            why,
            if had_connected {
                Next::Restart
            } else if failed_probe {
                Next::AtOnce
            } else {
                Next::RestartIfItWorked
            },
        )
    }
}

async fn read_frames(
    output: tokio::net::unix::pipe::Receiver,
    connection: Arc<Connection>,
    noise: Arc<Noise>,
) {
    let limits = connection.terms.limits;
    let mut lines = Lines::new(crate::transport::Pipe(output), limits.message_bytes());
    while let Some(line) = lines.next().await {
        let Line::Whole(line) = line else {
            connection.fail_all(&limits.too_large("its message"));
            continue;
        };
        let start = line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&line)
            .trim_ascii_start();
        if !(start.starts_with(b"{") || start.starts_with(b"[{"))
            || memchr::memmem::find(&line, b"\"jsonrpc\"").is_none()
        {
            noise.hear(&line);
        } else {
            let (mut opening, length) = ([0; OPENING_BYTES], line.len().min(OPENING_BYTES));
            opening[..length].copy_from_slice(&line[..length]);
            let has = |key: &[u8]| memchr::memmem::find(&opening, key).is_some();
            match Frame::parse(line, limits.message_depth) {
                Ok(frame) => connection.receive(frame, None).await,
                // Servers log the start of the requests that they get.
                Err(_) if has(b"\"method\"") && !has(b"\"result\"") && !has(b"\"error\"") => {
                    noise.hear(&opening[..length])
                }
                // It may have been the reply to any of them.
                Err(why) => {
                    connection.fail_all(&format!("it sent a message that cannot be read: {why}"))
                }
            }
        }
        // A flood must not keep the runtime's one thread from other work.
        tokio::task::consume_budget().await;
    }
}

async fn read_noise(errors: impl AsyncRead + Unpin, noise: Arc<Noise>) {
    let mut lines = Lines::new(errors, STDERR_LINE_BYTES);
    while let Some(line) = lines.next().await {
        if let Line::Whole(line) = line {
            noise.hear(&line);
        }
        tokio::task::consume_budget().await;
    }
}
