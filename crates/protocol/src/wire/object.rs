//! Reading and writing the members of a JSON object without touching their bytes.

use std::borrow::Cow;
use std::ops::Range;

use super::scan::{self, Member};
use crate::Raw;
use crate::text::same_but_for_case;

#[derive(Clone, Debug)]
pub struct Object {
    /// The text that the ranges count from. It may hold more than this object.
    source: Raw,
    whole: Range<usize>,
    members: Vec<Member>,
}

impl Object {
    pub(super) fn from_parts(source: Raw, whole: Range<usize>, members: Vec<Member>) -> Self {
        Self {
            source,
            whole,
            members,
        }
    }

    /// `None` if `raw` is some other kind of value.
    pub fn new(raw: &Raw) -> Option<Self> {
        let text = raw.as_str();
        let mut members = text
            .starts_with('{')
            .then(|| scan::outline(text))?
            .ok()?
            .members;
        members.retain(|member| member.depth == 1);
        Some(Self::from_parts(raw.clone(), 0..text.len(), members))
    }

    /// `raw`, or else an empty object.
    pub fn or_empty(raw: Option<&Raw>) -> Self {
        raw.and_then(Self::new).unwrap_or_else(Self::empty)
    }

    pub fn empty() -> Self {
        Self::from_parts(Raw::new("{}".into()), 0..2, Vec::new())
    }

    pub fn raw(&self) -> Raw {
        self.source.slice(self.whole.clone())
    }

    fn key(&self, member: &Member) -> Cow<'_, str> {
        scan::unquote(&self.source.as_str()[member.key.clone()])
    }

    fn find(&self, key: &str) -> Option<Range<usize>> {
        self.members
            .iter()
            .find(|member| self.key(member) == key)
            .map(|member| member.value.clone())
    }

    pub fn get(&self, key: &str) -> Option<Raw> {
        self.find(key).map(|value| self.source.slice(value))
    }

    /// The member's JSON text.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.find(key).map(|value| &self.source.as_str()[value])
    }

    pub fn string(&self, key: &str) -> Option<Cow<'_, str>> {
        self.text(key)
            .filter(|text| text.starts_with('"'))
            .map(scan::unquote)
    }

    pub fn object(&self, key: &str) -> Option<Self> {
        Self::new(&self.get(key)?)
    }

    /// The object at `key`, or else an empty one.
    pub fn object_or_empty(&self, key: &str) -> Self {
        self.object(key).unwrap_or_else(Self::empty)
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.text(key) == Some("true")
    }

    /// The items of the array at `key`.
    pub fn items(&self, key: &str) -> Option<Vec<Raw>> {
        let array = self
            .get(key)
            .filter(|array| array.as_str().starts_with('['))?;
        let items = scan::outline(array.as_str()).ok()?.members;
        Some(
            items
                .into_iter()
                .map(|item| array.slice(item.value))
                .collect(),
        )
    }

    /// Each member's key, as JSON, and its value.
    pub fn entries(&self) -> impl Iterator<Item = (&str, Raw)> {
        let text = self.source.as_str();
        self.members.iter().map(|member| {
            (
                &text[member.key.clone()],
                self.source.slice(member.value.clone()),
            )
        })
    }

    /// Like [`Self::object`], from members that the same scan found one level down.
    pub(super) fn child(&self, key: &str, mut inner: Vec<Member>) -> Option<Self> {
        let whole = self
            .find(key)
            .filter(|value| self.source.as_str()[value.clone()].starts_with('{'))?;
        inner.retain(|member| whole.contains(&member.key.start));
        Some(Self::from_parts(self.source.clone(), whole, inner))
    }

    pub fn keys(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.members.iter().map(|member| self.key(member))
    }

    /// A key that is not one of `checked`, but that a parser which ignores case would take for one.
    pub fn lookalike(&self, checked: &[&str]) -> Option<String> {
        let mut others = self.keys().filter(|key| !checked.contains(&key.as_ref()));
        others
            .find(|key| checked.iter().any(|name| same_but_for_case(key, name)))
            .map(Cow::into_owned)
    }

    /// Whether each key that any parser could take for one of `checked` is written just so, and once.
    pub(super) fn spells_plainly<const N: usize>(&self, checked: &[&str; N]) -> bool {
        let mut is_seen = [false; N];
        self.members.iter().all(|member| {
            let key = self.key(member);
            checked
                .iter()
                .position(|name| same_but_for_case(&key, name))
                .is_none_or(|index| {
                    matches!(key, Cow::Borrowed(key) if key == checked[index])
                        && !std::mem::replace(&mut is_seen[index], true)
                })
        })
    }

    /// Starts a copy of this object in which `key` has this value.
    pub fn set(&self, key: &str, json: &str) -> ObjectWriter {
        self.without(&[key]).with(key, json)
    }

    /// The same for a member of the object at `holder`, which is made if it is missing.
    pub fn set_in(&self, holder: &str, key: &str, json: &str) -> ObjectWriter {
        self.set(
            holder,
            &self.object_or_empty(holder).set(key, json).finish(),
        )
    }

    /// Starts a copy of this object that lacks the members named in `dropped`.
    pub fn without(&self, dropped: &[&str]) -> ObjectWriter {
        let text = self.source.as_str();
        let kept = self
            .members
            .iter()
            .filter(|member| !dropped.contains(&self.key(member).as_ref()));
        kept.fold(ObjectWriter::new(), |copy, member| {
            copy.member(&[&text[member.key.start..member.value.end]])
        })
    }
}

pub struct ObjectWriter(String);

impl ObjectWriter {
    pub fn new() -> Self {
        let mut text = String::with_capacity(256);
        text.push('{');
        Self(text)
    }

    fn member(mut self, parts: &[&str]) -> Self {
        if !self.is_empty() {
            self.0.push(',');
        }
        // Room for the closing brace too, so that a large value is not copied twice.
        self.0
            .reserve(parts.iter().map(|part| part.len()).sum::<usize>() + 1);
        self.0.extend(parts.iter().copied());
        self
    }

    /// Adds a member. `key` needs no escaping, and `json` is a valid value.
    pub fn with(self, key: &str, json: &str) -> Self {
        self.member(&["\"", key, "\":", json])
    }

    pub fn with_any(self, key: &str, json: Option<&str>) -> Self {
        json.into_iter()
            .fold(self, |writer, json| writer.with(key, json))
    }

    /// Adds a member whose key is given as JSON.
    pub fn with_entry(self, quoted_key: &str, json: &str) -> Self {
        self.member(&[quoted_key, ":", json])
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == 1
    }

    pub fn finish(mut self) -> String {
        self.0.push('}');
        self.0
    }
}

impl From<ObjectWriter> for Raw {
    fn from(writer: ObjectWriter) -> Self {
        Self::new(writer.finish())
    }
}

impl From<ObjectWriter> for Object {
    fn from(writer: ObjectWriter) -> Self {
        Self::or_empty(Some(&writer.into()))
    }
}
