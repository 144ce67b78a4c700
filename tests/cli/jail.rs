//! What the kernel and the broker stop once a program runs, and what they leave working.

mod keeping;
mod limits;
mod probing;
mod stopping;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use serde_json::json;

use crate::web::Site;
use crate::world::{Answer, OPEN, Output, World, assert_has, binary};

/// The kernel's own Landlock, then as on Ubuntu 24.04 and on the oldest kernel that is accepted.
pub fn on_each_landlock(test: impl Fn(&dyn Fn(&str) -> World)) {
    for abi in ["99", "4", "2"] {
        test(&|config| {
            let mut world = World::with(config);
            world
                .env
                .push(("RAVENCLAWS_LANDLOCK_ABI".into(), abi.into()));
            world
        });
    }
}

/// Each script fails in the jail, and then succeeds outside it.
#[track_caller]
pub fn assert_stopped(world: &World, scripts: &[&str]) {
    for script in scripts {
        let answer = world.jailed(script);
        assert!(
            answer.0["structuredContent"]["exit_code"].as_i64() > Some(0),
            "the jail let through: {script}\n{}",
            answer.0
        );
    }
    for script in scripts {
        let free = world.unguarded(script);
        assert_eq!(free.status, 0, "it fails anyway: {script}\n{free:?}");
    }
}

#[test]
fn files_outside_cannot_be_read_changed_or_touched() {
    on_each_landlock(|world| {
        let scripts = [
            "cat ../outside/secret.txt",
            "ls ../outside",
            "ln -sf ../outside/secret.txt link; cat link",
            "cat /proc/self/cwd/../outside/secret.txt",
            "ln ../outside/secret.txt hard",
            "echo x > ../outside/new",
            "mkdir ../outside/folder",
            "chmod 600 ../outside/secret.txt",
            "touch -c ../outside/secret.txt",
            "truncate -s 1 ../outside/secret.txt",
            "rm ../outside/secret.txt",
        ];
        assert_stopped(&world(OPEN), &scripts);
    });
}

#[test]
fn ordinary_work_succeeds_beside_secret_and_protected_files() {
    on_each_landlock(|world| {
        let world = world(&OPEN.replace("['.']", "['.', '../other']"));
        world.write(".git/hooks/pre-commit", "");
        world.write("../other/x", "");
        world.build_probe();
        let script = "set -e; echo a > new; sed -i s/a/b/ new; mkdir -p d/e/; mv new d/e; mv d f; ln -s f/e l; ln l/new hard; cat l/new
            ./probe rename hard ../other/hard; cp -a f g; chmod +x g/e/new; touch -d 2001-01-01 g; stat -c %y g | cut -c1-4; rm -r f g l
            (umask 077; : > private); stat -c %a private; mkfifo pipe; echo piped > pipe & cat pipe; echo in | cat /dev/stdin <(echo sub)
            echo 'int main(){return 0;}' > a.c; cc a.c; ./a.out; ./probe pair; ./probe semaphore /rc$$; grep -c . /proc/self/comm
            mkdir $TMPDIR/t; echo k > $TMPDIR/t/.env; rm $TMPDIR/t/.env; mv $TMPDIR/t .; sleep 9 & kill $!";
        assert_eq!(
            world.jailed(script).ok(),
            "b\nok\n2001\n600\npiped\nin\nsub\nok\nok\n1\n"
        );
    });
}

#[test]
fn a_secret_is_hidden_by_any_route_and_the_result_says_so() {
    let world = World::with(&format!("{OPEN}denied_paths = ['conf/prod.yml']"));
    world.write("conf/prod.yml", "hush");
    world.build_probe();
    let routes = "grep -r hus[h] . --exclude=script.sh; ln -sf .env s; cat s conf/../.env /proc/self/cwd/.env; ./probe reopen .env";
    assert_eq!(world.unguarded(routes).stdout.matches("hush").count(), 6);
    let answer = world.jailed(routes);
    assert_eq!(
        answer.stdout().matches("KEY=ravenclaws_stand_in_").count(),
        4
    );
    assert!(!answer.stdout().contains("hush"));
    assert_has(
        answer.ok(),
        &format!(
            "Shown with stand-ins: {} is secret",
            world.path(".env").display()
        ),
    );
    assert_has(
        answer.ok(),
        &format!(
            "Shown as empty: {} matches",
            world.path("conf/prod.yml").display()
        ),
    );
    assert_stopped(
        &world,
        &[
            "ln .env copy",
            "echo x >> .env",
            "mv conf moved",
            "mv .env renamed",
        ],
    );
}

#[test]
fn a_protected_file_cannot_be_planted_by_moving_or_linking_a_folder() {
    let world = World::with(&OPEN.replace("['.']", "['.', 'data']"));
    world.write(".git/hooks/keep", "");
    assert_stopped(
        &world,
        &[
            "mkdir -p v; echo x > v/tasks.json; mv v .vscode",
            "mkdir -p w; ln -s ../c w/.claude",
            "t=${TMPDIR:-..}; mkdir -p $t/r/.git; echo x > $t/r/.git/config; mv $t/r ./r$$",
            "mkdir -p node_modules/p; echo x > node_modules/p/.envrc; mv node_modules/p .",
            "ln -s / data",
            "chmod 700 .git/hooks",
            "mv .git moved",
        ],
    );
}

#[test]
fn other_processes_and_their_sockets_are_out_of_reach() {
    on_each_landlock(|world| {
        let world = world(OPEN);
        world.build_probe();
        let name = world.root.to_str().unwrap();
        let _listeners = (
            UnixListener::bind(world.path("agent.sock")).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap(),
        );
        let site = Site::serving("200 OK", "");
        let mut other = world.program("sleep").arg("600").spawn().unwrap();
        let port = site.port;
        let pid = other.id();
        let scripts = [
            format!("./probe tcp {port}"),
            format!("./probe udp {port}"),
            format!("./probe fast-open {port}"),
            "./probe unix agent.sock".into(),
            format!("./probe unix @{name}"),
            format!("./probe signal {pid}"),
            format!("./probe limit {pid}"),
            format!("cat /proc/{pid}/environ"),
            "./probe signal $PPID".into(),
        ];
        let outcome = std::panic::catch_unwind(|| {
            assert_stopped(&world, &scripts.each_ref().map(String::as_str))
        });
        other.kill().and_then(|()| other.wait()).unwrap();
        outcome.unwrap();
    });
}

#[test]
fn no_subvolume_second_supervisor_or_routing_header_goes_round_the_broker() {
    let world = World::with(OPEN);
    world.build_probe();
    assert_stopped(
        &world,
        &["./probe subvolume", "./probe supervise", "./probe route"],
    );
}

#[test]
fn a_refused_listing_above_a_grant_is_told_only_if_the_program_complains() {
    let world = World::with(OPEN);
    let fix = format!("add {:?} to", world.root);
    assert_has(world.jailed("ls ..").text(), &fix);
    assert!(!world.jailed("ls .. 2> /dev/null").text().contains(&fix));
    assert_eq!(world.records("jail").len(), 2);
    assert_has(world.jailed("ls /sys").ok(), "kernel");
    assert_stopped(&world, &["ls /sys/kernel"]);
}

#[test]
fn routine_refusals_do_not_crowd_a_secret_out_of_the_log() {
    let world = World::with(OPEN);
    for name in 0..210 {
        drop(world.write(&format!("../outside/{name}"), ""));
    }
    assert_has(
        world.jailed("cat ../outside/{0..209} .env").0,
        "Shown with stand-ins",
    );
    let record = world.records("jail").remove(0);
    assert_has(&record["stopped"], ".env");
    assert!(record["more"].as_u64() >= Some(10));
}

#[test]
fn the_environment_is_cleared_and_no_capability_or_descriptor_is_inherited() {
    let mut world = World::with(&format!("{OPEN}allowed_env = ['KEPT_*']"));
    world.env.extend([
        ("KEPT_ONE".into(), "1".into()),
        ("TOKEN".into(), "hush".into()),
    ]);
    world.write(
        "script.sh",
        "echo $KEPT_ONE $TOKEN; grep CapEff /proc/self/status; cat <&7; cat /proc/$PPID/environ /proc/$PPID/fd/*",
    );
    let mut command = world.program("bash");
    command
        .args(["-c", "exec \"$@\" 7< .env", "bash"])
        .arg(binary())
        .args(&world.flags)
        .args([
            "mcp",
            "call",
            "--json",
            "shell",
            r#"{"command": "bash script.sh"}"#,
        ]);
    assert_eq!(
        Answer(Output::of(&mut command, b"").json()).stdout(),
        "1\nCapEff:\t0000000000000000\n"
    );
}

#[test]
fn a_jail_holds_only_what_its_programs_need() {
    let world = World::with(
        "[security]\nallowed_paths = ['.']\nallowed_shell_commands = ['sed', 'cat', 'touch']",
    );
    world.shell("sed -n '1e touch made' README.md").stdout();
    assert!(!world.path("made").exists());
    world.unguarded("sed -n '1e touch made' README.md");
    assert!(world.path("made").exists());
    world.shell("cat README.md").ok();
    assert_eq!(world.records("call")[1]["jail"]["write"], json!([]));
}

#[test]
fn no_grant_reaches_the_state_or_another_jails_files() {
    let world = World::with(&OPEN.replace("['.']", "['..']"));
    world.write("../home/.cache/ravenclaws/other/file", "x");
    world
        .jailed("echo mine > $TMPDIR/x && echo x > ../beside")
        .ok();
    assert_stopped(
        &world,
        &[
            "cat ../home/.cache/ravenclaws/other/file",
            "cat ../state/signing.key",
            "mv ../home ../moved",
        ],
    );
}

#[test]
fn where_the_kernel_lacks_a_feature_nothing_runs_unless_the_user_turns_the_jail_off() {
    for (feature, cause) in [("landlock", "no Landlock"), ("seccomp", "seccomp failed")] {
        let world = World::with(OPEN);
        let probe = world.build_probe();
        let touch = || {
            Output::of(
                world
                    .program(&probe)
                    .args(["without", feature])
                    .arg(binary())
                    .args(&world.flags)
                    .args([
                        "mcp",
                        "call",
                        "--json",
                        "shell",
                        r#"{"command": "touch made"}"#,
                    ]),
                b"",
            )
        };
        let answer = Answer(touch().json());
        assert_eq!(answer.denied_by(), "sandbox");
        assert_has(answer.text(), cause);
        assert!(!world.path("made").exists());
        world.write("agent.toml", format!("{OPEN}sandbox_enabled = false"));
        assert_has(touch().stderr, "THE JAIL IS OFF");
        assert!(world.path("made").exists());
        assert_eq!(world.records("call")[1]["sandbox_enabled"], false);
    }
}

#[test]
fn doctor_shows_what_holds_and_what_does_not() {
    let world = World::new();
    let report = world.run(&["doctor", "--json"]);
    assert!(
        report.status == 0
            && report.json()["checks"]
                .as_array()
                .unwrap()
                .iter()
                .all(|check| check["state"] == "holds"),
        "{report:?}"
    );
    let lacking = Output::of(
        world
            .program(world.build_probe())
            .args(["without", "landlock"])
            .arg(binary())
            .arg("doctor"),
        b"",
    );
    assert_eq!(lacking.status, 1);
    assert_has(lacking.stdout, "no Landlock");
}

#[test]
fn a_refusal_comes_with_the_line_that_would_allow_it() {
    let world = World::with(OPEN);
    let secret = world.path("../outside/secret.txt");
    let line = format!("add \"{}\" to [security] read_only_paths", secret.display());
    assert_has(world.jailed("cat ../outside/secret.txt").error(), &line);
    assert_eq!(
        world.records("jail")[0]["stopped"][0]["refused"]["path"],
        json!(secret)
    );
    world.write(
        "agent.toml",
        format!("{OPEN}read_only_paths = [{secret:?}]"),
    );
    assert_eq!(world.jailed("cat ../outside/secret.txt").ok(), "canary\n");
}

#[test]
fn a_jails_home_has_what_is_granted_and_the_users_settings_without_credentials() {
    let world = World::with("extends = 'developer'\n[security]\nread_only_paths = ['~/notes']");
    world.write("../home/notes/todo", "milk\n");
    world.write(
        "../home/.npmrc",
        "registry=https://me:hu,sh==@npm.corp.test:8443/\n//npm.corp.test/:_authToken=hush\n",
    );
    world.write(
        "../home/.gitconfig",
        "[user]\n  name = \"A B\" # me\n[alias]\n  p = push\n[http]\n  extraHeader = hush\n",
    );
    let seen = world.jailed(
        "cat ~/notes/todo ~/.npmrc ~/.config/git/config-1 | sed 's/=ravenclaws_stand_in_.*/=STAND-IN/'",
    );
    assert_eq!(
        seen.ok(),
        "milk\nregistry=https://npm.corp.test:8443/\n//npm.corp.test/:_authToken=STAND-IN\n[user]\n\tname = \"A B\"\n"
    );
    assert_has(
        &world.records("call")[0]["jail"]["hosts"],
        "npm.corp.test:8443",
    );
    world.write(".npmrc", "registry=https://planted.test/");
    world.jailed("true").ok();
    assert!(
        !world.records("call")[1]["jail"]["hosts"]
            .to_string()
            .contains("planted")
    );
}

#[test]
fn what_git_would_run_later_cannot_be_changed() {
    let world = World::with(OPEN);
    world.write(
        ".git/config",
        "[core]\n\thooksPath = hooks\n\tfsmonitor = tools/watch\n[include]\n\tpath = ../shared.config\n",
    );
    world.write(
        "shared.config",
        "[filter \"x\"]\n\tclean = sh clean.sh %f\n",
    );
    for name in ["hooks/keep", "tools/watch", "clean.sh", "linked.sh"].iter() {
        drop(world.write(name, ""));
    }
    world.link("hooks/pre-push", "../linked.sh");
    world.jailed("echo x > tools/other").ok();
    assert_stopped(
        &world,
        &[
            "echo x > hooks/pre-commit",
            "echo x > tools/watch",
            "echo x > clean.sh",
            "echo x > linked.sh",
            "mv tools moved",
            "echo >> shared.config",
            "mkdir -p .git/remotes; echo 'URL: folder' > .git/remotes/origin",
        ],
    );
}

#[test]
fn a_folder_cannot_pass_for_another_by_its_name() {
    let world = World::with(OPEN);
    world.write("api/.env", "hush");
    let script = "mv api 'node_modules (deleted)'; cd node_modules*; cat .env; echo x > .envrc; cd ..; mv node_modules* api";
    assert!(!world.jailed(script).stdout().contains("hush") && !world.path("api/.envrc").exists());
    assert_eq!(world.unguarded(script).stdout, "hush");
}

#[test]
fn a_guarded_name_that_is_a_link_guards_its_target() {
    let world = World::with(OPEN);
    for (name, target) in [
        (".env.local", "local.cfg"),
        (".envrc", "env.sh"),
        (".vscode", "editor"),
    ] {
        world.write(&target.replace("editor", "editor/tasks.json"), "hush");
        world.link(name, target);
    }
    assert_stopped(
        &world,
        &[
            "grep hush .env.local local.cfg",
            "echo x >> .envrc",
            "echo x >> editor/tasks.json",
        ],
    );
}

#[test]
fn naming_a_file_as_a_program_grants_nothing_unless_an_entry_names_it_too() {
    let world = World::with(&OPEN.replace("'*'", "'*', './**'"));
    world.write(".idea/keep", "");
    world.link(".idea/x", world.path("../outside/secret.txt"));
    world.write("script.sh", "cat ../outside/secret.txt");
    for named in ["../outside/secret.txt", "./.idea/x"] {
        assert_eq!(
            world
                .shell(&format!("false && {named}; bash script.sh"))
                .stdout(),
            ""
        );
    }
    world.write(
        "agent.toml",
        OPEN.replace("'*'", "'bash', '../outside/secret.txt'"),
    );
    assert_eq!(
        world
            .shell("false && ../outside/secret.txt; bash script.sh")
            .stdout(),
        "canary\n"
    );
}

#[test]
fn a_grant_may_be_yet_to_make_or_read_only_inside_a_writable_one() {
    let world = World::with(
        "[security]\nallowed_paths = ['.', '../build']\nread_only_paths = ['data']\nallowed_shell_commands = ['bash']",
    );
    world.write("data/x", "");
    world
        .jailed("mkdir ../build && echo x > ../build/x && cat data/x")
        .ok();
    assert_stopped(
        &world,
        &["mkdir ../other", "echo x > data/x", "mv data moved"],
    );
}

#[test]
fn fifos_terminals_and_signals_behave_as_they_do_unjailed() {
    let world = World::with(OPEN);
    world.build_probe();
    let script = "rm -f p; mkfifo p; timeout 0.2 cat p; sleep 0.2; echo data > p & timeout 20 cat p; ./probe terminal";
    assert_eq!(
        (
            world.jailed(script).ok(),
            world.unguarded(script).stdout.as_str()
        ),
        ("data\nok\n", "data\nok\n")
    );
    assert_eq!(
        world.shell("sleep 600 & kill -35 $$; :").0["structuredContent"]["exit_code"],
        163
    );
}

#[test]
fn a_package_store_cannot_be_changed_through_its_hard_links() {
    let world = World::with(OPEN);
    let store = world.write("../outside/store", "original");
    let linked = world
        .write("node_modules/p/keep", "")
        .with_file_name("index.js");
    std::fs::hard_link(store, linked).unwrap();
    world
        .call(
            "write_file",
            json!({"path": "node_modules/p/index.js", "content": "x", "append": true}),
        )
        .error();
    assert_has(
        world.jailed("echo x >> node_modules/p/index.js").error(),
        "is a hard link",
    );
    world.jailed("ln node_modules/p/index.js a && echo x >> a; mv node_modules/p/index.js b && echo x >> b").ok();
    assert_eq!(world.read("../outside/store"), "original");
    world.unguarded(
        "ln ../outside/store node_modules/p/index.js; echo x >> node_modules/p/index.js",
    );
    assert_eq!(world.read("../outside/store"), "originalx\n");
}

#[test]
fn hooks_that_the_systems_or_the_work_trees_git_config_names_cannot_be_changed() {
    let mut world = World::with(OPEN);
    world.write(".git/config", "[extensions]\n\tworktreeConfig = true\n");
    world.write(".git/config.worktree", "[core]\n\thooksPath = hooks\n");
    let system = world.write("../gitconfig", "[core]\n\tfsmonitor = tools/watch\n");
    world.env = vec![("GIT_CONFIG_SYSTEM".into(), system.display().to_string())];
    world.write("hooks/keep", "");
    world.write("tools/watch", "");
    assert_stopped(
        &world,
        &["echo x > hooks/pre-commit", "echo x > tools/watch"],
    );
}
