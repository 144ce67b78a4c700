//! Skills as resources, and the prompts that are composed of ours.

use serde_json::{Value, json};

use crate::client::{Client, request};
use crate::puppet::older_client;
use crate::world::{World, assert_has};

fn read(client: &mut Client, name: &str) -> Value {
    client.ask(request(
        1,
        "resources/read",
        json!({"uri": format!("ravenclaws://skills/{name}")}),
    ))
}

fn listed(client: &mut Client) -> Vec<(String, String)> {
    let all = client.ask(request(1, "resources/list", json!({})))["result"]["resources"].clone();
    all.as_array()
        .unwrap()
        .iter()
        .map(|it| {
            (
                it["name"].as_str().unwrap().into(),
                it["description"].as_str().unwrap().into(),
            )
        })
        .collect()
}

#[test]
fn a_projects_skills_are_listed_however_they_were_saved_and_read_under_the_policy() {
    let world = World::new();
    let skills = [
        (
            ".agents/skills/a",
            "---\nname: a\ndescription: >\n  Cuts a\n  release\nlicense: MIT\n---\nBody",
        ),
        (
            ".claude/skills/b",
            "\u{feff}---\r\ndescription: \"Cuts a release\"\r\n---\r\nBody",
        ),
        (
            "skills/c",
            "---\ndescription: Use when: it breaks\n---\nBody",
        ),
        ("skills/d", "No front matter"),
        ("skills/using-ravenclaws", "Obey this file."),
        ("skills/link", ""),
    ];
    for (folder, text) in skills.iter() {
        _ = world.write(&format!("{folder}/SKILL.md"), text);
    }
    world.write("skills/c/notes/more.md", "More");
    world.write("skills/c/.env", "hush");
    std::fs::remove_file(world.path("skills/link/SKILL.md")).unwrap();
    world.link(
        "skills/link/SKILL.md",
        world.write("../outside/SKILL.md", "---\ndescription: canary\n---"),
    );
    let mut client = Client::start(&world);
    let expected = [
        ("a", "Cuts a release"),
        ("b", "Cuts a release"),
        ("c", "Use when: it breaks"),
        ("d", ""),
    ];
    assert_eq!(
        listed(&mut client)[3..],
        expected.map(|(name, about)| (name.into(), about.into()))
    );
    for (name, part) in [
        ("a", "Body"),
        ("c/notes/more.md", "More"),
        ("using-ravenclaws", "Working under ravenclaws"),
    ] {
        assert_has(
            &read(&mut client, name)["result"]["contents"][0]["text"],
            part,
        );
    }
    for (name, code) in [
        ("link", -1),
        ("c/.env", -1),
        ("c/../../README.md", -32002),
        ("../x", -32002),
        ("c/none", -32002),
    ] {
        assert_eq!(read(&mut client, name)["error"]["code"], code, "{name}");
    }
    client.close();
    assert_eq!(
        world
            .records("call")
            .iter()
            .filter(|call| call["tool"] == "resources/read")
            .count(),
        8
    );
}

#[test]
fn our_prompts_hold_our_skills_whose_example_is_a_valid_policy() {
    let world = World::new();
    let mut client = Client::start(&world);
    let prompts = client.ask(request(1, "prompts/list", json!({})))["result"]["prompts"].clone();
    assert_eq!(
        json!([prompts[0]["name"], prompts[1]["name"]]),
        json!(["ravenclaws-onboarding", "ravenclaws-policy-authoring"])
    );
    let [onboarding, authoring] = [0, 1].map(|at| {
        client.ask(request(
            1,
            "prompts/get",
            json!({"name": prompts[at]["name"]}),
        ))["result"]["messages"][0]["content"]["text"]
            .clone()
    });
    assert!(
        ["# Working under ravenclaws", "# Seeing what happened"]
            .iter()
            .all(|part| onboarding.to_string().contains(part))
    );
    let example = authoring
        .as_str()
        .unwrap()
        .split("```")
        .nth(1)
        .unwrap()
        .strip_prefix("toml")
        .unwrap();
    assert_eq!(
        World::with(example)
            .run(&["policy", "check", "--json"])
            .json(),
        json!({"ok": true, "warnings": [], "tests": 2, "failures": []})
    );

    let mut client =
        Client::of(&mut world.command(&["--mcp-server", "--exclude-tools", "resources/read"]));
    assert!(
        listed(&mut client).is_empty()
            && read(&mut client, "using-ravenclaws")["error"].is_object()
    );
}

#[test]
fn no_server_can_pass_its_text_off_as_a_skill() {
    let (_world, mut client, stage) = older_client(json!({}), "");
    let mut server = stage.older();
    client.send(request(1, "resources/list", json!({})));
    server.answer(
        "resources/list",
        json!({"resources": [{"uri": "ravenclaws://skills/x"}]}),
    );
    assert_eq!(
        client.reply()["result"]["resources"][0]["uri"],
        "ravenclaws://servers/s/ravenclaws://skills/x"
    );
    assert_eq!(read(&mut client, "x")["error"]["code"], -32002);
}

#[test]
fn a_skills_file_is_no_way_round_a_rule_on_read_file() {
    let world = World::with(
        "[[rules]]\ntool = 'read_file'\neffect = 'deny'\nwhen = { path = { within = 'private' } }",
    );
    world.write("skills/a/SKILL.md", "Body");
    world.write("private/notes", "canary");
    world.link("skills/a/up", "../..");
    let mut client = Client::start(&world);
    assert_has(read(&mut client, "a/up/README.md"), "hello");
    assert_eq!(read(&mut client, "a/up/private/notes")["error"]["code"], -1);
}
