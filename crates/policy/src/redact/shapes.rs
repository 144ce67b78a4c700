//! Finds tokens by their shape, such as `ghp_...` or the password in a URL.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::patterns::PATTERNS;

/// All shapes as one expression, so that the text is read once.
static ANY_SHAPE: LazyLock<Regex> = LazyLock::new(|| {
    // One expression cannot repeat a group's name.
    let pattern = PATTERNS.shapes.join("|").replace("(?<secret>", "(");
    RegexBuilder::new(&pattern)
        .unicode(false)
        .build()
        .expect("policies/tokens.toml")
});

/// Whether `text` holds a token of any shape.
pub(super) fn is_in(text: &str) -> bool {
    ANY_SHAPE.is_match(text.as_bytes())
}

/// Adds the secret of each match: the shape's `secret` group, or the whole match if it has none.
pub(super) fn add_spans(text: &str, spans: &mut Vec<Range<usize>>) {
    let mut search_from = 0;
    let mut furthest_end = 0;
    while let Some(captures) = ANY_SHAPE.captures_at(text.as_bytes(), search_from) {
        let whole = captures.get_match();
        let secret = captures.iter().flatten().last().unwrap_or(whole);
        spans.push(secret.range());

        // The secret of one shape can be the start of another, as in `KEY=-----BEGIN`, so it is
        // searched once more. A match that reaches no further than an earlier one is not.
        let search_secret_again = secret.start() > whole.start() && whole.end() > furthest_end;
        furthest_end = furthest_end.max(whole.end());
        search_from = if search_secret_again {
            secret.start()
        } else {
            furthest_end
        };
    }
}
