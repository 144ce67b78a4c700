//! `audit verify`, of a log or a bundle, with any witnesses and chained logs.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use ravenclaws_audit::witness::{WitnessPolicy, fetch_latest_checkpoint};
use ravenclaws_audit::{LogFiles, LogIntegrity, SignedNote, VerifyReport, bundle, chained};
use ravenclaws_config::audit::{Vkey, Witness};
use ravenclaws_protocol::text::say;
use serde_json::{Value, json};
use url::Url;

use super::args::Verify;
use super::inputs::{Inputs, NOTE_BYTES, bytes_of, keys_in, plain_text, text_of, unreadable};
use super::{Fault, Outcome, Status, prove, show, show_json, usage};
use crate::admin::block_on;

const ASK_WAIT: Duration = Duration::from_secs(30);

/// What one check has found, beyond the log's own verdict.
struct Finding(Status, String);

pub fn run(inputs: &Inputs<'_>, options: &Verify, json: bool) -> Outcome {
    let key = inputs.key("--key", options.key.as_deref())?;
    let inner_key = options.inner_key.as_ref().map_or_else(
        || Ok(key.clone()),
        |given| inputs.key("--inner-key", Some(given)),
    )?;
    let (demand, urls) = witnesses(inputs, options)?;
    let log = inputs.log(options.log.as_deref())?;
    let is_file = log.path.is_file();
    if is_file
        && plain_text(&bytes_of(&log.path, 256).map_err(unreadable(&log.path))?)
            .starts_with(bundle::HEADER)
    {
        if options.checkpoint.is_some() || !options.ask.is_empty() || !options.inner.is_empty() {
            return Err(usage(
                "--checkpoint, --ask and --inner are for a log, and this is a bundle",
            ));
        }
        return prove::check(&log.path, [&key, &inner_key], &demand, json);
    }
    let given = options.checkpoint.as_deref().map(given_note).transpose()?;
    let (mut notes, mut findings) = ask(&log, &urls, &demand)?;
    notes.extend(given.clone());
    let cosigned = demand
        .newest_cosigned(log.lines().map_err(unreadable(&log.path))?, &notes)
        .map_err(unreadable(&log.path))?;
    let known: Vec<_> = notes
        .iter()
        .chain(cosigned.iter().flatten())
        .filter_map(SignedNote::checkpoint)
        .collect();
    let report = inputs.verify(&log, &key, &known)?;
    let is_tampered = matches!(report.verdict, LogIntegrity::Tampered { .. });
    if let Some((path, note)) = options.checkpoint.as_ref().zip(given) {
        let is_signed = report
            .trust
            .earlier_keys
            .iter()
            .chain([&key, &report.trust.key])
            .any(|key| note.is_signed_by(key));
        // A log that is cut may have lost the handover to the key that signed it.
        let whose = if is_tampered {
            "the key, nor by one that this log hands over to"
        } else {
            "the key"
        };
        findings.extend((!is_signed).then(|| {
            Finding(
                Status::Failure,
                format!(
                    "the checkpoint in {} is not signed by {whose}",
                    path.display()
                ),
            )
        }));
    }
    if !is_tampered {
        if notes
            .iter()
            .filter_map(SignedNote::checkpoint)
            .any(|known| known.size < report.first_seq)
        {
            let why = "a known checkpoint lies among the pruned lines; put their segments back to check it";
            findings.push(Finding(Status::Undecided, why.into()));
        }
        findings.extend((!demand.keys.is_empty()).then(|| witnessed(&demand, &cosigned, &report)));
        if options.chained || !options.inner.is_empty() {
            findings.extend(chained_calls(inputs, options, (&log, &report), &inner_key)?);
        }
    }
    inputs.progress.finish_and_clear();
    Ok(conclude(&log, &report, &findings, json))
}

fn conclude(log: &LogFiles, report: &VerifyReport, findings: &[Finding], json: bool) -> Status {
    let (own, text) = describe(log, report);
    let has = |status| own == status || findings.iter().any(|finding| finding.0 == status);
    let status = [Status::Failure, Status::Undecided]
        .into_iter()
        .find(|status| has(*status))
        .unwrap_or(Status::Success);
    let marked = findings.iter().map(|Finding(status, text)| match status {
        Status::Success => text.clone(),
        Status::Undecided => format!("unproven: {text}"),
        _ => format!("FAILED: {text}"),
    });
    if json {
        let mut verdict = json!(report.verdict);
        if status != own {
            verdict["status"] = if status == Status::Failure {
                "failed"
            } else {
                "unproven"
            }
            .into();
        }
        (verdict["origin"], verdict["pruned"], verdict["findings"]) = (
            json!(report.origin),
            json!(report.first_seq),
            Value::from_iter(marked),
        );
        show_json(super::export::escaped(&verdict.to_string()));
    } else {
        // A log that is sound in itself may still be a rewritten one, and must not open with "intact".
        let text = if status == Status::Failure && own != status {
            format!("NOT VERIFIED, though {text}")
        } else {
            text
        };
        show(format!("{}: {text}", log.path.display()));
        marked.for_each(|finding| show(format!("  {finding}")));
    }
    status
}

pub fn describe(log: &LogFiles, report: &VerifyReport) -> (Status, String) {
    let status = match report.verdict {
        LogIntegrity::Intact { .. } => Status::Success,
        LogIntegrity::UnsignedEnd { .. } => Status::Undecided,
        LogIntegrity::Tampered { .. } => Status::Failure,
    };
    (status, report.describe(log))
}

fn given_note(path: &Path) -> Result<SignedNote, Fault> {
    let note =
        SignedNote::parse(&text_of(path, NOTE_BYTES)?).filter(|note| note.checkpoint().is_some());
    note.ok_or_else(|| {
        usage(format!(
            "{} is not a note that `audit checkpoint` printed; copy it whole, as UTF-8",
            path.display()
        ))
    })
}

/// The witnesses whose cosignatures are demanded, and the addresses to ask.
fn witnesses(inputs: &Inputs<'_>, options: &Verify) -> Result<(WitnessPolicy, Vec<Url>), Fault> {
    let configured = if options.witnessed {
        inputs.setting.config()?.audit.witnesses
    } else {
        Vec::new()
    };
    let mut demand = WitnessPolicy {
        keys: Vec::new(),
        quorum: options.quorum.map(usize::from),
    };
    for given in &options.witness {
        demand
            .keys
            .extend(keys_in("--witness", given, Vkey::parse_witness_key)?);
    }
    let url =
        |text: &String| Witness::parse_url(text).map_err(|why| usage(format!("--ask: {why}")));
    let mut urls: Vec<Url> = options.ask.iter().map(url).collect::<Result<_, _>>()?;
    if options.witnessed && configured.is_empty() {
        return Err(usage(
            "the config has no [audit] witnesses; name a witness's key with --witness",
        ));
    }
    for Witness { url, keys } in configured {
        demand.keys.extend(keys);
        urls.push(url);
    }
    if demand.keys.is_empty() && !urls.is_empty() {
        return Err(usage(
            "--ask needs the witness's key too; give it with --witness",
        ));
    }
    match demand
        .quorum
        .filter(|quorum| *quorum > demand.witness_count())
    {
        Some(quorum) => Err(usage(format!(
            "--quorum is {quorum}, but the keys name {} witnesses",
            demand.witness_count()
        ))),
        None => Ok((demand, urls)),
    }
}

/// The newest checkpoint that each witness has cosigned. As many may fail to give one as the quorum can spare.
fn ask(
    log: &LogFiles,
    urls: &[Url],
    demand: &WitnessPolicy,
) -> Result<(Vec<SignedNote>, Vec<Finding>), Fault> {
    let origin = if urls.is_empty() {
        None
    } else {
        log.origin().map_err(unreadable(&log.path))?
    };
    let Some(origin) = origin else {
        return Ok(Default::default());
    };
    let is_cosigned = |note: &SignedNote| demand.keys.iter().any(|key| note.is_signed_by(key));
    let ask_one = async |url: &Url| {
        let failed = |status, why: &str| {
            Err(Finding(
                status,
                format!(
                    "the witness at {} {why}",
                    url.origin().ascii_serialization()
                ),
            ))
        };
        match tokio::time::timeout(ASK_WAIT, fetch_latest_checkpoint(url, &origin)).await {
            Ok(Ok(Some(note))) if is_cosigned(&note) => Ok(note),
            Ok(Ok(Some(_))) => failed(
                Status::Failure,
                "gave a checkpoint that none of the witnesses' keys cosigned",
            ),
            Ok(Ok(None)) => failed(Status::Failure, "has never cosigned this log"),
            Ok(Err(why)) => failed(Status::Undecided, &format!("could not be asked: {why}")),
            Err(_) => failed(
                Status::Undecided,
                &format!("did not answer in {} s", ASK_WAIT.as_secs()),
            ),
        }
    };
    let (mut notes, mut failures) = (Vec::new(), Vec::new());
    for answer in block_on(async {
        Ok::<_, Fault>(futures_util::future::join_all(urls.iter().map(ask_one)).await)
    })? {
        answer.map_or_else(|failure| failures.push(failure), |note| notes.push(note));
    }
    if demand.quorum.is_some_and(|quorum| notes.len() >= quorum) {
        failures.drain(..).for_each(|Finding(_, why)| say(why));
    }
    Ok((notes, failures))
}

fn witnessed(
    demand: &WitnessPolicy,
    cosigned: &[Option<SignedNote>],
    report: &VerifyReport,
) -> Finding {
    let who = match (demand.quorum, demand.witness_count()) {
        (_, 1) => demand.keys[0].name.clone(),
        (quorum, all) => format!("{} of {all} witnesses", quorum.unwrap_or(all)),
    };
    match demand.witnessed_lines(cosigned.iter().map(Option::as_ref)) {
        Ok(seen) if seen >= report.lines_to_witness => Finding(
            Status::Success,
            format!("every record is cosigned by {who}"),
        ),
        Ok(seen) => Finding(
            Status::Undecided,
            format!("only the first {seen} lines are cosigned by {who}"),
        ),
        Err(why) => Finding(Status::Failure, why),
    }
}

fn chained_calls(
    inputs: &Inputs<'_>,
    options: &Verify,
    outer: (&LogFiles, &VerifyReport),
    key: &Vkey,
) -> Result<Vec<Finding>, Fault> {
    let (given, mut findings) = (inputs.with_inner(outer.0, &options.inner)?, Vec::new());
    let mut logs = BTreeMap::from([(
        outer.1.origin.clone(),
        Some((outer.0.clone(), outer.1.first_seq)),
    )]);
    let links = chained::check(outer.0, |origin| {
        if !logs.contains_key(origin) {
            let mut sound = None;
            if let Some(log) = inputs.log_of(origin, &given)? {
                let report = inputs.verify(&log, key, &[])?;
                let (status, text) = describe(&log, &report);
                findings.push(Finding(
                    status,
                    format!("the inner log {}: {text}", log.path.display()),
                ));
                sound = (status != Status::Failure).then_some((log, report.first_seq));
            }
            logs.insert(origin.into(), sound);
        }
        Ok::<_, Fault>(logs[origin].clone())
    })?;
    findings.push(match links.mismatch {
        Some(why) => Finding(Status::Failure, why),
        None => Finding(
            Status::Success,
            format!(
                "chained calls that are the same in both logs: {}",
                links.matched
            ),
        ),
    });
    findings.extend(links.unchecked_origins.first().map(|origin| {
        let fix = "give that log, with any pruned segments, with --inner";
        Finding(
            Status::Undecided,
            format!(
                "chained calls whose inner record is not at hand: {}, as in {origin}; {fix}",
                links.unchecked
            ),
        )
    }));
    Ok(findings)
}
