//! Entries that expire. A file's time of change is set to when it does. None is synced: a crash ends the calls that
//! they are about.

use std::io;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::State;

impl State {
    /// How long an entry has left, if it is there and has any.
    pub fn time_left(&self, name: &str) -> Option<Duration> {
        if let Some(shared) = &self.shared {
            return shared.time_left(name);
        }
        self.path(name)
            .metadata()
            .and_then(|about| about.modified())
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    }

    /// Returns false if, with `replace` off, there already is such an entry.
    pub fn keep(
        &self,
        name: &str,
        value: &impl Serialize,
        life: Duration,
        replace: bool,
    ) -> io::Result<bool> {
        let text = serde_json::to_string(value)?;
        if let Some(shared) = &self.shared {
            return shared.set(name, &text, Some(life), replace);
        }
        let (path, file) = self.draft(name, &text)?;
        file.as_file().set_modified(SystemTime::now() + life)?;
        match if replace {
            file.persist(path)
        } else {
            file.persist_noclobber(path)
        } {
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            kept => kept.map(|_| true).map_err(|failed| failed.error),
        }
    }

    pub fn peek<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        match (self.is_shared() || self.time_left(name).is_some())
            .then(|| self.read(name))
            .transpose()?
            .flatten()
        {
            // What a crash leaves of a file that was never synced.
            Some(text) if !text.is_empty() => self.parse(name, &text).map(Some),
            _ => Ok(None),
        }
    }

    /// Reads an entry and removes it. Of all who try at once, one gets it.
    pub fn take<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        if let Some(shared) = &self.shared {
            return shared
                .get("GETDEL", name)?
                .map(|text| self.parse(name, &text))
                .transpose();
        }
        let Some(value) = self.peek(name)? else {
            return Ok(None);
        };
        match std::fs::remove_file(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            removed => removed.map(|()| Some(value)),
        }
    }

    /// The entries in `folder` that are left once the expired ones are removed.
    pub fn sweep(&self, folder: &str) -> io::Result<Vec<String>> {
        let (live, expired): (Vec<_>, Vec<_>) = self
            .names(folder)?
            .into_iter()
            .partition(|name| self.is_shared() || self.time_left(name).is_some());
        expired.iter().try_for_each(|name| self.remove(name))?;
        Ok(live)
    }

    /// Counts one more in a window that opens with the first. If `most` are counted already, returns how long it stays open.
    pub fn count(&self, name: &str, most: u64, window: Duration) -> io::Result<Option<Duration>> {
        if let Some(shared) = &self.shared {
            return shared
                .count(name, window)
                .map(|(count, left)| (count > most).then_some(left));
        }
        let _turn = self.lock("counts.lock")?;
        let (counted, left) = self
            .peek::<u64>(name)?
            .zip(self.time_left(name))
            .unwrap_or((0, window));
        if counted >= most {
            return Ok(Some(left));
        }
        self.keep(name, &(counted + 1), left, true).map(|_| None)
    }
}
