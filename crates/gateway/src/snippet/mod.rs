//! Code mode's JavaScript. It runs in a process of its own, which can only compute and talk to us. Each tool that it
//! calls comes back here, to pass the pipeline like any other call.

mod engine;

use std::time::{Duration, Instant};

pub use engine::{SNIPPET_WORD, run_engine};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ravenclaws_audit::TicketRef;
use ravenclaws_jail::ProgramExit;
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Limits, NestedCallContext, Raw, Reply, wire};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use crate::jail::{Jail, Spec, Streams, Violations};
use crate::transport::{Line, Lines};

/// Its first line of input.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub code: String,
    pub tools: Vec<String>,
    pub limits: Limits,
}

/// What it printed, within the limit on output.
struct Printed(String, usize);

impl Printed {
    fn add(&mut self, text: &str) {
        let room = self.1.saturating_sub(self.0.len());
        self.0.extend([
            truncate(text, room),
            if room == 0 {
                ""
            } else if text.len() >= room {
                "\n[cut here ([limits] output_kb)]\n"
            } else {
                "\n"
            },
        ]);
    }

    fn with(self, last: &str) -> String {
        let mut alone = Self(String::new(), self.1);
        alone.add(last);
        (self.0 + &alone.0).trim_end_matches('\n').into()
    }
}

fn why_it_ended(ending: &ProgramExit, limits: &Limits) -> String {
    match ending {
        ProgramExit::Signal(libc::SIGXCPU) => {
            format!(
                "it computed for {} s ([limits] snippet_cpu_secs)",
                limits.snippet_cpu_secs
            )
        }
        ProgramExit::Signal(libc::SIGABRT) => format!(
            "it needed more than {} MB ([limits] snippet_mb)",
            limits.snippet_mb
        ),
        other => other.to_string(),
    }
}

/// Ready once its time is up. The wait for a person's approval does not count.
async fn deadline(within: &NestedCallContext, limits: &Limits) {
    let (began, limit) = (Instant::now(), Duration::from_secs(limits.snippet_secs));
    while let Some(left) = (limit + within.time_paused()).checked_sub(began.elapsed()) {
        tokio::time::sleep(left + Duration::from_millis(10)).await;
    }
}

pub async fn run<F>(
    ticket: TicketRef<'_, Spec>,
    order: &Order,
    within: &NestedCallContext,
    call: impl Fn(String, Result<Raw, String>) -> F,
) -> Reply
where
    F: Future<Output = Reply>,
{
    let (limits, mut printed) = (
        &order.limits,
        Printed(String::new(), order.limits.output_bytes()),
    );
    let (
        mut jail,
        Streams {
            mut input, output, ..
        },
    ) = match Jail::start(ticket, &Violations::default()) {
        Ok(started) => started,
        Err(error) => return Reply::failure(format!("The snippet's jail did not start: {error}")),
    };
    // It has only so many calls open, which bounds this.
    let (answers, mut queued) = mpsc::unbounded_channel::<String>();
    let _ = answers.send(json!(order).to_string());
    let feed = async {
        while let Some(line) = queued.recv().await
            && input.write_all((line + "\n").as_bytes()).await.is_ok()
        {}
        std::future::pending::<()>().await
    };
    let serve = async {
        let (mut lines, mut running) = (
            Lines::new(output, limits.message_bytes()),
            FuturesUnordered::new(),
        );
        loop {
            let line = tokio::select! {
                Some(answer) = running.next() => { let _ = answers.send(answer); continue }
                line = lines.next(), if running.len() as u64 <= limits.snippet_calls => line,
            };
            let said = match line {
                Some(Line::Whole(line)) => wire::parse_strict_object(&line, limits.message_depth)?,
                Some(Line::TooLong) => return Err(limits.too_large("a value of it")),
                None => return Err(why_it_ended(&jail.wait().await, limits)),
            };
            let text = said.string("text").unwrap_or_default().into_owned();
            match (
                said.string("kind").as_deref(),
                said.get("id").and_then(|id| id.decode::<u64>().ok()),
            ) {
                (Some("log"), _) => printed.add(&text),
                (Some("done"), _) => return Ok(Ok(text)),
                (Some("threw"), _) => return Ok(Err(text)),
                (Some("call"), Some(id)) if (running.len() as u64) < limits.snippet_calls => {
                    let arguments =
                        wire::parse_strict_object(text.as_bytes(), limits.message_depth)
                            .map(|it| it.raw());
                    let reply = call(said.string("tool").unwrap_or_default().into(), arguments);
                    running.push(async move { answer_line(id, &reply.await) });
                }
                (Some("stopped"), _) => return Err(text),
                _ => return Err("it broke our protocol".into()),
            }
            tokio::task::consume_budget().await;
        }
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        () = feed => Err("its input closed".into()),
        () = deadline(within, limits) => Err(format!("it ran for {} s ([limits] snippet_secs)", limits.snippet_secs)),
    };
    match outcome {
        Ok(Ok(value)) => Reply::text(printed.with(&value)),
        Ok(Err(error)) => Reply::failure(printed.with(&format!("The snippet threw {error}"))),
        Err(why) => Reply::failure(printed.with(&format!(
            "The snippet was stopped: {why}. Calls that it had finished stay done."
        ))),
    }
}

fn answer_line(id: u64, reply: &Reply) -> String {
    let key = if matches!(reply, Reply::Error(_)) {
        "error"
    } else {
        "result"
    };
    format!(
        "{{\"id\":{id},{}:{}}}",
        quoted(key),
        Object::or_empty(Some(reply.body())).raw().as_str()
    )
}
