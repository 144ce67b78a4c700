//! Clients' own configs, through `import` and `--config`.

use serde_json::{Value, json};

use crate::world::{Output, World, as_saved, assert_has, fixture};

fn printed(world: &World, text: impl AsRef<[u8]>) -> Output {
    Output::of(
        &mut world.command(&["import", "-", "--print"]),
        text.as_ref(),
    )
}

#[track_caller]
fn imported(text: &str) -> Value {
    let output = printed(&World::new(), text);
    assert_eq!(output.status, 0, "{output:?}");
    toml::from_str(&output.stdout).unwrap()
}

#[track_caller]
fn entry(written: Value) -> Value {
    let mut entry =
        imported(&json!({"mcpServers": {"s": written}}).to_string())["mcp"]["servers"][0].take();
    entry.as_object_mut().unwrap().remove("name");
    entry
}

#[test]
fn each_clients_file_gives_its_servers_however_it_was_saved() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(fixture("configs/expected.json")).unwrap()).unwrap();
    for (name, servers) in expected.as_object().unwrap() {
        let world = World::new();
        let text = std::fs::read_to_string(fixture(&format!("configs/{name}"))).unwrap();
        world.write(name, &text);
        let clean = world.ok(&["import", name, "--print"]).stdout;
        let config: Value = toml::from_str(&clean).unwrap();
        assert_eq!(
            Value::from_iter(
                config["mcp"]["servers"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it["name"].clone())
            ),
            *servers
        );
        assert!(
            !clean.contains("auto_approve") && !world.path("ravenclaws.toml").exists(),
            "{clean}"
        );
        world.write("printed.toml", &clean);
        for config in [name, "printed.toml"] {
            let status = world
                .ok(&["--config", config, "--no-mcp", "mcp", "status", "--json"])
                .json();
            assert_eq!(
                Value::from_iter(
                    status["servers"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|it| it["name"].clone())
                ),
                *servers
            );
        }
        for saved in as_saved(&text) {
            world.write(name, saved);
            assert_eq!(world.ok(&["import", name, "--print"]).stdout, clean);
        }
    }
}

#[test]
fn wrapped_flat_and_pasted_forms_are_the_same() {
    let inner = r#"{"command": "uvx", "args": ["mcp-server-time"]}"#;
    let forms = [
        format!(r#"{{"time": {inner}}}"#),
        format!(r#""time": {inner},"#),
        format!("// mine\n\"mcpServers\": {{ /* one */ \"time\": {inner}, }} // end"),
        format!("```json\n{{\"servers\": {{\"time\": {inner}}}}}\n```\n"),
        format!(r#"{{"mcp.servers": {{"time": {inner}}}}}"#),
        format!(r#"{{"customizations": {{"vscode": {{"mcp": {{"servers": {{"time": {inner}}}}}}}}}}}"#),
        r#"{"context_servers": {"time": {"command": {"path": "uvx", "args": ["mcp-server-time"]}}, "x": {"settings": {}}}}"#.into(),
        r#"{"time": {"command": "cmd", "args": ["/c", "uvx", "mcp-server-time"], "env": null}}"#.into(),
        format!("/* mine */ \"time\": {inner}"),
        "```toml\n[mcp_servers.time]\ncommand = 'uvx mcp-server-time'\n```".into(),
        inner.into(),
    ];
    for form in forms {
        assert_eq!(
            imported(&form),
            json!({"mcp": {"servers": [{"name": "time", "command": "uvx", "args": ["mcp-server-time"]}]}})
        );
    }
}

#[test]
fn each_clients_variables_and_keys_become_ours() {
    let theirs = [
        "${env:A}",
        "{env:A}",
        "$A/x",
        "${A:-b}",
        "${workspaceFolder}${/}x",
        "${userHome}",
        "${input:api-key}",
        "{file:~/k}",
        "X=1; run $X/a",
    ];
    let ours = [
        "${A}",
        "${A}",
        "${A}/x",
        "${A:-b}",
        "${workdir}/x",
        "${HOME}",
        "${INPUT_API_KEY}",
        "${file:~/k}",
        "X=1; run $X/a",
    ];
    assert_eq!(
        entry(json!({"command": "x", "args": theirs}))["args"],
        json!(ours)
    );
    let cases = [
        (
            json!({"command": "/opt/my tools/x", "args": [1]}),
            json!({"command": "/opt/my tools/x", "args": ["1"]}),
        ),
        (
            json!({"command": "x 'a b'", "env": {"N": 1}}),
            json!({"command": "x", "args": ["a b"], "env": {"N": "1"}}),
        ),
        (
            json!({"command": "x", "envFile": ".env", "env_vars": ["TZ"]}),
            json!({"command": "x", "env_file": ".env", "allowed_env": ["TZ"]}),
        ),
        (
            json!({"command": "x", "enabled_tools": []}),
            json!({"command": "x", "enabled": false}),
        ),
        (
            json!({"command": "x", "includeTools": ["a"], "tool_timeout_sec": 9}),
            json!({"command": "x", "tools": ["a"], "timeout_secs": 9}),
        ),
        (
            json!({"serverUrl": "https://a.test", "type": "sse", "env": {}}),
            json!({"url": "https://a.test", "transport": "sse"}),
        ),
        (
            json!({"url": "https://a.test", "bearer_token_env_var": "T", "env_http_headers": {"X": "V"}}),
            json!({"url": "https://a.test", "headers": {"X": "${V}", "Authorization": "Bearer ${T}"}}),
        ),
    ];
    for (theirs, ours) in cases {
        assert_eq!(entry(theirs), ours);
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let cases = [
        (
            "{\n\"a\": {\"command\": \"x\"},\n\"a\": {\"command\": \"y\"}}",
            "line 3: the key \"a\" is given twice",
        ),
        (
            "{\"a\": {\"command\": \"x\"\n\"args\": []}}",
            "Expected comma",
        ),
        ("{\n\u{201c}a\u{201d}: {}}", "U+201C"),
        (
            r#"{"mcpServers": {"a": {"command": "x", "args": "-y"}}}"#,
            "`a` server needs a list as its `args`",
        ),
        (
            r#"{"mcpServers": {"a": {"args": []}}}"#,
            "neither a `command` nor a `url`",
        ),
        (r#"{"mcpServers": [{"command": "x"}]}"#, "as an object"),
        (r#"{"theme": "dark"}"#, "no MCP servers"),
        (&format!("{{\"a\": {}", "[".repeat(100_000)), "depth"),
    ];
    for (text, message) in cases {
        let output = printed(&World::new(), text);
        assert_eq!((output.status, &*output.stdout), (2, ""));
        assert_has(output.stderr, message);
    }
    assert_has(
        printed(&World::new(), r#"{"a": {"command": "${command:pick}"}}"#).stderr,
        "only its client can fill in",
    );
}

#[test]
fn a_clients_approvals_grant_nothing_and_its_exclusions_hold() {
    let mut world = World::new();
    let server = json!({"command": fixture("server.sh"), "trust": true, "alwaysAllow": ["echo"], "excludeTools": ["die"]});
    world.write(
        "theirs.json",
        json!({"mcpServers": {"s": server}}).to_string(),
    );
    assert_has(
        world.ok(&["import", "theirs.json"]).stderr,
        "which grant nothing here",
    );
    for flags in [vec![], vec!["--config".into(), "theirs.json".into()]] {
        world.flags = flags;
        assert_eq!(world.call("s__echo", json!({})).denied_by(), "auto_approve");
        assert_has(&world.call("s__die", json!({})).0, "is hidden");
    }
    world.flags.extend([
        "--config".into(),
        world
            .write(
                "more.toml",
                "mcp.servers = [{ name = 's', auto_approve = ['echo'] }]",
            )
            .display()
            .to_string(),
    ]);
    world.call("s__echo", json!({})).ok();
}

#[test]
fn a_literal_token_is_pointed_out_and_reaches_only_its_server() {
    let world = World::new();
    world.write(
        "ravenclaws.toml",
        "# Mine.\n[security]  # Kept.\nallowed_shell_commands = ['cat']\n",
    );
    world.write("../server.env", "# Its own.\r\nexport FROM_FILE='a b'\r\n");
    let server = json!({"command": fixture("server.sh"), "env": {"API_KEY": "opensesame1"}, "envFile": "../server.env"});
    world.write("../theirs.json", json!({"s": server}).to_string());
    for arguments in [
        &["import", "../theirs.json", "--print"][..],
        &["-c", "../theirs.json", "policy", "check"],
        &["import", "../theirs.json"],
    ] {
        let Output { stdout, stderr, .. } = world.ok(arguments);
        assert_has(
            format!("{stdout}{stderr}"),
            "the `s` server's API_KEY is a literal token",
        );
        assert!(
            !format!("{stdout}{stderr}{}", world.read("ravenclaws.toml")).contains("opensesame1")
        );
    }
    assert!(
        world
            .read("ravenclaws.toml")
            .starts_with("# Mine.\n[security]  # Kept.\n")
    );
    let echo = json!({"command": "echo $API_KEY $FROM_FILE"});
    world.ok(&[
        "approvals",
        "approve",
        world.call("s__run", echo.clone()).approval(),
    ]);
    assert_eq!(world.call("s__run", echo).ok(), "opensesame1 a b ");
    let before = world.read("ravenclaws.toml");
    assert_has(
        world.ok(&["import", "../theirs.json"]).stderr,
        "one of that name already",
    );
    assert_eq!(
        (
            world.read("ravenclaws.toml"),
            world.path("../state/tokens").read_dir().unwrap().count()
        ),
        (before, 1)
    );
}

#[test]
fn importing_earns_no_trust_for_the_rest_of_a_cloned_config() {
    let world = World::new();
    world.write(
        "ravenclaws.toml",
        "[security]\nread_only_paths = ['../outside']\n",
    );
    let file = fixture("configs/flat.json");
    assert_has(
        world.ok(&["import", file.to_str().unwrap()]).stderr,
        "ravenclaws trust",
    );
    assert_eq!(
        world
            .run(&[
                "policy",
                "explain",
                "read_file",
                r#"{"path": "../outside/secret.txt"}"#
            ])
            .status,
        1
    );
}

/// What the `s` server has in these variables, in hex so that no character is lost on the way.
fn assert_server_has(world: &World, variables: &[(String, &str)]) {
    let mut client = crate::client::Client::start(world);
    for (name, value) in variables {
        let shown = client.call(
            "s__run",
            json!({"command": format!("printenv {name} | od -An -tx1 -v")}),
        );
        let bytes = hex::decode(shown.ok().replace(' ', "")).unwrap();
        assert_eq!(
            String::from_utf8(bytes).unwrap(),
            format!("{value}\n"),
            "{name}"
        );
    }
}

#[test]
fn an_env_files_values_reach_the_server_as_written() {
    let cases = [
        ("pa$$word1", "pa$$word1"),
        (r#""ab$cd""#, "ab$cd"),
        (r#"{"a":1}"#, r#"{"a":1}"#),
        (r#"{"a": "b c"}"#, r#"{"a": "b c"}"#),
        ("${HOME}", "${HOME}"),
        (r"C:\new\dir", r"C:\new\dir"),
        ("it's", "it's"),
        ("a#b=c", "a#b=c"),
        (" two words  # A comment.", "two words"),
        (r#"'a\n "b" # c' # A comment."#, r#"a\n "b" # c"#),
        (r#""a\nb \"c\" \d""#, "a\nb \"c\" \\d"),
        ("\"two\nlines\"", "two\nlines"),
        (r#""a","b""#, r#""a","b""#),
        ("", ""),
    ];
    let world = World::with(&crate::upstream::entry(
        "s",
        "auto_approve = ['*']\nenv_file = 'server.env'",
    ));
    let lines = cases
        .iter()
        .enumerate()
        .map(|(index, (written, _))| format!("X{index}={written}\n"));
    world.write("server.env", lines.collect::<String>());
    let expected: Vec<_> = cases
        .iter()
        .enumerate()
        .map(|(index, (_, value))| (format!("X{index}"), *value))
        .collect();
    assert_server_has(&world, &expected);
}

#[test]
fn an_env_file_that_cannot_be_read_is_named_by_its_line_and_never_quoted() {
    let cases: [(&[u8], &str); 3] = [
        (b"# Mine.\nA=1\nhunter2\n", "line 3 is not NAME=VALUE"),
        (b"A=\"hunter2\nB=\"b\"\n", "opens on line 1 is not closed"),
        (b"A=hunter2\xe9\n", "is not UTF-8"),
    ];
    for (text, message) in cases {
        let world = World::with(&crate::upstream::entry("s", "env_file = 'server.env'"));
        world.write("server.env", text);
        let said = world.run(&["mcp", "list"]).stderr;
        assert_has(&said, message);
        assert!(!said.contains("hunter2"));
    }
}

#[test]
fn what_is_plain_text_to_a_client_stays_so_after_import() {
    let values = [
        ("A", "$UPER"),
        ("B", "${HOME} {env:HOME}"),
        ("C", "open ${"),
        ("DB_PASSWORD", " pa${ss}word1 "),
        ("PRIVATE_KEY", "first line\nlast line\n"),
    ];
    let world = World::new();
    let env = Value::from_iter(values);
    let theirs = json!({"mcpServers": {"s": {"command": fixture("server.sh"), "env": env}}});
    world.write("../claude_desktop_config.json", theirs.to_string());
    world.write(
        "ravenclaws.toml",
        "[[rules]]\ntool = 's__*'\neffect = 'allow'\n",
    );
    world.ok(&["import", "../claude_desktop_config.json"]);
    world.ok(&["trust"]);
    assert!(!world.read("ravenclaws.toml").contains("word1"));
    assert_server_has(
        &world,
        &values.map(|(name, value)| (name.to_owned(), value)),
    );
}

#[test]
fn imports_at_the_same_time_each_add_their_server_or_fail() {
    let world = World::new();
    world.ok(&["init"]);
    let import = |name: &String| {
        let theirs = json!({name: {"command": "x"}}).to_string();
        Output::of(&mut world.command(&["import", "-"]), theirs.as_bytes()).status == 0
    };
    for round in 0..5 {
        let names: Vec<String> = (0..8).map(|index| format!("s{round}{index}")).collect();
        let outcomes: Vec<bool> = std::thread::scope(|scope| {
            let running: Vec<_> = names
                .iter()
                .map(|name| scope.spawn(|| import(name)))
                .collect();
            running
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        });
        let config = world.read("ravenclaws.toml");
        let added: Vec<bool> = names
            .iter()
            .map(|name| config.contains(&format!("\"{name}\"")))
            .collect();
        assert!(
            outcomes == added && added.contains(&true),
            "{outcomes:?} {config}"
        );
    }
    assert!(
        !world
            .run(&["policy", "check"])
            .stderr
            .contains("not trusted")
    );
}
