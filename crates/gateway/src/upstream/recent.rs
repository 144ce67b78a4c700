//! A bounded memory, so that no server or client can make a connection grow without limit.

use std::collections::VecDeque;
use std::sync::Mutex;

use ravenclaws_protocol::lock;

const MAX_ITEMS: usize = 1024;

/// The items that were added last. Adding one to a full list forgets the oldest.
pub(super) struct RecentItems<T>(Mutex<VecDeque<T>>);

impl<T> Default for RecentItems<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> RecentItems<T> {
    pub fn push(&self, item: T) {
        let mut items = lock(&self.0);
        items.push_front(item);
        items.truncate(MAX_ITEMS);
    }

    pub fn retain(&self, keep: impl Fn(&T) -> bool) {
        lock(&self.0).retain(keep);
    }

    pub fn any(&self, matches: impl Fn(&T) -> bool) -> bool {
        lock(&self.0).iter().any(matches)
    }

    /// A copy of the newest item that `matches`.
    pub fn find(&self, matches: impl Fn(&T) -> bool) -> Option<T>
    where
        T: Clone,
    {
        lock(&self.0).iter().find(|item| matches(item)).cloned()
    }
}
