//! The decision in a record of the log.

use ravenclaws_audit::read::Record;
use ravenclaws_protocol::{Decision, DecisionSource};

/// How the first release began the reason of a user's rule, and of nothing else.
const RULE_REASON: &str = "a rule ";
/// What the first release said of a tool that was not on offer.
const ABSENCE_REASONS: [&str; 6] = [
    "this access is read-only",
    "there is no tool",
    "is not running",
    "is still starting",
    "mcp pins",
    "in code mode",
];

/// The first release recorded no `source`, so in its records only the wording of the reason tells it.
pub fn decision_in(record: &Record) -> Option<Decision> {
    let mut decision: Decision = record.get("decision")?;
    if record.value("decision")["source"].is_null() {
        if decision.reason.starts_with(RULE_REASON) {
            decision.source = DecisionSource::Rule;
        } else if decision.is_by_check("tools")
            && ABSENCE_REASONS
                .iter()
                .any(|words| decision.reason.contains(words))
        {
            decision.source = DecisionSource::Circumstance;
        }
    }
    Some(decision)
}
