//! A request as the policy sees it, and the built-in knowledge of what it does.

use serde_json::Value;
use url::Url;

use super::{KNOWN_REQUESTS, RequestPath, RequestPathPattern};
use crate::hosts::Destination;

const READING_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];
/// Git sends this before a large push, to learn whether it must log in. It changes nothing.
const EMPTY_PUSH: &[u8] = b"0000";

/// What is known of a request's body.
#[derive(Clone, Copy, PartialEq)]
pub enum RequestBody<'a> {
    Empty,
    /// It has not been read, or is too long to be held.
    Unknown,
    Whole(&'a [u8]),
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Download,
    /// It changes a repository, through git's protocol or a code host's API.
    Push,
    /// It sends or changes something else.
    Upload,
}

/// One HTTP request, normalised.
#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub to: Destination,
    /// The URL that is requested from the server.
    pub url: Url,
    pub path: RequestPath,
    /// In capitals: the request's own method, then any that it asks the server to use in its place.
    methods: Vec<String>,
}

impl HttpRequest {
    /// Returns `None` unless the URL is HTTP or HTTPS, with a valid host.
    pub fn new(method: &str, url: Url) -> Option<Self> {
        let mut methods = vec![method.to_ascii_uppercase()];
        for (name, value) in url.query_pairs() {
            if name == "_method" {
                methods.push(value.to_ascii_uppercase());
            }
        }
        Some(Self {
            to: Destination::from_url(&url)?,
            path: RequestPath::new(url.path()),
            url,
            methods,
        })
    }

    /// Adds a method that a header asks the server to use.
    pub fn add_method(&mut self, method: &str) {
        self.methods.push(method.trim().to_ascii_uppercase());
    }

    pub fn method(&self) -> &str {
        &self.methods[0]
    }

    pub(super) fn methods(&self) -> &[String] {
        &self.methods
    }

    /// The URL without its query, which may hold a token.
    pub fn address(&self) -> String {
        self.url.origin().ascii_serialization() + self.url.path()
    }

    /// What the request does. An unknown body is taken to do the most that it could.
    pub fn purpose(&self, body: RequestBody<'_>) -> Purpose {
        let only_reads = self
            .methods
            .iter()
            .all(|method| READING_METHODS.contains(&method.as_str()));
        if only_reads && matches!(body, RequestBody::Empty | RequestBody::Whole([])) {
            return Purpose::Download;
        }

        let is_post = self.methods == ["POST"];
        if self.path_may_match("**/git-receive-pack") {
            if is_post && body == RequestBody::Whole(EMPTY_PUSH) {
                return Purpose::Download;
            }
            return Purpose::Push;
        }
        if is_post && self.is_fetching_post(body) {
            return Purpose::Download;
        }

        let mut api_pushes = KNOWN_REQUESTS.api_pushes.iter();
        let is_push = self.path_may_match("**/info/lfs/**")
            || api_pushes.any(|pattern| pattern.may_match(&self.path))
            || (self.path_may_match("**/graphql") && may_push_by_graphql(body));
        if is_push {
            Purpose::Push
        } else {
            Purpose::Upload
        }
    }

    /// Whether the request is a download or a GraphQL query, and so leaves nothing at its server.
    pub fn only_reads(&self, body: RequestBody<'_>) -> bool {
        let is_query = self.methods == ["POST"]
            && self.path_surely_matches("**/graphql")
            && json_of(body).is_some_and(|json| {
                json["query"].is_string() && !json.to_string().contains("mutation")
            });
        is_query || self.purpose(body) == Purpose::Download
    }

    fn is_fetching_post(&self, body: RequestBody<'_>) -> bool {
        let mut fetching = KNOWN_REQUESTS.fetching_posts.iter();
        if fetching.any(|pattern| pattern.surely_matches(&self.path)) {
            return true;
        }

        self.path_surely_matches("**/info/lfs/objects/batch")
            && json_of(body).is_some_and(|batch| batch["operation"] == "download")
    }

    fn path_surely_matches(&self, glob: &str) -> bool {
        RequestPathPattern::new(glob).is_ok_and(|pattern| pattern.surely_matches(&self.path))
    }

    fn path_may_match(&self, glob: &str) -> bool {
        RequestPathPattern::new(glob).is_ok_and(|pattern| pattern.may_match(&self.path))
    }
}

fn json_of(body: RequestBody<'_>) -> Option<Value> {
    let RequestBody::Whole(bytes) = body else {
        return None;
    };
    serde_json::from_slice(bytes).ok()
}

fn may_push_by_graphql(body: RequestBody<'_>) -> bool {
    let Some(json) = json_of(body) else {
        return true;
    };
    // Writing the JSON out again undoes the escapes behind which a name could hide.
    let text = json.to_string();
    let mut names = KNOWN_REQUESTS.graphql_pushes.iter();
    text.contains("mutation") && names.any(|name| text.contains(name))
}
