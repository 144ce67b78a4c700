//! Reads what the text of a shell command shows of its writes.
//!
//! These are patterns and not a parser, because a command that cannot be parsed is logged too.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Match, Matches, Regex};

use super::MAX_PATHS;
use super::patterns::{compile, matched_group};

/// The shell words in `text`, with their quotes.
pub fn words(text: &str) -> Matches<'static, '_> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| compile("WORD"));
    WORD.find_iter(text)
}

/// A quick test, without a regex, of whether a command looks as if it might write a file.
pub fn may_write(command: &str) -> bool {
    const HINTS: [&str; 7] = [">", "tee", "sponge", "dd ", "sed ", "write", "append"];
    HINTS.iter().any(|hint| command.contains(hint))
}

/// The files that a command writes, as far as its text shows them.
pub fn written_files(command: &str) -> impl Iterator<Item = String> {
    static WRITE: LazyLock<Regex> = LazyLock::new(|| {
        let redirection = r">\|?[ \t]*([^\s;&|<>()]+)";
        let writing_program = r"(?-u:\b)(?:tee|sponge|dd|sed -i\S*)((?:[ \t]+WORD)+)";
        // These two match in the code that is given to an interpreter.
        let open_for_writing =
            r#"(?:open|File|FileSync|write)\(\\?['"]([^'"\\]+)\\?['"], ?(?:mode=)?\\?['"`][^r]"#;
        let write_method = r#"\(\\?['"]([^'"\\]+)\\?['"]\)\.write"#;
        compile(&[redirection, writing_program, open_for_writing, write_method].join("|"))
    });

    WRITE
        .captures_iter(command)
        .filter_map(matched_group)
        .flat_map(|operands| words(operands.as_str()))
        .map(path_in_operand)
}

/// An operand without its quotes, and without the `of=` that `dd` puts before its output file.
fn path_in_operand(operand: Match<'_>) -> String {
    let path = operand.as_str().trim_start_matches("of=");
    path.replace(['"', '\''], "")
}

/// The bodies of a command's here-documents, without their trailing white space.
pub fn here_documents(command: &str) -> Vec<Range<usize>> {
    /// From `<<` to the end of its line. The group is the delimiter.
    static OPENING: LazyLock<Regex> =
        LazyLock::new(|| compile(r#"(?:^|[^<])<<-?[ \t]*['"\\]?([^\s;&|<>()'"]+)[^\n]*\n"#));

    let mut bodies = Vec::new();
    let mut search_from = 0;
    while let Some(opening) = OPENING.captures_at(command, search_from) {
        let delimiter = &opening[1];
        let start = opening.get_match().end();

        let mut end = start;
        for line in command[start..].split_inclusive('\n') {
            if line.trim() == delimiter {
                break;
            }
            end += line.len();
        }

        let body = command[start..end].trim_end();
        bodies.push(start..start + body.len());
        search_from = end;
    }
    bodies
}

/// Whether a pipeline makes a variable, a function or a file that the `later` commands may use.
pub fn feeds(pipeline: &str, later: &str) -> bool {
    /// An assignment, a function's definition or a `read`. The group is the name that it defines.
    static DEFINITION: LazyLock<Regex> =
        LazyLock::new(|| compile(r"([A-Za-z0-9_]+)(?:\+?=|\(\))|read (?:-r )?(\S+)"));

    // A later program can read an exported variable without the command naming it.
    if pipeline.trim_start().starts_with("export ") {
        return true;
    }

    let mut defined_names = DEFINITION.captures_iter(pipeline).filter_map(matched_group);
    if defined_names.any(|name| later.contains(name.as_str())) {
        return true;
    }

    written_files(pipeline)
        .take(MAX_PATHS)
        .any(|path| mentions_file(later, &path))
}

/// Whether `commands` contain the last component of `path` as a word.
fn mentions_file(commands: &str, path: &str) -> bool {
    let file_name = path.rsplit('/').next();
    commands
        .split([' ', '<', '/', '"', '\'', ')', '\n'])
        .any(|word| !word.is_empty() && file_name == Some(word))
}
