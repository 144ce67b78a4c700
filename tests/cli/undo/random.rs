//! Seeded sequences of random file operations are undone exactly.
//!
//! `UNDO_SEEDS=1000..2000` tries other seeds.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::{Tree, changes, ignore, tree, undo, world_with};
use crate::client::Client;
use crate::world::World;

const CALLS: u64 = 3;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(given) = std::env::var("UNDO_SEEDS") else {
        return usual;
    };
    let (start, end) = given.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}

struct Shuffler {
    folder: tempfile::TempDir,
    /// Whether no hard links are made.
    is_plain: bool,
}

impl Shuffler {
    fn build(is_plain: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut compile = Command::new("cc");
        compile
            .args(["tests/cli/undo/shuffle.c", "-o"])
            .arg(folder.path().join("shuffle"));
        assert!(compile.status().unwrap().success());
        Self { folder, is_plain }
    }

    fn command(&self, seed: u64, count: u64) -> String {
        format!(
            "./shuffle {seed} {count}{}",
            if self.is_plain { " plain" } else { "" }
        )
    }

    /// Fills the project unguarded, and makes some calls. Returns the tree before each, and the last.
    fn play(&self, world: &World, seed: u64) -> Vec<Tree> {
        ignore(world, "node_modules/\n");
        world.write("node_modules/a/a", "installed\n");
        // A copy by another process leaves no descriptor that a fork in another test could inherit.
        let program = self.folder.path().join("shuffle");
        let fill = format!(
            "cp {} . && mkdir a b a/b && {}",
            program.display(),
            self.command(seed, 150)
        );
        assert_eq!(world.unguarded(&fill).status, 0);

        let mut trees = vec![tree(&world.work)];
        let mut client = Client::start(world);
        for call in 1..=CALLS {
            let command = self.command(seed + call * 1_000_000, 40 * call);
            client.call("shell", json!({"command": command})).ok();
            trees.push(tree(&world.work));
        }
        client.close();
        trees
    }
}

#[track_caller]
fn assert_tree(world: &World, expected: &Tree, what: &str) {
    let found = tree(&world.work);
    let paths = found.keys().chain(expected.keys());
    let state = |tree: &Tree, path: &PathBuf| {
        let (mode, content) = tree.get(path)?;
        Some((mode.clone(), String::from_utf8_lossy(content).into_owned()))
    };
    for path in paths {
        assert_eq!(
            state(&found, path),
            state(expected, path),
            "{path:?} after {what}"
        );
    }
}

fn undo_one_by_one(world: &World, trees: &[Tree], seed: u64) {
    for (call, before) in world.records("call").iter().zip(trees).rev() {
        let seq = call["seq"].to_string();
        if !changes(world, &[&seq]).is_empty() {
            undo(world, &[&seq]);
        }
        assert_tree(world, before, &format!("undoing call {seq} of seed {seed}"));
    }
}

fn undo_together_and_redo(world: &World, trees: &[Tree], seed: u64) {
    let first = undo(world, &["--since", "1h"]);
    assert_tree(world, &trees[0], &format!("undoing seed {seed}"));
    let second = undo(world, &[&first]);
    assert_tree(
        world,
        trees.last().unwrap(),
        &format!("redoing seed {seed}"),
    );
    undo(world, &[&second]);
    assert_tree(world, &trees[0], &format!("undoing seed {seed} again"));
}

/// Lets the scratch folder be removed.
fn unlock(world: &World) {
    world.unguarded("chmod -R u+rwX ..");
}

#[test]
fn random_calls_are_undone_one_by_one() {
    let shuffler = Shuffler::build(false);
    for seed in seeds(0..12) {
        eprintln!("seed {seed}");
        let world = world_with("");
        let trees = shuffler.play(&world, seed);
        assert!(Some(&trees[0]) != trees.last());
        undo_one_by_one(&world, &trees, seed);
        unlock(&world);
    }
}

#[test]
fn random_calls_are_undone_together_and_that_undo_is_undone() {
    let shuffler = Shuffler::build(false);
    for seed in seeds(100..112) {
        eprintln!("seed {seed}");
        let world = world_with("");
        let trees = shuffler.play(&world, seed);
        undo_together_and_redo(&world, &trees, seed);
        unlock(&world);
    }
}

#[test]
fn random_calls_are_undone_from_a_store_on_another_file_system() {
    let shuffler = Shuffler::build(true);
    for seed in seeds(200..208) {
        eprintln!("seed {seed}");
        let world = world_with("");
        let store = tempfile::tempdir_in("/dev/shm").unwrap();
        let device = |path: &std::path::Path| path.metadata().unwrap().dev();
        assert_ne!(device(store.path()), device(&world.work));
        world.link("../state", store.path());

        let trees = shuffler.play(&world, seed);
        if seed % 2 == 0 {
            undo_one_by_one(&world, &trees, seed);
        } else {
            undo_together_and_redo(&world, &trees, seed);
        }
        unlock(&world);
    }
}
