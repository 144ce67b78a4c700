//! `install --disable-own-tools` switches a client's tools off, or says that they are not.

use serde_json::{Value, json};

use crate::install::json_in;
use crate::world::{World, assert_has};

const OPENCODE: &str = "../home/.config/opencode/opencode.json";
const OPENCODE_JSONC: &str = "../home/.config/opencode/opencode.jsonc";
const ZED: &str = "../home/.config/zed/settings.json";
const OFF: &str = "are switched off";
const NOT_OFF: &str = "are NOT off";

fn disable(world: &World, words: &[&str]) -> String {
    world
        .ok(&[&["install", "--disable-own-tools"], words].concat())
        .stderr
}

/// OpenCode merges its files so that a key keeps its first place, and then the last key that matches decides.
fn opencode_says(world: &World, tool: &str) -> Value {
    let mut merged = serde_json::Map::new();
    for file in [OPENCODE, OPENCODE_JSONC]
        .into_iter()
        .filter(|file| world.path(file).exists())
    {
        merged.extend(
            json_in(world, file)["permission"]
                .as_object()
                .cloned()
                .unwrap_or_default(),
        );
    }
    merged
        .into_iter()
        .rfind(|(key, _)| key == "*" || key == tool)
        .unwrap()
        .1
}

#[test]
fn opencodes_denials_come_last_in_whatever_files_it_merges() {
    let cases = [
        (json!({"bash": "ask", "*": "allow"}), None),
        (json!({"bash": "deny", "edit": "deny", "*": "allow"}), None),
        (json!("allow"), None),
        (
            json!({}),
            Some(json!({"bash": "allow", "edit": {"*": "allow"}})),
        ),
        (json!({"bash": "ask"}), Some(json!({"*": "allow"}))),
    ];
    for (first, second) in cases {
        let world = World::new();
        let original = json!({"permission": first}).to_string();
        world.write(OPENCODE, &original);
        if let Some(second) = second {
            world.write(OPENCODE_JSONC, json!({"permission": second}).to_string());
        }
        assert_has(disable(&world, &["opencode"]), OFF);
        assert_eq!(
            [opencode_says(&world, "bash"), opencode_says(&world, "edit")],
            ["deny", "deny"],
            "{original}"
        );
        assert_has(
            world
                .ok(&["install", "opencode", "--disable-own-tools"])
                .stdout,
            "set up already",
        );
        // The order comes back too, also in a file that has changed since.
        world.write(OPENCODE, world.read(OPENCODE) + "\n// Changed.\n");
        world.ok(&["install", "opencode", "--undo"]);
        assert_eq!(json_in(&world, OPENCODE).to_string(), original);
    }
}

#[test]
fn a_setting_that_outranks_the_switch_is_named() {
    let cases = [
        (
            "opencode",
            "opencode.json",
            r#"{"permission": {"*": "allow"}}"#,
        ),
        (
            "opencode",
            ".opencode/opencode.jsonc",
            r#"{"permission": {"bash": {"git *": "ask"}}}"#,
        ),
        (
            "opencode",
            OPENCODE,
            r#"{"agent": {"build": {"permission": {"edit": "allow"}}}}"#,
        ),
        (
            "opencode",
            "../home/.config/opencode/agents/a.md",
            "---\ntools:\n  bash: true\n---\nHelp.\n",
        ),
        (
            "codex",
            ".codex/config.toml",
            "[features]\nshell_tool = true",
        ),
        (
            "codex",
            "../home/.codex/config.toml",
            "[profiles.work.features]\nshell_tool = true",
        ),
    ];
    for (client, file, text) in cases {
        let world = World::new();
        let path = world.write(file, text);
        let said = disable(&world, &[client]);
        assert_has(&said, NOT_OFF);
        assert_has(&said, &path.display().to_string());
        assert!(!said.contains(OFF), "{said}");
    }
}

#[test]
fn a_server_in_opencodes_other_file_is_named_as_unguarded() {
    let world = World::new();
    world.write(OPENCODE, "{}");
    world.write(
        OPENCODE_JSONC,
        r#"{"mcp": {"other": {"type": "local", "command": ["x"]}}}"#,
    );
    assert_has(
        world.ok(&["install", "opencode"]).stderr,
        "opencode.jsonc, UNGUARDED",
    );
}

#[test]
fn zed_gets_a_pattern_that_outranks_those_that_allow() {
    let world = World::new();
    let terminal = json!({"always_allow": [{"pattern": "^cargo"}]});
    world.write(
        ZED,
        json!({"agent": {"tool_permissions": {"tools": {"terminal": terminal}}}}).to_string(),
    );
    assert_has(disable(&world, &["zed"]), OFF);
    let tools = json_in(&world, ZED)["agent"]["tool_permissions"]["tools"].take();
    assert_eq!(tools["terminal"]["always_deny"], json!([{"pattern": ".*"}]));
}

#[test]
fn zeds_tools_cannot_be_switched_off_for_one_project() {
    let world = World::new();
    assert_has(disable(&world, &["zed", "--project"]), NOT_OFF);
    assert!(json_in(&world, ".zed/settings.json")["agent"].is_null() && !world.path(ZED).exists());
    disable(&world, &["zed"]);
    assert_has(disable(&world, &["zed", "--project"]), OFF);
}

#[test]
fn a_settings_file_that_is_no_object_causes_no_panic() {
    let world = World::new();
    world.write(OPENCODE, "{}");
    world.write(OPENCODE_JSONC, "[]");
    let output = world.run(&["install", "opencode", "--disable-own-tools"]);
    assert!(!output.stderr.contains("panicked"), "{output:?}");
    assert_has(output.stderr, "opencode.jsonc");
}
