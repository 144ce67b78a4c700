//! A server's pins in the store, and their comparison with what it shows now.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use ravenclaws_protocol::{Principal, sha256_hex};
use ravenclaws_store::{IfExists, Store, key_for};
use ravenclaws_sys::paths;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{HeldChange, INSTRUCTIONS, is_tool};

const FORMAT: u32 = 1;
const PINS_FOLDER: &str = "pins";
pub(super) const HELD_FOLDER: &str = "held";
pub(super) const LOCK: &str = "pins.lock";
/// How long a change is listed after it was last seen. It is held whether or not it is listed.
const LISTED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_LISTED: usize = 4096;
const KEY_DIGITS: usize = 32;
const CHANGE_ID_DIGITS: usize = 16;

/// The servers of one process queue here for [`LOCK`]. The wait for that lock is short, and many new
/// servers on a slow store would use it up among themselves.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

fn key_of(text: String) -> String {
    sha256_hex(text)[..KEY_DIGITS].into()
}

/// Whose pins they are: one server of one config, as one account sees it.
#[derive(Clone, Serialize, Deserialize)]
pub struct PinOwner {
    /// A digest of the config's path and of what identifies the server, such as its command.
    pub key: String,
    pub config: Option<String>,
    pub server: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
}

/// All that is accepted of one server.
#[derive(Serialize, Deserialize)]
pub struct Pins {
    format: u32,
    #[serde(flatten)]
    pub owner: PinOwner,
    /// The accepted text of each item, by the era in which it was seen. Each holds in either era.
    items: BTreeMap<String, BTreeMap<String, String>>,
}

/// What a server shows of itself, in one era.
pub(super) struct Observed {
    pub era: &'static str,
    pub items: Vec<ObservedItem>,
}

pub(super) struct ObservedItem {
    pub name: String,
    pub text: String,
}

/// What is done with an item that differs from its pin.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnChange {
    Hold,
    Accept,
}

pub(super) struct Comparison {
    pub pins: Pins,
    /// The items that have just been pinned.
    pub pinned: Vec<String>,
    pub held: Vec<HeldChange>,
}

impl PinOwner {
    pub fn new(config: Option<&Path>, server: &str, identity: &str) -> Self {
        let config =
            config.map(|path| paths::real_path_no_follow(path).unwrap_or_else(|_| path.into()));
        let config_key = config.as_deref().map(key_for).unwrap_or_default();
        Self {
            key: key_of(format!("{config_key}\n{identity}")),
            config: config.map(|path| path.display().to_string()),
            server: server.into(),
            principal: None,
        }
    }

    /// A server may show each account its own tools and instructions, so each has its own pins.
    pub fn seen_by(self, principal: &Principal) -> Self {
        Self {
            key: key_of(format!("{}\n{}", self.key, principal.key())),
            principal: Some(principal.name.clone()),
            ..self
        }
    }

    fn entry(&self) -> String {
        format!("{PINS_FOLDER}/{}", self.key)
    }

    pub(super) fn held_entry(&self, item: &str) -> String {
        format!("{HELD_FOLDER}/{}", key_of(format!("{}\n{item}", self.key)))
    }

    /// Reads the pins. A server that was never seen has none.
    pub async fn load(&self, store: &Store) -> io::Result<Pins> {
        let items = match store.read_json::<Pins>(&self.entry()).await? {
            Some(stored) if stored.format == FORMAT => stored.items,
            Some(_) => {
                return Err(io::Error::other(
                    "they were stored by a newer ravenclaws; upgrade this one",
                ));
            }
            None => BTreeMap::new(),
        };
        Ok(Pins {
            format: FORMAT,
            owner: self.clone(),
            items,
        })
    }

    /// Compares what a server shows with its pins. If its first item was never pinned, the server
    /// is new, and all is pinned.
    pub(super) async fn compare(
        &self,
        store: &Store,
        observed: &Observed,
        on_change: OnChange,
    ) -> io::Result<Comparison> {
        let pins = self.load(store).await?;
        if observed.items.iter().all(|item| pins.accepts(item)) {
            return Ok(Comparison {
                pins,
                pinned: Vec::new(),
                held: Vec::new(),
            });
        }
        let _turn = TURN.lock().await;
        let lock = store.lock(LOCK).await?;
        let comparison = self.pin_or_hold(store, observed, on_change).await;
        lock.release().await;
        comparison
    }

    async fn pin_or_hold(
        &self,
        store: &Store,
        observed: &Observed,
        on_change: OnChange,
    ) -> io::Result<Comparison> {
        // Another process may have changed the pins before the lock was taken.
        let mut pins = self.load(store).await?;
        let changes: Vec<HeldChange> = observed
            .items
            .iter()
            .filter(|item| !pins.accepts(item))
            .map(|item| pins.change_to(item, observed.era))
            .collect();

        let is_new = observed
            .items
            .first()
            .is_some_and(|first| !pins.items.contains_key(&first.name));
        if !is_new && on_change == OnChange::Hold {
            self.list_as_held(store, &changes).await?;
            return Ok(Comparison {
                pins,
                pinned: Vec::new(),
                held: changes,
            });
        }

        for change in &changes {
            pins.apply(change);
        }
        pins.save(store).await?;
        let pinned = changes.into_iter().map(|change| change.item).collect();
        Ok(Comparison {
            pins,
            pinned,
            held: Vec::new(),
        })
    }

    /// Stores changes where `ravenclaws mcp pins` finds them, as far as there is room.
    async fn list_as_held(&self, store: &Store, changes: &[HeldChange]) -> io::Result<()> {
        let room = MAX_LISTED.saturating_sub(store.sweep(HELD_FOLDER).await?.len());
        for (index, change) in changes.iter().enumerate() {
            let name = self.held_entry(&change.item);
            if index < room || store.time_left(&name).await.is_some() {
                store
                    .put(&name, change, LISTED_FOR, IfExists::Replace)
                    .await?;
            }
        }
        Ok(())
    }
}

impl Pins {
    fn accepts(&self, item: &ObservedItem) -> bool {
        let Some(by_era) = self.items.get(&item.name) else {
            return false;
        };
        // A server that has dropped its instructions tells the model nothing new.
        let is_silent = item.name == INSTRUCTIONS && item.text.is_empty();
        is_silent || by_era.values().any(|accepted| *accepted == item.text)
    }

    /// The accepted text of an item: that of this era if there is one, or else that of another.
    pub fn accepted(&self, item: &str, era: &str) -> Option<&str> {
        let by_era = self.items.get(item)?;
        let text = by_era.get(era).or(by_era.values().next())?;
        Some(text)
    }

    fn change_to(&self, item: &ObservedItem, era: &str) -> HeldChange {
        let digest = sha256_hex(json!([self.owner.key, item.name, item.text]).to_string());
        HeldChange {
            id: digest[..CHANGE_ID_DIGITS].into(),
            owner: self.owner.clone(),
            item: item.name.clone(),
            era: era.into(),
            old: self.accepted(&item.name, era).map(String::from),
            new: item.text.clone(),
        }
    }

    pub(super) fn apply(&mut self, change: &HeldChange) {
        let by_era = self.items.entry(change.item.clone()).or_default();
        by_era.insert(change.era.clone(), change.new.clone());
    }

    pub(super) async fn save(&self, store: &Store) -> io::Result<()> {
        let text = serde_json::to_string(self)?;
        store
            .write(&self.owner.entry(), &text, IfExists::Replace)
            .await
    }

    /// A digest of what is accepted of an item. An approval of a tool holds only while it is the same.
    pub fn stamp(&self, item: &str) -> String {
        key_of(json!([self.owner.key, item, self.items.get(item)]).to_string())
    }

    pub fn tool_count(&self) -> usize {
        self.items.keys().filter(|item| is_tool(item)).count()
    }
}

#[cfg(test)]
mod tests {
    use ravenclaws_store::StateFolder;

    use super::*;

    fn showing(description: &str) -> Observed {
        let item = |name: &str, text: &str| ObservedItem {
            name: name.into(),
            text: text.into(),
        };
        Observed {
            era: "handshake",
            items: vec![item(INSTRUCTIONS, ""), item("tool echo", description)],
        }
    }

    #[tokio::test]
    async fn a_change_is_held_until_it_is_accepted_and_then_has_a_new_stamp() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::local(&StateFolder::new(folder.path()));
        let owner = PinOwner::new(None, "server", "command");

        let first = owner
            .compare(&store, &showing("1"), OnChange::Hold)
            .await
            .unwrap();
        assert_eq!(first.pinned, [INSTRUCTIONS, "tool echo"]);

        let changed = owner
            .compare(&store, &showing("2"), OnChange::Hold)
            .await
            .unwrap();
        assert!(changed.pinned.is_empty());
        assert_eq!(changed.held[0].old.as_deref(), Some("1"));

        let listed = HeldChange::all(&store).await.unwrap();
        assert_eq!(
            listed[0].accept(&store).await.unwrap(),
            first.pins.stamp("tool echo")
        );
        let accepted = owner
            .compare(&store, &showing("2"), OnChange::Hold)
            .await
            .unwrap();
        assert!(accepted.held.is_empty());
        assert_ne!(
            accepted.pins.stamp("tool echo"),
            first.pins.stamp("tool echo")
        );
    }
}
