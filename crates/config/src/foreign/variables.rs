//! Each client's way to write a variable, as ours.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use crate::ESCAPED_OPENING;

/// The ways to write a variable that a client knows. To it, any other is plain text.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Forms {
    /// `${NAME}`, `${env:NAME}` and the like.
    dollar_and_braces: bool,
    /// `{env:NAME}` and `{file:PATH}`.
    braces: bool,
    /// `$NAME`.
    dollar: bool,
}

impl Forms {
    /// For a file whose client is not known.
    pub const ALL: Self = Self {
        dollar_and_braces: true,
        braces: true,
        dollar: true,
    };
}

/// `${...}`, OpenCode's `{env:...}` and `{file:...}`, and Gemini's `$NAME`. Other clients leave that one alone, so it counts
/// only where it could hardly be a part of a script or a password.
static FORMS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([^}]*)\}|\{((?:env|file):[^}]*)\}|^(?:Bearer |--[a-z-]+=)?\$([A-Z_][A-Z0-9_]*)(?:$|/)")
        .expect("a fixed pattern")
});

/// `text` as a variable's name.
pub fn variable_for(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() {
                c.to_ascii_uppercase()
            } else {
                '_'
            }
        })
        .collect()
}

/// `inputs` gets each value that VS Code would ask for: its id, and the variable that now stands for it.
pub fn translated(
    text: &str,
    forms: Forms,
    inputs: &mut Vec<(String, String)>,
) -> Result<String, String> {
    let (mut done, mut copied) = (String::new(), 0);
    for found in FORMS.captures_iter(text) {
        let whole = found.get_match();
        let known = [
            (1, forms.dollar_and_braces),
            (2, forms.braces),
            (3, forms.dollar),
        ];
        if !known
            .iter()
            .any(|(group, is_known)| *is_known && found.get(*group).is_some())
        {
            continue;
        }
        let (start, end, inside) = match found.get(3) {
            Some(name) => (name.start() - 1, name.end(), name.as_str()),
            None => (
                whole.start(),
                whole.end(),
                found
                    .get(1)
                    .or(found.get(2))
                    .map_or("", |inside| inside.as_str()),
            ),
        };
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let name = inside.split(":-").next().unwrap_or_default();
        let ours = match (name, name.split_once(':')) {
            (
                "workspaceFolder" | "workspaceRoot" | "workspacePath" | "cwd"
                | "CLAUDE_PROJECT_DIR",
                _,
            ) => "${workdir}".into(),
            ("userHome", _) => "${HOME}".into(),
            ("pathSeparator" | "/", _) => "/".into(),
            (_, Some(("env", variable))) if is_name(variable) => {
                format!("${{{}}}", &inside["env:".len()..])
            }
            (_, Some(("file", _))) => format!("${{{inside}}}"),
            (_, Some(("input", id))) => {
                format!(
                    "${{{}}}",
                    inputs
                        .push_mut((id.into(), variable_for(&format!("input_{id}"))))
                        .1
                )
            }
            _ if is_name(name) && !name.starts_with("workspace") => format!("${{{inside}}}"),
            _ => {
                return Err(format!(
                    "uses `${{{inside}}}`, which only its client can fill in; write the value out"
                ));
            }
        };
        done += &literal(&text[copied..start]);
        done += &ours;
        copied = end;
    }
    Ok(done + &literal(&text[copied..]))
}

fn literal(text: &str) -> String {
    text.replace("${", ESCAPED_OPENING)
}
