//! Tasks, within each era and across them.

use serde_json::{Value, json};

use crate::client::{Client, call, modern, notification, request, response};
use crate::http_client::Served;
use crate::puppet::{Stage, older_client, text};
use crate::questions::{able, accepted, form};
use crate::world::{World, assert_has};

fn about(method: &str, id: &str) -> Value {
    request(2, method, json!({"taskId": id}))
}

fn started() -> Value {
    json!({"resultType": "task", "taskId": "t", "status": "working", "pollIntervalMs": 1})
}

#[test]
fn an_older_clients_task_is_its_own_and_two_servers_may_use_one_id() {
    let stages = [Stage::new(), Stage::new()];
    let world = World::with(
        &(stages[0].entry("x", "auto_approve = ['*']")
            + &stages[1].entry("y", "auto_approve = ['*']")),
    );
    let served = Served::start(&world);
    let mut servers = stages.each_ref().map(Stage::older);
    let owner = served.session(json!({}));
    let other = served.session(json!({}));
    let mut stream = owner.send("GET");
    for (server, tool, exposed) in [(0, "x__a", "t"), (1, "y__a", "t~y")] {
        let mut exchange = owner.post(&request(
            1,
            "tools/call",
            json!({"name": tool, "task": {"ttl": 5}}),
        ));
        assert_eq!(
            servers[server].answer("tools/call", json!({"task": {"taskId": "t"}}))["task"],
            json!({"ttl": 5})
        );
        assert_eq!(exchange.next()["result"]["task"]["taskId"], exposed);
    }
    servers[1].notify(
        "tasks/status",
        json!({"taskId": "t", "status": "completed"}),
    );
    let status = std::iter::repeat_with(|| stream.next())
        .find(|frame| frame["method"] == "notifications/tasks/status");
    assert_eq!(status.unwrap()["params"]["taskId"], "t~y");
    assert_eq!(
        other.post(&about("tasks/result", "t")).next()["error"]["code"],
        -32602
    );
    assert_eq!(
        other.post(&request(1, "tasks/list", json!({}))).next()["result"],
        json!({"tasks": []})
    );

    let mut exchange = owner.post(&about("tasks/result", "t~y"));
    let related = |id| json!({"_meta": {"io.modelcontextprotocol/related-task": {"taskId": id}}});
    assert_eq!(
        servers[1].answer("tasks/result", related("t"))["taskId"],
        "t"
    );
    assert_eq!(exchange.next()["result"], related("t~y"));
    assert_eq!(
        world.records("call").last().unwrap()["tool"],
        "y__tasks/result"
    );
}

#[test]
fn a_2026_task_passes_and_its_questions_are_policed() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['a']"));
    let mut client = Client::start(&world);
    let declared = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    client.send(modern(call(1, "s__a", json!({})), declared.clone()));
    let mut server = stage.modern();
    server.answer("tools/call", started());
    assert_eq!(client.reply()["result"], started());
    let waiting = |question| json!({"resultType": "complete", "taskId": "t", "status": "input_required", "inputRequests": {"q": question}});
    let mut poll = |question: Value| {
        client.send(modern(about("tasks/get", "t"), declared.clone()));
        server.answer("tasks/get", waiting(question));
        client.reply()
    };
    assert_eq!(poll(form("who"))["result"], waiting(form("who")));
    assert_has(
        &poll(json!({"method": "sampling/createMessage"}))["error"]["message"],
        "allow_sampling",
    );
}

#[test]
fn a_2026_task_is_seen_through_for_an_older_client_and_cancelled_with_its_call() {
    let (_world, mut client, stage) = older_client(able(), "");
    let mut server = stage.modern();
    client.send(call(1, "s__a", json!({})));
    let declared = &server.answer("tools/call", started())["_meta"]["io.modelcontextprotocol/clientCapabilities"];
    assert!(declared["extensions"]["io.modelcontextprotocol/tasks"].is_object());
    let waiting = json!({"status": "input_required", "pollIntervalMs": 1, "inputRequests": {"q": form("who")}});
    server.answer("tasks/get", waiting.clone());
    let question = client.reply();
    client.send(response(&question, accepted()));
    assert_eq!(
        server.answer("tasks/update", json!({}))["inputResponses"],
        json!({"q": accepted()})
    );
    server.answer("tasks/get", waiting);
    server.answer(
        "tasks/get",
        json!({"status": "completed", "result": text("done")}),
    );
    assert_eq!(client.reply()["result"], text("done"));

    client.send(call(2, "s__a", json!({})));
    server.answer("tools/call", started());
    server.expect("tasks/get");
    client.send(notification("cancelled", json!({"requestId": 2})));
    server.expect("notifications/cancelled");
    assert_eq!(server.expect("tasks/cancel")["params"]["taskId"], "t");
}

#[test]
fn a_2026_client_that_listens_hears_each_change_of_its_task() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['a']"));
    let mut client = Client::start(&world);
    let declared = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    client.send(modern(call(1, "s__a", json!({})), declared.clone()));
    let mut server = stage.modern();
    server.answer("tools/call", started());
    client.reply();
    client.send(modern(
        request(
            2,
            "subscriptions/listen",
            json!({"notifications": {"taskIds": ["t"]}}),
        ),
        declared,
    ));
    for status in ["working", "working", "completed"] {
        server.answer(
            "tasks/get",
            json!({"resultType": "complete", "taskId": "t", "status": status, "pollIntervalMs": 1}),
        );
    }
    assert_eq!(
        client.next()["params"]["notifications"],
        json!({"taskIds": ["t"]})
    );
    assert_eq!(
        [(); 2].map(|()| client.notified("tasks")["status"].clone()),
        ["working", "completed"]
    );
}
