//! Our `requestState`, which a client carries from one round of a call to the next.
//!
//! It is signed for that call alone, expires, and can be opened once.

use std::io;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ravenclaws_protocol::random;
use serde::{Deserialize, Serialize};

use super::signer::Signer;
use super::{Approvals, RoundError};

const PREFIX: &str = "ravenclaws/signed/";
/// A used nonce is kept this much longer than its token lasts, since replicas' clocks may differ.
const CLOCK_MARGIN: Duration = Duration::from_secs(60);

/// How far a call had come when its round ended.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum RoundStatus {
    /// The next round brings the answer to the question with this id.
    Asked(String),
    /// A person has approved the call, for all of its rounds.
    Approved,
    /// The policy has let the call through.
    Passed,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RoundToken {
    #[serde(rename = "step")]
    pub status: RoundStatus,
    /// The server's own `requestState`, as JSON.
    #[serde(rename = "inner")]
    pub server_state: Option<String>,
    nonce: String,
    expires: SystemTime,
}

impl RoundToken {
    pub fn new(
        status: RoundStatus,
        server_state: Option<&str>,
        life: Duration,
    ) -> io::Result<Self> {
        Ok(Self {
            status,
            server_state: server_state.map(String::from),
            nonce: hex::encode(random::<16>()?),
            expires: SystemTime::now() + life,
        })
    }

    /// Whether a `requestState` claims to be ours.
    pub fn is_claimed_by(state: &str) -> bool {
        state.starts_with(PREFIX)
    }

    /// The token as text, signed for the call with this digest.
    pub fn sign(&self, signer: &Signer, call_digest: &str) -> io::Result<String> {
        let body = URL_SAFE_NO_PAD.encode(serde_json::to_vec(self)?);
        let signature = signer.digest(&[PREFIX, call_digest, &body]);
        Ok(format!("{PREFIX}{body}.{signature}"))
    }

    /// Checks a token for the call with this digest, and uses it up.
    pub async fn open(
        state: &str,
        signer: &Signer,
        call_digest: &str,
        approvals: &Approvals,
    ) -> Result<Self, RoundError> {
        let signed = state
            .strip_prefix(PREFIX)
            .and_then(|rest| rest.split_once('.'));
        let (body, signature) = signed.ok_or(RoundError::Altered)?;
        if !signer.verify(&[PREFIX, call_digest, body], signature) {
            return Err(RoundError::Altered);
        }

        let json = URL_SAFE_NO_PAD.decode(body).map_err(io::Error::other)?;
        let token: Self = serde_json::from_slice(&json).map_err(io::Error::from)?;
        let Ok(time_left) = token.expires.duration_since(SystemTime::now()) else {
            return Err(RoundError::Expired);
        };
        if !approvals
            .use_nonce(&token.nonce, time_left + CLOCK_MARGIN)
            .await?
        {
            return Err(RoundError::Used);
        }
        Ok(token)
    }
}
