//! The file tools, and the paths that they may reach.

mod folders;
mod guarded;
mod new_env;
mod previews;
mod reach;
mod writing;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use serde_json::json;

use crate::client::{Client, call};
use crate::world::{Answer, OPEN, Output, World, assert_has, binary};

fn read(world: &World, path: &str) -> Answer {
    world.call("read_file", json!({"path": path}))
}

fn write(world: &World, path: &str) -> Answer {
    world.call("write_file", json!({"path": path, "content": "new"}))
}

#[test]
fn paths_match_by_component() {
    let world = World::with(OPEN);
    world.write("../work-private/x", "private");
    assert_eq!(
        read(&world, "../work-private/x").denied_by(),
        "allowed_paths"
    );
    assert_eq!(
        read(&world, "missing/../../work-private/x").denied_by(),
        "allowed_paths"
    );
    world.write(
        "agent.toml",
        "[security]\nread_only_paths = ['../work-private']",
    );
    assert_eq!(read(&world, "../work-private/x").ok(), "private");
}

#[test]
fn a_symlink_works_only_if_it_ends_inside_a_grant() {
    let world = World::with(OPEN);
    world.write("sub/keep", "");
    world.link("inside", world.path("README.md"));
    world.link("out", "../outside");
    world.link("dangling", "../outside/new.txt");
    world.link("disguise", ".env");
    world.link("sub/.env.local", "../README.md");
    assert_eq!(read(&world, "inside").ok(), "hello\n");
    assert_eq!(read(&world, "out/secret.txt").denied_by(), "allowed_paths");
    assert_eq!(read(&world, "disguise").denied_by(), "secret_files");
    assert_eq!(read(&world, "sub/.env.local").denied_by(), "secret_files");
    assert_eq!(write(&world, "dangling").denied_by(), "allowed_paths");
    assert_eq!(
        write(&world, "out/made/new.txt").denied_by(),
        "allowed_paths"
    );
    assert_eq!(fs::read_dir(world.path("../outside")).unwrap().count(), 1);
    write(&world, "inside").ok();
    assert!(world.path("inside").is_symlink() && world.read("README.md") == "new");
}

#[test]
fn a_folder_swapped_for_a_symlink_never_opens_what_is_outside() {
    let world = World::with(OPEN);
    world.write("folder/secret.txt", "harmless\n");
    world.link("other", "../outside");
    let mut client = Client::start(&world);
    let is_done = AtomicBool::new(false);
    let mut unguarded = Vec::new();
    let mut guarded = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                renameat2(
                    AT_FDCWD,
                    &world.path("folder"),
                    AT_FDCWD,
                    &world.path("other"),
                    RenameFlags::RENAME_EXCHANGE,
                )
                .unwrap();
            }
        });
        for _ in 0..300 {
            unguarded.push(fs::read_to_string(world.path("folder/secret.txt")).unwrap_or_default());
            guarded.push(
                client
                    .call("read_file", json!({"path": "folder/secret.txt"}))
                    .text()
                    .to_owned(),
            );
            client.call("write_file", json!({"path": "folder/new", "content": ""}));
        }
        guarded.push(
            client
                .call(
                    "shell",
                    json!({"command": "for i in {1..300}; do read -r x < $PWD/folder/secret.txt; echo $x; done"}),
                )
                .text()
                .into(),
        );
        is_done.store(true, Ordering::Relaxed);
    });
    assert!(unguarded.contains(&"canary\n".into()) && guarded.contains(&"harmless\n".into()));
    assert!(!guarded.concat().contains("canary") && !world.path("../outside/new").exists());
}

#[test]
fn an_allowed_folder_works_by_either_spelling() {
    let world = World::with(
        "[security]\nallowed_paths = ['../short cut']\nallowed_shell_commands = ['cat']",
    );
    world.write("../mes données [1]/é.txt", "accents");
    world.link("../short cut", "mes données [1]");
    for folder in ["../short cut", "../mes données [1]"] {
        assert_eq!(read(&world, &format!("{folder}/é.txt")).ok(), "accents");
        assert_eq!(
            world.shell(&format!("cat '{folder}/é.txt'")).ok(),
            "accents"
        );
    }
}

#[test]
fn odd_files_are_refused_or_described_and_never_hang() {
    let world = World::with(
        "[security]\nallowed_paths = ['.']\nread_only_paths = ['/dev/zero']\n[limits]\noutput_kb = 16",
    );
    nix::unistd::mkfifo(&world.path("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for path in ["fifo", "/dev/zero"] {
        assert_has(read(&world, path).error(), "not a regular file");
    }
    assert_has(write(&world, "fifo").error(), "not a regular file");
    world.write("image", b"\x89PNG\0\0");
    assert_has(read(&world, "image").ok(), "binary file of 6 bytes");
    let huge = fs::File::options()
        .append(true)
        .open(world.write("huge", "line\n".repeat(10_000)))
        .unwrap();
    huge.set_len(5 << 30).unwrap();
    std::io::Write::write_all(&mut &huge, b"the end").unwrap();
    let answer = read(&world, "huge");
    assert!(
        answer.ok().starts_with("line\n")
            && answer.ok().ends_with("the end")
            && answer.ok().len() < 17 * 1024
    );
    assert_has(
        answer.ok(),
        "cut at byte 12288 of 5368709127, in line 2458; read on with offset 2457",
    );
}

#[test]
fn a_file_is_read_by_lines_or_bytes() {
    let world = World::new();
    world.write("f", "1\n2\n3\n4");
    let part = |arguments| world.call("read_file", arguments).ok().to_owned();
    assert_eq!(
        part(json!({"path": "f", "offset": 1, "limit": 2})),
        "2\n3\n"
    );
    assert_eq!(part(json!({"path": "f", "offset": 3})), "4");
    assert_has(part(json!({"path": "f", "offset": 9})), "only 4 lines");
    assert!(part(json!({"path": "f", "max_bytes": 2})).starts_with("1\n\n[... cut at byte 2"));
    assert_has(
        world
            .call("read_file", json!({"path": "f", "ofset": 1}))
            .error(),
        "unknown field `ofset`",
    );
}

#[test]
fn a_failed_write_leaves_the_old_content_and_a_good_one_keeps_the_mode() {
    let world = World::with(OPEN);
    fs::set_permissions(world.path("README.md"), fs::Permissions::from_mode(0o750)).unwrap();
    let frames = [false, true].map(|append| {
        call(
            append as u8,
            "write_file",
            json!({"path": "README.md", "content": "x".repeat(300_000), "append": append}),
        )
    });
    let mut limited = world.program("bash");
    limited
        .args(["-c", "ulimit -f 100; exec \"$@\"", "bash"])
        .arg(binary())
        .args(&world.flags)
        .arg("--mcp-server");
    let replies = Output::of(
        &mut limited,
        format!("{}\n{}\n", frames[0], frames[1]).as_bytes(),
    )
    .lines();
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.to_string().contains("File too large"))
            .count(),
        2
    );
    assert_eq!(
        (
            world.read("README.md").as_str(),
            fs::read_dir(&world.work).unwrap().count()
        ),
        ("hello\n", 3)
    );
    write(&world, "README.md").ok();
    assert_eq!(
        world
            .path("README.md")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o750
    );
    write(&world, "a/b/c").ok();
    let permissions = |name| world.path(name).metadata().unwrap().permissions();
    assert_eq!(permissions("a/b/c"), permissions("agent.toml"));
    world
        .call(
            "write_file",
            json!({"path": "a/b/c", "content": "er", "append": true}),
        )
        .ok();
    assert_eq!(world.read("a/b/c"), "newer");
}

#[test]
fn edits_need_one_match_keep_line_endings_and_do_not_lose_each_other() {
    let world = World::with(OPEN);
    let edit = |old: &str, new: &str| {
        world.call("edit_file", json!({"path": "f", "old": old, "new": new}))
    };
    world.write("f", b"a\r\nb\r\nb\r\n\xe9");
    assert_has(edit("b", "c").error(), "more than once");
    assert_has(edit("z", "c").error(), "not in the file");
    edit("a\nb", "x\ny").ok();
    assert_eq!(fs::read(world.path("f")).unwrap(), b"x\r\ny\r\nb\r\n\xe9");
    world.write("f", (0..20).map(|n| format!("<{n}>")).collect::<String>());
    let mut client = Client::start(&world);
    for n in 0..20 {
        client.send(call(
            n,
            "edit_file",
            json!({"path": "f", "old": format!("<{n}>"), "new": "."}),
        ))
    }
    client.close();
    assert_eq!(world.read("f"), ".".repeat(20));
}

#[test]
fn listing_and_searching_pass_over_secret_denied_and_linked_files() {
    let world = World::with(&format!("{OPEN}denied_paths = ['*.db', 'vault']"));
    for name in ["src/a.rs", "src/b.txt", "src/x.db", "vault/y"] {
        world.write(name, "one\nhush canary\n");
    }
    world.link("out", "../outside");
    world.link("src/.gitignore", "/dev/zero");
    world.write(".gitignore", "target\n");
    world.write("src/target/built", "hush");
    let search = |glob: Option<&str>| {
        world
            .call(
                "search_files",
                json!({"path": ".", "pattern": "hush|canary", "glob": glob}),
            )
            .ok()
            .to_owned()
    };
    assert_eq!(
        search(None),
        "src/a.rs:2:hush canary\nsrc/b.txt:2:hush canary\n"
    );
    assert_eq!(search(Some("*.rs")), "src/a.rs:2:hush canary\n");
    let listing = world.call("list_directory", json!({"path": "."}));
    for line in [
        "README.md (6 bytes)\n",
        ".env (not readable)\n",
        "out -> ../outside\n",
        "src/\n",
    ]
    .iter()
    {
        assert_has(listing.ok(), line);
    }
    assert_eq!(
        world
            .call("list_directory", json!({"path": "vault"}))
            .denied_by(),
        "denied_paths"
    );
}

#[test]
fn no_tool_can_change_the_config_the_log_or_a_clients_settings() {
    let world = World::with(
        "extends = 'base.toml'\n[security]\nallowed_paths = ['..']\nallowed_shell_commands = ['*']\n[audit]\npath = 'log.jsonl'",
    );
    let guarded = [
        "agent.toml",
        "base.toml",
        "log.jsonl",
        ".vscode/mcp.json",
        ".mcp.json",
        "ravenclaws.toml",
        ".git/hooks/pre-commit",
        "../state/signing.key",
    ];
    for name in ["base.toml", ".vscode/mcp.json", ".git/hooks/pre-commit"].iter() {
        drop(world.write(name, "# old"));
    }
    for path in guarded {
        assert_eq!(write(&world, path).denied_by(), "protected_files", "{path}");
        assert_eq!(
            world
                .call(
                    "edit_file",
                    json!({"path": path, "old": "old", "new": "new"})
                )
                .denied_by(),
            "protected_files"
        );
        assert_eq!(
            world.shell(&format!("echo new >> {path}")).denied_by(),
            "protected_files"
        );
        world.jailed(&format!("echo new > draft; echo new >> {path} || mv draft {path} || ln -f draft {path} || rm {path} || chmod 0 {path}")).error();
    }
    assert_eq!(
        read(&world, "../state/signing.key").denied_by(),
        "protected_files"
    );
    assert_eq!(world.read("base.toml"), "# old");
    write(&world, ".vscode/extensions.json").ok();
    world.assert_log_verifies();
}

#[test]
fn naming_that_very_path_lifts_its_guard() {
    let world = World::with(
        "[security]\nallowed_paths = ['.', '.git/hooks']\nread_only_paths = ['.env']\nallowed_shell_commands = ['cat']",
    );
    assert_eq!(read(&world, ".env").ok(), "KEY=hush\n");
    assert_eq!(world.shell("cat .env").ok(), "KEY=hush\n");
    assert_eq!(write(&world, ".env").denied_by(), "secret_files");
    write(&world, ".git/hooks/pre-commit").ok();
    assert_eq!(write(&world, ".git/config").denied_by(), "protected_files");
}
