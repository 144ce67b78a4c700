//! Parses untrusted HTML, and converts it to Markdown, within bounds of time and depth.

use std::time::{Duration, Instant};

use htmd::HtmlToMarkdown;
use html5ever::ParseOpts;
use html5ever::tendril::TendrilSink;
use ravenclaws_protocol::text::truncate;
use scraper::{ElementRef, Html, HtmlTreeSink};

/// The converter recurses, so a deeper page is reduced to its plain text.
const MAX_DEPTH: usize = 200;
/// The parser slows with the square of a page's depth.
const MAX_PARSE_TIME: Duration = Duration::from_secs(3);
/// How much is parsed between two looks at the clock.
const PARSE_CHUNK_BYTES: usize = 4096;
/// Elements whose content is not text that a reader of the page would see.
const SKIPPED_TAGS: [&str; 6] = ["script", "style", "noscript", "template", "svg", "iframe"];

pub(super) struct ParsedHtml {
    pub(super) document: Html,
    /// How much of the source was parsed in the time allowed.
    parsed_bytes: usize,
}

pub(super) fn parse(source: &str) -> ParsedHtml {
    let sink = HtmlTreeSink::new(Html::new_document());
    let mut parser = html5ever::parse_document(sink, ParseOpts::default());

    let mut parsed_bytes = 0;
    let started_at = Instant::now();
    while parsed_bytes < source.len() && started_at.elapsed() < MAX_PARSE_TIME {
        let chunk = truncate(&source[parsed_bytes..], PARSE_CHUNK_BYTES);
        parser.process(chunk.into());
        parsed_bytes += chunk.len();
    }
    ParsedHtml {
        document: parser.finish(),
        parsed_bytes,
    }
}

pub(super) fn to_markdown(source: &str) -> String {
    // The converter parses for itself, without bounds, so it gets only what has parsed in time.
    let ParsedHtml {
        document,
        parsed_bytes,
    } = parse(source);
    let converter = HtmlToMarkdown::builder()
        .skip_tags(SKIPPED_TAGS.into())
        .build();

    let mut text = if !is_too_deep(&document)
        && let Ok(markdown) = converter.convert(&source[..parsed_bytes])
    {
        markdown
    } else {
        plain_text(document.root_element())
    };
    if parsed_bytes < source.len() {
        text += "\n[... cut here: the page is too tangled to read ...]";
    }
    text
}

fn is_too_deep(document: &Html) -> bool {
    let mut nodes = document.tree.nodes();
    nodes.any(|node| node.ancestors().nth(MAX_DEPTH).is_some())
}

/// The text within an element, with each run of whitespace reduced to one space.
pub(super) fn plain_text(element: ElementRef<'_>) -> String {
    let text: String = element.text().collect();
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ")
}
