//! What a jailed program can learn of files and processes without opening them, and whether that is true.

use std::os::unix::fs::PermissionsExt;

use crate::jail::{assert_stopped, on_each_landlock};
use crate::world::{OPEN, World, assert_has, eventually, is_running};

#[test]
fn a_permission_test_is_false_where_the_operation_would_be_refused() {
    let world = World::with(&format!("{OPEN}read_only_paths = ['../data']"));
    world.write("../data/file", "");
    world.write(".git/HEAD", "");
    world.write(".envrc", "");
    let tool = world.write("../outside/tool", "#!/bin/sh\n");
    std::fs::set_permissions(tool, std::fs::Permissions::from_mode(0o755)).unwrap();
    world.jailed("[ -w . ] && [ -w README.md ] && [ -r ../data ] && [ -r ../data/file ] && [ -e ../outside ]").ok();
    world
        .jailed("[ -r /etc/resolv.conf ] && cat /etc/resolv.conf")
        .ok();
    assert_eq!(
        world
            .shell("[ -w . ] && [ ! -w ../data ] && echo right")
            .ok(),
        "right\n"
    );
    assert_stopped(
        &world,
        &[
            "[ -w ../data ]",
            "[ -w ../data/file ]",
            "[ -w .. ]",
            "[ -w .env ]",
            "[ -w .envrc ]",
            "[ -w .git/HEAD ]",
            "[ -r ../outside ]",
            "[ -r ../outside/secret.txt ]",
            "[ -x ../outside/tool ]",
            "/usr/bin/test -w ../data",
            "find ../data -writable | grep .",
        ],
    );
}

#[test]
fn a_script_that_uses_shared_memory_as_a_folder_is_told_that_tests_miss_its_files() {
    let world = World::with(OPEN);
    assert_has(
        world
            .jailed("echo x > /dev/shm/made; [ -e /dev/shm/made ] || true")
            .ok(),
        "do not find them",
    );
}

#[test]
fn watches_and_attributes_need_a_grant() {
    let world = World::with(OPEN);
    world.build_probe();
    assert_eq!(
        world
            .unguarded("for f in . .. ../outside .env; do ./probe label $f || exit; done")
            .status,
        0
    );
    world
        .jailed(
            "./probe watch . && ./probe watch .env && ./probe attribute . && ./probe attributes .",
        )
        .ok();
    assert_stopped(
        &world,
        &[
            "./probe watch ../outside",
            "./probe watch ../outside/secret.txt",
            "ln -sfn ../outside link; ./probe watch link",
            "./probe attribute ../outside",
            "./probe attributes ../outside",
            "./probe attribute ..",
            "./probe attribute .env",
        ],
    );
}

#[test]
fn only_the_jails_own_command_lines_can_be_read() {
    on_each_landlock(|world| {
        let world = world(OPEN);
        let key = format!("605.{}", std::process::id());
        let mut other = world.program("sleep").arg(&key).spawn().unwrap();
        eventually(|| is_running(&key));
        let pid = other.id();
        let script = format!(
            "cat /proc/{pid}/cmdline /proc/{pid}/task/{pid}/cmdline /proc/[0-9]*/cmdline; true"
        );
        let jailed = world.jailed(&script);
        let named = world.shell(&format!("cat /proc/{pid}/cmdline"));
        let unguarded = world.unguarded(&format!("cat /proc/{pid}/cmdline"));
        other.kill().unwrap();
        other.wait().unwrap();

        assert_has(unguarded.stdout, &key);
        assert_has(jailed.stdout(), "script.sh");
        for answer in [jailed, named] {
            assert!(!answer.text().contains(&key));
            assert_has(
                answer.text(),
                "the command lines of processes outside this run",
            );
        }
    });
}
