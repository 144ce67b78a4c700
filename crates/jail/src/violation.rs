//! How much a [`Violation`] matters, and the message that explains it to a model or a user.

use ravenclaws_policy::SECURITY_SECTION;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_policy::pattern::matches_any;
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_protocol::Decision;
use ravenclaws_protocol::text::quoted;
use ravenclaws_secrets::STAND_IN_FIX;

use crate::Violation;

/// What is left to do once a checkout has been undone.
const AFTER_CHECKOUT: &str = "If that was a step of a rebase or cherry-pick, --abort goes back; after --autostash, \
    `git stash apply MERGE_AUTOSTASH` restores the edits; \
    after `git stash`, the entry that it saved is a copy, which `git stash drop` removes.";

/// How important it is to report a violation, from least to most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum ViolationSeverity {
    /// Programs list each folder above their own, and manage without. This matters only if the
    /// program complains.
    Incidental,
    /// Programs try many files that they can do without. This matters only if the program failed.
    Routine,
    /// This matters even if the program succeeded.
    Notable,
    /// Nothing else would tell the user: the program saw no error, or none that names the cause.
    Unnoticed,
}

impl Violation {
    /// Whether this refuses a path that the system profile lists as never worth reporting.
    pub fn is_unremarkable(&self) -> bool {
        match self {
            Self::Refused { path, .. } => matches_any(&SYSTEM.unremarkable, path),
            Self::AncestorListing { path } => path == "/",
            _ => false,
        }
    }

    /// Whether the program's work is not done, though the program may not have seen an error.
    pub fn fails_the_call(&self) -> bool {
        match self {
            Self::NotWritten { .. }
            | Self::StandInLeft { .. }
            | Self::Unchanged { .. }
            | Self::CheckoutUndone { .. } => true,
            Self::Limit { limit, .. } => limit.ends_the_jail(),
            _ => false,
        }
    }

    pub fn severity(&self) -> ViolationSeverity {
        match self {
            Self::AncestorListing { .. } | Self::DatagramRoute { .. } => {
                ViolationSeverity::Incidental
            }
            Self::Refused {
                why:
                    PathRefusal::Outside
                    | PathRefusal::Taken(_)
                    | PathRefusal::Reserved(_)
                    | PathRefusal::ReadOnly
                    | PathRefusal::Sealed,
                ..
            }
            | Self::Settings { .. }
            | Self::ClosedPort { .. }
            | Self::Datagram { .. }
            | Self::Socket { .. } => ViolationSeverity::Routine,
            Self::Hidden { .. }
            | Self::StandIns { .. }
            | Self::Withheld { .. }
            | Self::OwnFileIgnored { .. }
            | Self::StandInInMessage {}
            | Self::NotWritten { .. }
            | Self::StandInLeft { .. }
            | Self::Unchanged { .. }
            | Self::OwnFileKept { .. }
            | Self::OwnFileSkipped { .. }
            | Self::Skipped { .. }
            | Self::NotKept { .. }
            | Self::Limit { .. }
            | Self::CommandLine {} => ViolationSeverity::Unnoticed,
            _ => ViolationSeverity::Notable,
        }
    }

    /// Says what happened and how to fix it. `section` is the part of the config that a fix goes in.
    #[expect(
        clippy::too_many_lines,
        reason = "it has one message for each violation"
    )]
    pub fn explain(&self, section: &str) -> String {
        match self {
            // A grant could not help, since the process has another id next time.
            Self::Refused { path, .. } if path.starts_with("/proc/") && path.ends_with("/mem") => {
                format!("No jail can open {path}. A debugger warns of that, and works without it.")
            }
            Self::Refused {
                path,
                access: Access::Read,
                why: why @ PathRefusal::Secret(_),
            } => {
                let mut decision = why.decision(path.as_ref(), Access::Read, section);
                let grant = decision.fix.unwrap_or_default();
                decision.fix = Some(format!("leave that file out; or, {grant}"));
                explain_decision("Refused", decision)
            }
            Self::Refused { path, access, why } => {
                explain_decision("Refused", why.decision(path.as_ref(), *access, section))
            }
            Self::AncestorListing { path } => explain_decision(
                "Refused",
                PathRefusal::Outside.decision(path.as_ref(), Access::List, section),
            ),
            Self::Hidden { path, why } => explain_decision(
                "Shown as empty",
                why.decision(path.as_ref(), Access::Read, section),
            ),
            Self::StandIns { path } => format!(
                "Shown with stand-ins: {path} is secret, so programs get only its names and its harmless values. {}",
                fix_for_stand_ins(path, section)
            ),
            Self::Settings { path } => format!(
                "Shown with stand-ins: the credentials in {path}. {}",
                fix_for_stand_ins(path, section)
            ),
            Self::Credentials { path } => format!(
                "Refused: {path} holds credentials, so it cannot be copied, archived, given another kind of name or committed. \
                 Fix: leave that file out, or add {} to {section} allowed_paths.",
                quoted(path)
            ),
            Self::KeyIntoTests { path } => format!(
                "Refused: {path} is or may hold a private key, so it cannot be moved into a test folder, where a commit would make it readable. \
                 Fix: ask the user to move it."
            ),
            Self::Withheld { path } => format!(
                "Skipped by git: {path} holds credentials that the repository does not have. \
                 Fix: add it to .gitignore, ask the user to commit it, or add {} to {section} allowed_paths.",
                quoted(path)
            ),
            Self::OwnFileIgnored { path } => format!(
                "Skipped by git: {path} has a secret file's name. \
                 Fix: add it to .gitignore, or stage it with `git add -f`."
            ),
            Self::StandInInMessage {} => String::from(
                "Refused: the message or author of a commit or tag has a stand-in for a secret. \
                 Fix: write it without that value.",
            ),
            Self::NotWritten { path, why } => {
                format!("Not saved: {path}, because {why}. Fix: {STAND_IN_FIX}.")
            }
            Self::StandInLeft { path } => format!(
                "{path} now has a stand-in in place of a secret, and could not be put back. \
                 Fix: take the stand-in out, or ask the user to run `ravenclaws undo`."
            ),
            Self::HomeLink { path } => format!(
                "Refused: the jail's home has only a link to {path}, and removing or replacing that would not change it. \
                 Fix: use that full path in place of `~`."
            ),
            Self::Move { path } => format!(
                "Refused: no folder or link can be moved to or from {path}, since it leads to protected paths."
            ),
            Self::Checkout { path } => format!(
                "Git was stopped and its checkout undone, because it would change {path}, which may not be written. \
                 {AFTER_CHECKOUT} Fix: ask the user to run it, or add {} to {section} allowed_paths.",
                quoted(path)
            ),
            Self::CheckoutUndone { error: None } => {
                format!("Git was stopped and its checkout undone. {AFTER_CHECKOUT}")
            }
            Self::CheckoutUndone { error: Some(error) } => format!(
                "Git was stopped and its checkout undone, because a guarded file could not be changed: {error}. \
                 {AFTER_CHECKOUT} Fix: ask the user to run it."
            ),
            Self::Unchanged { path, why } => explain_decision(
                "Left as it was",
                why.decision(path.as_ref(), Access::Write, section),
            ),
            Self::OwnFileKept { path } => {
                format!("Kept: {path} sets ravenclaws up, so `git clean` has not removed it.")
            }
            Self::OwnFileSkipped { path } => format!(
                "Skipped by git: {path} has changed, but it sets ravenclaws up, so only the user commits it."
            ),
            Self::Skipped { path } => format!(
                "Skipped by git: {path} has changed, but it is secret, so git does not show, stage or restore it. \
                 Fix: ask the user to commit it, or add {} to {section} allowed_paths.",
                quoted(path)
            ),
            Self::Repository { path } => format!(
                "Refused: only git may remove or change what is in {path}, and nothing there was lost. \
                 Fix: use a git command, ask the user to do it, or add {} to {section} allowed_paths.",
                quoted(path)
            ),
            Self::GitFile {
                path,
                why,
                fix,
                grant,
            } => {
                let or_grant = grant.as_ref().map_or(String::new(), |grant| {
                    format!(", or add {} to {section} allowed_paths", quoted(grant))
                });
                format!("Refused: {path} was not saved, because {why}. Fix: {fix}{or_grant}.")
            }
            Self::Copy { path, copy } => format!(
                "Refused: {copy} would be made from {path}, which is secret. \
                 Fix: leave that file out, or add {} to {section} read_only_paths.",
                quoted(path)
            ),
            Self::RebaseSteps {} => String::from(
                "The `exec` steps that are left in this rebase run only in the jail, so finish or abort it here.",
            ),
            Self::CommandLine {} => String::from(
                "Not shown: the command lines of processes outside this run, since they can hold secrets. \
                 `ps` and `pgrep -f` see only their names.",
            ),
            Self::SharedMemory {} => String::from(
                "Files in the jail's /dev/shm can be opened, but `test`, `ls`, `cd` and `rm` do not find them. \
                 Fix: use \"$TMPDIR\" for scratch files.",
            ),
            Self::Untraced {} => String::from(
                "A process could not be traced, so a signal may have made one of its file operations fail. \
                 Fix: allow ptrace in the container or security profile around ravenclaws.",
            ),
            Self::SharedFile { path } => format!(
                "Refused: {path} is a hard link, probably into a store that other projects share. Fix: replace the file, as `sed -i` and edit_file do."
            ),
            Self::NotKept { path, why, fix } => {
                format!("Refused: {path} was not changed, because {why}. Fix: {fix}.")
            }
            Self::Limit { limit, max } => limit.explain(*max),
            Self::Socket { path } => format!(
                "Refused: the socket {path} is not allowed. Fix: add {} to {section} allowed_sockets.",
                quoted(path)
            ),
            Self::ClosedPort { to, fix: None } => format!("Nothing listens at {to}."),
            Self::ClosedPort { to, fix: Some(fix) } => format!(
                "Nothing listens at {to}. A server that a command starts is reached with no grant. \
                 Fix: start it, or wait until it is up; for a service of the user's, {fix}."
            ),
            Self::Datagram { to } | Self::DatagramRoute { to } => format!(
                "Refused: UDP to {to}, since it goes only to this run's own programs on loopback. \
                 Fix: start the receiver first, or use TCP."
            ),
            Self::Listener { port } if section == SECURITY_SECTION => format!(
                "This run's commands reach port {port}. For the user's browser to reach it too, add {port} to {section} listen_ports."
            ),
            Self::Listener { port } => format!(
                "Port {port} takes connections only from this same jail. To let others in, add {port} to {section} listen_ports."
            ),
            Self::Network(explanation) => explanation.clone(),
        }
    }
}

/// Explains a violation with the reason and the fix that the path rules give.
pub fn explain_decision(outcome: &str, decision: Decision) -> String {
    let fix = decision.fix.unwrap_or_default();
    format!("{outcome}: {}. Fix: {fix}.", decision.reason)
}

/// A server's results are not screened, so it can only be granted the file outright.
fn fix_for_stand_ins(path: &str, section: &str) -> String {
    let key = if section == SECURITY_SECTION {
        "usable_secrets"
    } else {
        "read_only_paths"
    };
    format!(
        "Fix: if a program needs the real values, add {} to {section} {key}.",
        quoted(path)
    )
}
