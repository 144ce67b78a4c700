//! The properties that the targets in `fuzz/` check. `cargo test` runs them too, on the seeds and on generated input.

use std::path::Path;

use serde_json::Value;

use crate::audit::chain::Chain;
use crate::audit::{Key, Verdict, verify};
use crate::policy::shell::Script;
use crate::wire::{Frame, Message};

/// The scanner agrees with serde_json about what is JSON, and about a request's method and parameters.
pub fn frame(bytes: &[u8]) {
    let theirs = serde_json::from_slice::<Value>(bytes);
    match (Frame::parse(bytes.into(), 128), theirs) {
        (Err(why), theirs) => assert!(theirs.is_err(), "refused valid JSON: {why}"),
        (Ok(Frame { message: Message::Request { method, params, .. }, ambiguity: None }), Ok(value)) => {
            assert_eq!(value["method"], method);
            assert!(!params.raw().as_str().contains(['\n', '\r']));
            assert!(
                value["params"].is_null() || params.raw().decode::<Value>().ok().as_ref() == Some(&value["params"])
            );
        }
        (Ok(_), Ok(_)) => {}
        // A `Value` cannot hold a huge number or half a surrogate pair, but the syntax must still be sound.
        (Ok(_), Err(_)) => {
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
            assert!(serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok(), "accepted invalid JSON");
        }
    }
}

/// No text hides a command that stands before it, and quoted text starts nothing.
pub fn shell(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).replace('\0', "");
    let read = |command: String| Script::read(&command, Path::new("/work"), Path::new("/home"), 64);
    if let Ok(script) = read(format!("marker\n{text}")) {
        assert!(script.programs().iter().any(|program| program == "marker"));
    }
    let quoted = read(format!("echo '{}'", text.replace('\'', r"'\''"))).expect("quoted text parses");
    assert!(quoted.programs().is_empty() && quoted.objections.is_empty());
}

/// A signed log with `edit` spliced in verifies only if that changed nothing. The first three bytes say where and how much to cut.
pub fn log(edit: &[u8]) {
    let [high, low, cut, inserted @ ..] = edit else { return };
    let (key, mut chain, mut original) =
        (Key::from_seed(&[7; 32]), Chain { origin: "origin".into(), ..Chain::default() }, Vec::new());
    chain.add_record(&key, "start", r#""format":1,"origin":"origin""#, &mut original);
    chain.add_checkpoint(&key, &mut original);
    chain.add_record(&key, "call", r#""tool":"shell""#, &mut original);
    let known = key.verifier.open(&chain.add_checkpoint(&key, &mut original)).map(|(checkpoint, _)| checkpoint);
    let at = usize::from(u16::from_be_bytes([*high, *low])) % (original.len() + 1);
    let edited = [&original[..at], inserted, &original[(at + usize::from(*cut)).min(original.len())..]].concat();
    match verify(&edited[..], &key.verifier, |_| known.into_iter().collect()) {
        Ok(Verdict::Intact { .. }) => assert_eq!(edited, original),
        Ok(Verdict::UnsignedEnd { .. }) => assert!(edited.starts_with(&original)),
        _ => assert_ne!(edited, original),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    fn seeds(target: &str) -> Vec<Vec<u8>> {
        let folder = std::fs::read_dir(format!("fuzz/seeds/{target}")).unwrap();
        let mut seeds: Vec<_> = folder.map(|entry| std::fs::read(entry.unwrap().path()).unwrap()).collect();
        seeds.sort();
        seeds
    }

    /// A seed with a piece of another spliced in.
    fn spliced(target: &str) -> impl Strategy<Value = Vec<u8>> {
        let seed = || prop::sample::select(seeds(target));
        (seed(), seed(), any::<[prop::sample::Index; 2]>(), 0..6_usize).prop_map(
            |(mut bytes, donor, [at, from], length)| {
                let (at, from) = (at.index(bytes.len()), from.index(donor.len()));
                bytes.splice(at..at + length % 2, donor[from..].iter().copied().take(length));
                bytes
            },
        )
    }

    #[test]
    fn every_seed_holds_its_property() {
        for (target, property) in [("frame", super::frame as fn(&[u8])), ("shell", super::shell), ("log", super::log)] {
            assert!(seeds(target).iter().map(|seed| property(seed)).count() > 0);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn frames_are_read_as_serde_json_reads_them(bytes in spliced("frame")) {
            super::frame(&bytes);
        }

        #[test]
        fn no_shell_text_hides_an_earlier_command(bytes in spliced("shell")) {
            super::shell(&bytes);
        }

        #[test]
        fn no_edit_of_a_log_verifies(at in any::<[u8; 2]>(), cut in 0..3_u8, inserted in prop::collection::vec(0..128_u8, 0..3)) {
            super::log(&[&at[..], &[cut], &inserted].concat());
        }
    }
}
