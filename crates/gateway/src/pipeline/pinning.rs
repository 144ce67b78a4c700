//! Compares each server with its pins whenever it has shown something new, and tells the log and the user.

use std::io;
use std::sync::Arc;

use ravenclaws_protocol::text::{say, truncate};
use ravenclaws_protocol::wire::era::Era;
use ravenclaws_protocol::{Check, Decision, List, lock, wire};
use serde_json::json;

use super::Gate;
use crate::catalog::Review;
use crate::pins;
use crate::pins::{Change, Comparison, INSTRUCTIONS, PACKAGE, Sighting};
use crate::upstream::ServerLists;

const FIX: &str = "`ravenclaws mcp pins` shows the difference, and how to accept it";
/// Of the items that a record or a warning names.
const MAX_NAMED: usize = 20;

fn unreadable(error: &io::Error) -> String {
    format!("its pins cannot be read or kept: {error}")
}

fn sighting(offering: &ServerLists) -> Sighting {
    let instructions = offering
        .greeting
        .result
        .string(INSTRUCTIONS)
        .unwrap_or_default()
        .into_owned();
    let mut seen = std::collections::HashSet::new();
    let tools = offering
        .items(List::Tools)
        .iter()
        .filter(|tool| seen.insert(&tool.name));
    let tools = tools.map(|tool| {
        (
            pins::tool_item(&tool.name),
            wire::canonical(tool.definition.raw().as_str()),
        )
    });
    let era = if offering.greeting.era == Era::Modern {
        "stateless"
    } else {
        "handshake"
    };
    Sighting {
        era,
        items: std::iter::once((INSTRUCTIONS.into(), instructions))
            .chain(tools)
            .collect(),
    }
}

impl Gate {
    fn compare(&self, index: usize, seen: &Sighting) -> io::Result<Comparison> {
        let (server, name) = (
            &self.planner.config.servers[index],
            &self.planner.config.servers[index].name,
        );
        // A chained instance pins its own servers.
        let accepts_all = server.is_unpinned || self.planner.servers[index].is_chained;
        let comparison =
            self.servers[index]
                .owner
                .compare(&self.commons.store, seen, accepts_all)?;
        let Comparison { pinned, held, .. } = &comparison;
        if !pinned.is_empty() {
            let (items, digest) = (
                &pinned[..pinned.len().min(MAX_NAMED)],
                ravenclaws_protocol::sha256_hex(json!(seen.items).to_string()),
            );
            self.log.note(
                "pin",
                &json!({"server": name, "event": "pinned", "count": pinned.len(), "items": items, "digest": digest}),
            );
        }
        if !accepts_all && pinned.iter().any(|item| item == INSTRUCTIONS) {
            say(format!(
                "the `{name}` server is seen for the first time with this config and command, and is now pinned"
            ));
        }
        if !held.is_empty() {
            let named = |pick: fn(&Change) -> &str| {
                held.iter()
                    .take(MAX_NAMED)
                    .map(|it| truncate(pick(it), 200))
                    .collect::<Vec<_>>()
            };
            let (items, ids) = (named(|change| &change.item), named(|change| &change.id));
            self.log.note(
                "pin",
                &json!({"server": name, "event": "held", "count": held.len(), "items": items, "ids": ids}),
            );
            say(format!(
                "the `{name}` server has changed, so this is held: {}; {FIX}",
                items.join(", ")
            ));
        }
        Ok(comparison)
    }

    /// What may be shown of a server that has this `offering`.
    pub(super) fn review(&self, index: usize, offering: &Arc<ServerLists>) -> Arc<Review> {
        let mut kept = lock(&self.servers[index].review);
        if let Some((_, review)) = kept.as_ref().filter(|(of, _)| of.has_same_tools(offering)) {
            return review.clone();
        }
        let (seen, name) = (sighting(offering), &self.planner.config.servers[index].name);
        let mut review = Review::default();
        match self.compare(index, &seen) {
            Err(error) => {
                review.fault = Some(format!(
                    "the `{name}` server is held, because {}",
                    unreadable(&error)
                ))
            }
            Ok(Comparison { pins, held, .. }) => {
                let reason = |change: &Change| {
                    format!(
                        "it is held, being {} since its server was pinned; {FIX}",
                        change.kind()
                    )
                };
                review.held = held
                    .iter()
                    .map(|change| (change.item.clone(), reason(change)))
                    .collect();
                review.stamps = seen
                    .items
                    .iter()
                    .map(|(item, _)| (item.clone(), pins.stamp(item)))
                    .collect();
                let is_held = review.held.contains_key(INSTRUCTIONS);
                let instructions = if is_held {
                    pins.accepted(INSTRUCTIONS, seen.era)
                } else {
                    Some(&*seen.items[0].1)
                };
                review.instructions = instructions.unwrap_or_default().into();
            }
        }
        let hidden = seen
            .items
            .iter()
            .map(|(item, text)| (item, pins::hidden_in(item, text)));
        for (item, codes) in hidden
            .filter(|(_, codes)| !codes.is_empty())
            .take(MAX_NAMED)
        {
            let (item, listed) = (truncate(item, 200), codes.join(", "));
            let flag = format!(
                "the `{name}` server has hidden characters in its {item} ({listed}), which a model reads and you would not see"
            );
            self.log.note(
                "pin",
                &json!({"server": name, "event": "flagged", "items": [item], "characters": codes}),
            );
            say(format!("warning: {flag}"));
            review.flags.push(flag);
        }
        kept.insert((offering.clone(), Arc::new(review))).1.clone()
    }

    /// Why a server must not start, if its launcher has installed something else than it did at first.
    pub(super) async fn changed_package(
        &self,
        index: usize,
        installed: Option<&std::path::Path>,
    ) -> Option<Decision> {
        let folder = match installed {
            Some(folder) => folder.to_owned(),
            None => self.planner.found_package(index)?,
        };
        let contents = tokio::task::spawn_blocking(move || pins::contents(&folder))
            .await
            .map_err(io::Error::other)
            .flatten();
        let compared = contents.and_then(|text| {
            self.compare(
                index,
                &Sighting {
                    era: "any",
                    items: vec![(PACKAGE.into(), text)],
                },
            )
        });
        match compared {
            Err(error) => Some(Decision::deny(
                Check::Pins,
                unreadable(&error),
                "mend that file or folder",
            )),
            Ok(Comparison { held, .. }) => held.first().map(|_| {
                Decision::deny(
                    Check::Pins,
                    "it is held, because its package has changed since it was pinned",
                    FIX,
                )
            }),
        }
    }

    /// Looks again at all that is held or down, since the user has accepted something or logged in.
    pub fn look_again(&self) {
        for server in self
            .commons
            .gates()
            .iter()
            .flat_map(|gate| gate.own_servers())
        {
            *lock(&server.review) = None;
            server
                .upstream
                .terms
                .account
                .iter()
                .for_each(|account| account.look_again());
        }
        self.retry(None);
        self.commons.audience.changed();
    }
}
