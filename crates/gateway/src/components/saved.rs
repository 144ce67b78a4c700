//! Saves the newest components for the console, because the audit log has only a digest of each
//! result.
//!
//! A component is redacted before it is saved. Their number, their size and their lifetime are
//! bounded.

use std::io;
use std::time::Duration;

use ravenclaws_audit::RecordPosition;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::sha256_hex;
use ravenclaws_store::{IfExists, StateFolder};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const FOLDER: &str = "components";
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// A call's component replaces that of the call which came this many records before it.
const SLOTS_PER_LOG: u64 = 1024;
const MAX_COMPONENT_BYTES: usize = 128 << 10;
/// How many hex digits of the hash of a log's origin tell its slots from another log's.
const ORIGIN_HASH_DIGITS: usize = 16;

/// What a slot holds, stored as an array: the `seq` of a call, and its component as JSON text.
#[derive(Serialize, Deserialize)]
struct SavedComponent(u64, String);

/// Saves the component of the call at `position`, unless it is too large.
pub fn save(
    state: &StateFolder,
    position: &RecordPosition,
    component: &Value,
    redactor: &Redactor,
) -> io::Result<()> {
    let json = component.to_string();
    if json.len() > MAX_COMPONENT_BYTES {
        return Ok(());
    }

    let saved = SavedComponent(position.seq, redactor.redact_json(json));
    let slot = slot_name(position);
    state
        .expiring()
        .put(&slot, &saved, LIFETIME, IfExists::Replace)?;
    Ok(())
}

/// The component of the call at `position`, unless it has expired or a later call has taken its
/// slot. This also removes every component that has expired.
pub fn load_saved(state: &StateFolder, position: &RecordPosition) -> Option<Value> {
    state.expiring().sweep(FOLDER).ok()?;

    let Ok(Some(SavedComponent(seq, json))) = state.expiring().get(&slot_name(position)) else {
        return None;
    };
    if seq != position.seq {
        return None;
    }
    serde_json::from_str(&json).ok()
}

fn slot_name(position: &RecordPosition) -> String {
    let origin_hash = sha256_hex(&position.origin);
    let log = &origin_hash[..ORIGIN_HASH_DIGITS];
    let slot = position.seq % SLOTS_PER_LOG;
    format!("{FOLDER}/{log}-{slot}")
}
