//! The secret values that are known under one policy: the config's, and those in the project's files.
//!
//! The files are found at the first call that needs them. After that, a call costs a `stat` of the
//! workdir and of each file that is known by its name. The other folders are looked at once a second.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ravenclaws_config::{Config, UserDirs};
use ravenclaws_policy::paths::{Access, Grant, PathRules};
use ravenclaws_policy::pattern::{PathComponents, PathPattern};
use ravenclaws_protocol::lock;
use ravenclaws_provenance::Provenance;
use ravenclaws_secrets::{FileKind, KnownValues, MaskedFile, Screen, StandInKey, is_shown_as_is};

use super::StoredKey;
use super::search::{Search, Watched};

const FULL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The most that is read of all the files together.
const MAX_READ_BYTES: u64 = 4 << 20;
const MAX_FILE_BYTES: u64 = 1 << 20;
const EXAMPLE_NAMES: [&str; 3] = [".env.example", ".env.sample", ".env.template"];

/// Keeps a [`Screen`] in step with the project's files.
pub struct ProjectSecrets {
    key: Arc<StoredKey>,
    pub provenance: Provenance,
    rules: PathRules,
    /// The workdir, then the other granted paths, then the paths of `usable_secrets`.
    roots: Vec<PathBuf>,
    usable: Vec<PathPattern>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The values that come from no file of the project.
    added: BTreeSet<String>,
    search: Search,
    checked_at: Option<Instant>,
    /// `None` if it has to be made again.
    known: Option<Known>,
}

#[derive(Clone)]
struct Known {
    screen: Arc<Screen>,
    settings_files: BTreeSet<PathBuf>,
}

impl ProjectSecrets {
    pub fn new(config: &Config, rules: &PathRules, key: Arc<StoredKey>, places: &UserDirs) -> Self {
        let mut roots = vec![config.workdir.clone()];
        roots.extend(rules.grants.iter().map(|grant| grant.path.clone()));
        roots.extend(config.usable_secret_files());

        // A usable file may lie outside the grants.
        let mut rules = rules.clone();
        let usable_files = config.usable_secret_files();
        rules
            .grants
            .extend(usable_files.map(|path| Grant::derived(path, false)));
        Self {
            key,
            provenance: Provenance::in_state_folder(&places.state),
            rules,
            roots,
            usable: config.usable_secrets.clone(),
            state: Mutex::new(State {
                added: config.secrets.iter().cloned().collect(),
                ..State::default()
            }),
        }
    }

    pub fn key(&self) -> &StandInKey {
        self.key.get()
    }

    /// Keeps `value` out of the results of every built-in tool that starts from now on.
    pub fn add_known(&self, value: &str) {
        let mut state = lock(&self.state);
        if state.added.insert(value.into()) {
            state.known = None;
        }
    }

    /// Whether `usable_secrets` names the file at `path`.
    pub fn is_usable(&self, path: &Path) -> bool {
        let mut patterns = self.usable.iter();
        patterns.any(|pattern| pattern.covers(&PathComponents::new(path)))
    }

    pub fn screen(&self) -> Arc<Screen> {
        self.known().screen
    }

    /// The settings files that have been found to hold secrets.
    pub fn settings_files(&self) -> BTreeSet<PathBuf> {
        self.known().settings_files
    }

    /// Has the next use look at every folder, however lately that was done.
    pub fn check_all_next(&self) {
        lock(&self.state).checked_at = None;
    }

    fn known(&self) -> Known {
        let state = &mut *lock(&self.state);
        let old = &state.search;
        let is_due = state
            .checked_at
            .is_none_or(|time| time.elapsed() >= FULL_CHECK_INTERVAL);
        if is_due {
            state.checked_at = Some(Instant::now());
        }
        if is_due || old.has_changed_at_top() {
            let new = old.repeat(&self.roots, &self.rules, |path| self.is_usable(path));
            if new.named != old.named || new.sniffed != old.sniffed {
                state.known = None;
            }
            state.search = new;
        }
        let known = state
            .known
            .get_or_insert_with(|| self.read_all(&state.search, &state.added));
        known.clone()
    }

    fn read_all(&self, search: &Search, added: &BTreeSet<String>) -> Known {
        let mut values = KnownValues::default();
        for value in added {
            values.add(value);
        }

        let shapes = Screen::of_shapes(self.key().clone());
        let mut settings_files = BTreeSet::new();
        let mut bytes_left = MAX_READ_BYTES;
        for Watched { path, .. } in search.named.iter().chain(&search.sniffed) {
            let settings_kind = FileKind::of_settings(&self.rules, path);
            let is_refused = self.rules.check(path, Access::Read).is_err();
            if is_shown_as_is(&self.rules, path) || (!is_refused && settings_kind.is_none()) {
                continue;
            }
            let applies = |size| settings_kind.is_none_or(|kind| kind.may_apply_to(size));
            let Some(content) = read_if(path, |size| size <= bytes_left && applies(size)) else {
                continue;
            };
            bytes_left = bytes_left.saturating_sub(content.len() as u64);
            if is_refused && self.provenance.is_own(path, &content) {
                continue;
            }

            if let Some(kind) = settings_kind
                && !is_refused
            {
                if MaskedFile::with_secrets(&content, kind, &shapes).is_none() {
                    continue;
                }
                settings_files.insert(path.clone());
            }
            values.add_file(&content, path, self.is_usable(path), &example_beside(path));
        }
        Known {
            screen: Arc::new(Screen::new(self.key().clone(), values)),
            settings_files,
        }
    }
}

/// The public templates from which the environment file at `path` may have been copied.
fn example_beside(path: &Path) -> String {
    let mut text = String::new();
    if path.to_string_lossy().contains(".env") {
        for name in EXAMPLE_NAMES {
            let example = path.with_file_name(name);
            if !example.is_symlink() {
                text += &String::from_utf8_lossy(&read_if(&example, |_| true).unwrap_or_default());
            }
        }
    }
    text
}

/// The content of a regular file whose size passes `is_wanted`.
fn read_if(path: &Path, is_wanted: impl Fn(u64) -> bool) -> Option<Vec<u8>> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES || !is_wanted(metadata.len()) {
        return None;
    }
    // The file may have become a FIFO meanwhile.
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    let mut content = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut content).ok()?;
    Some(content)
}
