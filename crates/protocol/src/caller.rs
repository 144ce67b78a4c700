//! Who makes a call, and in which trace.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

/// The principal that stands for the user who started this process.
pub const LOCAL: &str = "local";

/// Who a credential says that a caller is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Principal {
    pub name: String,
    pub groups: Vec<String>,
    /// Whether it has only the tools that say that they change nothing.
    pub is_read_only: bool,
    /// Tells it from an earlier holder of its name, whose access was revoked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenure: Option<String>,
}

impl Principal {
    pub fn local() -> &'static Arc<Self> {
        static ONE: LazyLock<Arc<Principal>> =
            LazyLock::new(|| Arc::new(Principal::named(LOCAL, Vec::new())));
        &ONE
    }

    pub fn named(name: &str, groups: Vec<String>) -> Self {
        Self {
            name: name.into(),
            groups,
            is_read_only: false,
            tenure: None,
        }
    }

    /// What all that is remembered of it is kept under. Rules and the log go by its name.
    pub fn key(&self) -> String {
        match &self.tenure {
            Some(tenure) => format!("{}\n{tenure}", self.name),
            None => self.name.clone(),
        }
    }

    pub fn is_local(&self) -> bool {
        self.name == LOCAL
    }
}

#[derive(Debug)]
pub struct Caller {
    pub principal: Arc<Principal>,
    /// The name that the client gives itself: a claim, for the log alone.
    pub client: String,
}

impl Caller {
    pub fn new(principal: &Arc<Principal>, client: &str) -> Arc<Self> {
        Arc::new(Self {
            principal: principal.clone(),
            client: super::text::truncate(client, 200).into(),
        })
    }
}

/// A span of a W3C trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    pub id: String,
    pub span: String,
    pub parent: Option<String>,
    pub is_sampled: bool,
}

impl Trace {
    pub const KEY: &str = "traceparent";

    pub fn parse(header: &str) -> Option<Self> {
        let is_hex = |text: &str, digits| {
            text.len() == digits
                && text
                    .bytes()
                    .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
        };
        let is_id =
            |text: &str, digits| is_hex(text, digits) && text.bytes().any(|digit| digit != b'0');
        let [version, id, span, flags] = header.split('-').take(4).collect::<Vec<_>>()[..] else {
            return None;
        };
        (is_hex(version, 2)
            && version != "ff"
            && is_id(id, 32)
            && is_id(span, 16)
            && is_hex(flags, 2))
        .then_some(())?;
        Some(Self {
            id: id.into(),
            span: span.into(),
            parent: None,
            is_sampled: u8::from_str_radix(flags, 16).ok()? & 1 == 1,
        })
    }

    /// A new span, in a new trace if it has no `parent`.
    pub fn under(parent: Option<&Self>) -> Option<Self> {
        let random = hex::encode(super::random::<24>().ok()?);
        Some(Self {
            id: parent.map_or(&random[16..], |parent| &parent.id).into(),
            span: random[..16].into(),
            parent: parent.map(|parent| parent.span.clone()),
            is_sampled: parent.is_none_or(|parent| parent.is_sampled),
        })
    }

    pub fn header(&self) -> String {
        format!(
            "00-{}-{}-0{}",
            self.id,
            self.span,
            u8::from(self.is_sampled)
        )
    }
}
