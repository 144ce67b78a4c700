//! What the helper and the gateway tell each other when git would change guarded files.
//!
//! Both messages can be long, so each travels as JSON in a memfd that is attached to a short one.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use nix::sys::memfd::{MFdFlags, memfd_create};
use ravenclaws_policy::paths::PathRefusal;
use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_provenance::FileVersion;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The changes that one git command would make to guarded files. None of them has been made.
#[derive(Serialize, Deserialize)]
pub struct GuardedCheckout {
    pub changes: Vec<GuardedChange>,
    pub command: CheckoutCommand,
}

/// The git commands whose changes are judged in a way of their own.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CheckoutCommand {
    /// After it, no branch may have the current commit.
    Reset,
    /// It removes files that the current commit has.
    SparseCheckout,
    Other,
}

/// A version is `None` where there is no file.
#[derive(Serialize, Deserialize)]
pub struct GuardedChange {
    pub path: PathBuf,
    /// Why the jail may not write there.
    pub guard: PathRefusal,
    pub before: Option<FileVersion>,
    pub after: Option<FileVersion>,
}

/// The gateway's yes. For a no, it sends nothing.
#[derive(Serialize, Deserialize)]
pub struct CheckoutPermit {
    /// What the new settings name, which the jail must protect from now on.
    pub scripts: Vec<PathPattern>,
}

pub fn to_attachment(message: &impl Serialize) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("checkout", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(&serde_json::to_vec(message)?)?;
    file.rewind()?;
    Ok(file.into())
}

pub fn from_attachment<T: DeserializeOwned>(file: OwnedFd) -> io::Result<T> {
    Ok(serde_json::from_reader(BufReader::new(File::from(file)))?)
}
