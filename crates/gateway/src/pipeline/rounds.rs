//! The rounds of a 2026 client's call. Our signed `requestState` goes around the server's, and comes off again with
//! the answer to our question, so the server sees neither.

use std::borrow::Cow;
use std::io;

use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, Check, Decision, Method, Question, Raw, Reply, wire};

use super::consent::{PriorApproval, unusable};
use super::{Gate, denial};
use crate::approval;
use crate::approval::{ApprovalKey, ApprovalRequest, Step, Token};
use crate::catalog::Entry;

const STATE: &str = "requestState";
const RESPONSES: &str = "inputResponses";

pub(super) fn is_interim(result: &Object) -> bool {
    result.string("resultType").as_deref() == Some("input_required")
}

impl Gate {
    /// Binds a call to its principal, its project, and its tool as that is pinned. No method is `tools/call`.
    pub(super) fn digest_of(
        &self,
        cover: &ApprovalKey,
        method: Option<&str>,
        arguments: &Raw,
    ) -> io::Result<String> {
        let (method, arguments) = (
            method.unwrap_or(Method::CallTool.name()),
            wire::canonical(arguments.as_str()),
        );
        self.commons
            .approvals
            .digest(&["call", &cover.id, &cover.pin, method, &arguments])
    }

    fn state_for(
        &self,
        cover: &ApprovalKey,
        call: &Call,
        step: Step,
        inner: Option<&str>,
    ) -> io::Result<String> {
        let digest = self.digest_of(cover, Some(call.method.name()), &call.arguments)?;
        self.commons
            .approvals
            .seal(&digest, step, inner, self.planner.config.limits.approval())
            .map(quoted)
    }

    pub(super) fn question_for(
        &self,
        call: &Call,
        petition: &ApprovalRequest,
    ) -> io::Result<Reply> {
        let (given, Question { method, params }) = (
            Object::or_empty(call.params.as_ref()),
            approval::form(petition),
        );
        let state = self.state_for(
            &petition.cover,
            call,
            Step::Asked(petition.id.clone()),
            given.text(STATE),
        )?;
        let request = ObjectWriter::new()
            .with("method", &quoted(method))
            .with("params", params.as_str());
        let requests = ObjectWriter::new().with(approval::KEY, &request.finish());
        let result = ObjectWriter::new()
            .with("resultType", "\"input_required\"")
            .with("inputRequests", &requests.finish());
        Ok(Reply::of(result.with(STATE, &state).into()))
    }

    /// The call as its server is to have it, and what it has brought for us. The error has its code.
    pub(super) fn unseal<'a>(
        &self,
        entry: &Entry,
        call: Cow<'a, Call>,
        grounds: PriorApproval,
    ) -> Result<(Cow<'a, Call>, PriorApproval), (Decision, i32)> {
        let (Some(given), PriorApproval::None) =
            (call.params.as_ref().and_then(Object::new), &grounds)
        else {
            return Ok((call, grounds));
        };
        let token = given
            .string(STATE)
            .filter(|state| Token::is_one(state))
            .map(|state| {
                let digest = self.digest_of(
                    &self.cover(entry, &call.caller)?,
                    Some(call.method.name()),
                    &call.arguments,
                )?;
                self.commons.approvals.open(&digest, &state)
            });
        let token = token
            .transpose()
            .map_err(|error| (unusable(error), wire::INTERNAL_ERROR))?
            .transpose();
        let token = token.map_err(|why| {
            (
                Decision::deny(
                    Check::Approvals,
                    format!("this `{STATE}` {why}"),
                    "make the call again without it",
                ),
                wire::INVALID_PARAMS,
            )
        })?;
        let responses = given.object_or_empty(RESPONSES);
        let (grounds, is_ours) = match token.as_ref().map(|token| &token.step) {
            None if responses.text(approval::KEY).is_none() => return Ok((call, grounds)),
            None => (grounds, true),
            Some(Step::Passed) => (PriorApproval::Underway { is_approved: false }, false),
            Some(Step::Approved) => (PriorApproval::Underway { is_approved: true }, false),
            Some(Step::Asked(id)) => {
                let answer = responses
                    .object(approval::KEY)
                    .and_then(|it| approval::read_form(&it, &call.caller));
                (PriorApproval::Asked(id.clone(), answer), true)
            }
        };
        let others = is_ours
            .then(|| responses.without(&[approval::KEY]))
            .filter(|it| !it.is_empty())
            .map(ObjectWriter::finish);
        let responses = if is_ours {
            others.as_deref()
        } else {
            given.text(RESPONSES)
        };
        let state = token
            .as_ref()
            .map_or(given.text(STATE), |token| token.inner.as_deref());
        let params = given
            .without(&[STATE, RESPONSES])
            .with_any(RESPONSES, responses)
            .with_any(STATE, state);
        Ok((
            Cow::Owned(Call {
                params: (!params.is_empty()).then(|| params.into()),
                ..call.into_owned()
            }),
            grounds,
        ))
    }

    /// Wraps the state of a server that wants another round, if its next must be known as the same call, or
    /// could pass for ours. Any other is left as it is.
    pub(super) fn seal(
        &self,
        entry: &Entry,
        call: &Call,
        reply: Reply,
        is_approved: bool,
        is_weighed: bool,
    ) -> Reply {
        let may_be_interim =
            call.is_modern() && call.method.has_rounds() && matches!(reply, Reply::Result { .. });
        let is_due = may_be_interim
            && (is_approved
                || is_weighed
                || self.is_counted(entry)
                || reply.body().as_str().contains("\"ravenclaws"));
        let Some(result) = is_due
            .then(|| Object::new(reply.body()))
            .flatten()
            .filter(is_interim)
        else {
            return reply;
        };
        let step = if is_approved {
            Step::Approved
        } else {
            Step::Passed
        };
        match self
            .cover(entry, &call.caller)
            .and_then(|cover| self.state_for(&cover, call, step, result.text(STATE)))
        {
            Ok(state) => reply.with_body(result.set(STATE, &state).into()),
            Err(error) => denial(call.method, &unusable(error)),
        }
    }
}
