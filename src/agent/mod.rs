//! Our own agent: a loop that asks a model for its next turn, and runs the tools that it calls.
//!
//! The agent is one more caller of the pipeline. It has no other way to reach a tool, so the
//! policy, the jail and the audit log apply to its calls as they do to a client's.

mod anthropic;
mod attempt;
mod endpoint;
mod openai;
mod redact;
mod reporter;
mod stdout;
mod system_prompt;
mod task;
mod tools;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use endpoint::ModelEndpoint;
use futures_util::{StreamExt, stream};
use ravenclaws_config::llm::{ApiFormat, Model};
use ravenclaws_gateway::instance::Instance;
use ravenclaws_gateway::pipeline;
use ravenclaws_gateway::servers::Patience;
use ravenclaws_gateway::skills::URI_PREFIX;
use ravenclaws_gateway::tools::ClippedOutput;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, Limits, Method, Reply, wire};
use redact::redact_api_key;
pub use reporter::AgentReporter;
use serde_json::json;
use system_prompt::system_prompt;
pub use task::run_task;
use tokio::time::{sleep, timeout};
use tools::{READ_SKILL, tool_definitions};
use tracing::{info, warn};
use turn::{ModelRequest, ModelTurn, ToolCall, ToolResult};

pub const DEFAULT_MAX_ITERATIONS: u32 = 50;
/// How many of one turn's calls run at the same time.
const MAX_CONCURRENT_CALLS: usize = 8;
/// The name under which the pipeline and the audit log know the agent.
const CLIENT_NAME: &str = "ravenclaws agent";
const PAUSE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A model, and the running instance whose tools it may call.
pub struct Agent<'a> {
    pub instance: &'a Arc<Instance>,
    pub model: Model,
    pub reporter: &'a AgentReporter,
    /// How many turns the model gets to reach an answer.
    pub max_iterations: u32,
}

impl Agent<'_> {
    /// Works on `prompt`. Returns the model's answer, or a message that says why there is none.
    pub async fn run(&self, prompt: &str) -> Result<String, String> {
        let gate = self.instance.gate();
        gate.servers.settle(Patience::ForInstalls).await;
        for server in gate.servers.reports().await {
            if server.is_starting {
                warn!(
                    "the `{}` server is still starting, so the agent begins without it",
                    server.name
                );
            }
        }

        let system = system_prompt(&gate).await;
        let endpoint = ModelEndpoint::open(&gate, &self.model, self.reporter).await?;
        let mut messages = vec![json!({"role": "user", "content": prompt})];

        for iteration in 1..=self.max_iterations {
            self.wait_while_paused().await?;

            let tools = tool_definitions(&self.instance.gate()).await;
            let request = ModelRequest {
                system: &system,
                messages: &messages,
                tools: &tools,
            };
            let mut turn = endpoint.next_turn(&request).await?;
            self.reporter.stdout.flushed().await?;

            if turn.calls.is_empty() || turn.is_withdrawn() {
                return turn.into_answer().map_err(|error| error.to_string());
            }
            // The calls of the last turn are not run, because no model would see their results.
            if iteration == self.max_iterations {
                break;
            }

            turn.ensure_unique_call_ids(iteration);
            let results = self.run_calls(&turn).await;
            messages.extend(match self.model.provider.format {
                ApiFormat::Openai => openai::history_messages(&turn, &results),
                ApiFormat::Anthropic => anthropic::history_messages(&turn, &results),
            });
        }

        Err(format!(
            "the model had not finished after {} turns; raise --max-iterations",
            self.max_iterations
        ))
    }

    /// Waits until calls are resumed. A turn during a pause would cost tokens and get only denials.
    async fn wait_while_paused(&self) -> Result<(), String> {
        if self.instance.shared.pause.is_paused() {
            info!("the agent waits for `ravenclaws resume`");
        }

        let limit = self.instance.gate().planner.config.limits.timeout();
        let resumed = async {
            while self.instance.shared.pause.is_paused() {
                sleep(PAUSE_POLL_INTERVAL).await;
            }
        };
        timeout(limit, resumed).await.map_err(|_| {
            format!(
                "calls were paused for {} s ([limits] timeout_secs)",
                limit.as_secs()
            )
        })
    }

    /// Runs a turn's calls concurrently. The results are in the order of the calls.
    async fn run_calls(&self, turn: &ModelTurn) -> Vec<ToolResult> {
        let mut calls = Vec::new();
        for (index, call) in turn.calls.iter().enumerate() {
            let is_last = index + 1 == turn.calls.len();
            let arguments = if is_last && turn.is_truncated() {
                ArgumentText::Truncated
            } else {
                ArgumentText::Complete(&call.arguments)
            };
            calls.push(self.run_call(call, arguments));
        }
        stream::iter(calls)
            .buffered(MAX_CONCURRENT_CALLS)
            .collect()
            .await
    }

    /// Passes one call through the pipeline, which also records a call with unreadable arguments.
    async fn run_call(&self, requested: &ToolCall, arguments: ArgumentText<'_>) -> ToolResult {
        let gate = self.instance.gate();
        let limits = gate.planner.config.limits;

        let parsed = arguments.parse(&limits);
        let arguments = match &parsed {
            Ok(object) => object.clone(),
            Err(_) => Object::empty(),
        };
        let mut call = Call::from_command(CLIENT_NAME, requested.name.clone(), arguments.raw());

        let entry = gate.servers.catalog().await.find(&requested.name).cloned();
        let component = match &entry {
            Some(entry) => pipeline::component(&gate, entry, &call.arguments, None),
            None => None,
        };
        self.reporter.tool_call(requested, component);

        if requested.name == READ_SKILL && entry.is_none() {
            call = into_skill_read(call, &arguments);
        }
        let reply = match parsed {
            Ok(_) => gate.call(&call).await,
            Err(reason) => gate.reject_arguments(&call, &reason).await,
        };

        let result = self.result_for_model(&reply, &limits);
        self.reporter.tool_result(requested, &result, &reply);
        result
    }

    fn result_for_model(&self, reply: &Reply, limits: &Limits) -> ToolResult {
        // A file or a web page may contain the API key, and a result goes to the terminal and to
        // the provider's logs.
        let text = redact_api_key(&wire::reply_text(reply), &self.model);

        let max_bytes = (limits.agent_output_kb << 10) as usize;
        let mut clip = ClippedOutput::new(max_bytes);
        clip.push(text.as_bytes());
        ToolResult {
            text: clip.into_text_within(max_bytes, "agent_output_kb"),
            is_error: !reply.succeeded(),
        }
    }
}

/// The arguments of a call, as far as the model wrote them.
#[derive(Clone, Copy)]
enum ArgumentText<'a> {
    Complete(&'a str),
    /// The model reached its output limit in this call, so the text is not used even if it parses.
    Truncated,
}

impl ArgumentText<'_> {
    /// The error is a message for the model.
    fn parse(self, limits: &Limits) -> Result<Object, String> {
        let Self::Complete(text) = self else {
            return Err(
                "the model's output was cut before their end ([llm] max_tokens); \
                 send less at a time"
                    .into(),
            );
        };

        let text = text.trim();
        if text.is_empty() {
            return Ok(Object::empty());
        }
        wire::parse_strict_object(text.as_bytes(), limits.message_depth)
    }
}

/// Turns a call of [`READ_SKILL`] into a read of that skill's resource.
fn into_skill_read(call: Call, arguments: &Object) -> Call {
    let name = arguments.string("name").unwrap_or_default();
    let uri = format!("{URI_PREFIX}{name}");
    Call {
        method: Method::ReadResource,
        arguments: ObjectWriter::new().with("uri", &quoted(&uri)).into(),
        target: uri,
        ..call
    }
}
