//! Reads a server's lists when they are due, records them, and publishes what has changed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_audit::record::ListingRecord;
use ravenclaws_audit::{Record, Recorder};
use ravenclaws_protocol::{ListKind, Reply, wire};
use tokio::time::{sleep, timeout};

use super::pages::{self, ListError};
use super::{FetchedList, ListItem, ServerLists};
use crate::upstream::state::UpstreamState;
use crate::upstream::stderr::StderrLog;
use crate::upstream::{Connection, ServerHandshake, TransportError};

/// How long a server that declares no tools is given to list some.
const UNDECLARED_TOOLS_WAIT: Duration = Duration::from_secs(5);
/// However often a server announces a change, it is asked for the list no more often than this.
const ANNOUNCEMENT_GAP: Duration = Duration::from_millis(100);

/// Keeps the lists of one connection.
pub(in crate::upstream) struct ListKeeper<'a> {
    pub connection: &'a Arc<Connection>,
    pub state: &'a UpstreamState,
    pub stderr: &'a StderrLog,
    /// The recorder of the server's launch.
    pub recorder: &'a Recorder,
}

impl ListKeeper<'_> {
    /// Reads the tools. A server that declares tools must list them, and one that declares none may
    /// have some all the same.
    pub async fn read_first_lists(
        &self,
        handshake: Arc<ServerHandshake>,
    ) -> Result<ServerLists, TransportError> {
        let list = ListKind::Tools;
        self.connection.list_caches.get(list).forget_invalidation();

        let declares_tools = handshake.offers("tools");
        let fetching = pages::fetch(self.connection, list);
        let outcome = if declares_tools {
            fetching.await
        } else if let Ok(outcome) = timeout(UNDECLARED_TOOLS_WAIT, fetching).await {
            outcome
        } else {
            let refusal = Reply::error(wire::METHOD_NOT_FOUND, "the server has no tools");
            Err(ListError::Refused(refusal))
        };

        let tools = match outcome {
            Ok(tools) => {
                self.record(list, &tools);
                Ok(tools)
            }
            Err(ListError::Refused(refusal)) if declares_tools => {
                return Err(TransportError::refused(list.method(), &refusal));
            }
            Err(ListError::Refused(refusal)) => Err(refusal),
            Err(ListError::Transport(error)) => return Err(error),
        };
        Ok(ServerLists {
            handshake,
            launch: self.recorder.seq(),
            lists: [Some(Arc::new(tools)), None, None, None],
        })
    }

    /// Reads a list again whenever a client wants it or the server says that it has changed.
    pub async fn keep_fresh(&self, list: ListKind) -> Result<Infallible, TransportError> {
        let cache = self.connection.list_caches.get(list);
        loop {
            let reasons = cache.begin_read().await;
            let lists = self.state.lists();
            let has_copy = lists.is_some_and(|lists| lists.list(list).is_some());

            let mut must_announce = reasons.is_invalidated;
            if reasons.is_wanted || has_copy {
                let outcome = pages::fetch(self.connection, list).await;
                let has_changed = self.store(list, outcome)?;
                // A listing that is still waiting gets the change itself.
                if has_changed && !cache.has_waiting_listing() {
                    must_announce = true;
                }
            }
            if must_announce {
                self.connection.settings.clients.announce(list);
            }
            cache.finish_read();

            if reasons.is_invalidated {
                sleep(ANNOUNCEMENT_GAP).await;
            }
        }
    }

    /// Keeps what was read, unless it is a failure and there is a good copy. Returns whether the
    /// items have changed.
    fn store(
        &self,
        list: ListKind,
        outcome: Result<FetchedList, ListError>,
    ) -> Result<bool, TransportError> {
        let Some(old) = self.state.lists() else {
            return Ok(false);
        };
        let had_good_copy = matches!(old.list(list), Some(Ok(_)));
        let outcome = outcome.map_err(|error| self.report_failure(list, error));

        let mut has_changed = false;
        match &outcome {
            Ok(fetched) => {
                has_changed = !have_same_definitions(old.items(list), &fetched.items);
                if has_changed || !had_good_copy {
                    self.record(list, fetched);
                }
            }
            Err(_) if had_good_copy => return Ok(false),
            Err(_) => {}
        }

        let mut new = ServerLists::clone(&old);
        new.lists[list as usize] = Some(Arc::new(outcome));
        if has_changed || !had_good_copy || new.instances() != old.instances() {
            self.state.publish(new)?;
        }
        Ok(has_changed)
    }

    /// Returns the error for a client. A failure of the transport is also shown with the server's
    /// stderr.
    fn report_failure(&self, list: ListKind, error: ListError) -> Reply {
        let error = match error {
            ListError::Refused(refusal) => return refusal,
            ListError::Transport(error) => error,
        };
        let message = format!(
            "the `{}` server's {} cannot be listed: {error}",
            self.connection.settings.name,
            list.key()
        );
        self.stderr.push(message.as_bytes());
        Reply::error(wire::INTERNAL_ERROR, self.stderr.redact(&message))
    }

    fn record(&self, list: ListKind, fetched: &FetchedList) {
        self.recorder.note(&Record::Listing(ListingRecord {
            list: list.key().into(),
            count: fetched.items.len(),
            pages: fetched.pages,
        }));
    }
}

/// Whether both lists have the same bytes, in the same order.
fn have_same_definitions(old: &[ListItem], new: &[ListItem]) -> bool {
    old.len() == new.len()
        && old
            .iter()
            .zip(new)
            .all(|(old, new)| old.definition.raw().as_str() == new.definition.raw().as_str())
}
