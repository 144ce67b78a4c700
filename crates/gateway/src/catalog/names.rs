//! Exposed tool names: valid for every client, unique, and the same at every start.

use std::collections::HashSet;

use ravenclaws_protocol::sha256_hex;

const MAX_CHARACTERS: usize = 64;
const DIGITS: usize = 8;

/// `name` with only the characters that every client accepts.
pub fn plain(name: &str) -> String {
    name.chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        })
        .collect()
}

#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    /// The first to ask for a name gets it.
    pub fn assign(&mut self, server: &str, own: &str, wanted: &str) -> String {
        let plain = plain(wanted);
        let mut name = plain.clone();
        let mut digest = format!("{server}/{own}");
        // A server can pick a name that equals another's replacement, so go on until one is free.
        while name.is_empty() || name.len() > MAX_CHARACTERS || !self.0.insert(name.clone()) {
            digest = sha256_hex(&digest);
            name = format!(
                "{}_{}",
                &plain[..plain.len().min(MAX_CHARACTERS - DIGITS - 1)],
                &digest[..DIGITS]
            );
        }
        name
    }
}
