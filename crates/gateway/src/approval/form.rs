//! Puts a request for approval to a person: as a form in their client, or as a question at the
//! terminal. An answer that is not understood is never taken for a yes.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{FlushArg, tcflush};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Caller, Peer, Question, lock};
use ravenclaws_sys::process::user_name;
use rmcp::model::{
    ConstString, ElicitationCreateRequestMethod, ElicitationSchema, EnumSchema,
    PrimitiveSchemaDefinition,
};
use serde_json::{Value, json};
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::sleep;

use super::{ApprovalAnswer, ApprovalRequest, ApprovalScope, Via};

/// The key of our form among a result's `inputRequests`.
// RENAME: APPROVAL_FORM_KEY
pub const KEY: &str = "ravenclaws/approval";

/// The form's only field.
const SCOPE_FIELD: &str = "scope";
const SCOPE_CHOICES: [ApprovalScope; 3] = [
    ApprovalScope::Once,
    ApprovalScope::Run,
    ApprovalScope::Always,
];
const DEFAULT_SCOPE: ApprovalScope = ApprovalScope::Once;

const STDIN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Whether a client has declared that it can show forms.
pub fn can_show_form(peer: &Peer) -> bool {
    let capabilities = Object::or_empty(Some(&peer.capabilities));
    let Some(modes) = capabilities.object("elicitation") else {
        return false;
    };
    // A client that names no mode has forms.
    modes.json("form").is_some() || modes.json("url").is_none()
}

/// The form that asks a client's user about `request`.
// RENAME: approval_form
pub fn form(request: &ApprovalRequest) -> Question {
    // rmcp's `ElicitRequestParams` would add a `mode`, which the first revision with forms lacks.
    let params = json!({"message": request.text(), "requestedSchema": form_schema()});
    Question {
        method: ElicitationCreateRequestMethod::VALUE.into(),
        params: params.into(),
    }
}

fn form_schema() -> ElicitationSchema {
    let scope = EnumSchema::builder(SCOPE_CHOICES.map(scope_name).into())
        .title("Allow")
        .description(
            "once: this call. run: this tool, until the client restarts. \
             always: this tool, until revoked.",
        )
        .with_default(scope_name(DEFAULT_SCOPE))
        .expect("the default scope is one of the choices")
        .build();

    let fields = BTreeMap::from([(SCOPE_FIELD.into(), PrimitiveSchemaDefinition::Enum(scope))]);
    ElicitationSchema::new(fields).with_required(vec![SCOPE_FIELD.into()])
}

/// How `scope` is spelt in JSON.
fn scope_name(scope: ApprovalScope) -> String {
    json!(scope).as_str().unwrap_or_default().to_owned()
}

/// Whether a server's question is the approval form of another instance of ravenclaws.
// RENAME: is_approval_form
pub fn is_form(question: &Question) -> bool {
    let scope_field = Object::or_empty(Some(&question.params))
        .object_or_empty("requestedSchema")
        .object_or_empty("properties")
        .object_or_empty(SCOPE_FIELD);
    let Some(choices) = scope_field.get("enum") else {
        return false;
    };
    choices
        .decode::<Value>()
        .is_ok_and(|choices| choices == json!(SCOPE_CHOICES))
}

/// The answer in a client's `result` for the form. `None` if the form was dismissed.
// RENAME: read_form_answer
pub fn read_form(result: &Object, caller: &Caller) -> Option<ApprovalAnswer> {
    let action = result.string("action")?;
    let scope = match action.as_ref() {
        "accept" => accepted_scope(result),
        "decline" => None,
        _ => return None,
    };
    Some(ApprovalAnswer {
        scope,
        by: caller.principal.name.clone(),
        via: Via::Client,
    })
}

/// A scope that is not one of ours gives `None`, which is a refusal.
fn accepted_scope(result: &Object) -> Option<ApprovalScope> {
    match result.object_or_empty("content").get(SCOPE_FIELD) {
        Some(scope) => scope.decode().ok(),
        None => Some(DEFAULT_SCOPE),
    }
}

/// While a question is open at the terminal, this holds the output that is to be shown after it.
static DEFERRED_OUTPUT: Mutex<Option<String>> = Mutex::new(None);

/// Writes to stderr, but never below an open question, because a tool's text could imitate one.
// RENAME: write_to_terminal
pub fn tell_terminal(text: &str) {
    let mut deferred_output = lock(&DEFERRED_OUTPUT);
    if let Some(deferred) = deferred_output.as_mut() {
        deferred.push_str(text);
    } else {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

/// Defers other output to the terminal for as long as it lives.
struct OpenQuestion;

impl OpenQuestion {
    fn begin() -> Self {
        *lock(&DEFERRED_OUTPUT) = Some(String::new());
        Self
    }
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        let deferred = lock(&DEFERRED_OUTPUT).take();
        tell_terminal(&deferred.unwrap_or_default());
    }
}

/// Asks about `request` at the terminal. `None` if the terminal has closed.
pub async fn ask_terminal(request: &ApprovalRequest) -> Option<ApprovalAnswer> {
    /// The lock is held until the answer is read, so that only one question is open at a time.
    static HAS_ASKED: AsyncMutex<bool> = AsyncMutex::const_new(false);

    let mut has_asked = HAS_ASKED.lock().await;
    let _open_question = OpenQuestion::begin();

    // A second `y` to the previous question, or a late one, is no answer to this question.
    if *has_asked {
        tcflush(io::stdin(), FlushArg::TCIFLUSH).ok()?;
    }
    *has_asked = true;

    let description = request.text();
    write!(
        io::stderr(),
        "{description}Allow it? once (y), run (r), always (a), or no [N]: "
    )
    .ok()?;

    // This polls, because a read that was left waiting would take the answer to the next question.
    while !stdin_is_ready() {
        sleep(STDIN_POLL_INTERVAL).await;
    }
    let line = io::stdin().lines().next()?.ok()?;

    Some(ApprovalAnswer {
        scope: typed_scope(&line),
        by: user_name(),
        via: Via::Terminal,
    })
}

/// Whether stdin has input, or has closed.
fn stdin_is_ready() -> bool {
    let stdin = io::stdin();
    let mut descriptors = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
    poll(&mut descriptors, PollTimeout::ZERO).is_ok_and(|ready_count| ready_count != 0)
}

/// Any other line gives `None`, which is a refusal.
fn typed_scope(line: &str) -> Option<ApprovalScope> {
    match line.trim().to_lowercase().as_str() {
        "y" | "yes" | "once" => Some(ApprovalScope::Once),
        "r" | "run" => Some(ApprovalScope::Run),
        "a" | "always" => Some(ApprovalScope::Always),
        _ => None,
    }
}
