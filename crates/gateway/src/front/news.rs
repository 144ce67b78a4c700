//! Listings, and the news that a list or a resource has changed. News that waits for a slow client is merged, never lost.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ravenclaws_protocol::compat::{Era, SUBSCRIPTION_KEY};
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, ListKind, Method, Peer, Raw, Reply, lock, wire};
use serde_json::Value;

use super::calls::Request;
use super::link::{Older, Outlet};
use super::session::Session;
use crate::transport::Outbox;
use crate::upstream::{Attribution, Seat, poll_interval};

/// Changes that come together make one notification.
const SETTLE: Duration = Duration::from_millis(20);
/// Servers that start within this time of a handshake are no news to a client that has not listed yet.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// Resources, or tasks, in one `subscriptions/listen`.
const MAX_FOLLOWED: usize = 1024;

/// What a client knows of each list: how many announcements it has had, and the catalog's stamp.
pub(super) type Told = Mutex<[(u64, Option<u64>); 3]>;

impl Session {
    pub(super) async fn list(self: &Arc<Self>, list: ListKind, request: &Request) -> Reply {
        let meta = request.meta.as_ref().map(Object::raw);
        let reply = crate::pipeline::list(&self.gate(), list, request.era, meta.as_ref()).await;
        if request.era == Era::Handshake {
            lock(&self.told)[list.family() as usize].1 =
                Some(self.gate().servers.catalog().await.stamp(list));
        }
        reply
    }

    /// From now on a client of the older era can be told and asked things outside any request.
    pub(super) fn move_in(self: &Arc<Self>) {
        let Some(seat) = self
            .seat
            .as_ref()
            .filter(|_| !self.has_moved_in.swap(true, Ordering::Relaxed))
        else {
            return;
        };
        let way = Older {
            link: self.link.clone(),
            outlet: Outlet {
                outbox: self.link.outbox.clone(),
                progress_token: None,
            },
        };
        let (peer, caller) = (
            self.peer_with(self.client, Era::Handshake, None, Box::new(way)),
            lock(&self.handshake).caller.clone(),
        );
        seat.move_in(Attribution {
            caller,
            peer: Some(peer),
            seq: None,
        });
        for list in ListKind::ANNOUNCED {
            lock(&self.told)[list as usize].0 =
                self.front.instance.shared.clients.announcements(list);
        }
        let session = self.clone();
        tokio::spawn(async move {
            let Self {
                seat: Some(seat),
                link,
                told,
                ..
            } = &*session
            else {
                return;
            };
            let first_look = async {
                tokio::time::sleep(FIRST_LOOK).await;
                let catalog = session.gate().servers.catalog().await;
                ListKind::ANNOUNCED.iter().for_each(|list| {
                    _ = lock(told)[*list as usize]
                        .1
                        .get_or_insert(catalog.stamp(*list))
                });
                std::future::pending().await
            };
            tokio::select! { () = session.follow(seat, &link.outbox, told, &ListKind::ANNOUNCED, None) => {}, () = first_look => {} }
        });
    }

    /// Sends the news until the session ends. `tag` is the id of a 2026 subscription.
    async fn follow(
        &self,
        seat: &Seat,
        outbox: &Outbox,
        told: &Told,
        lists: &[ListKind],
        tag: Option<&Raw>,
    ) {
        let audience = &self.front.instance.shared.clients;
        let send = async |method: String, params: Object| {
            let params = tag.map_or(params.raw(), |id| {
                params.set_in("_meta", SUBSCRIPTION_KEY, id.as_str()).into()
            });
            outbox
                .send(&wire::notification(&method, params.as_str()))
                .await;
        };
        let of_lists = async {
            let mut changes = audience.changes.subscribe();
            loop {
                for list in lists {
                    let (announcements, stamp) = lock(told)[*list as usize];
                    // Looking must not bring back the servers of a principal who has gone.
                    let gate =
                        stamp.and_then(|_| self.front.instance.shared.gates.get(&self.principal));
                    let stamp_now = match gate {
                        Some(gate) => Some(gate.servers.catalog().await.stamp(*list)),
                        None => None,
                    };
                    let now = (audience.announcements(*list), stamp_now);
                    if now != (announcements, stamp) {
                        lock(told)[*list as usize] = now;
                        send(list.notification(), Object::empty()).await;
                    }
                }
                let _ = changes.changed().await;
                tokio::time::sleep(SETTLE).await;
            }
        };
        let of_resources = async {
            loop {
                let params = seat.next_update().await;
                send(
                    "notifications/resources/updated".into(),
                    Object::or_empty(Some(&params)),
                )
                .await;
            }
        };
        let mut is_closing = self.is_closing.subscribe();
        tokio::select! { () = of_lists => {}, () = of_resources => {}, _ = is_closing.wait_for(|is_closing| *is_closing) => {} }
    }

    /// Each resource is subscribed to by a call of its own, and the acknowledgement names those that succeeded.
    pub(super) async fn listen(&self, request: &Request, peer: &Arc<Peer>) -> Reply {
        let (filter, audience) = (
            request.params.object_or_empty("notifications"),
            &self.front.instance.shared.clients,
        );
        let (seat, mut agreed) = (audience.seat(peer.client), ObjectWriter::new());
        let lists: Vec<ListKind> = ListKind::ANNOUNCED
            .into_iter()
            .filter(|list| filter.is_true(&list.filter_key()))
            .collect();
        agreed = lists.iter().fold(agreed, |agreed, list| {
            agreed.with(&list.filter_key(), "true")
        });
        let mut tasks = Vec::new();
        for (key, method) in [
            ("resourceSubscriptions", Method::Subscribe),
            ("taskIds", Method::GetTask),
        ] {
            let Some(targets) = filter.get(key) else {
                continue;
            };
            let Some(targets) = targets
                .decode::<Vec<String>>()
                .ok()
                .filter(|all| all.len() <= MAX_FOLLOWED)
            else {
                return Reply::error(
                    wire::INVALID_PARAMS,
                    format!("`{key}` must be a list of at most {MAX_FOLLOWED} strings"),
                );
            };
            let calls: Vec<Call> = targets
                .iter()
                .map(|target| self.call_about(method, target, request, peer))
                .collect();
            let gate = self.gate();
            let replies =
                join_all(calls.iter().map(|call| gate.call(call)).collect::<Vec<_>>()).await;
            if let Some(refusal) = replies
                .iter()
                .find(|reply| wire::error_code(reply) == Some(wire::MISSING_CAPABILITY))
            {
                return refusal.clone();
            }
            let granted: Vec<_> = calls
                .into_iter()
                .zip(replies)
                .filter(|(_, reply)| reply.succeeded())
                .collect();
            agreed = agreed.with(
                key,
                &Value::from_iter(granted.iter().map(|(call, _)| call.target.as_str())).to_string(),
            );
            tasks.extend(granted.into_iter().filter(|_| method == Method::GetTask));
        }
        let catalog = self.gate().servers.catalog().await;
        let stamp = |list| catalog.stamp(list);
        let told = Mutex::new(
            ListKind::ANNOUNCED.map(|list| (audience.announcements(list), Some(stamp(list)))),
        );
        let tagged =
            |params: &Object| params.set_in("_meta", SUBSCRIPTION_KEY, request.id.as_str());
        let acknowledgement = tagged(&Object::empty())
            .with("notifications", &agreed.finish())
            .finish();
        request
            .outbox
            .send(&wire::notification(
                "notifications/subscriptions/acknowledged",
                &acknowledgement,
            ))
            .await;
        let watched: Vec<_> = tasks
            .into_iter()
            .map(|(call, first)| self.watch_task(call, first, request))
            .collect();
        tokio::select! {
            () = self.follow(&seat, &request.outbox, &told, &lists, Some(&request.id)) => {}
            () = join_all(watched).then(|_| std::future::pending()) => {}
        }
        Reply::success(tagged(&Object::empty()).into())
    }

    /// A task's news can hold questions, so we poll for it, and each answer passes the gate.
    async fn watch_task(&self, poll: Call, mut reply: Reply, request: &Request) {
        let mut last = String::new();
        while let Reply::Result { body, .. } = &reply {
            let task = Object::from(Object::or_empty(Some(body)).without(&["resultType"]));
            let news = task
                .set_in("_meta", SUBSCRIPTION_KEY, request.id.as_str())
                .finish();
            if news != last {
                request
                    .outbox
                    .send(&wire::notification("notifications/tasks", &news))
                    .await;
                last = news;
            }
            if !matches!(
                task.string("status").as_deref(),
                Some("working" | "input_required")
            ) {
                return;
            }
            tokio::time::sleep(poll_interval(&task)).await;
            reply = self.gate().call(&poll).await;
        }
    }
}
