//! `policy replay` reports only what a policy changes, and a rule's name changes nothing.

use serde_json::{Value, json};

use crate::client::{Client, request};
use crate::puppet::{Stage, text};
use crate::world::{OPEN, World, fixture};

const CHECK_NAMES: [&str; 8] = [
    "require_approval",
    "read",
    "state",
    "approvals",
    "tools",
    "auto_approve",
    "client",
    "data_flow",
];

fn read_skill(client: &mut Client, name: &str) -> Value {
    client.ask(request(
        1,
        "resources/read",
        json!({"uri": format!("ravenclaws://skills/{name}")}),
    ))
}

/// Each change, as its tool and the two effects.
fn changes(world: &World) -> Vec<String> {
    let replayed = world.ok(&["policy", "replay", "--json"]).json();
    let line = |change: &Value| {
        format!(
            "{} {} {}",
            change["tool"], change["was"], change["now"]["effect"]
        )
    };
    replayed["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| line(change).replace('"', ""))
        .collect()
}

/// Neither the policy as it is, nor one with an edit that is beside the point, changes a decision.
#[track_caller]
fn assert_replays_unchanged(world: &World) {
    assert_eq!(changes(world), [""; 0]);
    world.write(
        "agent.toml",
        world.read("agent.toml") + "\n[[rules]]\ntool = 'other__*'\neffect = 'deny'\n",
    );
    assert_eq!(changes(world), [""; 0]);
}

#[test]
fn a_deny_rule_keeps_a_skill_back_whatever_its_name() {
    for name in CHECK_NAMES {
        let rule = "tool = 'read_file'\neffect = 'deny'\nwhen = { path = { within = 'skills/b' } }";
        let world = World::with(&format!("{OPEN}[[rules]]\nname = '{name}'\n{rule}"));
        world.write("skills/a/SKILL.md", "text");
        world.write("skills/b/SKILL.md", "text");
        let mut client = Client::start(&world);
        assert!(read_skill(&mut client, "a")["error"].is_null());
        assert_eq!(
            read_skill(&mut client, "b")["error"]["data"]["ravenclaws/decision"]["rule"],
            name
        );
    }
}

#[test]
fn a_rule_is_replayed_whatever_its_name() {
    for name in CHECK_NAMES {
        let rule = "tool = 'read_file'\neffect = 'deny'\nwhen = { path = { glob = '*.md' } }";
        let world = World::with(&format!("{OPEN}[[rules]]\nname = '{name}'\n{rule}"));
        world
            .call("read_file", json!({"path": "README.md"}))
            .denied_by();
        assert_replays_unchanged(&world);
        world.write("agent.toml", OPEN);
        assert_eq!(changes(&world), ["read_file deny allow"], "{name}");
        assert_eq!(world.records("call")[0]["decision"]["source"], "rule");
    }
}

#[test]
fn skills_and_prompts_replay_as_they_were_decided() {
    let world = World::with(OPEN);
    world.write("skills/a/SKILL.md", "text");
    world.write("skills/a/.env", "text");
    let mut client = Client::start(&world);
    for name in ["a", "a/.env", "using-ravenclaws", "none"] {
        read_skill(&mut client, name);
    }
    let prompts = client.ask(request(1, "prompts/list", json!({})));
    client.ask(request(
        1,
        "prompts/get",
        json!({"name": prompts["result"]["prompts"][0]["name"]}),
    ));
    client.close();
    assert_replays_unchanged(&world);
    world.write("agent.toml", format!("{OPEN}denied_paths = ['skills']"));
    assert_eq!(changes(&world), ["resources/read allow deny"]);
}

#[test]
fn hidden_tools_replay_as_they_were_decided() {
    let world = World::with("[security]\nread_only_paths = ['.']");
    world.shell("echo hi");
    world.call("job", json!({"id": 1}));
    world.call("write_file", json!({"path": "new", "content": ""}));
    world.call("no_such_tool", json!({}));
    assert_replays_unchanged(&world);
    world.write("agent.toml", OPEN);
    assert_eq!(
        changes(&world),
        [
            "shell deny allow",
            "job deny allow",
            "write_file deny allow"
        ]
    );
}

#[test]
fn a_servers_annotations_prompts_resources_and_questions_replay_as_they_were_decided() {
    let stage = Stage::new();
    let rules = "[[rules]]\ntool = 's__*'\neffect = 'allow'\nannotations = { readOnlyHint = true }\n\
                 [[rules]]\ntool = 's__prompts/get'\neffect = 'allow'\nwhen = { name = { equals = 'p' } }";
    let world = World::with(&format!("{OPEN}{}", stage.entry("s", rules)));
    let mut client = Client::start(&world);
    client.initialize("2025-11-25", json!({}));
    client.send(crate::client::call(1, "s__a", json!({})));
    let mut server = stage.accept();
    server.greet(
        json!({"capabilities": {"tools": {}, "prompts": {}, "resources": {}, "completions": {}}}),
    );
    let tool = json!({"name": "a", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}});
    server.answer("tools/list", json!({"tools": [tool]}));
    let running = server.expect("tools/call");
    server.send(request("q", "elicitation/create", json!({"message": "?"})));
    assert!(server.next()["error"].is_object());
    server.reply(&running, text("done"));
    client.result().ok();

    client.send(request(2, "prompts/get", json!({"name": "s__p"})));
    server.answer("prompts/list", json!({"prompts": [{"name": "p"}]}));
    server.answer("prompts/get", json!({"messages": []}));
    client.result().ok();
    let secret = format!(
        "ravenclaws://servers/s/file://{}",
        world.path("../state/audit.jsonl").display()
    );
    client.ask(request(3, "resources/read", json!({"uri": secret})));
    let reference = json!({"type": "ref/resource", "uri": "ravenclaws://servers/s/a://{b}"});
    client.ask(request(
        4,
        "completion/complete",
        json!({"ref": reference, "argument": {"name": "b", "value": ""}}),
    ));
    client.close();
    assert_eq!(world.records("call").len(), 5);
    assert_replays_unchanged(&world);
}

#[test]
fn a_call_that_data_flow_asked_about_replays_unchanged_once_it_is_approved() {
    let world = World::with(&format!(
        "{OPEN}[data_flow]\noutside_tools = ['read_file']\nopen_tools = ['read_file']"
    ));
    let mut client = Client::with_forms(&world);
    client.call("read_file", json!({"path": "README.md"})).ok();
    client
        .call_answering(
            "read_file",
            json!({"path": "README.md"}),
            crate::client::yes("once"),
        )
        .1
        .ok();
    client.close();
    assert_replays_unchanged(&world);
}

#[test]
fn what_the_log_does_not_hold_is_not_taken_for_a_change_of_policy() {
    let server = format!(
        "name = 's'\ncommand = {:?}\nauto_approve = ['a.b']",
        fixture("server.sh")
    );
    let world = World::with(&format!(
        "{OPEN}[[mcp.servers]]\n{server}\nenv = {{ MODE = 'names' }}"
    ));
    world.link("link", "README.md");
    world.call("read_file", json!({"path": "link"})).ok();
    world.call("s__a_b", json!({}));
    std::fs::remove_file(world.path("link")).unwrap();
    world.link("link", ".env");
    assert_eq!(changes(&world), [""; 0]);
}

#[test]
fn two_rules_with_one_name_are_two_questions() {
    let rule = |tool| format!("[[rules]]\nname = 'same'\ntool = '{tool}'\neffect = 'ask'\n");
    let world = World::with(&format!(
        "{OPEN}{}{}",
        rule("read_file"),
        rule("write_file")
    ));
    let id = world
        .call("write_file", json!({"path": "README.md", "content": "new"}))
        .approval()
        .to_owned();
    assert!(
        !world
            .ok(&["approvals", "show", &id])
            .stdout
            .contains("hello")
    );
}
