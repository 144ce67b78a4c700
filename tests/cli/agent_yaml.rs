//! `agent.yaml`, and the components that it can give a server's tools.

use serde_json::{Value, json};

use crate::client::call;
use crate::launchers::install;
use crate::model::{Model, calls, says};
use crate::puppet::{older_client, text};
use crate::world::{World, assert_has, fixture};

fn with_yaml(yaml: impl AsRef<[u8]>) -> World {
    let mut world = World::new();
    world.flags = vec![
        "-c".into(),
        world.write("agent.yaml", yaml).display().to_string(),
    ];
    world
}

#[test]
fn the_example_is_valid_however_it_was_saved() {
    let example = std::fs::read_to_string("examples/agent.yaml").unwrap();
    let servers = |yaml: &[u8]| {
        let world = with_yaml(yaml);
        assert_eq!(world.run(&["policy", "check"]).status, 0);
        world.run(&["mcp", "list", "--no-mcp"]);
        world.records("start").pop().unwrap()["policy"]["servers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| json!([it["name"], it["args"], it["tools"]]))
            .collect::<Vec<_>>()
    };
    let expected = servers(example.as_bytes());
    assert_eq!(expected.len(), 2);
    let utf16: Vec<u8> = format!("\u{feff}{example}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for saved in [
        format!("\u{feff}---\r\n{}", example.replace('\n', "\r\n")).into_bytes(),
        utf16,
    ] {
        assert_eq!(servers(&saved), expected);
    }
}

#[test]
fn only_the_usual_launchers_can_run_and_a_mistake_is_named() {
    let cases = [
        ("command: bash", "only the bare names"),
        ("command: /usr/bin/npx", "only the bare names"),
        ("command: npx -y a", "only the bare names"),
        ("command: '${A}'", "only the bare names"),
        ("command: npx, args: ['a; touch made']", "shell character"),
        ("command: uvx, args: ['$(id)']", "shell character"),
        ("command: docker, env: {PATH: .}", "sets PATH"),
        (
            "command: docker, env: {LD_PRELOAD: a.so}",
            "sets LD_PRELOAD",
        ),
        (
            "command: npx, tool_hooks: [{hook: command, event: tool_start, command: bash}]",
            "a `command` hook",
        ),
        (
            "command: npx, env: {A: '${file:../outside/secret.txt}'}",
            "any file of yours",
        ),
        (
            "command: npx, allowed_paths: [/]",
            "unknown key `allowed_paths`",
        ),
        ("comand: npx", "line 3: unknown key `comand`"),
        ("comand: npx", "did you mean `command`?"),
        ("command: npx, command: uvx", "duplicate"),
        ("args: []", "neither a `command` nor a `url`"),
    ];
    for (entry, why) in cases {
        let world = with_yaml(format!("name: a\nmcp_servers:\n  s: {{{entry}}}\n"));
        for command in [["policy", "check"], ["mcp", "list"]] {
            let done = world.run(&command);
            assert!(
                done.status == 2 && done.stderr.contains(why),
                "{entry}: {done:?}"
            );
        }
        assert!(!world.log().exists());
    }
}

#[test]
fn it_gives_the_agent_its_model_its_tools_and_its_servers_and_a_toml_file_adds_grants() {
    let yaml = "name: triage\ndescription: Sorts tickets\nversion: 1.0\ntools: [{name: read_file}, {name: browse}]\n\
                models:\n  big: {provider: anthropic}\n  example/small: {provider: openrouter, temperature: 0.5}\n\
                mcp_servers:\n  s: {command: docker, args: [run, image], env: {PORT: 8080}, tools: [echo]}\n";
    let mut world = with_yaml(yaml);
    install(
        &world,
        "docker",
        &std::fs::read_to_string(fixture("server.sh")).unwrap(),
    );
    let grants = "[toolchains]\nt = '../tools/bin'\n[[mcp.servers]]\nname = 's'\ntoolchain = 't'\nauto_approve = ['echo']";
    world.flags.extend([
        "-c".into(),
        world.write("grants.toml", grants).display().to_string(),
    ]);
    world.env.push(("OPENROUTER_API_KEY".into(), "k".into()));
    let model = Model::new([calls(&[("s__echo", json!({}))]), says("ok")]);
    let done = model.exec(&world, &[]);
    assert!(
        done.status == 0
            && done
                .stderr
                .contains("`tools` names `browse`, which is no tool"),
        "{done:?}"
    );
    assert_eq!(model.tools(), ["read_file", "s__echo", "read_skill"]);
    let first = &model.bodies()[0];
    assert_eq!(
        json!([first["model"], first["temperature"]]),
        json!(["example/small", 0.5])
    );
    assert_has(&first["messages"][0], "You are triage.\\n\\nSorts tickets");
    assert_has(&model.results()[0], "tools/call");
}

#[test]
fn a_component_is_filled_from_the_result_after_its_hooks() {
    let more = r#"tool_hooks = [{ hook = 'redact_pii' }]
        [mcp.servers.tool_ui_components.a]
        completed = { component = 'table', props = { rows = '{{result.rows}}', title = '{{ result.rows[0].n }} of {{arguments.q}}{{result.no}}' } }
        failed = { component = 'markdown', props = { text = '{{result.text}}' } }"#;
    let (_world, mut client, stage) = older_client(json!({}), more);
    let mut server = stage.older();
    let mut shown = |tool: &str, result: Value| {
        client.send(call(1, tool, json!({"q": "all"})));
        server.answer("tools/call", result);
        client.result().0["_meta"].clone()
    };
    let rows = json!({"rows": [{"n": 1, "by": "jo@example.com {{arguments.q}}"}]});
    let filled = json!({"component": "table", "props": {"rows": [{"n": 1, "by": "[redacted] {{arguments.q}}"}], "title": "1 of all"}});
    assert_eq!(
        shown(
            "s__a",
            json!({"content": [], "structuredContent": rows, "_meta": {"own": 1}})
        ),
        json!({"own": 1, "ravenclaws/component": filled})
    );
    assert_eq!(
        shown("s__a", text(&rows.to_string()))["ravenclaws/component"],
        filled
    );
    let failed = shown(
        "s__a",
        json!({"content": [{"type": "text", "text": "no"}], "isError": true}),
    );
    assert_eq!(
        failed["ravenclaws/component"]["props"],
        json!({"text": "no"})
    );
    assert!(shown("s__b", text("plain")).is_null());
}

#[test]
fn each_component_is_drawn_as_plain_text() {
    let issue = json!({"number": 7, "title": "Crash\u{1b}[2J\non start", "state": "open", "labels": [{"name": "bug"}, "p1"]});
    let cases = [
        (
            "table",
            "rows",
            json!([{"name": "日本", "n": 1}, {"name": "b", "more": true}]),
            "name  n  more\n────  ─  ────\n日本  1\nb        true\n",
        ),
        (
            "issue_list",
            "issues",
            json!([issue, {"number": 12, "title": "Slow"}]),
            "7   open  Crash\\u{1b}[2J on start  bug, p1\n12        Slow\n",
        ),
        ("issue_list", "issues", json!([]), "(none)\n"),
        (
            "key_value",
            "data",
            json!({"id": 1, "owner": {"login": "jo"}}),
            "id:     1\nowner:  jo\n",
        ),
        (
            "markdown",
            "text",
            json!("# Plan\n- **one**\u{202e}\n```\n# code\n```"),
            "Plan\n────\n• one\\u{202e}\n    # code\n",
        ),
    ];
    for (component, prop, value, expected) in cases {
        let shown = format!(
            "{{ component = '{component}', props = {{ {prop} = '{{{{arguments.value}}}}' }} }}"
        );
        let entry = format!(
            "command = '{}'\nauto_approve = ['*']\ntool_ui_components.echo.completed = {shown}",
            fixture("server.sh").display()
        );
        let world = World::with(&format!("[[mcp.servers]]\nname = 's'\n{entry}"));
        let arguments = json!({"value": value});
        assert_eq!(
            world
                .run(&["mcp", "call", "s__echo", &arguments.to_string()])
                .stdout,
            expected
        );
        let done = Model::new([calls(&[("s__echo", arguments)]), says("ok")]).exec(&world, &[]);
        assert_has(
            done.stderr,
            &expected
                .lines()
                .map(|line| format!("  {line}\n"))
                .collect::<String>(),
        );
    }
}
