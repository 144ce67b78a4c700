//! How a command ends: its exit status, and the message if it failed.

use std::io;

use ravenclaws_audit::LogError;
use ravenclaws_config::ConfigError;
use ravenclaws_gateway::instance::StartError;

/// The exit status of the process. Scripts rely on these numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExitStatus {
    Success = 0,
    /// Something was denied, failed, or was tampered with.
    Failure = 1,
    /// The command line or the config is wrong.
    Usage = 2,
    /// A call needs approval, or the end of a log is unproven.
    Undecided = 3,
}

impl ExitStatus {
    pub fn success_if(succeeded: bool) -> Self {
        if succeeded {
            Self::Success
        } else {
            Self::Failure
        }
    }
}

/// The exit status of a command that could not go on, and the message for the user.
pub struct CliError(pub ExitStatus, pub String);

impl CliError {
    pub fn failure(message: impl Into<String>) -> Self {
        Self(ExitStatus::Failure, message.into())
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self(ExitStatus::Usage, message.into())
    }

    pub fn message(&self) -> &str {
        &self.1
    }
}

/// `Ok` means that the command has reported its result itself, which need not be a success.
pub type CliResult = Result<ExitStatus, CliError>;

impl From<ConfigError> for CliError {
    fn from(error: ConfigError) -> Self {
        Self::usage(error.to_string())
    }
}

impl From<StartError> for CliError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Config(_) => Self::usage(error.to_string()),
            _ => Self::failure(error.to_string()),
        }
    }
}

impl From<LogError> for CliError {
    fn from(error: LogError) -> Self {
        Self::failure(error.to_string())
    }
}

impl From<io::Error> for CliError {
    fn from(error: io::Error) -> Self {
        Self::failure(error.to_string())
    }
}
