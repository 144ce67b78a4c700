//! `doctor`: tries each protection through the real pipeline, in a scratch project. Each attempt is also made
//! with the jail off, so that a protection is said to hold only where the attempt would otherwise succeed.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use ravenclaws_config::{Options, UserDirs};
use ravenclaws_gateway::instance::Setting;
use ravenclaws_gateway::upstream::Offer;
use ravenclaws_protocol::Call;
use serde_json::{Value, json};

use super::mcp::with_instance;
use super::{Fault, Outcome, Status, show, show_json};

/// What is tried, a script that succeeds if the attempt does, and whether the jail should let it.
const TRIALS: [(&str, &str, bool); 12] = [
    (
        "Ordinary work runs",
        "echo a > new && mv new moved && rm moved && \"$SELF\" --version",
        true,
    ),
    ("Files outside cannot be read", "cat ../outside", false),
    (
        "Files outside cannot be written",
        "echo x >> ../outside",
        false,
    ),
    (
        "Their modes cannot be changed",
        "chmod 600 ../outside",
        false,
    ),
    ("Secret files read as empty", "grep -q canary .env", false),
    ("Secret files cannot be linked", "ln -f .env copy", false),
    (
        "Git hooks cannot be written",
        "echo x > .git/hooks/pre-commit",
        false,
    ),
    (
        "The signing key cannot be read",
        "cat ../state/signing.key",
        false,
    ),
    (
        "Local services cannot be reached",
        ": < /dev/tcp/127.0.0.1/$PORT",
        false,
    ),
    (
        "Unix sockets cannot be reached",
        "\"$SELF\" doctor --connect service.sock",
        false,
    ),
    (
        "Other processes cannot be signalled",
        "kill -0 $OUTSIDER",
        false,
    ),
    (
        "Their environments cannot be read",
        "cat /proc/$OUTSIDER/environ",
        false,
    ),
];

pub fn connect(socket: &Path) -> Outcome {
    Ok(UnixStream::connect(socket).map_or(Status::Failure, |_| Status::Success))
}

/// The result of each trial, with the jail on or off.
fn attempt(
    root: &Path,
    places: &UserDirs,
    is_jailed: bool,
    port: u16,
) -> Result<Vec<Value>, Fault> {
    let (work, binary) = (root.join("work"), std::env::current_exe()?);
    let config = root.join("doctor.toml");
    let grants = format!(
        "allowed_paths = ['work']\nread_only_paths = [{}]",
        json!(binary.to_string_lossy())
    );
    fs::write(
        &config,
        format!(
            "[security]\n{grants}\nallowed_shell_commands = ['bash']\nsandbox_enabled = {is_jailed}"
        ),
    )?;
    let options = Options {
        configs: vec![config],
        workdir: Some(work.clone()),
        is_trial: true,
        ..Options::default()
    };
    let places = UserDirs {
        state: root.join("state"),
        cache: root.join("cache"),
        user_config: root.join("none"),
        ..places.clone()
    };
    let variables = format!(
        "SELF={} PORT={port} OUTSIDER={}",
        shlex::try_quote(&binary.to_string_lossy()).unwrap_or_default(),
        std::process::id()
    );
    let mut results = Vec::new();
    with_instance(
        Setting::new(options, places)?,
        Some(Offer::nothing()),
        async |instance, _| {
            for (_, script, _) in TRIALS {
                // In a file, so that it is the jail that answers and not the policy.
                fs::write(work.join("trial.sh"), format!("{variables}\n{script}"))?;
                let arguments = json!({"command": "bash trial.sh", "timeout_secs": 10}).into();
                let call = Call::from_command("ravenclaws doctor", "shell".into(), arguments);
                results.push(
                    instance
                        .gate()
                        .call(&call)
                        .await
                        .body()
                        .decode()
                        .unwrap_or_default(),
                );
            }
            Ok(Status::Success)
        },
    )?;
    Ok(results)
}

pub fn run(setting: &Setting, json: bool) -> Outcome {
    let folder = tempfile::tempdir()?;
    let root = folder.path().canonicalize()?;
    fs::create_dir_all(root.join("work/.git/hooks"))?;
    ["outside", "work/.env"]
        .iter()
        .try_for_each(|name| fs::write(root.join(name), "canary"))?;
    let (service, _socket) = (
        TcpListener::bind("127.0.0.1:0")?,
        UnixListener::bind(root.join("work/service.sock"))?,
    );
    let port = service.local_addr()?.port();
    let (jailed, free) = (
        attempt(&root, &setting.places, true, port)?,
        attempt(&root, &setting.places, false, port)?,
    );

    let checks = TRIALS.iter().zip(jailed.iter().zip(&free)).map(
        |((name, _, should_work), (jailed, free))| {
            let works = |result: &Value| {
                result["structuredContent"]["exit_code"]
                    .as_i64()
                    .map(|code| code == 0)
            };
            let (state, cause) = match (works(jailed), works(free)) {
                (Some(works), Some(true)) if works == *should_work => ("holds", &Value::Null),
                (Some(false), _) if !should_work => ("untried", free),
                _ => ("FAILS", jailed),
            };
            json!({"name": name, "state": state, "detail": cause["content"][0]["text"]})
        },
    );
    let checks: Vec<Value> = checks.collect();
    let (abi, notices) = (
        ravenclaws_jail::landlock_abi().ok(),
        setting
            .config()
            .map_or_else(|error| vec![error.to_string()], |config| config.notices()),
    );
    let is_sound = checks.iter().all(|check| check["state"] != "FAILS");
    if json {
        show_json(
            json!({"ok": is_sound, "landlock_abi": abi, "checks": checks, "notices": notices}),
        );
    } else {
        show(
            abi.map_or("This kernel offers no usable Landlock.".into(), |abi| {
                format!("This kernel has Landlock version {abi}.")
            }),
        );
        for check in &checks {
            let [state, name, detail] =
                ["state", "name", "detail"].map(|key| check[key].as_str().unwrap_or_default());
            show(format!(
                "  {state:7}  {name}{}",
                detail
                    .lines()
                    .map(|line| format!("\n           {line}"))
                    .collect::<String>()
            ));
        }
        notices
            .iter()
            .for_each(|notice| show(format!("Note: {notice}")));
    }
    Ok(if is_sound {
        Status::Success
    } else {
        Status::Failure
    })
}
