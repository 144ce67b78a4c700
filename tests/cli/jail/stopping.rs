//! However a command is stopped, its whole tree gets SIGTERM first, and SIGKILL if that is not enough.

use serde_json::json;

use crate::client::{Client, call, notification};
use crate::world::{OPEN, World, assert_has, eventually, is_running};

/// A child in a session of its own, which prints as it cleans up.
const CLEANS_UP: &str = "setsid bash -c 'trap \"echo cleaning; rm lock; exit\" TERM; sleep 600 & : > lock; wait' & wait";

fn world() -> World {
    let world = World::with(OPEN);
    world.write("script.sh", CLEANS_UP);
    world
}

/// Starts the script, and returns once it holds its lock.
fn start(world: &World, background: bool) -> Client {
    let mut client = Client::start(world);
    client.send(call(
        1,
        "shell",
        json!({"command": "bash script.sh", "background": background}),
    ));
    eventually(|| world.path("lock").exists());
    client
}

#[test]
fn a_timeout_lets_traps_run() {
    let world = world();
    // On a busy machine, the time can be up before the trap is set.
    eventually(|| {
        let answer = world.call(
            "shell",
            json!({"command": "bash script.sh", "timeout_secs": 1}),
        );
        assert_has(answer.error(), "Timed out");
        answer.stdout() == "cleaning\n" && !world.path("lock").exists()
    });
}

#[test]
fn a_cancellation_lets_traps_run() {
    let world = world();
    let mut client = start(&world, false);
    client.send(notification("cancelled", json!({"requestId": 1})));
    eventually(|| !world.path("lock").exists());
}

#[test]
fn a_pause_lets_traps_run() {
    for background in [false, true] {
        let world = world();
        let _client = start(&world, background);
        world.ok(&["pause"]);
        eventually(|| !world.path("lock").exists());
    }
}

#[test]
fn stopping_a_job_lets_traps_run() {
    let world = world();
    let mut client = start(&world, true);
    client.result().ok();
    assert_eq!(
        client.call("job", json!({"id": 1, "stop": true})).stdout(),
        "cleaning\n"
    );
    assert!(!world.path("lock").exists());
}

#[test]
fn killing_the_instance_lets_traps_run() {
    let world = world();
    drop(start(&world, false));
    eventually(|| !world.path("lock").exists());
}

#[test]
fn what_a_command_leaves_running_can_clean_up() {
    let world = world();
    world
        .shell("bash script.sh & until [ -e lock ]; do sleep 0.01; done")
        .ok();
    assert!(!world.path("lock").exists());
}

#[test]
fn a_process_that_ignores_sigterm_is_killed() {
    let world = World::with(OPEN);
    let marker = format!("604.{}", std::process::id());
    world
        .jailed(&format!(
            "trap '' TERM; sleep {marker} & until grep -q sleep /proc/$!/comm; do :; done"
        ))
        .ok();
    assert!(!is_running(&marker));
}
