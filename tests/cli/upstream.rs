//! Upstream servers: names, raw frames, failures, their jails, and chained instances.

use serde_json::{Value, json};

use crate::client::{Client, call, modern_meta, notification, request};
use crate::world::{OPEN, World, assert_has, binary, eventually, fixture, is_running};

pub fn entry(name: &str, more: &str) -> String {
    format!(
        "[[mcp.servers]]\nname = '{name}'\ncommand = '{}'\n{more}\n",
        fixture("server.sh").display()
    )
}

fn approved(more: &str) -> World {
    World::with(&entry("s", &format!("auto_approve = ['*']\n{more}")))
}

fn hidden_reason(world: &World, name: &str) -> String {
    let listing = world.run(&["mcp", "list", "--json"]).json();
    listing["hidden"]
        .as_array()
        .unwrap()
        .iter()
        .find(|hidden| hidden["name"] == name)
        .unwrap_or_else(|| panic!("{listing}"))["reason"]
        .to_string()
}

#[test]
fn unknown_fields_and_long_numbers_pass_unchanged_both_ways() {
    let world = approved("");
    let mut client = Client::start(&world);
    client.send(request(1, "tools/list", json!({})));
    assert_has(
        client.next_line(),
        r#"{"inputSchema":{"type":"object"},"x-extra":12345678901234567890,"name":"s__grow"}"#,
    );
    client.send("{\"jsonrpc\":\"2.0\",\"id\":2,\"method\":\"tools/call\",\"params\":{\"name\":\"s__echo\",\"x\":[1e400],\"arguments\":{\"n\":\r123456789012345678901},\"_meta\":{\"k\":1}}}");
    let reply = client.next_line();
    assert_has(&reply, r#""n":1.000000000000000000001"#);
    assert_has(
        &reply,
        r#""params":{"x":[1e400],"name":"echo","_meta":{"k":1},"arguments":{"n": 123456789012345678901}}"#,
    );
}

#[test]
fn each_side_settles_its_own_era() {
    let modern_call = request(
        1,
        "tools/call",
        json!({"name": "s__echo", "_meta": modern_meta(json!({}))}),
    );
    let reply = Client::start(&approved("")).ask(modern_call);
    assert_eq!(
        (
            &reply["result"]["resultType"],
            &reply["result"]["request"]["params"]["_meta"]
        ),
        (&json!("complete"), &Value::Null)
    );
    let answer = approved("env = { MODE = 'modern' }").call("s__echo", json!({}));
    assert_eq!(
        answer.0["request"]["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"],
        "2026-07-28"
    );
}

#[test]
fn exposed_names_are_valid_unique_and_routed_by_table() {
    let world = approved("env = { MODE = 'names' }\nprefix = ''");
    let mut client = Client::start(&world);
    let long = "x".repeat(55) + "_b610ccc2";
    assert_eq!(
        client.tool_names()[5..],
        [
            "a_b",
            "a_b_e5b6af1d",
            "inner__echo",
            "shell_9e44f156",
            &long
        ]
    );
    for (exposed, own) in [
        ("a_b", "a.b"),
        ("a_b_e5b6af1d", "a_b"),
        ("inner__echo", "inner__echo"),
        ("shell_9e44f156", "shell"),
    ] {
        assert_eq!(
            client.call(exposed, json!({})).0["request"]["params"]["name"],
            own
        );
    }
    let mut wrapped = Client::of(&mut world.command(&[
        "wrap",
        "--",
        "env",
        "MODE=names",
        fixture("server.sh").to_str().unwrap(),
    ]));
    assert_eq!(
        wrapped.tool_names()[..4],
        ["a.b", "a_b", "inner__echo", "shell"]
    );
}

#[test]
fn a_tool_asks_unless_it_is_approved_and_a_hidden_one_cannot_be_called() {
    let rules = "[[rules]]\ntool = 's__se*'\neffect = 'allow'\n[[rules]]\nname = 'never'\ntool = '*die'\neffect = 'deny'";
    let world = World::with(
        &(entry(
            "s",
            "tools = ['echo', 'run', 'seen', 'die']\nauto_approve = ['echo', 'die']",
        ) + rules),
    );
    world.call("s__echo", json!({})).ok();
    world.call("s__seen", json!({})).ok();
    assert_has(
        world.call("s__run", json!({"command": "true"})).error(),
        "add \"run\" to the `s` server's auto_approve",
    );
    assert_eq!(world.run(&["policy", "explain", "s__run"]).status, 3);
    assert_has(
        hidden_reason(&world, "s__hang"),
        "not in the `s` server's tools",
    );
    for hidden in ["s__hang", "s__die", "s__nothing"] {
        assert_eq!(world.call(hidden, json!({})).0["error"]["code"], -32602);
    }
    assert_has(
        world
            .run(&["mcp", "call", "--tools", "full", "s__die"])
            .stdout,
        "Rule: never",
    );
    assert_eq!(
        world
            .records("call")
            .iter()
            .filter(|record| record["decision"]["effect"] == "deny")
            .count(),
        5
    );
}

#[test]
fn flags_choose_servers_and_tools() {
    let world = World::with(&(entry("a", "") + &entry("b", "")));
    let servers = |flags: &[&str]| {
        let listing = world
            .run(&[&["mcp", "list", "--json"], flags].concat())
            .json();
        let mut servers: Vec<String> = listing["tools"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|tool| tool["server"].as_str().map(String::from))
            .collect();
        servers.dedup();
        servers
    };
    let given = fixture("server.sh").display().to_string();
    assert_eq!(servers(&["--mcp", "b"]), ["b"]);
    assert_eq!(servers(&["--no-mcp"]), [""; 0]);
    assert_eq!(servers(&["--exclude-tools", "a__*,shell"]), ["b"]);
    assert_eq!(
        servers(&[
            "--mcp-client",
            &given,
            "--mcp-client",
            &given,
            "--mcp-client",
            &format!("a={given}")
        ]),
        ["a", "b", "server", "server-2", "a-2"]
    );
    assert_has(
        world
            .run(&["mcp", "list", "--exclude-tools", "shel"])
            .stderr,
        "did you mean `shell`",
    );
    assert_eq!(world.run(&["mcp", "list", "--mcp", "c"]).status, 2);
}

#[test]
fn a_broken_server_fails_alone_and_says_why() {
    let missing = "[[mcp.servers]]\nname = 'missing'\ncommand = 'no-such-server-ghp_0123456789abcdefghijklmn'\n";
    let world = World::with(&format!(
        "{missing}{}{}",
        entry("loop", "env = { MODE = 'loop' }"),
        entry("s", "auto_approve = ['*']")
    ));
    assert_has(
        hidden_reason(&world, "missing__*"),
        "`no-such-server-[redacted]` was not found",
    );
    assert_has(hidden_reason(&world, "loop__*"), "repeats a page");
    assert_eq!(world.call("s__noisy", json!({})).ok(), "heard");
    world.write("agent.toml", entry("s", "[limits]\nserver_tools = 3"));
    assert_has(hidden_reason(&world, "s__*"), "server_tools");
}

#[test]
fn a_lost_or_oversized_reply_fails_its_call_once_and_the_server_comes_back() {
    let world = approved("timeout_secs = 5\n[limits]\nmessage_mb = 1");
    let mut client = Client::start(&world);
    assert_has(client.call("s__huge", json!({})).error(), "message_mb");
    let died = client.call("s__die", json!({}));
    assert_has(died.error(), "it exited with status 3\n  out of cheese");
    eventually(|| !client.call("s__echo", json!({})).failed());
    assert_eq!(world.records("launch").len(), 2);
    assert_has(
        client.call("s__hang", json!({})).error(),
        "no answer in 5 s",
    );
}

#[test]
fn progress_cancellation_and_list_changes_reach_the_right_party() {
    let world = approved("pin = false");
    let mut client = Client::start(&world);
    assert!(!client.tool_names().contains(&"s__late".into()));
    client.send(request(
        1,
        "tools/call",
        json!({"name": "s__progress", "_meta": {"progressToken": "mine"}}),
    ));
    assert_eq!(
        client.next()["params"],
        json!({"progress": 1, "progressToken": "mine"})
    );
    assert_eq!(client.next()["id"], 1);
    client.send(call("slow", "s__hang", json!({})));
    let hung_id = client.call("s__echo", json!({})).0["request"]["id"]
        .as_u64()
        .unwrap()
        - 1;
    client.send(notification("cancelled", json!({"requestId": "slow"})));
    eventually(|| client.call("s__seen", json!({})).0["seen"][0]["params"]["requestId"] == hung_id);
    client.call("s__grow", json!({})).ok();
    client.notified("tools/list_changed");
    assert!(client.tool_names().contains(&"s__late".into()));
}

#[test]
fn a_server_reads_its_arguments_and_its_own_grants_and_nothing_else() {
    let mut world = World::with(
        &(OPEN.to_owned()
            + &entry(
                "s",
                "auto_approve = ['*']\nargs = ['--data=../data']\nallowed_paths = ['../own']\nenv = { A = '${B}' }",
            )),
    );
    world
        .env
        .extend([("B".into(), "given".into()), ("C".into(), "kept".into())]);
    world.write("../data/x", "data\n");
    world.write("../own/x", "");
    let mut client = Client::start(&world);
    let mut run = |command: &str| {
        client
            .call("s__run", json!({"command": command}))
            .ok()
            .to_owned()
    };
    assert_eq!(run("cat ../data/x; echo $A $C > ../own/x"), "data ");
    assert_eq!(world.read("../own/x"), "given\n");
    for command in [
        "cat README.md",
        "touch ../data/y",
        "cat ../outside/secret.txt",
    ]
    .iter()
    {
        assert_has(run(command), "Permission denied");
    }
}

#[test]
fn no_server_or_grandchild_outlives_us_even_after_sigkill() {
    let world = approved("");
    let mut client = Client::start(&world);
    let marker = format!("602.{}", client.child.id());
    client
        .call(
            "s__run",
            json!({"command": format!("setsid sleep {marker} >/dev/null 2>&1 &")}),
        )
        .ok();
    eventually(|| is_running(&marker));
    client.child.kill().unwrap();
    eventually(|| !is_running(&marker));
}

#[test]
fn two_chained_instances_both_decide_and_log_a_call() {
    let mut world = World::with(OPEN);
    world.write("agent2.toml", "extends = 'inner.toml'");
    world.write("inner.toml", OPEN.replace("'*'", "'ls'"));
    world.env.push((
        "PATH".into(),
        format!("{}:/usr/bin:/bin", binary().parent().unwrap().display()),
    ));
    world.flags.extend([
        "--mcp-client".into(),
        "ravenclaws --mcp-server --config agent2.toml".into(),
    ]);
    assert_has(
        world
            .call("ravenclaws__shell", json!({"command": "ls"}))
            .ok(),
        "README.md",
    );
    let calls = world.records("call");
    assert_eq!(
        (
            &calls[0]["tool"],
            &calls[0]["jail"]["kind"],
            &calls[1]["tool"]
        ),
        (
            &json!("ravenclaws__shell"),
            &json!("chained"),
            &json!("shell")
        )
    );
    assert_ne!(calls[0]["run"], calls[1]["run"]);
    let result = world
        .records("result")
        .into_iter()
        .find(|result| result["call"] == calls[0]["seq"])
        .unwrap();
    assert_eq!(
        result["inner"],
        json!({"origin": world.records("start")[0]["origin"], "seq": calls[1]["seq"]})
    );
    assert_eq!(
        world
            .call("ravenclaws__shell", json!({"command": "cat README.md"}))
            .denied_by(),
        "allowed_shell_commands"
    );
    for (tool, path) in [
        ("write_file", "inner.toml"),
        ("ravenclaws__write_file", "agent.toml"),
    ] {
        assert_eq!(
            world
                .call(tool, json!({"path": path, "content": ""}))
                .denied_by(),
            "protected_files"
        );
    }
    let across = world.run(&["audit", "verify", "--chained"]);
    assert_has(&across.stdout, "the same in both logs: 3");
    assert_eq!(across.status, 0);

    let log = world.read("../state/audit.jsonl");
    world.write(
        "../state/audit.jsonl",
        log.replacen("\"tool\":\"shell\"", "\"tool\":\"shelf\"", 1),
    );
    let verified = world.run(&["audit", "verify"]);
    assert_eq!(verified.status, 1);
    assert_has(
        verified.stdout,
        &format!(
            "TAMPERED at line {} ",
            calls[1]["seq"].as_u64().unwrap() + 1
        ),
    );
}

#[test]
fn a_circle_of_chained_instances_ends() {
    let world = World::with(
        "[[mcp.servers]]\nname = 'me'\ncommand = 'ravenclaws'\nargs = ['--mcp-server', '-c', 'agent.toml']",
    );
    assert_has(world.run(&["mcp", "list"]).stderr, "go round in a circle");
}
