//! Decides what a jail's git would do to guarded files, and records that before it is done.
//!
//! It is here because a jail has one desk for all of its questions.

use ravenclaws_audit::record::{CheckoutRecord, Record};
use ravenclaws_jail::{CheckoutPermit, GuardedCheckout};
use ravenclaws_protocol::{Check, Decision, Effect};

use super::questions::Decided;
use super::{CheckoutReview, Egress, QuestionSubject, RequestQuestion};

const MAX_RECORDED_PATHS: usize = 100;

impl Decided for CheckoutRecord {
    fn with_decision(&self, decision: &Decision) -> Record {
        Record::Checkout(Self {
            allowed: decision.effect == Effect::Allow,
            decision: Some(decision.clone()),
            ..self.clone()
        })
    }
}

impl Egress {
    /// Returns `None` if the checkout is refused. The caller of the jail is then told why.
    pub async fn decide_checkout(&self, checkout: GuardedCheckout) -> Option<CheckoutPermit> {
        let paths = checkout
            .changes
            .iter()
            .map(|change| change.path.display().to_string());
        let record = CheckoutRecord {
            paths: paths.take(MAX_RECORDED_PATHS).collect(),
            more_paths: checkout.changes.len().saturating_sub(MAX_RECORDED_PATHS) as u64,
            ..CheckoutRecord::default()
        };

        let mut review = None;
        if let Some(asker) = &self.network.asker {
            review = asker.review_checkout(checkout).await;
        }
        let Some(CheckoutReview {
            mut decision,
            fingerprint,
            details,
            permit,
        }) = review
        else {
            let reason = format!(
                "git would change {}, which is guarded",
                record.paths.first()?
            );
            let denial = Decision::deny(Check::ProtectedFiles, reason, "ask the user to run it");
            let _ = self.desk.conclude(&record, denial).await;
            return None;
        };

        if decision.effect == Effect::Ask {
            let question = RequestQuestion {
                decision,
                subject: QuestionSubject::Checkout(fingerprint),
                details,
            };
            decision = self.desk.ask(&record, &question).await;
        }
        self.desk.conclude(&record, decision).await.ok()?;
        Some(permit)
    }
}
