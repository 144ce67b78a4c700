//! `-v` and `RAVENCLAWS_LOG`.

use serde_json::json;

use crate::world::{OPEN, World, assert_has, fixture};

fn with_server() -> World {
    let server = fixture("server.sh");
    let entry = format!(
        "name = 's'\ncommand = '{}'\nauto_approve = ['*']",
        server.display()
    );
    World::with(&format!("{OPEN}[[mcp.servers]]\n{entry}\n"))
}

#[test]
fn frames_and_decisions_are_shown_only_when_asked_for() {
    let world = with_server();
    let quiet = world.ok(&["mcp", "call", "s__echo", "{}"]);
    assert!(!quiet.stderr.contains("debug"), "{quiet:?}");

    let verbose = world.ok(&["-v", "mcp", "call", "s__echo", "{}"]);
    assert_has(
        &verbose.stderr,
        "debug decisions: allow s__echo, by auto_approve",
    );
    assert_has(&verbose.stderr, "debug frames: to the `s` server: {");
    assert_has(&verbose.stderr, "debug frames: from the `s` server: {");
}

#[test]
fn a_filter_picks_targets_and_hides_no_final_error() {
    let mut world = with_server();
    world.env = vec![(
        "RAVENCLAWS_LOG".into(),
        "ravenclaws::decisions=debug".into(),
    )];
    let filtered = world.ok(&["mcp", "call", "s__echo", "{}"]).stderr;
    assert_has(&filtered, "debug decisions:");
    assert_has(&filtered, "is now pinned");
    assert!(!filtered.contains("frames"), "{filtered}");

    world.env = vec![("RAVENCLAWS_LOG".into(), "off".into())];
    world.write("agent.toml", "broken");
    assert_has(world.run(&["mcp", "list"]).stderr, "agent.toml");
}

#[test]
fn secrets_and_control_characters_in_frames_are_not_shown() {
    let world = with_server();
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let arguments =
        json!({"text": format!("{token} \u{202e}"), "path": ".env", "content": "plain=hunter2"});
    let output = world.ok(&[
        "-v",
        "mcp",
        "call",
        "--json",
        "s__echo",
        &arguments.to_string(),
    ]);

    // The server echoes its request, so the secrets did pass in both directions.
    assert_has(&output.stdout, &token);
    assert_has(&output.stdout, "hunter2");
    assert_has(&output.stderr, "tools/call");
    for hidden in [token.as_str(), "hunter2", "\u{202e}"] {
        assert!(!output.stderr.contains(hidden), "{}", output.stderr);
    }
}

#[test]
fn a_clients_frames_are_shown_too() {
    let world = World::with(OPEN);
    let ping = format!("{}\n", crate::client::request(7, "ping", json!({})));
    let output =
        crate::world::Output::of(&mut world.command(&["-v", "mcp", "serve"]), ping.as_bytes());
    assert_has(&output.stderr, "debug frames: from the client: {");
    assert_has(&output.stderr, "debug frames: to the client: {");
}

#[test]
fn all_of_a_servers_stderr_is_shown_only_when_asked_for() {
    let world = with_server();
    let quiet = world.ok(&["mcp", "call", "s__noisy", "{}"]).stderr;
    assert_has(&quiet, "no more is shown");
    assert!(!quiet.contains("debug stderr"));

    // A file takes all of it, whereas a full pipe would have lines dropped.
    let stderr = std::fs::File::create(world.path("../stderr")).unwrap();
    let mut command = world.command(&["-v", "mcp", "call", "s__noisy", "{}"]);
    assert!(command.stderr(stderr).output().unwrap().status.success());
    assert_has(world.read("../stderr"), "debug stderr: s: ");
}

#[test]
fn no_filter_hides_that_the_jail_is_off() {
    let mut world = World::with("security.sandbox_enabled = false");
    for filter in ["off", "error", "ravenclaws=off"] {
        world.env = vec![("RAVENCLAWS_LOG".into(), filter.into())];
        assert_has(world.ok(&["mcp", "serve"]).stderr, "THE JAIL IS OFF");
    }
}

#[test]
fn a_mistyped_filter_is_named_and_leaves_verbose_on() {
    let mut world = with_server();
    for filter in ["debgu", "frames=debug", "ravenclaws::framse=debug", "1"] {
        world.env = vec![("RAVENCLAWS_LOG".into(), filter.into())];
        let stderr = world.ok(&["-v", "mcp", "call", "s__echo", "{}"]).stderr;
        assert_has(&stderr, &format!("`{filter}` in RAVENCLAWS_LOG is ignored"));
        assert_has(&stderr, "debug frames:");
    }
}

/// What `-v mcp status` prints, on both streams, about a server that is this shell script.
fn status_of_script(script: &str) -> String {
    let world = World::with(&format!(
        "{OPEN}[[mcp.servers]]\nname = 's'\ncommand = 'sh'\nargs = ['-c', '''{script}''']\n"
    ));
    let output = world.run(&["-v", "mcp", "status"]);
    output.stdout + &output.stderr
}

#[test]
fn a_private_key_and_a_coloured_password_on_a_servers_stderr_are_redacted() {
    let shown = status_of_script(
        r#"exec >&2
        echo "-----BEGIN RSA PRIVATE" "KEY-----"
        echo MIIE"firstline"; echo "INFO MIIE""secondline"
        echo "-----END RSA PRIVATE" "KEY-----"
        printf "\033[1mpassword\033[0m=\033[32m%s%s\n" colour pw12345
        echo "goodbye""now""#,
    );
    assert_has(&shown, "goodbyenow");
    for hidden in ["MIIEfirstline", "MIIEsecondline", "colourpw12345"] {
        assert!(!shown.contains(hidden), "{shown}");
    }
}

#[test]
fn what_a_server_sends_in_place_of_a_frame_is_shown() {
    let shown = status_of_script(r#"read request; echo hello; echo "{\"jsonrpc\": oops""#);
    assert_has(&shown, "a line on its stdout that is no frame");
    assert_has(&shown, r#"not JSON: {"jsonrpc": oops"#);
}
