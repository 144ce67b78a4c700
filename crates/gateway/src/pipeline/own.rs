//! Code mode, skills and our prompts in the pipeline, and the agent's way to its model.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use ravenclaws_audit::Ticket;
use ravenclaws_config::components::Stage;
use ravenclaws_config::llm::Model;
use ravenclaws_policy::hosts::{Destination, HostPattern, HostRules};
use ravenclaws_policy::{GET_PROMPTS, READ_RESOURCES, Subject};
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::{Object, era};
use ravenclaws_protocol::{
    Call, Check, ClientChannel, Decision, DecisionSource, Effect, List, Method, Peer, Question,
    Raw, Reply, Within, wire,
};
use serde_json::json;

use super::Gate;
use crate::catalog::{Code, Entry, Target};
use crate::jail::Spec;
use crate::plan::Tenant;
use crate::{catalog, components, egress, plan, skills, snippet};

/// The way from a snippet's call to the snippet's client. The snippet has no rounds, so it is asked as an older one is.
struct Onward(Arc<Peer>);

impl ClientChannel for Onward {
    fn notify(&self, method: &str, params: &Raw) -> bool {
        self.0.notify(method, params)
    }

    fn ask(&self, questions: Vec<Question>) -> BoxFuture<'_, Vec<Reply>> {
        self.0.way.ask(questions)
    }
}

fn onward(peer: &Arc<Peer>) -> Arc<Peer> {
    Arc::new(Peer {
        is_modern: false,
        capabilities: peer.capabilities.clone(),
        wants_progress: false,
        cancellation: OnceLock::new(),
        approval: OnceLock::new(),
        filter: OnceLock::new(),
        way: Box::new(Onward(peer.clone())),
        ..**peer
    })
}

/// A skill's text as the result of `resources/read`.
pub(super) fn as_resource(call: &Call, text: &str) -> Reply {
    let result =
        json!({"contents": [{"uri": call.target, "mimeType": "text/markdown", "text": text}]})
            .into();
    Reply::of(if call.is_modern() {
        era::uncached(&Object::or_empty(Some(&result))).into()
    } else {
        result
    })
}

impl Gate {
    /// In code mode a client calls only what is listed, and a snippet only the rest.
    pub(super) async fn callable(&self, call: &Call) -> Result<Arc<Entry>, Decision> {
        let name = truncate(&call.target, 200);
        if call.within.is_none() && self.planner.config.listing == ravenclaws_config::Listing::Code
        {
            let reason = format!(
                "`{name}` is not listed: in code mode, tools are called from `read` and `run`"
            );
            let listed = self
                .catalog()
                .listed()
                .iter()
                .find(|entry| entry.name == call.target)
                .cloned();
            let refusal = Decision::deny(
                Check::Tools,
                reason,
                "find it with `search`, and call it in a snippet",
            );
            return listed.ok_or(Decision {
                source: DecisionSource::Circumstance(Check::Tools),
                ..refusal
            });
        }
        let entry = self.tool(&call.target).await?;
        match call
            .within
            .as_ref()
            .is_some_and(|within| within.only_inspects)
            && !entry.only_inspects()
        {
            true => Err(Decision::deny(
                Check::Read,
                format!("`{name}` is not an inspecting tool, so `read` cannot call it; use `run`"),
                "use `run`",
            )),
            false => Ok(entry),
        }
    }

    fn offers(&self, method: &str) -> bool {
        let config = &self.planner.config;
        config.has_builtin_tools && catalog::exclusion(config, [method; 2], None).is_none()
    }

    /// Whether our skills, or our prompts, are listed.
    pub fn has_own(&self, list: List) -> bool {
        let method = if list == List::Prompts {
            GET_PROMPTS
        } else {
            READ_RESOURCES
        };
        self.offers(method)
            && self.planner.standing(Subject::Builtin(method)).effect != Effect::Deny
    }

    pub(super) fn own_items(&self, list: List) -> Vec<String> {
        match list {
            List::Resources if self.has_own(list) => self
                .planner
                .skills()
                .iter()
                .map(|it| it.as_resource().to_string())
                .collect(),
            List::Prompts if self.has_own(list) => {
                skills::prompts().map(|it| it.to_string()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The entry for a request about one of our skills or prompts.
    pub(super) fn own_entry(&self, call: &Call, is_prompt: bool) -> Option<Entry> {
        let method = Some(if is_prompt {
            GET_PROMPTS
        } else {
            READ_RESOURCES
        })
        .filter(|method| self.offers(method))?;
        let target = match is_prompt {
            true => Target::Ready(skills::prompt(&call.target)?.into()),
            false => Target::Skill(skills::source(&self.planner.config.workdir, &call.target)?),
        };
        let target = match call.method {
            Method::Complete => Target::Ready(json!({"completion": {"values": []}}).into()),
            Method::Subscribe | Method::Unsubscribe => Target::Ready(json!({}).into()),
            _ => target,
        };
        Some(Entry::new(method.into(), target, skills::DEFINITION.into()))
    }

    /// Boxed, since a snippet's calls come back through the pipeline.
    pub(super) fn run_code<'a>(
        self: &'a Arc<Self>,
        ticket: &'a Ticket,
        tool: Code,
        spec: Option<Box<Spec>>,
        call: &'a Call,
    ) -> BoxFuture<'a, Reply> {
        Box::pin(async move {
            let text = plan::text_for(tool, &call.arguments).unwrap_or_default();
            let Some(spec) = spec else {
                return Reply::text(catalog::search(
                    &self.fresh_catalog(List::Tools, |_| true).await.entries,
                    &text,
                ));
            };
            if let Err(error) = self.planner.prepare(Tenant::Snippet) {
                return Reply::failure(format!("The jail's folders cannot be made: {error}"));
            }
            self.started(|_| true).await;
            let (within, catalog) = (
                Arc::new(Within::new(ticket.seq(), tool == Code::Read)),
                self.catalog(),
            );
            let usable = catalog
                .entries
                .iter()
                .filter(|entry| tool == Code::Run || entry.only_inspects());
            let order = snippet::Order {
                code: text,
                tools: usable.map(|it| it.name.clone()).collect(),
                limits: self.planner.config.limits,
            };
            let inner = |tool: String, arguments: Result<Raw, String>| {
                let made = Call::by(
                    "",
                    tool,
                    arguments.clone().unwrap_or_else(|_| Object::empty().raw()),
                );
                let made = Call {
                    caller: call.caller.clone(),
                    peer: call.peer.as_ref().map(onward),
                    within: Some(within.clone()),
                    trace: call.trace.clone(),
                    ..made
                };
                async move {
                    match arguments {
                        Ok(_) => self.call(&made).await,
                        Err(why) => self.reject_arguments(&made, &why).await,
                    }
                }
            };
            snippet::run(ticket, &spec, &order, &within, inner).await
        })
    }

    /// For a call whose arguments are not one JSON object.
    pub async fn reject_arguments(&self, call: &Call, why: &str) -> Reply {
        let refusal = Decision::deny(
            Check::Arguments,
            format!("the arguments cannot be read: {why}"),
            "give one JSON object",
        );
        self.reject(call, &refusal, wire::INVALID_PARAMS).await
    }

    /// The component that the config gives a server's tool, while it runs or for this `reply`.
    pub fn component(
        &self,
        entry: &Entry,
        arguments: &Raw,
        reply: Option<&Reply>,
    ) -> Option<serde_json::Value> {
        let behind = entry.behind()?;
        let stage = reply.map_or(Stage::Running, |reply| {
            if reply.succeeded() {
                Stage::Completed
            } else {
                Stage::Failed
            }
        });
        let component = self.planner.config.servers[behind.server]
            .components
            .get(&behind.own)?
            .get(&stage)?;
        let is_final = |reply: &Reply| {
            !reply.succeeded()
                || Object::new(reply.body()).is_some_and(|it| it.text("content").is_some())
        };
        components::fill(component, arguments, reply).filter(|_| reply.is_none_or(is_final))
    }

    /// The model's endpoint is granted to the agent alone, and reaching it is logged first.
    pub async fn open_model(&self, model: &Model) -> Result<(Ticket, reqwest::Client), String> {
        let details = json!({"model": model.name, "provider": model.provider.name, "url": model.url.origin().ascii_serialization()});
        let ticket = self
            .admit_start(Check::Llm, None, &details)
            .await
            .map_err(|ended| ended.why)?;
        let to = Destination::of(&model.url).ok_or("its endpoint has no host")?;
        let granted = HostRules {
            endpoints: vec![HostPattern::exactly(to.clone())],
            ..HostRules::default()
        };
        let client = egress::admit(&ticket, &to, &granted.into())
            .await
            .and_then(|route| route.http_client(&model.url));
        client
            .map(|client| (ticket, client))
            .map_err(|error| error.to_string())
    }
}
