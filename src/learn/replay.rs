//! Makes the decisions in a log again, under another policy.
//!
//! A decision is reported as changed only if the log and the policy alone settle it. The others
//! are counted as skipped.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use ravenclaws_audit::read::{LogEntries, LogLine};
use ravenclaws_audit::recorded_policy;
use ravenclaws_gateway::catalog::{self, CodeModeTool};
use ravenclaws_gateway::plan::{Planner, RuleInputs};
use ravenclaws_gateway::tools::BuiltinTool;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_policy::{GET_PROMPTS, READ_RESOURCES, Subject, server_section};
use ravenclaws_protocol::{Check, Decision, DecisionSource, Effect, Method, sha256_hex};
use serde_json::json;

use super::MAX_REMEMBERED;
use super::history::{Attempt, CallFingerprint, LogHistory, LoggedCall, LoggedEvent, RefusedFile};
use super::scope::{HostUse, PolicyScope};

/// These checks deny or ask because of how things stand at the moment, and not because of the
/// policy.
const CIRCUMSTANTIAL_CHECKS: [Check; 13] = [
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
/// The annotations of a tool that a rule can read.
const ANNOTATIONS: [&str; 4] = [
    "readOnlyHint",
    "destructiveHint",
    "idempotentHint",
    "openWorldHint",
];
const GRANTED_REASON: &str = "it is granted";

/// A decision that the candidate policy would make otherwise.
pub struct ChangedDecision {
    pub line: LogLine,
    /// The tool, if the decision is on a call.
    pub tool: Option<String>,
    /// The file, if the decision is on one. A `jail` record may list several.
    pub path: Option<String>,
    pub old_effect: Effect,
    pub new_decision: Decision,
}

impl ChangedDecision {
    fn new(event: LoggedEvent, new_decision: Decision) -> Self {
        let mut change = Self {
            line: event.line,
            tool: None,
            path: None,
            old_effect: event.effect,
            new_decision,
        };
        match event.attempt {
            Attempt::Call(call) => change.tool = Some(call.tool),
            Attempt::File(file) => change.path = Some(file.path.display().to_string()),
            Attempt::Connection(_) => {}
        }
        change
    }
}

#[derive(Default)]
pub struct ReplayCounts {
    /// Decisions that were made again, whether or not they changed.
    pub replayed: u64,
    pub changed: u64,
    /// Decisions that the log and a policy alone do not settle.
    pub skipped: u64,
}

/// Calls `on_change` with each decision that `candidate` would make otherwise. The candidate may be
/// the policy that is `in_force`.
pub fn replay(
    in_force: &Planner,
    candidate: &Planner,
    entries: LogEntries,
    mut on_change: impl FnMut(ChangedDecision),
) -> io::Result<ReplayCounts> {
    let mut filter = ReplayFilter::new(in_force)?;
    let mut history = LogHistory::new(entries);
    let mut counts = ReplayCounts::default();

    while let Some(event) = history.next_event()? {
        if filter.is_circumstantial(&event) {
            counts.skipped += 1;
            continue;
        }
        let Some(decision) = decide_again(candidate, &event) else {
            counts.skipped += 1;
            continue;
        };

        if decision.effect == event.effect {
            counts.replayed += 1;
        } else if filter.is_irreproducible(&event) {
            counts.skipped += 1;
        } else {
            counts.replayed += 1;
            counts.changed += 1;
            on_change(ChangedDecision::new(event, decision));
        }
    }

    counts.skipped += history.incomplete_calls;
    Ok(counts)
}

/// Recognises the decisions that something other than the policy made.
struct ReplayFilter<'a> {
    in_force: &'a Planner,
    in_force_hash: String,
    /// The calls that needed approval because of their circumstances.
    asked_by_circumstance: HashSet<CallFingerprint>,
    /// The calls that a person approved, which may have widened their jails.
    approved: HashSet<CallFingerprint>,
}

impl<'a> ReplayFilter<'a> {
    fn new(in_force: &'a Planner) -> io::Result<Self> {
        let redactor = Redactor::new(in_force.config.secrets.clone());
        let policy = recorded_policy(&in_force.config, &redactor)?;
        Ok(Self {
            in_force,
            in_force_hash: sha256_hex(policy),
            asked_by_circumstance: HashSet::new(),
            approved: HashSet::new(),
        })
    }

    /// Whether circumstances decided the event. This must see every event in order, because it
    /// remembers the approvals that explain later events.
    fn is_circumstantial(&mut self, event: &LoggedEvent) -> bool {
        let Some(decision) = &event.decision else {
            return matches!(event.attempt, Attempt::Connection(_))
                && self.approved.contains(&event.fingerprint);
        };

        if decision.is_by_check(Check::Approvals) {
            if decision.effect == Effect::Allow && self.approved.len() < MAX_REMEMBERED {
                self.approved.insert(event.fingerprint);
            }
            return self.asked_by_circumstance.contains(&event.fingerprint);
        }

        if !is_by_circumstance(decision) {
            return false;
        }
        if decision.approval.is_some() && self.asked_by_circumstance.len() < MAX_REMEMBERED {
            self.asked_by_circumstance.insert(event.fingerprint);
        }
        true
    }

    /// Whether the very policy that made a decision would now make another. The cause is then
    /// something that the log does not hold, such as a redacted argument or a changed link.
    fn is_irreproducible(&self, event: &LoggedEvent) -> bool {
        event.policy_hash == self.in_force_hash
            && decide_again(self.in_force, event).is_none_or(|again| again.effect != event.effect)
    }
}

fn is_by_circumstance(decision: &Decision) -> bool {
    if matches!(decision.source, DecisionSource::Circumstance(_)) {
        return true;
    }
    // What follows from an allowed call is allowed under `protocol`. That is replayed, because a
    // rule could have stopped it.
    decision.effect != Effect::Allow
        && CIRCUMSTANTIAL_CHECKS
            .iter()
            .any(|check| decision.is_by_check(*check))
}

/// What `planner` decides about the event, or `None` if the log and the policy do not settle that.
fn decide_again(planner: &Planner, event: &LoggedEvent) -> Option<Decision> {
    let server = event.server.as_deref();
    match &event.attempt {
        Attempt::Call(call) => {
            let planner = planner.for_principal(&Arc::new(call.principal.clone()));
            decide_call(&planner, call, event)
        }
        Attempt::Connection(connection) => {
            decide_connection(PolicyScope::find(planner, server)?, connection)
        }
        Attempt::File(file) => Some(decide_file(PolicyScope::find(planner, server)?, file)),
    }
}

fn decide_connection(scope: PolicyScope<'_>, connection: &HostUse) -> Option<Decision> {
    if scope.allows_connection(connection) {
        return Some(Decision::allow(Check::AllowedDomains, GRANTED_REASON));
    }
    scope.hosts().check(&connection.to).err()
}

fn decide_file(scope: PolicyScope<'_>, file: &RefusedFile) -> Decision {
    match scope.paths().check(&file.path, file.access) {
        Ok(_) => Decision::allow(Check::AllowedPaths, GRANTED_REASON),
        Err(refusal) => refusal.decision(&file.path, file.access, &server_section("")),
    }
}

fn decide_call(planner: &Planner, call: &LoggedCall, event: &LoggedEvent) -> Option<Decision> {
    let was_hidden = event
        .decision
        .as_ref()
        .is_some_and(|decision| decision.is_by_check(Check::Tools));

    let mut decision = if event.server.is_some() {
        decide_server_call(planner, call)?
    } else if let Some(method) = call.method {
        // The record of a hidden resource or prompt does not say whose it was.
        if was_hidden || ![READ_RESOURCES, GET_PROMPTS].contains(&call.tool.as_str()) {
            return None;
        }
        planner.explain_skill_or_prompt(&call.tool, method, call.rule_inputs())?
    } else if let Some(tool) = CodeModeTool::from_name(&call.tool) {
        decide_code_mode_call(planner, call, tool)
    } else if was_hidden && let Some(denial) = deny_hidden_builtin(planner, call) {
        denial
    } else {
        planner.explain(&call.tool, call.rule_inputs())
    };

    // These requests never ask. Unless an earlier approval covered them, they are denied.
    let never_asks = matches!(call.method, Some(Method::Complete | Method::Unsubscribe));
    if never_asks && decision.effect == Effect::Ask && event.effect != Effect::Ask {
        decision.effect = Effect::Deny;
    }
    Some(decision)
}

/// `None` if the log lacks the call's arguments, or if the decision depends on the tool's
/// annotations, which the log never holds.
fn decide_server_call(planner: &Planner, call: &LoggedCall) -> Option<Decision> {
    if call.is_abridged {
        return None;
    }
    let decision = planner.explain(&call.tool, call.rule_inputs());

    let rules = &planner.config.rules;
    if !rules.iter().any(|rule| rule.reads_annotations()) {
        return Some(decision);
    }
    for combination in 0..1 << ANNOTATIONS.len() {
        let inputs = RuleInputs {
            definition: &annotated_definition(combination),
            ..call.rule_inputs()
        };
        if planner.explain(&call.tool, inputs).effect != decision.effect {
            return None;
        }
    }
    Some(decision)
}

/// The definition of a tool whose [`ANNOTATIONS`] are the bits of `combination`.
fn annotated_definition(combination: u32) -> String {
    let mut definition = json!({});
    for (bit, name) in ANNOTATIONS.iter().enumerate() {
        definition["annotations"][name] = json!(combination & (1 << bit) != 0);
    }
    definition.to_string()
}

/// Decides the call whatever listing the config has, because a flag of the logged run may have
/// chosen code mode.
fn decide_code_mode_call(planner: &Planner, call: &LoggedCall, tool: CodeModeTool) -> Decision {
    let definition = tool.definition(&planner.config.limits).to_string();
    let inputs = RuleInputs {
        definition: &definition,
        ..call.rule_inputs()
    };
    let planned = planner.plan_code_mode(tool, &call.arguments);
    planner
        .decide(Subject::Builtin(tool.name()), &planned.plan, inputs)
        .decision()
}

/// The denial of a call to a built-in tool, if `planner` hides that tool from the caller.
fn deny_hidden_builtin(planner: &Planner, call: &LoggedCall) -> Option<Decision> {
    let tool = BuiltinTool::from_name(&call.tool)?;
    let reason =
        catalog::builtin_hidden_reason(&planner.config, &planner.policy, &call.principal, tool)?;
    Some(Decision::deny(
        Check::Tools,
        reason,
        "see `ravenclaws mcp list`",
    ))
}
