//! The user's pause. It refuses calls, stops those that are running, and keeps servers, installers
//! and hooks from starting. Servers that are already running stay up.
//!
//! A pause is an entry in the state folder or the shared store. So it holds for instances that
//! start later, and no jail can lift it.

use std::io;
use std::pin::Pin;
use std::sync::Mutex;

use ravenclaws_policy::pause_denial;
use ravenclaws_protocol::{Decision, Method, lock};
use ravenclaws_store::{IfExists, StateFolder, Store, StoreVersion};
use tokio::sync::watch;

const ENTRY: &str = "paused";

async fn read(store: &Store) -> io::Result<bool> {
    Ok(store.read(ENTRY).await?.is_some())
}

/// Whether `store` has calls paused. If it cannot be read, they are taken to be.
pub async fn is_set(store: &Store) -> bool {
    read(store).await.unwrap_or(true)
}

/// Pauses every instance that uses `store`.
pub async fn set(store: &Store) -> io::Result<()> {
    store.write(ENTRY, "", IfExists::Replace).await
}

/// Lifts the pause in `store`.
pub async fn clear(store: &Store) -> io::Result<()> {
    store.remove(ENTRY).await
}

/// Cancelling a task is allowed during a pause, because it can only stop work.
pub fn applies_to(method: Method) -> bool {
    method != Method::CancelTask
}

/// What the shared store said when it was last asked.
#[derive(Clone, Default)]
struct StoreReport {
    is_paused: bool,
    /// `None` while the store cannot be reached.
    version: Option<StoreVersion>,
}

/// What [`Pause::refresh`] found.
pub struct Refreshed {
    /// Whether calls are now paused, if that differs from before.
    pub now_paused: Option<bool>,
    /// Whether someone has changed pins, grants or logins in the shared store.
    pub has_store_changed: bool,
}

/// Whether this instance is paused.
pub struct Pause {
    folder: Store,
    store: Store,
    is_paused: watch::Sender<bool>,
    last_report: Mutex<StoreReport>,
    /// Held during a refresh, so that an earlier reading cannot replace a later one.
    refreshing: tokio::sync::Mutex<()>,
}

impl Pause {
    /// A shared store that cannot be read does not count as a pause, since nobody could lift that
    /// one. Calls that need the store are denied all the same.
    pub async fn load(folder: &StateFolder, store: &Store) -> Self {
        let folder = Store::local(folder);
        let report = StoreReport {
            is_paused: store.is_shared() && read(store).await.unwrap_or(false),
            version: store.version().await.ok(),
        };
        let is_paused = report.is_paused || is_set(&folder).await;
        Self {
            folder,
            store: store.clone(),
            is_paused: watch::Sender::new(is_paused),
            last_report: Mutex::new(report),
            refreshing: tokio::sync::Mutex::default(),
        }
    }

    pub fn is_paused(&self) -> bool {
        *self.is_paused.borrow()
    }

    /// Whether the store answered when it was last asked.
    pub fn is_store_reachable(&self) -> bool {
        lock(&self.last_report).version.is_some()
    }

    /// Reads the entry again. While the shared store cannot be reached, its last answer holds.
    pub async fn refresh(&self) -> Refreshed {
        let _refreshing = self.refreshing.lock().await;
        let was_paused = self.is_paused();
        let is_paused_here = is_set(&self.folder).await;
        // A pause on this machine does not wait for a slow store.
        if is_paused_here && !was_paused {
            self.is_paused.send_replace(true);
        }

        let mut report = lock(&self.last_report).clone();
        let mut has_store_changed = false;
        if self.store.is_shared() {
            let (is_paused, version) = tokio::join!(read(&self.store), self.store.version());
            let version = version.ok();
            has_store_changed = version.is_some() && version != report.version;
            report = StoreReport {
                is_paused: is_paused.unwrap_or(report.is_paused),
                version,
            };
            *lock(&self.last_report) = report.clone();
        }

        let is_paused = report.is_paused || is_paused_here;
        if is_paused != self.is_paused() {
            self.is_paused.send_replace(is_paused);
        }
        Refreshed {
            now_paused: (is_paused != was_paused).then_some(is_paused),
            has_store_changed,
        }
    }

    /// Waits until calls are not paused.
    pub async fn resumed(&self) {
        let _ = self
            .is_paused
            .subscribe()
            .wait_for(|is_paused| !is_paused)
            .await;
    }

    /// Does the work of a call unless a pause begins first. The caller then drops `work`, which
    /// kills its command or cancels its request.
    pub async fn interrupt<T>(
        &self,
        method: Method,
        work: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Decision> {
        let mut is_paused = self.is_paused.subscribe();
        tokio::select! {
            biased;
            _ = is_paused.wait_for(|is_paused| *is_paused), if applies_to(method) => {
                let reason = "the user paused all calls, so this one was stopped and may be partly done";
                Err(pause_denial(reason))
            }
            done = work => Ok(done),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use ravenclaws_protocol::Check;

    use super::*;

    #[tokio::test]
    async fn a_pause_takes_effect_at_the_next_refresh_and_spares_only_cancelling() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::new(folder.path());
        let store = Store::local(&state);
        let pause = Pause::load(&state, &store).await;
        assert!(
            pause
                .interrupt(Method::CallTool, pin!(async {}))
                .await
                .is_ok()
        );

        set(&store).await.unwrap();
        assert_eq!(pause.refresh().await.now_paused, Some(true));
        assert_eq!(pause.refresh().await.now_paused, None);
        let stopped = pause.interrupt(Method::CallTool, pin!(async {})).await;
        assert!(stopped.unwrap_err().is_by_check(Check::Paused));
        assert!(
            pause
                .interrupt(Method::CancelTask, pin!(async {}))
                .await
                .is_ok()
        );

        clear(&store).await.unwrap();
        assert_eq!(pause.refresh().await.now_paused, Some(false));
    }
}
