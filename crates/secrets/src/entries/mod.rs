//! Reads a settings file as named values, each with its position.
//!
//! A parser for each format would refuse a file with a mistake in it, a template or a line of a
//! diff, and would lose the positions. These two readers take any text, and read comments too,
//! since old credentials are often left in them.

mod lines;
mod nested;

use crate::Span;
use crate::kinds::Syntax;

/// Deeper scopes count as their parent.
const MAX_DEPTH: usize = 64;

/// A value, or one line of a value that has several.
pub(crate) struct Entry {
    pub scope: ScopeId,
    pub name: Span,
    /// Where the entry starts: at its name, if that is on the value's line.
    pub start: usize,
    /// The value without its quotes.
    pub value: Span,
    /// Whether the value is a JSON number or keyword, where a stand-in would be a syntax error.
    pub is_literal: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct ScopeId(usize);

/// A section, an object, a list, or a list's item. The last has an empty name.
struct Scope {
    parent: ScopeId,
    name: Span,
    depth: usize,
}

/// All that was read of a text. Entries are in the order of their values.
pub(crate) struct Entries {
    pub entries: Vec<Entry>,
    /// The text of each comment, after its mark.
    pub comments: Vec<Span>,
    /// Lines that are neither settings nor comments.
    pub other_lines: Vec<Span>,
    scopes: Vec<Scope>,
}

impl Entries {
    pub fn read(text: &str, syntax: Option<Syntax>) -> Self {
        let top = Scope {
            parent: ScopeId::default(),
            name: 0..0,
            depth: 0,
        };
        let mut entries = Self {
            entries: Vec::new(),
            comments: Vec::new(),
            other_lines: Vec::new(),
            scopes: vec![top],
        };
        match syntax {
            Some(Syntax::Lines) => lines::read(text, &mut entries),
            Some(Syntax::Json) => {
                nested::read(text, 0..text.len(), ScopeId::default(), 0..0, &mut entries);
            }
            Some(Syntax::Pem) | None => {}
        }
        entries
    }

    fn open_scope(&mut self, parent: ScopeId, name: Span) -> ScopeId {
        let depth = self.scopes[parent.0].depth + 1;
        if depth > MAX_DEPTH {
            return parent;
        }
        self.scopes.push(Scope {
            parent,
            name,
            depth,
        });
        ScopeId(self.scopes.len() - 1)
    }

    /// `scope` and those around it, from the inside out.
    pub fn scopes_around(&self, scope: ScopeId) -> impl Iterator<Item = ScopeId> {
        std::iter::successors(Some(scope), |scope| {
            (scope.0 != 0).then(|| self.scopes[scope.0].parent)
        })
    }

    pub fn name_of(&self, scope: ScopeId) -> Span {
        self.scopes[scope.0].name.clone()
    }

    /// The entry whose value holds the byte at `position`.
    pub fn entry_at(&self, position: usize) -> Option<&Entry> {
        let index = self
            .entries
            .partition_point(|entry| entry.value.end <= position);
        let entry = self.entries.get(index)?;
        entry.value.contains(&position).then_some(entry)
    }
}

/// `span` without the white space at its ends.
pub(crate) fn trimmed(text: &str, span: Span) -> Span {
    let part = &text[span.clone()];
    let start = span.end - part.trim_start().len();
    start..start + part.trim().len()
}

/// The lines of `span`, without the white space at their ends.
pub(crate) fn lines_of(text: &str, span: Span) -> impl Iterator<Item = Span> {
    let mut start = span.start;
    text[span].split_inclusive('\n').map(move |line| {
        start += line.len();
        trimmed(text, start - line.len()..start)
    })
}

/// The length of what `text` holds before the closing `quote`, or before one of `stops`.
fn length_before(text: &str, quote: &str, stops: &[u8]) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut position = 0;
    while position < bytes.len() {
        if bytes[position..].starts_with(quote.as_bytes()) || stops.contains(&bytes[position]) {
            return Some(position);
        }
        let is_escape = bytes[position] == b'\\' && quote.starts_with('"');
        let is_escaping = is_escape
            && bytes
                .get(position + 1)
                .is_some_and(|next| b"\"\\".contains(next));
        position += if is_escaping { 2 } else { 1 };
    }
    None
}
