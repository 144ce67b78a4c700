//! What the conditions of rules can read of a call.

use std::cell::OnceCell;
use std::path::PathBuf;

use ravenclaws_protocol::Raw;
use ravenclaws_protocol::text::eq_ignore_case;
use ravenclaws_protocol::wire::to_value_lossy;
use serde_json::Value;

/// Turns a path argument into the absolute path that it leads to.
pub(super) type ResolvePath<'a> = &'a dyn Fn(&str) -> Option<PathBuf>;

/// A call's arguments and its tool's annotations. Nothing is parsed or resolved until a rule asks
/// for it.
pub struct CallFacts<'a> {
    raw_arguments: &'a Raw,
    arguments: OnceCell<Value>,
    load_annotations: &'a dyn Fn() -> Value,
    pub(super) resolve_path: ResolvePath<'a>,
}

impl<'a> CallFacts<'a> {
    pub fn new(
        raw_arguments: &'a Raw,
        load_annotations: &'a dyn Fn() -> Value,
        resolve_path: ResolvePath<'a>,
    ) -> Self {
        Self {
            raw_arguments,
            arguments: OnceCell::new(),
            load_annotations,
            resolve_path,
        }
    }

    pub(super) fn arguments(&self) -> &Value {
        self.arguments
            .get_or_init(|| to_value_lossy(self.raw_arguments))
    }

    pub(super) fn annotations(&self) -> Value {
        (self.load_annotations)()
    }

    /// The top-level argument `name`, if it is a string beyond doubt.
    pub(super) fn string_argument(&self, name: &str) -> Option<&str> {
        match ArgumentLookup::member(self.arguments(), name) {
            ArgumentLookup::Found(value) => value.as_str(),
            ArgumentLookup::Missing | ArgumentLookup::Unreadable => None,
        }
    }
}

/// What the search for an argument found.
#[derive(Clone, Copy)]
pub(super) enum ArgumentLookup<'a> {
    Found(&'a Value),
    Missing,
    /// A value of the wrong type is in the way, or a server that ignores case could take another
    /// member for the argument.
    Unreadable,
}

impl<'a> ArgumentLookup<'a> {
    /// Looks for the member `key` of what should be an object.
    pub(super) fn member(object: &'a Value, key: &str) -> Self {
        let Some(members) = object.as_object() else {
            return Self::Unreadable;
        };
        let has_lookalike = members
            .keys()
            .any(|other| other != key && eq_ignore_case(other, key));
        if has_lookalike {
            return Self::Unreadable;
        }
        match members.get(key) {
            Some(value) => Self::Found(value),
            None => Self::Missing,
        }
    }
}
