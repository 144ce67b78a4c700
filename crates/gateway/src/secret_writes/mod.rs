//! Finds what a call would write to a secret file, so that it is kept out of the log whether the
//! call runs or not.
//!
//! The arguments themselves are read, because a call that is refused early has no plan. This runs
//! for every call, so plain searches for substrings come before any regex or system call.

mod command;
mod patterns;
mod pipelines;
mod secret_files;
mod shell_text;

use std::sync::LazyLock;

use ravenclaws_policy::Plan;
use ravenclaws_policy::paths::Access;
use ravenclaws_policy::redact::{REDACTION_MARK, Redactor, redact_spans};
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Raw, wire};
use regex::Regex;

use self::patterns::{CONTENT_KEYS, compile};
use self::secret_files::SecretFiles;
use crate::plan::Planner;
use crate::tools;

/// How many of the paths in one call are checked. Each is looked up on the thread that serves
/// every call.
const MAX_PATHS: usize = 256;
/// A larger file is not read to learn whether an edit changes a secret.
const MAX_EDITED_FILE_MB: u64 = 1;
/// How far before and after an edit the name and the end of a secret are looked for.
const EDIT_CONTEXT_BYTES: usize = 256;
/// Every key in [`patterns::PATH_KEYS`] contains one of these.
const PATH_KEY_HINTS: [&str; 3] = ["path", "Path", "filename"];

/// A member that names a file, in JSON or in an object in a snippet's code. The group is the path.
static PATH_MEMBER: LazyLock<Regex> = LazyLock::new(|| {
    compile(r#"(?:PATH_KEYS)(?:\\?["'])?\s*:\s*\\?["'`]((?:[^"'`\\]|\\/){1,4096})"#)
});
/// A member that holds a file's content, in JSON or in an object in a snippet's code.
static CONTENT_MEMBER: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"(?-u:\b)(?:CONTENT_KEYS)(?:\\?["'])?\s*[:,}]"#));
static CONTENT_KEY: LazyLock<Regex> = LazyLock::new(|| compile("^(?:CONTENT_KEYS)$"));
/// Part of the name of a tool that is likely to write files.
static WRITING_TOOL: LazyLock<Regex> = LazyLock::new(|| compile("write|edit|create|push"));
static JS_STRING: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"(?s)"(?:[^"\\]|\\.)+"|'(?:[^'\\]|\\.)+'|`(?:[^`\\]|\\.)+`"#));

/// Redacts the arguments of calls that write to the files which one policy treats as secret.
pub struct SecretWrites<'a> {
    planner: &'a Planner,
    redactor: &'a Redactor,
}

impl<'a> SecretWrites<'a> {
    pub fn new(planner: &'a Planner, redactor: &'a Redactor) -> Self {
        Self { planner, redactor }
    }

    /// The arguments as the log may have them. `None` if the log's own redaction is enough.
    pub fn arguments_for_log(&self, arguments: &Raw, plan: &Plan) -> Option<Raw> {
        self.without_secret_content(arguments, plan)
            .or_else(|| self.without_edited_secret(arguments, plan))
    }

    /// The arguments with a redaction mark in place of what they would write to a secret file.
    /// `None` if they write to none.
    pub fn without_secret_content(&self, arguments: &Raw, plan: &Plan) -> Option<Raw> {
        let json = arguments.as_str();
        let secret_files = self.secret_files();

        let targets_secret_file = secret_files.written_by(plan).next().is_some()
            || self.has_content_for_secret_file(json);
        if targets_secret_file {
            let redacted = wire::map_scalars(json, |key, text| {
                let redacted = self.redact_argument(key?, text, plan)?;
                if_changed(text, redacted)
            });
            let redacted = without_structured_content(Raw::new(redacted));
            return (redacted.as_str() != json).then_some(redacted);
        }

        // The text of a command may still show a write that the plan does not have.
        if !json.contains("\"command\"") {
            return None;
        }
        let redacted = wire::map_scalars(json, |key, text| {
            if key != Some("command") || !command::writes_secret_file(text, secret_files) {
                return None;
            }
            if_changed(text, command::redact(text, plan, secret_files))
        });
        if_changed(json, redacted).map(Raw::new)
    }

    fn secret_files(&self) -> SecretFiles<'a> {
        SecretFiles::new(self.planner)
    }

    /// Whether the arguments have both a member that holds content and one that names a secret
    /// file, at any depth.
    fn has_content_for_secret_file(&self, json: &str) -> bool {
        let may_name_file = PATH_KEY_HINTS.iter().any(|hint| json.contains(hint));
        if !may_name_file || !CONTENT_MEMBER.is_match(json) {
            return false;
        }

        for member in PATH_MEMBER.captures_iter(json).take(MAX_PATHS) {
            // JSON may escape a slash.
            let path = member[1].replace("\\/", "/");
            if self.secret_files().is_named_by(&path) {
                return true;
            }
        }
        false
    }

    /// What replaces one string or number in the arguments of a call that targets a secret file.
    /// `None` if the value can stay.
    fn redact_argument(&self, key: &str, text: &str, plan: &Plan) -> Option<String> {
        if key == "command" {
            return Some(command::redact(text, plan, self.secret_files()));
        }
        if key == "code" && self.snippet_writes_secret_file(text) {
            return Some(without_string_literals(text));
        }
        if CONTENT_KEY.is_match(key) && !text.is_empty() {
            return Some(REDACTION_MARK.into());
        }
        None
    }

    /// Whether a snippet gives the path of a secret file to a tool that is named like a writer.
    fn snippet_writes_secret_file(&self, code: &str) -> bool {
        // A call in a snippet looks like `tools.NAME({...})`.
        code.split("tools")
            .filter(|call| calls_writing_tool(call))
            .flat_map(|call| PATH_MEMBER.captures_iter(call))
            .take(MAX_PATHS)
            .any(|member| self.secret_files().is_named_by(&member[1]))
    }

    /// The arguments of an edit, without the values that only the edited file shows to be secrets.
    ///
    /// An edit may replace just the value in `password = "..."`. The name that gives the value away
    /// is then in the file, and not in the arguments.
    fn without_edited_secret(&self, arguments: &Raw, plan: &Plan) -> Option<Raw> {
        let (path, access) = plan.paths.first()?;
        if !plan.is_file_tool || !access.writes() {
            return None;
        }
        let old_text = Object::new(arguments)?.string("old")?.into_owned();

        if self.planner.policy.paths.check(path, Access::Read).is_err() {
            return None;
        }
        let content = tools::read_whole_file(path, MAX_EDITED_FILE_MB).ok()?;
        let content = String::from_utf8(content).ok()?;

        let (before, after) = content.split_once(&old_text)?;
        let before = last_bytes(before, EDIT_CONTEXT_BYTES);
        let after = truncate(after, EDIT_CONTEXT_BYTES);

        let redacted = wire::map_scalars(arguments.as_str(), |key, text| {
            if !matches!(key, Some("old" | "new")) {
                return None;
            }
            if_changed(text, self.redactor.redact_in_context(before, text, after))
        });
        if_changed(arguments.as_str(), redacted).map(Raw::new)
    }
}

fn calls_writing_tool(call: &str) -> bool {
    let tool = match call.split_once('(') {
        Some((tool, _arguments)) => tool,
        None => call,
    };
    WRITING_TOOL.is_match(tool)
}

/// A snippet with all its strings redacted. Each call that it makes has a record of its own.
fn without_string_literals(code: &str) -> String {
    let inside_quotes = JS_STRING
        .find_iter(code)
        .map(|string| string.start() + 1..string.end() - 1);
    redact_spans(code, inside_quotes.collect())
}

/// Redacts content that is given as a list or an object. The strings inside such content have no
/// key of their own by which to recognise them.
fn without_structured_content(mut arguments: Raw) -> Raw {
    for key in CONTENT_KEYS {
        let object = Object::or_empty(Some(&arguments));
        let is_structured = object
            .json(key)
            .is_some_and(|value| value.starts_with(['[', '{']));
        if is_structured {
            arguments = object.set(key, &quoted(REDACTION_MARK)).into();
        }
    }
    arguments
}

/// The last `count` bytes of `text`, and a few more if that would split a character.
fn last_bytes(text: &str, count: usize) -> &str {
    let start = text.floor_char_boundary(text.len().saturating_sub(count));
    &text[start..]
}

fn if_changed(original: &str, redacted: String) -> Option<String> {
    (redacted != original).then_some(redacted)
}
