//! Every Fix works when it is followed.
//!
//! [`kinds`] has an entry for each check and each violation. An example is refused, its Fix is applied to
//! the project's own config as a user would apply it, and the same call then passes.

mod following;
mod kinds;

use std::os::unix::net::UnixListener;

use ravenclaws_jail::Violation;
use serde_json::{Value, json};

use crate::client::Client;
use crate::web::Site;
use crate::world::{Answer, World, assert_has, eventually, fixture};

/// A call that is refused. In its texts, `$ROOT` is the world's folder, `$SITE` and `$PORT` are a
/// loopback site's, and `$SERVER` is the entry of a server named `s`.
#[derive(Clone)]
struct Example {
    config: String,
    tool: &'static str,
    arguments: Value,
    /// Runs unguarded, before anything else.
    setup: &'static str,
    /// A call that comes first in the same run.
    after: Option<(&'static str, Value)>,
    /// Whether `policy learn` must propose the entry that the Fix names.
    is_learnt: bool,
    flags: &'static [&'static str],
    /// For a Fix that is no edit of the config: words that it must have, and what they ask for.
    remedy: Option<(&'static str, Remedy)>,
}

#[derive(Clone)]
enum Remedy {
    /// The call is made with these arguments.
    Call(Value),
    /// The user starts ravenclaws with these flags.
    Flags(&'static [&'static str]),
}

enum Entry {
    Examples(Vec<Example>),
    /// Why this table has no example of it.
    Exempt(&'static str),
}

fn call(config: &str, tool: &'static str, arguments: Value) -> Example {
    Example {
        config: config.into(),
        tool,
        arguments,
        setup: "",
        after: None,
        is_learnt: false,
        flags: &[],
        remedy: None,
    }
}

fn shell(config: &str, command: &str) -> Example {
    call(config, "shell", json!({"command": command}))
}

/// Only the jail sees what `text` does.
fn script(config: &str, text: &str) -> Example {
    shell(config, &format!("echo '{text}' | bash"))
}

impl Example {
    fn with_setup(mut self, setup: &'static str) -> Self {
        self.setup = setup;
        self
    }

    /// Adds a line to the config.
    fn given(mut self, line: &str) -> Self {
        self.config += line;
        self
    }

    fn after(mut self, tool: &'static str, arguments: Value) -> Self {
        self.after = Some((tool, arguments));
        self
    }

    fn with_flags(mut self, flags: &'static [&'static str]) -> Self {
        self.flags = flags;
        self
    }

    fn fixed_by(mut self, words: &'static str, remedy: Remedy) -> Self {
        self.remedy = Some((words, remedy));
        self
    }

    fn fixed_by_command(self, words: &'static str, command: &str) -> Self {
        self.fixed_by(words, Remedy::Call(json!({"command": command})))
    }

    fn learnt(mut self) -> Self {
        self.is_learnt = true;
        self
    }
}

/// A project whose trusted config is that of an example.
struct Trial<'a> {
    example: &'a Example,
    world: World,
    site: Site,
    /// Listens at `../outside/service.sock`.
    _service: UnixListener,
}

impl<'a> Trial<'a> {
    fn new(example: &'a Example) -> Self {
        let world = World::new();
        let mut trial = Self {
            example,
            _service: UnixListener::bind(world.path("../outside/service.sock")).unwrap(),
            world,
            site: Site::serving("200 OK", "page"),
        };
        trial.world.write("../outside/a", "a");
        let prepared = trial.world.unguarded(&trial.filled(example.setup));
        assert_eq!(prepared.status, 0, "{prepared:?}");
        trial
            .world
            .write("ravenclaws.toml", trial.filled(&example.config));
        trial.world.ok(&["trust"]);
        trial.set_flags(example.flags);
        trial
    }

    fn set_flags(&mut self, flags: &[&str]) {
        self.world.flags = flags.iter().map(|flag| self.filled(flag)).collect();
    }

    fn filled(&self, text: &str) -> String {
        let server = format!(
            "[[mcp.servers]]\nname = 's'\ncommand = '{}'",
            fixture("server.sh").display()
        );
        text.replace("$ROOT", self.world.root.to_str().unwrap())
            .replace("$SITE", &self.site.address)
            .replace("$PORT", &self.site.port.to_string())
            .replace("$SERVER", &server)
            .replace("$BINARY", crate::world::binary().to_str().unwrap())
            .replace("$FIXTURES", fixture(".").to_str().unwrap())
    }

    fn attempt(&self, arguments: &Value) -> Answer {
        let filled = |arguments: &Value| self.filled(&arguments.to_string()).parse().unwrap();
        let mut client = Client::start(&self.world);
        if let Some((tool, arguments)) = &self.example.after {
            client.call(tool, filled(arguments)).ok();
        }
        let answer = client.call(self.example.tool, filled(arguments));
        client.close();
        answer
    }

    /// The names of the check that denied a call, and of the violations that the log has.
    fn kinds_met(&self, answer: &Answer) -> Vec<String> {
        let mut kinds = Vec::new();
        let decision = &answer.0["_meta"]["ravenclaws/decision"];
        let mut records = self.world.records("request");
        records.extend(self.world.records("call"));
        for decision in records.iter().map(|it| &it["decision"]).chain([decision]) {
            if let Ok(decision) =
                serde_json::from_value::<ravenclaws_protocol::Decision>(decision.clone())
            {
                kinds.push(
                    decision
                        .check()
                        .map_or("Rule".into(), |check| format!("{check:?}")),
                );
            }
        }
        for record in self.world.records("jail") {
            let stopped: Vec<Violation> =
                serde_json::from_value(record["stopped"].clone()).unwrap();
            kinds.extend(
                stopped
                    .iter()
                    .map(kinds::name_of_violation)
                    .map(String::from),
            );
        }
        kinds
    }

    fn assert_learn_proposes(&self, fix: &str) {
        let (entry, key) = following::addition(fix).unwrap();
        let learnt = self.world.ok(&["policy", "learn", "--json"]).json();
        let grants = learnt["grants"].as_array().unwrap();
        let is_same = |grant: &Value| {
            let proposed = grant["entry"].as_str().unwrap();
            let in_project = self.world.work.join(proposed);
            grant["key"] == key
                && (entry == proposed || entry.as_str().is_some_and(|it| in_project == *it))
        };
        assert!(grants.len() == 1 && is_same(&grants[0]), "{fix}\n{learnt}");
    }
}

/// All that a result says, in every block.
fn text_of(answer: &Answer) -> String {
    let denial = &answer.0["error"]["data"]["ravenclaws/decision"];
    if let Some(fix) = denial["fix"].as_str() {
        return format!("{}\nFix: {fix}", denial["reason"]);
    }
    let blocks = answer.0["content"].as_array();
    let blocks = blocks.unwrap_or_else(|| panic!("{}", answer.0)).iter();
    let texts: Vec<&str> = blocks.filter_map(|block| block["text"].as_str()).collect();
    texts.join("\n")
}

fn assert_fix_works(kind: &str, example: &Example) {
    let mut trial = Trial::new(example);
    let mut arguments = &example.arguments;
    let refused = trial.attempt(arguments);
    let said = text_of(&refused);
    let met = trial.kinds_met(&refused);
    assert!(met.iter().any(|it| it == kind), "it met {met:?}: {said}");

    let (_, fix) = said
        .split_once("Fix: ")
        .unwrap_or_else(|| panic!("no Fix: {said}"));
    let fix = fix.lines().next().unwrap();
    if example.is_learnt {
        trial.assert_learn_proposes(fix);
    }
    if let Some((words, remedy)) = &example.remedy {
        assert_has(&said, words);
        match remedy {
            Remedy::Call(other) => arguments = other,
            Remedy::Flags(flags) => trial.set_flags(flags),
        }
    } else {
        following::follow(&trial.world, fix);
    }

    let again = trial.attempt(arguments);
    let said = text_of(&again);
    assert!(
        !again.failed() && !said.contains("Fix:"),
        "after `{fix}`: {said}"
    );
}

fn assert_all_fixes_work(table: Vec<(&str, Entry)>) {
    let mut broken = Vec::new();
    for (kind, entry) in table {
        let examples = match entry {
            Entry::Examples(examples) => examples,
            Entry::Exempt(reason) => {
                assert!(!reason.is_empty(), "{kind}");
                continue;
            }
        };
        assert!(!examples.is_empty(), "{kind}");
        for example in &examples {
            if std::panic::catch_unwind(|| assert_fix_works(kind, example)).is_err() {
                broken.push(format!("{kind}: {} {}", example.tool, example.arguments));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn the_fix_of_each_denial_works() {
    assert_all_fixes_work(kinds::checks());
}

#[test]
fn the_fix_of_each_note_from_the_jail_works() {
    assert_all_fixes_work(kinds::violations());
}

#[test]
fn the_fix_of_a_users_rule_works() {
    for effect in ["deny", "ask"] {
        let rule =
            format!("[[rules]]\ntool = 'read_file'\neffect = '{effect}'\nwhen.path.glob = '*.md'");
        assert_fix_works(
            "Rule",
            &call(&rule, "read_file", json!({"path": "README.md"})),
        );
    }
}

#[test]
fn an_entry_that_waits_for_trust_is_not_asked_for_again() {
    let world = World::new();
    let config = "extends = 'developer'\n[security]\nusable_secrets = ['.env']\nread_only_paths = ['../outside/secret.txt']";
    world.write("ravenclaws.toml", config);
    for command in ["source .env", "cat ../outside/secret.txt"] {
        let said = text_of(&world.shell(command));
        assert_has(
            &said,
            "run `ravenclaws trust`, since the config's entry for",
        );
        assert!(!said.contains("add "), "{said}");
    }

    world.ok(&["trust"]);
    assert_eq!(
        world.shell("source .env; cat ../outside/secret.txt").ok(),
        "canary\n"
    );
}

#[test]
fn what_a_program_did_without_is_not_reported() {
    let world = World::with("extends = 'developer'");
    let probing = "{ read -r line < ../outside/secret.txt; } 2>/dev/null";
    assert_eq!(
        world.jailed(&format!("{probing}; echo fine")).ok(),
        "fine\n"
    );
    assert_eq!(
        world.jailed(&format!("{probing}; false | echo fine")).ok(),
        "fine\n"
    );
    assert_has(world.jailed(probing).error(), "Fix:");

    let site = Site::serving("200 OK", "page");
    let reporting = format!(
        "{{ : > /dev/tcp/127.0.0.1/{}; }} 2>/dev/null; echo fine",
        site.port
    );
    let answer = world.jailed(&reporting);
    assert_has(answer.ok(), "went on without");
    assert!(!answer.ok().contains("Refused"), "{}", answer.0);
}

#[test]
fn a_file_in_a_folder_that_waits_for_trust_is_not_asked_for_unless_it_is_secret() {
    let world = World::new();
    world.write("../outside/key.p12", "hush");
    world.write(
        "ravenclaws.toml",
        "extends = 'developer'\nsecurity.allowed_paths = ['../outside']",
    );
    for answer in [
        world.shell("cat ../outside/secret.txt"),
        world.jailed("cat ../outside/secret.txt"),
    ] {
        assert_has(answer.error(), "since the config's entry for");
        assert!(!answer.error().contains("add "), "{}", answer.0);
    }
    assert_has(
        world.shell("cat ../outside/key.p12").error(),
        "key.p12\" to [security]",
    );

    world.ok(&["trust"]);
    assert_eq!(world.shell("cat ../outside/secret.txt").ok(), "canary\n");
}

#[test]
fn trust_is_not_mentioned_for_a_named_config_or_a_plain_command() {
    let found = World::new();
    found.write("ravenclaws.toml", "extends = 'read-only'");
    let named = World::with("extends = 'read-only'");
    for answer in [
        found.shell("tac README.md"),
        named.shell("cat ../outside/secret.txt"),
    ] {
        assert_has(answer.error(), "Fix: add");
        assert!(!answer.error().contains("trust"), "{}", answer.0);
    }
}

#[test]
fn with_no_config_a_fix_keeps_the_default_preset() {
    for command in ["cat README.md | tac", "cat README.md ../outside/secret.txt"] {
        let world = World::new();
        following::follow(&world, world.shell(command).error());
        assert_has(world.shell(command).ok(), "hello");
    }
}

#[test]
fn a_fix_offers_no_wide_folder_for_a_new_file() {
    let world = World::with("extends = 'developer'");
    for name in ["../new", "../home/new", "../home/.config/new"] {
        world.write("../home/.config/old", "");
        let file = world.path(name);
        let answer = world.jailed(&format!("touch {}", file.display()));
        assert_has(answer.error(), &format!("add {} to", json!(file)));
    }
}

#[test]
fn a_job_that_fails_after_it_was_read_still_gets_its_note() {
    let world = World::with("extends = 'developer'");
    let script = "{ read -r line < ../outside/secret.txt; } 2>/dev/null; touch tried
        until [ -e go ]; do sleep 0.02; done; exit 1";
    world.write("script.sh", script);
    let mut client = Client::start(&world);
    let started = client.call(
        "shell",
        json!({"command": "bash script.sh", "background": true}),
    );
    let job = json!({"id": started.0["structuredContent"]["job"]});
    eventually(|| world.path("tried").exists());
    assert!(!client.call("job", job.clone()).ok().contains("Fix:"));

    world.write("go", "");
    eventually(|| {
        client
            .call("job", job.clone())
            .text()
            .contains("secret.txt\" to [security]")
    });
    client.close();
    assert_has(
        world.ok(&["policy", "learn", "--json"]).stdout,
        "secret.txt",
    );
}

#[test]
fn the_refusal_that_a_program_names_is_not_crowded_out() {
    let world = World::with("extends = 'developer'");
    let script = "cat ../outside/secret.txt
        for name in {1..20}; do { : > ../outside/$name; } 2>/dev/null; done; exit 1";
    assert_has(world.jailed(script).error(), "secret.txt\" to [security]");
}

#[test]
fn a_secret_that_a_program_did_without_is_not_offered() {
    let world = World::with("extends = 'developer'");
    let key = world.write("../home/.aws/credentials", "hush");
    let probing = format!("{{ read -r line < {}; }} 2>/dev/null", key.display());
    assert_has(world.jailed(&probing).error(), "Fix:");

    let answer = world.jailed(&format!("{probing}; echo fine"));
    assert_has(answer.ok(), "went on without");
    assert!(!answer.ok().contains("Fix:"), "{}", answer.0);
    assert!(
        !world
            .ok(&["policy", "learn", "--json"])
            .stdout
            .contains("read_only_paths")
    );
}
