//! Who can use the console, and what its edits do to a config. The page itself is in the interop suite.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::client::Client;
use crate::http_client::Served;
use crate::world::{World, assert_has, eventually, fixture};

struct Console(Served, String);

impl Console {
    fn start(world: &World) -> Self {
        let mut child = world
            .command(&["console"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let url = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let (address, token) = url
            .strip_prefix("http://")
            .unwrap()
            .split_once("/?token=")
            .unwrap();
        Self(
            Served {
                child,
                address: address.into(),
            },
            token.into(),
        )
    }

    fn ask(&self, action: Value) -> Value {
        self.0
            .send(
                "POST /api",
                &[("authorization", &format!("Bearer {}", self.1))],
                &action.to_string(),
            )
            .next()
    }

    /// The one instance, once it is as wanted.
    #[track_caller]
    fn instance(&self, is_ready: impl Fn(&Value) -> bool) -> Value {
        let mut instances = Value::Null;
        eventually(|| {
            instances = self.ask(json!({"do": "look", "version": 0}))["instances"].take();
            instances[1].is_null() && is_ready(&instances[0])
        });
        instances[0].take()
    }
}

#[test]
fn it_needs_the_token_and_refuses_other_origins() {
    let world = World::new();
    let Console(served, token) = &Console::start(&world);
    let bearer = format!("Bearer {token}");
    let page = format!("GET /?token={token}");
    let pause = r#"{"do": "pause", "paused": true}"#;
    let right = ("authorization", &*bearer);
    let refused = [
        ("GET /", vec![], 401),
        ("GET /?token=", vec![], 401),
        ("POST /api", vec![("authorization", "Bearer 00")], 401),
        (&format!("POST /api?token={token}"), vec![], 401),
        (
            "POST /api",
            vec![right, ("origin", "http://127.0.0.1:1")],
            403,
        ),
        (
            "POST /api",
            vec![right, ("sec-fetch-site", "cross-site")],
            403,
        ),
        (&page, vec![("host", "rebound.test")], 403),
    ];
    for (line, headers, status) in refused.iter() {
        assert_eq!(
            served.send(line, headers, pause).status(),
            *status,
            "{line}"
        )
    }
    world.shell("ls").ok();
    assert_has(
        served
            .send(&page, &[], "")
            .head()
            .get("content-security-policy")
            .unwrap(),
        "default-src 'none'",
    );
    assert_eq!(served.send("POST /api", &[right], pause).status(), 200);
    assert_eq!(world.shell("ls").denied_by(), "paused");
}

#[test]
fn no_jail_reaches_it_even_with_its_port_and_token() {
    let console = Console::start(&World::new());
    let world = World::with(
        "[security]\nallowed_shell_commands = ['curl']\nallowed_domains = ['localhost:*']",
    );
    let url = format!("http://{}/?token={}", console.0.address, console.1);
    assert_has(world.unguarded(&format!("curl -s '{url}'")).stdout, "<h1>");
    for url in [url.clone(), url.replace("127.0.0.1", "localhost")] {
        assert_has(
            world.shell(&format!("curl -s '{url}'")).error(),
            "no tool may reach",
        );
        assert_eq!(
            world.call("web_fetch", json!({"url": url})).denied_by(),
            "console"
        );
    }
}

#[test]
fn its_edits_reach_a_clients_instance_and_keep_the_comments_and_the_trust() {
    let world = World::new();
    let server = fixture("server.sh");
    let config = format!(
        "# Mine.\n[[mcp.servers]]\nname = 's'  # The one.\ncommand = {server:?}\nauto_approve = ['r*']  # Wide.\n"
    );
    world.write("ravenclaws.toml", &config);
    world.ok(&["trust"]);
    let console = Console::start(&world);
    console.instance(|it| it["serving"] == "console");
    let mut client = Client::start(&world);
    client.initialize("2025-11-25", json!({}));
    let pid = console.instance(|it| it["serving"] == "stdio")["pid"].take();
    let edit = |edit: Value| console.ask(json!({"do": "edit", "pid": pid, "edit": edit}));
    let approve = |tool: &str, on: bool| {
        edit(json!({"kind": "approve", "server": "s", "tool": tool, "on": on}))
    };
    let mut passes = |tool: &str| !client.call(tool, json!({"command": "true"})).failed();
    for (tool, on) in [
        ("echo", true),
        ("run", false),
        ("echo", false),
        ("run", true),
    ] {
        assert_eq!(approve(tool, on), json!({"notes": []}));
        assert_eq!(passes(&format!("s__{tool}")), on);
    }
    assert_eq!(world.read("ravenclaws.toml"), config);
    assert_has(approve("*", true), "more than that tool");
    for on in [false, true] {
        edit(json!({"kind": "switch", "server": "s", "on": on}));
        assert_eq!(passes("s__run"), on);
    }
    assert_has(
        edit(json!({"kind": "add", "text": r#"{"s": {"command": "other"}}"#})),
        "one of that name already",
    );
    assert_has(
        edit(json!({"kind": "add", "text": r#"{"t": {"url": "http://"}}"#})),
        "not valid",
    );
    assert_eq!(world.read("ravenclaws.toml"), config + "enabled = true\n");
    eventually(|| world.records("edit").len() == 6);
}

#[test]
fn two_consoles_that_edit_one_config_at_once_lose_no_edit_in_silence() {
    let world = World::new();
    world.ok(&["init"]);
    let sides = ["a", "b"].map(|name| {
        let mut client = Client::start(&world);
        client.tool_names();
        (name, Console::start(&world), client.child.id(), client)
    });
    for round in 0..15 {
        let add = |name: &str, console: &Console, pid: u32| {
            let text =
                json!({format!("{name}{round}"): {"command": "x", "disabled": true}}).to_string();
            console.ask(json!({"do": "edit", "pid": pid, "edit": {"kind": "add", "text": text}}))
        };
        let answers = std::thread::scope(|scope| {
            let running = sides
                .each_ref()
                .map(|(name, console, pid, _)| scope.spawn(move || add(name, console, *pid)));
            running.map(|thread| thread.join().unwrap())
        });
        for ((name, ..), answer) in sides.iter().zip(answers) {
            let is_added = world
                .read("ravenclaws.toml")
                .contains(&format!("\"{name}{round}\""));
            assert_eq!(
                is_added,
                !answer.to_string().contains("has changed meanwhile"),
                "{answer}"
            );
        }
    }
}
