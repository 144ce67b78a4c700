//! Which hosts may be reached. Names are compared once parsed and normalised, and addresses that
//! are not public only where they are listed literally.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision};
use serde::{Deserialize, Serialize};
use url::Url;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// Takes every spelling that a URL allows: capitals, a final dot, numeric and mapped addresses. A URL also
    /// allows empty labels and `*`, which no host has, and with which a denial would propose a wider entry.
    pub fn parse(text: &str) -> Option<Self> {
        // Each local HTTP request names one, and a URL's rules are slow.
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Some(Self::Address(address.into()));
        }
        Some(match url::Host::parse(text).ok()? {
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let is_label = |label: &str| !label.is_empty() && !label.contains('*');
                name.split('.')
                    .all(is_label)
                    .then(|| Self::Name(name.into()))?
            }
            url::Host::Ipv4(address) => Self::Address(address.into()),
            url::Host::Ipv6(address) => Self::Address(address.to_canonical()),
        })
    }

    fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => {
                *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST
            }
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.is_localhost() || matches!(self, Self::Address(address) if address.is_loopback())
    }

    pub fn is_public(&self) -> bool {
        match self {
            Self::Name(name) => name != "localhost" && !name.ends_with(".localhost"),
            Self::Address(address) => is_public(*address),
        }
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            // This network, carrier NAT, protocol assignments, benchmarking, multicast and reserved.
            let special = matches!(
                v4.octets(),
                [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(special || v4.is_loopback() || v4.is_private() || v4.is_link_local())
        }
        IpAddr::V6(v6) => {
            let carried = |high: u16, low: u16| {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            };
            match v6.segments() {
                // NAT64 and 6to4 carry an IPv4 address; Teredo hides one.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                    carried(high, low)
                }
                [0x2001, 0, ..] => false,
                [first, ..] => first >> 13 == 1,
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// `None` unless the URL is HTTP or HTTPS, with a valid host.
    pub fn of(url: &Url) -> Option<Self> {
        matches!(url.scheme(), "http" | "https").then_some(())?;
        Some(Self {
            host: Host::parse(url.host_str()?)?,
            port: url.port_or_known_default()?,
        })
    }

    /// The entry of `allowed_domains` that would allow exactly this.
    pub fn entry(&self) -> String {
        if matches!(self.port, 80 | 443) {
            self.host.to_string()
        } else {
            self.to_string()
        }
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: Host::Address(address.ip().to_canonical()),
            port: address.port(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Hosts {
    Public,
    /// Names that end in this, which starts with a dot.
    Beneath(String),
    One(Host),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Ports {
    Web,
    Any,
    One(u16),
}

/// An entry of `allowed_domains`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostPattern(Hosts, Ports);

impl HostPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self(
                Hosts::One(Host::Address(address.to_canonical())),
                Ports::Web,
            ));
        }
        if text.contains('/') {
            return Err("write a host alone, such as \"docs.rs\" or \"127.0.0.1:8080\", with no scheme or path".into());
        }
        let (host, ports) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            None => (text, Ports::Web),
            Some((host, "*")) => (host, Ports::Any),
            Some((host, port)) => (
                host,
                Ports::One(
                    port.parse()
                        .map_err(|_| format!("`{port}` is not a port"))?,
                ),
            ),
        };
        let hosts = match (
            host,
            host.strip_prefix("*.").map(Host::parse),
            Host::parse(host),
        ) {
            ("*", ..) => Hosts::Public,
            (_, Some(Some(Host::Name(parent))), _) => Hosts::Beneath(format!(".{parent}")),
            (_, None, Some(host)) => Hosts::One(host),
            _ => {
                return Err(
                    "it is not a host name or an address; `*` may stand alone or before a dot"
                        .into(),
                );
            }
        };
        Ok(Self(hosts, ports))
    }

    /// Unless it names a port.
    pub fn on_any_port(self) -> Self {
        if self.1 == Ports::Web {
            Self(self.0, Ports::Any)
        } else {
            self
        }
    }

    pub fn exactly(destination: Destination) -> Self {
        Self(Hosts::One(destination.host), Ports::One(destination.port))
    }

    /// The one name that this entry lists, if it lists one.
    pub fn only_name(&self) -> Option<&str> {
        if let Hosts::One(Host::Name(name)) = &self.0 {
            Some(name)
        } else {
            None
        }
    }

    /// Whether it is one host, so that a caller has no choice.
    pub fn is_fixed(&self) -> bool {
        matches!(self.0, Hosts::One(_))
    }

    /// What it allows, if that is one host at one port or at the web's.
    pub fn sample(&self) -> Option<Destination> {
        match self {
            Self(Hosts::One(host), Ports::One(port)) => Some(Destination {
                host: host.clone(),
                port: *port,
            }),
            Self(Hosts::One(host), Ports::Web) => Some(Destination {
                host: host.clone(),
                port: 443,
            }),
            _ => None,
        }
    }

    pub fn is_everything(&self) -> bool {
        self.0 == Hosts::Public
    }

    pub fn names(&self, host: &Host) -> bool {
        match (&self.0, host) {
            (Hosts::Public, _) => host.is_public(),
            (Hosts::Beneath(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Hosts::Beneath(_), Host::Address(_)) => false,
            (Hosts::One(listed), _) => {
                listed == host || (listed.is_localhost() && host.is_localhost())
            }
        }
    }

    pub fn matches(&self, Destination { host, port }: &Destination) -> bool {
        let port_matches = match self.1 {
            Ports::Web => matches!(port, 80 | 443),
            Ports::Any => true,
            Ports::One(listed) => listed == *port,
        };
        port_matches && self.names(host)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Hosts::Public => f.write_str("*"),
            Hosts::Beneath(suffix) => write!(f, "*{suffix}"),
            Hosts::One(host) => host.fmt(f),
        }?;
        match self.1 {
            Ports::Web => Ok(()),
            Ports::Any => f.write_str(":*"),
            Ports::One(port) => write!(f, ":{port}"),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostRules {
    pub allowed: Vec<HostPattern>,
    /// Origins that the user's own settings name, which may be at any address.
    pub endpoints: Vec<HostPattern>,
    /// Where the list is written: `[security]`, or a server's entry.
    pub section: String,
}

impl HostRules {
    pub fn check(&self, destination: &Destination) -> Result<(), Decision> {
        if self.patterns().any(|pattern| pattern.matches(destination)) {
            return Ok(());
        }
        Err(self.denial(format!("{destination} is not an allowed host"), destination))
    }

    pub fn patterns(&self) -> impl Iterator<Item = &HostPattern> {
        self.allowed.iter().chain(&self.endpoints)
    }

    /// Checks an address that the allowed `destination` resolved to.
    pub fn check_address(
        &self,
        destination: &Destination,
        address: IpAddr,
    ) -> Result<(), Decision> {
        let resolved = Destination::from(SocketAddr::new(address, destination.port));
        let listed = |patterns: &[HostPattern], destination| {
            patterns.iter().any(|pattern| pattern.matches(destination))
        };
        if is_public(address)
            || listed(&self.allowed, &resolved)
            || listed(&self.endpoints, destination)
        {
            return Ok(());
        }
        Err(self.denial(
            format!(
                "{} resolves to {address}, which is not a public address",
                destination.host
            ),
            &resolved,
        ))
    }

    /// Checks a name that is being looked up, when its port is not yet known.
    pub fn check_name(&self, host: &Host) -> Result<(), Decision> {
        if self.patterns().any(|pattern| pattern.names(host)) {
            return Ok(());
        }
        Err(self.denial(
            format!("{host} is not an allowed host"),
            &Destination {
                host: host.clone(),
                port: 443,
            },
        ))
    }

    fn denial(&self, reason: String, missing: &Destination) -> Decision {
        Decision::deny(
            Check::AllowedDomains,
            reason,
            format!(
                "add {} to {} allowed_domains",
                quoted(missing.entry()),
                self.section
            ),
        )
    }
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
        let private = "127.0.0.1 0.0.0.0 10.0.0.8 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 224.0.0.1 \
                       :: ::1 fe80::1 fd00:ec2::254 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
        for address in private.split_whitespace() {
            assert!(!passes(address), "{address}");
        }
    }
}
