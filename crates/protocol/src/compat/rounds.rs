//! The stateless era's way for a server to ask its client something.
//!
//! The server replies with an *interim* result, which holds questions and an opaque state. The
//! client makes the call again, in a new *round*, with the answers and that state.

use crate::text::quoted;
use crate::wire::{self, Frame, Object, ObjectWriter};
use crate::{Question, Reply};

/// The member of an interim result, and of the next round's parameters, that holds the state.
pub const STATE: &str = "requestState";
/// The member of a round's parameters that holds the answers.
pub const RESPONSES: &str = "inputResponses";
const REQUESTS: &str = "inputRequests";
const RESULT_TYPE: &str = "resultType";

const MAX_QUESTIONS: usize = 64;
/// The error with which a server of the handshake era has the user visit some pages first.
const URL_ELICITATION_REQUIRED: i32 = -32042;

/// One of the questions of an interim result.
pub struct KeyedQuestion {
    /// The key under which its answer is expected, as a JSON string.
    pub key: String,
    pub question: Question,
}

/// The questions of a result cannot be read in just one way.
#[derive(Debug, thiserror::Error)]
#[error("its `inputRequests` cannot be read: {0}")]
pub struct UnreadableQuestions(String);

/// Whether a result asks for another round.
pub fn is_interim(result: &Object) -> bool {
    result.string(RESULT_TYPE).as_deref() == Some("input_required")
}

/// A quick test that spares most results a second scan. It leaves out the key's first letter,
/// which has look-alikes that some parsers accept.
pub fn may_hold_questions(result: &str) -> bool {
    result.contains("nputRequests")
}

/// An interim result that asks these questions.
pub fn interim<'a>(questions: impl IntoIterator<Item = (&'a str, &'a Question)>) -> ObjectWriter {
    let mut requests = ObjectWriter::new();
    for (key, question) in questions {
        let request = ObjectWriter::new()
            .with("method", &quoted(&question.method))
            .with("params", question.params.as_str());
        requests = requests.with(key, &request.finish());
    }
    ObjectWriter::new()
        .with(RESULT_TYPE, "\"input_required\"")
        .with(REQUESTS, &requests.finish())
}

/// The questions of a result. The policy must see every question that a client's parser could
/// find, so a result that parsers could read differently is an error.
pub fn questions_in(result: &Object) -> Result<Vec<KeyedQuestion>, UnreadableQuestions> {
    let is_repeated = result.keys().filter(|key| key == REQUESTS).count() > 1;
    if is_repeated
        || result
            .find_lookalike_key(&[REQUESTS, RESULT_TYPE])
            .is_some()
    {
        let why = "a key is repeated, or differs only in case from one that is checked";
        return Err(UnreadableQuestions(why.into()));
    }
    let requests = match result.json(REQUESTS) {
        None | Some("null") => return Ok(Vec::new()),
        Some(requests) => requests,
    };
    let requests =
        wire::parse_strict_object(requests.as_bytes(), u64::MAX).map_err(UnreadableQuestions)?;
    if requests.keys().count() > MAX_QUESTIONS {
        return Err(UnreadableQuestions(format!(
            "there are more than {MAX_QUESTIONS}"
        )));
    }

    let mut questions = Vec::new();
    for (key, request) in requests.entries() {
        let request = Object::or_empty(Some(&request));
        if let Some(other) = request.find_lookalike_key(&["method", "params"]) {
            return Err(UnreadableQuestions(Frame::describe_lookalike_key(&other)));
        }
        let Some(method) = request.string("method") else {
            return Err(UnreadableQuestions("one has no `method`".into()));
        };
        let question = Question {
            method: method.into(),
            params: request.object_or_empty("params").raw(),
        };
        questions.push(KeyedQuestion {
            key: key.into(),
            question,
        });
    }
    Ok(questions)
}

/// If `error` demands that the user visit some pages first, returns the interim result that asks
/// for the same.
pub fn page_visits_as_interim(error: &Reply) -> Option<Reply> {
    if wire::error_code(error) != Some(URL_ELICITATION_REQUIRED) {
        return None;
    }
    let visits = Object::new(error.body())?
        .object("data")?
        .items("elicitations")?;
    if visits.is_empty() {
        return None;
    }
    let mut questions = Vec::new();
    for (index, params) in visits.into_iter().enumerate() {
        let question = Question {
            method: "elicitation/create".into(),
            params,
        };
        questions.push((format!("visit-{index}"), question));
    }
    let questions = questions
        .iter()
        .map(|(key, question)| (key.as_str(), question));
    Some(Reply::success(interim(questions).into()))
}

/// A question as a client of either era takes it. The handshake era wants an id with each request to
/// visit a page, so one is made from the `seq` of the question's record.
pub fn with_elicitation_id(question: &Question, seq: u64) -> Question {
    let params = Object::or_empty(Some(&question.params));
    let is_page_visit =
        question.method == "elicitation/create" && params.string("mode").as_deref() == Some("url");
    if !is_page_visit || params.json("elicitationId").is_some() {
        return question.clone();
    }
    Question {
        method: question.method.clone(),
        params: params
            .set("elicitationId", &quoted(format!("ravenclaws/{seq}")))
            .into(),
    }
}
