//! `[[requests]]`, the built-in question about pushes, and the secrets of commands, against loopback
//! servers. `tests/interop` has the same with real git and package managers, over TLS.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::client::{Client, call, forms, modern, no, response, yes};
use crate::upstream::entry;
use crate::web::Site;
use crate::world::{OPEN, World, assert_has, eventually, fixture};

const SECRET: &str = "juniper-42-harbour";

fn site() -> Site {
    Site::serving("200 OK", "done")
}

/// A bash script that sends one request, such as `GET /x`, and prints the reply.
fn send(site: &Site, line: &str, header: &str) -> String {
    format!(
        "exec 3<>/dev/tcp/127.0.0.1/{} && printf '%s HTTP/1.1\\r\\nHost: elsewhere\\r\\n%s\\r\\nConnection: close\\r\\n\\r\\n' '{line}' \"{header}\" >&3 && cat <&3\n",
        site.port
    )
}

fn rule(site: &Site, more: &str, effect: &str) -> String {
    format!(
        "[[requests]]\nhost = '{}'\n{more}\neffect = '{effect}'\n",
        site.address
    )
}

fn allowing(site: &Site, more: &str) -> World {
    World::with(&format!(
        "{OPEN}allowed_domains = ['{}']\n{more}",
        site.address
    ))
}

/// A world in which `bash script.sh` makes a request that asks.
fn asking(site: &Site, more: &str) -> World {
    let rule = rule(site, "methods = ['POST']", "ask");
    let trusted = format!("[data_flow]\ntrusted_hosts = ['{}']\n", site.address);
    let world = allowing(site, &(rule + &trusted + more));
    world.write("script.sh", send(site, "POST /orders", "A: b"));
    world
}

fn script() -> Value {
    json!({"command": "bash script.sh"})
}

fn waiting_id(world: &World) -> String {
    let mut id = None;
    eventually(|| {
        let listed = world.ok(&["approvals", "list", "--json"]).json();
        id = listed["waiting"][0]["id"].as_str().map(String::from);
        id.is_some()
    });
    id.unwrap()
}

#[test]
fn a_denial_holds_for_every_spelling_of_its_request() {
    let site = site();
    let denial = rule(
        &site,
        "methods = ['delete']\npaths = ['/repos/acme/**']",
        "deny",
    );
    let world = allowing(&site, &denial);
    let denied = [
        ("DELETE /repos/acme/app", "A: b"),
        ("delete //repos/./ACME/app/", "A: b"),
        ("DELETE /repos/other/%2e%2e/%61cme/app?x=1", "A: b"),
        ("DELETE /repos%2Facme", "A: b"),
        ("DELETE http://other.test/repos/acme;v=1/app", "A: b"),
        ("POST /repos/acme/app", "X-HTTP-Method-Override: DELETE"),
    ];
    let script: String = denied
        .map(|(line, header)| send(&site, line, header))
        .concat();

    let answer = world.jailed(&script);
    assert_eq!(
        answer.stdout().matches("403 Forbidden").count(),
        denied.len()
    );
    assert_has(answer.text(), "[ravenclaws] Refused: [[requests]] for");
    assert_eq!(site.requests(), Vec::<String>::new());

    world.unguarded(&script);
    assert_eq!(site.requests().len(), denied.len());
}

#[test]
fn what_is_sent_is_the_request_that_was_decided_and_logged() {
    let site = site();
    let world = allowing(&site, &rule(&site, "paths = ['/admin/**']", "deny"));
    let answer = world.jailed(&send(&site, "get /admin/../docs?key=hidden", "A: b"));
    assert_has(answer.ok(), "done");

    let sent = &site.requests()[0];
    assert_has(sent, "GET /docs?key=hidden HTTP/1.1");
    assert_has(sent, &format!("host: {}", site.address));
    let record = &world.records("request")[0];
    assert_eq!(
        [
            &record["to"],
            &record["method"],
            &record["path"],
            &record["allowed"]
        ],
        [
            &json!(site.address),
            &json!("GET"),
            &json!("/docs"),
            &json!(true)
        ]
    );
    assert_has(
        world.ok(&["audit", "show", "--all"]).stdout,
        &format!("GET {}/docs", site.address),
    );
    world.assert_log_verifies();
}

#[test]
fn no_request_can_hide_another_in_its_length_or_its_body() {
    let site = site();
    let world = allowing(&site, &rule(&site, "paths = ['/admin/**']", "deny"));
    let framed = |headers: &str, body: &str| {
        format!(
            "exec 3<>/dev/tcp/127.0.0.1/{} && printf 'POST /x HTTP/1.1\\r\\n{headers}\\r\\nConnection: close\\r\\n\\r\\n{body}' >&3 && cat <&3\n",
            site.port
        )
    };
    world.jailed(&framed(
        r"Content-Length: 99\r\nTransfer-Encoding: chunked",
        r"0\r\n\r\n",
    ));
    world.jailed(&framed("Content-Length: 10", "GET /admin"));

    let sent = site.requests();
    assert!(!sent[0].contains("length: 99"), "{sent:?}");
    assert_has(&sent[1], "connection: close");
}

#[test]
fn a_rule_never_widens_the_allowed_hosts() {
    let site = site();
    let world = World::with(&format!("{OPEN}{}", rule(&site, "", "allow")));
    assert_has(
        world.jailed(&send(&site, "GET /", "A: b")).error(),
        "allowed_domains",
    );
    assert_eq!(site.requests(), Vec::<String>::new());
}

#[test]
fn a_request_that_asks_waits_for_the_answer_and_asks_each_time() {
    let site = site();
    let world = asking(&site, "");
    let mut client = Client::with_forms(&world);

    let (question, answer) = client.call_answering("shell", script(), yes("always"));
    assert_has(
        &question,
        &format!("    POST http://{}/orders", site.address),
    );
    assert_has(&question, "Command:\n    bash script.sh");
    assert_has(answer.ok(), "done");

    let (_, answer) = client.call_answering("shell", script(), no());
    assert_has(answer.text(), "said no");
    assert_eq!(site.requests().len(), 1);

    client.close();
    let effects: Vec<Value> = world
        .records("request")
        .iter()
        .map(|record| record["decision"]["effect"].clone())
        .collect();
    assert_eq!(effects, ["ask", "allow", "ask", "deny"]);
    assert_eq!(world.records("approval").len(), 2);
}

#[test]
fn a_stateless_client_answers_in_a_round_while_the_command_waits() {
    let site = site();
    let world = asking(&site, "");
    let mut client = Client::of(&mut world.command(&["--mcp-server"]));
    let mut request = modern(call(1, "shell", script()), forms());

    let interim = client.ask(&request)["result"].clone();
    let key = interim["inputRequests"].as_object().unwrap().keys().next();
    request["id"] = json!(2);
    request["params"]["requestState"] = interim["requestState"].clone();
    request["params"]["inputResponses"] = json!({key.unwrap(): yes("once")});

    assert_has(client.ask(&request), "done");
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn the_time_spent_asking_does_not_count_against_the_command() {
    let site = site();
    let world = asking(&site, "");
    let mut client = Client::with_forms(&world);
    let arguments = json!({"command": "bash script.sh", "timeout_secs": 3});

    let question = client.ask(call("call", "shell", arguments));
    std::thread::sleep(std::time::Duration::from_millis(3100));
    client.send(response(&question, yes("once")));
    assert_has(client.result().ok(), "done");
}

#[test]
fn a_client_with_no_forms_is_answered_from_the_command_line() {
    let site = site();
    let world = asking(&site, "");
    let mut client = Client::start(&world);

    client.send(call("call", "shell", script()));
    let id = waiting_id(&world);
    assert_eq!(site.requests(), Vec::<String>::new());
    world.ok(&["approvals", "approve", &id]);
    assert_has(client.result().ok(), "done");
}

#[test]
fn a_late_yes_lets_the_same_request_pass_once() {
    let site = site();
    let world = asking(&site, "");
    let hang_up = json!({"command": "bash script.sh & until [ -e asked ]; do sleep 0.05; done"});
    let mut client = Client::start(&world);
    client.send(call("call", "shell", hang_up));
    let id = waiting_id(&world);
    world.write("asked", "");
    client.result();
    client.call("job", json!({"id": 1, "stop": true})).ok();

    world.ok(&["approvals", "approve", &id]);
    assert_has(world.call("shell", script()).ok(), "done");
    assert_eq!(site.requests().len(), 1);

    let impatient = asking(&site, "[limits]\napproval_secs = 1");
    assert_has(
        impatient.call("shell", script()).text(),
        "ravenclaws approvals approve",
    );
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn a_job_waits_for_its_answer_and_says_so() {
    let site = site();
    let world = asking(&site, "");
    let mut client = Client::with_forms(&world);
    let arguments = json!({"command": "bash script.sh", "background": true});
    let mut printed = client.call("shell", arguments).text().to_owned();

    let id = waiting_id(&world);
    world.ok(&["approvals", "approve", &id]);
    printed += client.call("job", json!({"id": 1, "wait_secs": 60})).text();
    assert_has(&printed, &format!("ravenclaws approvals approve {id}"));
    assert_has(&printed, "done");
}

#[test]
fn a_connection_that_is_not_http_meets_every_rule_about_its_host() {
    let site = site();
    let script = format!(
        "exec 3<>/dev/tcp/127.0.0.1/{} && printf '*1\\r\\n\\r\\n' >&3 && cat <&3",
        site.port
    );
    let world = allowing(&site, &rule(&site, "paths = ['/admin']", "deny"));
    assert_has(world.jailed(&script).text(), "it does not speak HTTP");
    assert_eq!(site.requests(), Vec::<String>::new());

    assert_has(allowing(&site, "").jailed(&script).ok(), "done");
    assert_eq!(site.requests(), ["*1"]);
}

#[test]
fn a_servers_requests_meet_its_own_rules_and_the_top_level_denials() {
    let site = site();
    let address = &site.address;
    let server = entry(
        "s",
        &format!(
            "auto_approve = ['*']\nread_only_paths = ['.']\nallowed_domains = ['{address}']\n\
             requests = [{{ host = '{address}', methods = ['POST'], effect = 'ask' }}]"
        ),
    );
    let world = World::with(&(rule(&site, "methods = ['DELETE']", "deny") + &server));
    let mut client = Client::with_forms(&world);

    world.write("script.sh", send(&site, "DELETE /x", "A: b"));
    let run = json!({"command": "bash script.sh | tr -cd '[:print:]'"});
    assert_has(client.call("s__run", run.clone()).text(), "403 Forbidden");

    world.write("script.sh", send(&site, "POST /x", "A: b"));
    let (question, answer) = client.call_answering("s__run", run, yes("once"));
    assert_has(question, "may `s` go on");
    assert_has(answer.text(), "done");
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn web_fetch_meets_the_rules_on_each_hop() {
    let site = Site::new(|head, stream| {
        let status = if head.starts_with("GET /start") {
            "302 Found\r\nLocation: /private/x"
        } else {
            "200 OK"
        };
        write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\npage")
    });
    let fetch = |world: &World, path: &str| {
        world.call(
            "web_fetch",
            json!({"url": format!("http://{}{path}", site.address)}),
        )
    };
    let world = allowing(&site, &rule(&site, "paths = ['/private/**']", "deny"));

    assert_eq!(fetch(&world, "/private/x").denied_by(), "requests");
    assert_has(fetch(&world, "/start").error(), "denies GET");
    assert_eq!(site.requests().len(), 1);
    assert_has(fetch(&allowing(&site, ""), "/start").ok(), "page");
}

#[test]
fn a_bad_entry_is_named_with_its_fix() {
    let entry = |more: &str| format!("[[requests]]\nhost = 'a.test'\neffect = 'deny'\n{more}");
    let secret =
        |from: &str| format!("[security]\nsecrets.T = {{ from = {from:?}, hosts = ['a.test'] }}");
    for (config, expected) in [
        (entry("methods = ['DELTE']"), "DELETE"),
        (entry("methods = ['GET, POST']"), "not one HTTP method"),
        (entry("methods = []"), "leave the key out"),
        (entry("paths = ['https://a.test/x']"), "path alone"),
        (entry("paths = ['/x?y=1']"), "does not see the query"),
        (entry("paths = ['/x**']"), "stands alone"),
        (entry("").replace("a.test", "https://a.test"), "no scheme or path"),
        (secret(SECRET), "never the value itself"),
        (secret("command:pass show x | head -1"), "sh -c"),
        (secret("command:"), "name a program"),
        (
            "[[mcp.servers]]\nname = 's'\nurl = 'https://a.test'\nrequests = [{ host = 'a.test', effect = 'deny' }]".into(),
            "only a server that runs in our jail",
        ),
    ] {
        let output = World::with(&config).run(&["policy", "check"]);
        assert_ne!(output.status, 0, "{config}");
        assert_has(&output.stderr, expected);
        assert!(!output.stderr.contains(SECRET), "{}", output.stderr);
    }
}

#[test]
fn a_found_config_needs_trust_to_allow_a_request_or_run_a_secrets_command() {
    let world = World::new();
    world.write(
        "ravenclaws.toml",
        "[security]\nsecrets.T = { from = 'command:true', hosts = ['a.test'] }\n\
         [[requests]]\nhost = 'allowed.test'\neffect = 'allow'\n\
         [[requests]]\nhost = 'denied.test'\neffect = 'deny'\n",
    );
    let trusted = world.ok(&["trust"]).stdout;
    assert_has(&trusted, "command:true");
    assert_has(&trusted, "allowed.test");
    assert!(!trusted.contains("denied.test"));
}

/// A world whose commands have the secret `TOKEN`, for `site`.
fn with_secret(site: &Site, from: &str) -> World {
    let mut world = World::with(&format!(
        "{OPEN}allowed_env = ['*TOKEN']\nsecrets.TOKEN = {{ from = '{from}', hosts = ['{}'] }}",
        site.address
    ));
    world.env.push(("TOKEN".into(), SECRET.into()));
    if from.starts_with("env:") {
        world.env.push(("SAME_TOKEN".into(), SECRET.into()));
    }
    world
}

#[test]
fn a_command_uses_a_secret_that_it_never_holds() {
    for from in ["env:TOKEN", "command:printenv TOKEN"] {
        let site = Site::new(|head, stream| write!(stream, "HTTP/1.1 200 OK\r\n\r\n{head}"));
        let world = with_secret(&site, from);
        let request = send(&site, "GET /", "Authorization: token $TOKEN");
        // Spaced out, a value would get past the screening of results.
        let look = "env; cat /proc/*/environ";
        let seen = world.jailed(&format!(
            "({request}{look}) 2>&1 | grep -ai token | sed 's/./& /g'"
        ));

        assert_has(
            &site.requests()[0],
            &format!("authorization: token {SECRET}"),
        );
        let seen = seen.stdout().replace(' ', "");
        assert_has(&seen, "authorization:tokenravenclaws_stand_in_");
        assert!(!seen.contains(SECRET) && !world.read("../state/audit.jsonl").contains(SECRET));
    }
}

#[test]
fn a_secrets_command_runs_only_for_a_request_and_never_from_a_writable_file() {
    let site = site();
    let request = send(&site, "GET /", "Authorization: token $TOKEN");
    let world = with_secret(&site, "command:/bin/false");
    world.jailed("echo no request").ok();
    assert_eq!(world.records("launch").len(), 0);
    assert_has(
        world.jailed(&request).text(),
        "the command for the secret TOKEN gave no value",
    );
    assert_eq!(world.records("launch").len(), 1);

    for from in ["command:./token.sh", "command:sh token.sh"] {
        let world = with_secret(&site, from);
        let helper = world.write("token.sh", "#!/bin/sh\necho planted-value\n");
        std::fs::set_permissions(helper, PermissionsExt::from_mode(0o755)).unwrap();
        assert_has(world.jailed(&request).text(), "a tool could write");
    }
    assert_eq!(site.requests(), Vec::<String>::new());
}

#[test]
fn where_no_proxy_would_see_a_push_the_command_itself_asks() {
    let developer = "extends = 'developer'\n[security]\n";
    let unjailed = World::with(&format!("{developer}sandbox_enabled = false"));
    for command in ["git push", "npm publish", "git ship", "cargo publish"] {
        assert_eq!(unjailed.shell(command).denied_by(), "sending", "{command}");
    }
    assert_eq!(
        World::with(developer).shell("git push").denied_by(),
        "sending"
    );

    let push = [json!({"tool": "shell", "arguments": {"command": "git push"}})];
    let named = World::with(&format!(
        "{developer}sandbox_enabled = false\nallowed_shell_commands = ['git push']"
    ));
    assert_eq!(named.explain(push)[0]["effect"], "allow");
}

#[test]
fn a_stored_record_of_sources_vouches_for_what_it_lists_and_for_nothing_else() {
    let world = World::with("extends = 'developer'");
    let remote =
        |name: &str| format!("[remote \"{name}\"]\nurl = https://git.acme.test/{name}.git\n");
    world.write(".git/config", remote("app") + &remote("added"));
    world.write(
        ".npmrc",
        "registry=https://npm.acme.test/\n@a:registry=http://169.254.169.254/\n",
    );
    let project = world.path(".").canonicalize().unwrap();
    let key = ravenclaws_store::key_for(&project);
    let stored = std::fs::read(fixture("sources-1.json")).unwrap();
    world.write(&format!("../state/sources/{key}"), stored);

    world.jailed("true").ok();
    assert_eq!(
        world.records("call")[0]["jail"]["sources"],
        json!(["https://git.acme.test/app.git", "https://npm.acme.test/"])
    );
    let recorded = world.ok(&["trust"]).stdout;
    assert_has(&recorded, "added.git (new)");
    assert!(!recorded.contains("169.254"), "{recorded}");
}
