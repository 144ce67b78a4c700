//! What is kept out of the log.

use super::*;
use crate::world::{assert_has, fixture};

#[test]
fn tokens_are_redacted_and_large_arguments_abridged_but_commands_kept_whole() {
    let mut world = World::with(&format!(
        "{OPEN}allowed_env = ['MY_TOKEN']\n[audit]\ndurability = 'sync'"
    ));
    world.env.push(("MY_TOKEN".into(), "plain-looking".into()));
    let shaped = format!("ghp_{}", "a1".repeat(18));
    let padding = "x".repeat(5000);
    world
        .shell(&format!("echo plain-looking {shaped} {padding} > {shaped}"))
        .ok();
    world
        .call(
            "write_file",
            json!({"path": "f", "content": format!("{}{shaped}{padding}", &padding[..220])}),
        )
        .ok();
    let calls = world.records("call");
    assert_eq!(
        calls[0]["arguments"]["command"],
        format!("echo [redacted] [redacted] {padding} > [redacted]")
    );
    assert_eq!(
        (&calls[1]["abridged"], &calls[1]["arguments"]["bytes"]),
        (&json!(true), &json!(5285))
    );
    assert!(!world.read("../state/audit.jsonl").contains("ghp_"));
}

#[test]
fn a_token_in_arguments_a_url_an_error_or_a_torn_line_is_in_no_file_and_no_message() {
    let shaped = format!("ghp_{}", "a1".repeat(18));
    let known = "known p@ss/its-end";
    let mut world = World::with(&format!(
        "{OPEN}allowed_env = ['MY_TOKEN']\n[[mcp.servers]]\nname = 'gone'\ncommand = 'no-{shaped}'"
    ));
    world.env.push(("MY_TOKEN".into(), known.into()));
    let said = |tool: &str, arguments: Value| {
        world
            .run(&[
                "mcp",
                "call",
                "--no-mcp",
                "--json",
                tool,
                &arguments.to_string(),
            ])
            .stderr
    };
    let mut told = said(
        "web_fetch",
        json!({"url": "http://bob:hunter2@127.0.0.1:1/?access_token=opaque-1&q=known%20p%40ss%2Fits-end"}),
    );
    append(&world, &format!("{{\"seq\":9,{shaped} {known}"));
    told += &said("read_file", json!({"path": format!("/{shaped}/{known}")}));
    told += &said(
        &shaped,
        json!({"login": {"password": "correct horse"}, "padded": format!("{known}{}", "x".repeat(3000))}),
    );
    told += &said(
        "shell",
        json!({"command": "DB_PASSWORD=hunter2 true --token=opaque-1 'Authorization: Basic Ym9iOmh1'"}),
    );
    world.run(&["mcp", "list"]);
    assert_eq!(
        (
            records(&world, "call").len(),
            records(&world, "launch").len(),
            found(&world, "torn").len()
        ),
        (4, 1, 1)
    );
    let kept = world
        .unguarded("find ../state -type f -exec cat {} +")
        .stdout
        + &told
        + &audited(&world, "export", 0);
    // The log is full of random hexadecimal, which would spell a short number by chance.
    for secret in [
        "ghp_",
        "its-end",
        "hunter2",
        "opaque-1",
        "correct horse",
        "Ym9iOmh1",
    ] {
        assert!(!kept.contains(secret), "{secret} is in {kept}");
    }
}

#[test]
fn a_short_reply_cannot_be_guessed_from_its_digest_but_its_owner_can_show_it() {
    let world = World::new();
    world.write("pin", "4711");
    let read = || {
        world
            .run(&["mcp", "call", "--json", "read_file", r#"{"path": "pin"}"#])
            .stdout
    };
    let reply = read();
    let again = read();
    let [first, second] = &world.records("result")[..] else {
        panic!()
    };
    let sha256 = |salt: &str| hex::encode(Sha256::digest(format!("{salt}{}", reply.trim_end())));
    assert!(
        reply == again
            && first["digest"] != second["digest"]
            && !world.read("../state/audit.jsonl").contains(&sha256(""))
    );

    audited(&world, "key --rotate", 0);
    world.write("reply", &reply);
    let salt =
        audit(&world, &format!("match {} reply --json", first["call"])).json()["salt"].clone();
    assert_eq!(first["digest"], sha256(salt.as_str().unwrap()));
    assert!(
        !world
            .read("../state/audit.jsonl")
            .contains(salt.as_str().unwrap())
    );
    world.write("reply", reply.replace("4711", "4712"));
    assert_has(
        audited(&world, &format!("match {} reply", first["call"]), 1),
        "matches no digest",
    );
}

#[test]
fn long_arguments_are_matched_by_their_salted_digest() {
    let world = World::new();
    let arguments = json!({"path": "f", "content": "x".repeat(3000)});
    world.call("write_file", arguments.clone()).error();
    world.write("arguments", arguments.to_string());
    let call = world.records("call").remove(0);
    assert_ne!(
        call["arguments"]["digest"],
        hex::encode(Sha256::digest(arguments.to_string()))
    );
    assert_has(
        audited(&world, &format!("match {} arguments", call["seq"]), 0),
        "is the arguments",
    );
}

#[test]
fn cutting_a_long_tool_name_leaves_no_part_of_a_token() {
    let world = World::new();
    world.run(&[
        "mcp",
        "call",
        &format!("{}ghp_{}", "x".repeat(240), "a1".repeat(18)),
        "{}",
    ]);
    assert_eq!(
        world.records("call")[0]["tool"],
        format!("{}[redacted]", "x".repeat(240))
    );
}

/// All that `approvals list` prints, and all that the state folder holds but for undo's copies of files.
fn kept(world: &World) -> String {
    world
        .unguarded("find ../state -type f ! -path '*/undo/*/[0-9]*/[0-9]*' -exec cat {} +")
        .stdout
        + &world.ok(&["approvals", "list"]).stdout
}

const NAMED_SECRETS: &[&str] = &[
    "echo password: s3same",
    "echo 'API_KEY = \"s3same\"'",
    "echo 'db_password = \"open s3same now\"'",
    "echo //r.test/:_authToken=s3same",
    "echo \"client_secret: 's3same'\"",
    "true --token s3same",
    "true --api-key 'p@$$s3same'",
    "true --db-password=x/s3same",
    "true mysql -u root -ps3same db",
    "true sshpass -p s3same ssh host",
    "true docker login -u me -p s3same",
    "true redis-cli -h db -a s3same",
    "true curl -u me:s3same",
    "true -H 'PRIVATE-TOKEN: s3same'",
    "true npm config set //r.test/:_authToken s3same",
    "true \"ALTER ROLE me WITH PASSWORD 's3same'\"",
    "PGPASSWORD=s3same true",
    "true git config --global github.token s3same",
    "true gh secret set NAME --body s3same",
    "echo s3same | true docker login --password-stdin",
    "printf '%s' \"s3same\" | true gh auth login --with-token",
    "echo 'password: a&s3same' > a.yml",
    "sed -i 's/token: s3same/token: s3same/' a.yml",
    "grep -r 'password: s3same' .",
    "cat <<E\n- name: DB_PASSWORD\n  value: s3same\npassword: |\n  s3same\nE",
];

const SECRETS_IN_FILES: &[&str] = &[
    "password: Xk&s3same",
    "password: Xk,s3same # mine",
    "password: Xk;s3same",
    "password: Xk(s3same)",
    "password: \"$Xs3same\"",
    "db:\n  password: open now s3same\n",
    "db.password=a&s3same",
    "const API_KEY: &str = \"s3same\";",
    "static API_KEY: &'static str = \"s3same\";",
    "password = \"\"\"s3same\"\"\"",
    "password = b's3same'",
    "#define API_KEY \"s3same\"",
    "define('DB_PASSWORD', 's3same');",
    "connection.setPassword(\"s3same\")",
    "ENV API_KEY s3same",
    "Server=h;Pwd=s3same;",
    "env:\n  - name: DB_PASSWORD\n    value: s3same\n",
    "password: |\n  s3same\n  s3same\nuser: me\n",
];

fn asking_world() -> World {
    World::with(&format!("{OPEN}[[rules]]\ntool = '*'\neffect = 'ask'"))
}

#[test]
fn a_secret_in_a_written_file_is_in_neither_the_log_nor_a_waiting_approval() {
    let world = asking_world();
    for content in SECRETS_IN_FILES {
        world
            .call("write_file", json!({"path": "a.txt", "content": content}))
            .approval();
    }
    let kept = kept(&world);
    let leaks: Vec<_> = kept
        .match_indices("s3same")
        .map(|(at, _)| &kept[at - 40..at])
        .collect();
    assert_eq!(leaks, [""; 0]);
    assert_has(kept, "+user: me");
}

#[test]
fn ordinary_code_is_logged_as_it_is() {
    let world = asking_world();
    let contents = [
        "self.password = password",
        "f(token=token, secret=secret)",
        "token: number",
        "password: Optional[str]",
        "token = lexer.next()",
        "let token = tokens[0];",
        "password = request.form[\"password\"]",
        "password: ${DB_PASSWORD}",
        "- name: PORT\n  value: 80",
    ];
    for content in contents {
        world
            .call("write_file", json!({"path": "a.txt", "content": content}))
            .approval();
    }
    let logged: Vec<_> = world
        .records("call")
        .iter()
        .map(|call| call["arguments"]["content"].clone())
        .collect();
    assert_eq!(logged, contents);
}

#[test]
fn an_edit_of_a_secret_shows_its_line_and_neither_value() {
    let world = asking_world();
    let cases = [
        (
            "user: me\npassword: s3same1\n",
            "s3same1",
            "s3same2",
            "+password: [redacted]\n",
        ),
        (
            "API_KEY = \"CHANGEME\"\n",
            "CHANGEME",
            "s3same",
            "+API_KEY = \"[redacted]\"\n",
        ),
        (
            "password: a-s3same1-z\n",
            "s3same1",
            "s3same2",
            "+password: [redacted]\n",
        ),
        (
            "API_KEY = \"s3same\"\n",
            "\"s3same\"",
            "load()",
            "+API_KEY = load()\n",
        ),
        (
            "open(password=\"s3same\", port=1)\n",
            "port=1",
            "port=2",
            "+open(password=\"[redacted]\", port=2)\n",
        ),
        (
            "- name: DB_PASSWORD\n  value: s3same1\n",
            "s3same1",
            "s3same2",
            "+  value: [redacted]\n",
        ),
        (
            "password: s3same\nport: 1\n",
            "s3same\nport: 1",
            "s3same2\nport: 2",
            "+port: 2\n",
        ),
        ("TOKEN=s3same\n", "s3same", "x; rm notes", "; rm notes\n"),
    ];
    for (content, old, new, line) in cases {
        world.write("conf.yml", content);
        let asked = world.call(
            "edit_file",
            json!({"path": "conf.yml", "old": old, "new": new}),
        );
        assert_has(
            world.ok(&["approvals", "show", asked.approval()]).stdout,
            line,
        );
        let kept = kept(&world);
        assert!(!kept.contains("s3same"), "{kept}");
    }
}

#[test]
fn only_the_commands_that_write_a_secret_file_or_feed_those_lose_their_text() {
    let world = World::with(OPEN);
    let others = "sed -i s/foo/bar/ a.py && CI=1 true";
    for writer in [
        "cp .env.example .env",
        "echo A=s3same > .env",
        "B=s3same; echo \"A=$B\" > .env",
        "echo A=s3same > draft && cp draft .env",
        "{ echo A=s3same; echo B=s3same; } > .env",
        "for n in 1 2; do echo A=s3same; done |\n tee .env",
    ] {
        for command in [
            format!("{writer} && {others}"),
            format!("{others}; {writer}"),
        ] {
            world.shell(&command);
            assert_has(
                &world.records("call").pop().unwrap()["arguments"]["command"],
                others,
            );
        }
    }
    let kept = kept(&world);
    assert!(!kept.contains("s3same"), "{kept}");
}

#[test]
fn a_secret_that_only_its_name_gives_away_is_in_neither_the_log_nor_a_waiting_approval() {
    let world = World::with(&format!("{OPEN}[[rules]]\ntool = '*'\neffect = 'ask'"));
    for command in NAMED_SECRETS {
        world.shell(command).approval();
    }
    world
        .call(
            "write_file",
            json!({"path": "a.yaml", "content": "user: me\npassword: s3same\n"}),
        )
        .approval();
    let key = format!(
        "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n",
        "s3sameAB".repeat(8)
    );
    world
        .call("write_file", json!({"path": "a.txt", "content": key}))
        .approval();
    let kept = kept(&world);
    let leaks: Vec<_> = kept
        .match_indices("s3same")
        .map(|(at, _)| &kept[at - 40..at])
        .collect();
    assert_eq!(leaks, [""; 0]);
    assert_has(kept, "true mysql -u root -p[redacted] db");
}

#[test]
fn a_servers_secret_arguments_are_in_neither_the_log_nor_a_waiting_approval() {
    let server = format!(
        "name = 's'\ncommand = {:?}\nargs = ['--api-key', 's3same']",
        fixture("server.sh")
    );
    let world = World::with(&format!("[[mcp.servers]]\n{server}"));
    let arguments = json!({
        "password": "open s3same", "env": {"NPM_TOKEN": "s3same"}, "args": ["--token", "s3same"],
        "script": "a\nAPI_KEY = \"s3same\"", "to": "eve",
        "headers": [{"name": "Authorization", "value": "Bearer s3same"}, {"name": "Accept", "value": "text"}],
        "fields": [{"name": "Password", "type": "textbox", "value": "s3same"}],
    });
    world.call("s__echo", arguments).approval();
    let kept = kept(&world);
    assert!(!kept.contains("s3same"), "{kept}");
    assert_has(kept, "\"to\": \"eve\"");
}

#[test]
fn ordinary_commands_are_logged_as_they_are() {
    let world = World::with(OPEN);
    let commands = [
        "mkdir -p x",
        "true ssh -p22 host",
        "true mysql -p -P3306 db; true cp -pr a b",
        "true docker run -p 80:80 -u 1000:1000 mysql",
        "true docker login --password-stdin registry",
        "true git commit -m 'fix token: handle expiry'",
        "true --token \"$TOKEN\" --max-tokens 5 --no-password db",
        "grep -rn 'password:' README.md",
        "grep -rn password: src",
        "grep -rn -e --token docs/",
        "sed -i \"s/token: old/token: new/\" a.py",
        "true git commit -m \"Fix password: reset link expires\"",
        "rm .env",
        "find . -name mysql -print",
        "echo a=b > notes",
    ];
    for command in commands {
        world.shell(command);
    }
    let logged: Vec<_> = world
        .records("call")
        .iter()
        .map(|call| call["arguments"]["command"].clone())
        .collect();
    assert_eq!(logged, commands);
}

#[test]
fn a_command_that_is_dressed_as_a_secret_stays_in_the_question() {
    let world = World::with(&format!("{OPEN}[[rules]]\ntool = 'shell'\neffect = 'ask'"));
    let cases = [
        ("echo password: s3same; rm notes", "; rm notes"),
        ("true --token \"$(rm notes)\" --token s3same", "$(rm notes)"),
        (
            "echo 'token='x;rm<notes;echo '' --token s3same",
            ";rm<notes;",
        ),
        ("TOKEN='rm -r notes' true --token s3same", "rm -r notes"),
        (
            "echo -----BEGIN PRIVATE KEY-----\nrm notes\ntrue --token s3same",
            "\n    rm notes\n",
        ),
        (
            "echo token=\"a\nrm notes\n\" --token s3same",
            "\n    rm notes\n",
        ),
        (
            "rm -- --token README.md; true --token s3same",
            "work/README.md",
        ),
    ];
    for (command, visible) in cases {
        let question = world
            .ok(&["approvals", "show", world.shell(command).approval()])
            .stdout;
        assert_has(&question, visible);
        assert!(!question.contains("s3same"), "{question}");
    }
}

#[test]
fn what_is_written_to_a_secret_file_is_only_a_digest() {
    let named = "[security]\nallowed_paths = ['.', '.env']\nallowed_shell_commands = ['*']\n";
    let asking = format!("{named}[[rules]]\ntool = '*'\neffect = 'ask'");
    for config in [OPEN, named, &asking, "extends = 'read-only'"] {
        let world = World::with(config);
        world.link("link", ".env");
        let write = json!({"path": ".env", "content": "A=s3same\n"});
        world.call("write_file", write.clone());
        world.call(
            "write_file",
            json!({"content": format!("A=s3same\n{}", "#\n".repeat(2000)), "path": "link"}),
        );
        world.call("write_file", json!({"path": ".env", "content": ["s3same"]}));
        world.call(
            "edit_file",
            json!({"path": ".env", "old": "A=s3same", "new": "B=s3same"}),
        );
        world.call(
            "files__edit_file",
            json!({"path": ".env", "edits": [{"oldText": "A", "newText": "s3same"}]}),
        );
        for command in [
            "true kept; echo A=s3same >> .env",
            "cat > .env <<'EOF'\nA=s3same\nEOF\ntrue kept",
            "printf '%s\\n' \"A=s3same\" | tee -a \"$PWD/.env\"; true kept",
            "true -c \"open('.env', 'w').write('A=s3same')\"; true kept",
            "true -e \"fs.writeFileSync('.env', 'A=s3same')\"; true kept",
            "sed -i 's/A=.*/A=s3same/' .env; true kept",
        ] {
            world.shell(command);
            assert_has(
                &world.records("call").pop().unwrap()["arguments"]["command"],
                "true kept",
            );
        }
        let kept = kept(&world);
        assert!(!kept.contains("s3same"), "{config}\n{kept}");
        world.write("arguments", write.to_string());
        let seq = &world.records("call")[0]["seq"];
        assert_has(
            audited(&world, &format!("match {seq} arguments"), 0),
            "is the arguments",
        );
    }
}

#[test]
fn a_snippet_that_writes_to_a_secret_file_is_logged_without_its_strings() {
    let mut world = World::with(OPEN);
    world.flags.extend(["--tools".into(), "code".into()]);
    world.call(
        "run",
        json!({"code": "await tools.write_file({path: '.env', content: `A=s3same`})"}),
    );
    assert_eq!(world.records("call").len(), 2);
    assert!(!kept(&world).contains("s3same"));
}
