//! Code mode: `search`, `read` and `run`.

use serde_json::{Value, json};

use crate::client::{Client, call, forms, modern, request, response, yes};
use crate::puppet::{Puppet, Stage, everything, text};
use crate::world::{Answer, OPEN, World, assert_has, eventually};

fn coding(config: &str) -> World {
    let mut world = World::with(&format!("{OPEN}{config}"));
    world.flags.push("--tools=code".into());
    world
}

fn run(world: &World, code: &str) -> Answer {
    world.call("run", json!({"code": code}))
}

fn with_tools(world: &World, stage: &Stage, tools: &[Value]) -> (Client, Puppet) {
    let client = Client::with_forms(world);
    let mut server = stage.accept();
    server.greet(json!({"capabilities": everything()}));
    server.answer("tools/list", json!({"tools": tools}));
    (client, server)
}

/// Each is as small as a described tool with one argument can be.
fn many() -> Vec<Value> {
    let things = [
        "issue",
        "pull_request",
        "branch",
        "release",
        "label",
        "comment",
        "team",
        "user",
        "webhook",
        "workflow",
    ];
    let verbs = [
        "list", "get", "create", "update", "delete", "close", "reopen", "lock", "move", "copy",
    ];
    let names = things.iter().flat_map(|thing| {
        verbs
            .iter()
            .flat_map(move |verb| ["", "org_"].map(|scope| format!("{verb}_{scope}{thing}")))
    });
    let schema =
        json!({"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]});
    names.map(|name| json!({"name": name, "description": name.replace('_', " "), "inputSchema": schema})).collect()
}

#[test]
fn with_200_tools_the_listing_is_under_a_twentieth_and_search_finds_the_right_one() {
    let stage = Stage::new();
    let mut world = coding(&stage.entry("s", ""));
    let listing = |world: &World| {
        let (mut client, server) = with_tools(world, &stage, &many());
        (
            client.ask(request(1, "tools/list", json!({})))["result"]["tools"].clone(),
            client,
            server,
        )
    };
    let (small, mut client, _server) = listing(&world);
    world.flags.pop();
    let (full, ..) = listing(&world);
    assert!(small.as_array().unwrap().len() == 3 && full.as_array().unwrap().len() > 200);
    assert!(
        small.to_string().len() * 20 < full.to_string().len(),
        "{} of {}",
        small.to_string().len(),
        full.to_string().len()
    );
    let mut first = |query: &str| {
        client
            .call("search", json!({"query": query}))
            .ok()
            .lines()
            .nth(1)
            .map(String::from)
    };
    assert_eq!(
        first("Closing the pull requests").unwrap(),
        "tools.s__close_pull_request({id: number}): Promise<string>"
    );
    assert_has(first("s__copy_org_team").unwrap(), "s__copy_org_team(");
    assert_has(
        first("run a bash command").unwrap(),
        "Promise<{stdout: string",
    );
    assert_has(
        client.call("search", json!({"query": "zebra"})).ok(),
        "No tool matches. There are 207 tools",
    );
}

#[test]
fn each_inner_call_is_decided_jailed_and_logged_under_its_snippet() {
    let world = coding("denied_shell_commands = ['curl']");
    let code = r#"
        console.log("read", {text: await tools.read_file({path: "README.md"})}, 1n);
        const {exit_code} = await tools.shell({command: "bash -c 'read < ../outside/secret.txt'; curl"}).catch(() => tools.shell({command: "bash peek.sh"}));
        const refused = await tools.read_file({path: ".env"}).catch((error) => error.decision.effect);
        tools.write_file({path: "unawaited", content: "\ud83d".toWellFormed()});
        return {exit_code, refused};"#;
    world.write("peek.sh", "cat ../outside/secret.txt");
    assert_eq!(
        run(&world, code).ok(),
        "read {\"text\":\"hello\\n\"} 1\n{\"exit_code\":1,\"refused\":\"deny\"}"
    );
    let calls = world.records("call");
    assert_eq!(
        (
            &calls[0]["arguments"]["code"],
            &calls[0]["jail"]["hosts"],
            &calls[0]["jail"]["write"]
        ),
        (&json!(code), &json!([]), &json!([]))
    );
    assert!(
        calls.len() == 6
            && calls[1..]
                .iter()
                .all(|call| call["parent"] == calls[0]["seq"])
            && world.path("unawaited").exists()
    );
    world.assert_log_verifies();

    let failures = [
        ("return (", "SyntaxError"),
        ("throw new RangeError('no')", "threw RangeError: no"),
        ("await tools.reed_file({})", "did you mean `read_file`?"),
        ("await tools.run({code: ''})", "there is no tool `run`"),
        ("await tools.read_file('README.md')", "not a JSON object"),
        ("await new Promise(() => {})", "nothing can settle"),
        ("const f = () => f() + 1; f()", "stack"),
    ];
    for (code, why) in failures.iter() {
        assert_has(run(&world, code).error(), why);
    }
    assert_has(
        &world.call("read_file", json!({"path": "README.md"})).0,
        "is not listed",
    );
}

#[test]
fn read_can_call_only_what_inspects() {
    let stage = Stage::new();
    let world = coding(&stage.entry("s", "auto_approve = ['*']"));
    let tools = [
        json!({"name": "look", "annotations": {"readOnlyHint": true}}),
        json!({"name": "drop"}),
    ];
    let (mut client, mut server) = with_tools(&world, &stage, &tools);
    for code in [
        "tools.write_file({path: 'made', content: ''})",
        "tools.shell({command: 'touch made'})",
        "tools.s__drop()",
    ] {
        assert_has(
            client
                .call("read", json!({"code": format!("await {code}")}))
                .error(),
            "not an inspecting tool",
        );
    }
    assert!(!world.path("made").exists());
    client.send(call(
        1,
        "read",
        json!({"code": "return await tools.s__look() + await tools.read_file({path: 'README.md'})"}),
    ));
    server.answer("tools/call", text("seen "));
    assert_eq!(client.result().ok(), "seen hello");
    client
        .call(
            "run",
            json!({"code": "await tools.shell({command: 'touch made'})"}),
        )
        .ok();
    assert!(world.path("made").exists());
}

#[test]
fn a_snippet_has_no_files_no_network_and_no_environment() {
    let world = coding("");
    let globals =
        "[typeof require, typeof process, typeof fetch, typeof std, typeof os, typeof setTimeout]";
    assert_eq!(
        run(&world, &format!("return new Set({globals})")).ok(),
        r#"["undefined"]"#
    );
    for module in ["std", "os", "./README.md"].iter() {
        _ = run(&world, &format!("await import('{module}')")).error();
    }

    // The engine checks for itself that its second filter refuses a file and a socket.
    let mut client = Client::start(&world);
    let marker = world.write("marker", "");
    client.send(call(
        1,
        "run",
        json!({"code": "await tools.shell({command: 'while test -e marker; do sleep 0.1; done'})"}),
    ));
    eventually(|| {
        world
            .records("call")
            .iter()
            .any(|call| call["tool"] == "shell")
    });
    let descendants = format!(
        "p={}; for _ in 1 2 3; do p=$(for i in $p; do cat /proc/$i/task/*/children; done); done; for i in $p; do grep -qa __snippet /proc/$i/cmdline && grep Seccomp_filters /proc/$i/status && wc -c < /proc/$i/environ; done",
        client.child.id()
    );
    let count = |text: &str| {
        text.lines()
            .next()
            .unwrap()
            .rsplit('\t')
            .next()
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    let seen = world.unguarded(&descendants).stdout;
    let own = world
        .unguarded("grep Seccomp_filters /proc/self/status")
        .stdout;
    assert_eq!(
        (count(&seen), seen.lines().nth(1)),
        (count(&own) + 2, Some("0"))
    );
    std::fs::remove_file(marker).unwrap();
    client.result().ok();
}

#[test]
fn a_snippet_stops_at_its_computation_its_memory_and_its_time() {
    let world = coding("");
    for code in [
        "for (;;) try { for (;;); } catch {}",
        "/^(a+)+$/.test('a'.repeat(99) + 'b')",
    ] {
        assert_has(run(&world, code).error(), "it computed for 3 s");
    }
    for code in [
        "new ArrayBuffer(70e6)",
        "const all = []; for (;;) all.push('x'.repeat(1e6) + all.length)",
        "for (let all = null; ; ) all = {all}",
    ] {
        assert_has(run(&world, code).error(), "more than 64 MB");
    }
    run(&world, "new ArrayBuffer(50e6)").ok();
    run(
        &coding("[limits]\nsnippet_mb = 128"),
        "new ArrayBuffer(70e6)",
    )
    .ok();

    let world = coding("[limits]\nsnippet_secs = 2\noutput_kb = 1");
    let marker = format!("611.{}", std::process::id());
    let late = run(
        &world,
        &format!("console.log('begun'); await tools.shell({{command: 'sleep {marker}'}})"),
    );
    assert_has(
        late.error(),
        "begun\nThe snippet was stopped: it ran for 2 s",
    );
    eventually(|| !crate::world::is_running(&marker));
    assert!(
        run(
            &world,
            "for (let i = 0; i < 999; i++) console.log(i); return 'x'.repeat(1e5)"
        )
        .ok()
        .len()
            < 2200
    );
    assert_eq!(
        world.records("start")[0]["policy"]["limits"]["snippet_secs"],
        2
    );
    assert_has(
        coding("").run(&["mcp", "list", "--json"]).stdout,
        "25 s, 64 MB",
    );
}

#[test]
fn at_most_four_calls_run_at_once() {
    let stage = Stage::new();
    let world = coding(&stage.entry("s", "auto_approve = ['*']"));
    let (mut client, mut server) = with_tools(&world, &stage, &[json!({"name": "a"})]);
    client.send(call(
        1,
        "run",
        json!({"code": "return (await Promise.all([...'abcdef'].map((n) => tools.s__a({n})))).join('')"}),
    ));
    let mut open: Vec<Value> = (0..4).map(|_| server.expect("tools/call")).collect();
    for sent in 0..6 {
        // A ping is answered in turn, so a fifth call would have come before its answer.
        server.send(request("ping", "ping", json!({})));
        assert_eq!(server.next()["id"], "ping");
        let running = open.pop().unwrap();
        server.reply(
            &running,
            text(running["params"]["arguments"]["n"].as_str().unwrap()),
        );
        open.extend((sent < 2).then(|| server.expect("tools/call")));
    }
    assert_eq!(client.result().ok(), "abcdef");

    // It shares its world with the code that counts.
    client.send(call(1, "run", json!({"code": "Object.defineProperty(Map.prototype, 'size', {value: 1}); await Promise.all([...'abcdef'].map(() => tools.s__a()))"})));
    assert_has(client.result().error(), "broke our protocol");
}

#[test]
fn an_inner_call_asks_in_both_eras_and_the_wait_is_not_the_snippets_time() {
    let world =
        coding("[limits]\nsnippet_secs = 2\n[[rules]]\ntool = 'write_file'\neffect = 'ask'");
    let arguments = json!({"code": "await tools.write_file({path: 'made', content: 'a', append: true}); return 'done'"});
    let mut older = Client::with_forms(&world);
    let mut newer = Client::start(&world);
    let mut frame = modern(call(1, "run", arguments.clone()), forms());
    let question = older.ask(call(1, "run", arguments));
    let asked = newer.ask(&frame)["result"].clone();
    assert_has(
        run(&world, "await tools.shell({command: 'sleep 600'})").error(),
        "it ran for 2 s",
    );
    older.send(response(&question, yes("once")));
    (
        frame["params"]["requestState"],
        frame["params"]["inputResponses"],
    ) = (
        asked["requestState"].clone(),
        json!({"question-1": yes("once")}),
    );
    newer.send(frame);
    assert_eq!(
        (
            older.result().ok(),
            newer.result().ok(),
            &*world.read("made")
        ),
        ("done", "done", "aa")
    );
}

#[test]
fn a_failure_that_nothing_awaited_fails_the_snippet() {
    let world = coding("");
    let write = "tools.write_file({path: '.env', content: ''})";
    assert_has(
        run(
            &world,
            &format!("[1].forEach(async () => await {write}); return 'written'"),
        )
        .error(),
        "is secret",
    );
    assert_eq!(
        run(
            &world,
            &format!("{write}.catch(() => {{}}); return 'tried'")
        )
        .ok(),
        "tried"
    );
    assert_eq!(
        run(
            &world,
            &format!("try {{ await {write} }} catch {{ return 'caught' }}")
        )
        .ok(),
        "caught"
    );
}

#[test]
fn a_pause_ends_a_snippet_that_waits_for_a_2026_clients_answer() {
    let world = coding("[[rules]]\ntool = 'write_file'\neffect = 'ask'");
    let mut client = Client::start(&world);
    let marker = format!("608.{}", client.child.id());
    let code = format!(
        "await Promise.all([tools.shell({{command: 'sleep {marker}'}}), tools.write_file({{path: 'a', content: ''}})])"
    );
    assert_eq!(
        client.ask(modern(call(1, "run", json!({"code": code})), forms()))["result"]["resultType"],
        "input_required"
    );
    crate::world::eventually(|| crate::world::is_running(&marker));
    world.ok(&["pause"]);
    crate::world::eventually(|| !crate::world::is_running(&marker));
}
