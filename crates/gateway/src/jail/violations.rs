//! What a jail has stopped, for the log and, with the line that would allow it, for the result.

use std::sync::{Arc, Mutex};

use ravenclaws_audit::Recorder;
use ravenclaws_jail::{Violation, ViolationSeverity};
use ravenclaws_protocol::lock;
use serde_json::json;

/// Of each weight, so that routine stops cannot crowd out the others.
const MAX_KEPT: usize = 200;
const MAX_TOLD: usize = 6;

#[derive(Clone, Default)]
pub struct Violations(Arc<Mutex<Unreported>>);

#[derive(Default)]
struct Unreported {
    stops: Vec<Violation>,
    /// Those that found no room.
    more: u64,
}

impl Violations {
    pub(super) fn add(&self, stop: Violation) {
        let Unreported { stops, more } = &mut *lock(&self.0);
        if stops
            .iter()
            .filter(|kept| kept.severity() == stop.severity())
            .count()
            == MAX_KEPT
        {
            *more += 1;
        } else if !stops.contains(&stop) {
            stops.push(stop);
        }
    }

    /// Logs what was stopped since this was last asked, and explains what weighs at `least` so much.
    /// `section` is where the jail's grants are written.
    pub fn report(
        &self,
        recorder: &Recorder,
        section: &str,
        least: ViolationSeverity,
    ) -> Vec<String> {
        let Unreported { mut stops, more } = std::mem::take(&mut *lock(&self.0));
        if !stops.is_empty() {
            let details = if more > 0 {
                json!({"stopped": stops, "more": more})
            } else {
                json!({"stopped": stops})
            };
            recorder.note("jail", &details);
        }
        stops.retain(|stop| stop.severity() >= least && !stop.is_unremarkable());
        // The last refusal is the likeliest cause.
        stops.reverse();
        stops.sort_by_key(|stop| {
            (
                stop.severity() <= ViolationSeverity::Routine,
                stop.severity() == ViolationSeverity::Incidental,
            )
        });
        stops
            .iter()
            .take(MAX_TOLD)
            .map(|stop| stop.explain(section))
            .collect()
    }
}
