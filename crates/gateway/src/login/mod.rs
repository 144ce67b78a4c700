//! OAuth to a server at a URL. Each principal has a login of its own, in the state, where no jail can read it.

mod flow;
mod tokens;

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ravenclaws_audit::Recorder;
use ravenclaws_config::{RemoteEndpoint, Server};
use ravenclaws_policy::hosts::HostRules;
use ravenclaws_protocol::{LOCAL_PRINCIPAL, Principal, sha256_hex};
use ravenclaws_store::{IfExists, Store};
use regex::Regex;
use serde::{Deserialize, Serialize};
use tokens::Login;

use crate::egress::HttpClient;

/// How long a refresh waits for another process that is doing the same.
const TURN_WAIT: Duration = Duration::from_secs(30);
const TURN_POLL: Duration = Duration::from_millis(20);
const CHALLENGE_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a server said that it wants.
#[derive(Default, Serialize, Deserialize)]
struct Challenge {
    resource_metadata: Option<String>,
    scopes: BTreeSet<String>,
}

/// One principal at one server.
pub struct Account {
    store: Store,
    entry: String,
    server: String,
    principal: String,
    remote: RemoteEndpoint,
    hosts: HostRules,
    /// Cleared when the first request finds no login, so that the store is not read for each request
    /// to a server that takes none.
    is_in_use: AtomicBool,
    is_wanted: AtomicBool,
    has_looked: AtomicBool,
}

fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    static PAIRS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([A-Za-z_]+) *= *(?:"((?:[^"\\]|\\.)*)"|([^ ,]*))"#).expect("a fixed pattern")
    });
    let pair = PAIRS
        .captures_iter(header)
        .find(|pair| pair[1].eq_ignore_ascii_case(name))?;
    Some(pair.get(2).or(pair.get(3))?.as_str())
}

fn entry_of(principal: &Principal, remote: &RemoteEndpoint) -> String {
    format!(
        "logins/{}",
        sha256_hex(serde_json::json!([principal.key(), remote.url]).to_string())
    )
}

/// Deletes a principal's logins to these servers. Their authorization servers are not told.
pub async fn forget_logins(
    store: &Store,
    servers: &[Server],
    principal: &Principal,
) -> io::Result<()> {
    for remote in servers.iter().filter_map(|server| server.remote.as_ref()) {
        store.remove(&entry_of(principal, remote)).await?;
    }
    Ok(())
}

impl Account {
    /// `None` if nobody can log in to that server. `hosts` are its own, which its authorization server may be among.
    pub fn of(
        store: &Store,
        server: &Server,
        hosts: &HostRules,
        principal: &Principal,
    ) -> Option<Arc<Self>> {
        let remote = server.remote.clone().filter(RemoteEndpoint::may_log_in)?;
        let entry = entry_of(principal, &remote);
        let (is_in_use, is_wanted) = (AtomicBool::new(true), AtomicBool::new(false));
        let (store, server, principal, hosts) = (
            store.clone(),
            server.name.clone(),
            principal.name.clone(),
            hosts.clone(),
        );
        Some(Arc::new(Self {
            store,
            entry,
            server,
            principal,
            remote,
            hosts,
            is_in_use,
            is_wanted,
            has_looked: AtomicBool::new(false),
        }))
    }

    fn errands(&self, recorder: &Recorder) -> HttpClient {
        HttpClient::new(recorder, [&self.remote.url], &self.hosts)
    }

    async fn load(&self) -> io::Result<Option<Login>> {
        self.store
            .read_json::<Login>(&self.entry)
            .await?
            .map(Login::checked)
            .transpose()
    }

    async fn save(&self, login: &Login) -> io::Result<()> {
        self.store
            .write(
                &self.entry,
                &serde_json::to_string(login)?,
                IfExists::Replace,
            )
            .await
    }

    fn challenge_entry(&self) -> String {
        self.entry.replace("logins/", "challenges/")
    }

    pub async fn is_logged_in(&self) -> bool {
        matches!(self.load().await, Ok(Some(_)))
    }

    /// Whether the server has asked for a login that it has not had since.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted.load(Ordering::Relaxed)
    }

    /// For when someone may have logged in.
    pub async fn look_again(&self) {
        self.has_looked.store(true, Ordering::Relaxed);
        self.is_in_use.store(true, Ordering::Relaxed);
        if matches!(
            self.store.get::<Challenge>(&self.challenge_entry()).await,
            Ok(None)
        ) {
            self.is_wanted.store(false, Ordering::Relaxed);
        }
    }

    pub fn command(&self) -> String {
        let quote = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
        let whose = (self.principal != LOCAL_PRINCIPAL)
            .then(|| format!(" --principal {}", quote(&self.principal)));
        format!(
            "ravenclaws mcp login {}{}",
            quote(&self.server),
            whose.unwrap_or_default()
        )
    }

    /// The token for a request: not one that is about to expire, nor the one that the server has just `refused`.
    pub async fn token(
        self: &Arc<Self>,
        recorder: &Recorder,
        refused: Option<&str>,
    ) -> Result<Option<String>, String> {
        if !self
            .is_in_use
            .fetch_or(refused.is_some(), Ordering::Relaxed)
            && refused.is_none()
        {
            return Ok(None);
        }
        let unreadable = |error| format!("its login cannot be read: {error}");
        let Some(login) = self.load().await.map_err(unreadable)? else {
            if !self.has_looked.swap(true, Ordering::Relaxed) {
                self.is_in_use.store(false, Ordering::Relaxed);
            }
            return Ok(None);
        };
        if login.refresh_token.is_none()
            || (!login.is_stale() && refused != Some(&login.access_token))
        {
            return Ok(Some(login.access_token));
        }
        // A refresh token may be good only once, so its successor must be stored even if the call is cancelled.
        let (account, errands) = (self.clone(), self.errands(recorder));
        let refreshed =
            tokio::spawn(async move { account.refresh(&errands, &login.access_token).await }).await;
        refreshed
            .map_err(|error| error.to_string())?
            .map_err(|why| format!("its login cannot be refreshed: {why}"))
    }

    async fn turn(&self) -> io::Result<ravenclaws_store::StoreLock> {
        let since = Instant::now();
        while since.elapsed() < TURN_WAIT {
            match self
                .store
                .try_lock(&self.entry.replace("logins/", "locks/"))
                .await?
            {
                Some(turn) => return Ok(turn),
                None => tokio::time::sleep(TURN_POLL).await,
            }
        }
        Err(io::Error::other(format!(
            "another process has been at it for {} s",
            TURN_WAIT.as_secs()
        )))
    }

    /// Of all who find the `old` token wanting at once, one refreshes it, and the others take the result.
    async fn refresh(&self, errands: &HttpClient, old: &str) -> io::Result<Option<String>> {
        let turn = self.turn().await?;
        let refreshed = self.refresh_while_locked(errands, old).await;
        turn.release().await;
        refreshed
    }

    async fn refresh_while_locked(
        &self,
        errands: &HttpClient,
        old: &str,
    ) -> io::Result<Option<String>> {
        let login = match self.load().await? {
            Some(login) if login.access_token == old => {
                login.refreshed(errands).await.map_err(io::Error::other)?
            }
            other => return Ok(other.map(|login| login.access_token)),
        };
        self.save(&login).await.map(|()| Some(login.access_token))
    }

    /// Takes a 401 or a 403 with this `WWW-Authenticate`. Returns what the user can do, if a login would help.
    pub async fn challenged(&self, status: u16, header: &str) -> Option<String> {
        let scopes: BTreeSet<String> = parameter(header, "scope")
            .unwrap_or_default()
            .split_whitespace()
            .take(100)
            .map(String::from)
            .collect();
        let (asked, named) = (
            self.load().await.ok().flatten().map(|login| login.scopes),
            Vec::from_iter(scopes.clone()).join(" "),
        );
        let need = match status {
            401 => "it needs a login".into(),
            _ if parameter(header, "error") != Some("insufficient_scope") => return None,
            // Asking again would go round in a circle.
            _ if asked.is_some_and(|asked| asked.is_superset(&scopes)) => {
                return Some(format!(
                    "its login asked for the scope `{named}` and was not given it; see your account there"
                ));
            }
            _ => format!("it needs a login with the scope `{named}`"),
        };
        let mut challenge = self
            .store
            .get::<Challenge>(&self.challenge_entry())
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        challenge.resource_metadata = parameter(header, "resource_metadata").map(String::from);
        challenge.scopes = scopes
            .into_iter()
            .chain(challenge.scopes)
            .take(100)
            .collect();
        let _ = self
            .store
            .put(
                &self.challenge_entry(),
                &challenge,
                CHALLENGE_LIFE,
                IfExists::Replace,
            )
            .await;
        self.is_wanted.store(true, Ordering::Relaxed);
        self.is_in_use.store(true, Ordering::Relaxed);
        Some(format!(
            "{need}: have the user run `{}`, or give it credentials in its `headers`",
            self.command()
        ))
    }

    /// Returns `None` if there was no login, or else whether the authorization server has ended it too.
    pub async fn log_out(&self, recorder: &Recorder) -> io::Result<Option<bool>> {
        let turn = self.turn().await?;
        let login = self.load().await;
        self.store.remove(&self.entry).await?;
        turn.release().await;
        Ok(match login {
            Ok(Some(login)) => Some(login.revoke(&self.errands(recorder)).await),
            Ok(None) => None,
            Err(_) => Some(false),
        })
    }
}
