//! Servers whose every frame the test itself reads and writes.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};

use crate::client::{Client, notification, response};
use crate::world::{World, eventually, fixture};

pub const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

pub fn everything() -> Value {
    json!({
        "tools": {"listChanged": true}, "prompts": {"listChanged": true}, "resources": {"listChanged": true, "subscribe": true},
        "logging": {}, "completions": {}, "tasks": {"requests": {"tools": {"call": {}}}},
    })
}

pub fn tools(names: &[&str]) -> Value {
    json!({"tools": names.iter().map(|name| json!({"name": name, "inputSchema": {"type": "object"}})).collect::<Vec<_>>()})
}

pub fn text(words: &str) -> Value {
    json!({"content": [{"type": "text", "text": words}]})
}

/// Where each start of one server connects.
pub struct Stage(pub TcpListener);

impl Stage {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    /// The entry of a jailed stdio server.
    pub fn entry(&self, name: &str, more: &str) -> String {
        let script = fixture("puppet.sh");
        let port = self.port();
        let start = format!(
            "command = '{}'\nargs = ['{port}']\nallowed_domains = ['127.0.0.1:{port}']",
            script.display()
        );
        format!("[[mcp.servers]]\nname = '{name}'\n{start}\n{more}\n")
    }

    #[track_caller]
    pub fn connection(&self) -> TcpStream {
        let mut accepted = None;
        eventually(|| {
            self.0
                .accept()
                .map(|(stream, _)| accepted = Some(stream))
                .is_ok()
        });
        let stream = accepted.unwrap();
        stream.set_read_timeout(PATIENCE).unwrap();
        stream
    }

    #[track_caller]
    pub fn accept(&self) -> Puppet {
        Puppet(BufReader::new(self.connection()))
    }

    /// The next start, as a server of the older era with the tools `a` and `b`.
    #[track_caller]
    pub fn older(&self) -> Puppet {
        let mut puppet = self.accept();
        puppet.greet(json!({"capabilities": everything()}));
        puppet.answer("tools/list", tools(&["a", "b"]));
        puppet
    }

    /// The same for 2026, where it announces no changes of its lists.
    #[track_caller]
    pub fn modern(&self) -> Puppet {
        self.modern_with(tools(&["a", "b"]))
    }

    #[track_caller]
    pub fn modern_with(&self, listing: Value) -> Puppet {
        let mut puppet = self.accept();
        let capabilities = json!({"tools": {}, "resources": {"subscribe": true}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
        let probe = puppet.refuse_until("server/discover");
        puppet.reply(
            &probe,
            json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities}),
        );
        puppet.answer("tools/list", listing);
        puppet
    }
}

pub struct Puppet(pub BufReader<TcpStream>);

impl Puppet {
    /// `Null` once its input is closed.
    #[track_caller]
    pub fn next(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).expect("no frame came");
        serde_json::from_str(&line).unwrap_or_default()
    }

    #[track_caller]
    pub fn expect(&mut self, method: &str) -> Value {
        let frame = self.next();
        assert_eq!(frame["method"], method, "{frame}");
        frame
    }

    pub fn send(&mut self, frame: impl ToString) {
        self.0
            .get_mut()
            .write_all(format!("{}\n", frame.to_string()).as_bytes())
            .unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(notification(method, params));
    }

    pub fn reply(&mut self, to: &Value, result: Value) {
        self.send(response(to, result));
    }

    /// Answers the next request, and returns its parameters.
    #[track_caller]
    pub fn answer(&mut self, method: &str, result: Value) -> Value {
        let request = self.expect(method);
        self.reply(&request, result);
        request["params"].clone()
    }

    #[track_caller]
    fn refuse_until(&mut self, method: &str) -> Value {
        loop {
            let frame = self.next();
            if frame["method"] == method {
                return frame;
            }
            assert!(frame["id"].is_number(), "{frame}");
            self.send(json!({"jsonrpc": "2.0", "id": frame["id"], "error": {"code": -32601, "message": "no"}}));
        }
    }

    /// Makes the older era's handshake, and returns what it was told.
    #[track_caller]
    pub fn greet(&mut self, result: Value) -> Value {
        let hello = self.refuse_until("initialize");
        self.reply(&hello, result);
        self.expect("notifications/initialized");
        hello["params"].clone()
    }
}

/// A stdio client of the older era with these capabilities, and the one server `s`, which is approved.
pub fn older_client(capabilities: Value, more: &str) -> (World, Client, Stage) {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", &format!("auto_approve = ['*']\n{more}")));
    let mut client = Client::start(&world);
    client.initialize("2025-11-25", capabilities);
    (world, client, stage)
}
