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

    /// Whether a word of the name is a credential's, as in `TOKEN` and also in `TOKEN_FILE`.
    pub fn mentions_credential(&self) -> bool {
        let lists = &PROFILE.names;
        self.words.iter().any(|word| {
            let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
            let mut endings = lists.secret_endings.iter();
            has_word(&lists.secret_words, word) || endings.any(|ending| word.ends_with(ending))
        })
    }

    pub fn is_credential(&self) -> bool {
        self.mentions_credential() && !self.is_describing() && !self.is_identifying()
    }

    /// `key` by itself is as often the name of something as it is a credential.
    pub fn is_ambiguous(&self) -> bool {
        self.words == ["key"] || self.words == ["keys"]
    }

    pub fn is_describing(&self) -> bool {
        self.ends_in(&PROFILE.names.describing)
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
