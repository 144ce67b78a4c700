//! A server's home folder lasts, and the folders that do not are made again when they are deleted.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::client::Client;
use crate::launchers::{install, world_with};
use crate::upstream::entry;
use crate::world::{OPEN, World, assert_has, eventually, fixture};

const APPROVED: &str = "auto_approve = ['*']\n";

fn run_in(world: &World, server: &str, command: &str) -> String {
    world.call(&format!("{server}__run"), json!({"command": command})).ok().trim().to_owned()
}

fn run(world: &World, command: &str) -> String {
    run_in(world, "s", command)
}

#[test]
fn a_servers_notes_outlast_a_restart_an_edit_of_its_entry_and_the_cache() {
    let append = "mkdir -p ~/.notes-mcp; echo note >> ~/.notes-mcp/notes.txt; cat ~/.notes-mcp/notes.txt";
    let world = World::with(&entry("s", APPROVED));
    assert_eq!(run(&world, append), "note");
    assert_eq!(run(&world, append), "note note");
    world.write("agent.toml", entry("s", &format!("{APPROVED}args = ['-v']\nread_only_paths = ['.']")));
    std::fs::remove_dir_all(world.path("../home/.cache")).unwrap();
    assert_eq!(run(&world, append), "note note note");
    assert!(!world.path("../home/.notes-mcp").exists());
}

#[test]
fn a_home_is_apart_for_each_server_and_project_and_no_other_jail_reaches_it() {
    let wide = format!("{APPROVED}allowed_paths = ['..']");
    let config = format!("{}{}{}", OPEN.replace("'.'", "'..'"), entry("s", APPROVED), entry("other", &wide));
    let mut world = World::with(&config);
    let note = run(&world, "echo mine > ~/note; echo ~/note");
    assert_eq!(world.unguarded(&format!("cat {note}")).stdout, "mine\n");
    assert!(!run_in(&world, "other", &format!("cat ~/note {note}")).contains("mine"));
    assert!(!world.jailed(&format!("cat {note}")).text().contains("mine"));
    world.flags.extend(["--workdir".into(), "../outside".into()]);
    assert_has(run(&world, "cat ~/note"), "No such file");
}

#[test]
fn servers_on_the_command_line_that_get_one_name_have_a_home_each() {
    let mut world = World::new();
    let mut note_of = |folder: &str| {
        let script = world.write(&format!("../{folder}/main.sh"), std::fs::read(fixture("server.sh")).unwrap());
        world.flags = vec!["--mcp-client".into(), format!("s=bash {}", script.display())];
        run(&world, &format!("echo {folder} >> ~/note; cat ~/note"))
    };
    assert_eq!([note_of("a"), note_of("b"), note_of("a")], ["a", "b", "a a"]);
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
    world.write("../home/.config/pip/pip.conf", "[global]\nindex-url = https://one.example.test/\n");
    let plant =
        format!("rm -r ~/.npmrc ~/.config; ln -s {0}/secret.txt ~/.npmrc; ln -s {0} ~/.config", outside.display());
    assert_eq!(run(&world, &format!("{plant}; echo kept > ~/note")), "");
    world.write("../home/.npmrc", "registry=https://two.example.test/\n");
    let seen = run(&world, "cat ~/note ~/.npmrc ~/.config/pip/pip.conf");
    assert!(["kept", "two.example", "one.example"].iter().all(|part| seen.contains(part)), "{seen}");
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
    world.write("agent.toml", entry("s", &format!("{APPROVED}allowed_paths = ['~/.notes']")));
    assert_eq!(run(&world, "cat ~/.notes/all ~/.notes.*/all"), "real private");
    world.write("agent.toml", entry("s", APPROVED));
    assert_eq!(run(&world, "mkdir ~/.notes && echo its own again"), "its own again");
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
    let script = format!("FILE=~/.jotter/all\n{}", std::fs::read_to_string(fixture("server.sh")).unwrap());
    let servers = json!({
        "notes": {"command": fixture("server.sh")},
        "by-script": {"command": "bash", "args": [world.write("../tools/main.sh", script)]},
        "memory": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory"]},
    });
    world.write("../home/.cursor/mcp.json", json!({"mcpServers": servers}).to_string());
    let memory = ".npm/_npx/1/node_modules/@modelcontextprotocol/server-memory/dist/memory.jsonl";
    for file in [".notes-mcp/notes.txt", ".jotter/all", ".unrelated/file", memory] {
        world.write(&format!("../home/{file}"), "");
    }
    let said = world.ok(&["install", "cursor", "--print"]).stderr;
    for place in [".notes-mcp", ".jotter", memory] {
        assert_has(&said, &world.path(&format!("../home/{place}")).display().to_string());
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
        .write("use.sh", "set -e; touch $TMPDIR/a $HOME/a $XDG_CACHE_HOME/a; grep -rq Ada ~/.config/git; echo $TMPDIR");
    let mut client = Client::start(&world);
    let mut use_folders = || client.call("shell", json!({"command": "bash use.sh"})).ok().to_owned();
    let tmp = use_folders();
    let settings = Path::new(tmp.trim()).with_file_name("home").join(".config");
    for folder in [world.path("../home/.cache"), run_folder(&tmp), settings] {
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
    let mut use_folders = || client.call("s__run", json!({"command": command})).ok().to_owned();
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
