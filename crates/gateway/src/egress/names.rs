//! The stand-in addresses that a jail is given for host names.
//!
//! No query of a jail leaves this process, so no data can leave in one. A name is looked up only
//! once the jail connects to its stand-in address, and that connection is allowed.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Mutex;

use nix::unistd::gethostname;
use ravenclaws_policy::hosts::{Destination, Host, HostPattern, HostRules};
use ravenclaws_protocol::lock;

/// The address of a jail's name server. The stand-in addresses follow it.
///
/// No packet is ever sent to any of them. They look public, in a block that hosts no public
/// service, because programs that guard against private addresses would refuse a reserved one.
const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(22, 22, 0, 1);
const FIRST_STAND_IN: u32 = NAME_SERVER.to_bits() + 1;
const DNS_PORT: u16 = 53;
const MAX_NAMES: usize = 10_000;

pub(super) fn is_name_server(to: &Destination) -> bool {
    to.host == Host::Address(NAME_SERVER.into()) && to.port == DNS_PORT
}

/// The names that one jail has an address for.
pub(super) struct StandInAddresses {
    /// A name's position here determines its address.
    names: Mutex<Vec<String>>,
}

impl StandInAddresses {
    /// Starts with the same names and addresses as the jail's `/etc/hosts`.
    pub fn new(hosts: &HostRules) -> Self {
        let names = listed_names(hosts).map(String::from).collect();
        Self {
            names: Mutex::new(names),
        }
    }

    /// Returns the address for `name`, or `None` if the name is new and there is no room for it.
    pub fn address_for(&self, name: &str) -> Option<Ipv4Addr> {
        let mut names = lock(&self.names);
        if let Some(index) = names.iter().position(|known| known == name) {
            return Some(stand_in(index));
        }
        if names.len() >= MAX_NAMES {
            return None;
        }

        let address = stand_in(names.len());
        names.push(name.to_owned());
        Some(address)
    }

    /// Returns the name that `host` stands for, if it is a stand-in address that was given out.
    pub fn name_for(&self, host: &Host) -> Option<Host> {
        let Host::Address(IpAddr::V4(address)) = host else {
            return None;
        };

        let index = address.to_bits().checked_sub(FIRST_STAND_IN)?;
        let name = lock(&self.names).get(index as usize)?.clone();
        Some(Host::Name(name))
    }
}

fn stand_in(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_STAND_IN + index as u32)
}

/// The names that the rules spell out in full.
fn listed_names(hosts: &HostRules) -> impl Iterator<Item = &str> {
    hosts
        .patterns()
        .filter_map(HostPattern::single_name)
        .filter(|name| *name != "localhost")
        .take(MAX_NAMES)
}

/// Returns the path and the content of each resolver file that a jail sees in place of the
/// system's.
pub fn resolver_files(hosts: &HostRules) -> [(&'static str, String); 3] {
    let resolv_conf = format!("nameserver {NAME_SERVER}\nsearch .\noptions use-vc attempts:1\n");
    let nsswitch_conf = "passwd: files\ngroup: files\nhosts: files dns\n".to_owned();
    [
        ("/etc/hosts", hosts_file(hosts)),
        ("/etc/resolv.conf", resolv_conf),
        ("/etc/nsswitch.conf", nsswitch_conf),
    ]
}

/// The listed names are in this file too, because some resolvers cannot ask a name server over TCP.
fn hosts_file(hosts: &HostRules) -> String {
    let machine = gethostname().unwrap_or_default();
    let machine = machine.to_string_lossy();

    let mut file = format!("127.0.0.1 localhost {machine}\n::1 localhost\n");
    for (index, name) in listed_names(hosts).enumerate() {
        file.push_str(&format!("{} {name}\n", stand_in(index)));
    }
    file
}
