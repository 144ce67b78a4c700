//! Decides a jailed program's HTTP requests by what they do.
//!
//! The user's `[[requests]]` come first: deny beats ask, and ask beats allow. Where none matches, a
//! push asks, and so does all but a download at a registry. Nothing here widens the host rules.

mod command;
mod known;
mod path;
mod request;
mod rule;
mod source;
#[cfg(test)]
mod tests;

pub use command::SendingCommand;
pub use known::{KNOWN_REQUESTS, KnownRequests};
pub use path::{RequestPath, RequestPathPattern};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision, Effect};
pub use request::{HttpRequest, Purpose, RequestBody};
pub use rule::RequestRule;
pub use source::{Source, SourceKind};
use url::Url;

use crate::hosts::{Destination, HostPattern};
use crate::pattern::matches_any;

/// The kind of program that has made a connection, by its own account.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    /// Git or a package manager. Whatever it connects to counts as a registry.
    PackageTool,
    Other,
}

impl Sender {
    /// `words` are the start of the program's command line.
    pub fn of(words: &[String]) -> Self {
        let known = &KNOWN_REQUESTS;
        // The second word may be an interpreter's script or module.
        for word in words.iter().filter(|word| *word != "-m").take(2) {
            let file_name = word.rsplit('/').next().unwrap_or_default();
            if matches_any(&known.package_tools, file_name) && !word.contains("://") {
                return Self::PackageTool;
            }
        }
        if words
            .iter()
            .any(|word| matches_any(&known.package_tool_words, word))
        {
            return Self::PackageTool;
        }
        Self::Other
    }

    pub fn is_package_tool(self) -> bool {
        self == Self::PackageTool
    }
}

/// What decides the requests of one jail.
#[derive(Clone, Debug, Default)]
pub struct RequestPolicy {
    pub rules: Vec<RequestRule>,
    pub sources: Vec<Source>,
    /// The hosts that `allow_registries` stands for.
    pub registry_hosts: Vec<HostPattern>,
    /// Whether any program's requests to a public registry or code host are inspected. A server's
    /// are not, because each call of its tools has been decided, and a browser would not trust us.
    pub watches_public_hosts: bool,
    /// The call's own command that pushes. It answers for pushes to the project's recorded remotes.
    pub push: Option<SendingCommand>,
    /// Its command that publishes. It answers for uploads to public and recorded registries.
    pub publish: Option<SendingCommand>,
}

impl RequestPolicy {
    /// Whether the requests on a connection must be read in order to be decided.
    pub fn inspects(&self, to: &Destination, sender: Sender) -> bool {
        if self.rules_for(to).any(|rule| rule.effect != Effect::Allow) {
            return true;
        }
        let is_wholly_allowed = self.rules_for(to).any(RequestRule::covers_whole_host);
        !is_wholly_allowed && self.watches(to, sender)
    }

    /// Decides a request to a host that may be reached.
    pub fn decide(&self, request: &HttpRequest, body: RequestBody<'_>, sender: Sender) -> Decision {
        if let Some(decision) = self.decide_by_rules(request) {
            return decision;
        }
        if !self.watches(&request.to, sender) && !self.watches_public_hosts {
            return Decision::allow(Check::AllowedDomains, "its host is allowed");
        }

        let address = request.address();
        let reason = match request.purpose(body) {
            Purpose::Download => return Decision::allow(Check::Sending, "it is a download"),
            Purpose::Push => format!("it would push or publish to {address}"),
            Purpose::Upload if self.is_for_downloads(request, sender) => {
                format!("it would publish to or change {address}, and a registry is for downloads")
            }
            Purpose::Upload => {
                return Decision::allow(Check::AllowedDomains, "its host is allowed");
            }
        };
        if let Some(command) = self.command_that_sends(request, sender) {
            return command.decide(reason);
        }
        let fix = format!(
            "add a [[requests]] entry with host = {}, paths = [{}] and effect = \"allow\"",
            quoted(request.to.allowlist_entry()),
            quoted(request.url.path())
        );
        Decision::ask(Check::Sending, reason, fix)
    }

    /// The command of the call whose job it is to send `request`.
    fn command_that_sends(&self, request: &HttpRequest, sender: Sender) -> Option<&SendingCommand> {
        if !sender.is_package_tool() {
            return None;
        }
        match self.source_of(request) {
            Some(source) if source.is_recorded_remote() => self.push.as_ref(),
            Some(source) if source.kind == SourceKind::Registry && source.is_recorded => {
                self.publish.as_ref()
            }
            _ if is_listed(&KNOWN_REQUESTS.registries, &request.to) => self.publish.as_ref(),
            _ => None,
        }
    }

    /// The question or the denial that the user's rules have for fetching `url`.
    pub fn objection_to_get(&self, url: &Url) -> Option<Decision> {
        let decision = self.decide_by_rules(&HttpRequest::new("GET", url.clone())?)?;
        (decision.effect != Effect::Allow).then_some(decision)
    }

    /// The decision of the strictest of the user's rules that matches, if any does.
    fn decide_by_rules(&self, request: &HttpRequest) -> Option<Decision> {
        let matching = self.rules.iter().filter(|rule| rule.matches(request));
        let strictest = matching.max_by_key(|rule| rule.effect)?;
        let what = format!("{} {}", request.method(), request.address());
        Some(strictest.decision(&what))
    }

    /// Decides a connection that had to be inspected and cannot be. It could carry any request, so
    /// every rule about its host counts against it. `why` says what is in the way.
    pub fn decide_uninspected(&self, to: &Destination, sender: Sender, why: &str) -> Decision {
        let strictest = self.rules_for(to).max_by_key(|rule| rule.effect);
        if let Some(rule) = strictest
            && rule.effect != Effect::Allow
        {
            let what = format!("requests that a connection to {to} could carry, since {why}");
            return rule.decision(&what);
        }
        if !self.inspects(to, sender) {
            return Decision::allow(Check::AllowedDomains, "its host is allowed");
        }
        let reason = format!("a connection to {to} could push or publish, since {why}");
        Decision::ask(Check::Sending, reason, uninspected_fix(to))
    }

    /// The source that a request is for. Of several, it is the one that lets the most through.
    pub fn source_of(&self, request: &HttpRequest) -> Option<&Source> {
        let sources = self.sources.iter();
        sources
            .filter(|source| source.contains(request))
            .max_by_key(|source| (source.is_granted, source.is_recorded))
    }

    fn rules_for(&self, to: &Destination) -> impl Iterator<Item = &RequestRule> {
        self.rules.iter().filter(|rule| rule.host.matches(to))
    }

    /// Whether the built-in question about pushes and uploads applies to a connection.
    fn watches(&self, to: &Destination, sender: Sender) -> bool {
        let known = &KNOWN_REQUESTS;
        sender.is_package_tool()
            || self.sources.iter().any(|source| source.to.is_same_as(to))
            || (self.watches_public_hosts && (self.is_registry(to) || is_listed(&known.forges, to)))
    }

    fn is_registry(&self, to: &Destination) -> bool {
        is_listed(&KNOWN_REQUESTS.registries, to) || is_listed(&self.registry_hosts, to)
    }

    /// Whether the request goes to a registry, or into one of the project's repositories.
    fn is_for_downloads(&self, request: &HttpRequest, sender: Sender) -> bool {
        if sender.is_package_tool() || self.is_registry(&request.to) {
            return true;
        }
        self.sources.iter().any(|source| {
            source.to.is_same_as(&request.to)
                && (source.kind == SourceKind::Registry || source.path_inside(request).is_some())
        })
    }
}

/// How to let the connections to a host pass as they are.
pub fn uninspected_fix(to: &Destination) -> String {
    format!(
        "to pass all that goes there uninspected, add a [[requests]] entry with only host = {} and effect = \"allow\"",
        quoted(to.allowlist_entry())
    )
}

fn is_listed(patterns: &[HostPattern], to: &Destination) -> bool {
    patterns.iter().any(|pattern| pattern.matches(to))
}
