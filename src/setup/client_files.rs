//! A client's config files while `install` edits them in memory.
//!
//! Each edit that changes something is recorded as a [`MemberEdit`], so that it can be undone.

use std::path::Path;

use ravenclaws_config::ConfigError;
use ravenclaws_config::foreign::value_at;
use ravenclaws_gateway::config_edit::{ClientDocument, FileRevision};
use serde_json::Value;

use super::member_edit::MemberEdit;

/// One of a client's files, with the edits that have been made to its text.
pub(super) struct ClientFile {
    pub revision: FileRevision,
    pub edits: Vec<MemberEdit>,
}

impl ClientFile {
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        Ok(Self {
            revision: FileRevision::open(path)?,
            edits: Vec::new(),
        })
    }

    /// Sets the member at `keys`. A null `value` removes it.
    pub fn set(&mut self, keys: Vec<String>, value: &Value) -> Result<(), ConfigError> {
        let mut document = ClientDocument::parse(&self.revision)?;
        let old_value = value_at(&document.value, &keys).clone();
        if old_value == *value {
            return Ok(());
        }

        let position = document.position(&keys);
        document.set(&keys, value)?;
        self.revision.text = document.text();

        let new_value = match value {
            Value::Null => None,
            value => Some(value.clone()),
        };
        self.edits.push(MemberEdit {
            keys,
            old_value,
            added_items: Vec::new(),
            new_value,
            position,
        });
        Ok(())
    }

    pub fn remove(&mut self, keys: Vec<String>) -> Result<(), ConfigError> {
        self.set(keys, &Value::Null)
    }

    /// Appends to the list at `keys` those `items` that it lacks.
    pub fn add_items(&mut self, keys: Vec<String>, items: &[Value]) -> Result<(), ConfigError> {
        let mut document = ClientDocument::parse(&self.revision)?;
        let old_value = value_at(&document.value, &keys).clone();
        let mut added_items = items.to_vec();
        if let Some(existing) = old_value.as_array() {
            added_items.retain(|item| !existing.contains(item));
        }
        if added_items.is_empty() {
            return Ok(());
        }

        for item in &added_items {
            document.add_item(&keys, item)?;
        }
        self.revision.text = document.text();

        self.edits.push(MemberEdit {
            keys,
            old_value,
            added_items,
            new_value: None,
            position: None,
        });
        Ok(())
    }
}

/// All of a client's files that are being edited, in the order in which they will be saved.
#[derive(Default)]
pub(super) struct ClientFiles {
    files: Vec<ClientFile>,
}

impl ClientFiles {
    pub fn push(&mut self, file: ClientFile) {
        self.files.push(file);
    }

    pub fn iter(&self) -> impl Iterator<Item = &ClientFile> {
        self.files.iter()
    }

    pub fn get_or_open(&mut self, path: &Path) -> Result<&mut ClientFile, ConfigError> {
        match self.position(path) {
            Some(index) => Ok(&mut self.files[index]),
            None => Ok(self.files.push_mut(ClientFile::open(path)?)),
        }
    }

    /// The settings that a file will hold after the install, whether or not it is being edited.
    /// They are null if there is no such file.
    pub fn settings_in(&self, path: &Path) -> Result<Value, ConfigError> {
        match self.position(path) {
            Some(index) => Ok(ClientDocument::parse(&self.files[index].revision)?.value),
            None if path.is_file() => read_settings(path),
            None => Ok(Value::Null),
        }
    }

    fn position(&self, path: &Path) -> Option<usize> {
        self.iter().position(|file| file.revision.path == path)
    }
}

/// The settings in a client's file as it is on disk.
pub(super) fn read_settings(path: &Path) -> Result<Value, ConfigError> {
    let revision = FileRevision::open(path)?;
    Ok(ClientDocument::parse(&revision)?.value)
}
