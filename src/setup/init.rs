//! The text of a project's first config.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use ravenclaws_config::{PRESETS, Places};
use ravenclaws_policy::profiles::embedded;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Kinds {
    kind: Vec<Kind>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Kind {
    name: String,
    markers: Vec<String>,
    /// A command that must be allowed.
    check: Option<String>,
    commands: Vec<Value>,
    denied_commands: Vec<Value>,
    denied_paths: Vec<Value>,
    hosts: Vec<Value>,
    ports: Vec<Value>,
    env: Vec<Value>,
}

/// Where editors find the schema.
pub fn schema_path(places: &Places) -> PathBuf {
    places.user_config.with_file_name("config.schema.json")
}

/// Also returns the kinds of project that were found in `folder`.
pub fn first_config(folder: &Path, preset: &str, places: &Places) -> (String, Vec<String>) {
    let mut kinds = embedded::<Kinds>(include_str!("../../policies/projects.toml")).kind;
    kinds.retain(|kind| {
        kind.markers
            .iter()
            .any(|marker| folder.join(marker).exists())
    });
    // The other presets build nothing, so they take only the denials.
    let builds = preset == "developer";
    let about = PRESETS
        .iter()
        .find(|(name, _)| *name == preset)
        .and_then(|(_, text)| text.lines().next());
    let mut text = format!(
        "#:schema {}\n# What agents may do in this project. All else is denied, with the line that would allow it.\n\n\
         {}\nextends = \"{preset}\"\n\n[security]\n",
        schema_path(places).display(),
        about.unwrap_or_default()
    );
    let mut line = |key: &str, comment: &str, example: &str, of: fn(&Kind) -> &Vec<Value>| {
        let mut items: Vec<String> = Vec::new();
        for item in kinds
            .iter()
            .flat_map(of)
            .filter(|_| builds || key.starts_with("denied"))
            .map(Value::to_string)
        {
            items.extend((!items.contains(&item)).then_some(item));
        }
        let _ = match (items.is_empty(), example) {
            (true, "") => Ok(()),
            (true, _) => writeln!(text, "# {comment}\n# {key} = [{example}]"),
            (false, _) => writeln!(text, "# {comment}\n{key} = [{}]", items.join(", ")),
        };
    };
    line(
        "allowed_shell_commands",
        "More commands: a program, or one with its leading words.",
        "\"gh pr view\"",
        |it| &it.commands,
    );
    line("denied_shell_commands", "Never these.", "", |it| {
        &it.denied_commands
    });
    line(
        "allowed_domains",
        "Hosts that commands and web_fetch may reach.",
        "\"docs.rs\", \"*.github.com\"",
        |it| &it.hosts,
    );
    line(
        "listen_ports",
        "Where your browser can reach a development server.",
        "",
        |it| &it.ports,
    );
    line(
        "allowed_env",
        "Variables that commands inherit.",
        "",
        |it| &it.env,
    );
    line(
        "denied_paths",
        "Secret files, besides .env, private keys and the like.",
        "\"*.sqlite\"",
        |it| &it.denied_paths,
    );
    text.push_str(
        "# Ask a person about what is not listed, in place of denying it.\n# unlisted = \"ask\"\n",
    );
    text.push_str("\n# `ravenclaws policy check` runs these.");
    let check = kinds
        .iter()
        .find_map(|kind| kind.check.as_deref())
        .filter(|_| builds);
    let allowed = check.map(|command| ("shell", "command", command, "allow"));
    for (tool, key, value, expect) in
        allowed
            .into_iter()
            .chain([("read_file", "path", ".env", "deny")])
    {
        let _ = writeln!(
            text,
            "\n[[tests]]\ntool = \"{tool}\"\narguments = {{ {key} = {} }}\nexpect = \"{expect}\"",
            json!(value)
        );
    }
    (text, kinds.into_iter().map(|kind| kind.name).collect())
}
