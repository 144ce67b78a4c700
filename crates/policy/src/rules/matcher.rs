//! What a rule can say of one argument's value, such as `{ not = { equals = "acme" } }`.

use std::cmp::Ordering;
use std::path::PathBuf;

use regex::Regex;
use serde_json::{Number, Value};
use url::Url;

use crate::hosts::{Destination, HostPattern};
use crate::pattern::wildcard;

const NAMES: &str = "`equals`, `one_of`, `glob`, `regex`, `range`, `within`, `host`, `sql`, `present`, `not`, `any`, `all`";

/// Turns a path argument into the absolute path that it leads to.
pub type Resolve<'a> = &'a dyn Fn(&str) -> Option<PathBuf>;

/// `None` if the value is missing, or is not of the kind that the matcher reads.
pub type Verdict = Option<bool>;

#[derive(Clone, Debug)]
pub enum Matcher {
    OneOf(Vec<Value>),
    Glob(String),
    Regex(Regex),
    Range(Option<Number>, Option<Number>),
    /// As written, and then where the config's reader has found it to lie.
    Within(String, Option<PathBuf>),
    Host(HostPattern),
    ReadingSql,
    Present(bool),
    Not(Box<Self>),
    Any(Vec<Self>),
    All(Vec<Self>),
    AnyItem(Box<Self>),
    AllItems(Box<Self>),
}

/// True if one is, whatever the others are; else unknown if one is.
fn any(verdicts: impl Iterator<Item = Verdict>) -> Verdict {
    let mut others = Some(false);
    for verdict in verdicts {
        match verdict {
            Some(true) => return verdict,
            Some(false) => {}
            None => others = None,
        }
    }
    others
}

fn all(verdicts: impl Iterator<Item = Verdict>) -> Verdict {
    any(verdicts.map(|verdict| verdict.map(|holds| !holds))).map(|fails| !fails)
}

/// Whole numbers are compared exactly, since ids pass what a float can tell apart.
fn compare(a: &Number, b: &Number) -> Option<Ordering> {
    match a.as_i128().zip(b.as_i128()) {
        Some((a, b)) => Some(a.cmp(&b)),
        None => a.as_f64()?.partial_cmp(&b.as_f64()?),
    }
}

fn equals(a: &Value, b: &Value) -> Verdict {
    match (a, b) {
        (Value::String(a), Value::String(b)) => Some(a == b),
        (Value::Bool(a), Value::Bool(b)) => Some(a == b),
        (Value::Number(a), Value::Number(b)) => compare(a, b).map(Ordering::is_eq),
        _ => None,
    }
}

/// Parsers disagree on the host of a URL with a backslash, a control character or a user's name.
fn destination(text: &str) -> Option<Destination> {
    let (_, rest) = text
        .split_once("://")
        .filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphabetic()))?;
    let authority = rest
        .split(['/', '?', '#'])
        .next()
        .filter(|authority| !authority.is_empty())?;
    if authority.contains(|c: char| matches!(c, '\\' | '@') || c.is_whitespace() || c.is_control())
    {
        return None;
    }
    Destination::of(&Url::parse(text).ok()?)
}

fn is_url(text: &str) -> bool {
    text.contains("://")
        || text
            .get(..5)
            .is_some_and(|start| start.eq_ignore_ascii_case("file:"))
}

/// One matcher for each text of `given`, which is a text or a list of them.
fn for_texts(
    name: &str,
    given: &Value,
    make: impl Fn(&str) -> Result<Matcher, String>,
) -> Result<Matcher, String> {
    let texts = given
        .as_array()
        .filter(|list| !list.is_empty())
        .map_or(std::slice::from_ref(given), Vec::as_slice);
    let one = |text: &Value| {
        let text = text
            .as_str()
            .ok_or_else(|| format!("`{name}` takes a string, or a list of strings"))?;
        make(text).map_err(|why| format!("{name} = {} cannot be used: {why}", Value::from(text)))
    };
    texts
        .iter()
        .map(one)
        .collect::<Result<_, _>>()
        .map(Matcher::Any)
}

fn range(given: &Value) -> Option<Matcher> {
    let table = given.as_object()?;
    let [min, max] = ["min", "max"].map(|key| table.get(key).and_then(Value::as_number).cloned());
    let is_whole = !table.is_empty() && table.len() == min.iter().chain(&max).count();
    let is_ordered = min
        .as_ref()
        .zip(max.as_ref())
        .is_none_or(|(min, max)| compare(min, max) != Some(Ordering::Greater));
    (is_whole && is_ordered).then_some(Matcher::Range(min, max))
}

impl Matcher {
    /// All the entries of the table must hold.
    pub fn parse(table: &Value) -> Result<Self, String> {
        let entries = table.as_object().filter(|entries| !entries.is_empty());
        let entries = entries.ok_or_else(|| {
            format!("{table} is no matcher; write one such as {{ equals = \"x\" }}")
        })?;
        let mut matchers: Vec<_> = entries
            .iter()
            .map(|(name, given)| Self::named(name, given))
            .collect::<Result<_, _>>()?;
        Ok(if matchers.len() == 1 {
            matchers.remove(0)
        } else {
            Self::All(matchers)
        })
    }

    fn named(name: &str, given: &Value) -> Result<Self, String> {
        let is_plain = |value: &Value| equals(value, value).is_some();
        let takes = |what: &str| Err(format!("`{name}` takes {what}"));
        match (name, given) {
            ("equals", _) if is_plain(given) => Ok(Self::OneOf(vec![given.clone()])),
            ("equals", _) => takes("a string, a number, true or false; `one_of` takes a list"),
            ("one_of", Value::Array(list))
                if !list.is_empty() && list.iter().all(|item| equals(item, &list[0]).is_some()) =>
            {
                Ok(Self::OneOf(list.clone()))
            }
            ("one_of", _) => takes("a list that is not empty, of strings alone or numbers alone"),
            ("glob", _) => for_texts(name, given, |text| match text.contains(['?', '[', '{']) {
                true => Err(
                    "`*` is the only wildcard; for `?`, `[` or `{`, give a list or a regex".into(),
                ),
                false => Ok(Self::Glob(text.into())),
            }),
            ("regex", _) => for_texts(name, given, |text| {
                Regex::new(text)
                    .map(Self::Regex)
                    .map_err(|error| error.to_string())
            }),
            ("within", _) => for_texts(name, given, |text| match text.contains(['*', '?']) {
                true => Err("name a folder or a file, with no wildcard".into()),
                false => Ok(Self::Within(text.into(), None)),
            }),
            ("host", _) => for_texts(name, given, |text| {
                HostPattern::parse(text).map(|host| Self::Host(host.on_any_port()))
            }),
            ("range", _) => range(given).map_or_else(
                || takes("{ min = A, max = B }, or one of the two, with A at most B"),
                Ok,
            ),
            ("sql", Value::String(kind)) if kind == "postgres-read" => Ok(Self::ReadingSql),
            ("sql", _) => takes("\"postgres-read\""),
            ("present", Value::Bool(wanted)) => Ok(Self::Present(*wanted)),
            ("present", _) => takes("true or false"),
            ("not", _) => Ok(Self::Not(Self::parse(given)?.into())),
            ("any" | "all", Value::Array(list)) if list.is_empty() => {
                takes("a list that is not empty")
            }
            ("any", Value::Array(list)) => list
                .iter()
                .map(Self::parse)
                .collect::<Result<_, _>>()
                .map(Self::Any),
            ("all", Value::Array(list)) => list
                .iter()
                .map(Self::parse)
                .collect::<Result<_, _>>()
                .map(Self::All),
            ("any", _) => Ok(Self::AnyItem(Self::parse(given)?.into())),
            ("all", _) => Ok(Self::AllItems(Self::parse(given)?.into())),
            _ => {
                let nested = if given.is_object() {
                    "; a nested argument goes in quotes, as \"a.b\""
                } else {
                    ""
                };
                Err(format!(
                    "unknown matcher `{name}`, expected one of {NAMES}{nested}"
                ))
            }
        }
    }

    pub fn each_path(&mut self, visit: &mut dyn FnMut(&str, &mut Option<PathBuf>)) {
        match self {
            Self::Within(text, place) => visit(text, place),
            Self::Not(inner) | Self::AnyItem(inner) | Self::AllItems(inner) => {
                inner.each_path(visit)
            }
            Self::Any(list) | Self::All(list) => {
                list.iter_mut().for_each(|inner| inner.each_path(visit))
            }
            _ => {}
        }
    }

    pub fn test(&self, value: Option<&Value>, resolve: Resolve<'_>) -> Verdict {
        let text = || value?.as_str();
        match self {
            Self::OneOf(list) => any(list.iter().map(|choice| equals(value?, choice))),
            Self::Glob(glob) => Some(wildcard(glob, text()?)),
            Self::Regex(regex) => Some(regex.is_match(text()?)),
            Self::Range(min, max) => {
                let number = value?.as_number()?;
                let is_above = min
                    .iter()
                    .map(|min| compare(number, min).map(Ordering::is_ge));
                all(is_above.chain(
                    max.iter()
                        .map(|max| compare(number, max).map(Ordering::is_le)),
                ))
            }
            Self::Within(_, place) => {
                Some(resolve(text().filter(|text| !is_url(text))?)?.starts_with(place.as_ref()?))
            }
            Self::Host(pattern) => Some(pattern.matches(&destination(text()?)?)),
            Self::ReadingSql => Some(super::sql::only_reads(text()?)),
            // Some servers read `null` as absent, and some do not.
            Self::Present(_) if value == Some(&Value::Null) => None,
            Self::Present(wanted) => Some(value.is_some() == *wanted),
            Self::Not(inner) => inner.test(value, resolve).map(|holds| !holds),
            Self::Any(list) => any(list.iter().map(|inner| inner.test(value, resolve))),
            Self::All(list) => all(list.iter().map(|inner| inner.test(value, resolve))),
            Self::AnyItem(inner) => any(value?
                .as_array()?
                .iter()
                .map(|item| inner.test(Some(item), resolve))),
            Self::AllItems(inner) => all(value?
                .as_array()?
                .iter()
                .map(|item| inner.test(Some(item), resolve))),
        }
    }
}
