//! What was asked of the policy, as the log has it: calls, their connections, and the files that their jails refused.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::PathBuf;

use ravenclaws_audit::read::{LogEntries, LogEntry, LogLine};
use ravenclaws_config::ServerId;
use ravenclaws_gateway::plan::{Planner, RuleInputs};
use ravenclaws_gateway::tools::Builtin;
use ravenclaws_jail::Violation;
use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_protocol::{Check, Decision, Effect, Principal, Raw};
use serde_json::json;

use super::MAX_KEPT;

pub struct Call {
    pub tool: String,
    pub principal: Principal,
    pub arguments: Raw,
}

pub enum Act {
    Call(Call),
    Connection {
        to: Destination,
        is_shell: bool,
    },
    File {
        path: PathBuf,
        access: Access,
        has_failed: bool,
    },
}

pub struct Event {
    pub act: Act,
    pub record: LogLine,
    /// The server that did it, or whose tool was called.
    pub server: Option<String>,
    /// The uppermost config of its run.
    pub config: Option<String>,
    /// The same for all that belongs to a call, and to each repeat of it.
    pub likeness: u64,
    /// The hash of the policy that decided its call or launch.
    pub policy: String,
}

/// A call or a launch that later records point to.
#[derive(Clone)]
struct Attribution {
    server: Option<String>,
    likeness: u64,
    policy: String,
    is_shell: bool,
    has_failed: bool,
}

pub struct Past {
    entries: LogEntries,
    ready: VecDeque<Event>,
    causes: BTreeMap<u64, Attribution>,
    /// What the jails of starting servers refused, which matters only if they never list their tools.
    starting: BTreeMap<u64, Vec<Event>>,
    configs: HashMap<String, Option<String>>,
    questions: HashMap<String, u64>,
    /// The calls to which a person said no.
    pub refused: HashSet<u64>,
    /// How many calls the log keeps too little of.
    pub abridged: u64,
}

impl Call {
    pub fn particulars(&self) -> RuleInputs<'_> {
        RuleInputs {
            principal: &self.principal,
            arguments: &self.arguments,
            definition: "",
        }
    }

    /// Of a long write, the log keeps only the path.
    fn of(record: &LogLine) -> Option<Self> {
        let (tool, plan) = (record.text("tool"), record.value("plan"));
        let path = &plan["paths"][0]["path"];
        let arguments = match (record.raw("abridged"), Builtin::named(&tool)) {
            (None, _) => Raw::new(record.raw("arguments")?.to_owned()),
            (_, Some(Builtin::WriteFile)) if path.is_string() => {
                json!({"path": path, "content": ""}).into()
            }
            (_, Some(Builtin::EditFile)) if path.is_string() => {
                json!({"path": path, "old": " ", "new": ""}).into()
            }
            _ if record.raw("server").is_some() => json!({}).into(),
            _ => return None,
        };
        Some(Self {
            tool,
            principal: Principal::new(
                &record.text("principal"),
                record.get("groups").unwrap_or_default(),
            ),
            arguments,
        })
    }
}

impl Event {
    /// What the policy said then, whatever a person made of a question.
    pub fn effect(&self) -> Effect {
        match self.record.get::<Decision>("decision") {
            Some(decision)
                if decision.approval.is_some() || decision.is_by_check(Check::Approvals) =>
            {
                Effect::Ask
            }
            Some(decision) => decision.effect,
            None if self.record.get("allowed") == Some(true) => Effect::Allow,
            None => Effect::Deny,
        }
    }
}

/// Those of a server, or else of the built-in tools.
pub fn paths_of(planner: &Planner, server: Option<ServerId>) -> &PathRules {
    server.map_or(&planner.policy.paths, |index| {
        &planner.servers[index].policy.paths
    })
}

pub fn reaches(
    planner: &Planner,
    server: Option<ServerId>,
    to: &Destination,
    is_shell: bool,
) -> bool {
    server
        .map_or(&planner.policy.hosts, |index| {
            &planner.servers[index].policy.hosts
        })
        .check(to)
        .is_ok()
        || (is_shell && planner.config.allow_registries && planner.is_registry(to))
}

impl Past {
    pub fn new(entries: LogEntries) -> Self {
        let (ready, causes, starting, configs, questions, refused, abridged) = Default::default();
        Self {
            entries,
            ready,
            causes,
            starting,
            configs,
            questions,
            refused,
            abridged,
        }
    }

    pub fn next(&mut self) -> io::Result<Option<Event>> {
        while self.ready.is_empty()
            && let Some(entry) = self.entries.next()?
        {
            self.take(entry);
        }
        Ok(self.ready.pop_front())
    }

    fn event(
        &self,
        act: Act,
        record: &LogLine,
        Attribution {
            server,
            likeness,
            policy,
            ..
        }: &Attribution,
    ) -> Event {
        let config = self.configs.get(&record.text("run")).cloned().flatten();
        Event {
            act,
            record: record.clone(),
            server: server.clone(),
            config,
            likeness: *likeness,
            policy: policy.clone(),
        }
    }

    fn take(&mut self, LogEntry { record, result, .. }: LogEntry) {
        let (about, server) = (record.subject(), record.get::<String>("server"));
        let cause = about.and_then(|seq| self.causes.get(&seq)).cloned();
        let mut hasher = DefaultHasher::new();
        (
            record.raw("tool"),
            record.raw("server"),
            record.raw("arguments"),
        )
            .hash(&mut hasher);
        let policy = record.text("policy");
        let own = Attribution {
            server,
            likeness: hasher.finish(),
            policy,
            is_shell: false,
            has_failed: true,
        };
        match (record.kind.as_str(), cause) {
            ("start" | "reload", _) if self.configs.len() < MAX_KEPT => {
                let files = record.value("policy")["files"]
                    .as_array()
                    .and_then(|files| files.last().cloned());
                self.configs.insert(
                    record.text("run"),
                    files.and_then(|path| path.as_str().map(String::from)),
                );
            }
            ("call", _) => self.call(&record, result, own),
            // An installer and a remote server have grants of their own, which no entry changes.
            ("launch", _)
                if own.server.is_some()
                    && record.raw("url").or(record.raw("installs")).is_none() =>
            {
                self.causes.insert(record.seq, own);
                self.starting.insert(record.seq, Vec::new());
            }
            ("listing", _) => drop(about.and_then(|seq| self.starting.remove(&seq))),
            ("exit", _) => self.ready.extend(
                about
                    .and_then(|seq| self.starting.remove(&seq))
                    .unwrap_or_default(),
            ),
            ("approval", cause) if record.text("answer") == "denied" => {
                self.refused.extend(
                    cause
                        .map(|it| it.likeness)
                        .or(self.questions.get(&record.text("id")).copied()),
                );
            }
            ("connection", Some(cause)) => {
                let to = HostPattern::parse(&record.text("to"))
                    .ok()
                    .and_then(|host| host.single_destination());
                let is_by_list = record
                    .get::<Decision>("decision")
                    .is_none_or(|it| it.is_by_check(Check::AllowedDomains));
                let act = to.filter(|_| is_by_list).map(|to| Act::Connection {
                    to,
                    is_shell: cause.is_shell,
                });
                let event = act.map(|act| self.event(act, &record, &cause));
                self.ready.extend(event);
            }
            ("jail", Some(cause)) => self.stops(&record, &cause),
            _ => {}
        }
        for _ in MAX_KEPT..self.causes.len() {
            self.causes
                .pop_first()
                .iter()
                .for_each(|(seq, _)| drop(self.starting.remove(seq)));
        }
    }

    fn call(&mut self, record: &LogLine, result: Option<LogLine>, own: Attribution) {
        let Some(call) = Call::of(record) else {
            return self.abridged += 1;
        };
        let has_failed = result.is_none_or(|result| result.text("outcome") != "ok");
        let cause = Attribution {
            is_shell: call.tool == Builtin::Shell.name(),
            has_failed,
            ..own
        };
        let question = record
            .get::<Decision>("decision")
            .and_then(|decision| decision.approval);
        self.questions.extend(
            question
                .filter(|_| self.questions.len() < MAX_KEPT)
                .map(|id| (id, cause.likeness)),
        );
        // A search service is granted by being named, so its connection says nothing.
        if call.tool != Builtin::WebSearch.name() {
            self.causes.insert(record.seq, cause.clone());
        }
        self.ready
            .push_back(self.event(Act::Call(call), record, &cause));
    }

    fn stops(&mut self, record: &LogLine, cause: &Attribution) {
        let stops = record
            .get::<Vec<Violation>>("stopped")
            .unwrap_or_default()
            .into_iter();
        let files = stops
            .filter(|stop| !stop.is_unremarkable())
            .filter_map(|stop| match stop {
                Violation::Refused { path, access, .. } => Some((path, access)),
                Violation::Hidden { path, .. } => Some((path, Access::Read)),
                _ => None,
            });
        let acts = files.map(|(path, access)| Act::File {
            path: path.into(),
            access,
            has_failed: cause.has_failed,
        });
        let events: Vec<_> = acts.map(|act| self.event(act, record, cause)).collect();
        match record.get("launch") {
            Some(launch) => self
                .starting
                .get_mut(&launch)
                .into_iter()
                .zip([events])
                .for_each(|(held, new)| *held = new),
            None => self.ready.extend(events),
        }
    }
}
