//! The `[data_flow]` section. What makes it stricter applies at once, and the rest needs trust.

use ravenclaws_policy::flow::Mode;
use ravenclaws_policy::pattern::PathPattern;
use serde::{Deserialize, Serialize};

use super::ConfigError;
use super::builder::Builder;
use super::layers::{Layer, Standing};

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    mode: Option<Mode>,
    outside_tools: Vec<String>,
    private_tools: Vec<String>,
    open_tools: Vec<String>,
    trusted_tools: Vec<String>,
    outside_paths: Vec<String>,
    private_paths: Vec<String>,
    public_paths: Vec<String>,
    trusted_hosts: Vec<String>,
}

impl Builder<'_> {
    pub(super) fn data_flow(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        let Some(section) = &layer.file.data_flow else {
            return Ok(());
        };
        let mut globs = |name: &str, texts: &[String]| -> Result<Vec<PathPattern>, ConfigError> {
            let each = texts
                .iter()
                .map(|text| self.globs(layer, &format!("[data_flow] {name}"), text));
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        };
        let outside = globs("outside_paths", &section.outside_paths)?;
        let private = globs("private_paths", &section.private_paths)?;
        let public = globs("public_paths", &section.public_paths)?;
        let flow = &mut self.config.data_flow;
        flow.outside_tools
            .extend(section.outside_tools.iter().cloned());
        flow.private_tools
            .extend(section.private_tools.iter().cloned());
        flow.open_tools.extend(section.open_tools.iter().cloned());
        flow.outside_paths.extend(outside);
        flow.private_paths.extend(private);
        if layer.standing == Standing::DenialsOnly {
            self.least_flow_mode = section
                .mode
                .filter(|mode| *mode == Mode::Deny)
                .or(self.least_flow_mode);
            flow.mode = self.least_flow_mode.unwrap_or(flow.mode);
            return Ok(());
        }
        if let Some(mode) = section.mode
            && (mode >= flow.mode || self.permits_value(layer, "[data_flow] mode", mode))
        {
            self.config.data_flow.mode = self.least_flow_mode.unwrap_or(mode);
        }
        if !public.is_empty()
            && self.permits_value(layer, "[data_flow] public_paths", &section.public_paths)
        {
            self.config.data_flow.public_paths.extend(public);
        }
        for tool in &section.trusted_tools {
            if self.permits_value(layer, "[data_flow] trusted_tools", tool) {
                self.config.data_flow.trusted_tools.push(tool.clone());
            }
        }
        let hosts = self.hosts(layer, "[data_flow] trusted_hosts", &section.trusted_hosts)?;
        self.config.data_flow.trusted_hosts.extend(hosts);
        Ok(())
    }
}
