//! Finds a repository's remotes, and the settings with which git would reach them.

use std::env;
use std::path::{Path, PathBuf};

use ravenclaws_config::UserDirs;
use url::Url;

use super::config::{self, GitSetting};
use super::{INCLUDES, MAX_CONFIGS, common_folder, user_configs};
use crate::egress::SshRepository;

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
    pub fn find(folder: &Path, places: &UserDirs) -> Self {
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

        let Some(repository) = folder.ancestors().find_map(common_folder) else {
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
        found.repository = Some(repository);
        found.addresses = addresses_in(&found.settings);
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

fn addresses_in(settings: &[GitSetting]) -> Vec<RemoteAddress> {
    let mut addresses = Vec::new();
    for setting in settings {
        if !setting.is_one_of(&["remote.*.url", "remote.*.pushurl", "submodule.*.url"]) {
            continue;
        }
        let written = &setting.value;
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
