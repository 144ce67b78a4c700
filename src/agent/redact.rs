//! Removes the model's API key from text that goes to the user or back to the model.

use ravenclaws_config::llm::Model;
use ravenclaws_policy::redact::REDACTION_MARK;

/// A shorter key is a placeholder such as `none`, and would match ordinary words.
const MIN_KEY_BYTES: usize = 8;

/// Replaces each occurrence of the key with the redaction mark.
pub fn redact_api_key(text: &str, model: &Model) -> String {
    match &model.key {
        Some(key) if key.len() >= MIN_KEY_BYTES => text.replace(key, REDACTION_MARK),
        _ => text.to_owned(),
    }
}
