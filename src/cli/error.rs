//! How a command ends: its exit status, and the message if it failed.

use std::io;

use ravenclaws_audit::LogError;
use ravenclaws_config::ConfigError;
use ravenclaws_gateway::instance::StartError;

/// The exit status of the process. Scripts rely on these numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
// RENAME: ExitStatus
pub enum Status {
    Success = 0,
    /// Something was denied, failed, or was tampered with.
    Failure = 1,
    /// The command line or the config is wrong.
    Usage = 2,
    /// A call needs approval, or the end of a log is unproven.
    Undecided = 3,
}

impl Status {
    pub fn success_if(succeeded: bool) -> Self {
        if succeeded {
            Self::Success
        } else {
            Self::Failure
        }
    }
}

/// The exit status of a command that could not go on, and the message for the user.
// RENAME: CliError
pub struct Fault(pub Status, pub String);

impl Fault {
    pub fn failure(message: impl Into<String>) -> Self {
        Self(Status::Failure, message.into())
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self(Status::Usage, message.into())
    }

    pub fn message(&self) -> &str {
        &self.1
    }
}

/// `Ok` means that the command has reported its result itself, which need not be a success.
// RENAME: CliResult
pub type Outcome = Result<Status, Fault>;

impl From<ConfigError> for Fault {
    fn from(error: ConfigError) -> Self {
        Self::usage(error.to_string())
    }
}

impl From<StartError> for Fault {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Config(_) => Self::usage(error.to_string()),
            _ => Self::failure(error.to_string()),
        }
    }
}

impl From<LogError> for Fault {
    fn from(error: LogError) -> Self {
        Self::failure(error.to_string())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::failure(error.to_string())
    }
}
