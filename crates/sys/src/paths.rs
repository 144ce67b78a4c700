//! Resolves paths as the kernel would, and finds the file that a program's name stands for.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs, io};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

/// The number of symbolic links that the kernel follows in one path.
pub const MAX_LINKS: usize = 40;

/// Stands in for a `PATH` that is unset or empty.
const DEFAULT_SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// The execute permission of the owner, the group and others.
const EXECUTE_BITS: u32 = 0o111;

/// Whether `path` is absolute and has no `..`. If it also has no link, it needs no resolving.
pub fn is_absolute_without_dotdot(path: &Path) -> bool {
    path.is_absolute() && path.components().all(|part| part != Component::ParentDir)
}

/// Follows every link in the absolute `path`, even one that dangles.
///
/// Unlike with [`fs::canonicalize`], the last components need not exist.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().len() > libc::PATH_MAX as usize {
        return Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG));
    }
    // Most paths hold no link, and one system call can tell.
    if is_absolute_without_dotdot(path) && has_no_links(path) {
        return Ok(normalize(path));
    }
    follow_links(path)
}

/// Whether the kernel reaches the end of `path`, or a missing name, without meeting a link.
fn has_no_links(path: &Path) -> bool {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    matches!(openat2(AT_FDCWD, path, how), Ok(_) | Err(Errno::ENOENT))
}

/// Resolves `path` one component at a time.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::from("/");
    let mut remaining = reversed_components(path);
    let mut links_followed = 0;

    while let Some(name) = remaining.pop() {
        if name == "." {
            continue;
        }
        if name == ".." {
            resolved.pop();
            continue;
        }

        // An absolute link's first component is `/`, and pushing that starts again at the root.
        resolved.push(name);
        let target = match fs::read_link(&resolved) {
            Ok(target) => target,
            // The kernel was never asked, as for a name with a NUL in it.
            Err(error) if error.raw_os_error().is_none() => return Err(error),
            // The name is not a link, is missing or is out of reach, so it stays as written.
            Err(_) => continue,
        };

        if links_followed == MAX_LINKS {
            return Err(io::Error::from_raw_os_error(libc::ELOOP));
        }
        links_followed += 1;
        resolved.pop();
        remaining.extend(reversed_components(&target));
    }
    Ok(resolved)
}

/// Returns the components of `path` as a stack, with the first one on top.
fn reversed_components(path: &Path) -> Vec<OsString> {
    path.components()
        .rev()
        .map(|part| part.as_os_str().into())
        .collect()
}

/// Like [`real_path`], but a link in the last component is not followed.
pub fn real_path_no_follow(path: &Path) -> io::Result<PathBuf> {
    if let Some(parent) = path.parent()
        && let Some(name) = path.file_name()
    {
        return Ok(real_path(parent)?.join(name));
    }
    real_path(path)
}

/// Removes `.` and `..` from the absolute `path`, without consulting the file system.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(part);
        }
    }
    normalized
}

/// Whether `path` leads to a regular file with any execute bit set.
pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.mode() & EXECUTE_BITS != 0)
}

/// Whether both paths exist and lead to the same inode.
pub fn same_file(a: &Path, b: &Path) -> bool {
    let Ok(a) = a.metadata() else {
        return false;
    };
    let Ok(b) = b.metadata() else {
        return false;
    };
    a.dev() == b.dev() && a.ino() == b.ino()
}

/// Returns the folders of this process's `PATH`, leaving out any that is not absolute.
pub fn search_path() -> Vec<PathBuf> {
    let path = match env::var_os("PATH") {
        Some(path) if !path.is_empty() => path,
        _ => DEFAULT_SEARCH_PATH.into(),
    };
    env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .collect()
}

/// Returns the first executable file called `name` in the folders of `search_path`.
pub fn find_program(name: &str, search_path: &[PathBuf]) -> Option<PathBuf> {
    search_path
        .iter()
        .map(|folder| folder.join(name))
        .find(|path| is_executable(path))
}
