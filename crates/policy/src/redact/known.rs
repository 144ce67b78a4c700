//! Finds the secrets whose values are known, whether they are written plainly or encoded for JSON,
//! a URL or base64.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ravenclaws_protocol::text::quoted;
use url::form_urlencoded;

/// A value of at least this length is redacted wherever it stands, and in every encoding.
const MIN_LONG_VALUE_BYTES: usize = 6;
/// A shorter value of at least this length is redacted only as a word of its own, and only if it is
/// not all letters. Anything less would match ordinary text.
const MIN_SHORT_VALUE_BYTES: usize = 4;

const BITS_PER_BYTE: usize = 8;
const BITS_PER_BASE64_DIGIT: usize = 6;
/// Base64 encodes this many bytes at a time.
const BASE64_GROUP_BYTES: usize = 3;

#[derive(Default)]
pub(super) struct KnownSecrets {
    /// Every encoding of every value, longest first.
    needles: Vec<String>,
}

impl KnownSecrets {
    pub fn new(values: &[String]) -> Self {
        let mut needles = Vec::new();
        for value in values {
            if value.len() >= MIN_LONG_VALUE_BYTES {
                needles.extend(encodings_of(value));
            } else if value.len() >= MIN_SHORT_VALUE_BYTES
                && !value.chars().all(char::is_alphabetic)
            {
                needles.push(value.clone());
            }
        }
        needles.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        needles.dedup();
        Self { needles }
    }

    /// The length of the longest encoding of any value.
    pub fn max_len(&self) -> usize {
        self.needles.first().map_or(0, String::len)
    }

    /// Whether [`Self::add_spans`] could find something in `text`.
    pub fn may_be_in(&self, text: &str) -> bool {
        self.needles.iter().any(|needle| text.contains(needle))
    }

    pub fn add_spans(&self, text: &str, spans: &mut Vec<Range<usize>>) {
        for needle in &self.needles {
            for (start, _) in text.match_indices(needle.as_str()) {
                let span = start..start + needle.len();
                if needle.len() >= MIN_LONG_VALUE_BYTES || is_whole_word(text, &span) {
                    spans.push(span);
                }
            }
        }
    }
}

fn is_whole_word(text: &str, span: &Range<usize>) -> bool {
    !text[..span.start].ends_with(char::is_alphanumeric)
        && !text[span.end..].starts_with(char::is_alphanumeric)
}

/// `value` as it is, and as JSON, a URL and base64 encode it.
pub fn encodings_of(value: &str) -> Vec<String> {
    let mut needles = vec![value.into()];

    let json_string = quoted(value);
    let between_quotes = &json_string[1..json_string.len() - 1];
    needles.push(between_quotes.into());

    // A form has `+` for a space, and the rest of a URL has `%20`.
    let form_encoded: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
    needles.push(form_encoded.replace('+', "%20"));
    needles.push(form_encoded);

    needles.push(STANDARD_NO_PAD.encode(value));
    for offset in 0..BASE64_GROUP_BYTES {
        needles.push(embedded_base64(value, offset));
    }
    needles
}

/// How `value` appears inside longer base64 when it starts `offset` bytes into a group. The first and
/// last digits are left out if they also hold bits of the neighbouring bytes.
fn embedded_base64(value: &str, offset: usize) -> String {
    let digits = STANDARD_NO_PAD.encode(" ".repeat(offset) + value);
    let start = (offset * BITS_PER_BYTE).div_ceil(BITS_PER_BASE64_DIGIT);
    let end = (offset + value.len()) * BITS_PER_BYTE / BITS_PER_BASE64_DIGIT;
    digits[start..end].to_owned()
}
