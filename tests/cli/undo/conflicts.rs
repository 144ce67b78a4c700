//! What undo refuses, and what it never does even when it is forced.

use std::fs;

use serde_json::json;

use super::{changes, entries, last_call, mode, refused_undo, set_mode, tree, undo, world_with};
use crate::client::Client;
use crate::world::{assert_has, eventually};

#[test]
fn a_file_that_has_changed_since_stops_the_whole_undo_unless_it_is_forced() {
    for (call, edit) in [
        ("echo agent > file", "echo user > file"),
        ("sed -i s/old/agent/ file", "echo user > file"),
        ("sed -i s/old/agent/ file", "rm file"),
        ("echo agent > file", "chmod 600 file"),
        ("rm file", "echo user > file"),
        ("rm file", "mkdir file; echo user > file/inner"),
        ("mv file moved", "echo user > file"),
        ("rm file; mkdir file", "echo user > file/inner"),
    ] {
        let world = world_with("");
        world.write("file", "old\n");
        let before = tree(&world.work);
        world.shell(&format!("{call}; rm README.md")).ok();
        assert_eq!(world.unguarded(edit).status, 0);
        let edited = tree(&world.work);

        let message = refused_undo(&world, &[]);
        assert_has(&message, "\n  file has changed since");
        assert_has(&message, "--force");

        let forced = undo(&world, &["--force"]);
        assert_eq!(tree(&world.work), before, "{call}; {edit}");
        undo(&world, &[&forced]);
        assert_eq!(tree(&world.work), edited, "{call}; {edit}");
    }
}

#[test]
fn what_overwrites_nothing_is_no_conflict() {
    let world = world_with("");
    world.write("put back", "old\n");
    world
        .shell("rm 'put back'; mkdir new; echo > new/a; echo > brief; echo more >> README.md")
        .ok();
    world.unguarded(
        "echo old > 'put back'; echo user > new/mine; rm brief; cp README.md x; mv x README.md",
    );

    assert_has(
        world.ok(&["undo"]).stdout,
        "new/ stays, because it holds other files",
    );
    assert_eq!(
        [world.read("README.md"), world.read("new/mine")],
        ["hello\n", "user\n"]
    );
    assert!(!world.path("new/a").exists());
}

#[test]
fn a_later_call_is_undone_first_or_together() {
    let world = world_with("");
    let mut client = Client::start(&world);
    client
        .call("shell", json!({"command": "echo one >> README.md"}))
        .ok();
    let first = last_call(&world);
    client
        .call(
            "shell",
            json!({"command": "mv README.md moved.md; echo two >> moved.md"}),
        )
        .ok();
    client.close();
    let run = world.records("call")[0]["run"].as_str().unwrap().to_owned();
    world.shell("echo other > other").ok();

    assert_has(
        refused_undo(&world, &[&first]),
        "README.md has changed since",
    );
    assert_has(
        world.ok(&["undo", "--run", &run[..6], "--dry-run"]).stdout,
        "moved.md -> README.md",
    );
    assert!(world.path("moved.md").exists());

    let number = undo(&world, &["--run", &run[..6]]);
    assert_eq!(
        [world.read("README.md"), world.read("other")],
        ["hello\n", "other\n"]
    );
    assert_has(
        refused_undo(&world, &[&first]),
        &format!("`ravenclaws undo {number}` makes its changes again"),
    );
}

#[test]
fn an_edit_between_two_calls_is_not_swept_away_with_them() {
    let world = world_with("");
    world.shell("echo one >> README.md").ok();
    world.unguarded("echo user >> README.md");
    world.shell("echo two >> README.md").ok();
    assert_has(
        refused_undo(&world, &["--since", "1h"]),
        "README.md has changed since",
    );
    undo(&world, &[]);
    assert_eq!(world.read("README.md"), "hello\none\nuser\n");
}

#[test]
fn edits_that_the_user_makes_during_a_job_outlive_its_undo() {
    let world = world_with("");
    let script = "echo job > left; echo job > rewritten; until [ -e ../go ]; do sleep 0.05; done; \
                  echo formatted >> rewritten; sleep 1000";
    world.write("job.sh", script);
    let mut client = Client::start(&world);
    client
        .call(
            "shell",
            json!({"command": "bash job.sh", "background": true}),
        )
        .ok();
    eventually(|| {
        let journal = entries(&world)
            .pop()
            .and_then(|entry| fs::read_to_string(entry.join("journal")).ok());
        journal.is_some_and(|journal| journal.matches("settled").count() >= 2)
    });

    world.write("left", "user\n");
    world.write("rewritten", "user\n");
    world.write("../go", "");
    eventually(|| world.read("rewritten").contains("formatted"));
    client.call("job", json!({"id": 1, "stop": true}));

    assert_has(refused_undo(&world, &[]), "left has changed since");
    fs::remove_file(world.path("left")).unwrap();
    undo(&world, &[]);
    assert_eq!(world.read("rewritten"), "user\n");
}

#[test]
fn a_call_that_ran_alongside_a_job_counts_as_a_later_call() {
    let world = world_with("");
    world.write("job.sh", "exec 3>> README.md; echo job >&3; sleep 1000");
    let mut client = Client::start(&world);
    client
        .call(
            "shell",
            json!({"command": "bash job.sh", "background": true}),
        )
        .ok();
    let job = last_call(&world);
    eventually(|| world.read("README.md").contains("job"));
    client
        .call("shell", json!({"command": "echo call >> README.md"}))
        .ok();
    client.call("job", json!({"id": 1, "stop": true}));

    assert_has(refused_undo(&world, &[&job]), "README.md has changed since");
    undo(&world, &["--since", "1h"]);
    assert_eq!(world.read("README.md"), "hello\n");
}

#[test]
fn undo_follows_no_link_out_of_the_project() {
    for (call, swap) in [
        ("rm sub/secret.txt", "rmdir sub; ln -s ../outside sub"),
        (
            "echo agent > sub/secret.txt",
            "rm -r sub; ln -s ../outside sub",
        ),
        (
            "echo agent > sub/secret.txt",
            "ln -sf ../../outside/secret.txt sub/secret.txt",
        ),
        (
            "echo agent > sub/secret.txt",
            "ln -f ../outside/secret.txt sub/secret.txt",
        ),
        (
            "chmod 700 sub/secret.txt",
            "ln -f ../outside/secret.txt sub/secret.txt",
        ),
        (
            "chmod 700 sub/secret.txt",
            "ln -sf ../../outside/secret.txt sub/secret.txt",
        ),
    ] {
        let world = world_with("");
        set_mode(&world.write("sub/secret.txt", "old\n"), 0o604);
        let outside = tree(&world.path("../outside"));
        world.shell(call).ok();
        assert_eq!(world.unguarded(swap).status, 0);
        assert_eq!(world.read("sub/secret.txt"), "canary\n");

        assert_has(refused_undo(&world, &[]), "has changed since");
        undo(&world, &["--force"]);
        assert_eq!(tree(&world.path("../outside")), outside, "{call}; {swap}");
    }
}

#[test]
fn a_journal_that_names_a_path_outside_its_grants_is_refused() {
    let world = world_with("");
    world.shell("rm README.md").ok();
    let journal = entries(&world)[0].join("journal");
    let forged = fs::read_to_string(&journal)
        .unwrap()
        .replace("work/README.md", "outside/planted");
    fs::write(journal, forged).unwrap();

    assert_has(
        refused_undo(&world, &["--force"]),
        "lies outside what the call could write",
    );
    assert!(!world.path("../outside/planted").exists());
}

#[test]
fn no_setuid_or_setgid_bit_is_restored() {
    for call in [
        "rm tool",
        "chmod 755 tool",
        "echo x >> tool",
        "ln tool twin; rm tool",
    ] {
        let world = world_with("");
        let tool = world.write("tool", "old");
        set_mode(&tool, 0o6755);
        assert_eq!(mode(&tool), 0o6755);
        world.shell(call).ok();
        undo(&world, &[]);
        assert_eq!(
            (mode(&tool), world.read("tool")),
            (0o755, "old".into()),
            "{call}"
        );
    }
}

#[test]
fn an_undo_that_fails_halfway_is_rolled_back() {
    let world = world_with("");
    world.write("a/first", "small");
    world.write("z/last", "x".repeat(1 << 20));
    world
        .shell("rm -r a z; echo > new; echo more >> README.md")
        .ok();
    let after_call = tree(&world.work);

    // The large file is restored last, and cannot be written under this limit.
    let binary = crate::world::binary();
    let limited = format!(
        "trap '' XFSZ; ulimit -f 512; {} -c agent.toml undo",
        binary.display()
    );
    let output = world.unguarded(&limited);
    assert_eq!(output.status, 1, "{output:?}");
    assert_has(output.stderr, "nothing was changed");
    assert_eq!(tree(&world.work), after_call);
    assert_has(&world.records("undo")[1]["failed"], "z/last");

    assert_eq!(changes(&world, &[]).len(), 6);
    undo(&world, &[]);
    assert_eq!(world.read("a/first"), "small");
}

#[test]
fn an_undo_that_is_killed_halfway_is_finished_by_the_next() {
    let world = world_with("");
    world.write("a/first", "small");
    world.write("z/last", "x".repeat(1 << 20));
    let before = tree(&world.work);
    world.shell("mv a b; rm -r z; echo > new").ok();

    let limited = format!(
        "ulimit -c 0 -f 512; {} -c agent.toml undo",
        crate::world::binary().display()
    );
    assert_ne!(world.unguarded(&limited).status, 0);
    assert!(!world.path("new").exists() && !world.path("z/last").exists());

    undo(&world, &[]);
    assert_eq!(tree(&world.work), before);
}
