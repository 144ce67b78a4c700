//! Known values and tokens are replaced in every built-in tool's result, wherever that is cut.

use serde_json::json;

use super::{PREFIX, TOKEN, stand_in, with_npmrc};
use crate::client::{Client, no, request};
use crate::web::Site;
use crate::world::{OPEN, World, assert_has, eventually};

fn github_token() -> String {
    ["ghp", "Zq8Lw3Xn7Rt2Vb6Km9Pd4Hs1Jf5Gc0Ya8Ue3"].join("_")
}

#[test]
fn a_known_value_and_a_token_are_replaced_in_each_tool_and_ordinary_text_is_not() {
    let ordinary = "password = 'hunter2'; postgres hush 9f86d081884c7d659a2feaa0c55ad015\n";
    let text = format!("{ordinary}a {TOKEN}\nb {}\n", github_token());
    let site = Site::serving("200 OK", text.clone());
    let world = World::with(&format!("{OPEN}allowed_domains = ['{}']", site.address));
    world.write(
        "api/.env",
        format!("API_KEY={TOKEN}\nDB_PASSWORD=postgres\n"),
    );
    world.write("notes.txt", &text);
    world.write(TOKEN, "");

    let mut client = Client::start(&world);
    for (tool, arguments) in [
        (
            "web_fetch",
            json!({"url": format!("http://{}/", site.address)}),
        ),
        ("read_file", json!({"path": "notes.txt"})),
        ("shell", json!({"command": "cat notes.txt"})),
        ("shell", json!({"command": "cat notes.txt >&2"})),
        ("search_files", json!({"path": "notes.txt", "pattern": "."})),
    ] {
        let answer = client.call(tool, arguments);
        assert_has(answer.ok(), ordinary);
        assert_eq!(answer.ok().matches(PREFIX).count(), 2, "{}", answer.0);
    }
    assert_has(
        client.call("list_directory", json!({"path": "."})).ok(),
        PREFIX,
    );
}

#[test]
fn a_value_is_known_as_soon_as_it_is_saved_or_the_config_names_it() {
    let mut world = World::with(&format!("{OPEN}allowed_env = ['MY_TOKEN']"));
    world
        .env
        .push(("MY_TOKEN".into(), "pear-9-garden-17".into()));
    let mut client = Client::start(&world);
    let mut echo = |text: &str| client.call("shell", json!({"command": format!("echo {text}")}));
    assert_has(echo("\"$MY_TOKEN\"").ok(), PREFIX);
    assert_has(echo(TOKEN).ok(), TOKEN);
    world.write(".env", format!("API_KEY={TOKEN}\n"));
    assert_has(echo(TOKEN).ok(), PREFIX);
    world.write("a/b/.env", "API_KEY=fig-3-meadow-88\n");
    assert_has(echo("fig-3-meadow-88").ok(), PREFIX);
    world.write("a/b/prod.env", "API_KEY=fig-4-meadow-99\n");
    eventually(|| echo("fig-4-meadow-99").ok().contains(PREFIX));
}

#[test]
fn no_cut_in_a_long_result_leaves_a_part_of_a_secret() {
    let world = World::with(&format!("{OPEN}[limits]\noutput_kb = 1"));
    world.write(".env", "API_KEY=Q7Q8Q9Q7Q8Q9Q7Q8Q9Q7Q8Q9Q\n");
    world.write("long.txt", "Q7Q8Q9Q7Q8Q9Q7Q8Q9Q7Q8Q9Q ".repeat(8000));
    let mut client = Client::start(&world);
    for (tool, arguments) in [
        ("shell", json!({"command": "cat long.txt"})),
        ("read_file", json!({"path": "long.txt"})),
        ("read_file", json!({"path": "long.txt", "max_bytes": 10})),
    ] {
        let answer = client.call(tool, arguments);
        assert_has(answer.ok(), "cut");
        assert!(!answer.ok().contains('Q'), "{}", answer.0);
    }
}

#[test]
fn a_secret_that_is_printed_in_two_parts_is_in_no_progress_line_and_no_read_of_a_job() {
    let world = with_npmrc();
    let (start, end) = TOKEN.split_at(9);
    world.write(
        "print.sh",
        format!("printf 'is: {start}'; until [ -e $1 ]; do sleep 0.02; done; echo {end}"),
    );
    let mut client = Client::start(&world);

    let arguments = json!({"command": "bash print.sh one"});
    let params = json!({"name": "shell", "arguments": arguments, "_meta": {"progressToken": 7}});
    client.send(request(1, "tools/call", params));
    eventually(|| client.next()["params"]["message"] == "is:");
    world.write("one", "");
    let whole = client.result();
    assert_eq!(
        whole.stdout(),
        format!("is: {}\n", stand_in(whole.stdout()))
    );

    let started = client.call(
        "shell",
        json!({"command": "bash print.sh two", "background": true}),
    );
    let mut printed = started.stdout().to_owned();
    eventually(|| {
        printed += client.call("job", json!({"id": 1})).stdout();
        !printed.is_empty()
    });
    assert_eq!(printed, "is: ");
    world.write("two", "");
    printed += client
        .call("job", json!({"id": 1, "wait_secs": 20}))
        .stdout();
    assert_eq!(printed, whole.stdout());
}

#[test]
fn neither_a_question_nor_a_diff_of_changes_shows_a_credential() {
    let world = World::with(OPEN);
    world.write(
        ".mcp.json",
        format!(
            "{{\n\"a\": 1,\n\"env\": {{\"ACME\": \"{}\"}}\n}}\n",
            "9f86d081884c7d65"
        ),
    );
    world.write("prod.env", "PORT=1\nACME=canary\n");
    let mut client = Client::with_forms(&world);
    let edit = json!({"path": ".mcp.json", "old": "1,", "new": "2,"});
    let (question, _) = client.call_answering("edit_file", edit, no());
    assert_has(&question, "\"a\": 2");
    assert!(!question.to_string().contains("9f86d"), "{question}");

    client
        .call(
            "edit_file",
            json!({"path": "prod.env", "old": "=1", "new": "=2"}),
        )
        .ok();
    let diff = world.ok(&["changes", "--diff"]).stdout;
    assert_has(&diff, "+PORT=2");
    assert!(!diff.contains("canary"), "{diff}");
}
