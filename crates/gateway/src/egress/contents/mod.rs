//! Says what a request would send, for the person who is asked about it.
//!
//! The program wrote every byte that is read here. So reading is bounded, and a body that cannot be
//! understood is shown as its first text, or only counted.

mod package;
mod push;

use std::path::Path;

use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap};
use memchr::memmem;
use ravenclaws_policy::requests::{HttpRequest, RequestBody};
use ravenclaws_protocol::sha256_hex;
use ravenclaws_protocol::text::truncate;

use super::body::OutgoingBody;

/// A longer list of branches, commits or files ends with a count.
const MAX_LISTED: usize = 100;
const MAX_TEXT_BYTES: usize = 4096;

/// What a request would send.
pub(super) struct RequestContents {
    /// In lines.
    pub description: String,
    /// The same for a request that is repeated, and different for any other.
    pub fingerprint: String,
}

impl RequestContents {
    /// `repository` is the project's git folder, if it has one.
    pub fn of(
        request: &HttpRequest,
        headers: &HeaderMap,
        body: &OutgoingBody,
        repository: Option<&Path>,
    ) -> Self {
        let heading = format!("{} {}", request.method(), request.url);
        let bytes = body.start();
        let length = headers.get(CONTENT_LENGTH);
        let size = match (body.for_policy(), length) {
            (RequestBody::Empty, _) => "with no body".into(),
            (RequestBody::Whole(whole), _) => format!("with {} bytes", whole.len()),
            (RequestBody::Unknown, Some(length)) => {
                format!("with {} bytes", length.to_str().unwrap_or_default())
            }
            (RequestBody::Unknown, None) => format!("with more than {} bytes", bytes.len()),
        };

        let lines;
        let digest;
        if request.url.path().ends_with("/git-receive-pack")
            && let Some(push) = push::Push::parse(bytes)
        {
            // Git may pack the same commits in another way, but their names stand for them.
            digest = sha256_hex(push.commands);
            lines = push.describe(repository);
        } else if let Some(boundary) = form_boundary(headers) {
            // A form's boundary is random.
            let parts = split_at_boundary(bytes, boundary.as_bytes());
            digest = sha256_hex(parts.concat()) + &size;
            lines = package::describe_form(&parts);
        } else {
            digest = sha256_hex(bytes) + &size;
            lines = package::describe(bytes).unwrap_or_else(|| first_text(bytes));
        }

        Self {
            description: format!("{heading}\n{size}\n{}", lines.join("\n")),
            fingerprint: format!("{heading} {digest}"),
        }
    }
}

fn form_boundary(headers: &HeaderMap) -> Option<String> {
    let content_type: mime::Mime = headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
    Some(format!("--{}", content_type.get_param(mime::BOUNDARY)?))
}

fn split_at_boundary<'a>(bytes: &'a [u8], boundary: &[u8]) -> Vec<&'a [u8]> {
    let mut parts = Vec::new();
    let mut start = 0;
    for found in memmem::find_iter(bytes, boundary) {
        parts.push(&bytes[start..found]);
        start = found + boundary.len();
    }
    parts.push(&bytes[start..]);
    parts
}

/// The start of a body that is text, or nothing.
fn first_text(bytes: &[u8]) -> Vec<String> {
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let shown = truncate(text, MAX_TEXT_BYTES);
    let is_text = shown.len() + char::MAX.len_utf8() > bytes.len().min(MAX_TEXT_BYTES);
    if !is_text || shown.contains('\0') {
        return Vec::new();
    }
    let mut lines: Vec<String> = shown.lines().map(|line| format!("  {line}")).collect();
    if shown.len() < bytes.len() {
        lines.push("The rest is not shown.".into());
    }
    lines
}

/// `items` under a heading, each on one line of its own.
fn listed(heading: &str, items: &[String]) -> Vec<String> {
    if items.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![format!("{heading}:")];
    for item in items.iter().take(MAX_LISTED) {
        lines.push(format!("  {}", truncate(item, 200).replace('\n', "\\n")));
    }
    if items.len() > MAX_LISTED {
        lines.push(format!("  and {} more", items.len() - MAX_LISTED));
    }
    lines
}
