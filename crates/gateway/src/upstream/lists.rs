//! A server's lists. Its tools are read at once and the others when they are first needed, each with all of its pages.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_audit::Recorder;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{ListKind, Reply, compat, lock, wire};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use super::connection::{Connection, Lost, Request};
use super::handshake::{Handshake, result_of};
use super::{START_WAIT, Status, Upstream};

/// How long a listing waits for a newer copy of a list.
const REFRESH_WAIT: Duration = Duration::from_secs(1);
/// How long a server that declares no tools is given to list some.
const UNDECLARED_WAIT: Duration = Duration::from_secs(5);
/// However often a server announces a change, it is asked no more often than this.
const ANNOUNCEMENT_GAP: Duration = Duration::from_millis(100);

pub struct Item {
    /// The server's own name, URI or URI template for it.
    pub name: String,
    pub definition: Object,
}

pub struct Listed {
    pub items: Vec<Item>,
    /// The first page's other members.
    pub rest: Object,
    pages: usize,
}

/// What a connected server has.
#[derive(Clone)]
pub struct ServerLists {
    pub greeting: Arc<Handshake>,
    /// The record of its start.
    pub launch: u64,
    /// `None` until the list has been asked for. A failure is the error for a client.
    lists: [Option<Arc<Result<Listed, Reply>>>; 4],
}

impl ServerLists {
    pub fn list(&self, list: ListKind) -> Option<&Result<Listed, Reply>> {
        self.lists[list as usize].as_deref()
    }

    pub fn items(&self, list: ListKind) -> &[Item] {
        self.list(list)
            .and_then(|listed| listed.as_ref().ok())
            .map_or(&[], |listed| &listed.items)
    }

    pub fn has_same_tools(&self, other: &Self) -> bool {
        let tools = |of: &Self| of.lists[ListKind::Tools as usize].as_ref().map(Arc::as_ptr);
        tools(self) == tools(other)
    }

    pub fn has(&self, list: ListKind) -> bool {
        list == ListKind::Tools || self.greeting.offers(list.family().key())
    }

    /// The instances of this program that it is or draws on.
    pub fn instances(&self) -> Vec<String> {
        let meta = self
            .list(ListKind::Tools)
            .and_then(|listed| listed.as_ref().ok()?.rest.object("_meta"));
        let behind = meta.and_then(|meta| {
            meta.get(compat::INSTANCES_KEY)?
                .decode::<Vec<String>>()
                .ok()
        });
        self.greeting
            .instance
            .iter()
            .cloned()
            .chain(behind.unwrap_or_default())
            .collect()
    }
}

#[derive(Clone, Copy, Default)]
struct Demand {
    is_wanted: bool,
    is_announced: bool,
    is_being_read: bool,
    /// Whether a client has had this copy, or has made a call since it was read.
    is_served: bool,
    readings: u64,
}

#[derive(Default)]
pub(super) struct ListCache(watch::Sender<Demand>);

impl ListCache {
    pub fn served(&self) {
        self.0
            .send_if_modified(|demand| !std::mem::replace(&mut demand.is_served, true));
    }

    pub fn announce(&self) {
        self.0.send_modify(|demand| demand.is_announced = true);
    }
}

impl Connection {
    /// The inner error is the server's refusal.
    async fn read_list(self: &Arc<Self>, list: ListKind) -> Result<Result<Listed, Reply>, Lost> {
        let (limits, what) = (&self.terms.limits, list.key());
        let (mut items, mut cursors, mut bytes, mut rest) = (Vec::new(), HashSet::new(), 0, None);
        let mut params = ObjectWriter::new();
        loop {
            let page = match self.request(Request::new(list.method(), params)).await? {
                refusal @ Reply::Error(_) => return Ok(Err(refusal)),
                reply => result_of(reply, list.method())?,
            };
            // They are counted before any takes memory.
            let listed =
                serde_json::from_str::<Vec<serde::de::IgnoredAny>>(page.json(what).unwrap_or("[]"));
            let count = items.len()
                + listed
                    .map_err(|_| format!("its `{what}` is not a list"))?
                    .len();
            bytes += page.raw().as_str().len();
            if count.max(cursors.len()) as u64 > limits.server_tools {
                return Err(format!(
                    "it lists more than {} {what} or pages ([limits] server_tools)",
                    limits.server_tools
                )
                .into());
            }
            items.extend(page.items(what).iter().flatten().filter_map(|definition| {
                let definition = Object::new(definition)?;
                Some(Item {
                    name: definition.string(list.item_key())?.into_owned(),
                    definition,
                })
            }));
            if bytes > limits.message_bytes() {
                return Err(limits.too_large(&format!("its list of {what}")).into());
            }
            let rest: &Object = rest
                .get_or_insert_with(|| page.without(&[what, "nextCursor", "resultType"]).into());
            match page.json("nextCursor") {
                None | Some("null" | "\"\"") => {
                    return Ok(Ok(Listed {
                        items,
                        rest: rest.clone(),
                        pages: cursors.len() + 1,
                    }));
                }
                Some(cursor) if !cursors.insert(cursor.to_owned()) => {
                    return Err(format!("its list of {what} repeats a page for ever").into());
                }
                Some(cursor) => params = ObjectWriter::new().with("cursor", cursor),
            }
        }
    }
}

fn same(old: &[Item], new: &[Item]) -> bool {
    old.len() == new.len()
        && old
            .iter()
            .zip(new)
            .all(|(old, new)| old.definition.raw().as_str() == new.definition.raw().as_str())
}

impl Upstream {
    async fn read(
        &self,
        connection: &Arc<Connection>,
        list: ListKind,
    ) -> Result<Result<Listed, Reply>, Lost> {
        timeout(self.terms.limits.timeout(), connection.read_list(list))
            .await
            .unwrap_or_else(|_| Err(self.silence()))
    }

    /// A server that says that it has tools must list them. One that does not say so may have some all the same.
    pub(super) async fn first_offering(
        &self,
        connection: &Arc<Connection>,
        greeting: Arc<Handshake>,
        recorder: &Recorder,
    ) -> Result<ServerLists, Lost> {
        connection.shelves[ListKind::Tools as usize]
            .0
            .send_modify(|demand| demand.is_announced = false);
        let tools = self.read(connection, ListKind::Tools);
        let none = |_| {
            Ok(Err(Reply::error(
                wire::METHOD_NOT_FOUND,
                "the server has no tools",
            )))
        };
        let tools = if greeting.offers("tools") {
            tools.await
        } else {
            timeout(UNDECLARED_WAIT, tools).await.unwrap_or_else(none)
        }?;
        match &tools {
            Ok(listed) => record(recorder, ListKind::Tools, listed),
            Err(refusal) if greeting.offers("tools") => {
                drop(result_of(refusal.clone(), ListKind::Tools.method())?)
            }
            Err(_) => {}
        }
        Ok(ServerLists {
            greeting,
            launch: recorder.seq(),
            lists: [Some(Arc::new(tools)), None, None, None],
        })
    }

    /// Reads a list again whenever it is wanted or said to have changed.
    pub(super) async fn keep_list(
        &self,
        connection: &Arc<Connection>,
        list: ListKind,
        recorder: &Recorder,
    ) -> Result<Infallible, Lost> {
        let shelf = &connection.shelves[list as usize].0;
        loop {
            let _ = shelf
                .subscribe()
                .wait_for(|demand| demand.is_wanted || demand.is_announced)
                .await;
            let Demand {
                is_wanted,
                is_announced,
                readings,
                ..
            } = *shelf.borrow();
            shelf.send_replace(Demand {
                is_being_read: true,
                readings,
                ..Demand::default()
            });
            let has_copy = self
                .offering()
                .is_some_and(|offering| offering.list(list).is_some());
            let mut is_news = is_announced;
            if is_wanted || has_copy {
                let read = self.read(connection, list).await;
                // A listing that still waits gets the change itself.
                is_news |= self.shelve(list, read, recorder)? && shelf.receiver_count() == 0;
            }
            if is_news {
                self.terms.audience.announce(list);
            }
            shelf.send_modify(|demand| {
                (demand.is_being_read, demand.readings) = (false, readings + 1)
            });
            if is_announced {
                tokio::time::sleep(ANNOUNCEMENT_GAP).await;
            }
        }
    }

    /// Keeps what was read, unless it is a failure and there is a good copy. Returns whether the items changed.
    fn shelve(
        &self,
        list: ListKind,
        read: Result<Result<Listed, Reply>, Lost>,
        recorder: &Recorder,
    ) -> Result<bool, Lost> {
        let Some(old) = self.offering() else {
            return Ok(false);
        };
        let is_first = old.list(list).is_none_or(Result::is_err);
        let read = read.unwrap_or_else(|Lost { why, .. }| {
            let message = format!(
                "the `{}` server's {} cannot be listed: {why}",
                self.terms.name,
                list.key()
            );
            self.noise.hear(message.as_bytes());
            Err(Reply::error(
                wire::INTERNAL_ERROR,
                self.noise.screened(&message),
            ))
        });
        let is_changed = read
            .as_ref()
            .is_ok_and(|listed| !same(old.items(list), &listed.items));
        match &read {
            Ok(listed) if is_first || is_changed => record(recorder, list, listed),
            Err(_) if !is_first => return Ok(false),
            _ => {}
        }
        let mut new = ServerLists::clone(&old);
        new.lists[list as usize] = Some(Arc::new(read));
        if is_first || is_changed || new.instances() != old.instances() {
            self.publish(new)?;
        }
        Ok(is_changed)
    }

    pub(super) fn publish(&self, offering: ServerLists) -> Result<(), Lost> {
        if offering.instances().contains(&self.terms.instance) {
            return Err(super::CIRCLE.into());
        }
        let offering = lock(&self.last_offering).insert(Arc::new(offering)).clone();
        self.set_status(Status::Connected(offering));
        Ok(())
    }

    /// Brings a list up to date for a client. Many servers that promise to announce changes do not, so each is asked.
    pub async fn refresh(&self, list: ListKind) {
        let Some((connection, offering)) = lock(&self.connection).clone().zip(self.offering())
        else {
            return;
        };
        if !offering.has(list) {
            return;
        }
        let (shelf, mut enough) = (&connection.shelves[list as usize].0, 0);
        shelf.send_modify(|demand| {
            demand.is_wanted |= offering.list(list).is_none() || demand.is_served;
            let is_due = demand.is_wanted || demand.is_announced;
            enough = demand.readings + u64::from(demand.is_being_read) + u64::from(is_due);
        });
        let mut demand = shelf.subscribe();
        let read = async {
            tokio::select! { _ = demand.wait_for(|demand| demand.readings >= enough) => {}, _ = connection.closed() => {} }
        };
        let _ = timeout(
            if offering.list(list).is_some() {
                REFRESH_WAIT
            } else {
                START_WAIT
            },
            read,
        )
        .await;
        connection.shelves[list as usize].served();
    }
}

fn record(recorder: &Recorder, list: ListKind, listed: &Listed) {
    recorder.note(
        "listing",
        &json!({"list": list.key(), "count": listed.items.len(), "pages": listed.pages}),
    );
}
