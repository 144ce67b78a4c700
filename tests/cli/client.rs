//! A bare MCP client on a child's standard streams.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::world::{Answer, World};

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn call(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    request(
        id,
        "tools/call",
        json!({"name": tool, "arguments": arguments}),
    )
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params})
}

pub fn modern_meta(capabilities: Value) -> Value {
    json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": capabilities})
}

/// `frame` as a 2026 client with these capabilities sends it.
pub fn modern(mut frame: Value, capabilities: Value) -> Value {
    for (key, value) in modern_meta(capabilities).as_object().unwrap() {
        frame["params"]["_meta"][key] = value.clone();
    }
    frame
}

pub fn hello(version: &str, capabilities: Value) -> Value {
    let params = json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": {"name": "test", "version": "1"}});
    request(0, "initialize", params)
}

pub fn response(to: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": to["id"], "result": result})
}

pub fn forms() -> Value {
    json!({"elicitation": {}})
}

pub fn yes(scope: &str) -> Value {
    json!({"action": "accept", "content": {"scope": scope}})
}

pub fn no() -> Value {
    json!({"action": "decline"})
}

pub struct Client {
    pub child: Child,
    lines: Receiver<String>,
}

impl Client {
    pub fn of(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (sender, lines) = channel();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                if sender.send(line).is_err() {
                    break;
                }
            }
        });
        Self { child, lines }
    }

    pub fn start(world: &World) -> Self {
        Self::of(&mut world.command(&["--mcp-server"]))
    }

    /// A client of the older era that can be asked.
    pub fn with_forms(world: &World) -> Self {
        let mut client = Self::start(world);
        client.initialize("2025-11-25", forms());
        client
    }

    pub fn send_bytes(&mut self, line: &[u8]) {
        self.child
            .stdin
            .as_ref()
            .unwrap()
            .write_all(&[line, b"\n"].concat())
            .unwrap();
    }

    pub fn send(&mut self, frame: impl ToString) {
        self.send_bytes(frame.to_string().as_bytes());
    }

    #[track_caller]
    pub fn next_line(&mut self) -> String {
        self.lines
            .recv_timeout(Duration::from_secs(60))
            .expect("no frame came")
    }

    #[track_caller]
    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.next_line()).unwrap()
    }

    /// Sends a frame, and returns the next one that is not a notification.
    #[track_caller]
    pub fn ask(&mut self, frame: impl ToString) -> Value {
        self.send(frame);
        self.reply()
    }

    /// The next frame that is not a notification.
    #[track_caller]
    pub fn reply(&mut self) -> Value {
        loop {
            let frame = self.next();
            if frame["method"].is_null() || !frame["id"].is_null() {
                return frame;
            }
        }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Answer {
        self.send(call("call", tool, arguments));
        self.result()
    }

    /// The result of the call that is in flight.
    #[track_caller]
    pub fn result(&mut self) -> Answer {
        let frame = self.reply();
        assert!(frame["method"].is_null(), "{frame}");
        Answer(if frame["result"].is_null() {
            frame
        } else {
            frame["result"].clone()
        })
    }

    /// Makes a call that must ask. Returns the question's text, and the result after that answer.
    #[track_caller]
    pub fn call_answering(
        &mut self,
        tool: &str,
        arguments: Value,
        answer: Value,
    ) -> (String, Answer) {
        let question = self.ask(call("call", tool, arguments));
        assert_eq!(question["method"], "elicitation/create", "{question}");
        self.send(response(&question, answer));
        (
            question["params"]["message"].as_str().unwrap().into(),
            self.result(),
        )
    }

    /// Passes over frames until this notification comes.
    #[track_caller]
    pub fn notified(&mut self, method: &str) -> Value {
        loop {
            let frame = self.next();
            if frame["method"] == format!("notifications/{method}") {
                return frame["params"].clone();
            }
        }
    }

    pub fn initialize(&mut self, version: &str, capabilities: Value) -> Value {
        let reply = self.ask(hello(version, capabilities));
        self.send(notification("initialized", json!({})));
        reply["result"].clone()
    }

    pub fn tool_names(&mut self) -> Vec<String> {
        let listing = self.ask(request("list", "tools/list", json!({})));
        listing["result"]["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().into())
            .collect()
    }

    /// Ends the input, and returns the frames that were still to come.
    pub fn close(mut self) -> Vec<Value> {
        self.child.stdin.take();
        assert!(self.child.wait().unwrap().success());
        self.lines
            .iter()
            .map(|line| serde_json::from_str(&line).unwrap())
            .collect()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
