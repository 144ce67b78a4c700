//! A rule's `when`: which arguments its matchers read, and how their answers combine.
//!
//! An argument that is missing or mistyped never works in the caller's favour, even beneath `not`.

use std::cell::Cell;
use std::path::PathBuf;

use serde_json::Value;

use super::facts::{ArgumentLookup, CallFacts, ResolvePath};
use super::matcher::Matcher;

/// A parsed `when` table.
#[derive(Clone, Debug)]
pub(super) enum When {
    Argument {
        /// The argument's name, in which `.` leads inward and `*` stands for each item of a list.
        name: String,
        matcher: Matcher,
    },
    Not(Box<Self>),
    Any(Vec<Self>),
    All(Vec<Self>),
}

/// What a condition does when its matcher cannot tell. This is always the answer that counts
/// against the call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnDoubt {
    Hold,
    Fail,
}

impl OnDoubt {
    fn opposite(self) -> Self {
        match self {
            Self::Hold => Self::Fail,
            Self::Fail => Self::Hold,
        }
    }
}

/// A necessary condition on one top-level argument, by which the index can skip a rule: if the
/// argument is a string that fits none of the alternatives, the rule's `when` does not hold.
pub(super) struct Prefilter<'a, T> {
    pub argument: &'a str,
    pub alternatives: Vec<T>,
}

impl When {
    /// Parses a table, all of whose entries must hold.
    pub(super) fn parse(table: &Value) -> Result<Self, String> {
        let Some(entries) = table.as_object().filter(|entries| !entries.is_empty()) else {
            return Err(
                "`when` takes a table of arguments, such as { owner = { equals = \"acme\" } }"
                    .into(),
            );
        };

        let mut conditions = Vec::new();
        for (key, value) in entries {
            conditions.push(Self::parse_entry(key, value)?);
        }
        Ok(Self::All(conditions))
    }

    fn parse_entry(key: &str, value: &Value) -> Result<Self, String> {
        if key == "not" {
            return Ok(Self::Not(Box::new(Self::parse(value)?)));
        }

        // With a table in place of a list, `any` and `all` are arguments that have those names.
        if let Value::Array(tables) = value
            && !tables.is_empty()
        {
            match key {
                "any" => return Ok(Self::Any(Self::parse_each(tables)?)),
                "all" => return Ok(Self::All(Self::parse_each(tables)?)),
                _ => {}
            }
        }

        if key.split('.').any(str::is_empty) || key.contains('[') {
            return Err(format!(
                "`{key}` is no argument's name; write one such as \"files.*.path\""
            ));
        }
        Ok(Self::Argument {
            name: key.to_owned(),
            matcher: Matcher::parse(value)?,
        })
    }

    fn parse_each(tables: &[Value]) -> Result<Vec<Self>, String> {
        tables.iter().map(Self::parse).collect()
    }

    /// Calls `visit` with the text and the resolved path of each `within` matcher.
    pub(super) fn visit_paths(&mut self, visit: &mut dyn FnMut(&str, &mut Option<PathBuf>)) {
        match self {
            Self::Argument { matcher, .. } => matcher.visit_paths(visit),
            Self::Not(inner) => inner.visit_paths(visit),
            Self::Any(conditions) | Self::All(conditions) => {
                for condition in conditions {
                    condition.visit_paths(visit);
                }
            }
        }
    }

    /// The strings of which a top-level argument must be one, if the condition demands that.
    pub(super) fn required_strings(&self) -> Option<Prefilter<'_, &str>> {
        match self {
            Self::Argument {
                name,
                matcher: Matcher::OneOf(choices),
            } if is_top_level(name) => Some(Prefilter {
                argument: name,
                alternatives: choices.iter().map(Value::as_str).collect::<Option<_>>()?,
            }),
            Self::All(conditions) => conditions.iter().find_map(Self::required_strings),
            _ => None,
        }
    }

    /// The regular expressions of which a top-level argument must match one, if the condition
    /// demands that.
    pub(super) fn required_regexes(&self) -> Option<Prefilter<'_, String>> {
        match self {
            Self::Argument {
                name,
                matcher: Matcher::Any(matchers),
            } if is_top_level(name) => {
                let regexes: Option<Vec<_>> = matchers.iter().map(Matcher::to_regex).collect();
                Some(Prefilter {
                    argument: name,
                    alternatives: regexes?,
                })
            }
            Self::All(conditions) => conditions.iter().find_map(Self::required_regexes),
            _ => None,
        }
    }

    pub(super) fn holds<'a>(&'a self, evaluation: &Evaluation<'a>, on_doubt: OnDoubt) -> bool {
        match self {
            Self::Argument { name, matcher } => evaluation.test_argument(name, matcher, on_doubt),
            // Beneath `not`, the opposite answer is the one that counts against the call.
            Self::Not(inner) => !inner.holds(evaluation, on_doubt.opposite()),
            Self::Any(conditions) => conditions
                .iter()
                .any(|condition| condition.holds(evaluation, on_doubt)),
            Self::All(conditions) => conditions
                .iter()
                .all(|condition| condition.holds(evaluation, on_doubt)),
        }
    }
}

fn is_top_level(argument_name: &str) -> bool {
    !argument_name.contains(['.', '*'])
}

/// The state of testing one condition against one call.
pub(super) struct Evaluation<'a> {
    arguments: &'a Value,
    resolve_path: ResolvePath<'a>,
    doubtful_argument: Cell<Option<&'a str>>,
}

impl<'a> Evaluation<'a> {
    pub(super) fn new(facts: &'a CallFacts<'_>) -> Self {
        Self {
            arguments: facts.arguments(),
            resolve_path: facts.resolve_path,
            doubtful_argument: Cell::new(None),
        }
    }

    /// The last argument that was missing or mistyped.
    pub(super) fn doubtful_argument(&self) -> Option<&'a str> {
        self.doubtful_argument.get()
    }

    fn test_argument(&self, name: &'a str, matcher: &Matcher, on_doubt: OnDoubt) -> bool {
        let matches = |lookup: ArgumentLookup<'_>| {
            let answer = match lookup {
                ArgumentLookup::Found(value) => matcher.test(Some(value), self.resolve_path),
                ArgumentLookup::Missing => matcher.test(None, self.resolve_path),
                ArgumentLookup::Unreadable => None,
            };
            if let Some(answer) = answer {
                return answer;
            }
            self.doubtful_argument.set(Some(name));
            on_doubt == OnDoubt::Hold
        };

        // A name with `*` stands for many values, and one that counts against the call decides.
        match on_doubt {
            OnDoubt::Hold => any_value_at(self.arguments, name, &matches),
            OnDoubt::Fail => !any_value_at(self.arguments, name, &|lookup| !matches(lookup)),
        }
    }
}

/// Whether `predicate` is true of anything that the dotted `path` leads to from `value`.
fn any_value_at(value: &Value, path: &str, predicate: &dyn Fn(ArgumentLookup<'_>) -> bool) -> bool {
    let (key, rest) = path.split_once('.').unwrap_or((path, ""));
    if key.is_empty() {
        return predicate(ArgumentLookup::Found(value));
    }

    if key == "*" {
        let Value::Array(items) = value else {
            return predicate(ArgumentLookup::Unreadable);
        };
        return items.iter().any(|item| any_value_at(item, rest, predicate));
    }

    match ArgumentLookup::member(value, key) {
        ArgumentLookup::Found(member) => any_value_at(member, rest, predicate),
        not_found => predicate(not_found),
    }
}
