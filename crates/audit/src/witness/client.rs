//! The two requests that we make of a witness.
//!
//! Naming a witness grants its address to these requests alone, and not to any tool.

use ravenclaws_config::audit::Witness;
use ravenclaws_net::{NetError, route};
use ravenclaws_policy::hosts::{Destination, HostPattern, HostRules};
use ravenclaws_protocol::sha256_hex;
use ravenclaws_protocol::text::truncate;
use reqwest::StatusCode;
use url::Url;

use crate::note::{SignedNote, parse_decimal};
use crate::proof::to_lines;
use crate::tree::Hash;

const MAX_RESPONSE_BYTES: usize = 256 << 10;
const SHOWN_RESPONSE_BYTES: usize = 200;
const HOW_TO_REGISTER: &str = "give its operator the line that `ravenclaws audit identity` prints";

/// Why a request to a witness failed. In each message, "it" is the witness.
#[derive(Debug, thiserror::Error)]
pub enum WitnessError {
    #[error("{0}")]
    Network(#[from] NetError),
    #[error("its answer is no cosignature")]
    NotACosignature,
    #[error("its answer is no checkpoint")]
    NotACheckpoint,
    #[error("it did not cosign with each of the `keys` that [audit] witnesses gives for it")]
    MissingCosignature,
    #[error("it does not know this log; {HOW_TO_REGISTER}")]
    UnknownLog,
    #[error("it does not know this log's key; {HOW_TO_REGISTER}")]
    UnknownKey,
    #[error("THE LOG WAS REWRITTEN: it does not extend what the witness has seen")]
    Rewritten,
    #[error("it answered {status}: {first_line}")]
    Unexpected {
        status: StatusCode,
        first_line: String,
    },
}

/// What a witness made of a checkpoint.
pub enum SubmitOutcome {
    /// The note, with the witness's cosignatures, which have been checked.
    Cosigned(SignedNote),
    /// The last checkpoint that the witness saw has this size, and not the one that we gave.
    OtherSize(u64),
}

struct WitnessResponse {
    status: StatusCode,
    body: String,
}

impl WitnessResponse {
    fn unexpected(&self) -> WitnessError {
        let first_line = self.body.lines().next().unwrap_or_default();
        WitnessError::Unexpected {
            status: self.status,
            first_line: truncate(first_line, SHOWN_RESPONSE_BYTES).into(),
        }
    }
}

/// Offers `note`, with the proof that it extends the tree of `old_size` lines.
pub async fn submit(
    witness: &Witness,
    old_size: u64,
    proof: &[Hash],
    note: &str,
) -> Result<SubmitOutcome, WitnessError> {
    let body = format!("old {old_size}\n{}\n{note}", to_lines(proof));
    let response = request(&witness.url, "add-checkpoint", Some(body)).await?;
    match response.status {
        StatusCode::OK => {
            add_cosignatures(witness, note, &response.body).map(SubmitOutcome::Cosigned)
        }
        StatusCode::CONFLICT => match parse_decimal(response.body.trim_end()) {
            Some(size) => Ok(SubmitOutcome::OtherSize(size)),
            None => Err(response.unexpected()),
        },
        StatusCode::NOT_FOUND => Err(WitnessError::UnknownLog),
        StatusCode::FORBIDDEN => Err(WitnessError::UnknownKey),
        StatusCode::UNPROCESSABLE_ENTITY => Err(WitnessError::Rewritten),
        _ => Err(response.unexpected()),
    }
}

/// Adds to `note` a valid cosignature from `lines` for each of the witness's keys, and no other.
fn add_cosignatures(
    witness: &Witness,
    note: &str,
    lines: &str,
) -> Result<SignedNote, WitnessError> {
    let mut cosigned = SignedNote::parse(note).ok_or(WitnessError::NotACosignature)?;
    let answered =
        SignedNote::parse(&[note, lines].concat()).ok_or(WitnessError::NotACosignature)?;
    for key in &witness.keys {
        match answered.signature_of(key) {
            Some(signature) if answered.is_signed_by(key) => {
                cosigned.signatures.push(signature.clone())
            }
            _ => return Err(WitnessError::MissingCosignature),
        }
    }
    Ok(cosigned)
}

/// The newest checkpoint that the witness at `url` says it has cosigned for `origin`, if there is
/// any. Its signatures are not checked.
pub async fn fetch_latest_checkpoint(
    url: &Url,
    origin: &str,
) -> Result<Option<SignedNote>, String> {
    let path = format!("{}/checkpoint", sha256_hex(origin));
    let response = request(url, &path, None)
        .await
        .map_err(|error| error.to_string())?;
    match response.status {
        StatusCode::OK => match SignedNote::parse(&response.body) {
            Some(note) => Ok(Some(note)),
            None => Err(WitnessError::NotACheckpoint.to_string()),
        },
        StatusCode::NOT_FOUND => Ok(None),
        _ => Err(response.unexpected().to_string()),
    }
}

/// Sends a POST if there is a `body`, and otherwise a GET.
async fn request(
    prefix: &Url,
    path: &str,
    body: Option<String>,
) -> Result<WitnessResponse, NetError> {
    let mut url = prefix.clone();
    url.set_path(&format!("{}/{path}", prefix.path().trim_end_matches('/')));
    let Some(destination) = Destination::from_url(&url) else {
        return Err(NetError::Failed("its address is not HTTP".into()));
    };
    let rules = HostRules {
        endpoints: vec![HostPattern::exactly(destination.clone())],
        ..HostRules::default()
    };
    let client = route(&destination, &rules).await?.http_client(&url)?;

    let request = match body {
        Some(body) => client.post(url).body(body),
        None => client.get(url),
    };
    let mut response = request.send().await?;

    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_RESPONSE_BYTES {
            return Err(NetError::Failed(format!(
                "its answer is longer than {} KiB",
                MAX_RESPONSE_BYTES >> 10
            )));
        }
    }
    Ok(WitnessResponse {
        status: response.status(),
        body: String::from_utf8_lossy(&bytes).into(),
    })
}
