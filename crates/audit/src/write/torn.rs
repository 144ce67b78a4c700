//! Torn lines that were cut from the log. Each is stored before the cut and dropped once a record holds it, so that a
//! crash or a full disk in between loses none.

use std::path::Path;

use ravenclaws_protocol::text::say;
use ravenclaws_store::State;

use crate::kept::log_key;

/// Only a write of these very findings that is torn in turn makes more than one.
const MOST: usize = 8;

/// The members of their `recovery` records, redacted.
#[derive(Default)]
pub struct Torn(pub Vec<String>);

fn entry(log: &Path) -> String {
    format!("checkpoints/{}.torn", log_key(log))
}

impl Torn {
    /// Takes up those that another writer stored and did not record.
    pub fn take_up(&mut self, state: &State, log: &Path) {
        let stored = state
            .read(&entry(log))
            .ok()
            .flatten()
            .and_then(|text| serde_json::from_str(&text).ok());
        stored.into_iter().for_each(|findings: Vec<String>| {
            findings.into_iter().for_each(|found| self.hold(found))
        });
    }

    fn hold(&mut self, finding: String) {
        if self.0.len() < MOST && !self.0.contains(&finding) {
            self.0.push(finding);
        }
    }

    pub fn add(&mut self, state: &State, log: &Path, finding: String) {
        self.take_up(state, log);
        self.hold(finding);
        if let Err(error) = state.write(&entry(log), &serde_json::json!(self.0).to_string(), true) {
            say(format!(
                "a torn line of the audit log is held only in memory until it is recorded: {error}"
            ));
        }
    }

    /// An entry that stays only causes one more `recovery` record.
    pub fn forget(&mut self, state: &State, log: &Path) {
        if !std::mem::take(&mut self.0).is_empty() {
            let _ = state.remove(&entry(log));
        }
    }
}
