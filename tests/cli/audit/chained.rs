//! A chained call, checked across the outer and the inner log.

use super::*;
use crate::world::assert_has;

/// Makes a real call in `inner`, and records in `outer` that a call like `claimed` went on as that one. Returns the outer `seq`.
fn chain(outer: &World, inner: &World, arguments: Value, claimed: Value) -> u64 {
    inner.call("shell", arguments.clone()).ok();
    let position = json!({"origin": inner.records("start")[0]["origin"], "seq": inner.records("call").pop().unwrap()["seq"]});
    outer.run(&["mcp", "list"]);
    let policy = outer.records("start")[0]["policy_hash"].clone();
    let mut call = json!({"tool": "inner__shell", "server": "inner", "decision": {"effect": "allow"}, "arguments": arguments, "policy": policy});
    call.as_object_mut()
        .unwrap()
        .extend(claimed.as_object().unwrap().clone());
    let seq = append_own(outer, "call", call);
    append_own(
        outer,
        "result",
        json!({"call": seq, "outcome": "ok", "inner": position}),
    );
    outer.run(&["mcp", "list"]);
    seq
}

#[test]
fn a_chained_call_is_verified_and_proven_across_two_logs_with_two_keys() {
    let outer = World::new();
    let inner = World::new();
    let stranger = World::new();
    let seq = chain(&outer, &inner, json!({"command": "ls"}), json!({}));
    let log = inner.log().display().to_string();
    let key = audited(&inner, "key", 0);
    assert_has(
        audited(
            &outer,
            &format!("verify --inner {log} --inner-key {key}"),
            0,
        ),
        "the same in both logs: 1",
    );
    assert_has(audited(&outer, "verify --chained", 3), "not at hand");
    assert_has(
        audited(&outer, &format!("verify --inner {log}"), 1),
        "the key signs for no part",
    );

    assert_has(
        audited(&outer, &format!("prove {seq}"), 0),
        "give that log with --inner",
    );
    stranger.write(
        "proof",
        audited(&outer, &format!("prove {seq} --inner {log}"), 0),
    );
    let outer_key = audited(&outer, "key", 0);
    assert_has(
        audited(
            &stranger,
            &format!("verify proof --key {outer_key} --inner-key {key}"),
            0,
        ),
        "all 7 records",
    );
    audited(
        &stranger,
        &format!("verify proof --key {key} --inner-key {key}"),
        1,
    );

    let cut: String = inner
        .read("../state/audit.jsonl")
        .split_inclusive('\n')
        .take(2)
        .collect();
    fs::write(inner.log(), cut).unwrap();
    assert_has(
        audited(
            &outer,
            &format!("verify --inner {log} --inner-key {key}"),
            1,
        ),
        "which ends before that",
    );
}

#[test]
fn the_inner_record_must_be_the_same_call() {
    let arguments = json!({"command": format!("echo one two {}", "x".repeat(3000))});
    let abridged = |preview: &str, bytes: usize| json!({"abridged": true, "arguments": {"preview": preview, "bytes": bytes}});
    let start = r#"{"command":"echo one"#;
    let bytes = arguments.to_string().len();
    let renamed = format!(
        "a_long_name_{}",
        &hex::encode(Sha256::digest("inner/shell"))[..8]
    );
    for (claimed, difference) in [
        (
            json!({"tool": renamed, "arguments": {"command": "echo [redacted] two [redacted]"}}),
            None,
        ),
        (abridged(start, bytes), None),
        (abridged(start, bytes + 1), Some("other arguments")),
        (
            abridged(r#"{"command":"ls"#, bytes),
            Some("other arguments"),
        ),
        (
            json!({"arguments": {"command": "ls [redacted]"}}),
            Some("other arguments"),
        ),
        (json!({"tool": "inner__read_file"}), Some("another tool")),
        (json!({"method": "resources/read"}), Some("another method")),
    ] {
        // Here both instances write one log.
        let world = World::with(OPEN);
        let seq = chain(&world, &world, arguments.clone(), claimed);
        world.write("proof", audited(&world, &format!("prove {seq}"), 0));
        for words in ["verify --chained", "verify proof"] {
            assert_has(
                audited(&world, words, difference.is_some().into()),
                difference.unwrap_or("signed for"),
            );
        }
        assert_has(
            audited(&world, &format!("show {seq}"), 0)
                .split("Went on in")
                .nth(1)
                .unwrap(),
            "shell allow: echo one two",
        );
    }
}
