//! Torn lines that were cut from the log, and that no `recovery` record holds yet.
//!
//! Each is stored in the state folder before the cut, and removed once a record holds it, so that
//! a crash or a full disk in between loses none.

use std::path::Path;

use ravenclaws_store::{IfExists, StateFolder};
use serde_json::json;
use tracing::warn;

use crate::saved_checkpoint::state_key;

/// There is more than one only if the write of these very records is torn in turn.
const MAX_TORN_LINES: usize = 8;

#[derive(Default)]
pub struct TornLines {
    /// The redacted members of each line's `recovery` record.
    pub records: Vec<String>,
}

fn entry_name(log: &Path) -> String {
    format!("checkpoints/{}.torn", state_key(log))
}

impl TornLines {
    /// Takes up the lines that another writer stored and did not record.
    pub fn load(&mut self, state: &StateFolder, log: &Path) {
        let Ok(Some(text)) = state.read(&entry_name(log)) else {
            return;
        };
        let stored: Vec<String> = serde_json::from_str(&text).unwrap_or_default();
        for members in stored {
            self.insert(members);
        }
    }

    fn insert(&mut self, members: String) {
        if self.records.len() < MAX_TORN_LINES && !self.records.contains(&members) {
            self.records.push(members);
        }
    }

    /// Adds a line by the members of its record, and stores the whole list.
    pub fn add(&mut self, state: &StateFolder, log: &Path, members: String) {
        self.load(state, log);
        self.insert(members);

        let text = json!(self.records).to_string();
        if let Err(error) = state.write(&entry_name(log), &text, IfExists::Replace) {
            warn!(
                "a torn line of the audit log is held only in memory until it is recorded: {error}"
            );
        }
    }

    /// Removes the stored lines. A failure only causes one more `recovery` record for each.
    pub fn forget(&mut self, state: &StateFolder, log: &Path) {
        if self.records.is_empty() {
            return;
        }
        self.records = Vec::new();
        let _ = state.remove(&entry_name(log));
    }
}
