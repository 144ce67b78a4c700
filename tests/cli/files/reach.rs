//! Where a file tool's path leads: the scratch folder, and what only the file tools are kept from.

use serde_json::json;

use super::{read, write};
use crate::client::Client;
use crate::world::{OPEN, World, assert_has};

#[test]
fn the_file_tools_share_the_commands_scratch_folder() {
    let world = World::with(OPEN);
    let mut client = Client::start(&world);
    client
        .call(
            "write_file",
            json!({"path": "$TMPDIR/sub/t.py", "content": "one"}),
        )
        .ok();
    client
        .call(
            "edit_file",
            json!({"path": "${TMPDIR}/sub/t.py", "old": "one", "new": "two"}),
        )
        .ok();
    assert_eq!(
        client
            .call("shell", json!({"command": "cat $TMPDIR/sub/t.py"}))
            .ok(),
        "two"
    );
    let there = client.call(
        "shell",
        json!({"command": "echo three > made; pwd", "workdir": "$TMPDIR"}),
    );
    let scratch = there.ok().trim();
    for path in [
        "\"$TMPDIR\"/made",
        "${TMPDIR:-/tmp}/made",
        &format!("{scratch}/made"),
    ] {
        assert_eq!(
            client.call("read_file", json!({"path": path})).ok(),
            "three\n"
        );
    }
    assert_has(
        client
            .call("list_directory", json!({"path": "$TMPDIR"}))
            .ok(),
        "made (6 bytes)",
    );
    assert_eq!(
        client
            .call("search_files", json!({"path": "$TMPDIR", "pattern": "tw"}))
            .ok(),
        "sub/t.py:1:two\n"
    );
    assert!(!world.path("$TMPDIR").exists());

    client
        .call(
            "shell",
            json!({"command": "ln -s \"$PWD/.env\" \"$TMPDIR/link\""}),
        )
        .ok();
    assert_eq!(
        client
            .call("read_file", json!({"path": "$TMPDIR/link"}))
            .denied_by(),
        "secret_files"
    );
    assert_eq!(
        client
            .call("read_file", json!({"path": "$TMPDIR/../home/.gitconfig"}))
            .denied_by(),
        "protected_files"
    );
    assert_eq!(
        read(&world, &format!("{scratch}/made")).denied_by(),
        "protected_files"
    );
}

#[test]
fn a_variable_in_a_path_never_becomes_a_folder_and_real_names_work() {
    let world = World::with(OPEN);
    world.write("../home/x", "");
    for path in ["$HOME/x", "${HOME}/x", "~/x"] {
        assert_has(
            write(&world, path).error(),
            &format!("{} is outside", world.path("../home/x").display()),
        );
    }
    for path in [
        "$OUT/x",
        "${out}/x",
        "$(mktemp -d)/x",
        "./$TMPDIR/x",
        "logs/$USER/x",
        "~root/x",
        "%TEMP%/x",
        "file:///x",
    ] {
        assert_has(write(&world, path).error(), "is not expanded");
    }
    assert_eq!(std::fs::read_dir(&world.work).unwrap().count(), 3);
    world.write("$MADE/keep", "");
    for path in [
        "$id.tsx",
        "$lang/x.tsx",
        "routes/$lang/$.tsx",
        "routes/$postId/x.tsx",
        "A$B.class",
        "~$a.doc",
        "$MADE/x",
    ] {
        write(&world, path).ok();
        assert_eq!(world.read(path), "new");
    }
    write(&world, "$PWD/here").ok();
    assert_eq!(world.read("here"), "new");
}

#[test]
fn the_file_tools_cannot_change_a_repositorys_history_or_state() {
    let world = World::with(OPEN);
    for folder in ["bare.git/objects", "bare.git/refs"] {
        std::fs::create_dir_all(world.path(folder)).unwrap();
    }
    world.write("bare.git/HEAD", "");
    for path in [
        ".git/HEAD",
        ".git/index",
        ".git/objects/ab/cdef",
        ".git/refs/heads/notes.md",
        ".git/logs/HEAD",
        ".git/rebase-merge/git-rebase-todo",
        ".git/rebase-apply/next",
        ".git/sequencer/todo",
        ".git/worktrees/a/rebase-merge/git-rebase-todo",
        ".git/modules/a/index",
        "bare.git/packed-refs",
    ] {
        world.write(path, "old");
        assert_eq!(write(&world, path).denied_by(), "protected_files", "{path}");
        world
            .call(
                "edit_file",
                json!({"path": path, "old": "old", "new": "new"}),
            )
            .error();
        world
            .call(
                "write_file",
                json!({"path": path, "content": "new", "append": true}),
            )
            .error();
        assert_eq!(read(&world, path).ok(), "old");
    }
    for path in [
        ".git/info/exclude",
        ".git/COMMIT_EDITMSG",
        ".git/worktrees/a/MERGE_MSG",
        ".gitignore",
    ] {
        write(&world, path).ok();
    }
}

#[test]
fn a_command_line_or_environment_in_proc_is_read_only_if_its_process_is_named() {
    let world = World::with("[security]\nread_only_paths = ['/proc']");
    let mut other = world.program("bash");
    other
        .args(["-c", "echo; read -r line", "canary"])
        .env("KEY", "canary");
    let mut other = Client::of(&mut other);
    other.next_line();
    let folder = format!("/proc/{}", other.child.id());
    for name in [
        "cmdline",
        "environ",
        &format!("task/{}/cmdline", other.child.id()),
    ] {
        assert_eq!(
            read(&world, &format!("{folder}/{name}")).denied_by(),
            "secret_files"
        );
    }
    assert_eq!(
        read(&world, "/proc/self/environ").denied_by(),
        "secret_files"
    );
    assert_eq!(read(&world, &format!("{folder}/comm")).ok(), "bash\n");
    world.write(
        "agent.toml",
        format!("[security]\nread_only_paths = ['{folder}/cmdline']"),
    );
    read(&world, &format!("{folder}/cmdline")).ok();
}
