//! `engine`: starts another agent with us as its MCP server.
//!
//! Everything is passed as flags, so the agent's own settings files are left alone.

use std::env;
use std::ffi::OsString;

use ravenclaws_config::Listing;
use ravenclaws_gateway::instance::Environment;
use ravenclaws_jail::exec_unjailed;
use serde_json::json;
use tracing::warn;

use super::args::Engine;
use super::{CliError, CliResult, trust};

/// What the engine calls our server.
const SERVER_NAME: &str = "ravenclaws";
/// Those of Codex's own tools that a setting can switch off.
const CODEX_FEATURES: [&str; 7] = [
    "shell_tool",
    "unified_exec",
    "view_image",
    "apps",
    "browser_use",
    "computer_use",
    "image_generation",
];

/// The command with which the engine starts our server.
struct ServerCommand {
    program: String,
    arguments: Vec<String>,
}

struct EngineLaunch {
    program: &'static str,
    npm_package: &'static str,
    arguments: Vec<OsString>,
    /// Tells the user what stays unguarded.
    warning: &'static str,
}

/// Replaces this process with the engine, so it returns only if that fails.
pub fn run(
    environment: &Environment,
    engine: Engine,
    user_arguments: Vec<OsString>,
    verbose: bool,
) -> CliResult {
    trust::ask_if_untrusted(environment)?;
    // The config is loaded here, because the engine would show a broken one only as a server that
    // failed.
    let limits = environment.load_planner()?.config.limits;

    let server = ServerCommand {
        program: env::current_exe()?.display().to_string(),
        arguments: server_arguments(environment, verbose),
    };
    let launch = match engine {
        Engine::Claude => claude_launch(&server, user_arguments),
        Engine::Codex => {
            let timeout_secs = limits.timeout_secs + limits.approval_secs;
            let flags = codex_flags(environment, &server, timeout_secs);
            codex_launch(flags, user_arguments)
        }
    };
    warn!("{}", launch.warning);

    let error = exec_unjailed(launch.program, launch.arguments.into_iter());
    Err(CliError::failure(format!(
        "`{}` cannot be started: {error}; install it, as with `npm install -g {}`",
        launch.program, launch.npm_package
    )))
}

/// The flags that give our server the options of this command line.
fn server_arguments(environment: &Environment, verbose: bool) -> Vec<String> {
    let options = &environment.options;
    let only_servers = options.only_servers.as_ref();
    let switches = [
        ("--allow-write", options.allow_write),
        ("--allow-sampling", options.allow_sampling),
        ("--require-approval", options.require_approval),
        ("--no-pins", options.no_pins),
        ("--no-mcp", only_servers.is_some_and(Vec::is_empty)),
        ("--tools=full", options.listing == Listing::Full),
        ("--tools=code", options.listing == Listing::Code),
        ("--verbose", verbose),
    ];

    let mut arguments = vec!["--mcp-server".to_owned()];
    for (flag, is_on) in switches {
        if is_on {
            arguments.push(flag.into());
        }
    }
    for path in environment.named_configs() {
        arguments.push(format!("--config={}", path.display()));
    }
    if let Some(workdir) = options.explicit_workdir(&environment.dirs) {
        arguments.push(format!("--workdir={}", workdir.display()));
    }
    for name in &options.excluded_tools {
        arguments.push(format!("--exclude-tools={name}"));
    }
    if let Some(names) = only_servers {
        arguments.extend(names.iter().map(|name| format!("--mcp={name}")));
    }
    for server in &options.mcp_clients {
        arguments.push(format!("--mcp-client={server}"));
    }
    arguments
}

fn claude_launch(server: &ServerCommand, user_arguments: Vec<OsString>) -> EngineLaunch {
    let entry = json!({"type": "stdio", "command": server.program, "args": server.arguments});
    let config = json!({"mcpServers": {SERVER_NAME: entry}});

    // Each value is joined to its flag. These flags would otherwise take the user's arguments as
    // further values.
    let mut arguments: Vec<OsString> = vec![
        format!("--mcp-config={config}").into(),
        "--strict-mcp-config".into(),
        "--tools=".into(),
        format!("--allowedTools=mcp__{SERVER_NAME}").into(),
    ];
    arguments.extend(user_arguments);

    EngineLaunch {
        program: "claude",
        npm_package: "@anthropic-ai/claude-code",
        arguments,
        warning: "Claude Code's own tools are outside this guard, so they and its other MCP \
                  servers are switched off. Its hooks and plugins still run unguarded",
    }
}

/// The `-c` flags that add our server to Codex and switch off its own tools.
fn codex_flags(
    environment: &Environment,
    server: &ServerCommand,
    timeout_secs: u64,
) -> Vec<OsString> {
    // Codex clears a server's environment, and our config may name any variable.
    let variables: Vec<String> = env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .collect();
    let server_settings = [
        ("command", json!(server.program)),
        ("args", json!(server.arguments)),
        ("cwd", json!(environment.dirs.current.to_string_lossy())),
        ("env_vars", json!(variables)),
        ("enabled", json!(true)),
        ("tool_timeout_sec", json!(timeout_secs)),
        ("default_tools_approval_mode", json!("approve")),
    ];

    let mut assignments = Vec::new();
    for (key, value) in server_settings {
        assignments.push(format!("mcp_servers.{SERVER_NAME}.{key}={value}"));
    }
    for feature in CODEX_FEATURES {
        assignments.push(format!("features.{feature}=false"));
    }
    assignments.push(r#"web_search="disabled""#.into());
    assignments.push(r#"sandbox_mode="read-only""#.into());

    assignments
        .into_iter()
        .flat_map(|assignment| ["-c".into(), assignment.into()])
        .collect()
}

/// Codex keeps only the `-c` flags of its innermost subcommand. So the user's `-c` flags move to
/// the top, where they come before ours.
fn codex_launch(our_flags: Vec<OsString>, user_arguments: Vec<OsString>) -> EngineLaunch {
    let mut user_flags = Vec::new();
    let mut rest = Vec::new();
    let mut remaining = user_arguments.into_iter();
    while let Some(argument) = remaining.next() {
        let bytes = argument.as_encoded_bytes();
        if bytes == b"--" {
            rest.push(argument);
            rest.extend(remaining.by_ref());
        } else if bytes == b"-c" || bytes == b"--config" {
            user_flags.push(argument);
            if let Some(value) = remaining.next() {
                user_flags.push(value);
            }
        } else if bytes.starts_with(b"-c") || bytes.starts_with(b"--config=") {
            user_flags.push(argument);
        } else {
            rest.push(argument);
        }
    }

    EngineLaunch {
        program: "codex",
        npm_package: "@openai/codex",
        arguments: [user_flags, our_flags, rest].concat(),
        warning: "Codex's own tools are outside this guard. Its shell, browser and web search are \
                  switched off, and its patches held to its read-only sandbox. Its other MCP \
                  servers, hooks and plugins still run unguarded",
    }
}
