//! What each server said, and what was installed for it, when it was first seen. All that differs from that is
//! held until the user accepts it.

mod package;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

pub use package::contents;
use ravenclaws_protocol::text::{difference, hidden_characters};
use ravenclaws_protocol::{Principal, sha256_hex, wire};
use ravenclaws_store::State;
use serde::{Deserialize, Serialize};

pub const INSTRUCTIONS: &str = "instructions";
pub const PACKAGE: &str = "package";
const TOOL: &str = "tool ";
const FORMAT: u32 = 1;
const PINS: &str = "pins";
const HELD: &str = "held";
const LOCK: &str = "pins.lock";
/// How long a change is listed after it was last seen. It is held whether or not it is listed.
const LISTED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_LISTED: usize = 4096;

/// Whose pins they are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Owner {
    pub key: String,
    pub config: Option<String>,
    pub server: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Pins {
    format: u32,
    #[serde(flatten)]
    pub owner: Owner,
    /// What was accepted of each item, by the era in which it was seen. Any of them holds in either era.
    items: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Change {
    pub id: String,
    #[serde(flatten)]
    pub owner: Owner,
    pub item: String,
    era: String,
    /// `None` for a new tool.
    pub old: Option<String>,
    pub new: String,
}

/// What a server shows of itself, in one era.
pub struct Sighting {
    pub era: &'static str,
    pub items: Vec<(String, String)>,
}

pub struct Comparison {
    pub pins: Pins,
    /// The items that have just been pinned.
    pub pinned: Vec<String>,
    pub held: Vec<Change>,
}

pub fn tool_item(name: &str) -> String {
    format!("{TOOL}{name}")
}

/// The code points in an item that a person would not see, and a model would.
pub fn hidden_in(item: &str, text: &str) -> Vec<String> {
    let mut found = std::collections::BTreeSet::new();
    let mut look = |text: &str| {
        found.extend(
            hidden_characters(text)
                .filter(|(at, _)| !text[*at..].starts_with("\r\n"))
                .map(|(_, c)| c as u32),
        );
        None
    };
    let _ = if item.starts_with(TOOL) {
        Some(wire::map_scalars(text, |_, text| look(text)))
    } else {
        look(text)
    };
    found
        .into_iter()
        .take(8)
        .map(|code| format!("U+{code:04X}"))
        .collect()
}

impl Owner {
    pub fn new(config: Option<&Path>, server: &str, identity: &str) -> Self {
        let config = config
            .map(|path| ravenclaws_sys::paths::real_parent(path).unwrap_or_else(|_| path.into()));
        let key = sha256_hex(format!(
            "{}\n{identity}",
            config
                .as_deref()
                .map(ravenclaws_store::key_for)
                .unwrap_or_default()
        ));
        Self {
            key: key[..32].into(),
            config: config.map(|path| path.display().to_string()),
            server: server.into(),
            principal: None,
        }
    }

    /// A server shows each account its own tools and instructions, which are no other's business.
    pub fn seen_by(self, principal: &Principal) -> Self {
        Self {
            key: sha256_hex(format!("{}\n{}", self.key, principal.key()))[..32].into(),
            principal: Some(principal.name.clone()),
            ..self
        }
    }

    fn entry(&self) -> String {
        format!("{PINS}/{}", self.key)
    }

    fn held_entry(&self, item: &str) -> String {
        format!(
            "{HELD}/{}",
            &sha256_hex(format!("{}\n{item}", self.key))[..32]
        )
    }

    pub fn load(&self, state: &State) -> io::Result<Pins> {
        match state.read_json::<Pins>(&self.entry())? {
            Some(Pins {
                format: FORMAT,
                items,
                ..
            }) => Ok(Pins {
                format: FORMAT,
                owner: self.clone(),
                items,
            }),
            Some(_) => Err(io::Error::other(
                "they were stored by a newer ravenclaws; upgrade this one",
            )),
            None => Ok(Pins {
                format: FORMAT,
                owner: self.clone(),
                items: BTreeMap::new(),
            }),
        }
    }

    /// Pins all that is `seen` if its first item never was, or if the user `accepts_all`. Otherwise holds what differs.
    pub fn compare(
        &self,
        state: &State,
        seen: &Sighting,
        accepts_all: bool,
    ) -> io::Result<Comparison> {
        let pins = self.load(state)?;
        if seen
            .items
            .iter()
            .all(|(item, text)| pins.accepts(item, text))
        {
            return Ok(Comparison {
                pins,
                pinned: Vec::new(),
                held: Vec::new(),
            });
        }
        let _turn = state.lock(LOCK)?;
        let mut pins = self.load(state)?;
        let differing = seen
            .items
            .iter()
            .filter(|(item, text)| !pins.accepts(item, text));
        let changes: Vec<Change> = differing
            .map(|(item, text)| pins.change(item, seen.era, text))
            .collect();
        if accepts_all
            || seen
                .items
                .first()
                .is_some_and(|(first, _)| !pins.items.contains_key(first))
        {
            changes.iter().for_each(|change| pins.apply(change));
            pins.save(state)?;
            return Ok(Comparison {
                pins,
                pinned: changes.into_iter().map(|it| it.item).collect(),
                held: Vec::new(),
            });
        }
        let room = MAX_LISTED.saturating_sub(state.sweep(HELD)?.len());
        for (index, change) in changes.iter().enumerate() {
            let name = self.held_entry(&change.item);
            if index < room || state.time_left(&name).is_some() {
                state.keep(&name, change, LISTED_FOR, true)?;
            }
        }
        Ok(Comparison {
            pins,
            pinned: Vec::new(),
            held: changes,
        })
    }
}

impl Pins {
    fn accepts(&self, item: &str, text: &str) -> bool {
        let is_silent = item == INSTRUCTIONS && text.is_empty();
        self.items
            .get(item)
            .is_some_and(|by_era| is_silent || by_era.values().any(|accepted| accepted == text))
    }

    pub fn accepted(&self, item: &str, era: &str) -> Option<&str> {
        let by_era = self.items.get(item)?;
        by_era
            .get(era)
            .or(by_era.values().next())
            .map(String::as_str)
    }

    fn change(&self, item: &str, era: &str, text: &str) -> Change {
        Change {
            id: sha256_hex(serde_json::json!([self.owner.key, item, text]).to_string())[..16]
                .into(),
            owner: self.owner.clone(),
            item: item.into(),
            era: era.into(),
            old: self.accepted(item, era).map(String::from),
            new: text.into(),
        }
    }

    fn apply(&mut self, change: &Change) {
        self.items
            .entry(change.item.clone())
            .or_default()
            .insert(change.era.clone(), change.new.clone());
    }

    fn save(&self, state: &State) -> io::Result<()> {
        state.write(&self.owner.entry(), &serde_json::to_string(self)?, true)
    }

    /// Differs whenever what is accepted of an item does, and from that of any other item.
    pub fn stamp(&self, item: &str) -> String {
        sha256_hex(serde_json::json!([self.owner.key, item, self.items.get(item)]).to_string())
            [..32]
            .into()
    }

    pub fn tool_count(&self) -> usize {
        self.items
            .keys()
            .filter(|item| item.starts_with(TOOL))
            .count()
    }
}

impl Change {
    /// Those of every config.
    pub fn all(state: &State) -> io::Result<Vec<Self>> {
        let read = state
            .sweep(HELD)?
            .into_iter()
            .filter_map(|name| state.peek(&name).transpose());
        let mut all: Vec<Self> = read.collect::<io::Result<_>>()?;
        all.sort_by(|a, b| {
            (&a.owner.server, &a.owner.key, &a.item).cmp(&(&b.owner.server, &b.owner.key, &b.item))
        });
        Ok(all)
    }

    pub fn kind(&self) -> &'static str {
        if self.old.is_some() { "changed" } else { "new" }
    }

    pub fn difference(&self) -> String {
        let lines = |text: &str| match text {
            "" => String::new(),
            _ if self.item.starts_with(TOOL) => wire::indented(text) + "\n",
            _ => format!("{text}\n"),
        };
        difference(
            &lines(self.old.as_deref().unwrap_or_default()),
            &lines(&self.new),
        )
    }

    pub fn described(&self) -> serde_json::Value {
        let Self {
            id,
            owner,
            item,
            new,
            ..
        } = self;
        serde_json::json!({
            "id": id, "server": owner.server, "config": owner.config, "item": item, "change": self.kind(),
            "difference": self.difference(), "hidden_characters": hidden_in(item, new),
        })
    }

    /// Returns the stamp that the item had.
    pub fn accept(&self, state: &State) -> io::Result<String> {
        let _turn = state.lock(LOCK)?;
        let mut pins = self.owner.load(state)?;
        let stamp = pins.stamp(&self.item);
        pins.apply(self);
        pins.save(state)?;
        state
            .remove(&self.owner.held_entry(&self.item))
            .map(|()| stamp)
    }
}
