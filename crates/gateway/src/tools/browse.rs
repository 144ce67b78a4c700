//! `list_directory` and `search_files`. Every file that they meet is put to the policy by itself.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Weak;
use std::time::Instant;

use ignore::overrides::OverrideBuilder;
use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_protocol::Limits;
use ravenclaws_protocol::text::truncate;
use ravenclaws_sys::files::descriptor_path;
use regex::bytes::Regex;

use super::beneath::{open_folder, open_to_read};
use super::clip::Clip;
use super::read::is_binary;
use super::walk;

const MAX_ENTRIES: usize = 100_000;
/// A longer line is searched in pieces of this size.
const LINE_BYTES: u64 = 1 << 20;
const SHOWN_BYTES: usize = 400;

/// A name on one line, whatever it holds.
fn one_line(name: impl AsRef<Path>) -> String {
    name.as_ref().to_string_lossy().replace('\n', "\\n")
}

pub fn list(path: &Path, rules: &PathRules, limits: &Limits) -> io::Result<String> {
    let folder = open_folder(path)?;
    let mut lines = Vec::new();
    for entry in std::fs::read_dir(descriptor_path(&folder))?.take(MAX_ENTRIES) {
        let entry = entry?;
        let (name, Ok(about)) = (one_line(entry.file_name()), entry.metadata()) else {
            continue;
        };
        let is_allowed = rules
            .check(
                &path.join(entry.file_name()),
                Access::new(false, about.is_dir()),
            )
            .is_ok();
        lines.push(match std::fs::read_link(entry.path()) {
            _ if !is_allowed => format!("{name} (not readable)\n"),
            Ok(target) => format!("{name} -> {}\n", one_line(target)),
            Err(_) if about.is_dir() => format!("{name}/\n"),
            Err(_) => format!("{name} ({} bytes)\n", about.len()),
        });
    }
    lines.sort();
    match lines.len() {
        0 => lines.push("[the folder is empty]".into()),
        MAX_ENTRIES => lines.push(format!("[only {MAX_ENTRIES} entries are listed]")),
        _ => {}
    }
    let mut clip = Clip::new(limits.output_bytes());
    lines.iter().for_each(|line| clip.push(line.as_bytes()));
    Ok(clip.into_text())
}

/// It ends early once its `caller` is gone.
pub fn search(
    root: &Path,
    pattern: &str,
    glob: Option<&str>,
    rules: &PathRules,
    limits: &Limits,
    caller: &Weak<()>,
) -> io::Result<String> {
    let regex = Regex::new(pattern).map_err(|error| {
        io::Error::other(format!("`pattern` is not a regular expression: {error}"))
    })?;
    let mut wanted = OverrideBuilder::new(root);
    let wanted = glob
        .map_or(Ok(()), |glob| wanted.add(glob).map(drop))
        .and_then(|()| wanted.build());
    let wanted =
        wanted.map_err(|error| io::Error::other(format!("`glob` is not valid: {error}")))?;
    root.symlink_metadata()?;
    let (mut clip, started) = (Clip::new(limits.output_bytes()), Instant::now());
    let mut unreadable = 0;
    for path in walk::files(root, rules).take_while(|_| caller.strong_count() > 0) {
        if started.elapsed() > limits.timeout() {
            clip.push(b"[the search ran out of time ([limits] timeout_secs)]");
            break;
        }
        if !wanted.matched(&path, false).is_ignore() {
            let name = path
                .strip_prefix(root)
                .ok()
                .filter(|name| !name.as_os_str().is_empty());
            let searched = search_file(
                &path,
                &one_line(name.unwrap_or(&path)),
                &regex,
                &mut clip,
                caller,
            );
            // A file that vanished holds no match, and nor does a FIFO or a socket.
            unreadable += usize::from(searched.is_err() && (path.is_file() || path.is_dir()));
        }
    }
    let mut text = if clip.total() == 0 {
        "[no matches]".into()
    } else {
        clip.into_text()
    };
    if unreadable > 0 {
        text +=
            &format!("\n[{unreadable} files or folders could not be read, and were not searched]");
    }
    Ok(text)
}

fn search_file(
    path: &Path,
    name: &str,
    regex: &Regex,
    clip: &mut Clip,
    caller: &Weak<()>,
) -> io::Result<()> {
    let mut reader = BufReader::new(open_to_read(path)?);
    let (mut line, mut number) = (Vec::new(), 1_u64);
    if is_binary(&mut reader)? {
        return Ok(());
    }
    while caller.strong_count() > 0
        && (&mut reader)
            .take(LINE_BYTES)
            .read_until(b'\n', &mut line)?
            > 0
    {
        let text = line
            .strip_suffix(b"\n")
            .map_or(&line[..], |text| text.strip_suffix(b"\r").unwrap_or(text));
        if let Some(found) = regex.find(text) {
            let shown =
                String::from_utf8_lossy(&text[found.start().saturating_sub(SHOWN_BYTES / 2)..]);
            clip.push(format!("{name}:{number}:{}\n", truncate(&shown, SHOWN_BYTES)).as_bytes());
        }
        number += u64::from(line.ends_with(b"\n"));
        line.clear();
    }
    Ok(())
}
