//! Dependencies' sources, and which home `~` stands for.

use serde_json::json;

use super::{DEVELOPER, output};
use crate::client::Client;
use crate::world::{OPEN, World, assert_has};

const CRATE: &str = ".cargo/registry/src/index/a-1.0/lib.rs";
const MODULE: &str = "go/pkg/mod/a@v1/a.go";
const LIBRARY: &str = ".rustup/toolchains/stable/lib/rustlib/src/lib.rs";
const ARTIFACT: &str = ".m2/repository/a/1/a.pom";

fn with_stores(config: &str) -> World {
    let world = World::with(config);
    for file in [CRATE, MODULE, LIBRARY, ARTIFACT] {
        world.write(&format!("../home/{file}"), "source\n");
    }
    world
}

#[test]
fn the_users_stores_are_read_under_each_spelling_and_never_written() {
    let world = with_stores(DEVELOPER);
    let real = world.path("../home").display().to_string();
    let mut client = Client::start(&world);
    for file in [CRATE, MODULE, LIBRARY, ARTIFACT] {
        for home in ["~", "$HOME", &real] {
            let path = format!("{home}/{file}");
            assert_has(
                client.call("read_file", json!({"path": path})).ok(),
                "source",
            );
            // For a command, `~/.m2/repository` is the one that the jail's Maven fills.
            if file != ARTIFACT || home == real {
                let found = client.call("shell", json!({"command": format!("grep ^s {path}")}));
                assert_eq!(found.ok(), "source\n", "{path}");
            }
        }
        let write = json!({"path": format!("{real}/{file}"), "content": ""});
        assert_eq!(
            client.call("write_file", write).denied_by(),
            "allowed_paths"
        );
        output(&world, &format!("echo > ~/{file}; echo > {real}/{file}"));
        assert_eq!(world.read(&format!("../home/{file}")), "source\n");
    }
    let header = client.call("read_file", json!({"path": "/usr/include/stdio.h"}));
    assert_has(header.ok(), "include");
}

#[test]
fn credentials_beside_a_store_stay_hidden_and_a_narrower_config_gets_no_store() {
    let world = with_stores(DEVELOPER);
    for file in [
        ".cargo/credentials.toml",
        ".m2/settings-security.xml",
        ".gradle/gradle.properties",
    ] {
        let path = world.write(&format!("../home/{file}"), "password=canary\n");
        world.call("read_file", json!({"path": path})).denied_by();
        let seen = output(&world, &format!("cat ~/{file} {}", path.display()));
        assert!(!seen.contains("canary"), "{seen}");
    }
    for config in ["extends = 'read-only'", OPEN] {
        world.write("agent.toml", config);
        let read = world.call("read_file", json!({"path": format!("~/{CRATE}")}));
        assert_eq!(read.denied_by(), "allowed_paths");
    }
}

#[test]
fn what_a_build_has_fetched_is_found_by_the_printed_path_and_the_usual_one() {
    let world = with_stores(DEVELOPER);
    let mut client = Client::start(&world);
    let fetch =
        "d=$CARGO_HOME/registry/src/index/b; mkdir -p $d; echo fetched > $d/lib.rs; echo -n $d";
    world.write("fetch.sh", fetch);
    let built = client.call("shell", json!({"command": "bash fetch.sh"}));
    for folder in [built.stdout(), "~/.cargo/registry/src/index/b"] {
        let found = client.call("shell", json!({"command": format!("cat {folder}/lib.rs")}));
        assert_eq!(found.ok(), "fetched\n");
        let search = json!({"path": folder, "pattern": "fetched"});
        assert_has(client.call("search_files", search).ok(), "lib.rs");
    }
}

#[test]
fn the_packages_beside_a_program_on_the_path_are_read() {
    let mut world = World::with(DEVELOPER);
    world.write("../python/bin/python3", "");
    let package = world.write("../python/lib/python3.12/site-packages/a.py", "source\n");
    let other = world.write("../python/etc/settings", "canary\n");
    let folder = world.path("../python/bin");
    world.env = vec![("PATH".into(), format!("{}:/usr/bin:/bin", folder.display()))];
    assert_has(
        world.call("read_file", json!({"path": package})).ok(),
        "source",
    );
    assert_eq!(
        world.shell(&format!("cat {}", package.display())).ok(),
        "source\n"
    );
    world.call("read_file", json!({"path": other})).denied_by();
}

#[test]
fn the_tilde_is_the_jails_home_unless_it_names_a_file_of_the_users() {
    let world = World::with(DEVELOPER);
    world.write("../home/Documents/plan", "canary\n");
    world.write("../home/.config/tool/settings", "canary\n");
    let write = |path: &str| world.call("write_file", json!({"path": path, "content": "one\n"}));
    write("~/.config/new/a").ok();
    let command = "mkdir -p ~/.local/bin && cat ~/.config/new/a > ~/b && ls ~";
    assert_has(world.shell(command).ok(), "b\n");
    assert_has(
        world.call("read_file", json!({"path": "$HOME/b"})).ok(),
        "one",
    );
    assert!(!world.path("../home/b").exists());

    for path in [
        "~/Documents/new",
        "~/.config/tool/settings",
        "~/.bashrc",
        "~/.ssh/config",
    ] {
        write(path).denied_by();
        world.shell(&format!("echo x > {path}")).denied_by();
    }
    let read = world.shell("cat ~/Documents/plan");
    assert_has(
        read.error(),
        "home/Documents/plan\" to [security] read_only_paths",
    );
    world.shell("rm -rf ~").denied_by();
}
