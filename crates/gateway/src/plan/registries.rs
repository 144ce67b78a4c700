//! The package registries that the user's tools are configured for, and those tools' settings without their credentials.
//! Only the user's own files count, never a project's, since a jail could write those.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ravenclaws_config::{Places, inherited};
use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_policy::profiles::REGISTRIES;
use ravenclaws_policy::redact::names_a_secret;
use url::Url;

use super::gitconfig::small_text;

#[derive(Default)]
pub struct Registries {
    /// By the registry's name.
    hosts: Vec<(&'static str, HostPattern)>,
    pub env: BTreeMap<String, String>,
    /// Each settings file, and the text that a jail gets for it.
    pub files: Vec<(PathBuf, String)>,
    /// Certificate files that those settings name.
    pub certificates: Vec<PathBuf>,
}

fn urls(text: &str) -> impl Iterator<Item = (&str, Url)> {
    let words = text
        .split(|c: char| c.is_whitespace() || "\"',|=".contains(c))
        .filter_map(|word| Some(&word[word.find("http")?..]));
    words.filter_map(|word| Some((word, Url::parse(word).ok()?)))
}

fn without_logins(text: &str) -> String {
    let mut pieces = text.split("://");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        let login = piece.split(char::is_whitespace).next().and_then(|address| {
            address
                .rfind('@')
                .filter(|at| !address[..*at].ends_with('/'))
        });
        format!("{text}://{}", &piece[login.map_or(0, |at| at + 1)..])
    })
}

/// Drops comments, credentials, and proxies, which a jail neither needs nor reaches.
pub fn without_credentials(text: &str) -> String {
    let (mut kept, mut is_in_dropped_list) = (String::new(), false);
    for line in text
        .lines()
        .filter(|line| !line.trim_start().starts_with(['#', ';']))
    {
        let key = line.split_once('=').map(|(key, _)| key.trim());
        let is_dropped = is_in_dropped_list
            || key.is_some_and(|key| {
                names_a_secret(key) || key.ends_with("proxy") || line.contains("token")
            });
        is_in_dropped_list =
            is_dropped && (is_in_dropped_list || line.contains('[')) && !line.contains(']');
        if !is_dropped {
            kept.extend([&without_logins(line), "\n"]);
        }
    }
    kept
}

impl Registries {
    pub fn find(places: &Places, is_writable: impl Fn(&Path) -> bool) -> Self {
        let mut found = Self::default();
        for registry in &REGISTRIES.registry {
            let env: Vec<_> = inherited(&registry.variables)
                .filter(|(name, _)| !names_a_secret(name) && !name.ends_with("USERNAME"))
                .map(|(name, value)| (name, without_logins(&value)))
                .collect();
            let paths = registry
                .files
                .iter()
                .map(|file| places.absolute(file, &places.home))
                .filter(|path| path.is_file() && !is_writable(path));
            let files: Vec<_> = paths
                .map(|path| (without_credentials(&small_text(&path)), path))
                .map(|(text, path)| (path, text))
                .collect();
            let texts = env
                .iter()
                .map(|(_, value)| value)
                .chain(files.iter().map(|(_, text)| text));
            let configured = texts
                .flat_map(|text| urls(text))
                .filter_map(|(_, url)| Destination::of(&url))
                .map(HostPattern::exactly);
            let hosts = registry
                .hosts
                .iter()
                .filter_map(|host| HostPattern::parse(host).ok())
                .chain(configured);
            found
                .hosts
                .extend(hosts.map(|host| (registry.name.as_str(), host)));
            let settings = files
                .iter()
                .flat_map(|(_, text)| text.lines())
                .filter_map(|line| line.split_once('='));
            let named =
                settings.filter(|(key, _)| ["cafile", "cert", "cainfo"].contains(&key.trim()));
            found.certificates.extend(
                named
                    .filter_map(|(_, value)| {
                        Path::new(value.trim().trim_matches(['"', '\'']))
                            .canonicalize()
                            .ok()
                    })
                    .filter(|path| path.is_file()),
            );
            found.env.extend(env);
            found.files.extend(files);
        }
        found
    }

    /// Those of one registry, or of all.
    pub fn hosts(&self, registry: Option<&str>) -> Vec<HostPattern> {
        self.hosts
            .iter()
            .filter(|(name, _)| registry.is_none_or(|wanted| wanted == *name))
            .map(|(_, host)| host.clone())
            .collect()
    }
}
