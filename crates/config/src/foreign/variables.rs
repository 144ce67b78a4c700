//! Translates each client's way of writing a variable into ours.
//!
//! Text that is no variable to its client is escaped, so that it is none to us either.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;

use crate::ESCAPED_DOLLAR_BRACE;

/// The ways to write a variable that a client knows. To that client, any other is plain text.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VariableForms {
    /// `${NAME}`, `${env:NAME}` and the like.
    dollar_and_braces: bool,
    /// `{env:NAME}` and `{file:PATH}`.
    braces: bool,
    /// `$NAME`.
    dollar: bool,
}

impl VariableForms {
    /// For a file whose client is not known.
    pub const ALL: Self = Self {
        dollar_and_braces: true,
        braces: true,
        dollar: true,
    };
}

/// Matches a variable in any form. Each form has a group, named as in the struct above.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"\$\{(?<dollar_and_braces>[^}]*)\}",
        // OpenCode's form.
        r"|\{(?<braces>(?:env|file):[^}]*)\}",
        // Gemini's form. Other clients leave it alone, so it counts only where it could hardly be
        // a part of a script or a password.
        r"|^(?:Bearer |--[a-z-]+=)?\$(?<dollar>[A-Z_][A-Z0-9_]*)(?:$|/)",
    );
    Regex::new(pattern).expect("a fixed pattern")
});

#[derive(Debug, thiserror::Error)]
#[error("uses `${{{reference}}}`, which only its client can fill in; write the value out")]
pub(super) struct ClientOnlyVariable {
    reference: String,
}

/// One variable in a client's text.
struct VariableUse<'a> {
    /// The bytes that are to be replaced.
    range: Range<usize>,
    /// The text without the dollar sign and the braces.
    reference: &'a str,
}

/// Makes a variable's name from any `text`.
pub(super) fn to_variable_name(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        .to_ascii_uppercase()
}

/// Rewrites the variables in `text` as ours.
///
/// For each value that VS Code would prompt for, `inputs` gets its id and the variable that stands
/// for it.
pub(super) fn translate(
    text: &str,
    forms: VariableForms,
    inputs: &mut Vec<(String, String)>,
) -> Result<String, ClientOnlyVariable> {
    let mut translated = String::new();
    let mut position = 0;
    for captures in VARIABLE.captures_iter(text) {
        let Some(variable) = variable_in(&captures, forms) else {
            continue;
        };
        translated.push_str(&escape(&text[position..variable.range.start]));
        translated.push_str(&translate_reference(variable.reference, inputs)?);
        position = variable.range.end;
    }
    translated.push_str(&escape(&text[position..]));
    Ok(translated)
}

/// The variable that `captures` matched, unless the client does not know its form.
fn variable_in<'a>(captures: &Captures<'a>, forms: VariableForms) -> Option<VariableUse<'a>> {
    if let Some(name) = captures.name("dollar") {
        // The match also takes in the text around `$NAME`, which must stay.
        let variable = VariableUse {
            range: name.start() - "$".len()..name.end(),
            reference: name.as_str(),
        };
        return forms.dollar.then_some(variable);
    }

    let reference = match captures.name("braces") {
        Some(reference) if forms.braces => reference,
        None if forms.dollar_and_braces => captures.name("dollar_and_braces")?,
        _ => return None,
    };
    Some(VariableUse {
        range: captures.get_match().range(),
        reference: reference.as_str(),
    })
}

fn translate_reference(
    reference: &str,
    inputs: &mut Vec<(String, String)>,
) -> Result<String, ClientOnlyVariable> {
    // What follows `:-` is a default, which we write in the same way.
    let name = reference.split(":-").next().unwrap_or_default();
    match name {
        "workspaceFolder" | "workspaceRoot" | "workspacePath" | "cwd" | "CLAUDE_PROJECT_DIR" => {
            return Ok(our_variable("workdir"));
        }
        "userHome" => return Ok(our_variable("HOME")),
        "pathSeparator" | "/" => return Ok("/".into()),
        _ => {}
    }

    match name.split_once(':') {
        Some(("env", variable)) if is_variable_name(variable) => {
            Ok(our_variable(&reference["env:".len()..]))
        }
        Some(("file", _)) => Ok(our_variable(reference)),
        Some(("input", id)) => {
            let variable = to_variable_name(&format!("input_{id}"));
            let translated = our_variable(&variable);
            inputs.push((id.into(), variable));
            Ok(translated)
        }
        _ if is_variable_name(name) && !name.starts_with("workspace") => {
            Ok(our_variable(reference))
        }
        _ => Err(ClientOnlyVariable {
            reference: reference.into(),
        }),
    }
}

/// Writes `${reference}`.
pub(super) fn our_variable(reference: &str) -> String {
    format!("${{{reference}}}")
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn escape(literal: &str) -> String {
    literal.replace("${", ESCAPED_DOLLAR_BRACE)
}
