//! `cache list` and `cache clean`.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::{entries, set_mode, undo};
use crate::upstream::entry;
use crate::world::{OPEN, World, assert_has};

const FILL: &str =
    "mkdir -p $XDG_CACHE_HOME/pkg && head -c 100000 /dev/urandom > $XDG_CACHE_HOME/pkg/file";

/// The shell and the server `s` have caches, the server has data, and one call can be undone.
fn used_world() -> World {
    let world = World::with(&format!("{OPEN}{}", entry("s", "auto_approve = ['*']")));
    world.jailed(FILL).ok();
    world
        .call(
            "s__run",
            json!({"command": format!("{FILL}; echo mine > $HOME/data")}),
        )
        .ok();
    world.shell("rm README.md").ok();
    world
}

/// The name and the folder of each row that holds a file of ours, or undo's copies.
fn filled(world: &World) -> Vec<(String, PathBuf)> {
    let listed = world.ok(&["cache", "list", "--json"]).json();
    let mut rows = Vec::new();
    for row in listed["caches"].as_array().unwrap() {
        assert_eq!(row["project"], json!(world.work));
        if row["bytes"].as_u64() >= Some(100_000) || row["name"] == "undo" {
            rows.push((
                row["name"].as_str().unwrap().into(),
                row["path"].as_str().unwrap().into(),
            ));
        }
    }
    rows
}

fn names(world: &World) -> Vec<String> {
    filled(world).into_iter().map(|(name, _)| name).collect()
}

#[test]
fn caches_are_listed_by_project_and_name_and_cleaned_without_data_or_copies() {
    let world = used_world();
    assert_eq!(names(&world), ["server s", "shell", "undo"]);
    assert_has(
        world.ok(&["cache", "list"]).stdout,
        &format!("{}\n", world.work.display()),
    );
    world.ok(&["cache", "clean", "--project", "../outside"]);
    world.ok(&["cache", "clean", "s"]);
    assert_eq!(names(&world), ["shell", "undo"]);
    world.ok(&["cache", "clean"]);
    assert_eq!(names(&world), ["undo"]);

    assert_eq!(
        world
            .call("s__run", json!({"command": "cat $HOME/data"}))
            .ok(),
        "mine "
    );
    world.jailed(FILL).ok();
    undo(&world, &[]);
    world.ok(&["cache", "clean", "undo"]);
    assert!(entries(&world).is_empty());
    assert_eq!(names(&world), ["shell"]);

    let output = world.run(&["cache", "clean", "shel"]);
    assert_eq!(output.status, 2);
    assert_has(output.stderr, "did you mean `shell`");
}

#[test]
fn cleaning_follows_no_link_and_spares_data_and_what_is_in_use() {
    let world = used_world();
    let [(_, server), (_, shell), _] = &filled(&world)[..] else {
        panic!("three rows are expected");
    };
    std::os::unix::fs::symlink(world.path("../outside"), shell.join("pkg/out")).unwrap();
    std::os::unix::fs::symlink(world.path("../outside"), shell.join("out")).unwrap();
    set_mode(&shell.join("pkg"), 0o500);
    fs::write(server.join("memory.jsonl"), "kept here by 0.1.0").unwrap();

    let installation = fs::File::open(server.join("pkg")).unwrap();
    installation.lock_shared().unwrap();
    assert_has(
        world.ok(&["cache", "clean"]).stdout,
        "because a server runs from them",
    );
    assert_eq!(names(&world), ["server s", "undo"]);
    assert_eq!(world.read("../outside/secret.txt"), "canary\n");

    installation.unlock().unwrap();
    world.ok(&["cache", "clean"]);
    assert!(server.join("memory.jsonl").exists() && !server.join("pkg").exists());
}

#[test]
fn a_cache_from_before_labels_is_named_from_the_log() {
    let world = used_world();
    for (_, folder) in &filled(&world)[..2] {
        fs::remove_file(folder.with_extension("label")).unwrap();
    }
    assert_eq!(names(&world), ["server s", "shell", "undo"]);
}
