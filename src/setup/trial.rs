//! What a server with no profile needs: from its own entry, and from starting it once in its jail.

use std::path::Path;

use ravenclaws_config::Places;
use ravenclaws_config::foreign::Converted;
use ravenclaws_gateway::pipeline::{Gate, Report};
use ravenclaws_policy::Traffic;
use ravenclaws_policy::hosts::{Destination, Host};
use ravenclaws_policy::profiles::server_profile;
use ravenclaws_protocol::List;
use serde_json::Value;

/// The usual ports of the URLs that servers are given.
const PORTS: [(&str, u16); 6] = [
    ("postgres", 5432),
    ("postgresql", 5432),
    ("mysql", 3306),
    ("redis", 6379),
    ("mongodb", 27017),
    ("amqp", 5672),
];

/// The hosts and paths that the user has written in a server's entry, as keys and their entries.
pub(super) fn named_in(server: &Converted, places: &Places) -> Vec<(&'static str, String)> {
    let Ok(entry) = &server.entry else {
        return Vec::new();
    };
    let args = entry
        .get("args")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    if args
        .clone()
        .chain(entry.get("command").and_then(Value::as_str))
        .any(|word| server_profile(word).is_some())
    {
        return Vec::new();
    }
    let env = entry
        .get("env")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
        .filter_map(|(_, value)| value.as_str());
    let options = args.map(|arg| {
        arg.split_once('=')
            .filter(|_| arg.starts_with('-'))
            .map_or(arg, |(_, value)| value)
    });
    let hosts = options.chain(env.clone()).filter_map(|text| {
        let url = url::Url::parse(text)
            .ok()
            .filter(|url| !url.scheme().starts_with("git"))?;
        let usual = || {
            PORTS
                .iter()
                .find(|(scheme, _)| *scheme == url.scheme())
                .map(|(_, port)| *port)
        };
        let to = Destination {
            host: Host::parse(url.host_str()?)?,
            port: url.port_or_known_default().or_else(usual)?,
        };
        Some(("allowed_domains", to.entry())).filter(|(_, entry)| !entry.contains(['$', '*']))
    });
    // A path among its arguments is readable as it is.
    let is_path = |text: &&str| {
        text.starts_with('/') && Path::new(text).exists() && !places.is_too_wide(text.as_ref())
    };
    hosts
        .chain(
            env.filter(is_path)
                .map(|path| ("read_only_paths", path.into())),
        )
        .collect()
}

/// One server, as it showed itself.
pub struct Sighting {
    pub report: Report,
    pub has_profile: bool,
    pub is_remote: bool,
    /// Of its tools that would ask: those that it says only read, and the others.
    pub reading: Vec<String>,
    pub others: Vec<String>,
}

impl Sighting {
    pub async fn all(gate: &Gate) -> Vec<Self> {
        gate.settled(false).await;
        let catalog = gate.fresh_catalog(List::Tools, |_| true).await;
        let sightings = gate
            .reports()
            .into_iter()
            .enumerate()
            .map(|(index, report)| {
                let (plan, mut reading, mut others) =
                    (&gate.planner.servers[index], Vec::new(), Vec::new());
                for (entry, behind) in catalog
                    .entries
                    .iter()
                    .filter_map(|entry| Some((entry, entry.behind()?)))
                {
                    let asks = || {
                        gate.planner
                            .standing(behind.subject(&entry.name, &plan.policy))
                            .effect
                            == ravenclaws_protocol::Effect::Ask
                    };
                    // A server must not widen its own approval by how it names a tool.
                    let is_plain = !behind.own.contains(['*', '?'])
                        && Traffic::of(&behind.own) == Traffic::Tool;
                    if behind.server == index && asks() {
                        if is_plain && entry.only_inspects() {
                            &mut reading
                        } else {
                            &mut others
                        }
                        .push(behind.own.clone());
                    }
                }
                let is_remote = gate.planner.config.servers[index].remote.is_some();
                Self {
                    report,
                    has_profile: plan.profile.is_some(),
                    is_remote,
                    reading,
                    others,
                }
            });
        sightings.collect()
    }
}
