//! Puts a request for approval to a person as a form in their client. An answer that is not
//! understood is never taken for a yes.

use std::collections::BTreeMap;

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Caller, Peer, Question};
use rmcp::model::{
    ConstString, ElicitationCreateRequestMethod, ElicitationSchema, EnumSchema,
    PrimitiveSchemaDefinition,
};
use serde_json::{Value, json};

use super::{ApprovalAnswer, ApprovalRequest, ApprovalScope, Via};

/// The key of our form among a result's `inputRequests`.
pub const APPROVAL_FORM_KEY: &str = "ravenclaws/approval";

/// The form's only field.
const SCOPE_FIELD: &str = "scope";
const SCOPE_CHOICES: [ApprovalScope; 3] = [
    ApprovalScope::Once,
    ApprovalScope::Run,
    ApprovalScope::Always,
];
const DEFAULT_SCOPE: ApprovalScope = ApprovalScope::Once;

/// Whether a client has declared that it can show forms.
pub fn can_show_form(peer: &Peer) -> bool {
    let capabilities = Object::or_empty(Some(&peer.capabilities));
    let Some(modes) = capabilities.object("elicitation") else {
        return false;
    };
    // A client that names no mode has forms.
    modes.json("form").is_some() || modes.json("url").is_none()
}

/// The form that asks a client's user about `request`.
pub fn approval_form(request: &ApprovalRequest) -> Question {
    // rmcp's `ElicitRequestParams` would add a `mode`, which the first revision with forms lacks.
    let params = json!({"message": request.text(), "requestedSchema": form_schema()});
    Question {
        method: ElicitationCreateRequestMethod::VALUE.into(),
        params: params.into(),
    }
}

fn form_schema() -> ElicitationSchema {
    let scope = EnumSchema::builder(SCOPE_CHOICES.map(scope_name).into())
        .title("Allow")
        .description(
            "once: this call. run: this tool, until the client restarts. \
             always: this tool, until revoked.",
        )
        .with_default(scope_name(DEFAULT_SCOPE))
        .expect("the default scope is one of the choices")
        .build();

    let fields = BTreeMap::from([(SCOPE_FIELD.into(), PrimitiveSchemaDefinition::Enum(scope))]);
    ElicitationSchema::new(fields).with_required(vec![SCOPE_FIELD.into()])
}

/// How `scope` is spelt in JSON.
fn scope_name(scope: ApprovalScope) -> String {
    json!(scope).as_str().unwrap_or_default().to_owned()
}

/// Whether a server's question is the approval form of another instance of ravenclaws.
pub fn is_approval_form(question: &Question) -> bool {
    let scope_field = Object::or_empty(Some(&question.params))
        .object_or_empty("requestedSchema")
        .object_or_empty("properties")
        .object_or_empty(SCOPE_FIELD);
    let Some(choices) = scope_field.get("enum") else {
        return false;
    };
    choices
        .decode::<Value>()
        .is_ok_and(|choices| choices == json!(SCOPE_CHOICES))
}

/// The answer in a client's `result` for the form. `None` if the form was dismissed.
pub fn read_form_answer(result: &Object, caller: &Caller) -> Option<ApprovalAnswer> {
    let action = result.string("action")?;
    let scope = match action.as_ref() {
        "accept" => accepted_scope(result),
        "decline" => None,
        _ => return None,
    };
    Some(ApprovalAnswer {
        scope,
        by: caller.principal.name.clone(),
        via: Via::Client,
    })
}

/// A scope that is not one of ours gives `None`, which is a refusal.
fn accepted_scope(result: &Object) -> Option<ApprovalScope> {
    match result.object_or_empty("content").get(SCOPE_FIELD) {
        Some(scope) => scope.decode().ok(),
        None => Some(DEFAULT_SCOPE),
    }
}
