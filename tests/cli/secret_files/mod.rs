//! Secrets in files reach neither programs nor the model, and no stand-in takes a secret's place.

mod results;
mod writing;

use serde_json::json;

use crate::client::Client;
use crate::jail::assert_stopped;
use crate::world::{OPEN, World, assert_has};

const PREFIX: &str = "ravenclaws_stand_in_";
const TOKEN: &str = "plum-7-orchard-42";
const NPMRC: &str = "registry=https://r.test/\n//r.test/:_authToken=plum-7-orchard-42\n";

/// The first stand-in in `text`.
#[track_caller]
fn stand_in(text: &str) -> String {
    let start = text
        .find(PREFIX)
        .unwrap_or_else(|| panic!("no stand-in: {text}"));
    text[start..start + PREFIX.len() + 24].into()
}

fn with_npmrc() -> World {
    let world = World::with(OPEN);
    world.write(".npmrc", NPMRC);
    world
}

/// Each file has a secret of its own that starts with `canary`.
const FILES: [(&str, &str); 12] = [
    (".npmrc", "//r.test/:_authToken=canary1\n"),
    (".envrc", "use nix\nexport API_TOKEN=canary2\n"),
    ("prod.env", "STRIPE=canary3\n"),
    ("infra/prod.tfvars", "db_password = \"canary4\"\n"),
    (
        "infra/terraform.tfstate",
        r#"{"outputs": {"a": {"value": "canary5"}}}"#,
    ),
    ("secrets.yaml", "db:\n  word: canary6\n"),
    (
        "credentials.json",
        r#"{"installed": {"client_secret": "canary7"}}"#,
    ),
    (
        "deploy/acme-41f.json",
        r#"{"type": "service_account", "private_key": "canary8"}"#,
    ),
    (
        ".mcp.json",
        r#"{"mcpServers": {"a": {"env": {"API_KEY": "canary9"}}}}"#,
    ),
    (
        ".claude/settings.local.json",
        r#"{"env": {"GITHUB_TOKEN": "canary10"}}"#,
    ),
    (
        "server.pem",
        "-----BEGIN PRIVATE KEY-----\ncanary11\n-----END PRIVATE KEY-----\n",
    ),
    (
        ".git/config",
        "[remote \"origin\"]\n\turl = https://me:canary12@h.test/a\n",
    ),
];

#[test]
fn no_tool_shows_the_secrets_in_well_known_files_with_no_config() {
    let world = World::new();
    for (name, content) in FILES {
        world.write(name, content);
    }
    let mut client = Client::start(&world);
    for (name, _) in FILES {
        assert_has(world.unguarded(&format!("cat {name}")).stdout, "canary");
        let answers = [
            client.call("read_file", json!({"path": name})),
            client.call("shell", json!({"command": format!("cat {name}")})),
        ];
        for answer in answers {
            assert!(!answer.0.to_string().contains("canary"), "{}", answer.0);
            if name.ends_with("tfstate") {
                assert_eq!(answer.denied_by(), "secret_files");
            } else {
                assert_has(answer.ok(), PREFIX);
            }
        }
    }

    let search = client.call("search_files", json!({"path": ".", "pattern": "canary"}));
    assert_eq!(search.ok(), "[no matches]");
    // It is the program that does not have them, and not only its result.
    let count = "grep -r canary . | wc -l";
    assert_eq!(
        client.call("shell", json!({"command": count})).stdout(),
        "0\n"
    );
    assert_eq!(world.unguarded(count).stdout, "12\n");
}

#[test]
fn separate_runs_programs_and_tools_agree_on_a_stand_in_and_another_user_does_not() {
    let world = with_npmrc();
    let read = world.call("read_file", json!({"path": ".npmrc"}));
    assert_eq!(read.ok(), NPMRC.replace(TOKEN, &stand_in(read.ok())));
    assert_eq!(world.shell("cat .npmrc").stdout(), read.ok());
    assert_ne!(with_npmrc().shell("cat .npmrc").stdout(), read.ok());
}

#[test]
fn credentials_cannot_be_copied_or_moved_into_sight() {
    let world = with_npmrc();
    world.write(".bundle/config", "BUNDLE_TOKEN: abc\n");
    world
        .jailed("mkdir sub; mv .npmrc sub/; mv sub/.npmrc .")
        .ok();
    assert_has(
        world.shell("cp .npmrc copy").error(),
        ".npmrc holds credentials",
    );
    assert_stopped(
        &world,
        &[
            "tar cf ${TMPDIR:-.}/a.tar .npmrc",
            "ln .npmrc linked",
            "mv .bundle elsewhere",
            "mv .npmrc ${TMPDIR:-.}/plain",
        ],
    );
}

#[test]
fn a_file_that_is_named_in_an_allowlist_or_made_by_the_command_is_shown_as_it_is() {
    let world = World::with(&format!("{OPEN}read_only_paths = ['.npmrc', 'a.pem']"));
    let key = format!(
        "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n",
        "Ab3/".repeat(16)
    );
    world.write(".npmrc", NPMRC);
    world.write("a.pem", &key);
    assert_eq!(
        world.shell("cat .npmrc a.pem").stdout(),
        format!("{NPMRC}{key}")
    );
    assert_eq!(world.call("read_file", json!({"path": "a.pem"})).ok(), key);
    world
        .jailed("cat a.pem > made.pem; cmp a.pem made.pem")
        .ok();
    world.jailed("cmp a.pem made.pem").error();
}

const ENV: &str =
    "# ask Jo\nDEBUG=true\nDATABASE_URL=sqlite:///real.db\nAPI_KEY=plum-7-orchard-42\nKEY=hush\n";

#[test]
fn a_program_gets_the_names_and_harmless_values_of_an_environment_file() {
    let world = World::with(OPEN);
    world.write(".env", ENV);
    let answer = world.shell("source .env; echo $DEBUG $DATABASE_URL ${API_KEY%_*} ${KEY%_*}");
    assert_eq!(
        answer.stdout(),
        "true sqlite:///real.db ravenclaws_stand_in ravenclaws_stand_in\n"
    );
    assert_has(answer.ok(), "usable_secrets");
    assert_eq!(
        world.call("read_file", json!({"path": ".env"})).denied_by(),
        "secret_files"
    );
    assert_eq!(world.shell("cat .env").denied_by(), "secret_files");
    assert_has(
        world.jailed("source .env; : > $KEY.db").error(),
        "its name has a stand-in",
    );
}

#[test]
fn an_environment_file_that_is_a_link_gets_stand_ins_too() {
    let world = World::with(OPEN);
    world.write("conf/local", ENV);
    world.link(".env.local", "conf/local");
    let answer = world.shell("source .env.local; echo $DEBUG ${API_KEY%_*}");
    assert_eq!(answer.stdout(), "true ravenclaws_stand_in\n");
}

#[test]
fn without_a_jail_an_environment_file_cannot_be_sourced() {
    let world = World::with(&format!("{OPEN}sandbox_enabled = false"));
    assert_eq!(world.shell("source .env").denied_by(), "secret_files");
}

#[test]
fn a_usable_secret_reaches_programs_and_no_result() {
    let world = World::with(&format!(
        "{OPEN}usable_secrets = ['.env', '.npmrc', '../outside/.netrc']"
    ));
    world.write(".env", ENV);
    world.write(".npmrc", "_auth=pear-9-garden-17\n");
    world.write(
        "../outside/.netrc",
        "machine h.test password a1b2c3d4e5f6a7\n",
    );
    for name in [".env", ".npmrc", "../outside/.netrc"] {
        let digest = format!("sha256sum {name}");
        assert_eq!(world.shell(&digest).ok(), world.unguarded(&digest).stdout);
    }

    let answer = world.shell(
        "cat .env .npmrc ../outside/.netrc; source .env; echo $API_KEY >&2; echo $API_KEY | base64",
    );
    assert_has(answer.ok(), "DEBUG=true");
    for secret in [TOKEN, "hush", "pear-9", "a1b2c3", "cGx1bS03"] {
        assert!(!answer.0.to_string().contains(secret), "{}", answer.0);
    }
    assert_eq!(
        world.call("read_file", json!({"path": ".env"})).denied_by(),
        "secret_files"
    );
    assert_stopped(
        &world,
        &["cp .env copy", "tar cf a.tar .env", "echo A=1 >> .env"],
    );
}

#[test]
fn usable_secrets_in_a_found_config_need_trust() {
    let world = World::new();
    world.write(
        "ravenclaws.toml",
        format!("{OPEN}usable_secrets = ['.env']"),
    );
    assert_eq!(world.shell("wc -c .env").denied_by(), "secret_files");
    assert_has(world.ok(&["trust"]).stdout, "usable_secrets");
    assert_eq!(world.shell("wc -c .env").ok(), "9 .env\n");
}
