//! The path of a request, in both of the ways that a server may read it.
//!
//! Servers disagree about `%2F`, `;` and doubled escapes. So what restricts holds if either reading
//! matches, and what allows holds only if both do.

use std::path::Path;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize, Serializer};

use crate::pattern::{PathComponents, PathPattern};

/// How many times a server and the proxies before it are taken to decode a path.
const MAX_DECODINGS: usize = 3;

/// A path, as its parts. No part is empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestPath {
    /// Split at each slash, and then decoded. A slash that was escaped stays so.
    strict: Vec<String>,
    /// Decoded and then split, at backslashes too, and without parameters after a `;`.
    lenient: Vec<String>,
}

impl RequestPath {
    pub fn new(path: &str) -> Self {
        let mut strict = Vec::new();
        for part in path.split('/') {
            push_part(&mut strict, &decode(part).replace('/', "%2F"));
        }

        let mut decoded = path.to_owned();
        for _ in 0..MAX_DECODINGS {
            decoded = decode(&decoded);
        }
        let mut lenient = Vec::new();
        for part in decoded.split(['/', '\\']) {
            let name = part.split([';', '\0']).next().unwrap_or_default();
            push_part(&mut lenient, name);
        }
        Self { strict, lenient }
    }

    /// The number of parts.
    pub fn depth(&self) -> usize {
        self.strict.len()
    }

    /// What follows `prefix`, if both readings begin with it.
    pub fn below(&self, prefix: &Self) -> Option<Self> {
        Some(Self {
            strict: self.strict.strip_prefix(prefix.strict.as_slice())?.into(),
            lenient: self.lenient.strip_prefix(prefix.lenient.as_slice())?.into(),
        })
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn push_part(parts: &mut Vec<String>, part: &str) {
    match part {
        "" | "." => {}
        ".." => _ = parts.pop(),
        _ => parts.push(part.into()),
    }
}

fn components(parts: &[String]) -> PathComponents {
    PathComponents::new(Path::new(&parts.join("/")))
}

/// A glob for the paths of requests.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct RequestPathPattern {
    text: String,
    strict: PathPattern,
    lenient: PathPattern,
    /// The two readings again, ignoring case, as many servers do.
    any_case: [PathPattern; 2],
}

impl Serialize for RequestPathPattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl TryFrom<String> for RequestPathPattern {
    type Error = String;

    fn try_from(glob: String) -> Result<Self, String> {
        Self::new(&glob)
    }
}

impl RequestPathPattern {
    pub fn new(glob: &str) -> Result<Self, String> {
        let readings = RequestPath::new(glob);
        let compile = |parts: &[String], match_case| {
            PathPattern::new(Path::new("/"), &parts.join("/"), match_case)
        };
        Ok(Self {
            text: glob.into(),
            strict: compile(&readings.strict, true)?,
            lenient: compile(&readings.lenient, true)?,
            any_case: [
                compile(&readings.strict, false)?,
                compile(&readings.lenient, false)?,
            ],
        })
    }

    /// Whether every server would take `path` for a match.
    pub fn surely_matches(&self, path: &RequestPath) -> bool {
        self.strict.matches(&components(&path.strict))
            && self.lenient.matches(&components(&path.lenient))
    }

    /// Whether any server could take `path` for a match.
    pub fn may_match(&self, path: &RequestPath) -> bool {
        let [strict, lenient] = &self.any_case;
        strict.matches(&components(&path.strict)) || lenient.matches(&components(&path.lenient))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A path, whether it surely lies below `/repos/acme`, and whether it may.
    const CASES: &[(&str, bool, bool)] = &[
        ("/repos/acme/app", true, true),
        ("/repos/acme", true, true),
        ("//repos/./acme//app/", true, true),
        ("/repos/%61cme/app", true, true),
        ("/repos/other/../acme/app", true, true),
        ("/repos/other/%2e%2e/acme/app", true, true),
        ("/repos/ACME/app", false, true),
        ("/repos%2Facme/app", false, true),
        ("/repos%252Facme/app", false, true),
        ("/repos/acme;v=1/app", false, true),
        ("/repos/other/..;/acme/app", false, true),
        ("/repos/acme/..%2Fother/app", false, true),
        ("/repos/acme/..%5Cother/app", false, true),
        ("/repos/acme/../other/app", false, false),
        ("/repos/acme-corp/app", false, false),
    ];

    #[test]
    fn a_doubtful_spelling_restricts_but_never_allows() {
        let pattern = RequestPathPattern::new("/repos/acme/**").unwrap();
        for (text, surely, may) in CASES {
            let path = RequestPath::new(text);
            assert_eq!(pattern.surely_matches(&path), *surely, "{text}");
            assert_eq!(pattern.may_match(&path), *may, "{text}");
        }
    }

    #[test]
    fn an_escaped_slash_in_a_pattern_matches_itself() {
        let pattern = RequestPathPattern::new("/@acme%2fkit/**").unwrap();
        assert!(pattern.surely_matches(&RequestPath::new("/@acme%2Fkit")));
    }
}
