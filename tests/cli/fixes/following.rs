//! Does what a Fix says, and nothing that it does not say.

use regex::Regex;
use toml::{Table, Value};

use crate::world::World;

const CONFIG: &str = "ravenclaws.toml";
/// An entry, and then the section and the key of its list.
const LIST_EDIT: &str =
    r#"("(?:[^"\\]|\\.)*"|\d+) (?:to|from) (?:\[(\w+)\]|the `s` server's) (\w+)"#;

fn captures<'a>(pattern: &str, fix: &'a str) -> Option<regex::Captures<'a>> {
    Regex::new(pattern).unwrap().captures(fix)
}

/// The entry that `fix` says to add, and the key of its list.
pub fn addition(fix: &str) -> Option<(serde_json::Value, &str)> {
    let found = captures(&format!("add {LIST_EDIT}"), fix)?;
    Some((found[1].parse().unwrap(), found.get(3)?.as_str()))
}

pub fn follow(world: &World, fix: &str) {
    let mut config: Table = std::fs::read_to_string(world.path(CONFIG))
        .unwrap_or_default()
        .parse()
        .unwrap();
    if let Some(found) = captures(r#"with `extends = "([\w-]+)"`"#, fix) {
        config.insert("extends".into(), found[1].into());
    }
    let is_edited = edit(&mut config, fix).is_some();
    if is_edited {
        world.write(CONFIG, config.to_string());
        if fix.contains("run `ravenclaws trust`") {
            world.ok(&["trust"]);
        }
        return;
    }

    assert!(!fix.contains("after an edit"), "it names no edit: {fix}");
    let command = captures(r"run `ravenclaws ([^`]+)`", fix)
        .unwrap_or_else(|| panic!("it cannot be followed: {fix}"));
    world.ok(&command[1].split(' ').collect::<Vec<_>>());
}

/// The table of that name, or without one, the entry of the only server.
fn section<'a>(config: &'a mut Table, name: Option<&str>) -> &'a mut Table {
    let section = match name {
        Some(name) => config.entry(name).or_insert(Table::new().into()),
        None => &mut config["mcp"]["servers"][0],
    };
    section.as_table_mut().unwrap()
}

fn list<'a>(table: &'a mut Table, key: &str) -> &'a mut Vec<Value> {
    table
        .entry(key)
        .or_insert(Value::Array(Vec::new()))
        .as_array_mut()
        .unwrap()
}

/// `None` if the fix names no edit.
fn edit(config: &mut Table, fix: &str) -> Option<()> {
    if let Some(found) = captures(&format!("(add|remove) {LIST_EDIT}"), fix) {
        let entry: Value = serde_json::from_str(&found[2]).unwrap();
        let entries = list(
            section(config, found.get(3).map(|it| it.as_str())),
            &found[4],
        );
        if &found[1] == "add" {
            entries.push(entry);
        } else {
            entries.retain(|other| *other != entry);
        }
    } else if let Some(found) = captures(r"raise \[(\w+)\] (\w+)", fix) {
        let value = &mut section(config, Some(&found[1]))[&found[2]];
        *value = (value.as_integer().unwrap() * 32).into();
    } else if let Some(found) = captures(r"remove or narrow that entry of \[security\] (\w+)", fix)
    {
        section(config, Some("security")).remove(&found[1]).unwrap();
    } else if let Some(found) = captures(
        r#"add a \[\[requests\]\] entry with (.*effect = "allow")"#,
        fix,
    ) {
        let entry: Table = found[1]
            .replace(", ", "\n")
            .replace(" and ", "\n")
            .parse()
            .unwrap();
        list(config, "requests").push(entry.into());
    } else if fix.contains("raise the hook's `calls`") {
        config["tool_hooks"][0]["calls"] = 100.into();
    } else {
        let found = captures(r"remove (?:the|that) \[\[(\w+)\]\] entry", fix)?;
        config.remove(&found[1]).unwrap();
    }
    Some(())
}
