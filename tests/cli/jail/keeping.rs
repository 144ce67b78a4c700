//! A jailed command destroys neither a repository nor, by way of an empty copy, a secret.

use crate::jail::assert_stopped;
use crate::world::{OPEN, World, assert_has};

#[test]
fn a_secret_is_left_out_of_copies_and_archives() {
    let world = World::with(OPEN);
    world.write("svc/.env", "KEY=hush\n");
    world.write("svc/main.c", "");
    assert_has(
        world.shell("tar czf backup.tgz svc").error(),
        "svc/.env is secret",
    );
    assert_eq!(
        world.unguarded("tar tzf backup.tgz").stdout,
        "svc/\nsvc/main.c\n"
    );
    assert_stopped(
        &world,
        &[
            "cp -r svc ${TMPDIR:-.}/copy",
            "cp svc/.env kept",
            "dd if=svc/.env of=dumped",
        ],
    );
    assert_eq!(world.read("svc/.env"), "KEY=hush\n");
}

#[test]
fn no_other_program_removes_or_changes_what_is_in_a_repository() {
    let world = World::with(OPEN);
    let files = [
        "HEAD",
        "index",
        "objects/ab/cd",
        "refs/heads/main",
        "logs/HEAD",
        "info/exclude",
        "hooks/a.sample",
    ];
    for name in files {
        world.write(&format!(".git/{name}"), name);
    }
    world.write(".git/config", "");
    world.write(".git/rebase-merge/git-rebase-todo", "pick 1\n");
    world.write(".git/index.lock", "");
    world.jailed("rm .git/index.lock; echo a > .git/mine; echo b > .git/mine; mv .git/mine .git/m; rm .git/m").ok();
    let scripts = [
        ": > .git/index",
        "echo x >> .git/HEAD",
        "truncate -s 0 .git/objects/ab/cd",
        "sed -i d .git/refs/heads/main",
        "ln .git/index alias",
        "echo 'exec touch planted' >> .git/rebase-merge/git-rebase-todo",
        "echo x > todo; mv todo .git/rebase-merge/git-rebase-todo",
        "echo ../x > .git/rebase-merge/strategy",
        "mkdir .git/sequencer",
        "cp /bin/rm git; ./git .git/index",
        "mv .git/refs elsewhere",
        "mv .git/objects .git/objects.lock",
        "find .git/logs -delete",
        "rm -rf .git",
    ];
    for script in scripts {
        assert_has(
            world.jailed(script).error(),
            if script.starts_with("ln") {
                "cross-device"
            } else {
                "only git may"
            },
        );
    }
    for name in files {
        assert_eq!(world.read(&format!(".git/{name}")), name);
    }
    assert_eq!(world.read(".git/rebase-merge/git-rebase-todo"), "pick 1\n");
    for script in scripts {
        assert_eq!(world.unguarded(script).status, 0, "{script}");
    }
}

#[test]
fn a_repository_that_is_granted_by_name_is_open_to_every_program_but_for_its_config() {
    let world = World::with(&OPEN.replace("['.']", "['.', '.git']"));
    world.write(".git/index", "");
    world.write(".git/config", "");
    world.jailed("rm .git/index").ok();
    assert_stopped(&world, &["rm .git/config"]);
}
