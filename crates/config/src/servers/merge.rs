//! Lays one server entry over what lower layers have said about the same server.
//!
//! A malformed entry is an error. A missing variable or file only disables that one server.

use std::collections::BTreeMap;

use ravenclaws_policy::redact::is_secret_variable;
use ravenclaws_protocol::text::suggestion;

use super::remote;
use crate::context::LayerContext;
use crate::file::{SecretEntry, ServerEntry};
use crate::toolchains::ToolchainFolders;
use crate::variables::{Expansion, read_secret_file, try_expand};
use crate::{
    ConfigError, Server, ServerDefinition, components, env_file, grants, inherited_variables,
    requests, secrets,
};

/// Stands in for a string that cannot be expanded. Such a server is never started.
const MISSING_PLACEHOLDER: &str = "missing";

/// Applies `entry` to the `earlier` server, or to a new one. `label` is what messages call the
/// entry.
///
/// The caller must have checked that the layer may have this entry.
pub(crate) fn merge_entry(
    context: &mut LayerContext<'_>,
    label: &str,
    entry: &ServerEntry,
    earlier: Option<Server>,
    toolchains: &ToolchainFolders,
) -> Result<Server, ConfigError> {
    let server = earlier.unwrap_or_else(|| Server {
        name: entry.name.clone(),
        prefix: format!("{}__", entry.name),
        cwd: context.base().into(),
        ..Server::default()
    });
    let mut merger = EntryMerger {
        context,
        label,
        entry,
        server,
    };

    merger.record_source();
    merger.apply_enabled();
    merger.apply_command_line()?;
    merger.apply_environment()?;
    merger.apply_cwd()?;
    merger.apply_toolchain(toolchains)?;
    remote::apply(merger.context, label, entry, &mut merger.server)?;
    merger.disable_if_workdir_is_missing();
    merger.apply_plain_settings();
    merger.apply_components();
    merger.apply_grants()?;
    for (name, secret) in &entry.secrets {
        merger.apply_secret(name, secret)?;
    }
    merger.apply_requests()?;
    Ok(merger.server)
}

struct EntryMerger<'a, 'layer> {
    context: &'a mut LayerContext<'layer>,
    label: &'a str,
    entry: &'a ServerEntry,
    server: Server,
}

impl EntryMerger<'_, '_> {
    /// Expands `text`. If a value is missing, this disables the server and returns a placeholder.
    fn expand_or_disable(&mut self, text: &str) -> Result<String, ConfigError> {
        match try_expand(self.context, self.label, text)? {
            Expansion::Complete(expanded) => Ok(expanded),
            Expansion::Missing(missing) => {
                self.server.mark_unavailable(missing.to_string());
                Ok(MISSING_PLACEHOLDER.into())
            }
        }
    }

    fn record_source(&mut self) {
        let layer = self.context.layer;
        if let Some(path) = layer.editable_path() {
            self.server.file = Some(path.into());
        }
        if self.entry.command.is_none() && self.entry.args.is_none() {
            return;
        }

        self.server.definition = layer.path.as_deref().and_then(ServerDefinition::in_file);
        if let Some(definition) = &mut self.server.definition
            && layer.file.project_servers.contains(&self.entry.name)
        {
            definition.project = Some(self.context.places.current.clone());
        }
    }

    fn apply_enabled(&mut self) {
        match self.entry.enabled {
            // Enabling a server does not supply what it lacks.
            Some(true) => self.server.disabled = self.server.unavailable.clone(),
            Some(false) => self.server.disabled = Some("its entry says enabled = false".into()),
            None => {}
        }
    }

    fn apply_command_line(&mut self) -> Result<(), ConfigError> {
        if let Some(command) = &self.entry.command {
            self.server.command = self.expand_word(command)?;
        }
        if let Some(args) = &self.entry.args {
            self.server.args.clear();
            for arg in args {
                let expanded = self.expand_word(arg)?;
                self.server.args.push(expanded);
            }
        }

        if self.server.command.contains('/') {
            let program = self.context.base().join(&self.server.command);
            self.server.command = program.display().to_string();
        }
        Ok(())
    }

    /// Expands the variables and a leading `~/` in one word of the command line.
    fn expand_word(&mut self, text: &str) -> Result<String, ConfigError> {
        let word = self.expand_or_disable(text)?;
        if text.starts_with("~/") {
            return Ok(self.context.absolute(&word).display().to_string());
        }
        Ok(word)
    }

    /// `env` overrides `env_file`, which overrides `allowed_env`.
    fn apply_environment(&mut self) -> Result<(), ConfigError> {
        let entry = self.entry;
        let mut variables: Vec<_> = inherited_variables(&entry.allowed_env).collect();
        if let Some(text) = &entry.env_file {
            let path = self.expand_or_disable(text)?;
            variables.extend(self.read_env_file_or_disable(&path));
        }
        for (name, value) in variables {
            if is_secret_variable(&name) {
                self.context.config.secrets.push(value.clone());
            }
            self.server.env.insert(name, value);
        }

        for (name, text) in &entry.env {
            let value = self.expand_or_disable(text)?;
            // If the server lacks something, the value may be the placeholder, which is no secret.
            if is_secret_variable(name) && self.server.unavailable.is_none() {
                self.context.config.secrets.push(value.clone());
            }
            self.server.env.insert(name.clone(), value);
        }
        Ok(())
    }

    fn read_env_file_or_disable(&mut self, path: &str) -> Vec<(String, String)> {
        let reason = match read_secret_file(self.context, path) {
            Ok(text) => match env_file::parse(&text) {
                Ok(variables) => return variables,
                Err(error) => format!("in {path}, {error}"),
            },
            Err(missing) => missing.to_string(),
        };
        self.server.mark_unavailable(reason);
        Vec::new()
    }

    fn apply_cwd(&mut self) -> Result<(), ConfigError> {
        if let Some(text) = &self.entry.cwd {
            let cwd = self.expand_or_disable(text)?;
            self.server.cwd = self.context.absolute(&cwd);
        }
        Ok(())
    }

    fn apply_toolchain(&mut self, toolchains: &ToolchainFolders) -> Result<(), ConfigError> {
        let Some(name) = &self.entry.toolchain else {
            return Ok(());
        };
        let Some(folder) = toolchains.get(name) else {
            let key = format!("{}'s toolchain", self.label);
            let hint = suggestion(name, toolchains.keys().map(String::as_str));
            let reason = format!("[toolchains] has no such entry{hint}");
            return Err(self.context.layer.invalid(&key, name, reason));
        };
        self.server.toolchain = Some(folder.clone());
        Ok(())
    }

    fn disable_if_workdir_is_missing(&mut self) {
        let args = self.entry.args.as_deref().unwrap_or_default();
        let uses_workdir = args.iter().any(|arg| arg.contains("${workdir}"));
        if uses_workdir && self.context.config.unchosen_workdir.is_some() {
            let reason = "its arguments need a workdir; start ravenclaws with --workdir DIR";
            self.server.disabled = Some(reason.into());
        }
    }

    /// Applies the keys that need no expansion and no check.
    fn apply_plain_settings(&mut self) {
        let entry = self.entry;
        let server = &mut self.server;

        server.timeout_secs = entry.timeout_secs.or(server.timeout_secs);
        server.handshake = entry.handshake.or(server.handshake);
        server.per_principal = entry.per_principal.or(server.per_principal);
        if let Some(allow_sampling) = entry.allow_sampling {
            server.allow_sampling = allow_sampling;
        }
        if let Some(real_secrets) = entry.real_secrets {
            server.has_real_secrets = real_secrets;
        }
        if let Some(unfiltered_network) = entry.unfiltered_network {
            server.has_unfiltered_network = unfiltered_network;
        }
        if let Some(pin) = entry.pin {
            server.is_unpinned = !pin;
        }
        if let Some(validate) = entry.validate_arguments {
            server.is_unvalidated = !validate;
        }
        if let Some(prefix) = &entry.prefix {
            server.prefix = prefix.clone();
        }
        server.tools.extend_from_slice(&entry.tools);
        server.auto_approve.extend_from_slice(&entry.auto_approve);
    }

    fn apply_components(&mut self) {
        let by_tool = &self.entry.tool_ui_components;
        for component in by_tool.values().flat_map(BTreeMap::values) {
            let name = component.component.as_str();
            if !components::BUILT_IN.contains(&name) {
                self.context.warn(format!(
                    "{} has the component `{name}`, which only a client could draw{}",
                    self.label,
                    suggestion(name, components::BUILT_IN)
                ));
            }
        }
        self.server.components.extend(by_tool.clone());
    }

    fn apply_grants(&mut self) -> Result<(), ConfigError> {
        let entry = self.entry;
        let owner = format!("{}'s", self.label);

        let path_grants = grants::path_grants(
            self.context,
            &owner,
            &entry.allowed_paths,
            &entry.read_only_paths,
        )?;
        self.server.grants.extend(path_grants);

        let key = format!("{owner} allowed_domains");
        let hosts = grants::hosts(self.context, &key, &entry.allowed_domains)?;
        self.server.hosts.extend(hosts);
        self.server.listen_ports.extend(&entry.listen_ports);

        let key = format!("{owner} allowed_sockets");
        let sockets = grants::sockets(self.context, &key, &entry.allowed_sockets)?;
        self.server.sockets.extend(sockets);
        Ok(())
    }

    fn apply_secret(&mut self, name: &str, secret: &SecretEntry) -> Result<(), ConfigError> {
        let key = format!("{}'s secret {name}", self.label);
        match secrets::read(self.context, &key, name, secret)? {
            Some(found) => _ = self.server.secrets.insert(name.into(), found),
            None => self.server.mark_unavailable(format!(
                "its secret {name} comes from {}, which is missing or empty",
                secret.from
            )),
        }
        Ok(())
    }

    fn apply_requests(&mut self) -> Result<(), ConfigError> {
        let key = format!("{}'s requests", self.label);
        for entry in &self.entry.requests {
            let rule = requests::parse(self.context, &key, entry)?;
            self.server.requests.extend(rule);
        }

        let server = &self.server;
        let has_proxy = server.remote.is_none() && !server.is_container() && !server.is_chained();
        if !has_proxy && !server.requests.is_empty() {
            let advice = "only a server that runs in our jail has its requests decided; \
                          use [[rules]] on its tools";
            return Err(self.context.layer.invalid(&key, &server.name, advice));
        }
        Ok(())
    }
}
