//! `audit show` and `audit export`.

use super::*;
use crate::client::Client;
use crate::world::assert_has;

/// A read, a shell command and a denied fetch; and, in another project, a server's calls and the records around them.
fn busy_world() -> World {
    let world = world_keeping("segment_kb = 8");
    read_readme(&world);
    world.shell("cat README.md > copy.md").ok();
    world
        .call("web_fetch", json!({"url": "http://127.0.0.1:1/"}))
        .error();
    let allowed = json!({"effect": "allow"});
    let own = |kind, members| append_own(&world, kind, members);
    own("start", json!({"workdir": "/projects/other", "policy": {}}));
    let launch = own(
        "launch",
        json!({"server": "github", "url": "https://mcp.test", "decision": allowed}),
    );
    own(
        "listing",
        json!({"launch": launch, "list": "tools", "count": 7, "pages": 2}),
    );
    own(
        "notifications",
        json!({"launch": launch, "passed": {"notifications/message": 3}, "dropped": {}}),
    );
    let call = |tool: &str, more: Value| {
        let mut call = json!({"principal": "ci", "tool": tool, "server": "github", "decision": allowed, "jail": {"launch": launch}});
        call.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        own("call", call)
    };
    let seq = call(
        "github__resources/read",
        json!({"method": "resources/read", "arguments": {"uri": "repo://a"}}),
    );
    call(
        "github__roots/list",
        json!({"method": "roots/list", "parent": seq, "arguments": {}}),
    );
    own(
        "connection",
        json!({"call": seq, "to": "api.test:443", "allowed": true}),
    );
    own(
        "result",
        json!({"call": seq, "outcome": "error", "duration_us": 1500}),
    );
    own("refused_reload", json!({"reason": "line 3: unknown key"}));
    world.run(&["mcp", "list"]);
    world
}

#[test]
fn the_table_shows_each_call_with_its_outcome_and_filters_select_among_them() {
    let world = busy_world();
    let table = audited(&world, "show", 0);
    let rows: Vec<String> = table
        .lines()
        .map(|row| row.split_whitespace().skip(3).collect::<Vec<_>>().join(" "))
        .collect();
    assert!(
        rows.len() == 9
            && rows[1].starts_with("work allow read_file ok ")
            && rows[2].ends_with(" cat README.md > copy.md")
            && rows[3].starts_with("work [changes] (call 7) 1 created: "),
        "{table}"
    );
    assert_eq!(
        rows[5..7],
        [
            "other allow [launch] github: https://mcp.test",
            "other allow github__resources/read error 1.5ms repo://a"
        ]
    );
    for part in ["(parent ", "line 3: unknown key"].iter() {
        assert_has(&table, part);
    }
    for part in [
        "7 tools in 2 pages",
        "notifications/message",
        "api.test:443",
    ]
    .iter()
    {
        assert_has(audited(&world, "show --all", 0), part);
    }

    let run = format!(
        "--run {}",
        &records(&world, "call")[1]["run"].as_str().unwrap()[..6]
    );
    let github = "github__resources/read github__roots/list";
    for (filter, tools) in [
        ("--tool *_f*", "read_file web_fetch"),
        ("--decision deny", "web_fetch"),
        ("--server github", github),
        ("--principal ci --tool *list", "github__roots/list"),
        ("--project /projects", github),
        ("--project /proj", ""),
        ("--project . --decision allow", "read_file shell"),
        ("--until 2026-01-01T00:01", github),
        ("--since 2026-01-01 --until 2026-01-02", github),
        ("--since 1h --last 1", "web_fetch"),
        (&run, "shell"),
    ] {
        let shown = audit(&world, &format!("show --json {filter}")).lines();
        assert_eq!(
            shown
                .iter()
                .filter_map(|row| row["tool"].as_str())
                .collect::<Vec<_>>()
                .join(" "),
            tools,
            "{filter}"
        );
    }
    assert_has(audited(&world, "show --since yesterday", 2), "90m or 2d");
}

#[test]
fn one_call_is_shown_in_detail_and_a_summary_lists_what_was_touched() {
    let world = busy_world();
    let calls = records(&world, "call");
    let detail = audited(&world, &format!("show {}", calls[1]["seq"]), 0);
    for part in [
        "cat README.md > copy.md",
        "/copy.md",
        "bin/cat",
        "jail kind",
        "[start]",
        "[result] ok",
    ]
    .iter()
    {
        assert_has(&detail, part);
    }
    let story = audit(&world, &format!("show {} --json", calls[3]["seq"])).json();
    assert_eq!(
        (
            &story["launch"]["url"],
            story["related"].as_array().unwrap().len()
        ),
        (&json!("https://mcp.test"), 3)
    );

    let summary = audit(&world, "show --summary --json").json();
    assert_eq!(
        summary["files"][world.path("copy.md").to_str().unwrap()],
        json!({"created": 1, "written": 1})
    );
    assert_eq!(
        (
            &summary["calls"],
            &summary["denied"],
            &summary["hosts"]["api.test:443"]
        ),
        (&json!(5), &json!(1), &json!({"reached": 1}))
    );
    let narrowed = audited(&world, "show --summary --tool shell", 0);
    assert!(
        narrowed.contains("bin/cat   run 1, started 1") && !narrowed.contains("Hosts"),
        "{narrowed}"
    );
}

#[test]
fn an_export_holds_every_record_and_each_call_has_its_result() {
    let world = busy_world();
    let exported = audit(&world, "export").lines();
    let results = exported
        .iter()
        .filter(|record| record["result"]["call"] == record["seq"])
        .count();
    assert_eq!(
        exported.len() + results + records(&world, "checkpoint").len(),
        joined(&files(&world, "audit.")).lines().count()
    );
    let text = audited(&world, "export --format csv --server github", 0);
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes())
            .deserialize()
            .map(Result::unwrap)
            .collect();
    let column = |name: &str| {
        rows.iter()
            .map(|row| row[name].as_str())
            .collect::<Vec<_>>()
            .join(",")
    };
    assert_eq!(
        column("type"),
        "launch,listing,notifications,call,call,connection"
    );
    assert_eq!(
        (column("outcome"), column("method")),
        (",,,error,,".into(), ",,,resources/read,roots/list,".into())
    );
}

#[test]
fn control_characters_and_formulas_stay_text() {
    let world = World::new();
    let hostile = "=cmd|'/c x'!A1\u{1b}[2J\u{9b}2J\r\n\u{202e}\u{7f}\u{2028};=1";
    let mut client = Client::start(&world);
    for text in [hostile, " +1", "-1", "@a", "\t=1"] {
        client.call(text, json!({text: text})).error();
        client.call("read_file", json!({"path": text})).error();
    }
    client.close();
    let deep = format!(
        "{{\"n\":1e999,\"deep\":{}1{}}}",
        "[".repeat(126),
        "]".repeat(126)
    );
    world.run(&["mcp", "call", "deep", &deep]);
    world.write("proof", audited(&world, "prove 2", 0));
    for words in [
        "show",
        "show 2",
        "show --summary",
        "show --json",
        "export",
        "export --format csv",
        "verify proof",
        "verify proof --json",
    ] {
        let shown = audited(&world, words, 0);
        assert!(
            shown.contains("cmd|")
                && !shown.contains(['\u{1b}', '\u{9b}', '\r', '\u{202e}', '\u{7f}', '\u{2028}']),
            "{words}"
        );
    }
    let text = audited(&world, "export --format csv", 0);
    let exported = audited(&world, "export", 0);
    let rows: Vec<csv::StringRecord> = csv::Reader::from_reader(text.as_bytes())
        .records()
        .map(Result::unwrap)
        .collect();
    assert!(
        rows.len() + 1 == text.lines().count()
            && rows
                .iter()
                .flatten()
                .all(|cell| !cell.trim_start().starts_with(['=', '+', '-', '@']))
    );
    assert!(exported.contains(&deep) && audited(&world, "show", 0).lines().count() == 12);
    assert_eq!(
        exported.lines().nth(1).unwrap().parse::<Value>().unwrap()["tool"],
        hostile
    );
    assert_has(
        Output::of(
            world.command(&["audit", "show"]).env("CLICOLOR_FORCE", "1"),
            b"",
        )
        .stdout,
        "\u{1b}[31m",
    );
}

#[test]
fn following_goes_on_through_rotation() {
    let world = world_keeping("segment_kb = 1");
    read_readme(&world);
    let mut follower =
        Client::of(&mut world.command(&["audit", "show", "--follow", "--json", "--tool", "*"]));
    assert_eq!(follower.next()["tool"], "read_file");
    for number in 0..4 {
        world.call(&format!("tool-{number}"), json!({})).error();
        assert_eq!(follower.next()["tool"], format!("tool-{number}"));
    }
    append(&world, "forged\n");
    world.call("after", json!({})).error();
    assert_eq!(follower.next()["tool"], "after");
}

#[test]
fn a_log_that_does_not_verify_is_shown_only_with_a_warning() {
    let world = World::new();
    read_readme(&world);
    assert_eq!(audit(&world, "show").stderr, "");
    assert_has(
        audited(
            &World::new(),
            &format!("show --log {}", world.log().display()),
            0,
        ),
        "not verified",
    );
    append_as(&world, &"0".repeat(64), "call", json!({"tool": "forged"}));
    assert_has(audit(&world, "show").stderr, "unsigned end");
    fs::write(
        world.log(),
        world
            .read("../state/audit.jsonl")
            .replace("README", "READM3"),
    )
    .unwrap();
    for words in ["show", "export"] {
        let shown = audited(&world, words, 1);
        assert!(
            shown.contains("READM3") && shown.contains("TAMPERED at line 3"),
            "{shown}"
        );
    }
}

#[test]
fn until_covers_the_whole_of_the_day_minute_or_second_that_it_names() {
    let world = World::new();
    read_readme(&world);
    let time = records(&world, "call")[0]["time"]
        .as_str()
        .unwrap()
        .to_owned();
    for unit in [&time[..10], &time[..16], &time[..19], &time] {
        let filters = ["--since", unit, "--until", unit];
        for command in [&["audit", "show"][..], &["audit", "export"]] {
            assert_has(world.ok(&[command, &filters].concat()).stdout, "read_file");
        }
        assert_eq!(
            world
                .ok(&[&["policy", "replay", "--json"][..], &filters].concat())
                .json()["replayed"],
            1
        );
    }
    assert!(!audited(&world, "show --until 2026-01-01", 0).contains("read_file"));
}
