//! Says what the name of a setting tells about its value.

use crate::profile::{PROFILE, has_word};

/// A setting's name, as words in lower case.
pub(crate) struct Name {
    words: Vec<String>,
}

impl Name {
    pub fn new(text: &str) -> Self {
        // npm puts a registry before the name, as in `//host/:_authToken`.
        let text = text.rsplit(':').next().unwrap_or(text);

        let mut words = Vec::new();
        let mut word = String::new();
        let mut follows_lower_case = false;
        for character in text.chars() {
            let is_separator = !character.is_alphanumeric();
            let starts_word = follows_lower_case && character.is_uppercase();
            if (is_separator || starts_word) && !word.is_empty() {
                words.push(std::mem::take(&mut word));
            }
            if !is_separator {
                word.push(character.to_ascii_lowercase());
            }
            follows_lower_case = character.is_lowercase();
        }
        if !word.is_empty() {
            words.push(word);
        }
        Self { words }
    }

    fn ends_in(&self, list: &[String]) -> bool {
        self.words.last().is_some_and(|word| has_word(list, word))
    }

    /// Whether the name is a credential's, as `TOKEN` is and `TOKEN_FILE` is not.
    pub fn is_credential(&self) -> bool {
        self.words.iter().any(|word| is_credential_word(word))
            && !self.is_describing()
            && !self.is_identifying()
    }

    /// Whether the name is as often that of something else: `key` by itself, or a name that goes on
    /// after a word with other uses, as `AUTH_STRATEGY` and `TOKEN_ISSUER` do.
    pub fn is_ambiguous(&self) -> bool {
        let Some((last, others)) = self.words.split_last() else {
            return true;
        };
        if others.is_empty() && last.trim_end_matches('s') == "key" {
            return true;
        }
        let is_sure = |word: &String| has_secret_ending(word) && !word.ends_with("token");
        !is_credential_word(last) && !others.iter().any(is_sure)
    }

    pub fn is_describing(&self) -> bool {
        self.ends_in(&PROFILE.names.describing)
    }

    pub fn is_quantity(&self) -> bool {
        let mut words = self.words.iter();
        words.any(|word| has_word(&PROFILE.names.quantities, word))
    }

    pub fn is_identifying(&self) -> bool {
        self.ends_in(&PROFILE.names.identifying)
    }

    /// Whether the name is that of a group of settings among which credentials are usual.
    pub fn holds_credentials(&self) -> bool {
        self.ends_in(&PROFILE.names.holders) || self.is_credential()
    }

    pub fn is_destination(&self) -> bool {
        self.ends_in(&PROFILE.names.destinations)
    }

    /// Whether this says where `credential` is sent, as `url` does for any, and `DB_HOST` for
    /// `DB_PASSWORD`.
    pub fn is_destination_of(&self, credential: &Self) -> bool {
        let destinations = &PROFILE.names.destinations;
        let is_general = match self.words.first() {
            Some(first) => has_word(destinations, first) || first == "base" || first == "http",
            None => false,
        };
        self.is_destination() && (is_general || self.words.first() == credential.words.first())
    }
}

/// Whether a bundler would publish a variable of this name.
pub(crate) fn is_public(name: &str) -> bool {
    let mut prefixes = PROFILE.names.public_prefixes.iter();
    prefixes.any(|prefix| name.starts_with(prefix))
}

fn is_credential_word(word: &str) -> bool {
    let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
    has_word(&PROFILE.names.secret_words, word) || has_secret_ending(word)
}

fn has_secret_ending(word: &str) -> bool {
    let mut endings = PROFILE.names.secret_endings.iter();
    endings.any(|ending| word.ends_with(ending))
}
