//! The log: what it holds, who can verify it, and what happens when it cannot be written.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::client::{Client, call};
use crate::world::{OPEN, Output, World, assert_has, binary, eventually, fixture};

fn read_readme(world: &World) {
    world.call("read_file", json!({"path": "README.md"})).ok();
}

fn leaf(line: &str) -> String {
    hex::encode(Sha256::digest([b"\0", line.as_bytes()].concat()))
}

fn append(world: &World, text: &str) {
    fs::File::options().append(true).open(world.log()).unwrap().write_all(text.as_bytes()).unwrap();
}

fn verdict(world: &World) -> (i32, Value) {
    let verified = world.run(&["audit", "verify", "--json"]);
    (verified.status, verified.json()["line"].clone())
}

#[test]
fn records_are_chained_and_say_who_did_what_under_which_policy() {
    let world = World::new();
    read_readme(&world);
    let mut prev = "0".repeat(64);
    for (seq, line) in world.read("../state/audit.jsonl").lines().enumerate() {
        let record: Value = serde_json::from_str(line).unwrap();
        assert_eq!((&record["seq"], &record["prev"]), (&json!(seq), &json!(prev)));
        assert_eq!(record["tag"].is_string(), record["type"] != "checkpoint");
        prev = leaf(line);
    }
    let [start, call, result] = ["start", "call", "result"].map(|kind| world.records(kind).remove(0));
    assert_eq!((&start["format"], &start["policy_hash"], &start["run"]), (&json!(1), &call["policy"], &call["run"]));
    assert_eq!(start["policy_hash"], hex::encode(Sha256::digest(start["policy"].to_string())));
    assert_eq!(call["plan"]["paths"], json!([{"path": world.path("README.md"), "access": "read"}]));
    assert_eq!((&result["call"], &result["outcome"]), (&call["seq"], &json!("ok")));
    for (name, mode) in [("", 0o700), ("signing.key", 0o600), ("audit.jsonl", 0o600)] {
        assert_eq!(world.root.join("state").join(name).metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
fn a_stranger_verifies_with_the_key_and_a_checkpoint_alone() {
    let (owner, stranger) = (World::new(), World::new());
    read_readme(&owner);
    let key = owner.run(&["audit", "key"]).stdout;
    stranger.write("note", format!("\u{feff}{}", owner.run(&["audit", "checkpoint"]).stdout.replace('\n', "\r\n")));
    let log = owner.read("../state/audit.jsonl");
    let verify = |text: &str, more: &[&str]| {
        stranger.run(&[&["audit", "verify", stranger.write("log", text).to_str().unwrap()], more].concat()).status
    };
    assert_eq!(verify(&log, &[]), 2, "no key is taken from the log");
    assert_eq!(verify(&log, &["--key", &key, "--checkpoint", "note"]), 0);
    assert_eq!(verify(&log, &["--key", &stranger.run(&["audit", "key"]).stdout]), 1);
    let to_first_checkpoint: String = log.split_inclusive('\n').take(2).collect();
    assert_eq!(verify(&to_first_checkpoint, &["--key", &key]), 0);
    assert_eq!(verify(&to_first_checkpoint, &["--key", &key, "--checkpoint", "note"]), 1);
}

#[test]
fn a_changed_removed_or_reordered_line_is_named() {
    let world = World::new();
    (0..2).for_each(|_| read_readme(&world));
    let log = world.read("../state/audit.jsonl");
    let lines: Vec<&str> = log.split_inclusive('\n').collect();
    let named = |edited: Vec<&str>, index: usize| {
        fs::write(world.log(), edited.concat()).unwrap();
        assert_eq!(verdict(&world), (1, json!(index + 1)));
    };
    for (index, line) in lines.iter().enumerate() {
        for at in [line.find("prev").unwrap() + 10, line.len() - 12] {
            let changed =
                format!("{}{}{}", &line[..at], if &line[at..=at] == "0" { "1" } else { "0" }, &line[at + 1..]);
            named([&lines[..index], &[&changed], &lines[index + 1..]].concat(), index);
        }
        named([&lines[..index], &lines[index + 1..]].concat(), index);
        named(lines[..index].to_vec(), index);
    }
    named([&lines[..2], &[lines[3], lines[2]], &lines[4..]].concat(), 2);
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
    world.assert_log_verifies();
    read_readme(&world);
    world.assert_log_verifies();
    assert!(world.records("recovery").is_empty() && world.records("start").len() > 1);
}

#[test]
fn many_processes_write_one_chain_that_verifies_while_they_run() {
    let world = World::new();
    let mut clients: Vec<Client> = (0..6).map(|_| Client::start(&world)).collect();
    for id in 0..50 {
        clients.iter_mut().for_each(|client| client.send(call(id, "read_file", json!({"path": "README.md"}))));
    }
    eventually(|| world.records("result").len() == 300 && verdict(&world).0 == 0);
    assert!(clients.into_iter().all(|client| client.close().len() == 50));
    world.assert_log_verifies();
}

#[test]
fn lines_that_no_key_holder_wrote_are_never_signed_for() {
    let world = World::new();
    read_readme(&world);
    let log = world.read("../state/audit.jsonl");
    let (seq, prev, tag) = (log.lines().count(), leaf(log.lines().last().unwrap()), "0".repeat(64));
    append(&world, &format!("{}\n", json!({"seq": seq, "type": "call", "prev": prev, "tool": "forged", "tag": tag})));
    assert_eq!(verdict(&world).0, 3);
    let forged = world.read("../state/audit.jsonl");
    assert_has(world.run(&["mcp", "call", "list_directory", r#"{"path": "."}"#]).stderr, "TAMPERED");
    assert_eq!(fs::read_to_string(world.records("recovery")[0]["set_aside"].as_str().unwrap()).unwrap(), forged);
    assert_eq!(world.records("call").len(), 1);
    world.assert_log_verifies();
}

#[test]
fn a_torn_line_and_a_deleted_log_are_recorded_and_work_goes_on() {
    let world = World::new();
    read_readme(&world);
    append(&world, "{\"seq\":9,\"ty");
    assert_eq!(verdict(&world).0, 3);
    let mut client = Client::start(&world);
    client.call("read_file", json!({"path": "README.md"})).ok();
    assert_eq!((&world.records("recovery")[0]["text"], world.records("call").len()), (&json!("{\"seq\":9,\"ty"), 2));
    fs::remove_file(world.log()).unwrap();
    client.call("read_file", json!({"path": "README.md"})).ok();
    client.close();
    assert!(world.records("recovery")[0]["last_checkpoint"].is_string());
    world.assert_log_verifies();
}

#[test]
fn if_the_intent_cannot_be_written_the_call_does_not_run() {
    let world = World::with(&format!("{OPEN}[limits]\nlog_lock_secs = 1"));
    let write = |name: String| json!({"path": name, "content": ""});
    let mut client = Client::start(&world);
    client.call("write_file", write("first".into())).ok();
    let holder = fs::File::open(world.log()).unwrap();
    holder.lock().unwrap();
    let locked_out = client.call("write_file", write("second".into()));
    assert_eq!(locked_out.denied_by(), "audit");
    assert_has(locked_out.text(), "log_lock_secs");
    assert!(!world.path("second").exists());
    drop(holder);
    client.call("write_file", write("second".into())).ok();
    client.close();

    // As on a full disk: the log stops growing in mid-line.
    let frames: String =
        (0..100).map(|id| format!("{}\n", call(id, "write_file", write(format!("made/{id}"))))).collect();
    let mut limited = world.program("bash");
    limited.args(["-c", "ulimit -f 20; exec \"$@\"", "bash"]).arg(binary()).args(&world.flags).arg("--mcp-server");
    assert_has(Output::of(&mut limited, frames.as_bytes()).stdout, "File too large");
    assert_eq!(fs::read_dir(world.path("made")).unwrap().count() + 2, world.records("call").len());
    read_readme(&world);
    world.assert_log_verifies();
}

#[test]
fn a_file_that_is_no_log_is_left_alone() {
    for path in ["README.md", "/dev/null", "."] {
        let world = World::with(&format!("{OPEN}[audit]\npath = '{path}'"));
        assert_eq!(world.call("read_file", json!({"path": "agent.toml"})).denied_by(), "audit");
        assert_eq!(world.read("README.md"), "hello\n");
    }
}

#[test]
fn tokens_are_redacted_and_large_arguments_abridged_but_commands_kept_whole() {
    let mut world = World::with(&format!("{OPEN}allowed_env = ['MY_TOKEN']\n[audit]\ndurability = 'sync'"));
    world.env.push(("MY_TOKEN".into(), "plain-looking".into()));
    let (shaped, padding) = (format!("ghp_{}", "a1".repeat(18)), "x".repeat(5000));
    world.shell(&format!("echo plain-looking {shaped} {padding} > {shaped}")).ok();
    world.call("write_file", json!({"path": "f", "content": format!("{}{shaped}{padding}", &padding[..220])})).ok();
    let calls = world.records("call");
    assert_eq!(calls[0]["arguments"]["command"], format!("echo [redacted] [redacted] {padding} > [redacted]"));
    assert_eq!((&calls[1]["abridged"], &calls[1]["arguments"]["bytes"]), (&json!(true), &json!(5285)));
    assert!(!world.read("../state/audit.jsonl").contains("ghp_"));
}
