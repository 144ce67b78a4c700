//! What jails have done to repositories as a whole: which ones they made, and which URLs they put
//! in a config.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

use ravenclaws_git::{branch_tips, read_file, work_tree_heads};
use ravenclaws_protocol::sha256_hex;
use serde::{Deserialize, Serialize};

use crate::commits::repository_name;
use crate::{MAX_FILE_BYTES, Provenance};

const MAX_ADDED_URLS: usize = 10_000;

/// The URLs that jails have put in one repository's config, each with the time of that. They are
/// kept as digests, since a URL can hold a login.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AddedUrls(BTreeMap<String, u64>);

impl AddedUrls {
    /// How long ago a jail set `variable`, such as `remote.origin.url`, to `url`, if one did.
    pub fn age_of(&self, variable: &str, url: &str) -> Option<Duration> {
        let added_at = self.0.get(&digest(variable, url))?;
        Some(Duration::from_secs(now().saturating_sub(*added_at)))
    }

    /// Returns false if the record is full. A URL stays on it once it has left the config, since
    /// undo can bring it back.
    pub fn add(&mut self, variable: &str, url: &str) -> bool {
        self.0.entry(digest(variable, url)).or_insert_with(now);
        self.0.len() <= MAX_ADDED_URLS
    }
}

/// Readers of a config differ in the case and the white space that they keep in a name.
fn digest(variable: &str, url: &str) -> String {
    let variable = variable.replace(char::is_whitespace, "").to_lowercase();
    sha256_hex(format!("{variable}\n{url}"))
}

fn now() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs()
}

/// Changes when someone commits in the repository, or changes its config.
fn state_digest(git_folder: &Path) -> io::Result<String> {
    let mut state = read_file(&git_folder.join("config"), MAX_FILE_BYTES)?;
    state.extend(work_tree_heads(git_folder)?.into_iter().flatten());
    state.extend(branch_tips(git_folder)?.into_iter().flatten());
    Ok(sha256_hex(state))
}

impl Provenance {
    pub fn added_urls(&self, git_folder: &Path) -> io::Result<AddedUrls> {
        let name = format!("{}.urls", repository_name(git_folder)?);
        match fs::read(self.folder.join(name)) {
            Ok(text) => Ok(serde_json::from_slice(&text)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(AddedUrls::default()),
            Err(error) => Err(error),
        }
    }

    pub fn record_added_urls(&self, git_folder: &Path, urls: &AddedUrls) -> io::Result<()> {
        let name = format!("{}.urls", repository_name(git_folder)?);
        let _lock = self.lock()?;
        self.save(&name, &serde_json::to_vec(urls)?)
    }

    pub fn forget_added_urls(&self, git_folder: &Path) -> io::Result<()> {
        let name = format!("{}.urls", repository_name(git_folder)?);
        match fs::remove_file(self.folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether a jail made this repository, and it is still as a jail left it.
    pub fn is_jails_repository(&self, git_folder: &Path) -> bool {
        let Ok(name) = repository_name(git_folder) else {
            return false;
        };
        let Ok(recorded) = fs::read_to_string(self.folder.join(format!("{name}.made"))) else {
            return false;
        };
        state_digest(git_folder).is_ok_and(|current| current == recorded)
    }

    /// Notes the state in which a jail leaves a repository that jails have made.
    pub fn record_jails_repository(&self, git_folder: &Path) -> io::Result<()> {
        let name = format!("{}.made", repository_name(git_folder)?);
        let digest = state_digest(git_folder)?;
        let _lock = self.lock()?;
        self.save(&name, digest.as_bytes())
    }
}
