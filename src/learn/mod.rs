//! The log put to a policy again: what that policy lacks, and which decisions it would change. Nothing runs.

mod grants;
mod past;
mod replay;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::Path;

use grants::Prudence;
pub use grants::{Need, Want};
use past::{Act, Event, Past};
use ravenclaws_audit::read::LogEntries;
use ravenclaws_config::{ServerId, UserDirs};
use ravenclaws_gateway::plan;
use ravenclaws_gateway::plan::{Planner, RuleInputs};
use ravenclaws_policy::commands::LocatedCommand;
use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::paths::Access;
use ravenclaws_policy::shell::CommandKind;
use ravenclaws_policy::{Plan, Subject};
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Check, Decision, Effect};
pub use replay::{Changed, replay};

/// Of the calls that lack something, and of the reasons that are not learnt from. Further ones wait for another round.
pub const MAX_KEPT: usize = 20_000;

pub struct Lesson {
    pub calls: u64,
    pub wants: BTreeSet<Want>,
    /// Why something stays denied, and how often.
    pub left: BTreeMap<String, u64>,
}

struct Learner<'a> {
    planner: &'a Planner,
    prudence: Prudence<'a>,
}

type Needs = Result<Vec<Need>, String>;

fn reason(decision: Decision) -> String {
    decision.reason.into()
}

impl Learner<'_> {
    /// A program with subcommands is allowed only the one that was used.
    fn command(&self, located: &LocatedCommand) -> Needs {
        let command = &located.command;
        match self.planner.policy.commands.check(located) {
            Ok(()) => return Ok(Vec::new()),
            Err(denial) if !denial.is_by_check(Check::AllowedShellCommands) => {
                return Err(reason(denial));
            }
            Err(_) => {}
        }
        let has_subcommands = command
            .profiles
            .first()
            .is_some_and(|profile| profile.subcommands);
        let word = command
            .arguments
            .first()
            .and_then(|word| word.as_literal())
            .filter(|_| has_subcommands);
        Ok(vec![match (&located.name_on_path, &located.path) {
            (Some(name), _) if command.kind == CommandKind::HarmlessBuiltin => {
                Need::Builtin(name.clone())
            }
            (Some(name), None) if command.kind == CommandKind::Program => {
                return Err(format!("`{name}` is not installed"));
            }
            (Some(name), _) => Need::Command(grants::command_entry(name, word)?),
            (None, Some(path)) => Need::Program(self.prudence.program(path)?),
            (None, None) => return Err(format!("`{}` cannot be found", command.program)),
        }])
    }

    fn path(&self, server: Option<ServerId>, path: &Path, access: Access, is_named: bool) -> Needs {
        match past::paths_of(self.planner, server).check(path, access) {
            Ok(_) => Ok(Vec::new()),
            Err(_) => self
                .prudence
                .path(path, access, is_named)
                .map(|need| vec![need]),
        }
    }

    /// A registry is allowed as such only for a command's jail.
    fn host(&self, server: Option<ServerId>, host: &Destination, is_shell: bool) -> Needs {
        Ok(match is_shell && self.planner.is_registry(host) {
            _ if past::reaches(self.planner, server, host, is_shell) => Vec::new(),
            true => vec![Need::Registries],
            false => vec![grants::host(host)?],
        })
    }

    fn call(
        &self,
        subject: Subject<'_>,
        plan: &Plan,
        call: RuleInputs<'_>,
    ) -> Result<Vec<Want>, String> {
        plan.obstacles
            .first()
            .map_or(Ok(()), |obstacle| Err(reason(obstacle.clone())))?;
        let (name, own) = subject.server_and_upstream_name().unzip();
        let server = self
            .planner
            .config
            .servers
            .find_id(|server| Some(&*server.name) == name);
        let by_rules = self
            .planner
            .decide(subject, &Plan::default(), call)
            .decision();
        let approval = match (by_rules.effect, own) {
            (Effect::Deny, _) => Err(reason(by_rules)),
            (Effect::Ask, Some(own)) if by_rules.is_by_check(Check::AutoApprove) => {
                grants::approval(own).map(|need| vec![need])
            }
            _ => Ok(Vec::new()),
        };
        let named = plan
            .commands
            .iter()
            .filter_map(|located| plan::network_destinations(&located.command))
            .flatten();
        let hosts = plan
            .hosts
            .iter()
            .cloned()
            .chain(named)
            .map(|host| self.host(server, &host, plan.programs.is_some()));
        let paths = plan
            .paths
            .iter()
            .map(|(path, access)| self.path(server, path, *access, true));
        let all = [approval]
            .into_iter()
            .chain(plan.commands.iter().map(|it| self.command(it)))
            .chain(paths)
            .chain(hosts);
        Ok(Want::all(
            name,
            all.collect::<Result<Vec<_>, _>>()?.concat(),
        ))
    }

    /// Each part is learnt whole, or not at all.
    fn event(&self, event: &Event) -> Vec<Result<Vec<Want>, String>> {
        let name = event.server.as_deref();
        let server = self
            .planner
            .config
            .servers
            .find_id(|server| Some(&*server.name) == name);
        let wants = |needs: Needs| needs.map(|needs| Want::all(name, needs));
        match &event.act {
            _ if name.is_some() && server.is_none() => {
                let config = event
                    .config
                    .as_ref()
                    .map(|path| format!("; try --config {path}"))
                    .unwrap_or_default();
                vec![Err(format!(
                    "the `{}` server is not in this config{config}",
                    name.unwrap_or_default()
                ))]
            }
            _ if server
                .is_some_and(|index| self.planner.config.servers[index].is_from_command_line) =>
            {
                vec![Err(format!(
                    "the `{}` server is on the command line, and has no entry",
                    name.unwrap_or_default()
                ))]
            }
            Act::Call(call) => {
                let examined =
                    self.planner
                        .examine(&call.tool, call.particulars(), |it, plan, call| {
                            self.call(it, plan, call)
                        });
                vec![examined.map_err(reason).flatten()]
            }
            Act::Connection { to, is_shell } => vec![wants(self.host(server, to, *is_shell))],
            // Programs try many files that they can do without.
            Act::File {
                has_failed: false, ..
            } => Vec::new(),
            Act::File { path, access, .. } if !access.writes() && !path.exists() => Vec::new(),
            Act::File { path, access, .. } => vec![wants(self.path(server, path, *access, false))],
        }
    }
}

pub fn learn(planner: &Planner, places: &UserDirs, entries: LogEntries) -> io::Result<Lesson> {
    let learner = Learner {
        planner,
        prudence: Prudence::new(planner, places),
    };
    let (mut past, mut left, mut calls) = (Past::new(entries), BTreeMap::new(), 0);
    let mut leave = |why: &str| {
        let why = truncate(why, 300).to_owned();
        if left.len() < MAX_KEPT || left.contains_key(&why) {
            *left.entry(why).or_default() += 1;
        }
    };
    let mut by_call: HashMap<u64, HashSet<Want>> = HashMap::new();
    while let Some(event) = past.next()? {
        calls += u64::from(matches!(event.act, Act::Call(_)));
        for learnt in learner.event(&event) {
            match learnt {
                Ok(wants) if wants.is_empty() || by_call.len() >= MAX_KEPT => {}
                Ok(wants) => by_call.entry(event.likeness).or_default().extend(wants),
                Err(why) => leave(&why),
            }
        }
    }
    for _ in past
        .refused
        .iter()
        .filter_map(|likeness| by_call.remove(likeness))
    {
        leave("a person said no to the call");
    }
    Ok(Lesson {
        calls,
        wants: learner
            .prudence
            .fewest(by_call.into_values().flatten().collect()),
        left,
    })
}
