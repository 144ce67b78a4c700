//! What `docker run` is given, seen by a stand-in for it. The interop suite runs a real engine.

use std::fs;

use serde_json::{Value, json};

use crate::client::Client;
use crate::install::json_in;
use crate::launchers::{install, world_with};
use crate::world::{World, assert_has};

const TOKEN: &str = "hush-0123456789";
const GITHUB: [&str; 6] = [
    "run",
    "-i",
    "--rm",
    "-e",
    "GITHUB_PERSONAL_ACCESS_TOKEN",
    "ghcr.io/github/github-mcp-server",
];
const MOUNT: [&str; 4] = ["run", "-v", "./:/w", "image"];
const CLAUDE: &str = "../home/.claude.json";
const OURS: &str = "../home/.config/ravenclaws/claude-code.toml";

/// Installs a `docker` that saves its arguments and its environment, and runs the test server.
fn install_docker(world: &World) {
    let script = r#"{ printf '%s\n' "$@"; env; } > "${0%/*}/given"; exec "${0%/*}/server""#;
    install(world, "docker", script);
}

fn container(args: &[&str], more: &str) -> World {
    let mut world = world_with("docker", args, more);
    world.env.push(("MY_TOKEN".into(), TOKEN.into()));
    // A path that is spelt through the project counts as writable.
    let tools = world.path("../tools").display().to_string();
    world.write(
        "agent.toml",
        world.read("agent.toml").replace("../tools", &tools),
    );
    install_docker(&world);
    world
}

fn launch(world: &World) -> Value {
    world.run(&["mcp", "list"]);
    world.records("launch").pop().unwrap()
}

fn given(world: &World) -> String {
    fs::read_to_string(world.path("../tools/bin/given")).unwrap_or_default()
}

/// The mounts that were added, each as its target and `masked`, `ro` or `rw`.
fn covers(world: &World) -> Vec<String> {
    let mut covers = Vec::new();
    for line in given(world).lines() {
        let Some((source, target)) = line.split_once(",dst=/w/") else {
            continue;
        };
        covers.push(match target.strip_suffix(",readonly") {
            Some(target) if source.contains("/state/masks/") => format!("{target} masked"),
            Some(target) => format!("{target} ro"),
            None => format!("{target} rw"),
        });
    }
    covers.sort();
    covers
}

#[test]
fn a_secret_reaches_a_container_only_if_its_entry_says_so() {
    let literal = format!("API_KEY={TOKEN}");
    let url = format!("postgresql://me:{TOKEN}@db/app");
    let cases: [(&[&str], &str, &str); 9] = [
        (
            &["-e", "A", "image"],
            "secrets.A = { from = 'env:MY_TOKEN', hosts = ['a.test'] }",
            "A",
        ),
        (
            &GITHUB[3..],
            "env.GITHUB_PERSONAL_ACCESS_TOKEN = '${MY_TOKEN}'",
            GITHUB[4],
        ),
        (
            &["-e", "MY_TOKEN", "image"],
            "allowed_env = ['MY_*']",
            "MY_TOKEN",
        ),
        (
            &["--env=PLAIN", "image"],
            "env.PLAIN = '${MY_TOKEN}'",
            "PLAIN",
        ),
        (&["-e", &literal, "image"], "", "API_KEY"),
        (&["-e", "A_URL=${MY_TOKEN}", "image"], "", "A_URL"),
        (
            &["image"],
            "env.https_proxy = 'http://me:${MY_TOKEN}@proxy'",
            "https_proxy",
        ),
        (&["image", &url], "", "argument 1 after the image"),
        (
            &["image", "--api-key", TOKEN],
            "",
            "argument 2 after the image",
        ),
    ];
    for (args, more, name) in cases {
        let args = [&["run"], args].concat();
        let entry = format!("unfiltered_network = true\n{more}");
        let world = container(&args, &entry);
        let listing = world.run(&["mcp", "list"]).stdout;
        assert_has(&listing, &format!("the real value of {name}"));
        assert_has(
            &listing,
            "add `real_secrets = true` to the `s` server's entry",
        );
        assert!(!listing.contains(TOKEN));
        assert_eq!(given(&world), "");

        let world = container(&args, &format!("real_secrets = true\n{entry}"));
        assert_eq!(launch(&world)["jail"]["real_secrets"], json!([name]));
        assert_has(given(&world), TOKEN);
    }
}

#[test]
fn settings_and_variables_that_are_not_passed_on_need_no_consent() {
    let world = container(
        &[
            "run",
            "-e",
            "AUTH_MODE",
            "-e",
            "MAX_TOKENS=4096",
            "-e",
            "KEY_FILE=/keys/server",
            "image",
        ],
        "env = { AUTH_MODE = 'service-account', REGISTRY_TOKEN = '${MY_TOKEN}' }",
    );
    assert_eq!(launch(&world)["jail"]["real_secrets"], json!([]));
}

#[test]
fn a_pattern_of_variables_is_refused() {
    let world = container(&["run", "-e", "MY_*", "image"], "allowed_env = ['MY_*']");
    assert_has(&launch(&world)["decision"], "could pass on any variable");
}

#[test]
fn githubs_usual_entry_says_which_lines_it_needs() {
    let entry = "env.GITHUB_PERSONAL_ACCESS_TOKEN = '${MY_TOKEN}'";
    let world = container(&GITHUB, entry);
    assert_has(
        world.run(&["mcp", "list"]).stdout,
        "add `real_secrets = true` and `unfiltered_network = true` to the `s` server's entry",
    );
    assert_eq!(given(&world), "");
}

#[test]
fn a_container_has_a_network_only_if_its_entry_says_so() {
    let hosts = "allowed_domains = ['docs.rs']";
    let cases: [(&[&str], &str, Value); 6] = [
        (&["run", "image"], "", json!("none")),
        (&["run", "image"], hosts, Value::Null),
        (&["run", "--network=none", "image"], hosts, json!("none")),
        (
            &["run", "--net", "bridge", "--net", "none", "image"],
            "",
            Value::Null,
        ),
        (
            &["run", "image"],
            "unfiltered_network = true",
            json!("unfiltered"),
        ),
        (
            &["run", "--network=bridge", "image"],
            "unfiltered_network = true",
            json!("unfiltered"),
        ),
    ];
    for (args, more, network) in cases {
        let world = container(args, more);
        let record = launch(&world);
        assert_eq!(record["jail"]["network"], network, "{args:?}");
        assert_eq!(given(&world).contains("--network=none"), network == "none");
        if network.is_null() {
            assert_has(&record["decision"]["fix"], "`unfiltered_network = true`");
        }
    }
}

#[test]
fn a_container_that_fails_without_a_network_says_how_to_allow_one() {
    let world = container(&["run", "image"], "auto_approve = ['*']");
    let fix = "add `unfiltered_network = true` to the `s` server's entry";
    assert_has(world.call("s__die", json!({})).0, fix);
    assert!(!world.call("s__echo", json!({})).0.to_string().contains(fix));
}

#[test]
fn the_keys_of_a_found_config_wait_for_trust() {
    let mut world = container(&["run", "image"], "");
    let config = world.read("agent.toml");
    world.flags.clear();
    world.write("ravenclaws.toml", &config);
    world.ok(&["trust"]);
    assert_eq!(launch(&world)["jail"]["network"], "none");

    world.write("ravenclaws.toml", config + "unfiltered_network = true\n");
    assert_has(world.run(&["mcp", "list"]).stderr, "is not trusted");
    assert_eq!(world.records("launch").len(), 1);
    world.ok(&["trust"]);
    assert_eq!(launch(&world)["jail"]["network"], "unfiltered");
}

#[test]
fn guarded_files_in_a_mount_are_masked_or_read_only() {
    let world = container(
        &MOUNT,
        "allowed_paths = ['.']\n[security]\ndenied_paths = ['**/*.db']",
    );
    for name in [
        ".git/hooks/pre-commit",
        ".vscode/tasks.json",
        ".vscode/.env",
        ".aws/credentials",
        "api/deep/.env.local",
        "api/.env.example",
        "node_modules/p/.env",
        "node_modules/q/a.db",
        "src/main.rs",
    ] {
        world.write(name, "x");
    }
    world.link("src/link.key", "../../outside/secret.txt");
    let record = launch(&world);
    assert_eq!(
        covers(&world),
        [
            ".aws masked",
            ".env masked",
            ".git ro",
            ".vscode ro",
            ".vscode/.env masked",
            "agent.toml ro",
            "api rw",
            "api/deep rw",
            "api/deep/.env.local masked",
            "node_modules rw",
            "node_modules/q rw",
            "node_modules/q/a.db masked",
        ]
    );
    assert_eq!(record["jail"]["masked"][1], json!(world.path(".env")));
}

#[test]
fn a_path_that_the_entry_names_has_no_cover() {
    let world = container(
        &MOUNT,
        "allowed_paths = ['.', '.git']\nread_only_paths = ['.env']",
    );
    world.write(".git/config", "");
    world.write(".git/hooks/pre-commit", "");
    launch(&world);
    assert_eq!(
        covers(&world),
        [
            ".env ro",
            ".git rw",
            ".git/config ro",
            ".git/hooks ro",
            "agent.toml ro"
        ]
    );
}

#[test]
fn a_settings_file_is_masked_only_if_it_holds_a_credential() {
    let world = container(&MOUNT, "allowed_paths = ['.']");
    world.write(".npmrc", format!("//registry.test/:_authToken={TOKEN}\n"));
    world.write("web/.npmrc", "save-exact=true\n");
    world.write(
        ".git/config",
        format!("[remote \"a\"]\nurl = https://me:{TOKEN}@a.test/r\n"),
    );
    launch(&world);
    assert_eq!(
        covers(&world),
        [
            ".env masked",
            ".git ro",
            ".git/config masked",
            ".npmrc masked",
            "agent.toml ro"
        ]
    );
}

#[test]
fn a_name_cannot_add_to_the_options_of_a_mount() {
    let world = container(
        &["run", "-v", "./:/w:ro", "image"],
        "read_only_paths = ['.']",
    );
    world.write("a,src=b.key", "x");
    launch(&world);
    assert_has(given(&world), "/masks/file:/w/a,src=b.key:ro\n");
    world.write("a,b:c.key", "x");
    assert_has(&launch(&world)["decision"], "no mount can spell its name");
}

#[test]
fn a_mount_with_too_many_guarded_files_is_refused() {
    let world = container(&MOUNT, "allowed_paths = ['.']");
    for number in 0..1000 {
        world.write(&format!("keys/{number}.key"), "x");
    }
    assert_has(&launch(&world)["decision"], "more than 1000 guarded files");
}

#[test]
fn a_container_starts_again_before_a_call_if_a_guarded_file_has_no_cover() {
    let world = container(&MOUNT, "allowed_paths = ['.']\nauto_approve = ['*']");
    let mut client = Client::start(&world);
    let mut starts_after_call = || {
        client.call("s__echo", json!({})).ok();
        world.records("launch").len()
    };
    assert_eq!(starts_after_call(), 1);
    world.write("new/notes.txt", "x");
    assert_eq!(starts_after_call(), 1);
    world.write("new/.env", "A=b");
    assert_eq!(starts_after_call(), 2);
    assert!(covers(&world).contains(&"new/.env masked".into()));
    // Editors save like this.
    fs::rename(world.write("draft", "A=c"), world.path(".env")).unwrap();
    assert_eq!(starts_after_call(), 3);
}

#[test]
fn a_container_whose_folders_move_while_it_starts_is_started_again() {
    let world = container(&MOUNT, "allowed_paths = ['.']");
    world.write("api/.env", "A=b");
    let swap_once =
        r#"[ -e swapped ] || { : > swapped; mv api b; mv b api; }; exec "${0%/*}/server""#;
    install(&world, "docker", swap_once);
    let mut client = Client::start(&world);
    crate::world::eventually(|| client.tool_names().contains(&"s__echo".to_owned()));
    assert_has(
        &world.records("exit")[0],
        "may have been moved while its container started",
    );
}

/// A client whose one server is a container with these arguments.
fn client_with(args: &[&str]) -> World {
    let mut world = container(&[], "");
    world.flags.clear();
    let entry = json!({
        "command": world.path("../tools/bin/docker"),
        "args": args,
        "env": {"GITHUB_PERSONAL_ACCESS_TOKEN": TOKEN},
    });
    world.write(CLAUDE, json!({"mcpServers": {"s": entry}}).to_string());
    world
}

#[test]
fn without_a_terminal_install_leaves_a_container_that_needs_consent_in_its_client() {
    let cases: [(&[&str], &str); 3] = [
        (
            &GITHUB,
            "`real_secrets = true` and `unfiltered_network = true`",
        ),
        (
            &["run", "-v", "/srv/notes:/w:ro", "image"],
            "\"/srv/notes\" in `read_only_paths`",
        ),
        (
            &["run", "--privileged", "image"],
            "is not an allowed option",
        ),
    ];
    for (args, note) in cases {
        let world = client_with(args);
        let before = json_in(&world, CLAUDE);
        let notes = world.ok(&["install", "claude-code"]).stderr;
        assert_has(&notes, "the `s` server stays in Claude Code");
        assert_has(&notes, note);
        assert_eq!(
            json_in(&world, CLAUDE)["mcpServers"]["s"],
            before["mcpServers"]["s"]
        );
        assert_eq!(given(&world), "");
    }
}

#[test]
fn install_moves_a_container_with_the_flag_that_its_note_names() {
    let world = client_with(&GITHUB);
    assert_has(
        world.ok(&["install", "claude-code"]).stderr,
        "add --allow-containers",
    );
    world.ok(&["install", "claude-code", "--allow-containers"]);
    assert!(json_in(&world, CLAUDE)["mcpServers"]["s"].is_null());
    assert_eq!(
        json_in(&world, OURS)["mcp"]["servers"][0]["real_secrets"],
        true
    );
    assert_has(given(&world), TOKEN);
}

#[test]
fn import_grants_a_container_nothing_and_says_what_to_add() {
    let world = client_with(&GITHUB);
    let imported = world.ok(&["import", "claude-code"]);
    assert_has(
        imported.stderr,
        "put `real_secrets = true` and `unfiltered_network = true` in its entry",
    );
    assert!(!world.read("ravenclaws.toml").contains("real_secrets"));
}
