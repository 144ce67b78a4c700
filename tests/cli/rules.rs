//! `[[rules]]` on arguments, principals and annotations.

use serde_json::{Value, json};

use crate::client::{Client, call, request};
use crate::puppet::{Stage, everything, text};
use crate::upstream::entry;
use crate::world::{OPEN, World, assert_has};

fn rule(tool: &str, effect: &str, more: &str) -> String {
    format!("[[rules]]\ntool = '{tool}'\neffect = '{effect}'\n{more}\n")
}

/// A `when`, then arguments for which it holds, for which it fails, and which leave it in doubt.
const CASES: &[[&str; 4]] = &[
    [
        "a = { equals = 'x' }",
        r#"{"a":"x"} {"a":"\u0078","b":"\ud83d"}"#,
        r#"{"a":"X"}"#,
        r#"{} {"a":1} {"a":["x"]} {"a":null} {"A":"x"} {"a":"y","A":"x"} {"a":"\ud800"}"#,
    ],
    [
        "a = { not = { equals = 'x' } }",
        r#"{"a":"y"}"#,
        r#"{"a":"x"}"#,
        r#"{} {"a":1} {"a":{"$serde_json::private::RawValue":"\"x\""}} {"$serde_json::private::RawValue":"{\"a\":\"x\"}"}"#,
    ],
    [
        "not = { a = { equals = 'x' } }",
        r#"{"a":"y"}"#,
        r#"{"a":"x"}"#,
        r#"{} {"a":1}"#,
    ],
    [
        "a = { equals = true }",
        r#"{"a":true}"#,
        r#"{"a":false}"#,
        r#"{"a":"true"} {"a":1}"#,
    ],
    [
        "a = { equals = 9007199254740993 }",
        r#"{"a":9007199254740993}"#,
        r#"{"a":9007199254740992}"#,
        r#"{"a":"9007199254740993"}"#,
    ],
    [
        "a = { one_of = [1, 2] }",
        r#"{"a":1} {"a":2} {"a":2.0}"#,
        r#"{"a":3}"#,
        r#"{"a":"2"} {"a":true}"#,
    ],
    [
        "a = { glob = ['rel/*', 'v*.1'] }",
        r#"{"a":"rel/a/b"} {"a":"rel/\n"} {"a":"v2.1"}"#,
        r#"{"a":"prerel/a"}"#,
        r#"{"a":1}"#,
    ],
    [
        r"a = { regex = '(?i)\bdrop\b' }",
        r#"{"a":"x;\nDROP"}"#,
        r#"{"a":"dropped"}"#,
        r#"{"a":["drop"]}"#,
    ],
    [
        "a = { range = { min = 1, max = 9.5 } }",
        r#"{"a":1} {"a":9.5}"#,
        r#"{"a":0} {"a":1e1}"#,
        r#"{"a":"5"} {"a":1e999}"#,
    ],
    [
        "a = { within = 'src' }",
        r#"{"a":"src"} {"a":"./x/../src/new"} {"a":"inward/f"}"#,
        r#"{"a":"src2"} {"a":"src/.."} {"a":"src/outward/f"}"#,
        r#"{"a":1} {"a":"file:///src"} {"a":"File:/src"} {"a":"src/outward/../src"}"#,
    ],
    [
        "a = { host = ['*.a.test', 'b.test:81'] }",
        r#"{"a":"https://W.A.test./x@y"} {"a":"http://w.a.test:8080"} {"a":"http://b.test:81"}"#,
        r#"{"a":"https://w.a.test.c.test"} {"a":"http://b.test"} {"a":"https://c.test/w.a.test"}"#,
        r#"{"a":"w.a.test"} {"a":"https://w.a.test\\@c.test"} {"a":"https://w.a.test@c.test"} {"a":"ftp://w.a.test"} {"a":"https:///w.a.test"}"#,
    ],
    [
        "a = { present = true }",
        r#"{"a":0}"#,
        "{}",
        r#"{"a":null} {"A":0}"#,
    ],
    [
        "a = { present = true, equals = true }",
        r#"{"a":true}"#,
        r#"{} {"a":false}"#,
        r#"{"a":"yes"}"#,
    ],
    [
        "a = { any = [{ present = false }, { equals = 1 }] }",
        r#"{} {"a":1}"#,
        r#"{"a":2}"#,
        r#"{"a":"1"}"#,
    ],
    [
        "a = { all = [{ glob = 'a*' }, { glob = '*z' }] }",
        r#"{"a":"az"}"#,
        r#"{"a":"ay"}"#,
        "{}",
    ],
    [
        "a = { any = { equals = 'x' } }",
        r#"{"a":["y","x"]} {"a":[1,"x"]}"#,
        r#"{"a":["y"]} {"a":[]}"#,
        r#"{"a":"x"} {"a":[["x"]]}"#,
    ],
    [
        "a = { all = { equals = 'x' } }",
        r#"{"a":["x","x"]} {"a":[]}"#,
        r#"{"a":["x","y"]}"#,
        r#"{"a":["x",1]}"#,
    ],
    [
        "'a.b' = { present = true }",
        r#"{"a":{"b":1}}"#,
        r#"{} {"a":{}}"#,
        r#"{"a":"{\"b\":1}"} {"a":{"B":1}} {"a":[{"b":1}]}"#,
    ],
    [
        "'a.*.b' = { equals = 1 }",
        r#"{"a":[{"b":1},{"b":1}]}"#,
        r#"{"a":[{"b":2}]}"#,
        r#"{"a":[{"b":1},{"b":2}]} {"a":[{}]} {"a":{"*":{"b":1}}} {}"#,
    ],
    [
        "a = { equals = 1 }, b = { equals = 2 }",
        r#"{"a":1,"b":2}"#,
        r#"{"a":1,"b":3} {"a":2}"#,
        r#"{"a":1}"#,
    ],
    [
        "any = [{ a = { equals = 1 } }, { all = { equals = 2 } }]",
        r#"{"a":1} {"all":2}"#,
        r#"{"a":2,"all":1}"#,
        r#"{"a":2}"#,
    ],
];

#[test]
fn each_matcher_holds_or_fails_and_doubt_counts_against_the_call() {
    let rules = CASES.iter().enumerate().flat_map(|(number, [when, ..])| {
        ["allow", "ask", "deny"].map(|effect| {
            rule(
                &format!("s__{effect}{number}"),
                effect,
                &format!("when = {{ {when} }}"),
            )
        })
    });
    let world =
        World::with(&(entry("s", "auto_approve = ['ask*', 'deny*']") + &rules.collect::<String>()));
    world.write("src/f", "");
    world.link("inward", "src");
    world.link("src/outward", "..");
    let mut calls = Vec::new();
    let mut expected = Vec::new();
    for (number, [when, samples @ ..]) in CASES.iter().enumerate() {
        let outcomes = [
            ["allow", "ask", "deny"],
            ["ask", "allow", "allow"],
            ["ask", "ask", "deny"],
        ];
        for (samples, outcomes) in samples.iter().zip(outcomes) {
            for (effect, outcome) in ["allow", "ask", "deny"].into_iter().zip(outcomes) {
                for arguments in samples.split(' ') {
                    calls.push(format!(
                        "{{\"tool\":\"s__{effect}{number}\",\"arguments\":{arguments}}}"
                    ));
                    expected.push((outcome, format!("{effect} when {when}, given {arguments}")));
                }
            }
        }
    }
    for (decision, (outcome, case)) in world.explain(calls).iter().zip(expected) {
        assert_eq!(decision["effect"], outcome, "{case}: {decision}");
    }
}

#[test]
fn a_denied_call_never_reaches_the_server_and_says_what_would_pass() {
    let only_ours = rule(
        "s__*",
        "deny",
        "name = 'only ours'\nwhen = { owner = { not = { equals = 'acme' } } }",
    );
    for (rules, is_guarded) in [("", false), (&*only_ours, true)] {
        let world = World::with(&entry("s", &format!("auto_approve = ['*']\n{rules}")));
        let mut client = Client::start(&world);
        assert!(client.tool_names().contains(&"s__echo".into()));
        client.call("s__echo", json!({"owner": "acme"})).ok();
        let [other, mistyped] = [json!("other"), json!(["acme"])]
            .map(|owner| client.call("s__echo", json!({"owner": owner})));
        client.close();
        assert_eq!(
            world.records("result").len(),
            if is_guarded { 1 } else { 3 }
        );
        if is_guarded {
            assert_eq!([other.denied_by(), mistyped.denied_by()], ["only ours"; 2]);
            assert_has(other.text(), r#"when {"owner":{"not":{"equals":"acme"}}}."#);
            assert_has(mistyped.text(), "`owner` is missing or is not of the kind");
        }
    }
}

#[test]
fn a_rule_narrows_a_built_in_tool_and_never_widens_it() {
    let rules = rule(
        "write_file",
        "deny",
        "name = 'kept'\nwhen = { path = { within = '${workdir}/kept' } }",
    ) + &rule("read_file", "allow", "when = { path = { within = '..' } }");
    let world = World::with(&format!("{OPEN}{rules}"));
    world.link("alias", "kept");
    let write = |path: &str| world.call("write_file", json!({"path": path, "content": ""}));
    write("other/f").ok();
    assert_eq!(
        [write("kept/f").denied_by(), write("alias/f").denied_by()],
        ["kept"; 2]
    );
    assert_eq!(
        world
            .call("read_file", json!({"path": "../outside/secret.txt"}))
            .denied_by(),
        "allowed_paths"
    );
}

#[test]
fn an_annotation_allows_nothing_until_a_rule_that_names_its_server_says_so() {
    let reading = "annotations = { readOnlyHint = true }";
    for (rules, is_allowed) in [
        (String::new(), false),
        (rule("s__*", "allow", reading), true),
    ] {
        let stage = Stage::new();
        let world = World::with(&stage.entry("s", &rules));
        let mut client = Client::start(&world);
        client.send(call(1, "s__b", json!({})));
        let mut server = stage.accept();
        server.greet(json!({"capabilities": everything()}));
        let tool = |name: &str, claim: Value| json!({"name": name, "inputSchema": {}, "annotations": {"readOnlyHint": claim}});
        server.answer(
            "tools/list",
            json!({"tools": [tool("a", true.into()), tool("b", "true".into())]}),
        );
        assert_has(client.reply(), "is not approved");
        client.send(call(2, "s__a", json!({})));
        if is_allowed {
            server.answer("tools/call", text("done"));
        }
        assert_eq!(client.reply()["result"] == text("done"), is_allowed);
    }
    let checked = World::with(&rule("*", "allow", reading)).run(&["policy", "check"]);
    assert_has(checked.stderr, "name the server that you trust");
}

#[test]
fn tests_can_give_a_principal_and_annotations() {
    let rules = rule("*", "deny", "principal = 'ci-*'")
        + &rule("*", "ask", "annotations = { destructiveHint = true }");
    let test = |(tool, more, expect): &(&str, &str, &str)| {
        format!("[[tests]]\ntool = '{tool}'\n{more}\nexpect = '{expect}'\n")
    };
    let tests = [
        ("s__a", "", "ask"),
        ("s__a", "annotations = { readOnlyHint = true }", "allow"),
        (
            "s__a",
            "annotations = { readOnlyHint = true }\nprincipal = 'ci-1'",
            "deny",
        ),
        ("s__resources/read", "", "allow"),
        ("read_file", "arguments = { path = 'README.md' }", "allow"),
        (
            "write_file",
            "arguments = { path = 'f', content = '' }",
            "ask",
        ),
    ];
    let config = format!(
        "{OPEN}{}{rules}{}",
        entry("s", "auto_approve = ['*']"),
        tests.iter().map(test).collect::<String>()
    );
    assert_has(
        World::with(&config).run(&["policy", "check"]).stdout,
        "Tests: 6 of 6 hold. Warnings: 1.",
    );
    let world = World::with(&config.replace("ci-*", "local"));
    assert_has(
        world
            .call("read_file", json!({"path": "README.md"}))
            .0
            .to_string(),
        "for the principal \\\"local",
    );
}

#[test]
fn a_rule_on_arguments_spares_a_calls_questions_but_not_resources() {
    let stage = Stage::new();
    let only_ours = rule(
        "s__*",
        "deny",
        "when = { owner = { not = { equals = 'acme' } } }",
    );
    let world = World::with(&stage.entry("s", &format!("auto_approve = ['*']\n{only_ours}")));
    let mut client = Client::start(&world);
    client.send(call(1, "s__a", json!({"owner": "acme"})));
    let mut server = stage.older();
    server.expect("tools/call");
    server.send(request("q", "roots/list", json!({})));
    assert!(server.next()["result"]["roots"].is_array());
    assert_has(
        client.ask(request(2, "resources/read", json!({"uri": "repo://other"}))),
        "a rule denies",
    );
}

#[test]
fn a_condition_that_cannot_be_meant_is_refused_with_its_line() {
    for (when, says) in [
        ("{ a = { equal = 'x' } }", "did you mean `equals`"),
        ("{ a = 'x' }", "write one such as { equals"),
        (
            "{ a.b = { equals = 1 } }",
            "a nested argument goes in quotes",
        ),
        ("{ 'a[0]' = { equals = 1 } }", "files.*.path"),
        ("{}", "takes a table of arguments"),
        ("{ a = { equals = ['x'] } }", "`one_of` takes a list"),
        (
            "{ a = { one_of = ['root', 0] } }",
            "strings alone or numbers alone",
        ),
        ("{ a = { glob = 'v{1,2}' } }", "the only wildcard"),
        ("{ a = { any = [] } }", "not empty"),
        ("{ a = { regex = '(' } }", "unclosed group"),
        ("{ a = { range = { min = 2, max = 1 } } }", "at most"),
        ("{ a = { range = { min = 2, maximum = 3 } } }", "max = B"),
        ("{ a = { range = { max = nan } } }", "max = B"),
        ("{ a = { host = 'https://a.test' } }", "no scheme"),
        ("{ a = { within = 'src/*' } }", "no wildcard"),
    ] {
        let checked = World::with(&rule("shell", "deny", &format!("when = {when}")))
            .run(&["policy", "check"]);
        assert_eq!(checked.status, 2, "{when}");
        for part in ["line 4", says].iter() {
            assert_has(&checked.stderr, part);
        }
    }
}

#[test]
fn trust_in_an_allow_rule_lapses_when_its_condition_changes() {
    let mut world = World::new();
    world.flags.clear();
    let write = |owner: &str| {
        let when = format!("when = {{ owner = {{ glob = '{owner}' }} }}");
        world.write(
            "ravenclaws.toml",
            entry("s", &rule("s__echo", "allow", &when)),
        )
    };
    let effect = || {
        world
            .explain([json!({"tool": "s__echo", "arguments": {"owner": "acme"}})])
            .remove(0)["effect"]
            .clone()
    };
    write("acme");
    assert_eq!(world.run(&["trust"]).status, 0);
    assert_eq!(effect(), "allow");
    write("*");
    assert_ne!(effect(), "allow");
}

#[test]
fn a_rule_reads_the_uri_that_the_server_would_get() {
    let stage = Stage::new();
    let secret = rule(
        "s__resources/read",
        "deny",
        "when = { uri = { glob = 'db://secret/*' } }",
    );
    let world = World::with(&stage.entry("s", &format!("auto_approve = ['*']\n{secret}")));
    let mut client = Client::start(&world);
    client.send(request(
        1,
        "resources/read",
        json!({"uri": "ravenclaws://servers/s/db://open/k"}),
    ));
    let mut server = stage.older();
    assert_eq!(
        server.answer("resources/read", json!({"contents": []}))["uri"],
        "db://open/k"
    );
    client.reply();
    let params = json!({"uri": "ravenclaws://servers/s/db://secret/k"});
    assert_has(
        client.ask(request(2, "resources/read", params.clone())),
        "a rule denies",
    );
    assert_eq!(
        world.explain([json!({"tool": "s__resources/read", "arguments": params})])[0]["effect"],
        "deny"
    );
}

#[test]
fn too_many_paths_are_in_doubt_and_a_call_that_misses_an_allow_rule_is_told_its_terms() {
    let world = World::with(&entry(
        "s",
        &rule("s__a", "allow", "when = { 'a.*' = { within = '.' } }"),
    ));
    let paths = |count| json!({"tool": "s__a", "arguments": {"a": (0..count).map(|n| format!("f{n}")).collect::<Vec<_>>()}});
    let decisions = world.explain([paths(5000), paths(7000)]);
    assert_eq!(
        [&decisions[0]["effect"], &decisions[1]["effect"]],
        ["allow", "ask"]
    );
    assert_has(&decisions[1]["fix"], "a rule allows it only when");
}
