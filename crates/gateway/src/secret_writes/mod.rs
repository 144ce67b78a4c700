//! Finds what a call would write to a secret file, so that it is kept out of the log whether the call runs or not.
//! It reads the arguments themselves, since a call that is refused early has no plan.

mod pipelines;

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use pipelines::{WORD, pipelines};
use ravenclaws_policy::Plan;
use ravenclaws_policy::paths::{Access, PathRefusal, PathRules};
use ravenclaws_policy::redact::{REDACTION_MARK, Redactor, redact_spans};
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Raw, wire};
use ravenclaws_sys::paths;
use regex::Regex;

use crate::plan::Planner;
use crate::tools;

/// Of the paths in one call. Each is looked up on the thread that serves every call.
const MAX_PATHS: usize = 256;
/// A command with more is redacted as a whole.
const MAX_PIPELINES: usize = 64;
/// A larger file is not read to learn whether an edit changes a secret.
const EDITED_FILE_MB: u64 = 1;
/// How far before and after an edit the name and the end of a secret are looked for.
const EDIT_CONTEXT_BYTES: usize = 256;
/// The arguments that name a file, and those that hold what is written to it.
const PATH_KEYS: &str = "path|file_path|filePath|filename";
const CONTENT_KEYS: &str = "content|contents|text|file_text|data|old|new|oldText|newText|old_string|new_string|old_str|new_str";

fn pattern(text: &str) -> Regex {
    Regex::new(
        &text
            .replace("WORD", WORD)
            .replace("PATH_KEYS", PATH_KEYS)
            .replace("CONTENT_KEYS", CONTENT_KEYS),
    )
    .expect("a fixed pattern")
}

static WORDS: LazyLock<Regex> = LazyLock::new(|| pattern("WORD"));

/// The files that a command writes, as far as its text shows them.
fn written_files(command: &str) -> impl Iterator<Item = String> {
    static WRITE: LazyLock<Regex> = LazyLock::new(|| {
        let ways = [
            r">\|?[ \t]*([^\s;&|<>()]+)",
            r"(?-u:\b)(?:tee|sponge|dd|sed -i\S*)((?:[ \t]+WORD)+)",
            // These are in the code that is given to an interpreter.
            r#"(?:open|File|FileSync|write)\(\\?['"]([^'"\\]+)\\?['"], ?(?:mode=)?\\?['"`][^r]"#,
            r#"\(\\?['"]([^'"\\]+)\\?['"]\)\.write"#,
        ];
        pattern(&ways.join("|"))
    });
    let operands = WRITE
        .captures_iter(command)
        .filter_map(|found| found.iter().flatten().nth(1));
    let words = operands.flat_map(|operands| WORDS.find_iter(operands.as_str()));
    words.map(|word| {
        word.as_str()
            .trim_start_matches("of=")
            .replace(['"', '\''], "")
    })
}

/// The bodies of a command's here-documents.
fn here_documents(command: &str) -> Vec<Range<usize>> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?:^|[^<])<<-?[ \t]*['"\\]?([^\s;&|<>()'"]+)[^\n]*\n"#));
    let mut bodies = Vec::new();
    let mut from = 0;
    while let Some(found) = START.captures_at(command, from) {
        let start = found.get_match().end();
        let lines = command[start..]
            .split_inclusive('\n')
            .take_while(|line| line.trim() != &found[1]);
        from = start + lines.map(str::len).sum::<usize>();
        bodies.push(start..start + command[start..from].trim_end().len());
    }
    bodies
}

/// Whether a pipeline makes a variable, a function or a file that the `later` commands may use.
fn feeds(pipeline: &str, later: &str) -> bool {
    static ASSIGNED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"([A-Za-z0-9_]+)(?:\+?=|\(\))|read (?:-r )?(\S+)"));
    let mut names = ASSIGNED
        .captures_iter(pipeline)
        .filter_map(|found| found.get(1).or(found.get(2)));
    let is_read_later = |file: String| {
        let mut words = later
            .split([' ', '<', '/', '"', '\'', ')', '\n'])
            .filter(|word| !word.is_empty());
        words.any(|word| file.rsplit('/').next() == Some(word))
    };
    pipeline.trim_start().starts_with("export ")
        || names.any(|name| later.contains(name.as_str()))
        || written_files(pipeline).take(MAX_PATHS).any(is_read_later)
}

/// A caller may give content as a list or an object, whose strings have no key of their own to know them by.
fn without_structured_content(mut arguments: Raw) -> Raw {
    for key in CONTENT_KEYS.split('|') {
        let object = Object::or_empty(Some(&arguments));
        if object
            .json(key)
            .is_some_and(|value| value.starts_with(['[', '{']))
        {
            arguments = object.set(key, &quoted(REDACTION_MARK)).into();
        }
    }
    arguments
}

/// Knows which files are secret under one policy.
pub struct SecretWrites<'a> {
    planner: &'a Planner,
    redactor: &'a Redactor,
}

impl<'a> SecretWrites<'a> {
    pub fn new(planner: &'a Planner, redactor: &'a Redactor) -> Self {
        Self { planner, redactor }
    }

    /// Whether a file is one that no tool may read unless the config names it.
    fn is_secret_file(&self, path: &Path) -> bool {
        let rules = PathRules {
            grants: Vec::new(),
            protected_paths: self.planner.policy.paths.protected_paths.clone(),
        };
        matches!(
            rules.check(path, Access::Read),
            Err(PathRefusal::Secret(_) | PathRefusal::Denied(_))
        )
    }

    fn names_secret_file(&self, text: &str) -> bool {
        let in_home = ["~/", "$HOME/", "${HOME}/"]
            .iter()
            .find_map(|start| text.strip_prefix(start));
        let path = match in_home {
            Some(rest) => self.planner.policy.paths.protected_paths.home.join(rest),
            None => self.planner.config.workdir.join(text),
        };
        self.is_secret_file(&paths::normalize(&path))
            || paths::real_path(&path).is_ok_and(|real| self.is_secret_file(&real))
    }

    fn command_writes(&self, command: &str) -> bool {
        let may_write = [">", "tee", "sponge", "dd ", "sed ", "write", "append"]
            .iter()
            .any(|word| command.contains(word));
        may_write
            && written_files(command)
                .take(MAX_PATHS)
                .any(|file| self.names_secret_file(&file))
    }

    /// A command without the text that is supplied by the pipelines that write a secret file, or that feed those.
    /// If they cannot be told from the others, it is without the text of all.
    fn command_without_text(&self, command: &str, plan: &Plan) -> String {
        let secret_paths = plan
            .paths
            .iter()
            .filter(|(path, access)| access.writes() && self.is_secret_file(path));
        let names: Vec<&str> = secret_paths
            .filter_map(|(path, _)| path.file_name()?.to_str())
            .collect();
        let pipelines = pipelines(command, &here_documents(command)).unwrap_or_default();
        if pipelines.len() > MAX_PIPELINES || command.contains("exec ") {
            return self.without_text(command);
        }
        let mut shown = command.to_owned();
        let mut writers = String::new();
        for range in pipelines.into_iter().rev() {
            let pipeline = &command[range.clone()];
            let writes = names.iter().any(|name| pipeline.contains(name))
                || self.command_writes(pipeline)
                || written_files(pipeline).any(|file| file.starts_with('$'));
            if writes || (!writers.is_empty() && feeds(pipeline, &writers)) {
                shown.replace_range(range, &self.without_text(pipeline));
                writers.extend([pipeline, "\n"]);
            }
        }
        if writers.is_empty() {
            self.without_text(command)
        } else {
            shown
        }
    }

    /// Commands without their here-documents, the values that they assign, and the operands of the programs that
    /// print theirs.
    fn without_text(&self, command: &str) -> String {
        static OPERANDS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?-u:\b)(?:echo|printf|sed|yes)((?:(?:[ \t]*>>?[ \t]*|[ \t]+)WORD)+)|<<<[ \t]*(WORD)",
            )
        });
        static VALUE: LazyLock<Regex> = LazyLock::new(|| {
            let assigned = r#"[A-Za-z0-9_]=(?:'([^']*)'|"([^"]*)"|([^\s;&|<>()'"\\]+))"#;
            let passed_in_code = r#"(?:write\w*\(|['"], ?)(?:'([^']{3,})'|\\?"([^"]{3,}?)\\?")\)"#;
            pattern(&format!("{assigned}|{passed_in_code}"))
        });
        let mut spans = here_documents(command);
        let values = VALUE
            .captures_iter(command)
            .filter_map(|found| found.iter().flatten().nth(1));
        spans.extend(values.map(|value| value.range()));
        for operands in OPERANDS
            .captures_iter(command)
            .filter_map(|found| found.get(1).or(found.get(2)))
        {
            for word in WORDS.find_iter(operands.as_str()) {
                let start = operands.start() + word.start();
                let is_option = word.as_str().starts_with('-') && word.len() <= "-ne".len();
                let is_target = command[..start].trim_end().ends_with('>');
                let is_file = !word.as_str().contains(['=', ' ', '\'', '"'])
                    && self.is_secret_file(&self.planner.config.workdir.join(word.as_str()));
                if !(is_option || is_target || is_file) {
                    spans.push(start..start + word.len());
                }
            }
        }
        redact_spans(command, spans)
    }

    /// A snippet without its strings. Each call that it makes has its own record.
    fn snippet_without_text(code: &str) -> String {
        static STRING: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r#"(?s)"(?:[^"\\]|\\.)+"|'(?:[^'\\]|\\.)+'|`(?:[^`\\]|\\.)+`"#)
        });
        let strings = STRING
            .find_iter(code)
            .map(|string| string.start() + 1..string.end() - 1);
        redact_spans(code, strings.collect())
    }

    /// The arguments as the log may have them. `None` if the log's own redaction is enough.
    pub fn arguments_for_log(&self, arguments: &Raw, plan: &Plan) -> Option<Raw> {
        self.without_secret_content(arguments, plan)
            .or_else(|| self.without_edited_secret(arguments, plan))
    }

    /// The arguments of an edit without the values that only the file shows to be secrets, by the name before them.
    fn without_edited_secret(&self, arguments: &Raw, plan: &Plan) -> Option<Raw> {
        let (path, _) = plan
            .paths
            .first()
            .filter(|(_, access)| plan.is_file_tool && access.writes())?;
        let old = Object::new(arguments)?.string("old")?.into_owned();
        self.planner.policy.paths.check(path, Access::Read).ok()?;
        let content = String::from_utf8(tools::content_of(path, EDITED_FILE_MB).ok()?).ok()?;
        let (before, after) = content.split_once(&old)?;
        let before =
            &before[before.floor_char_boundary(before.len().saturating_sub(EDIT_CONTEXT_BYTES))..];
        let screened = wire::map_scalars(arguments.as_str(), |key, text| {
            if !matches!(key, Some("old" | "new")) {
                return None;
            }
            let screened =
                self.redactor
                    .redact_in_context(before, text, truncate(after, EDIT_CONTEXT_BYTES));
            (screened != text).then_some(screened)
        });
        (screened != arguments.as_str()).then(|| Raw::new(screened))
    }

    /// The arguments with a mark in place of what they would write to a secret file. `None` if they write to none.
    pub fn without_secret_content(&self, arguments: &Raw, plan: &Plan) -> Option<Raw> {
        // These also match an object in a snippet's code.
        static PATH: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r#"(?:PATH_KEYS)(?:\\?["'])?\s*:\s*\\?["'`]((?:[^"'`\\]|\\/){1,4096})"#)
        });
        static CONTENT: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(?-u:\b)(?:CONTENT_KEYS)(?:\\?["'])?\s*[:,}]"#));
        static WRITING_TOOL: LazyLock<Regex> = LazyLock::new(|| pattern("write|edit|create|push"));
        static CONTENT_KEY: LazyLock<Regex> = LazyLock::new(|| pattern("^(?:CONTENT_KEYS)$"));

        let json = arguments.as_str();
        let mut is_secret = plan
            .paths
            .iter()
            .any(|(path, access)| access.writes() && self.is_secret_file(path));
        if !is_secret
            && ["path", "Path", "filename"]
                .iter()
                .any(|key| json.contains(key))
            && CONTENT.is_match(json)
        {
            let mut named = PATH.captures_iter(json).take(MAX_PATHS);
            is_secret = named.any(|found| self.names_secret_file(&found[1].replace("\\/", "/")));
        }
        if !is_secret && !json.contains("\"command\"") {
            return None;
        }
        let snippet_writes = |code: &str| {
            let is_write = |call: &&str| {
                call.split('(')
                    .next()
                    .is_some_and(|tool| WRITING_TOOL.is_match(tool))
            };
            let named = code
                .split("tools")
                .filter(is_write)
                .flat_map(|call| PATH.captures_iter(call));
            named
                .take(MAX_PATHS)
                .any(|found| self.names_secret_file(&found[1]))
        };
        let screened = wire::map_scalars(json, |key, text| {
            let screened = match key? {
                "command" if is_secret || self.command_writes(text) => {
                    self.command_without_text(text, plan)
                }
                "code" if is_secret && snippet_writes(text) => Self::snippet_without_text(text),
                key if is_secret && CONTENT_KEY.is_match(key) && !text.is_empty() => {
                    REDACTION_MARK.into()
                }
                _ => return None,
            };
            (screened != text).then_some(screened)
        });
        let mut screened = Raw::new(screened);
        if is_secret {
            screened = without_structured_content(screened);
        }
        (screened.as_str() != json).then_some(screened)
    }
}
