//! What every jail starts from: the system's files, private folders, toolchains and a cleared environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ravenclaws_config::inherited;
use ravenclaws_config::toolchains::root_of;
use ravenclaws_jail as jail;
use ravenclaws_jail::{JailRules, Mode};
use ravenclaws_policy::paths::{Grant, Origin, PathRules};
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_protocol::Decision;
use ravenclaws_sys::paths;
use serde_json::{Value, json};

use super::gitconfig::small_text;
use super::installation::{Installations, is_system};
use super::registries::without_credentials;
use super::{Planner, Tenant, git};
use crate::egress::{Network, resolver_files};
use crate::jail::{Private, Spec};

fn existing(listed: &[String]) -> impl Iterator<Item = PathBuf> {
    listed
        .iter()
        .filter_map(|path| Path::new(path).canonicalize().ok())
}

static SYSTEM_GRANTS: LazyLock<Vec<Grant>> = LazyLock::new(|| {
    let needed = existing(&SYSTEM.needed).filter(|path| !is_system(path));
    let public = SYSTEM.public.iter().map(PathBuf::from).filter(|path| {
        path.symlink_metadata()
            .is_ok_and(|about| !about.is_symlink())
    });
    public
        .chain(needed)
        .map(|path| Grant::derived(path, false))
        .chain(existing(&SYSTEM.devices).map(|path| Grant::derived(path, true)))
        .collect()
});
static LOADERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| existing(&SYSTEM.loaders).collect());

/// A jail in the making.
pub struct Draft {
    pub grants: Vec<Grant>,
    /// Writing that the policy grants, but that its programs do not need.
    pub unneeded_grants: Vec<Grant>,
    /// `None` lets it execute whatever it can read.
    pub executable: Option<Vec<PathBuf>>,
    pub env: BTreeMap<String, String>,
    pub private: Private,
    pub is_lasting: bool,
    pub network: Network,
    pub listen_ports: Vec<u16>,
    pub sockets: Vec<PathBuf>,
    shown: BTreeMap<PathBuf, String>,
}

impl Draft {
    pub fn set(&mut self, name: &str, path: &Path) {
        self.env.insert(name.into(), path.display().to_string());
    }

    /// Grants reading. A path that is a link grants nothing, since its target was not what was meant.
    pub fn read(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            if !is_system(&path)
                && !self
                    .grants
                    .iter()
                    .any(|grant| path.starts_with(&grant.path))
                && path.exists()
            {
                self.grants.push(Grant::derived(path, false));
            }
        }
    }

    pub fn allow_sockets(&mut self, sockets: &[PathBuf]) {
        let agent =
            std::env::var_os("SSH_AUTH_SOCK").and_then(|path| Path::new(&path).canonicalize().ok());
        // Named even if it is not allowed, so that the refusal can say what to allow.
        agent
            .iter()
            .for_each(|agent| self.set("SSH_AUTH_SOCK", agent));
        self.sockets = sockets.into();
    }
}

impl Planner {
    pub(super) fn draft(
        &self,
        tenant: Tenant,
        grants: Vec<Grant>,
        search_path: &[PathBuf],
    ) -> Draft {
        let (network, listen_ports, sockets, shown) = Default::default();
        let (env, private) = (
            inherited(&SYSTEM.inherited_env).collect(),
            self.private(tenant),
        );
        let mut draft = Draft {
            grants,
            unneeded_grants: Vec::new(),
            executable: None,
            env,
            private,
            is_lasting: false,
            network,
            listen_ports,
            sockets,
            shown,
        };
        draft.env.insert(
            "PATH".into(),
            search_path
                .iter()
                .map(|folder| folder.to_string_lossy())
                .collect::<Vec<_>>()
                .join(":"),
        );
        draft.env.insert("TERM".into(), "dumb".into());
        draft.set("HOME", &draft.private.home());
        draft.set("TMPDIR", &draft.private.tmp());
        draft
    }

    /// For a jail that may start any program: the programs on its `PATH`, the user's toolchains and their settings, and a cache.
    pub(super) fn add_toolchains(&self, draft: &mut Draft, search_path: &[PathBuf]) {
        for toolchain in &SYSTEM.toolchain {
            let Some(root) = root_of(toolchain, &self.places.home) else {
                continue;
            };
            toolchain
                .variable
                .iter()
                .for_each(|variable| draft.set(variable, &root));
            draft.read(
                toolchain
                    .parts
                    .iter()
                    .map(|part| root.join(part))
                    .chain(toolchain.parts.is_empty().then(|| root.clone())),
            );
        }
        let installations = Installations {
            places: &self.places,
            search_path,
        };
        for folder in search_path
            .iter()
            .filter(|folder| !is_system(folder) && !self.is_writable(folder))
        {
            draft.read(
                paths::real(folder)
                    .iter()
                    .flat_map(|folder| installations.around(folder)),
            );
        }
        for (name, path) in inherited(&SYSTEM.certificate_env) {
            let Some(file) = Path::new(&path)
                .canonicalize()
                .ok()
                .filter(|file| file.is_file())
            else {
                continue;
            };
            draft.set(&name, &file);
            draft.read([file]);
        }
        if let Some(folder) = std::env::var_os("SSL_CERT_DIR")
            .and_then(|folder| Path::new(&folder).canonicalize().ok())
        {
            draft.set("SSL_CERT_DIR", &folder);
            draft.read((!self.places.is_too_wide(&folder)).then_some(folder));
        }
        let registries = self.registries();
        draft.env.extend(registries.env.clone());
        draft.read(registries.certificates.iter().cloned());
        draft.shown.extend(
            registries
                .files
                .iter()
                .filter(|(path, _)| !path.starts_with(&self.places.home))
                .cloned(),
        );
        let cache = draft.private.cache.clone();
        SYSTEM
            .cache_env
            .iter()
            .for_each(|(name, folder)| draft.set(name, &paths::tidy(&cache.join(folder))));
        draft.grants.push(Grant {
            path: cache,
            write: true,
            origin: Origin::Private,
        });
    }

    /// Build tools look for their settings in every folder above the project.
    pub(super) fn add_ancestors(&self, draft: &mut Draft) {
        for folder in self.config.workdir.ancestors().skip(1) {
            draft.read(SYSTEM.ancestor_files.iter().map(|name| folder.join(name)));
            let cargo = [".cargo/config.toml", ".cargo/config"].map(|name| folder.join(name));
            let texts = cargo
                .into_iter()
                .filter(|path| path.is_file() && !self.is_writable(path));
            draft
                .shown
                .extend(texts.map(|path| (path.clone(), without_credentials(&small_text(&path)))));
        }
    }

    /// What to start, and its jail as the log describes it.
    pub(super) fn finish(
        &self,
        draft: Draft,
        program: PathBuf,
        words: Vec<String>,
        cwd: PathBuf,
    ) -> Result<(Spec, Value), Decision> {
        let Draft {
            mut grants,
            unneeded_grants,
            executable,
            mut env,
            private,
            is_lasting,
            network,
            listen_ports,
            sockets,
            mut shown,
        } = draft;
        if !self.config.sandbox_enabled {
            // Nothing would put the real values in.
            env.values_mut().for_each(|value| {
                network
                    .secrets
                    .iter()
                    .for_each(|secret| secret.give_away(value))
            });
            return Ok((
                Spec {
                    program,
                    words,
                    env,
                    cwd,
                    mode: Mode::Off,
                    network,
                },
                json!({"kind": Mode::Off.kind()}),
            ));
        }
        let landlock_abi = jail::landlock_abi()?;
        let named = |write: bool| {
            grants
                .iter()
                .filter(move |grant| grant.write == write && grant.origin != Origin::Private)
                .map(|grant| &grant.path)
        };
        let texts = |paths: &mut dyn Iterator<Item = &PathBuf>| {
            let mut seen = std::collections::HashSet::new();
            Value::from_iter(
                paths
                    .map(|path| path.to_string_lossy())
                    .filter(|path| seen.insert(path.clone())),
            )
        };
        let mut description = json!({
            "kind": "landlock",
            "abi": landlock_abi,
            "read": texts(&mut named(false)),
            "write": texts(&mut named(true)),
            "execute": executable.as_ref().map_or(json!("all that is readable"), |files| texts(&mut files.iter())),
            "hosts": Value::from_iter(network.hosts.patterns().map(ToString::to_string)),
        });
        if !sockets.is_empty() || !listen_ports.is_empty() {
            (description["sockets"], description["listen_ports"]) =
                (texts(&mut sockets.iter()), json!(listen_ports));
        }
        let writable: Vec<Grant> = grants.iter().filter(|grant| grant.write).cloned().collect();
        let git_folders = git::repositories(&writable)
            .into_iter()
            .map(|grant| grant.path)
            .collect();
        let git_programs = if writable.is_empty() {
            Vec::new()
        } else {
            git::programs(&self.search_path)
        };
        let executes_what_it_reads = executable.is_none();
        grants.push(Grant {
            path: private.root.clone(),
            write: true,
            origin: Origin::Private,
        });
        grants.extend(SYSTEM_GRANTS.iter().cloned());
        let executable = match executable {
            Some(files) => [files, LOADERS.clone()].concat(),
            None => grants
                .iter()
                .map(|grant| grant.path.clone())
                .filter(|path| {
                    !["/etc", "/sys", "/dev"]
                        .iter()
                        .any(|top| path.starts_with(top))
                })
                .collect(),
        };
        shown.extend(resolver_files(&network.hosts).map(|(path, text)| (path.into(), text)));
        let walls = JailRules {
            paths: PathRules {
                grants,
                fences: self.current_fences(),
            },
            executable,
            executes_what_it_reads,
            unneeded_grants,
            git_folders,
            git_programs,
            shown,
            sockets,
            listen_ports,
            shared_memory: private.shared_memory(),
            all_jails: self.places.cache.clone(),
            limits: self.config.limits,
            is_lasting,
            landlock_abi,
        };
        Ok((
            Spec {
                program,
                words,
                env,
                cwd,
                mode: Mode::Jailed(Box::new(walls)),
                network,
            },
            description,
        ))
    }
}
