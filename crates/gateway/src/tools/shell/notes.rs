//! Chooses which of a jail's refusals a command's result explains.
//!
//! Programs try much that they can do without, so a command that went well hears little. The words
//! below are other programs'. They only choose notes, so a miss costs a hint and nothing more.

use std::path::PathBuf;
use std::sync::Arc;

use ravenclaws_audit::Recorder;
use ravenclaws_config::EditAdvice;
use ravenclaws_jail::{JailMode, Violation};
use ravenclaws_policy::SECURITY_SECTION;
use ravenclaws_policy::paths::{Access, PathRefusal, PathRules};
use ravenclaws_sys::paths;

use crate::jail::{ProgramSpec, Symptoms, Violations, explain_violation};

/// How C's library, Node and Java report `EACCES`, less a first letter whose case varies.
const DENIAL_WORDS: [&str; 3] = ["ermission denied", "EACCES", "AccessDeniedException"];
/// Output with one of these may tell of a failure that the exit code does not.
const TROUBLE_WORDS: [&str; 6] = ["rror", "ERR", "ailed", "FAIL", "efused", "xception"];
/// How many lines that report a denial are looked at.
const MAX_COMPLAINTS: usize = 20;
/// How many words of such a line are looked up as programs.
const MAX_WORDS: usize = 32;

/// What is needed to explain the refusals of one command's jail.
pub(super) struct RefusalNotes {
    /// `None` if the jail is off.
    rules: Option<PathRules>,
    cwd: PathBuf,
    /// Whether the command sends errors to its standard output, as `make 2>&1 | tail` does.
    pub merges_streams: bool,
    pub advice: Arc<EditAdvice>,
}

impl RefusalNotes {
    pub fn new(spec: &ProgramSpec) -> Self {
        let rules = match &spec.mode {
            JailMode::Jailed(rules) => Some(rules.paths.clone()),
            JailMode::Off | JailMode::Chained | JailMode::Container => None,
        };
        Self {
            rules,
            cwd: spec.cwd.clone(),
            merges_streams: spec
                .argv
                .iter()
                .any(|word| word.contains("2>&1") || word.contains("|&")),
            advice: spec.advice.clone(),
        }
    }

    /// Logs the `violations`, and explains those that may have been in the way of a command that has
    /// printed `streams`.
    pub fn report(
        &self,
        violations: &Violations,
        recorder: &Recorder,
        streams: [&str; 2],
        has_failed: bool,
    ) -> Vec<String> {
        let complaints: Vec<&str> = streams
            .into_iter()
            .flat_map(|stream| stream.lines().rev())
            .filter(|line| DENIAL_WORDS.iter().any(|words| line.contains(words)))
            .take(MAX_COMPLAINTS)
            .collect();
        for line in &complaints {
            if let Some(violation) = self.refused_program(line) {
                violations.add(violation);
            }
        }

        let symptoms = Symptoms {
            has_failed: has_failed || violations.made_a_program_fail(),
            complaints: &complaints,
        };
        let mut reported = violations.report_by(recorder, &symptoms);
        if !has_failed {
            // Scripts try a port until its server is up. That fails a program, but nothing was refused.
            reported.retain(|violation| !matches!(violation, Violation::ClosedPort { .. }));
        }
        if reported.is_empty() {
            return Vec::new();
        }

        let went_well = !symptoms.has_failed
            && complaints.is_empty()
            && !streams.into_iter().any(tells_of_trouble);
        let mut notes = Vec::new();
        for violation in &reported {
            let note = explain_violation(violation, SECURITY_SECTION, &self.advice);
            if went_well && let Some(calmer) = in_passing(violation, &note) {
                notes.push(calmer);
            } else {
                notes.push(note);
            }
        }
        notes
    }

    /// The program that `complaint` names, if the jail cannot read it. The kernel refuses to run such a
    /// program without asking the broker, so nothing else reports it.
    fn refused_program(&self, complaint: &str) -> Option<Violation> {
        let rules = self.rules.as_ref()?;
        let words = complaint.split([' ', ':', '\'', '"', '`', '‘', '’']);
        words
            .filter(|word| word.contains('/'))
            .take(MAX_WORDS)
            .find_map(|word| {
                let path = paths::real_path(&self.cwd.join(word)).ok()?;
                let is_refused = paths::is_executable(&path)
                    && rules.check(&path, Access::Read) == Err(PathRefusal::Outside);
                is_refused.then(|| Violation::Refused {
                    path: path.display().to_string(),
                    access: Access::Read,
                    why: PathRefusal::Outside,
                })
            })
    }
}

fn tells_of_trouble(output: &str) -> bool {
    TROUBLE_WORDS.iter().any(|word| output.contains(word))
}

/// Rewords the `note` of a host or a file to read, for a command that went well without it. That is
/// mostly a tool's telemetry, or its look for updates or for a login, and nothing to act on.
fn in_passing(violation: &Violation, note: &str) -> Option<String> {
    let (reason, fix) = note.strip_prefix("Refused: ")?.split_once(". Fix: ")?;
    match violation {
        Violation::Network(_) => {
            let host = reason.strip_suffix(" is not an allowed host")?;
            Some(format!(
                "The command went on without {host}, which is not an allowed host. If it needs that, {fix}"
            ))
        }
        Violation::Refused { path, access, .. } if !access.writes() => Some(format!(
            "The command went on without {path}, which it may not read."
        )),
        _ => None,
    }
}
