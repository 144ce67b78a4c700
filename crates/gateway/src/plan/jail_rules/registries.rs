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
use ravenclaws_secrets::{FileKind, MaskedFile, Screen};
use url::Url;

use crate::plan::credentials::npm_login_places;
use crate::plan::kept_settings::kept_settings;
use crate::plan::maven::MavenSettings;
use crate::plan::text_file::read_small_text;

/// The keys with which package managers name a file of certificates.
const CERTIFICATE_KEYS: [&str; 4] = ["cafile", "cert", "cainfo", "ssl_verify"];
/// The keys of an `.npmrc` that name a folder of the user's to write. A jail has its own.
const FOLDER_KEYS: [&str; 3] = ["store-dir", "prefix", "cache"];
/// In the URL of a conda channel, a token follows this.
const CHANNEL_TOKEN_MARK: &str = "/t/";

/// What a jail needs in order to use the user's package registries.
#[derive(Default)]
pub struct Registries {
    hosts: Vec<RegistryHost>,
    pub env: BTreeMap<String, String>,
    pub files: Vec<RegistrySettingsFile>,
    /// The certificate files that the settings files name.
    pub certificates: Vec<PathBuf>,
    /// Where the user's Maven keeps what it has downloaded or installed.
    pub maven_repository: Option<PathBuf>,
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
    pub fn find(places: &UserDirs, screen: &Screen, is_writable: impl Fn(&Path) -> bool) -> Self {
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
                if is_writable(&path) {
                    continue;
                }
                if registry.name == "maven" {
                    found.add_maven_settings(path, registry, places, screen);
                } else if path.is_file() {
                    found.add_settings(path, registry, screen);
                }
            }
        }
        found
    }

    fn add_settings(&mut self, path: PathBuf, registry: &'static PackageRegistry, screen: &Screen) {
        let original = read_small_text(&path);
        let text = if registry.kept.is_empty() {
            without_credentials(&original)
        } else {
            let kept = kept_settings(&original, &registry.kept);
            without_channel_tokens(&with_stand_ins(&without_logins(&kept), &path, screen))
        };
        if !registry.hosts.is_empty() {
            self.add_hosts_in(&text, registry);
        }
        self.add_certificates_in(&text);

        let login_places = npm_login_places(&original);
        self.files.push(RegistrySettingsFile {
            path,
            text,
            login_places: login_places.into_iter().map(String::from).collect(),
        });
    }

    /// A jail's Maven needs settings that lead to the user's repository even if the user has none.
    fn add_maven_settings(
        &mut self,
        path: PathBuf,
        registry: &'static PackageRegistry,
        places: &UserDirs,
        screen: &Screen,
    ) {
        let original = read_small_text(&path);
        let masked = with_stand_ins(&without_logins(&original), &path, screen);
        let settings = MavenSettings::parse(&masked);
        for repository in settings.repositories() {
            self.add_hosts_in(&repository.url, registry);
        }

        let folder = settings.local_repository(&places.home).canonicalize().ok();
        self.maven_repository = folder.filter(|it| it.is_dir() && !places.is_too_wide(it));
        if path.is_file() || self.maven_repository.is_some() {
            self.files.push(RegistrySettingsFile {
                path,
                text: settings.for_jail(self.maven_repository.as_deref()),
                login_places: Vec::new(),
            });
        }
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
        for line in settings.lines() {
            if let Some((key, value)) = line.trim().split_once(['=', ':', ' '])
                && CERTIFICATE_KEYS.contains(&key)
                && let Ok(file) =
                    Path::new(value.trim_matches(['=', ' ', '\t', '"', '\''])).canonicalize()
                && file.is_file()
            {
                self.certificates.push(file);
            }
        }
    }
}

/// `text` as a jailed program would read it in the file at `path`.
fn with_stand_ins(text: &str, path: &Path, screen: &Screen) -> String {
    let masked = MaskedFile::new(text.as_bytes(), FileKind::of(path), screen);
    String::from_utf8_lossy(&masked.view()).into_owned()
}

pub fn without_channel_tokens(text: &str) -> String {
    let mut pieces = text.split(CHANNEL_TOKEN_MARK);
    let mut cleaned = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let token_end = piece.find(|c: char| c.is_whitespace() || "/\"',]".contains(c));
        cleaned += &piece[token_end.unwrap_or(piece.len())..];
    }
    cleaned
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

/// Drops comments and credentials from a settings file. Proxies and the user's own folders are
/// dropped too, since a jail neither needs nor reaches them.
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
        } else if is_dropped(&without_logins(line)) {
            is_in_dropped_list = line.contains('[') && !line.contains(']');
        } else {
            cleaned += &without_logins(line);
            cleaned.push('\n');
        }
    }
    cleaned
}

fn is_dropped(line: &str) -> bool {
    let Some((key, _)) = line.split_once('=') else {
        return false;
    };
    let key = key.trim();
    is_secret_variable(key)
        || key.ends_with("proxy")
        || FOLDER_KEYS.contains(&key)
        || line.contains("token")
}
