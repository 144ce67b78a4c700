//! The lock that orders changes of names among all of one user's jails.
//!
//! While a broker holds it, no other jail can create or move a name, and so change where a path
//! leads between the check and the use.

use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;

/// The lock is held for one system call, so a wait this long means that its holder is stopped.
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_micros(50);

/// An `flock` on a file that every jail's helper has open.
pub struct NameLock {
    file: File,
}

/// Releases the [`NameLock`] when dropped.
pub struct NameLockGuard<'a> {
    file: &'a File,
}

impl NameLock {
    pub fn new(file: File) -> Self {
        Self { file }
    }

    /// Waits for the lock, and fails with `EBUSY` after [`TIMEOUT`].
    pub fn acquire(&self) -> nix::Result<NameLockGuard<'_>> {
        let start = Instant::now();
        while self.file.try_lock().is_err() {
            if start.elapsed() > TIMEOUT {
                return Err(Errno::EBUSY);
            }
            thread::sleep(RETRY_INTERVAL);
        }
        Ok(NameLockGuard { file: &self.file })
    }
}

impl Drop for NameLockGuard<'_> {
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}
