//! Finds the package registries that the user's tools are configured for, and those tools'
//! settings without their credentials.
//!
//! Only the user's own files count, never a project's, since a jail could write those.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ravenclaws_config::{UserDirs, inherited_variables};
use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_policy::profiles::{PackageRegistry, REGISTRIES};
use ravenclaws_policy::redact::is_secret_variable;
use url::Url;

use crate::plan::credentials::npm_login_places;
use crate::plan::text_file::read_small_text;

/// The keys with which package managers name a file of certificates.
const CERTIFICATE_KEYS: [&str; 3] = ["cafile", "cert", "cainfo"];

/// What a jail needs in order to use the user's package registries.
#[derive(Default)]
pub struct Registries {
    hosts: Vec<RegistryHost>,
    pub env: BTreeMap<String, String>,
    pub files: Vec<RegistrySettingsFile>,
    /// The certificate files that the settings files name.
    pub certificates: Vec<PathBuf>,
}

struct RegistryHost {
    registry: &'static str,
    pattern: HostPattern,
}

/// A package manager's settings file.
pub struct RegistrySettingsFile {
    pub path: PathBuf,
    /// The text that a jail is given, which has no credentials.
    pub text: String,
    /// The places for which the file has a login, if it is an `.npmrc`.
    pub login_places: Vec<String>,
}

impl Registries {
    /// Reads the user's settings. A file that `is_writable` is ignored.
    pub fn find(places: &UserDirs, is_writable: impl Fn(&Path) -> bool) -> Self {
        let mut found = Self::default();
        for registry in &REGISTRIES.registry {
            found.add_default_hosts(registry);

            for (name, value) in inherited_variables(&registry.variables) {
                if !is_secret_variable(&name) && !name.ends_with("USERNAME") {
                    let value = without_logins(&value);
                    found.add_hosts_in(&value, registry);
                    found.env.insert(name, value);
                }
            }

            for file in &registry.files {
                let path = places.absolute(file, &places.home);
                if path.is_file() && !is_writable(&path) {
                    let original = read_small_text(&path);
                    let text = without_credentials(&original);
                    let places = npm_login_places(&original);
                    found.add_hosts_in(&text, registry);
                    found.add_certificates_in(&text);
                    found.files.push(RegistrySettingsFile {
                        path,
                        text,
                        login_places: places.into_iter().map(String::from).collect(),
                    });
                }
            }
        }
        found
    }

    pub fn all_hosts(&self) -> impl Iterator<Item = &HostPattern> {
        self.hosts.iter().map(|host| &host.pattern)
    }

    pub fn hosts_of(&self, registry: &str) -> Vec<HostPattern> {
        self.hosts
            .iter()
            .filter(|host| host.registry == registry)
            .map(|host| host.pattern.clone())
            .collect()
    }

    fn add_host(&mut self, pattern: HostPattern, registry: &'static PackageRegistry) {
        self.hosts.push(RegistryHost {
            registry: &registry.name,
            pattern,
        });
    }

    fn add_default_hosts(&mut self, registry: &'static PackageRegistry) {
        for host in &registry.hosts {
            if let Ok(pattern) = HostPattern::parse(host) {
                self.add_host(pattern, registry);
            }
        }
    }

    /// Adds the host of each URL in `text`.
    fn add_hosts_in(&mut self, text: &str, registry: &'static PackageRegistry) {
        for text in urls_in(text) {
            if let Ok(url) = Url::parse(text)
                && let Some(destination) = Destination::from_url(&url)
            {
                self.add_host(HostPattern::exactly(destination), registry);
            }
        }
    }

    fn add_certificates_in(&mut self, settings: &str) {
        for (key, value) in settings.lines().filter_map(|line| line.split_once('=')) {
            if CERTIFICATE_KEYS.contains(&key.trim())
                && let Ok(file) = Path::new(value.trim().trim_matches(['"', '\''])).canonicalize()
                && file.is_file()
            {
                self.certificates.push(file);
            }
        }
    }
}

/// The HTTP URLs in a settings file or a variable, but for those of proxies and in comments.
pub fn urls_in(text: &str) -> Vec<&str> {
    let mut urls = Vec::new();
    for line in text.lines() {
        let key = line.split('=').next().unwrap_or_default().trim();
        if key.starts_with(['#', ';']) || key.ends_with("proxy") {
            continue;
        }
        for word in line.split(|c: char| c.is_whitespace() || "\"'".contains(c)) {
            let mut rest = word;
            while let Some(start) = rest
                .find("https://")
                .into_iter()
                .chain(rest.find("http://"))
                .min()
            {
                let (url, after) = split_after_url(&rest[start..]);
                urls.push(url);
                rest = after;
            }
        }
    }
    urls
}

/// A list's comma or bar ends a URL, unless it is in the password.
fn split_after_url(text: &str) -> (&str, &str) {
    let after_scheme = text.find("://").map_or(0, |index| index + "://".len());
    let authority = text[after_scheme..].split('/').next().unwrap_or_default();
    let host_start = after_scheme + authority.rfind('@').unwrap_or(0);
    let length = text[host_start..].find([',', '|']);
    text.split_at(length.map_or(text.len(), |length| host_start + length))
}

/// `text` without the `user:password@` of each URL in it.
pub fn without_logins(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut cleaned = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        cleaned += "://";
        cleaned += after_login(piece);
    }
    cleaned
}

/// `text` begins just after the `://` of a URL. An `@` that follows a slash starts the scope of a
/// package, so it does not end a login.
fn after_login(text: &str) -> &str {
    let address = text.split(char::is_whitespace).next().unwrap_or_default();
    match address.rfind('@') {
        Some(at) if !address[..at].ends_with('/') => &text[at + 1..],
        _ => text,
    }
}

/// Drops comments and credentials from a settings file. Proxies are dropped too, since a jail
/// neither needs nor reaches them.
pub fn without_credentials(text: &str) -> String {
    let mut cleaned = String::new();
    // The value of a dropped setting may be a list that goes on over several lines.
    let mut is_in_dropped_list = false;
    for line in text.lines() {
        if line.trim_start().starts_with(['#', ';']) {
            continue;
        }
        if is_in_dropped_list {
            is_in_dropped_list = !line.contains(']');
        } else if sets_credential_or_proxy(&without_logins(line)) {
            is_in_dropped_list = line.contains('[') && !line.contains(']');
        } else {
            cleaned += &without_logins(line);
            cleaned.push('\n');
        }
    }
    cleaned
}

fn sets_credential_or_proxy(line: &str) -> bool {
    let Some((key, _)) = line.split_once('=') else {
        return false;
    };
    let key = key.trim();
    is_secret_variable(key) || key.ends_with("proxy") || line.contains("token")
}
