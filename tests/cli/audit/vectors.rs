//! The test vectors in `audit/vectors`. `tests/interop/test_audit.py` has the second verifier read the same ones.

use super::*;

#[test]
fn every_vector_gets_its_status() {
    let cases = fs::read_to_string("audit/vectors/cases.jsonl").unwrap();
    assert!(cases.lines().count() > 50);
    for case in cases.lines().map(|line| line.parse::<Value>().unwrap()) {
        let world = World::new();
        copy(Path::new("audit/vectors"), &world.work);
        for (name, text) in case["files"].as_object().unwrap() {
            match text.as_str() {
                Some(text) => drop(world.write(name, text)),
                None => fs::remove_file(world.path(name)).unwrap(),
            }
        }
        let words: Vec<&str> = case["arguments"]
            .as_array()
            .unwrap()
            .iter()
            .map(|word| word.as_str().unwrap())
            .collect();
        let verified = world.run(&[&["audit", "verify"], &words[..]].concat());
        assert_eq!(
            verified.status, case["status"],
            "{}: {verified:?}",
            case["name"]
        );
    }
}
