//! Many servers at once, how each starts and fails, and `mcp status` and `mcp retry`.

use serde_json::json;

use crate::client::{Client, call, modern, request};
use crate::http_client::Served;
use crate::puppet::{Stage, older_client, text, tools};
use crate::upstream::entry;
use crate::world::{OPEN, World, assert_has, binary, eventually, fixture};

#[test]
fn status_reaches_the_running_instance_and_retry_reconnects() {
    let late = "[[mcp.servers]]\nname = 'late'\ncommand = 'bash'\nargs = ['../late.sh']\nread_only_paths = ['FIXTURES']\n";
    let late = late.replace("FIXTURES", fixture("").to_str().unwrap());
    let mut world = World::with(&(entry("up", "") + &entry("off", "enabled = false") + &late));
    world.write("../late.sh", "echo 'no database' >&2; exit 7");
    assert_has(
        world.run(&["mcp", "status"]).stdout,
        "No instance is running",
    );
    assert_eq!(world.run(&["mcp", "retry"]).status, 1);

    let mut client = Client::start(&world);
    client.tool_names();
    let status = world.run(&["mcp", "status"]).stdout;
    let expected = "  up    Connected     9 tools\n  off   Disabled      its entry says enabled = false\n  \
                    late  Disconnected  it exited with status 7\n      | no database\n";
    assert_eq!(
        status,
        format!(
            "Process {}, serving on stdio, in {}\n{expected}",
            client.child.id(),
            world.work.display()
        )
    );
    assert_eq!(world.run(&["mcp", "retry", "late"]).status, 1);
    assert_has(
        world.run(&["mcp", "retry", "lat"]).stderr,
        "did you mean `late`",
    );

    world.write(
        "../late.sh",
        format!("echo ready >&2; exec {}", fixture("server.sh").display()),
    );
    let retried = world.run(&["mcp", "retry", "--json"]);
    let report = json!({"name": "late", "state": "connected", "tools": 9, "error": null, "stderr": ["ready"], "pid": client.child.id()});
    assert_eq!(
        (retried.status, &retried.json()["servers"][2]),
        (0, &report)
    );
    client.notified("tools/list_changed");
    world.flags[1] = world.write("other.toml", "").display().to_string();
    assert_eq!(
        world.run(&["mcp", "status", "--json"]).json(),
        json!({"servers": [], "instances": []})
    );
}

#[test]
fn no_jail_reaches_the_control_socket_even_if_it_is_listed() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    client.tool_names();
    let socket = std::fs::read_dir(world.path("../state/running"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let ordinary = world.path("../outside/ordinary.sock");
    let _listener = std::os::unix::net::UnixListener::bind(&ordinary).unwrap();
    let grants = format!(
        "read_only_paths = ['..', {}]\nallowed_sockets = {}",
        json!(binary()),
        json!([socket, ordinary])
    );
    world.write("agent.toml", format!("{OPEN}{grants}"));
    let connect = |socket: &std::path::Path| {
        format!(
            "{} doctor --connect {}",
            binary().display(),
            socket.display()
        )
    };
    assert_eq!(world.unguarded(&connect(&socket)).status, 0);
    world.jailed(&connect(&ordinary)).ok();
    world.jailed(&connect(&socket)).error();
    client.close();
    assert!(!socket.exists());
}

#[test]
fn a_slow_or_broken_server_holds_up_nothing_else_and_its_tools_come_late() {
    let stage = Stage::new();
    let working: String = ["a", "b", "c"]
        .map(|name| entry(name, "auto_approve = ['*']"))
        .concat();
    let world = World::with(&format!(
        "{}{working}[[mcp.servers]]\nname = 'broken'\ncommand = 'false'",
        stage.entry("slow", "")
    ));
    let mut client = Client::start(&world);
    client.initialize("2025-11-25", json!({}));
    for tool in ["a__echo", "b__echo", "c__echo"].iter() {
        _ = client.call(tool, json!({})).ok();
    }
    assert!(!client.tool_names().contains(&"slow__a".into()));
    let _slow = stage.older();
    client.notified("tools/list_changed");
    assert!(client.tool_names().contains(&"slow__a".into()));
}

#[test]
fn calls_that_waited_for_a_server_use_the_tools_that_it_listed_as_it_started() {
    let (_world, mut client, stage) = older_client(json!({}), "");
    for id in 1..=3 {
        client.send(call(id, "s__a", json!({})));
    }
    // The answer to a later request shows that the calls have been read.
    client.ask(request("later", "ping", json!({})));

    let mut server = stage.older();
    for _ in 1..=3 {
        server.answer("tools/call", text("done"));
        assert_eq!(client.reply()["result"], text("done"));
    }
}

#[test]
fn a_call_that_a_dying_server_took_is_not_sent_to_its_successor() {
    let (world, mut client, stage) = older_client(json!({}), "");
    let mut server = stage.older();
    client.send(call(1, "s__a", json!({})));
    server.expect("tools/call");
    drop(server);
    assert_has(client.reply(), "which was not repeated");
    client.send(call(2, "s__b", json!({})));
    let mut successor = stage.older();
    assert_eq!(successor.answer("tools/call", text("back"))["name"], "b");
    assert_eq!(client.reply()["result"], text("back"));
    assert_eq!(world.records("launch").len(), 2);
}

#[test]
fn an_older_server_that_refuses_ignores_or_exits_on_discover_is_greeted_with_initialize() {
    for manner in ["refuses", "ignores", "exits"] {
        let stage = Stage::new();
        let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
        let mut client = Client::start(&world);
        client.send(modern(call(1, "s__a", json!({})), json!({})));
        let mut server = stage.accept();
        let probe = server.expect("server/discover");
        match manner {
            "refuses" => {
                server.send(json!({"jsonrpc": "2.0", "id": probe["id"], "error": {"code": -32602, "message": "?"}}))
            }
            "exits" => {
                drop(server);
                server = stage.accept();
            }
            _ => {}
        }
        server.answer("initialize", json!({}));
        server.expect("notifications/initialized");
        server.answer("tools/list", tools(&["a"]));
        assert_eq!(
            server.answer("tools/call", text("ran")),
            json!({"name": "a", "arguments": {}})
        );
        assert_eq!(client.reply()["result"]["resultType"], "complete");
    }
}

#[test]
fn a_circle_of_instances_over_http_is_refused_and_a_chain_records_the_inner_position() {
    let worlds = [World::with(""), World::with("")];
    let [first, second] = worlds.each_ref().map(Served::start);
    let link = |name: &str, to: &Served| {
        format!(
            "[[mcp.servers]]\nname = '{name}'\nurl = 'http://{}/mcp'\nauto_approve = ['*']",
            to.address
        )
    };
    worlds[0].write("agent.toml", link("inner", &second));
    eventually(|| {
        first
            .post(
                &[],
                &call(1, "inner__read_file", json!({"path": "README.md"})),
            )
            .next()["error"]
            .is_null()
    });
    eventually(|| !worlds[0].records("result").is_empty());
    let inner = json!({"origin": worlds[1].records("start")[0]["origin"], "seq": worlds[1].records("call")[0]["seq"]});
    assert_eq!(worlds[0].records("result")[0]["inner"], inner);

    worlds[1].write("agent.toml", link("outer", &first));
    eventually(|| {
        second
            .send("GET /ready", &[], "")
            .next()
            .to_string()
            .contains("go round in a circle")
    });
    let listing = first
        .post(&[], &request(1, "tools/list", json!({})))
        .next()
        .to_string();
    assert!(listing.contains("inner__shell") && !listing.contains("outer__"));
}

#[test]
fn a_name_that_two_servers_have_stays_with_the_first_while_it_starts_or_is_down() {
    let stages = [Stage::new(), Stage::new()];
    let entry = |index: usize, name| stages[index].entry(name, "auto_approve = ['*']\nprefix = ''");
    let world = World::with(&(entry(0, "first") + &entry(1, "second")));
    let served = Served::start(&world);
    let _second = stages[1].older();
    eventually(|| served.send("GET /ready", &[], "").next()["servers"][1]["state"] == "connected");
    let mut exchange = served.post(&[], &call(1, "a", json!({})));
    let mut first = stages[0].older();
    first.answer("tools/call", text("first"));
    assert_eq!(exchange.next()["result"], text("first"));
    drop(first);
    drop(stages[0].accept());
    assert_has(
        served.post(&[], &call(1, "a", json!({}))).next(),
        "the `first` server",
    );
}

#[test]
fn a_server_with_no_tools_that_ignores_the_listing_is_still_connected() {
    let (_world, mut client, stage) = older_client(json!({}), "");
    let mut server = stage.accept();
    server.greet(json!({"capabilities": {"prompts": {}}}));
    client.send(request(1, "prompts/list", json!({})));
    for method in ["tools/list", "notifications/cancelled"].iter() {
        drop(server.expect(method));
    }
    server.send(r#"{"jsonrpc": "2.0", "id": 7, "method": "tools/ca..."#);
    server.answer("prompts/list", json!({"prompts": [{"name": "p"}]}));
    assert_eq!(client.reply()["result"]["prompts"][0]["name"], "s__p");
}
