//! A call as the approver sees it, and what the approver can say about it.

use ravenclaws_audit::record::ApprovalRecord;
use ravenclaws_policy::{Permit, Traffic};
use ravenclaws_protocol::{Call, Caller, Decision, Method, Peer, Principal, Raw, Reply};

use super::signer::Signer;
use super::{ApprovalAnswer, ApprovalKey, ApprovalRequest, ApprovalScope, form};
use crate::catalog::CatalogEntry;

/// What a call brings with it from an earlier pass through the pipeline. It is not itself an approval.
#[derive(Clone)]
pub enum PriorApproval {
    None,
    /// A question about it has been put. There is no answer if the question was dismissed, if its
    /// time ran out, or if the answer is in the store.
    Asked {
        id: String,
        answer: Option<ApprovalAnswer>,
    },
    /// It is a later round of a call that was let through.
    Underway {
        is_approved: bool,
    },
}

impl PriorApproval {
    pub fn is_underway(&self) -> bool {
        matches!(self, Self::Underway { .. })
    }

    /// Whether it is a later round of a call that a person approved.
    pub fn is_approved(&self) -> bool {
        matches!(self, Self::Underway { is_approved: true })
    }
}

/// The way by which a person can be asked about a call. On each of them but the last, the question
/// is offered to `ravenclaws approvals` and the console as well.
#[derive(Clone, Copy)]
pub enum Channel<'a> {
    /// The client shows a form while the call waits.
    ClientRequest(&'a Peer),
    /// The client gets the form in an interim result, and makes the call again with the answer.
    ClientRound(&'a Call),
    /// This process's terminal, if it has one.
    Terminal,
    /// The call comes with each key that is typed, or only ends something, so nobody is asked.
    None,
}

impl<'a> Channel<'a> {
    /// The channel for something that is not the client's own call, and so has no rounds.
    pub fn to_client(peer: Option<&'a Peer>) -> Self {
        match peer {
            Some(peer) if form::can_show_form(peer) => Self::ClientRequest(peer),
            _ => Self::Terminal,
        }
    }

    pub fn of(call: &'a Call) -> Self {
        if matches!(call.method, Method::Complete | Method::Unsubscribe) {
            return Self::None;
        }
        match Self::to_client(call.peer.as_deref()) {
            Self::ClientRequest(peer) if !peer.era.can_ask_during(call.method) => Self::Terminal,
            Self::ClientRequest(peer) if peer.era.has_rounds() => Self::ClientRound(call),
            channel => channel,
        }
    }
}

/// A call, or a server's question, that may need approval.
pub struct ApprovalCase<'a> {
    pub entry: &'a CatalogEntry,
    /// The key of its server's pins, which changes with that server's command. It is empty for a
    /// built-in tool.
    pub server_key: &'a str,
    pub caller: &'a Caller,
    /// The MCP method, unless it is `tools/call`.
    pub method: Option<&'a str>,
    pub arguments: &'a Raw,
    /// The session whose run it belongs to.
    pub session: u64,
    pub channel: Channel<'a>,
    pub prior: &'a PriorApproval,
}

/// What an [`ApprovalKey`] is made from.
pub(super) struct ToolIdentity<'a> {
    pub entry: &'a CatalogEntry,
    pub server_key: &'a str,
    pub principal: &'a Principal,
    pub project: &'a std::path::Path,
}

impl ToolIdentity<'_> {
    pub fn key(&self, signer: &Signer) -> ApprovalKey {
        let project = self.project.display().to_string();
        // A server's tool goes by the server's own name for it, so an approval outlasts a new prefix.
        let tool = match self.entry.upstream() {
            Some(target) if target.traffic == Traffic::Tool => {
                format!("tool {}", target.approval_name)
            }
            Some(target) => format!("method {}", target.approval_name),
            None => self.entry.name.clone(),
        };
        ApprovalKey {
            id: signer.id(&[
                "tool",
                &self.principal.key(),
                &project,
                self.server_key,
                &tool,
            ]),
            tool: self.entry.name.clone(),
            principal: self.principal.name.clone(),
            project,
            pin: self.entry.pin_stamp.clone(),
        }
    }
}

/// A call that may run.
pub struct Consent<A> {
    pub permit: Permit<A>,
    /// Present if a person answered for this very call.
    pub yes: Option<Box<Yes>>,
}

impl<A> Consent<A> {
    /// What the call brings to its next pass, so that a yes which was taken from the store is not lost.
    pub fn into_prior(self, earlier: &PriorApproval) -> PriorApproval {
        match self.yes {
            Some(yes) => PriorApproval::Asked {
                id: yes.record.id,
                answer: Some(yes.answer),
            },
            None => earlier.clone(),
        }
    }
}

/// A person's yes to one call.
pub struct Yes {
    /// The record of the answer, which must be in the log before the yes covers other calls.
    pub record: ApprovalRecord,
    pub(super) answer: ApprovalAnswer,
    /// What a lasting yes covers: each key, after the id under which a run remembers it.
    pub(super) covers: Vec<(String, ApprovalKey)>,
}

impl Yes {
    /// Whether it is for more than this once.
    pub fn is_lasting(&self) -> bool {
        self.answer.scope != Some(ApprovalScope::Once)
    }
}

/// Why a call may not run, or not yet.
pub enum NotApproved {
    Denied(Decision),
    /// A person said no. `record` is the record of that answer.
    Declined {
        denial: Box<Decision>,
        record: Box<ApprovalRecord>,
    },
    /// A person has to be asked.
    Unanswered(Box<OpenQuestion>),
}

/// A question that is in the store, and is yet to be put to a person.
pub struct OpenQuestion {
    /// Why the policy asks, for the log.
    pub decision: Decision,
    pub(super) request: ApprovalRequest,
}

/// What came of putting a question.
pub enum AskOutcome {
    /// The wait is over, and the call is to be planned and decided again with this.
    Waited(PriorApproval),
    /// This interim result carries the question, and the client's next round brings the answer.
    InNextRound(Reply),
}
