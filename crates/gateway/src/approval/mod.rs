//! Calls that need a person's yes.
//!
//! [`Approvals`] keeps the questions and answers in the store, which no tool can reach. An
//! [`Approver`] finds an earlier yes that covers a call, or else puts the question by the best
//! [`Channel`] that the call has.

mod approver;
mod case;
mod form;
mod in_flight;
mod preview;
mod request;
mod rounds;
mod signer;
mod store;
mod terminal;
mod token;
mod unlisted;

use std::io;

pub use approver::Approver;
pub use case::{
    ApprovalCase, AskOutcome, Channel, Consent, NotApproved, OpenQuestion, PriorApproval, Yes,
};
pub use form::{APPROVAL_FORM_KEY, is_approval_form};
pub use in_flight::{InFlightApprover, JailKind, Requester};
use ravenclaws_protocol::{Check, Decision};
pub use request::{
    ApprovalAnswer, ApprovalKey, ApprovalRequest, ApprovalScope, StandingApproval, Via,
};
pub use rounds::{RoundError, Rounds};
pub use store::Approvals;
pub use terminal::write_to_terminal;
pub use token::RoundStatus;

/// The denial of a call whose approvals cannot be read or stored.
pub fn unusable(error: &io::Error) -> Decision {
    Decision::deny(
        Check::Approvals,
        format!("approvals cannot be kept: {error}"),
        "mend the state folder or its store",
    )
}
