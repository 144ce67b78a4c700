//! Finds the settings files of the user and of the project, and has each read.
//!
//! The user's own count only if no tool can write them. The project's count only if `read_file` could
//! read them, so that a link cannot make another file pass for one.

use std::env;
use std::path::{Path, PathBuf};

use ravenclaws_config::inherited_variables;
use ravenclaws_policy::paths::Access;
use ravenclaws_policy::profiles::{PackageRegistry, REGISTRIES};
use ravenclaws_policy::redact::is_secret_variable;
use ravenclaws_sys::paths;

use super::cargo::CargoTokens;
use super::findings::{Expanded, Findings, FoundLogin};
use super::netrc::{NETRC_NAME, Netrc};
use super::{npm, python};
use crate::egress::Authorization;
use crate::plan::Planner;
use crate::plan::jail_rules::{urls_in, without_channel_tokens};
use crate::plan::kept_settings::kept_settings;
use crate::plan::maven::MavenSettings;
use crate::plan::text_file::read_small_text;

/// Reads settings for one planner.
pub struct SettingsReader<'a> {
    planner: &'a Planner,
    pub netrc: Netrc,
    cargo_tokens: CargoTokens,
}

impl<'a> SettingsReader<'a> {
    pub fn new(planner: &'a Planner) -> Self {
        let places = &planner.places;
        let netrc_path = match env::var_os("NETRC") {
            Some(path) => places.current.join(path),
            None => places.absolute(NETRC_NAME, &places.home),
        };
        let mut netrc = Netrc::default();
        if netrc_path.is_file() && !planner.is_writable(&netrc_path) {
            netrc = Netrc::parse(&read_small_text(&netrc_path));
        }
        Self {
            planner,
            netrc,
            cargo_tokens: CargoTokens::read(places, |path| planner.is_writable(path)),
        }
    }

    /// What the user's own variables and files say.
    pub fn of_user(&self) -> Findings {
        let places = &self.planner.places;
        let mut findings = Findings::default();
        self.cargo_tokens.add_own(&mut findings);

        for kind in &REGISTRIES.registry {
            for (variable, value) in inherited_variables(&kind.variables) {
                read_variable(&mut findings, kind, &variable, &value);
            }
            for name in kind.files.iter().chain(&kind.login_files) {
                let path = places.absolute(name, &places.home);
                if path.is_file() && !self.planner.is_writable(&path) {
                    self.read_file(&mut findings, kind, &path, name);
                }
            }
        }

        // npm's settings for the machine lie beside Node. Only their certificates matter here.
        let node = paths::find_program("node", &self.planner.search_path);
        let beside_node = node.map(|node| paths::normalize(&node.join("../../etc/npmrc")));
        for path in beside_node.into_iter().chain(["/etc/npmrc".into()]) {
            if path.is_file() && !self.planner.is_writable(&path) {
                let mut of_machine = Findings::default();
                npm::read(&mut of_machine, &path, "");
                findings
                    .certificate_files
                    .append(&mut of_machine.certificate_files);
                findings.replaces_npm_certificates |= of_machine.replaces_npm_certificates;
            }
        }

        self.add_netrc_logins(&mut findings);
        findings
    }

    /// What the project's files in these folders say.
    pub fn of_project(&self, folders: &[PathBuf]) -> Findings {
        let mut findings = Findings::default();
        for folder in folders {
            for kind in &REGISTRIES.registry {
                for name in &kind.project_files {
                    let path = folder.join(name);
                    if self.is_readable_file(&path) {
                        let workdir = &self.planner.config.workdir;
                        let shown = path.strip_prefix(workdir).unwrap_or(&path);
                        self.read_file(&mut findings, kind, &path, &shown.to_string_lossy());
                    }
                }
            }
        }

        let files = std::mem::take(&mut findings.certificate_files);
        findings.replaces_npm_certificates |= !files.is_empty();
        for file in files {
            if self.is_readable_file(&file) {
                findings.certificate_files.push(file);
            }
        }
        self.add_netrc_logins(&mut findings);
        findings
    }

    pub fn is_readable_file(&self, path: &Path) -> bool {
        let rules = &self.planner.policy.paths;
        path.is_file()
            && paths::real_path(path).is_ok_and(|real| rules.check(&real, Access::Read).is_ok())
    }

    fn read_file(
        &self,
        findings: &mut Findings,
        kind: &'static PackageRegistry,
        path: &Path,
        name: &str,
    ) {
        let extension = path.extension().unwrap_or_default();
        match kind.name.as_str() {
            "npm" => npm::read(findings, path, name),
            "cargo" => self.cargo_tokens.read_config(findings, path, name),
            "python" if extension == "toml" => python::read_toml(findings, path, name),
            "python" if extension == "txt" => python::read_requirements(findings, path, name),
            "maven" => read_maven_settings(findings, kind, path, name),
            _ if kind.hosts.is_empty() => {}
            _ if !kind.kept.is_empty() => {
                let kept = kept_settings(&read_small_text(path), &kind.kept);
                for url in urls_in(&without_channel_tokens(&kept)) {
                    findings.add_registry(kind, url, name);
                }
            }
            _ => {
                let text = read_small_text(path);
                python::read_trusted_hosts(findings, &text);
                for url in urls_in(&text) {
                    findings.add_registry(kind, url, name);
                }
            }
        }
    }

    fn add_netrc_logins(&self, findings: &mut Findings) {
        for registry in &findings.registries {
            if registry.kind.uses_netrc
                && let Some(authorization) = self.netrc.login_for(&registry.url)
            {
                let url = registry.url.clone();
                findings.logins.push(FoundLogin {
                    is_borrowed: true,
                    ..FoundLogin::written(registry.kind, url, authorization, NETRC_NAME)
                });
            }
        }
    }
}

fn read_maven_settings(
    findings: &mut Findings,
    kind: &'static PackageRegistry,
    path: &Path,
    name: &str,
) {
    let text = read_small_text(path);
    for repository in MavenSettings::parse(&text).repositories() {
        let Some(url) = findings.add_registry(kind, &repository.url, name) else {
            continue;
        };
        if let Some(login) = repository.login {
            let user = Expanded::of(&login.user.replace("${env.", "${"));
            let password = Expanded::of(&login.password.replace("${env.", "${"));
            if user.is_complete && password.is_complete {
                let authorization = Authorization::basic(&user.text, &password.text);
                findings
                    .logins
                    .push(FoundLogin::written(kind, url, authorization, name));
            }
        }
    }
}

fn read_variable(
    findings: &mut Findings,
    kind: &'static PackageRegistry,
    variable: &str,
    value: &str,
) {
    if is_secret_variable(variable) {
        return;
    }
    let name = format!("${variable}");
    for word in value.split_whitespace() {
        if variable == "PIP_TRUSTED_HOST" {
            python::add_unchecked_host(findings, word);
        } else if let Some((index, url)) = word.split_once('=')
            && variable.starts_with("UV_")
            && !index.contains(':')
        {
            python::add_named_index(findings, Some(index), url, &name);
        } else {
            for url in urls_in(word) {
                findings.add_registry(kind, url, &name);
            }
        }
    }
}
