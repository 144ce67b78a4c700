//! Our `requestState`. A 2026 client carries it from one round of a call to the next, with the server's own inside.
//! It is signed for that call alone, expires, and opens once.

use std::io;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::Mac;
use ravenclaws_protocol::random;
use serde::{Deserialize, Serialize};

use super::Approvals;

const START: &str = "ravenclaws/signed/";
const USED: &str = "approvals/used";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// The next round brings the answer to the question with this id.
    Asked(String),
    /// A person has approved the call, for all of its rounds.
    Approved,
    /// The policy has let the call through.
    Passed,
}

#[derive(Serialize, Deserialize)]
pub struct Token {
    pub step: Step,
    /// The server's `requestState`, as JSON.
    pub inner: Option<String>,
    nonce: String,
    expires: SystemTime,
}

impl Token {
    pub fn is_one(state: &str) -> bool {
        state.starts_with(START)
    }
}

impl Approvals {
    /// `call` is the digest of the call and its principal.
    pub fn seal(
        &self,
        call: &str,
        step: Step,
        inner: Option<&str>,
        life: Duration,
    ) -> io::Result<String> {
        let (nonce, expires) = (hex::encode(random::<16>()?), SystemTime::now() + life);
        let body = URL_SAFE_NO_PAD.encode(serde_json::to_vec(&Token {
            step,
            inner: inner.map(String::from),
            nonce,
            expires,
        })?);
        Ok(format!(
            "{START}{body}.{}",
            self.digest(&[START, call, &body])?
        ))
    }

    /// The inner error says what is wrong with it.
    pub fn open(&self, call: &str, state: &str) -> io::Result<Result<Token, &'static str>> {
        let (body, tag) = state
            .strip_prefix(START)
            .and_then(|rest| rest.split_once('.'))
            .unwrap_or_default();
        let tag = hex::decode(tag)
            .ok()
            .filter(|bytes| hex::encode(bytes) == tag)
            .unwrap_or_default();
        if self.mac(&[START, call, body])?.verify_slice(&tag).is_err() {
            return Ok(Err("was altered, or is for another call or principal"));
        }
        let token: Token =
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(body).map_err(io::Error::other)?)?;
        let Ok(left) = token.expires.duration_since(SystemTime::now()) else {
            return Ok(Err("has expired ([limits] approval_secs)"));
        };
        // One time in sixteen is enough to keep the folder small.
        if token.nonce.starts_with('0') {
            self.state.sweep(USED)?;
        }
        let is_first = self.state.keep(
            &format!("{USED}/{}", token.nonce),
            &(),
            left + Duration::from_secs(60),
            false,
        )?;
        Ok(if is_first {
            Ok(token)
        } else {
            Err("was used already")
        })
    }
}
