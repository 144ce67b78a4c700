//! Remembers which server linked to a resource. A result may link to one that is in no list, and a
//! client that follows the link names only its URI.

use std::collections::VecDeque;
use std::sync::Mutex;

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Reply, lock};

const MAX_LINKS: usize = 1024;
const MAX_URI_BYTES: usize = 4096;

struct ResourceLink {
    uri: String,
    /// The server's name, since its id may change with the config.
    server: String,
}

/// The latest links, newest first.
#[derive(Default)]
pub struct Links(Mutex<VecDeque<ResourceLink>>);

impl Links {
    /// Notes the links in a server's reply.
    pub fn remember(&self, server: &str, reply: &Reply) {
        let body = reply.body();
        if memchr::memmem::find(body.as_str().as_bytes(), b"resource_link").is_none() {
            return;
        }
        let blocks = Object::or_empty(Some(body))
            .items("content")
            .unwrap_or_default();
        let uris = blocks
            .iter()
            .filter_map(|block| Some(Object::new(block)?.string("uri")?.into_owned()))
            .filter(|uri| uri.len() <= MAX_URI_BYTES);

        let mut links = lock(&self.0);
        for uri in uris.take(MAX_LINKS) {
            links.push_front(ResourceLink {
                uri,
                server: server.into(),
            });
        }
        links.truncate(MAX_LINKS);
    }

    /// The name of the server that last linked to `uri`.
    pub fn server_of(&self, uri: &str) -> Option<String> {
        let links = lock(&self.0);
        let link = links.iter().find(|link| link.uri == uri)?;
        Some(link.server.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_uri_belongs_to_the_server_that_linked_to_it_last() {
        let links = Links::default();
        let reply = Reply::result(json!({"content": [{"type": "resource_link", "uri": "a://b"}]}));
        links.remember("first", &reply);
        links.remember("second", &reply);
        assert_eq!(links.server_of("a://b").as_deref(), Some("second"));
        assert_eq!(links.server_of("a://c"), None);
    }
}
