//! The pipeline for what is started without a call: a server, its installer, a hook's program, a
//! credential helper, or a connection to an endpoint that the config names.
//!
//! Such a start is decided and recorded, and nothing can be started without its ticket. Unlike a
//! call, it meets no rule and nobody is asked, because the config is the user's own word.

mod user_programs;

use std::sync::Arc;

use ravenclaws_audit::{Log, LogError, Ticket};
use ravenclaws_policy::{LaunchKind, decide_launch};
use ravenclaws_protocol::{Check, Decision};
use serde_json::Value;

use self::user_programs::UserProgramRunner;
use crate::diagnostics;
use crate::egress::UserPrograms;
use crate::jail::ProgramSpec;
use crate::pause::Pause;
use crate::plan::{JailOwner, LaunchPlan, Planner};

/// Why something was not started.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("{}; {}", .0.reason, .0.fix.as_deref().unwrap_or_default())]
    Denied(Decision),
    #[error(transparent)]
    Unlogged(#[from] LogError),
}

/// Decides and records starts, under one policy and for one principal.
#[derive(Clone)]
pub struct Launcher {
    pub planner: Arc<Planner>,
    pub log: Log,
    pub pause: Arc<Pause>,
}

impl Launcher {
    /// Admits a program that the planner has given a jail, and makes that jail's private folders.
    pub async fn program(
        &self,
        owner: JailOwner,
        launch: LaunchPlan,
    ) -> Result<Ticket<ProgramSpec>, LaunchError> {
        let kind = match owner {
            JailOwner::Hook(_) => LaunchKind::Hook,
            JailOwner::Installer(_) => LaunchKind::Installer,
            _ => LaunchKind::Server,
        };
        let mut spec = launch.spec;
        if spec.is_ok()
            && let Err(error) = self.planner.prepare_private_folders(owner)
        {
            let reason = format!("the jail's folders cannot be made: {error}");
            spec = Err(Decision::deny(Check::Sandbox, reason, "mend that folder"));
        }
        if let Ok(spec) = &mut spec {
            spec.network.user_programs = Some(self.user_programs());
        }
        self.admit(kind, spec, launch.details).await
    }

    /// What starts the user's credential helpers and `ssh` for a jail's proxy.
    pub fn user_programs(&self) -> Arc<dyn UserPrograms> {
        Arc::new(UserProgramRunner {
            launcher: self.clone(),
        })
    }

    async fn user_program(&self, launch: LaunchPlan) -> Result<Ticket<ProgramSpec>, LaunchError> {
        self.admit(LaunchKind::UserProgram, launch.spec, launch.details)
            .await
    }

    /// Admits connections to an endpoint. `details` describe it in the log.
    pub async fn endpoint<A>(
        &self,
        kind: LaunchKind,
        endpoint: A,
        details: Value,
    ) -> Result<Ticket<A>, LaunchError> {
        self.admit(kind, Ok(endpoint), details).await
    }

    async fn admit<A>(
        &self,
        kind: LaunchKind,
        planned: Result<A, Decision>,
        mut details: Value,
    ) -> Result<Ticket<A>, LaunchError> {
        let principal = &self.planner.principal;
        if !principal.is_local() {
            details["principal"] = principal.name.as_str().into();
        }

        let what = match details["server"].as_str() {
            Some(server) => format!("the start of `{server}` ({kind:?})"),
            None => format!("a start ({kind:?})"),
        };
        match decide_launch(kind, planned, self.pause.is_paused()) {
            Ok(permit) => {
                diagnostics::decided(&what, permit.decision());
                Ok(self.log.begin_launch(permit, &details).await?)
            }
            Err(denial) => {
                diagnostics::decided(&what, &denial);
                self.log.record_refused_launch(&denial, &details).await?;
                Err(LaunchError::Denied(denial))
            }
        }
    }
}
