//! The binary serving HTTP, and a bare client of it. Requests are HTTP/1.0, so that each body ends with its connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::client::{hello, notification};
use crate::puppet::PATIENCE;
use crate::world::World;

pub type Headers<'a> = &'a [(&'a str, &'a str)];

/// The first line of a message and its headers, with their names in lower case.
pub struct Head(pub String, Vec<(String, String)>);

impl Head {
    pub fn read(reader: &mut impl BufRead) -> Option<Self> {
        let mut lines = reader
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let split = |line: String| {
            line.split_once(':')
                .map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        };
        Some(Self(first, lines.filter_map(split).collect()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.1
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.as_str())
    }
}

pub struct Served {
    pub child: Child,
    pub address: String,
}

/// A request that has been sent.
pub struct Exchange {
    pub reader: BufReader<TcpStream>,
    head: Option<Head>,
}

impl Served {
    pub fn of(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let address = lines.find_map(|line| {
            Some(
                line.split_once("serving on http://")?
                    .1
                    .split_once('/')?
                    .0
                    .to_owned(),
            )
        });
        std::thread::spawn(move || lines.count());
        Self {
            child,
            address: address.unwrap(),
        }
    }

    pub fn start(world: &World) -> Self {
        Self::of(&mut world.command(&["mcp", "serve", "--http", ":0"]))
    }

    /// A header that is given replaces the usual one.
    pub fn send(&self, line: &str, headers: Headers<'_>, body: &str) -> Exchange {
        let length = body.len().to_string();
        let usual = [
            ("host", &self.address[..]),
            ("content-type", "application/json"),
            ("content-length", &length),
        ];
        let usual = usual
            .iter()
            .filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let head: String = usual
            .chain(headers)
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(PATIENCE).unwrap();
        stream
            .write_all(format!("{line} HTTP/1.0\r\n{head}\r\n{body}").as_bytes())
            .unwrap();
        Exchange {
            reader: BufReader::new(stream),
            head: None,
        }
    }

    pub fn post(&self, headers: Headers<'_>, frame: &Value) -> Exchange {
        self.send("POST /mcp", headers, &frame.to_string())
    }

    /// A 2026 request, with the headers that suit it.
    pub fn modern(&self, frame: &Value) -> Exchange {
        let name = frame["params"]["name"]
            .as_str()
            .or(frame["params"]["uri"].as_str())
            .map(|name| ("mcp-name", name));
        let usual = [
            ("mcp-protocol-version", "2026-07-28"),
            ("mcp-method", frame["method"].as_str().unwrap()),
        ];
        self.post(&usual.into_iter().chain(name).collect::<Vec<_>>(), frame)
    }

    pub fn session(&self, capabilities: Value) -> Session<'_> {
        let id = self
            .post(&[], &hello("2025-11-25", capabilities))
            .head()
            .get("mcp-session-id")
            .unwrap()
            .into();
        let session = Session { served: self, id };
        assert_eq!(
            session
                .post(&notification("initialized", json!({})))
                .status(),
            202
        );
        session
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Session<'a> {
    served: &'a Served,
    pub id: String,
}

impl Session<'_> {
    pub fn post(&self, frame: &Value) -> Exchange {
        self.served.post(&[("mcp-session-id", &self.id)], frame)
    }

    pub fn send(&self, verb: &str) -> Exchange {
        let mut exchange =
            self.served
                .send(&format!("{verb} /mcp"), &[("mcp-session-id", &self.id)], "");
        exchange.head();
        exchange
    }
}

impl Exchange {
    #[track_caller]
    pub fn head(&mut self) -> &Head {
        let reader = &mut self.reader;
        self.head
            .get_or_insert_with(|| Head::read(reader).expect("no response came"))
    }

    #[track_caller]
    pub fn status(&mut self) -> u16 {
        self.head().0.split(' ').nth(1).unwrap().parse().unwrap()
    }

    /// The JSON body, or the next event. `Null` at the end.
    #[track_caller]
    pub fn next(&mut self) -> Value {
        let mut text = String::new();
        if self.head().get("content-type") != Some("text/event-stream") {
            self.reader.read_to_string(&mut text).unwrap();
            return serde_json::from_str(&text).unwrap_or_default();
        }
        let event = (&mut self.reader)
            .lines()
            .map(Result::unwrap)
            .find(|line| line.starts_with("data:"));
        event.map_or(Value::Null, |line| {
            serde_json::from_str(&line["data:".len()..]).unwrap()
        })
    }
}
