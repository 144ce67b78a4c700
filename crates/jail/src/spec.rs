//! The messages between the gateway and a jail's helper, which travel as JSON.
//!
//! The gateway sends one [`HelperSpec`]. The helper answers with [`HelperEvent`]s, of which the last
//! says how the program ended.
//!
//! If undo is on, a second socket carries [`CallBoundary`]s to the helper, and [`ChangeReport`]s back.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use ravenclaws_policy::paths::{Access, Grant, PathRefusal, PathRules};
use ravenclaws_policy::pattern::{PathComponents, PathPattern};
use ravenclaws_protocol::Limits;
use ravenclaws_provenance::{Provenance, TempEntries};
use ravenclaws_secrets::StandInKey;
use ravenclaws_undo::{ChangeSummary, JournalSpec};
use serde::{Deserialize, Serialize};

use crate::GitRules;
use crate::limits::JailLimit;
use crate::peers::PeerRequest;

/// No [`ChangeReport`] is longer than this.
pub const MAX_REPORT_BYTES: usize = 128 * 1024;

/// What a helper is to run, and under which restrictions.
///
/// The gateway writes this JSON from a larger type of its own, so the field names must match there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HelperSpec {
    pub program: PathBuf,
    /// The arguments, from `argv[0]` on.
    pub words: Vec<String>,
    /// The whole environment. It travels in memory, never on a command line.
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub mode: JailMode,
    /// Where the program's changes are kept, if undo is on.
    pub undo: Option<JournalSpec>,
    /// Present if the program is a shell command.
    pub command: Option<CommandTraits>,
}

/// A shell command shares its run's loopback and processes, has UDP there, and may leave processes
/// that go on as a job. This says what else it needs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CommandTraits {
    /// Whether it names a program, such as `lsof`, that looks at what other processes have open.
    pub inspects_processes: bool,
}

/// A process that still ran when its command had ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftProcess {
    pub id: i32,
    pub name: String,
}

/// How a program is confined. In every mode the helper supervises its process tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JailMode {
    /// The program runs under Landlock, seccomp and the broker.
    Jailed(Box<JailRules>),
    /// The user has set `sandbox_enabled = false`, so nothing is restricted.
    Off,
    /// The program is this same binary, which jails and logs for itself. It is given time to seal
    /// its log.
    Chained,
    /// The program is Docker's client. It is given time to stop its container.
    Container,
}

impl JailMode {
    /// The mode's name in the audit log.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Jailed(_) => "landlock",
            Self::Off => "none",
            Self::Chained => "chained",
            Self::Container => "container",
        }
    }
}

/// All that a jailed program may do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JailRules {
    /// What the program may read and write.
    pub paths: PathRules,
    /// Files, and folders of files, that may be executed.
    pub executable: Vec<PathBuf>,
    /// Whether `executable` covers all that the program may read, and not just the programs that
    /// its command names.
    pub executes_what_it_reads: bool,
    /// Write access that the policy grants, but that this jail's programs do not need. A test of
    /// permissions, such as `access(2)`, still counts it.
    pub unneeded_grants: Vec<Grant>,
    /// Repositories that lie outside their work trees, and so may have another name than `.git`.
    pub git_folders: Vec<PathBuf>,
    /// The git on the program's `PATH`, and the folders of git's helpers.
    pub git_programs: Vec<PathBuf>,
    pub git: GitRules,
    /// Files that read as the given text, whatever they really hold.
    #[serde(rename = "shown")]
    pub substituted_files: BTreeMap<PathBuf, String>,
    pub secrets: SecretRules,
    pub provenance: Provenance,
    pub pnpm_stores: Option<PnpmStores>,
    /// Files in whose place the program opens another for reading.
    pub redirected_files: BTreeMap<PathBuf, PathBuf>,
    /// Unix sockets that the program may connect to.
    pub sockets: Vec<PathBuf>,
    /// Ports on which the program's listeners take connections from outside the jail.
    pub listen_ports: Vec<u16>,
    /// The agent's entries in `/tmp`, if the program may make and use such.
    pub temp_entries: Option<TempEntries>,
    /// The program's `HOME`.
    pub home: PathBuf,
    /// A private folder that stands in for `/dev/shm`, which other programs share.
    pub shared_memory: PathBuf,
    /// The folder that holds every jail's private files. No jailed program can open it.
    #[serde(rename = "all_jails")]
    pub jails_folder: PathBuf,
    pub limits: Limits,
    /// Whether the program is a server or a job, which may run for days.
    #[serde(rename = "is_lasting")]
    pub is_long_running: bool,
    /// The Landlock version to build the jail for.
    pub landlock_abi: u32,
}

/// The folders in which pnpm keeps packages, for a jail that may run it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PnpmStores {
    pub jails: PathBuf,
    /// The store that the user's own pnpm would use. No jail can write it.
    pub users: PathBuf,
}

/// How the secrets in files are shown to a jailed program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretRules {
    pub key: StandInKey,
    /// The files that the program reads as they are, though they hold secrets.
    pub usable: Vec<PathPattern>,
    /// The project's settings files that are known to hold credentials. Git is told of these before
    /// it opens them. Any other such file is found when it is opened.
    pub settings_files: BTreeSet<PathBuf>,
}

impl SecretRules {
    pub fn is_usable(&self, path: &Path) -> bool {
        let mut patterns = self.usable.iter();
        patterns.any(|pattern| pattern.covers(&PathComponents::new(path)))
    }
}

/// A message from the helper to the gateway.
#[derive(Debug, Serialize, Deserialize)]
pub enum HelperEvent {
    /// The jail kept something from the program, which goes on running.
    #[serde(rename = "Stopped")]
    Violation(Violation),
    /// A program wants this connection. The answer is to be sent on the attached socket.
    Connect {
        address: SocketAddr,
        /// The first words of the program's command line, and then of any of its ancestors'. A
        /// program can write what it likes there.
        lineage: Vec<Vec<String>>,
    },
    /// Git would change guarded files. A [`GuardedCheckout`](crate::GuardedCheckout) is attached, and
    /// a socket for the answer.
    Checkout,
    /// This is to be passed on to the run's other jails, with the attached descriptors.
    AskPeers(PeerRequest),
    /// A program has failed after it may have been refused something.
    RefusedProgramFailed,
    /// A program listens on this TCP port.
    Listening(u16),
    /// Another call of the run is about to reach one of the jail's sockets.
    Visited,
    /// The command has ended, and has left processes. These are the first of them.
    Outlasting {
        exit: ProgramExit,
        processes: Vec<LeftProcess>,
    },
    /// Every process of the jail has ended. This is the last event.
    Ended(ProgramExit),
}

/// Tells a server's helper which calls the server is working on.
#[derive(Serialize, Deserialize)]
pub enum CallBoundary {
    /// The call is about to be sent. Its arguments name these paths for writing.
    Begin { seq: u64, paths: Vec<String> },
    /// The call is over. The helper answers with its report.
    End { seq: u64 },
}

/// What a call has done in its jail.
#[derive(Default, Serialize, Deserialize)]
pub struct ChangeReport {
    /// The call, in a server's jail. Any other report is about whatever started the jail.
    pub call: Option<u64>,
    pub changes: ChangeSummary,
    /// The first of the programs that have started, and how many further ones there were.
    pub programs: Vec<String>,
    pub more_programs: u64,
    /// Whether the server had other calls meanwhile, so that a change may be one of theirs.
    pub has_overlapped: bool,
    /// Whether the command has left processes, whose changes will have a report of their own.
    pub is_interim: bool,
}

/// How a jail's program ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProgramExit {
    /// The program exited with this status.
    Code(i32),
    /// The program was killed by this signal.
    Signal(i32),
    /// The program never ran, for this reason.
    Failed(String),
}

impl fmt::Display for ProgramExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "it exited with status {code}"),
            Self::Signal(signal) => write!(f, "it was killed by signal {signal}"),
            Self::Failed(why) => f.write_str(why),
        }
    }
}

/// Something that the jail kept from a program.
///
/// The audit log stores these, so their JSON cannot change. The empty braces on some variants make
/// them objects there, like the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Violation {
    /// The path rules refused this access.
    Refused {
        path: String,
        access: Access,
        why: PathRefusal,
    },
    /// A folder on the way to a granted one could not be listed.
    #[serde(rename = "above")]
    AncestorListing { path: String },
    /// The program was shown an empty file in place of this one.
    Hidden { path: String, why: PathRefusal },
    /// The program was shown this secret file with stand-ins for its values.
    StandIns { path: String },
    /// The program was shown this settings file with stand-ins for its credentials.
    Settings { path: String },
    /// A settings file with credentials could not be copied, renamed, cut short or read by git.
    Credentials { path: String },
    /// This key, or a folder that may hold one, could not be moved into a test folder.
    KeyIntoTests { path: String },
    /// Git passed over this settings file, whose credentials the repository does not have.
    Withheld { path: String },
    /// `git add` passed over this environment file, which an agent made.
    OwnFileIgnored { path: String },
    /// Git was to store a commit or a tag with a stand-in.
    StandInInMessage {},
    /// A write that would have left a stand-in was refused, or was taken back.
    NotWritten { path: String, why: String },
    /// This file was written with a stand-in, and could not be put back.
    StandInLeft { path: String },
    /// The link to this granted path, in the jail's home, could not be removed or replaced.
    HomeLink { path: String },
    /// A folder or link could not be moved to or from this path.
    Move { path: String },
    /// Git's checkout would have changed this guarded file, and was undone.
    Checkout { path: String },
    /// Git's changes to guarded files were refused, or failed with `error`, and its checkout was undone.
    CheckoutUndone { error: Option<String> },
    /// A program wrote other bytes for this guarded file, or removed it. The file stays as it was.
    Unchanged { path: String, why: PathRefusal },
    /// `git clean` took this file of ours to be removed, and it stays.
    OwnFileKept { path: String },
    /// `git add` passed over this tracked file of ours, which has changed.
    OwnFileSkipped { path: String },
    /// Git skipped this tracked secret file, which differs from what its index has.
    Skipped { path: String },
    /// A program other than git could not remove or change a file in this git folder.
    Repository { path: String },
    /// What git wrote for this config, or this file that names a folder, was not saved. `grant` is
    /// a path with whose grant it would be.
    GitFile {
        path: String,
        why: String,
        fix: String,
        grant: Option<String>,
    },
    /// A program that had the hidden file at `path` open could not open `copy` for writing.
    Copy { path: String, copy: String },
    /// Steps that the jail added to an unfinished rebase were made to run only in a jail.
    RebaseSteps {},
    /// The command line of a process outside the run could not be read.
    CommandLine {},
    /// A file was made in `/dev/shm` by its path, where `stat` does not find it.
    SharedMemory {},
    /// A process that needs the helper's tracer could not be traced.
    Untraced {},
    /// A package's file that is hard-linked elsewhere could not be changed in place.
    SharedFile { path: String },
    /// What the file was could not be kept for undo, so it was not changed.
    NotKept {
        path: String,
        why: String,
        fix: String,
    },
    /// The jail hit this limit, whose value was `max`.
    Limit { limit: JailLimit, max: u64 },
    /// A connection to this Unix socket was refused.
    Socket { path: String },
    /// A listener on this port takes only the connections of its jail or its run.
    Listener { port: u16 },
    /// Nothing listens at this local address. `fix` says how to allow it, if it is not allowed.
    ClosedPort { to: String, fix: Option<String> },
    /// A datagram was not sent, since none of the run's programs has this address.
    Datagram { to: String },
    /// A UDP socket was not connected, for the same reason. Programs do that just to find a route.
    DatagramRoute { to: String },
    /// A connection was refused or failed. The text is the whole explanation.
    Network(String),
}
