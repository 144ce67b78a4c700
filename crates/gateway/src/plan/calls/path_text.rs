//! Resolves a path as an agent writes it.
//!
//! Agents write paths as they would in a shell, but no shell reads these. A few variables are
//! expanded for the built-in tools, and a path that relies on any other expansion is refused.

use std::path::{Path, PathBuf};

use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Check, Decision};
use ravenclaws_sys::paths;

use super::invalid_arguments;
use crate::plan::Planner;

/// How much of a path is quoted in a denial.
const MAX_QUOTED_BYTES: usize = 200;
/// Only a shell, or a reader of URLs, could make sense of a path that starts like this.
const UNEXPANDED_STARTS: [&str; 6] = ["${", "$(", "\"$", "'$", "`", "file:/"];

impl Planner {
    /// Where a path that is given to a server leads.
    pub(in crate::plan) fn resolve_server_path(
        &self,
        text: &str,
        base: &Path,
    ) -> Result<PathBuf, Decision> {
        follow_links(&self.places.absolute(text, base), text)
    }

    /// Where a path that is given to a built-in tool leads.
    pub(super) fn resolve_builtin_path(&self, text: &str) -> Result<PathBuf, Decision> {
        follow_links(&self.expand_builtin_path(text)?, text)
    }

    /// Like [`Self::expand_builtin_path`], with `~` and `$HOME` standing for the home that is meant.
    pub(super) fn expand_for_use(&self, text: &str, writes: bool) -> Result<PathBuf, Decision> {
        let path = self.expand_builtin_path(text)?;
        let first = text.split('/').next().unwrap_or_default();
        if (first == "~" || variable_name(first) == Some("HOME"))
            && let Ok(inside) = path.strip_prefix(&self.places.home)
        {
            return Ok(self.meant_in_home(inside, writes));
        }
        Ok(path)
    }

    /// The absolute form of a path that is given to a built-in tool. Links are not followed.
    pub(super) fn expand_builtin_path(&self, text: &str) -> Result<PathBuf, Decision> {
        // This expansion has a slash in it, so it would not be found in the first component.
        if let Some(rest) = text.strip_prefix("${TMPDIR:-/tmp}/") {
            return join_expanded(&self.scratch_folder(), rest);
        }

        let workdir = &self.config.workdir;
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        match variable_name(first) {
            Some("TMPDIR") => join_expanded(&self.scratch_folder(), rest),
            Some("HOME") => join_expanded(&self.places.home, rest),
            Some("PWD" | "workdir") => join_expanded(workdir, rest),
            _ => {
                refuse_unexpanded(text, workdir)?;
                Ok(self.places.absolute(text, workdir))
            }
        }
    }
}

/// Follows the links in `path`. An error quotes the `text` that the path was made from.
pub fn follow_links(path: &Path, text: &str) -> Result<PathBuf, Decision> {
    paths::real_path(path).map_err(|error| {
        let text = truncate(text, MAX_QUOTED_BYTES);
        invalid_arguments(format!("{text}: {error}"))
    })
}

/// Joins the `rest` of a path to the `folder` that its leading variable stands for.
fn join_expanded(folder: &Path, rest: &str) -> Result<PathBuf, Decision> {
    let rest = rest.trim_start_matches('/');
    refuse_unexpanded(&format!("./{rest}"), folder)?;
    Ok(folder.join(rest))
}

/// The name of the variable that `word` consists of, as `$NAME` or `${NAME}`, with or without
/// double quotes.
fn variable_name(word: &str) -> Option<&str> {
    let expansion = strip_enclosing(word, '"', '"').strip_prefix('$')?;
    let name = strip_enclosing(expansion, '{', '}');
    let is_identifier = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_identifier.then_some(name)
}

fn strip_enclosing(text: &str, open: char, close: char) -> &str {
    text.strip_prefix(open)
        .and_then(|inner| inner.strip_suffix(close))
        .unwrap_or(text)
}

/// Whether `name` is written as environment variables are. Other names are not suspect, because
/// web routers have folders such as `$lang` and `$`.
fn is_in_capitals(name: &str) -> bool {
    name.len() > 1
        && name.starts_with(|c: char| c.is_ascii_uppercase())
        && !name.contains(char::is_lowercase)
}

fn starts_with_expansion(text: &str) -> bool {
    let is_home_of_user = text.starts_with('~') && !text.starts_with("~/") && text.contains('/');
    let is_windows_variable = text
        .strip_prefix('%')
        .and_then(|rest| rest.split_once('%'))
        .is_some_and(|(name, _)| is_in_capitals(name));
    is_home_of_user
        || is_windows_variable
        || UNEXPANDED_STARTS
            .iter()
            .any(|start| text.starts_with(start))
}

/// Refuses a path that would make a file or folder whose name was meant to be expanded. If a file
/// of that name exists, the name is taken literally.
pub fn refuse_unexpanded(text: &str, base: &Path) -> Result<(), Decision> {
    let mut path = base.to_path_buf();
    for (index, name) in Path::new(text).iter().enumerate() {
        path.push(name);
        let name = name.to_string_lossy();
        let is_suspect = variable_name(&name).is_some_and(is_in_capitals)
            || (index == 0 && starts_with_expansion(text));

        if is_suspect && path.symlink_metadata().is_err() {
            let name = truncate(&name, MAX_QUOTED_BYTES);
            return Err(Decision::deny(
                Check::Arguments,
                format!("`{name}` is not expanded in this path, and no file has that name"),
                "write the path out in full; \
                 or, if that is its real name, first make it with a shell command",
            ));
        }
    }
    Ok(())
}
