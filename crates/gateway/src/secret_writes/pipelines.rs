//! Splits the text of a shell command into its pipelines, so that each can be redacted by what it
//! writes. This works on any text, because a command that cannot be parsed is logged too.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::patterns::WORD;

/// A word or an operator. A pipe takes the white space after it, so that a newline there does not
/// end the pipeline.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"{WORD}|&&|\|\||\|&?\s*|[;\n()]")).expect("a fixed pattern")
});

/// The range of each pipeline in `command`. A group, a loop or a condition counts as one pipeline.
/// `None` if these are not balanced.
pub fn split_pipelines(
    command: &str,
    here_documents: &[Range<usize>],
) -> Option<Vec<Range<usize>>> {
    let masked = mask_here_documents(command, here_documents);

    let mut pipelines = Vec::new();
    let mut start = 0;
    let mut depth: usize = 0;
    for token in TOKEN.find_iter(&masked) {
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
    if depth != 0 {
        return None;
    }

    pipelines.push(start..command.len());
    Some(pipelines)
}

/// Overwrites each here-document, from its `<<` to the end of its body, with one word of the same
/// length. The here-document then stays with the command that reads it.
fn mask_here_documents(command: &str, bodies: &[Range<usize>]) -> Vec<u8> {
    let mut masked = command.as_bytes().to_vec();
    for body in bodies {
        // A body starts just after the newline that ends the line with its operator.
        let line_end = body.start - 1;
        let line_start = match command[..line_end].rfind('\n') {
            Some(newline) => newline + 1,
            None => 0,
        };
        let line = &command[line_start..body.start];
        let operator = line_start + line.find("<<").unwrap_or_default();
        masked[operator..body.end].fill(b'x');
    }
    masked
}
