//! The flags that every command takes.
//!
//! Clap's global arguments keep the values of only one level of a command line, which would drop a
//! `--config` in silence. So each level has its own copy of these flags, and the copies are merged.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use ravenclaws_config::http::parse_public_origin;
use ravenclaws_config::{Listing, Options};

const VERBOSE: &str = "verbose";
/// The command whose trailing arguments may begin with a flag that is meant for another program.
const ENGINE_COMMAND: &str = "engine";

/// Taken before, between and after the words of a command.
#[derive(Args, Default)]
#[command(next_help_heading = "Policy and tools")]
struct SharedFlags {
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
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    http: Option<SocketAddr>,
    /// Where a proxy or a tunnel in front takes clients' requests, which must then have credentials
    #[arg(long, value_name = "URL", value_parser = parse_public_origin)]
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

/// The shared flags of all levels of one command line, merged.
#[derive(Default)]
pub struct GlobalFlags {
    pub options: Options,
    pub http: Option<SocketAddr>,
    pub json: bool,
    pub verbose: bool,
}

impl GlobalFlags {
    /// Lists add up. Of a flag that has one value, the innermost level's wins.
    pub(super) fn from_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut merged = Self::default();
        let mut level = matches;
        loop {
            merged.add(SharedFlags::from_arg_matches(level)?);
            merged.verbose |= matches!(level.try_get_one::<bool>(VERBOSE), Ok(Some(true)));

            match level.subcommand() {
                Some((_, inner)) => level = inner,
                None => return Ok(merged),
            }
        }
    }

    fn add(&mut self, flags: SharedFlags) {
        self.http = flags.http.or(self.http);
        self.json |= flags.json;

        let options = &mut self.options;
        options.configs.extend(flags.config);
        options.workdir = flags.workdir.or(options.workdir.take());
        options.allow_write |= flags.allow_write;
        options.allow_sampling |= flags.allow_sampling;
        options.require_approval |= flags.require_approval;
        options.no_pins |= flags.no_pins;
        options.public_url = flags.public_url.or(options.public_url.take());
        options.listing = flags.tools.unwrap_or(options.listing);
        options.excluded_tools.extend(trimmed(&flags.exclude_tools));
        options.mcp_clients.extend(flags.mcp_client);
        if flags.no_mcp || !flags.mcp.is_empty() {
            let only_servers = options.only_servers.get_or_insert_default();
            only_servers.extend(trimmed(&flags.mcp));
        }
    }
}

/// Adds the shared flags to `command` and to every command below it.
pub(super) fn with_shared_flags(command: Command) -> Command {
    // Adding the flags replaces the command's description with that of `SharedFlags`.
    let about = command.get_about().cloned().unwrap_or_default();
    let command = command.mut_subcommands(with_shared_flags);
    let command = SharedFlags::augment_args(command).about(about);

    // In `engine claude --verbose`, the flag is the client's. Ours goes before `engine`.
    if command.get_name() == ENGINE_COMMAND {
        return command;
    }
    command.arg(verbose_flag())
}

fn verbose_flag() -> Arg {
    Arg::new(VERBOSE)
        .short('v')
        .long(VERBOSE)
        .action(ArgAction::SetTrue)
        .help_heading(None)
        .help("Show frames, decisions and servers' stderr; RAVENCLAWS_LOG chooses among them")
}

fn trimmed(names: &[String]) -> impl Iterator<Item = String> {
    names.iter().map(|name| name.trim().into())
}

/// A port alone, as in `3001`, `:3001` or `localhost:3001`, is a port on loopback.
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let without_host = text.strip_prefix("localhost").unwrap_or(text);
    if let Ok(port) = without_host.trim_start_matches(':').parse::<u16>() {
        return Ok(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    }
    text.parse()
        .map_err(|_| "write a port on loopback, such as :3001, or an address, such as 0.0.0.0:443")
}
