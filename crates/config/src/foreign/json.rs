//! Parses JSON as people write it: with comments and trailing commas, or as a fragment pasted from
//! a README. A key that is given twice is an error.

use std::collections::HashSet;

use jsonc_parser::ast::{ObjectProp, Value as Node};
use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions, parse_to_ast};
use serde_json::{Map, Value};

use crate::ConfigError;
use crate::error::syntax_error;

/// The parser's options for a client's config, which are lenient in all but missing commas.
pub fn options() -> ParseOptions {
    ParseOptions {
        allow_missing_commas: false,
        ..ParseOptions::default()
    }
}

/// `name` is what messages call the text.
pub(super) fn parse(text: &str, name: &str) -> Result<Value, ConfigError> {
    let text = if starts_with_key(text) {
        format!("{{{text}\n}}")
    } else {
        text.into()
    };

    let parsed = parse_to_ast(&text, &CollectOptions::default(), &options()).map_err(|error| {
        syntax_error(&text, name, error.range().start, &error.kind().to_string())
    })?;
    let Some(root) = parsed.value else {
        return Ok(Value::Object(Map::new()));
    };

    if let Some(member) = repeated_member(&root) {
        let message = format!(
            "the key \"{}\" is given twice; keep one",
            member.name.as_str()
        );
        return Err(syntax_error(&text, name, member.start(), &message));
    }
    Ok(root.into())
}

/// Whether `text` is a fragment that lacks its outer braces.
fn starts_with_key(text: &str) -> bool {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    while let Ok(Some(token)) = scanner.scan() {
        if !matches!(token, Token::CommentLine(_) | Token::CommentBlock(_)) {
            return matches!(token, Token::String(_));
        }
    }
    false
}

/// The first member whose key its object already has. Objects inside arrays are not searched.
fn repeated_member<'a>(node: &'a Node<'a>) -> Option<&'a ObjectProp<'a>> {
    let Node::Object(object) = node else {
        return None;
    };

    let mut keys = HashSet::new();
    for member in &object.properties {
        if !keys.insert(member.name.as_str()) {
            return Some(member);
        }
        if let Some(nested) = repeated_member(&member.value) {
            return Some(nested);
        }
    }
    None
}
