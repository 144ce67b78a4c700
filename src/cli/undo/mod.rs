//! `changes` and `undo`: what calls did to files, and taking that back.
//!
//! An agent chose these paths and wrote these files, so all of it is made safe for a terminal.

mod args;
mod changes;
mod diff;
mod selection;
mod take_back;

use std::path::Path;

use console::Style;
use ravenclaws_audit::read::LogLine;
use ravenclaws_audit::read::summary::summarize;
use ravenclaws_protocol::text::truncate;
use ravenclaws_undo::{ChangeKind, FileChange, FileKind};
use serde_json::{Value, json};

pub use self::args::{ChangesArgs, UndoArgs};
pub use self::changes::list_changes;
pub use self::take_back::undo;
use super::audit::{TIME_LENGTH, one_line};

const MAX_SUMMARY_BYTES: usize = 100;

/// One line that says which call, launch or undo `record` is.
fn heading_of(record: &LogLine) -> String {
    let time = truncate(&record.time(), TIME_LENGTH).replace('T', " ");
    let tool = record.member_text("tool");
    let summary = summarize(record);
    let shown = truncate(&summary, MAX_SUMMARY_BYTES);
    let ellipsis = if shown.len() < summary.len() {
        "…"
    } else {
        ""
    };
    let separator = if tool.is_empty() { "" } else { ": " };
    one_line(&format!(
        "{} {}  {time} UTC  {tool}{separator}{shown}{ellipsis}",
        record.kind_name(),
        record.seq
    ))
}

/// `path` for a person: from the project's folder if it lies there.
fn short_path(path: &Path, project: &Path) -> String {
    let relative = path
        .strip_prefix(project)
        .ok()
        .filter(|rest| *rest != Path::new(""));
    one_line(&relative.unwrap_or(path).to_string_lossy())
}

/// The path of `change`, with a slash after a folder's.
fn changed_path(change: &FileChange<'_>, project: &Path) -> String {
    let slash = if change.file_kind == FileKind::Folder {
        "/"
    } else {
        ""
    };
    format!("{}{slash}", short_path(change.path, project))
}

fn left_out_line(folder: &Path, project: &Path) -> String {
    let folder = short_path(folder, project);
    let text = format!("left out  {folder}/, which a build or an install makes again");
    format!("  {}", Style::new().dim().apply_to(text))
}

fn style_of(kind: ChangeKind) -> Style {
    match kind {
        ChangeKind::Created => Style::new().green(),
        ChangeKind::Modified => Style::new().yellow(),
        ChangeKind::Deleted => Style::new().red(),
        ChangeKind::Renamed => Style::new().cyan(),
    }
}

fn change_json(change: &FileChange<'_>) -> Value {
    let mut object = json!({
        "path": change.path.to_string_lossy(),
        "kind": change.kind,
        "undoable": change.is_undoable(),
    });
    if let Some(from) = change.from {
        object["from"] = json!(from.to_string_lossy());
    }
    if change.file_kind == FileKind::Folder {
        object["folder"] = json!(true);
    }
    object
}
