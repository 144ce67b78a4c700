//! `write_file` and `edit_file`. A write happens whole or not at all, and never over a change that the agent missed.

use std::fs::{File, Metadata, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use memchr::memmem;
use nix::fcntl::OFlag;
use ravenclaws_protocol::Limits;
use ravenclaws_store::{Extent, SeenFiles, Stamp, Version};

use super::attributes;
use super::beneath::{make_parent, open, open_file, open_folder, open_to_read};
use super::draft::{Draft, remove_abandoned};

const LOCK_WAIT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(1);
const CHANGED_SINCE_READ: &str = "it has changed since you last read or wrote it, so nothing was written; read it again, and keep those changes";

/// Waits until no other instance writes in this folder, and keeps them out until the result is dropped. The lock is
/// on the folder, because a write puts another file in the old one's place, and instances may share no other state.
fn lock_folder(folder: &OwnedFd) -> io::Result<File> {
    let lock = File::from(open(
        folder,
        Path::new("."),
        OFlag::O_RDONLY | OFlag::O_DIRECTORY,
    )?);
    let started = Instant::now();
    // Any other error means that the file system has no locks. There, the stamp that `save` compares is the only check.
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        if started.elapsed() > LOCK_WAIT {
            let seconds = LOCK_WAIT.as_secs();
            return Err(io::Error::other(format!(
                "another program has kept its folder locked for {seconds} s, so nothing was written; try again"
            )));
        }
        std::thread::sleep(LOCK_POLL);
    }
    Ok(lock)
}

/// The file, opened to append, which also shows that its mode lets us write it.
fn existing(folder: &OwnedFd, name: &Path) -> io::Result<Option<File>> {
    match open_file(folder, name, File::options().append(true)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// What a replacement left behind.
struct Saved {
    version: Version,
    /// Sentences about what could not be kept, each after a space.
    remarks: String,
}

/// Puts `content` in the place of `name`. With a stamp that is `expected`, only if the file there still has it.
fn save(
    folder: &OwnedFd,
    name: &Path,
    content: &[u8],
    expected: Option<Stamp>,
) -> io::Result<Saved> {
    save_if(folder, name, content, || {
        let Some(expected) = expected else {
            return Ok(());
        };
        let now = File::from(open(folder, name, OFlag::O_PATH)?).metadata()?;
        if Stamp::of(&now) != expected {
            return Err(io::Error::other(CHANGED_SINCE_READ));
        }
        Ok(())
    })
}

/// `check` runs at the last moment, and its error leaves the old file in place.
fn save_if(
    folder: &OwnedFd,
    name: &Path,
    content: &[u8],
    check: impl FnOnce() -> io::Result<()>,
) -> io::Result<Saved> {
    let old = existing(folder, name)?;
    let mut draft = Draft::new(folder)?;
    let mut remarks = String::new();
    if let Some(old) = &old {
        attributes::copy(old, &draft.file)?;
        remarks = remarks_on(&old.metadata()?, &draft.file.metadata()?);
    }
    draft.file.write_all(content)?;
    draft.file.sync_data()?;
    // An editor or a command takes no lock, and may have saved the file while the draft was written.
    check()?;
    draft.publish(name)?;
    Ok(Saved {
        version: Version::of(&draft.file)?,
        remarks,
    })
}

fn remarks_on(old: &Metadata, new: &Metadata) -> String {
    let mut remarks = String::new();
    // Writing in place would also change the other names, which may lie outside the grants.
    if old.nlink() > 1 {
        remarks += " Its other names (hard links) keep the old content.";
    }
    if old.uid() != new.uid() || old.gid() != new.gid() {
        remarks += &format!(
            " Its owner was {}:{}, and is {}:{}.",
            old.uid(),
            old.gid(),
            new.uid(),
            new.gid()
        );
    }
    remarks
}

/// Writes a file whole or not at all. It takes no lock, so its caller may hold one.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let (folder, name) = make_parent(path)?;
    save(&folder, name, content, None).map(drop)
}

/// Like [`replace`], in turn with other instances, and only if `check` passes just before the file is replaced.
pub fn replace_if(
    path: &Path,
    content: &[u8],
    check: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let (folder, name) = make_parent(path)?;
    let _lock = lock_folder(&folder)?;
    save_if(&folder, name, content, check).map(drop)
}

pub fn write(path: &Path, content: &str, seen: &SeenFiles) -> io::Result<String> {
    let (folder, name) = make_parent(path)?;
    let _lock = lock_folder(&folder)?;
    let before = version_if_seen(path, seen)?;
    if before.is_some_and(|before| seen.warn_if_changed(path, &before)) {
        return Err(io::Error::other(CHANGED_SINCE_READ));
    }
    let saved = save(
        &folder,
        name,
        content.as_bytes(),
        before.map(|before| before.stamp),
    )?;
    seen.record(path, saved.version, Extent::Whole);
    Ok(format!(
        "Wrote {} bytes to {}.{}",
        content.len(),
        path.display(),
        saved.remarks
    ))
}

/// `None` if the agent has never seen the file, or it is gone.
fn version_if_seen(path: &Path, seen: &SeenFiles) -> io::Result<Option<Version>> {
    if !seen.contains(path) {
        return Ok(None);
    }
    match open_to_read(path) {
        Ok(file) => Version::of(&file).map(Some),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Ok(Some(Version::unread(&path.metadata()?)))
        }
        Err(error) => Err(error),
    }
}

pub fn append(path: &Path, content: &str, seen: &SeenFiles) -> io::Result<String> {
    let (folder, name) = make_parent(path)?;
    let _lock = lock_folder(&folder)?;
    remove_abandoned(&folder);
    let before = version_if_seen(path, seen)?;
    // Made empty first, so that two programs which both find it missing both add to it.
    let made = open(
        &folder,
        name,
        OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT | OFlag::O_EXCL,
    );
    let mut file = match made {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            open_file(&folder, name, File::options().append(true))?
        }
        made => made?.into(),
    };
    let about = file.metadata()?;
    if about.nlink() > 1 {
        return Err(io::Error::other(
            "it has other names (hard links), which may lie outside the grants; replace it instead",
        ));
    }
    file.write_all(content.as_bytes())
        .inspect_err(|_| drop(file.set_len(about.len())))?;
    if let Some(before) = before
        && let Ok(Some(after)) = version_if_seen(path, seen)
    {
        seen.record_change(path, &before, after);
    }
    Ok(format!(
        "Appended {} bytes to {}.",
        content.len(),
        path.display()
    ))
}

/// A whole file, unless it has more than `most_mb`.
pub fn content_of(path: &Path, most_mb: u64) -> io::Result<Vec<u8>> {
    read_whole(&open_to_read(path)?, most_mb)
}

fn read_whole(file: &File, most_mb: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take((most_mb << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most_mb << 20 {
        return Err(io::Error::other(format!(
            "it is larger than {most_mb} MiB ([limits] message_mb)"
        )));
    }
    Ok(bytes)
}

pub fn edit(
    path: &Path,
    old: &str,
    new: &str,
    limits: &Limits,
    seen: &SeenFiles,
) -> io::Result<String> {
    let folder = open_folder(path.parent().unwrap_or(path))?;
    let name = Path::new(path.file_name().unwrap_or(path.as_os_str()));
    let _lock = lock_folder(&folder)?;
    let file = open_file(&folder, name, File::options().read(true))?;
    let before = Version::of(&file)?;
    let (bytes, at) = edited(read_whole(&file, limits.message_mb)?, old, new)?;
    let saved = save(&folder, name, &bytes, Some(before.stamp))?;
    seen.record_change(path, &before, saved.version);
    let line = memchr::memchr_iter(b'\n', &bytes[..at]).count() + 1;
    Ok(format!(
        "Edited {} at line {line}.{}",
        path.display(),
        saved.remarks
    ))
}

/// `bytes` after an edit, and where that starts.
pub fn edited(mut bytes: Vec<u8>, old: &str, new: &str) -> io::Result<(Vec<u8>, usize)> {
    if old.is_empty() {
        return Err(io::Error::other(
            "`old` is empty; to make a file or add to its end, use write_file",
        ));
    }
    // Models write `\n` whatever the file uses.
    let newlines = memchr::memchr_iter(b'\n', &bytes).count();
    let uses_crlf = newlines > 0
        && memmem::find_iter(&bytes, "\r\n").count() == newlines
        && !old.contains('\r');
    let [old, new] = [old, new].map(|text| {
        if uses_crlf {
            text.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            text.into()
        }
    });
    let at = memmem::find(&bytes, old.as_bytes()).ok_or_else(|| {
        io::Error::other("`old` is not in the file; read it again, and match its whitespace")
    })?;
    if memmem::find(&bytes[at + 1..], old.as_bytes()).is_some() {
        return Err(io::Error::other(
            "`old` occurs more than once; include more of the text around it",
        ));
    }
    bytes.splice(at..at + old.len(), new.bytes());
    Ok((bytes, at))
}
