//! Finds a repository's remotes, and the settings with which git would reach them.

use std::env;
use std::path::{Path, PathBuf};

use ravenclaws_config::UserDirs;
use ravenclaws_provenance::Provenance;
use url::Url;

use super::config::{self, GitSetting};
use super::{INCLUDES, MAX_CONFIGS, common_folder, user_configs};
use crate::egress::SshRepository;

const URLS: [&str; 3] = ["remote.*.url", "remote.*.pushurl", "submodule.*.url"];
const MAX_REMOTES: usize = 256;
const AUTHORIZATION_HEADER: &str = "authorization";

#[derive(PartialEq)]
pub enum RemoteAddress {
    /// The URL may hold a login.
    Http(Url),
    Ssh(SshRepository),
}

#[derive(Default)]
pub struct GitRemotes {
    /// The folder with the repository's config and objects.
    pub repository: Option<PathBuf>,
    pub addresses: Vec<RemoteAddress>,
    /// Those that a jail has put in the config, or that only `.gitmodules` names. They count for
    /// nothing unless they are recorded.
    pub proposed_addresses: Vec<RemoteAddress>,
    pub certificate_files: Vec<PathBuf>,
    /// What the user's variables or global config run in place of `ssh`, as a shell's text.
    pub own_ssh_command: Option<String>,
    /// The same, from the repository's config.
    pub repository_ssh_command: Option<String>,
    /// The user's settings, then the repository's.
    settings: Vec<GitSetting>,
}

impl GitRemotes {
    /// The remotes of the repository around `folder`, and of its submodules.
    pub fn find(folder: &Path, places: &UserDirs, provenance: &Provenance) -> Self {
        let mut found = Self {
            settings: user_settings(places),
            ..Self::default()
        };
        let in_variable = env::var("GIT_SSH_COMMAND").ok();
        let program = env::var("GIT_SSH").ok();
        let program = program.and_then(|path| Some(shlex::try_quote(&path).ok()?.into_owned()));
        found.own_ssh_command = in_variable
            .clone()
            .or(ssh_command_in(&found.settings))
            .or(program);

        let mut folders = folder.ancestors();
        let Some((work_tree, repository)) = folders.find_map(|it| Some((it, common_folder(it)?)))
        else {
            return found;
        };
        let mut of_repository = config::read(&repository.join("config"));
        if in_variable.is_none() {
            found.repository_ssh_command = ssh_command_in(&of_repository);
        }
        found.settings.append(&mut of_repository);

        for setting in &found.settings {
            if setting.is_one_of(&["http.sslcainfo", "http.*.sslcainfo"]) {
                let file = places.absolute(&setting.value, folder);
                found.certificate_files.push(file);
            }
        }

        // If the record cannot be read, any URL may be a jail's.
        let added = provenance.added_urls(&repository);
        let mut users = Vec::new();
        let mut proposed = submodule_urls(work_tree, &found.settings);
        for setting in found.settings.iter().filter(|it| it.is_one_of(&URLS)) {
            let url = setting.value.clone();
            match &added {
                Ok(added) if added.age_of(&setting.name(), &url).is_none() => users.push(url),
                _ => proposed.push(url),
            }
        }
        found.addresses = addresses_of(&users, &found.settings);
        found.proposed_addresses = addresses_of(&proposed, &found.settings);
        found
            .proposed_addresses
            .retain(|it| !found.addresses.contains(it));
        found.repository = Some(repository);
        found
    }

    /// Whether the user has turned off git's check of the certificate at `url`.
    pub fn skips_certificate_check(&self, url: &Url) -> bool {
        let verifies = self.http_settings("sslverify", url).last();
        env::var_os("GIT_SSL_NO_VERIFY").is_some()
            || verifies.is_some_and(|value| matches!(value, "false" | "no" | "off" | "0"))
    }

    /// The value of an `Authorization` header that `http.extraHeader` adds at `url`.
    pub fn authorization_header(&self, url: &Url) -> Option<&str> {
        self.http_settings("extraheader", url).find_map(|header| {
            let (name, value) = header.split_once(':')?;
            name.eq_ignore_ascii_case(AUTHORIZATION_HEADER)
                .then(|| value.trim())
        })
    }

    /// The values of `http.KEY` and of `http.PREFIX.KEY` that hold for `url`.
    fn http_settings<'a>(&'a self, key: &str, url: &Url) -> impl Iterator<Item = &'a str> {
        let settings = self.settings.iter().filter(move |setting| {
            let prefix = setting.subsection.as_deref();
            setting.section == "http"
                && setting.key == key
                && prefix.is_none_or(|prefix| is_below(url, prefix))
        });
        settings.map(|setting| setting.value.as_str())
    }
}

fn is_below(url: &Url, prefix: &str) -> bool {
    Url::parse(prefix).is_ok_and(|prefix| {
        prefix.origin() == url.origin() && Path::new(url.path()).starts_with(prefix.path())
    })
}

/// The settings of the user's global configs, and of those that they always include.
fn user_settings(places: &UserDirs) -> Vec<GitSetting> {
    let [unconditional_include, _] = INCLUDES;
    let mut configs = user_configs(places);
    let mut settings = Vec::new();
    for index in 0..MAX_CONFIGS {
        let Some(file) = configs.get(index).cloned() else {
            break;
        };
        for setting in config::read(&file) {
            if setting.is(unconditional_include) {
                let folder = file.parent().unwrap_or(&places.home);
                configs.push(places.absolute(&setting.value, folder));
            }
            settings.push(setting);
        }
    }
    settings
}

fn ssh_command_in(settings: &[GitSetting]) -> Option<String> {
    let setting = settings.iter().rfind(|it| it.is("core.sshcommand"))?;
    Some(setting.value.clone())
}

/// The URLs in `.gitmodules`. One that starts with `./` or `../` goes on from that of `origin`.
fn submodule_urls(work_tree: &Path, settings: &[GitSetting]) -> Vec<String> {
    let origin = settings.iter().find(|it| it.is("remote.origin.url"));
    let mut urls = Vec::new();
    for setting in config::read(&work_tree.join(".gitmodules")) {
        if !setting.is("submodule.*.url") {
            continue;
        }
        if !setting.value.starts_with('.') {
            urls.push(setting.value);
        } else if let Some(origin) = origin {
            urls.extend(joined(&origin.value, &setting.value));
        }
    }
    urls
}

fn joined(base: &str, relative: &str) -> Option<String> {
    let mut base = format!("{}/", base.trim_end_matches('/'));
    let mut rest = relative.trim_start_matches("./");
    while let Some(after) = rest.strip_prefix("../") {
        let last_separator = base.strip_suffix('/')?.rfind(['/', ':'])?;
        base.truncate(last_separator + 1);
        rest = after;
    }
    Some(base + rest)
}

fn addresses_of(urls: &[String], settings: &[GitSetting]) -> Vec<RemoteAddress> {
    let mut addresses = Vec::new();
    for written in urls {
        let for_fetch = rewritten(written, "url.*.insteadof", settings);
        let for_push = rewritten(written, "url.*.pushinsteadof", settings);

        for text in [for_fetch.or(Some(written.clone())), for_push]
            .iter()
            .flatten()
        {
            let address = match Url::parse(text) {
                Ok(url) if matches!(url.scheme(), "http" | "https") => {
                    Some(RemoteAddress::Http(url))
                }
                _ => SshRepository::parse(text).map(RemoteAddress::Ssh),
            };
            if let Some(address) = address
                && !addresses.contains(&address)
                && addresses.len() < MAX_REMOTES
            {
                addresses.push(address);
            }
        }
    }
    addresses
}

/// `url` after the setting called `name` whose value is the longest start of it, if there is one.
fn rewritten(url: &str, name: &str, settings: &[GitSetting]) -> Option<String> {
    let matching = settings
        .iter()
        .filter(|setting| setting.is(name) && url.starts_with(&setting.value));
    let longest = matching.max_by_key(|setting| setting.value.len())?;
    let base = longest.subsection.as_ref()?;
    Some(format!("{base}{}", &url[longest.value.len()..]))
}
