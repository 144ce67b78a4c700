//! Describes what a call will do, for the person who is asked to approve it.
//!
//! Whatever the caller wrote is indented, so that it cannot pass for our own text.

mod file_change;

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use ravenclaws_policy::paths::Access;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_policy::{Plan, Subject};
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Raw, wire};

use self::file_change::FileChangePreview;
use crate::plan::Planner;
use crate::tools::BuiltinTool;

/// Arguments that are longer than this have each value truncated to [`MAX_VALUE_BYTES`].
const MAX_ARGUMENTS_BYTES: usize = 128 * 1024;
const MAX_VALUE_BYTES: usize = 8 * 1024;

impl Planner {
    /// The text that shows a call to its approver: its command or its change to a file, where it
    /// has one, after any other arguments.
    pub fn preview(
        &self,
        subject: Subject<'_>,
        plan: &Plan,
        arguments: &Raw,
        redactor: &Arc<Redactor>,
    ) -> String {
        let given = Object::or_empty(Some(arguments));

        let mut main_section = String::new();
        let mut keys_shown: &[&str] = &[];
        if matches!(subject, Subject::Builtin(name) if name == BuiltinTool::Shell.name()) {
            main_section = section("Command", &given.string("command").unwrap_or_default());
            keys_shown = &["command"];
        } else if let Some(path) = written_path(plan) {
            let change = FileChangePreview {
                planner: self,
                subject,
                path,
                arguments,
                redactor,
            };
            if let Some(diff) = change.diff() {
                main_section = section(&format!("Change to {path:?}"), &diff);
                keys_shown = &["content", "old", "new"];
            }
        }

        let mut preview = String::new();
        if let Some(metadata) = replaced_file(plan, &given)
            && main_section.is_empty()
        {
            preview = format!(
                "It replaces a file of {} bytes, and no difference can be shown.\n",
                metadata.len()
            );
        }
        let other_arguments = given.without(keys_shown);
        if !other_arguments.is_empty() || main_section.is_empty() {
            let json = truncate_long_values(other_arguments.finish());
            preview += &section("Arguments", &wire::indented(&json));
        }
        preview + &main_section
    }
}

/// A text that changes when the file that a call would replace has changed. An approval was for
/// the loss of the content at that time, so it must not cover other content.
pub fn replaced_file_version(plan: &Plan, arguments: &Raw) -> String {
    if !plan.paths.is_empty()
        && let Some(given) = Object::new(arguments)
        && let Some(file) = replaced_file(plan, &given)
    {
        let version = (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        return format!("{version:?}");
    }
    String::new()
}

/// `text` under a title, with each line indented.
pub fn section(title: &str, text: &str) -> String {
    let mut section = format!("{title}:\n");
    for line in text.split_terminator('\n') {
        section.extend(["    ", line, "\n"]);
    }
    section
}

/// The first path of `plan`, if the call writes it.
fn written_path(plan: &Plan) -> Option<&Path> {
    match plan.paths.first()? {
        (path, Access::Write) => Some(path),
        _ => None,
    }
}

/// The metadata of the existing file whose whole content the call would replace.
fn replaced_file(plan: &Plan, given: &Object) -> Option<Metadata> {
    let metadata = written_path(plan)?.metadata().ok()?;
    let replaces_content = given.json("content").is_some() && !given.is_true("append");
    (metadata.is_file() && replaces_content).then_some(metadata)
}

/// One long value must not push the others out of sight.
fn truncate_long_values(json: String) -> String {
    if json.len() <= MAX_ARGUMENTS_BYTES {
        return json;
    }
    wire::map_scalars(&json, |_key: Option<&str>, value: &str| {
        if value.len() <= MAX_VALUE_BYTES {
            return None;
        }
        let start = truncate(value, MAX_VALUE_BYTES);
        let more = value.len() - MAX_VALUE_BYTES;
        Some(format!("{start} [NOT SHOWN: {more} more bytes]"))
    })
}
