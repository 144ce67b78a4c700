//! Entries of the state folder that expire. A file's modification time is set to its expiry.
//!
//! They are never synced to disk, because a crash also ends the calls that they are about.

use std::io;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::folder::{parse, persist};
use crate::{IfExists, StateFolder};

const COUNTS_LOCK: &str = "counts.lock";

/// The result of counting one more event against a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    WithinLimit,
    OverLimit { retry_after: Duration },
}

/// The entries of a state folder that have a lifetime.
pub struct Expiring<'a>(&'a StateFolder);

impl StateFolder {
    pub fn expiring(&self) -> Expiring<'_> {
        Expiring(self)
    }
}

impl Expiring<'_> {
    /// How long an entry has left. Returns `None` if it is missing or has expired.
    pub fn time_left(&self, name: &str) -> Option<Duration> {
        let expiry = self.0.path(name).metadata().ok()?.modified().ok()?;
        expiry.duration_since(SystemTime::now()).ok()
    }

    /// Stores an entry for `life`. Returns false if an existing one was kept.
    pub fn put(
        &self,
        name: &str,
        value: &impl Serialize,
        life: Duration,
        if_exists: IfExists,
    ) -> io::Result<bool> {
        let path = self.0.path(name);
        let file = self.0.stage(&path, &serde_json::to_string(value)?)?;
        file.as_file().set_modified(SystemTime::now() + life)?;
        persist(file, &path, if_exists)
    }

    /// Reads an entry, unless it has expired.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        if self.time_left(name).is_none() {
            return Ok(None);
        }
        match self.0.read(name)? {
            // A crash can leave a file that was never synced empty.
            Some(text) if !text.is_empty() => parse(&text, self.0.path(name).display()).map(Some),
            _ => Ok(None),
        }
    }

    /// Reads an entry and removes it. Of all who try at once, one gets it.
    pub fn take<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        let Some(value) = self.get(name)? else {
            return Ok(None);
        };
        match std::fs::remove_file(self.0.path(name)) {
            Ok(()) => Ok(Some(value)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Removes the expired entries of `folder`, and returns the names of the others.
    pub fn sweep(&self, folder: &str) -> io::Result<Vec<String>> {
        let mut live = Vec::new();
        for name in self.0.names(folder)? {
            if self.time_left(&name).is_some() {
                live.push(name);
            } else {
                self.0.remove(&name)?;
            }
        }
        Ok(live)
    }

    /// Counts one more event in a window that opens with the first.
    pub fn count(&self, name: &str, limit: u64, window: Duration) -> io::Result<Count> {
        let _lock = self.0.lock(COUNTS_LOCK)?;
        let (counted, time_left) = match (self.get::<u64>(name)?, self.time_left(name)) {
            (Some(counted), Some(time_left)) => (counted, time_left),
            _ => (0, window),
        };
        if counted >= limit {
            return Ok(Count::OverLimit {
                retry_after: time_left,
            });
        }
        self.put(name, &(counted + 1), time_left, IfExists::Replace)?;
        Ok(Count::WithinLimit)
    }
}
