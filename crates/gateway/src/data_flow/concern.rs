//! Why data flow objects to a call, in words for the user and for the log.

use ravenclaws_audit::record::{DataFlowRecord, Record};
use ravenclaws_policy::flow::{FlowLabels, Mode};
use ravenclaws_protocol::{Check, Decision};
use ravenclaws_store::{DataSource, Run};
use serde_json::json;

/// The calls of a run that make sending a danger.
pub(super) struct Exposure {
    pub outside: Vec<DataSource>,
    pub private: Vec<DataSource>,
    /// Whether the sending call itself reads private data.
    reads_private: bool,
}

impl Exposure {
    /// The exposure of a call with these labels. Once the call runs, `own_seq` leaves out what it
    /// has fetched itself, since the model that wrote the call had not seen that.
    pub fn of(run: &Run, labels: FlowLabels, own_seq: Option<u64>) -> Self {
        let of_other_calls = |sources: &[DataSource]| -> Vec<DataSource> {
            let is_other =
                |source: &&DataSource| source.is_elsewhere || Some(source.call) != own_seq;
            sources.iter().filter(is_other).cloned().collect()
        };
        Self {
            outside: of_other_calls(&run.outside),
            private: of_other_calls(&run.private),
            reads_private: labels.private,
        }
    }

    /// The exposure of a call that does harm with no private data, such as a payment.
    pub fn to_orders(run: &Run) -> Self {
        Self {
            outside: run.outside.clone(),
            private: Vec::new(),
            reads_private: false,
        }
    }

    /// Whether a stranger could have given orders, and there is private data for them to be after.
    pub fn has_both(&self) -> bool {
        !self.outside.is_empty() && (self.reads_private || !self.private.is_empty())
    }

    fn describe(&self) -> String {
        let mut facts = Vec::new();
        if !self.outside.is_empty() {
            let sources = describe_sources(&self.outside);
            facts.push(format!("taken in outside content ({sources})"));
        }
        if !self.private.is_empty() {
            let sources = describe_sources(&self.private);
            facts.push(format!("read private data ({sources})"));
        } else if self.reads_private {
            facts.push("this call can read private data".into());
        }
        format!("this run has {}", facts.join(" and "))
    }
}

fn describe_sources(sources: &[DataSource]) -> String {
    let mut described = Vec::new();
    for source in sources {
        let replica = if source.is_elsewhere {
            " of another replica"
        } else {
            ""
        };
        described.push(format!("call {}{replica}: {}", source.call, source.what));
    }
    described.join(", ")
}

/// One objection to a call or a connection.
pub(super) struct Concern {
    /// What the call could do, as in "it could send data to an open destination".
    pub danger: String,
    pub fix: String,
    pub exposure: Exposure,
    /// What a yes covers besides the call, as a sentence. With none, such a call asks each time.
    pub yes_covers: Option<&'static str>,
}

impl Concern {
    /// The question or the denial. There is none if flows are only recorded.
    pub fn obstacle(&self, mode: Mode) -> Option<Decision> {
        match mode {
            Mode::Record => None,
            Mode::Ask => Some(Decision::ask(Check::DataFlow, self.reason(), &self.fix)),
            Mode::Deny => Some(self.denial()),
        }
    }

    pub fn denial(&self) -> Decision {
        Decision::deny(Check::DataFlow, self.reason(), &self.fix)
    }

    pub fn record(&self) -> Record {
        Record::DataFlow(DataFlowRecord {
            outside: json!(self.exposure.outside),
            private: json!(self.exposure.private),
            reason: Some(self.danger.clone()),
        })
    }

    fn reason(&self) -> String {
        format!("{}, and {}", self.danger, self.exposure.describe())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(call: u64) -> DataSource {
        DataSource {
            call,
            what: format!("tool {call}"),
            is_elsewhere: false,
            is_free_of_addresses: false,
        }
    }

    #[test]
    fn sending_is_a_danger_only_with_both_outside_content_and_private_data() {
        let reads_private = FlowLabels {
            private: true,
            ..FlowLabels::default()
        };
        let mut run = Run::default();
        assert!(!Exposure::of(&run, reads_private, None).has_both());

        run.outside.push(source(1));
        assert!(!Exposure::of(&run, FlowLabels::default(), None).has_both());
        assert!(Exposure::of(&run, reads_private, None).has_both());

        run.private.push(source(2));
        assert!(Exposure::of(&run, FlowLabels::default(), None).has_both());
    }

    #[test]
    fn what_a_call_fetched_itself_does_not_count_against_it() {
        let mut run = Run::default();
        run.outside.push(source(7));
        run.private.push(source(2));
        assert!(!Exposure::of(&run, FlowLabels::default(), Some(7)).has_both());

        run.outside[0].is_elsewhere = true;
        assert!(Exposure::of(&run, FlowLabels::default(), Some(7)).has_both());
    }
}
