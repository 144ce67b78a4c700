//! Plans the launch of a user's own hook. Its jail holds its program, the files among its
//! arguments, and what its entry grants.

use std::path::{Path, PathBuf};

use ravenclaws_config::{Config, Server, UserDirs};
use ravenclaws_policy::hosts::HostRules;
use ravenclaws_policy::paths::Grant;
use ravenclaws_protocol::{Check, Decision};
use ravenclaws_sys::paths;
use serde_json::json;

use super::LaunchPlan;
use crate::plan::jail_rules::{
    Installations, JailBuilder, PlannedProcess, ProgramInvocation, is_system,
};
use crate::plan::server::ArgumentPaths;
use crate::plan::{JailOwner, Planner};

impl Planner {
    /// `hook` is the program of the config's hook at `hook_index`, and `call_seq` is the number of
    /// the record of the call that it runs for.
    pub fn hook_launch(&self, hook_index: usize, hook: &Server, call_seq: u64) -> LaunchPlan {
        LaunchPlan::new(
            hook_process(self, hook_index, hook),
            json!({
                "parent": call_seq,
                "hook": hook.name,
                "command": hook.command,
                "args": hook.args,
            }),
        )
    }
}

fn hook_process(
    planner: &Planner,
    hook_index: usize,
    hook: &Server,
) -> Result<PlannedProcess, Decision> {
    let search_path = &planner.search_path;
    let program = runnable_program(hook, search_path)?;
    let arguments = argument_grants(hook, &planner.config, &planner.places);

    let grants = [hook.grants.as_slice(), &arguments].concat();
    let mut jail = JailBuilder::new(planner, JailOwner::Hook(hook_index), grants, search_path);
    jail.allow_persistent_home();
    jail.add_program(&program, search_path);

    if let Some(script) = arguments.iter().find(|grant| grant.path.is_file()) {
        let needed = Installations::new(&planner.places, search_path).of_script(&script.path);
        // A module that a tool had put beside the script could replace one that the script imports.
        jail.allow_reading(needed.into_iter().filter(|path| !planner.is_writable(path)));
    }

    jail.env.extend(hook.env.clone());
    jail.network.hosts = HostRules {
        allowed: hook.hosts.clone(),
        endpoints: Vec::new(),
        section: format!("the `{}` hook's", hook.name),
    };
    jail.build(ProgramInvocation::new(
        program,
        hook.args.iter().cloned(),
        hook.cwd.clone(),
    ))
}

fn runnable_program(hook: &Server, search_path: &[PathBuf]) -> Result<PathBuf, Decision> {
    // A bare name is looked up on the planner's `PATH`, so that a program in a folder that a tool
    // can write cannot take it.
    let command = &hook.command;
    let program = if command.contains('/') {
        hook.program()
    } else {
        paths::find_program(command, search_path)
    };

    if let Some(reason) = hook.disabled.clone() {
        return Err(Decision::deny(Check::ToolHooks, reason, "mend its entry"));
    }
    program.ok_or_else(|| {
        Decision::deny(
            Check::ToolHooks,
            format!("the hook `{command}` was not found, or is not executable"),
            "install it, or give its full path",
        )
    })
}

/// Read-only grants for the paths among a hook's arguments.
fn argument_grants(hook: &Server, config: &Config, places: &UserDirs) -> Vec<Grant> {
    let mut grants = ArgumentPaths::of(hook, config, places).grants;
    for grant in &mut grants {
        grant.write = false;
    }
    grants
}

/// The hooks' programs and scripts, which a tool must not rewrite.
pub fn hook_code_files(config: &Config, places: &UserDirs) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for hook in config.hooks.iter().filter_map(|hook| hook.program()) {
        for grant in argument_grants(hook, config, places) {
            if grant.path.is_file() && !is_output_of(hook, &grant.path) {
                files.push(grant.path);
            }
        }

        if let Some(program) = hook.program() {
            files.push(program);
        } else if hook.command.contains('/') {
            // A tool could create a program that is missing.
            files.push(hook.command.clone().into());
        }
    }
    files.retain(|path| !is_system(path));
    files
}

fn is_output_of(hook: &Server, path: &Path) -> bool {
    hook.grants
        .iter()
        .any(|grant| grant.write && path.starts_with(&grant.path))
}
