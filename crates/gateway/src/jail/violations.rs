//! Collects what a jail has refused, for the log and for the call's result.
//!
//! The collection is bounded, whatever the jailed program does. In the result, each violation comes
//! with the setting that would allow it.

use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex};

use ravenclaws_audit::Recorder;
use ravenclaws_audit::record::{JailRecord, Record};
use ravenclaws_config::EditAdvice;
use ravenclaws_jail::{Violation, ViolationSeverity, explain_decision};
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_protocol::{Check, lock};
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
    /// Those that are in the log, and that matter only if their program goes on to fail.
    unexplained: Vec<Violation>,
    has_program_failed: bool,
}

/// The signs that violations were in a command's way.
pub struct Symptoms<'a> {
    pub has_failed: bool,
    /// The lines of its output that report a denial.
    pub complaints: &'a [&'a str],
}

impl Symptoms<'_> {
    /// Whether a complaint names the file that `violation` refused.
    fn name(&self, violation: &Violation) -> bool {
        let (Violation::Refused { path, .. } | Violation::AncestorListing { path }) = violation
        else {
            return false;
        };
        let name = Path::new(path).file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| self.complaints.iter().any(|line| names_file(line, name)))
    }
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

    /// Notes that a program has failed after it was refused something.
    pub fn note_failed_program(&self) {
        lock(&self.0).has_program_failed = true;
    }

    /// Whether that has happened since the last report.
    pub fn made_a_program_fail(&self) -> bool {
        lock(&self.0).has_program_failed
    }

    /// Whether one of the violations means that the program's work is not done.
    pub fn fail_the_call(&self) -> bool {
        lock(&self.0)
            .violations
            .iter()
            .any(Violation::fails_the_call)
    }

    /// Logs all violations since the last report, and returns the first few that have at least
    /// `min_severity`.
    pub fn report(&self, recorder: &Recorder, min_severity: ViolationSeverity) -> Vec<Violation> {
        let Unreported {
            mut violations,
            omitted,
            ..
        } = mem::take(&mut *lock(&self.0));
        record(recorder, &violations, omitted, Vec::new());

        violations.retain(|violation| has_severity(violation, min_severity));
        most_telling(violations, explanation_rank)
    }

    /// Like [`Self::report`], for a command. The more it looks as if a violation was in its way, the
    /// more are returned.
    pub fn report_by(&self, recorder: &Recorder, symptoms: &Symptoms<'_>) -> Vec<Violation> {
        let mut unreported = lock(&self.0);
        let Unreported {
            mut violations,
            omitted,
            mut unexplained,
            ..
        } = mem::take(&mut *unreported);

        // A job may fail some time after the refusal, when its output has been read once already.
        unexplained.retain(|earlier| !violations.contains(earlier));
        if symptoms.has_failed || !symptoms.complaints.is_empty() {
            violations.splice(..0, mem::take(&mut unexplained));
        }

        let names_one = violations.iter().any(|it| symptoms.name(it));
        let min_severity = if !symptoms.complaints.is_empty() && !names_one {
            ViolationSeverity::Incidental
        } else if symptoms.has_failed {
            ViolationSeverity::Routine
        } else {
            ViolationSeverity::Notable
        };

        let mut blamed = Vec::new();
        let mut explained = Vec::new();
        for (index, violation) in violations.iter().enumerate() {
            let is_named = symptoms.name(violation);
            let is_suspect = min_severity < ViolationSeverity::Notable
                && has_severity(violation, ViolationSeverity::Routine);
            if is_named || is_suspect {
                blamed.push(index);
            }
            if is_named || has_severity(violation, min_severity) {
                explained.push(violation.clone());
            } else if has_severity(violation, ViolationSeverity::Routine) {
                unexplained.push(violation.clone());
            }
        }
        unexplained.drain(..unexplained.len().saturating_sub(MAX_PER_SEVERITY));
        unreported.unexplained = unexplained;
        drop(unreported);

        record(recorder, &violations, omitted, blamed);
        most_telling(explained, |violation| {
            if symptoms.name(violation) {
                explanation_rank(violation).min(1)
            } else {
                explanation_rank(violation)
            }
        })
    }
}

/// Says what happened and how to fix it. `section` is where the config has the jail's grants.
pub fn explain_violation(violation: &Violation, section: &str, advice: &EditAdvice) -> String {
    let (path, access, why) = match violation {
        Violation::Refused { path, access, why } => (Path::new(path), *access, why),
        Violation::AncestorListing { path } => {
            (Path::new(path), Access::List, &PathRefusal::Outside)
        }
        _ => return advice.complete_note(&violation.explain(section)),
    };
    let mut decision = why.decision(path, access, section);
    let is_guarded_draft = matches!(why, PathRefusal::Protected(_)) && is_draft_name(path);
    if !decision.is_by_check(Check::AllowedPaths) && !is_guarded_draft {
        return advice.complete_note(&violation.explain(section));
    }

    if access == Access::Write
        && let Some(folder) = advice.folder_for_new_file(path)
    {
        decision.fix = why.decision(folder, access, section).fix;
    }
    explain_decision("Refused", advice.complete_decision(decision))
}

/// Whether `path` has a name such as programs choose for a file that is to replace another.
fn is_draft_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_from_sed = name.starts_with("sed") && name.len() == "sedXXXXXX".len();
    is_from_sed || name.contains(".tmp")
}

fn record(recorder: &Recorder, violations: &[Violation], more: u64, blamed: Vec<usize>) {
    if !violations.is_empty() {
        recorder.note(&Record::Jail(JailRecord {
            violations: json!(violations),
            more,
            blamed,
        }));
    }
}

fn has_severity(violation: &Violation, min_severity: ViolationSeverity) -> bool {
    violation.severity() >= min_severity && !violation.is_unremarkable()
}

fn most_telling(mut violations: Vec<Violation>, rank: impl Fn(&Violation) -> u8) -> Vec<Violation> {
    // Within a rank the latest comes first, because it is the likeliest cause of a failure.
    violations.reverse();
    violations.sort_by_cached_key(rank);
    violations.truncate(MAX_EXPLAINED);
    violations
}

/// Violations of a lower rank are explained first. Rank 1 is for those that a complaint names.
fn explanation_rank(violation: &Violation) -> u8 {
    match violation.severity() {
        ViolationSeverity::Unnoticed | ViolationSeverity::Notable => 0,
        ViolationSeverity::Routine => 2,
        ViolationSeverity::Incidental => 3,
    }
}

/// Whether `line` has a path whose last component is `name`.
fn names_file(line: &str, name: &str) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    line.match_indices(name).any(|(start, _)| {
        let after = line[start + name.len()..].trim_start_matches('/');
        !line[..start].ends_with(is_in_name) && !after.starts_with(is_in_name)
    })
}
