//! Approvals for a client that is asked in rounds.
//!
//! Our signed state goes around the server's. It comes off again, with the answer to our question,
//! before the next round is planned, so the server sees neither.

use std::borrow::Cow;
use std::io;
use std::time::Duration;

use ravenclaws_protocol::compat::rounds::{self, RESPONSES, STATE};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{self, Object};
use ravenclaws_protocol::{Call, Check, Decision, Reply};

use super::case::ToolIdentity;
use super::form::{self, APPROVAL_FORM_KEY};
use super::token::RoundToken;
use super::{ApprovalRequest, Approvals, PriorApproval, RoundStatus, unusable};

/// Why a round's state cannot be accepted.
#[derive(Debug, thiserror::Error)]
pub enum RoundError {
    #[error("was altered, or is for another call or principal")]
    Altered,
    #[error("has expired ([limits] approval_secs)")]
    Expired,
    #[error("was used already")]
    Used,
    #[error(transparent)]
    Store(#[from] io::Error),
}

impl RoundError {
    pub fn decision(&self) -> Decision {
        match self {
            Self::Store(error) => unusable(error),
            _ => Decision::deny(
                Check::Approvals,
                format!("this `{STATE}` {self}"),
                "make the call again without it",
            ),
        }
    }

    /// The JSON-RPC error code.
    pub fn code(&self) -> i32 {
        match self {
            Self::Store(_) => wire::INTERNAL_ERROR,
            _ => wire::INVALID_PARAMS,
        }
    }
}

/// Signs and checks the state of one tool's calls.
pub struct Rounds<'a> {
    pub(super) approvals: &'a Approvals,
    pub(super) tool: ToolIdentity<'a>,
    /// How long a client may take over the next round.
    pub(super) life: Duration,
}

impl Rounds<'_> {
    /// Our state for the next round of a call, as JSON.
    async fn state(
        &self,
        call: &Call,
        status: RoundStatus,
        server_state: Option<&str>,
    ) -> io::Result<String> {
        let signer = self.approvals.signer().await?;
        let digest = signer.call_digest(
            &self.tool.key(&signer),
            Some(call.method.name()),
            &call.arguments,
        );
        let token = RoundToken::new(status, server_state, self.life)?;
        Ok(quoted(token.sign(&signer, &digest)?))
    }

    /// The interim result that asks the client's user about a call.
    pub(super) async fn ask(&self, call: &Call, request: &ApprovalRequest) -> io::Result<Reply> {
        let params = Object::or_empty(call.params.as_ref());
        let state = self
            .state(
                call,
                RoundStatus::Asked(request.id.clone()),
                params.json(STATE),
            )
            .await?;
        let interim = rounds::interim([(APPROVAL_FORM_KEY, &form::approval_form(request))]);
        Ok(Reply::success(interim.with(STATE, &state).into()))
    }

    /// If a server wants another round, wraps its state in ours, by which that round is known as
    /// part of this call. Any other reply is returned as it is.
    pub async fn wrap_state(
        &self,
        call: &Call,
        reply: Reply,
        status: RoundStatus,
    ) -> Result<Reply, Decision> {
        let Some(interim) = Object::new(reply.body()).filter(rounds::is_interim) else {
            return Ok(reply);
        };
        match self.state(call, status, interim.json(STATE)).await {
            Ok(state) => Ok(reply.with_body(interim.set(STATE, &state).into())),
            Err(error) => Err(unusable(&error)),
        }
    }

    /// Takes our state and the answer to our question out of a call, and returns what they show.
    pub async fn open(&self, call: &mut Cow<'_, Call>) -> Result<PriorApproval, RoundError> {
        let Some(params) = call.params.as_ref().and_then(Object::new) else {
            return Ok(PriorApproval::None);
        };
        let token = self.open_token(call, &params).await?;
        let responses = params.object_or_empty(RESPONSES);
        if token.is_none() && responses.json(APPROVAL_FORM_KEY).is_none() {
            return Ok(PriorApproval::None);
        }

        // An answer counts only together with the token for its question.
        let prior = match token.as_ref().map(|token| &token.status) {
            None => PriorApproval::None,
            Some(RoundStatus::Passed) => PriorApproval::Underway { is_approved: false },
            Some(RoundStatus::Approved) => PriorApproval::Underway { is_approved: true },
            Some(RoundStatus::Asked(id)) => PriorApproval::Asked {
                id: id.clone(),
                answer: responses
                    .object(APPROVAL_FORM_KEY)
                    .and_then(|result| form::read_form_answer(&result, &call.caller)),
            },
        };

        // Once a call is under way, the questions are the server's, and so are all the answers.
        let mut server_responses = params.json(RESPONSES).map(String::from);
        if !prior.is_underway() {
            let others = responses.without(&[APPROVAL_FORM_KEY]);
            server_responses = if others.is_empty() {
                None
            } else {
                Some(others.finish())
            };
        }
        let server_state = match &token {
            Some(token) => token.server_state.as_deref(),
            None => params.json(STATE),
        };
        let for_server = params
            .without(&[STATE, RESPONSES])
            .with_optional(RESPONSES, server_responses.as_deref())
            .with_optional(STATE, server_state);
        call.to_mut().params = if for_server.is_empty() {
            None
        } else {
            Some(for_server.into())
        };
        Ok(prior)
    }

    async fn open_token(
        &self,
        call: &Call,
        params: &Object,
    ) -> Result<Option<RoundToken>, RoundError> {
        let Some(state) = params
            .string(STATE)
            .filter(|state| RoundToken::is_claimed_by(state))
        else {
            return Ok(None);
        };
        let signer = self.approvals.signer().await?;
        let digest = signer.call_digest(
            &self.tool.key(&signer),
            Some(call.method.name()),
            &call.arguments,
        );
        let token = RoundToken::open(&state, &signer, &digest, self.approvals).await?;
        Ok(Some(token))
    }
}
