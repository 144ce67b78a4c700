//! Reads and writes the members of a JSON object without decoding them.
//!
//! A member that is copied from one object to another keeps its bytes.

use std::borrow::Cow;
use std::ops::Range;

use super::scan::{self, MemberSpan, OUTER_DEPTH};
use crate::Raw;
use crate::text::eq_ignore_case;

/// A JSON object, and where its members lie. If a key is repeated, look-ups find the first copy.
#[derive(Clone, Debug)]
pub struct Object {
    /// The text that all ranges count from. It may hold more than this object.
    source: Raw,
    /// Where this object lies in `source`.
    span: Range<usize>,
    members: Vec<MemberSpan>,
}

impl Object {
    pub(super) fn from_parts(source: Raw, span: Range<usize>, members: Vec<MemberSpan>) -> Self {
        Self {
            source,
            span,
            members,
        }
    }

    /// Scans `raw` for its members. Returns `None` if it is some other kind of value.
    pub fn new(raw: &Raw) -> Option<Self> {
        let text = raw.as_str();
        if !text.starts_with('{') {
            return None;
        }

        let mut members = scan::outline(text).ok()?.members;
        members.retain(|member| member.depth == OUTER_DEPTH);
        Some(Self::from_parts(raw.clone(), 0..text.len(), members))
    }

    /// Like [`Self::new`], but gives an empty object if `raw` is missing or is not an object.
    pub fn or_empty(raw: Option<&Raw>) -> Self {
        raw.and_then(Self::new).unwrap_or_else(Self::empty)
    }

    pub fn empty() -> Self {
        const EMPTY: &str = "{}";
        Self::from_parts(Raw::new(EMPTY.into()), 0..EMPTY.len(), Vec::new())
    }

    /// Returns the whole object, as it was written.
    pub fn raw(&self) -> Raw {
        self.source.slice(self.span.clone())
    }

    /// Returns a member's decoded key. It is borrowed unless it had escapes to decode.
    fn key_of(&self, member: &MemberSpan) -> Cow<'_, str> {
        scan::unquote(&self.source.as_str()[member.key.clone()])
    }

    fn value_span(&self, key: &str) -> Option<Range<usize>> {
        self.members
            .iter()
            .find(|member| self.key_of(member) == key)
            .map(|member| member.value.clone())
    }

    /// Returns the value at `key`.
    pub fn get(&self, key: &str) -> Option<Raw> {
        let span = self.value_span(key)?;
        Some(self.source.slice(span))
    }

    /// Returns the JSON text of the value at `key`. A string keeps its quotes and escapes.
    pub fn json(&self, key: &str) -> Option<&str> {
        let span = self.value_span(key)?;
        Some(&self.source.as_str()[span])
    }

    /// Returns the decoded value at `key`, if that is a string.
    pub fn string(&self, key: &str) -> Option<Cow<'_, str>> {
        let json = self.json(key)?;
        if !json.starts_with('"') {
            return None;
        }
        Some(scan::unquote(json))
    }

    /// Returns the value at `key`, if that is an object.
    pub fn object(&self, key: &str) -> Option<Self> {
        Self::new(&self.get(key)?)
    }

    /// Returns the object at `key`, or else an empty one.
    pub fn object_or_empty(&self, key: &str) -> Self {
        self.object(key).unwrap_or_else(Self::empty)
    }

    /// Like [`Self::object`], but without a second scan. `inner_members` are those that this
    /// object's own scan found one level down, under any key.
    pub(super) fn scanned_object(
        &self,
        key: &str,
        mut inner_members: Vec<MemberSpan>,
    ) -> Option<Self> {
        let span = self.value_span(key)?;
        if !self.source.as_str()[span.clone()].starts_with('{') {
            return None;
        }

        inner_members.retain(|member| span.contains(&member.key.start));
        Some(Self::from_parts(self.source.clone(), span, inner_members))
    }

    /// Whether the value at `key` is the boolean `true`.
    pub fn is_true(&self, key: &str) -> bool {
        self.json(key) == Some("true")
    }

    /// Returns the items of the value at `key`, if that is an array.
    pub fn items(&self, key: &str) -> Option<Vec<Raw>> {
        let array = self.get(key)?;
        if !array.as_str().starts_with('[') {
            return None;
        }

        let spans = scan::outline(array.as_str()).ok()?.members;
        let items = spans.into_iter().map(|item| array.slice(item.value));
        Some(items.collect())
    }

    /// Returns each member's key, as JSON with its quotes, and its value.
    pub fn entries(&self) -> impl Iterator<Item = (&str, Raw)> {
        let text = self.source.as_str();
        self.members.iter().map(|member| {
            let key = &text[member.key.clone()];
            (key, self.source.slice(member.value.clone()))
        })
    }

    /// Returns each member's decoded key.
    pub fn keys(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.members.iter().map(|member| self.key_of(member))
    }

    /// Finds a key that is not one of `checked`, but that a parser which ignores case would take
    /// for one.
    pub fn find_lookalike_key(&self, checked: &[&str]) -> Option<String> {
        for key in self.keys() {
            if checked.contains(&key.as_ref()) {
                continue;
            }
            if checked.iter().any(|name| eq_ignore_case(&key, name)) {
                return Some(key.into_owned());
            }
        }
        None
    }

    /// Whether every key that some parser could take for one of `checked` is written exactly so,
    /// with no escapes, and only once.
    pub(super) fn has_unambiguous_keys<const N: usize>(&self, checked: &[&str; N]) -> bool {
        let mut is_seen = [false; N];
        for member in &self.members {
            let key = self.key_of(member);
            let position = checked.iter().position(|name| eq_ignore_case(&key, name));
            let Some(index) = position else {
                continue;
            };

            let has_escapes = matches!(key, Cow::Owned(_));
            if has_escapes || key != checked[index] || is_seen[index] {
                return false;
            }
            is_seen[index] = true;
        }
        true
    }

    /// Starts a copy of this object in which `key` comes last, and has the value `json`.
    pub fn set(&self, key: &str, json: &str) -> ObjectWriter {
        self.without(&[key]).with(key, json)
    }

    /// Like [`Self::set`], for a member of the object at `outer_key`. That object is made if it is
    /// missing.
    pub fn set_in(&self, outer_key: &str, key: &str, json: &str) -> ObjectWriter {
        let inner = self.object_or_empty(outer_key).set(key, json).finish();
        self.set(outer_key, &inner)
    }

    /// Starts a copy of this object that lacks the members named in `dropped`.
    pub fn without(&self, dropped: &[&str]) -> ObjectWriter {
        let text = self.source.as_str();
        let mut copy = ObjectWriter::new();
        for member in &self.members {
            if !dropped.contains(&self.key_of(member).as_ref()) {
                copy.push_member(&[&text[member.key.start..member.value.end]]);
            }
        }
        copy
    }
}

/// Builds a JSON object from pieces that are JSON already. It checks and escapes nothing.
pub struct ObjectWriter {
    /// The object so far, without its closing brace.
    text: String,
}

impl ObjectWriter {
    const INITIAL_CAPACITY: usize = 256;

    pub fn new() -> Self {
        let mut text = String::with_capacity(Self::INITIAL_CAPACITY);
        text.push('{');
        Self { text }
    }

    /// Appends the member that `parts` spell together.
    fn push_member(&mut self, parts: &[&str]) {
        if !self.is_empty() {
            self.text.push(',');
        }

        // Reserve room for the closing brace too, so that a large value is not copied twice.
        let length: usize = parts.iter().map(|part| part.len()).sum();
        self.text.reserve(length + "}".len());
        for part in parts {
            self.text.push_str(part);
        }
    }

    /// Adds a member. `key` must need no escaping, and `json` must be a valid value.
    pub fn with(mut self, key: &str, json: &str) -> Self {
        self.push_member(&["\"", key, "\":", json]);
        self
    }

    /// Like [`Self::with`], but adds nothing if there is no value.
    pub fn with_optional(self, key: &str, json: Option<&str>) -> Self {
        match json {
            Some(json) => self.with(key, json),
            None => self,
        }
    }

    /// Adds a member whose key is given as JSON, as [`Object::entries`] gives it.
    pub fn with_entry(mut self, quoted_key: &str, json: &str) -> Self {
        self.push_member(&[quoted_key, ":", json]);
        self
    }

    /// Whether no member has been added.
    pub fn is_empty(&self) -> bool {
        self.text.len() == "{".len()
    }

    /// Returns the object's JSON text.
    pub fn finish(mut self) -> String {
        self.text.push('}');
        self.text
    }
}

impl Default for ObjectWriter {
    fn default() -> Self {
        Self::new()
    }
}

impl From<ObjectWriter> for Raw {
    fn from(writer: ObjectWriter) -> Self {
        Self::new(writer.finish())
    }
}

impl From<ObjectWriter> for Object {
    fn from(writer: ObjectWriter) -> Self {
        Self::or_empty(Some(&Raw::from(writer)))
    }
}
