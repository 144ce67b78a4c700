//! Snapshots of the messages that users and models read, so that a change of wording is seen in
//! review. `INSTA_UPDATE=always cargo test messages::` rewrites them.

use std::fmt::Write;

use regex::Regex;
use serde_json::{Value, json};

use crate::world::{World, binary, fixture};

/// What a user would see of some commands, with all that differs between runs replaced.
struct Transcript<'a> {
    world: &'a World,
    text: String,
}

impl<'a> Transcript<'a> {
    fn new(world: &'a World) -> Self {
        Self {
            world,
            text: String::new(),
        }
    }

    fn run(&mut self, args: &[&str]) -> String {
        let output = self.world.run(args);
        writeln!(self.text, "$ ravenclaws {}", args.join(" ")).unwrap();
        writeln!(
            self.text,
            "{}{}[exit {}]\n",
            output.stderr, output.stdout, output.status
        )
        .unwrap();
        output.stdout
    }

    fn call(&mut self, tool: &str, arguments: &Value) {
        self.run(&["mcp", "call", tool, &arguments.to_string()]);
    }

    fn finish(self) -> String {
        let mut text = self.text;
        for (path, name) in [
            (self.world.root.clone(), "[ROOT]"),
            (fixture(""), "[FIXTURES]"),
            (binary(), "[BINARY]"),
        ] {
            text = text.replace(path.to_str().unwrap(), name);
        }
        for (pattern, name) in [
            (r"\b[0-9a-f]{12,}\b", "[ID]"),
            (r"\d{4}-\d\d-\d\d[T ][\d:.]+Z?", "[TIME]"),
            (
                r"\b\w+ with `ravenclaws approvals`",
                "[USER] with `ravenclaws approvals`",
            ),
        ] {
            text = Regex::new(pattern)
                .unwrap()
                .replace_all(&text, name)
                .into_owned();
        }
        text
    }
}

#[test]
fn denials() {
    let world = World::with(
        "rules = [{ tool = 'list_directory', effect = 'deny', when.path.equals = 'private' }]\n\
         [security]\nallowed_paths = ['.']\nallowed_domains = ['example.com']\n\
         allowed_shell_commands = ['cat', 'git']\ndenied_shell_commands = ['git push']",
    );
    let mut transcript = Transcript::new(&world);
    for (tool, arguments) in [
        ("read_file", json!({"path": "../outside/secret.txt"})),
        ("read_file", json!({"path": ".env"})),
        ("read_file", json!({"file": "README.md"})),
        ("reed_file", json!({})),
        ("write_file", json!({"path": "agent.toml", "content": ""})),
        ("list_directory", json!({"path": "private"})),
        ("shell", json!({"command": "rm README.md"})),
        ("shell", json!({"command": "git push"})),
        ("shell", json!({"command": "$PROGRAM README.md"})),
        ("shell", json!({"command": "cat 'README.md"})),
        ("web_fetch", json!({"url": "https://example.org/"})),
        ("web_fetch", json!({"url": "file:///etc/passwd"})),
    ] {
        transcript.run(&["policy", "explain", tool, &arguments.to_string()]);
    }
    insta::assert_snapshot!(transcript.finish());
}

#[test]
fn what_the_jail_refused() {
    let world = World::with("[security]\nallowed_paths = ['.']\nallowed_shell_commands = ['*']");
    let mut transcript = Transcript::new(&world);
    for script in [
        "read -r line < .env",
        "read -r line < ../outside/secret.txt",
        "echo > agent.toml",
    ] {
        world.write("script.sh", format!("{{ {script}; }} 2>/dev/null"));
        writeln!(transcript.text, "# script.sh: {script}").unwrap();
        transcript.call("shell", &json!({"command": "bash script.sh"}));
    }
    insta::assert_snapshot!(transcript.finish());
}

#[test]
fn config_errors() {
    let world = World::with("");
    let mut transcript = Transcript::new(&world);
    for config in [
        "[security",
        "[security]\nalowed_paths = ['.']",
        "[security]\nallowed_paths = '.'",
        "[security]\nallowed_domains = ['https://example.com/path']",
        "extends = 'develper'",
        "rules = [{ tool = 'shell', effect = 'permit' }]",
        "[limits]\ntimeout_secs = 0",
        "[[mcp.servers]]\nname = 's'",
        "tool_hooks = [{ hook = 'cach' }]",
        "[state]\nurl = 'http://127.0.0.1'",
    ] {
        world.write("agent.toml", config);
        writeln!(transcript.text, "# agent.toml: {config:?}").unwrap();
        transcript.run(&["policy", "explain", "read_file", r#"{"path":"README.md"}"#]);
    }
    insta::assert_snapshot!(transcript.finish());
}

#[test]
fn an_approval() {
    let world = World::with(
        "rules = [{ tool = 'edit_file', effect = 'ask' }]\nsecurity.allowed_paths = ['.']",
    );
    let edit = json!({"path": "README.md", "old": "hello", "new": "goodbye"});
    let id = world.call("edit_file", edit.clone()).approval().to_owned();

    let mut transcript = Transcript::new(&world);
    transcript.call("edit_file", &edit);
    transcript.run(&["approvals", "show", &id]);
    transcript.run(&["approvals", "deny", &id]);
    transcript.call("edit_file", &edit);
    transcript.run(&["approvals", "approve", &id]);
    insta::assert_snapshot!(transcript.finish());
}

#[test]
fn a_pause() {
    let world = World::with("security.allowed_paths = ['.']");
    let mut transcript = Transcript::new(&world);
    transcript.run(&["pause"]);
    transcript.call("read_file", &json!({"path": "README.md"}));
    transcript.run(&["resume"]);
    transcript.call("read_file", &json!({"path": "README.md"}));
    insta::assert_snapshot!(transcript.finish());
}

#[test]
fn servers_that_cannot_be_called() {
    let server = fixture("server.sh");
    let world = World::with(&format!(
        "[[mcp.servers]]\nname = 's'\ncommand = '{}'\ntools = ['echo']",
        server.display()
    ));
    let mut transcript = Transcript::new(&world);
    transcript.call("s__echo", &json!({}));
    transcript.call("s__run", &json!({}));

    world.write(
        "agent.toml",
        "[[mcp.servers]]\nname = 's'\ncommand = 'no-such-program'",
    );
    transcript.call("s__echo", &json!({}));
    insta::assert_snapshot!(transcript.finish());
}

#[test]
fn help() {
    let world = World::new();
    let mut transcript = Transcript::new(&world);
    for command in [
        &["--help"][..],
        &["mcp", "-h"],
        &["audit", "-h"],
        &["polcy"],
    ] {
        transcript.run(command);
    }
    insta::assert_snapshot!(transcript.finish());
}
