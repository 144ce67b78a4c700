//! The executors of `web_fetch` and `web_search`.
//!
//! Both start at the URL in their ticket, and reach only the hosts of the ticket's network. The
//! text that they return is bounded by the limit on output.

mod download;
mod html;
mod search_results;

use mime::Mime;
use ravenclaws_audit::TicketRef;
use ravenclaws_config::EditAdvice;
use ravenclaws_config::SearchEngine;
use ravenclaws_net::NetError;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Limits, Reply};
use ravenclaws_secrets::Screen;
use reqwest::StatusCode;

pub use self::download::NOT_FETCHABLE;
use self::download::{MAX_MARKUP_BYTES, WebPage, download};
use super::{ToolAction, unplanned};

const DEFAULT_MAX_RESULTS: usize = 10;

/// Executes a call of `web_fetch`.
pub(super) async fn fetch(
    ticket: TicketRef<'_, ToolAction>,
    limits: &Limits,
    advice: &EditAdvice,
) -> Reply {
    let ToolAction::Fetch {
        url,
        max_bytes,
        network,
        secrets,
    } = ticket.action()
    else {
        return unplanned();
    };
    let max_bytes = max_bytes.unwrap_or(usize::MAX).min(limits.output_bytes());

    match download(&ticket, url, network, max_bytes, limits).await {
        Ok(page) => {
            let secrets = secrets.clone();
            render_on_blocking_thread(move || fetch_reply(&page, max_bytes, &secrets.screen()))
                .await
        }
        Err(error) => error_reply(error, advice),
    }
}

/// Executes a call of `web_search`.
pub(super) async fn search(
    ticket: TicketRef<'_, ToolAction>,
    limits: &Limits,
    advice: &EditAdvice,
) -> Reply {
    let ToolAction::Search {
        url,
        engine,
        max_results,
        network,
        secrets,
    } = ticket.action()
    else {
        return unplanned();
    };
    let engine = *engine;
    let max_results = max_results.unwrap_or(DEFAULT_MAX_RESULTS);
    let max_bytes = limits.output_bytes();

    match download(&ticket, url, network, MAX_MARKUP_BYTES, limits).await {
        Ok(page) => {
            let secrets = secrets.clone();
            let render =
                move || search_reply(&page, engine, max_results, max_bytes, &secrets.screen());
            render_on_blocking_thread(render).await
        }
        Err(error) => error_reply(error, advice),
    }
}

/// A large page takes a while to parse, which must not hold up other calls.
async fn render_on_blocking_thread(render: impl FnOnce() -> Reply + Send + 'static) -> Reply {
    match tokio::task::spawn_blocking(render).await {
        Ok(reply) => reply,
        Err(error) => Reply::failure(format!("The page could not be read: {error}")),
    }
}

fn error_reply(error: NetError, advice: &EditAdvice) -> Reply {
    match error {
        NetError::Denied(decision) => Reply::denial(&advice.complete_decision(decision)),
        NetError::Failed(reason) => Reply::failure(format!("The request failed: {reason}")),
    }
}

fn fetch_reply(page: &WebPage, max_bytes: usize, screen: &Screen) -> Reply {
    let text = readable_text(page, max_bytes, screen);
    if page.status.is_success() {
        Reply::text(text)
    } else {
        Reply::failure(format!("HTTP {}\n\n{text}", page.status))
    }
}

/// At most `max_bytes` of a page, as Markdown if it is HTML, with a note if some is missing.
fn readable_text(page: &WebPage, max_bytes: usize, screen: &Screen) -> String {
    let text = if page.is_html() {
        html::to_markdown(&page.text())
    } else {
        page.text()
    };
    let text = if page.is_complete {
        screen.apply(&text)
    } else {
        screen.apply_to_start(&text)
    };

    let shown = truncate(&text, max_bytes);
    if shown.contains('\0') {
        let media_type = page.content_type.as_ref().map_or("data", Mime::essence_str);
        return format!("[the reply is binary ({media_type}), and is not shown]");
    }
    if !page.is_complete || shown.len() < text.len() {
        return format!(
            "{shown}\n[... cut after {} bytes (max_bytes, [limits] output_kb, or the time \
             allowed) ...]",
            shown.len()
        );
    }
    text
}

fn search_reply(
    page: &WebPage,
    engine: SearchEngine,
    max_results: usize,
    max_bytes: usize,
    screen: &Screen,
) -> Reply {
    let results = match search_results::parse(engine, page) {
        Some(results) if page.status == StatusCode::OK => results,
        _ => return search_failure(engine, page.status),
    };

    let mut text = String::new();
    for (index, result) in results.iter().take(max_results).enumerate() {
        let number = index + 1;
        text += &format!(
            "{number}. {}\n   {}\n   {}\n",
            result.title, result.url, result.summary
        );
    }
    if text.is_empty() {
        return Reply::text("[no results]");
    }
    Reply::text(truncate(&screen.apply(&text), max_bytes))
}

fn search_failure(engine: SearchEngine, status: StatusCode) -> Reply {
    let advice = match engine {
        SearchEngine::Searxng => "add json to search.formats in SearXNG's settings",
        SearchEngine::Duckduckgo => "DuckDuckGo may be limiting requests; try later",
    };
    Reply::failure(format!(
        "The search service answered HTTP {status} without results: {advice}."
    ))
}
