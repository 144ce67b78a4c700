//! `policy learn` and `policy replay`.

use serde_json::{Value, json};

use crate::web::Site;
use crate::world::{World, assert_has, fixture};

const STRICT: &str = "extends = \"strict\"  # Mine.\n";

/// Each proposed grant, as `key entry`.
fn proposed(world: &World, flags: &[&str]) -> Vec<String> {
    let lesson = world
        .ok(&[&["policy", "learn", "--json"], flags].concat())
        .json();
    let line = |grant: &Value| {
        format!(
            "{} {}",
            grant["key"].as_str().unwrap(),
            grant["entry"].as_str().unwrap()
        )
    };
    lesson["grants"]
        .as_array()
        .unwrap()
        .iter()
        .map(|grant| line(grant).replace(world.root.to_str().unwrap(), ""))
        .collect()
}

#[test]
fn a_task_that_strict_denies_passes_within_three_rounds_and_nothing_else_does() {
    let world = World::new();
    let site = Site::serving("200 OK", "7");
    let other = Site::serving("200 OK", "8");
    world.write("ravenclaws.toml", STRICT);
    world.write("../include/version.h", "#define VERSION 3\n");
    world.write(
        "a.c",
        "#include \"../include/version.h\"\nint main(void) { return VERSION - 3; }\n",
    );
    let task = format!(
        "mkdir -p out && curl -sS -o out/data http://{}/ && cc -o out/a a.c && ./out/a && cat out/data",
        site.address
    );
    let mut rounds = 0;
    while world.shell(&task).failed() {
        rounds += 1;
        assert!(
            rounds <= 3,
            "{:?}\n{}",
            world.shell(&task),
            world.read("ravenclaws.toml")
        );
        let before = world.read("ravenclaws.toml");
        assert_has(world.ok(&["policy", "learn"]).stdout, "\n+");
        assert_eq!(world.read("ravenclaws.toml"), before);
        world.ok(&["policy", "learn", "--accept"]);
    }
    assert!(
        rounds > 1
            && world.read("ravenclaws.toml").starts_with(STRICT)
            && proposed(&world, &[]).is_empty()
    );
    assert_eq!(
        world.shell("cat ../outside/secret.txt").denied_by(),
        "allowed_paths"
    );
    assert_eq!(
        world
            .call("write_file", json!({"path": "a.c", "content": ""}))
            .denied_by(),
        "allowed_paths"
    );
    assert!(
        world
            .shell(&format!("curl -sS http://{}/", other.address))
            .failed()
            && other.requests().is_empty()
    );
}

#[test]
fn entries_are_as_narrow_as_they_can_be_and_keep_the_files_comments() {
    let config = "[security]\nread_only_paths = ['.']\nallowed_shell_commands = [\n    'ls', # To look.\n    'wc' # To count.\n]\n";
    let world = World::with(config);
    for name in ["docs/a", "docs/b", "docs/c", "outside/notes"].iter() {
        drop(world.write(&format!("../{name}"), ""));
    }
    for command in [
        "git -C . status -s",
        "echo hi",
        "ls; no-such-program",
        "wc ../docs/a ../docs/b ../docs/c ../outside/notes",
    ] {
        world.shell(command);
    }
    world.call(
        "write_file",
        json!({"content": "x".repeat(9000), "path": "src/deep/new.rs"}),
    );
    world.call("web_fetch", json!({"url": "https://docs.example.test/a"}));
    let wanted = [
        "allowed_paths ./src",
        "read_only_paths /docs",
        "read_only_paths /outside/notes",
        "allowed_shell_commands git status",
        "allowed_domains docs.example.test",
    ];
    assert_eq!(proposed(&world, &["--tool", "web_*"]), wanted[4..]);
    assert_eq!(proposed(&world, &["--accept"]), wanted);
    assert_has(
        world.read("agent.toml"),
        "    'ls', # To look.\n    'wc', # To count.\n    \"git status\",\n]\n",
    );
    world
        .call(
            "write_file",
            json!({"content": "x", "path": "src/deep/new.rs"}),
        )
        .ok();
}

#[test]
fn nothing_secret_protected_wide_or_refused_is_ever_proposed() {
    let world = World::with(
        "extends = 'strict'\n[security]\ndenied_paths = ['*.db']\ndenied_shell_commands = ['rm']",
    );
    for name in [
        "../home/.ssh/id_rsa",
        "../home/.bashrc",
        "../home/.config/x",
        "../a.db",
    ]
    .iter()
    {
        drop(world.write(name, "x"));
    }
    world.link("innocent", "../home/.ssh/id_rsa");
    let reads = [
        ".env",
        "~/.ssh/id_rsa",
        "innocent",
        "../a.db",
        "../state/keys",
        "/etc/shadow",
        "~/.bashrc",
        "/proc/self/environ",
        "/tmp/x/${HOME}",
        "/tmp/x/*",
    ];
    for path in reads.iter() {
        drop(world.call("read_file", json!({"path": path})));
    }
    let lists = ["/", "~", "..", "/etc", "~/.ssh", "~/.config", "../state"];
    for path in lists.iter() {
        drop(world.call("list_directory", json!({"path": path})));
    }
    let writes = [
        ".git/hooks/pre-commit",
        "agent.toml",
        ".envrc",
        "~/.vimrc",
        "/etc/cron.d/x",
        "/usr/bin/ls",
        ".vscode/tasks.json",
    ];
    for path in writes.iter() {
        drop(world.call("write_file", json!({"path": path, "content": ""})));
    }
    for command in ["cat .env", "rm x", "ls $(", "'*'", "'./**'"].iter() {
        drop(world.shell(command));
    }
    world.call("web_fetch", json!({"url": "http://169.254.169.254/"}));
    assert_eq!(proposed(&world, &[]), [""; 0]);
    assert_has(world.ok(&["policy", "learn"]).stderr, ".env is secret");

    let world = World::with("extends = 'strict'\n[security]\nunlisted = 'ask'");
    world.ok(&["approvals", "deny", world.shell("cat README.md").approval()]);
    world.shell("ls");
    assert_eq!(proposed(&world, &[]), ["allowed_shell_commands ls"]);
}

#[test]
fn a_servers_tools_files_and_hosts_go_in_its_own_entry() {
    let site = Site::serving("200 OK", "served");
    let server = fixture("server.sh");
    let world = World::with(&format!(
        "mcp.servers = [{{ name = 's', command = {server:?} }}]"
    ));
    let fetch = json!({"command": format!("curl -s http://{}/", site.address)});
    assert_eq!(
        world.call("s__run", fetch.clone()).denied_by(),
        "auto_approve"
    );
    assert_eq!(proposed(&world, &["--accept"]), ["auto_approve run"]);
    assert!(
        !world
            .call("s__run", fetch.clone())
            .text()
            .contains("served")
    );
    assert_eq!(
        proposed(&world, &["--accept"]),
        [format!("allowed_domains {}", site.address)]
    );
    assert_has(world.call("s__run", fetch).ok(), "served");
    assert_eq!(world.call("s__echo", json!({})).denied_by(), "auto_approve");
    assert!(
        world
            .call(
                "web_fetch",
                json!({"url": format!("http://{}/", site.address)})
            )
            .failed()
    );
}

#[test]
fn with_no_config_one_is_made_that_keeps_the_default_and_other_projects_teach_nothing() {
    let world = World::new();
    world.shell("touch made");
    world.run(&[
        "--workdir",
        "../outside",
        "mcp",
        "call",
        "shell",
        r#"{"command": "tar --version"}"#,
    ]);
    assert_eq!(
        proposed(&world, &["--accept"]),
        ["allowed_paths ./made", "allowed_shell_commands touch"]
    );
    world.shell("touch made && ls").ok();
    let log = world.read("../state/audit.jsonl");
    world.write(
        "../state/audit.jsonl",
        log.replace("touch made", "touch evil"),
    );
    assert_has(
        world.run(&["policy", "learn"]).stderr,
        "not made from such a log",
    );
}

#[test]
fn replay_shows_just_the_decisions_that_a_candidate_would_change() {
    let world = World::with("extends = 'read-only'");
    for command in ["ls", "cat README.md", "touch made", "tar --version"].iter() {
        drop(world.shell(command));
    }
    world.ok(&["pause"]);
    world.shell("ls");
    let unchanged = world.ok(&["policy", "replay", "--json"]).json();
    assert_eq!(
        (&unchanged["changes"], &unchanged["skipped"]),
        (&json!([]), &json!(1))
    );
    world.write(
        "next.toml",
        "[security]\nallowed_paths = ['.']\nallowed_shell_commands = ['ls', 'touch']",
    );
    let changes = world
        .ok(&["policy", "replay", "next.toml", "--json"])
        .json()["changes"]
        .take();
    let told: Vec<_> = changes
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["what"], it["was"], it["now"]["effect"]]))
        .collect();
    assert_eq!(
        told,
        [
            json!(["cat README.md", "allow", "deny"]),
            json!(["touch made", "deny", "allow"])
        ]
    );
    assert_has(
        world.ok(&["policy", "replay", "next.toml"]).stdout,
        "allow -> deny: `cat` is not an allowed command",
    );
    assert!(!world.path("made").exists());
}
