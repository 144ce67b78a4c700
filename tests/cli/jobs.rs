//! Long work: progress, and commands in the background.

use serde_json::json;

use crate::client::{Client, request};
use crate::world::{OPEN, World, assert_has, eventually, is_running};

#[test]
fn a_running_command_reports_its_last_line_as_progress() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    let arguments = json!({"command": "echo one; echo two; until [ -e go ]; do sleep 0.05; done"});
    client.send(request(
        1,
        "tools/call",
        json!({"name": "shell", "arguments": arguments, "_meta": {"progressToken": 7}}),
    ));
    eventually(|| client.next()["params"]["message"] == "two");
    assert_eq!(client.next()["params"]["progressToken"], 7);
    world.write("go", "");
    assert_eq!(
        client.close().pop().unwrap()["result"]["structuredContent"]["exit_code"],
        0
    );
}

#[test]
fn a_job_is_read_in_parts_until_it_ends() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    let started = client.call(
        "shell",
        json!({"command": "until [ -e go ]; do sleep 0.01; done; echo done; exit 4", "background": true}),
    );
    assert_eq!(
        (
            &started.0["structuredContent"]["job"],
            &started.0["structuredContent"]["running"]
        ),
        (&json!(1), &json!(true))
    );
    world.write("go", "");
    let ended = client.call("job", json!({"id": 1, "wait_secs": 30}));
    assert_eq!(
        ended.0["structuredContent"],
        json!({"stdout": "done\n", "stderr": "", "exit_code": 4, "job": 1, "running": false})
    );
    assert_eq!(client.call("job", json!({"id": 1})).stdout(), "");
    assert_has(client.call("job", json!({"id": 2})).error(), "no job 2");
    client.close();
    assert_eq!(
        world.records("exit")[0]["reason"],
        "it exited with status 4"
    );
}

#[test]
fn jobs_are_limited_can_be_stopped_and_end_with_the_run() {
    let world = World::with(&format!("{OPEN}[limits]\njobs = 1"));
    let mut client = Client::start(&world);
    let marker = format!("603.{}", client.child.id());
    let start = |client: &mut Client| {
        client.call(
            "shell",
            json!({"command": format!("setsid sleep {marker} & wait"), "background": true}),
        )
    };
    start(&mut client).ok();
    assert_eq!(start(&mut client).denied_by(), "limits");
    eventually(|| is_running(&marker));
    client.call("job", json!({"id": 1, "stop": true})).ok();
    assert!(!is_running(&marker));
    start(&mut client).ok();
    eventually(|| is_running(&marker));
    client.close();
    assert!(!is_running(&marker));
    world.assert_log_verifies();
}
