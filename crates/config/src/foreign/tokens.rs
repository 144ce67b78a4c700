//! Finds credentials that are written out in a converted server entry.

use std::path::Path;

use ravenclaws_policy::redact::{Redactor, is_secret_variable};
use serde_json::{Map, Value};

use super::variables::to_variable_name;
use crate::ESCAPED_DOLLAR_BRACE;

/// A shorter value is more likely a setting than a token.
const MIN_TOKEN_BYTES: usize = 8;

/// A name with one of these endings holds the path of a credential, not the credential itself.
const PATH_SUFFIXES: [&str; 4] = ["FILE", "PATH", "DIR", "CREDENTIALS"];

/// A value that is probably a credential.
pub struct LiteralToken {
    /// Where the value is in the entry, as a JSON pointer.
    pub pointer: String,
    /// What messages call the value.
    pub label: String,
    /// The name of a variable that could stand for the value.
    pub variable: String,
}

/// Searches the variables, headers, OAuth settings, arguments and URL of the `entry` of `server`.
pub(super) fn find(server: &str, entry: &Map<String, Value>) -> Vec<LiteralToken> {
    let redactor = Redactor::new(Vec::new());
    let token_at = |pointer: String, description: &str| LiteralToken {
        pointer,
        label: format!("the `{server}` server's {description}"),
        variable: to_variable_name(&format!("{server}_{description}")),
    };
    let mut tokens = Vec::new();

    for table in ["env", "headers", "oauth"] {
        let Some(Value::Object(members)) = entry.get(table) else {
            continue;
        };
        for (name, value) in members {
            if !is_literal_token(&redactor, name, value) {
                continue;
            }
            let escaped_name = name.replace('~', "~0").replace('/', "~1");
            let mut token = token_at(format!("/{table}/{escaped_name}"), name);
            if table == "env" {
                token.variable = to_variable_name(name);
            }
            tokens.push(token);
        }
    }

    if let Some(Value::Array(args)) = entry.get("args") {
        for (index, arg) in args.iter().enumerate() {
            if is_literal_token(&redactor, &option_name(&args[..index]), arg) {
                let description = format!("argument {}", index + 1);
                tokens.push(token_at(format!("/args/{index}"), &description));
            }
        }
    }

    if let Some(url) = entry.get("url")
        && is_literal_token(&redactor, "", url)
    {
        tokens.push(token_at("/url".into(), "url"));
    }
    tokens
}

/// The long option that ends `preceding_args`, spelt like a variable. Without one, this is empty.
fn option_name(preceding_args: &[Value]) -> String {
    match preceding_args.last() {
        Some(Value::String(option)) if option.starts_with("--") => option.replace('-', "_"),
        _ => String::new(),
    }
}

/// Whether `value` has no variable in it, and is a credential by its `name` or by its shape.
fn is_literal_token(redactor: &Redactor, name: &str, value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default();
    let has_variable = text.replace(ESCAPED_DOLLAR_BRACE, "").contains("${");
    if has_variable {
        return false;
    }
    is_credential_by_name(name, text) || !redactor.confident_spans(text).is_empty()
}

/// Whether a variable with this name, in upper case, holds the path of a credential.
pub(crate) fn names_a_path(name: &str) -> bool {
    PATH_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

pub(crate) fn is_credential_by_name(name: &str, text: &str) -> bool {
    let uppercase = name.to_ascii_uppercase();
    let is_path = names_a_path(&uppercase) || Path::new(text).exists();
    if is_path || text.is_empty() {
        return false;
    }

    // A password can be short, and can start with anything.
    let is_password = uppercase
        .split(['_', '-'])
        .any(|word| word.starts_with("PASS") || word == "PWD" || word == "COOKIE");
    let looks_like_setting = text.len() < MIN_TOKEN_BYTES || text.starts_with('-');
    is_password || (is_secret_variable(name) && !looks_like_setting)
}
