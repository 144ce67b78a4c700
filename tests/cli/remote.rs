//! Servers at a URL: Streamable HTTP of both eras, HTTP+SSE, and TLS.

use std::io::{BufReader, Read, Write};
use std::sync::Arc;

use serde_json::{Value, json};
use tokio_rustls::rustls;

use crate::client::{Client, call, response};
use crate::http_client::{Head, Served};
use crate::puppet::{Stage, text, tools};
use crate::world::{World, assert_has, eventually};

const TOKEN: &str = "quite-a-secret-value";

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// One request to the test's server. Each has a connection of its own.
pub struct Visit {
    head: Head,
    pub body: Value,
    stream: Box<dyn Stream>,
}

impl Visit {
    pub fn on(stream: impl Stream + 'static) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let head = Head::read(&mut reader)?;
        let mut body = vec![
            0;
            head.get("content-length")
                .map_or(0, |length| length.parse().unwrap())
        ];
        reader.read_exact(&mut body).unwrap();
        Some(Self {
            head,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            stream: Box::new(reader.into_inner()),
        })
    }

    fn write(&mut self, text: &str) {
        self.stream
            .write_all(text.as_bytes())
            .and_then(|()| self.stream.flush())
            .unwrap();
    }

    pub fn answer(mut self, status: &str, headers: &str, body: &str) {
        self.write(&format!(
            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{body}",
            body.len()
        ));
    }

    pub fn result(self, headers: &str, result: Value) {
        let body = response(&self.body, result).to_string();
        self.answer(
            "200 OK",
            &format!("content-type: application/json\r\n{headers}"),
            &body,
        );
    }

    fn open_events(&mut self) {
        self.write("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream; charset=utf-8\r\n\r\n");
    }
}

impl Stage {
    fn url_entry(&self, more: &str) -> String {
        format!(
            "[[mcp.servers]]\nname = 's'\nurl = 'http://127.0.0.1:{}/base/mcp'\nauto_approve = ['*']\n{more}\n",
            self.port()
        )
    }

    /// The next request that is not a GET or a DELETE, which are refused unless `method` is one.
    #[track_caller]
    fn visit(&self, method: &str) -> Visit {
        loop {
            let Some(visit) = Visit::on(self.connection()) else {
                continue;
            };
            if visit.body["method"] == method || visit.head.0.starts_with(method) {
                return visit;
            }
            assert!(visit.body.is_null(), "{}", visit.body);
            visit.answer("405 Method Not Allowed", "", "");
        }
    }

    #[track_caller]
    fn begin_session(&self, id: &str) {
        let hello = self.visit("initialize");
        assert_eq!(hello.head.get("mcp-session-id"), None);
        hello.result(
            &format!("mcp-session-id: {id}\r\n"),
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}),
        );
        self.visit("notifications/initialized")
            .answer("202 Accepted", "", "");
    }

    #[track_caller]
    fn serve_older(&self) {
        self.visit("server/discover")
            .answer("400 Bad Request", "", "no session");
        self.begin_session("one");
        self.visit("tools/list").result("", tools(&["a"]));
    }
}

fn discovered() -> Value {
    json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
}

fn calling(world: &World) -> Client {
    let mut client = Client::start(world);
    client.send(call(1, "s__a", json!({})));
    client
}

fn only_error(world: &World) -> std::thread::JoinHandle<String> {
    let mut command = world.command(&["mcp", "status", "--json"]);
    std::thread::spawn(move || {
        crate::world::Output::of(&mut command, b"").json()["servers"][0]["error"].to_string()
    })
}

#[test]
fn the_headers_are_made_from_the_body_that_is_sent_and_an_invalid_mark_hides_its_tool() {
    let stage = Stage::new();
    let mut world =
        World::with(&stage.url_entry("headers = { Authorization = 'Bearer ${GIVEN}' }"));
    world.env.push(("GIVEN".into(), TOKEN.into()));
    let served = Served::start(&world);
    stage.visit("server/discover").result("", discovered());
    let marked = |name: &str, property: Value| json!({"name": name, "inputSchema": {"properties": {"in": property}}});
    let nested = json!({"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let listed = [
        marked("a", nested),
        marked(
            "bad",
            json!({"type": "array", "items": {"type": "string", "x-mcp-header": "X"}}),
        ),
    ];
    stage
        .visit("tools/list")
        .result("", json!({"tools": listed}));

    let mut exchange = served.post(
        &[("authorization", "the client's"), ("x-more", "1")],
        &call(1, "s__a", json!({"in": {"region": "a\r\nb: c"}})),
    );
    let visit = stage.visit("tools/call");
    let sent = [
        "mcp-protocol-version",
        "mcp-method",
        "mcp-name",
        "mcp-param-region",
        "authorization",
        "x-more",
    ]
    .map(|name| visit.head.get(name));
    assert_eq!(
        json!(sent),
        json!([
            "2026-07-28",
            "tools/call",
            "a",
            "=?base64?YQ0KYjogYw==?=",
            format!("Bearer {TOKEN}"),
            null
        ])
    );
    visit.answer("401 Unauthorized", "", &format!("{TOKEN} is wrong"));
    assert_has(
        exchange.next(),
        "HTTP 401 Unauthorized ([redacted] is wrong); check the credentials",
    );

    let mut hidden = served.post(&[], &call(2, "s__bad", json!({})));
    assert_has(
        hidden.next(),
        "x-mcp-header \\\"X\\\" is not on a plain property",
    );
    assert_eq!(
        world.records("connection")[0]["to"],
        format!("127.0.0.1:{}", stage.port())
    );
    assert_eq!(world.records("call")[0]["jail"]["kind"], "remote");
    assert!(!world.read("../state/audit.jsonl").contains(TOKEN));
}

#[test]
fn a_url_grants_its_origin_to_that_server_alone() {
    let stage = Stage::new();
    let world = World::with(&stage.url_entry(""));
    let url = format!("http://127.0.0.1:{}/", stage.port());
    assert_eq!(
        world.explain([json!({"tool": "web_fetch", "arguments": {"url": url}})])[0]["rule"],
        "allowed_domains"
    );
}

#[test]
fn an_expired_session_is_made_anew_and_the_call_that_it_refused_runs_once() {
    let stage = Stage::new();
    let world = World::with(&stage.url_entry(""));
    let mut client = calling(&world);
    stage.serve_older();
    let refused = stage.visit("tools/call");
    assert_eq!(
        [
            refused.head.get("mcp-session-id"),
            refused.head.get("mcp-protocol-version")
        ],
        [Some("one"), Some("2025-06-18")]
    );
    refused.answer("404 Not Found", "", "");
    stage.begin_session("two");
    // The new session's tools are listed as well, in either order.
    for _ in 0..2 {
        let visit = stage.visit("POST");
        assert_eq!(visit.head.get("mcp-session-id"), Some("two"));
        let result = if visit.body["method"] == "tools/call" {
            text("ran")
        } else {
            tools(&["a"])
        };
        visit.result("", result);
    }
    assert_eq!(client.reply()["result"], text("ran"));
    client.child.stdin.take();
    assert_eq!(
        stage.visit("DELETE").head.get("mcp-session-id"),
        Some("two")
    );
}

#[test]
fn a_broken_stream_is_resumed_if_it_can_be_and_its_call_is_never_sent_again() {
    let stage = Stage::new();
    let world = World::with(&stage.url_entry("[limits]\nmessage_mb = 1"));
    let mut client = calling(&world);
    stage.serve_older();
    let mut first = stage.visit("tools/call");
    first.open_events();
    first.write("id: 7\nretry: 1\ndata:\n\nid: 8\ndata: {\"cut");
    let reply = response(&first.body, text("resumed"));
    drop(first);
    let mut resumed = std::iter::repeat_with(|| stage.visit("GET"))
        .find(|visit| visit.head.get("last-event-id") == Some("7"))
        .unwrap();
    resumed.open_events();
    resumed.write(&format!("data: {reply}\r\n\r\n"));
    assert_eq!(client.reply()["result"], text("resumed"));

    for (sent, cause) in [
        (String::new(), "ended its stream"),
        (
            format!("data: {}", "x".repeat((1 << 20) + 20)),
            "message_mb",
        ),
    ] {
        client.send(call(2, "s__a", json!({})));
        let mut visit = stage.visit("tools/call");
        visit.open_events();
        visit.write(&sent);
        drop(visit);
        let failure = client.reply();
        assert_has(&failure, "which was not repeated");
        assert_has(&failure, cause);
        stage
            .visit("notifications/cancelled")
            .answer("202 Accepted", "", "");
    }
}

#[test]
fn http_with_sse_is_found_by_trying_and_its_endpoint_must_stay_on_the_origin() {
    let stage = Stage::new();
    let world = World::with(&stage.url_entry(""));
    let mut client = calling(&world);
    for method in ["server/discover", "initialize", "server/discover"] {
        stage.visit(method).answer("405 Method Not Allowed", "", "");
    }
    let mut events = stage.visit("GET");
    events.open_events();
    events.write("event: endpoint\ndata: messages?session=1\n\n");
    for (method, result) in [
        ("initialize", json!({})),
        ("notifications/initialized", Value::Null),
        ("tools/list", tools(&["a"])),
        ("tools/call", text("ran")),
    ] {
        let visit = stage.visit(method);
        assert_eq!(visit.head.0, "POST /base/messages?session=1 HTTP/1.1");
        result.is_object().then(|| {
            events.write(&format!(
                "event: message\ndata: {}\n\n",
                response(&visit.body, result)
            ))
        });
        visit.answer("202 Accepted", "", "Accepted");
    }
    assert_eq!(client.reply()["result"], text("ran"));

    let stage = Stage::new();
    let other = Stage::new();
    let world = World::with(&stage.url_entry("transport = 'sse'"));
    let error = only_error(&world);
    let mut events = stage.visit("GET");
    events.open_events();
    events.write(&format!(
        "event: endpoint\ndata: //127.0.0.1:{}/messages\n\n",
        other.port()
    ));
    assert_has(error.join().unwrap(), "not the origin of its `url`");
    assert!(other.0.accept().is_err());
}

#[test]
fn a_redirect_is_followed_only_within_the_origin() {
    let stage = Stage::new();
    let other = Stage::new();
    let world = World::with(&stage.url_entry("transport = 'http'\nhandshake = 'discover'"));
    let mut client = calling(&world);
    stage
        .visit("server/discover")
        .answer("307 Temporary Redirect", "location: mcp/\r\n", "");
    let moved = stage.visit("server/discover");
    assert_eq!(moved.head.0, "POST /base/mcp/ HTTP/1.1");
    moved.result("", discovered());
    stage.visit("tools/list").result("", tools(&["a"]));
    stage.visit("tools/call").answer(
        "307 Temporary Redirect",
        &format!("location: http://127.0.0.1:{}/\r\n", other.port()),
        "",
    );
    assert_has(client.reply(), "which is not followed");
    assert!(other.0.accept().is_err());
}

#[test]
fn a_service_that_is_down_at_first_is_connected_to_when_it_comes_up() {
    let stage = Stage::new();
    let world = World::with(&stage.url_entry("handshake = 'discover'"));
    let served = Served::start(&world);
    for method in ["server/discover", "initialize", "server/discover"] {
        stage
            .visit(method)
            .answer("503 Service Unavailable", "", "");
    }
    stage.visit("server/discover").result("", discovered());
    stage.visit("tools/list").result("", tools(&["a"]));
    eventually(|| served.send("GET /ready", &[], "").status() == 200);
    drop(stage);
    eventually(|| {
        served
            .post(&[], &call(1, "s__a", json!({})))
            .next()
            .to_string()
            .contains("cannot be reached")
    });
    eventually(|| served.send("GET /ready", &[], "").status() == 503);
}

#[test]
fn tls_needs_a_trusted_certificate() {
    let stage = Stage::new();
    let mut world = World::with(&stage.url_entry("").replace("http://", "https://"));
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(ours.signing_key.serialize_der());
    let config = Arc::new(
        rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![ours.cert.der().clone()], key.into())
        .unwrap(),
    );
    let visit = || {
        Visit::on(rustls::StreamOwned::new(
            rustls::ServerConnection::new(config.clone()).unwrap(),
            stage.connection(),
        ))
    };
    world.env.push((
        "SSL_CERT_FILE".into(),
        world
            .write("../trusted.pem", other.cert.pem())
            .display()
            .to_string(),
    ));
    let error = only_error(&world);
    assert!(visit().is_none());
    assert_has(error.join().unwrap(), "certificate");

    world.write("../trusted.pem", ours.cert.pem());
    let mut client = calling(&world);
    for result in [discovered(), tools(&["a"]), text("ran")] {
        std::iter::repeat_with(visit)
            .flatten()
            .next()
            .unwrap()
            .result("", result);
    }
    assert_eq!(client.reply()["result"], text("ran"));
}

#[test]
fn a_mistake_in_a_url_entry_is_named_and_a_missing_token_stops_only_its_server() {
    for (entry, complaint) in [
        (
            "url = 'example.test/mcp'",
            "write it like https://example.com/mcp",
        ),
        ("url = 'ws://example.test'", "must start with http"),
        ("url = 'https://example.test'\ncommand = 'x'", "keep one"),
        (
            "url = 'https://example.test'\nenv = { A = 'b' }",
            "put its token in `headers`",
        ),
        (
            "url = 'https://example.test'\nheaders = { Mcp-Name = 'x' }",
            "one that the transport sets",
        ),
        (
            "url = 'https://example.test'\nheaders = { A = \"b\\nc: d\" }",
            "line break",
        ),
        ("command = 'x'\ntransport = 'sse'", "but no `url`"),
    ] {
        let checked =
            World::with(&format!("[[mcp.servers]]\nname = 's'\n{entry}")).run(&["policy", "check"]);
        assert_eq!(checked.status, 2, "{entry}");
        assert_has(checked.stderr, complaint);
    }
    let world = World::with(&Stage::new().url_entry("headers = { X-Key = '${UNSET}' }"));
    assert_has(
        only_error(&world).join().unwrap(),
        "the variable UNSET is not set",
    );
    world.call("read_file", json!({"path": "README.md"})).ok();
}

#[test]
fn a_failure_that_only_looks_like_an_expired_session_is_not_sent_again() {
    let stage = Stage::new();
    let world = World::with(&stage.url_entry(""));
    let mut client = calling(&world);
    stage.serve_older();
    for status in ["400 Bad Request", "404 Not Found"] {
        let visit = stage.visit("tools/call");
        let error = json!({"jsonrpc": "2.0", "id": visit.body["id"], "error": {"code": 1, "message": "no checkout session"}});
        visit.answer(status, "", &error.to_string());
        stage.visit("ping").result("", json!({}));
        assert_eq!(client.reply()["error"], error["error"]);
        client.send(call(1, "s__a", json!({})));
    }
    stage.visit("tools/call").answer("400 Bad Request", "", "");
    stage.visit("ping").answer("400 Bad Request", "", "");
    stage.begin_session("two");
}

#[test]
fn the_stream_outside_requests_is_opened_again_after_a_passing_failure() {
    let stage = Stage::new();
    let world = World::with(&stage.url_entry(""));
    let mut client = Client::start(&world);
    client.send(crate::client::request(1, "tools/list", json!({})));
    stage
        .visit("server/discover")
        .answer("400 Bad Request", "", "");
    stage.begin_session("one");
    let mut streams = 0;
    while streams < 2 {
        let visit = stage.visit("");
        streams += usize::from(visit.body.is_null());
        if visit.body.is_null() {
            visit.answer("503 Service Unavailable", "", "")
        } else {
            visit.result("", tools(&["a"]))
        }
    }
    assert_has(client.reply(), "s__a");
}
