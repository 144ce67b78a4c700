//! Answers a client's listings from the catalog. A listing runs nothing, so it needs no ticket.

use std::collections::BTreeSet;
use std::sync::Arc;

use ravenclaws_policy::{GET_PROMPTS, Plan, PolicyVerdict, READ_RESOURCES, Subject, Traffic};
use ravenclaws_protocol::compat::{Era, INSTANCES_KEY};
use ravenclaws_protocol::wire::{self, Object};
use ravenclaws_protocol::{Effect, ListKind, Raw, Reply};
use serde_json::{Value, json};

use super::Gate;
use super::chain::is_chained;
use crate::catalog::{self, CatalogEntry};
use crate::plan::RuleInputs;
use crate::skills;
use crate::upstream::SubscribedResource;

/// A whole list, on one page. `meta` is the request's.
pub async fn list(gate: &Arc<Gate>, list: ListKind, era: Era, meta: Option<&Raw>) -> Reply {
    gate.servers.fresh_catalog(list, |_| true).await;
    // The config may have changed while a server was starting.
    let gate = gate.current();

    let mut result = Object::empty();
    if let Some((_, wrapped)) = gate.servers.wrapped() {
        if !wrapped.has(list) {
            return Reply::error(
                wire::METHOD_NOT_FOUND,
                format!("the server has no {}", list.key()),
            );
        }
        match wrapped.list(list) {
            Some(Ok(listed)) => result = listed.other_members.clone(),
            Some(Err(error)) => return error.clone(),
            None => {}
        }
    }
    if is_chained(meta) {
        let instances = json!(inner_instances(&gate)).to_string();
        result = result.set_in("_meta", INSTANCES_KEY, &instances).into();
    }

    let catalog = gate.servers.catalog().await;
    let items = catalog.listing_json(list, era, &builtin_items(&gate, list));
    Reply::success(era.without_caching(&result).with(list.key(), &items).into())
}

/// Every instance that our servers draw on, by which an outer one notices a circle.
fn inner_instances(gate: &Gate) -> BTreeSet<String> {
    let mut instances = BTreeSet::new();
    for (_, _, server) in gate.servers.iter() {
        if let Some(lists) = server.upstream.lists() {
            instances.extend(lists.instances());
        }
    }
    instances
}

/// Whether the flags leave us our own skills or prompts, which go by the name of this method.
pub(super) fn offers_builtin(gate: &Gate, method: &str) -> bool {
    let config = &gate.planner.config;
    config.has_builtin_tools && catalog::exclusion_reason(config, [method; 2], None).is_none()
}

/// Whether our own prompts, or our skills as resources, are listed.
pub fn lists_builtin(gate: &Gate, list: ListKind) -> bool {
    let method = if list == ListKind::Prompts {
        GET_PROMPTS
    } else {
        READ_RESOURCES
    };
    offers_builtin(gate, method)
        && gate
            .planner
            .baseline_decision(Subject::Builtin(method))
            .effect
            != Effect::Deny
}

fn builtin_items(gate: &Gate, list: ListKind) -> Vec<String> {
    match list {
        ListKind::Resources if lists_builtin(gate, list) => {
            let skills = gate.planner.skills();
            skills
                .iter()
                .map(|skill| skill.as_resource().to_string())
                .collect()
        }
        ListKind::Prompts if lists_builtin(gate, list) => {
            skills::prompts().map(|prompt| prompt.to_string()).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether a subscription from an earlier policy may stay under this gate's.
pub(super) fn may_stay_subscribed(gate: &Gate, resource: &SubscribedResource) -> bool {
    let planner = &gate.planner;
    let Some(id) = planner
        .config
        .servers
        .find_id(|server| server.name == resource.server)
    else {
        return false;
    };
    let entry = CatalogEntry::for_method(
        id,
        &planner.config.servers[id],
        Traffic::Content,
        READ_RESOURCES,
        String::new(),
    );
    // No URI is given, so a rule that reads one counts against every subscription.
    let particulars = RuleInputs {
        principal: &resource.principal,
        arguments: &Value::Null.into(),
        definition: "",
    };
    let plan = Plan::default();
    matches!(
        planner.decide(planner.subject(&entry), &plan, particulars),
        PolicyVerdict::Allow(_)
    )
}
