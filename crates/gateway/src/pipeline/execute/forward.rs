//! Sends an admitted call to its server, and plays the rounds that its client cannot.

use std::sync::Arc;
use std::time::Duration;

use ravenclaws_protocol::compat::Bridge;
use ravenclaws_protocol::compat::rounds::{self, KeyedQuestion, RESPONSES, STATE};
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::{self, Object, ObjectWriter};
use ravenclaws_protocol::{Call, Method, Question, Reply, TraceContext};

use super::{CallTicket, tasks};
use crate::catalog::UpstreamTarget;
use crate::pipeline::questions::{ServerQuestions, is_ours_to_answer};
use crate::pipeline::respond::denial_reply;
use crate::pipeline::{Gate, chain};
use crate::tools::unplanned;
use crate::upstream::{
    Attribution, Connection, SubscribedResource, TransportError, UpstreamRequest,
};

/// The most rounds that we play for one call.
const MAX_ROUNDS: usize = 64;
/// The wait before the next round, when the server asked for nothing but another try.
const ROUND_GAP: Duration = Duration::from_millis(250);
const MAX_QUOTED_ERROR_BYTES: usize = 500;

pub(super) async fn forward(gate: &Gate, ticket: &CallTicket<'_>) -> Reply {
    let action = ticket.action();
    let Some(target) = action.entry.upstream() else {
        return unplanned();
    };
    let call = &*chain::for_server(gate, target.server_id, action.call);
    let server = gate.servers.get(target.server_id);

    let exchange = |connection: Arc<Connection>| async move {
        let bridge = Bridge {
            client: call.era(),
            server: connection.era(),
        };
        ForwardedCall {
            gate,
            connection,
            bridge,
            target,
            call,
            seq: ticket.seq(),
        }
        .send()
        .await
    };
    let written = action
        .plan
        .paths
        .iter()
        .filter(|(_, access)| access.writes());
    let written_paths = written.map(|(path, _)| path.to_string_lossy().into_owned());
    let served = server
        .upstream
        .serve(ticket, call.method, written_paths, exchange);
    let reply = served.await;

    if gate.planner.config.servers.len() > 1 {
        gate.shared.links.remember(server.name(), &reply);
    }
    chain::learn_flow_from_server(gate, target.server_id, call, reply)
}

/// One call on one connection to its server.
pub(super) struct ForwardedCall<'a> {
    pub gate: &'a Gate,
    pub connection: Arc<Connection>,
    pub bridge: Bridge,
    pub target: &'a UpstreamTarget,
    pub call: &'a Call,
    /// The `seq` of the call's record.
    pub seq: u64,
}

/// What comes of asking the client a server's questions.
pub(super) enum Consulted {
    /// There were no questions.
    Nothing,
    /// The `inputResponses` for the server, as JSON.
    Answered(String),
    /// A question was denied or not answered, and this reply ends the call.
    Abandoned(Reply),
}

impl ForwardedCall<'_> {
    pub fn server_name(&self) -> &str {
        self.gate.servers.get(self.target.server_id).name()
    }

    pub fn attribution(&self) -> Attribution {
        Attribution::of(self.call, self.seq)
    }

    fn questions(&self) -> ServerQuestions<'_> {
        ServerQuestions::new(self.gate, self.target.server_id)
    }

    /// The reply to a call that cannot go on, though nothing was denied.
    pub fn failure(&self, why: String) -> Reply {
        if self.call.method == Method::CallTool {
            Reply::failure(why)
        } else {
            Reply::error(wire::INTERNAL_ERROR, why)
        }
    }

    async fn send(&self) -> Result<Reply, TransportError> {
        match self.call.method {
            Method::Subscribe => return Box::pin(self.subscribe()).await,
            Method::Unsubscribe => return Box::pin(self.unsubscribe()).await,
            _ => {}
        }
        let is_plain = self.call.method == Method::CallTool
            && self.call.params.is_none()
            && !self.target.needs_task;
        if !(is_plain && self.bridge.is_direct()) {
            return Box::pin(self.play_rounds(None)).await;
        }

        // The usual call has nothing to translate, so its reply is scanned again only at a sign of
        // questions.
        let reply = self
            .connection
            .request(self.request(ObjectWriter::new()))
            .await?;
        if matches!(reply, Reply::Result { .. })
            && !rounds::may_hold_questions(reply.body().as_str())
        {
            return Ok(reply);
        }
        Box::pin(self.play_rounds(Some(reply))).await
    }

    /// The request for the server, under the server's own name for the target.
    fn request(&self, extra_params: ObjectWriter) -> UpstreamRequest<'_> {
        let Call {
            method, arguments, ..
        } = self.call;
        let name = &self.target.name_at_server;
        let during = Some((self.call, self.seq));
        if *method == Method::CallTool {
            return UpstreamRequest {
                arguments: Some(arguments.as_str()),
                mirrored: self.mirrored_headers(),
                during,
                ..UpstreamRequest::about(*method, name, extra_params)
            };
        }

        let given = Object::or_empty(Some(arguments));
        let mut params = extra_params;
        for (key, value) in Object::from(given.without(&[method.target_key()])).entries() {
            params = params.with_entry(key, value.as_str());
        }
        if *method != Method::Complete {
            return UpstreamRequest {
                during,
                ..UpstreamRequest::about(*method, name, params)
            };
        }

        // A completion names its prompt or resource inside `ref`.
        let reference = given.object_or_empty("ref");
        let key = if reference.json("uri").is_some() {
            "uri"
        } else {
            "name"
        };
        let params = params.with("ref", &reference.set(key, &quoted(name)).finish());
        UpstreamRequest {
            during,
            ..UpstreamRequest::new(method.name(), params)
        }
    }

    /// The arguments that the tool wants repeated in HTTP headers, and the call's trace.
    fn mirrored_headers(&self) -> Vec<(&str, String)> {
        let mut headers = Vec::new();
        for mirrored in &self.target.mirrored_arguments {
            if let Some(value) = mirrored.header_value(&self.call.arguments) {
                headers.push((mirrored.header.as_str(), value));
            }
        }
        if let Some(trace) = &self.call.trace {
            headers.push((TraceContext::KEY, trace.header()));
        }
        headers
    }

    /// The client's parameters beside the arguments, as this server is to have them.
    fn extra_params(&self) -> Object {
        let given = Object::or_empty(self.call.params.as_ref());
        // Among the client's answers, a server is told only of the roots that it is granted.
        let narrowed = match given.object(RESPONSES) {
            Some(responses) if self.bridge.server.has_rounds() => Some(
                self.gate
                    .planner
                    .filter_roots_in_responses(self.target.server_id, &responses),
            ),
            _ => None,
        };
        let responses = narrowed.as_deref().or(given.json(RESPONSES));
        self.bridge
            .extra_params(&given, responses, tasks::task_param(self, &given))
    }

    /// Sends the call until the server gives a reply for the client. `first` is the reply to the
    /// first round, if that has been played.
    async fn play_rounds(&self, mut first: Option<Reply>) -> Result<Reply, TransportError> {
        let mut extra_params = self.extra_params();
        for _ in 0..MAX_ROUNDS {
            let reply = match first.take() {
                Some(reply) => reply,
                None => {
                    self.connection
                        .request(self.request(extra_params.without(&[])))
                        .await?
                }
            };
            if let Some(interim) = rounds::page_visits_as_interim(&reply) {
                return self.pass_page_visits(reply, interim).await;
            }
            let Reply::Result { body, .. } = &reply else {
                return Ok(reply);
            };

            let result = Object::or_empty(Some(body));
            let questions = questions_in(&result)?;
            let is_interim = rounds::is_interim(&result);
            if !is_interim && let Some(task) = tasks::to_see_through(self, &extra_params, &result) {
                return tasks::see_through(self, &task, result).await;
            }
            if !is_interim || self.client_plays_round(&questions) {
                return Ok(self
                    .pass_to_client(reply, &result, &questions, &extra_params)
                    .await);
            }

            let mut next = extra_params.without(&[RESPONSES, STATE]);
            match self.consult(questions).await {
                Consulted::Nothing => tokio::time::sleep(ROUND_GAP).await,
                Consulted::Answered(responses) => next = next.with(RESPONSES, &responses),
                Consulted::Abandoned(reply) => return Ok(reply),
            }
            extra_params = next.with_optional(STATE, result.json(STATE)).into();
        }
        Err(format!("it asked for input more than {MAX_ROUNDS} times").into())
    }

    /// If we answer any question of a round, the server's state has to stay with us.
    fn client_plays_round(&self, questions: &[KeyedQuestion]) -> bool {
        let client = self.call.peer.as_deref();
        self.bridge.client.has_rounds()
            && !questions
                .iter()
                .any(|keyed| is_ours_to_answer(&keyed.question, client))
    }

    /// Admits a server's demand that the user visit some pages, in the form that the client takes.
    async fn pass_page_visits(
        &self,
        error: Reply,
        interim: Reply,
    ) -> Result<Reply, TransportError> {
        let visits = questions_in(&Object::or_empty(Some(interim.body())))?;
        let takes_interim = self.bridge.client.has_rounds() && self.call.method.may_require_input();
        let reply = if takes_interim { interim } else { error };
        match self
            .questions()
            .admit_in_reply(&visits, &self.attribution(), &reply)
            .await
        {
            Ok(()) => Ok(reply),
            Err(denial) => Ok(denial_reply(self.call.method, &denial)),
        }
    }

    /// Admits the questions in a result, and returns the result as the client is to have it.
    async fn pass_to_client(
        &self,
        reply: Reply,
        result: &Object,
        questions: &[KeyedQuestion],
        extra_params: &Object,
    ) -> Reply {
        if let Err(denial) = self
            .questions()
            .admit_in_reply(questions, &self.attribution(), &reply)
            .await
        {
            return denial_reply(self.call.method, &denial);
        }
        match tasks::of_client(self, extra_params, result) {
            Some(task) => reply.with_body(task.with_exposed_id(result.raw())),
            None => reply.with_body(self.bridge.final_result(self.call.method, result)),
        }
    }

    /// Asks the client a server's questions while the call waits.
    pub async fn consult(&self, keyed: Vec<KeyedQuestion>) -> Consulted {
        if keyed.is_empty() {
            return Consulted::Nothing;
        }
        let questions: Vec<Question> = keyed.iter().map(|keyed| keyed.question.clone()).collect();
        let answers = match self
            .questions()
            .consult(&questions, Some(&self.attribution()), None)
            .await
        {
            Ok(answers) => answers,
            Err(denial) => return Consulted::Abandoned(denial_reply(self.call.method, &denial)),
        };

        let mut responses = ObjectWriter::new();
        for (KeyedQuestion { key, .. }, answer) in keyed.iter().zip(answers) {
            let Reply::Result { body, .. } = &answer else {
                let error = truncate(answer.body().as_str(), MAX_QUOTED_ERROR_BYTES);
                let why = format!(
                    "The client did not answer the `{}` server: {error}",
                    self.server_name()
                );
                return Consulted::Abandoned(self.failure(why));
            };
            responses = responses.with_entry(key, body.as_str());
        }
        Consulted::Answered(responses.finish())
    }

    fn client_id(&self) -> u64 {
        self.call.peer.as_ref().map_or(0, |peer| peer.client)
    }

    async fn subscribe(&self) -> Result<Reply, TransportError> {
        let clients = &self.gate.shared.clients;
        let resource = SubscribedResource {
            server: self.server_name().into(),
            uri: self.target.name_at_server.clone(),
            principal: self.call.caller.principal.clone(),
        };
        // The client is noted first, because an update may follow the server's reply at once.
        if let Err(why) = clients.subscribe(self.client_id(), &self.call.target, resource) {
            return Ok(Reply::error(wire::INVALID_REQUEST, why));
        }
        let outcome = self
            .connection
            .subscribe(&self.target.name_at_server, Some((self.call, self.seq)))
            .await;
        if !outcome.as_ref().is_ok_and(Reply::succeeded) {
            clients.unsubscribe(self.client_id(), &self.call.target);
        }
        outcome
    }

    async fn unsubscribe(&self) -> Result<Reply, TransportError> {
        self.gate
            .shared
            .clients
            .unsubscribe(self.client_id(), &self.call.target);
        self.connection
            .unsubscribe(&self.target.name_at_server, Some((self.call, self.seq)))
            .await
    }
}

/// A result whose questions cannot be read fails its call.
pub(super) fn questions_in(result: &Object) -> Result<Vec<KeyedQuestion>, TransportError> {
    rounds::questions_in(result).map_err(|error| error.to_string().into())
}
