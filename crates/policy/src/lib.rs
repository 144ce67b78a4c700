//! The policy engine. It does no I/O: a decision follows from the policy and the call's [`Plan`] alone,
//! whatever the order of the rules, so `policy explain`, tests and fuzzers all use the real thing.

pub mod commands;
pub mod flow;
mod guards;
pub mod hosts;
pub mod paths;
pub mod pattern;
pub mod profiles;
pub mod redact;
pub mod rules;
pub mod shell;
mod verdict;

use std::collections::BTreeMap;
use std::path::PathBuf;

use commands::{CommandRules, Located};
use hosts::{Destination, HostRules};
use paths::{Access, Grant, Origin, PathRules, Refusal};
use pattern::wildcard;
use profiles::ReadingCall;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision, Effect, Principal};
use rules::{Facts, Rule, Rules};
use serde::Serialize;
pub use verdict::{Permit, Query, Verdict};

pub const SECURITY: &str = "[security]";

/// An immutable snapshot of what is allowed.
#[derive(Debug, Default, Serialize)]
pub struct Policy {
    pub paths: PathRules,
    pub commands: CommandRules,
    pub hosts: HostRules,
    pub rules: Rules,
    /// Whether a call that only misses an allowlist asks instead of being denied.
    pub unlisted_asks: bool,
    /// Whether no call is allowed until a person has approved it.
    pub requires_approval: bool,
    /// The folder that we were started in, if nobody chose it and it is too wide to grant.
    pub unchosen_workdir: Option<PathBuf>,
}

/// What one upstream server may do.
#[derive(Debug, Serialize)]
pub struct ServerPolicy {
    pub name: String,
    pub paths: PathRules,
    pub hosts: HostRules,
    /// Patterns for the server's own tool names.
    pub auto_approve: Vec<String>,
    /// The tools that its profile approves only for some arguments, by their own names.
    #[serde(skip)]
    pub reading_calls: BTreeMap<String, ReadingCall>,
    pub allow_sampling: bool,
}

/// How a fix names the entry of a server.
pub fn section_of(server: &str) -> String {
    format!("the `{server}` server's")
}

pub const READ_RESOURCES: &str = "resources/read";
pub const GET_PROMPTS: &str = "prompts/get";
pub const ROOTS: &str = "roots/list";
pub const ELICITATION: &str = "elicitation/create";
pub const SAMPLING: &str = "sampling/createMessage";

/// What passes between a client and a server. All but a tool go by the name of an MCP method.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Tool,
    /// Resources and prompts, which need approval as tools do.
    Content,
    /// What follows from an allowed call: its task, or its server's question to the user. Only a rule stops it.
    Sequel,
    /// The server wants the use of the client's model.
    Sampling,
}

impl Traffic {
    /// A rule on the arguments of all a server's tools must not stop what follows from a call that it let through.
    fn is_under(self, rule: &Rule) -> bool {
        let is_meant =
            !rule.is_about_tools() && (!rule.is_about_calls() || rule.tool.contains('/'));
        match self {
            Self::Tool => true,
            Self::Content => !rule.is_about_tools(),
            Self::Sequel => is_meant && rule.effect == Effect::Deny,
            Self::Sampling => is_meant,
        }
    }

    /// What a name stands for after a server's prefix.
    pub fn of(name: &str) -> Self {
        match name {
            READ_RESOURCES | GET_PROMPTS => Self::Content,
            SAMPLING => Self::Sampling,
            ROOTS | ELICITATION => Self::Sequel,
            _ if ravenclaws_protocol::Method::named(name)
                .is_some_and(|method| method.is_about_task()) =>
            {
                Self::Sequel
            }
            _ => Self::Tool,
        }
    }
}

/// Whose tool is called.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Builtin(&'a str),
    Upstream {
        traffic: Traffic,
        exposed: &'a str,
        unrenamed: &'a str,
        own: &'a str,
        server: &'a ServerPolicy,
    },
}

impl<'a> Subject<'a> {
    /// What a config may call it: its exposed name, and that before any renaming.
    pub fn names(self) -> [&'a str; 2] {
        match self {
            Self::Builtin(name) => [name; 2],
            Self::Upstream {
                exposed, unrenamed, ..
            } => [exposed, unrenamed],
        }
    }

    /// Its server's name, and its own.
    pub fn behind(self) -> Option<(&'a str, &'a str)> {
        if let Self::Upstream { server, own, .. } = self {
            Some((&server.name, own))
        } else {
            None
        }
    }
}

impl ServerPolicy {
    fn approves(&self, traffic: Traffic, own: &str) -> bool {
        // A tool cannot gain the approval of a method by taking its name.
        let is_meant = |pattern: &&String| {
            traffic != Traffic::Tool || Traffic::of(pattern) != Traffic::Content
        };
        self.auto_approve
            .iter()
            .filter(is_meant)
            .any(|pattern| wildcard(pattern, own))
    }
}

/// What a call needs, with its paths and programs resolved.
#[derive(Debug, Default)]
pub struct Plan {
    pub paths: Vec<(PathBuf, Access)>,
    pub commands: Vec<Located>,
    pub hosts: Vec<Destination>,
    /// Why the needs could not all be found, and what else stands in the call's way.
    pub obstacles: Vec<Decision>,
    pub programs: Option<Vec<String>>,
    /// The caller's own `TMPDIR`, which a built-in tool may use whatever is granted.
    pub scratch: Option<PathBuf>,
    /// A file tool's change can be shown to a person, so it asks where a command would be denied.
    pub is_file_tool: bool,
}

impl Policy {
    /// Deny beats ask, and ask beats allow. Among equals the first one speaks.
    pub fn decide(
        &self,
        subject: Subject<'_>,
        who: &Principal,
        plan: &Plan,
        facts: &Facts<'_>,
    ) -> Verdict {
        let widened = std::cell::OnceCell::new();
        let paths = plan.paths.iter().filter_map(|(path, access)| {
            if plan
                .scratch
                .as_ref()
                .is_some_and(|scratch| path.starts_with(scratch))
            {
                return None;
            }
            let miss = self.check_path(subject, path, *access).err()?;
            if plan.is_file_tool && access.writes() && self.paths.asks_to_write(path) {
                return Some(Decision {
                    effect: Effect::Ask,
                    ..miss
                });
            }
            // A server's jail is made once, so no answer could widen it.
            let can_widen = matches!(subject, Subject::Builtin(_))
                && widened
                    .get_or_init(|| self.widened(plan))
                    .check(path, *access)
                    .is_ok();
            Some(if can_widen { self.soften(miss) } else { miss })
        });
        let commands = plan
            .commands
            .iter()
            .filter_map(|command| self.commands.check(command).err());
        let hosts = plan
            .hosts
            .iter()
            .filter_map(|host| self.hosts.check(host).err());
        let (commands, hosts) = (
            commands.map(|miss| self.soften(miss)),
            hosts.map(|miss| self.soften(miss)),
        );
        let decision = self.by_rules(subject, who, Some(facts));
        let asks_each_time = decision.is_by_rule() && decision.effect == Effect::Ask;
        let (by_rule, of_tool) = if asks_each_time {
            (Some(decision), None)
        } else {
            (None, Some(decision))
        };
        let of_call = by_rule
            .into_iter()
            .chain(plan.obstacles.iter().cloned())
            .chain(commands)
            .chain(paths)
            .chain(hosts);
        Verdict::of(
            of_tool.map(|decision| self.if_required(subject, decision)),
            of_call,
            plan.programs.clone(),
        )
    }

    fn if_required(&self, subject: Subject<'_>, decision: Decision) -> Decision {
        let follows = matches!(
            subject,
            Subject::Upstream {
                traffic: Traffic::Sequel,
                ..
            }
        );
        match self.requires_approval && decision.effect == Effect::Allow && !follows {
            true => Decision::ask(
                Check::RequireApproval,
                "every call needs approval",
                "start without --require-approval",
            ),
            false => decision,
        }
    }

    /// The path rules of a built-in call, should a person approve what it lacks. No such grant lifts a guard.
    pub fn widened(&self, plan: &Plan) -> PathRules {
        let is_unlisted = |(path, access): &&(PathBuf, Access)| {
            self.unlisted_asks
                && matches!(
                    self.paths.check(path, *access),
                    Err(Refusal::Outside | Refusal::ReadOnly)
                )
        };
        let mut rules = self.paths.clone();
        let unlisted = plan.paths.iter().filter(is_unlisted);
        rules.grants.extend(unlisted.map(|(path, access)| Grant {
            path: path.clone(),
            write: access.writes(),
            origin: Origin::Approved,
        }));
        if plan.is_file_tool
            && let Some(scratch) = &plan.scratch
        {
            rules.grants.push(Grant {
                path: scratch.clone(),
                write: true,
                origin: Origin::Private,
            });
        }
        rules
    }

    /// Starting a server or a hook that is configured under `rule` is the user's own word. Its jail is what limits it.
    pub fn decide_launch(
        &self,
        rule: Check,
        obstacle: Option<Decision>,
    ) -> Result<Permit, Decision> {
        obstacle.map_or(Ok(Permit(Decision::allow(rule, "it is configured"))), Err)
    }

    /// What holds for a tool and a principal, but for the rules that read the call.
    pub fn standing(&self, subject: Subject<'_>, who: &Principal) -> Decision {
        self.by_rules(subject, who, None)
    }

    fn by_rules(
        &self,
        subject: Subject<'_>,
        who: &Principal,
        facts: Option<&Facts<'_>>,
    ) -> Decision {
        let [name, unrenamed] = subject.names();
        let traffic = if let Subject::Upstream { traffic, .. } = subject {
            traffic
        } else {
            Traffic::Tool
        };
        if let Subject::Upstream {
            traffic: Traffic::Sampling,
            server:
                ServerPolicy {
                    name,
                    allow_sampling: false,
                    ..
                },
            ..
        } = subject
        {
            return Decision::deny(
                Check::AllowSampling,
                format!("the `{name}` server may not use the client's model"),
                format!(
                    "set allow_sampling = true in {} entry, or start with --allow-sampling",
                    section_of(name)
                ),
            );
        }
        if let Some((rule, doubt)) = self.rules.strictest([name, unrenamed], facts, |rule| {
            traffic.is_under(rule) && rule.is_for(who)
        }) {
            return rule.decision(name, doubt);
        }
        if let Subject::Upstream {
            traffic: Traffic::Tool,
            own,
            server,
            ..
        } = subject
            && !server.approves(traffic, own)
            && let Some(reading) = server.reading_calls.get(own)
        {
            if facts.is_none_or(|facts| reading.when.surely_holds(facts)) {
                return Decision::allow(Check::AutoApprove, "the tool is approved for reading");
            }
            let section = section_of(&server.name);
            let fix = format!(
                "call it so, or approve all its calls: add {} to {section} auto_approve",
                quoted(own)
            );
            return Decision::ask(
                Check::ReadingCalls,
                format!("`{name}` is approved only {}", reading.only),
                fix,
            );
        }
        match subject {
            Subject::Builtin(_) => {
                Decision::allow(Check::Allowlists, "all that the call needs is allowed")
            }
            Subject::Upstream {
                traffic: Traffic::Sequel,
                ..
            } => Decision::allow(Check::Protocol, "no rule denies it"),
            Subject::Upstream {
                traffic: Traffic::Sampling,
                ..
            } => Decision::allow(Check::AllowSampling, "it is granted"),
            Subject::Upstream { own, server, .. } if server.approves(traffic, own) => {
                Decision::allow(Check::AutoApprove, "the tool is approved")
            }
            Subject::Upstream { own, server, .. } => Decision::ask(
                Check::AutoApprove,
                format!("`{name}` is not approved"),
                facts
                    .and_then(|_| self.rules.advice([name, unrenamed], who))
                    .unwrap_or_else(|| {
                        format!(
                            "add {} to {} auto_approve",
                            quoted(own),
                            section_of(&server.name)
                        )
                    }),
            ),
        }
    }

    pub fn check_path(
        &self,
        subject: Subject<'_>,
        path: &std::path::Path,
        access: Access,
    ) -> Result<(), Decision> {
        let refusal = match subject {
            Subject::Upstream { server, .. } => {
                return server
                    .paths
                    .check(path, access)
                    .map(drop)
                    .map_err(|refusal| refusal.decision(path, access, &section_of(&server.name)));
            }
            Subject::Builtin(_) => self.paths.check(path, access).err(),
        };
        match (refusal, &self.unchosen_workdir) {
            (None, _) => Ok(()),
            (Some(Refusal::Outside), Some(folder)) => Err(Decision::deny(
                Check::Workdir,
                format!(
                    "{} is not allowed: no workdir was chosen, and {} is too wide to be one",
                    path.display(),
                    folder.display()
                ),
                "start ravenclaws with --workdir DIR, naming the project's folder",
            )),
            (Some(refusal), _) => Err(refusal.decision(path, access, SECURITY)),
        }
    }

    fn soften(&self, miss: Decision) -> Decision {
        let asks = self.unlisted_asks && miss.check().is_some_and(Check::is_allowlist);
        Decision {
            effect: if asks { Effect::Ask } else { miss.effect },
            ..miss
        }
    }
}
