//! One principal's login at one server, as a running instance uses it.
//!
//! The store holds the only copy of a login, so every process sees a refresh or a logout at once.
//! Refreshing, logging in and logging out take a lock that all processes share, so a refresh token
//! is used only once.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use ravenclaws_audit::Recorder;
use ravenclaws_config::{RemoteEndpoint, Server};
use ravenclaws_policy::hosts::HostRules;
use ravenclaws_protocol::{LOCAL_PRINCIPAL, Principal, lock, sha256_hex};
use ravenclaws_store::{IfExists, Store, StoreLock};
use serde_json::json;

use super::challenge::{Challenge, StoredChallenge, join_scopes};
use super::error::AccessTokenError;
use super::stored::StoredLogin;
use crate::egress::HttpClient;

/// How long to wait for another process that holds the login's lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);
const CHALLENGE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// One principal at one server.
pub struct LoginAccount {
    store: Store,
    keys: StoreKeys,
    pub(super) server: String,
    pub(super) principal: String,
    pub(super) remote: RemoteEndpoint,
    hosts: HostRules,
    usage: Mutex<LoginUsage>,
    is_login_wanted: AtomicBool,
    /// Held while a challenge is merged into the stored one, so that no scope is lost.
    merging_challenge: tokio::sync::Mutex<()>,
}

/// Whether requests must look for a login in the store. Many servers take none, and their requests
/// should not each cost a read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LoginUsage {
    /// No request has read the store yet.
    Unknown,
    /// The first request found no login, so later ones do not look.
    Unused,
    /// There is or was a login, or there is reason to expect one. Every request looks. An account
    /// never leaves this state.
    InUse,
}

/// The names of an account's entries in the store.
struct StoreKeys {
    login: String,
    challenge: String,
    lock: String,
}

impl StoreKeys {
    fn new(principal: &Principal, remote: &RemoteEndpoint) -> Self {
        let id = sha256_hex(json!([principal.key(), remote.url]).to_string());
        Self {
            login: format!("logins/{id}"),
            challenge: format!("challenges/{id}"),
            lock: format!("locks/{id}"),
        }
    }
}

/// Deletes a principal's logins to these servers. Their authorization servers are not told.
pub async fn forget_logins(
    store: &Store,
    servers: &[Server],
    principal: &Principal,
) -> io::Result<()> {
    for server in servers {
        if let Some(remote) = &server.remote {
            let keys = StoreKeys::new(principal, remote);
            store.remove(&keys.login).await?;
        }
    }
    Ok(())
}

impl LoginAccount {
    /// Returns `None` if nobody can log in to `server`. `hosts` are those that the server may
    /// reach, and its authorization server may be among them.
    pub fn of(
        store: &Store,
        server: &Server,
        hosts: &HostRules,
        principal: &Principal,
    ) -> Option<Arc<Self>> {
        let remote = server.remote.as_ref()?;
        if !remote.may_log_in() {
            return None;
        }

        Some(Arc::new(Self {
            store: store.clone(),
            keys: StoreKeys::new(principal, remote),
            server: server.name.clone(),
            principal: principal.name.clone(),
            remote: remote.clone(),
            hosts: hosts.clone(),
            usage: Mutex::new(LoginUsage::Unknown),
            is_login_wanted: AtomicBool::new(false),
            merging_challenge: tokio::sync::Mutex::default(),
        }))
    }

    /// Whether the store has a readable login. Its tokens may have expired.
    pub async fn is_logged_in(&self) -> bool {
        matches!(self.load().await, Ok(Some(_)))
    }

    /// Whether the server has asked for a login, and nobody has logged in since.
    pub fn is_login_wanted(&self) -> bool {
        self.is_login_wanted.load(Ordering::Relaxed)
    }

    /// Takes notice that someone may have logged in, possibly in another process.
    pub async fn recheck(&self) {
        self.mark_in_use();

        // A successful login removes the stored challenge.
        if matches!(self.load_challenge().await, Ok(None)) {
            self.is_login_wanted.store(false, Ordering::Relaxed);
        }
    }

    /// The command line with which the user logs in to this account.
    pub fn login_command(&self) -> String {
        let mut command = format!("ravenclaws mcp login {}", shell_quote(&self.server));
        if self.principal != LOCAL_PRINCIPAL {
            command.push_str(" --principal ");
            command.push_str(&shell_quote(&self.principal));
        }
        command
    }

    /// Returns the access token for a request, or `None` if there is no login.
    ///
    /// The token is refreshed first if it is about to expire, or if it is the one that the server
    /// has just `refused`.
    pub async fn access_token(
        self: &Arc<Self>,
        recorder: &Recorder,
        refused: Option<&str>,
    ) -> Result<Option<String>, String> {
        self.usable_token(recorder, refused)
            .await
            .map_err(|error| error.to_string())
    }

    async fn usable_token(
        self: &Arc<Self>,
        recorder: &Recorder,
        refused: Option<&str>,
    ) -> Result<Option<String>, AccessTokenError> {
        if refused.is_some() {
            self.mark_in_use();
        } else if self.is_unused() {
            return Ok(None);
        }

        let Some(login) = self.load().await.map_err(AccessTokenError::Unreadable)? else {
            self.mark_unused_if_unknown();
            return Ok(None);
        };
        self.mark_in_use();

        let needs_refresh = login.refresh_token.is_some()
            && (login.is_stale() || refused == Some(&login.access_token));
        if !needs_refresh {
            return Ok(Some(login.access_token));
        }

        // A refresh token may be good only once, so its successor must be stored even if the call
        // is cancelled. The refresh therefore runs in a task of its own.
        let account = self.clone();
        let http = self.http_client(recorder);
        let task = tokio::spawn(async move { account.refresh(&http, &login.access_token).await });
        task.await?.map_err(AccessTokenError::Refresh)
    }

    /// Handles a 401 or a 403 whose `WWW-Authenticate` is `header`. If a login would help, this
    /// remembers what the server asks for. Returns advice for the user, if there is any.
    pub async fn handle_challenge(&self, status: u16, header: &str) -> Option<String> {
        let challenge = Challenge::parse(header);
        let scopes = join_scopes(&challenge.scopes);
        let already_requested = self.has_requested(&challenge.scopes).await;

        let need = if status == StatusCode::UNAUTHORIZED {
            "it needs a login".to_owned()
        } else if !challenge.is_insufficient_scope {
            return None;
        } else if already_requested {
            // Another login would ask for the same scopes, and end in the same refusal.
            return Some(format!(
                "its login asked for the scope `{scopes}` and was not given it; see your account there"
            ));
        } else {
            format!("it needs a login with the scope `{scopes}`")
        };

        self.remember_challenge(challenge).await;
        self.is_login_wanted.store(true, Ordering::Relaxed);
        self.mark_in_use();

        Some(format!(
            "{need}: have the user run `{}`, or give it credentials in its `headers`",
            self.login_command()
        ))
    }

    /// Deletes the login, and asks the authorization server to revoke it. Returns `None` if there
    /// was no login, or else whether it was revoked.
    pub async fn log_out(&self, recorder: &Recorder) -> io::Result<Option<bool>> {
        let store_lock = self.lock().await?;
        let login = self.load().await;
        let removed = self.store.remove(&self.keys.login).await;
        store_lock.release().await;
        removed?;

        match login {
            Ok(Some(login)) => {
                let is_revoked = login.revoke(&self.http_client(recorder)).await;
                Ok(Some(is_revoked))
            }
            Ok(None) => Ok(None),
            Err(_) => Ok(Some(false)),
        }
    }

    pub(super) fn http_client(&self, recorder: &Recorder) -> HttpClient {
        HttpClient::new(recorder, [&self.remote.url], &self.hosts)
    }

    fn is_unused(&self) -> bool {
        *lock(&self.usage) == LoginUsage::Unused
    }

    pub(super) fn mark_in_use(&self) {
        *lock(&self.usage) = LoginUsage::InUse;
    }

    /// Takes notice that a read of the store found no login. Another call may have marked the
    /// account as in use during that read, and then the mark stays.
    fn mark_unused_if_unknown(&self) {
        let mut usage = lock(&self.usage);
        if *usage == LoginUsage::Unknown {
            *usage = LoginUsage::Unused;
        }
    }

    pub(super) async fn load(&self) -> io::Result<Option<StoredLogin>> {
        let login: Option<StoredLogin> = self.store.read_json(&self.keys.login).await?;
        if let Some(login) = &login {
            login.check_format()?;
        }
        Ok(login)
    }

    /// The caller must hold the lock.
    async fn save(&self, login: &StoredLogin) -> io::Result<()> {
        let json = serde_json::to_string(login)?;
        self.store
            .write(&self.keys.login, &json, IfExists::Replace)
            .await
    }

    /// Stores the result of a finished login, and tells the running instances of it.
    pub(super) async fn save_new_login(&self, login: &StoredLogin) -> io::Result<()> {
        let store_lock = self.lock().await?;
        let saved = self.save(login).await;
        store_lock.release().await;
        saved?;

        self.store.remove(&self.keys.challenge).await?;
        self.store.announce().await
    }

    /// Whether there is a login that asked for all of `scopes`.
    async fn has_requested(&self, scopes: &BTreeSet<String>) -> bool {
        match self.load().await {
            Ok(Some(login)) => login.scopes.is_superset(scopes),
            Ok(None) | Err(_) => false,
        }
    }

    pub(super) async fn load_challenge(&self) -> io::Result<Option<StoredChallenge>> {
        self.store.get(&self.keys.challenge).await
    }

    /// Keeps a challenge for the next login. Failures are ignored, since a login can go without it.
    async fn remember_challenge(&self, challenge: Challenge<'_>) {
        let _merging = self.merging_challenge.lock().await;
        let earlier = match self.load_challenge().await {
            Ok(Some(earlier)) => earlier,
            Ok(None) | Err(_) => StoredChallenge::default(),
        };
        let merged = earlier.updated_by(challenge);

        let key = &self.keys.challenge;
        let _ = self
            .store
            .put(key, &merged, CHALLENGE_LIFETIME, IfExists::Replace)
            .await;
    }

    /// Takes the lock that orders changes to this login among all processes.
    async fn lock(&self) -> io::Result<StoreLock> {
        let started = Instant::now();
        while started.elapsed() < LOCK_TIMEOUT {
            if let Some(store_lock) = self.store.try_lock(&self.keys.lock).await? {
                return Ok(store_lock);
            }
            tokio::time::sleep(LOCK_POLL_INTERVAL).await;
        }

        Err(io::Error::other(format!(
            "another process has been at it for {} s",
            LOCK_TIMEOUT.as_secs()
        )))
    }

    /// Returns the access token that replaces `old_token`. If several callers need that at once,
    /// one refreshes the login, and the others take its result from the store.
    async fn refresh(&self, http: &HttpClient, old_token: &str) -> io::Result<Option<String>> {
        let store_lock = self.lock().await?;
        let new_token = self.refresh_while_locked(http, old_token).await;
        store_lock.release().await;
        new_token
    }

    async fn refresh_while_locked(
        &self,
        http: &HttpClient,
        old_token: &str,
    ) -> io::Result<Option<String>> {
        // The login may have been refreshed or deleted during the wait for the lock.
        let Some(login) = self.load().await? else {
            return Ok(None);
        };
        if login.access_token != old_token {
            return Ok(Some(login.access_token));
        }

        let login = login.refreshed(http).await.map_err(io::Error::other)?;
        self.save(&login).await?;
        Ok(Some(login.access_token))
    }
}

fn shell_quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
