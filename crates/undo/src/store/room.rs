//! Holds a project's entries to their size, among all the processes that write them.
//!
//! A writer reserves bytes in the project's `usage` file, under a lock. That figure only grows, so
//! the entries are counted afresh when it reaches the limit. If they really are too large, room is
//! made in this order:
//!
//! 1. entries that are more than a day old go, oldest first;
//! 2. copies of what an earlier call wrote go, oldest first.
//!
//! What is left is the user's own work from today. That never goes, so the change is refused.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{slice, thread};

use serde::{Deserialize, Serialize};

use super::entry::{self, RESERVED_FILE, SIZE_FILE};
use super::writer::{PRIVATE_FILE_MODE, make_private};
use super::{DAY, ProjectStore, StoreLimits, subfolders};
use crate::error::KeepError;
use crate::net::NetChanges;
use crate::step::Subject;

const USAGE_FILE: &str = "usage";
/// A smaller reservation is not worth a file, and is counted only as far as it is used.
const MIN_PUBLISHED_BYTES: u64 = 48 * 1024;
const MIB: u64 = 1 << 20;
/// Making room can take this long, while the lock is held.
const LOCK_WAIT: Duration = Duration::from_secs(30);
const LOCK_POLL: Duration = Duration::from_micros(200);
/// After a refusal, the store is taken to be full for this long without another look.
const REFUSAL_LASTS: Duration = Duration::from_secs(1);
/// One part in this many of the limit is for journals alone, so that a store that is full of copies
/// still lets files be created. As much again is freed beyond what is needed, where that can be done.
const SPARE_FRACTION: u64 = 32;

#[derive(Serialize, Deserialize)]
pub(super) struct Usage {
    bytes: u64,
    pub keep_days: u32,
}

impl Usage {
    pub fn read(store: &ProjectStore) -> Option<Self> {
        let text = fs::read(store.folder.join(USAGE_FILE)).ok()?;
        serde_json::from_slice(&text).ok()
    }
}

/// What bytes are wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Copy,
    Journal,
}

/// The bytes that one entry has reserved and used.
pub(super) struct Allowance {
    store: ProjectStore,
    limits: StoreLimits,
    /// The entry's folder, once that is made.
    pub entry: Option<PathBuf>,
    pub used: u64,
    /// Reserved, and not used yet.
    spare: u64,
    /// When the store last had no room, and for how many bytes.
    last_refusal: Option<(Instant, u64)>,
}

impl Allowance {
    pub fn new(store: ProjectStore, limits: StoreLimits) -> Self {
        Self {
            store,
            limits,
            entry: None,
            used: 0,
            spare: 0,
            last_refusal: None,
        }
    }

    pub fn take(&mut self, bytes: u64, purpose: Purpose) -> Result<(), KeepError> {
        if bytes > self.spare {
            self.reserve(bytes, purpose)?;
        }
        self.spare -= bytes;
        self.used += bytes;
        Ok(())
    }

    fn reserve(&mut self, bytes: u64, purpose: Purpose) -> Result<(), KeepError> {
        let max_mb = self.limits.max_mb;
        let max_bytes = max_mb.saturating_mul(MIB);
        let margin = max_bytes / SPARE_FRACTION;
        let limit = match purpose {
            Purpose::Copy => max_bytes - margin,
            Purpose::Journal => max_bytes,
        };
        if bytes > limit {
            let megabytes = bytes.div_ceil(MIB);
            return Err(KeepError::TooLarge { megabytes, max_mb });
        }
        if let Some((time, refused_bytes)) = self.last_refusal
            && bytes >= refused_bytes
            && time.elapsed() < REFUSAL_LASTS
        {
            return Err(KeepError::StoreFull { max_mb });
        }

        let file = lock_usage(&self.store)?;
        let mut total = Usage::read(&self.store).map_or(u64::MAX, |usage| usage.bytes);
        if total > limit - bytes {
            self.spare = 0;
            self.publish_reservation()?;
            total = make_room(&self.store, limit - bytes, margin)?;
        }
        if total > limit - bytes {
            self.last_refusal = Some((Instant::now(), bytes));
            return Err(KeepError::StoreFull { max_mb });
        }

        // A call that has kept much is likely to keep more, so it takes the lock ever more rarely.
        let room_for_copies = (max_bytes - margin).saturating_sub(total + bytes);
        let reserved = bytes + self.used.min(margin).min(room_for_copies);
        let usage = Usage {
            bytes: total + reserved,
            keep_days: self.limits.keep_days,
        };
        write_padded(
            &file,
            &serde_json::to_string(&usage).map_err(io::Error::from)?,
        )?;
        self.spare += reserved;
        Ok(self.publish_reservation()?)
    }

    /// Lets a count by another process take in what this entry may still write.
    fn publish_reservation(&self) -> io::Result<()> {
        let bytes = self.used + self.spare;
        if let Some(entry) = &self.entry
            && bytes >= MIN_PUBLISHED_BYTES
        {
            write_padded(
                &open_private(&entry.join(RESERVED_FILE))?,
                &bytes.to_string(),
            )?;
        }
        Ok(())
    }
}

/// The padding overwrites all of a longer text, so no reader finds the file empty.
fn write_padded(file: &File, text: &str) -> io::Result<()> {
    file.write_all_at(format!("{text:64}").as_bytes(), 0)
}

fn open_private(path: &Path) -> io::Result<File> {
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(PRIVATE_FILE_MODE)
        .open(path)?;
    make_private(&file)?;
    Ok(file)
}

fn lock_usage(store: &ProjectStore) -> io::Result<File> {
    let file = open_private(&store.folder.join(USAGE_FILE))?;
    let start = Instant::now();
    while let Err(TryLockError::WouldBlock) = file.try_lock() {
        if start.elapsed() > LOCK_WAIT {
            return Err(io::Error::other("another process keeps the store locked"));
        }
        thread::sleep(LOCK_POLL);
    }
    Ok(file)
}

/// Tries to bring the store down to `wanted` bytes, and returns its size afterwards.
fn make_room(store: &ProjectStore, wanted: u64, margin: u64) -> io::Result<u64> {
    let folders = subfolders(&store.folder)?;
    let sizes: Vec<u64> = folders
        .iter()
        .map(|folder| entry::size_of(folder))
        .collect();
    let mut total: u64 = sizes.iter().sum();
    if total <= wanted {
        return Ok(total);
    }

    let target = wanted.saturating_sub(margin);
    for (folder, size) in folders.iter().zip(sizes) {
        if total > target && entry::remove_if_older(folder, DAY)? {
            total -= size;
        }
    }
    if total > wanted {
        total = total.saturating_sub(drop_copies_of_calls_work(store, total - target)?);
    }
    Ok(total)
}

/// Removes copies of files that were just as an earlier call had written them, until `wanted` bytes
/// are free. Returns how many are.
fn drop_copies_of_calls_work(store: &ProjectStore, wanted: u64) -> io::Result<u64> {
    let mut written_by_calls = HashSet::new();
    let mut freed = 0;
    for entry in store.entries()? {
        if freed >= wanted {
            break;
        }
        // What an undo writes or keeps is the user's work.
        if !entry.is_complete() || matches!(entry.header.subject, Subject::Undo(_)) {
            continue;
        }
        let Ok(net) = NetChanges::of(slice::from_ref(&&entry)) else {
            continue;
        };

        let mut has_dropped = false;
        for kept in net.originals() {
            let state = &kept.version.state;
            if written_by_calls.contains(&(state.id, state.size, state.modified))
                && let Some(copy) = kept.copy_path()
            {
                has_dropped |= fs::remove_file(copy).is_ok();
            }
        }
        if has_dropped {
            let size = super::disk_usage(&entry.folder);
            freed += entry::size_of(&entry.folder).saturating_sub(size);
            fs::write(entry.folder.join(SIZE_FILE), size.to_string())?;
        }

        for state in net.written_files() {
            written_by_calls.insert((state.id, state.size, state.modified));
        }
    }
    Ok(freed)
}
