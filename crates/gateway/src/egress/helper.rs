//! A credential that a program of the user's prints. It is fetched when a request first needs it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{CredentialHelper, UserPrograms};

/// A token may expire, so a server or a job that runs for long gets a new one.
const OUTPUT_LIFETIME: Duration = Duration::from_secs(300);
/// Requests that come together share one failure, so that a keyring does not ask for each.
const FAILURE_LIFETIME: Duration = Duration::from_secs(10);

/// A helper, and what it last printed. Clones share that.
#[derive(Clone)]
pub(super) struct CachedHelper {
    helper: CredentialHelper,
    last_run: Arc<Mutex<Option<HelperRun>>>,
}

struct HelperRun {
    outcome: Result<String, String>,
    expires: Instant,
}

impl CachedHelper {
    pub fn new(helper: CredentialHelper) -> Self {
        Self {
            helper,
            last_run: Arc::default(),
        }
    }

    pub async fn has_run(&self) -> bool {
        self.last_run.lock().await.is_some()
    }

    /// What the helper prints, or why it failed.
    pub async fn output(&self, programs: Option<&dyn UserPrograms>) -> Result<String, String> {
        let mut last_run = self.last_run.lock().await;
        if let Some(run) = &*last_run
            && Instant::now() < run.expires
        {
            return run.outcome.clone();
        }

        let programs = programs.ok_or("no helper is run for this jail")?;
        let outcome = programs.run_helper(&self.helper).await;
        let lifetime = match outcome {
            Ok(_) => OUTPUT_LIFETIME,
            Err(_) => FAILURE_LIFETIME,
        };
        *last_run = Some(HelperRun {
            outcome: outcome.clone(),
            expires: Instant::now() + lifetime,
        });
        outcome
    }
}
