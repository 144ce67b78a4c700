//! What an auditor is given: logs, bundles of proofs and notes.

use std::path::Path;
use std::sync::LazyLock;

use ravenclaws_audit::witness::WitnessPolicy;
use ravenclaws_audit::{
    Checkpoint, FilePosition, LogFiles, LogIntegrity, LogLines, SignedNote, bundle, verify,
};
use ravenclaws_config::audit::Vkey;

/// From the project's root, where tests and fuzzers run.
const VECTORS: &str = "audit/vectors";
static SAMPLE_LOG: LazyLock<Vec<u8>> = LazyLock::new(sample_log);

/// `original` with a piece cut out and the rest of `edit` put in. Its first three bytes say where and how much to cut.
fn edited(original: &[u8], edit: &[u8]) -> Vec<u8> {
    let [high, low, cut, inserted @ ..] = edit else {
        return original.into();
    };
    let at = usize::from(u16::from_be_bytes([*high, *low])) % (original.len() + 1);
    [
        &original[..at],
        inserted,
        &original[(at + usize::from(*cut)).min(original.len())..],
    ]
    .concat()
}

/// The log of `audit/vectors` as one file: several segments, two keys, and cosignatures.
fn sample_log() -> Vec<u8> {
    let mut lines = LogFiles::new(
        &Path::new(VECTORS)
            .join("log/audit.jsonl")
            .canonicalize()
            .expect("the vectors"),
    )
    .lines()
    .expect("the vectors");
    std::iter::from_fn(|| {
        lines
            .advance()
            .expect("the vectors")
            .then(|| [&lines.line[..], b"\n"].concat())
    })
    .flatten()
    .collect()
}

fn vector(name: &str) -> String {
    std::fs::read_to_string(Path::new(VECTORS).join(name)).expect("the vectors")
}

/// A changed log never verifies with its last checkpoint at hand, under its first key or its last.
fn check_log(changed: &[u8]) {
    let known = Checkpoint::claimed_by(&vector("checkpoint.txt"));
    for key in ["first.vkey", "last.vkey"]
        .map(|name| Vkey::parse_log_key(&vector(name)).expect("the vectors"))
    {
        let lines = LogLines::from_reader(
            std::io::Cursor::new(changed.to_vec()),
            FilePosition::default(),
        );
        match verify(lines, &key, |_| known.iter().cloned().collect()).map(|report| report.verdict)
        {
            Ok(LogIntegrity::Intact { .. }) => assert_eq!(changed, *SAMPLE_LOG),
            Ok(LogIntegrity::UnsignedEnd { .. }) => {
                assert!(changed.starts_with(&SAMPLE_LOG) && changed != *SAMPLE_LOG)
            }
            _ => assert_ne!(changed, *SAMPLE_LOG),
        }
    }
}

/// An edited log verifies only if the edit changed nothing.
pub fn log(edit: &[u8]) {
    check_log(&edited(&SAMPLE_LOG, edit));
}

/// An edited bundle proves no record that the log does not hold.
pub fn bundle(edit: &[u8]) {
    let original = vector("call.tlog-proof");
    let key = Vkey::parse_log_key(&vector("first.vkey")).expect("the vectors");
    let keys = vector("witness.vkeys")
        .lines()
        .map(|line| Vkey::parse_witness_key(line).expect("the vectors"))
        .collect();
    let text = String::from_utf8_lossy(&edited(original.as_bytes(), edit)).into_owned();
    match bundle::check(&text, &key, &key, &WitnessPolicy { keys, quorum: None }) {
        Ok(proofs) => assert!(proofs.iter().all(|proof| {
            SAMPLE_LOG
                .split(|byte| *byte == b'\n')
                .nth(proof.record.seq as usize)
                == Some(proof.record.line.as_bytes())
        })),
        Err(_) => assert_ne!(text, original),
    }
}

/// A note prints as the bytes that it was read from, and only the text that was signed verifies.
pub fn note(edit: &[u8]) {
    let original = vector("checkpoint.txt");
    let key = Vkey::parse_log_key(&vector("last.vkey")).expect("the vectors");
    let text = String::from_utf8_lossy(&edited(original.as_bytes(), edit)).into_owned();
    let note = SignedNote::parse(&text).inspect(|note| assert_eq!(note.to_string(), text));
    match note.filter(|note| note.is_signed_by(&key)) {
        Some(signed) => assert!(original.starts_with(&format!("{}\n", signed.text))),
        None => assert_ne!(text, original),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_edit_of_a_log_verifies(at in any::<[u8; 2]>(), cut in 0..3_u8, inserted in prop::collection::vec(0..128_u8, 0..3)) {
            super::log(&[&at[..], &[cut], &inserted].concat());
        }

        #[test]
        fn no_changed_byte_of_a_log_verifies(at in any::<prop::sample::Index>(), flipped in 1..=255_u8) {
            let mut log = super::SAMPLE_LOG.clone();
            *at.get_mut(&mut log) ^= flipped;
            super::check_log(&log);
        }

        #[test]
        fn no_removed_added_or_reordered_lines_verify(edits in prop::collection::vec((0..5, any::<[prop::sample::Index; 2]>()), 1..3)) {
            let mut lines: Vec<&[u8]> = super::SAMPLE_LOG.split_inclusive(|byte| *byte == b'\n').collect();
            for (kind, [a, b]) in edits {
                let a = a.index(lines.len());
                let b = b.index(lines.len());
                match kind {
                    0 => drop(lines.remove(a)),
                    1 => drop(lines.drain(a.min(b)..a.max(b))),
                    2 => lines.insert(a + 1, lines[b]),
                    3 => lines.swap(a, b),
                    _ => lines.rotate_left(a),
                }
                prop_assume!(!lines.is_empty());
            }
            super::check_log(&lines.concat());
        }

        #[test]
        fn no_edit_of_a_bundle_proves_another_record(at in any::<[u8; 2]>(), cut in 0..3_u8, inserted in prop::collection::vec(32..128_u8, 0..3)) {
            super::bundle(&[&at[..], &[cut], &inserted].concat());
        }
    }

    #[test]
    fn no_cut_at_either_end_of_a_log_verifies() {
        let lines: Vec<&[u8]> = super::SAMPLE_LOG
            .split_inclusive(|byte| *byte == b'\n')
            .collect();
        for at in 0..=lines.len() {
            super::check_log(&lines[..at].concat());
            super::check_log(&lines[at..].concat());
        }
    }
}
