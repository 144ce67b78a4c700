//! JSON as people keep it: with comments and trailing commas, or as a fragment pasted from a README.

use std::collections::HashSet;

use jsonc_parser::ast::Value as Node;
use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions, parse_to_ast};
use serde_json::Value;

use crate::ConfigError;
use crate::file::located;

pub fn options() -> ParseOptions {
    ParseOptions {
        allow_missing_commas: false,
        ..ParseOptions::default()
    }
}

/// A key that its object has twice, and where.
fn repeated<'a>(node: &'a Node<'_>) -> Option<(&'a str, usize)> {
    let Node::Object(object) = node else {
        return None;
    };
    let mut seen = HashSet::new();
    object
        .properties
        .iter()
        .find_map(|member| match seen.insert(member.name.as_str()) {
            true => repeated(&member.value),
            false => Some((member.name.as_str(), member.start())),
        })
}

pub fn parse(text: &str, name: &str) -> Result<Value, ConfigError> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let mut tokens = std::iter::from_fn(|| scanner.scan().ok().flatten());
    let is_fragment = matches!(
        tokens.find(|it| !matches!(it, Token::CommentLine(_) | Token::CommentBlock(_))),
        Some(Token::String(_))
    );
    let text = if is_fragment {
        format!("{{{text}\n}}")
    } else {
        text.into()
    };
    let fault = |at: usize, why: &str| located(&text, name, Some(at..at), why);
    let parsed = parse_to_ast(&text, &CollectOptions::default(), &options());
    let Some(root) = parsed
        .map_err(|error| fault(error.range().start, &error.kind().to_string()))?
        .value
    else {
        return Ok(serde_json::json!({}));
    };
    match repeated(&root) {
        Some((key, at)) => Err(fault(
            at,
            &format!("the key \"{key}\" is given twice; keep one"),
        )),
        None => Ok(root.into()),
    }
}
