//! A program to run, with its jail and its network.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ravenclaws_jail::JailMode;
use serde::Serialize;

use crate::egress::NetworkAccess;

/// Everything that is needed to start one program. Its JSON form is what the helper reads as a
/// [`ravenclaws_jail::HelperSpec`].
#[derive(Clone, Debug, Serialize)]
pub struct ProgramSpec {
    pub program: PathBuf,
    /// The argument vector, from `argv[0]` on.
    #[serde(rename = "words")]
    pub argv: Vec<String>,
    /// The whole environment. It travels in memory, never on a command line.
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub mode: JailMode,
    /// The network holds real secrets, so it is never sent to the helper.
    #[serde(skip)]
    pub network: NetworkAccess,
}
