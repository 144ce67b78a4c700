//! Decides which parts of a settings file or a secret file are hidden.

use std::borrow::Cow;

use crate::entries::{Entries, Entry};
use crate::kinds::{FileKind, Hiding, Syntax};
use crate::names::{Name, is_public};
use crate::profile::{PROFILE, has_word};
use crate::values::{
    has_random_run, is_no_secret, is_path, is_plain, is_random, is_small_number, is_wording,
};
use crate::{Span, embedded, private_keys};

/// A part of a file that is hidden.
#[derive(Clone)]
pub(crate) struct Secret {
    pub span: Span,
    pub reason: Reason,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reason {
    /// Its name, its position or its look says that it is a credential.
    Credential,
    /// It is only not known to be harmless.
    Unknown,
    /// It is a secret file's comment.
    Comment,
}

/// `bytes` as text of the same length, with `?` for each byte that is not UTF-8. If its lines end
/// in carriage returns alone, those become line feeds.
pub(crate) fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    let text = str::from_utf8(bytes).map_or_else(|_| with_question_marks(bytes).into(), Cow::from);
    if !text.contains('\n') && text.contains('\r') {
        return text.replace('\r', "\n").into();
    }
    text
}

fn with_question_marks(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    text
}

/// The secrets of a file of this kind, in no order. They may overlap.
pub(crate) fn secrets_in(text: &str, kind: &FileKind, entries: &Entries) -> Vec<Secret> {
    let mut secrets = Vec::new();
    let mut add = |span: Span, reason: Reason| secrets.push(Secret { span, reason });

    if kind.syntax == Syntax::Pem {
        for line in private_keys::find_in_pem_file(text) {
            add(line, Reason::Credential);
        }
    }
    for entry in &entries.entries {
        if kind.hides_free_text() && !sets_variable(text, entry) {
            add(entry.start..entry.value.end, Reason::Unknown);
        } else if let Some(reason) = reason_to_hide(text, entry, entries, kind.hides) {
            add(without_scheme(text, entry.value.clone()), reason);
        }
    }
    for span in embedded::find(text) {
        // The entry has been judged as a whole.
        let is_whole_value = entries
            .entry_at(span.start)
            .is_some_and(|entry| entry.value.start == span.start);
        if !is_whole_value {
            add(span, Reason::Credential);
        }
    }

    if kind.hides_free_text() {
        for comment in &entries.comments {
            add(comment.clone(), Reason::Comment);
        }
    }
    for line in &entries.other_lines {
        if kind.hides == Hiding::All && is_random(&text[line.clone()]) {
            add(line.clone(), Reason::Credential);
        } else if kind.hides_free_text() {
            add(line.clone(), Reason::Unknown);
        }
    }
    secrets
}

/// Whether `entry` is a setting, and not other data that has a `=` in it, as base64 has at its end.
fn sets_variable(text: &str, entry: &Entry) -> bool {
    let name = &text[entry.name.clone()];
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let is_base64 = has_random_run(name) && name.contains(char::is_lowercase);
    name.chars().all(is_in_name) && !is_base64
}

/// Why the whole value of `entry` is hidden, if it is.
fn reason_to_hide(text: &str, entry: &Entry, entries: &Entries, hides: Hiding) -> Option<Reason> {
    let value = &text[entry.value.clone()];
    let spelt_name = &text[entry.name.clone()];
    if is_no_secret(value) {
        return None;
    }
    let name = Name::new(spelt_name);
    if entry.is_literal {
        let is_long_number = value.parse::<u128>().is_ok() && !is_small_number(value);
        return (name.is_credential() && is_long_number).then_some(Reason::Credential);
    }
    if is_public(spelt_name) && !spelt_name.contains("SECRET") {
        return None;
    }

    let is_plain_url = embedded::is_plain_url(value);
    let is_endpoint =
        is_plain_url && name.is_destination() && !spelt_name.to_lowercase().contains("hook");
    let is_something_else = name.is_ambiguous() && (is_wording(value) || is_small_number(value));
    if name.is_credential() && !is_endpoint && !is_path(value) && !is_something_else {
        return Some(Reason::Credential);
    }
    let is_quantity = name.is_quantity() && value.parse::<u64>().is_ok();
    if is_plain_url || is_path(value) || is_small_number(value) || is_quantity {
        return None;
    }

    let is_labelled = name.is_describing() || name.is_identifying();
    let is_among_credentials = || {
        let mut scopes = entries.scopes_around(entry.scope);
        scopes.any(|scope| Name::new(&text[entries.name_of(scope)]).holds_credentials())
    };
    if is_random(value) && !is_labelled && (hides != Hiding::Credentials || is_among_credentials())
    {
        return Some(Reason::Credential);
    }

    let is_described = name.is_describing() && is_plain(value);
    (hides == Hiding::All && !is_described).then_some(Reason::Unknown)
}

/// A header's value without the word, such as `Bearer`, that comes before its credential.
fn without_scheme(text: &str, value: Span) -> Span {
    let schemes = &PROFILE.values.schemes;
    match text[value.clone()].split_once(' ') {
        Some((word, rest)) if has_word(schemes, word) => value.end - rest.len()..value.end,
        _ => value,
    }
}

/// Sorts `secrets`, and joins those that overlap. The outer one gives the reason.
pub(crate) fn merged(mut secrets: Vec<Secret>) -> Vec<Secret> {
    secrets.retain(|secret| !secret.span.is_empty());
    secrets.sort_by_key(|secret| (secret.span.start, std::cmp::Reverse(secret.span.end)));

    let mut merged: Vec<Secret> = Vec::new();
    for secret in secrets {
        match merged.last_mut() {
            Some(last) if secret.span.start < last.span.end => {
                last.span.end = last.span.end.max(secret.span.end);
            }
            _ => merged.push(secret),
        }
    }
    merged
}

impl From<Span> for Secret {
    fn from(span: Span) -> Self {
        Self {
            span,
            reason: Reason::Credential,
        }
    }
}
