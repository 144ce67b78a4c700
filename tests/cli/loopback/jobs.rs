//! What a command leaves running lasts as a job, which later calls can see and signal.

use serde_json::json;

use super::{run, with_peer};
use crate::client::{Client, call, notification};
use crate::jail::on_each_landlock;
use crate::world::{OPEN, World, assert_has, eventually, is_running};

/// A number of seconds to sleep that no other process has in its command line.
fn marker_for(client: &Client) -> String {
    format!("606.{}", client.child.id())
}

#[test]
fn what_a_command_leaves_is_a_job_that_a_later_call_can_see_and_kill() {
    on_each_landlock(|world| {
        let world = world(OPEN);
        let mut client = Client::start(&world);
        let marker = marker_for(&client);
        for (id, start, target) in [(1, "nohup", "$(cat pid)"), (2, "setsid", "-- -$(cat pid)")] {
            let script = format!("{start} sleep {marker} & echo $! > pid; echo started; exit 3");
            let started = run(&world, &mut client, &script);
            let result = &started.0["structuredContent"];
            assert_eq!([&result["exit_code"], &result["job"]], [3, id]);
            assert_eq!(started.stdout(), "started\n");
            assert_has(started.text(), &format!("goes on as job {id}"));
            eventually(|| is_running(&marker));

            let look = "kill -0 $(cat pid) && cat /proc/$(cat pid)/cmdline";
            assert_has(run(&world, &mut client, look).ok(), &marker);
            // Another run can do none of this.
            let refused = world.jailed(&format!("cat /proc/$(cat pid)/cmdline || kill {target}"));
            assert!(!refused.error().contains(&marker) && is_running(&marker));

            run(&world, &mut client, &format!("kill {target}")).ok();
            let ended = client.call("job", json!({"id": id, "wait_secs": 30}));
            assert_eq!(ended.0["structuredContent"]["running"], false);
            assert_has(run(&world, &mut client, look).error(), "No such process");
        }
        client.close();
        assert_eq!(world.records("exit").len(), 2);
    });
}

#[test]
fn no_signal_reaches_a_jobs_helper_or_the_proxy() {
    on_each_landlock(|world| {
        let world = world(OPEN);
        let mut client = Client::start(&world);
        let script = "sleep 600 & echo $PPID > helper";
        run(&world, &mut client, script).ok();
        for target in [world.read("helper"), client.child.id().to_string()] {
            let script = format!("kill -0 {}", target.trim());
            assert_has(run(&world, &mut client, &script).error(), "not permitted");
            assert_eq!(world.unguarded(&script).status, 0);
        }
    });
}

#[test]
fn such_a_job_is_read_ends_at_a_pause_and_can_be_undone() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    let marker = marker_for(&client);
    let script = format!(
        "echo early > early; (until [ -e ../go ]; do sleep 0.01; done; echo late > README.md; echo later; sleep {marker}) &"
    );
    run(&world, &mut client, &script).ok();
    eventually(|| world.records("changes").len() == 1);
    world.write("../go", "");
    eventually(|| is_running(&marker));
    eventually(|| client.call("job", json!({"id": 1})).stdout() == "later\n");

    world.ok(&["pause"]);
    eventually(|| !is_running(&marker) && world.records("changes").len() == 2);
    let seq = world.records("changes")[1]["call"].to_string();
    world.ok(&["undo", &seq]);
    assert_eq!(world.read("README.md"), "hello\n");
    assert!(!world.path("early").exists());
}

#[test]
fn such_jobs_are_limited_and_end_with_the_run() {
    let world = World::with(&format!("{OPEN}[limits]\njobs = 1"));
    let mut client = Client::start(&world);
    let marker = marker_for(&client);
    run(&world, &mut client, &format!("sleep {marker} &")).ok();
    assert_has(client.call("job", json!({})).ok(), "Job 1: bash ");
    let second = run(&world, &mut client, &format!("sleep 1{marker} &"));
    assert_has(second.ok(), "What it left running was ended");
    assert_has(second.ok(), "raise [limits] jobs");
    assert!(!is_running(&format!("1{marker}")));

    eventually(|| is_running(&marker));
    client.close();
    assert!(!is_running(&marker));
}

#[test]
fn a_call_that_times_out_or_is_cancelled_leaves_nothing() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    let marker = marker_for(&client);
    let command = format!("setsid sleep {marker} & sleep 600");
    let timed_out = client.call("shell", json!({"command": command, "timeout_secs": 1}));
    assert_has(timed_out.error(), "Timed out");
    assert!(!is_running(&marker));

    client.send(call(77, "shell", json!({"command": command})));
    eventually(|| is_running(&marker));
    client.send(notification("cancelled", json!({"requestId": 77})));
    eventually(|| !is_running(&marker));
}

#[test]
fn a_daemon_has_system_v_shared_memory_of_its_own_and_no_other() {
    let world = with_peer(World::with(OPEN));
    let make = format!("./peer segment {} -", std::process::id());
    let users = world.unguarded(&make).stdout;
    let attach = format!("./peer attach {users} -");
    let remove = format!("./peer remove {users} -");
    let refused = world.jailed(&format!("{attach} || {remove}"));
    // The key is taken outside, and is free in the jail.
    let own = world.jailed(&format!(
        "id=$({make}) && ./peer attach $id - && echo -n $id"
    ));
    assert_eq!(world.unguarded(&format!("{attach} && {remove}")).status, 0);

    refused.error();
    let left = world.unguarded(&format!("./peer attach {} -", own.ok()));
    assert_has(left.stderr, "Invalid argument");
}
