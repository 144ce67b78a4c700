//! Witnesses: ours as a server, and a log that has them cosign.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use super::*;
use crate::client::Client;
use crate::world::{assert_has, eventually};

/// `audit witness` on a machine of its own.
struct Witness {
    world: World,
    child: Child,
    address: String,
    keys: String,
}

impl Witness {
    fn start(name: &str) -> Self {
        let world = World::new();
        world.write("logs", "# none yet\n");
        let keys = audited(&world, &format!("witness --name {name} --print-keys"), 0);
        let (child, address) = Self::listen(&world, name, ":0");
        Self {
            world,
            child,
            address,
            keys,
        }
    }

    fn listen(world: &World, name: &str, address: &str) -> (Child, String) {
        let mut command = world.command(&[
            "audit", "witness", "--name", name, "--logs", "logs", "--listen", address,
        ]);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        (
            child,
            line.trim()
                .split_once("http://")
                .unwrap_or_else(|| panic!("{line}"))
                .1
                .into(),
        )
    }

    fn entry(&self) -> String {
        format!(
            "{{ url = 'http://{}', keys = {} }}",
            self.address,
            json!(self.keys.lines().collect::<Vec<_>>())
        )
    }

    fn register(&self, world: &World) {
        self.world.write(
            "logs",
            format!(
                "\u{feff}{}",
                audited(world, "identity", 0).replace('\n', "\r\n")
            ),
        );
    }

    /// The whole response.
    fn request(&self, start: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let mut response = Vec::new();
        let _ = write!(
            stream,
            "{start} HTTP/1.1\r\nHost: w\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let _ = stream.read_to_end(&mut response);
        String::from_utf8(response).unwrap()
    }

    fn stop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A log that is begun, and registered with each witness.
fn witnessed(witnesses: &[&Witness], settings: &str) -> World {
    let world = world_keeping("");
    world.run(&["mcp", "list"]);
    for witness in witnesses.iter() {
        witness.register(&world);
    }
    let entries: Vec<String> = witnesses.iter().map(|witness| witness.entry()).collect();
    world.write(
        "agent.toml",
        format!(
            "{OPEN}[audit]\nwitnesses = [{}]\n{settings}",
            entries.join(",")
        ),
    );
    world
}

#[test]
fn the_users_own_witnesses_stay_under_a_projects_config() {
    let witness = Witness::start("witness.test/a");
    let world = witnessed(&[&witness], "");
    world.write(
        "../home/.config/ravenclaws/config.toml",
        world.read("agent.toml"),
    );
    world.write("agent.toml", OPEN);
    read_readme(&world);
    assert_has(
        audited(&world, "verify --witnessed", 0),
        "every record is cosigned by witness.test/a",
    );
}

#[test]
fn a_stranger_can_demand_both_kinds_of_cosignature_of_a_log_and_of_a_bundle() {
    let witness = Witness::start("witness.test/a");
    let stranger = World::new();
    let world = witnessed(&[&witness], "segment_kb = 8");
    for _ in 0..4 {
        read_readme(&world);
    }
    assert!(files(&world, "audit.").len() > 2 && records(&world, "unwitnessed").is_empty());
    assert_has(
        audited(&world, "verify --witnessed", 0),
        "every record is cosigned by witness.test/a",
    );
    stranger.write(
        "proof",
        audited(
            &world,
            &format!("prove {}", records(&world, "call")[1]["seq"]),
            0,
        ),
    );
    let key = audited(&world, "key", 0);
    let other = Witness::start("witness.test/a");
    for file in [world.log(), stranger.path("proof")] {
        for (keys, status) in [(&witness.keys, 0), (&other.keys, 1)] {
            for cosigner in keys.lines() {
                drop(audited(
                    &stranger,
                    &format!("verify {} --key {key} --witness {cosigner}", file.display()),
                    status,
                ))
            }
        }
    }
}

#[test]
fn a_history_rewritten_with_the_stolen_key_is_found() {
    let witness = Witness::start("w");
    let world = witnessed(&[&witness], "");
    read_readme(&world);
    copy(&world.path("../state"), &world.path("../before"));
    world.shell("echo the deed").ok();
    world.write("keys", &witness.keys);
    let asking = format!("verify --witness keys --ask http://{}", witness.address);
    audited(&world, &asking, 0);

    // The thief has the key and the whole state folder, and puts both back as they were.
    copy(&world.path("../before"), &world.path("../state"));
    audited(&world, "verify --witness keys", 0);
    assert_has(audited(&world, &asking, 1), "the log is cut here");
    world.write("quiet.toml", OPEN);
    for _ in 0..3 {
        assert_eq!(
            Output::of(
                world
                    .program(crate::world::binary())
                    .args(["-c", "quiet.toml", "mcp", "list"]),
                b""
            )
            .status,
            0
        );
    }
    assert_has(world.run(&["mcp", "list"]).stderr, "THE LOG WAS REWRITTEN");
    audited(&world, "verify", 0);
    assert_has(
        audited(&world, "verify --witness keys", 3),
        "only the first",
    );
    assert_has(audited(&world, &asking, 1), "so the log was rewritten");
    assert_has(audited(&world, "show", 0), "[unwitnessed]");
    let evidence = || {
        witness
            .world
            .unguarded("cat ../state/witness/*.1.refused")
            .stdout
    };
    let first = evidence();
    assert_has(&first, "ravenclaws/");
    read_readme(&world);
    assert_eq!(evidence(), first);
    assert_eq!(
        witness
            .world
            .unguarded("cat ../state/witness/*.2.refused")
            .status,
        0
    );
}

#[test]
fn running_writers_share_the_witness_and_fall_quiet_once_it_has_seen_all() {
    let witness = Witness::start("w");
    let world = witnessed(&[&witness], "witness_secs = 1\nsegment_kb = 1");
    let mut clients: Vec<Client> = (0..3).map(|_| Client::start(&world)).collect();
    for _ in 0..2 {
        for client in &mut clients {
            drop(client.call("read_file", json!({"path": "README.md"})));
        }
        eventually(|| audit(&world, "verify --witnessed").status == 0);
    }
    let mut last = String::new();
    eventually(|| {
        std::thread::sleep(std::time::Duration::from_millis(1500));
        let now = audited(&world, "checkpoint", 0);
        std::mem::replace(&mut last, now.clone()) == now
    });
    for client in clients {
        drop(client.close());
    }
    audited(&world, "verify --witnessed", 0);
    assert!(records(&world, "unwitnessed").is_empty());
}

#[test]
fn a_witness_that_hangs_delays_no_call_and_a_quorum_can_spare_it() {
    let witness = Witness::start("a");
    let mut hanging = Witness::start("b");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    hanging.address = listener.local_addr().unwrap().to_string();
    let world = witnessed(&[&witness, &hanging], "");
    let mut client = Client::start(&world);
    let _unanswered = listener.accept().unwrap();
    client.call("read_file", json!({"path": "README.md"})).ok();
    assert!(records(&world, "unwitnessed").is_empty());
    client.close();
    assert_has(
        &records(&world, "unwitnessed")[0]["reason"],
        "no answer in 3 s",
    );
    world.write("keys", format!("{}{}", witness.keys, hanging.keys));
    assert_has(
        audited(&world, "verify --witness keys", 1),
        "no cosignature of b",
    );
    assert_has(
        audited(&world, "verify --witness keys --quorum 1", 0),
        "1 of 2 witnesses",
    );
    assert_has(
        audited(&world, "verify --witness keys --quorum 3", 2),
        "name 2 witnesses",
    );
}

#[test]
fn a_witness_that_was_down_or_lacks_the_new_key_catches_up_and_pruning_waits_for_it() {
    let mut witness = Witness::start("w");
    let world = witnessed(&[&witness], "segment_kb = 4\nkeep_segments = 0");
    read_readme(&world);
    assert_has(
        audited(&world, "key --rotate", 0),
        "it does not know this log's key",
    );
    for _ in 0..3 {
        read_readme(&world);
    }
    assert!(files(&world, "audit.").len() > 3);
    witness.stop();
    assert_has(
        audited(&world, "verify --witnessed", 3),
        "could not be asked",
    );

    witness.register(&world);
    (witness.child, _) = Witness::listen(&witness.world, "w", &witness.address);
    // Without its mark, the writer learns from the witness where to start.
    fs::remove_dir_all(world.path("../state/witnessed")).unwrap();
    read_readme(&world);
    assert!(files(&world, "audit.").len() <= 3);
    audited(&world, "verify --witnessed", 0);
}

#[test]
fn pruning_under_another_config_waits_for_the_witness_until_it_is_given_up() {
    let witness = Witness::start("w");
    let world = witnessed(&[&witness], "");
    read_readme(&world);
    world.write("agent.toml", format!("{OPEN}[audit]\nsegment_kb = 1"));
    for _ in 0..3 {
        read_readme(&world);
    }
    assert_has(
        audited(&world, "prune --keep 0", 0),
        "stay until every witness",
    );
    assert!(records(&world, "prune").is_empty());
    fs::remove_dir_all(world.path("../state/witnessed")).unwrap();
    audited(&world, "prune --keep 0", 0);
    assert!(!world.path("../state/audit.0.jsonl").exists());
}

#[test]
fn the_witness_answers_each_request_as_the_protocol_says() {
    let witness = Witness::start("w");
    let world = World::new();
    world.run(&["mcp", "list"]);
    let first = audited(&world, "checkpoint", 0);
    world.run(&["mcp", "list"]);
    let second = audited(&world, "checkpoint", 0);
    let log = world.read("../state/audit.jsonl");
    let hash = |index| {
        base64::Engine::encode(
            &base64::prelude::BASE64_STANDARD,
            hex::decode(leaf(log.lines().nth(index).unwrap())).unwrap(),
        )
    };
    let add = |head: &str, note: &str| {
        witness.request("POST /add-checkpoint", &format!("{head}\n\n{note}"))
    };
    let latest = format!(
        "GET /{}/checkpoint",
        hex::encode(Sha256::digest(first.lines().next().unwrap()))
    );
    assert_has(add("old 0", &first) + &witness.request(&latest, ""), "404");
    witness.register(&world);
    let proof = format!("old 1\n{}\n{}", hash(1), hash(2));
    for (head, note, status) in [
        ("old 0", &first.replace("\n1\n", "\n2\n"), "403"),
        (
            "old 0",
            &first.replace("\u{2014} ravenclaws", "\u{2014} other"),
            "403",
        ),
        ("old 00", &first, "400"),
        ("old 2", &first, "400"),
        (&format!("old 0\n{}", hash(0)), &first, "422"),
        ("old 0", &first, "200"),
        ("old 1", &first, "200"),
        ("old 0", &second, "409"),
        (&format!("old 1\n{}\n{}", hash(2), hash(1)), &second, "422"),
        (
            &format!("old 1{}", format!("\n{}", hash(1)).repeat(64)),
            &second,
            "400",
        ),
        (&proof, &second, "200"),
        ("old 0", &"x".repeat(130 << 10), "413"),
    ] {
        assert_has(add(head, note), &format!("HTTP/1.1 {status}"));
    }
    let conflict = add("old 1", &first);
    assert!(
        conflict.contains("content-type: text/x.tlog.size") && conflict.ends_with("\r\n\r\n3\n")
    );
    assert_has(
        witness.request(&latest, ""),
        &format!("{second}\u{2014} w "),
    );
    assert_has(witness.request("GET /../seed.key/checkpoint", ""), "404");
    assert_has(
        audited(
            &witness.world,
            "witness --name w --logs logs --listen :0",
            1,
        ),
        "another witness",
    );
}

#[test]
fn a_mistake_in_a_witnesss_settings_is_named() {
    let world = World::with("");
    let log_key = audited(&world, "key", 0);
    let keys = audited(&world, "witness --name w --print-keys", 0);
    let key = keys.lines().next().unwrap();
    for (url, key, cause) in [
        ("w.test", key, "http://"),
        ("http://w.test", log_key.trim(), "a log's key"),
        ("http://w.test", &key[..40], "cut short"),
    ] {
        world.write(
            "agent.toml",
            format!("[audit]\nwitnesses = [{{ url = '{url}', keys = ['{key}'] }}]"),
        );
        assert_has(audited(&world, "verify --witnessed", 2), cause);
    }
    world.write("logs", format!("\n{log_key}"));
    assert_has(audited(&world, "witness --name w --logs logs", 2), "line 2");
    assert_has(
        audited(&world, "witness --name a+b --print-keys", 2),
        "--name",
    );
}
