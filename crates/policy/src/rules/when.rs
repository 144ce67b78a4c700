//! A rule's `when`: which arguments its matchers read, and how they combine.

use std::cell::Cell;
use std::path::PathBuf;

use ravenclaws_protocol::text::same_but_for_case;
use serde_json::Value;

use super::matcher::{Matcher, Resolve};

#[derive(Clone, Debug)]
pub enum When {
    /// The argument's name, in which `.` leads inward and `*` stands for each item of a list.
    Argument(String, Matcher),
    Not(Box<Self>),
    Any(Vec<Self>),
    All(Vec<Self>),
}

/// One rule's look at one call.
pub struct Look<'a> {
    pub arguments: &'a Value,
    pub resolve: Resolve<'a>,
    /// The last argument that was missing or mistyped.
    pub doubt: Cell<Option<&'a str>>,
}

/// The member `key` of an object, which may be missing. `None` for any other value, or if a server that ignores case
/// could take another member for it.
pub fn member<'a>(holder: &'a Value, key: &str) -> Option<Option<&'a Value>> {
    let members = holder.as_object()?;
    (!members
        .keys()
        .any(|other| other != key && same_but_for_case(other, key)))
    .then(|| members.get(key))
}

impl When {
    /// All the entries of the table must hold.
    pub fn parse(table: &Value) -> Result<Self, String> {
        let entries = table.as_object().filter(|entries| !entries.is_empty());
        let entries = entries.ok_or(
            "`when` takes a table of arguments, such as { owner = { equals = \"acme\" } }",
        )?;
        let list = |list: &[Value]| list.iter().map(Self::parse).collect::<Result<_, _>>();
        let entry = |(name, given): (&String, &Value)| match (name.as_str(), given) {
            ("not", _) => Ok(Self::Not(Self::parse(given)?.into())),
            // With a table, these are arguments that happen to have the name.
            ("any", Value::Array(parts)) if !parts.is_empty() => list(parts).map(Self::Any),
            ("all", Value::Array(parts)) if !parts.is_empty() => list(parts).map(Self::All),
            _ if name.split('.').any(str::is_empty) || name.contains('[') => Err(format!(
                "`{name}` is no argument's name; write one such as \"files.*.path\""
            )),
            _ => Ok(Self::Argument(name.clone(), Matcher::parse(given)?)),
        };
        entries
            .iter()
            .map(entry)
            .collect::<Result<_, _>>()
            .map(Self::All)
    }

    pub fn each_path(&mut self, visit: &mut dyn FnMut(&str, &mut Option<PathBuf>)) {
        match self {
            Self::Argument(_, matcher) => matcher.each_path(visit),
            Self::Not(inner) => inner.each_path(visit),
            Self::Any(list) | Self::All(list) => {
                list.iter_mut().for_each(|inner| inner.each_path(visit))
            }
        }
    }

    /// An outermost argument, and strings: if it is any other string, this does not hold.
    pub fn choices(&self) -> Option<(&str, Vec<&str>)> {
        match self {
            Self::Argument(name, Matcher::OneOf(list)) if !name.contains(['.', '*']) => {
                Some((name, list.iter().map(Value::as_str).collect::<Option<_>>()?))
            }
            Self::All(list) => list.iter().find_map(Self::choices),
            _ => None,
        }
    }

    /// An outermost argument, and regular expressions: if it is a string that none of them matches, this does not hold.
    pub fn patterns(&self) -> Option<(&str, Vec<String>)> {
        let pattern = |matcher: &Matcher| match matcher {
            Matcher::Regex(regex) => Some(regex.as_str().into()),
            Matcher::Glob(glob) => Some(format!(
                "(?s)^{}$",
                glob.split('*')
                    .map(regex::escape)
                    .collect::<Vec<_>>()
                    .join(".*")
            )),
            _ => None,
        };
        match self {
            Self::Argument(name, Matcher::Any(list)) if !name.contains(['.', '*']) => {
                Some((name, list.iter().map(pattern).collect::<Option<_>>()?))
            }
            Self::All(list) => list.iter().find_map(Self::patterns),
            _ => None,
        }
    }

    /// `in_doubt` is the answer that counts against the call. Beneath `not` that is the other one.
    pub fn holds<'a>(&'a self, look: &Look<'a>, in_doubt: bool) -> bool {
        match self {
            Self::Argument(name, matcher) => {
                let doubtful = || {
                    look.doubt.set(Some(name));
                    in_doubt
                };
                let test = |value: Option<&Value>| matcher.test(value, look.resolve);
                !in_doubt
                    ^ counts_against(Some(look.arguments), name, &|value| {
                        value.and_then(test).unwrap_or_else(doubtful) == in_doubt
                    })
            }
            Self::Not(inner) => !inner.holds(look, !in_doubt),
            Self::Any(list) => list.iter().any(|inner| inner.holds(look, in_doubt)),
            Self::All(list) => list.iter().all(|inner| inner.holds(look, in_doubt)),
        }
    }
}

/// Whether `judge` says so of any value at `path`. It is given `None` where something mistyped is in the way.
fn counts_against(
    value: Option<&Value>,
    path: &str,
    judge: &dyn Fn(Option<Option<&Value>>) -> bool,
) -> bool {
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Some(Value::Array(items)) if step == "*" => items
            .iter()
            .any(|item| counts_against(Some(item), rest, judge)),
        Some(holder) if !step.is_empty() => match member(holder, step).filter(|_| step != "*") {
            Some(inner) => counts_against(inner, rest, judge),
            None => judge(None),
        },
        _ => judge(Some(value)),
    }
}
