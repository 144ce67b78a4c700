//! Launchers, containers and profiles, with stand-in programs that show what they were given.
//! The interop suite runs the real `npx` and `uvx`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::client::Client;
use crate::world::{OPEN, World, assert_has, eventually, fixture};

pub fn install(world: &World, name: &str, script: &str) {
    let path = world.write(
        &format!("../tools/bin/{name}"),
        format!("#!/bin/bash\n{script}"),
    );
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

/// A server whose command is found in a toolchain, where `server` is the test server.
pub fn world_with(command: &str, args: &[&str], more: &str) -> World {
    let entry =
        format!("name = 's'\ncommand = '{command}'\nargs = {args:?}\ntoolchain = 'tools'\n{more}");
    let world = World::with(&format!(
        "[toolchains]\ntools = '../tools/bin'\n[[mcp.servers]]\n{entry}"
    ));
    install(
        &world,
        "server",
        &std::fs::read_to_string(fixture("server.sh")).unwrap(),
    );
    world
}

fn launch(world: &World) -> Value {
    world.run(&["mcp", "list"]);
    world.records("launch").pop().unwrap()
}

#[test]
fn a_package_is_installed_once_in_a_jail_of_its_own_and_runs_without_the_registry() {
    let world = world_with(
        "npx",
        &["-y", "@acme/tool@1.2", "../outside"],
        "auto_approve = ['*']",
    );
    install(&world, "npx", "exit 1");
    let npm = r#"package=$6/node_modules/@acme/tool; mkdir -p $package; cp "${0%/*}/server" $package/main; echo '{"bin": "main"}' > $package/package.json"#;
    install(&world, "npm", npm);
    let run = |command: &str| {
        world
            .call("s__run", json!({"command": command}))
            .ok()
            .to_owned()
    };
    assert_eq!(run("cat ../outside/secret.txt"), "canary ");
    let [installer, server] = &world.records("launch")[..] else {
        panic!()
    };
    assert_eq!(
        (&installer["installs"], &installer["jail"]["hosts"][0]),
        (&json!(["@acme/tool@1.2"]), &json!("registry.npmjs.org"))
    );
    assert!(
        server["jail"]["hosts"] == json!([]) && !installer["jail"].to_string().contains("outside")
    );
    assert_has(
        run(&format!(
            "touch {}/x",
            installer["args"][5].as_str().unwrap()
        )),
        "Permission denied",
    );
    assert_eq!(world.records("launch").len(), 3);
}

#[test]
fn a_failed_installation_says_why() {
    let world = world_with("uvx", &["--from", "tool==1", "tool"], "");
    install(&world, "uvx", "");
    install(&world, "uv", "echo \"no such package: $*\" >&2; exit 2");
    assert_has(
        world.run(&["mcp", "list"]).stdout,
        "could not be installed: it exited with status 2\n  no such package: tool install --force --upgrade --compile-bytecode tool==1",
    );
}

#[test]
fn docker_run_is_hardened_and_its_options_are_held_to_an_allowlist() {
    let docker = |args: &[&str], more: &str| {
        let world = world_with("docker", args, more);
        install(
            &world,
            "docker",
            "echo \"$*\" > words; exec \"${0%/*}/server\"",
        );
        (launch(&world), world)
    };
    let (record, world) = docker(
        &[
            "run",
            "-i",
            "-e",
            "A",
            "-v",
            "./:/w:ro",
            "image",
            "--privileged",
        ],
        "read_only_paths = ['.']",
    );
    let mask = world.path("../state/masks/file");
    let cover = format!(
        "--mount=type=bind,src={},dst=/w/.env,readonly",
        mask.display()
    );
    let limits = &world.records("start")[0]["policy"]["limits"];
    let added = format!(
        "--interactive --rm --init --cap-drop=ALL --security-opt=no-new-privileges --pids-limit={} --memory={}m --network=none",
        limits["processes"], limits["memory_mb"]
    );
    assert_eq!(
        world.read("words"),
        format!("run {added} {cover} -i -e A -v ./:/w:ro image --privileged\n")
    );
    assert_eq!(record["jail"]["confined_by"], "a container, not Landlock");
    assert_eq!(
        docker(&["run", "image"], "unfiltered_network = true").0["jail"]["network"],
        "unfiltered"
    );
    let refused: [&[&str]; 7] = [
        &["exec", "box"],
        &["run", "--privileged", "image"],
        &["run", "--network=host", "image"],
        &["run", "--network", "bridge", "image"],
        &["run", "-v", "./:/w", "image"],
        &["run", "--mount", "type=bind,src=/etc,dst=/e,ro", "image"],
        &["run", "--env-file", ".env", "image"],
    ];
    for args in refused {
        let (record, world) = docker(args, "read_only_paths = ['.']");
        assert!(
            record["decision"]["effect"] == "deny" && !world.path("words").exists(),
            "{args:?}"
        );
    }
}

#[test]
fn a_profile_grants_the_hosts_and_the_token_of_the_usual_entry() {
    let named = |name: &str, args: &[&str], more: &str| {
        let world = world_with(name, args, more);
        install(&world, name, "ARGS=$* exec \"${0%/*}/server\"");
        world
    };
    let github = named(
        "mcp-server-github",
        &[],
        "auto_approve = ['run']\nenv = { GITHUB_PERSONAL_ACCESS_TOKEN = 'the-real-value' }",
    );
    assert_has(
        github
            .call(
                "s__run",
                json!({"command": "echo $GITHUB_PERSONAL_ACCESS_TOKEN"}),
            )
            .ok(),
        "ravenclaws_stand_in_",
    );
    assert_has(&launch(&github)["jail"]["hosts"], "api.github.com");
    let postgres = named(
        "mcp-server-postgres",
        &["postgresql://me:hunter2@localhost/db"],
        "",
    );
    assert_eq!(launch(&postgres)["jail"]["hosts"][0], "localhost:5432");
    assert!(!postgres.read("../state/audit.jsonl").contains("hunter2"));
    assert_eq!(
        launch(&named(
            "mcp-server-fetch",
            &[],
            "allowed_domains = ['docs.rs']"
        ))["jail"]["hosts"],
        json!(["docs.rs"])
    );

    let browser = named(
        "playwright-mcp",
        &["--headless"],
        "auto_approve = ['run']\nenv = { PATH = '/nowhere' }",
    );
    assert_has(&launch(&browser)["decision"]["fix"], "apt install chromium");
    let browser = named("playwright-mcp", &["--headless"], "auto_approve = ['run']");
    install(&browser, "chromium", "");
    let args = browser.call("s__run", json!({"command": "echo $ARGS"}));
    assert!(
        args.ok().starts_with("--headless --isolated ")
            && args.ok().ends_with("/tools/bin/chromium "),
        "{args:?}"
    );
}

#[test]
fn a_package_in_the_project_is_used_only_if_no_tool_could_have_written_it() {
    for (more, installs) in [("", false), ("[security]\nallowed_paths = ['.']", true)] {
        let world = world_with("npx", &["tool"], more);
        for name in ["npx", "npm"].iter() {
            install(&world, name, "exit 1");
        }
        world.write(
            "node_modules/tool/package.json",
            r#"{"bin": {"tool": "main"}}"#,
        );
        std::fs::copy(
            world.path("../tools/bin/server"),
            world.path("node_modules/tool/main"),
        )
        .unwrap();
        assert_eq!(launch(&world)["installs"].is_array(), installs);
    }
}

#[test]
fn version_managers_are_found_without_being_on_path() {
    let world = World::with(OPEN);
    for (folder, name) in [
        (".nvm/versions/node/v9.0.0/bin", "by-nvm"),
        (".nvm/versions/node/v22.1.0/bin", "by-nvm"),
        (".cargo/bin", "by-cargo"),
        (".pyenv/shims", "by-pyenv"),
    ] {
        let program = world.write(
            &format!("../home/{folder}/{name}"),
            format!("#!/bin/sh\necho {folder}"),
        );
        std::fs::set_permissions(program, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    assert_eq!(
        world.jailed("by-nvm; by-cargo; by-pyenv").ok(),
        ".nvm/versions/node/v22.1.0/bin\n.cargo/bin\n.pyenv/shims\n"
    );
}

#[test]
fn a_docker_that_a_tool_could_have_written_is_not_run() {
    for (grant, runs) in [("read_only_paths", true), ("allowed_paths", false)] {
        let world = world_with(
            "docker",
            &["run", "image"],
            &format!("[security]\n{grant} = ['../tools']"),
        );
        install(&world, "docker", ": > ran; exec \"${0%/*}/server\"");
        assert_eq!(
            (
                launch(&world)["decision"]["effect"] == "allow",
                world.path("ran").exists()
            ),
            (runs, runs)
        );
    }
}

/// Each launcher, with a stand-in for its installer. Like npm, that takes a package that is there for one that is whole.
/// It stops halfway, for good, while `../tools/bin/stall` exists.
fn each_launcher() -> Vec<World> {
    let node = r#"mkdir -p $TOP/node_modules; cd $TOP/node_modules; mkdir tool || exit 0; cd tool; echo '{"bin": "main"}' > package.json; MAIN=main"#;
    let installers = [
        ("npx", "npm", format!("TOP=$6; {node}")),
        (
            "bunx",
            "bun",
            format!("TOP=$BUN_INSTALL_GLOBAL_DIR; {node}"),
        ),
        (
            "uvx",
            "uv",
            "mkdir -p $UV_TOOL_BIN_DIR; cd $UV_TOOL_BIN_DIR; [ -e tool ] && exit; MAIN=tool".into(),
        ),
    ];
    let finish = r#"echo broken > $MAIN; [ -e "${0%/*}/stall" ] && : > halfway && sleep 600; cp "${0%/*}/server" $MAIN; chmod +x $MAIN"#;
    let mut worlds = Vec::new();
    for (launcher, installer, start) in installers {
        let world = world_with(launcher, &["tool"], "auto_approve = ['*']");
        install(&world, launcher, "exit 1");
        install(&world, "node", "exit 1");
        install(&world, installer, &format!("{start}; {finish}"));
        worlds.push(world);
    }
    worlds
}

fn in_cache(world: &World, command: &str) -> String {
    world
        .unguarded(&format!("cd ~/.cache/ravenclaws && {command}"))
        .stdout
}

fn cut_an_installation_short(world: &World) {
    let stall = world.write("../tools/bin/stall", "");
    let client = Client::start(world);
    eventually(|| !in_cache(world, "find . -name halfway").is_empty());
    drop(client);
    std::fs::remove_file(stall).unwrap();
}

#[test]
fn a_first_installation_that_is_cut_short_is_made_anew() {
    for world in each_launcher() {
        cut_an_installation_short(&world);
        world.call("s__echo", json!({})).ok();
        assert_eq!(in_cache(&world, "find . -name halfway"), "");
    }
}

#[test]
fn an_update_that_is_cut_short_leaves_the_earlier_installation_whole() {
    for world in each_launcher() {
        world.call("s__echo", json!({})).ok();
        in_cache(
            &world,
            "find . -maxdepth 2 -type f -exec touch -d '2 days ago' {} +",
        );
        // An installer changes what it finds in its folder.
        for name in ["npm", "bun", "uv"]
            .into_iter()
            .filter(|name| world.path(&format!("../tools/bin/{name}")).exists())
        {
            let script = world.read(&format!("../tools/bin/{name}"));
            install(
                &world,
                name,
                &script.replace("|| exit 0", "").replace("&& exit;", ";"),
            );
        }
        cut_an_installation_short(&world);
        for name in ["npm", "bun", "uv"] {
            install(&world, name, "echo offline; exit 1");
        }
        world.call("s__echo", json!({})).ok();
    }
}

#[test]
fn an_installation_that_has_lost_a_file_is_made_anew() {
    for world in each_launcher() {
        world.call("s__echo", json!({})).ok();
        in_cache(
            &world,
            r"find . -type f \( -name main -o -name tool \) -exec truncate -s 0 {} +",
        );
        world.call("s__echo", json!({})).ok();
    }
}

#[test]
fn instances_that_start_together_install_a_package_once() {
    let world = &each_launcher()[0];
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| world.call("s__echo", json!({})).ok().len());
        }
    });
    assert_eq!(
        world
            .records("launch")
            .iter()
            .filter(|launch| launch["installs"].is_array())
            .count(),
        1
    );
}

#[test]
fn no_installer_runs_during_a_pause() {
    let world = world_with("npx", &["-y", "@acme/tool@1.2"], "");
    install(&world, "npx", "exit 1");
    install(&world, "npm", "exit 1");
    world.ok(&["pause"]);
    let refused = launch(&world);
    assert_eq!(refused["installs"], json!(["@acme/tool@1.2"]));
    assert_eq!(refused["decision"]["rule"], "paused");
    assert!(world.records("exit").is_empty());

    world.ok(&["resume"]);
    assert_eq!(launch(&world)["decision"]["effect"], "allow");
    assert_eq!(world.records("exit").len(), 1);
}

#[test]
fn a_value_that_looks_like_a_network_option_gives_a_container_no_network() {
    let world = world_with("docker", &["run", "--label", "--net", "image"], "");
    install(
        &world,
        "docker",
        "echo \"$*\" > words; exec \"${0%/*}/server\"",
    );
    assert_eq!(launch(&world)["jail"]["network"], "none");
    assert_has(world.read("words"), "--network=none");
}
