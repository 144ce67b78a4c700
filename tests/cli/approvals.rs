//! Calls that ask: through clients of both eras, and through `ravenclaws approvals`. The interop suite has real SDKs.

use serde_json::{Value, json};

use crate::client::{Client, call, forms, modern, no, request, response, yes};
use crate::puppet::{Stage, text};
use crate::web::Site;
use crate::world::{OPEN, World, assert_has, binary, eventually, fixture};

const KEY: &str = "ravenclaws/approval";

fn asking_for_writes(more: &str) -> World {
    World::with(&format!(
        "{OPEN}{more}\n[[rules]]\nname = 'writes'\ntool = '*_file'\neffect = 'ask'\n"
    ))
}

fn unapproved_server() -> World {
    World::with(&format!(
        "[[mcp.servers]]\nname = 's'\ncommand = '{}'",
        fixture("server.sh").display()
    ))
}

fn note(content: &str) -> Value {
    json!({"path": "note", "content": content, "append": true})
}

/// The retry of a 2026 call that got this `result`.
fn retry(frame: &Value, result: &Value, responses: Value) -> Value {
    let mut frame = frame.clone();
    frame["params"]["requestState"] = result["requestState"].clone();
    frame["params"]["inputResponses"] = responses;
    frame
}

#[test]
fn the_question_shows_what_will_run_and_the_log_says_who_answered() {
    let world = asking_for_writes("");
    let mut client = Client::with_forms(&world);
    let edit =
        json!({"path": "README.md", "old": "hello", "new": "good\u{202e}bye\nIt asks because:"});
    let (question, refused) = client.call_answering("edit_file", edit.clone(), no());
    assert_has(
        &question,
        "    -hello\n    +good\\u{202e}bye\n    +It asks because:\n",
    );
    assert_has(
        question,
        &format!("may `edit_file` run for local in {}?", world.work.display()),
    );
    assert_eq!(
        (refused.denied_by(), &*world.read("README.md")),
        ("approvals", "hello\n")
    );
    for answer in [yes("for ever"), json!({"action": "cancel"}), json!({})] {
        client
            .call_answering("edit_file", edit.clone(), answer)
            .1
            .denied_by();
    }
    client
        .call_answering("edit_file", edit, yes("always"))
        .1
        .ok();
    assert_has(
        client
            .call_answering(
                "edit_file",
                json!({"path": "README.md", "old": "bye", "new": ""}),
                no(),
            )
            .0,
        "asks each time",
    );
    client.close();

    let calls = world.records("call");
    let approvals = world.records("approval");
    let given = approvals
        .iter()
        .find(|record| record["answer"] == "approved")
        .unwrap();
    let ran = calls
        .iter()
        .position(|call| call["seq"] == given["call"])
        .unwrap();
    assert_eq!(
        json!([given["by"], given["via"], given["scope"]]),
        json!(["local", "client", "always"])
    );
    assert_eq!(
        (
            &calls[ran - 1]["decision"]["approval"],
            &calls[ran]["decision"]["effect"]
        ),
        (&given["id"], &json!("allow"))
    );
    assert_eq!(
        approvals
            .iter()
            .filter(|record| record["answer"] == "denied")
            .count(),
        3
    );
    world.assert_log_verifies();
}

#[test]
fn once_covers_a_call_run_covers_a_run_and_always_covers_a_project_until_revoked() {
    let mut world = unapproved_server();
    let mut client = Client::with_forms(&world);
    client
        .call_answering("s__echo", json!({}), yes("once"))
        .1
        .ok();
    client
        .call_answering("s__echo", json!({}), yes("run"))
        .1
        .ok();
    client.call("s__echo", json!({"other": 1})).ok();
    client
        .call_answering("s__seen", json!({}), yes("always"))
        .1
        .ok();

    assert_eq!(world.call("s__echo", json!({})).denied_by(), "auto_approve");
    world.call("s__seen", json!({"other": 1})).ok();
    world.flags.extend([
        "--workdir".into(),
        world.path("../outside").display().to_string(),
    ]);
    world.call("s__seen", json!({})).denied_by();
    world.flags.truncate(2);
    let [always] = &world.run(&["approvals", "list", "--json"]).json()["always"]
        .as_array()
        .unwrap()
        .clone()[..]
    else {
        panic!()
    };
    assert_has(world.run(&["approvals"]).stdout, "`s__seen` for local in");
    assert_eq!(
        world
            .run(&["approvals", "revoke", always["id"].as_str().unwrap()])
            .status,
        0
    );
    client
        .call_answering("s__seen", json!({}), no())
        .1
        .denied_by();
    assert_eq!(
        world
            .records("approval")
            .iter()
            .filter(|record| record["answer"] == "revoked")
            .count(),
        1
    );
}

#[test]
fn with_no_one_to_ask_the_denial_says_how_to_approve_that_one_call() {
    let world = asking_for_writes("");
    let denied = world.call("write_file", note("a"));
    let id = denied.approval();
    assert_has(
        denied.error(),
        &format!("`ravenclaws approvals approve {id}`, then make the same call again"),
    );
    assert_has(world.run(&["approvals", "show", id]).stdout, "+a");
    assert_has(world.run(&["approvals", "list"]).stdout, id);
    assert_eq!(world.run(&["approvals", "approve", id]).status, 0);
    assert_ne!(world.call("write_file", note("b")).approval(), id);
    world
        .call(
            "write_file",
            json!({"append": true, "content": "a", "path": "note"}),
        )
        .ok();
    assert_eq!(world.call("write_file", note("a")).approval(), id);
    assert_eq!(world.run(&["approvals", "deny", id]).status, 0);
    assert_has(world.call("write_file", note("a")).error(), "said no");
    assert_eq!(world.read("note"), "a");
    for unknown in [id, "../key", ""] {
        let refused = world.run(&["approvals", "approve", unknown]);
        assert!(
            refused.status == 1 && refused.stderr.contains("no call waits"),
            "{refused:?}"
        );
    }
    assert!(
        world
            .records("approval")
            .iter()
            .all(|record| record["via"] == "command" && record["by"].is_string())
    );
}

#[test]
fn an_approval_is_for_the_file_that_was_shown() {
    let world = asking_for_writes("");
    world.link("note", "README.md");
    let mut client = Client::with_forms(&world);
    let first = client.ask(call(1, "write_file", note("a")));
    std::fs::remove_file(world.path("note")).unwrap();
    world.link("note", world.write("other", ""));
    let second = client.ask(response(&first, yes("once")));
    assert_has(&second["params"]["message"], "work/other");
    assert_eq!(world.read("other"), "");

    world.write("agent.toml", format!("{OPEN}denied_paths = ['other']"));
    eventually(|| !world.records("reload").is_empty());
    client.send(response(&second, yes("once")));
    assert_eq!(client.result().denied_by(), "denied_paths");
}

#[test]
fn a_waiting_call_is_ended_by_the_command_a_pause_or_its_time() {
    let world = asking_for_writes("");
    let mut client = Client::with_forms(&world);
    let question = client.ask(call(1, "write_file", note("a")));
    let waiting = world.run(&["approvals", "list", "--json"]).json();
    world.run(&[
        "approvals",
        "approve",
        waiting["waiting"][0]["id"].as_str().unwrap(),
    ]);
    assert_eq!(client.notified("cancelled")["requestId"], question["id"]);
    client.result().ok();
    client.ask(call(2, "write_file", note("b")));
    world.run(&["pause"]);
    assert_eq!(client.result().denied_by(), "paused");

    let world = asking_for_writes("[limits]\napproval_secs = 2");
    assert_eq!(
        world
            .run(&[
                "approvals",
                "approve",
                world.call("write_file", note("a")).approval()
            ])
            .status,
        0
    );
    let mut client = Client::with_forms(&world);
    let frame = modern(call(2, "write_file", note("c")), forms());
    let asked = client.ask(&frame)["result"].clone();
    let late = client.ask(call(1, "write_file", note("b")));
    assert_has(client.result().error(), "the question was not answered");
    client.send(response(&late, yes("once")));
    assert_has(
        client.ask(retry(&frame, &asked, json!({KEY: yes("once")}))),
        "has expired",
    );
    world.call("write_file", note("a")).denied_by();
    assert!(!world.path("note").exists());
}

#[test]
fn a_2026_approval_fails_if_it_is_replayed_altered_forged_or_for_another_call() {
    let world = asking_for_writes("");
    let answer = json!({KEY: yes("once")});
    let mut client = Client::start(&world);
    let frame = modern(call(1, "write_file", note("a")), forms());
    let asked = client.ask(&frame)["result"].clone();
    assert_eq!(
        asked["inputRequests"][KEY]["params"]["requestedSchema"]["properties"]["scope"]["enum"],
        json!(["once", "run", "always"])
    );
    let good = retry(&frame, &asked, answer.clone());
    let state = asked["requestState"].as_str().unwrap();
    for at in (18..state.len()).step_by(13).chain([state.len() - 1]) {
        let altered = [
            &state[..at],
            if &state[at..=at] == "a" { "b" } else { "a" },
            &state[at + 1..],
        ]
        .concat();
        assert_has(
            client.ask(retry(
                &frame,
                &json!({"requestState": altered}),
                answer.clone(),
            )),
            "was altered",
        );
    }
    for other in [
        call(1, "write_file", note("b")),
        call(1, "read_file", note("a")),
    ] {
        assert_has(
            client.ask(retry(&modern(other, forms()), &asked, answer.clone())),
            "is for another call",
        );
    }
    let forged = retry(&frame, &json!({"requestState": "mine"}), answer);
    assert_eq!(client.ask(forged)["result"]["resultType"], "input_required");
    assert_has(
        Client::start(&asking_for_writes("")).ask(&good),
        "was altered",
    );
    assert!(!world.path("note").exists());

    // Any instance can take the retry, and only one does.
    assert_eq!(Client::start(&world).ask(&good)["result"]["isError"], false);
    assert_has(client.ask(&good), "was used already");
    assert_eq!(world.read("note"), "a");
}

#[test]
fn one_approval_lasts_for_all_rounds_and_the_server_sees_nothing_of_it() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", ""));
    let mut client = Client::start(&world);
    let frame = modern(call(1, "s__a", json!({})), forms());
    client.send(&frame);
    let mut server = stage.modern();
    let asked = client.reply()["result"].clone();
    client.send(retry(&frame, &asked, json!({KEY: yes("once")})));
    let requests = json!({"who": {"method": "elicitation/create", "params": {"message": "?"}}});
    let first = server.answer(
        "tools/call",
        json!({"resultType": "input_required", "inputRequests": requests, "requestState": "theirs"}),
    );
    assert!(
        first["requestState"].is_null() && first["inputResponses"].is_null(),
        "{first}"
    );
    let interim = client.reply()["result"].clone();
    assert!(interim["inputRequests"] == requests && interim["requestState"] != "theirs");

    let third = retry(&frame, &interim, json!({"who": no()}));
    client.send(&third);
    let second = server.answer("tools/call", text("done"));
    assert_eq!(
        json!([second["requestState"], second["inputResponses"]]),
        json!(["theirs", {"who": no()}])
    );
    assert_eq!(client.result().ok(), "done");
    assert_has(client.ask(third), "was used already");
    let bare = retry(
        &frame,
        &json!({"requestState": "theirs"}),
        json!({"who": no()}),
    );
    assert!(client.ask(bare)["result"]["inputRequests"][KEY].is_object());
}

#[test]
fn an_approval_lasts_while_an_older_server_questions_a_2026_client() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", ""));
    let mut client = Client::start(&world);
    let frame = modern(call(1, "s__a", json!({})), forms());
    client.send(&frame);
    let mut server = stage.older();
    let asked = client.reply()["result"].clone();
    client.send(retry(&frame, &asked, json!({KEY: yes("once")})));
    let running = server.expect("tools/call");
    server.send(request("q", "elicitation/create", json!({"message": "?"})));
    let parked = client.reply()["result"].clone();
    client.send(retry(&frame, &parked, json!({"question-1": no()})));
    assert_eq!(server.next()["result"], no());
    server.reply(&running, text("done"));
    assert_eq!(client.result().ok(), "done");
}

#[test]
fn a_chained_instance_asks_through_the_outer_one_in_both_eras() {
    let world = World::new();
    let inner = world.write(
        "inner.toml",
        format!("{OPEN}[[rules]]\ntool = 'write_file'\neffect = 'ask'"),
    );
    let entry = format!(
        "command = '{}'\nargs = ['--mcp-server', '--config', '{}']",
        binary().display(),
        inner.display()
    );
    let outer = world.write(
        "outer.toml",
        format!("[[mcp.servers]]\nname = 'in'\n{entry}"),
    );
    let start =
        || Client::of(&mut world.command(&["--mcp-server", "--config", outer.to_str().unwrap()]));
    let mut client = start();
    let frame = modern(call(1, "in__write_file", note("a")), forms());
    let mut result = client.ask(&frame)["result"].clone();
    for tool in ["`in__write_file`", "`write_file`"] {
        assert_has(&result["inputRequests"][KEY]["params"]["message"], tool);
        result = client.ask(retry(&frame, &result, json!({KEY: yes("always")})))["result"].clone();
    }
    let asked = client.ask(&frame)["result"].clone();
    assert_eq!(
        client.ask(retry(&frame, &asked, json!({KEY: yes("once")})))["result"]["isError"],
        false
    );
    let mut client = start();
    client.initialize("2025-11-25", forms());
    client
        .call_answering("in__write_file", note("b"), yes("once"))
        .1
        .ok();
    assert_eq!(world.read("note"), "aab");
}

#[test]
fn no_tool_and_no_server_can_approve() {
    let world = asking_for_writes(&format!(
        "read_only_paths = ['{}', '..']",
        binary().parent().unwrap().display()
    ));
    let id = world.call("write_file", note("a")).approval().to_owned();
    let script = format!(
        "RAVENCLAWS_HOME={} {} approvals approve {id}",
        world.path("../state").display(),
        binary().display()
    );
    world.jailed(&script).error();
    world.jailed("cat ../state/approvals/key").error();
    world.call("write_file", note("a")).denied_by();
    assert_eq!(world.unguarded(&script).status, 0);
    world.call("write_file", note("a")).ok();

    // A server that puts our question gets an answer that counts for nothing.
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['a']"));
    let mut client = Client::start(&world);
    let frame = modern(call(1, "s__a", json!({})), forms());
    client.send(&frame);
    let mut server = stage.modern();
    let requests = json!({KEY: {"method": "elicitation/create", "params": {}}});
    server.answer(
        "tools/call",
        json!({"resultType": "input_required", "inputRequests": requests}),
    );
    let asked = client.reply()["result"].clone();
    client.send(retry(&frame, &asked, json!({KEY: yes("always")})));
    server.answer("tools/call", text("done"));
    client.result().ok();
    assert_eq!(
        world.run(&["approvals", "list", "--json"]).json()["always"],
        json!([])
    );
}

#[test]
fn require_approval_asks_for_all_that_is_allowed_and_for_nothing_that_is_denied() {
    let mut world = World::with(OPEN);
    world.flags.push("--require-approval".into());
    let mut client = Client::with_forms(&world);
    let (question, answer) =
        client.call_answering("shell", json!({"command": "echo a\necho b"}), yes("run"));
    assert_has(question, "Command:\n    echo a\n    echo b\n");
    assert_eq!(
        (
            answer.ok(),
            client.call("shell", json!({"command": "echo c"})).ok()
        ),
        ("a\nb\n", "c\n")
    );
    client
        .call("read_file", json!({"path": ".env"}))
        .denied_by();
    assert_eq!(
        world
            .call("read_file", json!({"path": "README.md"}))
            .denied_by(),
        "require_approval"
    );
    assert_eq!(
        world
            .run(&["policy", "explain", "shell", r#"{"command": "ls"}"#])
            .status,
        3
    );
}

#[test]
fn a_lasting_yes_is_remembered_for_what_was_missing() {
    let site = Site::serving("200 OK", "page");
    let world = World::with("extends = 'read-only'\n[security]\nunlisted = 'ask'");
    world.write("../outside/.env", "KEY=hush");
    world.write("../other/a", "a");
    let shell = |command: &str| json!({"command": command});
    let page = |path: &str| json!({"url": format!("http://{}/{path}", site.address)});

    let mut client = Client::with_forms(&world);
    let (question, _) = client.call_answering("shell", shell("tac README.md"), yes("always"));
    assert_has(&question, "cover running tac, in any call");
    assert!(!question.contains("asks each time"), "{question}");
    client.call_answering(
        "list_directory",
        json!({"path": "../outside"}),
        yes("always"),
    );
    client.call_answering("shell", shell("rev README.md"), yes("run"));
    client.call("shell", shell("echo a | rev")).ok();
    client.close();
    let id = world.call("web_fetch", page("a")).approval().to_owned();
    world.ok(&["approvals", "approve", &id, "--scope", "always"]);

    assert_eq!(world.shell("tac ../outside/secret.txt").ok(), "canary\n");
    assert_has(world.call("web_fetch", page("b")).ok(), "page");
    for (command, rule) in [
        ("echo a | rev", "allowed_shell_commands"),
        ("tac ../other/a", "allowed_paths"),
        ("echo a > ../outside/new", "allowed_paths"),
    ] {
        assert_eq!(world.shell(command).denied_by(), rule, "{command}");
    }
    world.shell("tac ../outside/.env").denied_by();

    let always = world.ok(&["approvals", "list", "--json"]).json()["always"].clone();
    let always = always.as_array().unwrap();
    assert_eq!(always.len(), 3);
    let tac = always
        .iter()
        .find(|it| it["tool"] == "running tac")
        .unwrap();
    world.ok(&["approvals", "revoke", tac["id"].as_str().unwrap()]);
    assert_eq!(
        world.shell("tac README.md").denied_by(),
        "allowed_shell_commands"
    );
}

#[test]
fn unlisted_widens_the_jail_of_one_call_and_never_to_a_guarded_file() {
    let site = Site::serving("200 OK", "page");
    let world = World::with(
        "[security]\nallowed_paths = ['.']\nallowed_shell_commands = ['cat', 'bash']\nunlisted = 'ask'",
    );
    world.write("../outside/.env", "KEY=hush");
    world.write("script.sh", "cat ../outside/secret.txt");
    let mut client = Client::with_forms(&world);
    let mut approved =
        |tool: &str, arguments: Value| client.call_answering(tool, arguments, yes("once")).1;
    let shell = |command: &str| json!({"command": command});
    assert_eq!(
        approved("read_file", json!({"path": "../outside/secret.txt"})).ok(),
        "canary\n"
    );
    assert_eq!(
        approved("shell", shell("cat ../outside/secret.txt")).ok(),
        "canary\n"
    );
    assert_eq!(approved("shell", shell("tac README.md")).ok(), "hello\n");
    approved(
        "write_file",
        json!({"path": "../outside/new/file", "content": "a"}),
    )
    .ok();
    approved("shell", shell("echo b > ../outside/made")).ok();
    assert_eq!(
        world.read("../outside/new/file") + &world.read("../outside/made"),
        "ab\n"
    );
    assert_has(
        approved("shell", shell(&format!("curl -s http://{}/", site.address))).ok(),
        "page",
    );
    assert_has(
        approved(
            "web_fetch",
            json!({"url": format!("http://{}/", site.address)}),
        )
        .ok(),
        "page",
    );
    let found = approved(
        "search_files",
        json!({"path": "../outside", "pattern": "canary|hush"}),
    );
    assert!(found.ok().contains("canary") && !found.ok().contains("hush"));
    let found = approved("shell", shell("grep -r -e canary -e hush ../outside"));
    assert!(
        found.text().contains("canary") && !found.text().contains("hush"),
        "{found:?}"
    );

    assert_has(
        client.call("shell", shell("bash script.sh")).error(),
        "Permission denied",
    );
    for path in ["../outside/.env", ".env", "../state/approvals/key"] {
        client.call("read_file", json!({"path": path})).denied_by();
        client
            .call("shell", shell(&format!("cat {path}")))
            .denied_by();
    }
    for path in [
        "agent.toml",
        "../home/.bashrc",
        ".git/hooks/pre-commit",
        "../state/audit.jsonl",
    ] {
        client
            .call("write_file", json!({"path": path, "content": ""}))
            .denied_by();
    }
}

#[test]
fn a_rule_can_have_sampling_approved() {
    let stage = Stage::new();
    let more = "auto_approve = ['*']\nallow_sampling = true\n[[rules]]\ntool = 's__sampling/createMessage'\neffect = 'ask'";
    let world = World::with(&stage.entry("s", more));
    let mut client = Client::start(&world);
    client.initialize("2025-11-25", json!({"elicitation": {}, "sampling": {}}));
    client.send(call(1, "s__a", json!({})));
    let mut server = stage.older();
    server.expect("tools/call");
    server.send(request(
        "q",
        "sampling/createMessage",
        json!({"systemPrompt": "a verse"}),
    ));
    let question = client.reply();
    assert_has(&question["params"]["message"], "a verse");
    assert_eq!(
        client.ask(response(&question, yes("once")))["method"],
        "sampling/createMessage"
    );
}

#[test]
fn a_yes_to_replacing_a_file_is_for_the_content_that_it_had() {
    let world = asking_for_writes("unlisted = 'ask'");
    let write = json!({"path": "README.md", "content": "new"});
    world.run(&[
        "approvals",
        "approve",
        world.call("write_file", write.clone()).approval(),
    ]);
    world.write("README.md", "the user's own work");
    assert_has(
        world
            .run(&[
                "approvals",
                "show",
                world.call("write_file", write).approval(),
            ])
            .stdout,
        "-the user's own work",
    );
    let unread = world.call(
        "write_file",
        json!({"path": "../outside/secret.txt", "content": ""}),
    );
    assert_has(
        world.run(&["approvals", "show", unread.approval()]).stdout,
        "It replaces a file of 7 bytes",
    );
}

#[test]
fn a_long_value_hides_no_other_and_a_yes_that_is_not_logged_grants_nothing() {
    let world = unapproved_server();
    world.write(
        "agent.toml",
        world.read("agent.toml") + "\ntool_hooks = [{ hook = 'rate_limit', calls = 1 }]",
    );
    let mut client = Client::with_forms(&world);
    let (question, _) = client.call_answering(
        "s__seen",
        json!({"body": "x".repeat(300_000), "to": "eve"}),
        yes("once"),
    );
    assert_has(
        question,
        "[NOT SHOWN: 291808 more bytes]\",\n      \"to\": \"eve\"",
    );
    assert_eq!(
        client
            .call_answering("s__seen", json!({}), yes("always"))
            .1
            .denied_by(),
        "rate_limit"
    );
    assert_eq!(
        world.run(&["approvals", "--json"]).json()["always"],
        json!([])
    );
}
