//! E-mail addresses, IBANs, phone numbers and URLs, each in one normal form.
//!
//! Two spellings get the same form only if they surely lead to the same place. An odd spelling is
//! kept as it is, so it matches nothing that the run knows.

use std::sync::LazyLock;

use regex::Regex;
use url::{Position, Url};

use super::vocabulary::{FieldKind, is_host_ending};
use crate::hosts::Destination;

/// An IBAN in running text, in one piece or in groups of four.
static IBAN_IN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i-u)\b[a-z]{2}[0-9]{2}(?:[a-z0-9]{10,30}|(?:[ -][a-z0-9]{4}){2,7}(?:[ -][0-9]{1,3})?)\b";
    Regex::new(pattern).expect("a valid pattern")
});

const IBAN_LENGTHS: std::ops::RangeInclusive<usize> = 14..=34;
const MIN_IBAN_DIGITS: usize = 8;
/// With more letters than a bank's code has, a word in lower case is a hash or an id.
const MAX_LOWER_CASE_IBAN_LETTERS: usize = 4;
const PHONE_DIGITS: std::ops::RangeInclusive<usize> = 8..=15;
/// A longer text before `<ann@example.com>` is a sentence, and not her name.
const MAX_DISPLAY_NAME_WORDS: usize = 4;

/// What ends a sentence or a piece of Markdown, and is no part of the address before it.
const TRAILING_MARKS: [char; 13] = [
    '.', ',', ';', ':', '!', '?', ')', ']', '}', '\'', '*', '’', '”',
];
const LEADING_MARKS: [char; 4] = ['\'', '*', '‘', '“'];
/// What parts the words of a text, besides white space. A URL with a scheme may hold these.
const WORD_BREAKS: [char; 8] = ['(', ')', '[', ']', '{', '}', ',', ';'];

/// A place to which something can be sent.
#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Mail(String),
    /// An IBAN or a phone number.
    Number(String),
    Url {
        /// It has no `http://`, `https://`, `www.` or last slash.
        text: String,
        /// Present for a URL of the web.
        destination: Option<Destination>,
    },
}

impl Address {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Mail(text) | Self::Number(text) | Self::Url { text, .. } => text,
        }
    }

    pub fn is_url(&self) -> bool {
        matches!(self, Self::Url { .. })
    }

    /// The domain of an e-mail address, or the host of a URL.
    pub fn domain(&self) -> Option<&str> {
        match self {
            Self::Mail(text) => text.rsplit('@').next(),
            Self::Number(_) => None,
            Self::Url { text, .. } => text.split(['/', '?', '#']).next(),
        }
    }

    /// The addresses of a value that holds nothing else: one, or a list such as
    /// `Ann <ann@example.com>, bob@example.com`.
    pub(super) fn all_of(value: &str, kind: FieldKind) -> Option<Vec<Self>> {
        let value = value.trim();
        if let Some(number) = iban(value).or_else(|| phone(value)) {
            return Some(vec![Self::Number(number)]);
        }
        if !may_have_host(value) {
            return None;
        }
        if !value.contains(char::is_whitespace) && has_scheme(value) {
            return Some(vec![url_with_scheme(value)?]);
        }

        let mut addresses = Vec::new();
        for item in split_list(value) {
            let word = without_display_name(item.trim())?;
            if !word.is_empty() {
                addresses.push(Self::of_word(word, kind)?);
            }
        }
        Some(addresses)
    }

    /// Offers each address in running text to `found`.
    pub(super) fn find_in(text: &str, found: &mut impl FnMut(Self)) {
        if text.len() >= *IBAN_LENGTHS.start() {
            find_ibans(text, found);
        }
        if !may_have_host(text) {
            return;
        }
        let is_break = |c: char| c.is_whitespace() || matches!(c, '<' | '>' | '"' | '`' | '|');
        for chunk in text.split(is_break) {
            if may_have_host(chunk) {
                // A Markdown link has one address on each side of this.
                for part in chunk.split("](") {
                    find_in_chunk(part, found);
                }
            }
        }
    }

    fn of_word(word: &str, kind: FieldKind) -> Option<Self> {
        let word = word.trim_start_matches(LEADING_MARKS);
        let word = word.trim_end_matches(TRAILING_MARKS);
        if word.contains(|c: char| c.is_whitespace() || c == '"') {
            return None;
        }
        if has_scheme(word) {
            return url_with_scheme(word);
        }
        mail(word).or_else(|| url_without_scheme(word, kind))
    }
}

/// A quick test that spares most text the rest.
fn may_have_host(text: &str) -> bool {
    memchr::memchr2(b'.', b':', text.as_bytes()).is_some() || text.contains('@')
}

fn find_in_chunk(chunk: &str, found: &mut impl FnMut(Address)) {
    let url_start = chunk.find("://").map(|colon| {
        let before = chunk[..colon].trim_end_matches(|c: char| c.is_ascii_alphanumeric());
        before.len()
    });
    let (words, url) = chunk.split_at(url_start.unwrap_or(chunk.len()));
    for word in words.split(WORD_BREAKS).chain([url]) {
        if let Some(address) = Address::of_word(word, FieldKind::Text) {
            found(address);
        }
    }
}

/// Splits at commas and semicolons, but not inside a quoted name.
fn split_list(value: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    value.split(move |c: char| {
        is_quoted ^= c == '"';
        !is_quoted && matches!(c, ',' | ';')
    })
}

/// Returns `None` if the name is more than a name, since a server may then read it otherwise.
fn without_display_name(item: &str) -> Option<&str> {
    let Some((name, rest)) = item.split_once('<') else {
        return Some(item);
    };
    let inner = rest.strip_suffix('>')?;
    let name = name.trim().trim_matches('"');
    let is_name = !name.contains(['@', ':', '/'])
        && name.split_whitespace().count() <= MAX_DISPLAY_NAME_WORDS;
    (is_name || name == inner).then_some(inner)
}

fn mail(word: &str) -> Option<Address> {
    let word = strip_prefix_in_any_case(word, "mailto:").unwrap_or(word);
    let (local, domain) = word.rsplit_once('@')?;
    let (_, ending) = domain.rsplit_once('.')?;
    // These leave out `example.com/@ann.lee`, `@ann.lee` and `left-pad@1.3.0`.
    let is_url = local.contains('.') && local.contains('/');
    let has_local_part = !local.is_empty() && !is_url;
    let has_ending = ending.chars().filter(|c| c.is_alphabetic()).count() >= 2;
    (has_local_part && has_ending).then(|| Address::Mail(word.to_ascii_lowercase()))
}

fn strip_prefix_in_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// Browsers take `https:example.com` too, so the web's schemes need no slashes.
fn has_scheme(word: &str) -> bool {
    let Some((scheme, rest)) = word.split_once(':') else {
        return false;
    };
    let is_web = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    let is_scheme = !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric());
    is_web || (is_scheme && rest.starts_with("//"))
}

fn url_with_scheme(word: &str) -> Option<Address> {
    let word = word.trim_end_matches(TRAILING_MARKS);
    let (_, rest) = word.split_once(':')?;
    if rest.trim_start_matches('/').is_empty() {
        return None;
    }
    // Parsers disagree on where the host ends if there is a backslash.
    let url = match Url::parse(word) {
        Ok(url) if !word.contains('\\') => url,
        _ => {
            return Some(Address::Url {
                text: word.into(),
                destination: None,
            });
        }
    };
    url.host_str()?;

    let destination = Destination::from_url(&url);
    let mut text = url.as_str();
    if destination.is_some() {
        text = &url[Position::BeforeUsername..];
        text = text.strip_prefix("www.").unwrap_or(text);
    }
    Some(Address::Url {
        text: text.trim_end_matches('/').into(),
        destination,
    })
}

fn url_without_scheme(word: &str, kind: FieldKind) -> Option<Address> {
    let word = word.strip_prefix("//").unwrap_or(word);
    let authority = word.split(['/', '?', '#']).next()?;
    let host = authority.split(':').next()?;
    let (name, ending) = host.rsplit_once('.')?;

    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .chars()
                .all(|c| c.is_alphanumeric() || c == '-' || c == '_')
    };
    if !is_label(ending) || !name.split('.').all(is_label) {
        return None;
    }
    let has_path = word.len() > authority.len() + 1;
    let is_host = kind == FieldKind::Url
        || strip_prefix_in_any_case(name, "www.").is_some()
        || is_host_ending(ending, has_path)
        || (has_path && host.parse::<std::net::Ipv4Addr>().is_ok());
    if !is_host {
        return None;
    }
    url_with_scheme(&format!("https://{word}"))
}

/// The check digits are not tested, since a bank that takes a wrong IBAN still sends the money.
fn iban(value: &str) -> Option<String> {
    let [first, second, third, ..] = value.as_bytes() else {
        return None;
    };
    let starts_so =
        first.is_ascii_alphabetic() && second.is_ascii_alphabetic() && !third.is_ascii_alphabetic();
    if !starts_so || value.len() > IBAN_LENGTHS.end() * 3 {
        return None;
    }

    let compact = value.replace(|c: char| c.is_whitespace() || c == '-' || c == '.', "");
    let (_, account) = compact.split_at_checked(4)?;
    let digits = account.bytes().filter(u8::is_ascii_digit).count();
    let has_lower_case = account.contains(|c: char| c.is_ascii_lowercase());
    if has_lower_case && first.is_ascii_uppercase() && value.contains(' ') {
        return None;
    }
    let is_iban = IBAN_LENGTHS.contains(&compact.len())
        && compact.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && compact.as_bytes()[2..4].iter().all(u8::is_ascii_digit)
        && digits >= MIN_IBAN_DIGITS
        && (!has_lower_case || account.len() - digits <= MAX_LOWER_CASE_IBAN_LETTERS);
    is_iban.then(|| compact.to_ascii_uppercase())
}

fn find_ibans(text: &str, found: &mut impl FnMut(Address)) {
    for candidate in IBAN_IN_TEXT.find_iter(text) {
        // In a URL it is an id, and the URL is the address.
        if text[..candidate.start()].ends_with('/') {
            continue;
        }
        // A word of four letters after the last group looks like one more group.
        let mut groups = candidate.as_str();
        while let Some((before, last)) = groups.rsplit_once(' ')
            && last.bytes().all(|byte| byte.is_ascii_alphabetic())
        {
            groups = before;
        }
        if let Some(number) = iban(groups) {
            found(Address::Number(number));
        }
    }
}

/// A number in the international form, which alone can be told from an amount or an id.
fn phone(value: &str) -> Option<String> {
    let rest = value.strip_prefix('+')?;
    let digits = rest.replace([' ', '-', '(', ')'], "");
    let is_number =
        PHONE_DIGITS.contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| format!("+{digits}"))
}
