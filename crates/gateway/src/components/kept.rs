//! The log has only a digest of each result, so the newest components are kept for the console, redacted.

use std::io;
use std::time::Duration;

use ravenclaws_audit::RecordPosition;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::sha256_hex;
use ravenclaws_store::{IfExists, StateFolder};
use serde_json::Value;

const FOLDER: &str = "components";
const LIFE: Duration = Duration::from_secs(24 * 3600);
/// A call takes the place of the one that came so many records before it.
const PLACES: u64 = 1024;
const MAX_BYTES: usize = 128 << 10;

fn entry(at: &RecordPosition) -> String {
    format!(
        "{FOLDER}/{}-{}",
        &sha256_hex(&at.origin)[..16],
        at.seq % PLACES
    )
}

pub fn keep(
    state: &StateFolder,
    at: &RecordPosition,
    component: &Value,
    screen: &Redactor,
) -> io::Result<()> {
    let Some(text) = Some(component.to_string()).filter(|text| text.len() <= MAX_BYTES) else {
        return Ok(());
    };
    state
        .expiring()
        .put(
            &entry(at),
            &(at.seq, screen.redact_json(text)),
            LIFE,
            IfExists::Replace,
        )
        .map(drop)
}

pub fn kept(state: &StateFolder, at: &RecordPosition) -> Option<Value> {
    state.expiring().sweep(FOLDER).ok()?;
    let (_, text) = state
        .expiring()
        .get::<(u64, String)>(&entry(at))
        .ok()?
        .filter(|(seq, _)| *seq == at.seq)?;
    serde_json::from_str(&text).ok()
}
