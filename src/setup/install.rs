//! Moves a client's servers into a config of ours, and leaves one entry in their place that starts us with it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ravenclaws_config::foreign::{self, Converted, Unusable, at};
use ravenclaws_config::{ConfigError, Places, inherited, read_text};
use ravenclaws_gateway::config_edit::{Document, Draft, Revision};
use ravenclaws_policy::profiles::server_profile;
use ravenclaws_store::key_for;
use regex::Regex;
use serde_json::{Map, Value};

use super::import::{Tokens, is_ours, put};
use super::journal::{Change, Changes, Step};
use super::restrictions::Restrictions;
use super::{Client, opencode, own_tools, schema_path, trial};

pub(super) const ENTRY: &str = "ravenclaws";
/// An instance that the client starts must use the same state as this one.
const OWN_VARIABLES: [&str; 4] = [
    "RAVENCLAWS_HOME",
    "XDG_STATE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_CACHE_HOME",
];

pub struct Wishes {
    /// The client's file, if it is not the usual one.
    pub file: Option<PathBuf>,
    /// The project whose servers move, if they are not the user's.
    pub project: Option<PathBuf>,
    pub disables_own_tools: bool,
}

/// One of our configs, and the servers that come to live in it.
pub struct Home {
    pub revision: Revision,
    pub project: Option<PathBuf>,
    pub arrivals: Vec<String>,
    /// What its servers, and those that it extends, take from the client's environment.
    needed: BTreeSet<String>,
}

pub struct Installation<'a> {
    client: &'static Client,
    places: &'a Places,
    /// The user's is first.
    pub homes: Vec<Home>,
    /// The client's files.
    theirs: Changes,
    /// Why the client's own tools are on although they were to be switched off.
    pub still_on: Vec<String>,
    pub notes: Vec<String>,
    pub tokens: Tokens,
}

fn servers_in(text: &str) -> Vec<Value> {
    toml::from_str::<Value>(text).unwrap_or_default()["mcp"]["servers"]
        .as_array()
        .cloned()
        .unwrap_or_default()
}

/// The variables that a config's servers use.
fn variables_in(text: &str) -> BTreeSet<String> {
    static USED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([A-Z_a-z0-9]+)(?:\}|:-)").expect("a fixed pattern"));
    let servers = servers_in(text).into_iter();
    let texts =
        |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap_or_default();
    let unwritten = servers.flat_map(|server| {
        let profile = texts(&server["args"])
            .iter()
            .find_map(|word| server_profile(word));
        [
            texts(&server["allowed_env"]),
            profile
                .map(|profile| profile.secrets.clone())
                .unwrap_or_default(),
        ]
        .concat()
    });
    let used = USED
        .captures_iter(text)
        .map(|found| found[1].to_owned())
        .chain(unwritten);
    used.filter(|name| !["workdir", "HOME"].contains(&name.as_str()) && !name.starts_with("INPUT_"))
        .collect()
}

impl<'a> Installation<'a> {
    pub fn plan(
        client: &'static Client,
        places: &'a Places,
        wishes: &Wishes,
        tokens: Tokens,
    ) -> Result<Self, ConfigError> {
        let project = wishes.project.as_deref();
        let none = || {
            ConfigError(format!(
                "{} keeps no servers in a project; leave out --project",
                client.title
            ))
        };
        let file = wishes
            .file
            .clone()
            .or_else(|| client.file(places, project))
            .ok_or_else(none)?;
        let mut planned = Self {
            client,
            places,
            homes: Vec::new(),
            theirs: Changes::default(),
            still_on: Vec::new(),
            notes: Vec::new(),
            tokens,
        };
        planned.home(None, wishes.disables_own_tools)?;
        let mut change = Change::open(&file)?;
        let document = Document::of(&change.revision)?;
        let table = client
            .tables
            .iter()
            .find(|keys| !at(&document.value, keys).is_null())
            .unwrap_or(&client.tables[0]);
        planned.move_servers(&mut change, &document, table, project)?;
        let known = document.value["projects"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(folder, _)| folder.clone());
        let here = places
            .current
            .to_str()
            .filter(|_| !places.is_too_wide(&places.current))
            .map(String::from);
        for folder in known
            .chain(here)
            .filter(|_| client.keeps_projects && project.is_none())
            .collect::<BTreeSet<_>>()
        {
            let has_servers = at(&document.value["projects"][&folder], table)
                .as_object()
                .is_some_and(|all| !all.is_empty());
            let is_home = places.is_too_wide(folder.as_ref());
            if !has_servers
                && (is_home
                    || Restrictions::of(client, places, &document.value, Some(folder.as_ref()))?
                        .is_empty())
            {
                continue;
            }
            let keys = [&["projects".into(), folder.clone()], &table[..]].concat();
            planned.move_servers(&mut change, &document, &keys, Some(folder.as_ref()))?;
        }
        planned.theirs.0.push(change);
        if client.orders_permissions {
            planned.name_servers_beside(&file, table)?;
        }
        if wishes.disables_own_tools {
            planned.still_on =
                own_tools::switch_off(&mut planned.theirs, client, &file, project, places)?;
        }
        Ok(planned)
    }

    /// The client also reads the files beside `file`, whose servers do not move.
    fn name_servers_beside(&mut self, file: &Path, table: &[String]) -> Result<(), ConfigError> {
        for other in opencode::files_beside(file, self.places)
            .iter()
            .filter(|other| *other != file)
        {
            let settings = self.theirs.settings_in(other)?;
            for name in at(&settings, table)
                .as_object()
                .into_iter()
                .flat_map(Map::keys)
                .filter(|name| *name != ENTRY)
            {
                let other = other.display();
                self.notes.push(format!(
                    "the `{name}` server stays in {other}, UNGUARDED; move it with --file {other}"
                ));
            }
        }
        Ok(())
    }

    /// The place in `homes` of the user's config, or a project's, which extends that.
    fn home(&mut self, project: Option<&Path>, builds: bool) -> Result<usize, ConfigError> {
        if let Some(index) = self
            .homes
            .iter()
            .position(|home| home.project.as_deref() == project)
        {
            return Ok(index);
        }
        let (name, title) = (self.client.name(), &self.client.title);
        let (file, start) = match project {
            None => (
                format!("{name}.toml"),
                format!("# The servers of {title}, for every project.\nextends = \"read-only\"\n"),
            ),
            Some(folder) => {
                let last = ravenclaws_gateway::catalog::plain(
                    &folder.file_name().unwrap_or_default().to_string_lossy(),
                );
                let start = format!(
                    "# The servers of {title} for {folder:?}.\nextends = \"./{name}.toml\"\n"
                );
                (
                    format!("{name}-{last}-{}.toml", &key_for(folder)[..6]),
                    start,
                )
            }
        };
        let mut revision = Revision::open(&self.places.user_config.with_file_name(file))?;
        revision.is_private = true;
        if revision.before.is_none() {
            let (schema, comment) = (
                schema_path(self.places),
                "A project's own ravenclaws.toml applies too.",
            );
            revision.text = format!(
                "#:schema {}\n{start}\n[runtime]\nany_project = true  # {comment}\n",
                schema.display()
            );
        }
        // With its own tools off, the agent needs ours to do any work.
        if builds {
            let mut draft = Draft::of(&revision)?;
            draft.extend("developer", Some("read-only"));
            revision.text = draft.text();
        }
        self.homes.push(Home {
            revision,
            project: project.map(PathBuf::from),
            arrivals: Vec::new(),
            needed: BTreeSet::new(),
        });
        Ok(self.homes.len() - 1)
    }

    fn move_servers(
        &mut self,
        change: &mut Change,
        document: &Document,
        table: &[String],
        project: Option<&Path>,
    ) -> Result<(), ConfigError> {
        let (index, key) = (self.home(project, false)?, |name: &str| {
            [table, &[name.to_owned()]].concat()
        });
        let mut draft = Draft::of(&self.homes[index].revision)?;
        let earlier = at(&document.value, &key(ENTRY)).clone();
        let mut env = ["env", "environment"]
            .iter()
            .find_map(|key| earlier[key].as_object())
            .cloned()
            .unwrap_or_default();
        let original = document.value.clone();
        for mut server in foreign::converted(&original, at(&original, table), self.client.variables)
        {
            let name = server.name.clone();
            if name == ENTRY
                && !earlier
                    .to_string()
                    .contains(&*self.homes[index].revision.path.to_string_lossy())
            {
                let file = change.revision.path.display();
                return Err(ConfigError(format!(
                    "{file} has a `{ENTRY}` server that `install` did not write; rename or remove it"
                )));
            }
            if let Err(Unusable::Native(why) | Unusable::Wrong(why)) = &server.entry {
                self.notes.push(format!(
                    "the `{name}` server stays in {}, UNGUARDED: it {why}",
                    self.client.title
                ));
            }
            if name == ENTRY || server.entry.is_err() || is_ours(&server) {
                continue;
            }
            self.arrive(&mut draft, &mut server)?;
            env.extend(
                server
                    .inputs
                    .iter()
                    .map(|(id, variable)| (variable.clone(), format!("${{input:{id}}}").into())),
            );
            change.replace(key(&name), &Value::Null)?;
            self.homes[index].arrivals.push(name);
        }
        let servers = [
            servers_in(&self.homes[0].revision.text),
            servers_in(&draft.text()),
        ]
        .concat();
        let names: BTreeSet<String> = servers
            .iter()
            .filter_map(|server| server["name"].as_str().map(String::from))
            .collect();
        // The user's rules hold for a project's servers too.
        let mut left = BTreeSet::new();
        for scope in BTreeSet::from([None, project]) {
            left.extend(
                Restrictions::of(self.client, self.places, &original, scope)?
                    .write(&mut draft, &Vec::from_iter(names.clone()))?,
            );
        }
        let left: Vec<_> = left
            .iter()
            .map(|entry| {
                format!(
                    "this rule of {} does NOT hold for our tools: {entry}",
                    self.client.title
                )
            })
            .collect();
        self.notes.extend(
            left.into_iter()
                .filter(|note| !self.notes.contains(note))
                .collect::<Vec<_>>(),
        );
        self.homes[index].revision.text = draft.text();
        self.homes[index].needed = &variables_in(&draft.text()) | &self.homes[0].needed;
        // The user's own config applies too, and its collector or store may need a token.
        if let Ok((_, own)) = read_text(&self.places.user_config) {
            self.homes[index].needed.extend(variables_in(&own));
        }
        change.replace(key(ENTRY), &self.entry(index, env, earlier)?)?;
        // Gemini starts only the servers in this list, if there is one.
        if original["mcp"]["allowed"].is_array() {
            change.add(vec!["mcp".into(), "allowed".into()], &[ENTRY.into()])?;
        }
        Ok(())
    }

    fn arrive(&mut self, draft: &mut Draft, server: &mut Converted) -> Result<(), ConfigError> {
        let wants = trial::named_in(server, self.places);
        self.notes.extend(
            server
                .notes
                .iter()
                .map(|note| format!("the `{}` server {note}", server.name)),
        );
        let moved = self
            .tokens
            .take_from(server)
            .map_err(|why| ConfigError(format!("a token cannot be kept: {why}")))?;
        self.notes.extend(moved);
        put(draft, server)?;
        wants
            .iter()
            .try_for_each(|(key, entry)| draft.add(Some(&server.name), key, entry))?;
        Ok(())
    }

    /// What the user has added to an `earlier` one stays.
    fn entry(
        &self,
        index: usize,
        mut env: Map<String, Value>,
        earlier: Value,
    ) -> Result<Value, ConfigError> {
        let binary = std::env::current_exe()
            .map_err(|error| ConfigError(format!("this program's path is unknown: {error}")))?;
        env.extend(
            inherited(&OWN_VARIABLES.map(String::from)).map(|(name, value)| {
                match name == OWN_VARIABLES[0] {
                    true => (name, self.places.state.to_string_lossy().into()),
                    false => (name, value.into()),
                }
            }),
        );
        let mut needed = self.homes[index].needed.clone();
        needed.extend(
            serde_json::from_value::<Vec<String>>(earlier["env_vars"].clone()).unwrap_or_default(),
        );
        let mut entry = self
            .client
            .entry(&binary, &self.homes[index].revision.path, env, needed);
        let is_renewed = |key: &str| {
            ["env", "environment", "env_vars"].contains(&key)
                || (key == "command" && !self.client.lists_command)
        };
        earlier
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !is_renewed(key))
            .for_each(|(key, it)| entry[key] = it.clone());
        Ok(entry)
    }

    /// Ours come first, so that the client never starts us without them.
    pub fn revisions(&self) -> impl Iterator<Item = (&Revision, Option<&[Step]>)> {
        let theirs = self
            .theirs
            .0
            .iter()
            .map(|change| (&change.revision, Some(&change.steps[..])));
        self.homes
            .iter()
            .map(|home| (&home.revision, None))
            .chain(theirs)
            .filter(|(revision, _)| revision.changes())
    }
}
