//! Secrets that a jailed program uses without ever holding them.
//!
//! The program is given a stand-in. The proxy puts the real value into the authentication headers of
//! requests to the secret's hosts, and replaces it with the stand-in in the replies.

use std::{fmt, mem};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{HeaderMap, HeaderValue};
use memchr::memmem;
use ravenclaws_config::Secret;
use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_policy::redact::is_secret_variable;
use ravenclaws_secrets::STAND_IN_PREFIX;

use super::helper::CachedHelper;
use super::{CredentialHelper, UserPrograms};

const BASIC_PREFIX: &[u8] = b"Basic ";
/// A shorter login, or a word of less than twice this length, could be part of any download.
const MIN_HIDDEN_BYTES: usize = 8;

/// A secret, the hosts that may get it, and the stand-in that a jailed program holds in its place.
#[derive(Clone)]
pub struct ProxiedSecret {
    variable: String,
    stand_in: String,
    /// Empty if the value comes from `helper`.
    value: String,
    helper: Option<CachedHelper>,
    hosts: Vec<HostPattern>,
}

/// A secret's value, and its stand-in.
pub struct SecretValue {
    pub stand_in: String,
    pub value: String,
}

/// Shows only the stand-in.
impl fmt::Debug for ProxiedSecret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.stand_in)
    }
}

impl ProxiedSecret {
    /// `variable` is where the program finds the stand-in.
    pub fn new(variable: &str, secret: &Secret, stand_in: String) -> Self {
        let helper = secret.command.clone().map(CredentialHelper::Command);
        Self {
            variable: variable.into(),
            stand_in,
            value: secret.value.clone(),
            helper: helper.map(CachedHelper::new),
            hosts: secret.hosts.clone(),
        }
    }

    /// If `variable` is the stand-in, replaces it with the real value. This is for a program that
    /// runs with the jail off.
    pub fn reveal_in(&self, variable: &mut String) {
        if *variable == self.stand_in {
            variable.clone_from(&self.value);
        }
    }

    pub(super) fn is_for(&self, to: &Destination) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(to))
    }

    /// The secret with its value. The error says why its command gave none.
    pub(super) async fn with_value(
        &self,
        programs: Option<&dyn UserPrograms>,
    ) -> Result<SecretValue, String> {
        let mut value = self.value.clone();
        if let Some(helper) = &self.helper {
            let failure = |why: &str| {
                let variable = &self.variable;
                format!("the command for the secret {variable} gave no value: {why}")
            };
            let output = helper.output(programs).await;
            value = output.map_err(|why| failure(&why))?.trim().to_owned();
            if value.is_empty() || value.contains(char::is_control) {
                return Err(failure("it must print the value alone, on one line"));
            }
        }
        Ok(SecretValue {
            stand_in: self.stand_in.clone(),
            value,
        })
    }
}

/// Turns the real values in a reply back into what the jailed program sent, even where the end of a
/// chunk cuts one in two.
#[derive(Default)]
pub struct Scrubber {
    /// These are applied in order.
    replacements: Vec<Replacement>,
    /// The end of the last chunk, which may turn out to be the start of a real value.
    held_back: Vec<u8>,
}

/// Bytes that must not reach the jail, and those that it gets in their place.
struct Replacement {
    real: Vec<u8>,
    stand_in: Vec<u8>,
}

impl Replacement {
    /// The length of the longest end of `bytes` that begins the real value without completing it.
    fn partial_match_length(&self, bytes: &[u8]) -> usize {
        (1..self.real.len())
            .rev()
            .find(|&length| bytes.ends_with(&self.real[..length]))
            .unwrap_or(0)
    }
}

impl Scrubber {
    /// Puts the real values into a request's authentication headers, and into no others. Returns
    /// the scrubber that undoes this in the reply.
    pub fn inject_secrets(secrets: &[SecretValue], headers: &mut HeaderMap) -> Self {
        let mut scrubber = Self::default();
        for secret in secrets {
            scrubber.replacements.push(Replacement {
                real: secret.value.as_bytes().to_vec(),
                stand_in: secret.stand_in.as_bytes().to_vec(),
            });
        }

        for (name, value) in headers.iter_mut() {
            if !is_secret_variable(name.as_str()) {
                continue;
            }
            let injected = scrubber.inject_into_header(secrets, value.as_bytes());
            if let Ok(injected) = HeaderValue::from_bytes(&injected) {
                *value = injected;
            }
        }
        scrubber
    }

    /// Keeps a login out of the reply too, unless that could spoil what is downloaded.
    pub(super) fn hide(&mut self, secret: &str) {
        let is_word = secret.chars().all(char::is_alphabetic);
        if secret.len() < MIN_HIDDEN_BYTES || (is_word && secret.len() < 2 * MIN_HIDDEN_BYTES) {
            return;
        }
        self.replacements.push(Replacement {
            real: secret.into(),
            stand_in: format!("{STAND_IN_PREFIX}login").into(),
        });
    }

    /// Whether there is nothing to keep out.
    pub(super) fn is_empty(&self) -> bool {
        self.replacements.is_empty()
    }

    /// Returns a header's value with the real values in it.
    fn inject_into_header(&mut self, secrets: &[SecretValue], header: &[u8]) -> Vec<u8> {
        let Some(credentials) = BasicCredentials::parse(header) else {
            return with_real_values(secrets, header);
        };

        // A reply may quote the encoded credentials, so that form must be scrubbed too.
        let decoded = with_real_values(secrets, &credentials.decoded);
        if decoded == credentials.decoded {
            return header.into();
        }
        let encoded = STANDARD.encode(decoded).into_bytes();
        let injected = [BASIC_PREFIX, &encoded].concat();
        let replacement = Replacement {
            real: encoded,
            stand_in: credentials.encoded.to_vec(),
        };
        self.replacements.insert(0, replacement);
        injected
    }

    /// Scrubs something that is complete, such as a header's value.
    pub fn scrub(&self, bytes: &[u8]) -> Vec<u8> {
        let mut scrubbed = bytes.to_vec();
        for replacement in &self.replacements {
            scrubbed = replace_all(&scrubbed, &replacement.real, &replacement.stand_in);
        }
        scrubbed
    }

    /// Scrubs the next chunk of a stream, and returns what is safe to pass on. An end that could be
    /// the start of a secret waits for the next chunk.
    pub fn scrub_chunk(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut scrubbed = self.scrub(&[&self.held_back, bytes].concat());

        let held_length = self
            .replacements
            .iter()
            .map(|replacement| replacement.partial_match_length(&scrubbed))
            .max()
            .unwrap_or(0);
        self.held_back = scrubbed.split_off(scrubbed.len() - held_length);
        scrubbed
    }

    /// Ends a stream, and returns what was held back.
    pub fn finish(&mut self) -> Vec<u8> {
        mem::take(&mut self.held_back)
    }
}

/// The credentials of HTTP's `Basic` scheme, in which a stand-in is hidden by Base64.
pub(super) struct BasicCredentials<'a> {
    encoded: &'a [u8],
    pub decoded: Vec<u8>,
}

impl<'a> BasicCredentials<'a> {
    pub fn parse(header: &'a [u8]) -> Option<Self> {
        let (prefix, encoded) = header.split_at_checked(BASIC_PREFIX.len())?;
        if !prefix.eq_ignore_ascii_case(BASIC_PREFIX) {
            return None;
        }

        let decoded = STANDARD.decode(encoded).ok()?;
        if decoded.is_empty() {
            return None;
        }
        Some(Self { encoded, decoded })
    }
}

fn with_real_values(secrets: &[SecretValue], bytes: &[u8]) -> Vec<u8> {
    let mut result = bytes.to_vec();
    for secret in secrets {
        result = replace_all(&result, secret.stand_in.as_bytes(), secret.value.as_bytes());
    }
    result
}

fn replace_all(bytes: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut result = Vec::with_capacity(bytes.len());
    let mut copied = 0;
    for start in memmem::find_iter(bytes, from) {
        result.extend_from_slice(&bytes[copied..start]);
        result.extend_from_slice(to);
        copied = start + from.len();
    }
    result.extend_from_slice(&bytes[copied..]);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_scrubbed_wherever_the_chunks_end() {
        let secret = SecretValue {
            stand_in: "stand-in".into(),
            value: "abab-real".into(),
        };
        let body = b"ababab-real, abab-real and abab";
        for size in 1..body.len() {
            let mut scrubber =
                Scrubber::inject_secrets(std::slice::from_ref(&secret), &mut HeaderMap::new());
            let passed: Vec<u8> = body
                .chunks(size)
                .flat_map(|chunk| scrubber.scrub_chunk(chunk))
                .collect();
            assert_eq!(
                [passed, scrubber.finish()].concat(),
                format!("ab{0}, {0} and abab", secret.stand_in).into_bytes()
            );
        }
    }
}
