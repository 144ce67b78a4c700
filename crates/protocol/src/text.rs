//! Text from users, models and servers, made safe to show.

use std::io::Write;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// The characters that a reader would not see, or that steer a terminal, with their places.
pub fn hidden_characters(text: &str) -> impl Iterator<Item = (usize, char)> {
    text.char_indices().filter(|(at, c)| match c {
        '\n' | '\t' => false,
        // Emoji and several scripts need one joiner or selector after a character of their own.
        '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}' => {
            text[..*at].chars().next_back().is_none_or(|before| {
                let is_keycap = *c == '\u{fe0f}' && text[*at..].chars().nth(1) == Some('\u{20e3}');
                let is_repeated = matches!(before, '\u{200c}' | '\u{200d}')
                    || (matches!(before, '\u{fe00}'..='\u{fe0f}') && *c != '\u{200d}');
                (before.is_ascii() && !is_keycap) || is_repeated
            })
        }
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}' | '\u{3164}'
        | '\u{feff}' | '\u{ffa0}' => true,
        '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}'
        | '\u{e0000}'..='\u{e0fff}' => true,
        _ => c.is_control(),
    })
}

/// `text` with its hidden characters spelt out, so that a terminal shows all of it and does nothing else.
pub fn printable(text: &str) -> String {
    let (mut shown, mut copied) = (String::with_capacity(text.len()), 0);
    for (at, c) in hidden_characters(text) {
        shown.push_str(&text[copied..at]);
        shown.extend(c.escape_unicode());
        copied = at + c.len_utf8();
    }
    shown + &text[copied..]
}

/// The lines that differ, with a little of what is around them.
pub fn difference(old: &str, new: &str) -> String {
    // Past this, the difference is still right but no longer the shortest.
    const PATIENCE: std::time::Duration = std::time::Duration::from_millis(200);
    similar::TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(old, new)
        .unified_diff()
        .to_string()
}

/// Tells the user something on stderr. A closed or full stderr must not stop the work.
pub fn say(message: impl std::fmt::Display) {
    let (stderr, line) = (
        std::io::stderr(),
        format!("ravenclaws: {}\n", printable(&message.to_string())),
    );
    // A pipe that polls as writable takes this much without blocking.
    for part in line.as_bytes().chunks(libc::PIPE_BUF) {
        if poll(
            &mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)],
            PollTimeout::ZERO,
        ) != Ok(0)
        {
            let _ = (&stderr).write_all(part);
        }
    }
}

/// The longest start of `text` that fits in `bytes`.
pub fn truncate(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// `text` as a JSON string, which is also how a TOML file would spell it.
pub fn quoted(text: impl std::fmt::Display) -> String {
    serde_json::Value::String(text.to_string()).to_string()
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.into_iter().map(|candidate| {
        (
            strsim::jaro_winkler(&word.to_lowercase(), candidate),
            candidate,
        )
    });
    scored
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(score, _)| *score > 0.7)
        .map(|(_, candidate)| candidate)
}

/// "; did you mean `x`?", or nothing.
pub fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates)
        .map(|near| format!("; did you mean `{near}`?"))
        .unwrap_or_default()
}

/// An error and its causes, on one line.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let chain: Vec<String> = std::iter::successors(Some(error), |e| e.source())
        .map(ToString::to_string)
        .collect();
    chain.join(": ")
}

/// Compares as Go's JSON decoder does, for which the long s and the Kelvin sign are `s` and `k`.
pub fn same_but_for_case(a: &str, b: &str) -> bool {
    fn folded(text: &str) -> impl Iterator<Item = char> {
        text.chars()
            .flat_map(char::to_uppercase)
            .flat_map(char::to_lowercase)
    }
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        folded(a).eq(folded(b))
    }
}
