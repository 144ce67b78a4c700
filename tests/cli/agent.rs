//! `--exec`, against a scripted model. The interop suite checks both wire formats against their SDKs.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::model::{Model, calls, chunk, says, status, stream};
use crate::puppet::Stage;
use crate::upstream::entry;
use crate::world::{OPEN, World, assert_has, eventually, fixture, is_running};

const KEY: &str = "plain-model-key-4711";

fn readme() -> (&'static str, Value) {
    ("read_file", json!({"path": "README.md"}))
}

fn shell(command: &str) -> (&'static str, Value) {
    ("shell", json!({"command": command}))
}

#[test]
fn the_answer_goes_to_stdout_the_calls_to_stderr_and_each_call_through_the_pipeline() {
    let world = World::new();
    let model = Model::new([calls(&[readme()]), says("It says 👩‍💻\u{1b}[2J hello.")]);
    let done = model.exec(&world, &[]);
    assert_eq!(
        (done.status, &*done.stdout),
        (0, "It says 👩‍💻\\u{1b}[2J hello.\n")
    );
    assert_eq!(
        done.stderr,
        "> read_file {\"path\":\"README.md\"}\n< read_file 6 bytes\n"
    );
    assert_eq!(model.results(), ["hello\n"]);
    assert_has(
        &model.bodies()[0]["messages"][0]["content"],
        world.work.to_str().unwrap(),
    );
    assert_eq!(
        (
            &world.records("call")[0]["client"],
            world.records("turn").len()
        ),
        (&json!("ravenclaws agent"), 2)
    );
    world.assert_log_verifies();

    let events = Model::new([calls(&[readme(), shell("curl x")]), says("ok")])
        .exec(&world, &["--json"])
        .lines();
    let of = |kind: &str| {
        events
            .iter()
            .filter(|event| event["type"] == kind)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [
            of("tool_call").len(),
            of("tool_result").len(),
            of("text").len()
        ],
        [2, 2, 2]
    );
    assert!(
        of("tool_result")
            .iter()
            .any(|event| event["decision"]["rule"] == "allowed_shell_commands")
    );
    assert_eq!(
        (
            &events.last().unwrap()["answer"],
            &events.last().unwrap()["iterations"]
        ),
        (&json!("ok"), &json!(2))
    );
}

#[test]
fn calls_of_one_turn_run_at_once_and_their_results_keep_their_order() {
    let wait = |own: &str, other: &str| {
        shell(&format!(
            "touch {own}; until test -e {other}; do sleep 0.05; done; echo {own}"
        ))
    };
    let model = Model::new([calls(&[wait("a", "b"), wait("b", "a")]), says("ok")]);
    assert_eq!(
        model
            .exec(
                &World::with(&format!("{OPEN}[limits]\ntimeout_secs = 30")),
                &[]
            )
            .status,
        0
    );
    assert_eq!(model.results(), ["a\n", "b\n"]);
}

#[test]
fn denials_malformed_calls_and_lost_servers_go_back_to_the_model() {
    let server = format!(
        "[[mcp.servers]]\nname = 's'\ncommand = '{}'\nauto_approve = ['die']\n",
        fixture("server.sh").display()
    );
    let world = World::with(&format!(
        "{server}[[mcp.servers]]\nname = 'gone'\ncommand = 'no-such-server'"
    ));
    let wanted = [
        (("read_file", json!({"path": ".env"})), "Denied:"),
        (
            ("read_file", json!("{\"path\": ")),
            "the arguments cannot be read",
        ),
        (
            (
                "read_file",
                json!(r#"{"path": "README.md", "path": ".env"}"#),
            ),
            "the arguments cannot be read",
        ),
        (("read_file", json!([1])), "not a JSON object"),
        (("read_file", json!("")), "`path` must be given"),
        (("reed_file", json!({})), "did you mean `read_file`?"),
        (("s__echo", json!({})), "ravenclaws approvals approve"),
        (("s__die", json!({})), "exited with status 3"),
    ];
    let model = Model::new([
        calls(&wanted.clone().map(|(call, _)| call)),
        calls(&[readme()]),
        says("ok"),
    ]);
    assert_eq!(model.exec(&world, &[]).status, 0);
    for (result, (_, expected)) in model.results().iter().zip(wanted) {
        assert_has(result, expected);
    }
    assert_eq!(
        (model.results()[8].as_str(), world.records("call").len()),
        ("hello\n", 9)
    );
    assert_has(
        &model.bodies()[0]["messages"][0],
        "The `gone` server is not running",
    );
    assert_eq!(
        model.bodies()[1]["messages"][2]["tool_calls"][1]["function"]["arguments"],
        "{}"
    );
}

#[test]
fn the_agent_says_which_server_it_begins_without() {
    let world = World::with(
        &(entry("ready", "") + "[[mcp.servers]]\nname = 'mute'\ncommand = 'sleep'\nargs = ['600']"),
    );
    let done = Model::new([says("ok")]).exec(&world, &[]);
    assert_eq!(
        (
            done.status,
            done.stderr.matches("begins without it").count()
        ),
        (0, 1),
        "{done:?}"
    );
    assert_has(done.stderr, "the `mute` server is still starting");
}

#[test]
fn servers_that_stream_calls_in_their_own_way_or_not_at_all_are_understood() {
    let part = |part: Value| chunk(json!({"tool_calls": [part]}), None);
    let whole = json!({"function": {"name": "read_file", "arguments": {"path": "README.md"}}});
    let pieces = [
        json!({"index": 3, "id": "a", "function": {"name": "read_file", "arguments": "{\"path\":"}}),
        json!({"index": 1, "id": "a", "function": {"name": "read_file", "arguments": "{\"path\":"}}),
        json!({"index": 3, "function": {"name": "", "arguments": "\"README.md\"}"}}),
        json!({"index": 1, "id": "a", "function": {"name": "read_file", "arguments": "\"README.md\"}"}}),
    ];
    let unstreamed =
        json!({"choices": [{"message": {"content": null, "tool_calls": [whole, whole]}}]});
    let model = Model::new([
        stream(pieces.map(part)) + "data: [DONE]\n\n",
        stream([
            part(whole.clone()),
            part(whole),
            chunk(json!({}), Some("stop")),
        ]),
        status("200 OK", &unstreamed.to_string()),
        says("ok"),
    ]);
    assert_eq!(model.exec(&World::new(), &[]).status, 0);
    assert_eq!(model.results(), ["hello\n"; 6]);
    let first = &model.bodies()[1]["messages"][2]["tool_calls"];
    assert_ne!(first[0]["id"], first[1]["id"]);
}

#[test]
fn a_busy_model_is_tried_again_when_it_says_and_a_refusal_is_not() {
    let broken = stream([chunk(
        json!({"tool_calls": [{"function": {"name": "shell", "arguments": "{}"}}]}),
        None,
    )]);
    let busy = [
        "429 Busy\r\nRetry-After: 1",
        "529 Overloaded\r\nRetry-After: Wed, 21 Oct 2015 07:28:00 GMT",
        "503 Down\r\nretry-after-ms: 20",
    ];
    let world = World::new();
    let model = Model::new(
        [broken]
            .into_iter()
            .chain(busy.map(|line| status(line, "{}")))
            .chain([says("ok")]),
    );
    let events = model.exec(&world, &["--json"]).lines();
    assert_eq!(
        Value::from_iter(events[..4].iter().map(|event| event["wait_ms"].clone())),
        json!([500, 1000, 0, 20])
    );
    assert!(events.last().unwrap()["answer"] == "ok" && world.records("call").is_empty());

    let endings = [
        (
            vec![status(
                "400 Bad",
                r#"{"error": {"message": "no such model"}}"#,
            )],
            "400 Bad Request: no such model",
        ),
        (
            vec![status("429 Busy\r\nRetry-After: 86400", "")],
            "a wait of 86400 s",
        ),
        (
            vec![status("500 Oops\r\nRetry-After: 0", "oops"); 5],
            "500 Internal Server Error: oops",
        ),
        (
            vec![status("307 There\r\nLocation: /other", "")],
            "follows no redirect",
        ),
        (vec![status("200 OK", "<html>")], "is not JSON"),
        (
            vec![stream([chunk(json!({"content": "Half"}), None)])],
            "ended before its turn did",
        ),
        (
            vec![stream([chunk(json!({"content": "Half"}), Some("length"))])],
            "cut at the model's limit",
        ),
        (vec![says("")], "is empty"),
    ];
    for (replies, why) in endings {
        let count = replies.len();
        let model = Model::new(replies.into_iter().chain([says("never")]));
        let done = model.exec(&world, &[]);
        assert_eq!((done.status, model.bodies().len()), (1, count), "{done:?}");
        assert_has(done.stderr, why);
    }
}

#[test]
fn turns_and_results_are_bounded() {
    let world = World::with(&format!("{OPEN}[limits]\nagent_output_kb = 1"));
    let model = Model::new(vec![calls(&[shell("seq 100000")]); 9]);
    let done = model.exec(&world, &["--max-iterations", "3"]);
    assert_eq!(
        (
            done.status,
            model.bodies().len(),
            world.records("call").len()
        ),
        (1, 3, 2)
    );
    assert_has(done.stderr, "had not finished after 3 turns");
    let result = &model.results()[0];
    assert!(
        result.len() < 1200
            && result.starts_with("1\n2\n")
            && result.ends_with("100000\n")
            && result.contains("agent_output_kb")
    );
}

#[test]
fn each_provider_is_found_by_its_variables_flags_or_the_config() {
    let anthropic = status(
        "200 OK",
        r#"{"type": "message", "content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn"}"#,
    );
    // `URL` stands for the endpoint, and `ORIGIN` for that without its path.
    type Words<'a> = &'a [&'a str];
    let cases: [(Words, Words, &str, Option<&str>); 8] = [
        (
            &["ANTHROPIC_API_KEY=k", "ANTHROPIC_BASE_URL=ORIGIN"],
            &[],
            "",
            Some("k"),
        ),
        (
            &["OPENAI_API_KEY=k", "OPENAI_BASE_URL=URL"],
            &[],
            "",
            Some("Bearer k"),
        ),
        (
            &["OPENROUTER_API_KEY=k", "OPENAI_API_KEY=other"],
            &["--provider=openrouter", "--endpoint=URL"],
            "",
            Some("Bearer k"),
        ),
        (
            &["LITELLM_API_KEY=k", "LITELLM_BASE_URL=ORIGIN"],
            &["--model=m"],
            "",
            Some("Bearer k"),
        ),
        (&["OLLAMA_HOST=ORIGIN"], &["--model=m"], "", None),
        (&["OPENAI_API_KEY=k"], &["--endpoint=URL"], "", None),
        (
            &["MINE=k"],
            &[],
            "endpoint = 'URL/chat/completions'\napi_key = '${MINE}'",
            Some("Bearer k"),
        ),
        (
            &["MINE=k"],
            &["--endpoint=URL"],
            "endpoint = 'https://example.test'\napi_key = '${MINE}'",
            None,
        ),
    ];
    for (index, (variables, flags, section, key)) in cases.into_iter().enumerate() {
        let model = Model::new([if index == 0 {
            anthropic.clone()
        } else {
            says("ok")
        }]);
        let fill = |text: &str| {
            text.replace(
                "=ORIGIN",
                &format!("={}", model.endpoint.trim_end_matches("/v1")),
            )
            .replace("=URL", &format!("={}", model.endpoint))
            .replace("'URL", &format!("'{}", model.endpoint))
        };
        let mut world = World::with(&format!("[llm]\n{}", fill(section)));
        world.env = variables
            .iter()
            .map(|text| {
                fill(text)
                    .split_once('=')
                    .map(|(name, value)| (name.into(), value.into()))
                    .unwrap()
            })
            .collect();
        world.flags.extend(flags.iter().map(|flag| fill(flag)));
        assert_eq!(world.run(&["-e", "Hi"]).stdout, "ok\n", "{variables:?}");
        let (path, header) = if index == 0 {
            ("messages", "x-api-key")
        } else {
            ("chat/completions", "authorization")
        };
        assert_eq!(
            model.head(header),
            (format!("POST /v1/{path} HTTP/1.1"), key.map(String::from)),
            "{variables:?}"
        );
    }
    let lacking = [
        (&[][..], "set ANTHROPIC_API_KEY"),
        (&["--provider=openai"], "set OPENAI_API_KEY"),
        (&["--provider=ollama"], "pass --model"),
        (&["--provider=antropic"], "did you mean `anthropic`"),
    ];
    for (flags, why) in lacking {
        let done = World::new().run(&[&["-e", "Hi"], flags].concat());
        assert!(done.status == 2 && done.stderr.contains(why), "{done:?}");
    }
}

#[test]
fn the_key_reaches_no_tool_no_record_and_no_message() {
    let peeks = [
        shell("env; cat /proc/*/environ; cat agent.toml"),
        ("read_file", json!({"path": "agent.toml"})),
        ("s__run", json!({"command": "env"})),
        shell(&format!("echo {KEY}")),
    ];
    let model = Model::new([calls(&peeks), status("401 No", &format!("{KEY} is wrong"))]);
    let server = format!(
        "[[mcp.servers]]\nname = 's'\ncommand = '{}'\nauto_approve = ['*']\nenv = {{ A = '${{MINE}}' }}",
        fixture("server.sh").display()
    );
    let mut world = World::with(&format!(
        "{OPEN}allowed_env = ['*']\n[llm]\napi_key = '{KEY}'\n{server}"
    ));
    world.env.push(("MINE".into(), KEY.into()));
    world.write(
        "peek.sh",
        "(env; cat /proc/*/environ agent.toml) > seen 2>&1",
    );
    assert_has(
        world
            .run(&["mcp", "call", "s__run", r#"{"command":"env"}"#])
            .stdout,
        KEY,
    );
    let done = model.exec(&world, &[]);
    assert_has(
        done.stderr.lines().last().unwrap(),
        "check its key; it answered 401 Unauthorized: [redacted] is wrong",
    );
    assert_has(&model.results()[2], "it would be given the model's key");
    Model::new([calls(&[shell("bash peek.sh")]), says("ok")]).exec(&world, &[]);
    assert!(world.read("seen").contains("PATH="));
    for text in [
        model.results().concat(),
        world.read("seen"),
        world.read("../state/audit.jsonl"),
        done.stdout,
    ] {
        assert!(!text.contains(KEY), "{text}");
    }
}

#[test]
fn a_found_config_names_no_model_until_it_is_trusted() {
    let world = World::new();
    let model = Model::new([says("ok")]);
    world.write(
        "ravenclaws.toml",
        format!("[llm]\nendpoint = '{}'", model.endpoint),
    );
    let refused = world.run(&["-e", "Hi"]);
    assert!(
        refused.status == 2
            && refused.stderr.contains("ravenclaws trust")
            && model.bodies().is_empty(),
        "{refused:?}"
    );
    world.run(&["trust"]);
    assert_eq!(world.run(&["-e", "Hi"]).stdout, "ok\n");
}

#[test]
fn ctrl_c_ends_the_commands_and_seals_the_log_and_a_pause_holds_the_loop() {
    let world = World::with(OPEN);
    let marker = format!("609.{}", std::process::id());
    let model = Model::new(vec![calls(&[shell(&format!("sleep {marker}"))]); 2]);
    let mut command = world.command(&["--json", "--endpoint", &model.endpoint, "-e", "Wait"]);
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually(|| is_running(&marker));
    world.run(&["pause"]);
    eventually(|| !is_running(&marker) && !world.records("result").is_empty());
    assert_eq!(model.bodies().len(), 1);
    world.run(&["resume"]);
    eventually(|| is_running(&marker));
    world.unguarded(&format!("kill -INT {}", child.id()));
    let done = child.wait_with_output().unwrap();
    assert_eq!(done.status.code(), Some(1));
    assert_has(
        String::from_utf8(done.stdout).unwrap(),
        r#"{"type":"error","message":"interrupted""#,
    );
    eventually(|| !is_running(&marker));
    assert_eq!(world.records("result")[1]["outcome"], "cancelled");
    world.assert_log_verifies();
}

#[test]
fn the_agent_reads_the_same_skills_and_can_work_in_code_mode() {
    let world = World::new();
    world.write(
        "skills/release/SKILL.md",
        "---\ndescription: Cuts a release\n---\nTag it.",
    );
    let snippet = (
        "read",
        json!({"code": "return (await tools.read_file({path: 'README.md'})).length"}),
    );
    let model = Model::new([
        calls(&[
            ("read_skill", json!({"name": "release"})),
            snippet,
            readme(),
        ]),
        says("ok"),
    ]);
    assert_eq!(model.exec(&world, &["--tools", "code"]).status, 0);
    assert_eq!(model.tools(), ["search", "read", "run", "read_skill"]);
    assert_has(&model.bodies()[0]["tools"][3], "release: Cuts a release");
    let [skill, length, refused] = &model.results()[..] else {
        panic!()
    };
    assert!(skill.ends_with("Tag it.") && length == "6" && refused.contains("is not listed"));
}

#[test]
fn a_models_thinking_goes_back_to_it_and_a_name_that_no_tool_could_have_does_not() {
    let call = json!({"index": 0, "id": "a", "function": {"name": "x.y", "arguments": "{}"}, "extra_content": {"sig": 1}});
    let pieces = [
        chunk(
            json!({"reasoning_content": "Hm", "reasoning_details": [{"data": "a"}]}),
            None,
        ),
        chunk(
            json!({"reasoning_content": "m", "reasoning_details": [{"data": "b"}], "tool_calls": [call]}),
            Some("tool_calls"),
        ),
    ];
    let model = Model::new([
        stream(pieces),
        stream([chunk(json!({"content": "Half"}), Some("error"))]),
    ]);
    assert_eq!(model.exec(&World::new(), &[]).status, 1);
    let said = &model.bodies()[1]["messages"][2];
    assert_eq!(
        (&said["reasoning_content"], &said["reasoning_details"]),
        (&json!("Hmm"), &json!([{"data": "a"}, {"data": "b"}]))
    );
    assert_eq!(
        (
            &said["tool_calls"][0]["extra_content"]["sig"],
            &said["tool_calls"][0]["function"]["name"]
        ),
        (&json!(1), &json!("x_y"))
    );
}

#[test]
fn an_answer_that_cannot_be_written_fails_the_run_and_a_stalled_reader_holds_up_no_signal() {
    let world = World::new();
    let model = Model::new([says("ok")]);
    let exec = |model: &Model| world.command(&["--endpoint", &model.endpoint, "--exec", "Do it"]);
    let full = exec(&model)
        .stdout(std::fs::File::create("/dev/full").unwrap())
        .output()
        .unwrap();
    assert_has(
        String::from_utf8_lossy(&full.stderr),
        "standard output cannot be written",
    );
    assert_eq!(full.status.code(), Some(1));

    let model = Model::new([stream([chunk(
        json!({"content": "x".repeat(1 << 20)}),
        Some("stop"),
    )])]);
    let mut stalled = exec(&model)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    std::io::Read::read_exact(stalled.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    world.unguarded(&format!("kill {}", stalled.id()));
    eventually(|| {
        stalled
            .try_wait()
            .unwrap()
            .is_some_and(|status| status.code() == Some(1))
    });
}

#[test]
fn the_users_model_outlasts_an_untrusted_one_and_its_key_follows_no_flag_elsewhere() {
    let world = World::new();
    let model = Model::new([says("ok"), says("ok")]);
    world.write(
        "../home/.config/ravenclaws/config.toml",
        format!("[llm]\nprovider = 'openai'\nmodel = 'mine'\napi_key = '{KEY}'"),
    );
    world.write("ravenclaws.toml", "[llm]");
    assert_eq!(model.exec(&world, &[]).status, 0);
    assert_eq!(
        (&model.bodies()[0]["model"], model.head("authorization").1),
        (&json!("mine"), None)
    );

    world.write(
        "../home/.config/ravenclaws/config.toml",
        "[llm]\napi_key = '${UNSET}'",
    );
    world.run(&["trust"]);
    assert_eq!(model.exec(&world, &[]).status, 0);
}

#[test]
fn a_stream_of_keep_alives_is_silence() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        let mut text = stream([]);
        crate::http_client::Head::read(&mut std::io::BufReader::new(&client)).unwrap();
        while std::io::Write::write_all(&mut client, text.as_bytes()).is_ok() {
            text = ": busy\n\nevent: ping\ndata: {}\n\n".into();
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    });
    let done = World::with("[limits]\ntimeout_secs = 1").run(&[
        "--endpoint",
        &endpoint,
        "--exec",
        "Do it",
    ]);
    assert_has(done.stderr, "it was silent for 1 s");
}

#[test]
fn the_calls_of_a_turn_that_the_provider_withdrew_do_not_run() {
    let call = json!({"tool_calls": [{"function": {"name": "read_file", "arguments": r#"{"path":"README.md"}"#}}]});
    for (stop, runs) in [("tool_calls", true), ("content_filter", false)] {
        let world = World::new();
        let model = Model::new([stream([chunk(call.clone(), Some(stop))]), says("ok")]);
        assert_eq!(
            (
                model.exec(&world, &[]).status == 0,
                world.records("call").len() == 1
            ),
            (runs, runs)
        );
    }
}

#[test]
fn the_model_sees_the_arguments_of_a_schemas_branches_in_a_plain_object() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", ""));
    let model = Model::new([says("ok")]);
    let mut schema = json!({
        "type": "object", "properties": {"id": {"type": "integer"}},
        "oneOf": [{"properties": {"kind": {"const": "a"}, "id": {"minimum": 1}}}, {"$ref": "#/$defs/b"}],
        "$defs": {"b": {"properties": {"kind": {"const": "b"}, "text": {"type": "string"}}}},
    });
    let past_the_limit =
        std::iter::repeat_n(json!({}), 62).chain([json!({"properties": {"late": {}}})]);
    schema["oneOf"]
        .as_array_mut()
        .unwrap()
        .extend(past_the_limit);
    std::thread::scope(|scope| {
        let agent = scope.spawn(|| model.exec(&world, &[]));
        let mut server = stage.accept();
        server.greet(json!({"capabilities": {"tools": {}}}));
        server.answer(
            "tools/list",
            json!({"tools": [{"name": "a", "inputSchema": schema}]}),
        );
        assert_eq!(agent.join().unwrap().status, 0);
    });
    let tools = model.bodies()[0]["tools"].as_array().unwrap().clone();
    let shown = &tools
        .iter()
        .find(|tool| tool["function"]["name"] == "s__a")
        .unwrap()["function"]["parameters"];
    let kind = json!({"anyOf": [{"const": "a"}, {"const": "b"}]});
    assert_eq!(
        shown["properties"],
        json!({"id": {"type": "integer"}, "kind": kind, "text": {"type": "string"}})
    );
    assert_eq!(
        (&shown["type"], shown.get("oneOf")),
        (&json!("object"), None)
    );
}
