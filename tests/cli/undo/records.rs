//! The `changes` and `undo` records, and what `changes` shows.

use serde_json::json;

use super::{change_rows, changes, last_call, undo, world_with};
use crate::client::{Client, call, notification};
use crate::world::{assert_has, eventually};

#[test]
fn a_record_holds_paths_salted_digests_and_the_programs_that_started() {
    let world = world_with("");
    world.write("twin.md", "hello\n");
    world
        .jailed("false && cat x; env sed -i s/hello/bye/ README.md twin.md; ./absent; true")
        .ok();
    world.shell("rm twin.md").ok();

    let records = world.records("changes");
    let programs: Vec<_> = records[0]["programs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|path| path.as_str().unwrap().rsplit('/').next().unwrap())
        .collect();
    assert_eq!(programs, ["bash", "env", "sed"]);
    assert_eq!(
        (&records[0]["call"], &records[0]["modified"]),
        (&json!(2), &json!(2))
    );

    // The same content has another digest in another record.
    let file = &records[0]["files"][1];
    assert_eq!(file["path"], json!(world.path("twin.md")));
    assert_eq!(file["after"].as_str().unwrap().len(), 64);
    assert_ne!(file["after"], records[1]["files"][0]["before"]);
    assert_has(
        world.ok(&["audit", "match", "2", "README.md"]).stdout,
        "is the new content of",
    );
    assert_eq!(world.run(&["audit", "match", "2", "script.sh"]).status, 1);

    let readme = world.path("README.md").display().to_string();
    assert_has(
        world.ok(&["audit", "show", "2"]).stdout,
        &format!("modified      {readme}"),
    );
    let summary = world.ok(&["audit", "show", "--summary", "--json"]).json();
    assert_eq!(summary["files"][&readme]["modified"], 1);
    world.ok(&["audit", "prove", "2", "-o", "../proof"]);
    assert_has(
        world.ok(&["audit", "verify", "../proof"]).stdout,
        "2 modified",
    );
}

#[test]
fn a_record_is_bounded_and_the_listing_is_whole() {
    let world = world_with("");
    for number in 0..500 {
        world.write(&format!("many/{number}"), "x");
    }
    let answer = world.shell("rm -r many");
    assert_has(answer.ok(), "deleted 500 files that git does not hold");
    assert_has(answer.ok(), "and 495 more. If that was not meant");

    let record = &world.records("changes")[0];
    let listed = record["files"].as_array().unwrap().len();
    assert_eq!(
        (listed, &record["more_files"], &record["deleted"]),
        (200, &json!(301), &json!(501))
    );
    assert_eq!(changes(&world, &[]).len(), 501);

    // Without the copies, the record is what is left.
    world.ok(&["cache", "clean", "undo"]);
    let rows = change_rows(&world, &[]);
    assert!(rows.len() == 200 && rows.iter().all(|row| row["undoable"] == false));
    assert_has(world.ok(&["changes"]).stdout, "and 301 more");
}

#[test]
fn a_cancelled_call_has_its_record_too() {
    let world = world_with("");
    let mut client = Client::start(&world);
    client.send(call(
        1,
        "shell",
        json!({"command": "rm README.md; sleep 1000"}),
    ));
    eventually(|| !world.path("README.md").exists());
    client.send(notification("cancelled", json!({"requestId": 1})));

    eventually(|| {
        world
            .records("changes")
            .iter()
            .any(|record| record["deleted"] == 1)
    });
    undo(&world, &[]);
    assert_eq!(world.read("README.md"), "hello\n");
}

#[test]
fn an_undo_is_logged_with_its_changes() {
    let world = world_with("");
    world.shell("rm README.md").ok();
    let number = undo(&world, &[]);

    let record = &world.records("undo")[0];
    assert_eq!(
        (record["seq"].to_string(), &record["calls"]),
        (number.clone(), &json!([2]))
    );
    assert_eq!(changes(&world, &[&number]), ["created README.md"]);
    assert_eq!(change_rows(&world, &["2"])[0]["undone"], true);
    assert_has(world.ok(&["audit", "show", &number]).stdout, "created  ");
    world.assert_log_verifies();
}

#[test]
fn changes_lists_this_project_and_takes_the_filters() {
    let world = world_with("");
    assert_eq!(
        world.ok(&["changes"]).stdout,
        "No changes to files are recorded.\n"
    );
    world.shell("rm README.md").ok();
    let other = world.write("../other/file", "");
    let other = other.parent().unwrap().to_str().unwrap();
    let mut elsewhere = world.program(crate::world::binary());
    elsewhere.current_dir(other).args([
        "--allow-write",
        "mcp",
        "call",
        "shell",
        r#"{"command": "rm file"}"#,
    ]);
    assert!(elsewhere.output().unwrap().status.success());

    assert_eq!(changes(&world, &[]), ["deleted README.md"]);
    assert_eq!(
        changes(&world, &["--project", other]),
        [format!("deleted {other}/file")]
    );
    assert_eq!(
        changes(&world, &[&last_call(&world)]),
        [format!("deleted {other}/file")]
    );
    assert!(changes(&world, &["--tool", "write_file"]).is_empty());
    assert!(changes(&world, &["--until", "2020-01-01"]).is_empty());

    undo(&world, &[]);
    assert!(world.path("README.md").exists() && !world.path("../other/file").exists());
}

#[test]
fn each_diff_shows_its_own_call() {
    let world = world_with("");
    world
        .shell("echo one >> README.md; printf '\\0' > binary")
        .ok();
    world.shell("sed -i s/one/two/ README.md").ok();
    let shown = world.ok(&["changes", "--diff"]).stdout;
    assert_has(&shown, " hello\n+one\n");
    assert_has(&shown, " hello\n-one\n+two\n");
    assert_has(&shown, "binary\n(not shown: it is not text)");

    world.write("README.md", "user\n");
    let shown = world.ok(&["changes", &last_call(&world), "--diff"]).stdout;
    assert_has(shown, "has changed since, and is compared as it is now");
}

#[test]
fn diffs_hide_secrets_and_cannot_drive_the_terminal() {
    let config = "[security]\nallowed_paths = ['.', '.env']\nallowed_shell_commands = ['*']\n";
    let world = crate::world::World::with(config);
    let token = format!("ghp_{}", "s3same".repeat(6));
    let key_lines =
        "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCs3sameggSjAgEAAoIBAQC7VJTUt9Us8cKj\n".repeat(9);
    let key = format!("-----BEGIN PRIVATE KEY-----\n{key_lines}-----END PRIVATE KEY-----\n");
    world.write(
        "settings.py",
        format!("TOKEN = '{token}'\ndb_password = \"open s3same now\"\n"),
    );
    world.write("app.json", "{\n  \"password\": \"s3same\"\n}\n");
    world.write("fixture.txt", key);
    world.write(".env", "PLAIN=s3same\n");

    let script = "echo shown >> settings.py; rm app.json; sed -i 6s/M/N/ fixture.txt; echo B=s3same >> .env; \
                  printf 'a\\033[2Jb\\n' > $'name\\033[2J\\n  deleted   forged'";
    world.jailed(script).ok();
    for flags in [
        &["changes", "--diff"][..],
        &["changes", "--diff", "--json"],
        &["undo", "--dry-run"],
    ] {
        let shown = world.ok(flags).stdout;
        assert!(
            !shown.contains("s3same") && !shown.contains('\x1b'),
            "{shown}"
        );
        assert!(!shown.contains("\n  deleted   forged"), "{shown}");
    }
    let shown = world.ok(&["changes", "--diff"]).stdout;
    assert_has(&shown, "+shown");
    assert_has(&shown, ".env\n(not shown: it is a secret file)");

    world.shell("mv .env plain && echo C=3 >> plain").ok();
    assert!(!world.ok(&["changes", "--diff"]).stdout.contains("s3same"));

    undo(&world, &["--since", "1h"]);
    assert_eq!(world.read(".env"), "PLAIN=s3same\n");
}
