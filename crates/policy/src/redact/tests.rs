use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::patterns::PATTERNS_FILE;
use super::{REDACTION_MARK, Redactor};

#[test]
fn an_escape_does_not_hide_a_secrets_name() {
    assert!(
        !Redactor::default()
            .redact_json(r#"{"pass\u0077ord":"hunter2x"}"#.into())
            .contains("hunter2x")
    );
}

#[test]
fn the_pattern_files_examples_hold() {
    let file: toml::Table = toml::from_str(PATTERNS_FILE).unwrap();
    for case in file["tests"].as_array().unwrap() {
        assert_eq!(
            Redactor::default().redact_text(case["text"].as_str().unwrap()),
            case["expect"].as_str().unwrap()
        );
    }
}

#[test]
fn json_keeps_its_other_bytes_and_escapes_hide_nothing() {
    let redactor = Redactor::new(vec!["s3cret\"value".into()]);
    let json = r#"{"a": "x\ns3\u0063ret\"value", "n": 12345678901234567890123, "b": "\u00e9\\", "c": "\ud800"}"#;
    let expected =
        r#"{"a": "x\n[redacted]", "n": 12345678901234567890123, "b": "\u00e9\\", "c": "\\ud800"}"#;
    assert_eq!(redactor.redact_json(json.into()), expected);
}

#[test]
fn a_known_value_is_redacted_in_each_spelling_and_a_short_one_only_as_a_word() {
    let redactor = Redactor::new(
        ["p@ss word/1", "4711", "true", "1"]
            .map(String::from)
            .into(),
    );
    let text =
        "p%40ss+word%2F1 p%40ss%20word%2F1 cEBzcyB3b3JkLzE= pin 4711, not 147110 or true or 1";
    assert_eq!(
        redactor.redact_text(text),
        "[redacted] [redacted] [redacted]= pin [redacted], not 147110 or true or 1"
    );
}

#[test]
fn a_member_with_a_secrets_name_loses_its_value_and_redacting_again_changes_nothing() {
    let json = r#"{"dbPassword" : "x y", "a": ["token", "kept"], "nextPageToken": "kept", "api_key": "", "token": "é"}"#;
    let once = Redactor::default().redact_json(json.into());
    assert_eq!(
        once,
        json.replace("x y", REDACTION_MARK)
            .replace('é', REDACTION_MARK)
    );
    assert_eq!(Redactor::default().redact_json(once.clone()), once);
}

#[test]
fn a_number_under_a_secrets_name_goes_and_the_json_stays_valid() {
    let json = r#"{"password": 123456, "n": 1, "a": {"api_key":1.5e3}}"#;
    let expected = r#"{"password": "[redacted]", "n": 1, "a": {"api_key":"[redacted]"}}"#;
    assert_eq!(Redactor::default().redact_json(json.into()), expected);
}

#[test]
fn a_known_value_is_found_at_any_place_in_longer_base64() {
    let redactor = Redactor::new(vec!["correct horse battery".into()]);
    for user in ["a", "ab", "abc"] {
        let output = redactor
            .redact_text(&STANDARD_NO_PAD.encode(format!("{user}:correct horse battery\n")))
            .into_owned();
        assert!(
            output.contains(REDACTION_MARK) && output.len() < REDACTION_MARK.len() + 10,
            "{output}"
        );
    }
}

#[test]
fn a_known_value_inside_a_shape_leaves_none_of_the_shape() {
    let redactor = Redactor::new(vec!["012345".into()]);
    assert_eq!(
        redactor.redact_text("x ghp_ab012345abcdefghijABCDEFGHIJ y"),
        "x [redacted] y"
    );
}

#[test]
fn no_cut_of_a_preview_leaves_a_part_of_a_secret() {
    let secret = format!("é&{}", "s3cret".repeat(300));
    let redactor = Redactor::new(vec![secret.clone()]);
    let escaped = secret.replace("é&", r"\u00e9\u0026");
    for before in (0..300).step_by(7) {
        let json = format!(r#"{{"a":"{}{}"}}"#, "x".repeat(before), escaped.repeat(40));
        assert!(!redactor.preview(&json, 256).contains("s3"), "{before}");
    }
    assert_eq!(
        redactor.preview(&format!(r#"{{"a":"{}"}}"#, "x".repeat(99_999)), 8),
        r#"{"a":"xx"#
    );
}
