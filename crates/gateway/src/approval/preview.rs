//! What a question shows of its call. Secrets are redacted, in a way that hides nothing else.

use ravenclaws_policy::Plan;
use ravenclaws_policy::redact::{QuestionRedactor, REDACTION_MARK, Redactor};
use ravenclaws_protocol::text::truncate;

use super::ApprovalCase;
use crate::plan::Planner;
use crate::secret_writes::SecretWrites;

const MAX_PREVIEW_BYTES: usize = 256 * 1024;
/// A long list of files must not push the command out of sight.
const MAX_NOTED_FILES_BYTES: usize = 8 * 1024;

/// The parts of a question that come from the call, all redacted.
pub(super) struct ShownCall {
    pub client: String,
    pub reasons: Vec<String>,
    pub preview: String,
}

pub(super) fn show(
    planner: &Planner,
    redactor: &std::sync::Arc<Redactor>,
    case: &ApprovalCase<'_>,
    plan: &Plan,
    reasons: &[String],
) -> ShownCall {
    let preview = planner.preview(planner.subject(case.entry), plan, case.arguments, redactor);
    let secret_writes = SecretWrites::new(planner, redactor);
    let writes_secret_file = secret_writes
        .without_secret_content(case.arguments, plan)
        .is_some();
    let redactor = QuestionRedactor::new(redactor, &preview, writes_secret_file);

    let mut shown = redactor.redact_preview(&preview);
    if shown.contains(REDACTION_MARK) {
        shown.insert_str(0, &redactor.redact_sentence(&redaction_note(plan)));
    }
    ShownCall {
        client: redactor.redact_sentence(&case.caller.client),
        reasons: reasons
            .iter()
            .map(|reason| redactor.redact_sentence(reason))
            .collect(),
        preview: bounded(shown),
    }
}

/// A word that passes for a secret could be a program or a file, so those are named apart.
fn redaction_note(plan: &Plan) -> String {
    let mut note = format!(
        "{} stands for what looks like a secret. The call runs with the real text.\n",
        REDACTION_MARK
    );
    if let Some(programs) = &plan.programs {
        let files: Vec<_> = plan.paths.iter().map(|(path, _)| path).collect();
        let files = format!("{files:?}");
        let files = truncate(&files, MAX_NOTED_FILES_BYTES);
        note += &format!("It starts {programs:?}, and names the files {files}.\n");
    }
    if plan.hides_commands {
        note += "It may start other programs too, which its text does not show.\n";
    }
    note
}

fn bounded(preview: String) -> String {
    if preview.len() <= MAX_PREVIEW_BYTES {
        return preview;
    }
    let shown = truncate(&preview, MAX_PREVIEW_BYTES);
    let more = preview.len() - MAX_PREVIEW_BYTES;
    format!("{shown}\nNOT SHOWN: {more} more bytes, which are approved too.\n")
}
