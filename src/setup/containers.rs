//! Finds what the container of an imported server needs beyond what every container gets.
//!
//! Another program's config never grants that by itself. A person has to agree.

use ravenclaws_config::container::{
    ContainerRun, REAL_SECRETS_KEY, RunError, UNFILTERED_NETWORK_KEY,
};
use ravenclaws_config::foreign::ImportedServer;
use ravenclaws_config::{ConfigError, Server};
use ravenclaws_gateway::config_edit::ConfigDraft;
use ravenclaws_protocol::text::quoted;
use serde_json::Value;

use super::implied_grants::destination_of_url;
use super::managed_config::string_list;

/// Asks whether a container may have what it needs.
pub type ContainerConsent<'a> = &'a dyn Fn(&ContainerNeeds) -> Result<bool, ConfigError>;

/// What one container needs its entry to allow.
pub struct ContainerNeeds {
    server: String,
    secret_names: Vec<String>,
    needs_network: bool,
    /// Each mount's source, with the key of the list that would grant it.
    mounts: Vec<(&'static str, String)>,
}

impl ContainerNeeds {
    /// Returns `None` for a server that is no container, or that needs nothing.
    pub(super) fn of(imported: &ImportedServer) -> Result<Option<Self>, RunError> {
        let Ok(entry) = &imported.entry else {
            return Ok(None);
        };
        let member = |key: &str| entry.get(key).unwrap_or(&Value::Null);
        let server = Server {
            command: member("command").as_str().unwrap_or_default().into(),
            args: string_list(member("args")),
            env: serde_json::from_value(member("env").clone()).unwrap_or_default(),
            ..Server::default()
        };
        if !server.is_container() {
            return Ok(None);
        }

        let run = ContainerRun::parse(&server.args)?;
        let profile = server.profile().map(|(_, profile)| profile);
        let mut secret_names = run.secret_names(&server, &[]);
        let mut possible_secrets = string_list(member("allowed_env"));
        if let Some(profile) = profile {
            possible_secrets.extend_from_slice(&profile.secrets);
        }
        for (name, value) in &server.env {
            if has_unknown_value(value) {
                possible_secrets.push(name.clone());
            }
        }
        for name in possible_secrets {
            if run.passes_on(&name) && !secret_names.contains(&name) {
                secret_names.push(name);
            }
        }
        let has_unseen_values =
            server.args.iter().any(|arg| has_unknown_value(arg)) || !member("env_file").is_null();
        if secret_names.is_empty() && has_unseen_values {
            secret_names.push("its variables".into());
        }

        // A secret is for use at some host, whether or not we know which.
        let has_hosts = !secret_names.is_empty()
            || profile
                .is_some_and(|profile| !profile.hosts.is_empty() || !profile.url_ports.is_empty())
            || has_url(&server);
        let needs_network = run.wants_network(&server) || (has_hosts && run.network.is_none());

        let mut mounts = Vec::new();
        for mount in run.mounts {
            let key = if mount.is_writable {
                "allowed_paths"
            } else {
                "read_only_paths"
            };
            mounts.push((key, mount.source));
        }
        if secret_names.is_empty() && !needs_network && mounts.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            server: imported.name.clone(),
            secret_names,
            needs_network,
            mounts,
        }))
    }

    /// The question for a person.
    pub fn question(&self) -> String {
        format!(
            "The `{}` server is a container, which gets {}. Allow that?",
            self.server,
            self.description()
        )
    }

    /// Completes the sentence "it needs ...".
    fn description(&self) -> String {
        let mut needs = Vec::new();
        if !self.secret_names.is_empty() {
            needs.push(format!(
                "the real value of {}",
                self.secret_names.join(", ")
            ));
        }
        if self.needs_network {
            needs.push("a network that reaches any host".into());
        }
        for (_, source) in &self.mounts {
            needs.push(format!("a mount of {source}"));
        }
        needs.join(", and ")
    }

    fn switches(&self) -> Vec<&'static str> {
        let mut keys = Vec::new();
        if !self.secret_names.is_empty() {
            keys.push(REAL_SECRETS_KEY);
        }
        if self.needs_network {
            keys.push(UNFILTERED_NETWORK_KEY);
        }
        keys
    }

    /// The lines that [`Self::write`] adds, for a message.
    fn lines(&self) -> String {
        let mut lines = Vec::new();
        for key in self.switches() {
            lines.push(format!("`{key} = true`"));
        }
        for (key, source) in &self.mounts {
            lines.push(format!("{} in `{key}`", quoted(source)));
        }
        lines.join(" and ")
    }

    /// Allows all of it in the server's entry.
    pub(super) fn write(&self, draft: &mut ConfigDraft) -> Result<(), ConfigError> {
        let server = Some(self.server.as_str());
        for key in self.switches() {
            draft.set(server, key, &true.into())?;
        }
        for (key, source) in &self.mounts {
            draft.add_item(server, key, source)?;
        }
        Ok(())
    }
}

fn has_url(server: &Server) -> bool {
    let mut texts = server.args.iter().chain(server.env.values());
    texts.any(|text| {
        let after_name = text.split_once('=').map_or("", |(_, value)| value);
        destination_of_url(text).is_some() || destination_of_url(after_name).is_some()
    })
}

/// Whether `text` refers to a variable or a file. That may have no value until the client starts us,
/// so it is taken for a secret.
fn has_unknown_value(text: &str) -> bool {
    let without_places = text.replace("${workdir}", "").replace("${HOME}", "");
    without_places.contains("${")
}

/// Why `install` is to leave a server in its client, if it is.
pub(super) fn reason_to_stay(
    needs: &Result<Option<ContainerNeeds>, RunError>,
    consent: ContainerConsent<'_>,
) -> Result<Option<String>, ConfigError> {
    match needs {
        Err(error) => Ok(Some(format!("{error}; to move it, {}", error.fix()))),
        Ok(Some(needs)) if !consent(needs)? => Ok(Some(format!(
            "its container needs {}. To move it, with {} in its entry, add --allow-containers",
            needs.description(),
            needs.lines()
        ))),
        Ok(_) => Ok(None),
    }
}

/// Allows what an imported container needs if a person agrees, and otherwise returns a note.
pub(super) fn settle_import(
    draft: &mut ConfigDraft,
    server: &str,
    needs: Result<Option<ContainerNeeds>, RunError>,
    consent: ContainerConsent<'_>,
) -> Result<Option<String>, ConfigError> {
    let reason = match needs {
        Err(error) => format!("{error}; {}", error.fix()),
        Ok(Some(needs)) if consent(&needs)? => return needs.write(draft).map(|()| None),
        Ok(Some(needs)) => format!(
            "its container needs {}; to allow that, put {} in its entry",
            needs.description(),
            needs.lines()
        ),
        Ok(None) => return Ok(None),
    };
    Ok(Some(format!(
        "the `{server}` server will not work yet: {reason}"
    )))
}
