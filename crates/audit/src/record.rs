//! What the records say. `audit/format.md` lists their members.

use std::fmt::Write;
use std::time::SystemTime;

use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::{Caller, Decision, Raw, Trace};
use serde::Serialize;
use serde_json::{Value, json};

use super::tree::{hex_text, sha256};

/// Larger arguments are recorded as a digest and a preview.
const WHOLE_BYTES: usize = 2048;
const PREVIEW_BYTES: usize = 256;
const USUAL_BYTES: usize = 1000;

pub fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now()).to_string()
}

/// The members of a JSON object that has some, without its braces.
pub fn members(object: &Value) -> String {
    let text = object.to_string();
    text[1..text.len() - 1].into()
}

/// Stands for bytes that are not kept. Without the salt, which is secret and of one record alone, no guess can be tried.
pub fn digest(salt: &str, bytes: &[u8]) -> String {
    hex_text(&sha256(&[salt.as_bytes(), bytes]))
}

/// What a call means to do.
#[derive(Clone, Copy)]
pub struct Intent<'a> {
    pub caller: &'a Caller,
    pub tool: &'a str,
    /// The MCP method, unless it is `tools/call`.
    pub method: Option<&'a str>,
    /// The `seq` of the call during which a server made this request.
    pub parent: Option<u64>,
    pub server: Option<&'a str>,
    pub trace: Option<&'a Trace>,
    pub arguments: &'a Raw,
    /// What is recorded in their place, if they write to a secret file.
    pub screened: Option<&'a Raw>,
    /// Record the arguments whatever their size.
    pub whole: bool,
    /// Resolved paths, programs and hosts, as a JSON object.
    pub plan: &'a str,
    /// The jail that applies, as JSON.
    pub jail: &'a str,
}

impl Intent<'_> {
    pub(super) fn members(
        &self,
        decision: &Decision,
        screen: &Redactor,
        digest: impl FnOnce(&str) -> String,
    ) -> String {
        #[derive(Serialize)]
        struct Names<'a> {
            principal: &'a str,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            groups: &'a [String],
            client: &'a str,
            tool: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            method: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            parent: Option<u64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            server: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            trace: Option<&'a Trace>,
            decision: &'a Decision,
        }
        let Caller { principal, client } = self.caller;
        // A cut could leave half a secret, which no rule knows.
        let tool = if self.tool.len() > PREVIEW_BYTES {
            screen.text(self.tool)
        } else {
            self.tool.into()
        };
        let names = Names {
            principal: &principal.name,
            groups: &principal.groups,
            trace: self.trace,
            client,
            tool: truncate(&tool, PREVIEW_BYTES),
            method: self.method,
            parent: self.parent,
            server: self.server,
            decision,
        };
        let mut bytes = Vec::with_capacity(USUAL_BYTES);
        let _ = serde_json::to_writer(&mut bytes, &names);
        let mut text = String::from_utf8(bytes).unwrap_or_default();
        text.pop();
        text.remove(0);
        let arguments = self.arguments.as_str();
        let shown = self.screened.unwrap_or(self.arguments).as_str();
        let _ = if self.whole || arguments.len() <= WHOLE_BYTES {
            if self.screened.is_some() {
                let withheld = json!({"digest": digest(arguments), "bytes": arguments.len()});
                let _ = write!(text, ",\"withheld\":{withheld}");
            }
            write!(text, ",\"arguments\":{shown}")
        } else {
            let (digest, preview) = (
                digest(arguments),
                quoted(screen.preview(shown, PREVIEW_BYTES)),
            );
            write!(
                text,
                ",\"arguments\":{{\"digest\":\"{digest}\",\"bytes\":{},\"preview\":{preview}}},\"abridged\":true",
                arguments.len()
            )
        };
        text.extend([",\"plan\":", self.plan, ",\"jail\":", self.jail]);
        screen.json(text)
    }
}
