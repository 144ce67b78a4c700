//! Plans calls of `web_fetch` and `web_search`: the host that each needs, and the hosts that it
//! may reach.

use ravenclaws_config::{SearchConfig, SearchEngine};
use ravenclaws_policy::Plan;
use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_protocol::Decision;
use url::Url;

use super::invalid_arguments;
use crate::egress::NetworkAccess;
use crate::plan::Planner;
use crate::tools::{FetchArguments, NOT_FETCHABLE, SearchArguments, ToolAction};

pub fn plan_fetch(
    planner: &Planner,
    arguments: FetchArguments,
    plan: &mut Plan,
) -> Result<ToolAction, Decision> {
    let url = Url::parse(&arguments.url).map_err(|error| {
        invalid_arguments(format!(
            "`url` must be a whole URL, such as https://example.com/: {error}"
        ))
    })?;
    let Some(destination) = Destination::from_url(&url) else {
        return Err(invalid_arguments(NOT_FETCHABLE));
    };

    plan.hosts.push(destination);
    let mut network = NetworkAccess::from(planner.hosts_with(&plan.hosts));
    network.requests.rules.clone_from(&planner.config.requests);
    plan.obstacles
        .extend(network.requests.objection_to_get(&url));
    Ok(ToolAction::Fetch {
        url,
        max_bytes: arguments.max_bytes,
        secrets: planner.secrets.clone(),
        network,
    })
}

pub fn plan_search(
    planner: &Planner,
    arguments: SearchArguments,
    plan: &mut Plan,
) -> Result<ToolAction, Decision> {
    let Some(service) = &planner.config.search else {
        return Err(invalid_arguments("no search service is set"));
    };
    let url = search_url(service, &arguments.query);

    // A service that is not granted by its own setting must be allowed like any other host.
    let mut granted_endpoint = None;
    if let Some(destination) = Destination::from_url(&url) {
        if service.is_granted {
            granted_endpoint = Some(HostPattern::exactly(destination));
        } else {
            plan.hosts.push(destination);
        }
    }
    let mut hosts = planner.hosts_with(&plan.hosts);
    hosts.endpoints.extend(granted_endpoint);

    Ok(ToolAction::Search {
        url,
        engine: service.engine,
        max_results: arguments.max_results,
        network: hosts.into(),
        secrets: planner.secrets.clone(),
    })
}

fn search_url(service: &SearchConfig, query: &str) -> Url {
    let mut url = service.endpoint.clone();
    url.query_pairs_mut().append_pair("q", query);
    if service.engine == SearchEngine::Searxng {
        url.query_pairs_mut().append_pair("format", "json");
        let path = service.endpoint.path().trim_end_matches('/');
        let base = path.trim_end_matches("/search");
        url.set_path(&format!("{base}/search"));
    }
    url
}
