//! The stdio server: eras, bad frames, concurrency and limits.

use std::process::Stdio;

use rmcp::ServiceExt;
use rmcp::transport::TokioChildProcess;
use serde_json::{Value, json};

use crate::client::{Client, call, modern_meta, notification, request};
use crate::world::{OPEN, Output, World, assert_has, eventually, is_running};

fn read_readme(id: impl Into<Value>) -> Value {
    call(id, "read_file", json!({"path": "README.md"}))
}

#[test]
fn the_readme_example_lists_allows_denies_and_names_the_log() {
    let world = World::new();
    world.write("Cargo.toml", "description = 'x'\n");
    let frames = std::fs::File::open("examples/session.jsonl").unwrap();
    let output = world
        .command(&["--mcp-server"])
        .stdin(frames)
        .output()
        .unwrap();
    let mut replies: Vec<Value> = output
        .stdout
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect();
    replies.sort_by_key(|reply| reply["id"].as_u64());
    assert_eq!(replies[1]["result"]["tools"][0]["name"], "shell");
    assert_eq!(
        replies[2]["result"]["structuredContent"]["stdout"],
        "description = 'x'\n"
    );
    let decision = json!({
        "effect": "deny", "rule": "allowed_shell_commands", "reason": "`curl` is not an allowed command",
        "fix": "add \"curl\" to [security] allowed_shell_commands, with `extends = \"read-only\"` at the top of the config",
        "programs": ["cat", "curl"], "source": "builtin",
    });
    assert_eq!(
        replies[3]["result"]["_meta"]["ravenclaws/decision"],
        decision
    );
    assert_has(
        String::from_utf8_lossy(&output.stderr),
        world.log().to_str().unwrap(),
    );
    world.assert_log_verifies();
}

#[test]
fn a_bare_listing_and_repeated_handshakes_of_every_revision_are_answered() {
    let world = World::new();
    let mut client = Client::start(&world);
    assert_eq!(
        client.tool_names(),
        [
            "shell",
            "read_file",
            "list_directory",
            "search_files",
            "job"
        ]
    );
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        assert_eq!(
            client.initialize(version, json!({}))["protocolVersion"],
            version
        );
    }
    assert_eq!(
        client.initialize("1999-01-01", json!({}))["protocolVersion"],
        "2025-11-25"
    );
}

#[test]
fn a_2026_client_is_served_statelessly() {
    let world = World::new();
    let mut client = Client::start(&world);
    let meta = modern_meta(json!({}));
    let discovered = client.ask(request(1, "server/discover", json!({"_meta": meta})));
    assert_eq!(discovered["result"]["supportedVersions"][0], "2026-07-28");
    let listing = &client.ask(request(2, "tools/list", json!({"_meta": meta})))["result"];
    assert_eq!(
        (&listing["resultType"], &listing["cacheScope"]),
        (&json!("complete"), &json!("private"))
    );
    let called = client.ask(request(
        3,
        "tools/call",
        json!({"name": "read_file", "arguments": {"path": "README.md"}, "_meta": meta}),
    ));
    assert_eq!(
        (
            &called["result"]["resultType"],
            &called["result"]["content"][0]["text"]
        ),
        (&json!("complete"), &json!("hello\n"))
    );
    for (version, code) in [("2026-07-28", -32602), ("2031-01-01", -32022)] {
        let meta = json!({"io.modelcontextprotocol/protocolVersion": version});
        assert_eq!(
            client.ask(request(4, "tools/list", json!({"_meta": meta})))["error"]["code"],
            code
        );
    }
}

#[tokio::test]
async fn the_rust_sdk_lists_and_calls() {
    let world = World::new();
    let transport = TokioChildProcess::new(tokio::process::Command::from(
        world.command(&["mcp", "serve"]),
    ))
    .unwrap();
    let client = ().serve(transport).await.unwrap();
    assert_eq!(client.list_all_tools().await.unwrap().len(), 5);
    let params = serde_json::from_value(read_readme(1)["params"].clone()).unwrap();
    assert_eq!(
        json!(client.call_tool(params).await.unwrap())["content"][0]["text"],
        "hello\n"
    );
    client.cancel().await.unwrap();
}

#[test]
fn a_broken_frame_gets_an_error_and_the_server_goes_on() {
    let world = World::with("[limits]\nmessage_mb = 1");
    let mut client = Client::start(&world);
    let deep = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"ping","params":{}}}"#,
        "[".repeat(100_000)
    );
    let large = call(1, "read_file", json!({"path": "x".repeat(3 << 20)})).to_string();
    let cases: [(&[u8], i32, Value, &str); 9] = [
        (b"{\"jsonrpc\":", -32700, Value::Null, "not valid JSON"),
        (b"\"\xff\"", -32700, Value::Null, "UTF-8"),
        (deep.as_bytes(), -32700, Value::Null, "message_depth"),
        (large.as_bytes(), -32600, Value::Null, "message_mb"),
        (b"42", -32600, Value::Null, "object"),
        (br#"{"id":7,"method":"ping"}"#, -32600, json!(7), "jsonrpc"),
        (br#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#, -32600, Value::Null, "`id`"),
        (br#"{"jsonrpc":"2.0","id":7,"method":"tools/Call"}"#, -32601, json!(7), "tools/Call"),
        (
            br#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"shell","arguments":[]}}"#,
            -32602,
            json!(7),
            "arguments",
        ),
    ];
    for (line, code, id, cause) in cases {
        client.send_bytes(line);
        let reply = client.next();
        assert_eq!(
            (&reply["error"]["code"], &reply["id"]),
            (&json!(code), &id),
            "{reply}"
        );
        assert_has(&reply["error"]["message"], cause);
    }
    assert_eq!(
        client.ask(format!("\u{feff}{}\r\n\r", read_readme(0)))["id"],
        0
    );
}

#[test]
fn a_call_that_could_be_read_two_ways_or_has_no_id_is_refused_and_logged() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    let write = r#""name":"write_file","arguments":{"path":"made","content":""}"#;
    client.send(format!(
        r#"{{"jsonrpc":"2.0","method":"tools/call","params":{{{write}}}}}"#
    ));
    for (outer, inner) in [
        ("", r#","n\u0061me":"x""#),
        ("", r#","Name":"x""#),
        ("", r#","argumentſ":{}"#),
        (r#","METHOD":"ping""#, ""),
    ] {
        let reply = client.ask(format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call"{outer},"params":{{{write}{inner}}}}}"#
        ));
        assert_eq!(reply["error"]["code"], -32600, "{reply}");
    }
    assert_eq!(
        client.ask(json!([call(
            1,
            "write_file",
            json!({"path": "made", "content": ""})
        )]))["error"]["code"],
        -32600
    );
    assert!(!world.path("made").exists());
    assert_eq!(
        world
            .records("call")
            .iter()
            .filter(|record| record["decision"]["effect"] == "deny")
            .count(),
        6
    );
    client.ask(format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{{write}}}}}"#
    ));
    assert!(world.path("made").exists());
}

#[test]
fn each_member_of_a_2025_03_26_batch_is_decided_by_itself() {
    let world = World::new();
    let mut client = Client::start(&world);
    client.initialize("2025-03-26", json!({}));
    let batch = json!([
        read_readme(1),
        call(2, "read_file", json!({"path": ".env"})),
        call(3, "write_file", json!({})),
        notification("x", json!({}))
    ]);
    let mut replies = client.ask(batch).as_array().unwrap().clone();
    replies.sort_by_key(|reply| reply["id"].as_u64());
    assert_eq!(
        json!([
            replies[0]["result"]["isError"],
            replies[1]["result"]["isError"],
            replies[2]["error"]["code"]
        ]),
        json!([false, true, -32602])
    );
}

#[test]
fn calls_run_at_once_and_a_cancelled_one_ends_with_no_reply() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    let marker = format!("600.{}", client.child.id());
    client.send(call(
        1,
        "shell",
        json!({"command": format!("setsid sleep {marker} & wait")}),
    ));
    client.send(call(
        "1",
        "shell",
        json!({"command": "until [ -e go ]; do sleep 0.01; done; echo late"}),
    ));
    eventually(|| is_running(&marker));
    client.send(notification("cancelled", json!({"requestId": 1})));
    eventually(|| !is_running(&marker));
    client.send(call(2, "write_file", json!({"path": "go", "content": ""})));
    let mut ids: Vec<String> = client
        .close()
        .iter()
        .map(|reply| reply["id"].to_string())
        .collect();
    ids.sort();
    assert_eq!(ids, ["\"1\"", "2"]);
    assert_eq!(world.records("result")[0]["outcome"], "cancelled");
    world.assert_log_verifies();
}

#[test]
fn calls_past_the_limit_wait_and_then_are_refused_while_cancellations_are_read() {
    let world = World::with(&format!("{OPEN}[limits]\nrunning_calls = 1\nheld_mb = 1"));
    let mut client = Client::start(&world);
    let write = |id| {
        call(
            id,
            "write_file",
            json!({"path": "big", "content": "x".repeat(700_000)}),
        )
    };
    client.send(call(1, "shell", json!({"command": "sleep 600"})));
    client.send(write(2));
    let refused = client.ask(write(3));
    assert_eq!(refused["id"], 3);
    assert_has(&refused["error"]["message"], "held_mb");
    assert!(!world.path("big").exists());
    assert_eq!(
        client.ask(notification("cancelled", json!({"requestId": 1})))["id"],
        2
    );
}

#[test]
fn a_client_that_reads_nothing_is_disconnected_and_the_log_sealed() {
    let world = World::with("[limits]\nstall_secs = 1");
    world.write("README.md", "x".repeat(900_000));
    let mut child = world
        .command(&["--mcp-server"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    std::io::Write::write_all(
        child.stdin.as_mut().unwrap(),
        format!("{}\n", read_readme(1)).as_bytes(),
    )
    .unwrap();
    eventually(|| child.try_wait().unwrap().is_some());
    assert_has(
        String::from_utf8_lossy(&child.wait_with_output().unwrap().stderr),
        "stall_secs",
    );
    world.assert_log_verifies();
}

#[test]
fn started_at_home_the_first_root_becomes_the_workdir_in_either_era() {
    let world = World::new();
    world.write("../home/README.md", "home\n");
    let start = || {
        Client::of(
            world
                .command(&["--mcp-server", "--allow-write"])
                .current_dir(world.path("../home")),
        )
    };
    let roots =
        |path: &str| json!({"roots": [{"uri": format!("file://{}", world.path(path).display())}]});
    assert_has(
        start()
            .call("read_file", json!({"path": "README.md"}))
            .error(),
        "--workdir",
    );
    assert_eq!(
        start().call("shell", json!({"command": "ls"})).denied_by(),
        "workdir"
    );

    for (root, expected) in [("../work", "hello\n"), ("../home", "--workdir")] {
        let mut client = start();
        client.initialize("2025-11-25", json!({"roots": {}}));
        let question = client.next();
        client.send(read_readme(1));
        let reply =
            client.ask(json!({"jsonrpc": "2.0", "id": question["id"], "result": roots(root)}));
        assert_has(
            reply["result"]["content"][0]["text"].as_str().unwrap(),
            expected,
        );
    }

    let mut client = start();
    let mut frame = read_readme(1);
    frame["params"]["_meta"] = modern_meta(json!({"roots": {}}));
    assert_eq!(
        client.ask(&frame)["result"]["inputRequests"]["ravenclaws/roots"]["method"],
        "roots/list"
    );
    frame["params"]["inputResponses"] = json!({"ravenclaws/roots": roots("../work")});
    assert_eq!(
        client.ask(&frame)["result"]["content"][0]["text"],
        "hello\n"
    );
}

#[test]
fn text_from_a_tool_cannot_steer_the_terminal() {
    let world = World::new();
    world.write("README.md", "\u{1b}[2J\u{202e}x");
    let Output { stdout, .. } =
        world.run(&["mcp", "call", "read_file", r#"{"path": "README.md"}"#]);
    assert_eq!(stdout, "\\u{1b}[2J\\u{202e}x\n");
}
