//! What `install` has changed for a client, and the files as they were, so that it can be undone.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_config::ConfigError;
use ravenclaws_config::foreign::at;
use ravenclaws_gateway::config_edit as amend;
use ravenclaws_gateway::config_edit::{Document, Revision};
use ravenclaws_protocol::sha256_hex;
use ravenclaws_store::{State, make_private_folder};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::install::ENTRY;

const FORMAT: u32 = 1;
const BACKUPS: &str = "backups";

/// One member of a client's file, and its value before: null if it was not there.
#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    keys: Vec<String>,
    was: Value,
    /// If it is a list that was only added to: those items.
    added: Vec<Value>,
    /// The value that was written. It is `None` for a member that was removed, and in a journal of version 0.1.0.
    #[serde(default)]
    written: Option<Value>,
    /// Where it stood in its object, which matters to a client whose last rule wins.
    #[serde(default)]
    position: Option<usize>,
}

/// A client's file as it was before any step. It is empty if there was none.
#[derive(Default)]
struct Backup {
    text: String,
    value: Value,
}

impl Backup {
    fn read(path: &Path) -> Option<Self> {
        let revision = Revision::open(path).ok()?;
        Some(Self {
            value: Document::of(&revision).ok()?.value,
            text: revision.text,
        })
    }
}

impl Step {
    /// Whether a member that is `now` this is still as the step left it.
    fn is_untouched(&self, now: &Value) -> bool {
        // Our entry goes, whatever has been added to it.
        if self.keys.last().is_some_and(|key| key == ENTRY) {
            return !now.is_null();
        }
        match &self.written {
            Some(written) => now == written,
            // Version 0.1.0 wrote no other values than these.
            None => now.is_null() || now == "deny" || *now == false,
        }
    }

    /// The text with the member put back as it was written in the backup, if that has it.
    fn restored(&self, revision: &Revision, backup: &Backup) -> Option<String> {
        if self.was.is_null() || *at(&backup.value, &self.keys) != self.was {
            return None;
        }
        amend::restored(revision, &backup.text, &self.keys, self.position)
    }

    fn take_back(&self, revision: &mut Revision, backup: &Backup) -> Result<(), ConfigError> {
        for item in &self.added {
            let mut document = Document::of(revision)?;
            document.remove(&self.keys, item);
            revision.text = document.text();
        }
        let mut document = Document::of(revision)?;
        let now = at(&document.value, &self.keys).clone();
        if !self.added.is_empty() {
            if self.was.is_null() && now.as_array().is_some_and(Vec::is_empty) {
                document.set(&self.keys, &Value::Null)?;
            }
        } else if self.is_untouched(&now) {
            if let Some(text) = self.restored(revision, backup) {
                revision.text = text;
                return Ok(());
            }
            match self.position {
                Some(position) if now.is_null() => {
                    document.insert(&self.keys, &self.was, position)?
                }
                _ => document.set(&self.keys, &self.was)?,
            }
        }
        revision.text = document.text();
        Ok(())
    }
}

/// A client's file, while it is changed.
pub struct Change {
    pub revision: Revision,
    pub steps: Vec<Step>,
}

impl Change {
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        Ok(Self {
            revision: Revision::open(path)?,
            steps: Vec::new(),
        })
    }

    /// Null removes the member.
    pub fn replace(&mut self, keys: Vec<String>, value: &Value) -> Result<(), ConfigError> {
        let mut document = Document::of(&self.revision)?;
        let was = at(&document.value, &keys).clone();
        if was != *value {
            let position = document.position(&keys);
            document.set(&keys, value)?;
            self.revision.text = document.text();
            let written = Some(value.clone()).filter(|value| !value.is_null());
            self.steps.push(Step {
                keys,
                was,
                added: Vec::new(),
                written,
                position,
            });
        }
        Ok(())
    }

    pub fn add(&mut self, keys: Vec<String>, items: &[Value]) -> Result<(), ConfigError> {
        let mut document = Document::of(&self.revision)?;
        let was = at(&document.value, &keys).clone();
        let added: Vec<_> = items
            .iter()
            .filter(|it| was.as_array().is_none_or(|all| !all.contains(it)))
            .cloned()
            .collect();
        if !added.is_empty() {
            added
                .iter()
                .try_for_each(|item| document.add(&keys, item))?;
            self.revision.text = document.text();
            self.steps.push(Step {
                keys,
                was,
                added,
                written: None,
                position: None,
            });
        }
        Ok(())
    }
}

/// All of a client's files that are being changed.
#[derive(Default)]
pub struct Changes(pub Vec<Change>);

impl Changes {
    pub fn of(&mut self, path: &Path) -> Result<&mut Change, ConfigError> {
        match self
            .0
            .iter()
            .position(|change| change.revision.path == path)
        {
            Some(index) => Ok(&mut self.0[index]),
            None => Ok(self.0.push_mut(Change::open(path)?)),
        }
    }

    /// What a file will hold, whether or not it is among these. It is null if there is no such file.
    pub fn settings_in(&self, path: &Path) -> Result<Value, ConfigError> {
        match self.0.iter().find(|change| change.revision.path == path) {
            Some(change) => Ok(Document::of(&change.revision)?.value),
            None if path.is_file() => Ok(Document::of(&Revision::open(path)?)?.value),
            None => Ok(Value::Null),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Changed {
    path: PathBuf,
    /// `None` if there was no such file.
    backup: Option<PathBuf>,
    /// The digest of what was written.
    written: String,
    /// `None` for a config of ours.
    steps: Option<Vec<Step>>,
    /// Whether a config of ours was edited between two installs, so that `written` holds the user's work too.
    #[serde(default)]
    was_edited: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    files: Vec<Changed>,
}

pub struct Journal<'a> {
    state: &'a State,
    entry: String,
    files: Vec<Changed>,
}

/// What undoing does to one file.
pub struct Reversal {
    pub revision: Revision,
    /// `None` removes the file.
    bytes: Option<Vec<u8>>,
}

/// What undoing does.
pub struct Undoing {
    /// The client's files come first.
    pub reversals: Vec<Reversal>,
    /// Our configs, if they stay.
    pub kept: Vec<PathBuf>,
}

impl Changed {
    fn has_changed(&self, revision: &Revision) -> bool {
        self.was_edited
            || revision
                .before
                .as_ref()
                .is_some_and(|now| sha256_hex(now) != self.written)
    }

    /// Takes our steps back in the file as it is now, and leaves all that others have done to it.
    fn take_back(&self, revision: &mut Revision) -> Result<(), ConfigError> {
        let steps = self.steps.as_deref().unwrap_or_default();
        let backup = self
            .backup
            .as_deref()
            .and_then(Backup::read)
            .unwrap_or_default();
        for step in steps.iter().rev() {
            step.take_back(revision, &backup)?;
        }
        // The objects that were made only to hold our members go too.
        for step in steps {
            for length in (1..step.keys.len()).rev() {
                let keys = &step.keys[..length];
                let mut document = Document::of(revision)?;
                if at(&backup.value, keys).is_null()
                    && at(&document.value, keys)
                        .as_object()
                        .is_some_and(Map::is_empty)
                {
                    document.set(keys, &Value::Null)?;
                    revision.text = document.text();
                }
            }
        }
        Ok(())
    }

    fn reversal(&self, mut revision: Revision) -> Result<Reversal, ConfigError> {
        if self.has_changed(&revision) {
            self.take_back(&mut revision)?;
            return Ok(Reversal {
                bytes: Some(revision.bytes()),
                revision,
            });
        }
        let original = self
            .backup
            .as_deref()
            .map(ravenclaws_config::read_text)
            .transpose()?;
        revision.text = original
            .as_ref()
            .map(|(_, text)| text.replace("\r\n", "\n"))
            .unwrap_or_default();
        Ok(Reversal {
            revision,
            bytes: original.map(|(bytes, _)| bytes),
        })
    }
}

impl<'a> Journal<'a> {
    pub fn of(state: &'a State, client: &str) -> io::Result<Self> {
        let entry = format!("installs/{client}");
        match state.read_json::<Stored>(&entry)? {
            Some(stored) if stored.format != FORMAT => Err(io::Error::other(
                "a newer ravenclaws did that install; use it",
            )),
            stored => Ok(Self {
                state,
                entry,
                files: stored.map(|stored| stored.files).unwrap_or_default(),
            }),
        }
    }

    fn back_up(&self, path: &Path, bytes: &[u8]) -> io::Result<PathBuf> {
        let (folder, name) = (
            self.state.path(BACKUPS),
            path.file_name().unwrap_or_default().to_string_lossy(),
        );
        let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now())
            .to_string()
            .replace(':', "");
        let backup = folder.join(format!(
            "{time}-{}-{}",
            &sha256_hex(bytes)[..8],
            name.trim_start_matches('.')
        ));
        make_private_folder(&folder)?;
        amend::replace(&backup, bytes).map(|()| backup)
    }

    /// Saves the files, once the way back is on disk. Returns the backups of the client's.
    pub fn apply<'r>(
        mut self,
        revisions: impl Iterator<Item = (&'r Revision, Option<&'r [Step]>)>,
    ) -> io::Result<Vec<PathBuf>> {
        let (revisions, mut backups) = (revisions.collect::<Vec<_>>(), Vec::new());
        for (revision, steps) in &revisions {
            revision.check()?;
            let earlier = self
                .files
                .iter()
                .position(|it| it.path == revision.path)
                .map(|index| self.files.remove(index));
            let (mut backup, mut all_steps) = (None, Vec::new());
            let mut was_edited = false;
            if let Some(earlier) = earlier {
                backup = earlier.backup.clone();
                was_edited = steps.is_none() && earlier.has_changed(revision);
                // A server that was added since the first install must come back too.
                if steps.is_some() && earlier.has_changed(revision) {
                    let mut unguarded = Revision::open(&revision.path).map_err(io::Error::other)?;
                    earlier
                        .take_back(&mut unguarded)
                        .map_err(io::Error::other)?;
                    backup = Some(self.back_up(&revision.path, &unguarded.bytes())?);
                }
                all_steps = earlier.steps.unwrap_or_default();
            } else if let Some(bytes) = &revision.before {
                backup = Some(self.back_up(&revision.path, bytes)?);
            }
            backups.extend(backup.clone().filter(|_| steps.is_some()));
            let steps = steps.map(|steps| [&all_steps, steps].concat());
            self.files.push(Changed {
                path: revision.path.clone(),
                backup,
                written: sha256_hex(revision.bytes()),
                steps,
                was_edited,
            });
        }
        self.state.write(
            &self.entry,
            &serde_json::to_string(&Stored {
                format: FORMAT,
                files: self.files,
            })?,
            true,
        )?;
        revisions
            .iter()
            .try_for_each(|(revision, _)| revision.save())
            .map(|()| backups)
    }

    /// Our configs stay with `keeps_configs`, or if one has been edited. They extend each other, so all stay or none.
    pub fn undoing(&self, keeps_configs: bool) -> Result<Undoing, ConfigError> {
        let mut reversals = Vec::new();
        let mut ours = Vec::new();
        for file in &self.files {
            let revision = Revision::open(&file.path)?;
            if file.steps.is_some() {
                reversals.push(file.reversal(revision)?);
            } else {
                ours.push((file, revision));
            }
        }
        if keeps_configs
            || ours
                .iter()
                .any(|(file, revision)| file.has_changed(revision))
        {
            let kept = ours
                .iter()
                .map(|(file, _)| file.path.clone())
                .filter(|path| path.exists())
                .collect();
            return Ok(Undoing { reversals, kept });
        }
        for (file, revision) in ours {
            reversals.push(file.reversal(revision)?);
        }
        Ok(Undoing {
            reversals,
            kept: Vec::new(),
        })
    }

    /// The names of the members that were taken out of the client's files, which are its servers.
    pub fn moved_servers(&self) -> BTreeSet<&String> {
        let removals = self
            .steps()
            .filter(|step| step.was.is_object() && step.written.is_none());
        removals.filter_map(|step| step.keys.last()).collect()
    }

    /// Our configs for this client: those that were written, and those that our entries name.
    pub fn configs(&self) -> BTreeSet<PathBuf> {
        let ours = self.files.iter().filter(|file| file.steps.is_none());
        let mut configs: BTreeSet<PathBuf> = ours.map(|file| file.path.clone()).collect();
        for entry in self.steps().filter_map(|step| step.written.as_ref()) {
            let words = ["command", "args"]
                .iter()
                .filter_map(|key| entry[key].as_array())
                .flatten();
            configs.extend(
                words
                    .filter_map(Value::as_str)
                    .filter(|word| word.ends_with(".toml"))
                    .map(PathBuf::from),
            );
        }
        configs
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.files
            .iter()
            .filter_map(|file| file.steps.as_ref())
            .flatten()
    }

    pub fn undo(self, reversals: &[Reversal]) -> io::Result<()> {
        for reversal in reversals {
            reversal.revision.check()?;
        }
        for Reversal { revision, bytes } in reversals {
            match bytes {
                Some(bytes) => {
                    amend::replace_unchanged(&revision.path, revision.before.as_deref(), bytes)?
                }
                None if revision.before.is_some() => {
                    revision.check()?;
                    std::fs::remove_file(&revision.path)?;
                }
                None => {}
            }
        }
        self.state.remove(&self.entry)
    }
}
