//! `tool_hooks`, on built-in and upstream tools.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::client::{Client, call, request, response};
use crate::puppet::{everything, older_client, text};
use crate::world::{OPEN, World, assert_has, eventually};

const MAIL: &str = "jo@example.com";
const TOKEN: &str = "ghp_0123456789abcdefghijABCDEFGHIJ012345";

fn hooked(hooks: &str) -> World {
    World::with(&format!("tool_hooks = [{hooks}]\n{OPEN}"))
}

/// With a script as the hook on `event`.
fn scripted(event: &str, script: &str, more: &str) -> World {
    let world = hooked(&format!(
        "{{ hook = 'command', event = '{event}', command = 'bash', args = ['hook.sh'] {more} }}"
    ));
    world.write("hook.sh", script);
    world
}

fn readme() -> Value {
    json!({"path": "README.md"})
}

#[test]
fn redaction_covers_every_part_of_a_servers_reply_and_only_its_targets() {
    let hooks = "tool_hooks = [{ hook = 'redact_pii', event = 'tool_result', targets = ['a', 'resources/read'] }, { hook = 'redact_secrets' }]";
    let (world, mut client, stage) = older_client(json!({}), hooks);
    let mut server = stage.older();
    let picture = STANDARD.encode(
        [
            [0xff; 600].as_slice(),
            &STANDARD.decode("AKIA0123456789ABCDEF").unwrap(),
        ]
        .concat(),
    );
    let result = |mail: &str, token: &str, card: Value, password: Value| {
        json!({
            "content": [
                {"type": "text", "text": format!("{mail} has {token}")},
                {"type": "resource", "resource": {"uri": format!("mailto:{mail}"), "text": mail}},
                {"type": "resource", "resource": {"uri": "a://b", "blob": STANDARD.encode(format!("{mail}\n"))}},
                {"type": "image", "data": picture},
            ],
            "structuredContent": {mail: [{"card": card, "password": password, "n": 12345678901234567890u64}]},
        })
    };
    client.send(request(
        1,
        "tools/call",
        json!({"name": "s__a", "_meta": {"progressToken": 1}}),
    ));
    let running = server.expect("tools/call");
    server.notify(
        "progress",
        json!({"progressToken": running["params"]["_meta"]["progressToken"], "progress": 1, "message": MAIL}),
    );
    assert_eq!(client.notified("progress")["message"], "[redacted]");
    server.notify("message", json!({"level": "error", "data": MAIL}));
    assert_eq!(client.notified("message")["data"], "[redacted]");
    let reply = response(
        &running,
        result(MAIL, TOKEN, json!(4111111111111111u64), json!(1234)),
    )
    .to_string();
    server.send(reply.replace("jo@", "jo\\u0040"));
    assert_eq!(
        client.result().0,
        result(
            "[redacted]",
            "[redacted]",
            json!("[redacted]"),
            json!("[redacted]")
        )
    );

    client.send(call(1, "s__a", json!({})));
    let id = server.expect("tools/call")["id"].clone();
    server.send(
        json!({"jsonrpc": "2.0", "id": id, "error": {"code": 1, "message": MAIL, "data": [TOKEN]}}),
    );
    assert_eq!(
        client.reply()["error"],
        json!({"code": 1, "message": "[redacted]", "data": ["[redacted]"]})
    );
    client.send(request(1, "resources/read", json!({"uri": "a://b"})));
    server.answer(
        "resources/read",
        json!({"contents": [{"uri": "a://b", "text": MAIL}]}),
    );
    assert_eq!(
        client.reply()["result"]["contents"][0]["text"],
        "[redacted]"
    );
    client.send(call(1, "s__b", json!({})));
    server.answer("tools/call", text(&format!("{MAIL} {TOKEN}")));
    assert_eq!(client.result().ok(), format!("{MAIL} [redacted]"));
    client.close();
    assert_eq!(world.records("hook").len(), 6);
}

#[test]
fn redaction_follows_a_command_into_the_background_and_can_apply_to_arguments() {
    let world = hooked(
        "{ hook = 'redact_pii', targets = ['shell'] }, { hook = 'redact_secrets', event = 'tool_start' }",
    );
    world.write("people", MAIL);
    assert_eq!(world.shell("cat people; false").stdout(), "[redacted]");
    assert_eq!(
        world.call("read_file", json!({"path": "people"})).ok(),
        MAIL
    );
    let mut client = Client::start(&world);
    let job = client.call(
        "shell",
        json!({"command": "until test -e go; do sleep 0.1; done; cat people", "background": true}),
    );
    world.write("go", "");
    eventually(|| {
        client
            .call("job", json!({"id": job.0["structuredContent"]["job"]}))
            .stdout()
            == "[redacted]"
    });
    client
        .call("write_file", json!({"path": "out", "content": TOKEN}))
        .ok();
    assert_eq!(world.read("out"), "[redacted]");
}

#[test]
fn a_task_cannot_carry_a_result_past_a_hook() {
    let (_world, mut client, stage) =
        older_client(json!({}), "tool_hooks = [{ hook = 'redact_pii' }]");
    let mut server = stage.accept();
    server.greet(json!({"capabilities": everything()}));
    let tool = json!({"name": "a", "inputSchema": {}, "outputSchema": {}, "execution": {"taskSupport": "required"}});
    server.answer("tools/list", json!({"tools": [tool]}));
    let listed = client.ask(request(1, "tools/list", json!({})));
    assert_eq!(
        listed["result"]["tools"].as_array().unwrap().last(),
        Some(&json!({"inputSchema": {}, "name": "s__a"}))
    );
    client.send(request(
        1,
        "tools/call",
        json!({"name": "s__a", "task": {}}),
    ));
    server.answer(
        "tools/call",
        json!({"task": {"taskId": "t", "status": "working"}}),
    );
    server.answer("tasks/result", text(MAIL));
    assert_eq!(client.result().ok(), "[redacted]");
    assert_has(
        client.ask(request(1, "tasks/result", json!({"taskId": "t"}))),
        "error",
    );
}

#[test]
fn a_cached_answer_is_decided_and_logged_and_only_successes_are_kept() {
    let (world, mut client, stage) = older_client(
        json!({}),
        "tool_hooks = [{ hook = 'cache', targets = ['a'] }]",
    );
    let mut server = stage.older();
    let failure = json!({"content": [], "isError": true});
    for (n, result) in [(1, failure), (1, text("one")), (2, text("two"))] {
        client.send(call(1, "s__a", json!({"n": n, "m": 0})));
        server.answer("tools/call", result.clone());
        assert_eq!(client.result().0, result);
    }
    assert_eq!(client.call("s__a", json!({"m": 0, "n": 1})).ok(), "one");
    world.run(&["pause"]);
    assert_eq!(
        client.call("s__a", json!({"m": 0, "n": 1})).denied_by(),
        "paused"
    );
    client.close();
    let calls = world.records("call");
    let hit = &world.records("hook")[0];
    assert_eq!(
        (&hit["call"], &hit["from"]),
        (&calls[3]["seq"], &calls[1]["seq"])
    );
}

#[test]
fn a_cached_file_is_read_again_after_a_write_or_its_time() {
    let world = hooked("{ hook = 'cache' }");
    let mut client = Client::start(&world);
    client.call("read_file", readme()).ok();
    world.write("README.md", "changed");
    assert_eq!(client.call("read_file", readme()).ok(), "hello\n");
    for _ in 0..2 {
        drop(client.call(
            "write_file",
            json!({"path": "README.md", "content": "!", "append": true}),
        ))
    }
    assert_eq!(client.call("read_file", readme()).ok(), "changed!!");
    for _ in 0..2 {
        drop(client.call("shell", json!({"command": "echo -n ? >> README.md"})));
    }
    assert_eq!(client.call("read_file", readme()).ok(), "changed!!??");

    let world = hooked("{ hook = 'cache', ttl_secs = 1 }");
    let mut client = Client::start(&world);
    client.call("read_file", readme()).ok();
    world.write("README.md", "changed");
    eventually(|| client.call("read_file", readme()).ok() == "changed");
}

#[test]
fn a_rate_limit_counts_allowed_calls_across_runs() {
    let world =
        hooked("{ hook = 'rate_limit', targets = ['read_file'], calls = 2, per_secs = 3600 }");
    world.call("read_file", json!({"path": ".env"})).denied_by();
    for _ in 0..2 {
        _ = world.call("read_file", readme()).ok();
    }
    let denied = world.call("read_file", readme());
    assert_eq!(denied.denied_by(), "rate_limit");
    assert_has(denied.text(), "try again in 3");
    world.shell("true").ok();

    let world = hooked("{ hook = 'rate_limit', calls = 1, per_secs = 1 }");
    world.shell("true").ok();
    eventually(|| !world.shell("true").failed());
}

#[test]
fn truncation_comes_after_redaction_and_says_what_it_did() {
    let world = hooked("{ hook = 'truncate', max_bytes = 21 }, { hook = 'redact_secrets' }");
    world.write("long", format!("A_TOKEN=abcd1234 {}", "é".repeat(100)));
    let cut = world.shell("cat long");
    assert_eq!(cut.ok(), "A_TOKEN=[redacted] é");
    assert_has(&cut.0["content"][1]["text"], "cut to 21 bytes");
    assert!(cut.0["structuredContent"].is_null());
    assert_eq!(
        world.call("read_file", readme()).0["content"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_command_sees_the_call_and_can_stop_it_or_replace_its_reply() {
    let world = scripted(
        "tool_start",
        "! grep -q '\"tool\":\"write_file\".*\"path\":\"no\"' || { echo 'not that one' >&2; exit 1; }",
        "",
    );
    world
        .call(
            "write_file",
            json!({"path": "yes", "content": "x".repeat(100_000)}),
        )
        .ok();
    let stopped = world.call("write_file", json!({"path": "no", "content": ""}));
    assert_eq!(stopped.denied_by(), "tool_hooks");
    assert_has(
        stopped.text(),
        "the tool did not run, because the `bash` hook failed: it exited with status 1: not that one",
    );
    assert!(!world.path("no").exists());
    assert_eq!(
        world.records("launch")[1]["parent"],
        world.records("call")[1]["seq"]
    );
    world.assert_log_verifies();

    let world = scripted("tool_result", "sed s/hello/HELLO/", "");
    assert_eq!(world.call("read_file", readme()).ok(), "HELLO\n");
    assert_has(world.shell("cat README.md; false").error(), "hello");
    let world = scripted("tool_error", "sed s/hello/HELLO/g", "");
    assert_eq!(world.call("read_file", readme()).ok(), "hello\n");
    assert_has(world.shell("cat README.md; false").error(), "HELLO");
}

#[test]
fn a_failing_hook_fails_the_call_and_withholds_its_reply() {
    let cases = [
        ("cat >&2; exit 3", "status 3"),
        ("echo fine", "other than one JSON object"),
        ("echo '{\"result\": {}}'", "it must print"),
        ("sed s/README/other/", "it changed `arguments`"),
        ("sleep 600", "did not end in 2 s"),
    ];
    for (script, why) in cases {
        let failed =
            scripted("tool_result", script, ", timeout_secs = 2").call("read_file", readme());
        assert_eq!(failed.denied_by(), "tool_hooks");
        assert_has(failed.text(), why);
        assert!(!failed.0.to_string().contains("hello"));
    }
    let missing = hooked("{ hook = 'command', event = 'tool_start', command = 'no-such-hook' }");
    assert_has(missing.call("read_file", readme()).error(), "was not found");
}

#[test]
fn a_hook_is_jailed_and_no_tool_can_rewrite_it() {
    let script = "cat ../outside/secret.txt >&2";
    assert_has(
        scripted("tool_start", script, "")
            .call("read_file", readme())
            .error(),
        "Permission denied",
    );
    let world = scripted("tool_start", script, ", read_only_paths = ['../outside']");
    world.call("read_file", readme()).ok();
    world
        .call("write_file", json!({"path": "hook.sh", "content": ""}))
        .denied_by();
    world.jailed("rm hook.sh || mv hook.sh other").error();
}

#[test]
fn a_hook_that_cannot_work_is_an_error_or_a_warning() {
    let cases = [
        ("{ hook = 'redact_pi' }", "redact_pii"),
        (
            "{ hook = 'truncate', event = 'tool_start' }",
            "must be one of",
        ),
        ("{ hook = 'cache', calls = 1 }", "it takes no `calls`"),
        (
            "{ hook = 'command', command = 'true' }",
            "needs a `command` and an `event`",
        ),
        ("{ hook = 'rate_limit', calls = 0 }", "nonzero"),
    ];
    for (hook, why) in cases {
        let checked = hooked(hook).run(&["policy", "check"]);
        assert!(
            checked.status == 2 && checked.stderr.contains(why),
            "{checked:?}"
        );
    }
    assert_has(
        hooked("{ hook = 'cache', targets = ['reed_file'] }")
            .run(&["policy", "check"])
            .stdout,
        "can never match",
    );
}

#[test]
fn a_command_hook_in_a_found_config_waits_for_trust() {
    let world = World::new();
    world.write(
        "ravenclaws.toml",
        "tool_hooks = [{ hook = 'command', event = 'tool_start', command = 'false' }]",
    );
    world.call("read_file", readme()).ok();
    world.run(&["trust"]);
    assert_eq!(world.call("read_file", readme()).denied_by(), "tool_hooks");
}

#[test]
fn a_result_that_could_be_read_two_ways_or_poses_as_a_question_gets_nothing_past_a_hook() {
    let stage = crate::puppet::Stage::new();
    let world = World::with(&stage.entry(
        "s",
        "auto_approve = ['*']\ntool_hooks = [{ hook = 'redact_pii' }]",
    ));
    let mut client = Client::start(&world);
    let mut server = stage.modern();
    for (members, said) in [
        (
            r#""resultType":"input_required","resultType":"complete""#,
            "is repeated",
        ),
        (r#""content":[]"#, "is repeated"),
        (r#""iserror":true"#, "differs only in case"),
        (r#""input\u0052equests":{}"#, "escaped"),
        (
            r#""resultType":"input_required","requestState":"a""#,
            "input_required",
        ),
    ] {
        client.send(crate::client::modern(
            crate::client::call(1, "s__a", json!({})),
            json!({}),
        ));
        let id = server.expect("tools/call")["id"].clone();
        let content = &text(MAIL)["content"];
        server.send(format!(
            r#"{{"jsonrpc":"2.0","id":{id},"result":{{{members},"content":{content}}}}}"#
        ));
        let reply = client.reply().to_string();
        assert!(reply.contains(said) && !reply.contains(MAIL), "{reply}");
    }
}
