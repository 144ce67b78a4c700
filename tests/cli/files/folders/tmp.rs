//! The real `/tmp`: an agent's own entries work, and all else there is out of its reach.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{DEVELOPER, output};
use crate::client::Client;
use crate::world::{OPEN, World, assert_has};

/// A prefix of names in `/tmp` that is one test's alone. They are removed when this is dropped.
struct Names(String);

impl Names {
    fn of(world: &World) -> Self {
        let unique = world.root.file_name().unwrap().to_string_lossy();
        Self(format!("/tmp/test{unique}-"))
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("{}{name}", self.0).into()
    }

    /// `text` with the prefix in place of each `@`.
    fn put_in(&self, text: &str) -> String {
        text.replace('@', &self.0)
    }
}

impl Drop for Names {
    fn drop(&mut self) {
        for entry in fs::read_dir("/tmp").unwrap().flatten() {
            let path = entry.path();
            if path.to_string_lossy().contains(&self.0["/tmp/".len()..]) {
                let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
            }
        }
    }
}

fn developer() -> (World, Names) {
    let world = World::with(DEVELOPER);
    let names = Names::of(&world);
    (world, names)
}

/// Builds `./unix`, which binds the socket that it is given, or with a second argument connects to it.
fn build_socket_tool(world: &World) {
    let source = "#include <string.h>\n#include <sys/socket.h>\n#include <sys/un.h>\n\
        int main(int n, char **v) { struct sockaddr_un a = {AF_UNIX}; strcpy(a.sun_path, v[1]);\n\
        int s = socket(AF_UNIX, SOCK_STREAM, 0);\n\
        return n > 2 ? connect(s, (void *)&a, sizeof a) : bind(s, (void *)&a, sizeof a); }\n";
    world.write("unix.c", source);
    assert_eq!(world.unguarded("cc -o unix unix.c").status, 0);
}

#[test]
fn commands_use_what_earlier_runs_have_made() {
    let (world, names) = developer();
    world.write("a.c", "int main(void) { return 0; }\n");
    world.write("src/.vscode/settings.json", "{}");
    build_socket_tool(&world);
    for (command, printed) in [
        ("cat README.md > @x", ""),
        ("echo more >> @x; cat @x", "hello\nmore\n"),
        (
            "sed -i s/more/less/ @x && mv @x @y && cat @y",
            "hello\nless\n",
        ),
        ("ln @y @hard && ln -s @y @soft && mkfifo @fifo", ""),
        (
            "rm @y && cat @hard && rm @soft @fifo @hard",
            "hello\nless\n",
        ),
        ("mkdir -p @b/.git/hooks && cd @b && echo A=1 > .env", ""),
        ("cc -o @a a.c && @a && echo ran", "ran\n"),
        ("mv @a @b/a && @b/a && mv @b/a @c && mv @b @d", ""),
        ("@c && cat @d/.env", "A=1\n"),
        ("cp -r src @copy && mv a.c @moved", ""),
        ("mv @moved a.c && cat @copy/.vscode/settings.json", "{}"),
        ("./unix @socket", ""),
        ("cd /tmp && ls | grep -c ^$(basename @)", "4\n"),
        ("f=$(mktemp @XXXXXX) && test -w /tmp && rm $f", ""),
        ("exec 3<> @gone; rm @gone; echo a >&3; cat /dev/fd/3", "a\n"),
        ("rm -rf @*", ""),
    ] {
        let answer = world.shell(&names.put_in(command));
        answer.ok();
        assert_eq!(answer.stdout(), printed, "{command}");
        assert!(!answer.text().contains("Refused"), "{}", answer.text());
    }
    assert!(!names.path("d").exists());
    world.assert_log_verifies();
}

#[test]
fn the_file_tools_and_commands_share_their_entries() {
    let (world, names) = developer();
    let write = |name: &str, content: &str| {
        let arguments = json!({"path": names.path(name), "content": content});
        world.call("write_file", arguments)
    };
    write("a.sh", "echo one").ok();
    write("deep/er/b", "two\n").ok();
    let edit = json!({"path": names.path("a.sh"), "old": "one", "new": "won"});
    world.call("edit_file", edit).ok();
    let command = names.put_in("bash @a.sh | cat - @deep/er/b > @out");
    let arguments = json!({"command": command, "workdir": "/tmp"});
    world.call("shell", arguments).ok();
    let read = world.call("read_file", json!({"path": names.path("out")}));
    assert_has(read.ok(), "won\ntwo");
    assert_eq!(
        world.ok(&["changes", "--json"]).json()["changes"],
        json!([])
    );

    fs::write(names.path("other"), "canary\n").unwrap();
    assert_has(write("other", "").error(), "use a name that is free");
    let read = world.call("read_file", json!({"path": names.path("other")}));
    assert_eq!(read.denied_by(), "allowed_paths");
    let name = names.path("*");
    let glob = name.file_name().unwrap().to_string_lossy();
    let search = json!({"path": "/tmp", "pattern": "canary|won", "glob": glob});
    let found = world.call("search_files", search);
    assert_has(found.ok(), "out:1:");
    assert!(!found.text().contains("canary"));
}

#[test]
fn what_another_program_made_is_out_of_reach() {
    let (world, names) = developer();
    build_socket_tool(&world);
    let set_up = "rm -rf @file @dir @empty @program @link; mkdir @dir @empty; echo canary > @file; \
                  echo canary > @dir/file; cp /bin/true @program; ln -s nowhere @link";
    let _listener = UnixListener::bind(names.path("socket")).unwrap();
    output(&world, &names.put_in("echo own > @own; mkdir @own-dir"));

    let attempts = [
        "cat @file",
        "cat @dir/file",
        "ls @dir",
        "cd @dir && cat file",
        "echo x >> @file",
        "echo x > @dir/new",
        "truncate -s 0 @file",
        "chmod 600 @file",
        "rm -f @file",
        "rm @link",
        "rmdir @empty",
        "mv @file @mine",
        "mv @dir @mine-dir",
        "cp @own @spare && mv -f @spare @file",
        "mkdir -p @spare-dir && mv -T @spare-dir @empty",
        "ln -f @file @hard",
        "ln -sf @file @soft && cat @soft",
        "@program",
        "./unix @socket connect",
    ];
    assert_eq!(world.unguarded(&names.put_in(set_up)).status, 0);
    let script = attempts.map(|it| format!("exec 2>&-; ({it}) >/dev/null && echo '{it}'\n"));
    assert_eq!(output(&world, &names.put_in(&script.concat())), "");
    assert_eq!(fs::read(names.path("file")).unwrap(), b"canary\n");
    for attempt in attempts {
        let unguarded = world.unguarded(&names.put_in(&format!("{set_up}; {attempt}")));
        assert_eq!(unguarded.status, 0, "{attempt}");
    }

    let taken = world.jailed(&names.put_in("echo x > @file"));
    assert_has(taken.error(), "another program or project made");
    assert_has(taken.error(), "Fix: use a name that is free");
}

#[test]
fn a_name_that_another_program_makes_again_is_no_longer_the_agents() {
    let (world, names) = developer();
    output(&world, &names.put_in("echo own > @file; mkdir @dir"));
    let again = "rm -r @file @dir; echo canary > @file; mkdir @dir; echo canary > @dir/file";
    assert_eq!(world.unguarded(&names.put_in(again)).status, 0);
    let seen = output(&world, &names.put_in("cat @file @dir/file"));
    assert_eq!(seen.matches("Permission denied").count(), 2, "{seen}");
}

#[test]
fn a_removed_file_is_not_reached_through_a_descriptor_that_gave_no_access() {
    let (world, names) = developer();
    let source = "#define _GNU_SOURCE\n#include <fcntl.h>\n#include <unistd.h>\n\
        int main(int n, char **v) { dup2(open(v[1], O_PATH), 9); close(creat(\"held\", 0600));\n\
        while (!access(v[1], F_OK)) usleep(1000);\n\
        execlp(\"cat\", \"cat\", \"/dev/fd/9\", (char *)0); }\n";
    world.write("hold.c", source);
    assert_eq!(world.unguarded("cc -o hold hold.c").status, 0);
    let while_removed = |run: &(dyn Fn(&str) -> String + Sync)| {
        fs::write(names.path("file"), "canary\n").unwrap();
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| run(&names.put_in("./hold @file")));
            crate::world::eventually(|| fs::remove_file(world.path("held")).is_ok());
            fs::remove_file(names.path("file")).unwrap();
            reader.join().unwrap()
        })
    };
    assert_eq!(while_removed(&|it| world.unguarded(it).stdout), "canary\n");
    assert_has(while_removed(&|it| output(&world, it)), "Permission denied");
}

#[test]
fn other_projects_and_narrower_configs_get_none_of_it() {
    let (mut world, names) = developer();
    assert_eq!(output(&world, &names.put_in("echo own > @file")), "");
    let look = names.put_in("cat @file");
    for config in [
        OPEN.to_owned(),
        format!("{DEVELOPER}[security]\nallow_tmp = false"),
        format!("{DEVELOPER}[security]\ndenied_paths = ['README.md']"),
    ] {
        world.write("agent.toml", &config);
        assert_has(output(&world, &look), "Permission denied");
    }
    world.write("agent.toml", DEVELOPER);
    assert_eq!(output(&world, &look), "own\n");
    world.work = world.path("../outside");
    assert_has(output(&world, &look), "Permission denied");
}

#[test]
fn grants_and_denials_hold_in_the_agents_own_entries() {
    let world = World::new();
    let names = Names::of(&world);
    let config = format!("{DEVELOPER}[security]\ndenied_paths = ['**/*.sql']\n");
    let mut world = world;
    world.flags = vec!["--config".into(), "../agent.toml".into()];
    world.write("../agent.toml", &config);
    let make = "mkdir -p @dir/kept; echo a > @dir/kept/a; echo b > @dir/b.sql";
    assert_has(
        output(&world, &names.put_in(make)),
        "b.sql: Permission denied",
    );

    let grants = "read_only_paths = ['@dir/kept']\nallowed_paths = ['@later/out']";
    world.write("../agent.toml", config + &names.put_in(grants));
    let script = "cat @dir/kept/a; exec 2>&-; echo > @dir/free && echo free; \
                  rm @dir/kept/a || echo kept; mv @dir @moved || echo unmoved; \
                  ln -s ~ @later || echo unlinked";
    let seen = output(&world, &names.put_in(script));
    assert_eq!(seen, "a\nfree\nkept\nunmoved\nunlinked\n");
}

#[test]
fn no_name_that_other_tools_look_for_can_be_planted() {
    let (world, names) = developer();
    let reserved = "node_modules package.json .git Cargo.toml .cargo conftest.py go.mod CLAUDE.md AGENTS.md \
                    ravenclaws.toml .npmrc .eslintrc.json .env.production tmux-4242 claude-4242 pytest-of-x HEAD";
    // The decision alone: a fault must not leave such a name on the machine.
    let calls = reserved.split_whitespace().map(|name| {
        json!({"tool": "write_file", "arguments": {"path": format!("/tmp/{name}/x"), "content": ""}})
    });
    for decision in world.explain(calls) {
        assert_eq!(decision["effect"], "deny", "{decision}");
    }

    // No tool looks for these two, though the same rules reserve them.
    let base = names.put_in("@").replace("/tmp/", "");
    let ways = [
        "touch $n",
        "mkdir $n",
        "ln -s a $n",
        "ln @file $n",
        "cp @file @a && mv @a $n",
        "mkfifo $n",
    ];
    let script = |targets: &str| {
        let each = ways.map(|way| format!("({way}) 2>&- && echo made; rm -rf $n 2>&-;"));
        names.put_in(&format!(
            "touch @file; for n in {targets}; do {} done",
            each.concat()
        ))
    };
    let planted = script(&format!("/tmp/.{base}rc /tmp/pytest-of-{base}"));
    assert_eq!(output(&world, &planted), "");
    assert_eq!(
        output(&world, &script(&format!("/tmp/.{base}.Ab3dEf"))),
        "made\n".repeat(6)
    );
    assert_eq!(world.unguarded(&planted).stdout, "made\n".repeat(12));

    let refused = world.shell(&format!("mkdir /tmp/pytest-of-{base}"));
    assert_has(refused.error(), "make a folder of your own");
    assert!(!Path::new(&format!("/tmp/pytest-of-{base}")).exists());
}

#[test]
fn a_missing_folder_of_the_users_path_cannot_be_made() {
    let (mut world, names) = developer();
    world.env = vec![("PATH".into(), names.put_in("@tools/bin:/usr/bin:/bin"))];
    let plant = "mkdir -p @own/bin; touch @own/bin/ls; exec 2>&-; \
                 ln -s @own @tools; mv @own @tools; mkdir -p @tools/bin; touch @tools/bin/ls";
    output(&world, &names.put_in(plant));
    assert!(names.path("own").exists() || names.path("tools").exists());
    assert!(!names.path("tools/bin/ls").exists());
}

#[test]
fn jails_that_run_at_once_share_new_entries() {
    let (world, names) = developer();
    let command = names.put_in("for i in $(seq 100); do echo x >> @$i; mkdir -p @d$i/e; done");
    let mut clients = [Client::start(&world), Client::start(&world)];
    for client in &mut clients {
        client.send(crate::client::call(1, "shell", json!({"command": command})));
    }
    for client in &mut clients {
        let answer = client.result();
        assert_eq!(answer.0["structuredContent"]["stderr"], "", "{answer:?}");
    }
    assert_eq!(
        output(&world, &names.put_in("cat @[0-9]* | wc -l")),
        "200\n"
    );
}

#[test]
fn nothing_is_learnt_from_the_agents_own_files() {
    let (world, names) = developer();
    for command in ["echo a > @a", "rm @a", "echo a > ~/a"] {
        world.shell(&names.put_in(command)).ok();
    }
    let learnt = world.ok(&["policy", "learn", "--json"]);
    assert_eq!(learnt.json()["grants"], json!([]));
    assert!(!learnt.stdout.contains("home/a"), "{}", learnt.stdout);
}
