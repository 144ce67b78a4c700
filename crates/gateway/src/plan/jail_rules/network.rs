//! Prepares a jail for the inspection of its requests: the rules, the credentials that the proxy
//! adds, and the certificates that make its programs trust the proxy.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use ravenclaws_config::Secret;
use ravenclaws_net::GIT_SSH_ARGUMENT;
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_protocol::Effect;
use ravenclaws_sys::paths;

use super::JailBuilder;
use crate::egress::ProxiedSecret;
use crate::plan::credentials::Credentials;

const NODE_CERTIFICATES: &str = "NODE_EXTRA_CA_CERTS";
/// Where a Java installation keeps the certificates that it trusts.
const JAVA_STORES: [&str; 2] = ["lib/security/cacerts", "jre/lib/security/cacerts"];

impl JailBuilder<'_> {
    /// Gives the jail a stand-in for each secret, in the variable of that name.
    pub fn add_secrets(&mut self, secrets: &BTreeMap<String, Secret>) {
        for (variable, secret) in secrets {
            let stand_in = match &secret.command {
                Some(_) => self.planner.stand_in_for(variable),
                None => self.planner.stand_in_for(&secret.value),
            };
            self.env.insert(variable.clone(), stand_in.clone());
            let proxied = ProxiedSecret::new(variable, secret, stand_in);
            self.network.secrets.push(proxied);
        }
    }

    /// Has the proxy use these sources and logins. With the jail off there is no proxy.
    pub fn add_credentials(&mut self, credentials: Credentials) {
        if !self.planner.config.sandbox_enabled {
            return;
        }
        // A login's variables may include an ordinary one, such as `USER`.
        for (name, stand_in) in credentials.env {
            self.env.entry(name).or_insert(stand_in);
        }
        self.replaces_npm_certificates = credentials.replaces_npm_certificates;

        let network = &mut self.network;
        network.requests.sources = credentials.sources;
        network.requests.registry_hosts = self.planner.registries().all_hosts().cloned().collect();
        network.repository = credentials.repository;
        network.logins = credentials.logins;
        network.ssh_remotes = credentials.ssh_remotes;
        network.certificates.pem_files = credentials.certificate_files;
        network.certificates.unchecked_hosts = credentials.unchecked_hosts;
        if !network.ssh_remotes.is_empty() {
            self.replace_gits_ssh();
        }
    }

    fn replace_gits_ssh(&mut self) {
        let Ok(program) = env::current_exe() else {
            return;
        };
        let path = program.to_string_lossy();
        let Ok(quoted) = shlex::try_quote(&path) else {
            return;
        };
        let command = format!("{quoted} {GIT_SSH_ARGUMENT}");
        self.env.insert("GIT_SSH_COMMAND".into(), command);
        self.env.insert("GIT_SSH_VARIANT".into(), "ssh".into());
        self.allow_reading([program]);
    }

    /// Completes a jail that can reach any host at all. Returns the files that its programs are to
    /// open in place of others.
    pub(super) fn prepare_inspection(&mut self) -> BTreeMap<PathBuf, PathBuf> {
        if !self.network.reaches_any_host() {
            return BTreeMap::new();
        }
        let planner = self.planner;
        // The top-level entries that restrict hold in every jail.
        let restricting = planner.config.requests.iter();
        let restricting = restricting.filter(|rule| rule.effect != Effect::Allow);
        self.network.requests.rules.extend(restricting.cloned());

        // Cargo would give up on a request after half a minute, while a person is still reading.
        let patience = planner.config.limits.approval_secs.max(30);
        self.env
            .entry("CARGO_HTTP_TIMEOUT".into())
            .or_insert(patience.to_string());

        self.find_certificates();
        self.name_certificates();
        self.redirected_certificate_files()
    }

    fn find_certificates(&mut self) {
        let named = |variable: &str| self.env.get(variable).map(PathBuf::from);
        let mut files: Vec<PathBuf> = SYSTEM
            .certificate_env
            .iter()
            .filter_map(|it| named(it))
            .collect();
        files.extend(SYSTEM.certificate_bundles.iter().map(PathBuf::from));
        files.extend_from_slice(&self.planner.registries().certificates);

        let search_path = env::split_paths(self.env.get("PATH").map_or("", String::as_str));
        let java_stores = java_stores(&search_path.collect::<Vec<_>>());

        let node_file = named(NODE_CERTIFICATES);
        let certificates = &mut self.network.certificates;
        certificates.folder = self.private.root.clone();
        certificates.node_file = node_file;
        certificates.java_stores = java_stores;
        certificates.pem_files.append(&mut files);
        certificates.pem_files.retain(|file| file.is_file());
        certificates.pem_files.sort();
        certificates.pem_files.dedup();
    }

    fn name_certificates(&mut self) {
        let bundle = self.network.certificates.bundle();
        for variable in &SYSTEM.certificate_env {
            self.set_path_variable(variable, &bundle);
        }
        self.set_path_variable(NODE_CERTIFICATES, &self.network.certificates.node_bundle());
        if self.replaces_npm_certificates {
            self.set_path_variable("npm_config_cafile", &bundle);
        }
    }

    /// Some programs heed no variable, and open the system's file or the one in their settings.
    fn redirected_certificate_files(&self) -> BTreeMap<PathBuf, PathBuf> {
        let certificates = &self.network.certificates;
        let mut redirected = BTreeMap::new();
        for file in &certificates.pem_files {
            redirected.insert(file.clone(), certificates.bundle());
        }
        for store in &certificates.java_stores {
            redirected.insert(store.clone(), certificates.java_store());
        }
        // A file among the user's work must read as it is, since it may be copied or committed.
        let rules = &self.planner.policy.paths;
        redirected
            .retain(|file, _| !rules.has_grant_for(file, false) && !self.planner.is_writable(file));
        redirected
    }
}

/// The stores of the Java on `search_path`, of `JAVA_HOME`, and of the system's other Javas.
fn java_stores(search_path: &[PathBuf]) -> Vec<PathBuf> {
    let java = paths::find_program("java", search_path).and_then(|java| java.canonicalize().ok());
    let mut homes: Vec<PathBuf> = env::var_os("JAVA_HOME")
        .into_iter()
        .map(PathBuf::from)
        .collect();
    homes.extend(java.map(|java| paths::normalize(&java.join("../.."))));
    homes.extend(ravenclaws_sys::files::entries_of(Path::new("/usr/lib/jvm")).map(|it| it.path()));

    let mut stores = Vec::new();
    for home in homes.iter().filter_map(|home| home.canonicalize().ok()) {
        for store in JAVA_STORES.map(|name| home.join(name)) {
            if store.is_file() && !stores.contains(&store) {
                stores.push(store);
            }
        }
    }
    stores
}
