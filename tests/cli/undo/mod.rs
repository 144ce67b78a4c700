//! `changes`, `undo` and `cache`.

mod caches;
mod conflicts;
mod coverage;
mod random;
mod records;
mod servers;
mod store;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::world::{OPEN, World};

/// Each path's mode and content.
type Tree = BTreeMap<PathBuf, (String, Vec<u8>)>;

/// All that `top` holds, but for `node_modules`. What cannot be read is opened for the moment.
fn tree(top: &Path) -> Tree {
    let mut found = Tree::new();
    add_to_tree(top, top, &mut found);
    found
}

fn add_to_tree(top: &Path, folder: &Path, found: &mut Tree) {
    let mut paths: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    for path in paths.iter().filter(|path| !path.ends_with("node_modules")) {
        let metadata = path.symlink_metadata().unwrap();
        let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
        let is_locked = metadata.mode() & needed != needed;
        if is_locked {
            set_mode(path, metadata.mode() | needed);
        }

        let name = path.strip_prefix(top).unwrap().to_owned();
        let mut content = Vec::new();
        if metadata.is_dir() {
            add_to_tree(top, path, found);
        } else if metadata.is_symlink() {
            content = path
                .read_link()
                .unwrap()
                .into_os_string()
                .into_encoded_bytes();
        } else if metadata.is_file() {
            content = fs::read(path).unwrap();
        }
        if is_locked {
            set_mode(path, metadata.mode());
        }
        found.insert(name, (format!("{:o}", metadata.mode()), content));
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn mode(path: &Path) -> u32 {
    path.symlink_metadata().unwrap().mode() & 0o7777
}

/// A world in which any command may run, with `more` added to its config.
fn world_with(more: &str) -> World {
    World::with(&format!("{OPEN}{more}"))
}

/// Makes the project look like a repository that ignores `patterns`.
fn ignore(world: &World, patterns: &str) {
    world.write(".git/HEAD", "ref: refs/heads/main\n");
    world.write(".gitignore", patterns);
}

fn change_rows(world: &World, flags: &[&str]) -> Vec<Value> {
    let listed = world.ok(&[&["changes", "--json"], flags].concat()).json();
    listed["changes"].as_array().unwrap().clone()
}

/// Lines such as `deleted src/a.rs`.
fn changes(world: &World, flags: &[&str]) -> Vec<String> {
    let prefix = format!("{}/", world.work.display());
    let describe = |row: &Value| {
        let path = row["path"].as_str().unwrap().replace(&prefix, "");
        format!("{} {path}", row["kind"].as_str().unwrap())
    };
    change_rows(world, flags).iter().map(describe).collect()
}

/// The number of the newest call.
fn last_call(world: &World) -> String {
    world.records("call").pop().unwrap()["seq"].to_string()
}

/// Runs an undo that must succeed, and returns its own number.
#[track_caller]
fn undo(world: &World, flags: &[&str]) -> String {
    world.ok(&[&["undo", "--json"], flags].concat()).json()["undo"].to_string()
}

/// Runs an undo that must fail and change nothing, and returns its message.
#[track_caller]
fn refused_undo(world: &World, flags: &[&str]) -> String {
    let before = tree(&world.work);
    let output = world.run(&[&["undo"], flags].concat());
    assert_eq!(output.status, 1, "{output:?}");
    assert_eq!(tree(&world.work), before);
    output.stderr
}

/// The folders of the store's entries, oldest first.
fn entries(world: &World) -> Vec<PathBuf> {
    let mut entries = Vec::new();
    for project in world.path("../state/undo").read_dir().into_iter().flatten() {
        for entry in project.unwrap().path().read_dir().into_iter().flatten() {
            entries.push(entry.unwrap().path());
        }
    }
    entries.retain(|entry| entry.is_dir());
    entries.sort();
    entries
}
