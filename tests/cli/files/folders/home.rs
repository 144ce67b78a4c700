//! The shell's `HOME`: what lasts there, what is made anew, and who shares it.

use std::fs;

use serde_json::json;

use super::{DEVELOPER, output};
use crate::client::Client;
use crate::world::{World, assert_has};

#[test]
fn the_home_lasts_for_its_project_until_it_is_cleaned() {
    let mut world = World::with(DEVELOPER);
    let home = output(&world, "echo mine > ~/note; echo -n ~");
    assert_eq!(output(&world, "cat ~/note"), "mine\n");
    assert!(!world.path("../home/note").exists());

    let project = world.work.clone();
    world.work = world.path("../outside");
    let seen = output(&world, &format!("cat ~/note {home}/note"));
    assert_has(&seen, "No such file");
    assert_has(&seen, "Permission denied");
    world.work = project;

    assert_has(world.ok(&["cache", "list"]).stdout, "  home\n");
    world.ok(&["cache", "clean", "home"]);
    assert_has(output(&world, "cat ~/note"), "No such file");
}

#[test]
fn a_narrower_config_shares_no_home_with_a_wider_one() {
    let world = World::with(DEVELOPER);
    output(&world, "cp README.md ~/copy");
    let reading = "[security]\nread_only_paths = ['.']\nallowed_shell_commands = ['*']\n";
    let denying = format!("{DEVELOPER}[security]\ndenied_paths = ['README.md']\n");
    for config in [reading, &denying] {
        world.write("agent.toml", config);
        let seen = output(&world, "touch ~/left; cat ~/copy");
        assert_has(seen, "copy: No such file");
    }
    world.write("agent.toml", DEVELOPER);
    assert_eq!(output(&world, "cat ~/copy; ls ~ | grep left"), "hello\n");
}

#[test]
fn settings_do_not_carry_into_the_next_run() {
    let world = World::with(DEVELOPER);
    world.write("../home/.npmrc", "fund=false\n");
    let files = "~/.gitconfig ~/.config/git/config ~/.config/git/ignore ~/.npmrc ~/.pip/pip.conf \
                 ~/.config/pip/pip.conf ~/.m2/settings.xml $CARGO_HOME/config.toml ~/.config/other";
    let search = format!("grep -ls planted {files} | wc -l");
    let plant =
        format!("for f in {files}; do mkdir -p $(dirname $f); echo planted >> $f; done; {search}");
    assert_eq!(output(&world, &plant), "9\n");
    assert_eq!(
        output(&world, &format!("{search}; cat ~/.npmrc ~/.config/other")),
        "1\nfund=false\nplanted\n"
    );
}

#[test]
fn nothing_left_in_the_home_misleads_or_stops_the_next_run() {
    let world = World::with(&format!(
        "{DEVELOPER}[security]\nread_only_paths = ['~/notes']\n"
    ));
    world.write("../home/notes/todo", "milk\n");
    world.write("../home/.npmrc", "fund=false\n");
    world.write("../outside/pip.conf", "the user's\n");
    let outside = world.path("../outside").display().to_string();

    for plant in [
        format!("ln -s {outside}/secret.txt .npmrc; ln -s {outside} .config; ln -s {outside} .pip"),
        "mkdir -p .npmrc/a .gitconfig/b; touch .config; chmod 0 .npmrc/a".into(),
        "mkdir -p .config/git; mkfifo .npmrc .gitconfig; chmod 0 .config/git .config .".into(),
    ] {
        let clear = "set -e; cd; rm -rf .npmrc .gitconfig .config";
        assert_eq!(output(&world, &format!("{clear}; {plant}")), "");
        let look = "cat ~/.npmrc ~/notes/todo; ls ~/.config/git/ignore ~/.pip 2>&- | wc -l";
        assert_eq!(output(&world, look), "fund=false\nmilk\n1\n", "{plant}");
    }
    assert_eq!(world.read("../outside/secret.txt"), "canary\n");
    assert_eq!(fs::read_dir(outside).unwrap().count(), 2);
}

#[test]
fn a_new_grant_takes_the_place_of_what_the_home_had_there() {
    let world = World::with(DEVELOPER);
    assert_eq!(output(&world, "mkdir ~/notes; touch ~/notes/todo"), "");
    world.write("../home/notes/todo", "milk\n");
    let config = format!("{DEVELOPER}[security]\nread_only_paths = ['~/notes']\n");
    world.write("agent.toml", config);
    assert_eq!(output(&world, "cat ~/notes/todo"), "milk\n");
}

#[test]
fn two_runs_share_the_home_and_keep_each_others_links() {
    let mut world = World::with(&format!(
        "{DEVELOPER}[security]\nread_only_paths = ['~/notes']\n"
    ));
    world.write("../home/notes/todo", "milk\n");
    let mut first = Client::start(&world);
    let read = json!({"command": "cat $HOME/notes/todo $HOME/note"});
    first
        .call("shell", json!({"command": "echo first > $HOME/note"}))
        .ok();

    let other = world.write("other.toml", DEVELOPER);
    world.flags = vec!["--config".into(), other.display().to_string()];
    assert_eq!(output(&world, "echo second >> ~/note"), "");
    assert_eq!(first.call("shell", read).stdout(), "milk\nfirst\nsecond\n");
}

#[test]
fn the_password_file_names_the_jails_home() {
    let world = World::with(DEVELOPER);
    let script = "eval home=~$(id -un); [ $home = $HOME ] && echo same; \
                  getent passwd $(id -u) | grep -c \":$HOME:\"; id -un daemon";
    assert_eq!(output(&world, script), "same\n1\ndaemon\n");
}

#[test]
fn installed_programs_are_found_but_shadow_nothing() {
    let world = World::with("[security]\nallowed_paths = ['.']\nallowed_shell_commands = ['*']\n");
    let install = "mkdir -p ~/.local/bin; cd ~/.local/bin; \
                   printf '#!/bin/sh\\necho own\\n' > tool; chmod +x tool; cp tool cat; cp tool rg";
    assert_eq!(output(&world, install), "");
    assert_eq!(world.shell("tool").stdout(), "own\n");
    assert_eq!(world.shell("cat README.md; tool").stdout(), "hello\nown\n");

    // An exact list allows the user's program of that name, and there is none.
    world.write(
        "agent.toml",
        "[security]\nallowed_paths = ['.']\nallowed_shell_commands = ['tool']\n",
    );
    assert_has(world.shell("tool").text(), "not found");
}
