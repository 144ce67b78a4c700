//! Answers the calls that wait for a person, and revokes standing approvals.

use ravenclaws_audit::record::{ApprovalOutcome, ApprovalRecord};
use ravenclaws_audit::{Record, now};
use ravenclaws_gateway::approval::{
    ApprovalAnswer, ApprovalRequest, ApprovalScope, Approvals, Via,
};
use ravenclaws_gateway::instance::{Environment, StartError};
use ravenclaws_sys::process::user_name;
use serde_json::{Value, json};

use super::{block_on, failure, record};

/// Finds the call that waits for approval under `id`.
pub fn waiting_request(environment: &Environment, id: &str) -> Result<ApprovalRequest, StartError> {
    let approvals = Approvals::new(&environment.store()?);
    let Some(request) = block_on(approvals.request(id))? else {
        let folder = environment.dirs.state.display();
        return Err(failure(format!(
            "no call waits as `{id}` in {folder}: it was answered, or has expired; \
             see `ravenclaws approvals list`"
        )));
    };
    Ok(request)
}

/// Approves a waiting call for `scope`, or denies it if there is no `scope`. Returns the payload
/// of the record.
///
/// An approval counts only once it is logged. A denial counts even if it cannot be logged.
pub fn answer_request(
    environment: &Environment,
    request: &ApprovalRequest,
    scope: Option<ApprovalScope>,
    via: Via,
) -> Result<Value, StartError> {
    let approvals = Approvals::new(&environment.store()?);
    let answer = ApprovalAnswer {
        scope,
        by: user_name(),
        via,
    };
    let answered = Record::Approval(ApprovalRecord {
        tool: Some(request.key.tool.clone()),
        principal: Some(request.key.principal.clone()),
        ..answer.record(&request.id)
    });
    let payload = json!(answered);

    block_on(async {
        if answer.is_no() {
            approvals.answer(request, &answer).await?;
            record(environment, &[answered]).await.map_err(|error| {
                failure(format!(
                    "the call is denied, but that is not logged: {error}"
                ))
            })?;
            return Ok(payload);
        }

        record(environment, &[answered]).await?;
        if scope == Some(ApprovalScope::Always) {
            for key in request.lasting_keys() {
                approvals.grant(key, &answer.giver(), now()).await?;
            }
        }
        approvals.answer(request, &answer).await?;
        Ok(payload)
    })
}

/// Ends an approval that was given for always. Returns the payload of the record.
pub fn revoke_approval(environment: &Environment, id: &str, via: Via) -> Result<Value, StartError> {
    let approvals = Approvals::new(&environment.store()?);
    block_on(async {
        let standing = approvals.all_standing().await?;
        let Some(approval) = standing.into_iter().find(|approval| approval.key.id == id) else {
            return Err(failure(format!(
                "nothing is approved for always as `{id}`; see `ravenclaws approvals list`"
            )));
        };
        approvals.revoke(id).await?;

        let revoked = Record::Approval(ApprovalRecord {
            id: id.into(),
            answer: Some(ApprovalOutcome::Revoked),
            by: user_name(),
            via: Some(via.into()),
            tool: Some(approval.key.tool),
            principal: Some(approval.key.principal),
            ..ApprovalRecord::default()
        });
        let payload = json!(revoked);
        record(environment, &[revoked]).await.map_err(|error| {
            failure(format!(
                "the approval is revoked, but that is not logged: {error}"
            ))
        })?;
        Ok(payload)
    })
}
