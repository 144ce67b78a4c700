//! The `[security]` section: what a layer grants, and what it denies.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_policy::commands::CommandRule;
use ravenclaws_policy::hosts::HostPattern;
use ravenclaws_policy::paths::{Access, Grant, Origin, PathRules, ProtectedPaths};
use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_policy::redact::names_a_secret;
use ravenclaws_sys::paths;

use super::ConfigError;
use super::builder::{Builder, fault};
use super::file::Unlisted;
use super::layers::Layer;

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
const WRITING_COMMANDS: [&str; 5] = ["mkdir", "cp", "mv", "rm", "touch"];

impl Builder<'_> {
    pub(super) fn denials(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        let Some(security) = &layer.file.security else {
            return Ok(());
        };
        for text in &security.denied_paths {
            let patterns = self.globs(layer, "[security] denied_paths", text)?;
            self.config.denied_paths.extend(patterns);
        }
        let denied = self.commands(
            layer,
            "[security] denied_shell_commands",
            &security.denied_shell_commands,
        )?;
        self.config.commands.denied.extend(denied);
        Ok(())
    }

    pub(super) fn globs(
        &mut self,
        layer: &Layer,
        key: &str,
        text: &str,
    ) -> Result<Vec<PathPattern>, ConfigError> {
        let Some(glob) = self.expand(layer, key, text)? else {
            return Ok(Vec::new());
        };
        // As in a .gitignore, `*.db` is meant at any depth.
        let glob = if !glob.contains('/') && glob.contains(WILDCARDS) {
            format!("**/{glob}")
        } else {
            glob
        };
        let mut patterns = self
            .patterns(self.base(layer), &glob, false)
            .map_err(|why| fault(layer, key, text, why))?;
        // A found config can move the workdir, but not away from the user's own denials.
        if let Some(folder) = self.found_in.as_ref().filter(|_| layer.base.is_none()) {
            patterns.extend(self.patterns(folder, &glob, false).unwrap_or_default());
        }
        Ok(patterns)
    }

    /// The pattern with the links in its literal start followed, then as spelt if that differs.
    fn patterns(
        &self,
        base: &Path,
        glob: &str,
        match_case: bool,
    ) -> Result<Vec<PathPattern>, String> {
        let literal_end = glob.find(WILDCARDS).map_or(glob.len(), |at| {
            glob[..at].rfind('/').map_or(0, |slash| slash + 1)
        });
        let (literal, rest) = glob.split_at(literal_end);
        let start = if glob.starts_with("**") {
            "/".into()
        } else {
            self.places.absolute(literal, base)
        };
        let mut starts = vec![
            paths::real(&start).map_err(|error| error.to_string())?,
            paths::tidy(&start),
        ];
        starts.dedup();
        let mut patterns: Vec<_> = starts
            .iter()
            .map(|start| PathPattern::new(start, rest, match_case))
            .collect();
        // Brackets are also part of ordinary names, such as `app/[id]`.
        if rest.contains(['[', '{']) && !rest.contains(['*', '?']) {
            patterns.push(PathPattern::new(&starts[0].join(rest), "", match_case));
        }
        patterns.into_iter().collect()
    }

    fn commands(
        &mut self,
        layer: &Layer,
        key: &str,
        entries: &[String],
    ) -> Result<Vec<CommandRule>, ConfigError> {
        let mut rules = Vec::new();
        for text in entries {
            let Some(expanded) = self.expand(layer, key, text)? else {
                continue;
            };
            let place = |path: &str| match paths::real_parent(
                &self.places.absolute(path, self.base(layer)),
            ) {
                Ok(exact) if !path.contains(WILDCARDS) => PathPattern::new(&exact, "", true),
                _ => Ok(self.patterns(self.base(layer), path, true)?.remove(0)),
            };
            rules.push(
                CommandRule::parse(&expanded, place).map_err(|why| fault(layer, key, text, why))?,
            );
        }
        Ok(rules)
    }

    pub(super) fn grants(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        let Some(security) = &layer.file.security else {
            return Ok(());
        };
        let grants = self.path_grants(
            layer,
            "[security]",
            &security.allowed_paths,
            &security.read_only_paths,
        )?;
        self.config.grants.extend(grants);
        const COMMANDS: &str = "[security] allowed_shell_commands";
        let mut allowed = self.commands(layer, COMMANDS, &security.allowed_shell_commands)?;
        // A workdir that nobody chose grants nothing, not even the programs in it.
        let is_in_unchosen = |rule: &CommandRule| {
            layer.base.is_none()
                && rule.text.starts_with("./")
                && self.config.unchosen_workdir.is_some()
        };
        allowed.retain(|rule| !is_in_unchosen(rule));
        // A program that is named by its path brings its installation with it.
        allowed.retain(|rule| {
            rule.path().is_none_or(|path| {
                self.is_ordinary(path) || self.permits_value(layer, COMMANDS, path)
            })
        });
        for rule in allowed
            .iter()
            .filter(|rule| layer.path.is_some() && rule.starts_anything())
        {
            self.config.warnings.push(format!(
                "the allowed command \"{}\" can start any program, so only the jail limits the shell",
                rule.text
            ));
        }
        self.config.commands.allowed.extend(allowed);
        let hosts = self.hosts(
            layer,
            "[security] allowed_domains",
            &security.allowed_domains,
        )?;
        self.config.hosts.extend(hosts);
        if let Some(allowed) = security.allow_registries {
            self.config.allow_registries =
                allowed && self.permits_value(layer, "[security] allow_registries", allowed);
        }
        if !security.listen_ports.is_empty()
            && self.permits_value(layer, "[security] listen_ports", &security.listen_ports)
        {
            self.config.listen_ports.extend(&security.listen_ports);
        }
        let sockets = self.sockets(
            layer,
            "[security] allowed_sockets",
            &security.allowed_sockets,
        )?;
        self.config.sockets.extend(sockets);
        for name in &security.allowed_env {
            if self.permits_value(layer, "[security] allowed_env", name) {
                self.config.allowed_env.push(name.clone());
                let secret = super::inherited(std::slice::from_ref(name))
                    .filter(|(set, _)| names_a_secret(set));
                self.config.secrets.extend(secret.map(|(_, value)| value));
            }
        }
        if let Some(unlisted) = security.unlisted {
            self.config.unlisted_asks = unlisted == Unlisted::Ask
                && self.permits_value(layer, "[security] unlisted", unlisted);
        }
        if let Some(enabled) = security.sandbox_enabled {
            self.config.sandbox_enabled =
                enabled || !self.permits_value(layer, "[security] sandbox_enabled", enabled);
        }
        Ok(())
    }

    pub(super) fn hosts(
        &mut self,
        layer: &Layer,
        key: &str,
        entries: &[String],
    ) -> Result<Vec<HostPattern>, ConfigError> {
        let mut hosts = Vec::new();
        for text in entries {
            if self.permits_value(layer, key, text) {
                hosts.push(
                    HostPattern::parse(&self.substitute(layer, key, text)?)
                        .map_err(|why| fault(layer, key, text, why))?,
                );
            }
        }
        Ok(hosts)
    }

    pub(super) fn sockets(
        &mut self,
        layer: &Layer,
        key: &str,
        entries: &[String],
    ) -> Result<Vec<PathBuf>, ConfigError> {
        let mut sockets = Vec::new();
        for text in entries {
            if self.permits_value(layer, key, text) {
                let spelt = self.place(layer, key, text)?;
                sockets.push(paths::real(&spelt).map_err(|error| fault(layer, key, text, error))?);
                self.config.anchors.push(spelt);
            }
        }
        Ok(sockets)
    }

    pub(super) fn path_grants(
        &mut self,
        layer: &Layer,
        section: &str,
        writable: &[String],
        readable: &[String],
    ) -> Result<Vec<Grant>, ConfigError> {
        let mut grants = Vec::new();
        for (text, write) in writable
            .iter()
            .map(|text| (text, true))
            .chain(readable.iter().map(|text| (text, false)))
        {
            let key = format!(
                "{section} {}",
                if write {
                    "allowed_paths"
                } else {
                    "read_only_paths"
                }
            );
            let Some(expanded) = self.expand(layer, &key, text)? else {
                continue;
            };
            let expanded = expanded.strip_suffix("/**").unwrap_or(&expanded);
            if expanded.is_empty() || expanded.contains(['*', '?']) {
                return Err(fault(
                    layer,
                    &key,
                    text,
                    "name a folder or a file, with no wildcard; a folder grants all that it holds",
                ));
            }
            let from_workdir = text.contains("${workdir}")
                || (layer.base.is_none() && !expanded.starts_with(['/', '~']));
            if from_workdir && self.config.unchosen_workdir.is_some() {
                self.config.writes_workdir |= write;
                continue;
            }
            let spelt = self.places.absolute(expanded, self.base(layer));
            let path = paths::real(&spelt).map_err(|error| fault(layer, &key, text, error))?;
            if self.is_ordinary(&path) || self.permits_value(layer, &key, &path) {
                if !path.exists() {
                    self.config.warnings.push(format!(
                        "{key} names {}, which does not exist",
                        path.display()
                    ));
                }
                self.config
                    .anchors
                    .extend([paths::tidy(&spelt), path.clone()]);
                grants.push(Grant {
                    path,
                    write,
                    origin: Origin::Named,
                });
            }
        }
        Ok(grants)
    }

    /// Whether a found config may grant `path` at once: it lies in that config's folder, and lifts no guard.
    pub(super) fn is_ordinary(&self, path: &Path) -> bool {
        let Some(folder) = self
            .found_in
            .as_ref()
            .filter(|folder| !self.places.is_too_wide(folder))
        else {
            return false;
        };
        let rules = PathRules {
            grants: vec![Grant {
                path: folder.clone(),
                write: true,
                origin: Origin::Named,
            }],
            fences: Arc::new(ProtectedPaths {
                home: self.places.home.clone(),
                ..ProtectedPaths::default()
            }),
        };
        path == folder
            || (rules.check(path, Access::Write).is_ok() && rules.guards_alike(folder, path))
    }

    pub(super) fn allow_write(&mut self) {
        if !self.options.allow_write {
            return;
        }
        self.config.writes_workdir = true;
        if self.config.unchosen_workdir.is_none() {
            self.config.grants.push(Grant {
                path: self.config.workdir.clone(),
                write: true,
                origin: Origin::Named,
            });
        }
        let rules = WRITING_COMMANDS
            .iter()
            .filter_map(|name| CommandRule::parse(name, |_| Err(String::new())).ok());
        self.config.commands.allowed.extend(rules);
    }
}
