//! The environment variables that this process was started with.

use std::sync::LazyLock;

use ravenclaws_policy::pattern::matches_any;

/// Variables whose name or value is not Unicode are left out.
static VARIABLES: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let mut variables = Vec::new();
    for (name, value) in std::env::vars_os() {
        if let Ok(name) = name.into_string()
            && let Ok(value) = value.into_string()
        {
            variables.push((name, value));
        }
    }
    variables
});

/// The name and the value of each variable whose name matches one of the wildcard `patterns`.
pub fn inherited_variables(patterns: &[String]) -> impl Iterator<Item = (String, String)> {
    VARIABLES
        .iter()
        .filter(|(name, _)| matches_any(patterns, name))
        .cloned()
}
