//! A server at a URL whose tools and replies a test chooses.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::puppet::text;
use crate::remote::Visit;

#[derive(Default)]
struct Script {
    next_result: Option<Value>,
    calls: usize,
}

pub struct Service {
    pub address: String,
    script: Arc<Mutex<Script>>,
}

/// A tool whose annotations say that it `reads`, `writes` or `destroys`. Any other has none.
pub fn tool(name: &str, effect: &str) -> Value {
    let annotations = match effect {
        "reads" => json!({"readOnlyHint": true}),
        "writes" => json!({"readOnlyHint": false, "destructiveHint": false}),
        "destroys" => json!({"readOnlyHint": false, "destructiveHint": true}),
        _ => json!({}),
    };
    json!({"name": name, "inputSchema": {"type": "object"}, "annotations": annotations})
}

impl Service {
    pub fn start(tools: Vec<Value>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service = Self {
            address: listener.local_addr().unwrap().to_string(),
            script: Arc::default(),
        };
        let script = service.script.clone();
        std::thread::spawn(move || {
            for visit in listener.incoming().flatten().filter_map(Visit::on) {
                serve(visit, &tools, &script);
            }
        });
        service
    }

    /// An entry in which all of its tools are approved.
    pub fn entry(&self, name: &str) -> String {
        let url = format!("http://{}/mcp", self.address);
        format!("[[mcp.servers]]\nname = '{name}'\nurl = '{url}'\nauto_approve = ['*']\n")
    }

    /// Sets the result of the next call that arrives. Later ones get "done".
    pub fn will_answer(&self, result: Value) {
        self.script.lock().unwrap().next_result = Some(result);
    }

    /// How many calls have arrived.
    pub fn calls(&self) -> usize {
        self.script.lock().unwrap().calls
    }
}

fn serve(visit: Visit, tools: &[Value], script: &Mutex<Script>) {
    match visit.body["method"].as_str() {
        Some("initialize") => visit.result(
            "",
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}),
        ),
        Some("notifications/initialized") => visit.answer("202 Accepted", "", ""),
        Some("tools/list") => visit.result("", json!({"tools": tools})),
        Some("tools/call") => {
            let mut script = script.lock().unwrap();
            script.calls += 1;
            let result = script.next_result.take();
            visit.result("", result.unwrap_or_else(|| text("done")));
        }
        Some(_) => visit.answer("400 Bad Request", "", ""),
        None => visit.answer("405 Method Not Allowed", "", ""),
    }
}
