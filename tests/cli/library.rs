//! Resources, prompts, completions, subscriptions and log messages, from one server and from several.

use serde_json::{Value, json};

use crate::client::{Client, call, hello, modern, notification, request};
use crate::http_client::Served;
use crate::puppet::{Puppet, Stage, everything, older_client, text, tools};
use crate::world::{World, assert_has, eventually, fixture};

fn read(uri: &str) -> Value {
    request(1, "resources/read", json!({"uri": uri}))
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].clone())
        .collect()
}

/// A listing without our own skills and prompts.
fn of_servers(reply: Value, list: &str) -> Value {
    let is_ours = |item: &&Value| {
        item["name"]
            .as_str()
            .is_some_and(|name| name.contains("ravenclaws"))
    };
    reply["result"][list]
        .as_array()
        .unwrap()
        .iter()
        .filter(|item| !is_ours(item))
        .cloned()
        .collect()
}

fn two_servers() -> (World, Client, [Puppet; 2]) {
    let stages = [Stage::new(), Stage::new()];
    let world = World::with(
        &(stages[0].entry("x", "auto_approve = ['*']")
            + &stages[1].entry("y", "auto_approve = ['*']")),
    );
    let mut client = Client::start(&world);
    client.initialize("2025-11-25", json!({}));
    (world, client, stages.each_ref().map(Stage::older))
}

#[test]
fn a_resource_goes_to_the_server_that_lists_it_has_its_template_or_linked_to_it() {
    let (_world, mut client, mut servers) = two_servers();
    client.send(request(1, "resources/list", json!({})));
    servers[0].answer(
        "resources/list",
        json!({"resources": [{"uri": "both://a"}], "nextCursor": "2"}),
    );
    assert_eq!(
        servers[0].answer("resources/list", json!({"resources": [{"uri": "x://a"}]}))["cursor"],
        "2"
    );
    servers[1].answer(
        "resources/list",
        json!({"resources": [{"uri": "both://a"}]}),
    );
    let renamed = "ravenclaws://servers/y/both://a";
    assert_eq!(
        each(&of_servers(client.reply(), "resources"), "uri"),
        json!(["both://a", "x://a", renamed])
    );
    client.send(request(1, "resources/templates/list", json!({})));
    servers[0].answer(
        "resources/templates/list",
        json!({"resourceTemplates": [{"uriTemplate": "db://{any}"}]}),
    );
    servers[1].answer(
        "resources/templates/list",
        json!({"resourceTemplates": [{"uriTemplate": "db://users/{id}"}]}),
    );
    client.reply();
    client.send(call(1, "y__a", json!({})));
    servers[1].answer("tools/call", json!({"content": [{"type": "resource_link", "uri": "made://1"}, {"type": "resource_link", "uri": "db://orders"}]}));
    client.reply();

    for (uri, server, own) in [
        ("both://a", 0, "both://a"),
        (renamed, 1, "both://a"),
        ("db://users/7", 1, "db://users/7"),
        ("db://orders", 0, "db://orders"),
        ("made://1", 1, "made://1"),
        ("x://unlisted", 0, "x://unlisted"),
    ] {
        client.send(read(uri));
        assert_eq!(
            servers[server].answer("resources/read", json!({"contents": []}))["uri"],
            own
        );
        assert_eq!(client.reply()["result"], json!({"contents": []}));
    }
    client.send(read("nobody://has"));
    let unknown = client.reply()["error"].clone();
    assert_eq!(
        (&unknown["code"], &unknown["data"]["uri"]),
        (&json!(-32002), &json!("nobody://has"))
    );
}

#[test]
fn prompts_have_their_servers_prefix_and_a_list_that_loops_fails_alone() {
    let (world, mut client, mut servers) = two_servers();
    client.send(request(1, "prompts/list", json!({})));
    for _ in 0..2 {
        drop(servers[0].answer(
            "prompts/list",
            json!({"prompts": [], "nextCursor": "again"}),
        ))
    }
    servers[1].answer(
        "prompts/list",
        json!({"prompts": [{"name": "p", "x-extra": 1}]}),
    );
    assert_eq!(
        of_servers(client.reply(), "prompts"),
        json!([{"name": "y__p", "x-extra": 1}])
    );
    client.send(request(
        2,
        "prompts/get",
        json!({"name": "y__p", "arguments": {"k": "v"}}),
    ));
    assert_eq!(
        servers[1].answer("prompts/get", json!({"messages": []})),
        json!({"name": "p", "arguments": {"k": "v"}})
    );
    client.reply();
    client.send(request(
        3,
        "completion/complete",
        json!({"ref": {"type": "ref/prompt", "name": "y__p"}, "argument": {}}),
    ));
    assert_eq!(
        servers[1].answer("completion/complete", json!({}))["ref"],
        json!({"type": "ref/prompt", "name": "p"})
    );
    client.reply();
    let two_ways = json!({"ref": {"type": "ref/prompt", "name": "y__p", "uri": "x://a"}});
    assert_eq!(
        client.ask(request(4, "completion/complete", two_ways))["error"]["code"],
        -32602
    );
    let calls = json!(world.records("call"));
    assert_eq!(
        each(&calls, "tool"),
        json!(["y__prompts/get", "y__prompts/get", "completion/complete"])
    );
    assert_eq!(
        calls[0]["arguments"],
        json!({"name": "y__p", "arguments": {"k": "v"}})
    );

    servers[1].notify("prompts/list_changed", json!({}));
    servers[1].answer("prompts/list", json!({"prompts": []}));
    client.notified("prompts/list_changed");
    eventually(|| {
        world
            .records("listing")
            .iter()
            .filter(|record| record["list"] == "prompts")
            .count()
            == 2
    });
}

#[test]
fn resources_need_approval_and_rules_and_the_guards_on_files_apply() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['a']"));
    let mut client = Client::start(&world);
    client.send(read("db://a"));
    let mut server = stage.older();
    let refusal = client.reply()["error"].clone();
    assert_has(
        &refusal["message"],
        r#"add \"resources/read\" to the `s` server's auto_approve"#,
    );
    assert_eq!(refusal["data"]["ravenclaws/decision"]["effect"], "deny");

    world.write(
        "agent.toml",
        stage.entry(
            "s",
            "auto_approve = ['resources/read']\n[[rules]]\ntool = 's__prompts/*'\neffect = 'deny'",
        ),
    );
    eventually(|| !world.records("reload").is_empty());
    client.send(read("file:///project/only/a/name"));
    server.answer(
        "resources/read",
        json!({"contents": [], "ttlMs": 60000, "cacheScope": "public"}),
    );
    assert_eq!(
        client.reply()["result"],
        json!({"contents": [], "ttlMs": 0, "cacheScope": "private"})
    );
    let secret = client.ask(read(&format!("file://{}/%2eenv", world.work.display())));
    assert_eq!(
        secret["error"]["data"]["ravenclaws/decision"]["rule"],
        "secret_files"
    );
    client.send(request(1, "prompts/list", json!({})));
    server.answer("prompts/list", json!({"prompts": [{"name": "p"}]}));
    assert_eq!(of_servers(client.reply(), "prompts"), json!([]));
    assert_has(
        client.ask(request(1, "prompts/get", json!({"name": "s__p"}))),
        "a rule denies `s__prompts/get`",
    );
    assert_eq!(
        world.run(&["policy", "explain", "s__prompts/get"]).status,
        1
    );
}

#[test]
fn a_subscription_is_shared_survives_a_restart_and_ends_with_its_last_client() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
    let served = Served::start(&world);
    let mut server = stage.older();
    let older = served.session(json!({}));
    let deaf = served.session(json!({}));
    let mut stream = older.send("GET");
    let mut unconcerned = deaf.send("GET");
    let mut subscribed = older.post(&request(1, "resources/subscribe", json!({"uri": "db://a"})));
    server.answer("resources/subscribe", json!({}));
    assert_eq!(subscribed.next()["result"], json!({}));
    let filter = json!({"notifications": {"resourceSubscriptions": ["db://a"]}});
    let mut listening = served.modern(&modern(
        request("mine", "subscriptions/listen", filter.clone()),
        json!({}),
    ));
    server.answer("resources/subscribe", json!({}));
    assert_eq!(
        listening.next()["params"]["notifications"],
        filter["notifications"]
    );

    drop(server);
    let mut server = stage.older();
    assert_eq!(
        server.answer("resources/subscribe", json!({}))["uri"],
        "db://a"
    );
    for uri in ["db://ab", "db://a/part"].iter() {
        server.notify("resources/updated", json!({"uri": uri}));
    }
    server.notify("message", json!({"level": "info", "data": "for all"}));
    let is_news = |frame: &Value| frame["method"].as_str().unwrap().ends_with("list_changed");
    let mut heard = std::iter::repeat_with(|| stream.next())
        .filter(|frame| !is_news(frame))
        .map(|frame| frame["params"]["uri"].clone());
    assert_eq!(heard.find(Value::is_string).unwrap(), "db://a/part");
    assert_eq!(
        listening.next()["params"],
        json!({"uri": "db://a/part", "_meta": {"io.modelcontextprotocol/subscriptionId": "mine"}})
    );
    assert_eq!(
        std::iter::repeat_with(|| unconcerned.next())
            .find(|frame| !is_news(frame))
            .unwrap()["params"]["data"],
        "for all"
    );

    assert_eq!(
        older
            .post(&request(
                2,
                "resources/unsubscribe",
                json!({"uri": "db://a"})
            ))
            .next()["result"],
        json!({})
    );
    drop(listening);
    server.expect("resources/unsubscribe");
}

#[test]
fn an_older_clients_subscription_becomes_a_2026_stream() {
    let (_world, mut client, stage) = older_client(json!({}), "");
    let mut server = stage.modern();
    client.send(request(1, "resources/subscribe", json!({"uri": "db://a"})));
    let listen = server.expect("subscriptions/listen");
    let tag = json!({"io.modelcontextprotocol/subscriptionId": listen["id"]});
    server.notify(
        "subscriptions/acknowledged",
        json!({"_meta": tag, "notifications": listen["params"]["notifications"]}),
    );
    assert_eq!(client.reply()["result"], json!({}));
    server.notify("resources/updated", json!({"_meta": tag, "uri": "db://a"}));
    assert_eq!(
        client.notified("resources/updated"),
        json!({"uri": "db://a"})
    );
    client.ask(request(
        2,
        "resources/unsubscribe",
        json!({"uri": "db://a"}),
    ));
    assert_eq!(
        server.expect("notifications/cancelled")["params"]["requestId"],
        listen["id"]
    );
}

#[test]
fn a_log_message_passes_at_its_clients_level_and_is_counted() {
    let (world, mut client, stage) = older_client(json!({}), "");
    let mut server = stage.older();
    assert_eq!(
        client.ask(request(1, "logging/setLevel", json!({"level": "loud"})))["error"]["code"],
        -32602
    );
    client.ask(request(1, "logging/setLevel", json!({"level": "warning"})));
    assert_eq!(
        server.answer("logging/setLevel", json!({}))["level"],
        "warning"
    );
    for level in ["info", "error"].iter() {
        server.notify("message", json!({"level": level, "data": 1}));
    }
    server.notify("unheard/of", json!({}));
    assert_eq!(client.notified("message")["level"], "error");
    eventually(|| !world.records("notifications").is_empty());
    let counts = &world.records("notifications")[0];
    assert_eq!(
        json!([counts["passed"], counts["dropped"]]),
        json!([{"notifications/message": 1}, {"notifications/message": 1, "other": 1}])
    );
}

#[test]
fn a_list_is_read_again_for_each_listing_and_each_miss_whatever_its_server_promises() {
    let (_world, mut client, stage) = older_client(json!({}), "pin = false");
    let mut server = stage.older();
    assert!(client.tool_names().contains(&"s__a".into()));
    client.send(call(1, "s__new", json!({})));
    server.answer("tools/list", tools(&["new"]));
    server.answer("tools/call", text("ran"));
    assert_eq!(client.reply()["result"], text("ran"));
    for uri in ["db://a", "db://b"] {
        client.send(request(1, "resources/list", json!({})));
        server.answer("resources/list", json!({"resources": [{"uri": uri}]}));
        assert_eq!(client.reply()["result"]["resources"][0]["uri"], uri);
    }

    // A copy that comes too late for its listing is announced.
    client.send(request(1, "resources/list", json!({})));
    let late = server.expect("resources/list");
    assert_eq!(client.reply()["result"]["resources"][0]["uri"], "db://b");
    server.reply(&late, json!({"resources": []}));
    client.notified("resources/list_changed");
}

#[test]
fn a_servers_instructions_reach_the_client_and_wrap_shows_its_whole_greeting() {
    let greeting = json!({"capabilities": everything(), "serverInfo": {"name": "it", "version": "2"}, "instructions": "Use me well."});
    let (world, mut client, stage) = older_client(json!({}), "");
    let mut server = stage.accept();
    assert_eq!(server.greet(greeting.clone())["clientInfo"]["name"], "test");
    server.answer("tools/list", tools(&[]));
    client.tool_names();
    client.close();
    let told = Client::start(&world).initialize("2025-11-25", json!({}));
    assert_has(
        told["instructions"].as_str().unwrap(),
        "The `s` server, whose tools start with `s__`, says:\nUse me well.",
    );

    let stage = Stage::new();
    world.write("agent.toml", stage.entry("puppet", ""));
    let mut wrapped = Client::of(&mut world.command(&[
        "wrap",
        "--",
        fixture("puppet.sh").to_str().unwrap(),
        &stage.port().to_string(),
    ]));
    wrapped.send(hello("2025-06-18", json!({})));
    let mut server = stage.accept();
    assert_eq!(
        server.greet(greeting.clone())["protocolVersion"],
        "2025-06-18"
    );
    server.answer("tools/list", tools(&[]));
    wrapped.reply();
    wrapped.send(notification("initialized", json!({})));
    wrapped.tool_names();
    let told = wrapped.initialize("2025-06-18", json!({}));
    for key in ["capabilities", "serverInfo", "instructions"].iter() {
        assert_eq!(told[key], greeting[key]);
    }
}
