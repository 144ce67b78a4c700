//! Tells whether a file is in the middle of being saved, so that a part of a config is not taken for the whole.

use std::fs::{DirEntry, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use ravenclaws_sys::lease::has_writer;

use super::read_text;

/// How long after its last change a file that looks unfinished is still expected to be completed.
pub const SAVE_PAUSE: Duration = Duration::from_secs(2);
/// The same for a file that is open for writing. It is also the longest that anything waits for a save.
pub const LONGEST_SAVE: Duration = Duration::from_secs(5);
/// One rename may stamp a file and its folder this far apart.
const SAME_CHANGE: Duration = Duration::from_millis(10);
const POLL: Duration = Duration::from_millis(20);

/// Whether `text` has nothing but white space and comments.
pub fn is_blank(text: &str) -> bool {
    text.lines()
        .map(str::trim_start)
        .all(|line| line.is_empty() || line.starts_with('#'))
}

pub fn has_changed_within(path: &Path, period: Duration) -> bool {
    let Ok(modified) = path.metadata().and_then(|about| about.modified()) else {
        return false;
    };
    modified.elapsed().is_ok_and(|age| age < period)
}

pub fn is_open_for_writing(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| has_writer(&file))
}

/// Whether the file has just been removed, or renamed away.
pub fn may_have_just_gone(path: &Path) -> bool {
    !path.exists()
        && path
            .parent()
            .is_some_and(|folder| has_changed_within(folder, SAVE_PAUSE))
}

/// The entries that were made or renamed by the last change to the folder of `path`, or have changed since.
fn newest_beside(path: &Path) -> Vec<DirEntry> {
    let folder = path.parent().unwrap_or(path);
    let (Ok(about), Ok(entries)) = (folder.metadata(), folder.read_dir()) else {
        return Vec::new();
    };
    let time = |secs: i64, nanos: i64| Duration::new(secs.max(0) as u64, nanos as u32);
    let changed = time(about.mtime(), about.mtime_nsec());
    let is_new = |entry: &DirEntry| {
        entry
            .metadata()
            .is_ok_and(|it| time(it.ctime(), it.ctime_nsec()) + SAME_CHANGE >= changed)
    };
    entries.flatten().filter(is_new).collect()
}

/// Whether the last change to its folder took a file away, and this one is missing.
pub fn may_have_just_been_removed(path: &Path) -> bool {
    may_have_just_gone(path) && newest_beside(path).is_empty()
}

/// Some editors rename a file to a name such as `config.toml~` before they write it anew.
fn has_backup(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    newest_beside(path)
        .iter()
        .any(|entry| entry.file_name().to_string_lossy().contains(&*name))
}

pub fn is_being_saved(path: &Path) -> bool {
    if may_have_just_gone(path) {
        return has_backup(path);
    }
    if !path.is_file() || !has_changed_within(path, LONGEST_SAVE) {
        return false;
    }
    is_open_for_writing(path)
        || (has_changed_within(path, SAVE_PAUSE)
            && read_text(path).is_ok_and(|(_, text)| is_blank(&text)))
}

/// Returns the result of the first `attempt` that meets no save in progress, or of the last one within [`LONGEST_SAVE`].
pub fn once_saved<T>(mut attempt: impl FnMut() -> Attempt<T>) -> T {
    let since = Instant::now();
    loop {
        let Attempt { result, met_a_save } = attempt();
        if !met_a_save || since.elapsed() > LONGEST_SAVE {
            return result;
        }
        std::thread::sleep(POLL);
    }
}

/// One reading of files.
pub struct Attempt<T> {
    pub result: T,
    pub met_a_save: bool,
}
