//! Keeps a server told of what its clients want to hear: list changes, updates of resources, and a log level.
//! A server that starts again, or whose session is made anew, is told it all again.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, ListKind, LogLevel, Method, Reply, lock, wire};
use serde_json::json;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::connection::{Connection, Lost, Request};

/// Before a stream of notifications that has ended is opened again.
pub(super) const REOPEN_AFTER: Duration = Duration::from_secs(1);
/// How long anything waits for a server to take note of a wish.
const WISH_WAIT: Duration = Duration::from_secs(5);

/// What the server has been asked for.
#[derive(Default)]
pub(super) struct Granted {
    /// By URI. In 2026 each has a stream, which ends when it is dropped.
    subscriptions: Mutex<HashMap<String, JoinSet<()>>>,
    /// The level that was set, and the lowest that any one call has wanted.
    levels: Mutex<(Option<LogLevel>, Option<LogLevel>)>,
    /// Told when the server has forgotten all this.
    pub forgotten: Notify,
}

type Agreed = oneshot::Sender<Result<Reply, Lost>>;

impl Connection {
    /// Keeps a `subscriptions/listen` open until it is refused. `agreed` hears how the first one began.
    async fn listen(self: &Arc<Self>, filter: String, mut agreed: Option<Agreed>) {
        while self.why_closed().is_none() {
            let (acknowledged, acknowledgement) = oneshot::channel::<Object>();
            let params = ObjectWriter::new().with("notifications", &filter);
            let request = Request {
                acknowledged: Some(acknowledged),
                ..Request::new("subscriptions/listen", params)
            };
            let mut stream = std::pin::pin!(self.request(request));
            let outcome = tokio::select! {
                biased;
                Ok(subset) = acknowledgement => {
                    agreed.take().map(|agreed| agreed.send(Ok(Reply::success(subset.raw()))));
                    stream.await
                }
                outcome = &mut stream => outcome,
            };
            if agreed.is_some() || matches!(outcome, Ok(Reply::Error(_))) {
                return agreed
                    .into_iter()
                    .zip([outcome])
                    .for_each(|(agreed, outcome)| drop(agreed.send(outcome)));
            }
            tokio::time::sleep(REOPEN_AFTER).await;
            // What changed in the gap was not heard of.
            ListKind::ALL
                .iter()
                .filter(|list| filter.contains(&list.filter_key()))
                .for_each(|list| self.shelves[*list as usize].announce());
        }
    }

    /// For a 2026 server. `opened` is told once changes will be heard.
    pub(super) async fn listen_for_changes(self: &Arc<Self>, opened: Agreed) {
        let announces = |list: &ListKind| {
            self.greeting().is_some_and(|greeting| {
                greeting
                    .capabilities
                    .object_or_empty(list.key())
                    .is_true("listChanged")
            })
        };
        let wanted = ListKind::ANNOUNCED.into_iter().filter(announces);
        let filter = wanted.fold(ObjectWriter::new(), |filter, list| {
            filter.with(&list.filter_key(), "true")
        });
        if !filter.is_empty() {
            self.listen(filter.finish(), Some(opened)).await;
        }
    }

    pub async fn subscribe(
        self: &Arc<Self>,
        uri: &str,
        during: Option<(&Call, u64)>,
    ) -> Result<Reply, Lost> {
        let is_known = lock(&self.granted.subscriptions).contains_key(uri);
        let outcome = if self.era() == Era::Handshake {
            lock(&self.granted.subscriptions)
                .entry(uri.into())
                .or_default();
            self.request(Request {
                during,
                ..Request::about(Method::Subscribe, uri, ObjectWriter::new())
            })
            .await
        } else if is_known {
            Ok(Reply::result(json!({})))
        } else {
            let ((agreed, agreement), connection) = (oneshot::channel(), self.clone());
            let filter = json!({"resourceSubscriptions": [uri]}).to_string();
            let stream = async move { connection.listen(filter, Some(agreed)).await };
            lock(&self.granted.subscriptions)
                .entry(uri.into())
                .or_default()
                .spawn(stream);
            agreement
                .await
                .unwrap_or_else(|_| Err("the subscription ended".into()))
                .map(|reply| {
                    match Object::or_empty(Some(reply.body()))
                        .items("resourceSubscriptions")
                        .unwrap_or_default()[..]
                    {
                        _ if !reply.succeeded() => reply,
                        [] => Reply::error(
                            wire::INVALID_PARAMS,
                            "the server sends no updates for this resource",
                        ),
                        _ => Reply::result(json!({})),
                    }
                })
        };
        if !is_known && !outcome.as_ref().is_ok_and(Reply::succeeded) {
            lock(&self.granted.subscriptions).remove(uri);
        }
        outcome
    }

    /// Ends the server's subscription, unless a client still has it.
    pub async fn unsubscribe(
        self: &Arc<Self>,
        uri: &str,
        during: Option<(&Call, u64)>,
    ) -> Result<Reply, Lost> {
        if !self.terms.audience.subscriptions(&self.terms).contains(uri) {
            lock(&self.granted.subscriptions).remove(uri);
            if self.era() == Era::Handshake {
                return self
                    .request(Request {
                        during,
                        ..Request::about(Method::Unsubscribe, uri, ObjectWriter::new())
                    })
                    .await;
            }
        }
        Ok(Reply::result(json!({})))
    }

    /// An older server has one level for all. It gets the lowest, and each client's own is applied on the way back.
    pub(super) async fn lower_level(self: &Arc<Self>, level: LogLevel) {
        if self
            .terms
            .audience
            .least_level()
            .is_none_or(|least| level < least)
        {
            let lowest = &mut lock(&self.granted.levels).1;
            *lowest = Some(lowest.map_or(level, |lowest| lowest.min(level)));
        }
        self.set_level().await;
    }

    async fn set_level(self: &Arc<Self>) {
        let (set, lowest) = *lock(&self.granted.levels);
        let wanted = lowest
            .into_iter()
            .chain(self.terms.audience.least_level())
            .min();
        let logs = self.era() == Era::Handshake
            && self
                .greeting()
                .is_some_and(|greeting| greeting.offers("logging"));
        if logs && wanted.is_some() && wanted != set {
            lock(&self.granted.levels).0 = wanted;
            let request = Request::new(
                "logging/setLevel",
                ObjectWriter::new().with("level", &json!(wanted).to_string()),
            );
            let _ = timeout(WISH_WAIT, self.send(Era::Handshake, request)).await;
        }
    }

    pub(super) async fn follow_wishes(self: &Arc<Self>) -> Infallible {
        const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
        let audience = &self.terms.audience;
        let (mut wishes, mut roots) = (audience.wishes.subscribe(), audience.roots.subscribe());
        loop {
            self.set_level().await;
            let wanted = audience.subscriptions(&self.terms);
            let held: Vec<String> = lock(&self.granted.subscriptions).keys().cloned().collect();
            for uri in wanted.iter().filter(|uri| !held.contains(uri)) {
                let _ = timeout(WISH_WAIT, self.subscribe(uri, None)).await;
            }
            for uri in held.iter().filter(|uri| !wanted.contains(*uri)) {
                let _ = timeout(WISH_WAIT, self.unsubscribe(uri, None)).await;
            }
            tokio::select! {
                _ = wishes.changed() => {}
                _ = roots.changed(), if self.era() == Era::Handshake && self.offers_roots() => {
                    self.tell(Some(ROOTS_CHANGED), &wire::notification(ROOTS_CHANGED, "{}")).await;
                }
                () = self.granted.forgotten.notified() => {
                    lock(&self.granted.subscriptions).clear();
                    lock(&self.granted.levels).0 = None;
                    self.shelves.iter().for_each(|shelf| shelf.announce());
                }
            }
        }
    }
}
