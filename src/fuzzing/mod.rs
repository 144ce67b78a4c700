//! The properties that the targets in `fuzz/` check. `cargo test` runs them too, on the seeds and
//! on seeded random edits of those.

mod evidence;
mod grants;
mod schema;
mod streams;

pub use evidence::{bundle, log, note};
pub use grants::{host, import, path, shell};
pub use ravenclaws_git::git_index;
pub use schema::schema;
pub use streams::{egress, events, frame};

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    const MAX_SPLICED_BYTES: usize = 6;

    fn seeds(target: &str) -> Vec<Vec<u8>> {
        let mut seeds = Vec::new();
        for entry in std::fs::read_dir(format!("fuzz/seeds/{target}")).unwrap() {
            seeds.push(std::fs::read(entry.unwrap().path()).unwrap());
        }
        assert!(!seeds.is_empty(), "`{target}` has no seeds");
        seeds.sort();
        seeds
    }

    /// A seed with a piece of another spliced in.
    fn spliced(target: &str) -> impl Strategy<Value = Vec<u8>> {
        let inputs = (
            select(seeds(target)),
            select(seeds(target)),
            any::<[Index; 2]>(),
            0..MAX_SPLICED_BYTES,
        );
        inputs.prop_map(|(mut bytes, donor, [at, from], length)| {
            let at = at.index(bytes.len());
            let piece = donor[from.index(donor.len())..]
                .iter()
                .copied()
                .take(length);
            bytes.splice(at..at + length % 2, piece);
            bytes
        })
    }

    #[test]
    fn every_seed_holds_its_property() {
        for (target, property) in [
            ("frame", super::frame as fn(&[u8])),
            ("events", super::events),
            ("schema", super::schema),
            ("shell", super::shell),
            ("egress", super::egress),
            ("host", super::host),
            ("path", super::path),
            ("import", super::import),
            ("git_index", super::git_index),
            ("log", super::log),
            ("note", super::note),
            ("bundle", super::bundle),
        ] {
            for seed in seeds(target) {
                property(&seed);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn frames_are_read_as_serde_json_reads_them(bytes in spliced("frame")) {
            super::frame(&bytes);
        }

        #[test]
        fn no_shell_text_hides_an_earlier_command(bytes in spliced("shell")) {
            super::shell(&bytes);
        }

        #[test]
        fn a_schema_and_its_negation_never_both_refuse(bytes in spliced("schema")) {
            super::schema(&bytes);
        }

        #[test]
        fn a_rewritten_index_differs_only_as_asked(bytes in spliced("git_index")) {
            super::git_index(&bytes);
        }
    }
}
