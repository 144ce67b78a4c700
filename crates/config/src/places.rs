//! The user's folders, from the environment.

use std::path::{Path, PathBuf};

use ravenclaws_sys::paths;

use super::ConfigError;

#[derive(Clone, Debug)]
pub struct Places {
    pub home: PathBuf,
    pub current: PathBuf,
    pub state: PathBuf,
    pub cache: PathBuf,
    pub user_config: PathBuf,
}

impl Places {
    pub fn from_env() -> Result<Self, ConfigError> {
        let current = std::env::current_dir()
            .map_err(|error| ConfigError(format!("the current folder is unusable: {error}")))?;
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        let home =
            home.ok_or_else(|| ConfigError("the home folder is unknown; set HOME".into()))?;
        let home = paths::real(&home).unwrap_or(home);
        let variable = |name: &str| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let xdg = |name: &str, default: &str| {
            variable(name)
                .filter(|path| path.is_absolute())
                .unwrap_or_else(|| home.join(default))
                .join("ravenclaws")
        };
        let cache = xdg("XDG_CACHE_HOME", ".cache");
        Ok(Self {
            state: variable("RAVENCLAWS_HOME").map_or_else(
                || xdg("XDG_STATE_HOME", ".local/state"),
                |path| current.join(path),
            ),
            cache: paths::real(&cache).unwrap_or(cache),
            user_config: xdg("XDG_CONFIG_HOME", ".config").join("config.toml"),
            home,
            current,
        })
    }

    /// Whether `folder` is `/`, the home folder or above it.
    pub fn is_too_wide(&self, folder: &Path) -> bool {
        self.home.starts_with(folder)
    }

    /// `text` as an absolute path: `~` is the home folder, and a relative path starts at `base`.
    pub fn absolute(&self, text: &str, base: &Path) -> PathBuf {
        match text
            .strip_prefix('~')
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            Some(rest) => self.home.join(rest.trim_start_matches('/')),
            None => base.join(text),
        }
    }
}
