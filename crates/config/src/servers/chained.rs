//! Finds the config files of chained instances, which are servers that run this same binary.
//!
//! Those files decide what the inner instance allows, so trust covers them and no tool may
//! write them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ravenclaws_protocol::sha256_hex;
use ravenclaws_sys::paths;
use serde_json::json;

use crate::layers::{LayerRole, Layers};
use crate::{Server, UserDirs};

/// The digest of each config's settings, by path. It is empty if the file cannot be loaded.
pub(super) type ChainedConfigs = BTreeMap<PathBuf, String>;

/// Adds the configs that `server` reads if it is chained, with all that they extend or chain.
pub(super) fn collect(server: &Server, places: &UserDirs, configs: &mut ChainedConfigs) {
    let arguments = config_arguments(&server.args);
    if arguments.is_empty() || !server.is_chained() {
        return;
    }

    for argument in arguments {
        let path = paths::normalize(&server.cwd.join(argument));
        if configs.contains_key(&path) {
            continue;
        }
        // A missing or broken file stops the inner instance, and a tool must still not write it.
        configs.insert(path.clone(), String::new());
        let Ok(loaded) = Layers::load(&[path], &[], &[], places) else {
            continue;
        };

        for layer in &loaded.layers {
            if layer.role != LayerRole::Trusted {
                continue;
            }
            if let Some(path) = &layer.path {
                let digest = sha256_hex(json!(layer.file).to_string());
                configs.insert(paths::normalize(path), digest);
            }
            let base = layer.base.as_deref().unwrap_or(&server.cwd);
            for entry in &layer.file.mcp.servers {
                collect(&Server::unexpanded(entry, base, places), places, configs);
            }
        }
    }
}

/// The values of `-c` and `--config`, in each of their spellings, up to a `--`.
fn config_arguments(args: &[String]) -> Vec<&str> {
    let mut values = Vec::new();
    let mut args = args
        .iter()
        .map(String::as_str)
        .take_while(|arg| *arg != "--");
    while let Some(arg) = args.next() {
        if arg == "-c" || arg == "--config" {
            let Some(value) = args.next() else {
                break;
            };
            values.push(value);
        } else if let Some(value) = arg.strip_prefix("--config=") {
            values.push(value);
        } else if let Some(value) = arg.strip_prefix("-c") {
            values.push(value.trim_start_matches('='));
        }
    }
    values
}
