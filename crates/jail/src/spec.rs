//! What this process and a jail's helper tell each other.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use ravenclaws_policy::paths::{Access, Grant, PathRules, Refusal};
use ravenclaws_protocol::Limits;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub program: PathBuf,
    /// From `argv[0]` on.
    pub words: Vec<String>,
    /// The whole environment. It travels in memory, never on a command line.
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub mode: Mode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mode {
    Jailed(Box<JailRules>),
    /// `sandbox_enabled = false`: only the process tree is looked after.
    Off,
    /// This same binary, which jails and logs for itself, and is given time to seal its log.
    Chained,
    /// Docker's client, which is given time to stop its container.
    Container,
}

impl Mode {
    /// As the log names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Jailed(_) => "landlock",
            Self::Off => "none",
            Self::Chained => "chained",
            Self::Container => "container",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JailRules {
    pub paths: PathRules,
    /// Files, and folders of files, that may be executed.
    pub executable: Vec<PathBuf>,
    /// Whether `executable` is all that it may read, and not just the programs that its command names.
    pub executes_what_it_reads: bool,
    /// Writing that the policy grants, but that this jail's programs do not need. Permission tests count it.
    pub unneeded_grants: Vec<Grant>,
    /// Repositories that lie outside their work trees, and so may have another name than `.git`.
    pub git_folders: Vec<PathBuf>,
    /// The git on its `PATH`, and the folders of git's helpers.
    pub git_programs: Vec<PathBuf>,
    /// Files that read as this text, whatever they hold.
    pub shown: BTreeMap<PathBuf, String>,
    /// Unix sockets that it may connect to.
    pub sockets: Vec<PathBuf>,
    /// Ports on which its listeners take connections from outside the jail.
    pub listen_ports: Vec<u16>,
    /// Stands in for `/dev/shm`, which other programs share.
    pub shared_memory: PathBuf,
    /// The folder of all jails' private files, which none of them can open.
    pub all_jails: PathBuf,
    pub limits: Limits,
    /// A server may run for days, so its processor time is not limited.
    pub is_lasting: bool,
    pub landlock_abi: u32,
}

/// From the helper.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Stopped(Violation),
    /// A program wants this connection. The attached socket takes the answer.
    Connect(SocketAddr),
    /// The last event. Every process of the jail has ended.
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Code(i32),
    Signal(i32),
    /// The program never ran.
    Failed(String),
}

/// Something that the jail kept from a program.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Violation {
    Refused {
        path: String,
        access: Access,
        why: Refusal,
    },
    /// A folder on the way to a granted one could not be listed.
    Above {
        path: String,
    },
    /// The program was shown an empty file.
    Hidden {
        path: String,
        why: Refusal,
    },
    /// A folder or link could not be moved to or from here.
    Move {
        path: String,
    },
    /// Git met this guarded file, and its checkout was undone.
    Checkout {
        path: String,
    },
    /// Git skipped this tracked secret file, which is not as its index has it.
    Skipped {
        path: String,
    },
    /// A program other than git could not remove or change a file in this git folder.
    Repository {
        path: String,
    },
    /// A program that had the hidden file at `path` open could not open `copy` for writing.
    Copy {
        path: String,
        copy: String,
    },
    /// Steps that the jail added to an unfinished rebase were made to run only in a jail.
    RebaseSteps {},
    /// The command line of a process outside the jail could not be read.
    CommandLine {},
    /// A file was made in `/dev/shm` by its path, which `stat` does not find.
    SharedMemory {},
    /// A process that needs the helper's tracer could not be given it.
    Untraced {},
    /// A package's file that is hard-linked elsewhere could not be changed in place.
    SharedFile {
        path: String,
    },
    Socket {
        path: String,
    },
    /// A listener that takes only the jail's own connections.
    Listener {
        port: u16,
    },
    /// A connection that was refused or failed, in words.
    Network(String),
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "it exited with status {code}"),
            Self::Signal(signal) => write!(f, "it was killed by signal {signal}"),
            Self::Failed(why) => f.write_str(why),
        }
    }
}
