//! The `[web_search]` section, which needs trust as a whole.

use ravenclaws_policy::hosts::Destination;
use serde::Serialize;
use url::Url;

use crate::context::{BuildState, LayerContext};
use crate::file::WebSearch;
use crate::layers::{Layer, LayerRole};
use crate::variables::expand;
use crate::{ConfigError, SearchEngine};

const DUCKDUCKGO_URL: &str = "https://html.duckduckgo.com/html/";
const ENDPOINT_KEY: &str = "[web_search] endpoint";

/// The service to which web searches go.
#[derive(Debug, Serialize)]
pub struct SearchConfig {
    pub engine: SearchEngine,
    pub endpoint: Url,
    /// Whether the user wrote the endpoint, which also grants access to its host.
    pub is_granted: bool,
}

/// Takes the uppermost permitted `[web_search]`, or DuckDuckGo if there is none.
pub(crate) fn choose(state: &mut BuildState<'_>, layers: &[Layer]) -> Result<(), ConfigError> {
    state.config.search = duckduckgo();

    for layer in layers {
        if layer.role == LayerRole::ProtectionsOnly {
            continue;
        }
        let Some(section) = &layer.file.web_search else {
            continue;
        };
        let mut context = state.for_layer(layer);
        if context.permits("[web_search]", section) {
            context.config.search = Some(resolve(&mut context, section)?);
        }
    }
    Ok(())
}

fn duckduckgo() -> Option<SearchConfig> {
    Some(SearchConfig {
        engine: SearchEngine::Duckduckgo,
        endpoint: Url::parse(DUCKDUCKGO_URL).ok()?,
        is_granted: false,
    })
}

fn resolve(
    context: &mut LayerContext<'_>,
    section: &WebSearch,
) -> Result<SearchConfig, ConfigError> {
    let layer = context.layer;
    let invalid_endpoint = |text: &str| {
        let advice = "give the search service's address, starting with http:// or https://";
        layer.invalid(ENDPOINT_KEY, text, advice)
    };

    let Some(text) = &section.endpoint else {
        let search = match section.engine {
            None | Some(SearchEngine::Duckduckgo) => duckduckgo(),
            Some(SearchEngine::Searxng) => None,
        };
        return search.ok_or_else(|| invalid_endpoint(""));
    };

    match Url::parse(&expand(context, ENDPOINT_KEY, text)?) {
        Ok(endpoint) if Destination::from_url(&endpoint).is_some() => Ok(SearchConfig {
            engine: section.engine.unwrap_or(SearchEngine::Searxng),
            endpoint,
            is_granted: true,
        }),
        _ => Err(invalid_endpoint(text)),
    }
}
