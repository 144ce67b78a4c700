//! One frame as the body of a POST, and the headers that repeat parts of it.

use bytes::Bytes;
use hyper::header::{HeaderMap, HeaderName};
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::compat::server::version_header;
use ravenclaws_protocol::wire::mirror::{self, JSON};

/// A frame for a server at a URL.
pub struct Post<'a> {
    pub era: Era,
    /// `None` for a response.
    pub method: Option<&'a str>,
    /// The server's own name, URI or id for what a request is about.
    pub target: Option<&'a str>,
    /// Further headers, and their values before encoding.
    pub mirrored: Vec<(&'a str, String)>,
    pub body: Bytes,
}

impl<'a> Post<'a> {
    /// The frame that `parts` spell together, with no header that names its target or revision.
    pub fn plain(method: Option<&'a str>, parts: &[&str]) -> Self {
        Self {
            era: Era::HANDSHAKE,
            method,
            target: None,
            mirrored: Vec::new(),
            body: parts.concat().into(),
        }
    }

    pub(super) fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Some(method) = self.method {
            append(&mut headers, mirror::METHOD_HEADER, method);
        }
        if let Some(target) = self.target {
            append(&mut headers, mirror::NAME_HEADER, target);
        }
        append(&mut headers, "content-type", JSON);
        append(
            &mut headers,
            "accept",
            "application/json, text/event-stream",
        );
        if let Some(version) = version_header(self.era) {
            append(&mut headers, mirror::VERSION_HEADER, version);
        }
        for (name, text) in &self.mirrored {
            append(&mut headers, name, text);
        }
        headers
    }
}

/// Adds a header, unless HTTP cannot carry its name or its encoded value.
fn append(headers: &mut HeaderMap, name: &str, text: &str) {
    if let Ok(name) = name.parse::<HeaderName>()
        && let Ok(value) = mirror::encode(text).parse()
    {
        headers.append(name, value);
    }
}
