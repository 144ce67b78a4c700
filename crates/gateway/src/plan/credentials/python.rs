//! Reads the indexes that pip, uv and Poetry are set to use.

use std::path::Path;

use ravenclaws_policy::hosts::HostPattern;
use toml::{Table, Value};

use super::findings::{Expanded, Findings, FoundLogin, registry_kind};
use crate::egress::Authorization;
use crate::plan::text_file::read_small_text;

const INDEX_OPTIONS: [&str; 3] = ["--index-url", "--extra-index-url", "-i"];
const INDEX_KEYS: [&str; 2] = ["index-url", "extra-index-url"];

/// Reads a `uv.toml` or a `pyproject.toml`. `name` is what messages call it.
pub fn read_toml(findings: &mut Findings, path: &Path, name: &str) {
    let text = read_small_text(path);
    // This spares most projects the parsing.
    if !text.contains("://") {
        return;
    }
    let Ok(file) = text.parse::<Table>().map(Value::Table) else {
        return;
    };
    let tool = |name: &str| file.get("tool")?.get(name);
    let uv = tool("uv").unwrap_or(&file);

    for table in [Some(uv), uv.get("pip")].into_iter().flatten() {
        for key in INDEX_KEYS {
            for url in items(table.get(key)).filter_map(Value::as_str) {
                findings.add_registry(registry_kind("python"), url, name);
            }
        }
    }
    for index in items(uv.get("index")) {
        let field = |key: &str| index.get(key)?.as_str();
        if let Some(url) = field("url") {
            add_named_index(findings, field("name"), url, name);
        }
    }
    for source in items(tool("poetry").and_then(|poetry| poetry.get("source"))) {
        if let Some(url) = source.get("url").and_then(Value::as_str) {
            findings.add_registry(registry_kind("python"), url, name);
        }
    }
    for host in items(uv.get("allow-insecure-host")).filter_map(Value::as_str) {
        add_unchecked_host(findings, host);
    }
}

/// The items of a list, or a value by itself.
fn items(value: Option<&Value>) -> impl Iterator<Item = &Value> {
    match value {
        Some(Value::Array(items)) => items.iter(),
        Some(value) => std::slice::from_ref(value).iter(),
        None => [].iter(),
    }
}

/// uv takes the login for an index from variables that are named after it.
pub fn add_named_index(findings: &mut Findings, index: Option<&str>, url: &str, file: &str) {
    let kind = registry_kind("python");
    let (Some(url), Some(index)) = (findings.add_registry(kind, url, file), index) else {
        return;
    };
    let index = index.to_ascii_uppercase();
    let index = index.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let user = std::env::var(format!("UV_INDEX_{index}_USERNAME")).unwrap_or_default();
    let password = Expanded::of(&format!("${{UV_INDEX_{index}_PASSWORD}}"));

    let authorization = Authorization::basic(&user, &password.text);
    let mut login = FoundLogin::written(kind, url, authorization, file).with_variables(&password);
    // uv sends its requests without them too.
    login.variables.clear();
    findings.logins.push(login);
}

/// Reads a `requirements.txt`.
pub fn read_requirements(findings: &mut Findings, path: &Path, name: &str) {
    for line in read_small_text(path).lines() {
        let Some((option, value)) = line.trim().split_once([' ', '\t', '=']) else {
            continue;
        };
        let value = value.split_whitespace().next().unwrap_or_default();
        if INDEX_OPTIONS.contains(&option) {
            findings.add_registry(registry_kind("python"), value, name);
        } else if option == "--trusted-host" {
            add_unchecked_host(findings, value);
        }
    }
}

/// Adds the hosts that a `pip.conf` lists as `trusted-host`, on its line or on indented ones below.
pub fn read_trusted_hosts(findings: &mut Findings, text: &str) {
    let mut is_in_list = false;
    for line in text.lines() {
        let mut hosts = line;
        if let Some((key, value)) = line.split_once('=') {
            is_in_list = matches!(key.trim(), "trusted-host" | "trusted_host");
            hosts = value;
        } else if !line.starts_with(char::is_whitespace) {
            is_in_list = false;
        }
        if is_in_list {
            for host in hosts.split_whitespace() {
                add_unchecked_host(findings, host);
            }
        }
    }
}

pub fn add_unchecked_host(findings: &mut Findings, host: &str) {
    if let Ok(pattern) = HostPattern::parse(host)
        && pattern.is_single_host()
    {
        findings.unchecked_hosts.push(pattern.on_any_port());
    }
}
