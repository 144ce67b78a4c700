//! `edit_file`. An edit replaces text that occurs exactly once, and keeps every other byte of the
//! file. It is refused if the file changes while the edit is made.

use std::fs::File;
use std::io;
use std::path::Path;

use memchr::{memchr_iter, memmem};
use ravenclaws_protocol::Limits;
use ravenclaws_store::{FileVersion, SeenFiles};

use super::atomic_write::{lock_folder, save_unless_changed};
use super::keep::FileJournal;
use super::open::{open_folder, open_regular_file};
use super::read::read_to_end_within;
use super::view::FileViews;

pub(super) fn edit_file(
    path: &Path,
    old: &str,
    new: &str,
    views: FileViews<'_>,
    limits: &Limits,
    seen: &SeenFiles,
    journal: &mut FileJournal,
) -> io::Result<String> {
    let folder = open_folder(path.parent().unwrap_or(path))?;
    let name = Path::new(path.file_name().unwrap_or(path.as_os_str()));
    let _lock = lock_folder(&folder)?;

    let file = open_regular_file(&folder, name, File::options().read(true))?;
    let before = FileVersion::read(&file)?;
    let original = read_to_end_within(&file, limits.message_mb)?;
    let (content, line) = views.edit(path, &original, old, new)?;

    let saved = journal.write(path, || {
        save_unless_changed(&folder, name, &content, Some(before.stamp))
    })?;
    seen.record_change(path, &before, saved.version);

    Ok(format!(
        "Edited {} at line {line}.{}",
        path.display(),
        saved.caveats
    ))
}

/// Replaces the one occurrence of `old` in `content` with `new`. Returns the new content, and the
/// offset at which the edit starts.
pub fn apply_edit(mut content: Vec<u8>, old: &str, new: &str) -> io::Result<(Vec<u8>, usize)> {
    if old.is_empty() {
        return Err(io::Error::other(
            "`old` is empty; to make a file or add to its end, use write_file",
        ));
    }

    // Models write `\n`, whatever line ending the file uses.
    let (old, new) = if uses_only_crlf(&content) && !old.contains('\r') {
        (to_crlf(old), to_crlf(new))
    } else {
        (old.to_owned(), new.to_owned())
    };

    let Some(offset) = memmem::find(&content, old.as_bytes()) else {
        return Err(io::Error::other(
            "`old` is not in the file; read it again, and match its whitespace",
        ));
    };
    // The search resumes one byte on, so an occurrence that overlaps the first counts too.
    if memmem::find(&content[offset + 1..], old.as_bytes()).is_some() {
        return Err(io::Error::other(
            "`old` occurs more than once; include more of the text around it",
        ));
    }

    content.splice(offset..offset + old.len(), new.bytes());
    Ok((content, offset))
}

pub(super) fn count_newlines(content: &[u8]) -> usize {
    memchr_iter(b'\n', content).count()
}

fn uses_only_crlf(content: &[u8]) -> bool {
    let newlines = count_newlines(content);
    newlines > 0 && memmem::find_iter(content, "\r\n").count() == newlines
}

fn to_crlf(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\n', "\r\n")
}
