//! Rotation by size, and pruning.

use super::*;
use crate::client::{Client, call};
use crate::world::{assert_has, binary, eventually};

fn with_segments(settings: &str, count: usize) -> World {
    let world = world_keeping(&format!("segment_kb = 4\n{settings}"));
    read_readme(&world);
    while files(&world, "audit.").len() <= count {
        read_readme(&world);
    }
    world
}

#[test]
fn many_writers_rotate_one_chain_that_verifies_while_they_run() {
    let world = world_keeping("segment_kb = 16");
    let mut clients: Vec<Client> = (0..4).map(|_| Client::start(&world)).collect();
    let mut idle = Client::start(&world);
    idle.call("read_file", json!({"path": "README.md"})).ok();
    for _ in 0..6 {
        for client in &mut clients {
            for id in 0..10 {
                client.send(call(id, "read_file", json!({"path": "README.md"})));
            }
        }
        eventually(|| {
            let verified = audit(&world, "verify");
            assert!(matches!(verified.status, 0 | 3), "{verified:?}");
            verified.status == 0
        });
        for client in &mut clients {
            for _ in 0..10 {
                drop(client.next());
            }
        }
    }
    idle.call("read_file", json!({"path": "README.md"})).ok();
    for client in clients.into_iter().chain([idle]) {
        drop(client.close());
    }
    world.assert_log_verifies();
    assert_eq!(
        (
            records(&world, "result").len(),
            records(&world, "recovery").len()
        ),
        (242, 0)
    );

    let segments = files(&world, "audit.");
    assert!(segments.len() > 3);
    for segment in &segments[..segments.len() - 1] {
        let lines: Vec<Value> = joined(std::slice::from_ref(segment))
            .lines()
            .map(|line| line.parse().unwrap())
            .collect();
        assert!(
            segment.ends_with(format!("audit.{}.jsonl", lines[0]["seq"]))
                && lines.last().unwrap()["type"] == "checkpoint"
        );
        let has_policy = |call: &Value| {
            lines
                .iter()
                .any(|line| line["type"] == "start" && line["run"] == call["run"])
        };
        assert!(
            lines
                .iter()
                .filter(|line| line["type"] == "call")
                .all(has_policy)
        );
    }
}

#[test]
fn a_missing_or_changed_segment_is_named_and_a_backup_beside_them_is_left_alone() {
    let world = with_segments("", 3);
    for segment in files(&world, "audit.") {
        let text = fs::read_to_string(&segment).unwrap();
        let first = text.lines().next().unwrap().parse::<Value>().unwrap()["seq"]
            .as_u64()
            .unwrap();
        fs::remove_file(&segment).unwrap();
        assert_eq!(verdict(&world), (1, json!(first + 1)));
        fs::write(&segment, text.replacen("\"time\":\"2", "\"time\":\"1", 1)).unwrap();
        assert_has(
            audited(&world, "verify", 1),
            &format!(
                "(seq {first}, line 1 of {})",
                segment.file_name().unwrap().display()
            ),
        );
        fs::write(&segment, text).unwrap();
    }
    let backup = world.write(
        "../state/audit.20260101.jsonl",
        world.read("../state/audit.0.jsonl"),
    );
    audited(&world, "prune --keep 0", 0);
    world.assert_log_verifies();
    assert!(backup.exists() && records(&world, "recovery").is_empty());
}

#[test]
fn a_pruned_log_verifies_and_proves_and_takes_its_segments_back() {
    let world = with_segments("", 4);
    let stranger = World::new();
    let first_call = records(&world, "call")[0]["seq"].clone();
    world.write("early", audited(&world, "checkpoint", 0));
    for _ in 0..3 {
        read_readme(&world);
    }
    copy(&world.path("../state"), &world.path("../archive"));
    world.write(
        "agent.toml",
        format!("{OPEN}[audit]\nsegment_kb = 4\nkeep_segments = 1"),
    );
    read_readme(&world);
    assert!(
        (2..=3).contains(&files(&world, "audit.").len()),
        "the `prune` record may itself fill a segment"
    );
    assert_has(audited(&world, "verify", 0), "are pruned");
    assert_has(
        audited(&world, "verify --checkpoint early", 3),
        "among the pruned lines",
    );
    assert_has(
        audited(&world, &format!("prove {first_call}"), 2),
        "was pruned",
    );

    world.write("agent.toml", OPEN);
    read_readme(&world);
    let key = audited(&world, "key", 0);
    stranger.write(
        "proof",
        audited(
            &world,
            &format!("prove {}", records(&world, "call").pop().unwrap()["seq"]),
            0,
        ),
    );
    audited(&stranger, &format!("verify proof --key {key}"), 0);
    audited(
        &stranger,
        &format!("verify {} --key {key}", world.log().display()),
        0,
    );

    assert_eq!(
        world
            .unguarded("cp ../archive/audit.*.jsonl ../state")
            .status,
        0
    );
    assert_has(audited(&world, "show", 0), "read_file");
    assert_has(
        audited(&world, &format!("prove {first_call}"), 0),
        "tlog-proof",
    );
}

#[test]
fn pruning_never_destroys_the_evidence_of_tampering() {
    let world = with_segments("", 3);
    let oldest = world.path("../state/audit.0.jsonl");
    let text = world.read("../state/audit.0.jsonl");
    fs::write(&oldest, text.replace("\"user\"", "\"usex\"")).unwrap();
    assert_has(audited(&world, "prune --keep 0", 1), "TAMPERED");
    fs::remove_file(&oldest).unwrap();
    assert_has(audited(&world, "prune --keep 0", 1), "TAMPERED");
    assert!(verdict(&world).0 == 1 && records(&world, "prune").is_empty());
    fs::write(&oldest, text).unwrap();
    audited(&world, "prune --keep 0", 0);
    assert!(verdict(&world).0 == 0 && !oldest.exists());
}

#[test]
fn no_tool_can_change_or_plant_a_segment_even_of_an_outer_instances_log() {
    let world = world_keeping("path = 'logs/a[1].jsonl'\nsegment_kb = 1");
    world.write("inner.toml", OPEN);
    let chain = format!(
        "[[mcp.servers]]\nname = 'inner'\ncommand = '{}'\nargs = ['--mcp-server', '-c', 'inner.toml']\nauto_approve = ['*']",
        binary().display()
    );
    world.write(
        "agent.toml",
        format!("{}\n{chain}", world.read("agent.toml")),
    );
    for tool in ["write_file", "inner__write_file"] {
        let write =
            |name: &str| world.call(tool, json!({"path": format!("logs/{name}"), "content": ""}));
        for name in [
            "a[1].0.jsonl",
            "a[1].99999.jsonl",
            "tampered-1.jsonl",
            "tampered-1.0.jsonl",
        ] {
            assert_eq!(write(name).denied_by(), "protected_files", "{tool} {name}");
        }
        write("a[1].notes.jsonl").ok();
    }
    let script = "rm 'logs/a[1].0.jsonl' || mv logs moved";
    world.jailed(script).error();
    world.assert_log_verifies();
    assert_eq!(world.unguarded(script).status, 0);
}

#[test]
fn a_found_config_neither_prunes_nor_names_a_witness_until_it_is_trusted() {
    let mut world = with_segments("", 2);
    world.flags.clear();
    let key = audited(&world, "witness --name w --print-keys", 0)
        .lines()
        .next()
        .unwrap()
        .to_owned();
    let witnesses = format!("witnesses = [{{ url = 'http://127.0.0.1:1', keys = ['{key}'] }}]");
    world.write(
        "ravenclaws.toml",
        format!("[audit]\nkeep_segments = 0\nsegment_kb = 1\n{witnesses}"),
    );
    let before = files(&world, "audit.");
    let said = world.run(&["mcp", "list"]).stderr;
    for key in ["keep_segments", "segment_kb", "witnesses"].iter() {
        assert_has(&said, &format!("[audit] {key}"));
    }
    assert!(files(&world, "audit.") == before && records(&world, "unwitnessed").is_empty());
    world.write("ravenclaws.toml", "[audit]\nkeep_segments = 0");
    assert_eq!(world.run(&["trust"]).status, 0);
    read_readme(&world);
    assert_eq!(files(&world, "audit.").len(), 1);
}

#[test]
fn changed_settings_take_effect_when_the_policy_is_reloaded() {
    let world = world_keeping("");
    // Started in the home folder, it reads its config again when the client names a project.
    let mut client = Client::of(
        world
            .command(&["--mcp-server"])
            .current_dir(world.root.join("home")),
    );
    client.initialize("2025-11-25", json!({"roots": {}}));
    let asked = client.next();
    assert_eq!(files(&world, "audit.").len(), 1);
    world.write(
        "agent.toml",
        format!("{OPEN}[audit]\nsegment_kb = 1\nkeep_segments = 0"),
    );
    let roots = json!({"roots": [{"uri": format!("file://{}", world.work.display())}]});
    client.send(json!({"jsonrpc": "2.0", "id": asked["id"], "result": roots}));
    eventually(|| audit(&world, "verify --json").json()["pruned"] != 0);
    client.close();
    world.assert_log_verifies();
}
