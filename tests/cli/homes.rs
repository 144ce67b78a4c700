//! A server's home folder lasts, and the folders that do not are made again when they are deleted.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::client::Client;
use crate::launchers::{install, world_with};
use crate::upstream::entry;
use crate::world::{OPEN, World, assert_has, eventually, fixture};

const APPROVED: &str = "auto_approve = ['*']\n";

fn run_in(world: &World, server: &str, command: &str) -> String {
    world
        .call(&format!("{server}__run"), json!({"command": command}))
        .ok()
        .trim()
        .to_owned()
}

fn run(world: &World, command: &str) -> String {
    run_in(world, "s", command)
}

#[test]
fn a_servers_notes_outlast_a_restart_an_edit_of_its_entry_and_the_cache() {
    let append =
        "mkdir -p ~/.notes-mcp; echo note >> ~/.notes-mcp/notes.txt; cat ~/.notes-mcp/notes.txt";
    let world = World::with(&entry("s", APPROVED));
    assert_eq!(run(&world, append), "note");
    assert_eq!(run(&world, append), "note note");
    world.write(
        "agent.toml",
        entry(
            "s",
            &format!("{APPROVED}args = ['-v']\nread_only_paths = ['.']"),
        ),
    );
    std::fs::remove_dir_all(world.path("../home/.cache")).unwrap();
    assert_eq!(run(&world, append), "note note note");
    assert!(!world.path("../home/.notes-mcp").exists());
}

#[test]
fn a_home_is_apart_for_each_server_and_project_and_no_other_jail_reaches_it() {
    let wide = format!("{APPROVED}allowed_paths = ['..']");
    let config = format!(
        "{}{}{}",
        OPEN.replace("'.'", "'..'"),
        entry("s", APPROVED),
        entry("other", &wide)
    );
    let mut world = World::with(&config);
    let note = run(&world, "echo mine > ~/note; echo ~/note");
    assert_eq!(world.unguarded(&format!("cat {note}")).stdout, "mine\n");
    assert!(!run_in(&world, "other", &format!("cat ~/note {note}")).contains("mine"));
    assert!(!world.jailed(&format!("cat {note}")).text().contains("mine"));
    world.flags = vec![
        "--config".into(),
        world
            .write("../outside/agent.toml", &config)
            .display()
            .to_string(),
    ];
    assert_has(run(&world, "cat ~/note"), "No such file");
}

#[test]
fn servers_on_the_command_line_that_get_one_name_have_a_home_each() {
    let mut world = World::new();
    let mut note_of = |folder: &str| {
        let script = world.write(
            &format!("../{folder}/main.sh"),
            std::fs::read(fixture("server.sh")).unwrap(),
        );
        world.flags = vec![
            "--mcp-client".into(),
            format!("s=bash {}", script.display()),
        ];
        run(&world, &format!("echo {folder} >> ~/note; cat ~/note"))
    };
    assert_eq!(
        [note_of("a"), note_of("b"), note_of("a")],
        ["a", "b", "a a"]
    );
}

#[test]
fn a_hooks_home_lasts_too() {
    let hook = "tool_hooks = [{ hook = 'command', event = 'tool_start', command = 'bash', args = ['hook.sh'] }]\n";
    let world = World::with(&format!("{hook}{OPEN}"));
    world.write("hook.sh", "mkdir ~/used");
    world.shell("true").ok();
    world.shell("true").error();
}

#[test]
fn settings_are_renewed_in_a_lasting_home_and_never_through_a_link_that_the_server_left() {
    let world = World::with(&entry("s", APPROVED));
    let outside = world.path("../outside");
    world.write("../home/.npmrc", "registry=https://one.example.test/\n");
    world.write(
        "../home/.config/pip/pip.conf",
        "[global]\nindex-url = https://one.example.test/\n",
    );
    let plant = format!(
        "rm -r ~/.npmrc ~/.config; ln -s {0}/secret.txt ~/.npmrc; ln -s {0} ~/.config",
        outside.display()
    );
    assert_eq!(run(&world, &format!("{plant}; echo kept > ~/note")), "");
    world.write("../home/.npmrc", "registry=https://two.example.test/\n");
    let seen = run(&world, "cat ~/note ~/.npmrc ~/.config/pip/pip.conf");
    assert!(
        ["kept", "two.example", "one.example"]
            .iter()
            .all(|part| seen.contains(part)),
        "{seen}"
    );
    assert_eq!(world.read("../outside/secret.txt"), "canary\n");
    assert_eq!(outside.read_dir().unwrap().count(), 1);
    std::fs::remove_file(world.path("../home/.npmrc")).unwrap();
    assert_has(run(&world, "cat ~/.npmrc"), "No such file");
}

#[test]
fn a_grant_in_the_users_home_takes_the_place_of_the_servers_own_folder_which_is_kept() {
    let world = World::with(&entry("s", APPROVED));
    world.write("../home/.notes/all", "real\n");
    run(&world, "mkdir ~/.notes; echo private > ~/.notes/all");
    world.write(
        "agent.toml",
        entry("s", &format!("{APPROVED}allowed_paths = ['~/.notes']")),
    );
    assert_eq!(
        run(&world, "cat ~/.notes/all ~/.notes.*/all"),
        "real private"
    );
    world.write("agent.toml", entry("s", APPROVED));
    assert_eq!(
        run(&world, "mkdir ~/.notes && echo its own again"),
        "its own again"
    );
}

#[test]
fn the_memory_servers_file_is_carried_out_of_the_cache() {
    let world = world_with("mcp-server-memory", &[], APPROVED);
    install(&world, "mcp-server-memory", "exec \"${0%/*}/server\"");
    // Version 0.1.0 had it keep its file there.
    run(&world, "echo remembered > $XDG_CACHE_HOME/memory.jsonl");
    assert_eq!(run(&world, "cat $MEMORY_FILE_PATH"), "remembered");
    std::fs::remove_dir_all(world.path("../home/.cache")).unwrap();
    assert_eq!(run(&world, "cat $MEMORY_FILE_PATH"), "remembered");
}

#[test]
fn install_says_where_the_users_home_has_data_for_a_server() {
    let world = World::new();
    let script = format!(
        "FILE=~/.jotter/all\n{}",
        std::fs::read_to_string(fixture("server.sh")).unwrap()
    );
    let servers = json!({
        "notes": {"command": fixture("server.sh")},
        "by-script": {"command": "bash", "args": [world.write("../tools/main.sh", script)]},
        "memory": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory"]},
    });
    world.write(
        "../home/.cursor/mcp.json",
        json!({"mcpServers": servers}).to_string(),
    );
    let memory = ".npm/_npx/1/node_modules/@modelcontextprotocol/server-memory/dist/memory.jsonl";
    for file in [
        ".notes-mcp/notes.txt",
        ".jotter/all",
        ".unrelated/file",
        memory,
    ] {
        world.write(&format!("../home/{file}"), "");
    }
    let said = world.ok(&["install", "cursor", "--print"]).stderr;
    for place in [".notes-mcp", ".jotter", memory] {
        assert_has(
            &said,
            &world
                .path(&format!("../home/{place}"))
                .display()
                .to_string(),
        );
    }
    assert!(!said.contains(".unrelated"), "{said}");
}

/// The folder under `/tmp` of the run that has `tmp` as a jail's `TMPDIR`.
fn run_folder(tmp: &str) -> PathBuf {
    let folder = Path::new(tmp.trim()).ancestors().nth(2).unwrap();
    assert_has(folder.parent().unwrap().display(), "ravenclaws-");
    folder.into()
}

#[test]
fn commands_run_after_the_cache_or_the_runs_folder_is_deleted() {
    let world = World::with(OPEN);
    world.write("../home/.gitconfig", "[user]\nname = Ada\n");
    world
        .write("use.sh", "set -e; touch $TMPDIR/a $HOME/a $XDG_CACHE_HOME/a; grep -rq Ada ~/.config/git; echo $TMPDIR; echo ~");
    let mut client = Client::start(&world);
    let mut use_folders = || {
        client
            .call("shell", json!({"command": "bash use.sh"}))
            .ok()
            .to_owned()
    };
    let printed = use_folders();
    let (tmp, home) = printed.trim().split_once('\n').unwrap();
    let settings = Path::new(home).join(".config");
    for folder in [world.path("../home/.cache"), run_folder(tmp), settings] {
        std::fs::remove_dir_all(folder).unwrap();
        use_folders();
    }
}

#[test]
fn a_running_server_gets_its_folders_and_its_package_back() {
    let world = world_with("npx", &["-y", "tool"], APPROVED);
    install(&world, "npx", "exit 1");
    let npm = r#"mkdir -p $6/node_modules/tool; cd $6/node_modules/tool; cp "${0%/*}/server" main; echo '{"bin": "main"}' > package.json"#;
    install(&world, "npm", npm);
    let mut client = Client::start(&world);
    let command = "touch $TMPDIR/a $XDG_CACHE_HOME/a && echo $TMPDIR";
    let mut use_folders = || {
        client
            .call("s__run", json!({"command": command}))
            .ok()
            .to_owned()
    };
    let tmp = use_folders();
    for folder in [world.path("../home/.cache"), run_folder(&tmp)] {
        std::fs::remove_dir_all(folder).unwrap();
        assert_eq!(use_folders(), tmp);
    }
}

#[test]
fn an_instance_can_be_reached_after_its_socket_is_deleted() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    client.tool_names();
    std::fs::remove_dir_all(world.path("../state/running")).unwrap();
    world.ok(&["pause"]);
    eventually(|| client.call("shell", json!({"command": "true"})).failed());
    eventually(|| world.ok(&["resume", "--json"]).json()["instances"] == 1);
}

const COUNT: &str = "echo x >> ~/count; wc -l < ~/count";

/// Has the following commands use `config`, with `workdir` as their current folder.
fn start_in(world: &mut World, workdir: &str, config: &str) {
    world.work = world.root.join(workdir);
    std::fs::create_dir_all(&world.work).unwrap();
    world.flags = vec!["--config".into(), config.into()];
}

#[test]
fn a_home_goes_by_the_config_that_defines_the_server_and_not_by_the_workdir() {
    let mut world = World::new();
    world.write("a.toml", entry("s", APPROVED));
    world.write("b.toml", entry("s", APPROVED));
    world.write(
        "grants.toml",
        "extends = './a.toml'\n[[mcp.servers]]\nname = 's'\nread_only_paths = ['.']",
    );
    world.write(
        "args.toml",
        "extends = './a.toml'\n[[mcp.servers]]\nname = 's'\nargs = ['other']",
    );
    world.link("../outside/a.toml", world.path("a.toml"));
    let starts = [
        ("work", "a.toml", "1"),
        ("work", "b.toml", "1"),
        ("work/sub", "../a.toml", "2"),
        ("work", "grants.toml", "3"),
        ("work", "args.toml", "1"),
        ("outside", "a.toml", "1"),
    ];
    for (workdir, config, count) in starts {
        start_in(&mut world, workdir, config);
        assert_eq!(run(&world, COUNT), count, "{config} in {workdir}");
    }
}

#[test]
fn a_clients_server_has_one_home_and_those_of_its_projects_have_their_own() {
    for is_installed in [true, false] {
        let mut world = World::new();
        let server = json!({"command": fixture("server.sh")});
        let section = json!({"mcpServers": {"s": server}});
        let folder = |name: &str| {
            world
                .write(&format!("../{name}/file"), "")
                .parent()
                .unwrap()
                .display()
                .to_string()
        };
        let theirs = json!({"mcpServers": {"s": server}, "projects": {folder("a"): section, folder("b"): section}});
        let file = world.write("../home/.claude.json", theirs.to_string());
        let approval = world.write(
            "../approval.toml",
            "[[rules]]\ntool = 's__run'\neffect = 'allow'",
        );
        if is_installed {
            world.ok(&["install", "claude-code"]);
        }
        let theirs = crate::install::json_in(&world, "../home/.claude.json");
        for (workdir, count) in [("c", "1"), ("a", "1"), ("b", "1"), ("d", "2"), ("a", "2")] {
            let section = theirs["projects"]
                .get(world.root.join(workdir).to_str().unwrap())
                .unwrap_or(&theirs);
            let args = section["mcpServers"]["ravenclaws"]["args"].as_array();
            let ours = args
                .into_iter()
                .flatten()
                .filter_map(|arg| arg.as_str())
                .find(|arg| arg.ends_with(".toml"));
            start_in(&mut world, workdir, ours.unwrap_or(file.to_str().unwrap()));
            world
                .flags
                .extend(["--config".into(), approval.display().to_string()]);
            assert_eq!(
                run(&world, COUNT),
                count,
                "{workdir}, installed: {is_installed}"
            );
        }
    }
}

#[test]
fn a_server_keeps_its_links_while_another_project_uses_its_home() {
    let mut world = World::new();
    let general = format!(
        "runtime.any_project = true\n{}",
        entry("s", &format!("{APPROVED}read_only_paths = ['.']"))
    );
    let config = world
        .write("../general.toml", general)
        .display()
        .to_string();
    world.write("../home/one/file", "one");
    start_in(&mut world, "home/one", &config);
    let mut client = Client::start(&world);
    let mut read = || {
        client
            .call("s__run", json!({"command": "cat ~/one/file"}))
            .ok()
            .trim()
            .to_owned()
    };
    assert_eq!(read(), "one");
    start_in(&mut world, "home/two", &config);
    assert_has(run(&world, "cat ~/one/file"), "Permission denied");
    assert_eq!(read(), "one");
}

#[test]
fn each_project_reads_its_own_memory_file_from_the_cache_under_a_config_that_they_share() {
    let mut world = world_with("mcp-server-memory", &[], APPROVED);
    install(&world, "mcp-server-memory", "exec \"${0%/*}/server\"");
    let configs = [
        world.path("agent.toml"),
        world.write("second.toml", world.read("agent.toml")),
    ];
    let configs = configs.map(|path| path.display().to_string());
    let projects = ["a", "work", "b"];
    for project in projects {
        start_in(&mut world, project, &configs[0]);
        // Version 0.1.0 had it keep its file there.
        run(
            &world,
            &format!("echo {project} > $XDG_CACHE_HOME/memory.jsonl"),
        );
    }
    for config in &configs {
        for project in projects {
            start_in(&mut world, project, config);
            assert_eq!(
                run(
                    &world,
                    "cat $MEMORY_FILE_PATH; echo more >> $MEMORY_FILE_PATH"
                ),
                project
            );
        }
    }
    std::fs::remove_dir_all(world.path("../home/.cache")).unwrap();
    for (workdir, project) in [
        ("a", "a"),
        ("b", "b"),
        ("work", "work"),
        ("work/sub", "work"),
    ] {
        start_in(&mut world, workdir, &configs[0]);
        assert_eq!(
            run(&world, "cat $MEMORY_FILE_PATH"),
            format!("{project} more")
        );
    }
}

#[test]
fn a_new_home_is_announced_once_if_a_namesakes_has_data() {
    let mut world = World::new();
    world.write("../home/.npmrc", "registry=https://one.example.test/\n");
    let mut start = |project: &str, command: &str| {
        world.write(&format!("../{project}/agent.toml"), entry("s", APPROVED));
        start_in(&mut world, project, "agent.toml");
        let said = world.ok(&["mcp", "list"]).stderr;
        (said, run(&world, &format!("{command}; echo ~")))
    };
    start("unused", "true");
    let (said, old) = start("old", "mkdir ~/.notes; echo mine > ~/.notes/all");
    assert!(!said.contains("empty home"), "{said}");
    let (said, new) = start("new", "true");
    assert_has(
        &said,
        &format!("empty home, {new}. A server of that name has data in {old};"),
    );
    let (said, _) = start("new", "true");
    assert!(!said.contains("empty home"), "{said}");
}

#[test]
fn undoing_an_install_names_the_homes_that_have_data() {
    let mut world = World::new();
    let server = json!({"command": fixture("server.sh")});
    world.write(
        "../home/.cursor/mcp.json",
        json!({"mcpServers": {"s": server, "idle": server}}).to_string(),
    );
    world.ok(&["install", "cursor"]);
    let ours = world.path("../home/.config/ravenclaws/cursor.toml");
    start_in(&mut world, "outside", ours.to_str().unwrap());
    let approval = world.write(
        "../approval.toml",
        "[[rules]]\ntool = 's__run'\neffect = 'allow'",
    );
    world
        .flags
        .extend(["--config".into(), approval.display().to_string()]);
    let home = run(&world, "echo mine > ~/note; echo ~");
    world.flags.clear();
    let preview = world
        .ok(&["install", "cursor", "--undo", "--print", "--json"])
        .json();
    assert_eq!(preview["homes"], json!([{"server": "s", "path": home}]));
    assert_has(
        world.ok(&["install", "cursor", "--undo"]).stderr,
        &format!("the `s` server has saved data in {home},"),
    );
}
