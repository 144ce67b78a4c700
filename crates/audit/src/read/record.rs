//! One line of the log, with each member left as the JSON that was written: a model's arguments may be nested
//! too deep, or hold numbers too long, for a parsed value.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::chain::Head;

#[derive(Clone, Debug)]
pub struct Record {
    pub seq: u64,
    pub kind: String,
    pub line: String,
    /// Empty if the line is no JSON object.
    members: BTreeMap<String, Box<RawValue>>,
}

impl Record {
    pub fn parse(line: &[u8]) -> Option<Self> {
        let (Head { seq, kind, .. }, text) = (Head::of(line)?, str::from_utf8(line).ok()?);
        Some(Self {
            seq,
            kind: kind.into(),
            line: text.into(),
            members: serde_json::from_str(text).unwrap_or_default(),
        })
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, &str)> {
        self.members
            .iter()
            .map(|(name, value)| (name.as_str(), value.get()))
    }

    pub fn raw(&self, name: &str) -> Option<&str> {
        self.members.get(name).map(|value| value.get())
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?).ok()
    }

    /// Null if it is missing.
    pub fn value(&self, name: &str) -> Value {
        self.get(name).unwrap_or_default()
    }

    /// A string's text, or any other value's JSON. Empty if it is missing.
    pub fn text(&self, name: &str) -> String {
        self.get(name).unwrap_or_else(|| {
            self.raw(name)
                .filter(|raw| *raw != "null")
                .unwrap_or_default()
                .into()
        })
    }

    /// The `seq` of the call or launch in this log that it is about.
    pub fn subject(&self) -> Option<u64> {
        ["call", "launch", "parent"]
            .iter()
            .find_map(|name| self.get(name))
            .filter(|_| self.raw("in_log").is_none())
    }

    /// `allow`, `ask` or `deny`, if it records a decision.
    pub fn effect(&self) -> Option<String> {
        let of_connection = || {
            self.get("allowed")
                .map(|allowed| if allowed { "allow" } else { "deny" }.into())
        };
        self.value("decision")["effect"]
            .as_str()
            .map(String::from)
            .or_else(of_connection)
    }

    pub fn holds_policy(&self) -> bool {
        matches!(self.kind.as_str(), "start" | "reload")
    }

    /// Whether this holds the policy that decided `other`.
    pub fn decided(&self, other: &Self) -> bool {
        self.holds_policy()
            && self
                .raw("policy_hash")
                .is_some_and(|hash| other.raw("policy") == Some(hash))
    }
}
