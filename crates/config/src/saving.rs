//! Tells whether a file is in the middle of being saved, so that a part of a config is not taken
//! for the whole.

use std::fs::{DirEntry, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use ravenclaws_sys::lease::has_writer;

use crate::read_text;

/// How long after its last change a file that looks unfinished is still expected to be completed.
pub const SAVE_PAUSE: Duration = Duration::from_secs(2);
/// How long after its last change a file that is open for writing is still expected to be
/// completed. This is also the longest that anything waits for a save.
pub const MAX_SAVE_TIME: Duration = Duration::from_secs(5);
/// One rename may give a file and its folder timestamps that are this far apart.
const TIMESTAMP_TOLERANCE: Duration = Duration::from_millis(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The outcome of one attempt to read files.
pub struct ReadAttempt<T> {
    pub result: T,
    /// Whether one of the files was being saved.
    pub save_in_progress: bool,
}

/// Repeats `attempt` until it meets no save in progress, and returns its result.
///
/// After five seconds, the last result is returned whatever it met.
pub fn retry_until_saved<T>(mut attempt: impl FnMut() -> ReadAttempt<T>) -> T {
    let start = Instant::now();
    loop {
        let outcome = attempt();
        if !outcome.save_in_progress || start.elapsed() > MAX_SAVE_TIME {
            return outcome.result;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Whether an editor seems to have started writing the file, and not to have finished.
pub fn is_being_saved(path: &Path) -> bool {
    if may_have_just_gone(path) {
        return has_fresh_backup(path);
    }
    if !path.is_file() || !has_changed_within(path, MAX_SAVE_TIME) {
        return false;
    }
    if is_open_for_writing(path) {
        return true;
    }
    has_changed_within(path, SAVE_PAUSE) && read_text(path).is_ok_and(|(_, text)| is_blank(&text))
}

/// Whether `text` has nothing but white space and comments.
pub fn is_blank(text: &str) -> bool {
    text.lines()
        .map(str::trim_start)
        .all(|line| line.is_empty() || line.starts_with('#'))
}

/// Whether `path` was modified in the last `period`. A missing file was not.
pub fn has_changed_within(path: &Path, period: Duration) -> bool {
    let Ok(modified) = path.metadata().and_then(|metadata| metadata.modified()) else {
        return false;
    };
    modified.elapsed().is_ok_and(|age| age < period)
}

/// Whether any process has the file open for writing.
pub fn is_open_for_writing(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| has_writer(&file) == Some(true))
}

/// Whether the file is missing and its folder has just changed, as after a removal or a rename.
pub fn may_have_just_gone(path: &Path) -> bool {
    !path.exists()
        && path
            .parent()
            .is_some_and(|folder| has_changed_within(folder, SAVE_PAUSE))
}

/// Whether the file is missing, and the last change to its folder only took a file away.
pub fn may_have_just_been_removed(path: &Path) -> bool {
    may_have_just_gone(path) && newest_siblings(path).is_empty()
}

/// Some editors rename a file to a name such as `config.toml~` before they write it anew.
fn has_fresh_backup(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    newest_siblings(path)
        .iter()
        .any(|entry| entry.file_name().to_string_lossy().contains(&*name))
}

/// The entries beside `path` that the last change to their folder made or renamed, or that have
/// changed since.
fn newest_siblings(path: &Path) -> Vec<DirEntry> {
    let folder = path.parent().unwrap_or(path);
    let Ok(metadata) = folder.metadata() else {
        return Vec::new();
    };
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };

    let folder_changed = since_epoch(metadata.mtime(), metadata.mtime_nsec());
    entries
        .flatten()
        .filter(|entry| has_changed_since(entry, folder_changed))
        .collect()
}

fn has_changed_since(entry: &DirEntry, time: Duration) -> bool {
    let Ok(metadata) = entry.metadata() else {
        return false;
    };
    since_epoch(metadata.ctime(), metadata.ctime_nsec()) + TIMESTAMP_TOLERANCE >= time
}

fn since_epoch(secs: i64, nanos: i64) -> Duration {
    Duration::new(secs.max(0) as u64, nanos as u32)
}
