//! A secret, and the stand-in that a jailed server holds in its place.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{HeaderMap, HeaderValue};
use memchr::memmem;
use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_policy::redact::is_secret_variable;

#[derive(Clone)]
pub struct Secret {
    pub stand_in: String,
    value: String,
    hosts: Vec<HostPattern>,
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.stand_in)
    }
}

fn replaced(bytes: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let (mut result, mut copied) = (Vec::with_capacity(bytes.len()), 0);
    for at in memmem::find_iter(bytes, from) {
        result.extend([&bytes[copied..at], to].concat());
        copied = at + from.len();
    }
    result.extend_from_slice(&bytes[copied..]);
    result
}

impl Secret {
    pub fn new(value: &str, hosts: &[HostPattern]) -> std::io::Result<Self> {
        let stand_in = format!(
            "ravenclaws_stand_in_{}",
            hex::encode(ravenclaws_protocol::random::<12>()?)
        );
        Ok(Self {
            stand_in,
            value: value.into(),
            hosts: hosts.into(),
        })
    }

    /// Replaces the stand-in with the real value, for a server that runs with the jail off.
    pub fn give_away(&self, variable: &mut String) {
        if *variable == self.stand_in {
            variable.clone_from(&self.value);
        }
    }

    pub(super) fn is_for(&self, to: &Destination) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(to))
    }
}

/// Turns real values in a reply back into what the server sent, even where a chunk's end cuts one in two.
#[derive(Default)]
pub struct Scrubber {
    /// Real bytes, and their stand-ins.
    pairs: Vec<(Vec<u8>, Vec<u8>)>,
    held: Vec<u8>,
}

impl Scrubber {
    /// Puts the real values into the authentication headers, and no others. Returns what undoes that in the reply.
    pub fn reveal(secrets: &[Secret], headers: &mut HeaderMap) -> Self {
        let mut pairs: Vec<_> = secrets
            .iter()
            .map(|secret| {
                (
                    secret.value.as_bytes().to_vec(),
                    secret.stand_in.as_bytes().to_vec(),
                )
            })
            .collect();
        let fill = |bytes: &[u8]| {
            secrets.iter().fold(bytes.to_vec(), |bytes, secret| {
                replaced(&bytes, secret.stand_in.as_bytes(), secret.value.as_bytes())
            })
        };
        for (_, value) in headers
            .iter_mut()
            .filter(|(name, _)| is_secret_variable(name.as_str()))
        {
            let basic = value
                .as_bytes()
                .split_at_checked(6)
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "));
            let filled = match basic.and_then(|(_, sent)| {
                Some((
                    sent,
                    STANDARD
                        .decode(sent)
                        .ok()
                        .filter(|login| !login.is_empty())?,
                ))
            }) {
                Some((sent, login)) => {
                    let real = STANDARD.encode(fill(&login)).into_bytes();
                    pairs.insert(0, (real.clone(), sent.into()));
                    [b"Basic ", &real[..]].concat()
                }
                None => fill(value.as_bytes()),
            };
            HeaderValue::from_bytes(&filled)
                .into_iter()
                .for_each(|filled| *value = filled);
        }
        Self {
            pairs,
            held: Vec::new(),
        }
    }

    pub fn whole(&self, bytes: &[u8]) -> Vec<u8> {
        self.pairs
            .iter()
            .fold(bytes.into(), |bytes, (real, stand_in)| {
                replaced(&bytes, real, stand_in)
            })
    }

    /// Returns what is safe to pass on. An end that could start a secret waits for the next chunk.
    pub fn chunk(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut clean = self.whole(&[&self.held, bytes].concat());
        let started = |(real, _): &(Vec<u8>, _)| {
            (1..real.len())
                .rev()
                .find(|length| clean.ends_with(&real[..*length]))
        };
        self.held =
            clean.split_off(clean.len() - self.pairs.iter().filter_map(started).max().unwrap_or(0));
        clean
    }

    pub fn end(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_scrubbed_wherever_the_chunks_end() {
        let secret = Secret::new("abab-real", &[]).unwrap();
        let body = b"ababab-real, abab-real and abab";
        for size in 1..body.len() {
            let mut scrubber =
                Scrubber::reveal(std::slice::from_ref(&secret), &mut HeaderMap::new());
            let passed: Vec<u8> = body
                .chunks(size)
                .flat_map(|chunk| scrubber.chunk(chunk))
                .collect();
            assert_eq!(
                [passed, scrubber.end()].concat(),
                format!("ab{0}, {0} and abab", secret.stand_in).into_bytes()
            );
        }
    }
}
