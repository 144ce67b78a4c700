//! Naming a secret file without reading it, and making an environment file where there is none.

use std::fs;

use serde_json::json;

use crate::client::Client;
use crate::world::{OPEN, World, assert_has, eventually};

const TEMPLATE: &str = "API_TOKEN=change-me\nPORT=3000\n";
const USERS: &str = "API_TOKEN=hush-0123456789\n";

fn project() -> World {
    let world = World::with(OPEN);
    world.write(".env.example", TEMPLATE);
    world
}

fn write(world: &World, path: &str, content: &str) -> crate::world::Answer {
    world.call("write_file", json!({"path": path, "content": content}))
}

#[test]
fn a_secret_can_be_named_but_not_read() {
    let world = project();
    world.write("keys/server.key", "hush");
    world.write("shared.cfg", "KEY=hush");
    world.link(".env.local", "shared.cfg");
    let commands = [
        ("ls -la .env", " 9 "),
        ("ls .env.local keys/server.key", "keys/server.key"),
        ("stat -c %s .env", "9"),
        ("du -b .env", "9"),
        ("test -f .env && [ -s .env ] && echo there", "there"),
    ];
    for (command, shown) in commands {
        let answer = world.shell(command);
        assert_has(answer.stdout(), shown);
        assert!(
            !answer.ok().contains("hush") && !answer.text().contains("[ravenclaws]"),
            "{answer:?}"
        );
    }
    assert_eq!(world.shell("ls .env; wc .env").denied_by(), "secret_files");
    assert_eq!(
        world
            .shell("ls -l ../outside/.env ../outside/secret.txt")
            .denied_by(),
        "allowed_paths"
    );
}

#[test]
fn a_command_makes_an_environment_file_and_can_use_change_and_remove_it() {
    let world = project();
    let copied = world.shell("cp .env.example .env.test && cat .env.test");
    assert_eq!(copied.stdout(), TEMPLATE);
    assert_eq!(world.read(".env.test"), TEMPLATE);

    let steps = [
        "echo DEBUG=1 >> .env.test",
        "sed -i s/3000/4000/ .env.test",
        "chmod 600 .env.test",
        "mv .env.test .env.ci",
        "cp .env.ci copy.txt",
        "mv .env.ci moved.txt",
        "touch .env.test",
        "echo A=b > .env.new && wc -c < .env.new",
        "rm .env.test",
    ];
    for command in steps {
        let answer = world.shell(command);
        assert!(!answer.ok().contains("Fix:"), "{command}: {answer:?}");
    }
    assert_eq!(
        world.read("moved.txt"),
        "API_TOKEN=change-me\nPORT=4000\nDEBUG=1\n"
    );
    assert_eq!(world.read("copy.txt"), world.read("moved.txt"));
    assert!(!world.path(".env.test").exists() && !world.path(".env.ci").exists());
}

#[test]
fn the_file_tools_make_an_environment_file_and_share_it_with_commands() {
    let world = project();
    write(&world, "api/.env", TEMPLATE).ok();
    let edit = json!({"path": "api/.env", "old": "3000", "new": "4000"});
    world.call("edit_file", edit).ok();
    world.shell("echo A=b >> api/.env").ok();
    let append = json!({"path": "api/.env", "content": "C=d\n", "append": true});
    world.call("write_file", append).ok();

    let expected = "API_TOKEN=change-me\nPORT=4000\nA=b\nC=d\n";
    assert_eq!(
        world.call("read_file", json!({"path": "api/.env"})).ok(),
        expected
    );
    assert_eq!(world.jailed("cat api/.env").stdout(), expected);
}

#[test]
fn an_environment_file_is_secret_once_the_user_has_written_in_it() {
    let attempts = [
        "cp .env.example .env.test",
        "echo A=b >> .env.test",
        "sed -i s/A/B/ .env.test",
        "cp .env.example new && mv new .env.test",
        "cp .env.example .env.new && mv .env.new .env.test",
        "mv .env.test .env.other",
        "rm .env.test",
    ];
    let world = project();
    world.shell("cp .env.example .env.test").ok();
    world.write(".env.test", USERS);

    assert_eq!(
        world
            .call("read_file", json!({"path": ".env.test"}))
            .denied_by(),
        "secret_files"
    );
    assert_eq!(write(&world, ".env.test", "").denied_by(), "secret_files");
    assert!(!world.jailed("cat .env.test").text().contains("hush"));
    for command in attempts {
        assert_eq!(
            world.shell(command).denied_by(),
            "secret_files",
            "{command}"
        );
        world.jailed(command).error();
        assert_eq!(world.read(".env.test"), USERS, "{command}");
    }
    for command in attempts {
        world.write(".env.test", USERS);
        assert_eq!(world.unguarded(command).status, 0);
    }
}

#[test]
fn a_program_keeps_no_way_into_a_file_that_the_user_fills_in() {
    let world = project();
    let script = "exec 3<> .env.a 4<> draft; ln draft other; mv draft .env.b
                  touch .env.c; mkfifo pipe; cp .env.c pipe &
                  until ls -l /proc/$!/fd | grep -q env.c; do sleep 0.01; done; : > ready
                  until [ -e filled ]; do sleep 0.01; done
                  cat <&3; cat <&4; cat other; cat pipe; echo late >&3; echo late >&4";
    world.write("script.sh", script);
    let mut client = Client::start(&world);
    client.send(crate::client::call(
        1,
        "shell",
        json!({"command": "bash script.sh"}),
    ));
    eventually(|| world.path("ready").exists());
    for name in [".env.a", ".env.b", ".env.c", "filled"] {
        world.write(name, USERS);
    }

    assert!(!client.result().text().contains("hush"));
    assert_eq!(world.read(".env.a"), USERS);
    assert_eq!(world.read(".env.b"), USERS);
}

#[test]
fn a_new_environment_file_is_no_way_to_copy_a_secret_or_plant_anything() {
    let world = project();
    world.write(".env", USERS);
    world.write(".npmrc", "//registry.test/:_authToken=hush-0123456789\n");
    fs::create_dir(world.path(".gemini")).unwrap();
    let attempts = [
        "cp .env .env.a",
        "mv .env .env.b",
        "ln .env .env.c",
        "ln -s README.md .env.d",
        "mv .npmrc .env.e",
        "echo A=b > .gemini/.env",
        "echo A=b > ../outside/.env",
        "echo A=b > new.key",
    ];
    for command in attempts {
        world.jailed(command).error();
    }
    world.jailed("cat .env | tee .env.f");
    assert_eq!(world.read(".env.f"), "");
    assert!(!world.jailed("cat .env.*").text().contains("hush"));
    assert_eq!(
        write(&world, ".gemini/.env", "A=b").denied_by(),
        "secret_files"
    );

    let read_only = World::with("[security]\nallowed_paths = ['out']\nread_only_paths = ['.']");
    write(&read_only, ".env.test", "A=b").denied_by();
}

#[test]
fn a_usable_secret_is_kept_from_results_in_a_new_environment_file_too() {
    let world = World::with(&format!("{OPEN}usable_secrets = ['.env']"));
    world.write(".env", USERS);
    world
        .jailed("read -r line < .env; echo $line > .env.test")
        .ok();
    assert_eq!(world.read(".env.test"), USERS);
    let shown = world.call("read_file", json!({"path": ".env.test"}));
    assert_has(shown.ok(), "API_TOKEN=ravenclaws_stand_in_");
    assert_has(
        world.shell("cat .env.test").stdout(),
        "API_TOKEN=ravenclaws_stand_in_",
    );
}

#[test]
fn undo_removes_a_new_environment_file() {
    let world = project();
    world.shell("cp .env.example .env.test").ok();
    world.ok(&["undo", "--yes"]);
    assert!(!world.path(".env.test").exists());
}

#[test]
fn git_add_says_that_it_leaves_a_new_environment_file_out() {
    let world = project();
    world.unguarded("git init -q");
    let answer = world.shell("cp .env.example .env.test; git add -A");
    assert_has(answer.ok(), ".env.test has a secret file's name");
    assert!(!answer.text().contains("/.env has"), "{answer:?}");

    world.write(".gitignore", ".env.test\n");
    let answer = world.shell("git add -A");
    assert!(!answer.ok().contains("Skipped"), "{answer:?}");

    fs::remove_file(world.path(".gitignore")).unwrap();
    let answer = world.shell("git add -f .env.test; git add -A; git ls-files");
    assert_has(answer.stdout(), ".env.test");
    assert!(!answer.ok().contains("Skipped"), "{answer:?}");
}
