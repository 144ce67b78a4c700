//! Past decisions, made again by another policy.

use std::collections::HashSet;
use std::io;

use ravenclaws_audit::read::{LogEntries, LogLine};
use ravenclaws_audit::recorded_policy;
use ravenclaws_gateway::catalog;
use ravenclaws_gateway::catalog::Code;
use ravenclaws_gateway::plan::{Planner, RuleInputs};
use ravenclaws_gateway::tools::Builtin;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_policy::{GET_PROMPTS, READ_RESOURCES, Subject, server_section};
use ravenclaws_protocol::{Check, Decision, DecisionSource, Effect, Method, sha256_hex};
use serde_json::json;

use super::MAX_KEPT;
use super::past::{self, Act, Call, Event, Past};

/// These checks speak for the moment, and not for the policy.
const CIRCUMSTANCES: [Check; 13] = [
    Check::State,
    Check::Paused,
    Check::DataFlow,
    Check::RateLimit,
    Check::ToolHooks,
    Check::Arguments,
    Check::Read,
    Check::McpServers,
    Check::Protocol,
    Check::Sandbox,
    Check::Shell,
    Check::Client,
    Check::SelfApproval,
];
const HINTS: [&str; 4] = [
    "readOnlyHint",
    "destructiveHint",
    "idempotentHint",
    "openWorldHint",
];

pub struct Changed {
    pub record: LogLine,
    /// The file, where the record has several.
    pub path: Option<String>,
    pub was: Effect,
    pub now: Decision,
}

#[derive(Default)]
pub struct Tally {
    pub replayed: u64,
    pub changed: u64,
    /// Decisions that the log and a policy alone do not settle.
    pub skipped: u64,
}

fn is_circumstantial(decision: &Decision) -> bool {
    // What follows from an allowed call passes under `protocol`, and a rule could have stopped it.
    let is_check = |check: &Check| decision.effect != Effect::Allow && decision.is_by_check(*check);
    matches!(decision.source, DecisionSource::Circumstance(_)) || CIRCUMSTANCES.iter().any(is_check)
}

/// `None` if the decision depends on the tool's annotations, which the log does not hold.
fn server_call(planner: &Planner, call: &Call) -> Option<Decision> {
    let decision = planner.explain(&call.tool, call.particulars());
    if !planner
        .config
        .rules
        .iter()
        .any(|rule| rule.reads_annotations())
    {
        return Some(decision);
    }
    for combination in 0..1 << HINTS.len() {
        let mut definition = json!({});
        for (bit, hint) in HINTS.iter().enumerate() {
            definition["annotations"][hint] = json!(combination & (1 << bit) != 0);
        }
        let particulars = RuleInputs {
            definition: &definition.to_string(),
            ..call.particulars()
        };
        if planner.explain(&call.tool, particulars).effect != decision.effect {
            return None;
        }
    }
    Some(decision)
}

fn call_decision(planner: &Planner, call: &Call, event: &Event) -> Option<Decision> {
    let was_hidden = event
        .record
        .get::<Decision>("decision")
        .is_some_and(|then| then.is_by_check(Check::Tools));
    let method = Method::from_name(&event.record.text("method"));
    let mut decision = if event.server.is_some() {
        if event.record.raw("abridged").is_some() {
            return None;
        }
        server_call(planner, call)?
    } else if let Some(method) = method {
        // The record of a hidden resource or prompt does not say whose it was.
        if was_hidden || ![READ_RESOURCES, GET_PROMPTS].contains(&call.tool.as_str()) {
            return None;
        }
        planner.explain_skill_or_prompt(&call.tool, method, call.particulars())?
    } else if let Some(tool) = Code::named(&call.tool) {
        // A flag of that run may have chosen code mode.
        let definition = tool.definition(&planner.config.limits).to_string();
        let particulars = RuleInputs {
            definition: &definition,
            ..call.particulars()
        };
        planner
            .decide(
                Subject::Builtin(tool.name()),
                &planner.plan_code_mode(tool, &call.arguments).plan,
                particulars,
            )
            .decision()
    } else if was_hidden
        && let Some(tool) = Builtin::named(&call.tool)
        && let Some(reason) =
            catalog::hidden_builtin(&planner.config, (&planner.policy, &call.principal), tool)
    {
        Decision::deny(Check::Tools, reason, "see `ravenclaws mcp list`")
    } else {
        planner.explain(&call.tool, call.particulars())
    };
    // These requests never ask. Unless an earlier approval covered them, they are denied.
    let never_asks = matches!(method, Some(Method::Complete | Method::Unsubscribe));
    if never_asks && decision.effect == Effect::Ask && event.effect() != Effect::Ask {
        decision.effect = Effect::Deny;
    }
    Some(decision)
}

/// `None` if the log and the policy do not settle it.
fn decided(planner: &Planner, event: &Event) -> Option<Decision> {
    let Event {
        act, server: name, ..
    } = event;
    let server = || match name {
        Some(name) => planner
            .config
            .servers
            .find_id(|server| server.name == *name)
            .map(Some),
        None => Some(None),
    };
    let allowed = |rule: Check| Decision::allow(rule, "it is granted");
    match act {
        Act::Call(call) => call_decision(
            &planner.for_principal(&call.principal.clone().into()),
            call,
            event,
        ),
        Act::Connection { to, is_shell } if past::reaches(planner, server()?, to, *is_shell) => {
            Some(allowed(Check::AllowedDomains))
        }
        Act::Connection { to, .. } => server()?
            .map_or(&planner.policy.hosts, |index| {
                &planner.servers[index].policy.hosts
            })
            .check(to)
            .err(),
        Act::File { path, access, .. } => {
            let refusal = past::paths_of(planner, server()?)
                .check(path, *access)
                .err();
            Some(refusal.map_or(allowed(Check::AllowedPaths), |it| {
                it.decision(path, *access, &server_section(""))
            }))
        }
    }
}

/// Leaves out the decisions that something other than the policy made.
struct Sieve<'a> {
    in_force: &'a Planner,
    in_force_hash: String,
    /// The calls that asked because of their circumstances, by their likeness.
    asked_by_circumstance: HashSet<u64>,
    /// The calls that a person approved, which may have widened their jails.
    approved: HashSet<u64>,
}

impl Sieve<'_> {
    fn is_circumstantial(&mut self, event: &Event) -> bool {
        let Some(then) = event.record.get::<Decision>("decision") else {
            return matches!(event.act, Act::Connection { .. })
                && self.approved.contains(&event.likeness);
        };
        if then.is_by_check(Check::Approvals) {
            if then.effect == Effect::Allow && self.approved.len() < MAX_KEPT {
                self.approved.insert(event.likeness);
            }
            return self.asked_by_circumstance.contains(&event.likeness);
        }
        let is_circumstantial = is_circumstantial(&then);
        if is_circumstantial
            && then.approval.is_some()
            && self.asked_by_circumstance.len() < MAX_KEPT
        {
            self.asked_by_circumstance.insert(event.likeness);
        }
        is_circumstantial
    }

    /// Whether the very policy that made a decision would now make another. The cause is then something that the log
    /// does not hold, such as a redacted argument or a link that has changed.
    fn is_irreproducible(&self, event: &Event) -> bool {
        event.policy == self.in_force_hash
            && decided(self.in_force, event).is_none_or(|again| again.effect != event.effect())
    }
}

/// Shows `each` the decisions that the `candidate` would make otherwise. It may be the policy that is `in_force`.
pub fn replay(
    in_force: &Planner,
    candidate: &Planner,
    entries: LogEntries,
    mut each: impl FnMut(Changed),
) -> io::Result<Tally> {
    let screen = Redactor::new(in_force.config.secrets.clone());
    let mut sieve = Sieve {
        in_force,
        in_force_hash: sha256_hex(recorded_policy(&in_force.config, &screen)?),
        asked_by_circumstance: HashSet::new(),
        approved: HashSet::new(),
    };
    let mut past = Past::new(entries);
    let mut tally = Tally::default();
    while let Some(event) = past.next()? {
        let was = event.effect();
        let now = if sieve.is_circumstantial(&event) {
            None
        } else {
            decided(candidate, &event)
        };
        match now {
            Some(now) if now.effect == was => tally.replayed += 1,
            Some(now) if !sieve.is_irreproducible(&event) => {
                tally.replayed += 1;
                tally.changed += 1;
                let path = if let Act::File { path, .. } = &event.act {
                    Some(path.display().to_string())
                } else {
                    None
                };
                each(Changed {
                    record: event.record,
                    path,
                    was,
                    now,
                });
            }
            _ => tally.skipped += 1,
        }
    }
    Ok(Tally {
        skipped: tally.skipped + past.abridged,
        ..tally
    })
}
