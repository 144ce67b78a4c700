//! Collects what a jail has refused, for the log and for the call's result.
//!
//! The collection is bounded, whatever the jailed program does. In the result, each violation comes
//! with the setting that would allow it.

use std::mem;
use std::sync::{Arc, Mutex};

use ravenclaws_audit::Recorder;
use ravenclaws_audit::record::{JailRecord, Record};
use ravenclaws_jail::{Violation, ViolationSeverity};
use ravenclaws_protocol::lock;
use serde_json::json;

/// The limit is for each severity, so that routine violations cannot crowd out the others.
const MAX_PER_SEVERITY: usize = 200;
const MAX_EXPLAINED: usize = 6;

/// The violations of a jail that have not been reported yet. Clones share one collection.
#[derive(Clone, Default)]
pub struct Violations(Arc<Mutex<Unreported>>);

#[derive(Default)]
struct Unreported {
    violations: Vec<Violation>,
    /// How many further violations found no room.
    omitted: u64,
}

impl Violations {
    pub fn add(&self, violation: Violation) {
        let mut unreported = lock(&self.0);
        let of_same_severity = unreported
            .violations
            .iter()
            .filter(|earlier| earlier.severity() == violation.severity())
            .count();

        if of_same_severity == MAX_PER_SEVERITY {
            unreported.omitted += 1;
        } else if !unreported.violations.contains(&violation) {
            unreported.violations.push(violation);
        }
    }

    /// Whether one of the violations means that the program's work is not done.
    pub fn fail_the_call(&self) -> bool {
        lock(&self.0)
            .violations
            .iter()
            .any(Violation::fails_the_call)
    }

    /// Logs all violations since the last report, and returns explanations for the first few that
    /// have at least `min_severity`. `section` is where the config has the jail's grants.
    pub fn report(
        &self,
        recorder: &Recorder,
        section: &str,
        min_severity: ViolationSeverity,
    ) -> Vec<String> {
        let Unreported {
            mut violations,
            omitted,
        } = mem::take(&mut *lock(&self.0));

        if !violations.is_empty() {
            recorder.note(&Record::Jail(JailRecord {
                violations: json!(violations),
                more: omitted,
            }));
        }

        violations.retain(|violation| {
            violation.severity() >= min_severity && !violation.is_unremarkable()
        });
        // Within a rank the latest comes first, because it is the likeliest cause of a failure.
        violations.reverse();
        violations.sort_by_key(explanation_rank);

        violations
            .iter()
            .take(MAX_EXPLAINED)
            .map(|violation| violation.explain(section))
            .collect()
    }
}

/// Violations of a lower rank are explained first.
fn explanation_rank(violation: &Violation) -> u8 {
    match violation.severity() {
        ViolationSeverity::Unnoticed | ViolationSeverity::Notable => 0,
        ViolationSeverity::Routine => 1,
        ViolationSeverity::Incidental => 2,
    }
}
