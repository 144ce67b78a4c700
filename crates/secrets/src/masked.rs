//! A file as programs and the model see it, and the way back from what they write.
//!
//! A stand-in becomes its value again only if that value is then hidden just as before, and in the
//! same place. So no write can reveal a secret or send it elsewhere.

use std::borrow::Cow;
use std::collections::HashMap;

use memchr::memmem;

use crate::entries::Entries;
use crate::find::{Reason, Secret, as_text, merged, secrets_in};
use crate::kinds::FileKind;
use crate::places::Place;
use crate::private_keys::KeyReader;
use crate::{STAND_IN_LENGTH, STAND_IN_PREFIX, Screen, Span};

/// How many stand-ins one write may hold. The place of each is compared with the whole file.
const MAX_RESTORED: usize = 2000;

/// What to do about a [`MisplacedStandIn`].
pub const STAND_IN_FIX: &str = "leave each stand-in under the same name and host in its own file; \
    elsewhere, refer to a variable or ask the user to put the value in";

/// A write that would have left a stand-in in a file.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line} has a stand-in for a secret that was not in that place")]
pub struct MisplacedStandIn {
    pub line: usize,
}

/// A file's content, with its secrets found.
pub struct MaskedFile<'a> {
    screen: &'a Screen,
    kind: Option<&'static FileKind>,
    /// False if the kind is known by a content that this file does not have.
    is_of_its_kind: bool,
    content: Cow<'a, [u8]>,
    entries: Entries,
    /// In order, and without overlaps.
    secrets: Vec<Secret>,
}

impl<'a> MaskedFile<'a> {
    /// In a file of no `kind`, only what `screen` finds is secret.
    pub fn new(content: &'a [u8], kind: Option<&'static FileKind>, screen: &'a Screen) -> Self {
        let content = match kind {
            Some(_) => from_utf16(content),
            None => Cow::Borrowed(content),
        };
        let text = as_text(&content);
        let applying = kind.filter(|kind| kind.applies_to(&content));
        let entries = Entries::read(&text, applying.map(|kind| kind.syntax));

        let mut secrets = screen.find(&content, &mut KeyReader::default());
        if let Some(kind) = applying {
            secrets.extend(secrets_in(&text, kind, &entries));
        }
        Self {
            screen,
            kind,
            is_of_its_kind: applying.is_some(),
            entries,
            secrets: merged(secrets),
            content,
        }
    }

    /// Like [`Self::new`], if `content` is of that kind and has a secret.
    pub fn with_secrets(
        content: &'a [u8],
        kind: &'static FileKind,
        screen: &'a Screen,
    ) -> Option<Self> {
        if kind.is_known_by_content() && !kind.applies_to(content) {
            return None;
        }
        let file = Self::new(content, Some(kind), screen);
        file.has_secrets().then_some(file)
    }

    /// Whether the view has a stand-in.
    pub fn has_secrets(&self) -> bool {
        let mut secrets = self.secrets.iter();
        secrets.any(|secret| secret.reason != Reason::Comment)
    }

    /// The values that are hidden.
    pub(crate) fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.secrets
            .iter()
            .map(|secret| &self.content[secret.span.clone()])
    }

    /// The hidden values that are known to be credentials.
    pub fn credentials(&self) -> impl Iterator<Item = &[u8]> {
        let secrets = self.secrets.iter();
        secrets
            .filter(|secret| secret.reason == Reason::Credential)
            .map(|secret| &self.content[secret.span.clone()])
    }

    /// The content with a stand-in for each secret.
    pub fn view(&self) -> Vec<u8> {
        let mut view = Vec::with_capacity(self.content.len());
        self.screen
            .replace(&self.content, 0, &self.secrets, &mut view);
        view
    }

    /// What the file is to hold when `written` is saved in it.
    pub fn restore(&self, written: &[u8]) -> Result<Vec<u8>, MisplacedStandIn> {
        let key = self.screen.key();
        if self.has_secrets() {
            self.check_none_is_damaged(written)?;
        }
        let mut originals: HashMap<Vec<u8>, Vec<&Span>> = HashMap::new();
        for Secret { span, .. } in &self.secrets {
            let stand_in = key.stand_in_for(&self.content[span.clone()]);
            originals
                .entry(stand_in.into_bytes())
                .or_default()
                .push(span);
        }

        let mut content = Vec::with_capacity(written.len());
        let mut restored = Vec::new();
        let mut position = 0;
        for span in key.find_own(written) {
            let stand_in = &written[span.clone()];
            content.extend(&written[position..span.start]);
            position = span.end;
            if let Some(old_spans) = originals.get(stand_in)
                && restored.len() < MAX_RESTORED
            {
                let value = &self.content[old_spans[0].clone()];
                restored.push((content.len()..content.len() + value.len(), old_spans));
                content.extend(value);
            } else if memmem::find(&self.content, stand_in).is_some() {
                // The file had this very text, so it stands for nothing here.
                content.extend(stand_in);
            } else {
                return Err(misplaced_at(written, span.start));
            }
        }
        content.extend(&written[position..]);

        if !restored.is_empty() {
            self.check_places(
                &MaskedFile::new(&content, self.kind, self.screen),
                &restored,
            )?;
        }
        Ok(content)
    }

    /// A stand-in that was cut or changed on the way would take its secret's place for good.
    fn check_none_is_damaged(&self, written: &[u8]) -> Result<(), MisplacedStandIn> {
        for start in memmem::find_iter(written, STAND_IN_PREFIX) {
            let text = &written[start..written.len().min(start + STAND_IN_LENGTH)];
            let word = text
                .split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
                .next();
            let was_there = memmem::find(&self.content, word.unwrap_or(text)).is_some();
            if !was_there && !self.screen.key().has_own_in(text) {
                return Err(misplaced_at(written, start));
            }
        }
        Ok(())
    }

    /// `restored` has the position of each value in `new`, and its positions in this file.
    fn check_places(
        &self,
        new: &MaskedFile<'_>,
        restored: &[(Span, &Vec<&Span>)],
    ) -> Result<(), MisplacedStandIn> {
        let old_text = as_text(&self.content);
        let new_text = as_text(&new.content);
        for (span, old_spans) in restored {
            let is_hidden = new.secrets.iter().any(|secret| secret.span == *span);
            if !is_hidden || (self.is_of_its_kind && !new.is_of_its_kind) {
                return Err(misplaced_at(&new.content, span.start));
            }
            let place = Place::of(span, &new_text, &new.entries, &new.secrets);
            // In a file of no kind, such as source code, a token's name may change, but it gets no copy.
            let uses = restored
                .iter()
                .filter(|(_, spans)| spans[0] == old_spans[0]);
            let may_be_renamed = !self.is_of_its_kind && uses.count() <= old_spans.len();
            let was_there = old_spans.iter().any(|old_span| {
                let old_place = Place::of(old_span, &old_text, &self.entries, &self.secrets);
                old_place.has_hosts_of(&place)
                    && (may_be_renamed || old_place.has_same_name(&place))
            });
            if !was_there {
                return Err(misplaced_at(&new.content, span.start));
            }
        }
        Ok(())
    }
}

fn misplaced_at(text: &[u8], position: usize) -> MisplacedStandIn {
    let before = &text[..position.min(text.len())];
    MisplacedStandIn {
        line: memchr::memchr_iter(b'\n', before).count() + 1,
    }
}

/// `content` in UTF-8, if it starts with the mark of UTF-16. Windows' tools save files so.
pub(crate) fn from_utf16(content: &[u8]) -> Cow<'_, [u8]> {
    let (decode, rest): (fn([u8; 2]) -> u16, _) = match content {
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => return Cow::Borrowed(content),
    };
    let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(decode).collect();
    Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
}
