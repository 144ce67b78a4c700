//! Builds the narrowest jail that gives a shell command what it needs.
//!
//! A command whose programs only read gets no write grants. Only a command that may run a build
//! gets toolchains and the network, and may execute programs that it does not name.

use std::path::{Path, PathBuf};

use ravenclaws_config::{Config, inherited_variables};
use ravenclaws_jail::JAIL_VARIABLE;
use ravenclaws_policy::Plan;
use ravenclaws_policy::commands::{CommandRule, LocatedCommand};
use ravenclaws_policy::paths::Grant;
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_policy::profiles::Reach;
use ravenclaws_protocol::Effect;
use ravenclaws_sys::paths;

use super::folders::is_installed_by_agent;
use super::{Installations, JailBuilder, is_system};
use crate::plan::credentials::Credentials;
use crate::plan::{JailOwner, Planner, git};

/// Nobody is there to page, edit, update or type a password. `git status` should not try to write
/// the index, and root without its capabilities cannot change the owner of a file.
const SHELL_ENV: [(&str, &str); 7] = [
    (JAIL_VARIABLE, "1"),
    ("npm_config_update_notifier", "false"),
    ("PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("TAR_OPTIONS", "--no-same-owner"),
];

/// The jail for the commands of `plan`. `min_reach` is what the script needs apart from its
/// programs, as for a redirection.
pub fn shell_jail<'a>(
    planner: &'a Planner,
    plan: &Plan,
    min_reach: Reach,
    bash: &Path,
) -> JailBuilder<'a> {
    let mut reach = min_reach;
    for located in &plan.commands {
        reach = reach.max(reach_of(planner, located));
    }

    let policy_grants = &planner.policy.paths.grants;
    let grants = policy_grants
        .iter()
        .map(|grant| narrowed(grant, reach))
        .collect();
    let mut jail = JailBuilder::new(planner, JailOwner::Shell, grants, &planner.search_path);
    jail.add_shell_folders();
    if reach > Reach::Read {
        jail.allow_outer_work_tree();
    }
    jail.allow_git_repositories();
    jail.allow_reading(planner.config.usable_secret_files());
    if reach == Reach::Read {
        let writable = policy_grants.iter().filter(|grant| grant.write);
        jail.unneeded_grants = writable.cloned().collect();
    }
    if planner.policy.unlisted_asks {
        allow_unlisted(&mut jail, plan, reach);
    }
    for (name, value) in SHELL_ENV {
        jail.env.insert(name.into(), value.into());
    }

    let programs = programs_started(&plan.commands, bash, &planner.search_path);
    let installations = Installations::new(&planner.places, &planner.search_path);
    for program in &programs {
        // Merely naming a file in a command must grant nothing.
        if program.is_file()
            && is_vouched_for(planner, program)
            && !may_be_planted(planner, program)
        {
            let is_planted = |file: &Path| may_be_planted(planner, file);
            let files = if is_listed(planner, program) {
                installations.of_program(program, is_planted)
            } else {
                installations.of_unnamed_program(program, is_planted)
            };
            jail.allow_reading(files);
        }
    }

    if reach == Reach::Build {
        jail.add_toolchains(&planner.search_path);
        jail.add_tools_for_commands();
        jail.add_settings_above_project();
        allow_network(&mut jail, plan);
        jail.allow_reading(git::user_hook_folders(&planner.places));
    } else {
        jail.executable = Some(executable_files(programs, &installations));
    }

    inherit_allowed_env(&mut jail, &planner.config);
    jail
}

/// A profile describes the program of that name on `PATH`. Any other file, even one with the same
/// name, could do anything.
fn reach_of(planner: &Planner, located: &LocatedCommand) -> Reach {
    if located.name_on_path.is_none() || is_installed_by_agent(planner, located) {
        return Reach::Build;
    }
    if let Some(path) = &located.path
        && planner.is_writable(path)
    {
        return Reach::Build;
    }
    located.command.reach()
}

fn narrowed(grant: &Grant, reach: Reach) -> Grant {
    Grant {
        write: grant.write && reach > Reach::Read,
        ..grant.clone()
    }
}

/// Grants the unlisted paths and programs of `plan`. They make the call ask, so the jail starts
/// only if they have been approved.
fn allow_unlisted(jail: &mut JailBuilder<'_>, plan: &Plan, reach: Reach) {
    let planner = jail.planner;
    let policy = &planner.policy;

    let widened = policy.widened_path_rules(plan);
    for grant in &widened.grants[policy.paths.grants.len()..] {
        jail.grants.push(narrowed(grant, reach));
    }
    for located in &plan.commands {
        if policy.commands.check(located).is_err()
            && let Some(file) = &located.real_path
            && paths::is_executable(file)
        {
            jail.allow_reading([file.clone()]);
        }
    }
}

/// Bash, the programs of `commands`, and the helpers that their profiles say they start.
fn programs_started(
    commands: &[LocatedCommand],
    bash: &Path,
    search_path: &[PathBuf],
) -> Vec<PathBuf> {
    let mut programs = vec![bash.to_path_buf()];
    for located in commands {
        if located.real_path.is_some() {
            programs.extend(located.path.clone());
        }

        let profiles = &located.command.profiles;
        for helper in profiles.iter().flat_map(|profile| &profile.starts) {
            if !helper.contains('/') {
                programs.extend(paths::find_program(helper, search_path));
            } else if let Some(folder) = located.real_path.as_deref().and_then(Path::parent) {
                programs.push(folder.join(helper));
            }
        }
    }
    programs.sort();
    programs.dedup();
    programs
}

/// The real paths of `programs` and of their interpreters. An item may also be a whole folder.
fn executable_files(programs: Vec<PathBuf>, installations: &Installations<'_>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for program in programs {
        if program.is_file() {
            for file in installations.with_interpreters(&program) {
                files.extend(file.canonicalize().ok());
            }
        } else {
            files.extend(program.canonicalize().ok());
        }
    }
    files
}

/// Whether the user chose `program`, by having it on `PATH` or by allowing its very path.
fn is_vouched_for(planner: &Planner, program: &Path) -> bool {
    let allowed = &planner.policy.commands.allowed;
    is_on_path(program, &planner.search_path)
        || allowed.iter().any(|rule| rule.names_by_path(program))
}

/// Whether `program` is on the list of commands, and does not run only because any program may.
fn is_listed(planner: &Planner, program: &Path) -> bool {
    let commands = &planner.policy.commands;
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let is_named = |rule: &CommandRule| {
        let pattern = rule.program_name();
        rule.names_by_path(program) || pattern.is_some_and(|it| wildcard_matches(it, &name))
    };
    !commands.allows_any || commands.allowed.iter().any(is_named)
}

/// Whether a tool or the project could have supplied `file`, which could then be a link to
/// anywhere.
fn may_be_planted(planner: &Planner, file: &Path) -> bool {
    planner.is_writable(file)
        || (planner.policy.paths.has_grant_for(file, false)
            && !is_on_path(file, &planner.search_path))
}

fn is_on_path(file: &Path, search_path: &[PathBuf]) -> bool {
    if is_system(file) {
        return true;
    }
    let Some(folder) = file.parent() else {
        return false;
    };
    search_path
        .iter()
        .any(|listed| paths::same_file(listed, folder))
}

fn allow_network(jail: &mut JailBuilder<'_>, plan: &Plan) {
    let planner = jail.planner;
    let config = &planner.config;

    jail.network.hosts = planner.hosts_with(&plan.hosts);
    if config.allow_registries {
        let registries = planner.registries().all_hosts();
        jail.network.hosts.endpoints.extend(registries.cloned());
    }
    for secret in config.command_secrets.values() {
        jail.network.hosts.allowed.extend_from_slice(&secret.hosts);
    }

    let folders = plan
        .commands
        .iter()
        .filter_map(|it| it.command.cwd.as_deref());
    jail.add_credentials(Credentials::of_project(planner, folders));
    jail.add_secrets(&config.command_secrets);
    let allowing = config
        .requests
        .iter()
        .filter(|it| it.effect == Effect::Allow);
    jail.network.requests.rules = allowing.cloned().collect();
    jail.network.requests.watches_public_hosts = true;

    jail.listen_ports.clone_from(&config.listen_ports);
    jail.allow_sockets(&config.sockets);
}

/// Passes on the variables that the config allows, but never `PATH`, the model's API key, or one
/// with the name or the value of one of the `secrets`.
fn inherit_allowed_env(jail: &mut JailBuilder<'_>, config: &Config) {
    for (name, value) in inherited_variables(&config.allowed_env) {
        let mut secrets = config.command_secrets.iter();
        let is_secret = secrets.any(|(variable, secret)| {
            *variable == name || (secret.command.is_none() && secret.value == value.trim())
        });
        if name == "PATH" || is_secret || config.model_key().is_some_and(|key| value.contains(key))
        {
            continue;
        }
        jail.env.insert(name, value);
    }
}
