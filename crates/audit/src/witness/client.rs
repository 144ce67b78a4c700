//! The two requests that we make of a witness. Its address grants that origin to these requests alone.

use ravenclaws_config::audit::Witness;
use ravenclaws_net as net;
use ravenclaws_net::NetError;
use ravenclaws_policy::hosts::{Destination, HostPattern, HostRules};
use ravenclaws_protocol::sha256_hex;
use ravenclaws_protocol::text::truncate;
use reqwest::StatusCode;
use url::Url;

use crate::note::{Note, decimal};
use crate::proof;
use crate::tree::Hash;

const ANSWER_BYTES: usize = 256 << 10;

pub enum Answer {
    /// The note, with the witness's cosignatures.
    Cosigned(Note),
    /// The last checkpoint that it saw has this size, and not the one that we gave.
    Saw(u64),
}

/// Posts `body`, or with none, gets.
async fn request(
    prefix: &Url,
    path: &str,
    body: Option<String>,
) -> Result<(StatusCode, String), NetError> {
    let mut url = prefix.clone();
    url.set_path(&format!("{}/{path}", prefix.path().trim_end_matches('/')));
    let to =
        Destination::of(&url).ok_or_else(|| NetError::Failed("its address is not HTTP".into()))?;
    let rules = HostRules {
        endpoints: vec![HostPattern::exactly(to.clone())],
        ..HostRules::default()
    };
    let client = net::route(&to, &rules).await?.http_client(&url)?;
    let mut response = if let Some(body) = body {
        client.post(url).body(body)
    } else {
        client.get(url)
    }
    .send()
    .await?;
    let mut answer = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        answer.extend_from_slice(&chunk);
        if answer.len() > ANSWER_BYTES {
            return Err(NetError::Failed(format!(
                "its answer is longer than {} KiB",
                ANSWER_BYTES >> 10
            )));
        }
    }
    Ok((response.status(), String::from_utf8_lossy(&answer).into()))
}

fn unexpected(status: StatusCode, answer: &str) -> String {
    format!(
        "it answered {status}: {}",
        truncate(answer.lines().next().unwrap_or_default(), 200)
    )
}

/// Offers `note`, with the proof that it extends the tree of size `old`.
pub async fn submit(
    witness: &Witness,
    old: u64,
    proof: &[Hash],
    note: &str,
) -> Result<Answer, String> {
    const REGISTER: &str = "give its operator the line that `ravenclaws audit identity` prints";
    let body = format!("old {old}\n{}\n{note}", proof::to_lines(proof));
    let (status, answer) = request(&witness.url, "add-checkpoint", Some(body))
        .await
        .map_err(|error| error.to_string())?;
    match status {
        StatusCode::OK => {
            let (ours, all) = Note::parse(note)
                .zip(Note::parse(&[note, &answer].concat()))
                .ok_or("its answer is no cosignature")?;
            let valid = |key| {
                all.signature_of(key)
                    .filter(|_| all.is_signed_by(key))
                    .cloned()
            };
            let cosignatures: Option<Vec<_>> = witness.keys.iter().map(valid).collect();
            let cosignatures = cosignatures.ok_or(
                "it did not cosign with each of the `keys` that [audit] witnesses gives for it",
            )?;
            Ok(Answer::Cosigned(Note {
                signatures: [ours.signatures, cosignatures].concat(),
                ..ours
            }))
        }
        StatusCode::CONFLICT => decimal(answer.trim_end())
            .map(Answer::Saw)
            .ok_or_else(|| unexpected(status, &answer)),
        StatusCode::NOT_FOUND => Err(format!("it does not know this log; {REGISTER}")),
        StatusCode::FORBIDDEN => Err(format!("it does not know this log's key; {REGISTER}")),
        StatusCode::UNPROCESSABLE_ENTITY => {
            Err("THE LOG WAS REWRITTEN: it does not extend what the witness has seen".into())
        }
        _ => Err(unexpected(status, &answer)),
    }
}

/// The newest checkpoint that the witness at `url` says it has cosigned for `origin`, if there is any.
pub async fn latest(url: &Url, origin: &str) -> Result<Option<Note>, String> {
    match request(url, &format!("{}/checkpoint", sha256_hex(origin)), None)
        .await
        .map_err(|error| error.to_string())?
    {
        (StatusCode::OK, answer) => Note::parse(&answer)
            .map(Some)
            .ok_or("its answer is no checkpoint".into()),
        (StatusCode::NOT_FOUND, _) => Ok(None),
        (status, answer) => Err(unexpected(status, &answer)),
    }
}
