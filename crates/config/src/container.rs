//! Reads the arguments of `docker run`, and says what a container needs the user's consent for.
//!
//! Options are held to an allowlist, so every way in which one reaches the host is known here.

use std::path::{Path, PathBuf};

use ravenclaws_policy::hosts::HostPattern;
use ravenclaws_policy::redact::{Redactor, is_secret_variable};
use ravenclaws_sys::paths;

use crate::Server;
use crate::foreign::{is_credential_by_name, names_a_path};

/// The key by which an entry lets its container have the real values of secrets.
pub const REAL_SECRETS_KEY: &str = "real_secrets";
/// The key by which an entry lets its container reach any host.
pub const UNFILTERED_NETWORK_KEY: &str = "unfiltered_network";

const ALLOWED_FLAGS: [&str; 6] = ["-i", "--interactive", "--rm", "--init", "--read-only", "-q"];
/// Options whose values give the container nothing of the host's.
const HARMLESS_OPTIONS: [&str; 10] = [
    "--name",
    "-w",
    "--workdir",
    "-u",
    "--user",
    "--platform",
    "--pull",
    "--entrypoint",
    "--cpus",
    "--label",
];
/// Podman passes these on to a container, in either case, even if no `-e` names them.
const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY"];
/// A name with one of these endings holds a setting, even if it has a word such as `AUTH` in it.
const SETTING_ENDINGS: [&str; 7] = ["URL", "URI", "HOST", "MODE", "TYPE", "METHOD", "AUTHOR"];

/// Why a container's arguments cannot be held to the policy.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("only `docker run` can start a server")]
    NotRun,
    #[error("`docker run {0}` is not an allowed option")]
    Option(String),
    #[error("the mount `{0}` is not a plain mount of a host folder")]
    Mount(String),
    #[error("the network `{0}` is not granted")]
    Network(String),
    #[error("`-e {0}` could pass on any variable")]
    VariablePattern(String),
}

impl RunError {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::NotRun => "make `run` the first of its `args`",
            Self::Option(_) => "leave it out; docs/servers.md lists the allowed ones",
            Self::Mount(_) => "write -v /host/folder:/inside, with :ro or :rw at most",
            Self::Network(_) => {
                "leave the option out; with `unfiltered_network = true`, a container has the \
                 bridge network"
            }
            Self::VariablePattern(_) => "name each variable in an -e of its own",
        }
    }
}

/// What `--network` asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum ContainerNetwork {
    None,
    Bridge,
}

/// A file or folder of the host that appears in a container.
pub struct BindMount {
    /// As the argument spells it.
    pub source: String,
    pub target: PathBuf,
    pub is_writable: bool,
}

impl BindMount {
    fn new(source: &str, target: &str, is_writable: bool) -> Option<Self> {
        // Any other source is the name of a volume. `~` and `$` start a path that is not expanded yet.
        if !source.starts_with(['/', '.', '~', '$']) || !target.starts_with(['/', '$']) {
            return None;
        }
        Some(Self {
            source: source.into(),
            target: paths::normalize(Path::new(target)),
            is_writable,
        })
    }

    /// Parses the value of `-v`. Returns `None` for any mode but `ro` and `rw`.
    fn from_volume(value: &str) -> Option<Self> {
        let parts: Vec<&str> = value.split(':').collect();
        match parts[..] {
            [source, target] | [source, target, "rw"] => Self::new(source, target, true),
            [source, target, "ro"] => Self::new(source, target, false),
            _ => None,
        }
    }

    /// Parses the value of `--mount`. Returns `None` unless it is a bind mount with only known,
    /// unquoted fields.
    fn from_mount(value: &str) -> Option<Self> {
        if value.contains('"') {
            return None;
        }

        let mut source = None;
        let mut target = None;
        let mut is_writable = true;
        let mut is_bind = false;
        for field in value.split(',') {
            match field.split_once('=').unwrap_or((field, "true")) {
                ("type", "bind") => is_bind = true,
                ("src" | "source", path) => source = Some(path),
                ("dst" | "destination" | "target", path) => target = Some(path),
                ("ro" | "readonly", "true" | "1") => is_writable = false,
                _ => return None,
            }
        }
        if !is_bind {
            return None;
        }
        Self::new(source?, target?, is_writable)
    }
}

/// The arguments of one `docker run`.
#[derive(Default)]
pub struct ContainerRun {
    pub network: Option<ContainerNetwork>,
    pub mounts: Vec<BindMount>,
    /// The folders in the container that `--tmpfs` makes empty.
    pub tmpfs_targets: Vec<PathBuf>,
    /// The variables that `-e NAME` takes from the environment of docker's client.
    pub passed_variables: Vec<String>,
    /// The names and values of `-e NAME=VALUE`.
    set_variables: Vec<(String, String)>,
    /// The arguments after the image.
    command: Vec<String>,
}

impl ContainerRun {
    /// `args` begin with `run`.
    pub fn parse(args: &[String]) -> Result<Self, RunError> {
        let mut args = args.iter().map(String::as_str).peekable();
        if args.next() != Some("run") {
            return Err(RunError::NotRun);
        }

        let mut run = Self::default();
        while let Some(arg) = args.next_if(|arg| arg.starts_with('-')) {
            let (option, attached) = match arg.split_once('=') {
                Some((option, value)) if arg.starts_with("--") => (option, Some(value)),
                _ => (arg, None),
            };
            if !ALLOWED_FLAGS.contains(&option) {
                let value = attached.or_else(|| args.next());
                run.add_option(option, value.unwrap_or_default())?;
            }
        }
        run.command = args.skip(1).map(String::from).collect();
        Ok(run)
    }

    fn add_option(&mut self, option: &str, value: &str) -> Result<(), RunError> {
        let not_plain = || RunError::Mount(value.into());
        match option {
            "-v" | "--volume" => {
                let mount = BindMount::from_volume(value).ok_or_else(not_plain)?;
                self.mounts.push(mount);
            }
            "--mount" => {
                let mount = BindMount::from_mount(value).ok_or_else(not_plain)?;
                self.mounts.push(mount);
            }
            "--tmpfs" => {
                let target = value.split(':').next().unwrap_or_default();
                self.tmpfs_targets.push(paths::normalize(Path::new(target)));
            }
            "--network" | "--net" => self.add_network(value)?,
            "-e" | "--env" => self.add_variable(value)?,
            _ if HARMLESS_OPTIONS.contains(&option) => {}
            _ => {
                // What follows `=` in `-eNAME=VALUE` may be a secret.
                let name = option.split('=').next().unwrap_or_default();
                return Err(RunError::Option(name.into()));
            }
        }
        Ok(())
    }

    fn add_network(&mut self, name: &str) -> Result<(), RunError> {
        match name {
            "bridge" => self.network = Some(ContainerNetwork::Bridge),
            // The option may repeat, and a later `none` does not take an earlier network away.
            "none" => _ = self.network.get_or_insert(ContainerNetwork::None),
            _ => return Err(RunError::Network(name.into())),
        }
        Ok(())
    }

    fn add_variable(&mut self, text: &str) -> Result<(), RunError> {
        match text.split_once('=') {
            Some((name, value)) => self.set_variables.push((name.into(), value.into())),
            None if text.contains('*') => return Err(RunError::VariablePattern(text.into())),
            // Podman ignores the spaces before a name.
            None => self.passed_variables.push(text.trim_start().into()),
        }
        Ok(())
    }

    /// Whether the arguments ask for a network, or the entry has hosts and they do not decline one.
    pub fn wants_network(&self, server: &Server) -> bool {
        match self.network {
            Some(network) => network == ContainerNetwork::Bridge,
            None => !server.hosts.is_empty() || !server.secrets.is_empty(),
        }
    }

    /// Whether the container gets this variable of its client's environment.
    pub fn passes_on(&self, name: &str) -> bool {
        self.passed_variables.iter().any(|passed| passed == name)
            || PROXY_VARIABLES.contains(&name.to_ascii_uppercase().as_str())
    }

    /// The variables and arguments in which the container of `server` would get a secret. The
    /// `known_values` are secret under any name.
    pub fn secret_names(&self, server: &Server, known_values: &[String]) -> Vec<String> {
        let mut names = Vec::new();
        for name in server.secrets.keys() {
            if self.passes_on(name) {
                names.push(name.clone());
            }
        }

        let mut variables = self.set_variables.clone();
        for (name, value) in &server.env {
            if self.passes_on(name) {
                variables.push((name.clone(), value.clone()));
            }
        }
        // The value of a setting such as `AUTH_MODE` is among the known ones, by its name alone.
        let mut known_values = known_values.to_vec();
        for (name, value) in &server.env {
            if is_setting(name)
                && is_secret_variable(name)
                && let Some(index) = known_values.iter().position(|known| known == value)
            {
                known_values.swap_remove(index);
            }
        }
        known_values.retain(|value| is_credential_by_name("TOKEN", value));
        let redactor = Redactor::new(known_values);
        let is_secret = |name: &str, value: &str| {
            (!is_setting(name) && is_credential_by_name(name, value))
                || !redactor.confident_spans(value).is_empty()
        };

        for (name, value) in variables {
            if is_secret(&name, &value) && !names.contains(&name) {
                names.push(name);
            }
        }
        let mut option = "";
        for (index, arg) in self.command.iter().enumerate() {
            if is_secret(option, arg) {
                names.push(format!("argument {} after the image", index + 1));
            }
            option = if arg.starts_with("--") { arg } else { "" };
        }
        names
    }
}

/// Applies the keys that only a container takes.
pub(crate) fn apply_keys(server: &mut Server, warnings: &mut Vec<String>) {
    if !server.is_container() {
        if server.has_real_secrets || server.has_unfiltered_network {
            warnings.push(format!(
                "the `{}` server is no container, so `{REAL_SECRETS_KEY}` and \
                 `{UNFILTERED_NETWORK_KEY}` do nothing for it",
                server.name
            ));
        }
        return;
    }
    // Data flow judges a server by its hosts.
    if server.has_unfiltered_network {
        server.hosts.extend(HostPattern::parse("*"));
    }
}

fn is_setting(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    SETTING_ENDINGS.iter().any(|ending| name.ends_with(ending)) || names_a_path(&name)
}
