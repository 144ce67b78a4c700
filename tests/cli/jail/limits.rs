//! The limits hold for a jail's whole process tree, and the result names the one that was hit.

use serde_json::json;

use crate::client::Client;
use crate::upstream::entry;
use crate::world::{OPEN, World, assert_has};

/// A world with `./hog`, which holds what it takes until the file `go` exists.
fn world_with(config: &str) -> World {
    let world = World::with(config);
    world.write("hog.c", include_str!("hog.c"));
    assert_eq!(world.unguarded("cc -pthread hog.c -o hog").status, 0);
    world
}

fn limited(limits: &str) -> World {
    world_with(&format!("{OPEN}[limits]\n{limits}"))
}

/// `command` is stopped at the limit `key`, which is logged. It passes once the Fix is followed.
#[track_caller]
fn assert_stopped_until_raised(world: &World, key: &str, commands: &[&str]) {
    for command in commands {
        let answer = world.shell(command);
        assert_has(answer.error(), &format!("Fix: raise [limits] {key}."));
        let record = world.records("jail").pop().unwrap();
        assert_has(&record["stopped"], &format!(r#""limit":"{key}""#));
    }
    world.write("agent.toml", format!("{OPEN}[limits]\n{key} = 1000"));
    world.write("go", "");
    world.shell(&commands.join(" && ")).ok();
}

#[test]
fn memory_is_summed_over_the_tree_whatever_its_kind() {
    let commands = [
        "./hog private 12 4",
        "./hog private 12 4 | cat",
        "./hog shared 40",
        "./hog memfd 40",
        "./hog shm 40",
        "./hog headless 40",
    ];
    assert_stopped_until_raised(&limited("memory_mb = 32"), "memory_mb", &commands);
}

#[test]
fn reserved_memory_does_not_count_and_a_shared_page_counts_once() {
    let world = limited("memory_mb = 64");
    let script =
        "./hog reserve 1000000 & a=$!; ./hog inherited 20 8 & b=$!; ./hog mapped-memfd 30 & c=$!
        sleep 1; touch go; wait $a && wait $b && wait $c";
    world.jailed(script).ok();
}

#[test]
fn processes_and_threads_are_counted_for_root_too() {
    let commands = ["./hog none 0 30", "./hog threads 30"];
    assert_stopped_until_raised(&limited("processes = 20"), "processes", &commands);
}

#[test]
fn processor_time_is_summed_over_the_tree() {
    assert_stopped_until_raised(&limited("cpu_secs = 1"), "cpu_secs", &["./hog spin 3 4"]);
}

#[test]
fn the_limits_of_one_process_are_named_too() {
    let commands = ["head -c 2000000 /dev/zero > big", "truncate -s 2M large"];
    assert_stopped_until_raised(&limited("file_mb = 1"), "file_mb", &commands);
    assert_stopped_until_raised(
        &limited("open_files = 32"),
        "open_files",
        &["./hog files 40"],
    );
}

#[test]
fn a_job_is_held_to_the_limits() {
    let world = limited("memory_mb = 32");
    let mut client = Client::start(&world);
    let arguments = json!({"command": "./hog private 12 4", "background": true});
    let started = client.call("shell", arguments);
    let ended = client.call("job", json!({"id": 1, "wait_secs": 30}));
    assert_eq!(ended.0["structuredContent"]["running"], false);
    assert_has(
        [started.text(), ended.text()].concat(),
        "[limits] memory_mb",
    );
}

#[test]
fn a_server_is_held_to_the_limits() {
    let server = entry("s", "auto_approve = ['*']\nread_only_paths = ['.']");
    let world = world_with(&format!("{server}\n[limits]\nmemory_mb = 32"));
    let command = format!("{} private 12 4", world.path("hog").display());
    let answer = world.call("s__run", json!({"command": command}));
    assert!(answer.failed());
    assert_has(&answer.0, "[limits] memory_mb");
}

#[test]
fn doctor_says_how_the_limits_are_held() {
    // The test's own process is in the same cgroup, so that is never the binary's alone.
    let report = World::new().run(&["doctor", "--json"]).json();
    assert_eq!(report["limits"], "watched");
}
