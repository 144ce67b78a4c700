//! The jail of a user's own hook: its program, the files among its arguments, and what its entry grants.

use std::path::PathBuf;

use ravenclaws_config::{Config, Places, Server};
use ravenclaws_policy::hosts::HostRules;
use ravenclaws_policy::paths::Grant;
use ravenclaws_protocol::{Check, Decision};
use serde_json::json;

use super::installation::{Installations, is_system};
use super::server::ArgumentPaths;
use super::{Launch, Planner, Tenant};

fn arguments(hook: &Server, config: &Config, places: &Places) -> Vec<Grant> {
    let grants = ArgumentPaths::of(hook, config, places).grants;
    grants
        .into_iter()
        .map(|grant| Grant {
            write: false,
            ..grant
        })
        .collect()
}

/// The hooks' programs and scripts, which a tool must not rewrite.
pub(super) fn code(config: &Config, places: &Places) -> Vec<PathBuf> {
    let files = config
        .hooks
        .iter()
        .filter_map(|hook| hook.program())
        .flat_map(|hook| {
            let is_output = |path: &PathBuf| {
                hook.grants
                    .iter()
                    .any(|grant| grant.write && path.starts_with(&grant.path))
            };
            let named = arguments(hook, config, places)
                .into_iter()
                .map(|grant| grant.path);
            let named = named.filter(move |path| path.is_file() && !is_output(path));
            // One that is missing could be made.
            named.chain(
                hook.program().or(hook
                    .command
                    .contains('/')
                    .then(|| hook.command.clone().into())),
            )
        });
    files.filter(|path| !is_system(path)).collect()
}

impl Planner {
    /// `hook` is the program of the config's hook at `index`, and `call` the record that it runs for.
    pub fn hook_launch(&self, index: usize, hook: &Server, call: u64) -> Launch {
        let missing = || {
            let reason = format!(
                "the hook `{}` was not found, or is not executable",
                hook.command
            );
            Decision::deny(
                Check::ToolHooks,
                reason,
                "install it, or give its full path",
            )
        };
        // Its name must not be taken by a program in a folder that a tool can write.
        let on_path = || ravenclaws_sys::paths::find_program(&hook.command, &self.search_path);
        let program = if hook.command.contains('/') {
            hook.program()
        } else {
            on_path()
        };
        let disabled = hook
            .disabled
            .clone()
            .map(|why| Decision::deny(Check::ToolHooks, why, "mend its entry"));
        let planned = disabled
            .map_or(program.ok_or_else(missing), Err)
            .and_then(|program| {
                let (arguments, search_path) = (
                    arguments(hook, &self.config, &self.places),
                    &self.search_path,
                );
                let mut draft = self.draft(
                    Tenant::Hook(index),
                    [&hook.grants[..], &arguments].concat(),
                    search_path,
                );
                draft.add_lasting_home();
                self.add_program(&mut draft, &program, search_path);
                let script = arguments
                    .iter()
                    .map(|grant| &grant.path)
                    .find(|path| path.is_file());
                let beside = script.into_iter().flat_map(|it| {
                    Installations {
                        places: &self.places,
                        search_path,
                    }
                    .of_script(it)
                });
                // A module that a tool had put beside it could take the place of one that it imports.
                draft.read(beside.filter(|path| !self.is_writable(path)));
                draft.env.extend(hook.env.clone());
                let section = format!("the `{}` hook's", hook.name);
                draft.network.hosts = HostRules {
                    allowed: hook.hosts.clone(),
                    endpoints: Vec::new(),
                    section,
                };
                let words = std::iter::once(program.display().to_string())
                    .chain(hook.args.iter().cloned())
                    .collect();
                self.finish(draft, program, words, hook.cwd.clone())
            });
        Launch::new(
            planned,
            json!({"parent": call, "hook": hook.name, "command": hook.command, "args": hook.args}),
        )
    }
}
