//! One entry of `[[requests]]`.

use ravenclaws_protocol::{Check, Decision, Effect};
use serde::Serialize;

use super::{HttpRequest, RequestPathPattern};
use crate::hosts::HostPattern;

#[derive(Clone, Debug, Serialize)]
pub struct RequestRule {
    pub host: HostPattern,
    /// In capitals. Empty means all.
    pub methods: Vec<String>,
    /// Empty means all.
    pub paths: Vec<RequestPathPattern>,
    pub effect: Effect,
    /// How messages name the entry.
    pub label: String,
}

impl RequestRule {
    /// Whether the rule is about all that goes to its host.
    pub fn covers_whole_host(&self) -> bool {
        self.methods.is_empty() && self.paths.is_empty()
    }

    /// A rule that allows must match however the server reads the request. The others hold if any
    /// reading matches.
    pub(super) fn matches(&self, request: &HttpRequest) -> bool {
        if !self.host.matches(&request.to) {
            return false;
        }
        let has_method = |method: &String| self.methods.is_empty() || self.methods.contains(method);
        let mut methods = request.methods().iter();
        let mut paths = self.paths.iter();

        if self.effect == Effect::Allow {
            return methods.all(has_method)
                && (self.paths.is_empty() || paths.any(|path| path.surely_matches(&request.path)));
        }
        methods.any(has_method)
            && (self.paths.is_empty() || paths.any(|path| path.may_match(&request.path)))
    }

    /// The rule's decision on `what`, such as a method and a URL.
    pub(super) fn decision(&self, what: &str) -> Decision {
        let label = &self.label;
        let fix = "change or remove that [[requests]] entry";
        match self.effect {
            Effect::Allow => Decision::allow(Check::Requests, format!("{label} allows it")),
            Effect::Ask => {
                Decision::ask(Check::Requests, format!("{label} asks about {what}"), fix)
            }
            Effect::Deny => Decision::deny(Check::Requests, format!("{label} denies {what}"), fix),
        }
    }
}
