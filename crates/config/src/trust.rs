//! Holds back the risky settings of a config that was found in a project until the user trusts it.
//!
//! Each such setting is described in one line, and the user trusts a digest of those lines. Users
//! store these digests, so a change to the wording or the order of the lines revokes their trust.

use std::path::PathBuf;

use ravenclaws_protocol::sha256_hex;
use ravenclaws_protocol::text::truncate;
use serde::Serialize;
use serde_json::{Value, json};

use crate::layers::{Layer, LayerRole};

const MAX_NOTICE_LINES: usize = 50;
const MAX_NOTICE_LINE_BYTES: usize = 200;

/// A config that was found in the project, and has settings that need the user's trust.
#[derive(Debug)]
pub struct FoundConfig {
    pub path: PathBuf,
    /// The settings that need trust, one line each.
    pub grants: Vec<String>,
    /// The digest of `grants`, which is what the user trusts.
    pub digest: String,
    pub is_trusted: bool,
}

impl FoundConfig {
    pub(crate) fn untrusted_notice(&self) -> String {
        let lines: Vec<&str> = self
            .grants
            .iter()
            .take(MAX_NOTICE_LINES)
            .map(|grant| truncate(grant, MAX_NOTICE_LINE_BYTES))
            .collect();
        format!(
            "{} is not trusted, so these parts of it wait for `ravenclaws trust` in that folder:\n  {}",
            self.path.display(),
            lines.join("\n  ")
        )
    }
}

/// Decides whether a layer gets a setting that needs trust, and lists what the found config
/// asks for.
pub(crate) struct TrustGate {
    is_trusted: bool,
    requested: Vec<String>,
}

impl TrustGate {
    pub fn untrusted() -> Self {
        Self {
            is_trusted: false,
            requested: Vec::new(),
        }
    }

    pub fn trusted() -> Self {
        Self {
            is_trusted: true,
            requested: Vec::new(),
        }
    }

    /// Whether `layer` may have a setting that needs trust. `describe` gives the setting's line.
    pub fn permits(&mut self, layer: &Layer, describe: impl FnOnce() -> String) -> bool {
        if layer.role != LayerRole::Found {
            return true;
        }
        self.requested.push(describe());
        self.is_trusted
    }

    pub fn into_requested(self) -> Vec<String> {
        self.requested
    }
}

pub(crate) fn digest(lines: &[String]) -> String {
    sha256_hex(json!(lines).to_string())
}

/// Serialises `setting` without its unset keys, so that a key added by a later release does not
/// change the digest.
pub(crate) fn without_unset_keys(setting: impl Serialize) -> Value {
    // A path that is not UTF-8 has no JSON form. No policy with such a path is ever put in force.
    let mut value = serde_json::to_value(setting).unwrap_or_else(|error| error.to_string().into());
    remove_null_members(&mut value);
    value
}

fn remove_null_members(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            for member in members.values_mut() {
                remove_null_members(member);
            }
        }
        Value::Array(items) => {
            for item in items {
                remove_null_members(item);
            }
        }
        _ => {}
    }
}

/// Whether `value` is `[]` or `{}`.
pub(crate) fn is_empty_collection(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => false,
    }
}

/// A credential as it may be shown. Trust must cover the value, but a literal one is probably a
/// token, so its digest stands in for it.
pub(crate) fn mask_literal(value: &str) -> String {
    if value.contains("${") {
        value.into()
    } else {
        format!("(a value whose digest is {})", sha256_hex(value))
    }
}
