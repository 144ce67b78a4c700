//! The user's stop for everything. It is an entry in the state folder, so it holds for runs that start later, and no
//! jail can lift it.

use std::io;

use ravenclaws_protocol::text::say;
use ravenclaws_protocol::{Check, Decision, Method, lock};
use ravenclaws_store::State;
use serde_json::json;

use super::Gate;

const ENTRY: &str = "paused";
/// It only stops work.
pub(super) const SPARED: Method = Method::CancelTask;

/// If the entry cannot be looked for, it is taken to be there.
pub fn is_paused(state: &State) -> bool {
    is_set(state).unwrap_or(true)
}

pub(super) fn is_set(state: &State) -> io::Result<bool> {
    state.read(ENTRY).map(|entry| entry.is_some())
}

pub fn set_paused(state: &State, paused: bool) -> io::Result<()> {
    if paused {
        state.write(ENTRY, "", true)
    } else {
        state.remove(ENTRY)
    }
}

pub(super) fn refusal(reason: &str) -> Decision {
    Decision::deny(
        Check::Paused,
        reason,
        "wait for the user, who can run `ravenclaws resume`",
    )
}

impl Gate {
    /// Whether the shared store has calls paused. While it is lost, its last word holds.
    fn heed_store(&self) -> bool {
        let (store, before) = (&self.commons.store, lock(&self.commons.heard).clone());
        let (paused, news) = (is_set(store).unwrap_or(before.0), store.news().ok());
        *lock(&self.commons.heard) = (paused, news.clone());
        (news.is_some() && news != before.1).then(|| self.look_again());
        paused
    }

    /// Brings this run in line with the entry.
    pub fn heed_pause(&self) {
        let paused =
            (self.commons.store.is_shared() && self.heed_store()) | is_paused(&self.commons.state);
        if self
            .commons
            .paused
            .send_if_modified(|was| std::mem::replace(was, paused) != paused)
        {
            self.log.note(
                if paused { "pause" } else { "resume" },
                &json!({"by": "run"}),
            );
            say(if paused {
                "paused: no call runs until `ravenclaws resume`"
            } else {
                "resumed"
            });
            paused.then(|| self.commons.jobs.interrupt());
        }
    }

    pub fn is_paused(&self) -> bool {
        *self.commons.paused.borrow()
    }

    /// Dropping `work` kills its command, or cancels its request.
    pub(super) async fn unless_paused<T>(
        &self,
        method: Method,
        work: std::pin::Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Decision> {
        let mut paused = self.commons.paused.subscribe();
        tokio::select! {
            biased;
            _ = paused.wait_for(|paused| *paused), if method != SPARED => {
                Err(refusal("the user paused all calls, so this one was stopped and may be partly done"))
            }
            done = work => Ok(done),
        }
    }
}
