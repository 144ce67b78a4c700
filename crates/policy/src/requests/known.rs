//! The contents of `policies/requests.toml`.

use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, de};

use super::RequestPathPattern;
use crate::commands::CommandRule;
use crate::hosts::HostPattern;
use crate::profiles::parse_embedded;

pub static KNOWN_REQUESTS: LazyLock<KnownRequests> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/requests.toml")));

/// What is known of downloads, pushes and publishing. The file explains each key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownRequests {
    #[serde(deserialize_with = "hosts")]
    pub registries: Vec<HostPattern>,
    #[serde(deserialize_with = "hosts")]
    pub forges: Vec<HostPattern>,
    pub package_tools: Vec<String>,
    pub package_tool_words: Vec<String>,
    #[serde(deserialize_with = "commands")]
    pub push_commands: Vec<CommandRule>,
    #[serde(deserialize_with = "commands")]
    pub publish_commands: Vec<CommandRule>,
    pub fetching_posts: Vec<RequestPathPattern>,
    pub repository_paths: Vec<RequestPathPattern>,
    pub api_pushes: Vec<RequestPathPattern>,
    pub graphql_pushes: Vec<String>,
    pub method_headers: Vec<String>,
}

fn parse_each<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, D::Error> {
    let mut items = Vec::new();
    for text in Vec::<String>::deserialize(deserializer)? {
        items.push(parse(&text).map_err(de::Error::custom)?);
    }
    Ok(items)
}

fn hosts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<HostPattern>, D::Error> {
    parse_each(deserializer, HostPattern::parse)
}

fn commands<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<CommandRule>, D::Error> {
    parse_each(deserializer, |text| {
        CommandRule::parse(text, |_| Err("name a program, not a path".into()))
    })
}
