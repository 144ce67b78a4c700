//! Reads cargo's registries, and the tokens that the user has for them.

use std::env;
use std::path::{Path, PathBuf};

use ravenclaws_config::{UserDirs, inherited_variables};
use toml::{Table, Value};
use url::Url;

use super::findings::{Findings, FoundLogin, registry_kind};
use crate::egress::Authorization;
use crate::plan::text_file::read_small_text;

/// The files in cargo's home that may hold tokens. The first wins.
const TOKEN_FILES: [&str; 3] = ["credentials.toml", "credentials", "config.toml"];
const CRATES_IO_API: &str = "https://crates.io/api/";

/// The user's tokens. Cargo knows each by its registry's name, and not by its address.
pub struct CargoTokens {
    files: Vec<Value>,
}

fn cargo_home(places: &UserDirs) -> PathBuf {
    match env::var_os("CARGO_HOME") {
        Some(folder) => places.current.join(folder),
        None => places.home.join(".cargo"),
    }
}

fn read_toml(path: &Path) -> Value {
    Value::Table(read_small_text(path).parse::<Table>().unwrap_or_default())
}

/// How the names of the variables for a registry begin.
fn variable_prefix(registry: &str) -> String {
    format!(
        "CARGO_REGISTRIES_{}",
        registry.to_ascii_uppercase().replace('-', "_")
    )
}

impl CargoTokens {
    /// A file that `is_writable` is ignored.
    pub fn read(places: &UserDirs, is_writable: impl Fn(&Path) -> bool) -> Self {
        let mut files = Vec::new();
        for name in TOKEN_FILES {
            let path = cargo_home(places).join(name);
            if path.is_file() && !is_writable(&path) {
                files.push(read_toml(&path));
            }
        }
        Self { files }
    }

    /// Adds crates.io's token, and the registries that the user's variables name.
    pub fn add_own(&self, findings: &mut Findings) {
        let in_file = self.files.iter().find_map(|file| {
            let token = file.get("registry")?.get("token")?;
            token.as_str()
        });
        if let Ok(url) = CRATES_IO_API.parse() {
            findings
                .logins
                .push(login(url, "crates-io", "CARGO_REGISTRY", in_file));
        }

        for (variable, index) in inherited_variables(&["CARGO_REGISTRIES_*_INDEX".into()]) {
            let name = variable.trim_start_matches("CARGO_REGISTRIES_");
            let name = name.trim_end_matches("_INDEX").to_ascii_lowercase();
            self.add_registry(findings, &name, &index, &format!("${variable}"));
        }
    }

    /// Adds the registries of the cargo config at `path`. `name` is what messages call it.
    pub fn read_config(&self, findings: &mut Findings, path: &Path, name: &str) {
        let config = read_toml(path);
        for (section, key) in [("registries", "index"), ("source", "registry")] {
            let entries = config.get(section).and_then(Value::as_table);
            for (registry, entry) in entries.into_iter().flatten() {
                if let Some(index) = entry.get(key).and_then(Value::as_str) {
                    self.add_registry(findings, registry, index, name);
                }
            }
        }
    }

    fn add_registry(&self, findings: &mut Findings, registry: &str, index: &str, file: &str) {
        let Some(url) = findings.add_registry(registry_kind("cargo"), index, file) else {
            return;
        };
        let prefix = variable_prefix(registry);
        let in_file = self.files.iter().find_map(|file| {
            let entries = file.get("registries")?.as_table()?;
            let (_, entry) = entries
                .iter()
                .find(|(name, _)| variable_prefix(name) == prefix)?;
            entry.get("token")?.as_str()
        });
        findings.logins.push(login(url, registry, &prefix, in_file));
    }
}

/// A variable wins over a file.
fn login(url: Url, registry: &str, variable_prefix: &str, in_file: Option<&str>) -> FoundLogin {
    let variable = format!("{variable_prefix}_TOKEN");
    let in_variable = env::var(&variable).ok();
    let token = in_variable.as_deref().or(in_file);
    FoundLogin {
        kind: registry_kind("cargo"),
        url,
        authorization: token.map(Authorization::bare),
        kept_in: format!("cargo's token for `{registry}`"),
        is_borrowed: true,
        variables: vec![variable],
    }
}

/// Cargo uses a token for a private registry only if it is told to. Returns that setting, for the
/// registry whose token is in `token_variable`.
pub fn provider_setting(token_variable: &str) -> Option<(String, String)> {
    let prefix = token_variable.strip_suffix("_TOKEN")?;
    prefix.starts_with("CARGO_REGISTR").then(|| {
        let name = format!("{prefix}_CREDENTIAL_PROVIDER");
        (name, "cargo:token".into())
    })
}
