//! What this process and a jail's helper tell each other.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::Limits;
use crate::policy::paths::{Access, PathRules, Refusal};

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
    Jailed(Box<Walls>),
    /// `sandbox_enabled = false`: only the process tree is looked after.
    Off,
    /// This same binary, which jails and logs for itself, and is given time to seal its log.
    Chained,
}

impl Mode {
    /// As the log names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Jailed(_) => "landlock",
            Self::Off => "none",
            Self::Chained => "chained",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Walls {
    pub paths: PathRules,
    /// Files, and folders of files, that may be executed.
    pub executable: Vec<PathBuf>,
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
    Stopped(Stop),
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
pub enum Stop {
    Refused {
        path: String,
        access: Access,
        why: Refusal,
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
    Network,
}
