//! What jailed servers change.

use serde_json::json;

use super::{change_rows, changes, refused_undo, undo};
use crate::client::Client;
use crate::upstream::entry;
use crate::world::{World, assert_has, eventually};

const WRITES: &str = "auto_approve = ['*']\nallowed_paths = ['.']";

fn run(client: &mut Client, command: &str) -> String {
    client
        .call("s__run", json!({"command": command}))
        .0
        .to_string()
}

#[test]
fn each_call_to_a_server_is_undone_apart() {
    let world = World::with(&entry("s", WRITES));
    let mut client = Client::start(&world);
    run(&mut client, "echo one >> README.md");
    run(&mut client, "echo two >> README.md; echo data > $HOME/data");
    assert_has(
        run(&mut client, "rm README.md"),
        "deleted 1 file that git does not hold",
    );
    assert_eq!(
        changes(&world, &["--server", "s"]),
        [
            "modified README.md",
            "modified README.md",
            "deleted README.md"
        ]
    );

    for earlier in ["hello\none\ntwo\n", "hello\none\n", "hello\n"] {
        undo(&world, &[]);
        assert_eq!(world.read("README.md"), earlier);
    }
    client.close();
    world.assert_log_verifies();
}

/// A world whose server runs `setup` as it starts. Its script lies in `world`.
fn server_with(world: &World, setup: &str) -> World {
    let server = crate::world::fixture("server.sh");
    let script = world.write(
        "../server.sh",
        format!(
            "#!/bin/bash\n{setup}\n{}",
            std::fs::read_to_string(server).unwrap()
        ),
    );
    super::set_mode(&script, 0o755);
    let mut served = World::new();
    let config = format!(
        "[[mcp.servers]]\nname = 's'\ncommand = 'bash'\nargs = ['{}']\n{WRITES}\n",
        script.display()
    );
    served.flags = vec![
        "--config".into(),
        served.write("agent.toml", config).display().to_string(),
    ];
    served
}

#[test]
fn a_file_that_a_server_holds_open_is_listed_as_not_undoable() {
    let scripts = World::new();
    let world = server_with(&scripts, "exec 7>> README.md");
    let mut client = Client::start(&world);
    run(&mut client, "true");
    run(&mut client, "echo row >&7; echo > other");

    let rows = change_rows(&world, &[]);
    let undoable: Vec<_> = rows
        .iter()
        .map(|row| (&row["kind"], &row["undoable"]))
        .collect();
    assert_eq!(
        undoable,
        [
            (&json!("modified"), &json!(false)),
            (&json!("created"), &json!(true))
        ]
    );
    assert_has(refused_undo(&world, &[]), "README.md has no copy");

    undo(&world, &["--force"]);
    assert!(world.read("README.md") == "hello\nrow\n" && !world.path("other").exists());
    client.close();
    let records = world.records("changes");
    assert!(
        records
            .iter()
            .any(|record| record["files"][0]["not_kept"] == true)
    );
}

#[test]
fn what_a_server_changes_between_calls_belongs_to_its_launch() {
    let scripts = World::new();
    let world = server_with(&scripts, "rm README.md");
    let mut client = Client::start(&world);
    run(&mut client, "echo > made");
    client.close();

    let launch = world.records("launch")[0]["seq"].clone();
    assert_eq!(world.records("changes")[0]["launch"], launch);
    undo(&world, &[]);
    assert!(!world.path("made").exists() && !world.path("README.md").exists());
    undo(&world, &[&launch.to_string()]);
    assert_eq!(world.read("README.md"), "hello\n");
}

#[test]
fn a_server_that_dies_in_a_call_has_lost_nothing() {
    let world = World::with(&entry("s", WRITES));
    let mut client = Client::start(&world);
    assert_has(
        run(&mut client, "rm README.md; kill -9 0"),
        "failed during this call",
    );
    eventually(|| !world.records("changes").is_empty());
    undo(&world, &[]);
    assert_eq!(world.read("README.md"), "hello\n");
}
