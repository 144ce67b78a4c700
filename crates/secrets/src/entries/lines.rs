//! Reads formats that have a setting on each line: environment files, INI, YAML, TOML and HCL.

use super::{Entries, Entry, ScopeId, length_before, lines_of, nested, trimmed};
use crate::Span;

const QUOTES: [&str; 5] = ["\"\"\"", "'''", "\"", "'", "`"];
const COMMENT_MARKS: [&str; 3] = ["#", ";", "// "];
const KEYWORDS: [&str; 4] = ["export ", "declare -x ", "readonly ", "local "];
/// Bounds the search for the end of a value, which a text could ask for at every line.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// A line whose value is on the lines below it, which are indented further.
struct Parent {
    indent: usize,
    scope: ScopeId,
    name: Span,
}

struct LineReader<'a> {
    text: &'a str,
    entries: &'a mut Entries,
    section: ScopeId,
    parents: Vec<Parent>,
    /// Where the next line starts.
    next: usize,
}

pub(super) fn read(text: &str, entries: &mut Entries) {
    let mut reader = LineReader {
        text,
        entries,
        section: ScopeId::default(),
        parents: Vec::new(),
        next: text.len() - text.trim_start_matches('\u{feff}').len(),
    };
    while reader.next < text.len() {
        let line_start = reader.next;
        let line = reader.take_line();
        if !line.is_empty() {
            reader.read_line(line.start - line_start, line);
        }
    }
}

impl LineReader<'_> {
    /// The rest of the current line, without the white space at its ends.
    fn take_line(&mut self) -> Span {
        let start = self.next;
        let length = self.text[start..].find('\n');
        self.next = length.map_or(self.text.len(), |length| start + length + 1);
        trimmed(self.text, start..self.next)
    }

    fn scope(&self) -> ScopeId {
        self.parents
            .last()
            .map_or(self.section, |parent| parent.scope)
    }

    fn read_line(&mut self, mut indent: usize, mut line: Span) {
        let text = self.text;
        if is_comment(&text[line.clone()]) {
            self.read_comment(line);
            return;
        }

        // YAML lets a list's items stand as far left as the list's name.
        let is_item = text[line.clone()].starts_with("- ");
        indent += usize::from(is_item);
        self.parents.retain(|parent| parent.indent < indent);
        let list_name = self.parents.last().map(|parent| parent.name.clone());
        if is_item {
            self.open_parent(indent, 0..0);
            line = trimmed(text, line.start + 1..line.end);
            indent += 1;
        }

        let content = &text[line.clone()];
        if indent == 0 && is_section(content) {
            self.section = self.entries.open_scope(ScopeId::default(), line);
        } else if let Some((name, value_start)) = split_setting(text, line.clone()) {
            self.read_value(indent, name, value_start..line.end);
        } else if let Some(name) = list_name
            && (is_item || content.starts_with(QUOTES.map(first_char)))
        {
            self.read_value(indent, name, line);
        } else {
            self.entries.other_lines.push(line);
        }
    }

    /// A setting that is commented out is read as if it were not, but only up to the line's end.
    fn read_comment(&mut self, line: Span) {
        let text = self.text;
        let content = text[line.clone()].trim_start_matches(['#', ';']);
        let content = content.strip_prefix("// ").unwrap_or(content);
        let comment = trimmed(text, line.end - content.len()..line.end);
        self.entries.comments.push(comment.clone());

        if let Some((name, value_start)) = split_setting(text, comment) {
            let (value, _) = split_value(&text[..line.end], value_start..line.end);
            // A sentence, as in `# token: ask for one`, is no setting.
            if text[name.end..value_start].contains('=') || !text[value.clone()].contains(' ') {
                self.add(name, value);
            }
        }
    }

    fn open_parent(&mut self, indent: usize, name: Span) {
        let scope = self.entries.open_scope(self.scope(), name.clone());
        if scope != self.scope() {
            self.parents.push(Parent {
                indent,
                scope,
                name,
            });
        }
    }

    /// `rest` is what follows the name and its separator on their line.
    fn read_value(&mut self, indent: usize, name: Span, rest: Span) {
        let text = self.text;
        let content = &text[rest.clone()];
        // In an environment file, a value that starts with a bracket or a bar is only text.
        let is_variable = text[..rest.start].ends_with('=');

        if content.is_empty() && is_variable {
            self.entries.entries.push(Entry {
                scope: self.scope(),
                start: name.start,
                name,
                value: rest,
                is_literal: false,
            });
        } else if matches!(content, "" | "{" | "[") {
            self.open_parent(indent, name);
        } else if !is_variable && is_block_mark(content) {
            let block = self.take_lines_while(|line| indent_of(line) > indent);
            self.add(name, block);
        } else if !is_variable && let Some(word) = content.strip_prefix("<<") {
            let word = word.trim_start_matches('-');
            let block = self.take_lines_while(|line| line.trim() != word);
            self.add(name, block);
        } else if !is_variable && content.starts_with(['{', '[']) && !content.starts_with("{{") {
            nested::read(text, rest, self.scope(), name, self.entries);
        } else {
            let (value, end) = split_value(text, rest);
            self.add(name, value);
            self.next = end;
            let comment = self.take_line();
            let content = text[comment.clone()].trim_start_matches([',', ';', '#', '/', ' ']);
            if !content.is_empty() {
                let comment = comment.end - content.len()..comment.end;
                self.entries.comments.push(comment);
            }
        }
    }

    /// Takes the lines that are blank or pass `belongs`.
    fn take_lines_while(&mut self, belongs: impl Fn(&str) -> bool) -> Span {
        let start = self.next;
        for line in self.text[start..].split_inclusive('\n') {
            if !line.trim().is_empty() && !belongs(line) {
                break;
            }
            self.next += line.len();
        }
        start..self.next
    }

    fn add(&mut self, name: Span, value: Span) {
        for line in lines_of(self.text, value) {
            let follows_name = !self.text[name.start..line.start].contains('\n');
            self.entries.entries.push(Entry {
                scope: self.scope(),
                start: if follows_name { name.start } else { line.start },
                name: name.clone(),
                value: line,
                is_literal: false,
            });
        }
    }
}

fn first_char(text: &str) -> char {
    text.chars().next().unwrap_or_default()
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn is_section(text: &str) -> bool {
    text.starts_with('[') && text.ends_with(']') && !text.contains('=')
}

fn is_comment(text: &str) -> bool {
    COMMENT_MARKS.iter().any(|mark| text.starts_with(mark))
}

/// Whether `text` is YAML's `|` or `>`, after which the value is the indented lines.
fn is_block_mark(text: &str) -> bool {
    let mark = text.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-' || c == '+');
    mark == "|" || mark == ">"
}

/// The name that `line` sets, and where its value starts.
fn split_setting(text: &str, line: Span) -> Option<(Span, usize)> {
    let mut content = &text[line.clone()];
    for keyword in KEYWORDS {
        content = content
            .strip_prefix(keyword)
            .unwrap_or(content)
            .trim_start();
    }
    let start = line.end - content.len();

    let (name, after_name) = if let Some(inside) = content.strip_prefix(['"', '\'']) {
        let length = inside.find(first_char(content))?;
        (start + 1..start + 1 + length, &inside[length + 1..])
    } else {
        let word = content
            .split(|c: char| c.is_whitespace() || c == '=')
            .next()?;
        // A colon ends a name only before a space: npm has some inside its names.
        let word = word.strip_suffix(':').unwrap_or(word);
        (start..start + word.len(), &content[word.len()..])
    };

    // Yarn's old format has only a space after the name.
    let needs_no_separator = text[name.clone()].contains("_auth") && after_name.starts_with(' ');
    let value = match after_name.trim_start().strip_prefix(['=', ':']) {
        Some(value) => value,
        None if needs_no_separator => after_name,
        None => return None,
    };
    (!name.is_empty()).then_some((name, line.end - value.trim_start().len()))
}

/// The value that starts `rest`, which is the rest of a line, and where it ends with its quotes. A
/// quoted value may go on over further lines.
fn split_value(text: &str, rest: Span) -> (Span, usize) {
    let content = &text[rest.clone()];
    if let Some(quote) = QUOTES.iter().find(|quote| content.starts_with(**quote)) {
        let start = rest.start + quote.len();
        let inside = &text[start..text.floor_char_boundary(start + MAX_VALUE_BYTES)];
        if let Some(length) = length_before(inside, quote, b"") {
            let end = start + length + quote.len();
            let after = text[end..].lines().next().unwrap_or_default().trim();
            if after.is_empty() || after == "," || is_comment(after) {
                return (start..start + length, end);
            }
        }
    }

    let length = content.find(" #").unwrap_or(content.len());
    let value = trimmed(text, rest.start..rest.start + length);
    (value.clone(), value.end)
}
