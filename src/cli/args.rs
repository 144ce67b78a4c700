//! The command line's grammar.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use ravenclaws_config::{Listing, Options, llm};
use ravenclaws_gateway::approval::ApprovalScope;

use super::audit::{Audit, Filters, Which};

/// A policy, jail and audit proxy between MCP clients and their tools.
#[derive(Parser)]
#[command(name = "ravenclaws", version, arg_required_else_help = true)]
pub struct Cli {
    /// Serve MCP on standard input and output (the same as `mcp serve`)
    #[arg(long)]
    pub mcp_server: bool,
    /// Have a model do a task with the guarded tools
    #[arg(short, long, value_name = "PROMPT", conflicts_with = "mcp_server")]
    pub exec: Option<String>,
    #[command(flatten)]
    agent: AgentFlags,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "The agent")]
pub struct AgentFlags {
    /// anthropic, openai, openrouter, ollama, litellm or openai-compatible [default: the one whose key is set]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The API's address, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The model's name
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The most turns that the model gets [default: 50]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_iterations: Option<u32>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Engine {
    Claude,
    Codex,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a short config for this project, and trust it
    Init(Init),
    /// Copy the servers of a client's config into ours; with no file, find such configs
    Import {
        /// A file, `-` for standard input, or a client's name
        file: Option<PathBuf>,
        /// Write the TOML to standard output, and change nothing
        #[arg(long, requires = "file")]
        print: bool,
    },
    /// Move a client's servers behind ravenclaws
    Install(Install),
    /// Serve a local page that shows servers, calls and approvals
    Console {
        /// [default: any free one]
        #[arg(long)]
        port: Option<u16>,
    },
    /// Serve, list or call the guarded tools, and see how their servers are
    #[command(subcommand)]
    Mcp(Mcp),
    /// Guard one server: its tool names unchanged, and no built-in tools
    Wrap {
        /// The server's command and its arguments, or its URL, after `--`
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
        words: Vec<String>,
    },
    #[command(skip)]
    Exec { prompt: String, agent: AgentFlags },
    /// Have the agent do one of the config's [tasks]; with no name, list them
    Task {
        name: Option<String>,
        #[command(flatten)]
        agent: AgentFlags,
    },
    /// Start Claude Code or Codex with the guarded tools in place of its own
    Engine {
        engine: Engine,
        /// For the engine. Put `--` before them if the first is a flag that we have too
        #[arg(
            trailing_var_arg = true,
            allow_hyphen_values = true,
            value_name = "ARGS"
        )]
        arguments: Vec<std::ffi::OsString>,
    },
    /// Check a config, ask what it would decide, or learn one from the log
    #[command(subcommand)]
    Policy(Policy),
    /// See and answer the calls that wait for a person, and revoke lasting approvals
    Approvals {
        #[command(subcommand)]
        command: Option<Approvals>,
    },
    /// Read, verify and prove the audit log
    #[command(subcommand)]
    Audit(Audit),
    /// Stop all calls and running commands, in every instance, until `resume`
    Pause,
    /// Let calls run again after `pause`
    Resume,
    /// Say yes to the servers, hosts and outside paths in this folder's ravenclaws.toml
    Trust,
    /// Try each protection on this machine, and show what holds
    Doctor {
        /// What `doctor` runs in its jails to try a Unix socket
        #[arg(long, hide = true)]
        connect: Option<PathBuf>,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command into a folder
    Man { folder: Option<PathBuf> },
}

#[derive(Args)]
pub struct Init {
    /// What it extends
    #[arg(long, default_value = "developer", value_parser = ravenclaws_config::PRESETS.map(|(name, _)| name))]
    pub preset: String,
    /// Write it to standard output, and change nothing
    #[arg(long)]
    pub print: bool,
    /// Replace a config that is there
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Install {
    /// claude-code, claude-desktop, vscode, cursor, codex, gemini, zed, windsurf or opencode
    pub client: String,
    /// Take this project's servers, and not the user's
    #[arg(long)]
    pub project: bool,
    /// The client's config, if it is not in the usual place
    #[arg(long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Switch off the client's own shell and edit tools, where it allows that
    #[arg(long)]
    pub disable_own_tools: bool,
    /// Only show the diff; no server is started
    #[arg(long, alias = "dry-run")]
    pub print: bool,
    /// Ask nothing, as without a terminal
    #[arg(short, long)]
    pub yes: bool,
    /// Put back every file that `install` changed for this client, its projects' too
    #[arg(long, conflicts_with_all = ["project", "file", "disable_own_tools"])]
    pub undo: bool,
    /// With --undo, also keep the ravenclaws configs that install wrote
    #[arg(long, requires = "undo")]
    pub keep_changes: bool,
}

#[derive(Subcommand)]
pub enum Mcp {
    /// Serve MCP on standard input and output, or with --http at an address
    Serve,
    /// Show the tools that a client would see, and why each other one is hidden
    List,
    /// Make one call, through the policy, the jail and the log
    Call {
        tool: String,
        /// A JSON object
        #[arg(default_value = "{}")]
        arguments: String,
    },
    /// Show each server of the running instances: its state, its error, its last output and its tool count
    Status,
    /// Have the running instances connect to a server again
    Retry {
        /// By default, each one that is disconnected
        server: Option<String>,
    },
    /// Log in to a server at a URL, in your browser
    Login {
        server: String,
        /// Whose calls use this login
        #[arg(long, value_name = "NAME", default_value = ravenclaws_protocol::LOCAL_PRINCIPAL)]
        principal: String,
    },
    /// End such a login
    Logout {
        server: String,
        #[arg(long, value_name = "NAME", default_value = ravenclaws_protocol::LOCAL_PRINCIPAL)]
        principal: String,
    },
    /// Show the apps and named tokens that may use the HTTP front, or let one in
    Clients {
        #[command(subcommand)]
        command: Option<Clients>,
    },
    /// End the access of an app, a named token or an identity provider's user, and all that it has open
    Revoke {
        /// Its id, or its principal
        id: String,
        /// Take ID for the principal of an identity provider's user, even one who has never called
        #[arg(long)]
        user: bool,
    },
    /// Show how each server differs from what was pinned when it was first seen
    Pins {
        #[command(subcommand)]
        command: Option<Pins>,
    },
}

#[derive(Subcommand)]
pub enum Clients {
    /// Show them
    List,
    /// Print a code with which you give an app access on the approval page
    Code,
    /// Make a named token, as for CI; its principal is token:NAME
    Add {
        name: String,
        /// A group that rules can name
        #[arg(long, value_name = "NAME")]
        group: Vec<String>,
        /// Give it only the tools that say that they change nothing
        #[arg(long)]
        read_only: bool,
        /// After so long, such as 90d [default: never]
        #[arg(long, value_name = "TIME", value_parser = lifetime)]
        expires: Option<Duration>,
    },
    /// Let an identity provider's user whom you have revoked in again, with a new token
    Restore { principal: String },
}

#[derive(Subcommand)]
pub enum Pins {
    /// Accept changes that are held
    Accept {
        /// A change's id, or a server's name for all of its changes
        #[arg(required = true, value_name = "ID|SERVER")]
        which: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum Approvals {
    /// Show the calls that wait, and the tools that are approved for always
    List,
    /// Show exactly what one waiting call would do
    Show { id: String },
    /// Let a call run: at once if it still waits, or else when it is made again
    Approve {
        id: String,
        /// What the approval covers
        #[arg(long, default_value = "once")]
        scope: ApprovalScope,
    },
    /// Say no to a call
    Deny { id: String },
    /// End an approval that was given for always
    Revoke { id: String },
}

#[derive(Subcommand)]
pub enum Policy {
    /// Validate the config, run its [[tests]], and warn of dead or dangerous entries
    Check,
    /// Show the decision on a call; nothing runs
    Explain {
        #[arg(required_unless_present = "batch")]
        tool: Option<String>,
        /// A JSON object
        #[arg(default_value = "{}")]
        arguments: String,
        /// Read lines of {"tool": ..., "arguments": ...} on standard input, and print a decision for each
        #[arg(long, conflicts_with = "tool")]
        batch: bool,
    },
    /// Propose, as a diff, what the config lacks for this project's logged calls; nothing runs
    Learn {
        /// Change the config without asking
        #[arg(long, short = 'y', alias = "yes")]
        accept: bool,
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        filters: Filters,
    },
    /// Show which of this project's past decisions a config would change; nothing runs
    Replay {
        /// The config to try [default: the one in use]
        candidate: Option<PathBuf>,
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        filters: Filters,
    },
}

/// Taken before, between and after the words of a command.
#[derive(Args, Default)]
#[command(next_help_heading = "Policy and tools")]
struct Shared {
    /// A config: ours, an agent.yaml or a client's; repeat it to lay one over another
    #[arg(short, long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// The project's folder [default: the current one]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Make the workdir writable, and allow mkdir, cp, mv, rm and touch
    #[arg(long)]
    allow_write: bool,
    /// Let every server use the client's model
    #[arg(long)]
    allow_sampling: bool,
    /// Ask a person before every call, even one that the policy allows
    #[arg(long)]
    require_approval: bool,
    /// Take every change to a server's tools, instructions and package without holding it
    #[arg(long)]
    no_pins: bool,
    /// Serve /mcp at this address, such as :3001 on loopback, in place of standard input and output
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
    /// Where a proxy or a tunnel in front takes clients' requests, which must then have credentials
    #[arg(long, value_name = "URL", value_parser = ravenclaws_config::http::parse_public_origin)]
    public_url: Option<String>,
    /// Which tools to list [default: curated]
    #[arg(long, value_name = "WHICH")]
    tools: Option<Listing>,
    /// Tools to hide
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    exclude_tools: Vec<String>,
    /// Add an upstream server, and approve its tools
    #[arg(long, value_name = "[NAME=]COMMAND|URL")]
    mcp_client: Vec<String>,
    /// Start only these servers
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        conflicts_with = "no_mcp"
    )]
    mcp: Vec<String>,
    /// Start no server
    #[arg(long)]
    no_mcp: bool,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text
        .strip_prefix("localhost")
        .unwrap_or(text)
        .trim_start_matches(':')
        .parse();
    let address = port
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        .or_else(|_| text.parse());
    address
        .map_err(|_| "write a port on loopback, such as :3001, or an address, such as 0.0.0.0:443")
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let life = humantime::parse_duration(text)
        .ok()
        .filter(|life| life.as_secs() < 100 * 366 * 24 * 3600);
    life.ok_or("write it like 12h or 90d")
}

pub struct Parsed {
    pub http: Option<SocketAddr>,
    pub command: Command,
    pub options: Options,
    pub json: bool,
}

/// Clap's global arguments keep only the values of one level, which would drop a `--config` in silence.
fn with_shared(command: clap::Command) -> clap::Command {
    let about = command.get_about().cloned().unwrap_or_default();
    Shared::augment_args(command.mut_subcommands(with_shared)).about(about)
}

pub fn grammar() -> clap::Command {
    super::manual::with_examples(with_shared(Cli::command()), None)
}

pub fn parse(words: impl IntoIterator<Item = std::ffi::OsString>) -> Result<Parsed, clap::Error> {
    // Only help needs the examples, and adding them costs a twentieth of a server's start.
    let (words, mut plain) = (Vec::from_iter(words), with_shared(Cli::command()));
    let matches = plain
        .try_get_matches_from_mut(&words)
        .or_else(|_| grammar().try_get_matches_from(&words))?;
    let mut grammar = plain;
    let (mut options, mut json, mut http) = (Options::default(), false, None);
    for level in std::iter::successors(Some(&matches), |level: &&ArgMatches| {
        Some(level.subcommand()?.1)
    }) {
        let shared = Shared::from_arg_matches(level)?;
        options.configs.extend(shared.config);
        options.workdir = shared.workdir.or(options.workdir);
        options.allow_write |= shared.allow_write;
        options.allow_sampling |= shared.allow_sampling;
        options.require_approval |= shared.require_approval;
        options.no_pins |= shared.no_pins;
        http = shared.http.or(http);
        options.public_url = shared.public_url.or(options.public_url);
        options.listing = shared.tools.unwrap_or(options.listing);
        options
            .excluded_tools
            .extend(shared.exclude_tools.iter().map(|name| name.trim().into()));
        options.mcp_clients.extend(shared.mcp_client);
        if shared.no_mcp || !shared.mcp.is_empty() {
            options
                .only_servers
                .get_or_insert_default()
                .extend(shared.mcp.iter().map(|name| name.trim().into()));
        }
        json |= shared.json;
    }
    let usage = |grammar: &mut clap::Command, why| {
        grammar.error(clap::error::ErrorKind::ArgumentConflict, why)
    };
    let Cli {
        mcp_server,
        exec,
        agent: flags,
        command,
    } = Cli::from_arg_matches(&matches)?;
    let mut command = match (mcp_server, exec, command) {
        (true, _, None) => Command::Mcp(Mcp::Serve),
        (_, Some(prompt), None) => Command::Exec {
            prompt,
            agent: AgentFlags::default(),
        },
        (false, None, Some(command)) => command,
        (.., Some(_)) => {
            return Err(usage(
                &mut grammar,
                "--mcp-server and --exec take no command",
            ));
        }
        _ => {
            return Err(usage(
                &mut grammar,
                "nothing to do: add --mcp-server, --exec, or a command such as `mcp list`",
            ));
        }
    };
    if let Command::Exec { agent, .. } | Command::Task { agent, .. } = &mut command {
        let AgentFlags {
            provider,
            endpoint,
            model,
            max_iterations,
        } = agent.clone();
        agent.max_iterations = max_iterations.or(flags.max_iterations);
        let (provider, endpoint, model) = (
            provider.or(flags.provider),
            endpoint.or(flags.endpoint),
            model.or(flags.model),
        );
        options.agent = Some(llm::LlmSection {
            provider,
            endpoint,
            model,
            ..llm::LlmSection::default()
        });
    } else if flags != AgentFlags::default() {
        return Err(usage(
            &mut grammar,
            "--provider, --endpoint, --model and --max-iterations go with --exec or `task`",
        ));
    }
    match &command {
        Command::Wrap { words } => options.wrapped = Some(words.clone()),
        Command::Console { .. } if http.is_some_and(|address| !address.ip().is_loopback()) => {
            return Err(usage(&mut grammar, "the console listens only on loopback"));
        }
        Command::Mcp(Mcp::Serve) | Command::Console { .. } => {}
        _ if http.is_some() => {
            return Err(usage(
                &mut grammar,
                "--http goes with `mcp serve`, `wrap` or `console`",
            ));
        }
        Command::Task { name: None, .. } => options.agent = None,
        Command::Task { name, .. } => options.task.clone_from(name),
        _ => {}
    }
    Ok(Parsed {
        command,
        options,
        json,
        http,
    })
}
