//! `docker run`. The daemon starts the container, so Landlock cannot confine it. Its options are held to an
//! allowlist instead, and hardening flags are added.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ravenclaws_config::inherited;
use ravenclaws_jail::Mode;
use ravenclaws_policy::paths::Access;
use ravenclaws_policy::section_of;
use ravenclaws_protocol::text::say;
use ravenclaws_protocol::{Check, Decision};
use ravenclaws_sys::paths;
use serde_json::{Value, json};

use super::Planner;
use crate::jail::Spec;

const FLAGS: [&str; 6] = ["-i", "--interactive", "--rm", "--init", "--read-only", "-q"];
const VALUED: [&str; 13] = [
    "-e",
    "--env",
    "--name",
    "-w",
    "--workdir",
    "-u",
    "--user",
    "--platform",
    "--pull",
    "--entrypoint",
    "--tmpfs",
    "--cpus",
    "--label",
];
const CLIENT_ENV: [&str; 4] = ["PATH", "HOME", "DOCKER_*", "XDG_RUNTIME_DIR"];

fn refusal(reason: impl Into<String>, fix: &str) -> Decision {
    Decision::deny(Check::Docker, reason, fix)
}

/// The host's side of a `-v` or `--mount`, and whether the container may write it.
fn mounted<'a>(option: &str, value: &'a str) -> Option<(&'a str, bool)> {
    if option != "--mount" {
        let mut parts = value.split(':');
        let (source, _, modes) = (parts.next()?, parts.next()?, parts.next().unwrap_or("rw"));
        return matches!(modes, "ro" | "rw").then_some((source, modes == "rw"));
    }
    let (mut source, mut writes, mut is_bind) = (None, true, false);
    for field in value.split(',') {
        match field.split_once('=').unwrap_or((field, "true")) {
            _ if field.contains('"') => return None,
            ("type", "bind") => is_bind = true,
            ("src" | "source", path) => source = Some(path),
            ("ro" | "readonly", "true" | "1") => writes = false,
            ("dst" | "destination" | "target", _) => {}
            _ => return None,
        }
    }
    source.filter(|_| is_bind).map(|source| (source, writes))
}

impl Planner {
    fn check_mount(&self, index: usize, option: &str, value: &str) -> Result<(), Decision> {
        let server = &self.config.servers[index];
        let unclear = || {
            refusal(
                format!("the mount `{value}` is not a plain mount of a host folder"),
                "write -v /host/folder:/inside, with :ro or :rw at most",
            )
        };
        let (source, writes) = mounted(option, value)
            .filter(|(source, _)| source.starts_with(['/', '.']))
            .ok_or_else(unclear)?;
        let (path, access) = (
            self.resolve(source, &server.cwd)?,
            Access::of(writes, false),
        );
        // Only the entry's own grants count: an argument cannot vouch for itself.
        let rules = ravenclaws_policy::paths::PathRules {
            grants: server.grants.clone(),
            fences: self.policy.paths.fences.clone(),
        };
        rules
            .check(&path, access)
            .map_err(|why| why.decision(&path, access, &section_of(&server.name)))?;
        if self.places.state.starts_with(&path) || self.places.is_too_wide(&path) {
            return Err(refusal(
                format!(
                    "{} holds the home folder or ravenclaws' own keys",
                    path.display()
                ),
                "mount a narrower folder",
            ));
        }
        Ok(())
    }

    pub(super) fn container(
        &self,
        index: usize,
        program: PathBuf,
    ) -> Result<(Spec, Value), Decision> {
        let (server, limits) = (&self.config.servers[index], &self.config.limits);
        if self.is_writable(&program)
            || paths::real(&program).is_ok_and(|real| self.is_writable(&real))
        {
            return Err(refusal(
                format!(
                    "{} would run with no jail, and a tool may write it",
                    program.display()
                ),
                "give the full path of the system's own as its `command`",
            ));
        }
        let mut rest = &server.args[..];
        if rest.split_off_first().is_none_or(|word| word != "run") {
            return Err(refusal(
                "only `docker run` can start a server",
                "make `run` the first of its `args`",
            ));
        }
        let has_network = !server.hosts.is_empty() || !server.secrets.is_empty();
        while let Some(word) = rest.first().filter(|word| word.starts_with('-')) {
            rest = &rest[1..];
            let (option, attached) = word
                .split_once('=')
                .filter(|_| word.starts_with("--"))
                .map_or((&word[..], None), |(option, value)| (option, Some(value)));
            let mut value = || {
                attached
                    .or_else(|| rest.split_off_first().map(String::as_str))
                    .unwrap_or_default()
            };
            match option {
                _ if FLAGS.contains(&option) => {}
                _ if VALUED.contains(&option) => _ = value(),
                "-v" | "--volume" | "--mount" => self.check_mount(index, option, value())?,
                "--network" | "--net" => match value() {
                    "none" => {}
                    "bridge" if has_network => {}
                    name => {
                        return Err(refusal(
                            format!("the network `{name}` is not granted"),
                            "leave the option out; a container has the bridge network if its entry has allowed_domains",
                        ));
                    }
                },
                _ => {
                    return Err(refusal(
                        format!("`docker run {option}` is not an allowed option"),
                        "leave it out; docs/servers.md lists the allowed ones",
                    ));
                }
            }
        }
        let (options, image) = server.args[1..].split_at(server.args.len() - 1 - rest.len());
        let mut words: Vec<String> = [
            "docker",
            "run",
            "--interactive",
            "--rm",
            "--init",
            "--cap-drop=ALL",
            "--security-opt=no-new-privileges",
        ]
        .map(String::from)
        .into();
        words.extend([
            format!("--pids-limit={}", limits.processes),
            format!("--memory={}m", limits.memory_mb),
        ]);
        words.extend(
            (!has_network && !options.iter().any(|option| option.starts_with("--net")))
                .then(|| "--network=none".into()),
        );
        words.extend([options, image].concat());
        let mut env: BTreeMap<String, String> = inherited(&CLIENT_ENV.map(String::from))
            .chain(server.env.clone())
            .collect();
        // The client starts helpers of its own, such as those for credentials.
        env.entry("PATH".into()).and_modify(|path| {
            let is_safe = |folder: &&str| {
                folder.starts_with('/') && !self.is_writable(&Path::new(folder).join("helper"))
            };
            *path = path
                .split(':')
                .filter(is_safe)
                .collect::<Vec<_>>()
                .join(":");
        });
        if has_network {
            let secrets = if server.secrets.is_empty() {
                ""
            } else {
                ", and it holds the real value of its secrets"
            };
            say(format!(
                "warning: the `{}` server runs in a container, whose network is not limited to its hosts{secrets}",
                server.name
            ));
            env.extend(
                server
                    .secrets
                    .iter()
                    .map(|(name, secret)| (name.clone(), secret.value.clone())),
            );
        }
        let description = json!({
            "kind": Mode::Container.kind(),
            "confined_by": "a container, not Landlock",
            "network": if has_network { "unfiltered" } else { "none" },
            "real_secrets": Value::from_iter(server.secrets.keys().cloned()),
        });
        Ok((
            Spec {
                program,
                words,
                env,
                cwd: server.cwd.clone(),
                mode: Mode::Container,
                network: Default::default(),
            },
            description,
        ))
    }
}
