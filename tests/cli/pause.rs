//! `pause` and `resume`.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::client::{Client, call, request};
use crate::puppet::Stage;
use crate::world::{OPEN, World, assert_has, binary, eventually, is_running};

fn write() -> Value {
    json!({"path": "made", "content": ""})
}

#[test]
fn a_pause_ends_what_runs_in_every_instance_and_denies_calls_until_resumed() {
    let stage = Stage::new();
    let mut world = World::with(OPEN);
    let mut first = Client::start(&world);
    let markers = [606, 607].map(|seconds| format!("{seconds}.{}", first.child.id()));
    first
        .call(
            "shell",
            json!({"command": format!("sleep {}", markers[0]), "background": true}),
        )
        .ok();
    first.send(call(
        1,
        "shell",
        json!({"command": format!("sleep {}", markers[1])}),
    ));
    eventually(|| markers.iter().all(|marker| is_running(marker)));
    let other = world.write("other.toml", stage.entry("s", "auto_approve = ['*']"));
    let own = std::mem::replace(&mut world.flags[1], other.display().to_string());
    let mut second = Client::start(&world);
    second.send(call(1, "s__a", json!({})));
    let mut server = stage.older();
    let running = server.expect("tools/call");
    world.flags[1] = own;

    assert_eq!(
        world.run(&["pause", "--json"]).json(),
        json!({"paused": true, "instances": 2, "silent": 0})
    );
    for client in [&mut first, &mut second] {
        assert_has(client.reply(), "this one was stopped");
        assert_eq!(
            client
                .call("read_file", json!({"path": "README.md"}))
                .denied_by(),
            "paused"
        );
    }
    assert_eq!(
        server.expect("notifications/cancelled")["params"]["requestId"],
        running["id"]
    );
    eventually(|| !markers.iter().any(|marker| is_running(marker)));
    assert_eq!(world.call("write_file", write()).denied_by(), "paused");
    assert_has(world.run(&["mcp", "status"]).stdout, "It is paused");
    assert!(!world.path("made").exists());

    assert_eq!(world.run(&["resume"]).status, 0);
    first.call("write_file", write()).ok();
    for client in [first, second] {
        drop(client.close());
    }
    for kind in ["pause", "resume"] {
        let mut by: Vec<_> = world
            .records(kind)
            .iter()
            .map(|record| record["by"].to_string())
            .collect();
        by.sort();
        assert_eq!(by.concat(), r#""command""run""run""#);
    }
    world.assert_log_verifies();
}

#[test]
fn a_call_at_the_command_line_is_stopped_too() {
    let world = World::with(OPEN);
    let marker = format!("608.{}", std::process::id());
    world.write("script.sh", format!("sleep {marker}"));
    let mut command = world.command(&["mcp", "call", "shell", r#"{"command": "bash script.sh"}"#]);
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually(|| is_running(&marker));
    world.run(&["pause"]);
    assert_has(
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(),
        "this one was stopped",
    );
    eventually(|| !is_running(&marker));
}

#[test]
fn a_broken_config_cannot_hinder_a_pause_but_a_resume_must_be_logged() {
    let world = World::with("broken");
    let paused = world.run(&["pause"]);
    assert_eq!(paused.status, 0);
    assert_has(paused.stderr, "only running instances have logged");
    assert_has(world.run(&["resume"]).stderr, "calls stay paused");
    world.write("agent.toml", OPEN);
    assert_eq!(world.call("write_file", write()).denied_by(), "paused");
    for _ in 0..2 {
        assert_eq!(world.run(&["resume"]).status, 0);
    }
    assert_eq!(world.records("resume").len(), 1);
    world.call("write_file", write()).ok();
}

#[test]
fn no_jail_can_reach_the_pause() {
    let world = World::with(&format!(
        "{OPEN}read_only_paths = ['{}']",
        binary().parent().unwrap().display()
    ));
    let script = format!(
        "RAVENCLAWS_HOME={} {} pause",
        world.path("../state").display(),
        binary().display()
    );
    assert_has(
        world.jailed(&script).error(),
        "the state folder cannot be written",
    );
    world.call("write_file", write()).ok();
    assert_eq!(world.unguarded(&script).status, 0);
    assert_eq!(world.call("write_file", write()).denied_by(), "paused");
}

#[test]
fn a_task_can_be_cancelled_during_a_pause() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
    let mut client = Client::start(&world);
    client.send(request(
        1,
        "tools/call",
        json!({"name": "s__a", "task": {}}),
    ));
    let mut server = stage.older();
    server.answer("tools/call", json!({"task": {"taskId": "t"}}));
    client.reply();
    world.run(&["pause"]);
    assert_has(
        client.ask(request(2, "tasks/get", json!({"taskId": "t"}))),
        "paused all calls",
    );
    client.send(request(3, "tasks/cancel", json!({"taskId": "t"})));
    server.answer(
        "tasks/cancel",
        json!({"taskId": "t", "status": "cancelled"}),
    );
    assert_eq!(client.reply()["result"]["status"], "cancelled");
}

#[test]
fn a_pause_ends_a_search() {
    let world = World::with(&format!("{OPEN}[limits]\ntimeout_secs = 3600"));
    // Text, and then a hole that would take many minutes to read.
    let path = world.write("big", "hay\n".repeat(10_000));
    std::fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_len(1 << 42)
        .unwrap();
    let mut client = Client::start(&world);
    let descriptors = format!("/proc/{}/fd", client.child.id());
    let is_open = || {
        std::fs::read_dir(&descriptors)
            .unwrap()
            .flatten()
            .any(|fd| fd.path().read_link().is_ok_and(|to| to == path))
    };
    client.send(call(
        1,
        "search_files",
        json!({"path": "big", "pattern": "needle"}),
    ));
    eventually(is_open);
    world.run(&["pause"]);
    eventually(|| !is_open());
}

#[test]
fn a_server_does_not_start_during_a_pause_but_does_once_calls_resume() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
    world.ok(&["pause"]);
    let mut client = Client::start(&world);
    assert_eq!(client.call("s__a", json!({})).denied_by(), "paused");
    assert_has(world.run(&["mcp", "status"]).stdout, "ravenclaws resume");
    assert!(stage.0.accept().is_err());
    let launches = world.records("launch");
    assert_eq!(launches.len(), 1);
    assert_eq!(launches[0]["decision"]["effect"], "deny");
    assert_eq!(launches[0]["decision"]["rule"], "paused");

    world.ok(&["resume"]);
    client.send(call(1, "s__a", json!({})));
    stage
        .older()
        .answer("tools/call", crate::puppet::text("ran"));
    assert_eq!(client.result().ok(), "ran");
}
