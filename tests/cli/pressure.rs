//! A slow client or a flooding server costs bounded memory, and holds up no one else.

use std::io::{Read, Write};
use std::process::{Child, Stdio};

use serde_json::json;

use crate::client::{call, notification, request};
use crate::http_client::Served;
use crate::puppet::{Stage, older_client, text};
use crate::questions::{able, form};
use crate::upstream::entry;
use crate::world::{World, assert_has, eventually};

/// Well under what each test sends.
const MOST_MB: u64 = 100;

fn peak_mb(child: &Child) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    status
        .split_once("VmHWM:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<u64>()
        .unwrap()
        >> 10
}

#[test]
fn a_flood_for_a_client_that_reads_nothing_is_dropped_and_its_reply_is_kept() {
    let stage = Stage::new();
    let world = World::with(
        &(stage.entry("s", "auto_approve = ['*']")
            + &entry("other", "auto_approve = ['*']\n[limits]\nstall_secs = 600")),
    );
    let served = Served::start(&world);
    let mut server = stage.older();
    let slow = served.session(json!({}));
    let quick = served.session(json!({}));
    let mut unread = slow.post(&call(1, "s__a", json!({})));
    let running = server.expect("tools/call");
    let line = format!(
        "{}\n",
        notification(
            "message",
            json!({"level": "info", "data": "x".repeat(1 << 18)})
        )
    );
    for count in 0..600 {
        server.0.get_mut().write_all(line.as_bytes()).unwrap();
        if count % 200 == 100 {
            assert!(quick.post(&call(1, "other__echo", json!({}))).next()["result"].is_object());
        }
    }
    server.reply(&running, text("at last"));
    let mut same_server = quick.post(&call(2, "s__b", json!({})));
    server.answer("tools/call", text("quick"));
    let is_reply = |frame: &serde_json::Value| frame["method"].is_null();
    assert_eq!(
        std::iter::repeat_with(|| same_server.next())
            .find(is_reply)
            .unwrap()["result"],
        text("quick")
    );
    assert!(peak_mb(&served.child) < MOST_MB);
    assert_eq!(
        std::iter::repeat_with(|| unread.next())
            .find(is_reply)
            .unwrap()["result"],
        text("at last")
    );
    eventually(|| {
        world
            .records("notifications")
            .iter()
            .any(|counts| counts["dropped"]["notifications/message"].is_number())
    });
}

#[test]
fn clients_that_leave_large_replies_unread_are_dropped_early_and_others_are_served() {
    let stage = Stage::new();
    let world = World::with(&stage.entry(
        "s",
        "auto_approve = ['*']\n[limits]\nheld_mb = 1\nstall_secs = 600",
    ));
    let served = Served::start(&world);
    let mut server = stage.older();
    let mut unread = served.post(&[], &call(1, "s__a", json!({})));
    server.answer("tools/call", text(&"x".repeat(20 << 20)));
    assert_eq!(unread.status(), 200);
    assert_eq!(
        served.post(&[], &request(1, "ping", json!({}))).next()["result"],
        json!({})
    );
    let port = unread.reader.get_ref().local_addr().unwrap().port();
    eventually(|| !is_established(port));
    let mut rest = Vec::new();
    let _ = unread.reader.read_to_end(&mut rest);
    assert!(rest.len() < 20 << 20);
}

/// Whether the far end of the connection from this port is still open.
fn is_established(port: u16) -> bool {
    std::fs::read_to_string("/proc/net/tcp")
        .unwrap()
        .contains(&format!(":{port:04X} 01 "))
}

#[test]
fn a_server_may_have_only_so_many_questions_open() {
    let (_world, mut client, stage) = older_client(able(), "");
    let mut server = stage.older();
    for number in 0..257 {
        server.send(form(&number.to_string()));
    }
    let refused = server.next();
    assert_eq!(refused["id"], "256");
    assert_has(&refused["error"]["message"], "256 requests are waiting");
    client.send(call("mine", "read_file", json!({"path": "README.md"})));
    assert_eq!(
        std::iter::repeat_with(|| client.reply()).position(|frame| frame["id"] == "mine"),
        Some(256)
    );
}

#[test]
fn updates_for_a_client_with_no_stream_are_bounded_by_their_size() {
    let stage = Stage::new();
    let world = World::with(&stage.entry("s", "auto_approve = ['*']"));
    let served = Served::start(&world);
    let mut server = stage.older();
    let _subscribed = served.session(json!({})).post(&request(
        1,
        "resources/subscribe",
        json!({"uri": "db://a"}),
    ));
    server.answer("resources/subscribe", json!({}));
    let padding = "x".repeat(1 << 18);
    for number in 0..600 {
        server.send(format!(r#"{{"jsonrpc":"2.0","method":"notifications/resources/updated","params":{{"uri":"db://a/{number}","x":"{padding}"}}}}"#));
    }
    server.send(request(1, "ping", json!({})));
    server.next();
    assert!(peak_mb(&served.child) < MOST_MB);
}

#[test]
fn noisy_servers_do_not_stop_an_instance_whose_stderr_nobody_reads() {
    let world = World::with(
        &(0..12)
            .map(|number| entry(&format!("s{number}"), "auto_approve = ['*']"))
            .collect::<String>(),
    );
    let mut command = world.command(&["--mcp-server"]);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let calls: String = (0..12)
        .map(|number| {
            format!(
                "{}\n",
                call(number, &format!("s{number}__noisy"), json!({}))
            )
        })
        .collect();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(calls.as_bytes())
        .unwrap();
    eventually(|| child.try_wait().unwrap().is_some());
    assert_eq!(
        child
            .wait_with_output()
            .unwrap()
            .stdout
            .iter()
            .filter(|byte| **byte == b'\n')
            .count(),
        12
    );
}
