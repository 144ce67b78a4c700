//! Puts a request for approval to the person at this process's terminal. An answer that is not
//! understood is never taken for a yes.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{FlushArg, tcflush};
use ravenclaws_protocol::lock;
use ravenclaws_sys::process::user_name;
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::sleep;

use super::{ApprovalAnswer, ApprovalRequest, ApprovalScope, Via};

const STDIN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// While a question is open at the terminal, this holds the output that is to be shown after it.
static DEFERRED_OUTPUT: Mutex<Option<String>> = Mutex::new(None);

/// Writes to stderr, but never below an open question, because a tool's text could imitate one.
pub fn write_to_terminal(text: &str) {
    let mut deferred_output = lock(&DEFERRED_OUTPUT);
    if let Some(deferred) = deferred_output.as_mut() {
        deferred.push_str(text);
    } else {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

/// Defers other output to the terminal for as long as it lives.
struct TerminalQuestion;

impl TerminalQuestion {
    fn begin() -> Self {
        *lock(&DEFERRED_OUTPUT) = Some(String::new());
        Self
    }
}

impl Drop for TerminalQuestion {
    fn drop(&mut self) {
        let deferred = lock(&DEFERRED_OUTPUT).take();
        write_to_terminal(&deferred.unwrap_or_default());
    }
}

/// Asks about `request` at the terminal. `None` if the terminal has closed.
pub async fn ask_terminal(request: &ApprovalRequest) -> Option<ApprovalAnswer> {
    /// The lock is held until the answer is read, so that only one question is open at a time.
    static HAS_ASKED: AsyncMutex<bool> = AsyncMutex::const_new(false);

    let mut has_asked = HAS_ASKED.lock().await;
    let _open_question = TerminalQuestion::begin();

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
