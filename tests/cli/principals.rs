//! The HTTP front with credentials: what each principal gets, and what it never gets of another's.

use serde_json::{Value, json};

use crate::client::{call, hello, modern, request};
use crate::http_client::{Exchange, Served};
use crate::loopback::with_peer;
use crate::puppet::{Stage, text};
use crate::world::{Answer, OPEN, World, assert_has, binary, eventually, fixture};

struct Holder<'a>(&'a Served, String);

impl<'a> Holder<'a> {
    fn new(world: &World, served: &'a Served, flags: &[&str]) -> Self {
        Self(
            served,
            format!(
                "Bearer {}",
                world
                    .ok(&[&["mcp", "clients", "add"], flags].concat())
                    .stdout
                    .trim()
            ),
        )
    }

    fn post(&self, frame: &Value) -> Exchange {
        self.0.post(&[("authorization", &self.1)], frame)
    }

    fn call(&self, tool: &str, arguments: Value) -> Answer {
        let mut reply = self.post(&call(1, tool, arguments)).next();
        Answer(if reply["result"].is_null() {
            reply
        } else {
            reply["result"].take()
        })
    }

    fn tools(&self) -> String {
        let listed = self.post(&request(1, "tools/list", json!({}))).next();
        listed["result"]["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| format!(" {} ", tool["name"].as_str().unwrap()))
            .collect()
    }

    fn session(&self) -> String {
        self.post(&hello("2025-11-25", json!({})))
            .head()
            .get("mcp-session-id")
            .unwrap()
            .into()
    }
}

fn guarded(more: &str) -> (World, Served) {
    let world = World::with(&format!("{OPEN}{more}\n[http]\n"));
    let served = Served::start(&world);
    (world, served)
}

#[test]
fn no_other_address_is_listened_on_without_tls_and_a_public_url() {
    let cases = [
        ("", "needs TLS"),
        ("[http]\nbehind_proxy = true", "public_url"),
        ("[http]\npublic_url = 'http://a.test'", "https://"),
    ];
    for (config, message) in cases {
        let refused = World::with(config).run(&["mcp", "serve", "--http", "0.0.0.0:0"]);
        assert_eq!(refused.status, 2);
        assert_has(refused.stderr, message);
    }
}

#[test]
fn behind_a_proxy_even_this_user_needs_credentials_and_a_stranger_learns_nothing() {
    let mut world = World::with(&format!(
        "mcp.servers = [{{ name = 'inner', command = {:?} }}]",
        fixture("server.sh")
    ));
    let elsewhere = world
        .ok(&[
            "mcp",
            "clients",
            "add",
            "other",
            "--public-url",
            "https://other.test",
        ])
        .stdout;
    world
        .flags
        .extend(["--public-url", "https://mcp.example.test"].map(String::from));
    let served = Served::start(&world);
    let holder = Holder::new(&world, &served, &["ci"]);
    let expired = Holder::new(&world, &served, &["old", "--expires", "0s"]);
    let list = request(1, "tools/list", json!({}));
    let forged = holder.1.replace(".access.0.", ".access.9999999999.");
    let mut refused = served.post(&[("host", "mcp.example.test")], &list);
    assert_has(
        refused.head().get("www-authenticate").unwrap(),
        "https://mcp.example.test/.well-known/oauth-protected-resource/mcp",
    );
    for (given, why) in [
        (&forged, "not one of ours"),
        (&expired.1, "expired"),
        (&format!("Bearer {}", elsewhere.trim()), "another address"),
    ] {
        let mut refused = served.post(&[("authorization", given)], &list);
        assert_eq!(refused.status(), 401);
        assert_has(refused.next(), why);
    }
    assert_eq!(
        served
            .post(
                &[
                    ("authorization", &holder.1),
                    ("origin", "https://evil.test")
                ],
                &list
            )
            .status(),
        403
    );
    assert_has(holder.tools(), "inner__echo");
    assert_eq!(
        (
            served.send("GET /metrics", &[], "").status(),
            served.send("GET /ready", &[], "").next()
        ),
        (401, json!({"ready": true}))
    );
    assert_has(
        world.ok(&["mcp", "status"]).stdout,
        "Remote clients reach it at https://mcp.example.test/mcp",
    );
}

#[test]
fn rules_listings_and_records_go_by_principal_and_group() {
    let rules = "[[rules]]\ntool = 'shell'\neffect = 'deny'\nexcept_groups = ['dev*']\n\
                 [[rules]]\ntool = 'read_file'\neffect = 'deny'\ngroup = 'guests'\nwhen = { path = { glob = '*.md' } }\n";
    let (world, served) = guarded(rules);
    let developer = Holder::new(&world, &served, &["a", "--group", "developers"]);
    let guest = Holder::new(&world, &served, &["b", "--group", "guests"]);
    let reader = Holder::new(
        &world,
        &served,
        &["c", "--group", "developers", "--read-only"],
    );
    let has = |holder: &Holder<'_>| {
        [" shell ", " write_file ", " read_file "].map(|name| holder.tools().contains(name))
    };
    assert_eq!(
        [&developer, &guest, &reader].map(has),
        [[true; 3], [false, true, true], [false, false, true]]
    );
    let read = json!({"path": "README.md"});
    assert_eq!(
        [&developer, &guest, &reader].map(|it| it.call("read_file", read.clone()).failed()),
        [false, true, false]
    );
    assert_has(
        reader
            .call("write_file", json!({"path": "new", "content": ""}))
            .0,
        "read-only",
    );
    let who: Vec<_> = world
        .records("call")
        .iter()
        .map(|it| json!([it["principal"], it["groups"]]))
        .collect();
    assert_eq!(
        who[..2],
        [
            json!(["token:a", ["developers"]]),
            json!(["token:b", ["guests"]])
        ]
    );
}

#[test]
fn a_principal_reaches_no_server_or_process_of_another() {
    let (world, served) = guarded("");
    let world = with_peer(world);
    let [a, b] = ["a", "b"].map(|name| Holder::new(&world, &served, &[name]));
    let start = "./peer serve 127.0.0.1 0 & echo $! > pid; until [ -s port ]; do sleep 0.01; done";
    a.call("shell", json!({"command": start})).ok();
    for script in ["./peer get 127.0.0.1 $(cat port)", "kill -0 $(cat pid)"] {
        world.write("script.sh", script);
        b.call("shell", json!({"command": "bash script.sh"}))
            .error();
        a.call("shell", json!({"command": "bash script.sh"})).ok();
    }
    assert_eq!(b.call("job", json!({})).ok(), "No job is running.\n");
}

#[test]
fn sessions_jobs_private_folders_and_a_servers_state_stay_with_their_principal() {
    let entry = |name, more| {
        format!(
            "[[mcp.servers]]\nname = '{name}'\ncommand = {:?}\nauto_approve = ['*']\n{more}\n",
            fixture("server.sh")
        )
    };
    let (world, served) = guarded(&(entry("own", "per_principal = true") + &entry("all", "")));
    let [a, b] = ["a", "b"].map(|name| Holder::new(&world, &served, &[name]));
    for (tool, is_shared) in [("shell", false), ("own__run", false), ("all__run", true)] {
        a.call(tool, json!({"command": "echo mine | tee $HOME/note"}))
            .ok();
        let read = |holder: &Holder<'_>| {
            holder
                .call(tool, json!({"command": "cat $HOME/note"}))
                .text()
                .contains("mine")
        };
        assert_eq!((read(&a), read(&b)), (true, is_shared), "{tool}");
    }
    a.call("shell", json!({"command": "sleep 100", "background": true}))
        .ok();
    assert_has(
        b.call("job", json!({"id": 1})).error(),
        "There is no job 1. Running jobs: []",
    );
    let session = a.session();
    let ping = |holder: &Holder<'_>| {
        served
            .post(
                &[("authorization", &holder.1), ("mcp-session-id", &session)],
                &request(1, "ping", json!({})),
            )
            .status()
    };
    assert_eq!((ping(&a), ping(&b)), (200, 404));
    world.write(
        "agent.toml",
        world
            .read("agent.toml")
            .replace("name = 'all'", "name = 'every'"),
    );
    eventually(|| a.tools().contains("every__run"));
    assert_has(
        a.call("own__run", json!({"command": "cat $HOME/note"}))
            .ok(),
        "mine",
    );
}

#[test]
fn revoking_ends_streams_running_calls_and_jobs() {
    let (world, served) = guarded("");
    let [a, b] = ["a", "b"].map(|name| Holder::new(&world, &served, &[name]));
    let mut stream = served.send(
        "GET /mcp",
        &[("authorization", &a.1), ("mcp-session-id", &a.session())],
        "",
    );
    let listen = modern(request(1, "subscriptions/listen", json!({})), json!({}));
    let headers = [
        ("authorization", &*a.1),
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", "subscriptions/listen"),
    ];
    let mut listening = served.post(&headers, &listen);
    assert_eq!(
        (stream.status(), &listening.next()["method"]),
        (200, &json!("notifications/subscriptions/acknowledged"))
    );
    let marks = [1, 2].map(|it| format!("77{it}.{}", std::process::id()));
    a.call(
        "shell",
        json!({"command": format!("sleep {}", marks[0]), "background": true}),
    )
    .ok();
    let mut running = a.post(&call(
        1,
        "shell",
        json!({"command": format!("sleep {}", marks[1])}),
    ));
    eventually(|| marks.iter().all(|mark| crate::world::is_running(mark)));
    let id = world.ok(&["mcp", "clients", "--json"]).json()["clients"][0]["id"].take();
    world.ok(&["mcp", "revoke", id.as_str().unwrap()]);
    assert_eq!(a.post(&request(1, "ping", json!({}))).status(), 401);
    assert_eq!(
        (stream.next(), listening.next(), running.status()),
        (Value::Null, Value::Null, 401)
    );
    eventually(|| !marks.iter().any(|mark| crate::world::is_running(mark)));
    b.call("shell", json!({"command": "ls"})).ok();
    assert_eq!(
        world
            .records("access")
            .iter()
            .map(|it| it["event"].clone())
            .collect::<Value>(),
        json!(["granted", "granted", "revoked"])
    );
}

#[test]
fn a_new_token_with_a_revoked_ones_name_inherits_nothing() {
    let hooks = "tool_hooks = [{ hook = 'cache', targets = ['read_file'] }, \
                 { hook = 'rate_limit', calls = 1, per_secs = 3600, targets = ['list_directory'] }]";
    let server = format!("name = 's'\ncommand = {:?}", fixture("server.sh"));
    let world = World::with(&format!("{hooks}\n{OPEN}[[mcp.servers]]\n{server}\n[http]"));
    let served = Served::start(&world);
    let old = Holder::new(&world, &served, &["ci"]);
    for (tool, scope) in [("s__echo", "always"), ("s__seen", "run")] {
        world.ok(&[
            "approvals",
            "approve",
            old.call(tool, json!({})).approval(),
            "--scope",
            scope,
        ]);
        old.call(tool, json!({})).ok();
    }
    old.call(
        "shell",
        json!({"command": "echo mine | tee $HOME/note", "background": true}),
    )
    .ok();
    let read_notes = json!({"command": "cat $HOME/note"});
    eventually(|| old.call("shell", read_notes.clone()).text() == "mine\n");
    old.call("list_directory", json!({"path": "."})).ok();
    old.call("read_file", json!({"path": "README.md"})).ok();
    world.write("README.md", "changed");

    world.ok(&["mcp", "revoke", "token:ci"]);
    let new = Holder::new(&world, &served, &["ci"]);
    assert_eq!(
        new.call("read_file", json!({"path": "README.md"})).ok(),
        "changed"
    );
    for tool in ["s__echo", "s__seen"] {
        assert_eq!(new.call(tool, json!({})).denied_by(), "auto_approve");
    }
    assert!(!new.call("shell", read_notes).text().contains("mine"));
    assert_has(new.call("job", json!({"id": 1})).error(), "There is no job");
    new.call("list_directory", json!({"path": "."})).ok();
    assert_eq!(
        world.ok(&["approvals", "list", "--json"]).json()["always"],
        json!([])
    );
}

#[test]
fn by_default_only_the_owner_answers() {
    for (line, is_asked) in [
        ("", false),
        ("self_approval = false", false),
        ("self_approval = true", true),
    ] {
        let world = World::with(&format!(
            "[[rules]]\ntool = 'read_file'\neffect = 'ask'\n[http]\n{line}"
        ));
        let served = Served::start(&world);
        let holder = Holder::new(&world, &served, &["a"]);
        let frame = modern(
            call(1, "read_file", json!({"path": "README.md"})),
            json!({"elicitation": {}}),
        );
        let headers = [
            ("authorization", &*holder.1),
            ("mcp-protocol-version", "2026-07-28"),
            ("mcp-method", "tools/call"),
            ("mcp-name", "read_file"),
        ];
        let result = served.post(&headers, &frame).next()["result"].take();
        assert_eq!(
            (
                result["resultType"] == "input_required",
                result["isError"] == true
            ),
            (is_asked, !is_asked)
        );
    }
}

#[test]
fn a_chained_instances_question_is_not_put_to_a_remote_principal() {
    let world = World::with("");
    let inner = world.write(
        "inner.toml",
        format!("{OPEN}[[rules]]\ntool = 'read_file'\neffect = 'ask'"),
    );
    let entry = format!(
        "name = 'in'\ncommand = {:?}\nargs = ['--mcp-server', '--config', {inner:?}]",
        binary()
    );
    world.write(
        "agent.toml",
        format!("[http]\n[[mcp.servers]]\n{entry}\nauto_approve = ['*']"),
    );
    let served = Served::start(&world);
    let holder = Holder::new(&world, &served, &["a"]);
    let frame = modern(
        call(1, "in__read_file", json!({"path": "README.md"})),
        json!({"elicitation": {}}),
    );
    let headers = [
        ("authorization", &*holder.1),
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", "tools/call"),
        ("mcp-name", "in__read_file"),
    ];
    assert_has(served.post(&headers, &frame).next(), "only the owner");
    let listed = world.ok(&["approvals", "list", "--json"]).json();
    world.ok(&[
        "approvals",
        "approve",
        listed["waiting"][0]["id"].as_str().unwrap(),
    ]);
    assert_has(served.post(&headers, &frame).next(), "hello");
}

#[test]
fn a_change_to_http_waits_for_a_new_start_and_says_so() {
    let world = World::with("");
    let _served = Served::start(&world);
    world.write("agent.toml", "[http]");
    eventually(|| {
        world
            .ok(&["mcp", "status"])
            .stdout
            .contains("change only with a new start")
    });
}

#[test]
fn sigterm_lets_a_running_call_end_and_seals_the_log() {
    for (limit, is_answered) in [(25, true), (1, false)] {
        let stage = Stage::new();
        let world = World::with(&format!(
            "limits.drain_secs = {limit}\n{}",
            stage.entry("s", "auto_approve = ['*']")
        ));
        let mut served = Served::start(&world);
        let mut server = stage.older();
        let mut waiting = served.post(&[], &call(1, "s__a", json!({})));
        let running = server.expect("tools/call");
        world.unguarded(&format!("kill -TERM {}", served.child.id()));
        eventually(|| std::net::TcpStream::connect(&served.address).is_err());
        if is_answered {
            server.reply(&running, text("done"));
            assert_eq!(waiting.next()["result"], text("done"));
        }
        assert!(served.child.wait().unwrap().success());
        world.assert_log_verifies();
        assert_eq!(
            world.records("result")[0]["outcome"],
            if is_answered { "ok" } else { "cancelled" }
        );
    }
}

#[test]
fn at_the_limit_neither_strangers_nor_a_greedy_principal_push_others_out() {
    let (world, served) = guarded("[limits]\nhttp_clients = 4");
    let quiet = Holder::new(&world, &served, &["a"]);
    let greedy = Holder::new(&world, &served, &["b"]);
    let kept = quiet.session();
    let _strangers: Vec<_> = (0..8)
        .map(|_| std::net::TcpStream::connect(&served.address).unwrap())
        .collect();
    let many: Vec<_> = (0..8).map(|_| greedy.session()).collect();
    let status = |holder: &Holder<'_>, session: &str| {
        served
            .post(
                &[("authorization", &holder.1), ("mcp-session-id", session)],
                &request(1, "ping", json!({})),
            )
            .status()
    };
    assert_eq!(
        [
            status(&quiet, &kept),
            status(&greedy, &many[0]),
            status(&greedy, &many[7])
        ],
        [200, 404, 200]
    );
}

#[test]
fn only_the_metrics_group_reads_the_metrics() {
    let (world, served) = guarded("");
    let statuses = [&["a"][..], &["b", "--group", "metrics"]].map(|flags| {
        served
            .send(
                "GET /metrics",
                &[("authorization", &Holder::new(&world, &served, flags).1)],
                "",
            )
            .status()
    });
    assert_eq!(statuses, [403, 200]);
}
