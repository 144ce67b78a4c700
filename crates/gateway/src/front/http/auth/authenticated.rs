//! The proof that a request has been authenticated. Only `auth` makes one for a remote principal.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ravenclaws_protocol::Principal;
use tokio::sync::watch;
use tokio::time::sleep;

/// Who has sent a request, and for how long their access lasts.
#[derive(Clone)]
pub struct Authenticated {
    pub principal: Arc<Principal>,
    /// `None` for the local user, who cannot be revoked.
    is_revoked: Option<watch::Receiver<bool>>,
    expires: Option<SystemTime>,
}

impl Authenticated {
    pub(super) fn new(
        principal: Arc<Principal>,
        is_revoked: watch::Receiver<bool>,
        expires: Option<SystemTime>,
    ) -> Self {
        Self {
            principal,
            is_revoked: Some(is_revoked),
            expires,
        }
    }

    /// The user who started this process, at an address that takes no credentials.
    pub fn local() -> Self {
        Self {
            principal: Arc::clone(Principal::local()),
            is_revoked: None,
            expires: None,
        }
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked
            .as_ref()
            .is_some_and(|is_revoked| *is_revoked.borrow())
    }

    /// Waits until the access is revoked, or until `grace` after the token expires. The grace lets
    /// a call finish that began while the token was valid.
    pub async fn ended(self, grace: Duration) {
        tokio::select! {
            () = wait_for_revocation(self.is_revoked) => {}
            () = wait_for_expiry(self.expires, grace) => {}
        }
    }
}

async fn wait_for_revocation(is_revoked: Option<watch::Receiver<bool>>) {
    let Some(mut is_revoked) = is_revoked else {
        return pending().await;
    };
    let is_sender_gone = is_revoked.wait_for(|is_revoked| *is_revoked).await.is_err();
    if is_sender_gone {
        pending().await
    }
}

async fn wait_for_expiry(expires: Option<SystemTime>, grace: Duration) {
    let Some(expires) = expires else {
        return pending().await;
    };
    let time_left = expires.duration_since(SystemTime::now());
    sleep(time_left.unwrap_or_default().saturating_add(grace)).await;
}
