//! An edited config takes effect in a running instance.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::client::{Client, call};
use crate::puppet::{Stage, text};
use crate::upstream::entry;
use crate::world::{OPEN, World, assert_has, eventually, is_running};

/// Saves the config as editors do, and waits until it has been read.
#[track_caller]
fn save(world: &World, name: &str, config: &str) {
    let readings = || world.records("reload").len() + world.records("refused_reload").len();
    let before = readings();
    std::fs::rename(world.write("../saved", config), world.path(name)).unwrap();
    eventually(|| readings() > before);
}

#[test]
fn an_edit_takes_effect_and_is_announced_without_dropping_the_client() {
    let world = World::with("extends = 'base.toml'");
    world.write("base.toml", "extends = 'read-only'");
    let mut client = Client::start(&world);
    assert!(!client.tool_names().contains(&"write_file".into()));
    save(&world, "base.toml", OPEN);
    client.notified("tools/list_changed");
    client
        .call("write_file", json!({"path": "made", "content": ""}))
        .ok();
    save(
        &world,
        "agent.toml",
        "extends = 'base.toml'\n[security]\ndenied_paths = ['made']",
    );
    assert_eq!(
        client
            .call("read_file", json!({"path": "made"}))
            .denied_by(),
        "denied_paths"
    );
    client.close();
    let reloads = world.records("reload");
    let calls = world.records("call");
    assert!(
        reloads
            .iter()
            .map(|reload| &reload["policy_hash"])
            .eq(calls.iter().map(|call| &call["policy"]))
    );
    world.assert_log_verifies();
}

#[test]
fn a_broken_or_missing_file_leaves_the_old_policy_in_force_and_everyone_is_told() {
    let world = World::new();
    let config = "[security]\nallowed_paths = ['.']\ndenied_paths = ['README.md']";
    world.write("ravenclaws.toml", config);
    let mut client = Client::start(&world);
    client.initialize("2025-11-25", json!({}));
    let config_error =
        || world.run(&["mcp", "status", "--json"]).json()["instances"][0]["config_error"].clone();
    save(
        &world,
        "ravenclaws.toml",
        "[security]\nalowed_paths = ['/']",
    );
    assert_has(
        &client.notified("message")["data"],
        "did you mean `allowed_paths`",
    );
    assert_has(config_error(), "line 2");
    std::fs::remove_file(world.path("ravenclaws.toml")).unwrap();
    assert_has(&client.notified("message")["data"], "is gone");
    assert_eq!(
        client
            .call("read_file", json!({"path": "README.md"}))
            .denied_by(),
        "denied_paths"
    );
    client
        .call("write_file", json!({"path": "made", "content": ""}))
        .ok();
    world.write("base.toml", "typo");
    save(
        &world,
        "ravenclaws.toml",
        &format!("extends = 'base.toml'\n{config}"),
    );
    world.write("base.toml", "");
    eventually(|| config_error().is_null());
}

#[test]
fn an_edited_found_config_waits_for_trust_which_then_takes_effect() {
    let world = World::new();
    let mut client = Client::start(&world);
    client.tool_names();
    save(
        &world,
        "ravenclaws.toml",
        "[security]\nread_only_paths = ['.', '../outside']",
    );
    let read = json!({"path": "../outside/secret.txt"});
    assert_eq!(
        client.call("read_file", read.clone()).denied_by(),
        "allowed_paths"
    );
    assert_eq!(world.run(&["trust"]).status, 0);
    eventually(|| !client.call("read_file", read.clone()).failed());
}

#[test]
fn only_the_servers_whose_jails_change_are_started_again() {
    let stage = Stage::new();
    let config = |paths: &str, approved: &str, more: &str| {
        let narrowed = entry(
            "narrowed",
            &format!("auto_approve = ['*']\nread_only_paths = [{paths}]"),
        );
        narrowed + &stage.entry("kept", &format!("auto_approve = [{approved}]")) + more
    };
    let world = World::with(&config("'../outside'", "'*'", ""));
    let mut client = Client::start(&world);
    client.send(call("slow", "kept__a", json!({})));
    let mut kept = stage.older();
    let running = kept.expect("tools/call");
    let read = json!({"command": "cat ../outside/secret.txt"});
    assert_eq!(client.call("narrowed__run", read.clone()).ok(), "canary ");

    save(
        &world,
        "agent.toml",
        &config(
            "",
            "'a'",
            &entry(
                "added",
                "auto_approve = ['*']\nallowed_paths = ['.']\n[limits]\njobs = 3",
            ),
        ),
    );
    assert_has(
        client.call("narrowed__run", read).text(),
        "Permission denied",
    );
    client.call("added__echo", json!({})).ok();
    assert_eq!(
        client.call("kept__b", json!({})).denied_by(),
        "auto_approve"
    );
    kept.reply(&running, text("undisturbed"));
    assert_eq!(client.reply()["result"], text("undisturbed"));

    client.send(call("cut", "kept__a", json!({})));
    kept.expect("tools/call");
    save(&world, "agent.toml", "extends = 'read-only'");
    assert_has(client.reply(), "not repeated: the user changed its config");
    assert!(kept.next().is_null());
    let launches: Vec<_> = world
        .records("launch")
        .iter()
        .map(|launch| launch["server"].to_string())
        .collect();
    assert_eq!(
        launches.iter().filter(|name| name.contains("kept")).count(),
        1
    );
}

#[test]
fn running_commands_end_when_their_grants_are_narrowed_and_not_before() {
    let config = |more: &str| format!("{OPEN}{more}");
    let wide = "read_only_paths = ['../outside']\nallowed_domains = ['a.test']\n";
    for narrower in [
        "allowed_domains = ['a.test']",
        "read_only_paths = ['../outside']",
        &format!("{wide}denied_paths = ['*.db']"),
    ] {
        let world = World::with(&config("read_only_paths = ['../outside']"));
        let mut client = Client::start(&world);
        let markers = [604, 605].map(|seconds| format!("{seconds}.{}", client.child.id()));
        client
            .call(
                "shell",
                json!({"command": format!("sleep {}", markers[0]), "background": true}),
            )
            .ok();
        client.send(call(
            1,
            "shell",
            json!({"command": format!("sleep {}", markers[1])}),
        ));
        eventually(|| markers.iter().all(|marker| is_running(marker)));
        save(&world, "agent.toml", &config(wide));
        assert_has(
            client.call("job", json!({"id": 1})).text().to_lowercase(),
            "running",
        );
        assert!(markers.iter().all(|marker| is_running(marker)));
        save(&world, "agent.toml", &config(narrower));
        assert_has(client.reply(), "the user has narrowed the policy");
        eventually(|| !markers.iter().any(|marker| is_running(marker)));
    }
}

#[test]
fn a_call_that_was_allowed_before_the_policy_was_narrowed_does_not_start_after() {
    let hook = "tool_hooks = [{ hook = 'command', event = 'tool_start', command = 'bash', args = ['hook.sh'] }]\n";
    let world = World::with(&format!("{hook}{OPEN}"));
    world.write(
        "hook.sh",
        format!(
            "until [ -e {} ]; do sleep 0.02; done",
            world.path("go").display()
        ),
    );
    let mut client = Client::start(&world);
    client.send(call(
        1,
        "write_file",
        json!({"path": "made", "content": ""}),
    ));
    eventually(|| !world.records("launch").is_empty());
    save(
        &world,
        "agent.toml",
        &format!("{hook}{}", OPEN.replace("allowed_paths", "read_only_paths")),
    );
    world.write("go", "");
    assert_has(client.reply(), "the user has narrowed the policy");
    assert!(!world.path("made").exists());
}

const GRANT: &str = "[security]\nread_only_paths = ['.']\n";
const DENIAL: &str = "denied_paths = ['README.md']\n";
const OWN: &str = "../home/.config/ravenclaws/config.toml";

/// A trusted project, with the denial in `file`.
fn denying_in(file: &str) -> World {
    let world = World::new();
    world.write("base.toml", GRANT);
    world.write(
        "ravenclaws.toml",
        "extends = 'base.toml'\n[limits]\njobs = 20\n",
    );
    let limit = "[limits]\njobs = 20\n";
    world.write(
        file,
        format!("{}{GRANT}{DENIAL}", if file == OWN { "" } else { limit }),
    );
    world.ok(&["trust"]);
    world
}

fn assert_denies(client: &mut Client) {
    assert_eq!(
        client
            .call("read_file", json!({"path": "README.md"}))
            .denied_by(),
        "denied_paths"
    );
}

#[test]
fn a_config_that_is_empty_while_it_is_saved_leaves_the_old_policy_in_force() {
    for (file, blank) in [
        ("ravenclaws.toml", ""),
        ("base.toml", " \n"),
        (OWN, "# Mine.\n"),
    ] {
        let world = denying_in(file);
        let whole = world.read(file);
        let mut client = Client::start(&world);
        assert_denies(&mut client);
        save(&world, file, blank);
        assert_denies(&mut client);
        assert_has(&world.records("refused_reload")[0]["reason"], "is empty");
        world.write(file, whole.replace(DENIAL, ""));
        eventually(|| {
            !client
                .call("read_file", json!({"path": "README.md"}))
                .failed()
        });
    }
}

/// Long enough for an instance to read a file that stands still. If it is too short, a test only shows less.
const PAUSE_IN_THE_SAVE: Duration = Duration::from_millis(700);
/// An instance waits 2 s for a save, by a file's time, which may be a clock tick early.
const LONGEST_FAIR_SAVE: Duration = Duration::from_millis(1800);

/// Repeats a `trial` until it has finished its save in time, which it tells by returning true. On a machine that stalls
/// for longer, an instance is right to take the file as it is.
fn until_saved_in_time(mut trial: impl FnMut() -> bool) {
    assert!(
        (0..20).any(|_| trial()),
        "this machine stalled in every one of 20 saves"
    );
}

#[test]
fn a_config_that_is_half_written_is_not_put_in_force() {
    for stays_open in [true, false] {
        until_saved_in_time(|| {
            let world = denying_in("ravenclaws.toml");
            let start = world.read("ravenclaws.toml").replace(DENIAL, "");
            let mut client = Client::start(&world);
            assert_denies(&mut client);
            let since = Instant::now();
            let mut file = File::create(world.path("ravenclaws.toml")).unwrap();
            file.write_all(
                if stays_open {
                    format!("# New.\n{start}")
                } else {
                    start
                }
                .as_bytes(),
            )
            .unwrap();
            let held = stays_open.then_some(file);
            std::thread::sleep(PAUSE_IN_THE_SAVE);
            let open = || {
                File::options()
                    .append(true)
                    .open(world.path("ravenclaws.toml"))
                    .unwrap()
            };
            held.unwrap_or_else(open)
                .write_all(DENIAL.as_bytes())
                .unwrap();
            if since.elapsed() > LONGEST_FAIR_SAVE {
                return false;
            }
            eventually(|| !world.records("reload").is_empty());
            assert_has(&world.records("reload")[0]["policy"], "README.md");
            true
        });
    }
}

#[test]
fn an_instance_that_starts_during_a_save_waits_for_it() {
    for file in ["ravenclaws.toml", "base.toml", OWN] {
        for way in ["emptied", "half written", "renamed away", "removed"] {
            // A file that is extended and missing is an error, as at any other time.
            if file == "base.toml" && ["renamed away", "removed"].contains(&way) {
                continue;
            }
            until_saved_in_time(|| {
                let world = denying_in(file);
                let whole = world.read(file);
                let since = Instant::now();
                let mut held = None;
                match way {
                    "emptied" => drop(world.write(file, "")),
                    "half written" => {
                        let path = world.write(file, whole.replace(DENIAL, ""));
                        held = Some(File::options().append(true).open(path).unwrap());
                    }
                    "removed" => std::fs::remove_file(world.path(file)).unwrap(),
                    _ => {
                        std::fs::rename(world.path(file), world.path(&format!("{file}~"))).unwrap()
                    }
                }
                let mut client = Client::start(&world);
                client.send(call(1, "read_file", json!({"path": "README.md"})));
                std::thread::sleep(PAUSE_IN_THE_SAVE);
                world.write(file, whole);
                drop(held);
                if since.elapsed() > LONGEST_FAIR_SAVE {
                    return false;
                }
                assert_eq!(client.result().denied_by(), "denied_paths", "{file} {way}");
                true
            });
        }
    }
}
