//! A write loses nothing: no other writer's change, no attribute, and it leaves no draft behind.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::json;

use crate::client::{Client, call};
use crate::world::{Answer, OPEN, World, assert_has};

fn write(client: &mut Client, content: &str) -> Answer {
    client.call("write_file", json!({"path": "f", "content": content}))
}

fn read(client: &mut Client) {
    client.call("read_file", json!({"path": "f"})).ok();
}

fn edit(client: &mut Client, old: &str, new: &str) {
    client
        .call("edit_file", json!({"path": "f", "old": old, "new": new}))
        .ok();
}

fn shell(client: &mut Client, command: &str) {
    client.call("shell", json!({"command": command})).ok();
}

#[test]
fn instances_with_no_state_in_common_keep_each_others_edits_and_appends() {
    const CALLS: usize = 100;
    let world = World::with(OPEN);
    world.write(
        "f",
        (0..CALLS)
            .map(|n| format!("<a{n}><b{n}>\n"))
            .collect::<String>(),
    );
    let mut clients = Vec::new();
    for name in ["a", "b", "c"] {
        let mut command = world.command(&["--mcp-server"]);
        command.env("RAVENCLAWS_HOME", world.root.join(format!("state-{name}")));
        let mut client = Client::of(&mut command);
        client.tool_names();
        clients.push(client);
    }
    for n in 0..CALLS {
        clients[0].send(call(
            n,
            "edit_file",
            json!({"path": "f", "old": format!("<a{n}>"), "new": "A"}),
        ));
        clients[1].send(call(
            n,
            "edit_file",
            json!({"path": "f", "old": format!("<b{n}>"), "new": "B"}),
        ));
        clients[2].send(call(
            n,
            "write_file",
            json!({"path": "f", "content": "C", "append": true}),
        ));
    }
    for client in &mut clients {
        for _ in 0..CALLS {
            client.result().ok();
        }
    }
    assert_eq!(world.read("f"), "AB\n".repeat(CALLS) + &"C".repeat(CALLS));
}

#[test]
fn a_write_over_a_change_that_the_agent_has_not_seen_is_refused_until_it_reads_again() {
    type Step = fn(&mut Client);
    let nothing: Step = |_| {};
    let read_a_part: Step =
        |client| drop(client.call("read_file", json!({"path": "f", "limit": 1})));
    // What the agent does before the user's edit, and after it.
    let cases: [(Step, Step); 9] = [
        (read, nothing),
        (read_a_part, nothing),
        (|client| shell(client, "cat f"), nothing),
        (|client| drop(write(client, "one\nmine\n")), nothing),
        (read, read_a_part),
        (read, |client| edit(client, "one", "ONE")),
        (read, |client| {
            drop(client.call(
                "write_file",
                json!({"path": "f", "content": "x", "append": true}),
            ))
        }),
        (read, |client| shell(client, "wc -l f")),
        (read, |client| shell(client, "echo x >> f")),
    ];
    for (index, (before, after)) in cases.into_iter().enumerate() {
        let world = World::with(OPEN);
        let mut client = Client::start(&world);
        world.write("f", "one\ntwo\n");
        before(&mut client);
        world.write("f", "one\nthe user's\n");
        after(&mut client);
        for command in ["ls -l f", "head -1 f", "cat f > /dev/null"] {
            assert_has(write(&mut client, "new").error(), "read it again");
            shell(&mut client, command);
        }
        assert_has(write(&mut client, "new").error(), "read it again");
        assert!(world.read("f").contains("the user's"), "case {index}");
        read(&mut client);
        write(&mut client, "new").ok();
    }
}

#[test]
fn a_write_that_would_lose_nothing_is_not_refused() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    world.write("f", "never read");
    write(&mut client, "one").ok();
    read(&mut client);
    edit(&mut client, "one", "two");
    write(&mut client, "three").ok();
    client
        .call(
            "write_file",
            json!({"path": "f", "content": "!", "append": true}),
        )
        .ok();
    write(&mut client, "four").ok();
    shell(&mut client, "sed -i s/four/five/ f");
    write(&mut client, "six").ok();
    // Saved again with the same content; then changed, and seen through the shell; then removed.
    fs::rename(world.write("saved", "six"), world.path("f")).unwrap();
    write(&mut client, "seven").ok();
    world.write("f", "the user's");
    shell(&mut client, "cat f");
    write(&mut client, "eight").ok();
    fs::remove_file(world.path("f")).unwrap();
    write(&mut client, "nine").ok();
}

#[test]
fn a_cached_read_does_not_keep_the_agent_from_reading_again() {
    let world = World::with(&format!("{OPEN}[[tool_hooks]]\nhook = 'cache'"));
    let mut client = Client::start(&world);
    world.write("f", "one");
    read(&mut client);
    world.write("f", "the user's");
    read(&mut client);
    assert_has(write(&mut client, "new").error(), "read it again");
    assert_eq!(
        client.call("read_file", json!({"path": "f"})).ok(),
        "the user's"
    );
    write(&mut client, "new").ok();
}

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn a_killed_write_leaves_no_draft_for_good() {
    let world = World::with(OPEN);
    let library = world.root.join("die_at.so");
    let source = world.write("../die_at.c", include_str!("die_at.c"));
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .arg(&library)
            .arg(source)
            .status()
            .unwrap()
            .success()
    );
    world.write("sub/f", "old");
    let arguments = json!({"path": "sub/f", "content": "new"});
    let killed_at = |step: &str| {
        let mut command = world.command(&["mcp", "call", "write_file", &arguments.to_string()]);
        command
            .env("LD_PRELOAD", &library)
            .env("DIE_IN", world.path("sub"))
            .env("DIE_AT", step);
        assert_eq!(command.output().unwrap().status.code(), None);
        assert_eq!(world.read("sub/f"), "old");
        names_in(&world.path("sub"))
    };
    assert_eq!(killed_at("sync"), ["f"]);
    assert_eq!(killed_at("rename").len(), 2);
    world.call("write_file", arguments).ok();
    assert_eq!(names_in(&world.path("sub")), ["f"]);
}

const ACL: &str = "system.posix_acl_access";

/// An ACL in the kernel's form, which lets the user 12345 read and write.
fn acl() -> Vec<u8> {
    let mut bytes = 2_u32.to_le_bytes().to_vec();
    // Each entry is a tag, permissions and an id: the owner, that user, the group, the mask, and others.
    for (tag, permissions, id) in [
        (1_u16, 6_u16, !0_u32),
        (2, 6, 12345),
        (4, 4, !0),
        (16, 6, !0),
        (32, 0, !0),
    ] {
        bytes.extend(tag.to_le_bytes());
        bytes.extend(permissions.to_le_bytes());
        bytes.extend(id.to_le_bytes());
    }
    bytes
}

fn attribute(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    let length = getxattr(path, name, &mut value).ok()?;
    Some(value[..length].to_vec())
}

#[test]
fn extended_attributes_and_acls_are_kept_and_none_is_gained() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    let path = world.write("f", "one");
    let plain = world.write("plain", "one");
    setxattr(&path, "user.origin", b"mail", XattrFlags::empty()).unwrap();
    setxattr(&path, ACL, &acl(), XattrFlags::empty()).unwrap();
    setxattr(
        &world.work,
        "system.posix_acl_default",
        &acl(),
        XattrFlags::empty(),
    )
    .unwrap();
    edit(&mut client, "one", "two");
    write(&mut client, "three").ok();
    assert_eq!(attribute(&path, "user.origin").unwrap(), b"mail");
    assert_eq!(attribute(&path, ACL).unwrap(), acl());
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o660);
    client
        .call("write_file", json!({"path": "plain", "content": "two"}))
        .ok();
    assert_eq!(attribute(&plain, ACL), None);
}

#[test]
fn the_result_says_that_other_hard_links_keep_the_old_content() {
    let world = World::with(OPEN);
    fs::hard_link(world.write("f", "old"), world.path("../outside/f")).unwrap();
    assert_has(write(&mut Client::start(&world), "new").ok(), "hard links");
    assert_eq!(world.read("../outside/f"), "old");
}

#[test]
fn a_read_says_when_writing_its_text_back_would_change_bytes() {
    let world = World::new();
    world.write("f", b"caf\xe9\n");
    assert_has(
        world.call("read_file", json!({"path": "f"})).ok(),
        "not UTF-8",
    );
    world.write("f", "café\n");
    assert!(
        !world
            .call("read_file", json!({"path": "f", "max_bytes": 4}))
            .ok()
            .contains("not UTF-8")
    );
}
