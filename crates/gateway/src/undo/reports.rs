//! Reads the reports of a jail's helper, and logs each under its call.
//!
//! The reader is a task of its own. So a call that is cancelled still gets its record, once its
//! processes have ended.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_audit::Recorder;
use ravenclaws_jail::{CallBoundary, ChangeReport, MAX_REPORT_BYTES};
use ravenclaws_protocol::lock;
use ravenclaws_sys::channel;
use ravenclaws_undo::bounded;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::record;

/// How long a reply waits for its report. A later report is still logged.
const REPORT_WAIT: Duration = Duration::from_secs(30);
/// The bounds on the paths by which a helper tells a server's calls apart.
const MAX_CALL_PATHS: usize = 32;
const MAX_CALL_PATHS_BYTES: usize = 8 * 1024;

/// The reports of one jail.
pub struct ChangeReports {
    calls: ServerCalls,
    /// It ends with the jail, and gives the note for the call that started the jail.
    reader: JoinHandle<Option<String>>,
    /// The note on what a command had changed when it ended and left processes.
    interim_note: oneshot::Receiver<Option<String>>,
}

/// Tells a server's helper of the server's calls. Clones share one helper.
#[derive(Clone)]
pub struct ServerCalls(Arc<Link>);

struct Link {
    socket: UnixStream,
    /// The calls whose reports have not come yet.
    waiting: Mutex<HashMap<u64, WaitingCall>>,
}

struct WaitingCall {
    recorder: Recorder,
    note: oneshot::Sender<Option<String>>,
}

impl ChangeReports {
    /// `recorder` stands for whatever started the jail.
    pub fn read(socket: UnixStream, recorder: Recorder) -> Self {
        let link = Arc::new(Link {
            socket,
            waiting: Mutex::default(),
        });
        let (interim, interim_note) = oneshot::channel();
        Self {
            interim_note,
            calls: ServerCalls(link.clone()),
            reader: tokio::spawn(async move { link.read_reports(&recorder, interim).await }),
        }
    }

    pub fn server_calls(&self) -> ServerCalls {
        self.calls.clone()
    }

    /// Call this once, when the command has ended and left processes.
    pub async fn interim_note(&mut self) -> Option<String> {
        timeout(REPORT_WAIT, &mut self.interim_note)
            .await
            .ok()?
            .ok()?
    }

    /// Call this once, when the jail has ended. Returns what the model is to be told.
    pub async fn last_note(&mut self) -> Option<String> {
        let last = timeout(REPORT_WAIT, &mut self.reader).await.ok()?.ok()?;
        // The last process may have ended before the helper could tell of the interim report.
        self.interim_note.try_recv().ok().flatten().or(last)
    }
}

impl Link {
    async fn read_reports(
        &self,
        starter: &Recorder,
        interim: oneshot::Sender<Option<String>>,
    ) -> Option<String> {
        let mut interim = Some(interim);
        let mut note = None;
        while let Some(report) = self.receive().await {
            let Some(seq) = report.call else {
                let interim = interim.take_if(|_| report.is_interim);
                note = record(starter, report);
                if let Some(interim) = interim {
                    let _ = interim.send(note.take());
                }
                continue;
            };
            if let Some(call) = lock(&self.waiting).remove(&seq) {
                let _ = call.note.send(record(&call.recorder, report));
            }
        }
        lock(&self.waiting).clear();
        note
    }

    async fn receive(&self) -> Option<ChangeReport> {
        let receive = || Ok(channel::receive_waiting(&self.socket, MAX_REPORT_BYTES)?);
        let message = self.socket.async_io(Interest::READABLE, receive).await;
        serde_json::from_slice(&message.ok()?).ok()
    }

    async fn send(&self, boundary: &CallBoundary) -> io::Result<()> {
        let message = serde_json::to_vec(boundary)?;
        // The socket nearly always has room, which is found out soonest by trying.
        if channel::send(&self.socket, &message, &[]).is_ok() {
            return Ok(());
        }
        let send = || Ok(channel::send(&self.socket, &message, &[])?);
        timeout(REPORT_WAIT, self.socket.async_io(Interest::WRITABLE, send)).await?
    }
}

impl ServerCalls {
    /// Runs `work`, and puts what the server changes meanwhile down to the call of `recorder`.
    /// `paths` are those that the call's arguments name for writing.
    ///
    /// Returns the result of `work`, and what the model is to be told.
    pub async fn during<T>(
        &self,
        recorder: &Recorder,
        paths: impl Iterator<Item = String>,
        work: impl Future<Output = T>,
    ) -> (T, Option<String>) {
        let link = &self.0;
        let seq = recorder.seq();
        let (sender, note) = oneshot::channel();
        let call = WaitingCall {
            recorder: recorder.clone(),
            note: sender,
        };
        lock(&link.waiting).insert(seq, call);
        let mut end_guard = EndGuard {
            link: Some(link.clone()),
            seq,
        };

        // If this fails, the changes are still kept, as ones that the server made between calls.
        let paths = bounded(paths, MAX_CALL_PATHS, MAX_CALL_PATHS_BYTES);
        let _ = link.send(&CallBoundary::Begin { seq, paths }).await;
        let result = work.await;

        let is_ended = end(link, seq).await;
        end_guard.link = None;
        if !is_ended {
            return (result, None);
        }
        let note = timeout(REPORT_WAIT, note).await;
        (result, note.ok().and_then(Result::ok).flatten())
    }
}

/// Tells the helper that a call is over. Returns whether a report will come.
async fn end(link: &Link, seq: u64) -> bool {
    let is_sent = link.send(&CallBoundary::End { seq }).await.is_ok();
    if !is_sent {
        // A helper that has ended may have left the report, which the reader is about to take.
        tokio::task::yield_now().await;
        lock(&link.waiting).remove(&seq);
    }
    is_sent
}

/// Ends a call that is cancelled.
struct EndGuard {
    link: Option<Arc<Link>>,
    seq: u64,
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        if let Some(link) = self.link.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let seq = self.seq;
            runtime.spawn(async move { end(&link, seq).await });
        }
    }
}
