//! One login: discovery, registration, the person's visit to their browser, and the code that comes back.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper::StatusCode;
use ravenclaws_audit::Ticket;
use ravenclaws_config::http::parse_secure_url;
use ravenclaws_net as net;
use ravenclaws_net::site;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{pkce_challenge, random};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::{Url, form_urlencoded};

use super::tokens::{Client, FORMAT, Login, complaint};
use super::{Account, Challenge};
use crate::egress::HttpClient;

const PERSON_WAIT: Duration = Duration::from_secs(600);

type Query = HashMap<String, String>;

/// A login that waits for its person.
pub struct Pending {
    /// Where they must go.
    pub url: Url,
    account: Arc<Account>,
    ticket: Ticket<Arc<Account>>,
    login: Login,
    listener: (TcpListener, UnixDatagram),
    redirect_uri: String,
    state: String,
    verifier: String,
    needs_issuer: bool,
}

fn has(list: &Value, item: &str) -> bool {
    list.as_array()
        .is_some_and(|all| all.iter().any(|it| it == item))
}

fn texts(list: &Value) -> BTreeSet<String> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(|item| item.as_str().map(String::from))
        .collect()
}

/// A token for `resource` may go to `server`.
fn covers(resource: &str, server: &Url) -> bool {
    let with_slash = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|it| {
        it.origin() == server.origin() && with_slash(server).starts_with(&with_slash(&it))
    })
}

impl Account {
    /// Its protected resource metadata. An older server has none, and is its own authorization server.
    async fn resource(&self, errands: &HttpClient, challenge: &Challenge) -> Result<Value, String> {
        let (server, origin) = (&self.remote.url, self.remote.origin());
        let mut usual = [server.path().trim_end_matches('/'), ""]
            .map(|path| format!("{origin}/.well-known/oauth-protected-resource{path}"))
            .to_vec();
        usual.dedup();
        let found = errands
            .first(
                &challenge
                    .resource_metadata
                    .clone()
                    .map_or(usual, |named| vec![named]),
            )
            .await?;
        let own = || json!({"resource": format!("{origin}{}", server.path()), "authorization_servers": [origin]});
        let resource = found.unwrap_or_else(own);
        match resource["resource"]
            .as_str()
            .is_some_and(|named| covers(named, server))
        {
            true => Ok(resource),
            false => Err(format!(
                "its metadata is for another resource: {}",
                truncate(&resource["resource"].to_string(), 200)
            )),
        }
    }

    async fn client(
        &self,
        errands: &HttpClient,
        metadata: &Value,
        redirect_uri: &str,
        earlier: Option<&Login>,
    ) -> Result<Client, String> {
        let (oauth, methods) = (
            &self.remote.oauth,
            &metadata["token_endpoint_auth_methods_supported"],
        );
        let posts_secret =
            has(methods, "client_secret_post") && !has(methods, "client_secret_basic");
        if let Some(id) = &oauth.client_id {
            let moved = earlier.filter(|it| {
                it.client.id == *id && metadata["issuer"] != *it.issuer && oauth.issuer.is_none()
            });
            return match moved {
                Some(Login { issuer, .. }) => Err(format!(
                    "its client_id is for {issuer}, and it now names {}; if that is right, set its oauth `issuer`",
                    metadata["issuer"]
                )),
                None => Ok(Client {
                    id: id.clone(),
                    secret: oauth.client_secret.clone(),
                    posts_secret,
                }),
            };
        }
        if let Some(url) = oauth
            .client_metadata_url
            .as_ref()
            .filter(|_| metadata["client_id_metadata_document_supported"] == true)
        {
            return Ok(Client {
                id: url.clone(),
                secret: None,
                posts_secret,
            });
        }
        let by_hand = format!(
            "register an app with the redirect URI {redirect_uri}, and set the server's oauth `client_id` and `callback_port`"
        );
        let endpoint = metadata["registration_endpoint"]
            .as_str()
            .ok_or_else(|| format!("it registers no clients; {by_hand}"))?;
        let method = ["none", "client_secret_basic", "client_secret_post"]
            .into_iter()
            .find(|it| has(methods, it))
            .unwrap_or("none");
        let about = json!({
            "client_name": "RavenClaws", "application_type": "native", "redirect_uris": [redirect_uri], "response_types": ["code"],
            "grant_types": ["authorization_code", "refresh_token"], "token_endpoint_auth_method": method,
        });
        let request = |client: &reqwest::Client, url| {
            client
                .post(url)
                .header("content-type", "application/json")
                .body(about.to_string())
        };
        let (status, reply) = errands.send(endpoint, request).await?;
        let id = reply["client_id"].as_str().ok_or_else(|| {
            format!(
                "it refused to register us: {}; {by_hand}",
                complaint(status, &reply)
            )
        })?;
        let method = reply["token_endpoint_auth_method"].as_str();
        let secret = reply["client_secret"]
            .as_str()
            .filter(|_| method != Some("none"))
            .map(String::from);
        Ok(Client {
            id: id.into(),
            secret,
            posts_secret: method.map_or(posts_secret, |it| it == "client_secret_post"),
        })
    }

    pub async fn begin(ticket: Ticket<Arc<Self>>) -> Result<Pending, String> {
        ticket.action().clone().authorize(ticket).await
    }

    async fn authorize(self: &Arc<Self>, ticket: Ticket<Arc<Self>>) -> Result<Pending, String> {
        let (errands, oauth, system) = (
            self.errands(&ticket),
            &self.remote.oauth,
            |error: std::io::Error| error.to_string(),
        );
        parse_secure_url(self.remote.url.as_str())
            .map_err(|why| format!("no token is sent to its `url`: {why}"))?;
        let challenge = self
            .store
            .get::<Challenge>(&self.challenge_entry())
            .await
            .map_err(system)?
            .unwrap_or_default();
        let (resource, earlier) = (
            self.resource(&errands, &challenge).await?,
            self.load().await.ok().flatten(),
        );
        let mut named = resource["authorization_servers"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let issuer = named.find(|named| {
            oauth
                .issuer
                .as_ref()
                .is_none_or(|it| it.trim_end_matches('/') == named.trim_end_matches('/'))
        });
        let metadata = errands
            .metadata_of(
                issuer.ok_or("it names no authorization server, or not its oauth `issuer`")?,
            )
            .await?;
        if !has(&metadata["code_challenge_methods_supported"], "S256") {
            return Err(
                "its authorization server does not say that it has PKCE, without which a code could be stolen".into()
            );
        }
        let endpoint = |name: &str| {
            parse_secure_url(metadata[name].as_str().unwrap_or_default())
                .map_err(|why| format!("its {name} is refused: {why}"))
        };
        let (mut url, token_endpoint) = (
            endpoint("authorization_endpoint")?,
            endpoint("token_endpoint")?.into(),
        );
        let address = ([127, 0, 0, 1], oauth.callback_port.unwrap_or(0)).into();
        let listener = net::listen_protected(address)
            .await
            .map_err(|error| format!("cannot listen on {address}: {error}"))?;
        let redirect_uri = format!(
            "http://{}/callback",
            listener.0.local_addr().map_err(system)?
        );
        let client = self
            .client(&errands, &metadata, &redirect_uri, earlier.as_ref())
            .await?;
        let mut scopes: BTreeSet<String> = challenge
            .scopes
            .into_iter()
            .chain(oauth.scopes.clone())
            .collect();
        scopes.extend(
            earlier
                .filter(|it| metadata["issuer"] == *it.issuer)
                .into_iter()
                .flat_map(|it| it.scopes),
        );
        if scopes.is_empty() {
            scopes = texts(&resource["scopes_supported"]);
        }
        scopes.extend(
            (!scopes.is_empty() && has(&metadata["scopes_supported"], "offline_access"))
                .then(|| "offline_access".into()),
        );
        let text = |value: &Value| value.as_str().map(String::from);
        let login = Login {
            format: FORMAT,
            issuer: text(&metadata["issuer"]).unwrap_or_default(),
            token_endpoint,
            revocation_endpoint: text(&metadata["revocation_endpoint"]),
            resource: text(&resource["resource"]).unwrap_or_default(),
            client,
            scopes,
            access_token: String::new(),
            refresh_token: None,
            stale_at: None,
        };
        let (state, verifier) = (
            hex::encode(random::<16>().map_err(system)?),
            hex::encode(random::<32>().map_err(system)?),
        );
        let (scope, challenge) = (
            Vec::from_iter(login.scopes.clone()).join(" "),
            pkce_challenge(&verifier),
        );
        let fields = [
            ("response_type", "code"),
            ("client_id", &login.client.id),
            ("redirect_uri", &redirect_uri),
            ("state", &state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("resource", &login.resource),
            ("scope", &scope),
        ];
        url.query_pairs_mut()
            .extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty()));
        let needs_issuer = metadata["authorization_response_iss_parameter_supported"] == true;
        Ok(Pending {
            url,
            account: self.clone(),
            ticket,
            login,
            listener,
            redirect_uri,
            state,
            verifier,
            needs_issuer,
        })
    }
}

impl Pending {
    /// Waits for the browser, or for the address that it was sent to, `pasted` by a person on another machine.
    pub async fn finish(self, pasted: impl Future<Output = String>) -> Result<(), String> {
        let Self {
            account,
            ticket,
            login,
            listener: (listener, _mark),
            redirect_uri,
            state,
            verifier,
            needs_issuer,
            ..
        } = self;
        let read = move |query: &str| {
            let query: Query = form_urlencoded::parse(query.trim().as_bytes())
                .into_owned()
                .collect();
            (query.get("state") == Some(&state)).then_some(query)
        };
        let ((sender, mut came), read_callback) = (mpsc::channel(1), read.clone());
        let respond = move |request: hyper::Request<_>| {
            let (status, text) = match read_callback(request.uri().query().unwrap_or_default())
                .map(|query| sender.try_send(query))
            {
                Some(_) => (
                    StatusCode::OK,
                    "RavenClaws has the answer. You can close this page.\n",
                ),
                None => (
                    StatusCode::BAD_REQUEST,
                    "This is not the answer to the login that is waiting.\n",
                ),
            };
            std::future::ready(site::response(status, site::PLAIN_TEXT, text))
        };
        let query = tokio::select! {
            Some(query) = came.recv() => Ok(query),
            text = pasted => read(text.split_once('?').unwrap_or_default().1).ok_or("that is not the address that this login ends at"),
            () = tokio::time::sleep(PERSON_WAIT) => Err("nobody finished it in ten minutes"),
            never = site::serve(listener, respond) => match never {},
        };
        let redeem = async {
            let query = query?;
            // Another issuer's answer must not even be shown.
            if query
                .get("iss")
                .map_or(needs_issuer, |issuer| *issuer != login.issuer)
            {
                return Err(format!(
                    "the answer does not say that it is from {}",
                    login.issuer
                ));
            }
            let refusal = || {
                format!(
                    "it was refused: {}",
                    ["error", "error_description"]
                        .map(|it| query.get(it).map_or("", |text| truncate(text, 300)))
                        .join(" ")
                )
            };
            let code = query.get("code").ok_or_else(refusal)?;
            let grant = [
                ("grant_type", "authorization_code"),
                ("code", code),
                ("redirect_uri", &redirect_uri),
                ("code_verifier", &verifier),
            ];
            let login = login.exchange(&account.errands(&ticket), &grant).await??;
            let details = json!({"event": "logged in", "server": account.server, "principal": account.principal, "issuer": login.issuer, "scopes": login.scopes});
            ticket
                .record("login", &details)
                .await
                .map_err(|error| error.to_string())?;
            let stored = async {
                let turn = account.turn().await?;
                let saved = account.save(&login).await;
                turn.release().await;
                saved?;
                account.store.remove(&account.challenge_entry()).await?;
                account.store.announce().await
            }
            .await;
            account.is_in_use.store(true, Ordering::Relaxed);
            stored.map_err(|error| format!("it cannot be stored: {error}"))
        };
        let outcome: Result<(), String> = redeem.await;
        ticket.exited(
            outcome
                .as_ref()
                .map_or_else(String::as_str, |()| "logged in"),
        );
        outcome
    }
}
