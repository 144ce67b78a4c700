//! The `audit` commands, which show, verify and maintain the audit log.
//!
//! Models and servers chose much of the text in a log, so [`output`] makes it safe for a terminal.
//! Results go to standard output, and only notices go through `tracing`.

mod args;
mod detail;
mod digest;
mod export;
mod inputs;
mod maintenance;
mod output;
mod prove;
mod reading;
mod show;
mod summary;
mod table;
mod verify;
mod witness;

use ravenclaws_gateway::instance::Environment;
use serde_json::json;

pub use self::args::{AuditCommand, Filters, LogSelection, parse_period_start};
pub use self::inputs::AuditInputs;
pub use self::output::{escape_json, one_line, with_stdout};
pub use self::reading::{CheckedLog, with_checked_log};
pub use self::table::{TIME_LENGTH, record_line};
use super::{CliError, CliResult, ExitStatus, show, show_json};

pub fn run(environment: &Environment, command: AuditCommand, json: bool) -> CliResult {
    let inputs = AuditInputs::new(environment);
    match command {
        AuditCommand::Show(args) => show::run(&inputs, args, json),
        AuditCommand::Export {
            format,
            selection,
            filters,
        } => export::run(&inputs, format, &selection, filters),
        AuditCommand::Verify(args) => verify::run(&inputs, &args, json),
        AuditCommand::Prove {
            seq,
            log,
            inner,
            output,
        } => {
            let log = inputs.open_log(log.as_deref())?;
            prove::run(&inputs, &log, seq, &inner, output.as_deref(), json)
        }
        AuditCommand::Match { seq, file, log } => {
            let log = inputs.open_log(log.as_deref())?;
            digest::run(&inputs, &log, seq, &file, json)
        }
        AuditCommand::Key { rotate } => {
            let key = if rotate {
                maintenance::rotate_key(environment)?
            } else {
                maintenance::current_key(environment)?
            };
            show_value("key", &key.to_string(), json)
        }
        AuditCommand::Checkpoint { log } => {
            let checkpoint = maintenance::saved_checkpoint(&inputs, log.as_deref())?;
            show_value("note", &checkpoint.note, json)
        }
        AuditCommand::Identity { log } => {
            let identity = maintenance::identity(&inputs, log.as_deref())?;
            show_value("identity", &identity, json)
        }
        AuditCommand::Prune { keep } => maintenance::prune(environment, keep, json),
        AuditCommand::Witness(args) => witness::run(environment, args, json),
    }
}

/// Prints a command's only result. In JSON it is the member `name` of an object.
fn show_value(name: &str, text: &str, json: bool) -> CliResult {
    if json {
        show_json(json!({name: text}));
    } else {
        show(text);
    }
    Ok(ExitStatus::Success)
}

fn usage(message: impl Into<String>) -> CliError {
    CliError(ExitStatus::Usage, message.into())
}

fn failure(message: String) -> CliError {
    CliError(ExitStatus::Failure, message)
}
