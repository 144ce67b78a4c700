//! Works out which grants a policy lacks for what the log shows was tried.
//!
//! Each event is learnt whole or not at all, and nothing is proposed for a call to which a person
//! said no.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::Path;

use ravenclaws_audit::read::LogEntries;
use ravenclaws_config::UserDirs;
use ravenclaws_gateway::plan::{Planner, RuleInputs, network_destinations};
use ravenclaws_policy::commands::LocatedCommand;
use ravenclaws_policy::paths::Access;
use ravenclaws_policy::shell::CommandKind;
use ravenclaws_policy::{Plan, Subject};
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Check, Effect};

use super::MAX_REMEMBERED;
use super::grants::{Permission, ProposedGrant};
use super::history::{Attempt, CallFingerprint, LogHistory, LoggedEvent};
use super::scope::{HostUse, PolicyScope};
use super::vetting::{self, NotLearnt, PathChooser, PathVetter};

const MAX_REASON_BYTES: usize = 300;

/// What a log shows that a policy lacks.
#[derive(Default)]
pub struct Proposal {
    /// How many calls were read.
    pub calls: u64,
    pub grants: BTreeSet<ProposedGrant>,
    /// Each reason why something stays denied, and how often it applied.
    pub not_learnt: BTreeMap<String, u64>,
}

impl Proposal {
    fn count_not_learnt(&mut self, reason: &NotLearnt) {
        let reason = truncate(&reason.to_string(), MAX_REASON_BYTES).to_owned();
        if self.not_learnt.len() < MAX_REMEMBERED || self.not_learnt.contains_key(&reason) {
            *self.not_learnt.entry(reason).or_default() += 1;
        }
    }
}

/// Proposes the grants with which the policy of `planner` would allow what `entries` tried.
pub fn learn(planner: &Planner, places: &UserDirs, entries: LogEntries) -> io::Result<Proposal> {
    let learner = Learner {
        planner,
        vetter: PathVetter::new(planner, places),
    };
    let mut history = LogHistory::new(entries);
    let mut proposal = Proposal::default();

    let mut grants_by_call: HashMap<CallFingerprint, HashSet<ProposedGrant>> = HashMap::new();
    while let Some(event) = history.next_event()? {
        if matches!(event.attempt, Attempt::Call(_)) {
            proposal.calls += 1;
        }
        match learner.grants_for_event(&event) {
            Ok(grants) => {
                if !grants.is_empty() && grants_by_call.len() < MAX_REMEMBERED {
                    let of_call = grants_by_call.entry(event.fingerprint).or_default();
                    of_call.extend(grants);
                }
            }
            Err(reason) => proposal.count_not_learnt(&reason),
        }
    }

    // A person's answer comes after its call, so refusals are known only at the end.
    for fingerprint in &history.refused_calls {
        if grants_by_call.remove(fingerprint).is_some() {
            proposal.count_not_learnt(&NotLearnt::RefusedByPerson);
        }
    }

    let grants = grants_by_call.into_values().flatten().collect();
    proposal.grants = learner.vetter.minimize(grants);
    Ok(proposal)
}

/// Each `missing_` method returns `None` if the policy allows the thing already.
struct Learner<'a> {
    planner: &'a Planner,
    vetter: PathVetter<'a>,
}

impl Learner<'_> {
    fn grants_for_event(&self, event: &LoggedEvent) -> Result<Vec<ProposedGrant>, NotLearnt> {
        let scope = self.editable_scope(event)?;
        let missing = match &event.attempt {
            Attempt::Call(call) => {
                let judge = |subject: Subject<'_>, plan: &Plan, inputs: RuleInputs<'_>| {
                    self.grants_for_call(subject, plan, inputs)
                };
                return self
                    .planner
                    .examine(&call.tool, call.rule_inputs(), judge)?;
            }
            Attempt::Connection(connection) => missing_host(scope, connection)?,
            Attempt::File(file) => {
                // Programs try many files that they can do without, and many that do not exist.
                if !file.program_failed || (!file.access.writes() && !file.path.exists()) {
                    return Ok(Vec::new());
                }
                self.missing_path(scope, &file.path, file.access, PathChooser::Program)?
            }
        };
        Ok(grants_to(event.server.as_deref(), missing))
    }

    /// The scope of the event. This fails if the config has no entry that could take its grants.
    fn editable_scope(&self, event: &LoggedEvent) -> Result<PolicyScope<'_>, NotLearnt> {
        let Some(server) = &event.server else {
            return Ok(PolicyScope::builtin(self.planner));
        };

        let Some(scope) = PolicyScope::find(self.planner, Some(server)) else {
            let server = server.clone();
            return Err(match event.config_file.clone() {
                Some(config) => NotLearnt::ServerOfOtherConfig { server, config },
                None => NotLearnt::UnknownServer(server),
            });
        };
        if scope.is_from_command_line() {
            return Err(NotLearnt::CommandLineServer(server.clone()));
        }
        Ok(scope)
    }

    fn grants_for_call(
        &self,
        subject: Subject<'_>,
        plan: &Plan,
        inputs: RuleInputs<'_>,
    ) -> Result<Vec<ProposedGrant>, NotLearnt> {
        if let Some(obstacle) = plan.obstacles.first() {
            return Err(obstacle.clone().into());
        }
        let server = subject.server_and_upstream_name().map(|(server, _)| server);
        let scope =
            PolicyScope::find(self.planner, server).unwrap_or(PolicyScope::builtin(self.planner));

        let mut missing = Vec::new();
        missing.extend(self.missing_approval(subject, inputs)?);
        for command in &plan.commands {
            missing.extend(self.missing_command(command)?);
        }
        for (path, access) in &plan.paths {
            if plan.check_own(path, *access).is_err() {
                missing.extend(self.missing_path(scope, path, *access, PathChooser::Call)?);
            }
        }

        let mut destinations = plan.hosts.clone();
        for located in &plan.commands {
            destinations.extend(network_destinations(&located.command).unwrap_or_default());
        }
        let is_from_shell = plan.programs.is_some();
        for to in destinations {
            missing.extend(missing_host(scope, &HostUse { to, is_from_shell })?);
        }
        Ok(grants_to(server, missing))
    }

    /// Decides the call with an empty plan, so that only the rules and `auto_approve` have a say.
    fn missing_approval(
        &self,
        subject: Subject<'_>,
        inputs: RuleInputs<'_>,
    ) -> Result<Option<Permission>, NotLearnt> {
        let decision = self
            .planner
            .decide(subject, &Plan::default(), inputs)
            .decision();
        if decision.effect == Effect::Deny {
            return Err(decision.into());
        }

        if decision.effect == Effect::Ask
            && decision.is_by_check(Check::AutoApprove)
            && let Some((_server, tool)) = subject.server_and_upstream_name()
        {
            return Ok(Some(vetting::auto_approve_permission(tool)?));
        }
        Ok(None)
    }

    fn missing_command(&self, located: &LocatedCommand) -> Result<Option<Permission>, NotLearnt> {
        let Err(denial) = self.planner.policy.commands.check(located) else {
            return Ok(None);
        };
        if !denial.is_by_check(Check::AllowedShellCommands) {
            return Err(denial.into());
        }

        let command = &located.command;
        let Some(name) = &located.name_on_path else {
            let Some(path) = &located.path else {
                return Err(NotLearnt::ProgramNotFound(command.program.to_string()));
            };
            return Ok(Some(self.vetter.program_permission(path)?));
        };

        if command.kind == CommandKind::HarmlessBuiltin {
            return Ok(Some(Permission::ShellBuiltin(name.clone())));
        }
        if command.kind == CommandKind::Program && located.path.is_none() {
            return Err(NotLearnt::ProgramNotInstalled(name.clone()));
        }
        // A program with subcommands is allowed only the one that was used.
        Ok(Some(vetting::command_permission(
            name,
            subcommand(located),
        )?))
    }

    fn missing_path(
        &self,
        scope: PolicyScope<'_>,
        path: &Path,
        access: Access,
        chooser: PathChooser,
    ) -> Result<Option<Permission>, NotLearnt> {
        if scope.paths().check(path, access).is_ok() {
            return Ok(None);
        }
        Ok(Some(self.vetter.path_permission(path, access, chooser)?))
    }
}

fn missing_host(
    scope: PolicyScope<'_>,
    connection: &HostUse,
) -> Result<Option<Permission>, NotLearnt> {
    if scope.allows_connection(connection) {
        return Ok(None);
    }
    if scope.is_shell_to_registry(connection) {
        return Ok(Some(Permission::Registries));
    }
    Ok(Some(vetting::host_permission(&connection.to)?))
}

/// The first argument, if it is literal and the program is known to have subcommands.
fn subcommand(located: &LocatedCommand) -> Option<&str> {
    let command = &located.command;
    if !command.profiles.first()?.subcommands {
        return None;
    }
    command.arguments.first()?.as_literal()
}

fn grants_to(
    server: Option<&str>,
    permissions: impl IntoIterator<Item = Permission>,
) -> Vec<ProposedGrant> {
    permissions
        .into_iter()
        .map(|permission| ProposedGrant {
            server: server.map(String::from),
            permission,
        })
        .collect()
}
