//! Takes literal tokens out of the entries of imported servers, so that no config of ours holds
//! one.
//!
//! Each token goes into a file in the state folder, which no jail can read, and the entry refers to
//! that file. If nothing may be written, the entry refers to a variable instead.

use std::{io, mem};

use ravenclaws_config::foreign::ImportedServer;
use ravenclaws_config::{ConfigError, ESCAPED_DOLLAR_BRACE};
use ravenclaws_protocol::random;
use ravenclaws_store::{IfExists, StateFolder};
use serde_json::Value;

/// The number of random bytes in the name of a token's file.
const FILE_SUFFIX_BYTES: usize = 4;

/// The tokens of one import. Dropping this value deletes their files, unless they are committed.
pub struct ImportedTokens {
    /// This is `None` if nothing may be written.
    state: Option<StateFolder>,
    /// The names, in the state folder, of the files that are not committed yet.
    uncommitted: Vec<String>,
    /// The tokens themselves, so that they can be redacted from a diff.
    pub values: Vec<String>,
}

/// What stands in an entry in place of a token.
struct TokenReference {
    text: String,
    /// Tells the user where the token is, or what to do with it.
    advice: String,
}

impl ImportedTokens {
    /// Without a `state`, no file is written and variables stand for the tokens.
    pub fn new(state: Option<&StateFolder>) -> Self {
        Self {
            state: state.cloned(),
            uncommitted: Vec::new(),
            values: Vec::new(),
        }
    }

    /// Replaces each literal token in the server's entry with a reference. Returns a note for the
    /// user about each.
    pub(super) fn extract_from(
        &mut self,
        server: &mut ImportedServer,
    ) -> Result<Vec<String>, ConfigError> {
        let literals = server.literal_tokens();
        let Ok(members) = &mut server.entry else {
            return Ok(Vec::new());
        };

        // A JSON pointer can be followed only in a `Value`.
        let mut entry = Value::Object(mem::take(members));
        let mut notes = Vec::new();
        for literal in literals {
            let Some(Value::String(text)) = entry.pointer_mut(&literal.pointer) else {
                continue;
            };
            let token = text.replace(ESCAPED_DOLLAR_BRACE, "${");
            let reference = self
                .store(&literal.variable, &token)
                .map_err(|error| ConfigError(format!("a token cannot be kept: {error}")))?;

            *text = reference.text;
            self.values.push(token);
            notes.push(format!(
                "{} is a literal token; {}",
                literal.label, reference.advice
            ));
        }

        *members = entry.as_object().cloned().unwrap_or_default();
        Ok(notes)
    }

    fn store(&mut self, variable: &str, token: &str) -> io::Result<TokenReference> {
        let Some(state) = &self.state else {
            return Ok(TokenReference {
                text: format!("${{{variable}}}"),
                advice: format!("set {variable} to it"),
            });
        };

        let suffix = hex::encode(random::<FILE_SUFFIX_BYTES>()?);
        let name = format!("tokens/{variable}-{suffix}");
        // The name is listed first, so that the file is deleted even if writing it fails halfway.
        self.uncommitted.push(name.clone());
        state.write(&name, token, IfExists::Keep)?;

        let path = state.path(&name);
        Ok(TokenReference {
            text: format!("${{file:{}}}", path.display()),
            advice: format!("it is kept in {}, which no tool can read", path.display()),
        })
    }

    /// Keeps the files that have been written so far.
    pub fn commit(&mut self) {
        self.uncommitted.clear();
    }
}

impl Drop for ImportedTokens {
    fn drop(&mut self) {
        let Some(state) = &self.state else {
            return;
        };
        for name in &self.uncommitted {
            let _ = state.remove(name);
        }
    }
}
