//! Writes the text of a project's first config, from the kinds of project that are found there.
//!
//! What each kind of project needs is data in `policies/projects.toml`.

use std::path::{Path, PathBuf};

use ravenclaws_config::{PRESETS, UserDirs};
use ravenclaws_policy::profiles::parse_embedded;
use serde::Deserialize;
use serde_json::{Value, json};

/// The only preset that builds anything. The others take only the denials of a kind of project.
const BUILDING_PRESET: &str = "developer";

#[derive(Deserialize)]
struct ProjectKinds {
    #[serde(rename = "kind")]
    kinds: Vec<ProjectKind>,
}

/// What projects of one language or build tool need.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProjectKind {
    name: String,
    /// A project is of this kind if it has any of these files.
    markers: Vec<String>,
    /// A command that the config must allow. It becomes one of the config's tests.
    check: Option<String>,
    commands: Vec<Value>,
    denied_paths: Vec<Value>,
    hosts: Vec<Value>,
    ports: Vec<Value>,
    env: Vec<Value>,
}

/// One of the lists under `[security]`.
struct SecurityList {
    key: &'static str,
    comment: &'static str,
    /// The items to show in a comment if the list is empty. Without any, an empty list is omitted.
    example: Option<&'static str>,
    is_denial: bool,
    items: fn(&ProjectKind) -> &[Value],
}

const SECURITY_LISTS: [SecurityList; 5] = [
    SecurityList {
        key: "allowed_shell_commands",
        comment: "More commands. `developer` runs any, and there these push or publish with no question.",
        example: Some(r#""git push""#),
        is_denial: false,
        items: |kind| &kind.commands,
    },
    SecurityList {
        key: "allowed_domains",
        comment: "Hosts that commands and web_fetch may reach.",
        example: Some(r#""docs.rs", "*.github.com""#),
        is_denial: false,
        items: |kind| &kind.hosts,
    },
    SecurityList {
        key: "listen_ports",
        comment: "Where your browser can reach a development server.",
        example: None,
        is_denial: false,
        items: |kind| &kind.ports,
    },
    SecurityList {
        key: "allowed_env",
        comment: "Variables that commands inherit.",
        example: None,
        is_denial: false,
        items: |kind| &kind.env,
    },
    SecurityList {
        key: "denied_paths",
        comment: "Secret files, besides .env, private keys and the like.",
        example: Some(r#""*.sqlite""#),
        is_denial: true,
        items: |kind| &kind.denied_paths,
    },
];

impl SecurityList {
    /// The list's comment and its line, with each item of `kinds` once.
    fn render(&self, kinds: &[ProjectKind]) -> String {
        let mut items = Vec::new();
        for item in kinds.iter().flat_map(self.items) {
            let item = item.to_string();
            if !items.contains(&item) {
                items.push(item);
            }
        }

        let Self { key, comment, .. } = self;
        if !items.is_empty() {
            format!("# {comment}\n{key} = [{}]\n", items.join(", "))
        } else if let Some(example) = self.example {
            format!("# {comment}\n# {key} = [{example}]\n")
        } else {
            String::new()
        }
    }
}

/// Where editors find the JSON Schema of our configs.
pub fn schema_path(places: &UserDirs) -> PathBuf {
    places.user_config.with_file_name("config.schema.json")
}

/// Returns the text of a config for the project in `folder`, and the names of the kinds of project
/// that were found there.
pub fn first_config(folder: &Path, preset: &str, places: &UserDirs) -> (String, Vec<String>) {
    let kinds = detect_kinds(folder);
    let granted_kinds: &[ProjectKind] = if preset == BUILDING_PRESET {
        &kinds
    } else {
        &[]
    };

    let mut text = header(preset, places);
    text.push_str("\n[security]\n");
    for list in &SECURITY_LISTS {
        if list.is_denial {
            text.push_str(&list.render(&kinds));
        } else {
            text.push_str(&list.render(granted_kinds));
        }
    }
    text.push_str("# Ask a person about what is not listed, in place of denying it.\n");
    text.push_str("# unlisted = \"ask\"\n");

    text.push_str("\n# `ravenclaws policy check` runs these.");
    if let Some(command) = granted_kinds.iter().find_map(|kind| kind.check.as_deref()) {
        text.push_str(&policy_test("shell", "command", command, "allow"));
    }
    text.push_str(&policy_test("read_file", "path", ".env", "deny"));

    let names = kinds.into_iter().map(|kind| kind.name).collect();
    (text, names)
}

fn detect_kinds(folder: &Path) -> Vec<ProjectKind> {
    let mut kinds =
        parse_embedded::<ProjectKinds>(include_str!("../../policies/projects.toml")).kinds;
    kinds.retain(|kind| {
        kind.markers
            .iter()
            .any(|marker| folder.join(marker).exists())
    });
    kinds
}

fn header(preset: &str, places: &UserDirs) -> String {
    // A preset's first line is a comment that describes it.
    let description = match PRESETS.iter().find(|(name, _)| *name == preset) {
        Some((_, text)) => text.lines().next().unwrap_or_default(),
        None => "",
    };
    format!(
        "#:schema {}\n\
         # What agents may do in this project. \
         All else is denied, with the line that would allow it.\n\
         \n\
         {description}\n\
         extends = \"{preset}\"\n",
        schema_path(places).display(),
    )
}

/// A `[[tests]]` table for a call of `tool` with a single argument.
fn policy_test(tool: &str, argument: &str, value: &str, expect: &str) -> String {
    format!(
        "\n[[tests]]\n\
         tool = \"{tool}\"\n\
         arguments = {{ {argument} = {} }}\n\
         expect = \"{expect}\"\n",
        json!(value)
    )
}
