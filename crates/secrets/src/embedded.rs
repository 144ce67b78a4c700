//! Finds the credentials inside longer values: in URLs, headers, options and connection strings.

use crate::Span;
use crate::names::Name;
use crate::profile::{PROFILE, has_word};
use crate::values::{has_random_run, is_no_secret, is_path, is_plain, is_random};

/// What ends a URL, or a word that is a value, in running text.
const VALUE_ENDS: &str = "\"'`<>\\";
/// A shorter word after `Bearer` or `token` is taken for prose.
const MIN_HEADER_VALUE_BYTES: usize = 8;
const MAX_ELEMENT_NAME_BYTES: usize = 100;
/// A user name of this length is a token, however it is spelt.
const MIN_TOKEN_USER_BYTES: usize = 20;

/// The parts of a URL, as positions in the text that holds it.
pub(crate) struct UrlParts {
    /// The password, or else a user name that looks like a token.
    pub credential: Option<Span>,
    /// The host, with its port.
    pub host: Span,
    /// The path and the query.
    pub rest: Span,
}

fn ends_value(character: char) -> bool {
    character.is_whitespace() || VALUE_ENDS.contains(character)
}

/// The URLs in `span` of `text`.
pub(crate) fn urls(text: &str, span: Span) -> Vec<UrlParts> {
    let mut urls = Vec::new();
    let mut position = span.start;
    while let Some(offset) = text[position..span.end].find("://") {
        let start = position + offset + "://".len();
        // A list of URLs is read one at a time.
        let before_next = text[start..span.end]
            .split("://")
            .next()
            .unwrap_or_default();
        let url = before_next.split(ends_value).next().unwrap_or_default();
        position = start + url.len();

        let host_offset = user_info_length(url).map_or(0, |length| length + 1);
        let host = url[host_offset..].split(['/', '?', '#', ',']).next();
        let host_end = start + host_offset + host.unwrap_or_default().len();
        urls.push(UrlParts {
            credential: credential_in(text, start..start + host_offset.saturating_sub(1)),
            host: start + host_offset..host_end,
            rest: host_end..position,
        });
    }
    urls
}

/// How much of `url`, which starts after `://`, comes before the `@` of its host.
fn user_info_length(url: &str) -> Option<usize> {
    let authority = url.split(['/', '?', '#']).next()?;
    if let Some(length) = authority.rfind('@') {
        return Some(length);
    }
    // People leave a `/` or a `#` in a password unescaped. What follows a host's colon is a port.
    let (_, after_colon) = authority.rsplit_once(':')?;
    let is_port = after_colon.bytes().all(|byte| byte.is_ascii_digit());
    if is_port || after_colon.starts_with('$') || authority.starts_with('[') {
        return None;
    }
    url.rfind('@')
}

fn credential_in(text: &str, user_info: Span) -> Option<Span> {
    let content = &text[user_info.clone()];
    let (user, password) = content.split_once(':').unwrap_or((content, ""));
    let is_token = !is_no_secret(user) && (is_random(user) || user.len() >= MIN_TOKEN_USER_BYTES);

    // GitHub takes a token as the user name, with this word as the password.
    if password.is_empty() || password == "x-oauth-basic" {
        return is_token.then(|| user_info.start..user_info.start + user.len());
    }
    (!is_no_secret(password)).then(|| user_info.end - password.len()..user_info.end)
}

/// Whether `value` is one URL that has nothing to hide but a password.
pub(crate) fn is_plain_url(value: &str) -> bool {
    let urls = urls(value, 0..value.len());
    let [url] = urls.as_slice() else {
        return false;
    };
    let scheme = value.split("://").next().unwrap_or_default();
    url.rest.end == value.len() && is_plain(scheme) && !has_random_run(&value[url.rest.clone()])
}

/// The credentials that `text` has after their names, or in URLs.
pub(crate) fn find(text: &str) -> Vec<Span> {
    let urls = urls(text, 0..text.len());
    let mut spans: Vec<Span> = urls.into_iter().filter_map(|url| url.credential).collect();

    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let mut position = 0;
    while let Some(offset) = text[position..].find(is_in_name) {
        let start = position + offset;
        let length = text[start..].find(|c| !is_in_name(c));
        position = length.map_or(text.len(), |length| start + length);
        if let Some((value, is_sure)) = value_after(text, start..position) {
            position = value.end;
            if is_credential(&text[value.clone()], is_sure) {
                spans.push(value);
            }
        }
    }
    spans
}

/// The value that follows `word`, if that announces a credential, and whether it surely does.
fn value_after(text: &str, word: Span) -> Option<(Span, bool)> {
    let name = &text[word.clone()];
    let after = &text[word.end..];

    let is_scheme = after.starts_with(' ') && has_word(&PROFILE.values.schemes, name);
    let is_element = after.starts_with('>') && opens_element(&text[..word.start]);
    let is_option = after.starts_with(' ') && name.starts_with("--");
    let is_header = after.starts_with(": ") && name.contains('-');
    let is_named = after.starts_with('=') || is_element || is_option || is_header;
    let is_announced = is_scheme || (is_named && Name::new(name).is_credential());
    if !is_announced {
        return None;
    }

    let unspaced = after[1..].trim_start_matches(' ');
    let rest = unspaced.trim_start_matches(['\\', '"', '\'']);
    let start = text.len() - rest.len();
    // A reference may have a space or a bracket in it, so its first word alone does not show it.
    if rest.starts_with(['$', '{', '-']) {
        return None;
    }
    let mut value = rest.split(|c| ends_value(c) || "&;,)".contains(c)).next()?;
    if is_element && let Some(content) = element_content(rest) {
        value = content;
    }
    if has_word(&PROFILE.values.schemes, value) {
        return None;
    }
    let is_sure = (after.starts_with('=') || is_element) && !Name::new(name).is_ambiguous();
    Some((start..start + value.len(), is_sure))
}

/// Whether `before` ends in the start of an XML element's name, such as `<` or `<gpg.`.
fn opens_element(before: &str) -> bool {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_-.:".contains(c);
    let mut backwards = before.chars().rev().take(MAX_ELEMENT_NAME_BYTES);
    backwards.find(|c| !is_in_name(*c)) == Some('<')
}

/// What `text` has before an end tag on its first line. That is one value, even with spaces in it.
fn element_content(text: &str) -> Option<&str> {
    let end = text.find(['<', '\n'])?;
    text[end..]
        .starts_with("</")
        .then(|| text[..end].trim_end())
}

fn is_credential(value: &str, is_sure: bool) -> bool {
    let is_word = value.chars().all(|c| c.is_ascii_lowercase() || c == '.');
    let may_be_prose = is_word || value.len() < MIN_HEADER_VALUE_BYTES;
    !is_no_secret(value) && !is_path(value) && (is_sure || !may_be_prose)
}
