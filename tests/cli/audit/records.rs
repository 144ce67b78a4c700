//! What the log holds, and who can verify it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{audited, leaf, read_readme, verdict, with_faults, world_keeping};
use crate::client::{Client, call};
use crate::world::{World, assert_has, binary, eventually, fixture};

#[test]
fn records_are_chained_and_say_who_did_what_under_which_policy() {
    let world = World::new();
    read_readme(&world);
    let mut prev = "0".repeat(64);
    for (seq, line) in world.read("../state/audit.jsonl").lines().enumerate() {
        let record: Value = serde_json::from_str(line).unwrap();
        assert_eq!(
            (&record["seq"], &record["prev"]),
            (&json!(seq), &json!(prev))
        );
        assert_eq!(record["tag"].is_string(), record["type"] != "checkpoint");
        prev = leaf(line);
    }
    let [start, call, result] =
        ["start", "call", "result"].map(|kind| world.records(kind).remove(0));
    assert_eq!(
        (&start["format"], &start["policy_hash"], &start["run"]),
        (&json!(1), &call["policy"], &call["run"])
    );
    assert_eq!(
        start["policy_hash"],
        hex::encode(Sha256::digest(start["policy"].to_string()))
    );
    assert_eq!(
        call["plan"]["paths"],
        json!([{"path": world.path("README.md"), "access": "read"}])
    );
    assert_eq!(
        (&result["call"], &result["outcome"]),
        (&call["seq"], &json!("ok"))
    );
    for (name, mode) in [("", 0o700), ("signing.key", 0o600), ("audit.jsonl", 0o600)] {
        assert_eq!(
            world
                .root
                .join("state")
                .join(name)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            mode
        );
    }
}

#[test]
fn a_stranger_verifies_with_the_key_and_a_checkpoint_alone() {
    let owner = World::new();
    let stranger = World::new();
    read_readme(&owner);
    let key = owner.run(&["audit", "key"]).stdout;
    stranger.write(
        "note",
        format!(
            "\u{feff}{}",
            owner
                .run(&["audit", "checkpoint"])
                .stdout
                .replace('\n', "\r\n")
        ),
    );
    let log = owner.read("../state/audit.jsonl");
    let verify = |text: &str, more: &[&str]| {
        stranger
            .run(
                &[
                    &[
                        "audit",
                        "verify",
                        stranger.write("log", text).to_str().unwrap(),
                    ],
                    more,
                ]
                .concat(),
            )
            .status
    };
    assert_eq!(verify(&log, &[]), 2, "no key is taken from the log");
    assert_eq!(verify(&log, &["--key", &key, "--checkpoint", "note"]), 0);
    assert_eq!(
        verify(&log, &["--key", &stranger.run(&["audit", "key"]).stdout]),
        1
    );
    let to_first_checkpoint: String = log.split_inclusive('\n').take(2).collect();
    assert_eq!(verify(&to_first_checkpoint, &["--key", &key]), 0);
    assert_eq!(
        verify(
            &to_first_checkpoint,
            &["--key", &key, "--checkpoint", "note"]
        ),
        1
    );
}

#[test]
fn a_changed_removed_or_reordered_line_is_named() {
    let world = World::new();
    for _ in 0..2 {
        read_readme(&world);
    }
    let log = world.read("../state/audit.jsonl");
    let lines: Vec<&str> = log.split_inclusive('\n').collect();
    let named = |edited: Vec<&str>, index: usize| {
        fs::write(world.log(), edited.concat()).unwrap();
        assert_eq!(verdict(&world), (1, json!(index + 1)));
    };
    for (index, line) in lines.iter().enumerate() {
        for at in [line.find("prev").unwrap() + 10, line.len() - 12] {
            let changed = format!(
                "{}{}{}",
                &line[..at],
                if &line[at..=at] == "0" { "1" } else { "0" },
                &line[at + 1..]
            );
            named(
                [&lines[..index], &[&changed], &lines[index + 1..]].concat(),
                index,
            );
        }
        named([&lines[..index], &lines[index + 1..]].concat(), index);
        named(lines[..index].to_vec(), index);
    }
    named(
        [&lines[..2], &[lines[3], lines[2]], &lines[4..]].concat(),
        2,
    );
}

#[test]
fn a_log_of_format_1_still_verifies_and_takes_more_records() {
    let world = World::new();
    for name in ["signing.key", "audit.jsonl"] {
        world.write(
            &format!("../state/{name}"),
            fs::read(fixture("format-1").join(name.replace(".key", ".seed"))).unwrap(),
        );
    }
    let entry = &hex::encode(Sha256::digest(world.log().to_str().unwrap()))[..32];
    world.write(
        &format!("../state/checkpoints/{entry}.json"),
        fs::read(fixture("format-1/kept.json")).unwrap(),
    );
    world.assert_log_verifies();
    assert_has(audited(&world, "show", 0), "server__echo");
    world.write("proof", audited(&world, "prove 17", 0));
    assert_has(audited(&world, "verify proof", 0), "all 4 records");
    let old = world.read("../state/audit.jsonl");
    read_readme(&world);
    world.assert_log_verifies();
    assert!(
        world.records("recovery").is_empty()
            && world.read("../state/audit.jsonl").starts_with(&old)
    );
}

#[test]
fn a_log_from_a_pipe_verifies_and_a_converted_one_says_what_happened() {
    let world = World::new();
    read_readme(&world);
    let piped = world.unguarded(&format!(
        "'{}' audit verify <(cat ../state/audit.jsonl)",
        binary().display()
    ));
    assert_eq!(piped.status, 0, "{piped:?}");
    let log = world.read("../state/audit.jsonl");
    for (converted, cause) in [
        (log.replace('\n', "\r\n"), "CRLF"),
        (format!("\u{feff}{log}"), "byte order mark"),
    ] {
        world.write("copy", converted);
        assert_has(audited(&world, "verify copy", 1), cause);
    }
    for (words, cause) in [
        ("verify nothing", "No such file"),
        ("verify .", "regular file"),
        ("verify --key a+b", "NAME+ID+KEY"),
    ] {
        assert_has(audited(&world, words, 2), cause);
    }
}

#[test]
fn calls_share_their_syncs_and_none_runs_if_its_sync_fails() {
    for (durability, runs_unsynced) in [("sync", false), ("batched", true)] {
        let world = world_keeping(&format!("durability = '{durability}'"));
        let faulty = with_faults(&world);
        let syncs = world.root.join("syncs");
        let mut client = Client::of(&mut faulty(
            "SYNCS",
            syncs.to_str().unwrap(),
            &["--mcp-server"],
        ));
        for id in 0..200 {
            client.send(call(id, "read_file", json!({"path": "README.md"})));
        }
        assert!((0..200).all(|_| client.next()["result"]["isError"] == false));
        assert_eq!(client.close().len(), 0);
        assert!((1..100).contains(&fs::read(&syncs).unwrap().len()));

        let mut client = Client::of(&mut faulty(
            "SYNCS",
            world.root.to_str().unwrap(),
            &["--mcp-server"],
        ));
        let answer = client.call("write_file", json!({"path": "made", "content": ""}));
        assert_eq!(
            (!answer.failed(), world.path("made").exists()),
            (runs_unsynced, runs_unsynced)
        );
    }
}

#[test]
fn a_later_sync_does_not_vouch_for_a_write_whose_sync_failed() {
    let world = world_keeping("durability = 'sync'");
    let mut client = Client::of(&mut with_faults(&world)(
        "LOST",
        world.path("lost").to_str().unwrap(),
        &["--mcp-server"],
    ));
    let read = |id| call(id, "read_file", json!({"path": "README.md"}));
    eventually(|| world.path("../state/checkpoints").exists());
    world.write("lost", "");
    // In one line, so that they share a write.
    client.initialize("2025-03-26", json!({}));
    let replies = client.ask(json!([read(1), read(2), read(3), read(4)]));
    assert_eq!(
        replies
            .as_array()
            .unwrap()
            .iter()
            .filter(|reply| reply["result"]["isError"] == true)
            .count(),
        4
    );
    client.call("read_file", json!({"path": "README.md"})).ok();
}

#[test]
fn many_processes_write_one_chain_that_verifies_while_they_run() {
    let world = World::new();
    let mut clients: Vec<Client> = (0..6).map(|_| Client::start(&world)).collect();
    for id in 0..50 {
        for client in &mut clients {
            client.send(call(id, "read_file", json!({"path": "README.md"})));
        }
    }
    eventually(|| world.records("result").len() == 300 && verdict(&world).0 == 0);
    assert!(clients.into_iter().all(|client| client.close().len() == 50));
    world.assert_log_verifies();
}
