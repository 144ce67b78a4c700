//! What the proxy needs from the layers above it: a person's answer, and the user's own programs.

use std::fmt::Debug;

use futures_util::future::BoxFuture;
use ravenclaws_audit::Recorder;
use ravenclaws_config::SecretCommand;
use ravenclaws_jail::{CheckoutPermit, GuardedCheckout};
use ravenclaws_protocol::Decision;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use url::Url;

use super::ssh::SshSession;

/// Something that a running program wants, and that needs a person's yes.
pub struct RequestQuestion {
    /// Why the policy asks.
    pub decision: Decision,
    pub subject: QuestionSubject,
    /// What would be sent or changed, in lines. It comes from the program, and is not yet redacted.
    pub details: String,
}

/// What a yes is for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum QuestionSubject {
    /// One request, which this text tells from any other.
    Request(String),
    /// Fetching from the registry or the remote at this URL. A yes may cover later calls too.
    Source(String),
    /// Some changes by git to guarded files, which this text tells from any others.
    Checkout(String),
}

/// What the policy makes of git's changes to guarded files.
pub struct CheckoutReview {
    pub decision: Decision,
    /// If the decision asks, these are the question's subject and details.
    pub fingerprint: String,
    pub details: String,
    /// What the jail gets if the changes are allowed.
    pub permit: CheckoutPermit,
}

/// Puts the questions of one jail to a person.
pub trait RequestAsker: Send + Sync + Debug {
    /// Waits for the answer, and returns the decision that follows from it. `announce` is called
    /// with the question's id once the question can be answered. The wait ends if that fails.
    fn ask<'a>(
        &'a self,
        question: &'a RequestQuestion,
        recorder: &'a Recorder,
        announce: Announce<'a>,
    ) -> BoxFuture<'a, Decision>;

    /// Returns `None` if the review could not be made.
    fn review_checkout(&self, checkout: GuardedCheckout) -> BoxFuture<'_, Option<CheckoutReview>>;

    /// Whether the jail outlasts the call that started it.
    fn is_lasting(&self) -> bool;
}

/// Records that the question with this id is open.
pub type Announce<'a> = Box<dyn FnOnce(String) -> BoxFuture<'a, Result<(), Decision>> + Send + 'a>;

/// A program of the user's that prints a credential.
#[derive(Clone, Debug)]
pub enum CredentialHelper {
    /// `git credential fill`, for the repository at this URL.
    Git(Url),
    Command(SecretCommand),
}

/// Starts programs of the user's own outside any jail. Each start is recorded first. An error says
/// why the program failed.
pub trait UserPrograms: Send + Sync + Debug {
    /// Returns what the helper prints.
    fn run_helper<'a>(
        &'a self,
        helper: &'a CredentialHelper,
    ) -> BoxFuture<'a, Result<String, String>>;

    /// Runs `ssh` with `git` as its input and output.
    fn run_ssh<'a>(
        &'a self,
        session: &'a SshSession,
        git: BufReader<TcpStream>,
    ) -> BoxFuture<'a, Result<(), String>>;
}
