//! The grammar of the `audit` commands.
//!
//! Clap turns the doc comments of these types into `--help`, so other remarks are plain comments.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clap::{Args, Subcommand, ValueEnum};
use ravenclaws_audit::read::EntryFilter;
use ravenclaws_sys::paths::real_path;

const MICROSECOND: Duration = Duration::from_micros(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// The most rows that `--last` may hold in memory.
const MAX_LAST_ROWS: i64 = 100_000;

#[derive(Subcommand)]
pub enum AuditCommand {
    /// Show what happened: as a table, one call in detail, or a summary of what was touched
    Show(ShowArgs),
    /// Write the records as JSON Lines or CSV
    Export {
        #[arg(long, default_value = "jsonl")]
        format: ExportFormat,
        #[command(flatten)]
        selection: LogSelection,
        #[command(flatten)]
        filters: Filters,
    },
    /// Check that a log is whole and signed, or that a bundle from `audit prove` holds
    Verify(VerifyArgs),
    /// Write proofs of one call, its approval, its result and its policy, which can be checked without the log
    Prove {
        /// The call's number, as `audit show` lists it
        seq: u64,
        /// By default, the config's log
        #[arg(long, value_name = "FILE")]
        log: Option<PathBuf>,
        /// The log of a chained instance, if it is not one of this user's
        #[arg(long, value_name = "LOG")]
        inner: Vec<PathBuf>,
        /// Write the bundle to this new file, and not to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check that a file is the reply, the long arguments or a changed file, of which a call's records hold only a digest
    Match {
        seq: u64,
        file: PathBuf,
        /// By default, the config's log
        #[arg(long, value_name = "FILE")]
        log: Option<PathBuf>,
    },
    /// Print the key that verifies this user's logs
    Key {
        /// First replace it with a new one, for which the old one signs
        #[arg(long)]
        rotate: bool,
    },
    /// Print the newest checkpoint, to keep where this machine cannot change it
    Checkpoint {
        /// By default, the config's log
        log: Option<PathBuf>,
    },
    /// Print the log's origin and key, which a witness needs to know
    Identity {
        /// By default, the config's log
        log: Option<PathBuf>,
    },
    /// Delete the oldest segments of the config's log, so that the rest still verifies
    Prune {
        /// How many full segments stay
        #[arg(long, value_name = "N")]
        keep: u32,
    },
    /// Run a witness, which cosigns other machines' checkpoints
    Witness(WitnessArgs),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ExportFormat {
    Jsonl,
    Csv,
}

#[derive(Args)]
pub struct ShowArgs {
    /// One record in detail, with all that belongs to it
    #[arg(conflicts_with_all = ["Filters", "follow", "summary", "last", "all"])]
    pub seq: Option<u64>,
    /// Go on showing records as they are written
    #[arg(short, long, conflicts_with = "summary")]
    pub follow: bool,
    /// Sum up the tools, files, programs and hosts that were touched
    #[arg(long, conflicts_with_all = ["last", "all"])]
    pub summary: bool,
    /// Only the last N rows [default: all, or 20 with --follow]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=MAX_LAST_ROWS))]
    pub last: Option<u32>,
    /// Routine records too: starts, exits, allowed connections and downloads, cosignatures
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub selection: LogSelection,
    #[command(flatten)]
    pub filters: Filters,
}

// Which log to read, and the key to verify it with.
#[derive(Args)]
pub struct LogSelection {
    /// By default, the config's log
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// The key that verifies it, or a file that holds that key; by default, this user's
    #[arg(long, value_name = "VKEY")]
    pub key: Option<String>,
}

// Clap names a group of arguments after this type, and `ShowArgs::seq` refers to that name.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// From this time on: 2026-03-01, "2026-03-01 14:30" (UTC), or as long ago as 90m or 2d
    #[arg(long, value_name = "TIME", value_parser = parse_period_start)]
    pub since: Option<SystemTime>,
    /// Up to this time, with the whole of the day, minute or second that it names
    #[arg(long, value_name = "TIME", value_parser = parse_period_end)]
    pub until: Option<SystemTime>,
    /// Of the run whose id starts so
    #[arg(long, value_name = "ID")]
    pub run: Option<String>,
    /// Of runs whose workdir is this folder, or in it
    #[arg(long, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// Calls of this tool; `*` is a wildcard here and in the next two
    #[arg(long, value_name = "NAME")]
    pub tool: Option<String>,
    /// Calls and starts of this server
    #[arg(long, value_name = "NAME")]
    pub server: Option<String>,
    /// Calls by this principal
    #[arg(long, value_name = "NAME")]
    pub principal: Option<String>,
    /// With this decision
    #[arg(long, value_parser = ["allow", "ask", "deny"])]
    pub decision: Option<String>,
}

#[derive(Args)]
pub struct VerifyArgs {
    /// A log or a bundle; by default, the config's log
    pub log: Option<PathBuf>,
    /// The key that `audit key` printed, or a file that holds it; by default, this user's
    #[arg(long, value_name = "VKEY")]
    pub key: Option<String>,
    /// A note that `audit checkpoint` printed, which the log must reach
    #[arg(long, value_name = "FILE")]
    pub checkpoint: Option<PathBuf>,
    /// Demand cosignatures by this key of a witness, or by each key in this file
    #[arg(long, value_name = "VKEY")]
    pub witness: Vec<String>,
    /// Ask the witness at this address for its newest checkpoint, which the log must reach
    #[arg(long, value_name = "URL")]
    pub ask: Vec<String>,
    /// Demand and ask the witnesses in the config
    #[arg(long)]
    pub witnessed: bool,
    /// How many of the witnesses are enough [default: all]
    #[arg(long, value_name = "N")]
    pub quorum: Option<NonZeroUsize>,
    /// Also verify the logs of chained instances, and that each chained call is the same in both
    #[arg(long)]
    pub chained: bool,
    /// The log of a chained instance, if it is not one of this user's; implies --chained
    #[arg(long, value_name = "LOG")]
    pub inner: Vec<PathBuf>,
    /// The key of the chained instances' logs, if it is another
    #[arg(long, value_name = "VKEY")]
    pub inner_key: Option<String>,
}

#[derive(Args)]
pub struct WitnessArgs {
    /// The name on its cosignatures, such as witness.example.com/w1
    #[arg(long)]
    pub name: String,
    /// The logs that it knows: for each, the line that `audit identity` printed
    #[arg(long, value_name = "FILE", required_unless_present = "print_keys")]
    pub logs: Option<PathBuf>,
    /// Where it listens; `:PORT` means loopback
    #[arg(long, value_name = "ADDR", default_value = ":7380", value_parser = parse_listen_address)]
    pub listen: SocketAddr,
    /// Only print its two keys
    #[arg(long)]
    pub print_keys: bool,
}

impl Filters {
    /// The filter that these flags describe. A relative `--project` starts at `current_dir`.
    pub fn resolve(self, current_dir: &Path) -> io::Result<EntryFilter> {
        let project = match self.project {
            Some(folder) => Some(real_path(&current_dir.join(folder))?),
            None => None,
        };

        let mut members = Vec::new();
        for (name, pattern) in [
            ("tool", self.tool),
            ("server", self.server),
            ("principal", self.principal),
        ] {
            if let Some(pattern) = pattern {
                members.push((name, pattern));
            }
        }

        Ok(EntryFilter {
            since: self.since,
            until: self.until,
            run: self.run,
            project,
            members,
            decision: self.decision,
            includes_all_approvals: false,
        })
    }
}

/// The day, minute or second that `text` names. A time ago, or a time with a fraction of a second,
/// is an instant.
fn parse_period(text: &str) -> Result<Range<SystemTime>, &'static str> {
    // The log has its times in microseconds.
    let finest = if text.contains('.') {
        MICROSECOND
    } else {
        SECOND
    };
    for (omitted, length) in [("", finest), (":00", MINUTE), (" 00:00:00", DAY)] {
        if let Ok(start) = humantime::parse_rfc3339_weak(&format!("{text}{omitted}")) {
            return Ok(start..start + length);
        }
    }

    if let Ok(ago) = humantime::parse_duration(text)
        && let Some(instant) = SystemTime::now().checked_sub(ago)
    {
        return Ok(instant..instant);
    }
    Err("write a time in UTC, like 2026-03-01 or \"2026-03-01 14:30\", or one ago, like 90m or 2d")
}

pub fn parse_period_start(text: &str) -> Result<SystemTime, &'static str> {
    Ok(parse_period(text)?.start)
}

fn parse_period_end(text: &str) -> Result<SystemTime, &'static str> {
    Ok(parse_period(text)?.end)
}

fn parse_listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = if text.starts_with(':') {
        format!("127.0.0.1{text}").parse()
    } else {
        text.parse()
    };
    address.map_err(|_| "write an address and a port, like :7380 or 0.0.0.0:7380")
}
