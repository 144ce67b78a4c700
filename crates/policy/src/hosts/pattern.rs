//! One entry of `allowed_domains`. A wildcard never matches an address that is not public.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize, Serializer};

use super::destination::{Destination, HTTPS_PORT, Host, is_web_port};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum HostSet {
    /// `*`: every public host.
    Public,
    /// `*.example.com`: the names that end in this suffix, which starts with a dot.
    #[serde(rename = "Beneath")]
    Subdomains(String),
    One(Host),
}

impl HostSet {
    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::Public);
        }
        let Some(parent) = text.strip_prefix("*.") else {
            return Host::parse(text).map(Self::One);
        };
        match Host::parse(parent)? {
            Host::Name(parent) => Some(Self::Subdomains(format!(".{parent}"))),
            Host::Address(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum PortSet {
    /// The ports of HTTP and HTTPS, which are what an entry without a port allows.
    Web,
    Any,
    One(u16),
}

impl PortSet {
    fn parse(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::Any);
        }
        match text.parse() {
            Ok(port) => Ok(Self::One(port)),
            Err(_) => Err(format!("`{text}` is not a port")),
        }
    }

    fn contains(&self, port: u16) -> bool {
        match self {
            Self::Web => is_web_port(port),
            Self::Any => true,
            Self::One(listed) => *listed == port,
        }
    }
}

/// An entry of `allowed_domains`. It is serialised as a pair of its hosts and its ports.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "(HostSet, PortSet)")]
pub struct HostPattern {
    hosts: HostSet,
    ports: PortSet,
}

impl From<(HostSet, PortSet)> for HostPattern {
    fn from((hosts, ports): (HostSet, PortSet)) -> Self {
        Self { hosts, ports }
    }
}

impl Serialize for HostPattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.hosts, &self.ports).serialize(serializer)
    }
}

impl HostPattern {
    /// Parses an entry such as `docs.rs`, `*.example.com:*` or `127.0.0.1:8080`.
    pub fn parse(text: &str) -> Result<Self, String> {
        // This comes first, since the colons of a bare IPv6 address do not introduce a port.
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self {
                hosts: HostSet::One(Host::Address(address.to_canonical())),
                ports: PortSet::Web,
            });
        }
        if text.contains('/') {
            return Err(
                "write a host alone, such as \"docs.rs\" or \"127.0.0.1:8080\", \
                        with no scheme or path"
                    .into(),
            );
        }

        let (host, ports) = match text.rsplit_once(':') {
            // The last colon of `[::1]` is part of the address.
            Some((host, port)) if !text.ends_with(']') => (host, PortSet::parse(port)?),
            _ => (text, PortSet::Web),
        };
        let hosts = HostSet::parse(host)
            .ok_or("it is not a host name or an address; `*` may stand alone or before a dot")?;
        Ok(Self { hosts, ports })
    }

    /// The pattern for this host at this port alone.
    pub fn exactly(destination: Destination) -> Self {
        Self {
            hosts: HostSet::One(destination.host),
            ports: PortSet::One(destination.port),
        }
    }

    /// Widens the pattern to every port, unless it names a port.
    pub fn on_any_port(mut self) -> Self {
        if self.ports == PortSet::Web {
            self.ports = PortSet::Any;
        }
        self
    }

    /// The host's name, if the pattern is for exactly one name.
    pub fn single_name(&self) -> Option<&str> {
        match &self.hosts {
            HostSet::One(Host::Name(name)) => Some(name),
            _ => None,
        }
    }

    /// Whether the pattern is for one host, so that a caller has no choice of host.
    pub fn is_single_host(&self) -> bool {
        matches!(self.hosts, HostSet::One(_))
    }

    /// What the pattern allows, if that is one host at one port. HTTPS stands for the web's ports.
    pub fn single_destination(&self) -> Option<Destination> {
        let HostSet::One(host) = &self.hosts else {
            return None;
        };
        let port = match self.ports {
            PortSet::One(port) => port,
            PortSet::Web => HTTPS_PORT,
            PortSet::Any => return None,
        };
        Some(Destination {
            host: host.clone(),
            port,
        })
    }

    /// Whether the pattern's host is a lone `*`.
    pub fn is_any_public_host(&self) -> bool {
        self.hosts == HostSet::Public
    }

    /// Whether `host` matches, at whatever port.
    pub fn matches_host(&self, host: &Host) -> bool {
        match &self.hosts {
            HostSet::Public => host.is_public(),
            HostSet::Subdomains(suffix) => {
                matches!(host, Host::Name(name) if name.ends_with(suffix))
            }
            HostSet::One(listed) => {
                listed == host || (listed.is_localhost() && host.is_localhost())
            }
        }
    }

    /// Whether both the host and the port match.
    pub fn matches(&self, destination: &Destination) -> bool {
        self.ports.contains(destination.port) && self.matches_host(&destination.host)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            HostSet::Public => f.write_str("*")?,
            HostSet::Subdomains(suffix) => write!(f, "*{suffix}")?,
            HostSet::One(host) => host.fmt(f)?,
        }
        match self.ports {
            PortSet::Web => Ok(()),
            PortSet::Any => f.write_str(":*"),
            PortSet::One(port) => write!(f, ":{port}"),
        }
    }
}
