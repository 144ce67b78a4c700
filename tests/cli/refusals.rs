//! A no is final, whatever the policy has become since the question was put.

use serde_json::{Value, json};

use crate::client::{Client, call, forms, modern, no, response, yes};
use crate::world::{OPEN, World, assert_has, eventually};

const ASKS: &str = "[[rules]]\ntool = 'write_file'\neffect = 'ask'\n";

fn asking() -> World {
    World::with(&format!("{OPEN}{ASKS}"))
}

fn write() -> Value {
    json!({"path": "new", "content": "text"})
}

/// Lets every write through, in the instance that is running.
fn stop_asking(world: &World) {
    world.write("agent.toml", world.read("agent.toml").replace(ASKS, ""));
    eventually(|| !world.records("reload").is_empty());
}

fn waiting(world: &World) -> Vec<String> {
    let listed = world.ok(&["approvals", "list", "--json"]).json();
    listed["waiting"]
        .as_array()
        .unwrap()
        .iter()
        .map(|petition| petition["id"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_form_that_is_declined_or_dismissed_stops_a_call_that_is_since_allowed() {
    for (answer, runs) in [
        (no(), false),
        (json!({"action": "cancel"}), false),
        (yes("once"), true),
    ] {
        let world = asking();
        let mut client = Client::with_forms(&world);
        let question = client.ask(call(1, "write_file", write()));
        stop_asking(&world);
        client.send(response(&question, answer));
        assert_eq!(client.result().failed(), !runs);
        assert_eq!(world.path("new").exists(), runs);
        assert!(waiting(&world).is_empty());
    }
}

#[test]
fn a_2026_retry_with_a_no_or_no_answer_stops_a_call_that_is_since_allowed() {
    for (responses, runs) in [(no(), false), (Value::Null, false), (yes("once"), true)] {
        let world = asking();
        let mut client = Client::start(&world);
        let mut frame = modern(call(1, "write_file", write()), forms());
        frame["params"]["requestState"] = client.ask(&frame)["result"]["requestState"].take();
        frame["params"]["inputResponses"] = json!({"ravenclaws/approval": responses});
        stop_asking(&world);
        assert_eq!(client.ask(&frame)["result"]["isError"], !runs);
        assert_eq!(world.path("new").exists(), runs);
    }
}

#[test]
fn the_commands_no_stops_a_waiting_call_that_is_since_allowed() {
    let world = asking();
    let mut client = Client::with_forms(&world);
    client.ask(call(1, "write_file", write()));
    stop_asking(&world);
    world.ok(&["approvals", "deny", &waiting(&world)[0]]);
    assert_has(client.result().error(), "said no");
    assert!(!world.path("new").exists());
    client.call("write_file", write()).ok();
    client.close();
    assert_eq!(
        world
            .records("approval")
            .iter()
            .filter(|record| record["call"].is_u64())
            .count(),
        1
    );
}

#[test]
fn the_commands_no_stops_the_repeat_of_a_call_that_could_not_wait() {
    for later_policy in [
        OPEN.to_owned(),
        format!("{OPEN}{ASKS}name = 'another reason'"),
    ] {
        let world = asking();
        let id = world.call("write_file", write()).approval().to_owned();
        world.write("agent.toml", later_policy);
        world.ok(&["approvals", "deny", &id]);
        assert_has(world.call("write_file", write()).error(), "said no");
        assert!(!world.path("new").exists());
    }
}

#[test]
fn a_question_that_expires_stops_a_call_that_is_since_approved_for_always() {
    let mut world = World::with(&format!("{OPEN}[limits]\napproval_secs = 3600"));
    world.flags.push("--require-approval".into());
    let other = world
        .call("write_file", json!({"path": "other", "content": ""}))
        .approval()
        .to_owned();
    world.write("agent.toml", format!("{OPEN}[limits]\napproval_secs = 3"));
    let mut client = Client::with_forms(&world);
    client.ask(call(1, "write_file", write()));
    world.ok(&["approvals", "approve", &other, "--scope", "always"]);
    client.result().denied_by();
    assert!(!world.path("new").exists());
    client.call("write_file", write()).ok();
}

#[test]
fn no_question_is_left_to_deny_once_its_call_has_run() {
    let world = asking();
    let id = world.call("write_file", write()).approval().to_owned();
    world.write("agent.toml", OPEN);
    world.call("write_file", write()).ok();
    assert_has(
        world.run(&["approvals", "deny", &id]).stderr,
        "no call waits",
    );
}
