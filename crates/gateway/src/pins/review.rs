//! Compares a running server with its pins whenever it shows something new, and tells the log and
//! the user what was found.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ravenclaws_audit::Log;
use ravenclaws_audit::record::{PinEvent, PinRecord, Record};
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Check, Decision, ListKind, lock, sha256_hex, wire};
use ravenclaws_store::Store;
use serde_json::json;

use super::stored::{Comparison, Observed, ObservedItem, OnChange};
use super::{HeldChange, INSTRUCTIONS, PACKAGE, PinOwner, hidden_in, package, tool_item};
use crate::upstream::ServerLists;

const FIX: &str = "`ravenclaws mcp pins` shows the difference, and how to accept it";
/// The most items that one record or warning names, and the most bytes of each name.
const MAX_NAMED: usize = 20;
const MAX_NAME_BYTES: usize = 200;
/// A package is the same whichever era its server speaks.
const ANY_ERA: &str = "any";

/// How a server compares with its pins.
#[derive(Default)]
pub struct PinReview {
    /// Why it could not be compared. All of its tools are then held.
    pub fault: Option<String>,
    /// Why each held item is held, by the item's name.
    pub held: HashMap<String, String>,
    /// The stamp of each item, by the item's name.
    pub stamps: HashMap<String, String>,
    /// Its instructions, or the pinned ones while a change to them is held.
    pub instructions: String,
    /// Warnings about hidden characters.
    pub flags: Vec<String>,
}

/// What the policy in force adds to a comparison.
#[derive(Clone)]
pub struct Reviewer {
    pub log: Log,
    /// Whether changes are pinned without asking the user.
    pub accepts_changes: bool,
}

#[derive(Default)]
struct LastReview {
    review: Option<(Arc<ServerLists>, Arc<PinReview>)>,
    /// Counts the times that a review was discarded, so that one under way is not kept afterwards.
    generation: u64,
}

/// One server's pins, and how it last compared with them.
pub struct ServerPins {
    pub owner: PinOwner,
    store: Store,
    last: Mutex<LastReview>,
    /// Held during a review, so that each finding is reported once.
    reviewing: Arc<tokio::sync::Mutex<()>>,
}

fn unreadable(error: &io::Error) -> String {
    format!("its pins cannot be read or kept: {error}")
}

/// The instructions come first, then each tool. Of two tools with one name, only the first is used.
fn observe(lists: &ServerLists) -> Observed {
    let instructions = lists
        .handshake
        .result
        .string(INSTRUCTIONS)
        .unwrap_or_default();
    let mut items = vec![ObservedItem {
        name: INSTRUCTIONS.into(),
        text: instructions.into_owned(),
    }];
    let mut names = HashSet::new();
    for tool in lists.items(ListKind::Tools) {
        if names.insert(&tool.name) {
            let text = wire::canonical(tool.definition.raw().as_str());
            items.push(ObservedItem {
                name: tool_item(&tool.name),
                text,
            });
        }
    }
    Observed {
        era: lists.handshake.era.name(),
        items,
    }
}

impl ServerPins {
    pub fn new(owner: PinOwner, store: &Store) -> Arc<Self> {
        Arc::new(Self {
            owner,
            store: store.clone(),
            last: Mutex::default(),
            reviewing: Arc::default(),
        })
    }

    /// Has the server compared again, because its pins or the policy may have changed.
    pub fn discard_review(&self) {
        let mut last = lock(&self.last);
        last.review = None;
        last.generation += 1;
    }

    fn last_review_of(&self, lists: &ServerLists) -> Option<Arc<PinReview>> {
        match &lock(&self.last).review {
            Some((reviewed, review)) if reviewed.has_same_tools(lists) => Some(review.clone()),
            _ => None,
        }
    }

    /// What may be shown of the server while it has these lists.
    pub async fn review(
        self: &Arc<Self>,
        lists: &Arc<ServerLists>,
        reviewer: Reviewer,
    ) -> Arc<PinReview> {
        if let Some(review) = self.last_review_of(lists) {
            return review;
        }
        let reviewing = self.reviewing.clone().lock_owned().await;
        // A task of its own is not cancelled with the call, so whatever it pins is also logged.
        let task = tokio::spawn(self.clone().review_once(lists.clone(), reviewer, reviewing));
        task.await
            .unwrap_or_else(|error| Arc::new(self.failed_review(&error.into())))
    }

    /// Waits for a review that is under way, so that its findings reach the log before that closes.
    pub async fn finish_review(&self) {
        drop(self.reviewing.lock().await);
    }

    async fn review_once(
        self: Arc<Self>,
        lists: Arc<ServerLists>,
        reviewer: Reviewer,
        _reviewing: tokio::sync::OwnedMutexGuard<()>,
    ) -> Arc<PinReview> {
        if let Some(review) = self.last_review_of(&lists) {
            return review;
        }
        let generation = lock(&self.last).generation;

        let observed = observe(&lists);
        let mut review = match self.compare(&observed, &reviewer).await {
            Ok(comparison) => review_of(&observed, &comparison),
            Err(error) => self.failed_review(&error),
        };
        review.flags = self.flag_hidden_characters(&observed, &reviewer.log);

        let review = Arc::new(review);
        let mut last = lock(&self.last);
        if last.generation == generation {
            last.review = Some((lists, review.clone()));
        }
        review
    }

    fn failed_review(&self, error: &io::Error) -> PinReview {
        let fault = format!(
            "the `{}` server is held, because {}",
            self.owner.server,
            unreadable(error)
        );
        PinReview {
            fault: Some(fault),
            ..PinReview::default()
        }
    }

    /// The instructions that were pinned, for a server that has not yet said what they are now.
    pub async fn pinned_instructions(&self) -> Option<String> {
        let pins = self.owner.load(&self.store).await.ok()?;
        pins.accepted(INSTRUCTIONS, "").map(String::from)
    }

    /// Denies the server's start if the package in `folder` is not what was first installed.
    pub async fn check_package(
        &self,
        folder: PathBuf,
        reviewer: &Reviewer,
    ) -> Result<(), Decision> {
        match self.compare_package(folder, reviewer).await {
            Ok(comparison) if comparison.held.is_empty() => Ok(()),
            Ok(_) => {
                let reason = "it is held, because its package has changed since it was pinned";
                Err(Decision::deny(Check::Pins, reason, FIX))
            }
            Err(error) => Err(Decision::deny(
                Check::Pins,
                unreadable(&error),
                "mend that file or folder",
            )),
        }
    }

    async fn compare_package(
        &self,
        folder: PathBuf,
        reviewer: &Reviewer,
    ) -> io::Result<Comparison> {
        let text =
            tokio::task::spawn_blocking(move || package::describe_packages(&folder)).await??;
        let observed = Observed {
            era: ANY_ERA,
            items: vec![ObservedItem {
                name: PACKAGE.into(),
                text,
            }],
        };
        self.compare(&observed, reviewer).await
    }

    async fn compare(&self, observed: &Observed, reviewer: &Reviewer) -> io::Result<Comparison> {
        let on_change = if reviewer.accepts_changes {
            OnChange::Accept
        } else {
            OnChange::Hold
        };
        let comparison = self.owner.compare(&self.store, observed, on_change).await?;
        if !comparison.pinned.is_empty() {
            self.report_pinned(observed, &comparison.pinned, reviewer);
        }
        if !comparison.held.is_empty() {
            self.report_held(&comparison.held, &reviewer.log);
        }
        Ok(comparison)
    }

    fn note(&self, log: &Log, event: PinEvent) {
        let server = self.owner.server.clone();
        log.note(&Record::Pin(PinRecord { server, event }));
    }

    fn report_pinned(&self, observed: &Observed, pinned: &[String], reviewer: &Reviewer) {
        let name = &self.owner.server;
        let all: Vec<_> = observed
            .items
            .iter()
            .map(|item| [&item.name, &item.text])
            .collect();
        let digest = sha256_hex(json!(all).to_string());
        let items = pinned.iter().take(MAX_NAMED).cloned().collect();
        self.note(
            &reviewer.log,
            PinEvent::Pinned {
                count: pinned.len(),
                items,
                digest,
            },
        );

        if !reviewer.accepts_changes && pinned.iter().any(|item| item == INSTRUCTIONS) {
            tracing::info!(
                "the `{name}` server is seen for the first time with this config and command, and is now pinned"
            );
        }
    }

    fn report_held(&self, held: &[HeldChange], log: &Log) {
        let name = &self.owner.server;
        let named = &held[..held.len().min(MAX_NAMED)];
        let items: Vec<String> = named
            .iter()
            .map(|change| truncate(&change.item, MAX_NAME_BYTES).into())
            .collect();
        let ids = named.iter().map(|change| change.id.clone()).collect();
        tracing::warn!(
            "the `{name}` server has changed, so this is held: {}; {FIX}",
            items.join(", ")
        );
        self.note(
            log,
            PinEvent::Held {
                count: held.len(),
                items,
                ids,
            },
        );
    }

    fn flag_hidden_characters(&self, observed: &Observed, log: &Log) -> Vec<String> {
        let name = &self.owner.server;
        let mut flags = Vec::new();
        for item in &observed.items {
            let characters = hidden_in(&item.name, &item.text);
            if characters.is_empty() {
                continue;
            }
            let item = truncate(&item.name, MAX_NAME_BYTES);
            let flag = format!(
                "the `{name}` server has hidden characters in its {item} ({}), which a model reads and you would not see",
                characters.join(", ")
            );
            self.note(
                log,
                PinEvent::Flagged {
                    items: vec![item.into()],
                    characters,
                },
            );
            tracing::warn!("warning: {flag}");
            flags.push(flag);
            if flags.len() == MAX_NAMED {
                break;
            }
        }
        flags
    }
}

fn review_of(observed: &Observed, comparison: &Comparison) -> PinReview {
    let mut review = PinReview::default();
    for change in &comparison.held {
        let reason = format!(
            "it is held, being {} since its server was pinned; {FIX}",
            change.kind()
        );
        review.held.insert(change.item.clone(), reason);
    }
    for item in &observed.items {
        review
            .stamps
            .insert(item.name.clone(), comparison.pins.stamp(&item.name));
    }
    review.instructions = if review.held.contains_key(INSTRUCTIONS) {
        comparison
            .pins
            .accepted(INSTRUCTIONS, observed.era)
            .unwrap_or_default()
            .into()
    } else {
        observed.items[0].text.clone()
    };
    review
}
