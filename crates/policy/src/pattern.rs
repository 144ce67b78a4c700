//! Patterns for names and paths. Paths match by whole components, never by a prefix of their text.

use std::path::{Component, Path};
use std::sync::OnceLock;

use globset::{Glob, GlobMatcher};
use serde::{Deserialize, Serialize};

/// A [`StateSet`] needs a bit for each segment, and one for a complete match.
const MAX_SEGMENTS: usize = 126;
/// globset panics at a pattern that is too large to compile.
const MAX_SEGMENT_BYTES: usize = 4096;

/// Whether `text` matches `pattern`, in which `*` stands for any run of characters.
pub fn wildcard_matches(pattern: &str, text: &str) -> bool {
    let Some((prefix, after_prefix)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, suffix) = after_prefix.rsplit_once('*').unwrap_or(("", after_prefix));

    let Some(rest) = text.strip_prefix(prefix) else {
        return false;
    };
    let Some(mut rest) = rest.strip_suffix(suffix) else {
        return false;
    };
    for piece in middle.split('*') {
        match rest.split_once(piece) {
            Some((_, after_piece)) => rest = after_piece,
            None => return false,
        }
    }
    true
}

/// Whether `text` matches one of `patterns`, each read as [`wildcard_matches`] reads it.
pub fn matches_any(patterns: &[impl AsRef<str>], text: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| wildcard_matches(pattern.as_ref(), text))
}

/// A path's components, as written and in lower case. The root is not one of them.
pub struct PathComponents {
    exact: Vec<String>,
    lowercase: Vec<String>,
}

impl PathComponents {
    pub fn new(path: &Path) -> Self {
        let mut exact = Vec::new();
        for component in path.components() {
            if let Component::Normal(name) = component {
                exact.push(name.to_string_lossy().into_owned());
            }
        }
        let lowercase = exact.iter().map(|name| name.to_lowercase()).collect();
        Self { exact, lowercase }
    }

    /// The number of components.
    pub(crate) fn depth(&self) -> usize {
        self.exact.len()
    }

    /// The name that follows the first `depth` components.
    pub(crate) fn name_after(&self, depth: usize) -> Option<&str> {
        self.exact.get(depth).map(String::as_str)
    }
}

/// The part of a pattern between two slashes.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Segment {
    /// `**`, which stands for any number of components.
    AnyDepth,
    Literal(String),
    /// A name whose only special character is `*`. Unlike a glob it needs no compiling, which
    /// every jail would pay for at its start.
    Wildcard(String),
    /// Any other glob. It is compiled at its first use.
    Glob(String, #[serde(skip)] OnceLock<Option<GlobMatcher>>),
}

impl Segment {
    fn parse(name: String) -> Result<Self, String> {
        if name == ".." {
            return Err("`..` cannot follow a wildcard".into());
        }
        if name.len() > MAX_SEGMENT_BYTES {
            return Err(format!(
                "a name in it is longer than {MAX_SEGMENT_BYTES} bytes"
            ));
        }

        if name == "**" {
            Ok(Self::AnyDepth)
        } else if name.contains(['?', '[', '{', '\\']) {
            Glob::new(&name).map_err(|error| error.kind().to_string())?;
            Ok(Self::Glob(name, OnceLock::new()))
        } else if name.contains('*') {
            Ok(Self::Wildcard(name))
        } else {
            Ok(Self::Literal(name))
        }
    }

    fn is_any_depth(&self) -> bool {
        matches!(self, Self::AnyDepth)
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::AnyDepth => true,
            Self::Literal(text) => text == name,
            Self::Wildcard(pattern) => wildcard_matches(pattern, name),
            Self::Glob(pattern, compiled) => match compiled.get_or_init(|| compile_glob(pattern)) {
                Some(glob) => glob.is_match(name),
                None => false,
            },
        }
    }
}

fn compile_glob(pattern: &str) -> Option<GlobMatcher> {
    let glob = Glob::new(pattern).ok()?;
    Some(glob.compile_matcher())
}

/// How far a match has come. Bit `n` is set if the components so far can match the first `n`
/// segments, so that segment `n` could come next. Zero means that the match has failed.
type StateSet = u128;

/// A glob for absolute paths.
///
/// It ignores case unless told otherwise, since some file systems do and a denial must hold on
/// them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathPattern {
    text: String,
    segments: Vec<Segment>,
    match_case: bool,
}

impl PathPattern {
    /// Makes a pattern for `glob` beneath the folder `base`, whose own name is never read as a
    /// pattern.
    pub fn new(base: &Path, glob: &str, match_case: bool) -> Result<Self, String> {
        let normalize = |name: &str| {
            if match_case {
                name.to_owned()
            } else {
                name.to_lowercase()
            }
        };

        let mut segments = Vec::new();
        for name in &PathComponents::new(base).exact {
            segments.push(Segment::Literal(normalize(name)));
        }
        for name in glob.split('/') {
            if !matches!(name, "" | ".") {
                segments.push(Segment::parse(normalize(name))?);
            }
        }
        if segments.len() > MAX_SEGMENTS {
            return Err(format!("it has more than {MAX_SEGMENTS} components"));
        }

        let text = if glob.starts_with("**") && base == Path::new("/") {
            glob.to_owned()
        } else if glob.is_empty() {
            base.display().to_string()
        } else {
            base.join(glob).display().to_string()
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

    /// Whether the whole of `path` matches.
    pub fn matches(&self, path: &PathComponents) -> bool {
        // Comparing the last names first rules out nearly every path.
        if let Some(segment) = self.segments.last()
            && let Some(name) = self.names_of(path).last()
            && !segment.matches(name)
        {
            return false;
        }
        self.deepest_match(path) == Some(path.depth())
    }

    /// Whether `path`, or a folder above it, matches.
    pub fn covers(&self, path: &PathComponents) -> bool {
        self.deepest_match(path).is_some()
    }

    /// Whether the pattern covers `path`, or could match anything beneath it.
    pub fn overlaps(&self, path: &PathComponents) -> bool {
        self.covers(path) || self.states_after(path) != 0
    }

    /// Whether being at `path`, and not elsewhere, is what could make something beneath it match.
    pub fn leads_through(&self, path: &PathComponents) -> bool {
        // Every path gets past a leading `**`, so only the states beyond those depend on `path`.
        let leading_any_depth = self
            .segments
            .iter()
            .take_while(|segment| segment.is_any_depth())
            .count();
        self.states_after(path) >> (leading_any_depth + 1) != 0
    }

    /// The number of components in the longest leading part of `path` that matches.
    pub(crate) fn deepest_match(&self, path: &PathComponents) -> Option<usize> {
        self.matching_depths(path).pop()
    }

    /// The number of components in each leading part of `path` that matches, the shortest first.
    pub(crate) fn matching_depths(&self, path: &PathComponents) -> Vec<usize> {
        let names = self.names_of(path);
        let mut depths = Vec::new();

        // This runs for each open in a jail, and nearly every path lacks the last name altogether.
        if let Some(Segment::Literal(last_name)) = self.segments.last()
            && !names.contains(last_name)
        {
            return depths;
        }

        let complete: StateSet = 1 << self.segments.len();
        let mut states = self.initial_states();
        if states & complete != 0 {
            depths.push(0);
        }
        for (index, name) in names.iter().enumerate() {
            states = self.advance(states, name);
            if states == 0 {
                break;
            }
            if states & complete != 0 {
                depths.push(index + 1);
            }
        }
        depths
    }

    /// The components of `path`, in the case that this pattern compares.
    fn names_of<'a>(&self, path: &'a PathComponents) -> &'a [String] {
        if self.match_case {
            &path.exact
        } else {
            &path.lowercase
        }
    }

    fn initial_states(&self) -> StateSet {
        self.skip_any_depth(1)
    }

    /// The states once every component of `path` has been read.
    fn states_after(&self, path: &PathComponents) -> StateSet {
        let mut states = self.initial_states();
        for name in self.names_of(path) {
            states = self.advance(states, name);
            if states == 0 {
                break;
            }
        }
        states
    }

    /// The states after reading one more component.
    fn advance(&self, states: StateSet, name: &str) -> StateSet {
        let mut next = 0;
        for (index, segment) in self.segments.iter().enumerate() {
            let state: StateSet = 1 << index;
            if states & state == 0 {
                continue;
            }
            if segment.is_any_depth() {
                // `**` takes this component, and can take more.
                next |= state;
            } else if segment.matches(name) {
                next |= state << 1;
            }
        }
        self.skip_any_depth(next)
    }

    /// Adds the states in which a `**` takes no further component.
    fn skip_any_depth(&self, mut states: StateSet) -> StateSet {
        for (index, segment) in self.segments.iter().enumerate() {
            if segment.is_any_depth() {
                let state: StateSet = 1 << index;
                states |= (states & state) << 1;
            }
        }
        states
    }
}

#[cfg(test)]
mod tests {
    use globset::GlobBuilder;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn matching_agrees_with_globset(
            pattern in "(/(\\*\\*/[ab]|[ab]{1,2}|a\\*|\\*b|\\*a\\*b|\\*|[ab]\\?|\\{a,bb\\})){1,3}",
            path in "(/[ab]{1,3}){1,4}",
        ) {
            assert_agrees_with_globset(&pattern, &path);
        }
    }

    fn assert_agrees_with_globset(pattern: &str, path: &str) {
        let glob = GlobBuilder::new(pattern).literal_separator(true).build();
        let theirs = glob.unwrap().compile_matcher();
        let ours = PathPattern::new(Path::new("/"), pattern, false).unwrap();
        assert_eq!(
            ours.matches(&PathComponents::new(Path::new(path))),
            theirs.is_match(path)
        );
    }
}
