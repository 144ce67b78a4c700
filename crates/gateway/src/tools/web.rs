//! `web_fetch` and `web_search`. Each hop is checked, resolved once and logged before it is dialled.

use std::sync::LazyLock;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use mime::Mime;
use ravenclaws_audit::Recorder;
use ravenclaws_config::SearchEngine;
use ravenclaws_net::NetError;
use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Limits, Reply};
use regex::bytes::Regex;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, LOCATION};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::html;
use crate::egress;
use crate::egress::Network;

pub const NOT_FETCHABLE: &str = "only http and https URLs with a valid host can be fetched";
const MAX_HOPS: usize = 10;
const MAX_TIME: Duration = Duration::from_secs(60);
/// Markup is mostly not text, so more of it is read than will be returned.
const MARKUP_BYTES: usize = 4 << 20;

struct Page {
    url: Url,
    status: StatusCode,
    kind: Option<Mime>,
    /// After decompression.
    body: Vec<u8>,
    is_cut: bool,
}

impl Page {
    fn is_html(&self) -> bool {
        self.kind
            .as_ref()
            .is_some_and(|kind| matches!(kind.subtype().as_str(), "html" | "xhtml"))
    }

    fn text(&self) -> String {
        static META: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?i-u)<meta[^>]+charset\s*=\s*["']?([\w-]+)"#).expect("a fixed pattern")
        });
        let in_header = self
            .kind
            .as_ref()
            .and_then(|kind| kind.get_param(mime::CHARSET))
            .map(|name| name.as_str().as_bytes());
        let in_page = || {
            Some(
                META.captures(&self.body[..self.body.len().min(1024)])
                    .filter(|_| self.is_html())?
                    .get(1)?
                    .as_bytes(),
            )
        };
        in_header
            .or_else(in_page)
            .and_then(Encoding::for_label)
            .unwrap_or(UTF_8)
            .decode(&self.body)
            .0
            .into_owned()
    }
}

async fn request(
    ticket: &Recorder,
    url: &Url,
    network: &Network,
) -> Result<reqwest::Response, NetError> {
    let to = Destination::from_url(url).ok_or_else(|| NetError::Failed(NOT_FETCHABLE.into()))?;
    Ok(egress::admit(ticket, &to, network)
        .await?
        .http_client(url)?
        .get(url.clone())
        .send()
        .await?)
}

async fn get(
    ticket: &Recorder,
    mut url: Url,
    network: &Network,
    text_bytes: usize,
    limits: &Limits,
) -> Result<Page, NetError> {
    let allowed = limits.timeout().min(MAX_TIME);
    let deadline = Instant::now() + allowed;
    for _ in 0..=MAX_HOPS {
        let too_slow = |_| NetError::Failed(format!("no answer in {} s", allowed.as_secs()));
        let mut response = timeout_at(deadline, request(ticket, &url, network))
            .await
            .map_err(too_slow)??;
        let header = |name| {
            response
                .headers()
                .get(name)
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        if let Some(location) = header(LOCATION).filter(|_| response.status().is_redirection()) {
            // Joining keeps the URL's credentials only where it stays on the same host and port.
            url = url
                .join(&location)
                .map_err(|error| NetError::Failed(format!("a redirect is not a URL: {error}")))?;
            continue;
        }
        let kind = header(CONTENT_TYPE).and_then(|text| text.parse().ok());
        let mut page = Page {
            url,
            status: response.status(),
            kind,
            body: Vec::new(),
            is_cut: true,
        };
        let most = if page.is_html() {
            text_bytes.max(MARKUP_BYTES)
        } else {
            text_bytes
        };
        while page.is_cut && page.body.len() <= most {
            let Ok(chunk) = timeout_at(deadline, response.chunk()).await else {
                break;
            };
            match chunk? {
                Some(bytes) => page.body.extend_from_slice(&bytes),
                None => page.is_cut = false,
            }
        }
        return Ok(page);
    }
    Err(NetError::Failed(format!("more than {MAX_HOPS} redirects")))
}

/// Reads the page off the runtime's thread, since a large one takes a while.
async fn answer(
    page: Result<Page, NetError>,
    read: impl FnOnce(&Page) -> Result<String, String> + Send + 'static,
) -> Reply {
    match page {
        Ok(page) => match tokio::task::spawn_blocking(move || read(&page)).await {
            Ok(text) => text.map_or_else(Reply::failure, Reply::text),
            Err(error) => Reply::failure(format!("The page could not be read: {error}")),
        },
        Err(NetError::Denied(decision)) => Reply::denial(&decision),
        Err(NetError::Failed(why)) => Reply::failure(format!("The request failed: {why}")),
    }
}

pub async fn fetch(
    ticket: &Recorder,
    url: Url,
    max_bytes: Option<usize>,
    network: &Network,
    limits: &Limits,
) -> Reply {
    let budget = max_bytes.unwrap_or(usize::MAX).min(limits.output_bytes());
    answer(get(ticket, url, network, budget, limits).await, move |page| {
        let text = if page.is_html() { html::to_markdown(&page.text()) } else { page.text() };
        let shown = truncate(&text, budget);
        let kind = page.kind.as_ref().map_or("data", Mime::essence_str);
        let text = match (shown.contains('\0'), page.is_cut || shown.len() < text.len()) {
            (true, _) => format!("[the reply is binary ({kind}), and is not shown]"),
            (_, true) => format!(
                "{shown}\n[... cut after {} bytes (max_bytes, [limits] output_kb, or the time allowed) ...]",
                shown.len()
            ),
            (_, false) => text,
        };
        if page.status.is_success() { Ok(text) } else { Err(format!("HTTP {}\n\n{text}", page.status)) }
    })
    .await
}

pub async fn search(
    ticket: &Recorder,
    url: Url,
    engine: SearchEngine,
    max_results: Option<usize>,
    network: &Network,
    limits: &Limits,
) -> Reply {
    let budget = limits.output_bytes();
    answer(
        get(ticket, url, network, MARKUP_BYTES, limits).await,
        move |page| {
            let (results, advice) = match engine {
                SearchEngine::Searxng => (
                    searxng_results(&page.body),
                    "add json to search.formats in SearXNG's settings",
                ),
                SearchEngine::Duckduckgo => (
                    html::duckduckgo_results(&page.text(), &page.url),
                    "DuckDuckGo may be limiting requests; try later",
                ),
            };
            let results = results.filter(|_| page.status == StatusCode::OK);
            let results = results.ok_or_else(|| {
                format!(
                    "The search service answered HTTP {} without results: {advice}.",
                    page.status
                )
            })?;
            let entries = results.iter().take(max_results.unwrap_or(10)).zip(1..);
            let text: String = entries
                .map(|([title, url, summary], number)| {
                    format!("{number}. {title}\n   {url}\n   {summary}\n")
                })
                .collect();
            Ok(if text.is_empty() {
                "[no results]".into()
            } else {
                truncate(&text, budget).into()
            })
        },
    )
    .await
}

fn searxng_results(body: &[u8]) -> Option<Vec<[String; 3]>> {
    let reply: Value = serde_json::from_slice(body).ok()?;
    let fields = |result: &Value| {
        ["title", "url", "content"].map(|key| result[key].as_str().unwrap_or_default().to_owned())
    };
    Some(reply["results"].as_array()?.iter().map(fields).collect())
}
