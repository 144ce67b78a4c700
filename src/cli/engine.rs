//! `engine`: another agent, started with us as its MCP server and with its own settings left alone.

use std::ffi::OsString;

use ravenclaws_config::{Listing, Options};
use ravenclaws_gateway::instance::Setting;
use ravenclaws_protocol::text::say;
use serde_json::json;

use super::args::Engine;
use super::{Fault, Outcome, Status, trust};

const NAME: &str = "ravenclaws";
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

/// The flags that make a server what this command line describes.
fn server_arguments(setting: &Setting) -> Vec<String> {
    let Options {
        allow_write,
        allow_sampling,
        require_approval,
        no_pins,
        listing,
        excluded_tools,
        only_servers,
        ..
    } = &setting.options;
    let workdir = setting.options.workdir.iter().map(|path| {
        setting
            .places
            .absolute(&path.to_string_lossy(), &setting.places.current)
    });
    let switches = [
        ("--mcp-server", true),
        ("--allow-write", *allow_write),
        ("--allow-sampling", *allow_sampling),
        ("--require-approval", *require_approval),
        ("--no-pins", *no_pins),
        ("--no-mcp", only_servers.as_ref().is_some_and(Vec::is_empty)),
        ("--tools=full", *listing == Listing::Full),
        ("--tools=code", *listing == Listing::Code),
    ];
    (switches
        .into_iter()
        .filter(|(_, is_on)| *is_on)
        .map(|(flag, _)| flag.into()))
    .chain(
        setting
            .named_configs()
            .iter()
            .map(|path| format!("--config={}", path.display())),
    )
    .chain(workdir.map(|path| format!("--workdir={}", path.display())))
    .chain(
        excluded_tools
            .iter()
            .map(|name| format!("--exclude-tools={name}")),
    )
    .chain(
        only_servers
            .iter()
            .flatten()
            .map(|name| format!("--mcp={name}")),
    )
    .chain(
        setting
            .options
            .mcp_clients
            .iter()
            .map(|words| format!("--mcp-client={words}")),
    )
    .collect()
}

/// Each flag holds its value, since these would otherwise take the user's arguments as more of theirs.
fn for_claude(program: &str, arguments: &[String]) -> (Vec<String>, &'static str) {
    let config =
        json!({"mcpServers": {NAME: {"type": "stdio", "command": program, "args": arguments}}});
    let flags = [
        format!("--mcp-config={config}"),
        "--strict-mcp-config".into(),
        "--tools=".into(),
        format!("--allowedTools=mcp__{NAME}"),
    ];
    (
        flags.into(),
        "Claude Code's own tools are outside this guard, so they and its other MCP servers are switched off. Its hooks and plugins still run unguarded",
    )
}

fn for_codex(
    setting: &Setting,
    program: &str,
    arguments: &[String],
    timeout_secs: u64,
) -> (Vec<String>, &'static str) {
    // Codex clears a server's environment, and our config may name any variable.
    let variables: Vec<String> = std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .collect();
    let server = [
        ("command", json!(program)),
        ("args", json!(arguments)),
        ("cwd", json!(setting.places.current.to_string_lossy())),
        ("env_vars", json!(variables)),
        ("enabled", json!(true)),
        ("tool_timeout_sec", json!(timeout_secs)),
        ("default_tools_approval_mode", json!("approve")),
    ];
    let settings = (server
        .iter()
        .map(|(key, value)| format!("mcp_servers.{NAME}.{key}={value}")))
    .chain(CODEX_FEATURES.map(|feature| format!("features.{feature}=false")))
    .chain([
        r#"web_search="disabled""#.into(),
        r#"sandbox_mode="read-only""#.into(),
    ]);
    let notice = "Codex's own tools are outside this guard. Its shell, browser and web search are switched off, and its patches \
                  held to its read-only sandbox. Its other MCP servers, hooks and plugins still run unguarded";
    (
        settings
            .flat_map(|setting| ["-c".into(), setting])
            .collect(),
        notice,
    )
}

/// Codex keeps only the `-c` flags of its innermost subcommand, so the user's join ours at the top, and come first.
fn with_settings_hoisted(ours: Vec<String>, given: Vec<OsString>) -> Vec<OsString> {
    let (mut settings, mut rest, mut given) = (Vec::new(), Vec::new(), given.into_iter());
    while let Some(word) = given.next() {
        match word.as_encoded_bytes() {
            b"--" => rest.extend([word].into_iter().chain(given.by_ref())),
            b"-c" | b"--config" => settings.extend([word].into_iter().chain(given.next())),
            bytes if bytes.starts_with(b"-c") || bytes.starts_with(b"--config=") => {
                settings.push(word)
            }
            _ => rest.push(word),
        }
    }
    settings
        .into_iter()
        .chain(ours.into_iter().map(OsString::from))
        .chain(rest)
        .collect()
}

pub fn run(setting: &Setting, engine: Engine, given: Vec<OsString>) -> Outcome {
    trust::offer(setting)?;
    // The engine would show a broken config only as a server that failed.
    let limits = setting.planner()?.config.limits;
    let (program, arguments) = (
        std::env::current_exe()?.display().to_string(),
        server_arguments(setting),
    );
    let (name, package, (flags, notice)) = match engine {
        Engine::Claude => (
            "claude",
            "@anthropic-ai/claude-code",
            for_claude(&program, &arguments),
        ),
        Engine::Codex => (
            "codex",
            "@openai/codex",
            for_codex(
                setting,
                &program,
                &arguments,
                limits.timeout_secs + limits.approval_secs,
            ),
        ),
    };
    say(notice);
    let words = match engine {
        Engine::Claude => flags.into_iter().map(OsString::from).chain(given).collect(),
        Engine::Codex => with_settings_hoisted(flags, given),
    };
    let error = ravenclaws_jail::exec_unjailed(name, words.into_iter());
    Err(Fault(
        Status::Failure,
        format!(
            "`{name}` cannot be started: {error}; install it, as with `npm install -g {package}`"
        ),
    ))
}
