//! A model on loopback that gives the replies it was scripted with, in turn.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::http_client::Head;
use crate::world::{Output, World};

pub struct Model {
    pub endpoint: String,
    requests: Arc<Mutex<Vec<(Head, Value)>>>,
}

pub fn status(line: &str, body: &str) -> String {
    format!("HTTP/1.1 {line}\r\nConnection: close\r\n\r\n{body}")
}

pub fn stream(events: impl IntoIterator<Item = Value>) -> String {
    status(
        "200 OK\r\nContent-Type: text/event-stream",
        &events
            .into_iter()
            .map(|event| format!("data: {event}\n\n"))
            .collect::<String>(),
    )
}

pub fn chunk(delta: Value, stop: Option<&str>) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": stop}]})
}

pub fn says(text: &str) -> String {
    stream(
        text.chars()
            .map(|c| chunk(json!({"content": c}), None))
            .chain([chunk(json!({}), Some("stop"))]),
    )
}

/// A string is sent as it is, so that arguments need not be JSON.
pub fn calls(wanted: &[(&str, Value)]) -> String {
    let chunks = wanted.iter().enumerate().map(|(index, (name, arguments))| {
        let function =
            json!({"name": name, "arguments": arguments.as_str().map_or(arguments.to_string(), String::from)});
        chunk(json!({"tool_calls": [{"index": index, "id": format!("c{index}"), "function": function}]}), None)
    });
    stream(chunks.chain([chunk(json!({}), Some("tool_calls"))]))
}

impl Model {
    pub fn new(replies: impl IntoIterator<Item = String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let replies = Vec::from_iter(replies);
        let model = Self {
            endpoint: format!("http://{}/v1", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let seen = model.requests.clone();
        std::thread::spawn(move || {
            for (reply, stream) in replies.into_iter().zip(listener.incoming().flatten()) {
                let mut reader = BufReader::new(&stream);
                let head = Head::read(&mut reader).unwrap();
                let body = serde_json::from_reader(
                    reader.take(head.get("content-length").unwrap().parse().unwrap()),
                )
                .unwrap();
                seen.lock().unwrap().push((head, body));
                let _ = (&stream).write_all(reply.as_bytes());
            }
        });
        model
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .map(|(_, body)| body.clone())
            .collect()
    }

    /// The first request's line, and one of its headers.
    pub fn head(&self, name: &str) -> (String, Option<String>) {
        let head = &self.requests.lock().unwrap()[0].0;
        (head.0.clone(), head.get(name).map(String::from))
    }

    /// What it has been told of all its calls.
    pub fn results(&self) -> Vec<String> {
        let messages = self.bodies().pop().unwrap()["messages"]
            .as_array()
            .unwrap()
            .clone();
        messages
            .iter()
            .filter(|it| it["role"] == "tool")
            .map(|it| it["content"].as_str().unwrap().into())
            .collect()
    }

    pub fn tools(&self) -> Vec<String> {
        self.bodies()[0]["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["function"]["name"].as_str().unwrap().into())
            .collect()
    }

    pub fn exec(&self, world: &World, flags: &[&str]) -> Output {
        world.run(&[&["--endpoint", &self.endpoint, "--exec", "Do it"], flags].concat())
    }
}
