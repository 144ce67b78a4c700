//! Git's connections to SSH remotes.
//!
//! The jail gets neither the user's agent nor a key. Once a person has agreed, the user's own `ssh`
//! runs outside the jail, with one of git's two services on one repository as its only command.

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use ravenclaws_audit::record::RequestRecord;
use ravenclaws_net::GitSshRequest;
use ravenclaws_policy::hosts::{Destination, Host};
use ravenclaws_policy::requests::Sender;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Check, Decision, Effect};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use url::Url;

use super::questions::{RequestDesk, refusal_text};
use super::{NetworkAccess, QuestionSubject, RequestQuestion};

const SSH_PORT: u16 = 22;
const MAX_REQUEST_BYTES: u64 = 8 * 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FETCH_SERVICE: &str = "git-upload-pack";
const PUSH_SERVICE: &str = "git-receive-pack";
/// A git that one of these has started, with nothing in between, is a hook's.
const COMMANDS_WITH_HOOKS: [&str; 7] = [
    "commit", "push", "merge", "checkout", "switch", "rebase", "am",
];

/// A repository that is reached over SSH, as git gives it to `ssh`.
#[derive(Clone, Debug, PartialEq)]
pub struct SshRepository {
    /// The host or its alias, after any `user@`.
    pub login: String,
    pub port: Option<u16>,
    pub path: String,
}

impl SshRepository {
    /// Reads `ssh://user@host:port/path` or `user@host:path`.
    pub fn parse(text: &str) -> Option<Self> {
        let Some((scheme, _)) = text.split_once("://") else {
            let (login, path) = text.split_once(':')?;
            return Self::new(login, None, path);
        };
        if !matches!(scheme, "ssh" | "git+ssh" | "ssh+git") {
            return None;
        }
        let url = Url::parse(text).ok()?;
        let host = url.host_str()?.replace(['[', ']'], "");
        let login = match url.username() {
            "" => host,
            user => format!("{}@{host}", percent_decode_str(user).decode_utf8_lossy()),
        };
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        let in_home = path.strip_prefix('/').filter(|rest| rest.starts_with('~'));
        Self::new(&login, url.port(), in_home.unwrap_or(&path))
    }

    /// Nothing in a repository's name can be taken for an option or for a shell's syntax, also where
    /// the user's ssh config puts the name into a command.
    fn new(login: &str, port: Option<u16>, path: &str) -> Option<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@:".contains(c);
        let is_valid = login.chars().all(is_plain)
            && login
                .split('@')
                .all(|part| !part.is_empty() && !part.starts_with('-'))
            && !path.is_empty()
            && !path.starts_with('-')
            && !path.contains(|c: char| c.is_control() || "'!".contains(c));
        is_valid.then(|| Self {
            login: login.into(),
            port,
            path: path.into(),
        })
    }

    fn destination(&self) -> Option<Destination> {
        let host = self.login.rsplit('@').next()?;
        let host = match host.parse() {
            Ok(address) => Host::Address(address),
            Err(_) => Host::parse(host)?,
        };
        Some(Destination {
            host,
            port: self.port.unwrap_or(SSH_PORT),
        })
    }
}

impl fmt::Display for SshRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => {
                let path = self.path.strip_prefix('/').unwrap_or(&self.path);
                write!(f, "ssh://{}:{port}/{path}", self.login)
            }
            None => write!(f, "{}:{}", self.login, self.path),
        }
    }
}

/// One of the project's SSH remotes.
#[derive(Clone, Debug)]
pub struct SshRemote {
    pub repository: SshRepository,
    pub is_recorded: bool,
    /// What git is set to run in place of `ssh`, as a shell's text.
    pub command: Option<String>,
}

/// One run of one of git's services.
pub struct SshSession {
    pub repository: SshRepository,
    service: &'static str,
    /// Whether git has asked for version 2 of its protocol.
    pub speaks_version_2: bool,
    /// What is run in place of `ssh`, as a shell's text.
    pub command: Option<String>,
}

impl SshSession {
    /// Reads git's arguments: options, the host, and the command. Of the options, only the port is
    /// taken.
    fn parse(request: &GitSshRequest, remotes: &[SshRemote]) -> Option<Self> {
        let [options @ .., login, command] = request.arguments.as_slice() else {
            return None;
        };
        let mut port = None;
        if let Some(position) = options.iter().position(|option| option == "-p") {
            port = Some(options.get(position + 1)?.parse().ok()?);
        }
        let words = shlex::split(command)?;
        let [service, path] = words.as_slice() else {
            return None;
        };
        Some(Self {
            repository: SshRepository::new(login, port, path)?,
            service: [FETCH_SERVICE, PUSH_SERVICE]
                .into_iter()
                .find(|known| known == service)?,
            speaks_version_2: request.protocol.as_deref() == Some("version=2"),
            command: remotes.first().and_then(|remote| remote.command.clone()),
        })
    }

    /// The command that the server is given.
    pub fn remote_command(&self) -> String {
        format!("{} '{}'", self.service, self.repository.path)
    }
}

/// Serves a connection from git's stand-in for `ssh`. `lineage` has the command line of that
/// program, and then those of its ancestors in the jail.
pub(super) async fn serve(
    stream: TcpStream,
    lineage: &[Vec<String>],
    network: &NetworkAccess,
    desk: &RequestDesk,
) {
    let mut git = BufReader::new(stream);
    let request = read_request(&mut git).await;
    let session = request.and_then(|request| SshSession::parse(&request, &network.ssh_remotes));
    let to = session.as_ref().and_then(|it| it.repository.destination());
    let (Some(session), Some(to)) = (session, to) else {
        desk.report(
            "Refused: over SSH, git may only fetch and push; git-lfs and other commands cannot use \
             it. Fix: give the remote an https URL."
                .into(),
        );
        return;
    };

    let record = RequestRecord {
        to: to.to_string(),
        method: Some(session.service.into()),
        path: Some(session.repository.path.clone()),
        login: Some("ssh".into()),
        ..RequestRecord::default()
    };
    let mut decision = decide(&session, &to, lineage, network);
    if decision.effect == Effect::Ask {
        decision = desk
            .ask(&record, &question(&session, decision, lineage))
            .await;
    }
    if let Err(denial) = desk.conclude(&record, decision).await {
        // Git prints the text of such a packet.
        let text = format!("ERR ravenclaws: {}", truncate(&refusal_text(&denial), 900));
        let packet = format!("{:04x}{text}", text.len() + 4);
        let _ = git.write_all(packet.as_bytes()).await;
        return;
    }

    if let Some(programs) = &network.user_programs
        && let Err(why) = programs.run_ssh(&session, git).await
    {
        desk.report(format!(
            "The user's ssh failed for {}: {why}",
            session.repository
        ));
    }
}

async fn read_request(git: &mut BufReader<TcpStream>) -> Option<GitSshRequest> {
    let mut line = Vec::new();
    let mut bounded = git.take(MAX_REQUEST_BYTES);
    let read = bounded.read_until(b'\n', &mut line);
    tokio::time::timeout(REQUEST_TIMEOUT, read)
        .await
        .ok()?
        .ok()?;
    serde_json::from_slice(&line).ok()
}

fn decide(
    session: &SshSession,
    to: &Destination,
    lineage: &[Vec<String>],
    network: &NetworkAccess,
) -> Decision {
    let repository = &session.repository;
    if !is_for_git_command(lineage) {
        return Decision::deny(
            Check::Sources,
            format!("only a git command may reach {repository} over SSH, and never a hook"),
            "run that git command by itself",
        );
    }
    let mut remotes = network.ssh_remotes.iter();
    let remote = remotes.find(|remote| remote.repository == *repository);
    if remote.is_none()
        && let Err(denial) = network.hosts.check(to)
    {
        return denial;
    }

    let why = "it goes over SSH";
    let by_rules = network
        .requests
        .decide_uninspected(to, Sender::PackageTool, why);
    if by_rules.effect != Effect::Ask {
        return by_rules;
    }

    let verb = if session.service == PUSH_SERVICE {
        "push to"
    } else {
        "fetch from"
    };
    let mut reason = format!("it would {verb} {repository}, with your SSH keys");
    let is_recorded = remote.is_some_and(|remote| remote.is_recorded);
    if !is_recorded {
        reason += ", and that is no remote that `ravenclaws init` or `trust` recorded";
    }
    if session.service == PUSH_SERVICE
        && is_recorded
        && by_rules.is_by_check(Check::Sending)
        && let Some(command) = &network.requests.push
    {
        return network.with_data_flow(command.decide(reason), to);
    }
    Decision::ask(Check::Sending, reason, by_rules.fix.unwrap_or_default())
}

fn question(session: &SshSession, decision: Decision, lineage: &[Vec<String>]) -> RequestQuestion {
    let git = lineage.iter().find(|words| is_git(words));
    let git_command = git.map(|words| words.join(" ")).unwrap_or_default();
    let details = format!(
        "ssh {} {}\nfor {git_command}",
        session.repository.login,
        session.remote_command()
    );
    let subject = if session.service == PUSH_SERVICE {
        QuestionSubject::Request(format!("{} {git_command}", session.repository))
    } else {
        QuestionSubject::Source(session.repository.to_string())
    };
    RequestQuestion {
        decision,
        subject,
        details,
    }
}

fn is_git(words: &[String]) -> bool {
    let program = words.first().map_or("", String::as_str);
    program == "git" || program.ends_with("/git")
}

/// Whether git has started the connection, and no other git has started that one through a hook.
///
/// A process can lie about its command line or leave its parent. One that does gains only a
/// question about a fetch or a push, so this check spares questions and is not what guards the keys.
fn is_for_git_command(lineage: &[Vec<String>]) -> bool {
    let Some(nearest) = lineage.iter().position(|words| is_git(words)) else {
        return false;
    };
    let mut has_passed_other_program = false;
    for words in &lineage[nearest + 1..] {
        if !is_git(words) {
            has_passed_other_program = true;
            continue;
        }
        // This command is a shell script.
        if words.iter().any(|word| word == "submodule") {
            has_passed_other_program = false;
        }
        let runs_hooks = words
            .iter()
            .any(|word| COMMANDS_WITH_HOOKS.contains(&word.as_str()));
        if has_passed_other_program || runs_hooks {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_is_read_as_git_gives_it_to_ssh() {
        for (url, login, port, path) in [
            (
                "git@h.test:team/app.git",
                "git@h.test",
                None,
                "team/app.git",
            ),
            ("work:/srv/app", "work", None, "/srv/app"),
            (
                "ssh://git@h.test:2222/a%20b",
                "git@h.test",
                Some(2222),
                "/a b",
            ),
            ("git+ssh://[::1]/~ada/app", "::1", None, "~ada/app"),
        ] {
            let repository = SshRepository::parse(url);
            assert_eq!(repository, SshRepository::new(login, port, path), "{url}");
            assert!(repository.is_some(), "{url}");
        }
    }

    #[test]
    fn no_option_or_shell_syntax_passes_for_a_remote() {
        for url in [
            "-oProxyCommand=x:a",
            "git@-oProxyCommand=x:a",
            "h`id`:a",
            "h:--upload-pack=x",
            "h:a';id'",
            "./local:path",
            "https://h.test/a",
        ] {
            assert_eq!(SshRepository::parse(url), None, "{url}");
        }
    }
}
