//! Credentials. A request that has a good one gets a pass, which ends when that is revoked.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use hyper::header::{AUTHORIZATION, HOST, HeaderValue, ORIGIN, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Request, StatusCode};
use ravenclaws_config::http::HttpConfig;
use ravenclaws_net::site;
use ravenclaws_policy::LaunchKind;
use ravenclaws_protocol::{Principal, lock};
use ravenclaws_store::StoreVersion;
use serde_json::json;
use tokio::sync::watch;
use url::Url;

use super::reply::{Response, refusal};
use crate::access;
use crate::access::{Grants, Kind, Provider, Revocations};
use crate::egress::HttpClient;
use crate::front::Front;
use crate::instance::Instance;

pub(super) const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";

#[derive(Clone)]
pub(super) struct Pass {
    pub principal: Arc<Principal>,
    revoked: Option<watch::Receiver<bool>>,
    until: Option<SystemTime>,
}

impl Pass {
    pub fn local() -> Self {
        Self {
            principal: Principal::local().clone(),
            revoked: None,
            until: None,
        }
    }

    pub fn is_revoked(&self) -> bool {
        self.revoked
            .as_ref()
            .is_some_and(|revoked| *revoked.borrow())
    }

    /// What began before its token expired may go on for the `grace`.
    pub async fn ended(mut self, grace: Duration) {
        let left = self.until.map(|until| {
            until
                .duration_since(SystemTime::now())
                .unwrap_or_default()
                .saturating_add(grace)
        });
        tokio::select! {
            Some(()) = async { self.revoked.as_mut()?.wait_for(|revoked| *revoked).await.ok().map(drop) } => {}
            Some(()) = async { tokio::time::sleep(left?).await; Some(()) } => {}
            else => std::future::pending().await,
        }
    }
}

/// Whose a grant is, and what ends their streams when it is revoked.
type Admitted = (Arc<Principal>, watch::Sender<bool>);

pub(super) struct Entrance {
    pub settings: HttpConfig,
    pub origin: String,
    /// Our `/mcp`, as OAuth names it.
    pub resource: String,
    provider: Option<Arc<Provider>>,
    /// The grants that have been used here. Only the owner makes them, which bounds this.
    seen: Mutex<HashMap<String, Admitted>>,
    /// The identity provider's users who have been here, by their keys. Only the provider makes them, which bounds this.
    users: Mutex<HashMap<String, Admitted>>,
    /// A shared store's news when its grants were last listed.
    heard: Mutex<StoreVersion>,
}

fn unavailable(why: impl std::fmt::Display) -> Box<Response> {
    let mut response = refusal(
        StatusCode::SERVICE_UNAVAILABLE,
        &format!("credentials cannot be checked now: {why}"),
    );
    response
        .headers_mut()
        .insert("retry-after", HeaderValue::from_static("1"));
    response.into()
}

/// Our own requests for the front, to the origins that the user has `named` or to public hosts.
pub(super) async fn errands(instance: &Instance, named: &[Url]) -> Result<HttpClient, String> {
    let gate = instance.gate();
    let ticket = gate
        .launcher
        .endpoint(
            LaunchKind::Credentials,
            named,
            json!({"errand": "credentials"}),
        )
        .await
        .map_err(|error| error.to_string())?;
    let errands = HttpClient::new(&ticket, *ticket.action(), &gate.planner.policy.hosts);
    ticket.exited("handed over");
    Ok(errands)
}

impl Entrance {
    pub fn new(settings: HttpConfig, origin: String) -> Self {
        let resource = format!("{origin}/mcp");
        Self {
            provider: settings
                .jwt
                .as_ref()
                .map(|jwt| Provider::new(jwt, &resource)),
            settings,
            origin,
            resource,
            seen: Mutex::default(),
            users: Mutex::default(),
            heard: Mutex::default(),
        }
    }

    /// A proxy may give any `Host`. A page of another origin has no credentials of ours, and is refused all the same.
    pub fn check_origin<B>(&self, request: &Request<B>) -> Result<(), &'static str> {
        let header = |name| {
            request
                .headers()
                .get(name)
                .map(|value: &HeaderValue| value.to_str().unwrap_or_default())
        };
        let authority = self.origin.split_once("://").unwrap_or_default().1;
        let is_ours = |host: &str| {
            host.strip_suffix(":443")
                .unwrap_or(host)
                .eq_ignore_ascii_case(authority)
        };
        if !self.settings.is_behind_proxy && !header(HOST).is_some_and(is_ours) {
            return site::check_local(request)
                .map_err(|_| "the `Host` is not that of [http] public_url");
        }
        header(ORIGIN)
            .is_none_or(|origin| origin.eq_ignore_ascii_case(&self.origin))
            .then_some(())
            .ok_or("the `Origin` is not this address")
    }

    fn challenge(&self, status: StatusCode, error: Option<&str>, why: &str) -> Box<Response> {
        let mut header = format!(
            "Bearer resource_metadata=\"{}{RESOURCE_METADATA}/mcp\"",
            self.origin
        );
        header
            .extend(error.map(|error| format!(", error=\"{error}\", error_description=\"{why}\"")));
        let scopes = self
            .settings
            .jwt
            .as_ref()
            .map(|jwt| jwt.scopes.join(" "))
            .filter(|scopes| !scopes.is_empty());
        header.extend(scopes.map(|scopes| format!(", scope=\"{scopes}\"")));
        let mut response = refusal(status, why);
        response.headers_mut().extend(
            header
                .parse()
                .ok()
                .map(|value: HeaderValue| (WWW_AUTHENTICATE, value)),
        );
        response.into()
    }

    pub fn revoked(&self) -> Box<Response> {
        self.challenge(
            StatusCode::UNAUTHORIZED,
            Some("invalid_token"),
            "the token was revoked, or has expired",
        )
    }

    pub async fn admit(
        &self,
        instance: &Instance,
        headers: &HeaderMap,
    ) -> Result<Pass, Box<Response>> {
        let invalid = |why| self.challenge(StatusCode::UNAUTHORIZED, Some("invalid_token"), why);
        let given = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let token = token.ok_or_else(|| {
            self.challenge(StatusCode::UNAUTHORIZED, None, "this needs a bearer token")
        })?;
        let Some(provider) = self.provider.as_ref().filter(|_| !access::is_ours(token)) else {
            // The cause names the store's address, which is not a stranger's business.
            let opened = Grants(&instance.shared.store)
                .open(token, Kind::Access, &self.resource)
                .await;
            let token = opened
                .map_err(|_| unavailable("the state store cannot be read"))?
                .map_err(invalid)?;
            let mut seen = lock(&self.seen);
            let (principal, revoked) = seen
                .entry(token.grant.id)
                .or_insert_with(|| (token.grant.principal.into(), watch::Sender::new(false)));
            return Ok(Pass {
                principal: principal.clone(),
                revoked: Some(revoked.subscribe()),
                until: token.until,
            });
        };
        let named = || {
            provider
                .settings
                .jwks_url
                .clone()
                .into_iter()
                .chain(provider.settings.issuer.parse().ok())
                .collect::<Vec<_>>()
        };
        let verified =
            Box::pin(provider.verify(token, async || errands(instance, &named()).await)).await;
        let claimed = verified
            .ok_or_else(|| unavailable("the identity provider's keys cannot be fetched"))?
            .map_err(invalid)?;
        if !claimed.has_scopes {
            return Err(self.challenge(
                StatusCode::FORBIDDEN,
                Some("insufficient_scope"),
                "the token lacks a scope",
            ));
        }
        let revocation = Revocations(&instance.shared.store)
            .find(&claimed.principal.name)
            .await;
        let revocation = revocation.map_err(|_| unavailable("the state store cannot be read"))?;
        if revocation
            .as_ref()
            .is_some_and(|revocation| revocation.refuses(claimed.issued))
        {
            return Err(invalid(
                "the owner of this server has revoked the token's principal",
            ));
        }
        let tenure = revocation.map(|revocation| revocation.tenure);
        let principal = Arc::new(Principal {
            tenure,
            ..claimed.principal
        });
        let is_new_here = !lock(&self.users).contains_key(&principal.key());
        if is_new_here {
            let noted = Revocations(&instance.shared.store)
                .note_seen(&principal.name)
                .await;
            noted.map_err(|_| unavailable("the state store cannot be written"))?;
        }
        let mut users = lock(&self.users);
        let (_, revoked) = users
            .entry(principal.key())
            .or_insert_with(|| (principal.clone(), watch::Sender::new(false)));
        Ok(Pass {
            principal,
            revoked: Some(revoked.subscribe()),
            until: Some(claimed.until),
        })
    }

    /// Ends the passes of the grants that are gone and of the users who are revoked, and what runs for them.
    pub async fn heed_revocations(
        &self,
        Front {
            instance, parked, ..
        }: &Front,
    ) {
        let store = &instance.shared.store;
        if lock(&self.seen).is_empty() && lock(&self.users).is_empty() {
            return;
        }
        let Ok(version) = store.version().await else {
            return;
        };
        // A listing reads every key in a shared store.
        if store.is_shared() && version == *lock(&self.heard) {
            return;
        }

        // Only those who came in before the listings are judged by them, since a later grant or
        // tenure is rightly missing there.
        let known_grants: HashSet<String> = lock(&self.seen).keys().cloned().collect();
        let known_users: HashSet<String> = lock(&self.users).keys().cloned().collect();
        let Ok(standing) = Grants(store).ids().await else {
            return;
        };
        let mut ended: Vec<_> = lock(&self.seen)
            .extract_if(|id, _| known_grants.contains(id) && standing.binary_search(id).is_err())
            .collect();
        if let Ok(revocations) = Revocations(store).all().await {
            *lock(&self.heard) = version;
            let tenures: HashMap<_, _> = revocations
                .iter()
                .map(|it| (&it.principal, &it.tenure))
                .collect();
            ended.extend(lock(&self.users).extract_if(|key, (user, _)| {
                known_users.contains(key)
                    && tenures
                        .get(&user.name)
                        .is_some_and(|tenure| user.tenure.as_ref() != Some(tenure))
            }));
        }
        for (_, (principal, revoked)) in ended {
            revoked.send_replace(true);
            instance.shared.dismiss(&principal);
            parked.dismiss(&principal);
        }
    }
}
