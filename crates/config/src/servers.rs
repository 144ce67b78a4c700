//! Gathers the upstream servers: from `[mcp] servers`, `--mcp-client` and `wrap`.

use std::collections::{BTreeMap, HashSet};

use ravenclaws_policy::hosts::{Destination, Host, HostPattern};
use ravenclaws_policy::redact::names_a_secret;
use ravenclaws_protocol::text::suggestion;

use super::builder::{Builder, as_set, fault};
use super::layers::Layer;
use super::remote::described;
use super::server::{Definition, Secret, Server, name_for};
use super::{ConfigError, Remote, components, file};

pub(super) const SHELL_CHARACTERS: [char; 10] = [';', '&', '|', '`', '$', '<', '>', '(', ')', '\n'];

impl Builder<'_> {
    pub(super) fn launchers(&mut self, layer: &Layer) {
        let Some(launchers) = &layer.file.mcp.allowed_launchers else {
            return;
        };
        if layer.is_own {
            self.fixed.launchers = Some(launchers.clone());
        }
        self.launchers = Some(launchers.clone());
    }

    pub(super) fn servers(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        self.launchers(layer);
        let mut seen = HashSet::new();
        for entry in &layer.file.mcp.servers {
            if entry.name.is_empty() || !seen.insert(&entry.name) {
                return Err(fault(
                    layer,
                    "[[mcp.servers]] name",
                    &entry.name,
                    "each server needs a name of its own",
                ));
            }
            let (written, places) = (
                Server::as_written(entry, self.base(layer), self.places),
                self.places,
            );
            let describe = || {
                let mut chained = BTreeMap::new();
                written.chained_files(places, &mut chained);
                let mut shown = as_set(entry);
                // This text is shown to the client too.
                if let Some(headers) = shown["headers"].as_object_mut() {
                    headers.values_mut().for_each(|value| {
                        *value = described(value.as_str().unwrap_or_default()).into()
                    });
                }
                if let Some(secret) = shown.pointer_mut("/oauth/client_secret") {
                    *secret = described(secret.as_str().unwrap_or_default()).into();
                }
                let is_set =
                    |value: &serde_json::Value| !matches!(value.to_string().as_str(), "[]" | "{}");
                shown
                    .as_object_mut()
                    .into_iter()
                    .for_each(|keys| keys.retain(|_, value| is_set(value)));
                chained
                    .iter()
                    .fold(format!("server {shown}"), |text, (path, digest)| {
                        format!("{text}, with {} ({digest})", path.display())
                    })
            };
            if self.permits(layer, describe) {
                self.server(layer, entry)?;
            }
        }
        Ok(())
    }

    /// Adds a server, or adds to the one of the same name from an earlier layer.
    fn server(&mut self, layer: &Layer, entry: &file::Server) -> Result<(), ConfigError> {
        let key = format!("the `{}` server", entry.name);
        let known = self
            .config
            .servers
            .iter()
            .position(|server| server.name == entry.name);
        // There, as in a client, a namesake is another server, and must not get the first one's token and grants.
        let is_another =
            layer.file.runtime.any_project && (entry.command.is_some() || entry.url.is_some());
        let earlier = known
            .filter(|_| !is_another)
            .map(|index| self.config.servers[index].clone());
        let server = self.laid_over(layer, key, entry, earlier)?;
        match known {
            Some(index) => self.config.servers[index] = server,
            None => self.config.servers.push(server),
        }
        self.hooks(layer, Some(&entry.name), &entry.tool_hooks)
    }

    /// `key` is what messages call the entry.
    pub(super) fn laid_over(
        &mut self,
        layer: &Layer,
        key: String,
        entry: &file::Server,
        earlier: Option<Server>,
    ) -> Result<Server, ConfigError> {
        let mut server = earlier.unwrap_or_else(|| Server {
            name: entry.name.clone(),
            prefix: format!("{}__", entry.name),
            cwd: self.base(layer).into(),
            ..Server::default()
        });
        server.file = layer.editable().or(server.file);
        if entry.command.is_some() || entry.args.is_some() {
            let project = layer
                .file
                .project_servers
                .contains(&entry.name)
                .then(|| self.places.current.clone());
            let definition = layer.path.as_deref().and_then(Definition::in_file);
            server.definition = definition.map(|definition| Definition {
                project,
                ..definition
            });
        }
        if let Some(enabled) = entry.enabled {
            server.disabled = if enabled {
                server.lack.clone()
            } else {
                Some("its entry says enabled = false".into())
            };
        }
        let mut words = Vec::new();
        for text in entry.command.iter().chain(entry.args.iter().flatten()) {
            let word = self.fill_for(layer, &key, text, &mut server)?;
            let at_home = || {
                self.places
                    .absolute(&word, self.base(layer))
                    .display()
                    .to_string()
            };
            words.push(if text.starts_with("~/") {
                at_home()
            } else {
                word
            });
        }
        let mut words = words.into_iter();
        server.command = entry
            .command
            .as_ref()
            .and_then(|_| words.next())
            .unwrap_or(server.command);
        server.args = entry.args.as_ref().map_or(server.args, |_| words.collect());
        if server.command.contains('/') {
            server.command = self.base(layer).join(&server.command).display().to_string();
        }
        let mut given: Vec<_> = super::inherited(&entry.allowed_env).collect();
        if let Some(text) = &entry.env_file {
            let path = self.fill_for(layer, &key, text, &mut server)?;
            given.extend(
                self.variables_in(layer, &path)
                    .map_err(|why| server.lacks(why))
                    .unwrap_or_default(),
            );
        }
        for (name, value) in given {
            self.config
                .secrets
                .extend(names_a_secret(&name).then(|| value.clone()));
            server.env.insert(name, value);
        }
        for (name, text) in &entry.env {
            let value = self.fill_for(layer, &key, text, &mut server)?;
            self.config
                .secrets
                .extend((names_a_secret(name) && server.lack.is_none()).then(|| value.clone()));
            server.env.insert(name.clone(), value);
        }
        if let Some(text) = &entry.cwd {
            let cwd = self.fill_for(layer, &key, text, &mut server)?;
            server.cwd = self.places.absolute(&cwd, self.base(layer));
        }
        if let Some(name) = &entry.toolchain {
            let hint = suggestion(name, self.toolchains.keys().map(String::as_str));
            let unknown = || {
                fault(
                    layer,
                    &format!("{key}'s toolchain"),
                    name,
                    format!("[toolchains] has no such entry{hint}"),
                )
            };
            server.toolchain = Some(self.toolchains.get(name).ok_or_else(unknown)?.clone());
        }
        self.remote(layer, &key, entry, &mut server)?;
        let uses_workdir = entry
            .args
            .iter()
            .flatten()
            .any(|arg| arg.contains("${workdir}"));
        if uses_workdir && self.config.unchosen_workdir.is_some() {
            server.disabled =
                Some("its arguments need a workdir; start ravenclaws with --workdir DIR".into());
        }
        server.timeout_secs = entry.timeout_secs.or(server.timeout_secs);
        server.handshake = entry.handshake.or(server.handshake);
        server.allow_sampling = entry.allow_sampling.unwrap_or(server.allow_sampling);
        server.is_unpinned = entry.pin.map_or(server.is_unpinned, |pin| !pin);
        server.is_unvalidated = entry
            .validate_arguments
            .map_or(server.is_unvalidated, |validates| !validates);
        server.prefix = entry.prefix.clone().unwrap_or(server.prefix);
        server.per_principal = entry.per_principal.or(server.per_principal);
        let drawn = entry
            .tool_ui_components
            .values()
            .flat_map(BTreeMap::values)
            .map(|it| it.component.as_str());
        for name in drawn.filter(|name| !components::KNOWN.contains(name)) {
            let hint = suggestion(name, components::KNOWN);
            self.config.warnings.push(format!(
                "{key} has the component `{name}`, which only a client could draw{hint}"
            ));
        }
        server.components.extend(entry.tool_ui_components.clone());
        server.tools.extend(entry.tools.iter().cloned());
        server
            .auto_approve
            .extend(entry.auto_approve.iter().cloned());
        server.grants.extend(self.path_grants(
            layer,
            &format!("{key}'s"),
            &entry.allowed_paths,
            &entry.read_only_paths,
        )?);
        server.hosts.extend(self.hosts(
            layer,
            &format!("{key}'s allowed_domains"),
            &entry.allowed_domains,
        )?);
        server.listen_ports.extend(&entry.listen_ports);
        server.sockets.extend(self.sockets(
            layer,
            &format!("{key}'s allowed_sockets"),
            &entry.allowed_sockets,
        )?);
        for (name, secret) in &entry.secrets {
            let key = format!("{key}'s secret {name}");
            let hosts = self.hosts(layer, &key, &secret.hosts)?;
            if hosts.is_empty() || hosts.iter().any(HostPattern::is_everything) {
                return Err(fault(
                    layer,
                    &key,
                    &secret.from,
                    "`hosts` must name the hosts that may receive it",
                ));
            }
            match self.secret_value(layer, &key, &secret.from)? {
                Some(value) => drop(server.secrets.insert(name.clone(), Secret { value, hosts })),
                None => server.lacks(format!(
                    "its secret {name} comes from {}, which is missing or empty",
                    secret.from
                )),
            }
        }
        Ok(server)
    }

    fn secret_value(
        &mut self,
        layer: &Layer,
        key: &str,
        from: &str,
    ) -> Result<Option<String>, ConfigError> {
        let value = match from.split_once(':') {
            Some(("env", variable)) => std::env::var(variable).ok(),
            Some(("file", path)) => {
                let path = self.substitute(layer, key, path)?;
                self.private_text(layer, &path).ok()
            }
            _ => {
                return Err(fault(
                    layer,
                    key,
                    "from",
                    "write env:VARIABLE or file:PATH there, never the value itself",
                ));
            }
        };
        Ok(value
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty()))
    }

    /// A server from the command line is the user's own word, so its tools are approved.
    fn given_server(
        &self,
        name: Option<&str>,
        words: &[String],
        taken: &[Server],
    ) -> Result<Server, ConfigError> {
        let (command, args) = words
            .split_first()
            .ok_or_else(|| ConfigError("the server's command is empty".into()))?;
        let remote = match command.contains("://") {
            true if !args.is_empty() => {
                return Err(ConfigError("a server's URL takes no arguments".into()));
            }
            true => Some(
                Remote::at(command)
                    .map_err(|why| ConfigError(format!("the server's URL is not valid: {why}")))?,
            ),
            false => None,
        };
        let host = remote.as_ref().and_then(|remote| remote.url.host_str());
        let wanted = name.or(host).map_or_else(|| name_for(words), String::from);
        let is_free = |name: &String| taken.iter().all(|server| server.name != *name);
        let name = std::iter::once(wanted.clone())
            .chain((2..).map(|count| format!("{wanted}-{count}")))
            .find(is_free)
            .unwrap_or_default();
        let written = file::Server {
            command: Some(command.clone()),
            args: Some(args.into()),
            ..file::Server::default()
        };
        let written = if remote.is_some() {
            file::Server::default()
        } else {
            written
        };
        let server = Server::as_written(&written, &self.places.current, self.places);
        Ok(Server {
            prefix: format!("{name}__"),
            name,
            remote,
            auto_approve: vec!["*".into()],
            is_given: true,
            ..server
        })
    }

    pub(super) fn finish_servers(&mut self) -> Result<(), ConfigError> {
        if let Some(words) = &self.options.wrapped {
            let server = Server {
                prefix: String::new(),
                keeps_names: true,
                ..self.given_server(None, words, &[])?
            };
            // An entry of the same name in the config adds its grants, and for the same origin its headers.
            let entry = self
                .config
                .servers
                .drain(..)
                .find(|entry| entry.name == server.name);
            let Server {
                command,
                args,
                remote,
                cwd,
                prefix,
                keeps_names,
                auto_approve,
                ..
            } = server.clone();
            self.config.servers = vec![entry.map_or(server, |entry| {
                let remote = remote.map(|given| given.with_settings_of(entry.remote.as_ref()));
                Server {
                    command,
                    args,
                    remote,
                    cwd,
                    prefix,
                    keeps_names,
                    auto_approve,
                    is_given: true,
                    definition: None,
                    ..entry
                }
            })];
        }
        for text in &self.options.mcp_clients {
            let is_name = |name: &str| {
                !name.is_empty()
                    && name
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
            };
            let (name, command) = text
                .split_once('=')
                .filter(|(name, _)| is_name(name))
                .map_or((None, &text[..]), |(name, rest)| (Some(name), rest));
            let words = shlex::split(command).ok_or_else(|| {
                ConfigError(format!("--mcp-client {text}: its quotes do not match"))
            })?;
            let server = self.given_server(name, &words, &self.config.servers)?;
            self.config.servers.push(server);
        }
        self.select_servers()?;
        self.choose_task()?;
        self.config.servers.iter_mut().for_each(apply_profile);
        for server in &mut self.config.servers {
            server.allow_sampling |= self.options.allow_sampling;
            server.is_unpinned |= self.options.no_pins;
        }
        let remotes = self.config.servers.iter().flat_map(|server| &server.remote);
        self.config
            .secrets
            .extend(remotes.flat_map(Remote::secrets));
        let values = self
            .config
            .servers
            .iter()
            .flat_map(|server| server.secrets.values().map(|secret| secret.value.clone()));
        self.config.secrets.extend(values);
        let mut chained = BTreeMap::new();
        for server in &self.config.servers {
            self.check_command(server)?;
            server.chained_files(self.places, &mut chained);
        }
        self.config.files.extend(chained.into_keys());
        Ok(())
    }

    fn select_servers(&mut self) -> Result<(), ConfigError> {
        let Some(only) = &self.options.only_servers else {
            return Ok(());
        };
        let names = || {
            self.config
                .servers
                .iter()
                .map(|server| server.name.as_str())
        };
        if let Some(unknown) = only
            .iter()
            .find(|name| self.found_in.is_none() && names().all(|known| known != *name))
        {
            return Err(ConfigError(format!(
                "--mcp names `{unknown}`, which is not a configured server{}",
                suggestion(unknown, names())
            )));
        }
        let reason = if only.is_empty() {
            "--no-mcp is given"
        } else {
            "--mcp does not name it"
        };
        let left_out = self
            .config
            .servers
            .iter_mut()
            .filter(|server| !only.contains(&server.name));
        left_out.for_each(|server| server.disabled = Some(reason.into()));
        Ok(())
    }

    fn check_command(
        &self,
        Server {
            name,
            command,
            args,
            remote,
            ..
        }: &Server,
    ) -> Result<(), ConfigError> {
        let why = match &self.launchers {
            _ if remote.is_some() => return Ok(()),
            _ if command.is_empty() => "has neither a `command` nor a `url`".into(),
            _ if self
                .fixed
                .launchers
                .as_ref()
                .is_some_and(|own| !own.contains(command)) =>
            {
                let own = self.places.user_config.display();
                format!(
                    "runs `{command}`, which is not a bare name in [mcp] allowed_launchers of {own}"
                )
            }
            Some(launchers) if !launchers.contains(command) || command.contains('/') => {
                format!("runs `{command}`, which is not a bare name in [mcp] allowed_launchers")
            }
            Some(_) if args.iter().any(|arg| arg.contains(SHELL_CHARACTERS)) => {
                "has a shell character in its `args`, which [mcp] allowed_launchers forbids".into()
            }
            _ => return Ok(()),
        };
        Err(ConfigError(format!("the `{name}` server {why}")))
    }
}

/// Adds what the server's usual entry needs: its hosts, its token as a secret, and approval of its reading tools.
fn apply_profile(server: &mut Server) {
    let Some((_, profile)) = server.profile() else {
        return;
    };
    server
        .auto_approve
        .extend(profile.auto_approve.iter().cloned());
    let usual: Vec<HostPattern> = profile
        .hosts
        .iter()
        .filter_map(|host| HostPattern::parse(host).ok())
        .collect();
    for variable in &profile.secrets {
        let value = server
            .env
            .remove(variable)
            .or_else(|| std::env::var(variable).ok())
            .filter(|value| !value.is_empty());
        let secret = value.map(|value| Secret {
            value,
            hosts: usual.clone(),
        });
        secret
            .into_iter()
            .for_each(|secret| _ = server.secrets.entry(variable.clone()).or_insert(secret));
    }
    // An entry's own list replaces "any public host", and adds to a fixed one.
    let has_own = !server.hosts.is_empty();
    server.hosts.extend(
        usual
            .into_iter()
            .filter(|host| !(has_own && host.is_everything())),
    );
    server.hosts.extend(server.args.iter().filter_map(|arg| {
        let url = url::Url::parse(arg).ok()?;
        let usual_port = *profile.url_ports.get(url.scheme())?;
        Some(HostPattern::exactly(Destination {
            host: Host::parse(url.host_str()?)?,
            port: url.port().unwrap_or(usual_port),
        }))
    }));
}
