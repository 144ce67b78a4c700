//! Reads strangers' HTML within bounds of time and depth.

use std::time::{Duration, Instant};

use html5ever::tendril::TendrilSink;
use ravenclaws_protocol::text::truncate;
use scraper::{ElementRef, Html, HtmlTreeSink, Selector};
use url::Url;

/// The converter recurses, and the parser slows with the square of the depth.
const MAX_DEPTH: usize = 200;
const PARSE_TIME: Duration = Duration::from_secs(3);
const UNSEEN: [&str; 6] = ["script", "style", "noscript", "template", "svg", "iframe"];

/// The document, and how much of the text was read in the time allowed.
fn parse(text: &str) -> (Html, usize) {
    let mut parser =
        html5ever::parse_document(HtmlTreeSink::new(Html::new_document()), Default::default());
    let (mut read, started) = (0, Instant::now());
    while read < text.len() && started.elapsed() < PARSE_TIME {
        let piece = truncate(&text[read..], 4096);
        parser.process(piece.into());
        read += piece.len();
    }
    (parser.finish(), read)
}

pub fn to_markdown(text: &str) -> String {
    let (document, read) = parse(text);
    let is_shallow = document
        .tree
        .nodes()
        .all(|node| node.ancestors().nth(MAX_DEPTH).is_none());
    let converter = htmd::HtmlToMarkdown::builder()
        .skip_tags(UNSEEN.into())
        .build();
    let converted = is_shallow
        .then(|| converter.convert(&text[..read]).ok())
        .flatten();
    let markdown = converted.unwrap_or_else(|| words_of(document.root_element()));
    if read < text.len() {
        markdown + "\n[... cut here: the page is too tangled to read ...]"
    } else {
        markdown
    }
}

fn words_of(element: ElementRef<'_>) -> String {
    element
        .text()
        .collect::<String>()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// The title, URL and summary of each result on a page of DuckDuckGo's. `None` if it asks for proof of a human instead.
pub fn duckduckgo_results(text: &str, page: &Url) -> Option<Vec<[String; 3]>> {
    let selectors = [
        ".result:not(.result--ad)",
        "a.result__a",
        ".result__snippet",
        "[class*=anomaly]",
    ]
    .map(|css| Selector::parse(css).ok());
    let [Some(result), Some(link), Some(snippet), Some(challenge)] = &selectors else {
        return None;
    };
    let document = parse(text).0;
    let results = document.select(result).filter_map(|result| {
        let link = result.select(link).next()?;
        let href = page.join(link.attr("href")?).ok()?;
        // The link goes through a redirector, which carries the real address.
        let url = href
            .query_pairs()
            .find(|(key, _)| key == "uddg")
            .map_or_else(|| href.to_string(), |(_, url)| url.into_owned());
        Some([
            words_of(link),
            url,
            result
                .select(snippet)
                .next()
                .map(words_of)
                .unwrap_or_default(),
        ])
    });
    document
        .select(challenge)
        .next()
        .is_none()
        .then(|| results.collect())
}
