//! A difference between a server and its pins, as it is shown to the user.

use std::io;

use ravenclaws_protocol::text::unified_diff;
use ravenclaws_protocol::wire;
use ravenclaws_store::Store;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::stored::{HELD_FOLDER, LOCK};
use super::{PinOwner, hidden_in, is_tool};

/// One item that differs from its pin.
#[derive(Serialize, Deserialize)]
pub struct HeldChange {
    /// Stands for this very text of this item, so that accepting it cannot accept a later change.
    pub id: String,
    #[serde(flatten)]
    pub owner: PinOwner,
    pub item: String,
    /// The era in which the server showed it.
    pub(super) era: String,
    /// The pinned text, or `None` for a new tool.
    pub old: Option<String>,
    pub new: String,
}

impl HeldChange {
    /// The held changes of every config, by server and item.
    pub async fn all(store: &Store) -> io::Result<Vec<Self>> {
        let mut changes: Vec<Self> = Vec::new();
        for name in store.sweep(HELD_FOLDER).await? {
            if let Some(change) = store.get(&name).await? {
                changes.push(change);
            }
        }
        changes.sort_by(|a, b| a.sort_key().cmp(&b.sort_key()));
        Ok(changes)
    }

    fn sort_key(&self) -> [&str; 3] {
        [&self.owner.server, &self.owner.key, &self.item]
    }

    pub fn kind(&self) -> &'static str {
        if self.old.is_some() { "changed" } else { "new" }
    }

    /// A unified diff from the pinned text to the new one.
    pub fn difference(&self) -> String {
        let old = self.old.as_deref().unwrap_or_default();
        unified_diff(&self.as_lines(old), &self.as_lines(&self.new))
    }

    fn as_lines(&self, text: &str) -> String {
        if text.is_empty() {
            String::new()
        } else if is_tool(&self.item) {
            wire::indented(text) + "\n"
        } else {
            format!("{text}\n")
        }
    }

    /// The change as `--json` and the console show it.
    pub fn to_json(&self) -> Value {
        json!({
            "id": self.id,
            "server": self.owner.server,
            "config": self.owner.config,
            "item": self.item,
            "change": self.kind(),
            "difference": self.difference(),
            "hidden_characters": hidden_in(&self.item, &self.new),
        })
    }

    /// Pins the new text. Returns the stamp that the item had before.
    pub async fn accept(&self, store: &Store) -> io::Result<String> {
        let lock = store.lock(LOCK).await?;
        let accepted = self.accept_while_locked(store).await;
        lock.release().await;
        accepted
    }

    async fn accept_while_locked(&self, store: &Store) -> io::Result<String> {
        let mut pins = self.owner.load(store).await?;
        let stamp = pins.stamp(&self.item);
        pins.apply(self);
        pins.save(store).await?;
        store.remove(&self.owner.held_entry(&self.item)).await?;
        Ok(stamp)
    }
}
