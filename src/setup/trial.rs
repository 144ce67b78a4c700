//! What `install` learns about servers by starting each of them once in its jail.

use ravenclaws_config::ServerId;
use ravenclaws_gateway::catalog::Catalog;
use ravenclaws_gateway::pipeline::Gate;
use ravenclaws_gateway::servers::{Patience, ServerReport};
use ravenclaws_policy::Traffic;
use ravenclaws_protocol::{Effect, ListKind};

/// The state and the tools of one server that has been started on trial.
pub struct ServerTrial {
    pub report: ServerReport,
    pub has_profile: bool,
    pub is_remote: bool,
    /// The tools that would ask for approval, and that the server declares to be read-only.
    pub read_only_tools: Vec<String>,
    /// The other tools that would ask for approval.
    pub other_tools: Vec<String>,
}

impl ServerTrial {
    /// Waits for the servers to start, and describes each of them.
    pub async fn observe_all(gate: &Gate) -> Vec<Self> {
        gate.servers.settle(Patience::ForInstalls).await;
        let catalog = gate.servers.fresh_catalog(ListKind::Tools, |_| true).await;
        let reports = gate.servers.reports().await;
        let ids = gate.planner.config.servers.with_ids().map(|(id, _)| id);
        ids.zip(reports)
            .map(|(id, report)| Self::observe(gate, &catalog, id, report))
            .collect()
    }

    fn observe(gate: &Gate, catalog: &Catalog, server_id: ServerId, report: ServerReport) -> Self {
        let planner = &gate.planner;
        let plan = &planner.servers[server_id];
        let mut trial = Self {
            report,
            has_profile: plan.profile.is_some(),
            is_remote: planner.config.servers[server_id].remote.is_some(),
            read_only_tools: Vec::new(),
            other_tools: Vec::new(),
        };

        for entry in &catalog.entries {
            let Some(target) = entry.upstream() else {
                continue;
            };
            if target.server_id != server_id {
                continue;
            }
            let decision = planner.baseline_decision(target.subject(&entry.name, &plan.policy));
            if decision.effect != Effect::Ask {
                continue;
            }

            if names_single_tool(&target.name_at_server) && entry.is_read_only() {
                trial.read_only_tools.push(target.name_at_server.clone());
            } else {
                trial.other_tools.push(target.name_at_server.clone());
            }
        }
        trial
    }
}

/// Whether `name`, as an item of `auto_approve`, would approve only that tool. A server must not be
/// able to widen its own approval by how it names a tool.
fn names_single_tool(name: &str) -> bool {
    !name.contains(['*', '?']) && Traffic::from_name(name) == Traffic::Tool
}
