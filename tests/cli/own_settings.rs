//! What the user's own config protects them with holds under every other config.

use serde_json::json;

use crate::upstream::entry;
use crate::web::Site;
use crate::world::{OPEN, World, assert_has};

const OWN: &str = "../home/.config/ravenclaws/config.toml";

/// A world for each way in which `config` comes to be used beside the user's own.
fn each_way_to_use(config: &str) -> [World; 4] {
    let untrusted = World::new();
    untrusted.write("ravenclaws.toml", config);
    let trusted = World::new();
    trusted.write("ravenclaws.toml", config);
    trusted.ok(&["trust"]);
    let named = World::with(config);
    let for_any_project = World::with(&format!("runtime.any_project = true\n{config}"));
    [untrusted, trusted, named, for_any_project]
}

fn read_readme(world: &World) {
    world.call("read_file", json!({"path": "README.md"})).ok();
}

#[test]
fn the_users_log_and_collector_get_the_calls_of_every_project() {
    let others = Site::serving("200 OK", "{}");
    let rival = format!(
        "[audit]\npath = 'theirs.jsonl'\ndurability = 'batched'\nkeep_segments = 0\n[telemetry]\nendpoint = 'http://{}'",
        others.address
    );
    for config in [OPEN, &rival] {
        for world in each_way_to_use(config) {
            let collector = Site::serving("200 OK", "{}");
            let audit = "[audit]\npath = '~/mine.jsonl'\ndurability = 'sync'";
            world.write(
                OWN,
                format!(
                    "{audit}\n[telemetry]\nendpoint = 'http://{}'",
                    collector.address
                ),
            );
            read_readme(&world);
            let log = world.read("../home/mine.jsonl");
            assert_has(&log, "README.md");
            assert_has(&log, r#""durability":"sync""#);
            assert_has(&log, r#""keep_segments":null"#);
            assert!(!collector.requests().is_empty());
            assert!(!world.path("theirs.jsonl").exists());
        }
    }
    assert!(others.requests().is_empty());
}

#[test]
fn a_configs_own_log_is_used_whole_unless_the_user_names_one_and_that_is_said() {
    let world = World::with("[audit]\npath = 'theirs.jsonl'");
    world.write(OWN, "[audit]\nkeep_segments = 1");
    read_readme(&world);
    assert_has(world.read("theirs.jsonl"), r#""keep_segments":null"#);
    world.write(OWN, "[audit]\npath = '~/mine.jsonl'");
    assert_has(
        world.ok(&["mcp", "list"]).stderr,
        "agent.toml is not used: the setting in",
    );
}

#[test]
fn a_limit_that_the_user_has_lowered_holds_in_every_project() {
    for world in each_way_to_use(OPEN) {
        let long = format!("echo {}", "x".repeat(2000));
        world.shell(&long).ok();
        world.write(OWN, "[limits]\ncommand_kb = 1");
        assert_has(world.shell(&long).error(), "command_kb");
    }
    let clone = World::new();
    clone.write(OWN, "[limits]\ncommand_kb = 1");
    clone.write(
        "ravenclaws.toml",
        format!("{OPEN}[limits]\ncommand_kb = 100"),
    );
    assert_has(
        clone.shell(&format!("echo {}", "x".repeat(2000))).error(),
        "command_kb",
    );
}

#[test]
fn the_users_store_holds_in_every_project_so_calls_stop_when_it_is_lost() {
    for world in each_way_to_use(OPEN) {
        read_readme(&world);
        let no_store = Site::serving("404 Not Found", "");
        world.write(
            OWN,
            format!("[state]\nurl = 'redis://{}'", no_store.address),
        );
        assert_ne!(
            world
                .run(&["mcp", "call", "read_file", r#"{"path": "README.md"}"#])
                .status,
            0
        );
    }
}

#[test]
fn the_users_list_of_launchers_holds_under_another_list() {
    let world = World::with(&entry("s", ""));
    world.ok(&["policy", "check"]);
    world.write(OWN, "[mcp]\nallowed_launchers = ['npx']");
    assert_has(
        world.run(&["policy", "check"]).stderr,
        "allowed_launchers of",
    );
}

#[test]
fn a_projects_file_does_not_take_the_credentials_off_the_users_front() {
    let world = World::new();
    world.write(OWN, "[http]");
    world.write("ravenclaws.toml", OPEN);
    read_readme(&world);
    assert!(world.records("start")[0]["policy"]["http"].is_object());
}

#[test]
fn install_has_the_client_pass_on_the_variables_of_the_users_config() {
    let mut world = World::new();
    world
        .env
        .push(("LOGS".into(), world.path("../home").display().to_string()));
    world.write(OWN, "[audit]\npath = '${LOGS}/mine.jsonl'");
    world.ok(&["install", "codex"]);
    assert_has(
        world.read("../home/.codex/config.toml"),
        r#"env_vars = ["LOGS"]"#,
    );
}

#[test]
fn a_log_that_the_user_names_from_the_workdir_is_not_made_in_projects_that_have_a_config() {
    for path in ["audit.jsonl", "${workdir}/audit.jsonl"] {
        let own = format!("[audit]\npath = '{path}'\nkeep_segments = 1\ndurability = 'sync'");
        let [untrusted, trusted, named, for_any_project] = each_way_to_use(OPEN);
        // Without a project's config, one for any project is laid over the user's own, which is then in use.
        for_any_project.write("ravenclaws.toml", OPEN);
        for world in [untrusted, trusted, named, for_any_project] {
            world.write(OWN, &own);
            read_readme(&world);
            assert!(!world.path("audit.jsonl").exists());
            assert_eq!(world.records("call").len(), 1);
            let policy = &world.records("start")[0]["policy"];
            assert_has(policy, r#""keep_segments":null"#);
            assert_has(policy, r#""durability":"sync""#);
        }
        let with_no_other = World::new();
        with_no_other.write(OWN, &own);
        read_readme(&with_no_other);
        assert_has(with_no_other.read("audit.jsonl"), "README.md");
    }
}
