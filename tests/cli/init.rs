//! `init`, completions and man pages.

use serde_json::json;

use crate::world::{World, assert_has};

#[test]
fn init_writes_a_short_trusted_config_that_suits_the_project() {
    let world = World::new();
    for name in ["Cargo.toml", "Gemfile", "main.tf", "prod.tfstate"].iter() {
        drop(world.write(name, ""));
    }
    assert_eq!(
        world.ok(&["init", "--json"]).json()["kinds"],
        json!(["Rust", "Ruby", "Terraform"])
    );
    let text = world.read("ravenclaws.toml");
    assert!(text.lines().count() < 40, "{text}");
    let schema = std::fs::read_to_string(
        text.lines()
            .next()
            .unwrap()
            .strip_prefix("#:schema ")
            .unwrap(),
    )
    .unwrap();
    assert_eq!(
        schema,
        std::fs::read_to_string("policies/config.schema.json").unwrap()
    );
    let checked = world.ok(&["policy", "check", "--json"]);
    assert_eq!(
        (checked.json(), &*checked.stderr),
        (
            json!({"ok": true, "warnings": [], "tests": 2, "failures": []}),
            ""
        )
    );
    world.ok(&[
        "policy",
        "explain",
        "shell",
        r#"{"command": "curl https://rubygems.org/"}"#,
    ]);
    world.shell("touch made").ok();
    assert_eq!(
        world
            .call("read_file", json!({"path": "prod.tfstate"}))
            .denied_by(),
        "denied_paths"
    );
    let publish = json!({"tool": "shell", "arguments": {"command": "gem push x"}});
    assert_eq!(world.explain([publish])[0]["effect"], "ask");
}

#[test]
fn every_kind_of_project_gets_a_config_whose_tests_hold_under_each_preset() {
    let kinds: serde_json::Value =
        toml::from_str(&std::fs::read_to_string("policies/projects.toml").unwrap()).unwrap();
    for (index, kind) in kinds["kind"].as_array().unwrap().iter().enumerate() {
        let world = World::new();
        world.write(kind["markers"][0].as_str().unwrap(), "");
        for preset in ["developer", ["strict", "read-only"][index % 2]] {
            world.ok(&["init", "--force", "--preset", preset]);
            assert_eq!(world.ok(&["policy", "check"]).stderr, "");
        }
    }
}

#[test]
fn init_replaces_nothing_unasked_follows_no_link_and_refuses_the_home_folder() {
    let world = World::new();
    assert_has(
        world.ok(&["init", "--print"]).stdout,
        "extends = \"developer\"",
    );
    world.link("ravenclaws.toml", "../outside/secret.txt");
    assert_has(world.run(&["init"]).stderr, "--force");
    world.ok(&["init", "--force"]);
    assert_eq!(world.read("../outside/secret.txt"), "canary\n");
    assert_has(
        world.run(&["init", "--workdir", "../home"]).stderr,
        "not a project's folder",
    );
}

#[test]
fn bash_completes_commands_and_each_has_a_man_page_with_examples() {
    let world = World::new();
    world.write("completions", world.ok(&["completions", "bash"]).stdout);
    let typed = "COMP_WORDS=(ravenclaws policy le); COMP_CWORD=2; _ravenclaws ravenclaws le policy; echo $COMPREPLY";
    assert_eq!(
        world
            .unguarded(&format!("source completions; {typed}"))
            .stdout,
        "learn\n"
    );
    assert_has(world.ok(&["man"]).stdout, ".TH ravenclaws 1");
    world.ok(&["man", "pages"]);
    assert_has(
        world.read("pages/ravenclaws-policy-learn.1"),
        "ravenclaws policy learn \\-\\-since 1h",
    );
    let help = world.ok(&["install", "--help"]).stdout;
    assert!(
        help.contains("ravenclaws install claude-code --undo") && !help.contains('\x1b'),
        "{help}"
    );
}
