//! A program to run, with its jail and its network.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ravenclaws_config::EditAdvice;
use ravenclaws_jail::{CommandTraits, JailMode};
use ravenclaws_undo::JournalSpec;
use serde::Serialize;

use super::container::ContainerWatch;
use crate::egress::NetworkAccess;

/// Everything that is needed to start one program. In a [`SpecForHelper`], its JSON is what the
/// helper reads as a [`ravenclaws_jail::HelperSpec`].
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
    /// Where the program's changes are kept, if undo is on. The jail's start says whose they are.
    #[serde(skip)]
    pub undo: Option<JournalSpec>,
    /// The network holds real secrets, so it is never sent to the helper.
    #[serde(skip)]
    pub network: NetworkAccess,
    /// Set if the program starts a container.
    #[serde(skip)]
    pub container: Option<Arc<ContainerWatch>>,
    /// Completes the fixes for what the jail refuses.
    #[serde(skip)]
    pub advice: Arc<EditAdvice>,
}

/// A [`ProgramSpec`] as it is sent, with the journal of the call or launch that starts it.
#[derive(Serialize)]
pub(super) struct SpecForHelper<'a> {
    #[serde(flatten)]
    pub program: &'a ProgramSpec,
    pub command: Option<CommandTraits>,
    pub undo: Option<JournalSpec>,
}
