//! What a call will do, for the person who is asked about it.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use ravenclaws_config::hooks::{Action, Event};
use ravenclaws_policy::paths::Access;
use ravenclaws_policy::redact::{MARK, QuestionRedactor, Redactor};
use ravenclaws_policy::{Plan, Subject};
use ravenclaws_protocol::text::{difference, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Decision, Effect, Raw, wire};
use serde_json::json;

use super::Planner;
use crate::hooks::RedactHook;
use crate::tools;
use crate::tools::Builtin;

/// A larger file is not compared.
const COMPARED_MB: u64 = 4;
/// Longer arguments have each value cut.
const WHOLE_BYTES: usize = 128 * 1024;
const VALUE_BYTES: usize = 8 * 1024;

fn section(title: &str, text: &str) -> String {
    // The margin keeps a caller's text from passing for ours.
    text.split_terminator('\n')
        .fold(format!("{title}:\n"), |all, line| {
            all + "    " + line + "\n"
        })
}

fn replaced_file(plan: &Plan, given: &Object) -> Option<Metadata> {
    let (path, _) = plan
        .paths
        .first()
        .filter(|(_, access)| *access == Access::Write)?;
    path.metadata().ok().filter(|about| {
        about.is_file() && given.text("content").is_some() && !given.is_true("append")
    })
}

/// Differs once the file that a call would replace has changed, since a yes was to the loss of other content.
pub fn replaced(plan: &Plan, arguments: &Raw) -> String {
    let file = plan
        .paths
        .first()
        .and_then(|_| replaced_file(plan, &Object::new(arguments)?));
    file.map(|about| {
        format!(
            "{:?}",
            (about.ino(), about.len(), about.ctime(), about.ctime_nsec())
        )
    })
    .unwrap_or_default()
}

/// Whether what an edit of `old` keeps of its first and last lines is all in the `readable` text.
fn keeps_only_readable_text(before: &str, old: &str, readable: &str) -> bool {
    let Some((head, tail)) = before.split_once(old) else {
        return false;
    };
    let head = head.rsplit('\n').next().unwrap_or_default();
    let tail = tail.lines().next().unwrap_or_default();
    readable.lines().any(|line| line.starts_with(head))
        && readable.lines().any(|line| line.ends_with(tail))
}

/// One long value must not push the others out of sight.
fn shortened(json: String) -> String {
    let shorten = |_: Option<&str>, text: &str| {
        let more = text
            .len()
            .checked_sub(VALUE_BYTES)
            .filter(|more| *more > 0)?;
        Some(format!(
            "{} [NOT SHOWN: {more} more bytes]",
            truncate(text, VALUE_BYTES)
        ))
    };
    if json.len() > WHOLE_BYTES {
        wire::map_scalars(&json, shorten)
    } else {
        json
    }
}

impl Planner {
    pub fn preview(
        &self,
        subject: Subject<'_>,
        plan: &Plan,
        arguments: &Raw,
        screen: &Arc<Redactor>,
    ) -> String {
        let given = Object::or_empty(Some(arguments));
        let (mut shown, mut spent) = (String::new(), &[][..]);
        let written = plan
            .paths
            .first()
            .filter(|(_, access)| *access == Access::Write);
        if let Subject::Builtin(name) = subject
            && name == Builtin::Shell.name()
        {
            (shown, spent) = (
                section("Command", &given.string("command").unwrap_or_default()),
                &["command"],
            );
        } else if let Some((path, change)) = written
            .and_then(|(path, _)| Some((path, self.change(subject, path, arguments, screen)?)))
        {
            (shown, spent) = (
                section(&format!("Change to {path:?}"), &change),
                &["content", "old", "new"],
            );
        }
        let rest = given.without(spent);
        if !rest.is_empty() || shown.is_empty() {
            shown.insert_str(
                0,
                &section("Arguments", &wire::indented(&shortened(rest.finish()))),
            );
        }
        if let Some(about) = replaced_file(plan, &given).filter(|_| spent.is_empty()) {
            shown.insert_str(
                0,
                &format!(
                    "It replaces a file of {} bytes, and no difference can be shown.\n",
                    about.len()
                ),
            );
        }
        shown
    }

    /// `None` unless the difference is known, and the caller may see the file as it is now.
    fn change(
        &self,
        subject: Subject<'_>,
        path: &Path,
        arguments: &Raw,
        screen: &Arc<Redactor>,
    ) -> Option<String> {
        let given = Object::new(arguments)?;
        let before = match tools::content_of(path, COMPARED_MB) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Ok(content) if self.may_show(subject, path, arguments) => content,
            _ => return None,
        };
        let is_builtin = matches!(subject, Subject::Builtin(_));
        let after = match (
            given.string("content"),
            given.string("old").zip(given.string("new")),
        ) {
            (Some(content), None) if given.is_true("append") && is_builtin => {
                [&before, content.as_bytes()].concat()
            }
            (Some(content), None) if given.text("old").or(given.text("new")).is_none() => {
                content.as_bytes().into()
            }
            (None, Some((old, new))) if is_builtin => {
                tools::edited(before.clone(), &old, &new).ok()?.0
            }
            _ => return None,
        };
        let before = str::from_utf8(&before).ok()?;
        let readable = if before.is_empty() {
            String::new()
        } else {
            self.as_readable(subject, before, screen)?
        };
        let readable_lines: HashSet<&str> = readable.lines().collect();
        let own_text = given.string("content").or(given.string("new"))?;
        let after = str::from_utf8(&after).ok()?;
        let changes = difference(before, after);
        let old = given.string("old").unwrap_or_default();
        let keeps_no_hidden_text =
            !old.is_empty() && keeps_only_readable_text(before, &old, &readable);
        // The name of a secret may be on a line that the difference leaves out or sets apart.
        let screened = QuestionRedactor::new(screen, "", false).sentence(after);
        let mut screened_lines = HashMap::new();
        if screened.lines().count() == after.lines().count() {
            screened_lines.extend(
                after
                    .lines()
                    .zip(screened.lines())
                    .filter(|(line, screened)| line != screened),
            );
        }

        let mut shown = String::new();
        // The last line with hidden text that is removed, as it is shown.
        let mut removed: Option<String> = None;
        for line in changes.split_inclusive('\n') {
            let (sign, text) = line.split_at_checked(1)?;
            let text = text.lines().next().unwrap_or_default();
            match sign {
                " " | "-" if !readable_lines.contains(text) => {
                    // A line of a longer secret, such as a key, does not look like one by itself.
                    let alone = self.as_readable(subject, text, screen)?;
                    let masked = if readable_lines.contains(alone.as_str()) {
                        &alone
                    } else {
                        MARK
                    };
                    shown += &format!("{sign}{masked}\n");
                    if sign == "-" {
                        removed = Some(masked.into());
                    }
                }
                "+" => {
                    let added = screened_lines.get(text).copied().unwrap_or(text);
                    // An edit keeps the rest of its line. If that would bring hidden text to light, the arguments are shown.
                    let reveals = |removed: &String| removed.replacen(&*old, &own_text, 1) != added;
                    if !keeps_no_hidden_text
                        && !own_text.contains(text)
                        && removed.as_ref().is_some_and(reveals)
                    {
                        return None;
                    }
                    shown.extend([sign, added, &line[sign.len() + text.len()..]]);
                }
                _ => shown += line,
            }
        }
        (!shown.is_empty()).then_some(shown)
    }

    /// Whether the caller could read the file too, or would have only this same question to get past.
    fn may_show(&self, subject: Subject<'_>, path: &Path, arguments: &Raw) -> bool {
        let is_scratch =
            matches!(subject, Subject::Builtin(_)) && path.starts_with(self.scratch_folder());
        if !is_scratch && self.policy.check_path(subject, path, Access::Read).is_err() {
            return false;
        }
        let given = Object::or_empty(Some(arguments));
        let as_given = given
            .string("path")
            .unwrap_or_else(|| path.to_string_lossy());
        let mut against = Vec::from_iter(self.rule_against_reading(&as_given, path));
        for tool in self.reading_tools(subject) {
            for spelling in [&as_given, &path.to_string_lossy()] {
                let reading = json!({"path": spelling}).into();
                let judge = |reader: Subject<'_>, _: &Plan, _: super::Particulars<'_>| {
                    self.rule_against(reader, &reading)
                };
                against.extend(
                    self.examine(&tool, super::Particulars::local(&reading), judge)
                        .ok()
                        .flatten(),
                );
            }
        }
        let on_writing = self
            .rule_against(subject, arguments)
            .map(|decision| decision.source);
        let is_same_question =
            |it: &Decision| it.effect == Effect::Ask && Some(&it.source) == on_writing.as_ref();
        against.iter().all(is_same_question)
    }

    /// The tools of the same server that read the file at their `path`.
    fn reading_tools(&self, subject: Subject<'_>) -> Vec<String> {
        let Some((name, _)) = subject.behind() else {
            return Vec::new();
        };
        let Some(index) = self
            .config
            .servers
            .iter()
            .position(|server| server.name == name)
        else {
            return Vec::new();
        };
        let Some(profile) = self.servers[index].profile else {
            return Vec::new();
        };
        let mut tools = Vec::new();
        for (tool, keys) in profile
            .reads
            .iter()
            .filter(|(tool, _)| tool.starts_with("read"))
        {
            if keys.iter().any(|key| key == "path") {
                tools.push(format!("{}{tool}", self.config.servers[index].prefix));
            }
        }
        tools
    }

    /// `text` as the hooks on `read_file`, or on this tool's server, would leave it.
    /// `None` if that takes a program of the user's.
    fn as_readable(
        &self,
        subject: Subject<'_>,
        text: &str,
        screen: &Arc<Redactor>,
    ) -> Option<String> {
        let mut text = screen.text(text).into_owned();
        for hook in self
            .config
            .hooks
            .iter()
            .filter(|hook| hook.event == Event::Result)
        {
            let is_of_its_server = subject.behind().is_some()
                && hook.server.as_deref() == subject.behind().map(|it| it.0);
            if !is_of_its_server && !hook.covers(Subject::Builtin(Builtin::ReadFile.name())) {
                continue;
            }
            let redactor = match hook.action {
                Action::RedactPii => RedactHook::Pii,
                Action::RedactSecrets => RedactHook::Secrets(screen.clone()),
                Action::Command(_) => return None,
                _ => continue,
            };
            text = redactor.json(&json!(text).into()).decode().ok()?;
        }
        Some(text)
    }
}
