//! The question as a client's form, and at a terminal.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{FlushArg, tcflush};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Caller, Peer, Question, lock};
use serde_json::{Value, json};

use super::{ApprovalAnswer, ApprovalRequest, ApprovalScope, Via};

/// Of our question among `inputRequests`.
pub const KEY: &str = "ravenclaws/approval";

/// A client that names no mode has forms.
pub fn can_show_form(peer: &Peer) -> bool {
    let declared = Object::or_empty(Some(&peer.capabilities)).object("elicitation");
    declared.is_some_and(|modes| modes.json("form").is_some() || modes.json("url").is_none())
}

fn schema() -> Value {
    let scope = json!({
        "type": "string",
        "title": "Allow",
        "description": "once: this call. run: this tool, until the client restarts. always: this tool, until revoked.",
        "enum": [ApprovalScope::Once, ApprovalScope::Run, ApprovalScope::Always],
        "default": ApprovalScope::Once,
    });
    json!({"type": "object", "properties": {"scope": scope}, "required": ["scope"]})
}

/// Whether a server's question is the approval form of another instance of ours.
pub fn is_form(question: &Question) -> bool {
    let asked = Object::or_empty(Some(&question.params)).object_or_empty("requestedSchema");
    let scopes = asked
        .object_or_empty("properties")
        .object_or_empty("scope")
        .get("enum");
    scopes
        .and_then(|scopes| scopes.decode::<Value>().ok())
        .as_ref()
        == Some(&schema()["properties"]["scope"]["enum"])
}

pub fn form(petition: &ApprovalRequest) -> Question {
    let params = json!({"message": petition.text(), "requestedSchema": schema()});
    Question {
        method: "elicitation/create".into(),
        params: params.into(),
    }
}

/// `None` if the form was dismissed. A scope that is none of ours is a no.
pub fn read_form(result: &Object, caller: &Caller) -> Option<ApprovalAnswer> {
    let scope = match &*result.string("action")? {
        "accept" => result
            .object_or_empty("content")
            .get("scope")
            .map_or(Some(ApprovalScope::Once), |it| it.decode().ok()),
        "decline" => None,
        _ => return None,
    };
    Some(ApprovalAnswer {
        scope,
        by: caller.principal.name.clone(),
        via: Via::Client,
    })
}

/// While a question is open at the terminal, what is to be shown after it.
static HELD: Mutex<Option<String>> = Mutex::new(None);

/// Writes to stderr, but never under an open question, which a tool's text could imitate.
pub fn tell_terminal(text: &str) {
    match &mut *lock(&HELD) {
        Some(held) => held.push_str(text),
        None => drop(io::stderr().write_all(text.as_bytes())),
    }
}

struct OpenQuestion;

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        let held = lock(&HELD).take();
        tell_terminal(&held.unwrap_or_default());
    }
}

/// `None` if the terminal has closed.
pub async fn ask_terminal(petition: &ApprovalRequest) -> Option<ApprovalAnswer> {
    static HAS_ASKED: tokio::sync::Mutex<bool> = tokio::sync::Mutex::const_new(false);
    let mut has_asked = HAS_ASKED.lock().await;
    *lock(&HELD) = Some(String::new());
    let _open = OpenQuestion;
    // A second `y` to the last question, or a late one, is no answer to this.
    if std::mem::replace(&mut *has_asked, true) {
        tcflush(io::stdin(), FlushArg::TCIFLUSH).ok()?;
    }
    write!(
        io::stderr(),
        "{}Allow it? once (y), run (r), always (a), or no [N]: ",
        petition.text()
    )
    .ok()?;
    // A read that was left waiting would take the answer to the next question.
    while poll(
        &mut [PollFd::new(io::stdin().as_fd(), PollFlags::POLLIN)],
        PollTimeout::ZERO,
    )
    .unwrap_or(0)
        == 0
    {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let scope = match io::stdin()
        .lines()
        .next()?
        .ok()?
        .trim()
        .to_lowercase()
        .as_str()
    {
        "y" | "yes" | "once" => Some(ApprovalScope::Once),
        "r" | "run" => Some(ApprovalScope::Run),
        "a" | "always" => Some(ApprovalScope::Always),
        _ => None,
    };
    Some(ApprovalAnswer {
        scope,
        by: ravenclaws_sys::process::user_name(),
        via: Via::Terminal,
    })
}
