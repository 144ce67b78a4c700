//! What decides a call: commands, patterns, and the configs of other programs.

use std::path::Path;

use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_policy::pattern::{PathComponents, PathPattern};
use ravenclaws_policy::shell::ScriptAnalysis;
use serde_json::Value;

use crate::setup::read_servers;

/// No text hides a command that stands before it, and quoted text starts nothing.
pub fn shell(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).replace('\0', "");
    let read = |command: String| {
        ScriptAnalysis::analyze(&command, Path::new("/work"), Path::new("/home"), 64)
    };
    if let Ok(script) = read(format!("marker\n{text}")) {
        assert!(script.programs().iter().any(|program| program == "marker"));
    }
    let quoted =
        read(format!("echo '{}'", text.replace('\'', r"'\''"))).expect("quoted text parses");
    assert!(quoted.programs().is_empty() && quoted.objections.is_empty());
}

/// An entry prints as what it means, and the entry that a denial proposes allows that URL's host and no other.
pub fn host(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (entry, url) = text.split_once('\n').unwrap_or((&text, ""));
    if let Ok(pattern) = HostPattern::parse(entry) {
        assert_eq!(HostPattern::parse(&pattern.to_string()), Ok(pattern));
    }
    if let Some(destination) = url.parse().ok().as_ref().and_then(Destination::from_url) {
        let proposed =
            HostPattern::parse(&destination.allowlist_entry()).expect("the proposed entry");
        assert!(proposed.matches(&destination) && proposed.is_single_host());
    }
}

/// Whether `names` match, by trying every way to spread them over the segments.
fn spreads(segments: &[&str], names: &[&str]) -> bool {
    match segments {
        [] => names.is_empty(),
        ["**", rest @ ..] => (0..=names.len()).any(|skipped| spreads(rest, &names[skipped..])),
        [segment, rest @ ..] => names.split_first().is_some_and(|(name, others)| {
            // With no `{` before it, a `}` is an ordinary character.
            let is_plain = !segment.contains(['?', '[', '{', '\\']);
            let segment = if is_plain {
                segment.replace('}', "\\}")
            } else {
                (*segment).into()
            };
            let glob = globset::Glob::new(&segment).expect("a segment that was accepted");
            spreads(rest, others) && glob.compile_matcher().is_match(name)
        }),
    }
}

/// A path pattern matches as globset does name by name, and touches each folder above a match.
pub fn path(bytes: &[u8]) {
    fn names(text: &str) -> Vec<&str> {
        text.split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .take(6)
            .collect()
    }
    let Some((glob, path)) = str::from_utf8(bytes)
        .ok()
        .and_then(|text| text.split_once('\n'))
    else {
        return;
    };
    let segments = names(glob);
    let mut names = names(path);
    names.retain(|name| *name != "..");
    let Ok(pattern) = PathPattern::new(Path::new("/"), &segments.join("/"), true) else {
        return;
    };
    let first = |count: usize| PathComponents::new(Path::new(&names[..count].join("/")));
    let is_match = spreads(&segments, &names);
    assert_eq!(pattern.matches(&first(names.len())), is_match);
    assert!(!is_match || (0..=names.len()).all(|count| pattern.overlaps(&first(count))));
}

/// Nothing in another program's config becomes a grant, and a comment before it changes nothing.
pub fn import(bytes: &[u8]) {
    let is_grant = |key: &String| {
        [
            "auto_approve",
            "paths",
            "domains",
            "sockets",
            "ports",
            "sampling",
        ]
        .iter()
        .any(|end| key.ends_with(end))
    };
    let text = String::from_utf8_lossy(bytes);
    for (name, comment) in [("a.json", "// a\n"), ("a.toml", "# a\n")] {
        let read = |text: &str| {
            let servers = read_servers(Path::new(name), text, Path::new("/work")).ok()?;
            let rules: Vec<Value> = servers
                .iter()
                .flat_map(|server| server.deny_rules())
                .collect();
            Some((
                rules,
                servers
                    .into_iter()
                    .map(|server| (server.name, server.entry.ok()))
                    .collect::<Vec<_>>(),
            ))
        };
        let Some((rules, servers)) = read(text.trim_start_matches('\u{feff}')) else {
            continue;
        };
        assert!(rules.iter().all(|rule| rule["effect"] == "deny"));
        let mut keys = servers
            .iter()
            .flat_map(|(_, entry)| entry)
            .flat_map(|entry| entry.keys());
        assert!(!keys.any(is_grant));
        assert_eq!(
            read(&format!("{comment}{}", text.trim_start_matches('\u{feff}'))),
            Some((rules, servers))
        );
    }
}
