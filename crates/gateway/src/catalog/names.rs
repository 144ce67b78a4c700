//! The names under which tools and prompts are exposed: valid for every client, unique, and the
//! same at every start.

use std::collections::HashSet;

use ravenclaws_protocol::sha256_hex;

const MAX_NAME_LENGTH: usize = 64;
/// How many hex digits of a digest end a name that had to be replaced.
const SUFFIX_DIGITS: usize = 8;
/// How much of the wanted name fits before an underscore and those digits.
const MAX_STEM_LENGTH: usize = MAX_NAME_LENGTH - SUFFIX_DIGITS - 1;

/// Replaces each character that some client would not accept in a name with an underscore.
pub fn sanitize_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// Hands out names, each only once.
#[derive(Default)]
pub(super) struct NameAllocator {
    taken: HashSet<String>,
}

impl NameAllocator {
    /// Returns `wanted`, sanitised, to the first who asks for it.
    ///
    /// A name that is taken, empty or too long gets a suffix. The suffix is derived from the
    /// server's name and its own name for the item, so it is the same at every start.
    pub fn assign(&mut self, server_name: &str, name_at_server: &str, wanted: &str) -> String {
        let sanitized = sanitize_name(wanted);
        let stem = &sanitized[..sanitized.len().min(MAX_STEM_LENGTH)];

        let mut name = sanitized.clone();
        let mut digest = format!("{server_name}/{name_at_server}");
        // A server can pick a name that equals another's replacement, so go on until one is free.
        while !self.try_take(&name) {
            digest = sha256_hex(&digest);
            name = format!("{stem}_{}", &digest[..SUFFIX_DIGITS]);
        }
        name
    }

    fn try_take(&mut self, name: &str) -> bool {
        let is_valid = !name.is_empty() && name.len() <= MAX_NAME_LENGTH;
        is_valid && self.taken.insert(name.to_owned())
    }
}
