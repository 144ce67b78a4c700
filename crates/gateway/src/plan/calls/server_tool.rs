//! Plans a call to an upstream server: finds the paths that it names, and checks its arguments.

use std::path::{Path, PathBuf};

use ravenclaws_config::ServerId;
use ravenclaws_policy::flow::ToolEffect;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_policy::{Plan, server_section};
use ravenclaws_protocol::wire::{Frame, Object};
use ravenclaws_protocol::{Decision, Raw};

use super::path_text::refuse_unexpanded;
use super::roots::path_of_file_uri;
use super::{deny_arguments, invalid_arguments};
use crate::catalog::CatalogEntry;
use crate::plan::Planner;

impl Planner {
    /// Plans a call of a running server's tool, whose schema is known.
    pub fn plan_server_tool(
        &self,
        server_id: ServerId,
        entry: &CatalogEntry,
        arguments: &Raw,
    ) -> Plan {
        let server = &self.config.servers[server_id];
        let upstream_name = entry.upstream().map_or("", |target| &target.name_at_server);
        let mut plan = plan_paths(self, server_id, upstream_name, arguments);

        match self.place_of(server_id, arguments) {
            Ok(Some(_)) if self.effect_of(entry) == ToolEffect::Reads => {}
            Ok(place) => plan.destination = place,
            Err(obstacle) => plan.obstacles.push(obstacle),
        }

        if !server.is_unvalidated
            && let Err(error) = entry.input_schema().check(arguments.as_str())
        {
            let section = server_section(&server.name);
            let fix = format!(
                "follow the tool's input schema; \
                 if that is wrong, set {section} validate_arguments = false"
            );
            plan.obstacles.push(Decision {
                fix: Some(fix),
                ..invalid_arguments(error)
            });
        }
        plan
    }

    /// Plans the reading of a server's resource. A `file:` URI may be a mere name, so a path that
    /// is only outside the grants does not count against it. The jail enforces the grants.
    pub fn plan_resource(&self, server_id: ServerId, uri: &str) -> Plan {
        let mut plan = Plan::default();
        let Some(path) = path_of_file_uri(uri) else {
            return plan;
        };
        if self.config.servers[server_id].remote.is_some() {
            return plan;
        }

        let policy = &self.servers[server_id].policy;
        match policy.paths.check(&path, Access::Read) {
            Ok(_) | Err(PathRefusal::Outside) => {}
            Err(refusal) => {
                let obstacle = refusal.decision(&path, Access::Read, &server_section(&policy.name));
                plan.obstacles.push(obstacle);
            }
        }
        plan
    }
}

/// A plan with the paths that the server's profile finds in a call of its `tool`.
pub fn plan_paths(planner: &Planner, server_id: ServerId, tool: &str, arguments: &Raw) -> Plan {
    let mut plan = Plan::default();
    let server = &planner.servers[server_id];
    let Some(profile) = server.profile else {
        return plan;
    };

    // The arguments are parsed only if the profile names a path among them.
    let mut parsed = None;
    for (keys_by_tool, writes) in [(&profile.reads, false), (&profile.writes, true)] {
        let keys = keys_by_tool
            .iter()
            .filter(|(pattern, _)| wildcard_matches(pattern, tool))
            .flat_map(|(_, keys)| keys);
        for key in keys {
            let arguments =
                parsed.get_or_insert_with(|| Object::new(arguments).unwrap_or_else(Object::empty));
            match paths_in_argument(planner, arguments, key, &server.base_folder) {
                Ok(paths) => {
                    for path in paths {
                        let access = Access::new(writes, path.is_dir());
                        plan.paths.push((path, access));
                    }
                }
                Err(obstacle) => plan.obstacles.push(obstacle),
            }
        }
    }

    let policy = &server.policy;
    planner.protect_agent_scripts(&mut plan, &policy.paths, &server_section(&policy.name));
    plan
}

/// Resolves the argument `key`, which must be a path or a list of paths.
fn paths_in_argument(
    planner: &Planner,
    arguments: &Object,
    key: &str,
    base: &Path,
) -> Result<Vec<PathBuf>, Decision> {
    if let Some(other) = arguments.find_lookalike_key(&[key]) {
        return Err(deny_arguments(Frame::describe_lookalike_key(&other)));
    }
    let Some(value) = arguments.get(key) else {
        return Err(deny_arguments(format!("the argument `{key}` is missing")));
    };
    let texts = if let Ok(text) = value.decode::<String>() {
        vec![text]
    } else if let Ok(texts) = value.decode::<Vec<String>>() {
        texts
    } else {
        return Err(deny_arguments(format!(
            "the argument `{key}` must be a path or a list of paths"
        )));
    };

    for text in &texts {
        refuse_unexpanded(text, base)?;
    }
    texts
        .iter()
        .map(|text| planner.resolve_server_path(text, base))
        .collect()
}
