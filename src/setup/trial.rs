//! What `install` learns about servers by starting each of them once in its jail.

use ravenclaws_config::ServerId;
use ravenclaws_gateway::catalog::Catalog;
use ravenclaws_gateway::pipeline::Gate;
use ravenclaws_gateway::servers::{Patience, Report};
use ravenclaws_policy::Traffic;
use ravenclaws_protocol::{Effect, List};

/// The state and the tools of one server that has been started on trial.
// RENAME: ServerTrial
pub struct Sighting {
    pub report: Report,
    pub has_profile: bool,
    pub is_remote: bool,
    /// The tools that would ask for approval, and that the server declares to be read-only.
    // RENAME: read_only_tools
    pub reading: Vec<String>,
    /// The other tools that would ask for approval.
    // RENAME: other_tools
    pub others: Vec<String>,
}

impl Sighting {
    /// Waits for the servers to start, and describes each of them.
    // RENAME: observe_all
    pub async fn all(gate: &Gate) -> Vec<Self> {
        gate.servers.settle(Patience::ForInstalls).await;
        let catalog = gate.servers.fresh_catalog(List::Tools, |_| true).await;
        let reports = gate.servers.reports().await;
        let ids = gate.planner.config.servers.with_ids().map(|(id, _)| id);
        ids.zip(reports)
            .map(|(id, report)| Self::observe(gate, &catalog, id, report))
            .collect()
    }

    fn observe(gate: &Gate, catalog: &Catalog, server_id: ServerId, report: Report) -> Self {
        let planner = &gate.planner;
        let plan = &planner.servers[server_id];
        let mut trial = Self {
            report,
            has_profile: plan.profile.is_some(),
            is_remote: planner.config.servers[server_id].remote.is_some(),
            reading: Vec::new(),
            others: Vec::new(),
        };

        for entry in &catalog.entries {
            let Some(target) = entry.behind() else {
                continue;
            };
            if target.server != server_id {
                continue;
            }
            let decision = planner.standing(target.subject(&entry.name, &plan.policy));
            if decision.effect != Effect::Ask {
                continue;
            }

            if names_single_tool(&target.own) && entry.only_inspects() {
                trial.reading.push(target.own.clone());
            } else {
                trial.others.push(target.own.clone());
            }
        }
        trial
    }
}

/// Whether `name`, as an item of `auto_approve`, would approve only that tool. A server must not be
/// able to widen its own approval by how it names a tool.
fn names_single_tool(name: &str) -> bool {
    !name.contains(['*', '?']) && Traffic::of(name) == Traffic::Tool
}
