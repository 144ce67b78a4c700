//! Which `tool_hooks` run on a call, and when: on its arguments before it is decided, and around its running.

use std::borrow::Cow;
use std::time::Duration;

use ravenclaws_audit::{Intent, Ticket};
use ravenclaws_config::Server;
use ravenclaws_config::hooks::{Action, Event, Hook};
use ravenclaws_policy::Plan;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, Check, Decision, Method, Raw, Reply, sha256_hex, wire};
use serde_json::json;

use super::rounds::is_interim;
use super::{Gate, denial};
use crate::catalog::{Entry, Target};
use crate::hooks::{Envelope, RedactHook};
use crate::plan::Tenant;
use crate::tools::Builtin;
use crate::{hooks, plan};

/// Starts the keys of the built-in tools' cached answers, and of those among them that are no command's.
const BUILTIN: &str = "builtin ";
const READ: &str = "builtin read ";

impl Gate {
    /// Each with its place in the config. Only redaction applies to what is not a tool's call.
    fn hooks_of<'a>(
        &'a self,
        entry: &'a Entry,
        is_tool: bool,
    ) -> impl Iterator<Item = (usize, &'a Hook)> {
        let subject = self.subject(entry);
        let all = self
            .planner
            .config
            .hooks
            .iter()
            .enumerate()
            .filter(move |(_, hook)| hook.covers(subject));
        all.filter(move |(_, hook)| is_tool || self.redactor(hook).is_some())
    }

    fn redactor(&self, hook: &Hook) -> Option<RedactHook> {
        match hook.action {
            Action::RedactPii => Some(RedactHook::Pii),
            Action::RedactSecrets => Some(RedactHook::Secrets(self.screen.clone())),
            _ => None,
        }
    }

    pub(super) fn redact_arguments<'a>(&self, entry: &Entry, call: &'a Call) -> Cow<'a, Call> {
        let hooks = self
            .hooks_of(entry, true)
            .filter(|(_, hook)| hook.event == Event::Start && call.method == Method::CallTool);
        hooks.filter_map(|(_, hook)| self.redactor(hook)).fold(
            Cow::Borrowed(call),
            |call, redactor| {
                Cow::Owned(Call {
                    arguments: redactor.json(&call.arguments),
                    ..call.into_owned()
                })
            },
        )
    }

    pub(super) fn is_counted(&self, entry: &Entry) -> bool {
        self.hooks_of(entry, true)
            .any(|(_, hook)| matches!(hook.action, Action::RateLimit { .. }))
    }

    /// Counts a call, and returns its denial if it is one too many.
    pub(super) fn over_the_rate(&self, entry: &Entry, intent: &Intent<'_>) -> Option<Decision> {
        self.hooks_of(entry, intent.method.is_none())
            .find_map(|(_, hook)| {
                let Action::RateLimit { calls, per_secs } = hook.action else {
                    return None;
                };
                let config = self
                    .planner
                    .config
                    .main
                    .as_ref()
                    .map(|path| path.to_string_lossy());
                let name = format!(
                    "counts/{}",
                    &sha256_hex(json!([intent.caller.principal.key(), config, hook]).to_string())
                        [..32]
                );
                let (reason, fix) = match self.commons.store.count(
                    &name,
                    calls.into(),
                    Duration::from_secs(per_secs.into()),
                ) {
                    Err(error) => (
                        format!("calls cannot be counted: {error}"),
                        "try again once the state is back".into(),
                    ),
                    Ok(left) => (
                        format!("the limit of {calls} calls in {per_secs} s is reached"),
                        format!(
                            "try again in {} s, or raise the hook's `calls`",
                            left?.as_secs() + 1
                        ),
                    ),
                };
                Some(Decision::deny(Check::RateLimit, reason, fix))
            })
    }

    /// The key of a call's answer and how long that is kept, if it is.
    fn cache_for(&self, entry: &Entry, call: &Call, plan: &Plan) -> Option<(String, Duration)> {
        let (is_named, life) = self
            .hooks_of(entry, call.method == Method::CallTool)
            .find_map(|(_, hook)| match hook.action {
                Action::Cache { ttl_secs } => Some((
                    !hook.targets.is_empty(),
                    Duration::from_secs(ttl_secs.into()),
                )),
                _ => None,
            })?;
        // A repeat of what changes something is skipped only if the user has named that tool.
        let claims = || {
            Object::or_empty(Some(&Raw::new(entry.definition.clone())))
                .object_or_empty("annotations")
        };
        let writes = |claims: Object| {
            claims
                .text("readOnlyHint")
                .map_or(claims.is_true("destructiveHint"), |it| it == "false")
        };
        if !is_named
            && (matches!(entry.target, Target::Builtin(Builtin::Shell)) || writes(claims()))
        {
            return None;
        }
        // What a command has connected to is known only to the run that started it.
        let (start, run) = match entry.target {
            Target::Builtin(Builtin::WriteFile | Builtin::EditFile | Builtin::Job) => return None,
            Target::Builtin(Builtin::Shell)
                if Object::new(&call.arguments)?.is_true("background") =>
            {
                return None;
            }
            Target::Builtin(Builtin::Shell) => (BUILTIN, Some(call.run())),
            // A run must itself have read a file, for a later write to know which version it saw.
            Target::Builtin(Builtin::ReadFile) => (READ, Some(call.run())),
            Target::Builtin(_) => (READ, None),
            Target::Upstream(_) => ("", None),
            Target::Code(_) | Target::Skill(_) | Target::Ready(_) => return None,
        };
        let (who, arguments) = (
            json!([call.caller.principal, run, call.is_modern()]),
            wire::canonical(call.arguments.as_str()),
        );
        let key = json!([
            who,
            self.log.policy_hash(),
            entry.name,
            entry.pin,
            plan::describe(plan),
            arguments
        ]);
        call.params
            .is_none()
            .then(|| (start.to_owned() + &sha256_hex(key.to_string()), life))
    }

    pub(super) async fn with_hooks(
        &self,
        ticket: &Ticket,
        entry: &Entry,
        call: &Call,
        plan: &Plan,
        run: impl Future<Output = Reply>,
    ) -> Reply {
        let hooks: Vec<_> = self
            .hooks_of(entry, call.method == Method::CallTool)
            .collect();
        let passage = async {
            for (index, hook) in hooks.iter().filter(|(_, hook)| hook.event == Event::Start) {
                self.run_hook(
                    ticket,
                    (*index, hook),
                    Envelope {
                        event: json!(hook.event).to_string(),
                        tool: &entry.name,
                        call,
                        reply: None,
                    },
                )
                .await?;
            }
            let cache = self.cache_for(entry, call, plan);
            if let Some((from, reply)) = cache
                .as_ref()
                .and_then(|(key, _)| self.commons.answers.get(key))
            {
                ticket.note("hook", &json!({"hook": "cache", "from": from}));
                return Ok(reply);
            }
            let redactors = hooks
                .iter()
                .filter(|(_, hook)| hook.event == Event::Result)
                .filter_map(|(_, hook)| self.redactor(hook));
            if let (Some(peer), redactors @ [_, ..]) =
                (&call.peer, &redactors.collect::<Vec<_>>()[..])
            {
                let redactors = redactors.to_vec();
                let _ = peer.filter.set(Box::new(move |params| {
                    redactors.iter().fold(params.clone(), |it, by| by.json(&it))
                }));
            }
            let reply = run.await;
            if matches!(
                entry.target,
                Target::Builtin(Builtin::WriteFile | Builtin::EditFile | Builtin::Shell)
            ) {
                self.commons
                    .answers
                    .forget(if cache.is_some() { READ } else { BUILTIN });
            }
            if hooks.is_empty() {
                return Ok(reply);
            }
            // Its questions are for the user, and its state must come back whole. Nothing else in it passes unhooked.
            if let Some(interim) = call
                .is_modern()
                .then(|| Object::new(reply.body()))
                .flatten()
                .filter(is_interim)
            {
                return Ok(reply.with_body(
                    interim
                        .without(&["content", "structuredContent", "contents", "messages"])
                        .into(),
                ));
            }
            let reply = self.on_reply(ticket, entry, call, &hooks, reply).await?;
            if let Some((key, life)) = cache.filter(|_| reply.succeeded()) {
                self.commons.answers.keep(key, ticket.seq(), &reply, life);
            }
            Ok(reply)
        };
        passage
            .await
            .unwrap_or_else(|refusal| denial(call.method, &refusal))
    }

    async fn on_reply(
        &self,
        ticket: &Ticket,
        entry: &Entry,
        call: &Call,
        hooks: &[(usize, &Hook)],
        mut reply: Reply,
    ) -> Result<Reply, Decision> {
        let event = if reply.succeeded() {
            Event::Result
        } else {
            Event::Error
        };
        // An error can hold all that a result can, so the built-in hooks take both.
        let is_due = |hook: &Hook| {
            hook.event == event || (hook.event == Event::Result && hook.program().is_none())
        };
        let mut due: Vec<_> = hooks.iter().filter(|(_, hook)| is_due(hook)).collect();
        // A cut could leave half a secret, which nothing would know.
        due.sort_by_key(|(_, hook)| matches!(hook.action, Action::Truncate { .. }));
        for (index, hook) in due {
            let before = reply.body().clone();
            reply = match (&hook.action, self.redactor(hook)) {
                (_, Some(redactor)) => reply.with_body(redactor.json(&before)),
                (Action::Truncate { max_bytes }, _) => hooks::truncate(reply, *max_bytes as usize),
                _ => {
                    let envelope = Envelope {
                        event: json!(event).to_string(),
                        tool: &entry.name,
                        call,
                        reply: Some(&reply),
                    };
                    self.run_hook(ticket, (*index, hook), envelope)
                        .await?
                        .unwrap_or(reply)
                }
            };
            if reply.body().as_str() != before.as_str() {
                ticket.note("hook", &json!({"hook": hook.name(), "changed": true}));
            }
        }
        Ok(reply)
    }

    /// Does nothing for a built-in hook.
    async fn run_hook(
        &self,
        call: &Ticket,
        (index, hook): (usize, &Hook),
        envelope: Envelope<'_>,
    ) -> Result<Option<Reply>, Decision> {
        let Some(
            program @ Server {
                name, timeout_secs, ..
            },
        ) = hook.program()
        else {
            return Ok(None);
        };
        let outcome = async {
            let launch = self.planner.hook_launch(index, program, call.seq());
            let (ticket, spec) = self
                .admit_launch(Tenant::Hook(index), launch)
                .await
                .map_err(|ended| ended.why)?;
            let timeout = Duration::from_secs(timeout_secs.unwrap_or_default().into());
            let outcome = hooks::run(
                &ticket,
                &spec,
                &envelope,
                timeout,
                &self.planner.config.limits,
            )
            .await;
            ticket.exited(outcome.as_ref().map_or_else(String::as_str, |_| "passed"));
            outcome
        };
        outcome.await.map_err(|why| {
            let result = if envelope.reply.is_some() {
                "the tool ran, but its reply is withheld"
            } else {
                "the tool did not run"
            };
            let reason = format!(
                "{result}, because the `{name}` hook failed: {}",
                self.screen.text(&why)
            );
            Decision::deny(
                Check::ToolHooks,
                reason,
                "do as the hook says, or have the user mend it",
            )
        })
    }
}
