//! Patterns for names and paths. Paths match by whole components, never by a prefix of their text.

use std::path::{Component, Path};
use std::sync::OnceLock;

use globset::{Glob, GlobMatcher};
use serde::{Deserialize, Serialize};

/// Whether `text` matches `pattern`, in which `*` stands for any run of characters.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((start, others)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, end) = others.rsplit_once('*').unwrap_or(("", others));
    let between = text
        .strip_prefix(start)
        .and_then(|rest| rest.strip_suffix(end));
    between
        .and_then(|rest| {
            middle
                .split('*')
                .try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))
        })
        .is_some()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Segment {
    /// `**`.
    AnyDepth,
    Literal(String),
    /// Only `*`. It needs no compiling, which every jail would pay for at its start.
    Wildcard(String),
    Glob(String, #[serde(skip)] OnceLock<Option<GlobMatcher>>),
}

impl Segment {
    fn matches(&self, name: &str) -> bool {
        match self {
            Self::AnyDepth => true,
            Self::Literal(text) => text == name,
            Self::Wildcard(pattern) => wildcard(pattern, name),
            Self::Glob(pattern, compiled) => {
                let compiled = compiled
                    .get_or_init(|| Glob::new(pattern).ok().map(|glob| glob.compile_matcher()));
                compiled.as_ref().is_some_and(|glob| glob.is_match(name))
            }
        }
    }
}

/// A path's components, as written and in lower case.
pub struct Components {
    exact: Vec<String>,
    folded: Vec<String>,
}

impl Components {
    pub fn of(path: &Path) -> Self {
        let names = path
            .components()
            .filter(|component| matches!(component, Component::Normal(_)));
        let exact: Vec<String> = names
            .map(|name| name.as_os_str().to_string_lossy().into_owned())
            .collect();
        Self {
            folded: exact.iter().map(|name| name.to_lowercase()).collect(),
            exact,
        }
    }

    pub fn len(&self) -> usize {
        self.exact.len()
    }

    /// The name that follows the first `depth` components.
    pub fn after(&self, depth: usize) -> Option<&str> {
        self.exact.get(depth).map(String::as_str)
    }
}

/// Ignores case unless told otherwise, since some file systems do and a denial must hold on them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathPattern {
    text: String,
    segments: Vec<Segment>,
    match_case: bool,
}

impl PathPattern {
    /// The states of a match are the bits of one word.
    const MAX_SEGMENTS: usize = 126;
    /// globset panics at a pattern that is too large to compile.
    const SEGMENT_BYTES: usize = 4096;

    /// `glob` beneath the folder `base`, whose own name is never read as a pattern.
    pub fn new(base: &Path, glob: &str, match_case: bool) -> Result<Self, String> {
        let case = |name: &str| {
            if match_case {
                name.to_owned()
            } else {
                name.to_lowercase()
            }
        };
        let mut segments: Vec<_> = Components::of(base)
            .exact
            .iter()
            .map(|name| Segment::Literal(case(name)))
            .collect();
        for name in glob
            .split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .map(case)
        {
            segments.push(if name == ".." {
                return Err("`..` cannot follow a wildcard".into());
            } else if name.len() > Self::SEGMENT_BYTES {
                return Err(format!(
                    "a name in it is longer than {} bytes",
                    Self::SEGMENT_BYTES
                ));
            } else if name == "**" {
                Segment::AnyDepth
            } else if name.contains(['?', '[', '{', '\\']) {
                Glob::new(&name).map_err(|error| error.kind().to_string())?;
                Segment::Glob(name, OnceLock::new())
            } else if name.contains('*') {
                Segment::Wildcard(name)
            } else {
                Segment::Literal(name)
            });
        }
        if segments.len() > Self::MAX_SEGMENTS {
            return Err(format!(
                "it has more than {} components",
                Self::MAX_SEGMENTS
            ));
        }
        let text = if glob.is_empty() {
            base.into()
        } else {
            base.join(glob)
        };
        let text = if glob.starts_with("**") && base == Path::new("/") {
            glob.into()
        } else {
            text.display().to_string()
        };
        Ok(Self {
            text,
            segments,
            match_case,
        })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// For each leading part of `path`, from the empty one, the set of segments that could come next.
    fn states<'a>(&'a self, path: &'a Components) -> impl Iterator<Item = u128> + 'a {
        let skip_any_depth = |mut states: u128| {
            for (index, segment) in self.segments.iter().enumerate() {
                if matches!(segment, Segment::AnyDepth) {
                    states |= (states & (1 << index)) << 1;
                }
            }
            states
        };
        let mut names = if self.match_case {
            &path.exact
        } else {
            &path.folded
        }
        .iter();
        std::iter::successors(Some(skip_any_depth(1)), move |states| {
            let name = names.next().filter(|_| *states != 0)?;
            let live = self
                .segments
                .iter()
                .enumerate()
                .filter(|(index, segment)| states >> index & 1 == 1 && segment.matches(name));
            let next = live.fold(0, |next, (index, segment)| {
                next | 1 << (index + usize::from(!matches!(segment, Segment::AnyDepth)))
            });
            Some(skip_any_depth(next))
        })
    }

    /// The number of components in the longest leading part of `path` that matches.
    pub fn covers(&self, path: &Components) -> Option<usize> {
        self.depths(path).pop()
    }

    /// The number of components in each leading part of `path` that matches, the shortest first.
    pub fn depths(&self, path: &Components) -> Vec<usize> {
        // Nearly every path lacks the last name altogether, and this runs for each open in a jail.
        let names = if self.match_case {
            &path.exact
        } else {
            &path.folded
        };
        if self
            .segments
            .last()
            .is_some_and(|last| matches!(last, Segment::Literal(name) if !names.contains(name)))
        {
            return Vec::new();
        }
        let matched = self
            .states(path)
            .enumerate()
            .filter(|(_, states)| states >> self.segments.len() & 1 == 1);
        matched.map(|(depth, _)| depth).collect()
    }

    pub fn matches(&self, path: &Components) -> bool {
        let last = if self.match_case {
            path.exact.last()
        } else {
            path.folded.last()
        };
        let ends_right = self
            .segments
            .last()
            .zip(last)
            .is_none_or(|(segment, name)| segment.matches(name));
        ends_right && self.covers(path) == Some(path.len())
    }

    /// Whether `path`, or anything beneath it, could match.
    pub fn touches(&self, path: &Components) -> bool {
        self.covers(path).is_some()
            || self
                .states(path)
                .nth(path.len())
                .is_some_and(|states| states != 0)
    }

    /// Whether being at `path`, and not elsewhere, is what could make something beneath it match.
    pub fn leads_through(&self, path: &Components) -> bool {
        let anywhere = self
            .segments
            .iter()
            .take_while(|segment| matches!(segment, Segment::AnyDepth))
            .count();
        self.states(path)
            .nth(path.len())
            .is_some_and(|states| states >> (anywhere + 1) != 0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn matching_agrees_with_globset(
            pattern in "(/(\\*\\*/[ab]|[ab]{1,2}|a\\*|\\*b|\\*a\\*b|\\*|[ab]\\?|\\{a,bb\\})){1,3}",
            path in "(/[ab]{1,3}){1,4}",
        ) {
            let theirs = globset::GlobBuilder::new(&pattern).literal_separator(true).build().unwrap().compile_matcher();
            let ours = PathPattern::new(Path::new("/"), &pattern, false).unwrap();
            prop_assert_eq!(ours.matches(&Components::of(Path::new(&path))), theirs.is_match(&path));
        }
    }
}
