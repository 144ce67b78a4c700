//! The `audit` commands.

mod args;
mod detail;
mod export;
mod inputs;
mod keeping;
mod prove;
mod rows;
mod show;
mod summary;
mod verify;
mod witness;

pub use args::{Audit, Filters, Which};
pub use inputs::Inputs;
use ravenclaws_gateway::instance::Setting;
pub use rows::line_of;
use serde_json::json;
pub use show::verified;

use super::{Fault, Outcome, Status, show, show_json};

pub fn run(setting: &Setting, command: Audit, json: bool) -> Outcome {
    let inputs = Inputs::new(setting);
    let print = |name: &str, text: String| {
        if json {
            show_json(json!({name: text}))
        } else {
            show(text)
        }
        Ok(Status::Success)
    };
    match command {
        Audit::Show(options) => show::run(&inputs, options, json),
        Audit::Export {
            format,
            which,
            filters,
        } => export::run(&inputs, format, &which, filters),
        Audit::Verify(options) => verify::run(&inputs, &options, json),
        Audit::Prove {
            seq,
            log,
            inner,
            output,
        } => prove::write(
            &inputs,
            seq,
            &inputs.log(log.as_deref())?,
            &inner,
            output,
            json,
        ),
        Audit::Match { seq, file, log } => {
            prove::match_digest(&inputs, &inputs.log(log.as_deref())?, seq, &file, json)
        }
        Audit::Key { rotate } => print("key", keeping::key(setting, rotate)?.to_string()),
        Audit::Checkpoint { log } => print("note", keeping::kept(&inputs, log.as_deref())?.note),
        Audit::Identity { log } => print("identity", keeping::identity(&inputs, log.as_deref())?),
        Audit::Prune { keep } => keeping::prune(setting, keep, json),
        Audit::Witness(options) => witness::run(setting, options, json),
    }
}

fn usage(message: impl Into<String>) -> Fault {
    Fault(Status::Usage, message.into())
}
