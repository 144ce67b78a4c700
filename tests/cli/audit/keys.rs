//! A change of the signing key.

use super::*;
use crate::client::Client;
use crate::world::assert_has;

#[test]
fn every_key_of_the_line_verifies_the_one_log_that_a_running_writer_goes_on_with() {
    let world = world_keeping("segment_kb = 4");
    let stranger = World::new();
    let mut client = Client::start(&world);
    let mut keys = vec![audited(&world, "key", 0)];
    let mut seeds = Vec::new();
    for _ in 0..2 {
        client.call("read_file", json!({"path": "README.md"})).ok();
        seeds.push(seed(&world));
        keys.push(audited(&world, "key --rotate", 0));
    }
    client.call("read_file", json!({"path": "README.md"})).ok();
    client.close();
    assert_eq!(
        (
            records(&world, "call").len(),
            records(&world, "key").len(),
            records(&world, "recovery").len()
        ),
        (3, 2, 0)
    );
    assert!(
        seeds
            .iter()
            .all(|seed| !world.read("../state/signing.key").contains(seed))
            && audited(&world, "key", 0) == keys[2]
    );

    stranger.write(
        "proof",
        audited(
            &world,
            &format!("prove {}", records(&world, "call")[0]["seq"]),
            0,
        ),
    );
    for words in ["verify", "prune --keep 0"] {
        audited(&world, words, 0);
        stranger.write("note", audited(&world, "checkpoint", 0));
        for key in &keys {
            audited(
                &stranger,
                &format!(
                    "verify {} --checkpoint note --key {key}",
                    world.log().display()
                ),
                0,
            );
            audited(&stranger, &format!("verify proof --key {key}"), 0);
        }
    }
}

#[test]
fn a_retired_key_can_add_nothing_to_any_of_the_users_logs() {
    for (is_rotated, signed_for) in [(false, 1), (true, 0)] {
        let world = World::new();
        read_readme(&world);
        let stolen = seed(&world);
        if is_rotated {
            // The config names another log, so this one is found by its kept checkpoint.
            world.write("other.toml", "[audit]\npath = 'other.jsonl'");
            audited(&world, "key --rotate -c other.toml", 0);
        }
        append_as(&world, &stolen, "forged", json!({}));
        assert_eq!(
            world.run(&["mcp", "list"]).stderr.contains("TAMPERED"),
            is_rotated
        );
        assert_eq!(records(&world, "forged").len(), signed_for);
    }
}

#[test]
fn a_log_that_was_away_or_is_begun_later_verifies_with_the_first_key() {
    let world = world_keeping("path = 'logs/a.jsonl'");
    read_readme(&world);
    let first = audited(&world, "key", 0);
    fs::rename(world.path("logs"), world.path("away")).unwrap();
    let second = audited(&world, "key --rotate", 0);
    fs::rename(world.path("away"), world.path("logs")).unwrap();
    world.assert_log_verifies();
    for path in ["logs/a.jsonl", "logs/b.jsonl"] {
        world.write("agent.toml", format!("{OPEN}[audit]\npath = '{path}'"));
        read_readme(&world);
        assert_has(
            audited(&world, &format!("verify --key {first}"), 0),
            second.split('+').next().unwrap(),
        );
    }
}

#[test]
fn a_retired_key_cannot_put_a_log_that_starts_later_in_the_logs_place() {
    let world = world_keeping("segment_kb = 1");
    let sh = |script: &str| assert_eq!(world.unguarded(script).status, 0);
    read_readme(&world);
    sh("cp -a ../state ../stolen");
    audited(&world, "key --rotate", 0);
    sh("mv ../state ../own && mv ../stolen ../state");
    for _ in 0..4 {
        read_readme(&world);
    }
    audited(&world, "prune --keep 0", 0);
    audited(&world, "verify", 0);

    sh("rm ../own/*.jsonl && mv ../state/*.jsonl ../own && rm -r ../state && mv ../own ../state");
    assert_has(audited(&world, "verify", 1), "the log was replaced");
}

#[test]
fn a_lost_key_is_named_and_the_log_stays_as_it_is_until_the_key_is_back() {
    let world = World::new();
    read_readme(&world);
    let key = world.read("../state/signing.key");
    let log = world.read("../state/audit.jsonl");
    fs::remove_file(world.path("../state/signing.key")).unwrap();
    let said = world.run(&["mcp", "call", "list_directory", r#"{"path": "."}"#]);
    assert_has(said.stderr + &said.stdout, "signing.key; restore that file");
    assert_eq!(world.read("../state/audit.jsonl"), log);
    world.write("../state/signing.key", key);
    read_readme(&world);
    world.assert_log_verifies();
    assert!(files(&world, "tampered").is_empty());
}
