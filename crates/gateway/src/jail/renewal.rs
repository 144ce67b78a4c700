//! Clears what an earlier run's jails left in place of the shell's settings.
//!
//! The shell's home and cache outlast a run, but git's and the package managers' settings in them
//! must not. A jail of another run may be at work there meanwhile, so no link is followed.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ravenclaws_policy::profiles::FOLDERS;
use ravenclaws_sys::files::{descriptor_path, entries_of};

use super::HomeFiles;
use super::caches::remove_folder;

const OWNER_ALL: u32 = 0o700;

/// Removes every settings file that is not among `contents`, and all that would keep `contents`
/// from being put in place. A file that is about to be replaced stays, so that another run's jail
/// never finds it missing.
pub(super) fn clear_settings(contents: &HomeFiles, home: &Path, cache: &Path) -> io::Result<()> {
    let in_home = FOLDERS.home.settings.iter().map(|name| home.join(name));
    let in_cache = FOLDERS.home.cache_settings.iter();
    let mut paths: Vec<PathBuf> = in_home.collect();
    paths.extend(in_cache.map(|name| cache.join(name)));
    paths.extend(contents.files.iter().map(|(path, _)| path.clone()));

    for path in paths {
        let base = if path.starts_with(home) { home } else { cache };
        // What lies behind one of our links is the user's own.
        let mut links = contents.links.iter();
        if links.any(|(link, _)| path.starts_with(link)) {
            continue;
        }
        match clear(contents, base, &path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(io::Error::other(format!("{}: {error}", path.display())));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Walks from `base` to `path`, and removes the first thing that does not belong there.
fn clear(contents: &HomeFiles, base: &Path, path: &Path) -> io::Result<()> {
    let mut folder = unlock_folder(base)?;
    let mut walked = base.to_path_buf();
    for name in path.strip_prefix(base).map_err(io::Error::other)? {
        walked.push(name);
        let entry = descriptor_path(&folder).join(name);
        if walked == path {
            return remove_unless_ours(contents, &entry, path);
        }
        if !entry.symlink_metadata()?.is_dir() {
            return fs::remove_file(entry);
        }
        folder = unlock_folder(&entry)?;
    }
    Ok(())
}

/// `entry` leads to `path` through the descriptor of its folder.
fn remove_unless_ours(contents: &HomeFiles, entry: &Path, path: &Path) -> io::Result<()> {
    let metadata = entry.symlink_metadata()?;
    let mut our_files = contents.files.iter().map(|(file, _)| file);
    if !metadata.is_dir() {
        if metadata.is_file() && our_files.any(|file| file == path) {
            return Ok(());
        }
        return fs::remove_file(entry);
    }

    if !our_files.any(|file| file != path && file.starts_with(path)) {
        return remove_folder(entry);
    }
    let folder = unlock_folder(entry)?;
    for child in entries_of(&descriptor_path(&folder)) {
        remove_unless_ours(contents, &child.path(), &path.join(child.file_name()))?;
    }
    Ok(())
}

/// Opens a folder, and gives its owner back any permission that a jail has taken away.
fn unlock_folder(path: &Path) -> io::Result<File> {
    let folder = File::options()
        .read(true)
        .custom_flags(libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(path)?;
    let mut permissions = folder.metadata()?.permissions();
    if permissions.mode() & OWNER_ALL != OWNER_ALL {
        permissions.set_mode(permissions.mode() | OWNER_ALL);
        fs::set_permissions(descriptor_path(&folder), permissions)?;
    }
    Ok(folder)
}
