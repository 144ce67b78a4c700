//! Finds known secret values and sure token shapes in any text.
//!
//! A value that could be ordinary text, such as a short password, is found only after its name, as
//! its file spells the two.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use aho_corasick::{AhoCorasick, Input, MatchKind};
use ravenclaws_policy::redact::encodings_of;

use crate::entries::{Entries, lines_of};
use crate::find::{Reason, Secret, as_text, merged, secrets_in};
use crate::kinds::FileKind;
use crate::masked::from_utf16;
use crate::names::Name;
use crate::private_keys::KeyReader;
use crate::shapes::{self, MAX_TOKEN_BYTES, starts_word};
use crate::values::{is_common, is_distinctive, is_like_identifier, is_plain, is_random};
use crate::{MaskedFile, Span, StandInKey};

/// A shorter value is found only as a word of its own, and not in other encodings.
const MIN_UNMISTAKABLE_BYTES: usize = 12;
/// A longer value is known by pieces of this size.
const MAX_NEEDLE_BYTES: usize = 2048;
const MAX_NEEDLES: usize = 20_000;
/// Inside a word, a shorter end of a text is not taken for the start of a secret.
const MIN_PARTIAL_BYTES: usize = 4;

/// How a text to search for is matched.
#[derive(Clone, Copy, PartialEq)]
struct Needle {
    /// How much of the text is the secret's name, which stays.
    name_bytes: usize,
    is_whole_word: bool,
}

/// The values that a [`Screen`] is to find.
#[derive(Clone, Default, PartialEq)]
pub struct KnownValues {
    needles: BTreeMap<String, Needle>,
}

impl KnownValues {
    /// Adds a secret, unless it is so short or common that it would match ordinary text.
    pub fn add(&mut self, value: &str) {
        for line in lines_of(value, 0..value.len()) {
            let mut rest = &value[line];
            while is_distinctive(rest) {
                let (piece, after) = rest.split_at(rest.floor_char_boundary(MAX_NEEDLE_BYTES));
                self.add_distinctive(piece);
                rest = after;
            }
        }
    }

    fn add_distinctive(&mut self, value: &str) {
        let is_unmistakable = value.len() >= MIN_UNMISTAKABLE_BYTES;
        let needle = Needle {
            name_bytes: 0,
            is_whole_word: !is_unmistakable,
        };
        self.insert(value.into(), needle);
        if is_unmistakable || !is_plain(value) {
            for encoded in encodings_of(value) {
                if encoded != value && encoded.len() >= MIN_UNMISTAKABLE_BYTES {
                    self.insert(
                        encoded,
                        Needle {
                            is_whole_word: false,
                            ..needle
                        },
                    );
                }
            }
        }
    }

    fn insert(&mut self, text: String, needle: Needle) {
        if self.needles.len() < MAX_NEEDLES {
            self.needles.insert(text, needle);
        }
    }

    /// Adds the credentials of a file. If programs get the real file, all that its stand-ins would
    /// have hidden is added. `example` is the text of the file's public template, if it has one.
    pub fn add_file(&mut self, content: &[u8], path: &Path, is_usable: bool, example: &str) {
        let content = from_utf16(content);
        let text = as_text(&content);
        let own_kind = FileKind::of(path);
        let Some(kind) = own_kind.or_else(FileKind::of_environment) else {
            return;
        };
        let entries = Entries::read(&text, Some(kind.syntax));

        // A database for development often has one word as its name, its user and its password.
        let mut names = HashSet::new();
        for entry in &entries.entries {
            if Name::new(&text[entry.name.clone()]).is_describing() {
                names.insert(&text[entry.value.clone()]);
            }
        }

        for Secret { span, reason } in secrets_in(&text, kind, &entries) {
            let value = &text[span.clone()];
            let is_credential = reason == Reason::Credential;
            let is_public = !is_random(value) && example.contains(value);
            if is_public || is_common(value) || (!is_credential && !is_usable) {
                continue;
            }

            // Only a program that has the real file could print a value without its name.
            let may_be_prose = is_like_identifier(value) && !(is_usable && is_credential);
            let is_also_a_name = names.contains(value) && !is_random(value);
            if is_distinctive(value) && !may_be_prose && !is_also_a_name {
                self.add(value);
            } else if let Some(entry) = entries.entry_at(span.start)
                && entry.start < span.start
                && span.end - entry.start <= MAX_NEEDLE_BYTES
            {
                let needle = Needle {
                    name_bytes: span.start - entry.start,
                    is_whole_word: true,
                };
                self.insert(text[entry.start..span.end].into(), needle);
            }
        }

        // In a format such as `.netrc`, nothing marks a credential but its look.
        if own_kind.is_none() {
            for word in text.split(|c: char| c.is_whitespace() || ":\"',".contains(c)) {
                if is_random(word) {
                    self.add(word);
                }
            }
        }
    }
}

/// Replaces secrets by their stand-ins.
#[derive(Clone)]
pub struct Screen {
    key: StandInKey,
    /// `None` if no value is known.
    searcher: Option<AhoCorasick>,
    /// The searcher's patterns, in order.
    needles: Vec<(String, Needle)>,
    /// Values that the user has chosen to show.
    shown: HashSet<Vec<u8>>,
}

impl Screen {
    pub fn new(key: StandInKey, known: KnownValues) -> Self {
        let needles: Vec<(String, Needle)> = known.needles.into_iter().collect();
        let searcher = (!needles.is_empty()).then(|| {
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(needles.iter().map(|(text, _)| text))
                .expect("the number and the length of the needles are bounded")
        });
        Self {
            key,
            searcher,
            needles,
            shown: HashSet::new(),
        }
    }

    /// A screen that knows no values, and goes by shapes alone.
    pub fn of_shapes(key: StandInKey) -> Self {
        Self::new(key, KnownValues::default())
    }

    /// A screen like this one that leaves alone what it would hide of `content`.
    pub fn showing(&self, content: &[u8]) -> Self {
        let mut screen = self.clone();
        let file = MaskedFile::new(content, None, self);
        screen.shown.extend(file.values().map(Vec::from));
        screen
    }

    pub fn key(&self) -> &StandInKey {
        &self.key
    }

    /// `text` with stand-ins for its secrets.
    pub fn apply(&self, text: &str) -> String {
        let secrets = merged(self.find(text.as_bytes(), &mut KeyReader::default()));
        let mut screened = Vec::with_capacity(text.len());
        self.replace(text.as_bytes(), 0, &secrets, &mut screened);
        String::from_utf8_lossy(&screened).into_owned()
    }

    /// Like [`Self::apply`], for a text that was cut short. The start of a secret is left off its end.
    pub fn apply_to_start(&self, text: &str) -> String {
        let mut screened = self.apply(text);
        let end = self.start_of_unfinished(screened.as_bytes());
        screened.truncate(screened.floor_char_boundary(end));
        screened
    }

    /// The secrets in `text`, in no order. They may overlap.
    pub(crate) fn find(&self, text: &[u8], keys: &mut KeyReader) -> Vec<Secret> {
        let mut spans = shapes::find(text);
        spans.extend(keys.find(text));
        self.find_known(text, &mut spans);
        spans.retain(|span| !self.shown.contains(&text[span.clone()]));
        spans.into_iter().map(Secret::from).collect()
    }

    fn find_known(&self, text: &[u8], spans: &mut Vec<Span>) {
        let Some(searcher) = &self.searcher else {
            return;
        };
        let mut position = 0;
        while let Some(found) = searcher.find(Input::new(text).range(position..)) {
            let (_, needle) = self.needles[found.pattern()];
            let ends_word = !text.get(found.end()).is_some_and(u8::is_ascii_alphanumeric);
            if !needle.is_whole_word || (ends_word && starts_word(text, found.start())) {
                spans.push(found.start() + needle.name_bytes..found.end());
            }
            // Another value may start inside this one.
            position = found.start() + 1;
        }
    }

    /// Appends `text` from `start` on to `output`, with stand-ins for `secrets`, which are merged.
    pub(crate) fn replace(
        &self,
        text: &[u8],
        start: usize,
        secrets: &[Secret],
        output: &mut Vec<u8>,
    ) {
        let mut position = start;
        for Secret { span, reason } in secrets {
            if span.end <= start {
                continue;
            }
            output.extend(&text[position..span.start.max(position)]);
            if *reason != Reason::Comment {
                output.extend(self.key.stand_in_for(&text[span.clone()]).as_bytes());
            }
            position = span.end;
        }
        output.extend(&text[position..]);
    }

    /// Where the end of `text` starts that more text could make a secret, or a longer one.
    pub(crate) fn start_of_unfinished(&self, text: &[u8]) -> usize {
        let earliest = text
            .len()
            .saturating_sub(MAX_TOKEN_BYTES.max(3 * MAX_NEEDLE_BYTES));
        for start in earliest..text.len() {
            let end = &text[start..];
            let starts_word = starts_word(text, start);
            if starts_word && shapes::may_go_on(end) {
                return start;
            }
            let index = self
                .needles
                .partition_point(|(needle, _)| needle.as_bytes() < end);
            if let Some((needle, _)) = self.needles.get(index)
                && needle.as_bytes().starts_with(end)
                && (starts_word || end.len() >= MIN_PARTIAL_BYTES)
            {
                return start;
            }
        }
        text.len()
    }
}
