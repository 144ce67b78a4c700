//! Downloads a page within bounds of time and size.
//!
//! Redirects are followed here, not by the HTTP client, so that each hop is checked against the
//! policy, resolved once and recorded before it is dialled.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use mime::Mime;
use ravenclaws_audit::Recorder;
use ravenclaws_net::NetError;
use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::{Effect, Limits};
use regex::bytes::Regex;
use reqwest::header::{CONTENT_TYPE, HeaderName, LOCATION};
use reqwest::{Response, StatusCode};
use tokio::time::{Instant, timeout_at};
use url::Url;

use crate::egress::{self, NetworkAccess};

/// Why a URL is refused, whether a call or a redirect names it.
pub const NOT_FETCHABLE: &str = "only http and https URLs with a valid host can be fetched";
/// Markup is mostly not text, so more of it is read than will be returned.
pub(super) const MAX_MARKUP_BYTES: usize = 4 << 20;
const MAX_REDIRECTS: usize = 10;
/// The time for a whole download, with its redirects, unless the limit on a call is shorter.
const MAX_DOWNLOAD_TIME: Duration = Duration::from_secs(60);
/// How much of an HTML page is searched for the `<meta>` element that names its charset.
const CHARSET_SCAN_BYTES: usize = 1024;

static META_CHARSET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)<meta[^>]+charset\s*=\s*["']?([\w-]+)"#).expect("a fixed pattern")
});

pub(super) struct WebPage {
    /// The URL after any redirects.
    pub(super) url: Url,
    pub(super) status: StatusCode,
    pub(super) content_type: Option<Mime>,
    /// The body after decompression.
    pub(super) body: Vec<u8>,
    /// Whether the body was read to its end.
    pub(super) is_complete: bool,
}

impl WebPage {
    pub(super) fn is_html(&self) -> bool {
        self.content_type
            .as_ref()
            .is_some_and(|content_type| matches!(content_type.subtype().as_str(), "html" | "xhtml"))
    }

    /// Decodes the body by the charset that the header or else the page names, or else as UTF-8.
    pub(super) fn text(&self) -> String {
        let label = self.charset_in_header().or_else(|| self.charset_in_page());
        let encoding = label.and_then(Encoding::for_label).unwrap_or(UTF_8);
        let (text, _, _) = encoding.decode(&self.body);
        text.into_owned()
    }

    fn charset_in_header(&self) -> Option<&[u8]> {
        let charset = self.content_type.as_ref()?.get_param(mime::CHARSET)?;
        Some(charset.as_str().as_bytes())
    }

    fn charset_in_page(&self) -> Option<&[u8]> {
        if !self.is_html() {
            return None;
        }
        let start = &self.body[..self.body.len().min(CHARSET_SCAN_BYTES)];
        Some(META_CHARSET.captures(start)?.get(1)?.as_bytes())
    }
}

/// Gets `url`, and reads enough of the answer to give `max_text_bytes` of text.
pub(super) async fn download(
    recorder: &Recorder,
    url: &Url,
    network: &NetworkAccess,
    max_text_bytes: usize,
    limits: &Limits,
) -> Result<WebPage, NetError> {
    let time_allowed = limits.timeout().min(MAX_DOWNLOAD_TIME);
    let deadline = Instant::now() + time_allowed;

    let mut url = url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let Ok(sent) = timeout_at(deadline, send_request(recorder, &url, network)).await else {
            let seconds = time_allowed.as_secs();
            return Err(NetError::Failed(format!("no answer in {seconds} s")));
        };
        let response = sent?;

        match redirect_target(&url, &response)? {
            Some(target) => url = checked_redirect(target, network)?,
            None => return read_page(url, response, max_text_bytes, deadline).await,
        }
    }
    Err(NetError::Failed(format!(
        "more than {MAX_REDIRECTS} redirects"
    )))
}

async fn send_request(
    recorder: &Recorder,
    url: &Url,
    network: &NetworkAccess,
) -> Result<Response, NetError> {
    let Some(destination) = Destination::from_url(url) else {
        return Err(NetError::Failed(NOT_FETCHABLE.into()));
    };
    if let Some(run) = &network.run
        && url.scheme() == "http"
        && let Some(stream) = run.loopback.connect(&destination).await
    {
        egress::record_connection(recorder, destination.to_string(), None).await?;
        return ravenclaws_net::get_over(stream, url).await;
    }
    let route = egress::admit(recorder, &destination, network).await?;
    let client = route.http_client(url)?;
    Ok(client.get(url.clone()).send().await?)
}

/// A call's own URL was decided with the call. Nobody is asked about one that it redirects to.
fn checked_redirect(target: Url, network: &NetworkAccess) -> Result<Url, NetError> {
    let Some(mut objection) = network.requests.objection_to_get(&target) else {
        return Ok(target);
    };
    if objection.effect == Effect::Ask {
        objection.effect = Effect::Deny;
        objection.fix =
            Some("the page redirects there; fetch that URL, and the user is asked".into());
    }
    Err(NetError::Denied(objection))
}

/// Where `response`, the answer to `url`, redirects to, if it does.
fn redirect_target(url: &Url, response: &Response) -> Result<Option<Url>, NetError> {
    if !response.status().is_redirection() {
        return Ok(None);
    }
    let Some(location) = header_text(response, LOCATION) else {
        return Ok(None);
    };

    // Joining keeps the URL's credentials only where it stays on the same host and port.
    let target = url
        .join(&location)
        .map_err(|error| NetError::Failed(format!("a redirect is not a URL: {error}")))?;
    Ok(Some(target))
}

/// Reads the body until it ends, is long enough, or the deadline passes.
async fn read_page(
    url: Url,
    mut response: Response,
    max_text_bytes: usize,
    deadline: Instant,
) -> Result<WebPage, NetError> {
    let mut page = WebPage {
        url,
        status: response.status(),
        content_type: header_text(&response, CONTENT_TYPE).and_then(|text| text.parse().ok()),
        body: Vec::new(),
        is_complete: false,
    };
    let max_body_bytes = if page.is_html() {
        max_text_bytes.max(MAX_MARKUP_BYTES)
    } else {
        max_text_bytes
    };

    while !page.is_complete && page.body.len() <= max_body_bytes {
        let Ok(chunk) = timeout_at(deadline, response.chunk()).await else {
            break;
        };
        match chunk? {
            Some(bytes) => page.body.extend_from_slice(&bytes),
            None => page.is_complete = true,
        }
    }
    Ok(page)
}

fn header_text(response: &Response, name: HeaderName) -> Option<Cow<'_, str>> {
    let value = response.headers().get(name)?;
    Some(String::from_utf8_lossy(value.as_bytes()))
}
