//! What became of an earlier question about a call. The policy may have changed since it was put, but a no stays a
//! no, and a call that waited in vain does not run.

use std::io;

use ravenclaws_protocol::{Check, Decision, DecisionSource};

use super::Gate;
use super::admission::{Case, Halt};
use super::consent::{PriorApproval, unusable};
use crate::approval::Answer;

impl Gate {
    /// The id of the call in the approvals' index. `None` if that index is empty.
    fn indexed_call(&self, case: &Case<'_>) -> io::Result<Option<String>> {
        if !self.commons.approvals.has_recent_questions() {
            return Ok(None);
        }
        let cover = self.cover(case.entry, case.intent.caller)?;
        let digest = self.digest_of(&cover, case.intent.method, case.intent.arguments)?;
        self.commons.approvals.id(&[&digest]).map(Some)
    }

    /// A no to this call, with the id of its question.
    fn take_no(&self, case: &Case<'_>, call: Option<&str>) -> io::Result<Option<(String, Answer)>> {
        let approvals = &self.commons.approvals;
        if let PriorApproval::Asked(id, brought) = &case.grounds
            && let Some(no) = approvals
                .take_no(id)?
                .or(brought.clone().filter(Answer::is_no))
        {
            approvals.withdraw(id)?;
            return Ok(Some((id.clone(), no)));
        }
        let Some(call) = call else { return Ok(None) };
        let Some(id) = approvals.take_refused(call)? else {
            return Ok(None);
        };
        Ok(approvals.take_no(&id)?.map(|no| (id, no)))
    }

    /// Denies a call to which a person has said no. Otherwise it returns the call's id in the approvals' index.
    /// `reasons` are those for which the policy would ask about it now.
    pub(super) async fn heed_no(
        &self,
        case: &Case<'_>,
        reasons: &[String],
    ) -> Result<Option<String>, Halt> {
        if matches!(case.grounds, PriorApproval::Underway { .. }) {
            return Ok(None);
        }
        let found = self
            .indexed_call(case)
            .and_then(|call| Ok((self.take_no(case, call.as_deref())?, call)));
        match found {
            Ok((None, call)) => Ok(call),
            Ok((Some((id, no)), _)) => Err(Box::pin(self.refuse(case, &id, &no, reasons)).await),
            Err(error) => Err(self.deny(&case.intent, unusable(error)).await),
        }
    }

    /// Records a person's no, and the call that it stops.
    pub(super) async fn refuse(
        &self,
        case: &Case<'_>,
        id: &str,
        no: &Answer,
        reasons: &[String],
    ) -> Halt {
        let mut reason = format!("{} said no to this call", no.giver());
        let mut source = DecisionSource::Circumstance(Check::Approvals);
        if !reasons.is_empty() {
            reason += &format!(", which asked because {}", reasons.join("; "));
            source = DecisionSource::Builtin(Check::Approvals);
        }
        let refusal = Decision::deny(
            Check::Approvals,
            reason,
            "do not repeat it; ask the user what to do instead",
        );
        let halt = self
            .deny(&case.intent, Decision { source, ..refusal })
            .await;
        if let Halt::Denied(_, Some(seq)) = &halt {
            let mut record = no.record(id);
            record["asked"] = reasons.into();
            record["call"] = (*seq).into();
            self.log.note("approval", &record);
        }
        halt
    }

    /// Closes the question about a call that no longer needs an answer, so that nobody is offered a no that would
    /// come too late. Returns the denial of a call that waited for that question, and got no yes.
    fn close_question(&self, case: &Case<'_>, call: Option<&str>) -> io::Result<Option<Decision>> {
        let approvals = &self.commons.approvals;
        let (id, brought) = match (&case.grounds, call) {
            (PriorApproval::Asked(id, brought), _) => (id, brought),
            (_, Some(call)) => {
                if let Some(id) = approvals.take_asked(call)? {
                    approvals.withdraw(&id)?;
                }
                return Ok(None);
            }
            (_, None) => return Ok(None),
        };
        approvals.withdraw(id)?;
        if approvals
            .take_answer(id)?
            .or(brought.clone())
            .is_some_and(|answer| !answer.is_no())
        {
            return Ok(None);
        }
        let reason = "the question about this call was dismissed, or was not answered in time";
        let refusal = Decision::deny(
            Check::Approvals,
            reason,
            "ask the user whether to make the call again",
        );
        Ok(Some(Decision {
            source: DecisionSource::Circumstance(Check::Approvals),
            ..refusal
        }))
    }

    /// For a call that the policy, or an approval of its tool, lets through.
    pub(super) async fn settle_question(
        &self,
        case: &Case<'_>,
        call: Option<&str>,
    ) -> Result<(), Halt> {
        match self.close_question(case, call) {
            Ok(None) => Ok(()),
            Ok(Some(refusal)) => Err(self.deny(&case.intent, refusal).await),
            Err(error) => Err(self.deny(&case.intent, unusable(error)).await),
        }
    }
}
