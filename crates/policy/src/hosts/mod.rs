//! Which hosts may be reached.
//!
//! Names are compared only once they are parsed and normalised. An address that is not public is
//! allowed only where it is listed literally, or where it is one of the user's own endpoints.

mod destination;
mod pattern;

use std::net::{IpAddr, SocketAddr};

pub use destination::{Destination, Host};
use destination::{HTTPS_PORT, is_public_address};
pub use pattern::HostPattern;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision};
use serde::{Deserialize, Serialize};

/// The hosts that one server, or the built-in tools, may reach.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostRules {
    /// The entries of `allowed_domains`.
    pub allowed: Vec<HostPattern>,
    /// Origins that the user's own settings name. These may resolve to any address.
    pub endpoints: Vec<HostPattern>,
    /// Where the list is written: `[security]`, or a server's entry.
    pub section: String,
}

impl HostRules {
    /// The allowed hosts, then the endpoints.
    pub fn patterns(&self) -> impl Iterator<Item = &HostPattern> {
        self.allowed.iter().chain(&self.endpoints)
    }

    /// Checks a destination before its name is resolved.
    pub fn check(&self, destination: &Destination) -> Result<(), Decision> {
        if self.patterns().any(|pattern| pattern.matches(destination)) {
            return Ok(());
        }
        let reason = format!("{destination} is not an allowed host");
        Err(self.denial(reason, destination))
    }

    /// Checks an address that the allowed `destination` resolved to.
    pub fn check_address(
        &self,
        destination: &Destination,
        address: IpAddr,
    ) -> Result<(), Decision> {
        let resolved = Destination::from(SocketAddr::new(address, destination.port));
        if is_public_address(address)
            || is_listed(&self.allowed, &resolved)
            || is_listed(&self.endpoints, destination)
        {
            return Ok(());
        }
        let reason = format!(
            "{} resolves to {address}, which is not a public address",
            destination.host
        );
        Err(self.denial(reason, &resolved))
    }

    /// Checks a name that is being looked up, when its port is not yet known.
    pub fn check_name(&self, host: &Host) -> Result<(), Decision> {
        if self.patterns().any(|pattern| pattern.matches_host(host)) {
            return Ok(());
        }
        let likely_destination = Destination {
            host: host.clone(),
            port: HTTPS_PORT,
        };
        let reason = format!("{host} is not an allowed host");
        Err(self.denial(reason, &likely_destination))
    }

    fn denial(&self, reason: String, unlisted: &Destination) -> Decision {
        let fix = format!(
            "add {} to {} allowed_domains",
            quoted(unlisted.allowlist_entry()),
            self.section
        );
        Decision::deny(Check::AllowedDomains, reason, fix)
    }
}

fn is_listed(patterns: &[HostPattern], destination: &Destination) -> bool {
    patterns.iter().any(|pattern| pattern.matches(destination))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowed_name_may_resolve_only_to_public_or_listed_addresses() {
        let allowed = ["*", "10.0.0.7"]
            .map(|entry| HostPattern::parse(entry).unwrap())
            .into();
        let rules = HostRules {
            allowed,
            ..HostRules::default()
        };
        let name = Destination {
            host: Host::parse("allowed.test").unwrap(),
            port: 443,
        };
        let passes = |address: &str| rules.check_address(&name, address.parse().unwrap()).is_ok();
        for address in [
            "93.184.216.34",
            "2606:4700::1",
            "64:ff9b::808:808",
            "10.0.0.7",
            "::ffff:10.0.0.7",
        ] {
            assert!(passes(address), "{address}");
        }
        let private = "127.0.0.1 0.0.0.0 10.0.0.8 172.16.0.1 192.168.1.1 \
                       169.254.169.254 100.100.100.200 224.0.0.1 :: ::1 fe80::1 fd00:ec2::254 \
                       ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
        for address in private.split_whitespace() {
            assert!(!passes(address), "{address}");
        }
    }
}
