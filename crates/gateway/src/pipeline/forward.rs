//! An admitted call on its way to a server and back, across the eras where the two ends differ.

use std::sync::Arc;
use std::time::Duration;

use ravenclaws_audit::Ticket;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::era::{self, Era};
use ravenclaws_protocol::wire::{Frame, Object, ObjectWriter};
use ravenclaws_protocol::{Call, Method, Question, Reply, Trace, wire};

use super::{Gate, denial};
use crate::catalog::UpstreamTarget;
use crate::upstream::{Attribution, Connection, Lost, Request, Resource};

/// Rounds of `input_required` that we answer for one call, and the questions in each.
const MAX_ROUNDS: usize = 64;
const MAX_QUESTIONS: usize = 64;
/// Before the next round, when the server asked for nothing but another try.
const ROUND_GAP: Duration = Duration::from_millis(250);

pub(super) struct ForwardedCall<'a> {
    pub gate: &'a Gate,
    pub connection: Arc<Connection>,
    pub behind: &'a UpstreamTarget,
    pub call: &'a Call,
    pub seq: u64,
}

/// A result's `inputRequests`, each with its key as JSON.
pub(super) type Questions = Vec<(String, Question)>;

/// The policy must see every question that a client's parser could find.
pub(super) fn questions_in(result: &Object) -> Result<Questions, Lost> {
    const CHECKED: [&str; 2] = ["inputRequests", "resultType"];
    let unreadable = |why: String| Lost::from(format!("its `inputRequests` cannot be read: {why}"));
    if result.lookalike(&CHECKED).is_some()
        || result.keys().filter(|key| key == CHECKED[0]).count() > 1
    {
        return Err(unreadable(
            "a key is repeated, or differs only in case from one that is checked".into(),
        ));
    }
    let Some(requests) = result.text(CHECKED[0]).filter(|text| *text != "null") else {
        return Ok(Vec::new());
    };
    let requests = wire::strict_object(requests.as_bytes(), u64::MAX).map_err(unreadable)?;
    if requests.keys().count() > MAX_QUESTIONS {
        return Err(unreadable(format!("there are more than {MAX_QUESTIONS}")));
    }
    let questions = requests.entries().map(|(key, request)| {
        let request = Object::or_empty(Some(&request));
        request
            .lookalike(&["method", "params"])
            .map_or(Ok(()), |other| Err(unreadable(Frame::lookalike(&other))))?;
        let method = request
            .string("method")
            .ok_or_else(|| unreadable("one has no `method`".into()))?
            .into();
        Ok((
            key.into(),
            Question {
                method,
                params: request.object_or_empty("params").raw(),
            },
        ))
    });
    questions.collect()
}

impl Gate {
    pub(super) async fn forward(
        &self,
        ticket: &Ticket,
        behind: &UpstreamTarget,
        call: &Call,
    ) -> Reply {
        let call = &*self.with_flow(behind.server, call);
        let pass = |connection| async move {
            let passage = ForwardedCall {
                gate: self,
                connection,
                behind,
                call,
                seq: ticket.seq(),
            };
            match call.method {
                Method::Subscribe | Method::Unsubscribe => Box::pin(passage.subscription()).await,
                // The usual call, where there is nothing to translate. Its client's era has no `inputRequests`,
                // so its reply is scanned again only at a sign of them.
                Method::CallTool if call.params.is_none() && !passage.is_bridged() => match passage
                    .connection
                    .request(passage.request(ObjectWriter::new()))
                    .await?
                {
                    reply @ Reply::Result { .. }
                        if !reply.body().as_str().contains("nputRequests") =>
                    {
                        Ok(reply)
                    }
                    reply => Box::pin(passage.rounds(Some(reply))).await,
                },
                _ => Box::pin(passage.rounds(None)).await,
            }
        };
        let reply = self.servers[behind.server]
            .upstream
            .serve(ticket, call.method, pass)
            .await;
        self.remember_links(behind.server, &reply);
        self.without_flow(behind.server, call, reply)
    }
}

impl ForwardedCall<'_> {
    pub fn server(&self) -> &str {
        &self.gate.planner.config.servers[self.behind.server].name
    }

    pub fn cause(&self) -> Attribution {
        Attribution::of(self.call, self.seq)
    }

    fn is_bridged(&self) -> bool {
        self.connection.era() == Era::Modern || self.call.is_modern() || self.behind.needs_task
    }

    /// A call that cannot go on, though nothing was denied.
    pub fn given_up(&self, why: String) -> Reply {
        if self.call.method == Method::CallTool {
            Reply::failure(why)
        } else {
            Reply::error(wire::INTERNAL_ERROR, why)
        }
    }

    /// The call's request, with the parameters in `beside` as well.
    fn request(&self, beside: ObjectWriter) -> Request<'_> {
        let (
            Call {
                method, arguments, ..
            },
            UpstreamTarget { own, mirrored, .. },
        ) = (self.call, self.behind);
        let during = Some((self.call, self.seq));
        if *method == Method::CallTool {
            let request = Request::about(*method, own, beside);
            let mirrored = mirrored
                .iter()
                .filter_map(|it| Some((it.header.as_str(), it.value(arguments)?)));
            let mirrored = mirrored
                .chain(
                    self.call
                        .trace
                        .as_ref()
                        .map(|trace| (Trace::KEY, trace.header())),
                )
                .collect();
            return Request {
                arguments: Some(arguments.as_str()),
                mirrored,
                during,
                ..request
            };
        }
        let given = Object::or_empty(Some(arguments));
        let others = Object::from(given.without(&[method.target_key()]));
        let params = others.entries().fold(beside, |params, (key, value)| {
            params.with_entry(key, value.as_str())
        });
        if *method != Method::Complete {
            return Request {
                during,
                ..Request::about(*method, own, params)
            };
        }
        let reference = given.object_or_empty("ref");
        let reference = reference.set(
            if reference.text("uri").is_some() {
                "uri"
            } else {
                "name"
            },
            &quoted(own),
        );
        Request {
            during,
            ..Request::new(method.name(), params.with("ref", &reference.finish()))
        }
    }

    /// The client's other parameters, as far as this server can take them.
    fn beside(&self) -> Object {
        let given = Object::or_empty(self.call.params.as_ref());
        if self.connection.era() == Era::Modern {
            let responses = given
                .object("inputResponses")
                .map(|all| self.gate.planner.roots_among(self.behind.server, &all));
            let responses = responses.as_deref().or(given.text("inputResponses"));
            return given
                .without(&["task", "inputResponses"])
                .with_any("inputResponses", responses)
                .into();
        }
        let task = if self.client_has_older_tasks() {
            given.text("task")
        } else {
            self.behind.needs_task.then_some("{}")
        };
        let task = task.filter(|_| {
            self.connection
                .greeting()
                .is_some_and(|greeting| greeting.has_tasks())
        });
        given
            .without(&["task", "inputResponses", "requestState"])
            .with_any("task", task)
            .into()
    }

    /// `first` is the reply to the first round, if that has been played.
    async fn rounds(&self, mut first: Option<Reply>) -> Result<Reply, Lost> {
        let mut beside = self.beside();
        for _ in 0..MAX_ROUNDS {
            let reply = match first.take() {
                Some(reply) => reply,
                None => {
                    self.connection
                        .request(self.request(beside.without(&[])))
                        .await?
                }
            };
            if let Some(interim) = era::visits_required(&reply) {
                let visits = questions_in(&Object::or_empty(Some(interim.body())))?;
                let reply = if self.call.is_modern() && self.call.method.has_rounds() {
                    interim
                } else {
                    reply
                };
                let passed = self
                    .gate
                    .pass_questions(self.behind.server, &visits, &self.cause(), &reply)
                    .await;
                return Ok(
                    passed.map_or_else(|refusal| denial(self.call.method, &refusal), |()| reply)
                );
            }
            let Reply::Result { body, .. } = &reply else {
                return Ok(reply);
            };
            let result = Object::or_empty(Some(body));
            let questions = questions_in(&result)?;
            let is_interim = super::rounds::is_interim(&result);
            if !is_interim && let Some(id) = self.task_to_see_through(&result, &beside) {
                return self.see_through(&id, result).await;
            }
            // Roots that the client lacks are ours to give, and then the server's state has to stay with us.
            let is_ours = |(_, question): &(String, Question)| {
                self.gate.gives_roots_alone(question, &self.cause())
            };
            if !is_interim || (self.call.is_modern() && !questions.iter().any(is_ours)) {
                let passed = self
                    .gate
                    .pass_questions(self.behind.server, &questions, &self.cause(), &reply)
                    .await;
                return Ok(passed.map_or_else(
                    |refusal| denial(self.call.method, &refusal),
                    |()| self.finished(reply, &result, &beside),
                ));
            }
            let responses = match self.responses(questions).await {
                Ok(responses) => responses,
                Err(reply) => return Ok(reply),
            };
            if responses.is_none() {
                tokio::time::sleep(ROUND_GAP).await;
            }
            let next = beside
                .without(&["inputResponses", "requestState"])
                .with_any("inputResponses", responses.as_deref());
            beside = next
                .with_any("requestState", result.text("requestState"))
                .into();
        }
        Err(format!("it asked for input more than {MAX_ROUNDS} times").into())
    }

    /// The `inputResponses` for these questions, if there are any; or the reply that ends the call.
    pub async fn responses(&self, questions: Questions) -> Result<Option<String>, Reply> {
        let (keys, questions): (Vec<_>, Vec<_>) = questions.into_iter().unzip();
        let answers = self
            .gate
            .consult(self.behind.server, questions, Some(&self.cause()), None)
            .await;
        let mut responses = ObjectWriter::new();
        for (key, answer) in keys
            .iter()
            .zip(answers.map_err(|refusal| denial(self.call.method, &refusal))?)
        {
            let Reply::Result { body, .. } = &answer else {
                let error = ravenclaws_protocol::text::truncate(answer.body().as_str(), 500);
                return Err(self.given_up(format!(
                    "The client did not answer the `{}` server: {error}",
                    self.server()
                )));
            };
            responses = responses.with_entry(key, body.as_str());
        }
        Ok((!responses.is_empty()).then(|| responses.finish()))
    }

    /// The server's last word, as the client is to have it.
    fn finished(&self, reply: Reply, result: &Object, beside: &Object) -> Reply {
        if let Some(task) = self.task_of(result, beside) {
            return reply.with_body(task.retag(result.raw()));
        }
        let is_interim = result
            .string("resultType")
            .is_some_and(|kind| kind != "complete");
        let has_hints =
            self.call.is_modern() || result.text("ttlMs").or(result.text("cacheScope")).is_some();
        let is_cacheable = self.call.method == Method::ReadResource && !is_interim && has_hints;
        let result = if is_cacheable {
            era::uncached(result).into()
        } else {
            result.clone()
        };
        let is_for_older = self.connection.era() == Era::Modern && !self.call.is_modern();
        reply.with_body(if is_for_older {
            era::older_result(&result)
        } else {
            result.raw()
        })
    }

    async fn subscription(&self) -> Result<Reply, Lost> {
        let (audience, own) = (&self.gate.commons.audience, &self.behind.own);
        let (client, during) = (
            self.call.peer.as_ref().map_or(0, |peer| peer.client),
            Some((self.call, self.seq)),
        );
        if self.call.method == Method::Unsubscribe {
            audience.unsubscribe(client, &self.call.target);
            return self.connection.unsubscribe(own, during).await;
        }
        // Before the server hears of it, since an update may follow its reply at once.
        if let Err(why) = audience.subscribe(
            client,
            &self.call.target,
            Resource {
                server: self.server().into(),
                uri: own.clone(),
                principal: self.call.caller.principal.clone(),
            },
        ) {
            return Ok(Reply::error(wire::INVALID_REQUEST, why));
        }
        let outcome = self.connection.subscribe(own, during).await;
        if !outcome.as_ref().is_ok_and(Reply::succeeded) {
            audience.unsubscribe(client, &self.call.target);
        }
        outcome
    }
}
