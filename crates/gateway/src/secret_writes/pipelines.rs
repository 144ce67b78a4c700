//! Splits the text of a shell command into its pipelines, so that each can be redacted by what it writes.
//! It works on any text, since a command that cannot be parsed is logged too.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// One word of a shell command, with its quotes.
pub const WORD: &str = r#"(?:'[^']*'|"(?:[^"\\]|\\(?s:.))*"|\\(?s:.)|[^\s;&|<>()'"\\])+"#;

/// A group, a loop or a condition counts as one pipeline. `None` if these are not balanced.
pub fn pipelines(command: &str, here_documents: &[Range<usize>]) -> Option<Vec<Range<usize>>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"{WORD}|&&|\|\||\|&?\s*|[;\n()]")).expect("a fixed pattern")
    });
    // A here-document becomes one word, so that it stays with the command that reads it.
    let mut text = command.as_bytes().to_vec();
    for body in here_documents {
        let line = command[..body.start - 1].rfind('\n').map_or(0, |at| at + 1);
        let operator = line + command[line..body.start].find("<<").unwrap_or_default();
        text[operator..body.end].fill(b'x');
    }
    let mut pipelines = Vec::new();
    let mut start = 0;
    let mut depth: usize = 0;
    for token in TOKEN.find_iter(&text) {
        match token.as_bytes() {
            b"(" | b"{" | b"if" | b"case" | b"for" | b"while" | b"until" => depth += 1,
            b")" | b"}" | b"fi" | b"esac" | b"done" => depth = depth.checked_sub(1)?,
            b"&&" | b"||" | b";" | b"\n" if depth == 0 => {
                pipelines.push(start..token.start());
                start = token.end();
            }
            _ => {}
        }
    }
    pipelines.push(start..command.len());
    (depth == 0).then_some(pipelines)
}
