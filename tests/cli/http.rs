//! The HTTP front: who is served, sessions, headers, and which client hears what.

use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::client::{call, modern, notification, request};
use crate::http_client::Served;
use crate::puppet::{Stage, everything, text};
use crate::upstream::entry;
use crate::world::{OPEN, Output, World, assert_has, eventually, is_running};

fn write_file() -> Value {
    call(1, "write_file", json!({"path": "made", "content": ""}))
}

#[test]
fn both_eras_are_served_on_one_address_through_the_same_pipeline() {
    let world = World::new();
    let served = Served::start(&world);
    let read = |path| call(1, "read_file", json!({"path": path}));
    let session = served.session(json!({}));
    let mut stateless = served.modern(&modern(read("README.md"), json!({})));
    assert_eq!(stateless.head().get("mcp-session-id"), None);
    for mut exchange in [
        stateless,
        session.post(&read("README.md")),
        served.post(&[], &read("README.md")),
    ] {
        assert_eq!(exchange.next()["result"]["content"][0]["text"], "hello\n");
    }
    assert_eq!(
        session.post(&read(".env")).next()["result"]["_meta"]["ravenclaws/decision"]["rule"],
        "secret_files"
    );
    assert_eq!(world.records("call").len(), 4);

    let mut stream = session.send("GET");
    assert_eq!(
        (stream.status(), served.send("GET /mcp", &[], "").status()),
        (200, 405)
    );
    assert_eq!(session.send("DELETE").status(), 200);
    assert_eq!(
        (stream.next(), session.post(&read("README.md")).status()),
        (Value::Null, 404)
    );
}

#[test]
fn a_web_page_or_a_rebound_name_is_refused() {
    let world = World::with(OPEN);
    let served = Served::start(&world);
    let own = format!("http://{}", served.address);
    for (headers, status) in [
        (&[("origin", "https://evil.test")][..], 403),
        (&[("origin", "http://127.0.0.1:5173")], 403),
        (&[("origin", "null")], 403),
        (
            &[("host", "evil.test"), ("origin", "http://evil.test")],
            403,
        ),
        (&[("host", "localhost.evil.test")], 403),
        (&[("host", "evil.test@localhost")], 403),
        (&[("sec-fetch-site", "cross-site")], 403),
        (&[("content-type", "text/plain")], 415),
    ] {
        assert_eq!(
            served.post(headers, &write_file()).status(),
            status,
            "{headers:?}"
        );
    }
    assert_eq!(
        served
            .send("GET /ready", &[("host", "evil.test")], "")
            .status(),
        403
    );
    assert!(!world.path("made").exists());
    assert_eq!(
        served.post(&[("origin", &own)], &write_file()).status(),
        200
    );
    assert_eq!(
        served
            .post(&[("host", "LocalHost:8080")], &write_file())
            .status(),
        200
    );
    assert!(world.path("made").exists());
}

#[test]
fn only_loopback_and_only_our_own_user_are_served() {
    let world = World::new();
    let refused = world.run(&["mcp", "serve", "--http", "0.0.0.0:0"]);
    assert_eq!(refused.status, 2);
    assert_has(refused.stderr, "needs TLS");
    let served = Served::start(&world);
    let script = format!(
        "exec 3<>/dev/tcp/{}; printf 'GET /health HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n' >&3; cat <&3",
        served.address.replace(':', "/")
    );
    assert_has(world.unguarded(&script).stdout, r#"{"status":"ok"}"#);
    // Only root can be another user.
    if nix::unistd::geteuid().is_root() {
        let other = Output::of(
            world
                .program("bash")
                .args(["-c", &script])
                .current_dir("/")
                .uid(65534),
            b"",
        );
        assert_has(other.stdout, "only the user who started ravenclaws");
    }
}

#[test]
fn a_jail_cannot_call_the_instance_that_runs_it() {
    let world = World::with(&format!("{OPEN}allowed_domains = ['127.0.0.1:*']"));
    let served = Served::start(&world);
    let other = Served::start(&World::new());
    let fetch = |address: &str| {
        served
            .post(
                &[],
                &call(
                    1,
                    "web_fetch",
                    json!({"url": format!("http://{address}/health")}),
                ),
            )
            .next()
    };
    assert_has(fetch(&served.address), "this instance's own address");
    assert_has(fetch(&other.address), r#"\"status\":\"ok\""#);
}

#[test]
fn headers_that_disagree_with_the_body_are_refused_and_logged() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
    let served = Served::start(&world);
    let mut server = stage.accept();
    server.greet(json!({"capabilities": everything()}));
    let properties = json!({"region": {"type": "string", "x-mcp-header": "Region"}, "size": {"type": "integer", "x-mcp-header": "Size"}});
    server.answer(
        "tools/list",
        json!({"tools": [{"name": "a", "inputSchema": {"properties": properties}}]}),
    );
    let frame = modern(
        call(1, "s__a", json!({"region": "é", "size": 42})),
        json!({}),
    );
    let right = [
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", "tools/call"),
        ("mcp-name", "s__a"),
        ("mcp-param-region", "=?base64?w6k=?="),
        ("mcp-param-size", "42.0"),
    ];
    for (name, value) in right {
        let others = || right.into_iter().filter(move |(other, _)| *other != name);
        for given in [&[][..], &[(name, "other")], &[(name, value), (name, value)]] {
            let mut exchange = served.post(
                &others().chain(given.iter().copied()).collect::<Vec<_>>(),
                &frame,
            );
            assert_eq!(
                (exchange.status(), exchange.next()["error"]["code"].clone()),
                (400, json!(-32020)),
                "{name} {given:?}"
            );
        }
    }
    assert_eq!(
        served
            .post(&[("mcp-name", "s__b")], &call(1, "s__a", json!({})))
            .status(),
        400
    );
    assert_eq!(
        world
            .records("call")
            .iter()
            .filter(|record| record["decision"]["effect"] == "deny")
            .count(),
        16
    );
    let mut exchange = served.post(&right, &frame);
    server.answer("tools/call", text("ran"));
    assert_eq!(exchange.next()["result"]["content"][0]["text"], "ran");
}

#[test]
fn two_clients_with_the_same_id_and_token_each_get_their_own_progress_reply_and_cancellation() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
    let served = Served::start(&world);
    let mut server = stage.older();
    let frame = request(
        1,
        "tools/call",
        json!({"name": "s__a", "_meta": {"progressToken": 7}}),
    );
    let sessions = [served.session(json!({})), served.session(json!({}))];
    let [(mut first, first_seen), (mut second, second_seen)] = sessions
        .each_ref()
        .map(|session| (session.post(&frame), server.expect("tools/call")));
    for (seen, progress) in [(&second_seen, 2), (&first_seen, 1)] {
        server.notify(
            "progress",
            json!({"progressToken": seen["params"]["_meta"]["progressToken"], "progress": progress}),
        );
    }
    assert_eq!(
        first.next()["params"],
        json!({"progressToken": 7, "progress": 1})
    );
    assert_eq!(
        second.next()["params"],
        json!({"progressToken": 7, "progress": 2})
    );
    sessions[0]
        .post(&notification("cancelled", json!({"requestId": 1})))
        .status();
    assert_eq!(
        server.expect("notifications/cancelled")["params"]["requestId"],
        first_seen["id"]
    );
    server.reply(&second_seen, text("second"));
    assert_eq!(
        (first.next(), second.next()["result"].clone()),
        (Value::Null, text("second"))
    );
}

#[test]
fn closing_the_connection_cancels_a_2026_call_but_not_one_in_a_session() {
    let world = World::with(OPEN);
    let served = Served::start(&world);
    let marker = format!("603.{}", served.child.id());
    let stateless = served.modern(&modern(
        call(1, "shell", json!({"command": format!("sleep {marker}")})),
        json!({}),
    ));
    let waits =
        json!({"command": "touch began; until [ -e go ]; do sleep 0.01; done; touch ended"});
    let in_session = served.session(json!({})).post(&call(1, "shell", waits));
    eventually(|| is_running(&marker) && world.path("began").exists());
    drop((stateless, in_session));
    eventually(|| !is_running(&marker));
    world.write("go", "");
    eventually(|| world.path("ended").exists());
}

#[test]
fn ready_gives_each_servers_state() {
    let working = entry("up", "") + &entry("off", "enabled = false");
    let world = World::with(&format!(
        "{working}[[mcp.servers]]\nname = 'down'\ncommand = 'no-such-server'"
    ));
    let served = Served::start(&world);
    served
        .post(&[], &request(1, "tools/list", json!({})))
        .next();
    let mut ready = served.send("GET /ready", &[], "");
    let status = ready.status();
    let body = ready.next();
    let states: Vec<_> = body["servers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|server| json!([server["state"], server["tools"]]))
        .collect();
    assert_eq!(
        (status, json!(states)),
        (
            503,
            json!([["connected", 9], ["disabled", 0], ["disconnected", 0]])
        )
    );
    assert_eq!(served.send("GET /health", &[], "").status(), 200);
    world.write("agent.toml", working);
    eventually(|| served.send("GET /ready", &[], "").status() == 200);
}

#[test]
fn bad_and_oversized_requests_are_refused_and_the_limits_on_clients_hold() {
    let world = World::with("[limits]\nmessage_mb = 1\nhttp_clients = 3");
    let served = Served::start(&world);
    let mut large = served.send("POST /mcp", &[("content-length", "9999999999")], "");
    assert_eq!(large.status(), 413);
    assert_has(large.next(), "message_mb");
    for (body, code) in [("{", -32700), ("42", -32600), ("[]", -32600)] {
        let mut exchange = served.send("POST /mcp", &[], body);
        assert_eq!(
            (exchange.status(), exchange.next()["error"]["code"].clone()),
            (400, json!(code))
        );
    }
    let ping = request(1, "ping", json!({}));
    assert_eq!(
        served
            .post(&[("mcp-protocol-version", "1999-01-01")], &ping)
            .next()["error"]["code"],
        -32022
    );

    let sessions = [(); 4].map(|()| served.session(json!({})));
    assert_eq!(
        sessions
            .each_ref()
            .map(|session| session.post(&ping).next()["error"].is_null()),
        [false, true, true, true]
    );
    let streams: Vec<_> = sessions[1..]
        .iter()
        .map(|session| session.send("GET"))
        .collect();
    assert_has(served.post(&[], &ping).next(), "http_clients");
    drop(streams);
    eventually(|| served.post(&[], &ping).status() == 200);
}

#[test]
fn a_server_that_only_waits_for_resume_leaves_it_ready() {
    let world = World::with(&entry("up", ""));
    world.ok(&["pause"]);
    let served = Served::start(&world);
    eventually(|| served.send("GET /ready", &[], "").status() == 200);
    assert_eq!(world.records("launch")[0]["decision"]["rule"], "paused");
}
