//! The witnesses that `audit verify` demands cosignatures from, and asks for checkpoints.
//!
//! A checkpoint that a witness gives is used only if one of the demanded keys has cosigned it.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use ravenclaws_audit::witness::{WitnessPolicy, fetch_latest_checkpoint};
use ravenclaws_audit::{LogFiles, SignedNote, VerifyReport};
use ravenclaws_config::audit::{Vkey, Witness};
use ravenclaws_gateway::instance::Environment;
use tokio::time::timeout;
use tracing::warn;
use url::Url;

use super::VerifyFinding;
use crate::admin;
use crate::cli::audit::args::VerifyArgs;
use crate::cli::audit::inputs::{read_keys, unreadable};
use crate::cli::audit::usage;
use crate::cli::{CliError, ExitStatus};

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a witness gave no usable checkpoint. The text follows "the witness at URL".
#[derive(Debug, thiserror::Error)]
enum CheckpointFetchError {
    #[error("gave a checkpoint that none of the witnesses' keys cosigned")]
    NotCosigned,
    #[error("has never cosigned this log")]
    UnknownLog,
    #[error("could not be asked: {0}")]
    RequestFailed(String),
    #[error("did not answer in {} s", FETCH_TIMEOUT.as_secs())]
    TimedOut,
}

impl CheckpointFetchError {
    fn finding(&self, url: &Url) -> VerifyFinding {
        let status = match self {
            Self::NotCosigned | Self::UnknownLog => ExitStatus::Failure,
            Self::RequestFailed(_) | Self::TimedOut => ExitStatus::Undecided,
        };
        let address = url.origin().ascii_serialization();
        VerifyFinding::new(status, format!("the witness at {address} {self}"))
    }
}

pub struct Witnesses {
    /// Whose cosignatures are demanded.
    pub policy: WitnessPolicy,
    /// The addresses to ask for their newest checkpoints.
    urls: Vec<Url>,
}

impl Witnesses {
    /// The witnesses that the flags name, and with `--witnessed` those of the config too.
    pub fn from_args(environment: &Environment, args: &VerifyArgs) -> Result<Self, CliError> {
        let configured = if args.witnessed {
            environment.load_config()?.audit.witnesses
        } else {
            Vec::new()
        };

        let mut keys = Vec::new();
        for given in &args.witness {
            keys.extend(read_keys("--witness", given, Vkey::parse_witness_key)?);
        }
        let mut urls = Vec::new();
        for given in &args.ask {
            let url =
                Witness::parse_url(given).map_err(|error| usage(format!("--ask: {error}")))?;
            urls.push(url);
        }

        if args.witnessed && configured.is_empty() {
            return Err(usage(
                "the config has no [audit] witnesses; name a witness's key with --witness",
            ));
        }
        for witness in configured {
            keys.extend(witness.keys);
            urls.push(witness.url);
        }
        if keys.is_empty() && !urls.is_empty() {
            return Err(usage(
                "--ask needs the witness's key too; give it with --witness",
            ));
        }

        let policy = WitnessPolicy {
            keys,
            quorum: args.quorum.map(usize::from),
        };
        let count = policy.witness_count();
        if let Some(quorum) = policy.quorum
            && quorum > count
        {
            return Err(usage(format!(
                "--quorum is {quorum}, but the keys name {count} witnesses"
            )));
        }
        Ok(Self { policy, urls })
    }

    /// Asks all witnesses at once for the newest checkpoint of `log` that they have cosigned.
    ///
    /// Each witness that gives none is added to `findings`. If the others make up the quorum, it
    /// only causes a warning.
    pub fn fetch_checkpoints(
        &self,
        log: &LogFiles,
        findings: &mut Vec<VerifyFinding>,
    ) -> Result<Vec<SignedNote>, CliError> {
        if self.urls.is_empty() {
            return Ok(Vec::new());
        }
        let Some(origin) = log.origin().map_err(unreadable(&log.path))? else {
            return Ok(Vec::new());
        };

        let answers = admin::block_on(async {
            let requests = self.urls.iter().map(|url| self.fetch_one(url, &origin));
            io::Result::Ok(join_all(requests).await)
        })?;

        let mut notes = Vec::new();
        let mut failures = Vec::new();
        for (url, answer) in self.urls.iter().zip(answers) {
            match answer {
                Ok(note) => notes.push(note),
                Err(error) => failures.push(error.finding(url)),
            }
        }

        let has_quorum = self
            .policy
            .quorum
            .is_some_and(|quorum| notes.len() >= quorum);
        if has_quorum {
            for failure in failures {
                warn!("{}", failure.text);
            }
        } else {
            findings.extend(failures);
        }
        Ok(notes)
    }

    async fn fetch_one(&self, url: &Url, origin: &str) -> Result<SignedNote, CheckpointFetchError> {
        let Ok(fetched) = timeout(FETCH_TIMEOUT, fetch_latest_checkpoint(url, origin)).await else {
            return Err(CheckpointFetchError::TimedOut);
        };
        let Some(note) = fetched.map_err(CheckpointFetchError::RequestFailed)? else {
            return Err(CheckpointFetchError::UnknownLog);
        };
        if !self.policy.keys.iter().any(|key| note.is_signed_by(key)) {
            return Err(CheckpointFetchError::NotCosigned);
        }
        Ok(note)
    }

    /// How much of the log a quorum has cosigned. `cosigned` has the newest note for each key.
    pub fn check_cosignatures(
        &self,
        cosigned: &[Option<SignedNote>],
        report: &VerifyReport,
    ) -> VerifyFinding {
        let notes = cosigned.iter().map(Option::as_ref);
        let lines = match self.policy.witnessed_lines(notes) {
            Ok(lines) => lines,
            Err(reason) => return VerifyFinding::new(ExitStatus::Failure, reason),
        };

        let quorum = self.describe_quorum();
        if lines >= report.lines_to_witness {
            let text = format!("every record is cosigned by {quorum}");
            VerifyFinding::new(ExitStatus::Success, text)
        } else {
            let text = format!("only the first {lines} lines are cosigned by {quorum}");
            VerifyFinding::new(ExitStatus::Undecided, text)
        }
    }

    fn describe_quorum(&self) -> String {
        let count = self.policy.witness_count();
        if count == 1 {
            return self.policy.keys[0].name.clone();
        }
        let quorum = self.policy.quorum.unwrap_or(count);
        format!("{quorum} of {count} witnesses")
    }
}
