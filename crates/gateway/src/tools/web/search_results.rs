//! Reads the results out of a search service's answer: SearXNG's JSON, or DuckDuckGo's HTML.

use ravenclaws_config::SearchEngine;
use scraper::{ElementRef, Selector};
use serde_json::Value;
use url::Url;

use super::download::WebPage;
use super::html;

/// DuckDuckGo's links go through a redirector, which carries the real address in this parameter.
const DUCKDUCKGO_TARGET_PARAMETER: &str = "uddg";

pub(super) struct SearchResult {
    pub(super) title: String,
    pub(super) url: String,
    pub(super) summary: String,
}

/// `None` if the page is not a list of results, as opposed to a list that is empty.
pub(super) fn parse(engine: SearchEngine, page: &WebPage) -> Option<Vec<SearchResult>> {
    match engine {
        SearchEngine::Searxng => parse_searxng(&page.body),
        SearchEngine::Duckduckgo => parse_duckduckgo(&page.text(), &page.url),
    }
}

fn parse_searxng(body: &[u8]) -> Option<Vec<SearchResult>> {
    let answer: Value = serde_json::from_slice(body).ok()?;
    let mut results = Vec::new();
    for result in answer["results"].as_array()? {
        results.push(SearchResult {
            title: string_or_empty(&result["title"]),
            url: string_or_empty(&result["url"]),
            summary: string_or_empty(&result["content"]),
        });
    }
    Some(results)
}

fn string_or_empty(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

struct DuckduckgoSelectors {
    result: Selector,
    link: Selector,
    summary: Selector,
    /// Matches the form that asks for proof of a human, which is served in place of results.
    challenge: Selector,
}

fn parse_duckduckgo(source: &str, page_url: &Url) -> Option<Vec<SearchResult>> {
    let selectors = DuckduckgoSelectors {
        result: Selector::parse(".result:not(.result--ad)").ok()?,
        link: Selector::parse("a.result__a").ok()?,
        summary: Selector::parse(".result__snippet").ok()?,
        challenge: Selector::parse("[class*=anomaly]").ok()?,
    };
    let document = html::parse(source).document;
    if document.select(&selectors.challenge).next().is_some() {
        return None;
    }

    let results = document
        .select(&selectors.result)
        .filter_map(|element| duckduckgo_result(element, &selectors, page_url))
        .collect();
    Some(results)
}

fn duckduckgo_result(
    element: ElementRef<'_>,
    selectors: &DuckduckgoSelectors,
    page_url: &Url,
) -> Option<SearchResult> {
    let link = element.select(&selectors.link).next()?;
    let href = page_url.join(link.attr("href")?).ok()?;
    let summary = element.select(&selectors.summary).next();
    Some(SearchResult {
        title: html::plain_text(link),
        url: without_redirector(&href),
        summary: summary.map(html::plain_text).unwrap_or_default(),
    })
}

fn without_redirector(href: &Url) -> String {
    for (name, value) in href.query_pairs() {
        if name == DUCKDUCKGO_TARGET_PARAMETER {
            return value.into_owned();
        }
    }
    href.to_string()
}
