//! Keeps a login's tokens out of what its server sends back. A server may quote a token, and no
//! client is to have one.

use std::collections::VecDeque;
use std::sync::Mutex;

use memchr::memmem;
use ravenclaws_policy::redact::REDACTION_MARK;
use ravenclaws_protocol::lock;

const MAX_TOKENS: usize = 4;
/// A shorter token could be ordinary text.
const MIN_TOKEN_BYTES: usize = 8;

/// The last tokens that were sent to one server.
#[derive(Default)]
pub(super) struct SentTokens(Mutex<VecDeque<String>>);

impl SentTokens {
    pub fn remember(&self, token: &str) {
        let mut tokens = lock(&self.0);
        if token.len() >= MIN_TOKEN_BYTES && !tokens.iter().any(|known| known == token) {
            tokens.push_front(token.to_owned());
            tokens.truncate(MAX_TOKENS);
        }
    }

    /// Replaces each of the tokens in `body` with a mark.
    pub fn redact(&self, mut body: Vec<u8>) -> Vec<u8> {
        for token in lock(&self.0).iter() {
            // The token as it is, and as PHP and .NET write it in JSON.
            let spellings = [
                token.clone(),
                token.replace('/', r"\/"),
                token.replace('+', r"\u002B"),
            ];
            for spelling in spellings {
                if memmem::find(&body, spelling.as_bytes()).is_some() {
                    let text = String::from_utf8_lossy(&body);
                    body = text.replace(&spelling, REDACTION_MARK).into();
                }
            }
        }
        body
    }
}
