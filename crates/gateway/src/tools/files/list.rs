//! `list_directory`. Each entry is checked against the path rules by itself, and one that may not
//! be read shows nothing but its name.

use std::fs::DirEntry;
use std::io;
use std::path::Path;

use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_protocol::Limits;
use ravenclaws_sys::files::descriptor_path;

use super::escape_newlines;
use super::open::open_folder;
use crate::tools::ClippedOutput;

const MAX_ENTRIES: usize = 100_000;

pub(super) fn list_directory(
    path: &Path,
    rules: &PathRules,
    limits: &Limits,
) -> io::Result<String> {
    let folder = open_folder(path)?;
    let mut lines = Vec::new();
    for entry in std::fs::read_dir(descriptor_path(&folder))?.take(MAX_ENTRIES) {
        if let Some(line) = describe_entry(path, &entry?, rules) {
            lines.push(line);
        }
    }
    lines.sort();

    if lines.is_empty() {
        lines.push("[the folder is empty]".into());
    } else if lines.len() == MAX_ENTRIES {
        lines.push(format!("[only {MAX_ENTRIES} entries are listed]"));
    }

    let mut output = ClippedOutput::new(limits.output_bytes());
    for line in &lines {
        output.push(line.as_bytes());
    }
    Ok(output.into_text())
}

/// The line for one entry of `folder`. `None` if the entry cannot be examined, as when it is gone.
fn describe_entry(folder: &Path, entry: &DirEntry, rules: &PathRules) -> Option<String> {
    let name = escape_newlines(entry.file_name());
    let metadata = entry.metadata().ok()?;
    let access = if metadata.is_dir() {
        Access::List
    } else {
        Access::Read
    };
    let is_readable = rules.check(&folder.join(entry.file_name()), access).is_ok();
    let link_target = std::fs::read_link(entry.path());

    let line = if !is_readable {
        format!("{name} (not readable)\n")
    } else if let Ok(target) = link_target {
        format!("{name} -> {}\n", escape_newlines(target))
    } else if metadata.is_dir() {
        format!("{name}/\n")
    } else {
        format!("{name} ({} bytes)\n", metadata.len())
    };
    Some(line)
}
