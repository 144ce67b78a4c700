//! A stand-in that is written back to its place becomes its value. Anywhere else, the write fails.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{NPMRC, PREFIX, TOKEN, stand_in, with_npmrc};
use crate::client::Client;
use crate::world::{assert_has, eventually};

/// The ways in which programs save a file. Each applies the `sed` script in `$1`.
const SAVES: [&str; 7] = [
    "sed -i \"$1\" .npmrc",
    "sed \"$1\" .npmrc > new && mv new .npmrc",
    "sed \"$1\" .npmrc > $TMPDIR/new && mv $TMPDIR/new .npmrc",
    "sed \"$1\" .npmrc > $TMPDIR/new && cp $TMPDIR/new .npmrc",
    "text=$(sed \"$1\" .npmrc); echo \"$text\" > .npmrc",
    "text=$(sed \"$1\" .npmrc); echo \"$text\" 1<> .npmrc",
    "text=$(sed \"$1\" .npmrc); rm .npmrc; echo \"$text\" > .npmrc",
];

#[test]
fn however_a_program_saves_the_file_its_credential_stays_and_undo_brings_back_the_real_file() {
    let world = with_npmrc();
    let mut client = Client::start(&world);
    for save in SAVES.into_iter().chain(["sed -i.bak \"$1\" .npmrc"]) {
        world.write(
            "save.sh",
            format!("{save}\ngrep -c {PREFIX} .npmrc; grep -c new.test .npmrc"),
        );
        let command = "bash save.sh s,https://r.test,https://new.test,";
        assert_eq!(
            client.call("shell", json!({"command": command})).ok(),
            "1\n1\n",
            "{save}"
        );
        assert_eq!(
            world.read(".npmrc"),
            NPMRC.replacen("r.test", "new.test", 1),
            "{save}"
        );

        world.ok(&["undo", "--yes"]);
        assert_eq!(world.read(".npmrc"), NPMRC, "{save}");
    }
}

#[test]
fn however_a_program_saves_it_a_stand_in_under_another_host_or_name_fails_with_a_note() {
    let world = with_npmrc();
    let mut client = Client::start(&world);
    for save in SAVES {
        world.write("save.sh", save);
        for script in ["s,//r.test/:,//evil.test/:,", "s,:_authToken,:description,"] {
            let answer = client.call(
                "shell",
                json!({"command": format!("bash save.sh {script}")}),
            );
            assert_has(
                answer.error(),
                "line 2 has a stand-in for a secret that was not in that place",
            );
            assert_eq!(world.read(".npmrc"), NPMRC, "{save}");
            assert!(!world.path("new").exists(), "{save}");
        }
    }
}

#[test]
fn a_file_that_is_written_in_place_keeps_its_mode_and_takes_additions() {
    let world = with_npmrc();
    fs::set_permissions(world.path(".npmrc"), fs::Permissions::from_mode(0o600)).unwrap();
    world.jailed("echo a=1 >> .npmrc; exec 3>> .npmrc; echo b=2 >&3; echo c=3 >> .npmrc; sed -i s/a=1/a=0/ .npmrc").ok();
    world
        .call(
            "write_file",
            json!({"path": ".npmrc", "content": "d=4\n", "append": true}),
        )
        .ok();
    assert_eq!(world.read(".npmrc"), format!("{NPMRC}a=0\nb=2\nc=3\nd=4\n"));
    assert_eq!(
        world
            .path(".npmrc")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}

#[test]
fn a_command_leaves_a_stand_in_in_no_other_file() {
    let world = with_npmrc();
    let pasted = stand_in(world.shell("cat .npmrc").stdout());
    for command in [
        "cat .npmrc > copy".into(),
        "cat .npmrc > README.md".into(),
        "mkdir d; cat .npmrc > d/copy; mv d e".into(),
        format!("echo {pasted} >> README.md"),
        format!("sed -i s/hello/{pasted}/ README.md"),
        format!("rm README.md; echo {pasted} > README.md"),
        format!("echo //e.test/:_authToken={pasted} >> .npmrc"),
    ] {
        assert_has(world.shell(&command).error(), "Not saved");
        assert_eq!(
            world.unguarded(&format!("grep -rl {PREFIX} .")).stdout,
            "",
            "{command}"
        );
        assert_eq!(world.read("README.md"), "hello\n", "{command}");
        assert_eq!(world.read(".npmrc"), NPMRC, "{command}");
    }
    world
        .shell("cat .npmrc > \"$TMPDIR/copy\"; cat .npmrc > test.log")
        .ok();
    world
        .shell(&format!(
            "echo {PREFIX}0123456789abcdef01234567 > manual.md"
        ))
        .ok();
}

#[test]
fn a_file_that_was_moved_before_it_got_a_stand_in_keeps_its_content() {
    let world = with_npmrc();
    world.jailed("mv README.md a; cat .npmrc >> a").error();
    assert_eq!(world.read("a"), "hello\n");
    world
        .jailed("echo more >> a; mv a b; cat .npmrc > b")
        .error();
    assert_eq!(world.read("b"), "hello\nmore\n");
}

#[test]
fn a_jobs_files_are_saved_and_checked_while_it_runs() {
    let world = with_npmrc();
    let mut client = Client::start(&world);
    let command = "cat .npmrc > copy; echo a=1 >> .npmrc; read -t 60 <> \"$TMPDIR/fifo\"";
    client
        .call("shell", json!({"command": "mkfifo \"$TMPDIR/fifo\""}))
        .ok();
    client
        .call("shell", json!({"command": command, "background": true}))
        .ok();
    eventually(|| world.read(".npmrc") == format!("{NPMRC}a=1\n"));
    eventually(|| !world.path("copy").exists());
    assert_eq!(
        client.call("job", json!({"id": 1})).0["structuredContent"]["running"],
        true
    );
}

#[test]
fn the_file_tools_put_a_value_back_in_its_place_and_nowhere_else() {
    let world = with_npmrc();
    let source = format!("let a = 1;\nlet key = '{TOKEN}';\n");
    world.write("a.js", &source);
    let mut client = Client::start(&world);
    let shown = client
        .call("read_file", json!({"path": ".npmrc"}))
        .ok()
        .to_owned();
    let pasted = stand_in(&shown);

    let moved = shown.replace("//r.test/:", "//evil.test/:");
    for (tool, arguments) in [
        ("write_file", json!({"path": ".npmrc", "content": moved})),
        (
            "write_file",
            json!({"path": "sub/.npmrc", "content": shown}),
        ),
        (
            "write_file",
            json!({"path": "a.js", "content": pasted, "append": true}),
        ),
        (
            "edit_file",
            json!({"path": ".npmrc", "old": "//r.test/:", "new": "//evil.test/:"}),
        ),
        (
            "edit_file",
            json!({"path": ".npmrc", "old": "=ravenclaws", "new": "="}),
        ),
        (
            "edit_file",
            json!({"path": "a.js", "old": "1;", "new": pasted}),
        ),
    ] {
        assert_has(client.call(tool, arguments).error(), "stand-in");
    }
    // Whether an edit succeeds must not tell what the value is.
    let guess = json!({"path": ".npmrc", "old": "=plum", "new": "=plum"});
    assert_has(
        client.call("edit_file", guess).error(),
        "is not in the file",
    );
    assert_eq!(world.read(".npmrc"), NPMRC);
    assert!(!world.path("sub").exists());

    client
        .call(
            "write_file",
            json!({"path": ".npmrc", "content": format!("a=1\n{shown}")}),
        )
        .ok();
    let line = format!("_authToken={pasted}\n");
    client
        .call(
            "edit_file",
            json!({"path": ".npmrc", "old": line, "new": format!("{line}b=2\n")}),
        )
        .ok();
    assert_eq!(world.read(".npmrc"), format!("a=1\n{NPMRC}b=2\n"));

    let shown = client
        .call("read_file", json!({"path": "a.js"}))
        .ok()
        .replace("a = 1", "a = 2");
    client
        .call("write_file", json!({"path": "a.js", "content": shown}))
        .ok();
    assert_eq!(world.read("a.js"), source.replace("a = 1", "a = 2"));
}

#[test]
fn git_stores_no_stand_in_in_a_message_or_a_binary_file() {
    let world = with_npmrc();
    let pasted = stand_in(world.shell("cat .npmrc").stdout());
    world.unguarded(
        "git init -q && git config user.name a && git config user.email a@a.test \
         && git commit -q --allow-empty -m first",
    );
    world.write("seed.db", format!("\0\0{pasted}\0"));

    for command in [
        format!("git commit --allow-empty -m 'for {pasted}'"),
        format!("git commit --allow-empty -m ok --author '{pasted} <a@a.test>'"),
        format!("git tag -a v1 -m 'for {pasted}'"),
        "git add seed.db".into(),
    ] {
        assert_has(world.shell(&command).error(), "a stand-in for a secret");
    }
    let stored = "git cat-file --batch-all-objects --batch | grep -ac ravenclaws_stand_in";
    assert_eq!(world.unguarded(stored).stdout, "0\n");

    world
        .shell("git commit --allow-empty -m second && git tag -a v1 -m one")
        .ok();
    world.unguarded("git add seed.db");
    assert_eq!(world.unguarded(stored).stdout, "1\n");
}

#[test]
fn an_example_token_in_source_code_does_not_stop_an_edit() {
    let token = ["ghp", "Zq8Lw3Xn7Rt2Vb6Km9Pd4Hs1Jf5Gc0Ya8Ue3"].join("_");
    let world = with_npmrc();
    world.write("a.py", format!("token = '{token}'\n"));
    let mut client = Client::start(&world);

    let rename = json!({"path": "a.py", "old": "token = ", "new": "sample = "});
    client.call("edit_file", rename).ok();
    assert_eq!(world.read("a.py"), format!("sample = '{token}'\n"));

    let replace = json!({"path": "a.py", "old": format!("'{token}'"), "new": "None"});
    client.call("edit_file", replace).ok();
    assert_eq!(world.read("a.py"), "sample = None\n");
}

#[test]
fn after_many_removals_a_credential_still_comes_back_and_a_stray_stand_in_is_still_named() {
    let world = with_npmrc();
    for number in 0..600 {
        world.write(&format!("many/{number}"), "text");
    }
    let answer = world.shell(
        "rm -r many; text=$(cat .npmrc); rm .npmrc README.md; \
         echo \"$text\" > .npmrc; echo \"$text\" > README.md",
    );
    assert_has(answer.error(), "README.md now has a stand-in");
    assert_eq!(world.read(".npmrc"), NPMRC);
    world.ok(&["undo"]);
    assert_eq!(world.read("README.md"), "hello\n");
}
