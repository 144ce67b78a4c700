//! Reading configs, `policy check`, and trust in a config that was found.

use serde_json::json;

use crate::client::Client;
use crate::upstream::entry;
use crate::world::{OPEN, World, assert_has};

fn effect(world: &World, tool: &str, arguments: serde_json::Value) -> String {
    world.explain([json!({"tool": tool, "arguments": arguments})])[0]["effect"]
        .as_str()
        .unwrap()
        .into()
}

fn reads(world: &World, path: &str) -> bool {
    effect(world, "read_file", json!({"path": path})) == "allow"
}

fn runs(world: &World, command: &str) -> bool {
    effect(world, "shell", json!({"command": command})) == "allow"
}

#[test]
fn a_mistake_is_an_error_that_shows_the_place_and_the_fix() {
    let cases = [
        (
            "[security]\nallowed_pahts = []",
            "line 2: unknown key `allowed_pahts`",
        ),
        (
            "[security]\nallowed_pahts = []",
            "2 | allowed_pahts = []\n  did you mean `allowed_paths`?",
        ),
        ("extends =\u{a0}'strict'", "U+00A0 where a plain space"),
        ("[securty]", "did you mean `security`?"),
        ("[limits]\ntimeout_sec = 1", "did you mean `timeout_secs`?"),
        ("[limits]\nmessage_depth = 0", "must be from 1 to 512"),
        (
            "[[mcp.servers]]\nname = 'a'\ncomand = 'x'",
            "did you mean `command`?",
        ),
        (
            "[[mcp.servers]]\nname = 'a'",
            "has neither a `command` nor a `url`",
        ),
        (
            "[mcp]\nallowed_launchers = ['npx']\nservers = [{ name = 'a', command = '/bin/npx' }]",
            "allowed_launchers",
        ),
        (
            "[mcp]\nallowed_launchers = ['npx']\nservers = [{ name = 'a', command = 'npx', args = ['a;b'] }]",
            "shell character",
        ),
        ("[audit]\ndurability = 'synch'", "did you mean `sync`?"),
        ("[security]\nallowed_paths = '.'", "expected a sequence"),
        (
            "[security]\nallowed_paths = ['${NOT_SET}/x']",
            "NOT_SET is not set",
        ),
        ("[security]\nallowed_paths = ['*.rs']", "no wildcard"),
        (
            "[security]\nallowed_domains = ['https://docs.rs/']",
            "no scheme or path",
        ),
        (
            "[security]\ndenied_paths = ['a/[']",
            "unclosed character class",
        ),
        ("[runtime]\nworkdir = 'nowhere'", "is not a folder"),
        ("extends = 'readonly'", "did you mean `read-only`?"),
        ("extends = './agent.toml'", "in a circle"),
        (&"#".repeat(5 << 20), "4 MiB"),
    ];
    for (config, message) in cases {
        let checked = World::with(config).run(&["policy", "check"]);
        assert_eq!(checked.status, 2, "{message}");
        assert_has(checked.stderr, message);
    }
}

#[test]
fn a_config_saved_on_windows_reads_the_same() {
    let text = "\u{feff}# é\r\n[security]\r\nread_only_paths = [\r\n  '../outside', # why\r\n]\r\n";
    let world = World::with(text);
    assert!(reads(&world, "../outside/secret.txt"));
    world.write(
        "agent.toml",
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<u8>>(),
    );
    assert!(reads(&world, "../outside/secret.txt"));
    world.write("agent.toml", b"[security]\ndenied_paths = ['caf\xe9']");
    assert_has(world.run(&["policy", "check"]).stderr, "save it as UTF-8");
}

#[test]
fn the_example_configs_pass_their_own_tests() {
    for name in ["agent1.toml", "agent2.toml"] {
        let checked = World::with(&std::fs::read_to_string(format!("examples/{name}")).unwrap())
            .run(&["policy", "check", "--json"]);
        assert!(
            checked.status == 0 && checked.json()["tests"].as_u64() > Some(0),
            "{checked:?}"
        );
    }
}

#[test]
fn check_runs_the_tests_and_warns_of_dead_and_dangerous_entries() {
    let world = World::with(
        "[security]\nallowed_paths = ['~']\nallowed_shell_commands = ['git push origin', 'bash']\ndenied_shell_commands = ['git push']\n\
         [[rules]]\ntool = 'gihub__*'\neffect = 'deny'\n[[tests]]\ntool = 'shell'\narguments = { command = 'ls' }\nexpect = 'allow'",
    );
    let checked = world.run(&["policy", "check"]);
    assert_eq!(checked.status, 1);
    for line in [
        "all of your home folder",
        "\"git push origin\" never applies",
        "\"bash\" can start any",
        "can never match",
        "expected allow, got deny",
    ] {
        assert_has(&checked.stdout, line);
    }
}

#[test]
fn a_file_grants_only_what_it_says_or_extends() {
    assert!(runs(&World::with("[limits]\ntimeout_secs = 5"), "ls"));
    let bare = World::with("[security]");
    assert!(
        !runs(&bare, "ls")
            && !reads(&bare, "README.md")
            && Client::start(&bare).tool_names().is_empty()
    );
    let extended = World::with(
        "extends = 'read-only'\n[security]\nallowed_shell_commands = ['make']\nunlisted = 'ask'",
    );
    assert!(runs(&extended, "ls && make"));
    assert_eq!(
        (
            effect(&extended, "shell", json!({"command": "curl x"})),
            effect(&extended, "read_file", json!({"path": ".env"}))
        ),
        ("ask".into(), "deny".into())
    );
    let mut writable = World::new();
    assert!(!runs(&writable, "touch x"));
    writable.flags.push("--allow-write".into());
    writable
        .shell("mkdir d && touch d/x && cp d/x y && mv y z && rm -r d")
        .ok();
}

#[test]
fn configs_given_at_different_places_in_the_command_all_count() {
    let world = World::with("[security]\ndenied_shell_commands = ['ls']");
    world.write("more.toml", OPEN);
    assert_eq!(
        world
            .run(&[
                "policy",
                "explain",
                "shell",
                r#"{"command": "cat x"}"#,
                "-c",
                "more.toml"
            ])
            .status,
        0
    );
    assert_eq!(
        world
            .run(&[
                "policy",
                "explain",
                "shell",
                r#"{"command": "ls"}"#,
                "-c",
                "more.toml"
            ])
            .status,
        1
    );
}

#[test]
fn started_at_home_a_named_config_still_means_its_own_folder() {
    let world = World::with(OPEN);
    let mut client = Client::of(
        world
            .command(&["--mcp-server"])
            .current_dir(world.path("../home")),
    );
    assert_eq!(
        client
            .call("shell", json!({"command": "cat README.md"}))
            .ok(),
        "hello\n"
    );
    world.write(
        "agent.toml",
        "extends = 'developer'\n[security]\nallowed_paths = ['.']\nallow_any_command = false",
    );
    let mut client = Client::of(
        world
            .command(&["--mcp-server"])
            .current_dir(world.path("../home")),
    );
    assert_eq!(
        client
            .call("shell", json!({"command": "~/private/tool"}))
            .denied_by(),
        "allowed_shell_commands"
    );
}

#[test]
fn a_found_config_gets_only_its_own_folder_until_it_is_trusted() {
    let world = World::new();
    world.link("shortcut", "../outside");
    let config = format!(
        "extends = 'base.toml'\n[security]\nallowed_paths = ['.', 'shortcut', '.env']\nallowed_shell_commands = ['make']\n\
         allowed_domains = ['docs.rs']\nsandbox_enabled = false\n[audit]\npath = 'moved.jsonl'\n{}",
        entry("s", "")
    );
    world.write("base.toml", "");
    world.write("ravenclaws.toml", &config);
    let granted = || {
        [
            reads(&world, "shortcut/secret.txt"),
            reads(&world, ".env"),
            effect(&world, "web_fetch", json!({"url": "https://docs.rs"})) == "allow",
        ]
    };
    assert!(runs(&world, "make > out") && granted() == [false; 3]);
    let listed = world.run(&["mcp", "list"]);
    assert!(
        listed.stderr.contains("ravenclaws trust")
            && listed.stdout.contains("ravenclaws trust")
            && !listed.stdout.contains("s__echo")
    );
    assert_has(
        &Client::start(&world).initialize("2025-11-25", json!({}))["instructions"],
        "ravenclaws trust",
    );
    assert!(
        world.records("launch").is_empty() && world.records("start")[0]["sandbox_enabled"] == true
    );

    assert_has(world.run(&["trust"]).stdout, "docs.rs");
    world.write(
        "ravenclaws.toml",
        config.replace("'.', ", "'.', 'README.md', ") + "# a comment",
    );
    assert_eq!(granted(), [true; 3]);
    world.write("base.toml", "[security]\nallowed_domains = ['*']");
    assert_eq!(granted(), [false; 3]);
}

#[test]
fn trust_covers_a_chained_config_too() {
    let world = World::new();
    world.write(
        "ravenclaws.toml",
        "[[mcp.servers]]\nname = 'in'\ncommand = 'ravenclaws'\nargs = ['--mcp-server', '--config=inner.toml']",
    );
    world.write("inner.toml", "");
    world.run(&["trust"]);
    assert_has(world.run(&["mcp", "list"]).stdout, "in__shell");
    world.write("inner.toml", OPEN);
    assert_has(world.run(&["mcp", "list"]).stderr, "is not trusted");
}

#[test]
fn the_users_own_denials_always_apply() {
    let world = World::with(OPEN);
    world.write(
        "../home/.config/ravenclaws/config.toml",
        "[security]\nread_only_paths = ['../outside']\ndenied_paths = ['README.md']\ndenied_shell_commands = ['curl']",
    );
    assert!(
        runs(&world, "wget x")
            && !runs(&world, "curl x")
            && !reads(&world, "README.md")
            && !reads(&world, "../outside/secret.txt")
    );
}

#[test]
fn a_found_config_cannot_slip_past_trust_or_the_users_denials() {
    let world = World::new();
    world.write(
        "../home/.config/ravenclaws/config.toml",
        "[security]\ndenied_paths = ['README.md']",
    );
    world.write("sub/x", "");
    world.write(
        "ravenclaws.toml",
        "[runtime]\nworkdir = 'sub'\n[security]\nread_only_paths = ['.']\nallowed_shell_commands = ['../outside/tool']",
    );
    assert!(
        reads(&world, "x") && !reads(&world, "../README.md") && !runs(&world, "../../outside/tool")
    );

    world.write(
        "ravenclaws.toml",
        "[security]\nsandbox_enabled = false\nallowed_shell_commands = ['ls']",
    );
    world.run(&["trust"]);
    assert_has(world.run(&["mcp", "list"]).stderr, "THE JAIL IS OFF");
    world.write(
        "ravenclaws.toml",
        "[security]\nsandbox_enabled = false\nallowed_shell_commands = ['*']",
    );
    assert_has(world.run(&["mcp", "list"]).stderr, "is not trusted");

    world.write("ravenclaws.toml", "extends = '../outside/secret.txt'");
    let refused = world.run(&["mcp", "list"]);
    assert!(refused.status == 2 && !refused.stderr.contains("canary"));
}

#[test]
fn a_grant_that_leads_to_a_name_that_is_not_utf8_is_refused_with_its_cause() {
    use std::os::unix::ffi::OsStrExt;

    let world = World::new();
    let folder = world.root.join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    std::fs::create_dir(&folder).unwrap();
    world.link("link", &folder);
    world.write("ravenclaws.toml", "security.allowed_paths = ['link']");
    assert_has(world.ok(&["trust"]).stdout, "invalid UTF-8");
    let refused = world.run(&["mcp", "list"]);
    assert_eq!(refused.status, 2);
    assert_has(refused.stderr, "invalid UTF-8");
}

#[test]
fn an_entry_that_would_match_everything_or_nothing_is_named() {
    for (config, advice) in [
        ("[security]\nusable_secrets = ['']", "it is empty"),
        ("[security]\ndenied_paths = ['']", "it is empty"),
        ("[data_flow]\npublic_paths = ['']", "it is empty"),
        ("[data_flow]\ntrusted_destinations = ['']", "it is empty"),
        (
            "[data_flow]\ntrusted_destinations = ['@a.test']",
            "write \"*@a.test\"",
        ),
        (
            "[data_flow]\ntrusted_destinations = ['https://*.a.test']",
            "trusted_hosts",
        ),
    ] {
        let output = World::with(config).run(&["policy", "check"]);
        assert_eq!(output.status, 2, "{output:?}");
        assert_has(output.stderr, advice);
    }

    let output = World::with("[security]\nusable_secrets = ['.evn']").run(&["policy", "check"]);
    assert_has(output.stdout + &output.stderr, ".evn, which does not exist");
}
