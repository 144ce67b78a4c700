//! Redacts the text that a shell command would write to a secret file.
//!
//! Programs, options and the names of files stay, so that the log still shows what was done.

use std::sync::LazyLock;

use ravenclaws_policy::Plan;
use ravenclaws_policy::redact::redact_spans;
use regex::Regex;

use super::MAX_PATHS;
use super::patterns::{compile, matched_group};
use super::pipelines::split_pipelines;
use super::secret_files::SecretFiles;
use super::shell_text::{feeds, here_documents, may_write, words, written_files};

/// A command with more pipelines than this is redacted as a whole.
const MAX_PIPELINES: usize = 64;
/// A longer word is taken for text even if it starts with a dash.
const MAX_OPTION_BYTES: usize = "-ne".len();

/// The operands of a program that prints them, or the word of a here-string.
static PRINTED_OPERANDS: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(?-u:\b)(?:echo|printf|sed|yes)((?:(?:[ \t]*>>?[ \t]*|[ \t]+)WORD)+)|<<<[ \t]*(WORD)")
});

/// A value that is assigned to a variable, or a string that an interpreter's code passes on.
static LITERAL_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let assigned = r#"[A-Za-z0-9_]=(?:'([^']*)'|"([^"]*)"|([^\s;&|<>()'"\\]+))"#;
    let passed_in_code = r#"(?:write\w*\(|['"], ?)(?:'([^']{3,})'|\\?"([^"]{3,}?)\\?")\)"#;
    compile(&format!("{assigned}|{passed_in_code}"))
});

/// Whether the text of a command shows that it writes a secret file.
pub fn writes_secret_file(command: &str, secret_files: SecretFiles<'_>) -> bool {
    may_write(command)
        && written_files(command)
            .take(MAX_PATHS)
            .any(|path| secret_files.is_named_by(&path))
}

/// Redacts the text in the pipelines that write a secret file, and in those that feed them. If
/// these cannot be told from the others, it redacts the text in the whole command.
pub fn redact(command: &str, plan: &Plan, secret_files: SecretFiles<'_>) -> String {
    let planned_names: Vec<&str> = secret_files
        .written_by(plan)
        .filter_map(|path| path.file_name()?.to_str())
        .collect();

    let pipelines = split_pipelines(command, &here_documents(command)).unwrap_or_default();
    // `exec` can redirect the output of every command that follows it.
    if pipelines.len() > MAX_PIPELINES || command.contains("exec ") {
        return redact_all_text(command, secret_files);
    }

    // Going backwards finds each writer before the pipelines that feed it, and keeps the earlier
    // ranges valid while text is replaced.
    let mut redacted = command.to_owned();
    let mut later_writers = String::new();
    for range in pipelines.into_iter().rev() {
        let pipeline = &command[range.clone()];
        let supplies_secret = may_write_secret_file(pipeline, &planned_names, secret_files)
            || (!later_writers.is_empty() && feeds(pipeline, &later_writers));
        if supplies_secret {
            redacted.replace_range(range, &redact_all_text(pipeline, secret_files));
            later_writers.push_str(pipeline);
            later_writers.push('\n');
        }
    }

    if later_writers.is_empty() {
        return redact_all_text(command, secret_files);
    }
    redacted
}

/// Whether a pipeline mentions a secret file that the plan writes, visibly writes a secret file, or
/// writes to a path that a variable hides.
fn may_write_secret_file(
    pipeline: &str,
    planned_names: &[&str],
    secret_files: SecretFiles<'_>,
) -> bool {
    planned_names.iter().any(|name| pipeline.contains(name))
        || writes_secret_file(pipeline, secret_files)
        || written_files(pipeline).any(|path| path.starts_with('$'))
}

/// Redacts here-documents, assigned values, and the operands of programs that print theirs.
fn redact_all_text(command: &str, secret_files: SecretFiles<'_>) -> String {
    let mut spans = here_documents(command);

    for value in LITERAL_VALUE
        .captures_iter(command)
        .filter_map(matched_group)
    {
        spans.push(value.range());
    }

    for operands in PRINTED_OPERANDS
        .captures_iter(command)
        .filter_map(matched_group)
    {
        for word in words(operands.as_str()) {
            let start = operands.start() + word.start();
            if is_printed_text(word.as_str(), &command[..start], secret_files) {
                spans.push(start..start + word.len());
            }
        }
    }

    redact_spans(command, spans)
}

/// Whether an operand is text, as opposed to an option, the target of a redirection or the name of
/// a secret file. `preceding` is the command up to the operand.
fn is_printed_text(operand: &str, preceding: &str, secret_files: SecretFiles<'_>) -> bool {
    let is_option = operand.starts_with('-') && operand.len() <= MAX_OPTION_BYTES;
    let is_redirection_target = preceding.trim_end().ends_with('>');
    let is_secret_file =
        !operand.contains(['=', ' ', '\'', '"']) && secret_files.contains_relative(operand);
    !(is_option || is_redirection_target || is_secret_file)
}
