//! Upstream servers: from `[mcp] servers`, `--mcp-client` and `wrap`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use super::builder::{Builder, fault};
use super::layers::{Layer, Layers, Standing};
use super::{ConfigError, Places, file};
use crate::model::sha256_hex;
use crate::model::text::suggestion;
use crate::policy::paths::Grant;
use crate::screen::names_a_secret;
use crate::sys::paths;

const SHELL_CHARACTERS: [char; 10] = [';', '&', '|', '`', '$', '<', '>', '(', ')', '\n'];
/// Programs that start the server which a later word names.
const STARTERS: [&str; 9] = ["npx", "uvx", "bunx", "node", "bun", "python", "python3", "uv", "run"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Server {
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
    #[serde(serialize_with = "names_only")]
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    /// A folder that is searched for the command before `PATH`.
    pub toolchain: Option<PathBuf>,
    /// Why it is not started, if it is not.
    pub disabled: Option<String>,
    pub timeout_secs: Option<u32>,
    pub prefix: String,
    /// `wrap` renames nothing.
    pub keeps_names: bool,
    pub tools: Vec<String>,
    pub auto_approve: Vec<String>,
    pub grants: Vec<Grant>,
}

fn names_only<S: Serializer>(env: &BTreeMap<String, String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(env.keys())
}

impl Server {
    /// The folders in which its command is looked for.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let own = self
            .env
            .get("PATH")
            .map(|path| std::env::split_paths(path).filter(|folder| folder.is_absolute()).collect());
        self.toolchain.iter().cloned().chain(own.unwrap_or_else(paths::search_path)).collect()
    }

    pub fn program(&self) -> Option<PathBuf> {
        if self.command.contains('/') {
            return Some(self.cwd.join(&self.command)).filter(|path| paths::is_executable(path));
        }
        let ourselves = || std::env::current_exe().ok().filter(|_| self.command == "ravenclaws");
        paths::find_program(&self.command, &self.search_path()).or_else(ourselves)
    }

    /// Whether it is this same binary, which guards itself.
    pub fn is_chained(&self) -> bool {
        self.program().is_some_and(|program| paths::same_file(&program, Path::new("/proc/self/exe")))
    }

    /// Adds the config files that this server reads if it is chained, with all that they extend or chain.
    fn chained_files(&self, places: &Places, found: &mut BTreeMap<PathBuf, String>) {
        let mut words = self.args.iter().take_while(|word| *word != "--").filter(|_| self.is_chained());
        while let Some(word) = words.next() {
            let named = match word.as_str() {
                "-c" | "--config" => words.next().map(String::as_str),
                _ => word
                    .strip_prefix("--config=")
                    .or_else(|| word.strip_prefix("-c").map(|rest| rest.trim_start_matches('='))),
            };
            let Some(path) =
                named.map(|path| paths::tidy(&self.cwd.join(path))).filter(|path| !found.contains_key(path))
            else {
                continue;
            };
            // A file that is missing or broken stops the inner instance, and must still not be written by a tool.
            found.insert(path.clone(), String::new());
            let layers = Layers::load(&[path], &[], places).map(|loaded| loaded.layers).unwrap_or_default();
            for layer in layers.iter().filter(|layer| layer.standing == Standing::Trusted) {
                found.extend(
                    layer
                        .path
                        .iter()
                        .map(|path| (paths::tidy(path), sha256_hex(serde_json::json!(layer.file).to_string()))),
                );
                let base = layer.base.as_deref().unwrap_or(&self.cwd);
                layer
                    .file
                    .mcp
                    .servers
                    .iter()
                    .for_each(|entry| Self::as_written(entry, base, places).chained_files(places, found));
            }
        }
    }

    /// The command of an entry, without reading any variable.
    fn as_written(entry: &file::Server, base: &Path, places: &Places) -> Self {
        let at_home = |word: &String| {
            if word.starts_with("~/") { places.absolute(word, base).display().to_string() } else { word.clone() }
        };
        Self {
            command: entry.command.iter().map(at_home).collect(),
            args: entry.args.iter().flatten().map(at_home).collect(),
            cwd: entry.cwd.as_ref().map_or(base.into(), |cwd| places.absolute(cwd, base)),
            ..Self::default()
        }
    }
}

/// Names a server for its package or program: `@scope/server-git@1.2` and `mcp-server-git` are both `git`.
fn name_for(words: &[String]) -> String {
    let file_name = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let word = words
        .iter()
        .find(|word| !word.starts_with('-') && !STARTERS.contains(&file_name(word).as_str()))
        .unwrap_or(&words[0]);
    let package = word.rsplit_once("node_modules/").map_or(&word[..], |(_, inside)| inside);
    let mut parts: Vec<&str> = package.split('/').collect();
    if package.len() < word.len() {
        parts.truncate(if package.starts_with(['@', '.']) { 2 } else { 1 });
    }
    let stems = parts.iter().rev().map(|part| {
        let stem = part.trim_start_matches('@').split(['@', '=', '.']).next().unwrap_or_default();
        let stem = ["mcp-server-", "mcp_server_", "server-", "mcp-"]
            .iter()
            .find_map(|start| stem.strip_prefix(start))
            .unwrap_or(stem);
        ["-mcp-server", "-mcp"].iter().find_map(|end| stem.strip_suffix(end)).unwrap_or(stem)
    });
    stems.into_iter().find(|stem| !["", "mcp", "index", "main", "dist"].contains(stem)).unwrap_or("server").into()
}

impl Builder<'_> {
    pub(super) fn servers(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        if let Some(launchers) = &layer.file.mcp.allowed_launchers {
            self.launchers = Some(launchers.clone());
        }
        let mut seen = HashSet::new();
        for entry in &layer.file.mcp.servers {
            if entry.name.is_empty() || !seen.insert(&entry.name) {
                return Err(fault(layer, "[[mcp.servers]] name", &entry.name, "each server needs a name of its own"));
            }
            let (written, places) = (Server::as_written(entry, self.base(layer), self.places), self.places);
            let describe = || {
                let mut chained = BTreeMap::new();
                written.chained_files(places, &mut chained);
                let mut shown = serde_json::json!(entry);
                let is_set = |value: &serde_json::Value| !matches!(value.to_string().as_str(), "null" | "[]" | "{}");
                shown.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| is_set(value)));
                chained.iter().fold(format!("server {shown}"), |text, (path, digest)| {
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
        let known = self.config.servers.iter().position(|server| server.name == entry.name);
        let mut server = known.map(|index| self.config.servers[index].clone()).unwrap_or_else(|| Server {
            name: entry.name.clone(),
            prefix: format!("{}__", entry.name),
            cwd: self.base(layer).into(),
            ..Server::default()
        });
        let mut word = |text: &String| match text.starts_with("~/") {
            true => self.place(layer, &key, text).map(|path| path.display().to_string()),
            false => self.substitute(layer, &key, text),
        };
        server.command = entry.command.as_ref().map(&mut word).transpose()?.unwrap_or(server.command);
        server.args =
            entry.args.as_ref().map(|args| args.iter().map(&mut word).collect()).transpose()?.unwrap_or(server.args);
        if server.command.contains('/') {
            server.command = self.base(layer).join(&server.command).display().to_string();
        }
        for (name, text) in &entry.env {
            let value = self.substitute(layer, &key, text)?;
            self.config.secrets.extend(names_a_secret(name).then(|| value.clone()));
            server.env.insert(name.clone(), value);
        }
        server.cwd = entry.cwd.as_ref().map(|cwd| self.place(layer, &key, cwd)).transpose()?.unwrap_or(server.cwd);
        if let Some(name) = &entry.toolchain {
            let hint = suggestion(name, self.toolchains.keys().map(String::as_str));
            let unknown =
                || fault(layer, &format!("{key}'s toolchain"), name, format!("[toolchains] has no such entry{hint}"));
            server.toolchain = Some(self.toolchains.get(name).ok_or_else(unknown)?.clone());
        }
        if let Some(enabled) = entry.enabled {
            server.disabled = (!enabled).then(|| "its entry says enabled = false".into());
        }
        let uses_workdir = entry.args.iter().flatten().any(|arg| arg.contains("${workdir}"));
        if uses_workdir && self.config.unchosen_workdir.is_some() {
            server.disabled = Some("its arguments need a workdir; start ravenclaws with --workdir DIR".into());
        }
        server.timeout_secs = entry.timeout_secs.or(server.timeout_secs);
        server.prefix = entry.prefix.clone().unwrap_or(server.prefix);
        server.tools.extend(entry.tools.iter().cloned());
        server.auto_approve.extend(entry.auto_approve.iter().cloned());
        server.grants.extend(self.path_grants(
            layer,
            &format!("{key}'s"),
            &entry.allowed_paths,
            &entry.read_only_paths,
        )?);
        match known {
            Some(index) => self.config.servers[index] = server,
            None => self.config.servers.push(server),
        }
        Ok(())
    }

    /// A server from the command line is the user's own word, so its tools are approved.
    fn given_server(&self, name: Option<&str>, words: &[String]) -> Result<Server, ConfigError> {
        let (command, args) = words.split_first().ok_or_else(|| ConfigError("the server's command is empty".into()))?;
        if command.contains("://") {
            return Err(ConfigError(format!(
                "{command} is a URL; only servers that are started by a command are supported"
            )));
        }
        let wanted = name.map_or_else(|| name_for(words), String::from);
        let is_free = |name: &String| self.config.servers.iter().all(|server| server.name != *name);
        let name = std::iter::once(wanted.clone())
            .chain((2..).map(|count| format!("{wanted}-{count}")))
            .find(is_free)
            .unwrap_or_default();
        let written =
            file::Server { command: Some(command.clone()), args: Some(args.into()), ..file::Server::default() };
        let server = Server::as_written(&written, &self.places.current, self.places);
        Ok(Server { prefix: format!("{name}__"), name, auto_approve: vec!["*".into()], ..server })
    }

    pub(super) fn finish_servers(&mut self) -> Result<(), ConfigError> {
        if let Some(words) = &self.options.wrapped {
            let mut server = Server { prefix: String::new(), keeps_names: true, ..self.given_server(None, words)? };
            server.name = name_for(words);
            // An entry of the same name in the config adds its grants.
            let entry = self.config.servers.drain(..).find(|entry| entry.name == server.name);
            let Server { command, args, cwd, prefix, keeps_names, auto_approve, .. } = server.clone();
            self.config.servers = vec![entry.map_or(server, |entry| Server {
                command,
                args,
                cwd,
                prefix,
                keeps_names,
                auto_approve,
                ..entry
            })];
        }
        for text in &self.options.mcp_clients {
            let is_name =
                |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            let (name, command) = text
                .split_once('=')
                .filter(|(name, _)| is_name(name))
                .map_or((None, &text[..]), |(name, rest)| (Some(name), rest));
            let words = shlex::split(command)
                .ok_or_else(|| ConfigError(format!("--mcp-client {text}: its quotes do not match")))?;
            let server = self.given_server(name, &words)?;
            self.config.servers.push(server);
        }
        self.select_servers()?;
        let mut chained = BTreeMap::new();
        for server in &self.config.servers {
            self.check_command(server)?;
            server.chained_files(self.places, &mut chained);
        }
        self.config.files.extend(chained.into_keys());
        Ok(())
    }

    fn select_servers(&mut self) -> Result<(), ConfigError> {
        let Some(only) = &self.options.only_servers else { return Ok(()) };
        let names = || self.config.servers.iter().map(|server| server.name.as_str());
        if let Some(unknown) = only.iter().find(|name| self.found_in.is_none() && names().all(|known| known != *name)) {
            return Err(ConfigError(format!(
                "--mcp names `{unknown}`, which is not a configured server{}",
                suggestion(unknown, names())
            )));
        }
        let reason = if only.is_empty() { "--no-mcp is given" } else { "--mcp does not name it" };
        let left_out = self.config.servers.iter_mut().filter(|server| !only.contains(&server.name));
        left_out.for_each(|server| server.disabled = Some(reason.into()));
        Ok(())
    }

    fn check_command(&self, Server { name, command, args, .. }: &Server) -> Result<(), ConfigError> {
        let why = match &self.launchers {
            _ if command.is_empty() => "has no `command`".into(),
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
