//! The audit log, and what its tests share.

mod chained;
mod keys;
mod proofs;
mod reading;
mod records;
mod recovery;
mod secrets;
mod segments;
mod vectors;
mod witnesses;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::world::{OPEN, Output, World};

/// With these lines under `[audit]`.
fn world_keeping(settings: &str) -> World {
    World::with(&format!("{OPEN}[audit]\n{settings}"))
}

fn read_readme(world: &World) {
    world.call("read_file", json!({"path": "README.md"})).ok();
}

fn leaf(line: &str) -> String {
    hex::encode(Sha256::digest([b"\0", line.as_bytes()].concat()))
}

fn append(world: &World, text: &str) {
    fs::File::options()
        .append(true)
        .open(world.log())
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

/// Runs `audit` with these words, which have no spaces of their own.
fn audit(world: &World, words: &str) -> Output {
    world.run(
        &[
            &["audit"],
            &words.split_whitespace().collect::<Vec<_>>()[..],
        ]
        .concat(),
    )
}

/// What `audit` printed. It must have exited with `status`.
#[track_caller]
fn audited(world: &World, words: &str, status: i32) -> String {
    let output = audit(world, words);
    assert_eq!(output.status, status, "audit {words}: {output:?}");
    output.stdout + &output.stderr
}

fn verdict(world: &World) -> (i32, Value) {
    let verified = audit(world, "verify --json");
    (verified.status, verified.json()["line"].clone())
}

/// The `.jsonl` files in the state folder whose names start so, a log's in their order.
fn files(world: &World, start: &str) -> Vec<PathBuf> {
    let names = fs::read_dir(world.path("../state"))
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = names
        .filter(|name| name.starts_with(start) && name.ends_with(".jsonl"))
        .collect();
    names.sort_by_key(|name| name.rsplit('.').nth(1).unwrap().parse().unwrap_or(u64::MAX));
    names
        .iter()
        .map(|name| world.path("../state").join(name))
        .collect()
}

fn joined(files: &[PathBuf]) -> String {
    files
        .iter()
        .map(|file| fs::read_to_string(file).unwrap())
        .collect()
}

/// Through all segments.
fn records(world: &World, kind: &str) -> Vec<Value> {
    let log = joined(&files(world, "audit."));
    let mark = format!("\"type\":\"{kind}\",\"prev\"");
    log.lines()
        .filter(|line| line.contains(&mark))
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

fn found(world: &World, what: &str) -> Vec<Value> {
    records(world, "recovery")
        .into_iter()
        .filter(|record| record["found"].as_str().unwrap().contains(what))
        .collect()
}

fn copy(from: &Path, to: &Path) {
    assert!(
        Command::new("cp")
            .arg("-aT")
            .arg(from)
            .arg(to)
            .status()
            .unwrap()
            .success()
    );
}

/// Appends a record as a holder of the key with this seed would, and returns its `seq`. The next run signs for it.
fn append_as(world: &World, seed: &str, kind: &str, members: Value) -> u64 {
    let mac = |key: &[u8], text: &str| {
        Hmac::<Sha256>::new_from_slice(key)
            .unwrap()
            .chain_update(text)
            .finalize()
            .into_bytes()
    };
    let log = fs::read_to_string(world.log()).unwrap();
    let last = log.lines().last().unwrap();
    let seq = serde_json::from_str::<Value>(last).unwrap()["seq"]
        .as_u64()
        .unwrap()
        + 1;
    let mut record = json!({"seq": seq, "type": kind, "prev": leaf(last), "time": "2026-01-01T00:00:00Z", "run": "by hand"});
    record
        .as_object_mut()
        .unwrap()
        .extend(members.as_object().unwrap().clone());
    let start = record.to_string().strip_suffix('}').unwrap().to_owned();
    let tag = mac(
        &mac(&hex::decode(seed).unwrap(), "ravenclaws audit tag 1"),
        &start,
    );
    append(
        world,
        &format!("{start},\"tag\":\"{}\"}}\n", hex::encode(tag)),
    );
    seq
}

fn seed(world: &World) -> String {
    world
        .read("../state/signing.key")
        .lines()
        .next()
        .unwrap()
        .into()
}

fn append_own(world: &World, kind: &str, members: Value) -> u64 {
    append_as(world, &seed(world), kind, members)
}

/// Builds `faults.c`, and returns a way to run the binary with one of its faults.
fn with_faults(world: &World) -> impl Fn(&str, &str, &[&str]) -> Command {
    let library = world.root.join("faults.so");
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "tests/cli/audit/faults.c", "-o"])
        .arg(&library)
        .status();
    assert!(built.unwrap().success());
    move |fault, value, args| {
        let mut command = world.command(args);
        command.env("LD_PRELOAD", &library).env(fault, value);
        command
    }
}
