//! The variables that this process was started with.

use std::sync::LazyLock;

use ravenclaws_policy::pattern::wildcard;

/// Those whose names match one of the patterns.
pub fn inherited(patterns: &[String]) -> impl Iterator<Item = (String, String)> {
    static SET: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    });
    SET.iter()
        .filter(|(name, _)| patterns.iter().any(|pattern| wildcard(pattern, name)))
        .cloned()
}
