//! Bundles: what they hold, and that they are checked without the log.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;
use crate::world::assert_has;

#[test]
fn a_bundle_proves_a_call_with_all_that_points_to_it_and_nothing_else() {
    let world = world_keeping("segment_kb = 4");
    let stranger = World::new();
    world.shell("echo private").ok();
    read_readme(&world);
    let call = records(&world, "call").pop().unwrap();
    let seq = call["seq"].as_u64().unwrap();
    append_own(&world, "approval", json!({"call": seq, "scope": "once"}));
    append_own(
        &world,
        "approval",
        json!({"call": seq * 10, "nested": {"call": seq}}),
    );
    append_own(
        &world,
        "call",
        json!({"tool": "s__roots/list", "method": "roots/list", "parent": seq}),
    );
    world.shell("echo private").ok();

    audited(
        &world,
        &format!("prove {seq} -o {}", stranger.path("proof").display()),
        0,
    );
    stranger.write("key", format!("\u{feff}{}\r\n", audited(&world, "key", 0)));
    let verified = audit(&stranger, "verify proof --key key --json");
    let proven: Vec<Value> = verified.json()["proofs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|proof| proof["record"].clone())
        .collect();
    assert_eq!(
        json!(
            proven
                .iter()
                .map(|record| &record["type"])
                .collect::<Vec<_>>()
        ),
        json!(["call", "result", "approval", "call", "start"])
    );
    assert!(
        verified.status == 0 && proven[0] == call && proven[4]["policy_hash"] == call["policy"]
    );
    assert!(!verified.stdout.contains("echo private"));
    assert_eq!(
        audited(&world, &format!("prove {}", proven[1]["seq"]), 0),
        stranger.read("proof")
    );
    assert_has(
        audited(&world, &format!("prove {seq} -o README.md"), 2),
        "exists",
    );
}

#[test]
fn a_bundle_holds_however_it_was_saved_and_fails_once_its_record_is_changed() {
    let world = World::new();
    read_readme(&world);
    let bundle = audited(&world, "prove 2", 0);
    world.write(
        "proof",
        format!("\u{feff}{}", bundle.replace('\n', "\r\n").trim_end()),
    );
    assert_has(
        audited(&world, "verify proof", 0),
        "read_file allow: README.md",
    );
    world.write("proof", bundle.replace('\n', " \r"));
    audited(&world, "verify proof", 0);
    let extra = &bundle.lines().nth(1).unwrap()["extra ".len()..];
    let changed = String::from_utf8(STANDARD.decode(extra).unwrap())
        .unwrap()
        .replace("README", "READM3");
    world.write("proof", bundle.replace(extra, &STANDARD.encode(changed)));
    assert_has(
        audited(&world, "verify proof", 1),
        "proof 1 (seq 2): its record is not in the log",
    );
}

#[test]
fn nothing_is_proven_that_is_missing_unsigned_or_in_a_changed_log() {
    let world = World::new();
    read_readme(&world);
    assert_has(audited(&world, "prove 99", 2), "no record 99");
    let unsigned = append_as(&world, &"0".repeat(64), "call", json!({"tool": "forged"}));
    assert_has(
        audited(&world, &format!("prove {unsigned}"), 3),
        "no checkpoint covers",
    );
    audited(&world, "prove 2", 0);
    fs::write(
        world.log(),
        world
            .read("../state/audit.jsonl")
            .replace("\"ok\"", "\"no\""),
    )
    .unwrap();
    assert_has(
        audited(&world, "prove 2", 1),
        "does not match its own checkpoint",
    );
}
