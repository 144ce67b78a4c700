//! The options and folders that this process was started with, and the config that they lead to.
//!
//! Nothing here opens a log or starts a server.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use ravenclaws_config::{Config, ConfigError, FoundConfig, Options, UserDirs};
use ravenclaws_store::{StateFolder, Store};

use super::StartError;
use crate::jail::ScratchFolders;
use crate::plan::Planner;
use crate::secrets::StoredKey;

/// What the command line and the environment variables say, before any file is read.
///
/// Clones share one store and one scratch folder.
#[derive(Clone)]
pub struct Environment {
    pub options: Options,
    pub dirs: UserDirs,
    pub state_folder: StateFolder,
    store: Arc<OnceLock<Store>>,
    scratch: Arc<ScratchFolders>,
    stand_in_key: Arc<StoredKey>,
}

impl Environment {
    pub fn new(options: Options, dirs: UserDirs) -> Result<Self, StartError> {
        Ok(Self {
            options,
            state_folder: StateFolder::new(&dirs.state),
            store: Arc::default(),
            scratch: Arc::new(ScratchFolders::new(&dirs.cache)?),
            stand_in_key: Arc::new(StoredKey::new(StateFolder::new(&dirs.state))?),
            dirs,
        })
    }

    /// The same folders, store and scratch folder, with other options.
    pub(super) fn with_options(&self, options: Options) -> Self {
        Self {
            options,
            ..self.clone()
        }
    }

    /// Reads the config from its files. The parts of a found config that need trust apply only if
    /// the user has trusted that file as it is.
    pub fn load_config(&self) -> Result<Config, ConfigError> {
        Config::load(&self.options, &self.dirs, |path, digest| {
            self.state_folder.trusts(path, digest)
        })
    }

    /// Reads the config as it would be if the user trusted every file.
    pub fn load_config_as_if_trusted(&self) -> Result<Config, ConfigError> {
        Config::load(&self.options, &self.dirs, |_path, _digest| true)
    }

    /// The config that was found in the project, if it has parts that need trust. Those parts are
    /// not applied here, so a mistake in one of them causes no error.
    pub fn found_config(&self) -> Result<Option<FoundConfig>, ConfigError> {
        let untrusted = Config::load(&self.options, &self.dirs, |_path, _digest| false)?;
        let Some(mut found) = untrusted.found else {
            return Ok(None);
        };
        found.is_trusted = self.state_folder.trusts(&found.path, &found.digest);
        Ok(Some(found))
    }

    /// The store of approvals, pins, grants and logins, which is opened on first use.
    ///
    /// If the config is broken, this falls back to the state folder, because a broken config must
    /// not keep a person from refusing or revoking something.
    pub fn store(&self) -> io::Result<Store> {
        if let Some(store) = self.store.get() {
            return Ok(store.clone());
        }

        let store_config = match self.load_config() {
            Ok(config) => config.store,
            Err(error) => {
                tracing::warn!(
                    "warning: the config cannot be read, so any [state] in it is not used: {error}"
                );
                None
            }
        };
        let store = Store::open(&self.state_folder, store_config.as_ref())?;
        Ok(self.store.get_or_init(|| store).clone())
    }

    /// Reads the config, shows the user its notices, and returns its planner.
    pub fn load_planner(&self) -> Result<Planner, ConfigError> {
        Ok(self.announce_and_plan(self.load_config()?))
    }

    /// The planner for `config`. The config's notices are not shown.
    pub fn planner_for(&self, config: Config) -> Planner {
        Planner::new(
            config,
            &self.dirs,
            self.scratch.clone(),
            self.stand_in_key.clone(),
        )
    }

    /// Shows the user the notices of `config`, unless this is a trial, and returns its planner.
    pub(super) fn announce_and_plan(&self, config: Config) -> Planner {
        if !self.options.is_trial {
            for notice in config.notices() {
                tracing::info!("{notice}");
            }
        }
        self.planner_for(config)
    }

    /// The absolute paths of the files that `--config` names.
    pub fn named_configs(&self) -> Vec<PathBuf> {
        self.options
            .configs
            .iter()
            .map(|path| self.dirs.current.join(path))
            .collect()
    }

    /// The files that are read if they exist, and not because another file names them.
    pub(super) fn top_level_configs(&self) -> Vec<PathBuf> {
        let mut paths = self.options.project_configs(&self.dirs);
        paths.extend(self.named_configs());
        paths.push(self.dirs.user_config.clone());
        paths
    }

    /// The files whose change or arrival could change the policy: those `in_use`, those that would
    /// be read if they existed, and the records of trust in the project's configs.
    pub(super) fn watched_files(&self, in_use: &[PathBuf]) -> Vec<PathBuf> {
        let project_configs = self.options.project_configs(&self.dirs);

        let mut paths = in_use.to_vec();
        paths.extend_from_slice(&project_configs);
        paths.push(self.dirs.user_config.clone());
        paths.extend(self.named_configs());
        for config in &project_configs {
            paths.push(self.state_folder.path(&StateFolder::trust_entry(config)));
        }
        paths
    }

    pub(super) fn remove_scratch(&self) {
        self.scratch.remove();
    }
}
