//! Finds where a project gets its code from, and the user's logins for those places.
//!
//! The settings are read anew for each jail, so that a renewed token is used at once. The values go
//! to the proxy alone; a jail gets at most a stand-in.

mod cargo;
mod findings;
mod hook_repositories;
mod netrc;
mod npm;
mod python;
mod recorded;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_policy::pattern::matches_any;
use ravenclaws_policy::profiles::{REGISTRIES, SYSTEM};
use ravenclaws_policy::requests::{Source, SourceKind};
use ravenclaws_store::StateFolder;
use url::Url;

use self::findings::{Findings, FoundLogin};
use self::hook_repositories::{PRE_COMMIT_CONFIG, repositories_in};
use self::netrc::NETRC_NAME;
pub use self::npm::login_places as npm_login_places;
pub use self::recorded::{RecordedSources, SourceEntry};
use self::settings::SettingsReader;
use super::Planner;
use super::git::{GitRemotes, RemoteAddress};
use crate::egress::{Authorization, Login, LoginScope, SshRemote};

/// How far below the workdir `init` and `trust` look for settings, and at how many entries.
const MAX_SEARCH_DEPTH: usize = 3;
const MAX_SEARCHED_ENTRIES: usize = 20_000;
/// How many folders' settings are read for one jail.
const MAX_FOLDERS: usize = 64;
/// A name in a URL that is this long, and has no password, is itself a token.
const MIN_TOKEN_BYTES: usize = 32;

/// What one jail's proxy needs in order to reach the project's sources as the user would.
#[derive(Default)]
pub struct Credentials {
    pub sources: Vec<Source>,
    pub logins: Vec<Login>,
    pub ssh_remotes: Vec<SshRemote>,
    /// The project's git folder.
    pub repository: Option<PathBuf>,
    /// The variables that make package managers go on as if they had the tokens.
    pub env: BTreeMap<String, String>,
    pub certificate_files: Vec<PathBuf>,
    pub unchecked_hosts: Vec<HostPattern>,
    pub replaces_npm_certificates: bool,
}

impl Credentials {
    /// The user's own registries and logins, for a jail that installs a package.
    pub fn of_user(planner: &Planner) -> Self {
        let mut collector = Collector::new(planner, RecordedSources::default());
        collector.grants_registries = true;
        collector.add_user();
        let mut credentials = collector.finish();
        // Such a jail reaches only the registry of its own package manager.
        for source in &mut credentials.sources {
            source.is_granted = false;
        }
        credentials
    }

    /// Those, and the project's. `folders` are where the command's programs run.
    pub fn of_project<'a>(planner: &Planner, folders: impl Iterator<Item = &'a Path>) -> Self {
        let workdir = &planner.config.workdir;
        let recorded = RecordedSources::load(&StateFolder::new(&planner.places.state), workdir);

        // A package manager takes the settings that are nearest to where it runs.
        let mut searched = Vec::new();
        let recorded_folders = recorded.folders.iter().map(PathBuf::as_path);
        let ancestors = folders.flat_map(Path::ancestors);
        for folder in ancestors.map(PathBuf::from).chain([workdir.clone()]) {
            push_folder(&mut searched, folder, workdir);
        }
        for folder in recorded_folders {
            push_folder(&mut searched, folder.into(), workdir);
        }

        let mut collector = Collector::new(planner, recorded);
        // Of two sources at one URL, the later counts.
        collector.add_hook_repositories();
        collector.add_remotes();
        collector.add_project(&searched);
        collector.add_user();
        collector.finish()
    }
}

fn push_folder(folders: &mut Vec<PathBuf>, folder: PathBuf, workdir: &Path) {
    if folder.starts_with(workdir) && !folders.contains(&folder) && folders.len() < MAX_FOLDERS {
        folders.push(folder);
    }
}

impl Planner {
    /// Makes the logins known to the screening of results, before the first call that could show one.
    pub(super) fn learn_logins(&self) {
        self.has_learnt_logins
            .call_once(|| _ = Credentials::of_project(self, std::iter::empty()));
    }

    /// What the project's settings ask the user to vouch for, as they are now.
    pub fn current_sources(&self) -> RecordedSources {
        let folders = folders_with_settings(&self.config.workdir);
        let mut collector = Collector::new(self, RecordedSources::default());
        collector.add_remotes();
        collector.add_hook_repositories();
        collector.add_project(&folders);
        RecordedSources::new(collector.wanted, folders)
    }
}

/// The search leaves out what git ignores, and installed packages.
fn folders_with_settings(workdir: &Path) -> Vec<PathBuf> {
    let walk = WalkBuilder::new(workdir)
        .max_depth(Some(MAX_SEARCH_DEPTH))
        .require_git(false)
        .filter_entry(|entry| entry.file_name() != "node_modules")
        .sort_by_file_name(Ord::cmp)
        .build();

    let mut folders = Vec::new();
    for entry in walk.flatten().take(MAX_SEARCHED_ENTRIES) {
        let kinds = REGISTRIES.registry.iter();
        let mut names = kinds.flat_map(|kind| &kind.project_files);
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        if is_folder && names.any(|name| entry.path().join(name).is_file()) {
            push_folder(&mut folders, entry.into_path(), workdir);
        }
    }
    folders
}

/// Gathers credentials, and holds back what the user has not vouched for.
struct Collector<'a> {
    planner: &'a Planner,
    reader: SettingsReader<'a>,
    recorded: RecordedSources,
    grants_registries: bool,
    /// Every entry that was looked for in the record.
    wanted: BTreeSet<SourceEntry>,
    registry_logins: Vec<FoundLogin>,
    found: Credentials,
}

impl<'a> Collector<'a> {
    fn new(planner: &'a Planner, recorded: RecordedSources) -> Self {
        Self {
            planner,
            reader: SettingsReader::new(planner),
            recorded,
            grants_registries: planner.config.allow_registries,
            wanted: BTreeSet::new(),
            registry_logins: Vec::new(),
            found: Credentials::default(),
        }
    }

    fn is_recorded(&mut self, entry: SourceEntry) -> bool {
        let is_recorded = self.recorded.entries.contains(&entry);
        self.wanted.insert(entry);
        is_recorded
    }

    fn keep_out_of_results(&self, authorization: Option<&Authorization>) {
        for secret in authorization.map_or(&[][..], Authorization::secrets) {
            self.planner.secrets.add_known(secret);
        }
    }

    fn add_user(&mut self) {
        let mut findings = self.reader.of_user();
        for registry in &findings.registries {
            if let Some(mut source) = Source::new(SourceKind::Registry, &registry.url) {
                source.is_recorded = true;
                source.is_granted = self.grants_registries;
                self.found.sources.push(source);
            }
        }
        for login in &findings.logins {
            self.keep_out_of_results(login.authorization.as_ref());
        }
        if self.grants_registries {
            self.registry_logins.append(&mut findings.logins);
        }
        self.found
            .unchecked_hosts
            .append(&mut findings.unchecked_hosts);
        self.add_certificates(findings);
    }

    fn add_project(&mut self, folders: &[PathBuf]) {
        let mut findings = self.reader.of_project(folders);
        for registry in &findings.registries {
            if let Some(mut source) = Source::new(SourceKind::Registry, &registry.url)
                && !hands_out_credentials(&source.to)
            {
                source.is_granted = self.grants_registries;
                source.is_recorded = self.grants_registries
                    && self.is_recorded(SourceEntry::Registry(source.url.clone()));
                self.found.sources.push(source);
            }
        }
        for login in findings.logins.drain(..) {
            // A token that is written in the project's own file is the project's to use.
            if !login.is_borrowed
                || (self.grants_registries && self.is_recorded(SourceEntry::of_login(&login)))
            {
                self.keep_out_of_results(login.authorization.as_ref());
                self.registry_logins.push(login);
            }
        }
        for host in findings.unchecked_hosts.drain(..) {
            if self.is_recorded(SourceEntry::of_unchecked_host(&host)) {
                self.found.unchecked_hosts.push(host);
            }
        }
        self.add_certificates(findings);
    }

    fn add_certificates(&mut self, mut findings: Findings) {
        self.found
            .certificate_files
            .append(&mut findings.certificate_files);
        self.found.replaces_npm_certificates |= findings.replaces_npm_certificates;
    }

    fn add_remotes(&mut self) {
        let planner = self.planner;
        let git = GitRemotes::find(
            &planner.config.workdir,
            &planner.places,
            &planner.secrets.provenance,
        );
        let mut ssh_command = git.own_ssh_command.clone();
        if planner.config.allow_remotes
            && let Some(command) = &git.repository_ssh_command
            && self.is_recorded(SourceEntry::SshCommand(command.clone()))
        {
            ssh_command = Some(command.clone());
        }

        let mut addresses: Vec<&RemoteAddress> = git.addresses.iter().collect();
        for address in &git.proposed_addresses {
            if planner.config.allow_remotes
                && let Some(entry) = entry_for(address)
                && self.is_recorded(entry)
            {
                addresses.push(address);
            }
        }
        for address in addresses {
            match address {
                RemoteAddress::Http(url) => self.add_http_remote(url, &git),
                RemoteAddress::Ssh(repository) if planner.config.allow_remotes => {
                    let is_recorded = self.is_recorded(SourceEntry::Remote(repository.to_string()));
                    self.found.ssh_remotes.push(SshRemote {
                        repository: repository.clone(),
                        is_recorded,
                        command: ssh_command.clone(),
                    });
                }
                RemoteAddress::Ssh(_) => {}
            }
        }
        self.found.repository = git.repository;
        self.found.certificate_files.extend(git.certificate_files);
    }

    fn add_http_remote(&mut self, url: &Url, git: &GitRemotes) {
        let Some(mut remote) = Source::new(SourceKind::Remote, url) else {
            return;
        };
        if git.skips_certificate_check(&remote.url) {
            let host = HostPattern::exactly(remote.to.clone());
            self.found.unchecked_hosts.push(host);
        }

        // What the repository's own config holds is the repository's to use.
        let has_token = url.password().is_some() || url.username().len() >= MIN_TOKEN_BYTES;
        let written = match git.authorization_header(&remote.url) {
            Some(header) => Some(Authorization::bare(header)),
            None if has_token => Authorization::in_url(url),
            None => None,
        };
        self.keep_out_of_results(written.as_ref());
        if let Some(authorization) = written {
            let scope = LoginScope::Repository(Source {
                is_recorded: true,
                ..remote.clone()
            });
            let login = Login::known(scope, authorization, "git's config".into());
            self.found.logins.push(login);
        }

        if self.planner.config.allow_remotes && !hands_out_credentials(&remote.to) {
            remote.is_granted = true;
            remote.is_recorded = self.is_recorded(SourceEntry::Remote(remote.url.to_string()));
            let login = match self.reader.netrc.login_for(url) {
                Some(authorization) => {
                    let scope = LoginScope::Repository(remote.clone());
                    Login::known(scope, authorization, NETRC_NAME.into())
                }
                None => Login::from_git(remote.clone(), url.clone()),
            };
            self.found.logins.push(login);
        }
        self.found.sources.push(remote);
    }

    /// pre-commit installs its hooks from git repositories, as others do from a registry. Git can
    /// fetch just those, with no login.
    fn add_hook_repositories(&mut self) {
        let config = self.planner.config.workdir.join(PRE_COMMIT_CONFIG);
        if !self.grants_registries || !self.reader.is_readable_file(&config) {
            return;
        }
        for url in repositories_in(&config) {
            if let Some(mut source) = Source::new(SourceKind::Hooks, &url)
                && !hands_out_credentials(&source.to)
            {
                source.is_granted = true;
                source.is_recorded = self.is_recorded(SourceEntry::Hooks(source.url.clone()));
                self.found.sources.push(source);
            }
        }
    }

    fn finish(mut self) -> Credentials {
        for login in std::mem::take(&mut self.registry_logins) {
            self.add_registry_login(login);
        }
        self.found
    }

    fn add_registry_login(&mut self, login: FoundLogin) {
        let Some(authorization) = login.authorization else {
            return;
        };
        for variable in login.variables {
            let stand_in = self.planner.stand_in_for(&variable);
            self.found.env.extend(cargo::provider_setting(&variable));
            self.found.env.insert(variable, stand_in);
        }

        let mut url = login.url;
        let path = url.path().trim_end_matches('/').to_owned();
        if let Some((above, last)) = path.rsplit_once('/')
            && login.kind.index_folders.iter().any(|name| name == last)
        {
            url.set_path(above);
        }

        // npm's settings name the place of a login without a scheme.
        let mut urls = vec![url.clone()];
        let mut sources = self.found.sources.iter();
        if url.scheme() == "https"
            && url.set_scheme("http").is_ok()
            && login.kind.name == "npm"
            && sources.any(|source| {
                (source.is_recorded || !source.to.host.is_public())
                    && source.url.origin() == url.origin()
            })
        {
            urls.push(url);
        }
        for url in urls {
            let packages = &login.kind.packages;
            let scope = LoginScope::Registry { url, packages };
            let known = Login::known(scope, authorization.clone(), login.kept_in.clone());
            self.found.logins.push(known);
        }
    }
}

/// How a remote is recorded. Returns `None` for one that never is.
fn entry_for(address: &RemoteAddress) -> Option<SourceEntry> {
    let url = match address {
        RemoteAddress::Http(url) => {
            let remote = Source::new(SourceKind::Remote, url)?;
            if hands_out_credentials(&remote.to) {
                return None;
            }
            remote.url.to_string()
        }
        RemoteAddress::Ssh(repository) => repository.to_string(),
    };
    Some(SourceEntry::Remote(url))
}

/// A project cannot name a cloud's metadata service as a source.
fn hands_out_credentials(to: &Destination) -> bool {
    matches_any(&SYSTEM.never_learnt_hosts, &to.host.to_string())
}
