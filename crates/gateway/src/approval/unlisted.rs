//! Lasting approvals of the paths, hosts and programs that `unlisted = "ask"` asks about.
//!
//! Each is stored as a tool's approval is, for one principal and project, and holds for any built-in
//! tool. The policy still decides each call, so such an approval never lifts a denial or a guard.

use std::io;

use ravenclaws_policy::{ApprovalNeeded, Unlisted};

use super::signer::Signer;
use super::{ApprovalCase, ApprovalKey, Approver};

/// A call that lacks more than this asks each time. A person could not take in what they would allow.
const MAX_REMEMBERED: usize = 20;

impl Approver {
    fn unlisted_key(
        &self,
        signer: &Signer,
        case: &ApprovalCase<'_>,
        what: &Unlisted,
    ) -> ApprovalKey {
        let principal = &case.caller.principal;
        let project = self.planner.config.workdir.display().to_string();
        let what = what.to_string();
        ApprovalKey {
            id: signer.id(&["unlisted", &principal.key(), &project, &what]),
            tool: self.redactor.redact_text(&what).to_string(),
            principal: principal.name.clone(),
            project,
            pin: String::new(),
        }
    }

    /// The keys under which a lasting yes to this call's question covers what the call lacks.
    pub(super) async fn unlisted_keys<A>(
        &self,
        case: &ApprovalCase<'_>,
        needed: &ApprovalNeeded<A>,
    ) -> io::Result<Vec<ApprovalKey>> {
        let signer = self.approvals.signer().await?;
        let lacking = few_unlisted(needed).into_iter();
        Ok(lacking
            .map(|what| self.unlisted_key(&signer, case, &what))
            .collect())
    }

    /// Drops the concerns that an earlier yes covers, and says who gave each such yes.
    pub(super) async fn settle_unlisted<A>(
        &self,
        case: &ApprovalCase<'_>,
        needed: &mut ApprovalNeeded<A>,
    ) -> io::Result<Vec<String>> {
        let signer = self.approvals.signer().await?;
        let mut reasons = Vec::new();
        for lacking in few_unlisted(needed) {
            for wider in lacking.covered_by() {
                let key = self.unlisted_key(&signer, case, &wider);
                let earlier = self.lasting_approval(&key, &key.id, case.session, &key.tool);
                if let Some(reason) = earlier.await? {
                    needed.settle(&lacking);
                    reasons.push(reason);
                    break;
                }
            }
        }
        reasons.dedup();
        Ok(reasons)
    }
}

fn few_unlisted<A>(needed: &ApprovalNeeded<A>) -> Vec<Unlisted> {
    let mut distinct = Vec::new();
    for what in needed.unlisted() {
        if distinct.contains(what) {
            continue;
        }
        if distinct.len() == MAX_REMEMBERED {
            return Vec::new();
        }
        distinct.push(what.clone());
    }
    distinct
}
