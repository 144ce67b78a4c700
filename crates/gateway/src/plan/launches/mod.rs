//! Plans how servers, their installers and hooks are started, and in which jails. Nothing is
//! started here.

mod chain;
mod container;
mod hook;
mod installer;
mod launcher;
mod package_store;
mod server;
mod user_program;

use ravenclaws_protocol::{Check, Decision};
use serde_json::Value;

pub use self::chain::InstanceChain;
pub(super) use self::container::Masks;
pub use self::hook::hook_code_files;
pub use self::launcher::LauncherCommand;
pub use self::package_store::{InstalledPackage, PackageStore};
use super::jail_rules::PlannedProcess;
use crate::jail::ProgramSpec;

/// The plan for starting one process.
pub struct LaunchPlan {
    /// The process to start, or why it cannot be started.
    pub spec: Result<ProgramSpec, Decision>,
    /// What the audit log records about the launch.
    pub details: Value,
}

impl LaunchPlan {
    fn new(process: Result<PlannedProcess, Decision>, mut details: Value) -> Self {
        let spec = match process {
            Ok(process) => {
                details["jail"] = process.jail_description;
                Ok(process.spec)
            }
            Err(denial) => Err(denial),
        };
        Self { spec, details }
    }
}

fn deny_server(reason: impl Into<String>, fix: &str) -> Decision {
    Decision::deny(Check::McpServers, reason, fix)
}

/// The arguments of a command line that have not been read yet.
struct RemainingArgs<'a> {
    rest: &'a [String],
}

impl<'a> RemainingArgs<'a> {
    fn take_next(&mut self) -> Option<&'a str> {
        self.rest.split_off_first().map(String::as_str)
    }

    /// The next argument, if it is an option.
    fn take_option(&mut self) -> Option<&'a str> {
        if !self.rest.first()?.starts_with('-') {
            return None;
        }
        self.take_next()
    }

    /// The value of an option: the one that is `attached` with `=`, or else the next argument.
    fn take_value(&mut self, attached: Option<&'a str>) -> Option<&'a str> {
        attached.or_else(|| self.take_next())
    }
}
