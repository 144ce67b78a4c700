//! Accepts the held changes to servers' definitions.

use ravenclaws_audit::Record;
use ravenclaws_audit::record::{PinEvent, PinRecord};
use ravenclaws_gateway::approval::Approvals;
use ravenclaws_gateway::instance::{Environment, StartError};
use ravenclaws_gateway::pins::HeldChange;
use ravenclaws_sys::process::user_name;

use super::{block_on, record};
use crate::control::{self, ControlCommand, ControlRequest};

/// Pins the new definitions once that is logged, and tells the running instances. A standing
/// approval of a changed tool is revoked, because it was given for the old definition.
pub fn accept_pins(environment: &Environment, changes: &[&HeldChange]) -> Result<(), StartError> {
    let store = environment.store()?;
    let user = user_name();
    let records: Vec<Record> = changes
        .iter()
        .map(|change| acceptance_record(change, &user))
        .collect();

    block_on::<(), StartError>(async {
        record(environment, &records).await?;

        let mut replaced_pins = Vec::new();
        for change in changes {
            replaced_pins.push(change.accept(&store).await?);
        }

        let approvals = Approvals::new(&store);
        for approval in approvals.all_standing().await? {
            if replaced_pins.contains(&approval.key.pin) {
                approvals.revoke(&approval.key.id).await?;
            }
        }
        store.announce().await?;
        Ok(())
    })?;

    let request = ControlRequest::to_all(ControlCommand::RefreshPinsAndLogins);
    control::ask_all(&environment.state_folder, &request)?;
    Ok(())
}

fn acceptance_record(change: &HeldChange, user: &str) -> Record {
    Record::Pin(PinRecord {
        server: change.owner.server.clone(),
        event: PinEvent::Accepted {
            items: vec![change.item.clone()],
            ids: vec![change.id.clone()],
            by: user.into(),
        },
    })
}
