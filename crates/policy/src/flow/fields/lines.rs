//! Reads the fields of YAML, and of plain text that is made of `Name: value` lines.
//!
//! Plain text has no quoting, so a message's body can hold a line that looks like a field. Fields
//! therefore count only in a *record*: from the start of the text to the first blank line, line of
//! prose or `Body:`, and again from a line that has the name of the very first field.

use super::{Escapes, Visitor, brackets, split_quoted, unquoted, visit_quoted};
use crate::flow::vocabulary::FieldKind;

/// Before a colon, more words than this are a sentence.
const MAX_NAME_WORDS: usize = 4;

pub(super) fn read(text: &str, visit: Visitor<'_>) {
    let mut reader = Reader {
        rest: text,
        is_in_record: true,
        first_name: None,
        last_name: None,
    };
    while !reader.rest.is_empty() {
        reader.read_line(visit);
    }
}

struct Reader<'a> {
    /// The text from the start of the next line.
    rest: &'a str,
    is_in_record: bool,
    /// The name of the first field that has a value.
    first_name: Option<&'a str>,
    /// The name by which the items of a list go.
    last_name: Option<&'a str>,
}

impl<'a> Reader<'a> {
    fn read_line(&mut self, visit: Visitor<'_>) {
        let from_line = self.rest;
        let line = self.take_line();
        let content = without_list_marks(line);
        let column = line.len() - content.len();
        let is_item = column > indent_of(line);

        if content.is_empty() || content == "---" {
            if self.first_name.is_some() && !is_item {
                self.is_in_record = false;
            }
            return;
        }

        let Some((name, value)) = split_field(content) else {
            let is_value = is_item || (self.last_name.is_none() && is_lone_value(content));
            self.is_in_record &= is_value;
            if self.is_in_record {
                let name = self.last_name.unwrap_or_default();
                self.read_value(name, &from_line[column..], indent_of(line), visit);
            }
            return;
        };

        self.is_in_record |= self.first_name == Some(name);
        if !self.is_in_record {
            return;
        }
        visit("", name);
        self.last_name = Some(name);
        if !value.is_empty() {
            self.first_name.get_or_insert(name);
        }
        // YAML that a program wrote has no such name, and would have quoted the text.
        let is_heading = self.first_name.is_none() && name.contains(' ');
        let is_label = name.starts_with(char::is_uppercase) && !is_heading;
        if is_label && FieldKind::of(name) == FieldKind::Text {
            self.is_in_record = false;
            return;
        }
        self.read_value(name, &from_line[line.len() - value.len()..], column, visit);
    }

    /// `text` runs from the value to the end of the reply. Lines that are indented by more than
    /// `indent` can continue the value.
    fn read_value(&mut self, name: &'a str, text: &'a str, indent: usize, visit: Visitor<'_>) {
        let text = without_anchor_or_tag(text);
        let is_prose = FieldKind::of(name).is_prose();

        if text.starts_with(['"', '\''])
            && let Some((quoted, after)) = split_quoted(text, Escapes::Doubling)
            && first_line(after).is_empty()
        {
            visit_quoted(name, quoted, visit);
            self.rest = after;
            self.take_line();
            return;
        }
        let value = first_line(text);
        if value.starts_with(['[', '{']) && !is_prose {
            brackets::read_one(value, name, visit);
            return;
        }
        if value.is_empty() {
            return;
        }

        let is_block = value.starts_with(['|', '>']);
        let is_continued = self.skip_continuation(indent, is_block || is_prose);
        if is_block {
            while !self.rest.is_empty() && first_line(self.rest).is_empty() {
                self.take_line();
            }
        } else if !is_continued && !is_prose {
            visit_parts(name, value, visit);
        }
    }

    /// Passes over the further lines of a value, and says whether there were any. Unless it is
    /// free text, a field ends it.
    fn skip_continuation(&mut self, indent: usize, is_free_text: bool) -> bool {
        let mut is_continued = false;
        let mut position = self.rest;
        for line in self.rest.split_inclusive('\n') {
            position = &position[line.len()..];
            let content = without_list_marks(line.trim_end());
            if line.trim().is_empty() {
                continue;
            }
            if indent_of(line) <= indent || (!is_free_text && split_field(content).is_some()) {
                break;
            }
            is_continued = true;
            self.rest = position;
        }
        is_continued
    }

    /// The next line, without the white space at its end.
    fn take_line(&mut self) -> &'a str {
        let (line, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
        self.rest = rest;
        line.trim_end()
    }
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default().trim_end()
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Whether a line can be all that a reply, or one entry of it, has to say.
fn is_lone_value(line: &str) -> bool {
    line.starts_with(['"', '\'']) || !line.contains(char::is_lowercase) || !line.contains(' ')
}

/// A line without its indentation and any `- `, `* ` or `1. `.
fn without_list_marks(line: &str) -> &str {
    let mut content = line.trim_start();
    loop {
        let after_number = content.trim_start_matches(|c: char| c.is_ascii_digit());
        let after_mark = if after_number.len() < content.len() {
            after_number.strip_prefix(['.', ')'])
        } else {
            content.strip_prefix(['-', '*', '•'])
        };
        match after_mark {
            Some(rest) if rest.is_empty() || rest.starts_with(' ') => content = rest.trim_start(),
            _ => return content,
        }
    }
}

/// A value without the `&id001` or `!!python/object` before it.
fn without_anchor_or_tag(text: &str) -> &str {
    let mut rest = text;
    while rest.starts_with('&') || rest.starts_with("!!") {
        rest = rest.trim_start_matches(|c: char| !c.is_whitespace());
        rest = rest.trim_start_matches(' ');
    }
    rest
}

/// Splits `name: value`, where the name may be quoted or in Markdown's bold.
fn split_field(content: &str) -> Option<(&str, &str)> {
    if content.starts_with(['"', '\'']) {
        let (quoted, after) = split_quoted(content, Escapes::Doubling)?;
        return Some((unquoted(quoted), after.strip_prefix(':')?.trim_start()));
    }
    for (colon, _) in content.match_indices(':') {
        let value = content[colon + 1..].trim_start_matches('*');
        if value.is_empty() || value.starts_with([' ', '\t']) {
            let name = content[..colon].trim_matches('*');
            let is_name =
                !name.starts_with(['{', '[']) && name.split_whitespace().count() <= MAX_NAME_WORDS;
            return is_name.then(|| (name, value.trim_start()));
        }
    }
    None
}

/// Offers a value, or each field of a line such as `Name: Ann, Email: ann@example.com`.
fn visit_parts(first_name: &str, value: &str, visit: Visitor<'_>) {
    if !value.contains(": ") {
        visit(first_name, value);
        return;
    }
    let mut name = first_name;
    for part in value.split([',', '|', ';']) {
        let mut part = part.trim();
        if let Some((next_name, next_value)) = split_field(part) {
            name = next_name;
            part = next_value;
        }
        if FieldKind::of(name).is_prose() {
            return;
        }
        visit(name, part);
    }
}
