//! Where a path leads, and which file a program's name means.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

/// As many links as the kernel follows in one path.
pub const MAX_LINKS: usize = 40;

/// Whether `path` says where it leads, if there is no link in it.
pub fn is_plain(path: &Path) -> bool {
    path.is_absolute() && path.components().all(|part| part != Component::ParentDir)
}

/// The absolute `path` with every link followed, even one that dangles. Its end need not exist.
pub fn real(path: &Path) -> io::Result<PathBuf> {
    let backwards = |path: &Path| -> Vec<OsString> {
        path.components()
            .rev()
            .map(|part| part.as_os_str().into())
            .collect()
    };
    let (mut resolved, mut ahead, mut links) = (PathBuf::from("/"), backwards(path), 0);
    if path.as_os_str().len() > libc::PATH_MAX as usize {
        return Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG));
    }
    // Most paths hold no link, which one call can tell.
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    if is_plain(path)
        && matches!(
            openat2(AT_FDCWD, path, how),
            Ok(_) | Err(nix::Error::ENOENT)
        )
    {
        return Ok(tidy(path));
    }
    while let Some(name) = ahead.pop() {
        if name == ".." {
            resolved.pop();
        } else if name != "." {
            resolved.push(name);
            match std::fs::read_link(&resolved) {
                Ok(_) if links == MAX_LINKS => {
                    return Err(io::Error::from_raw_os_error(libc::ELOOP));
                }
                Ok(target) => {
                    links += 1;
                    resolved.pop();
                    ahead.extend(backwards(&target));
                }
                Err(error) if error.raw_os_error().is_none() => return Err(error),
                Err(_) => {}
            }
        }
    }
    Ok(resolved)
}

/// Like [`real`], but a link at the very end is not followed.
pub fn real_parent(path: &Path) -> io::Result<PathBuf> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Ok(real(parent)?.join(name)),
        _ => real(path),
    }
}

/// The absolute `path` without `.` and `..`, by its text alone.
pub fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::ParentDir => drop(tidy.pop()),
            part => tidy.push(part),
        }
        tidy
    })
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

pub fn same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// The absolute folders of this process's `PATH`.
pub fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").filter(|path| !path.is_empty());
    std::env::split_paths(&path.unwrap_or("/usr/local/bin:/usr/bin:/bin".into()))
        .filter(|folder| folder.is_absolute())
        .collect()
}

pub fn find_program(name: &str, search_path: &[PathBuf]) -> Option<PathBuf> {
    search_path
        .iter()
        .map(|folder| folder.join(name))
        .find(|path| is_executable(path))
}
