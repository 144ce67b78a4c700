//! The `[data_flow]` section. What makes the check stricter applies at once, and the rest needs
//! trust.

use ravenclaws_policy::flow::Mode;
use ravenclaws_policy::pattern::PathPattern;
use serde::{Deserialize, Serialize};

use crate::context::LayerContext;
use crate::layers::LayerRole;
use crate::user_settings::UserSettings;
use crate::{ConfigError, grants};

const DESTINATIONS_KEY: &str = "[data_flow] trusted_destinations";

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Section", expecting = "struct Section")]
pub struct DataFlowSection {
    mode: Option<Mode>,
    outside_tools: Vec<String>,
    private_tools: Vec<String>,
    open_tools: Vec<String>,
    trusted_tools: Vec<String>,
    outside_paths: Vec<String>,
    private_paths: Vec<String>,
    public_paths: Vec<String>,
    trusted_hosts: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    trusted_destinations: Vec<String>,
}

pub(crate) fn apply(
    context: &mut LayerContext<'_>,
    user: &mut UserSettings,
) -> Result<(), ConfigError> {
    let Some(section) = &context.layer.file.data_flow else {
        return Ok(());
    };
    let outside_paths = compile_all(context, "[data_flow] outside_paths", &section.outside_paths)?;
    let private_paths = compile_all(context, "[data_flow] private_paths", &section.private_paths)?;
    let public_paths = compile_all(context, "[data_flow] public_paths", &section.public_paths)?;

    let flow = &mut context.config.data_flow;
    flow.outside_tools.extend_from_slice(&section.outside_tools);
    flow.private_tools.extend_from_slice(&section.private_tools);
    flow.open_tools.extend_from_slice(&section.open_tools);
    flow.outside_paths.extend(outside_paths);
    flow.private_paths.extend(private_paths);

    if context.layer.role == LayerRole::ProtectionsOnly {
        if section.mode == Some(Mode::Deny) {
            user.requires_flow_denial = true;
            flow.mode = Mode::Deny;
        }
        return Ok(());
    }

    if let Some(mode) = section.mode {
        let is_as_strict = mode >= flow.mode;
        let is_permitted = is_as_strict || context.permits("[data_flow] mode", mode);
        if is_permitted && !user.requires_flow_denial {
            context.config.data_flow.mode = mode;
        }
    }

    if !public_paths.is_empty()
        && context.permits("[data_flow] public_paths", &section.public_paths)
    {
        context.config.data_flow.public_paths.extend(public_paths);
    }
    for tool in &section.trusted_tools {
        if context.permits("[data_flow] trusted_tools", tool) {
            context.config.data_flow.trusted_tools.push(tool.clone());
        }
    }
    for destination in &section.trusted_destinations {
        if let Some(advice) = why_it_matches_nothing(destination) {
            return Err(context.layer.invalid(DESTINATIONS_KEY, destination, advice));
        }
        if context.permits(DESTINATIONS_KEY, destination) {
            let trusted = &mut context.config.data_flow.trusted_destinations;
            trusted.push(destination.clone());
        }
    }
    let hosts = grants::hosts(context, "[data_flow] trusted_hosts", &section.trusted_hosts)?;
    context.config.data_flow.trusted_hosts.extend(hosts);
    Ok(())
}

fn why_it_matches_nothing(destination: &str) -> Option<String> {
    if destination.trim().is_empty() {
        return Some("it is empty; name an address or a repository, or remove it".into());
    }
    if destination.starts_with('@') {
        return Some(format!("for all addresses there, write \"*{destination}\""));
    }
    if destination.contains("://") && destination.contains('*') {
        return Some("a URL takes no `*`; add its host to [data_flow] trusted_hosts".into());
    }
    None
}

fn compile_all(
    context: &mut LayerContext<'_>,
    key: &str,
    globs: &[String],
) -> Result<Vec<PathPattern>, ConfigError> {
    let mut patterns = Vec::new();
    for glob in globs {
        patterns.extend(grants::path_patterns(context, key, glob)?);
    }
    Ok(patterns)
}
