//! Counts a server's notifications for the audit log, where a record for each would be a flood.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use ravenclaws_audit::record::NotificationsRecord;
use ravenclaws_audit::{Record, Recorder};
use ravenclaws_protocol::lock;
use tokio::sync::Notify;

/// The shortest time between two records.
const RECORD_GAP: Duration = Duration::from_secs(1);

type CountsByMethod = BTreeMap<&'static str, u64>;

/// What became of a notification.
#[derive(Clone, Copy)]
pub(super) enum NotificationFate {
    /// At least one client took it.
    Passed,
    Dropped,
}

/// The notifications of one connection since the last record.
#[derive(Default)]
pub(super) struct NotificationTally {
    counts: Mutex<NotificationCounts>,
    counted: Notify,
}

#[derive(Default)]
struct NotificationCounts {
    passed: CountsByMethod,
    dropped: CountsByMethod,
}

impl NotificationTally {
    pub fn count(&self, method: &'static str, fate: NotificationFate) {
        let mut counts = lock(&self.counts);
        let by_method = match fate {
            NotificationFate::Passed => &mut counts.passed,
            NotificationFate::Dropped => &mut counts.dropped,
        };
        *by_method.entry(method).or_default() += 1;
        drop(counts);

        self.counted.notify_one();
    }

    /// Records the counts, if there are any, and starts again from zero.
    pub fn flush(&self, recorder: &Recorder) {
        let NotificationCounts { passed, dropped } = std::mem::take(&mut *lock(&self.counts));
        if passed.is_empty() && dropped.is_empty() {
            return;
        }
        recorder.note(&Record::Notifications(NotificationsRecord {
            passed: with_owned_keys(passed),
            dropped: with_owned_keys(dropped),
        }));
    }

    /// Records the counts for as long as it is polled.
    pub async fn keep_flushing(&self, recorder: &Recorder) -> Infallible {
        loop {
            self.counted.notified().await;
            tokio::time::sleep(RECORD_GAP).await;
            self.flush(recorder);
        }
    }
}

fn with_owned_keys(counts: CountsByMethod) -> BTreeMap<String, u64> {
    counts
        .into_iter()
        .map(|(method, count)| (method.to_owned(), count))
        .collect()
}
