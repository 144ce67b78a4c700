//! Derives a name for a server that the user did not name.

/// Words of a command line that only start the server which a later word names.
const LAUNCHER_WORDS: [&str; 9] = [
    "npx", "uvx", "bunx", "node", "bun", "python", "python3", "uv", "run",
];
const GENERIC_PREFIXES: [&str; 4] = ["mcp-server-", "mcp_server_", "server-", "mcp-"];
const GENERIC_SUFFIXES: [&str; 2] = ["-mcp-server", "-mcp"];
const GENERIC_NAMES: [&str; 5] = ["", "mcp", "index", "main", "dist"];

/// Names a server for its package or program. `words` must not be empty.
///
/// `@scope/server-git@1.2` and `mcp-server-git` are both `git`.
pub(crate) fn name_from_command(words: &[String]) -> String {
    let program = words
        .iter()
        .find(|word| !word.starts_with('-') && !is_launcher(word))
        .unwrap_or(&words[0]);

    for segment in naming_segments(program).into_iter().rev() {
        let stem = stem_of(segment);
        if !GENERIC_NAMES.contains(&stem) {
            return stem.into();
        }
    }
    "server".into()
}

fn is_launcher(word: &str) -> bool {
    let file_name = word.rsplit('/').next().unwrap_or_default();
    LAUNCHER_WORDS.contains(&file_name)
}

/// The segments of `path` that could name the server. Inside `node_modules`, only the package does.
fn naming_segments(path: &str) -> Vec<&str> {
    let Some((_, package)) = path.rsplit_once("node_modules/") else {
        return path.split('/').collect();
    };
    // `@scope/name` and `.bin/name` take two segments.
    let count = if package.starts_with(['@', '.']) {
        2
    } else {
        1
    };
    package.split('/').take(count).collect()
}

/// Removes the version, the file extension and words such as `mcp-server` from a segment.
fn stem_of(segment: &str) -> &str {
    let unscoped = segment.trim_start_matches('@');
    let stem = unscoped.split(['@', '=', '.']).next().unwrap_or_default();
    let stem = GENERIC_PREFIXES
        .iter()
        .find_map(|prefix| stem.strip_prefix(prefix))
        .unwrap_or(stem);
    GENERIC_SUFFIXES
        .iter()
        .find_map(|suffix| stem.strip_suffix(suffix))
        .unwrap_or(stem)
}
