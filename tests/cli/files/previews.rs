//! A question about a write shows no more of the file than reading it would.

use serde_json::{Value, json};

use crate::client::{Client, no};
use crate::world::{OPEN, World, assert_has};

const TEXT: &str = "one\nmail: canary@example.com\ntwo\n";

fn rule(tool: &str, effect: &str, when: &str) -> String {
    format!("[[rules]]\ntool = '{tool}'\neffect = '{effect}'\n{when}\n")
}

fn calls() -> [(&'static str, Value); 4] {
    [
        (
            "write_file",
            json!({"path": "hr/pay.txt", "content": "added\n"}),
        ),
        (
            "write_file",
            json!({"path": "./hr/../hr/pay.txt", "content": "added\n", "append": true}),
        ),
        (
            "edit_file",
            json!({"path": "hr/pay.txt", "old": "two", "new": "added"}),
        ),
        (
            "edit_file",
            json!({"path": "hr/pay.txt", "old": "mail:", "new": "added"}),
        ),
    ]
}

/// The questions about each of the calls, under this addition to a config in which every write asks.
fn questions(more: &str) -> Vec<String> {
    questions_under(&format!(
        "{}{}{more}",
        rule("write_file", "ask", ""),
        rule("edit_file", "ask", "")
    ))
}

fn questions_under(rules: &str) -> Vec<String> {
    let world = World::with(&format!("{OPEN}{rules}"));
    world.write("hr/pay.txt", TEXT);
    let mut client = Client::with_forms(&world);
    calls()
        .into_iter()
        .map(|(tool, arguments)| client.call_answering(tool, arguments, no()).0)
        .collect()
}

#[test]
fn a_question_shows_nothing_that_a_rule_or_a_hook_keeps_from_read_file() {
    for question in questions(&rule(
        "read_file",
        "deny",
        "when = { path = { within = 'other' } }",
    )) {
        assert_has(question, "canary");
    }
    for question in questions_under(&rule("*", "ask", "")) {
        assert_has(question, "canary");
    }
    for guard in [
        rule("read_file", "deny", ""),
        rule("read_file", "deny", "when = { path = { within = 'hr' } }"),
        rule("read_*", "ask", "when = { path = { within = 'hr' } }"),
        "[[tool_hooks]]\nhook = 'redact_pii'\ntargets = ['read_file']".into(),
        "[[tool_hooks]]\nhook = 'command'\nevent = 'tool_result'\ntargets = ['read_file']\ncommand = 'true'".into(),
    ] {
        for question in questions(&guard) {
            assert!(!question.contains("canary"), "{guard}\n{question}");
            assert_has(question, "added");
        }
    }
}

#[test]
fn a_question_hides_every_line_of_a_key_in_the_file() {
    let world = World::with(&format!("{OPEN}{}", rule("write_file", "ask", "")));
    let body = "Y2FuYXJ5".repeat(8);
    world.write(
        "notes",
        format!("before\n-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\n"),
    );
    let arguments = json!({"path": "notes", "content": "added\n"});
    let (question, _) = Client::with_forms(&world).call_answering("write_file", arguments, no());
    assert_has(&question, "-before");
    assert!(!question.contains(&body), "{question}");
}

#[test]
fn an_edit_cannot_probe_a_file_that_a_rule_keeps_from_read_file() {
    let world = World::with(&format!(
        "{OPEN}{}",
        rule("read_file", "deny", "when = { path = { within = 'hr' } }")
    ));
    world.write("hr/pay.txt", TEXT);
    for guess in ["canary", "wrong"] {
        world
            .call(
                "edit_file",
                json!({"path": "hr/pay.txt", "old": guess, "new": guess}),
            )
            .approval();
    }
    world
        .call(
            "edit_file",
            json!({"path": "README.md", "old": "hello", "new": "bye"}),
        )
        .ok();
}
