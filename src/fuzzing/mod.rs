//! The properties that the targets in `fuzz/` check. `cargo test` runs them too, on the seeds and on generated input.

mod evidence;
mod grants;
mod streams;

pub use evidence::{bundle, log, note};
pub use grants::{host, import, path, shell};
pub use streams::{egress, events, frame};

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    fn seeds(target: &str) -> Vec<Vec<u8>> {
        let folder = std::fs::read_dir(format!("fuzz/seeds/{target}")).unwrap();
        let mut seeds: Vec<_> = folder
            .map(|entry| std::fs::read(entry.unwrap().path()).unwrap())
            .collect();
        seeds.sort();
        seeds
    }

    /// A seed with a piece of another spliced in.
    fn spliced(target: &str) -> impl Strategy<Value = Vec<u8>> {
        let seed = || prop::sample::select(seeds(target));
        (
            seed(),
            seed(),
            any::<[prop::sample::Index; 2]>(),
            0..6_usize,
        )
            .prop_map(|(mut bytes, donor, [at, from], length)| {
                let (at, from) = (at.index(bytes.len()), from.index(donor.len()));
                bytes.splice(
                    at..at + length % 2,
                    donor[from..].iter().copied().take(length),
                );
                bytes
            })
    }

    #[test]
    fn every_seed_holds_its_property() {
        for (target, property) in [
            ("frame", super::frame as fn(&[u8])),
            ("events", super::events),
            ("shell", super::shell),
            ("egress", super::egress),
            ("host", super::host),
            ("path", super::path),
            ("import", super::import),
            ("log", super::log),
            ("note", super::note),
            ("bundle", super::bundle),
        ] {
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
    }
}
