//! `search_files`. It reads only the files that `walk.rs` yields, each of which has passed the path
//! rules, and it ends early when its time is up or its call is cancelled.

use std::io::{self, BufRead, Read};
use std::path::Path;
use std::time::Instant;

use ignore::overrides::{Override, OverrideBuilder};
use ravenclaws_protocol::Limits;
use ravenclaws_protocol::text::truncate;
use regex::bytes::Regex;

use super::open::open_to_read;
use super::read::is_binary;
use super::view::FileViews;
use super::walk::FileWalk;
use super::{CancellationFlag, escape_newlines};
use crate::tools::ClippedOutput;

/// A longer line is searched in pieces of this size.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// How much of a matching line is shown. Up to half of that lies before the match.
const MAX_EXCERPT_BYTES: usize = 400;

pub(super) fn search_files(
    root: &Path,
    pattern: &str,
    glob: Option<&str>,
    views: FileViews<'_>,
    limits: &Limits,
    cancellation: &CancellationFlag,
) -> io::Result<String> {
    let regex = Regex::new(pattern).map_err(|error| {
        io::Error::other(format!("`pattern` is not a regular expression: {error}"))
    })?;
    let glob_filter = compile_glob(root, glob)
        .map_err(|error| io::Error::other(format!("`glob` is not valid: {error}")))?;
    // A root that is missing is an error, not a search without matches.
    root.symlink_metadata()?;

    let mut output = ClippedOutput::new(limits.output_bytes());
    let mut unreadable = 0_usize;
    let started_at = Instant::now();
    for path in FileWalk::new(root, views.rules) {
        if cancellation.is_set() {
            break;
        }
        if started_at.elapsed() > limits.timeout() {
            output.push(b"[the search ran out of time ([limits] timeout_secs)]");
            break;
        }
        if glob_filter.matched(&path, false).is_ignore() {
            continue;
        }

        let name = display_name(root, &path);
        let searched = search_file(&path, &name, &regex, views, &mut output, cancellation);
        // A file that vanished holds no match, and nor does a FIFO or a socket.
        if searched.is_err() && (path.is_file() || path.is_dir()) {
            unreadable += 1;
        }
    }

    let mut text = if output.total_bytes() == 0 {
        "[no matches]".into()
    } else {
        output.into_text()
    };
    if unreadable > 0 {
        text +=
            &format!("\n[{unreadable} files or folders could not be read, and were not searched]");
    }
    Ok(text)
}

/// Without a glob, the filter lets every file through.
fn compile_glob(root: &Path, glob: Option<&str>) -> Result<Override, ignore::Error> {
    let mut builder = OverrideBuilder::new(root);
    if let Some(glob) = glob {
        builder.add(glob)?;
    }
    builder.build()
}

/// A file's path relative to `root`, or its whole path if it is the root itself.
fn display_name(root: &Path, path: &Path) -> String {
    match path.strip_prefix(root) {
        Ok(relative) if !relative.as_os_str().is_empty() => escape_newlines(relative),
        _ => escape_newlines(path),
    }
}

/// Adds `name:line:text` to `output` for each matching line of a text file.
fn search_file(
    path: &Path,
    name: &str,
    regex: &Regex,
    views: FileViews<'_>,
    output: &mut ClippedOutput,
    cancellation: &CancellationFlag,
) -> io::Result<()> {
    let file = open_to_read(path)?;
    let mut reader = views.reader(path, &file)?;
    if is_binary(&mut reader)? {
        return Ok(());
    }

    let mut line = Vec::new();
    let mut line_number = 1_u64;
    while !cancellation.is_set() {
        let mut piece = (&mut reader).take(MAX_LINE_BYTES);
        if piece.read_until(b'\n', &mut line)? == 0 {
            break;
        }

        let text = without_line_ending(&line);
        if let Some(found) = regex.find(text) {
            let excerpt_start = found.start().saturating_sub(MAX_EXCERPT_BYTES / 2);
            let rest = String::from_utf8_lossy(&text[excerpt_start..]);
            let excerpt = truncate(&rest, MAX_EXCERPT_BYTES);
            output.push(format!("{name}:{line_number}:{excerpt}\n").as_bytes());
        }

        if line.ends_with(b"\n") {
            line_number += 1;
        }
        line.clear();
    }
    Ok(())
}

fn without_line_ending(line: &[u8]) -> &[u8] {
    match line.strip_suffix(b"\n") {
        Some(text) => text.strip_suffix(b"\r").unwrap_or(text),
        None => line,
    }
}
