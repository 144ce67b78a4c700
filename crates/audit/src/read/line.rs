//! One line of the log: its envelope, its raw text, and on request its typed record.

use std::collections::BTreeMap;
use std::time::SystemTime;

use ravenclaws_protocol::Effect;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::chain::LineHead;
use crate::record::{self, RecordKind};

/// The members by which a record can point to another.
pub(super) const POINTER_MEMBERS: [&str; 4] = ["call", "launch", "parent", "undo"];

/// A line that starts as the format demands. Nothing else about it has been checked.
#[derive(Clone, Debug)]
pub struct LogLine {
    pub seq: u64,
    kind: String,
    /// The line as it was written, without its newline.
    pub line: String,
    /// Empty if the line is not a JSON object. Each value stays as it was written, because a
    /// model's arguments may be nested too deeply, or hold numbers too long, for a parsed value.
    members: BTreeMap<String, Box<RawValue>>,
}

impl LogLine {
    /// `None` if `line` lacks the head that starts every line, or is not UTF-8.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let head = LineHead::parse(line)?;
        let text = str::from_utf8(line).ok()?;
        Some(Self {
            seq: head.seq,
            kind: head.kind_name.into(),
            line: text.into(),
            members: serde_json::from_str(text).unwrap_or_default(),
        })
    }

    /// What the line says. Each call parses the line anew.
    pub fn record(&self) -> record::Record {
        record::Record::parse(self.kind(), &self.line)
    }

    /// The kind that the line claims, whether or not its members fit that kind.
    pub fn kind(&self) -> RecordKind {
        RecordKind::named(&self.kind)
    }

    /// The line's `type` as it was written, even if it is unknown.
    pub fn kind_name(&self) -> &str {
        &self.kind
    }

    /// When the record was made, as it was written. It is empty for a checkpoint.
    pub fn time(&self) -> String {
        self.member_text("time")
    }

    /// When the record was made, if it has a valid time.
    pub fn timestamp(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(&self.time()).ok()
    }

    /// The id of the run that wrote the record. It is empty for a checkpoint.
    pub fn run(&self) -> String {
        self.member_text("run")
    }

    /// The `seq` of the call, launch or undo in this log that the record is about.
    pub fn subject(&self) -> Option<u64> {
        if self.members.contains_key("in_log") {
            return None;
        }
        POINTER_MEMBERS.iter().find_map(|name| self.member(name))
    }

    /// The effect of the decision on a call, a launch or a connection.
    pub fn effect(&self) -> Option<Effect> {
        serde_json::from_value(self.effect_name()?.into()).ok()
    }

    /// The same as it was written, for showing and for matching with what a user typed.
    pub fn effect_name(&self) -> Option<String> {
        if let Some(effect) = self.member_value("decision")["effect"].as_str() {
            return Some(effect.into());
        }

        // An allowed connection has no decision.
        let is_allowed: bool = self.member("allowed")?;
        let effect = if is_allowed {
            Effect::Allow
        } else {
            Effect::Deny
        };
        Some(effect.to_string())
    }

    /// The rule that the record's decision names, as it was written. A parsed `Decision` loses the
    /// name of a check that this version does not know.
    pub fn rule_name(&self) -> Option<String> {
        self.member_value("decision")["rule"]
            .as_str()
            .map(String::from)
    }

    pub fn holds_policy(&self) -> bool {
        self.kind().holds_policy()
    }

    /// Whether this line holds the policy that decided `other`.
    pub fn holds_policy_of(&self, other: &Self) -> bool {
        let Some(hash) = self.member_json("policy_hash") else {
            return false;
        };
        self.holds_policy() && other.member_json("policy") == Some(hash)
    }

    /// The name and the JSON of every member, the envelope's included, in the order of the names.
    pub fn members(&self) -> impl Iterator<Item = (&str, &str)> {
        self.members
            .iter()
            .map(|(name, value)| (name.as_str(), value.get()))
    }

    /// A member's JSON, as it was written.
    pub fn member_json(&self, name: &str) -> Option<&str> {
        self.members.get(name).map(|value| value.get())
    }

    /// A member's value, or null if the member is missing or cannot be parsed.
    pub fn member_value(&self, name: &str) -> Value {
        self.member(name).unwrap_or_default()
    }

    /// A string's text, or any other value's JSON. It is empty if the member is missing or null.
    pub fn member_text(&self, name: &str) -> String {
        if let Some(text) = self.member(name) {
            return text;
        }
        match self.member_json(name) {
            None | Some("null") => String::new(),
            Some(json) => json.into(),
        }
    }

    pub(crate) fn member<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.member_json(name)?).ok()
    }
}
