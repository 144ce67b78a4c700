//! Hosts and ports in one normal form, so that two spellings of a host compare equal, and the test
//! of whether an address is public.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};
use url::Url;

const HTTP_PORT: u16 = 80;
pub(super) const HTTPS_PORT: u16 = 443;

/// Whether an allowlist entry that names no port allows `port`.
pub(super) fn is_web_port(port: u16) -> bool {
    matches!(port, HTTP_PORT | HTTPS_PORT)
}

/// A host's name or address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// Takes every spelling that a URL allows: capitals, a final dot, numeric and mapped addresses.
    pub fn parse(text: &str) -> Option<Self> {
        // Each local HTTP request names a plain IPv4 address, and a URL's rules are slow.
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Some(Self::Address(address.into()));
        }
        match url::Host::parse(text).ok()? {
            url::Host::Domain(name) => Self::from_domain(&name),
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
        }
    }

    fn from_domain(name: &str) -> Option<Self> {
        let name = name.strip_suffix('.').unwrap_or(name);
        // A URL allows empty labels and `*`, which no host has. The denial of such a name would
        // propose an allowlist entry that is wider than one host.
        for label in name.split('.') {
            if label.is_empty() || label.contains('*') {
                return None;
            }
        }
        Some(Self::Name(name.into()))
    }

    /// Whether this is `localhost`, `127.0.0.1` or `::1`, which stand for one another.
    pub fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => {
                *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST
            }
        }
    }

    /// Whether this is `localhost` or any loopback address.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(_) => self.is_localhost(),
            Self::Address(address) => address.is_loopback(),
        }
    }

    /// Whether the host could be on the public internet. A name may still resolve to an address
    /// that is not, which [`HostRules::check_address`](super::HostRules::check_address) catches.
    pub fn is_public(&self) -> bool {
        match self {
            Self::Name(name) => name != "localhost" && !name.ends_with(".localhost"),
            Self::Address(address) => is_public_address(*address),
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

pub(super) fn is_public_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_ipv4(address),
        IpAddr::V6(address) => is_public_ipv6(address),
    }
}

fn is_public_ipv4(address: Ipv4Addr) -> bool {
    match address.octets() {
        [0, ..] => false,             // "This network", 0.0.0.0/8
        [100, 64..=127, ..] => false, // Carrier-grade NAT, 100.64.0.0/10
        [192, 0, 0, _] => false,      // Protocol assignments, 192.0.0.0/24
        [198, 18 | 19, ..] => false,  // Benchmarking, 198.18.0.0/15
        [224..=255, ..] => false,     // Multicast and reserved, 224.0.0.0/3
        _ => !(address.is_loopback() || address.is_private() || address.is_link_local()),
    }
}

fn is_public_ipv6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 (64:ff9b::/96) and 6to4 (2002::/16) carry an IPv4 address.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_ipv4(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)))
        }
        // Teredo (2001::/32) hides one.
        [0x2001, 0, ..] => false,
        // Global unicast is 2000::/3.
        [0x2000..=0x3fff, ..] => true,
        _ => false,
    }
}

/// Where a connection goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// Returns `None` unless the URL is HTTP or HTTPS, with a valid host.
    pub fn from_url(url: &Url) -> Option<Self> {
        if !matches!(url.scheme(), "http" | "https") {
            return None;
        }
        Some(Self {
            host: Host::parse(url.host_str()?)?,
            port: url.port_or_known_default()?,
        })
    }

    /// Whether both are one place. The spellings of `localhost` stand for one another.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let are_both_local = self.host.is_localhost() && other.host.is_localhost();
        self.port == other.port && (self.host == other.host || are_both_local)
    }

    /// The entry of `allowed_domains` that would allow this destination.
    pub fn allowlist_entry(&self) -> String {
        if is_web_port(self.port) {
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

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
