//! What every jail starts from: the system's files, private folders, toolchains and a cleared environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::json;

use super::Planner;
use super::installation::{Installations, is_system};
use crate::jail::{self, Mode, Private, Walls};
use crate::model::Decision;
use crate::policy::paths::{Grant, Origin, PathRules};
use crate::policy::pattern::wildcard;
use crate::policy::profiles::SYSTEM;
use crate::sys::paths;

fn existing(listed: &[String]) -> impl Iterator<Item = PathBuf> {
    listed.iter().filter_map(|path| Path::new(path).canonicalize().ok())
}

static SYSTEM_GRANTS: LazyLock<Vec<Grant>> = LazyLock::new(|| {
    let needed = existing(&SYSTEM.needed).filter(|path| !is_system(path));
    let public = SYSTEM
        .public
        .iter()
        .map(PathBuf::from)
        .filter(|path| path.symlink_metadata().is_ok_and(|about| !about.is_symlink()));
    public
        .chain(needed)
        .map(|path| Grant::derived(path, false))
        .chain(existing(&SYSTEM.devices).map(|path| Grant::derived(path, true)))
        .collect()
});

/// A jail in the making.
pub struct Draft {
    pub grants: Vec<Grant>,
    /// `None` lets it execute whatever it can read.
    pub executable: Option<Vec<PathBuf>>,
    pub env: BTreeMap<String, String>,
    pub private: Private,
    pub is_lasting: bool,
}

pub fn inherited(patterns: &[String]) -> impl Iterator<Item = (String, String)> {
    let set =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    set.filter(|(name, _)| patterns.iter().any(|pattern| wildcard(pattern, name)))
}

impl Draft {
    pub fn set(&mut self, name: &str, path: &Path) {
        self.env.insert(name.into(), path.display().to_string());
    }

    /// Grants reading. A path that is a link grants nothing, since its target was not what was meant.
    pub fn read(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            if !is_system(&path) && !self.grants.iter().any(|grant| path.starts_with(&grant.path)) && path.exists() {
                self.grants.push(Grant::derived(path, false));
            }
        }
    }
}

impl Planner {
    pub(super) fn draft(&self, grants: Vec<Grant>, server: Option<&str>, search_path: &[PathBuf]) -> Draft {
        let private = self.scratch.private(&self.config.workdir, server);
        let env = inherited(&SYSTEM.inherited_env).collect();
        let mut draft = Draft { grants, executable: None, env, private, is_lasting: server.is_some() };
        draft.env.insert(
            "PATH".into(),
            search_path.iter().map(|folder| folder.to_string_lossy()).collect::<Vec<_>>().join(":"),
        );
        draft.env.insert("TERM".into(), "dumb".into());
        draft.set("HOME", &draft.private.home());
        draft.set("TMPDIR", &draft.private.tmp());
        draft
    }

    /// Lets a jail that may start any program read the programs on its `PATH` and the user's toolchains, and keep a cache.
    pub(super) fn add_toolchains(&self, draft: &mut Draft, search_path: &[PathBuf]) {
        for toolchain in &SYSTEM.toolchain {
            let moved = toolchain.variable.as_ref().and_then(std::env::var_os).map(PathBuf::from);
            let root = moved.unwrap_or_else(|| self.places.absolute(&toolchain.root, &self.places.home));
            let Some(root) = root.canonicalize().ok().filter(|root| !self.places.is_too_wide(root)) else { continue };
            toolchain.variable.iter().for_each(|variable| draft.set(variable, &root));
            draft.read(
                toolchain
                    .parts
                    .iter()
                    .map(|part| root.join(part))
                    .chain(toolchain.parts.is_empty().then(|| root.clone())),
            );
        }
        let installations = Installations { places: &self.places, search_path };
        for folder in search_path.iter().filter(|folder| !is_system(folder) && !self.is_writable(folder)) {
            draft.read(paths::real(folder).iter().flat_map(|folder| installations.around(folder)));
        }
        let cache = draft.private.cache.clone();
        draft.set("XDG_CACHE_HOME", &cache);
        draft.grants.push(Grant { path: cache, write: true, origin: Origin::Private });
    }

    /// The jail's mode, and its description for the log.
    pub(super) fn finish(&self, draft: &mut Draft) -> Result<(Mode, String), Decision> {
        if !self.config.sandbox_enabled {
            return Ok((Mode::Off, json!({"kind": "none"}).to_string()));
        }
        let landlock_abi = jail::landlock_abi()?;
        let own = |write: bool| {
            draft.grants.iter().filter(move |grant| grant.write == write && grant.origin != Origin::Private)
        };
        let shown = |paths: Vec<&PathBuf>| paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>();
        let description = json!({
            "kind": "landlock",
            "abi": landlock_abi,
            "read": shown(own(false).map(|grant| &grant.path).collect()),
            "write": shown(own(true).map(|grant| &grant.path).collect()),
            "execute": draft.executable.as_ref().map_or(json!("all that is readable"), |files| json!(shown(files.iter().collect()))),
        });
        let mut grants = std::mem::take(&mut draft.grants);
        grants.push(Grant { path: draft.private.root.clone(), write: true, origin: Origin::Private });
        grants.extend(SYSTEM_GRANTS.iter().cloned());
        let executable = match draft.executable.take() {
            Some(files) => files.into_iter().chain(existing(&SYSTEM.loaders)).collect(),
            None => grants
                .iter()
                .map(|grant| grant.path.clone())
                .filter(|path| !path.starts_with("/etc") && !path.starts_with("/sys"))
                .collect(),
        };
        let walls = Walls {
            paths: PathRules { grants, fences: self.policy.paths.fences.clone() },
            executable,
            shared_memory: draft.private.shared_memory(),
            all_jails: self.places.cache.clone(),
            limits: self.config.limits,
            is_lasting: draft.is_lasting,
            landlock_abi,
        };
        Ok((Mode::Jailed(Box::new(walls)), description.to_string()))
    }

    /// Makes the private folders of the shell's jails or of a server's, just before one starts.
    pub fn prepare(&self, server: Option<usize>) -> std::io::Result<()> {
        let (name, rules) = server.map_or((None, &self.policy.paths), |index| {
            (Some(&self.servers[index].policy.name[..]), &self.servers[index].policy.paths)
        });
        self.scratch.prepare(&self.scratch.private(&self.config.workdir, name), &self.places.home, &rules.grants)
    }
}
