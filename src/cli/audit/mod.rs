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

use ravenclaws_gateway::instance::Setting;
use serde_json::json;

pub use self::args::{Audit, Filters, Which};
pub use self::inputs::AuditInputs;
pub use self::reading::CheckedLog;
pub use self::table::record_line;
use super::{Fault, Outcome, Status, show, show_json};

pub fn run(environment: &Setting, command: Audit, json: bool) -> Outcome {
    let inputs = AuditInputs::new(environment);
    match command {
        Audit::Show(args) => show::run(&inputs, args, json),
        Audit::Export {
            format,
            selection,
            filters,
        } => export::run(&inputs, format, &selection, filters),
        Audit::Verify(args) => verify::run(&inputs, &args, json),
        Audit::Prove {
            seq,
            log,
            inner,
            output,
        } => {
            let log = inputs.open_log(log.as_deref())?;
            prove::run(&inputs, &log, seq, &inner, output.as_deref(), json)
        }
        Audit::Match { seq, file, log } => {
            let log = inputs.open_log(log.as_deref())?;
            digest::run(&inputs, &log, seq, &file, json)
        }
        Audit::Key { rotate } => {
            let key = if rotate {
                maintenance::rotate_key(environment)?
            } else {
                maintenance::current_key(environment)?
            };
            show_value("key", &key.to_string(), json)
        }
        Audit::Checkpoint { log } => {
            let checkpoint = maintenance::saved_checkpoint(&inputs, log.as_deref())?;
            show_value("note", &checkpoint.note, json)
        }
        Audit::Identity { log } => {
            let identity = maintenance::identity(&inputs, log.as_deref())?;
            show_value("identity", &identity, json)
        }
        Audit::Prune { keep } => maintenance::prune(environment, keep, json),
        Audit::Witness(args) => witness::run(environment, args, json),
    }
}

/// Prints a command's only result. In JSON it is the member `name` of an object.
fn show_value(name: &str, text: &str, json: bool) -> Outcome {
    if json {
        show_json(json!({name: text}));
    } else {
        show(text);
    }
    Ok(Status::Success)
}

fn usage(message: impl Into<String>) -> Fault {
    Fault(Status::Usage, message.into())
}

fn failure(message: String) -> Fault {
    Fault(Status::Failure, message)
}
