//! Shows the change that a call would make to a file, as a diff.
//!
//! The caller may get to see the question, so the diff holds no text that the caller could not
//! read. Where that cannot be ensured, there is no diff.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use ravenclaws_config::hooks::{HookAction, HookEvent};
use ravenclaws_policy::Subject;
use ravenclaws_policy::paths::Access;
use ravenclaws_policy::redact::{QuestionRedactor, REDACTION_MARK, RedactHook, Redactor};
use ravenclaws_protocol::text::unified_diff;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Decision, Effect, Raw};
use serde_json::json;

use crate::plan::{Planner, RuleInputs};
use crate::tools::{BuiltinTool, FileViews, apply_edit, read_whole_file};

/// A larger file is not compared.
const MAX_COMPARED_MB: u64 = 4;

/// A call that writes the file at `path`.
pub struct FileChangePreview<'a> {
    pub planner: &'a Planner,
    pub subject: Subject<'a>,
    pub path: &'a Path,
    pub arguments: &'a Raw,
    pub redactor: &'a Arc<Redactor>,
}

impl FileChangePreview<'_> {
    /// Returns `None` unless the change is known, and the caller may see the file as it is now.
    pub fn diff(&self) -> Option<String> {
        let given = Object::new(self.arguments)?;
        let before = match read_whole_file(self.path, MAX_COMPARED_MB) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Ok(content) if self.caller_may_read() => self.as_shown(&content),
            _ => return None,
        };
        let after = self.content_after(&before, &given)?;

        let before = str::from_utf8(&before).ok()?;
        let after = str::from_utf8(&after).ok()?;
        let diff = self.redacted_diff(before, after, &given)?;
        (!diff.is_empty()).then_some(diff)
    }

    /// The caller knows the file with its stand-ins, and writes it so.
    fn as_shown(&self, content: &[u8]) -> Vec<u8> {
        let views = FileViews {
            screen: &self.planner.secrets.screen(),
            rules: &self.planner.policy.paths,
        };
        views.view(self.path, content)
    }

    fn is_builtin(&self) -> bool {
        matches!(self.subject, Subject::Builtin(_))
    }

    /// What the file will hold. Appending and editing are understood only for the built-in tools.
    fn content_after(&self, before: &[u8], given: &Object) -> Option<Vec<u8>> {
        let content = given.string("content");
        if let (Some(old), Some(new)) = (given.string("old"), given.string("new")) {
            if content.is_some() || !self.is_builtin() {
                return None;
            }
            return Some(apply_edit(before.to_vec(), &old, &new).ok()?.0);
        }

        let content = content?;
        if given.is_true("append") && self.is_builtin() {
            return Some([before, content.as_bytes()].concat());
        }
        if given.json("old").is_some() || given.json("new").is_some() {
            return None;
        }
        Some(content.as_bytes().into())
    }

    fn redacted_diff(&self, before: &str, after: &str, given: &Object) -> Option<String> {
        let readable = if before.is_empty() {
            String::new()
        } else {
            self.as_readable(before)?
        };
        let readable_lines: HashSet<&str> = readable.lines().collect();

        let new_text = given.string("content").or(given.string("new"))?;
        let old_text = given.string("old").unwrap_or_default();
        let keeps_no_hidden_text =
            !old_text.is_empty() && keeps_only_readable_text(before, &old_text, &readable);

        // The whole new content is redacted, because the name of a secret may be on a line that
        // the diff leaves out or sets apart.
        let redacted_after = QuestionRedactor::new(self.redactor, "", false).redact_sentence(after);
        let redacted_lines = changed_lines(after, &redacted_after);

        let mut shown = String::new();
        // The last removed line that has hidden text, as it is shown.
        let mut last_hidden_removal: Option<String> = None;
        for line in unified_diff(before, after).split_inclusive('\n') {
            let (sign, rest) = line.split_at_checked(1)?;
            let text = rest.lines().next().unwrap_or_default();
            match sign {
                " " | "-" if !readable_lines.contains(text) => {
                    let masked = self.mask_line(text, &readable_lines)?;
                    shown.extend([sign, &masked, "\n"]);
                    if sign == "-" {
                        last_hidden_removal = Some(masked);
                    }
                }
                "+" => {
                    let added = redacted_lines.get(text).copied().unwrap_or(text);
                    // An edit keeps the rest of its line. If that would reveal hidden text, the
                    // arguments are shown in place of a diff.
                    if !keeps_no_hidden_text
                        && !new_text.contains(text)
                        && let Some(removed) = &last_hidden_removal
                        && removed.replacen(&*old_text, &new_text, 1) != added
                    {
                        return None;
                    }
                    let line_ending = &rest[text.len()..];
                    shown.extend([sign, added, line_ending]);
                }
                _ => shown += line,
            }
        }
        Some(shown)
    }

    /// How to show a line that has hidden text. A line of a longer secret, such as a key, does not
    /// look like a secret by itself, so it is masked whole.
    fn mask_line(&self, line: &str, readable_lines: &HashSet<&str>) -> Option<String> {
        let redacted = self.as_readable(line)?;
        if readable_lines.contains(redacted.as_str()) {
            Some(redacted)
        } else {
            Some(REDACTION_MARK.into())
        }
    }

    /// Whether the caller could read the file too, or would have only this same question to get
    /// past.
    fn caller_may_read(&self) -> bool {
        let planner = self.planner;
        let is_own =
            self.is_builtin() && planner.own_rules().check(self.path, Access::Read).is_ok();
        if !is_own
            && planner
                .policy
                .check_path(self.subject, self.path, Access::Read)
                .is_err()
        {
            return false;
        }

        let against_reading = self.rules_against_reading();
        let Some(against_writing) = planner.rule_against(self.subject, self.arguments) else {
            return against_reading.is_empty();
        };
        against_reading
            .iter()
            .all(|rule| rule.effect == Effect::Ask && rule.source == against_writing.source)
    }

    /// The rules against reading the file with `read_file`, or with a tool of the same server.
    fn rules_against_reading(&self) -> Vec<Decision> {
        let planner = self.planner;
        let given = Object::or_empty(Some(self.arguments));
        let resolved = self.path.to_string_lossy();
        let as_given = given.string("path").unwrap_or_else(|| resolved.clone());

        let mut rules = Vec::new();
        rules.extend(planner.rule_against_reading(&as_given, self.path));
        for tool in self.reading_tools() {
            for spelling in [&as_given, &resolved] {
                let arguments = json!({"path": spelling}).into();
                let call = RuleInputs::local(&arguments);
                let examined = planner.examine(&tool, call, |reader, _, _| {
                    planner.rule_against(reader, &arguments)
                });
                if let Ok(Some(rule)) = examined {
                    rules.push(rule);
                }
            }
        }
        rules
    }

    fn server_name(&self) -> Option<&str> {
        let (server, _tool) = self.subject.server_and_upstream_name()?;
        Some(server)
    }

    /// The tools of the same server that read the file at their `path`.
    fn reading_tools(&self) -> Vec<String> {
        let servers = &self.planner.config.servers;
        let Some(name) = self.server_name() else {
            return Vec::new();
        };
        let Some(server_id) = servers.find_id(|server| server.name == name) else {
            return Vec::new();
        };
        let Some(profile) = self.planner.servers[server_id].profile else {
            return Vec::new();
        };

        let mut tools = Vec::new();
        for (tool, keys) in &profile.reads {
            if tool.starts_with("read") && keys.iter().any(|key| key == "path") {
                tools.push(format!("{}{tool}", servers[server_id].prefix));
            }
        }
        tools
    }

    /// `text` as the hooks on `read_file`, or on this tool's server, would leave it. Returns `None`
    /// if one of those hooks is a program of the user's.
    fn as_readable(&self, text: &str) -> Option<String> {
        let read_file = Subject::Builtin(BuiltinTool::ReadFile.name());
        let server = self.server_name();

        let mut text = self.redactor.redact_text(text).into_owned();
        for hook in &self.planner.config.hooks {
            if hook.event != HookEvent::Result {
                continue;
            }
            let is_on_this_server = server.is_some() && hook.server.as_deref() == server;
            if !is_on_this_server && !hook.applies_to(read_file) {
                continue;
            }
            let redact_hook = match hook.action {
                HookAction::RedactPii => RedactHook::Pii,
                HookAction::RedactSecrets => RedactHook::Secrets(self.redactor.clone()),
                HookAction::Command(_) => return None,
                _ => continue,
            };
            text = redact_hook.redact_json(&json!(text).into()).decode().ok()?;
        }
        Some(text)
    }
}

/// Maps each line of `original` that redaction has changed to its redacted form. The map is empty
/// if redaction has changed the number of lines.
fn changed_lines<'a>(original: &'a str, redacted: &'a str) -> HashMap<&'a str, &'a str> {
    if original.lines().count() != redacted.lines().count() {
        return HashMap::new();
    }
    let pairs = original.lines().zip(redacted.lines());
    pairs.filter(|(line, redacted)| line != redacted).collect()
}

/// Whether the parts of its first and last lines that an edit of `old` keeps are both in the
/// `readable` text.
fn keeps_only_readable_text(before: &str, old: &str, readable: &str) -> bool {
    let Some((head, tail)) = before.split_once(old) else {
        return false;
    };
    let head = head.rsplit('\n').next().unwrap_or_default();
    let tail = tail.lines().next().unwrap_or_default();
    readable.lines().any(|line| line.starts_with(head))
        && readable.lines().any(|line| line.ends_with(tail))
}
