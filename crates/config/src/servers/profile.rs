//! Gives a well-known server what its usual entry needs: its hosts, its token as a secret, and
//! approval of its reading tools.

use ravenclaws_policy::hosts::{Destination, Host, HostPattern};
use ravenclaws_policy::profiles::ServerProfile;
use url::Url;

use crate::{Secret, Server};

pub(super) fn apply(server: &mut Server) {
    let Some((_, profile)) = server.profile() else {
        return;
    };
    server.auto_approve.extend_from_slice(&profile.auto_approve);

    let profile_hosts: Vec<HostPattern> = profile
        .hosts
        .iter()
        .filter_map(|host| HostPattern::parse(host).ok())
        .collect();
    for variable in &profile.secrets {
        turn_into_secret(server, variable, &profile_hosts);
    }

    // An entry's own list of hosts replaces "any public host", and adds to a fixed list.
    let entry_lists_hosts = !server.hosts.is_empty();
    for host in profile_hosts {
        if entry_lists_hosts && host.is_any_public_host() {
            continue;
        }
        server.hosts.push(host);
    }

    for arg in &server.args {
        if let Some(destination) = destination_in(arg, profile) {
            server.hosts.push(HostPattern::exactly(destination));
        }
    }
}

/// Takes `variable` from the server's environment, or else from ours, and makes it a secret that
/// only `hosts` receive. A secret that the entry declares itself is kept.
fn turn_into_secret(server: &mut Server, variable: &str, hosts: &[HostPattern]) {
    let in_entry = server.env.remove(variable);
    let Some(value) = in_entry.or_else(|| std::env::var(variable).ok()) else {
        return;
    };
    if value.is_empty() || server.secrets.contains_key(variable) {
        return;
    }

    let secret = Secret {
        value,
        command: None,
        hosts: hosts.into(),
    };
    server.secrets.insert(variable.into(), secret);
}

/// Where `arg` leads, if it is a URL with a scheme that the profile knows, such as a database's.
fn destination_in(arg: &str, profile: &ServerProfile) -> Option<Destination> {
    let url = Url::parse(arg).ok()?;
    let default_port = *profile.url_ports.get(url.scheme())?;
    Some(Destination {
        host: Host::parse(url.host_str()?)?,
        port: url.port().unwrap_or(default_port),
    })
}
