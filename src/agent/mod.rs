//! Our own agent: a loop between a model and the tools. It is one more caller of the pipeline, with no other way to a tool.

mod anthropic;
mod briefing;
mod endpoint;
mod openai;
mod output;
mod report;
mod task;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use briefing::READ_SKILL;
use endpoint::Endpoint;
use futures_util::StreamExt;
use ravenclaws_config::llm::{Format, Model};
use ravenclaws_gateway::instance::Instance;
use ravenclaws_gateway::tools::Clip;
use ravenclaws_protocol::text::{quoted, say};
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, Method, Reply, wire};
pub use report::Report;
use serde_json::json;
pub use task::run_task;
use turn::{Outcome, Request, ToolCall};

pub const MAX_ITERATIONS: u32 = 50;
/// Of one turn's calls, those that run at once.
const AT_ONCE: usize = 8;
const CLIENT: &str = "ravenclaws agent";

pub struct Agent<'a> {
    pub instance: &'a Arc<Instance>,
    pub model: Model,
    pub report: &'a Report,
    pub most_iterations: u32,
}

impl Agent<'_> {
    /// Returns the model's answer, or why there is none.
    pub async fn run(&self, prompt: &str) -> Result<String, String> {
        let gate = self.instance.gate();
        gate.settled(false).await;
        for report in gate.reports().iter().filter(|report| report.is_starting()) {
            say(format!(
                "the `{}` server is still starting, so the agent begins without it",
                report.name
            ));
        }
        let system = briefing::system(&gate);
        let endpoint = Endpoint::open(&gate, &self.model, self.report).await?;
        let mut messages = vec![json!({"role": "user", "content": prompt})];
        for iteration in 1..=self.most_iterations {
            self.wait_out_pause().await?;
            let tools = briefing::tools(&self.instance.gate());
            let mut turn = endpoint
                .turn(&Request {
                    system: &system,
                    messages: &messages,
                    tools: &tools,
                })
                .await?;
            self.report.output.flushed().await?;
            if turn.calls.is_empty() || turn.is_withdrawn() {
                return turn.complaint().map_or(Ok(turn.text), Err);
            }
            // Their results could reach no model.
            if iteration == self.most_iterations {
                break;
            }
            turn.settle_ids(iteration);
            let (is_cut, calls) = (turn.is_cut(), turn.calls.iter().enumerate());
            let calls: Vec<_> = calls
                .map(|(index, call)| self.call(call, is_cut && index + 1 == turn.calls.len()))
                .collect();
            let outcomes: Vec<Outcome> = futures_util::stream::iter(calls)
                .buffered(AT_ONCE)
                .collect()
                .await;
            messages.extend(match self.model.provider.format {
                Format::Openai => openai::messages(&turn, &outcomes),
                Format::Anthropic => anthropic::messages(&turn, &outcomes),
            });
        }
        Err(format!(
            "the model had not finished after {} turns; raise --max-iterations",
            self.most_iterations
        ))
    }

    /// Each turn during a pause would only buy denials.
    async fn wait_out_pause(&self) -> Result<(), String> {
        let resumed = async {
            while self.instance.gate().is_paused() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        self.instance
            .gate()
            .is_paused()
            .then(|| say("the agent waits for `ravenclaws resume`"));
        let limit = self.instance.gate().planner.config.limits.timeout();
        tokio::time::timeout(limit, resumed).await.map_err(|_| {
            format!(
                "calls were paused for {} s ([limits] timeout_secs)",
                limit.as_secs()
            )
        })
    }

    async fn call(&self, wanted: &ToolCall, is_cut: bool) -> Outcome {
        let gate = self.instance.gate();
        let limits = gate.planner.config.limits;
        let arguments = match wanted.arguments.trim() {
            _ if is_cut => {
                Err("the model's output was cut before their end ([llm] max_tokens); send less at a time".into())
            }
            "" => Ok(Object::empty()),
            text => wire::strict_object(text.as_bytes(), limits.message_depth),
        };
        let given = arguments.clone().unwrap_or_else(|_| Object::empty());
        let mut call = Call::by(CLIENT, wanted.name.clone(), given.raw());
        let entry = gate.catalog().find(&wanted.name).cloned();
        self.report.call(
            wanted,
            entry
                .as_ref()
                .and_then(|entry| gate.component(entry, &call.arguments, None)),
        );
        if wanted.name == READ_SKILL && entry.is_none() {
            let uri = format!(
                "{}{}",
                ravenclaws_gateway::skills::URI_START,
                given.string("name").unwrap_or_default()
            );
            call = Call {
                method: Method::ReadResource,
                arguments: ObjectWriter::new().with("uri", &quoted(&uri)).into(),
                target: uri,
                ..call
            };
        }
        let reply: Reply = match arguments {
            Ok(_) => gate.call(&call).await,
            Err(why) => gate.reject_arguments(&call, &why).await,
        };
        // A file or a page may hold the key, and a result goes to the terminal and to the provider's logs.
        let (text, most) = (
            endpoint::without_key(&wire::text_of(&reply), &self.model),
            (limits.agent_output_kb << 10) as usize,
        );
        let mut clip = Clip::new(most);
        clip.push(text.as_bytes());
        let outcome = Outcome {
            text: clip.text_under(most, "agent_output_kb"),
            failed: !reply.succeeded(),
        };
        self.report.result(wanted, &outcome, &reply);
        outcome
    }
}
