//! Parses redirections, including here-documents and their bodies.

use std::mem;

use super::{ParseResult, Parser, SubstitutionState, SyntaxError};
use crate::shell::syntax::{Redirection, RedirectionKind};

/// Every redirection operator but `<<` and `<<-`. An operator comes before any that is its prefix.
const OPERATORS: [(&str, RedirectionKind); 10] = [
    ("<<<", RedirectionKind::HereString),
    ("&>>", RedirectionKind::Output),
    ("&>", RedirectionKind::Output),
    (">>", RedirectionKind::Output),
    (">|", RedirectionKind::Output),
    ("<>", RedirectionKind::Output),
    (">&", RedirectionKind::Duplicate),
    ("<&", RedirectionKind::Duplicate),
    (">", RedirectionKind::Output),
    ("<", RedirectionKind::Input),
];

/// A here-document whose operator has been parsed, and whose body starts after the next newline.
pub(super) struct PendingHereDocument {
    delimiter: String,
    /// The delimiter is unquoted, so the body undergoes expansion.
    expands: bool,
    /// The operator is `<<-`.
    strips_tabs: bool,
}

impl Parser<'_> {
    /// Consumes one redirection if one comes next, and returns whether it did. A here-document is
    /// queued in the parser, and any other redirection is added to `redirections`.
    pub(super) fn eat_redirection(
        &mut self,
        redirections: &mut Vec<Redirection>,
    ) -> ParseResult<bool> {
        self.skip_blanks();
        let start = self.position;
        let descriptor = self.take_while(|c| c.is_ascii_digit());

        // `&>` takes no file descriptor, so digits before it are an ordinary word.
        if self.at_word_end() && (descriptor.is_empty() || !self.at("&")) {
            if !self.at("<<<") && self.eat("<<") {
                self.queue_here_document()?;
                return Ok(true);
            }
            for (operator, kind) in OPERATORS {
                if self.eat(operator) {
                    let target = self.word()?;
                    redirections.push(Redirection { kind, target });
                    return Ok(true);
                }
            }
        }

        self.position = start;
        Ok(false)
    }

    /// Parses the delimiter that follows `<<`.
    fn queue_here_document(&mut self) -> ParseResult<()> {
        let strips_tabs = self.eat("-");
        let word = self.word()?;
        let Some(delimiter) = word.without_quotes() else {
            return Err(SyntaxError::Ambiguous(
                "an expansion as a here-document's delimiter",
            ));
        };
        self.pending_here_documents.push(PendingHereDocument {
            delimiter,
            expands: word.as_unquoted().is_some(),
            strips_tabs,
        });
        Ok(())
    }

    /// Reads the bodies of the here-documents of the line that has just ended.
    pub(super) fn read_pending_here_documents(&mut self) -> ParseResult<()> {
        if self.substitution == SubstitutionState::InsideBeforeOuterBody {
            return Err(SyntaxError::Ambiguous(
                "a `$(...)` of several lines before a here-document's body",
            ));
        }

        for document in mem::take(&mut self.pending_here_documents) {
            let body = self.here_document_body(&document)?;
            if document.expands {
                let word = self.reparse(&body, |inner| inner.here_document_word())?;
                self.here_document_bodies.push(word);
            }
        }
        Ok(())
    }

    /// Reads lines up to the delimiter, or to the end of the text.
    fn here_document_body(&mut self, document: &PendingHereDocument) -> ParseResult<String> {
        let mut body = String::new();
        while !self.rest().is_empty() {
            let line = self.here_document_line(document);
            let stripped = if document.strips_tabs {
                line.trim_start_matches('\t')
            } else {
                &line
            };

            if stripped == document.delimiter || line == document.delimiter {
                break;
            }
            if self.substitution != SubstitutionState::Outside
                && stripped.starts_with(&document.delimiter)
                && line.contains(')')
            {
                return Err(SyntaxError::Ambiguous(
                    "a `)` on the last line of a here-document",
                ));
            }

            body.push_str(stripped);
            body.push('\n');
        }
        Ok(body)
    }

    /// Reads one line and drops its newline. Backslashes escape, and so continue the line, only in
    /// a here-document that undergoes expansion.
    fn here_document_line(&mut self, document: &PendingHereDocument) -> String {
        let mut line = String::new();
        loop {
            let next = if document.expands {
                self.next_char()
            } else {
                self.next_raw_char()
            };
            match next {
                None | Some('\n') => return line,
                Some('\\') if document.expands => {
                    line.push('\\');
                    if let Some(escaped) = self.next_raw_char() {
                        line.push(escaped);
                    }
                }
                Some(c) => line.push(c),
            }
        }
    }
}
