//! Tells our files and links from the jail's, in a home that outlasts the run.
//!
//! An inventory lists what we last put into such a home. It is stored beside the home, where no
//! jail can reach it. What the jail has made under a name that we need for a link is renamed, not
//! deleted, unless it is a link or an empty folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use ravenclaws_protocol::random;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tracing::warn;

use super::HomeFiles;
use super::slot::FileSlot;

/// A home with more entries than this is taken to hold data.
const MAX_ENTRIES_SEARCHED: usize = 10_000;
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(2);
const BACKUP_SUFFIX_BYTES: usize = 4;

/// Our files and links in one home, by their paths relative to it.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Inventory {
    files: Vec<PathBuf>,
    links: Vec<PathBuf>,
}

impl Inventory {
    /// Lists those of `contents` that lie in `home`.
    fn of(contents: &HomeFiles, home: &Path) -> Self {
        Self {
            files: relative_paths(&contents.files, home),
            links: relative_paths(&contents.links, home),
        }
    }

    fn path(home: &Path) -> PathBuf {
        home.with_added_extension("json")
    }

    /// An inventory that is missing or unreadable counts as empty.
    fn load(home: &Path) -> Self {
        let bytes = fs::read(Self::path(home)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn save(&self, home: &Path) -> io::Result<()> {
        let mut temporary = NamedTempFile::new_in(home.parent().unwrap_or(home))?;
        temporary.write_all(&serde_json::to_vec(self)?)?;
        temporary.persist(Self::path(home))?;
        Ok(())
    }
}

fn relative_paths<T>(entries: &[(PathBuf, T)], home: &Path) -> Vec<PathBuf> {
    entries
        .iter()
        .filter_map(|(path, _)| path.strip_prefix(home).ok())
        .map(PathBuf::from)
        .collect()
}

/// Readies `home` to be populated with `contents`. This removes what we put there before and do not
/// want any more, makes room for new links, and updates the inventory.
pub(super) fn make_room_for(contents: &HomeFiles, home: &Path) -> io::Result<()> {
    let earlier = Inventory::load(home);
    let wanted = Inventory::of(contents, home);
    if wanted == earlier {
        return Ok(());
    }

    for file in &earlier.files {
        if !wanted.files.contains(file)
            && let Ok(slot) = FileSlot::find(home, &home.join(file))
        {
            let _ = fs::remove_file(slot.path());
        }
    }

    for link in &earlier.links {
        if !wanted.links.contains(link)
            && let Ok(slot) = FileSlot::find(home, &home.join(link))
            && slot.path().is_symlink()
        {
            fs::remove_file(slot.path())?;
            remove_empty_folders_above(home, link);
        }
    }

    for link in &wanted.links {
        if !earlier.links.contains(link) {
            move_out_of_the_way(home, &home.join(link))?;
        }
    }

    wanted.save(home)
}

/// Frees the name of each of the links in `contents`, where a jail has put something else since.
pub(super) fn make_room_for_all_links(contents: &HomeFiles, home: &Path) -> io::Result<()> {
    for (link, _) in &contents.links {
        move_out_of_the_way(home, link)?;
    }
    Ok(())
}

/// Waits until no other run is populating `home`. The turn lasts while the file is open.
pub(super) fn take_turn(home: &Path) -> io::Result<File> {
    let file = File::create(home.with_added_extension("turn"))?;
    let deadline = Instant::now() + MAX_WAIT_FOR_TURN;
    // A run that has been stopped must not hold up the others for good.
    while file.try_lock().is_err() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(file)
}

/// Removes the folders that led only to `link`, so that they are not taken for the jail's own.
fn remove_empty_folders_above(home: &Path, link: &Path) {
    for folder in link.ancestors().skip(1) {
        if folder == Path::new("") {
            return;
        }
        let Ok(slot) = FileSlot::find(home, &home.join(folder)) else {
            return;
        };
        if fs::remove_dir(slot.path()).is_err() {
            return;
        }
    }
}

/// Frees `path` for a link. The user has granted their own file or folder of that name, and the
/// jail's must not hide it.
fn move_out_of_the_way(home: &Path, path: &Path) -> io::Result<()> {
    let Ok(slot) = FileSlot::find(home, path) else {
        return Ok(());
    };
    if slot.is_free() || slot.path().is_symlink() {
        return Ok(());
    }

    let was_empty_folder = fs::remove_dir(slot.path()).is_ok();
    if was_empty_folder {
        return Ok(());
    }

    let id = hex::encode(random::<BACKUP_SUFFIX_BYTES>()?);
    let suffix = format!("before-grant-{id}");
    fs::rename(slot.path(), slot.path().with_added_extension(&suffix))?;

    let path = path.display();
    warn!(
        "{path} leads to the path that you have granted; what was there is kept as {path}.{suffix}"
    );
    Ok(())
}

/// Whether `path`, which is relative to a lasting `home`, is one of our files or links there, or a
/// folder that leads to one.
pub fn is_populated_by_us(home: &Path, path: &Path) -> bool {
    let Inventory { files, links } = Inventory::load(home);
    files
        .iter()
        .chain(&links)
        .any(|ours| ours.starts_with(path))
}

/// Whether a lasting `home` holds a regular file that we did not put there.
pub fn holds_program_data(home: &Path) -> bool {
    let inventory = Inventory::load(home);
    let our_files: Vec<PathBuf> = inventory.files.iter().map(|file| home.join(file)).collect();

    let mut folders = vec![home.to_owned()];
    let mut entries_seen = 0;
    while let Some(folder) = folders.pop() {
        let Ok(entries) = folder.read_dir() else {
            continue;
        };
        for entry in entries.flatten() {
            let Ok(file_type) = entry.file_type() else {
                continue;
            };

            entries_seen += 1;
            if entries_seen > MAX_ENTRIES_SEARCHED {
                return true;
            }
            if file_type.is_file() && !our_files.contains(&entry.path()) {
                return true;
            }
            if file_type.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    false
}
