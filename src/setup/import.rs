//! Another program's servers, written into one of our configs. A literal token is never copied there.

use std::io;
use std::path::Path;

use ravenclaws_config::foreign::{Converted, Forms, Imported, Syntax};
use ravenclaws_config::{Config, ConfigError, ESCAPED_OPENING};
use ravenclaws_gateway::config_edit::Draft;
use ravenclaws_store::State;
use serde_json::Value;

use super::Client;

/// Tokens on their way into the state folder, which no jail can read. Those that are not kept go with this.
pub struct Tokens {
    /// `None` if nothing may be written, so that variables stand for them.
    state: Option<State>,
    entries: Vec<String>,
    pub values: Vec<String>,
}

impl Tokens {
    pub fn new(state: Option<&State>) -> Self {
        Self {
            state: state.cloned(),
            entries: Vec::new(),
            values: Vec::new(),
        }
    }

    /// Returns what the user should know of that.
    pub(super) fn take_from(&mut self, server: &mut Converted) -> io::Result<Vec<String>> {
        let (literals, mut notes) = (server.literal_tokens(), Vec::new());
        let Ok(entry) = &mut server.entry else {
            return Ok(notes);
        };
        let mut whole = Value::Object(std::mem::take(entry));
        for literal in literals {
            let Some(Value::String(text)) = whole.pointer_mut(&literal.pointer) else {
                continue;
            };
            *text = text.replace(ESCAPED_OPENING, "${");
            let (reference, fate) = match &self.state {
                Some(state) => {
                    let name = format!(
                        "tokens/{}-{}",
                        literal.variable,
                        hex::encode(ravenclaws_protocol::random::<4>()?)
                    );
                    state.write(self.entries.push_mut(name.clone()), text, false)?;
                    let path = state.path(&name).display().to_string();
                    (
                        format!("${{file:{path}}}"),
                        format!("it is kept in {path}, which no tool can read"),
                    )
                }
                None => (
                    format!("${{{}}}", literal.variable),
                    format!("set {} to it", literal.variable),
                ),
            };
            self.values.push(std::mem::replace(text, reference));
            notes.push(format!("{} is a literal token; {fate}", literal.label));
        }
        *entry = whole.as_object().cloned().unwrap_or_default();
        Ok(notes)
    }

    pub fn keep(&mut self) {
        self.entries.clear();
    }
}

impl Drop for Tokens {
    fn drop(&mut self) {
        self.state.iter().for_each(|state| {
            self.entries
                .iter()
                .for_each(|name| drop(state.remove(name)))
        });
    }
}

/// `text` is that of the file at `path`.
pub fn read_servers(
    path: &Path,
    text: &str,
    project: &Path,
) -> Result<Vec<Converted>, ConfigError> {
    let name = path.display().to_string();
    let imported = match Syntax::of(path, text) {
        Syntax::Yaml => Imported::of_agent(text, &name),
        syntax => {
            let document = syntax.parse(text, &name)?;
            let client = Client::of_file(path).or_else(|| Client::of_document(&document));
            Imported::of(
                &document,
                &name,
                project,
                client.map_or(Forms::ALL, |client| client.variables),
            )
        }
    };
    Ok(imported?.servers)
}

/// Whether the server is a ravenclaws, and so guarded already.
pub(super) fn is_ours(server: &Converted) -> bool {
    let command = server
        .entry
        .as_ref()
        .ok()
        .and_then(|entry| entry.get("command")?.as_str());
    command.is_some_and(|command| Path::new(command).ends_with("ravenclaws"))
}

pub(super) fn put(draft: &mut Draft, server: &Converted) -> Result<(), ConfigError> {
    server
        .entry
        .iter()
        .try_for_each(|entry| draft.put_server(entry))?;
    server
        .rules()
        .iter()
        .try_for_each(|rule| draft.put_rule(rule))
}

/// A server never takes the name, and with it the grants, of one in `config`. Returns the names of those that were
/// added, and notes.
pub fn add_servers(
    draft: &mut Draft,
    config: Option<&Config>,
    servers: Vec<Converted>,
    tokens: &mut Tokens,
) -> Result<(Vec<String>, Vec<String>), ConfigError> {
    let (mut added, mut notes) = (Vec::new(), Vec::new());
    for mut server in servers {
        let name = server.name.clone();
        if config.is_some_and(|config| config.servers.iter().any(|known| known.name == name)) {
            notes.push(format!(
                "the `{name}` server is left out: the config has one of that name already"
            ));
        } else if is_ours(&server) {
            notes.push(format!(
                "the `{name}` server is left out: it is ravenclaws itself"
            ));
        } else {
            notes.extend(server.remarks());
            notes.extend(
                tokens
                    .take_from(&mut server)
                    .map_err(|why| ConfigError(format!("a token cannot be kept: {why}")))?,
            );
            put(draft, &server)?;
            added.extend(server.entry.is_ok().then_some(name));
        }
    }
    Ok((added, notes))
}
