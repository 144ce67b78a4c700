//! A path as an agent writes it. Agents write paths as they would in a shell, and no shell reads these.

use std::path::{Path, PathBuf};

use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Check, Decision};

use super::{Planner, Tenant};

impl Planner {
    /// The `TMPDIR` of this principal's shell commands.
    pub(super) fn scratch_folder(&self) -> PathBuf {
        self.private(Tenant::Shell).tmp()
    }

    /// A built-in tool's path as an absolute one, with its links not yet followed.
    pub(super) fn expand(&self, text: &str) -> Result<PathBuf, Decision> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let folder = match variable_in(first) {
            Some("TMPDIR") => self.scratch_folder(),
            Some("HOME") => self.places.home.clone(),
            Some("PWD" | "workdir") => self.config.workdir.clone(),
            // The default of `${TMPDIR:-/tmp}` has a slash in it, so it is not all in the first name.
            _ if let Some(rest) = text.strip_prefix("${TMPDIR:-/tmp}/") => {
                return self.expand(&format!("$TMPDIR/{rest}"));
            }
            _ => {
                refuse_unexpanded(text, &self.config.workdir)?;
                return Ok(self.places.absolute(text, &self.config.workdir));
            }
        };
        let rest = rest.trim_start_matches('/');
        refuse_unexpanded(&format!("./{rest}"), &folder)?;
        Ok(folder.join(rest))
    }
}

/// The name of the variable that `word` consists of, as `$NAME` or `${NAME}`, with or without double quotes.
fn variable_in(word: &str) -> Option<&str> {
    let unquoted = word
        .strip_prefix('"')
        .and_then(|inner| inner.strip_suffix('"'))
        .unwrap_or(word);
    let name = unquoted.strip_prefix('$')?;
    let name = name
        .strip_prefix('{')
        .and_then(|inner| inner.strip_suffix('}'))
        .unwrap_or(name);
    name.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        .then_some(name)
}

/// Whether `name` is written as the environment's variables are. Routers have folders such as `$lang` and `$`.
fn is_in_capitals(name: &str) -> bool {
    name.len() > 1
        && name.starts_with(|c: char| c.is_ascii_uppercase())
        && !name.contains(char::is_lowercase)
}

/// Whether only a shell, or a reader of URLs, could make sense of the first name in a path.
fn starts_like_shell(text: &str) -> bool {
    let is_home_of_user = text.starts_with('~') && !text.starts_with("~/") && text.contains('/');
    let windows_variable = text.strip_prefix('%').and_then(|rest| rest.split_once('%'));
    is_home_of_user
        || windows_variable.is_some_and(|(name, _)| is_in_capitals(name))
        || ["${", "$(", "\"$", "'$", "`", "file:/"]
            .iter()
            .any(|start| text.starts_with(start))
}

/// Refuses a path that would make a file or folder whose name was meant to be expanded. One that exists is real.
pub fn refuse_unexpanded(text: &str, base: &Path) -> Result<(), Decision> {
    let mut path = base.to_path_buf();
    for (index, name) in Path::new(text).iter().enumerate() {
        path.push(name);
        let name = name.to_string_lossy();
        let is_suspect = variable_in(&name).is_some_and(is_in_capitals)
            || (index == 0 && starts_like_shell(text));
        if is_suspect && path.symlink_metadata().is_err() {
            return Err(Decision::deny(
                Check::Arguments,
                format!(
                    "`{}` is not expanded in this path, and no file has that name",
                    truncate(&name, 200)
                ),
                "write the path out in full; or, if that is its real name, first make it with a shell command",
            ));
        }
    }
    Ok(())
}
