//! One request of a jailed program, and its reply: decided, approved, recorded, and only then sent.
//!
//! The user's credentials are added on the way out, and kept out of what comes back.

use hyper::body::Body;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Response, StatusCode};
use ravenclaws_audit::record::RequestRecord;
use ravenclaws_net::NetError;
use ravenclaws_policy::requests::{HttpRequest, Purpose, Source};
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Decision, Effect};

use super::body::{OutgoingBody, ScrubbedBody};
use super::contents::RequestContents;
use super::intercept::failed;
use super::login::{Authorization, lacks_credential};
use super::proxy::Connection;
use super::questions::RequestDesk;
use super::{Login, NetworkAccess, QuestionSubject, RequestQuestion, Scrubber};

const MAX_RECORDED_PATH_BYTES: usize = 2048;

pub(super) struct Exchange<'a> {
    connection: &'a Connection<'a>,
    network: &'a NetworkAccess,
    desk: &'a RequestDesk,
    request: HttpRequest,
    headers: HeaderMap,
    record: RequestRecord,
    /// What a person has said yes to, if the request asked.
    approved: Option<QuestionSubject>,
}

impl<'a> Exchange<'a> {
    pub fn new(connection: &'a Connection<'a>, request: HttpRequest, headers: HeaderMap) -> Self {
        let record = RequestRecord {
            to: request.to.to_string(),
            method: Some(request.method().into()),
            path: Some(truncate(request.url.path(), MAX_RECORDED_PATH_BYTES).into()),
            ..RequestRecord::default()
        };
        Self {
            connection,
            network: &connection.egress.network,
            desk: &connection.egress.desk,
            request,
            headers,
            record,
            approved: None,
        }
    }

    /// A denial has been recorded and reported by the time that it is returned.
    pub async fn run(
        mut self,
        mut body: OutgoingBody,
    ) -> Result<Response<reqwest::Body>, NetError> {
        let decision = self.decide(&mut body).await?;
        if decision.effect != Effect::Allow {
            return Err(self.refuse(decision).await);
        }

        let mut scrubber = self.add_secrets().await?;
        let mut login = None;
        if lacks_credential(self.headers.get(header::AUTHORIZATION)) {
            login = Login::choose(&self.network.logins, &self.request);
        }
        // What was approved is to be sent once, so only a download waits for the server to ask.
        let is_download = self.request.purpose(body.for_policy()) == Purpose::Download;
        if let Some(login) = login
            && (!is_download || login.is_at_hand().await)
        {
            self.add_login(login, &mut scrubber).await?;
        }

        let spare_body = body.try_clone();
        let mut reply = self.send(&decision, body, &scrubber).await?;
        if reply.status() == StatusCode::UNAUTHORIZED
            && is_download
            && self.record.login.is_none()
            && let Some(login) = login
            && let Some(body) = spare_body
            && self.add_login(login, &mut scrubber).await?
        {
            reply = self.send(&decision, body, &scrubber).await?;
        }

        if reply.status() == StatusCode::UNAUTHORIZED {
            self.report_unauthorized(login.is_some());
            if let Some(subject) = self.approved.take() {
                self.desk.keep_yes(subject, decision).await;
            }
        }
        self.scrub(reply, scrubber)
    }

    /// Returns a decision that allows or denies.
    async fn decide(&mut self, body: &mut OutgoingBody) -> Result<Decision, NetError> {
        let decision = self.judge(body);
        if decision.effect == Effect::Deny {
            return Ok(decision);
        }
        if let Some(denial) = self.check_reach().await {
            return Ok(denial);
        }
        if decision.effect == Effect::Allow {
            return Ok(decision);
        }

        // The body may show that the request is harmless. If not, the person is shown what it holds.
        let _room = self.connection.egress.held_bodies.acquire().await;
        body.read_start().await.map_err(failed)?;
        let decision = self.judge(body);
        if decision.effect != Effect::Ask {
            return Ok(decision);
        }
        let repository = self.network.repository.as_deref();
        let contents = RequestContents::of(&self.request, &self.headers, body, repository);
        let question = RequestQuestion {
            decision,
            subject: QuestionSubject::Request(contents.fingerprint),
            details: contents.description,
        };
        let answer = self.desk.ask(&self.record, &question).await;
        self.approved = Some(question.subject);
        Ok(answer)
    }

    /// The stricter of what the request rules and data flow say.
    fn judge(&self, body: &OutgoingBody) -> Decision {
        let body = body.for_policy();
        let policy = &self.network.requests;
        let decision = policy.decide(&self.request, body, self.connection.sender);
        if self.request.only_reads(body) {
            return decision;
        }
        self.network.with_data_flow(decision, &self.request.to)
    }

    /// At a host that is not allowed as a whole, only the project's own sources may be reached. A
    /// person may add another repository there, which then gets no login.
    async fn check_reach(&self) -> Option<Decision> {
        let source = self.network.requests.source_of(&self.request);
        let Err(mut denial) = self.network.hosts.check(&self.request.to) else {
            if source.is_some_and(Source::is_recorded_remote) {
                return None;
            }
            return self.connection.check_data_flow_beside_remote().err();
        };

        let answer = match source.filter(|source| source.is_granted) {
            Some(source) if source.is_recorded => return None,
            Some(source) => self.desk.ask_about_source(&self.record, source).await,
            None => {
                let Some(other) = Source::of_git_request(&self.request) else {
                    let address = self.request.address();
                    let reason = format!(
                        "{address} is in none of the project's remotes, and {}",
                        denial.reason
                    );
                    denial.reason = reason.into();
                    return Some(denial);
                };
                self.desk
                    .ask_about_repository(&self.record, &other, denial)
                    .await
            }
        };
        (answer.effect != Effect::Allow).then_some(answer)
    }

    async fn refuse(&self, denial: Decision) -> NetError {
        let concluded = self.desk.conclude(&self.record, denial.clone()).await;
        NetError::Denied(concluded.err().unwrap_or(denial))
    }

    /// Puts the values of `secrets` in place of their stand-ins.
    async fn add_secrets(&mut self) -> Result<Scrubber, NetError> {
        let mut values = Vec::new();
        for secret in &self.network.secrets {
            if !secret.is_for(&self.request.to) {
                continue;
            }
            if self.request.url.scheme() == "http" && self.request.to.host.is_public() {
                return Err(failed(
                    "a secret goes to a public host only over TLS; use https",
                ));
            }
            let programs = self.network.user_programs.as_deref();
            values.push(secret.with_value(programs).await.map_err(failed)?);
        }
        Ok(Scrubber::inject_secrets(&values, &mut self.headers))
    }

    /// Returns false, having said why, if the login has no value.
    async fn add_login(
        &mut self,
        login: &Login,
        scrubber: &mut Scrubber,
    ) -> Result<bool, NetError> {
        if let Some(remote) = login.unrecorded_remote() {
            let answer = self.desk.ask_about_source(&self.record, remote).await;
            if answer.effect != Effect::Allow {
                return Err(self.refuse(answer).await);
            }
        }

        let programs = self.network.user_programs.as_deref();
        let authorization = login.authorization(programs).await;
        match authorization.and_then(|found| self.set_authorization(&found, scrubber)) {
            Ok(()) => {
                self.record.login = Some(login.kept_in.clone());
                Ok(true)
            }
            Err(why) => {
                self.desk.report(format!(
                    "No login for {} could be had from {}: {why}. Fix: have the user log in outside \
                     the jail, so that the same command works there with no prompt.",
                    self.request.to, login.kept_in
                ));
                Ok(false)
            }
        }
    }

    fn set_authorization(
        &mut self,
        authorization: &Authorization,
        scrubber: &mut Scrubber,
    ) -> Result<(), String> {
        let Ok(mut value) = HeaderValue::from_str(&authorization.header) else {
            return Err("it has a character that no header may have".into());
        };
        value.set_sensitive(true);
        self.headers.insert(header::AUTHORIZATION, value);
        for secret in authorization.secrets() {
            scrubber.hide(secret);
        }
        Ok(())
    }

    async fn send(
        &self,
        decision: &Decision,
        body: OutgoingBody,
        scrubber: &Scrubber,
    ) -> Result<reqwest::Response, NetError> {
        let route = self.connection.route().await?;
        let recorded = self.desk.conclude(&self.record, decision.clone()).await;
        recorded.map_err(NetError::Denied)?;

        let mut headers = self.headers.clone();
        if !body.is_end_stream() {
            // A server that answers without reading the body must not take it for the next request.
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let mut decompresses = false;
        if !scrubber.is_empty() {
            // The reply must be searched, so only a compression that we can undo is asked for.
            let accepted = headers.remove(header::ACCEPT_ENCODING);
            decompresses = accepted.is_some_and(|codings| {
                codings
                    .to_str()
                    .is_ok_and(|codings| codings.contains("gzip"))
            });
        }
        let certificates = &self.network.certificates;
        let clients = &self.connection.egress.clients;
        let client = clients.get(&self.request, route, certificates, decompresses)?;

        let method = Method::from_bytes(self.request.method().as_bytes()).map_err(failed)?;
        let request = client.request(method, self.request.url.clone());
        let sent = request
            .headers(headers)
            .body(reqwest::Body::wrap(body))
            .send();
        Ok(sent.await?)
    }

    /// A program says little more than "401", so the caller is told which credential was wanted.
    fn report_unauthorized(&self, has_login: bool) {
        let to = &self.request.to;
        if let Some(kept_in) = &self.record.login {
            self.desk.report(format!(
                "{to} did not accept the login from {kept_in}. Fix: have the user renew it."
            ));
            return;
        }
        let is_for_source = self.network.requests.source_of(&self.request).is_some();
        let is_from_tool = self.connection.sender.is_package_tool();
        let has_none = lacks_credential(self.headers.get(header::AUTHORIZATION));
        if has_login || !has_none {
            return;
        }
        if let Some(repository) = Source::of_git_request(&self.request) {
            self.desk.report(format!(
                "{} wants a login, and only the project's remotes get one. Fix: have the user add \
                 it with `git remote add`, and run `ravenclaws trust`.",
                repository.url
            ));
        } else if is_for_source || is_from_tool {
            self.desk.report(format!(
                "{to} wants a login, and the user's settings have none for this URL. Fix: have the \
                 user log in and run `ravenclaws trust` in the project, or name a token in \
                 [security] secrets."
            ));
        }
    }

    fn scrub(
        &self,
        reply: reqwest::Response,
        scrubber: Scrubber,
    ) -> Result<Response<reqwest::Body>, NetError> {
        let mut response = Response::from(reply);
        if scrubber.is_empty() {
            return Ok(response);
        }

        let coding = response.headers().get(header::CONTENT_ENCODING);
        if coding.is_some_and(|coding| coding != "identity") {
            return Err(failed(
                "the reply is compressed in a way that was not asked for, so it cannot be searched for the secret",
            ));
        }
        // Scrubbing can change a body's length. The reply to a HEAD request has no body to change.
        if self.request.method() != Method::HEAD {
            response.headers_mut().remove(header::CONTENT_LENGTH);
        }
        // The extensions can hold text from the server, such as the status line's reason phrase.
        response.extensions_mut().clear();
        for value in response.headers_mut().values_mut() {
            let scrubbed = scrubber.scrub(value.as_bytes());
            *value = HeaderValue::from_bytes(&scrubbed).map_err(failed)?;
        }
        Ok(response.map(|body| reqwest::Body::wrap(ScrubbedBody::new(body, scrubber))))
    }
}
