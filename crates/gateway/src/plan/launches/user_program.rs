//! Plans the start of one of the user's own programs, outside any jail: a credential helper, or
//! `ssh` for git.
//!
//! It runs in `/` with our own variables, so it reads no repository's config, and it is never a file
//! that a tool could have written.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};
use ravenclaws_config::SecretCommand;
use ravenclaws_jail::JailMode;
use ravenclaws_protocol::{Check, Decision};
use ravenclaws_sys::paths;
use serde_json::json;

use super::LaunchPlan;
use crate::egress::{CredentialHelper, NetworkAccess, SshSession};
use crate::plan::Planner;
use crate::plan::jail_rules::{PlannedProcess, ProgramInvocation};

/// With one of these, git would read a repository's config after all.
const REPOSITORY_VARIABLES: [&str; 3] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR"];
/// Nobody can type a password, and the server gets nothing but git's bytes.
const SSH_OPTIONS: [&str; 6] = [
    "-a",
    "-x",
    "-o",
    "BatchMode=yes",
    "-o",
    "ClearAllForwardings=yes",
];

impl Planner {
    pub fn helper_launch(&self, helper: &CredentialHelper) -> LaunchPlan {
        match helper {
            CredentialHelper::Git(_) => {
                let words = ["git", "credential", "fill"].map(String::from).into();
                user_launch(self, Ok(words), &[("GIT_TERMINAL_PROMPT", "0")])
            }
            CredentialHelper::Command(command) => user_launch(self, words_of(self, command), &[]),
        }
    }

    pub fn ssh_launch(&self, session: &SshSession) -> LaunchPlan {
        let mut words = match &session.command {
            Some(text) => vec![
                "sh".into(),
                "-c".into(),
                format!("{text} \"$@\""),
                "ssh".into(),
            ],
            None => [vec!["ssh".into()], options_for_home(&self.places.home)].concat(),
        };
        words.extend(SSH_OPTIONS.map(String::from));

        let mut variables = Vec::new();
        if session.speaks_version_2 {
            words.extend(["-o", "SendEnv=GIT_PROTOCOL"].map(String::from));
            variables.push(("GIT_PROTOCOL", "version=2"));
        }
        if let Some(port) = session.repository.port {
            words.extend(["-p".into(), port.to_string()]);
        }
        words.extend([session.repository.login.clone(), session.remote_command()]);
        user_launch(self, Ok(words), &variables)
    }
}

/// ssh looks in the home folder of the password file. If `HOME` is another, its files are named.
fn options_for_home(home: &Path) -> Vec<String> {
    let account = User::from_uid(geteuid()).ok().flatten();
    if account.is_some_and(|account| paths::same_file(&account.dir, home)) {
        return Vec::new();
    }
    let mut options = Vec::new();
    let config = home.join(".ssh/config");
    if config.is_file() {
        options.extend(["-F".into(), config.display().to_string()]);
    }
    let known_hosts = home.join(".ssh/known_hosts");
    if known_hosts.is_file() {
        let option = format!("UserKnownHostsFile=\"{}\"", known_hosts.display());
        options.extend(["-o".into(), option]);
    }
    options
}

/// The words of a secret's command, with its relative paths made absolute.
fn words_of(planner: &Planner, command: &SecretCommand) -> Result<Vec<String>, Decision> {
    let mut words = Vec::new();
    for word in &command.words {
        let path = paths::normalize(&command.folder.join(word));
        let names_file = word.contains(['/', '.']) && path.is_file();
        if !names_file {
            words.push(word.clone());
            continue;
        }
        if planner.is_writable(&path) {
            return Err(could_be_planted(&path));
        }
        words.push(path.display().to_string());
    }
    Ok(words)
}

fn could_be_planted(path: &Path) -> Decision {
    Decision::deny(
        Check::Credentials,
        format!(
            "it would run outside the jail, and a tool could write {}",
            path.display()
        ),
        "keep that file outside the allowed paths, or add it to [security] read_only_paths",
    )
}

fn user_launch(
    planner: &Planner,
    words: Result<Vec<String>, Decision>,
    variables: &[(&str, &str)],
) -> LaunchPlan {
    let (command, args) = match &words {
        Ok(words) => (words.first(), words.get(1..)),
        Err(_) => (None, None),
    };
    let details = json!({"command": command, "args": args});
    let process = words.and_then(|words| user_process(planner, words, variables));
    LaunchPlan::new(process, details)
}

fn user_process(
    planner: &Planner,
    mut words: Vec<String>,
    variables: &[(&str, &str)],
) -> Result<PlannedProcess, Decision> {
    let mut search_path = planner.search_path.clone();
    search_path.retain(|folder| !planner.is_writable(&folder.join("any program")));

    let name = words.remove(0);
    let program = if name.starts_with('/') {
        Some(PathBuf::from(&name))
    } else {
        paths::find_program(&name, &search_path)
    };
    let Some(program) = program.filter(|program| paths::is_executable(program)) else {
        let reason = format!("`{name}` was not found, or is not executable");
        let fix = "install it, or give its full path";
        return Err(Decision::deny(Check::Credentials, reason, fix));
    };
    if let Ok(real) = program.canonicalize()
        && planner.is_writable(&real)
    {
        return Err(could_be_planted(&real));
    }

    let mut env = BTreeMap::new();
    for (name, value) in env::vars_os() {
        if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string())
            && !REPOSITORY_VARIABLES.contains(&name.as_str())
        {
            env.insert(name, value);
        }
    }
    let joined = env::join_paths(search_path).unwrap_or_default();
    env.insert("PATH".into(), joined.to_string_lossy().into());
    for (name, value) in variables {
        env.insert((*name).into(), (*value).into());
    }

    let invocation = ProgramInvocation::new(program, words, "/".into());
    Ok(PlannedProcess {
        spec: invocation.into_spec(env, JailMode::Off, NetworkAccess::default()),
        jail_description: json!({"kind": JailMode::Off.kind()}),
    })
}
