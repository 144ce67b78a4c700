//! A server's questions to its client: policed, logged, bridged between the eras, and sent to the right client.

use serde_json::{Value, json};

use crate::client::{Client, call, modern, notification, request, response};
use crate::http_client::Served;
use crate::puppet::{Puppet, Stage, older_client, text};
use crate::world::{World, assert_has, eventually};

pub fn form(id: &str) -> Value {
    request(
        id,
        "elicitation/create",
        json!({"message": id, "requestedSchema": {"type": "object", "properties": {}}}),
    )
}

fn sampling() -> Value {
    request(
        "sample",
        "sampling/createMessage",
        json!({"messages": [], "maxTokens": 1}),
    )
}

pub fn accepted() -> Value {
    json!({"action": "accept", "content": {}})
}

pub fn able() -> Value {
    json!({"sampling": {}, "elicitation": {}, "roots": {}})
}

fn interim(requests: Value) -> Value {
    json!({"resultType": "input_required", "inputRequests": requests, "requestState": "theirs"})
}

fn roots_told(server: &mut Puppet) -> Value {
    json!(
        server.next()["result"]["roots"]
            .as_array()
            .unwrap()
            .iter()
            .map(|root| &root["uri"])
            .collect::<Vec<_>>()
    )
}

#[test]
fn sampling_is_denied_unless_it_is_granted_and_no_rule_grants_it() {
    for (grant, is_allowed) in [
        ("[[rules]]\ntool = '*'\neffect = 'allow'", false),
        ("allow_sampling = true", true),
    ] {
        let (world, mut client, stage) = older_client(able(), grant);
        let mut server = stage.older();
        client.send(call(1, "s__a", json!({})));
        let running = server.expect("tools/call");
        server.send(sampling());
        if is_allowed {
            let question = client.reply();
            assert_eq!(question["params"], sampling()["params"]);
            client.send(response(&question, json!({"model": "m"})));
            assert_eq!(server.next(), response(&sampling(), json!({"model": "m"})));
        } else {
            assert_has(
                &server.next()["error"]["message"],
                "set allow_sampling = true in the `s` server's entry",
            );
        }
        server.reply(&running, text("done"));
        assert_eq!(client.reply()["result"], text("done"));
        let calls = world.records("call");
        assert_eq!(
            json!([
                calls[1]["tool"],
                calls[1]["parent"],
                calls[1]["client"],
                calls[1]["decision"]["effect"] == "allow"
            ]),
            json!([
                "s__sampling/createMessage",
                calls[0]["seq"],
                "test",
                is_allowed
            ])
        );
    }
}

#[test]
fn sampling_cannot_ride_in_a_result_of_either_era() {
    let sample = json!({"method": "sampling/createMessage", "params": {}});
    for start in [Stage::modern, Stage::older] {
        let stage = Stage::new();
        let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
        let served = Served::start(&world);
        let mut server = start(&stage);
        for (result, complaint) in [
            (interim(json!({"a": sample})).to_string(), "may not use the client's model"),
            (
                json!({"resultType": "task", "inputRequests": {"a": sample}}).to_string(),
                "may not use the client's model",
            ),
            (
                json!({"resultType": "input_required", "InputRequests": {"a": sample}}).to_string(),
                "differs only in case",
            ),
            (format!(r#"{{"inputRequests":{{}},"inputRequests":{{"a":{sample}}}}}"#), "repeated"),
            (r#"{"inputRequests":{"a":{"method":"roots/list","method":"sampling/createMessage"}}}"#.into(), "twice"),
        ] {
            let mut exchange = served.modern(&modern(call(1, "s__a", json!({})), able()));
            let id = server.expect("tools/call")["id"].clone();
            server.send(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#));
            let reply = exchange.next();
            assert_has(&reply["result"]["content"][0]["text"], complaint);
            assert!(reply["result"]["inputRequests"].is_null());
        }
    }
}

#[test]
fn a_question_that_is_unknown_unanswerable_or_ruled_out_is_refused_and_logged() {
    let (world, mut client, stage) = older_client(
        json!({"roots": {}}),
        "[[rules]]\ntool = 's__roots/*'\neffect = 'deny'",
    );
    let mut server = stage.older();
    for (question, code) in [
        (form("a"), -32601),
        (request(1, "files/read", json!({})), -32601),
        (request(2, "roots/list", json!({})), -1),
    ] {
        server.send(question);
        assert_eq!(server.next()["error"]["code"], code);
    }
    assert_eq!(
        client.ask(request(1, "ping", json!({})))["result"],
        json!({})
    );
    assert!(
        world
            .records("call")
            .iter()
            .map(|record| &record["decision"]["effect"])
            .eq([&json!("deny"); 3])
    );
}

#[test]
fn a_server_sees_only_the_roots_inside_its_jail_and_with_none_its_own_folders() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "read_only_paths = ['granted']"));
    let uri = |path: &str| format!("file://{}", world.path(path).display());
    world.write("granted/inner/x", "");
    world.link("granted/out", "../../outside");
    let mut client = Client::start(&world);
    client.initialize("2025-11-25", able());
    let mut server = stage.older();
    let outside = [
        uri("../outside"),
        uri("granted/out"),
        uri("granted/../.."),
        uri(""),
        "https://example.test/".into(),
    ];
    for (inside, told) in [
        (Some(uri("granted/inner")), uri("granted/inner")),
        (None, uri("granted")),
    ] {
        server.send(request(1, "roots/list", json!({})));
        let roots: Vec<_> = outside
            .iter()
            .chain(&inside)
            .map(|uri| json!({"uri": uri}))
            .collect();
        let question = client.reply();
        client.send(response(&question, json!({"roots": roots})));
        assert_eq!(roots_told(&mut server), json!([told]));
    }
    client.send(notification("roots/list_changed", json!({})));
    server.expect("notifications/roots/list_changed");

    let mut rootless = Client::start(&world);
    rootless.initialize("2025-11-25", json!({}));
    let mut server = stage.accept();
    assert_eq!(
        server.greet(json!({}))["capabilities"],
        json!({"roots": {"listChanged": true}})
    );
    server.expect("tools/list");
    server.send(request(1, "roots/list", json!({})));
    assert_eq!(roots_told(&mut server), json!([uri("granted")]));
}

#[test]
fn an_older_servers_question_becomes_a_round_of_the_one_call() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
    let served = Served::start(&world);
    let mut server = stage.older();
    let retry = |tool: &str, first: &Value, responses: Value| {
        let params = json!({"name": tool, "inputResponses": responses, "requestState": first["requestState"]});
        served.modern(&modern(request(2, "tools/call", params), able()))
    };
    let mut exchange = served.modern(&modern(call(1, "s__a", json!({})), able()));
    let running = server.expect("tools/call");
    server.send(form("who"));
    let first = exchange.next()["result"].clone();
    let (key, question) = first["inputRequests"]
        .as_object()
        .unwrap()
        .iter()
        .next()
        .unwrap();
    assert_eq!(
        (&first["resultType"], &question["params"]),
        (&json!("input_required"), &form("who")["params"])
    );

    assert_has(
        retry("s__b", &first, json!({key: accepted()})).next(),
        "is for another request",
    );
    let again = retry("s__a", &first, json!({})).next()["result"].clone();
    assert_eq!(again["inputRequests"], first["inputRequests"]);
    assert_has(
        retry("s__a", &first, json!({key: accepted()})).next(),
        "was used already",
    );
    let mut last = retry("s__a", &again, json!({key: accepted()}));
    assert_eq!(server.next(), response(&form("who"), accepted()));
    server.reply(&running, text("done"));
    assert_eq!(last.next()["result"]["content"], text("done")["content"]);
}

#[test]
fn a_call_whose_question_is_never_answered_is_cancelled() {
    let stage = Stage::new();
    let world = World::with(&stage.entry(
        "s",
        "auto_approve = ['*']\ntimeout_secs = 60\n[limits]\ntimeout_secs = 1",
    ));
    let served = Served::start(&world);
    let mut server = stage.older();
    let _exchange = served.modern(&modern(call(1, "s__a", json!({})), able()));
    let running = server.expect("tools/call");
    server.send(form("who"));
    let mut heard = [server.next(), server.next()];
    heard.sort_by_key(|frame| frame["method"].is_null());
    assert_eq!(
        (
            &heard[0]["params"]["requestId"],
            heard[1]["error"].is_object()
        ),
        (&running["id"], true)
    );
}

#[test]
fn a_2026_servers_rounds_become_requests_to_an_older_client() {
    let (world, mut client, stage) = older_client(json!({"elicitation": {}}), "");
    let mut server = stage.modern();
    client.send(call(1, "s__a", json!({"n": 1})));
    server.answer(
        "tools/call",
        interim(json!({"who": form("who"), "where": {"method": "roots/list"}})),
    );
    let question = client.reply();
    client.send(response(&question, accepted()));
    let second = server.answer(
        "tools/call",
        json!({"resultType": "input_required", "requestState": "later"}),
    );
    assert_eq!(
        json!([
            second["arguments"],
            second["inputResponses"],
            second["requestState"]
        ]),
        json!([{"n": 1}, {"who": accepted(), "where": {"roots": []}}, "theirs"])
    );
    let third = server.answer("tools/call", text("done"));
    assert_eq!(
        (&third["inputResponses"], &third["requestState"]),
        (&Value::Null, &json!("later"))
    );
    assert_eq!(client.reply()["result"], text("done"));
    assert_eq!(world.records("call").len(), 3);
}

#[test]
fn a_withdrawn_question_is_withdrawn_from_the_client() {
    let (_world, mut client, stage) = older_client(able(), "");
    let mut server = stage.older();
    server.send(form("who"));
    let question = client.reply();
    server.notify("cancelled", json!({"requestId": "who"}));
    assert_eq!(client.notified("cancelled")["requestId"], question["id"]);
}

#[test]
fn with_several_clients_a_question_goes_to_the_one_whose_call_caused_it() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
    let served = Served::start(&world);
    let mut server = stage.older();
    let [ann, bob] = [served.session(able()), served.session(able())];

    // Both call at once, and each call asks as it starts.
    let mut exchanges = [(&ann, "ann"), (&bob, "bob")]
        .map(|(session, name)| session.post(&call(1, "s__a", json!({"name": name}))));
    let running = [(); 2].map(|()| {
        let running = server.expect("tools/call");
        server.send(form(
            running["params"]["arguments"]["name"].as_str().unwrap(),
        ));
        running
    });
    let questions = exchanges.each_mut().map(|exchange| exchange.next());
    assert_eq!(
        questions
            .each_ref()
            .map(|question| &question["params"]["message"]),
        ["ann", "bob"]
    );
    bob.post(&response(&questions[1], json!({"action": "decline"})))
        .status();
    assert_eq!(
        server.next(),
        response(&form("bob"), json!({"action": "decline"}))
    );
    ann.post(&response(&questions[0], accepted())).status();
    assert_eq!(server.next(), response(&form("ann"), accepted()));
    for running in running.iter() {
        server.reply(running, text("done"));
    }
    for exchange in &mut exchanges {
        assert_eq!(exchange.next()["result"], text("done"));
    }

    // Nothing shows whose question this is, until the other call has ended.
    let (mut asking, _) = (
        ann.post(&call(2, "s__a", json!({}))),
        server.expect("tools/call"),
    );
    let mut quiet = bob.post(&call(2, "s__b", json!({})));
    let other = server.expect("tools/call");
    server.send(form("late"));
    server.send(request("then", "ping", json!({})));
    server.next();
    server.reply(&other, text("no question"));
    assert_eq!(quiet.next()["result"], text("no question"));
    assert_eq!(asking.next()["params"]["message"], "late");
}

#[test]
fn a_cancelled_calls_question_reaches_no_other_client_and_ends_with_it() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
    let served = Served::start(&world);
    let mut server = stage.older();
    let [ann, bob] = [served.session(able()), served.session(able())];
    let cancel = || {
        ann.post(&notification("cancelled", json!({"requestId": 1})))
            .status()
    };
    let (mut asking, _) = (
        ann.post(&call(1, "s__a", json!({}))),
        server.expect("tools/call"),
    );
    server.send(form("open"));
    asking.next();
    cancel();
    server.expect("notifications/cancelled");
    assert_has(&server.next()["error"]["message"], "the call was cancelled");

    let (_cancelled, _) = (
        ann.post(&call(1, "s__a", json!({}))),
        server.expect("tools/call"),
    );
    cancel();
    server.expect("notifications/cancelled");
    let mut other = bob.post(&call(1, "s__a", json!({})));
    let running = server.expect("tools/call");
    server.send(form("private"));
    server.reply(&running, text("no question"));
    assert_eq!(other.next()["result"], text("no question"));
    assert_has(&server.next()["error"]["message"], "no client to ask");
}

#[test]
fn a_retry_is_decided_by_the_policy_of_its_time_and_a_question_takes_a_call_that_can_carry_it() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
    let mut client = Client::start(&world);
    let mut frame = modern(call(1, "s__a", json!({"n": 1})), able());
    client.send(&frame);
    let mut server = stage.older();
    let running = server.expect("tools/call");
    client.send(modern(
        request(
            2,
            "completion/complete",
            json!({"ref": {"type": "ref/resource", "uri": "a://b"}}),
        ),
        able(),
    ));
    server.expect("completion/complete");
    server.send(form("who"));
    frame["params"]["requestState"] = client.reply()["result"]["requestState"].clone();
    frame["params"]["inputResponses"] = json!({"question-1": accepted()});
    let mut changed = frame.clone();
    changed["params"]["arguments"]["n"] = json!(2);
    assert_has(client.ask(changed), "is for another request");

    world.write("agent.toml", stage.entry("s", ""));
    eventually(|| !world.records("reload").is_empty());
    assert_eq!(
        client.ask(frame)["result"]["_meta"]["ravenclaws/decision"]["rule"],
        "auto_approve"
    );
    let heard = [server.next(), server.next()];
    assert!(
        heard
            .iter()
            .any(|frame| frame["params"]["requestId"] == running["id"])
            && heard.iter().all(|frame| frame["result"].is_null())
    );
}

#[test]
fn an_older_clients_result_or_error_carries_no_question_past_the_policy() {
    let (_world, mut client, stage) =
        older_client(able(), "[[rules]]\ntool = '*elicitation*'\neffect = 'deny'");
    let mut server = stage.older();
    let visit =
        json!({"code": -32042, "message": "visit", "data": {"elicitations": [{"mode": "url"}]}});
    for (key, value) in [
        ("error", visit),
        ("result", json!({"inputRequests": {"a": sampling()}})),
    ] {
        client.send(call(1, "s__a", json!({})));
        let id = server.expect("tools/call")["id"].clone();
        server.send(json!({"jsonrpc": "2.0", "id": id, key: value}));
        assert_eq!(
            client.reply()["result"]["_meta"]["ravenclaws/decision"]["effect"],
            "deny"
        );
    }
}
