//! What arrives from clients, servers and jailed programs.

use ravenclaws_gateway::egress::{Scrubber, SecretValue, parse_dns_question};
use ravenclaws_protocol::wire::events::SseParser;
use ravenclaws_protocol::wire::{Frame, Message};
use serde_json::Value;

/// The scanner agrees with serde_json about what is JSON, and about a request's method and parameters.
pub fn frame(bytes: &[u8]) {
    let theirs = serde_json::from_slice::<Value>(bytes);
    match (Frame::parse(bytes.into(), 128), theirs) {
        (Err(why), theirs) => assert!(theirs.is_err(), "refused valid JSON: {why}"),
        (
            Ok(Frame {
                message: Message::Request { method, params, .. },
                ambiguity: None,
            }),
            Ok(value),
        ) => {
            assert_eq!(value["method"], method);
            assert!(!params.raw().as_str().contains(['\n', '\r']));
            assert!(
                value["params"].is_null()
                    || params.raw().decode::<Value>().ok().as_ref() == Some(&value["params"])
            );
        }
        (Ok(_), Ok(_)) => {}
        // A `Value` cannot hold a huge number or half a surrogate pair, but the syntax must still be sound.
        (Ok(_), Err(_)) => {
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
            assert!(
                serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok(),
                "accepted invalid JSON"
            );
        }
    }
}

/// A stream gives the same events however it is cut into chunks. The first byte says how.
pub fn events(bytes: &[u8]) {
    let [size, stream @ ..] = bytes else { return };
    let read = |size: usize| {
        let mut events = SseParser::new(stream.len());
        let mut found = Vec::new();
        for mut chunk in stream.chunks(size) {
            found.extend(std::iter::from_fn(|| {
                events
                    .read(&mut chunk)
                    .expect("no event is longer than its stream")
            }));
        }
        (found, events.last_id, events.retry)
    };
    assert_eq!(read(usize::from(*size) + 1), read(usize::MAX));
}

/// A DNS question lies within its query and spells its name. No cut of a reply lets a secret through.
pub fn egress(bytes: &[u8]) {
    if let Some((name, length)) = parse_dns_question(bytes) {
        let spelled = &bytes[12..length - 5];
        assert_eq!(name.len(), spelled.len().saturating_sub(1));
        assert!(
            name.bytes()
                .zip(spelled.iter().skip(1))
                .all(|(read, sent)| read == *sent || read == b'.')
        );
    }
    const VALUE: &str = "xyxy-xy";
    let [size, reply @ ..] = bytes else { return };
    let secrets = [SecretValue {
        stand_in: "stand-in".into(),
        value: VALUE.into(),
    }];
    let mut scrubber = Scrubber::inject_secrets(&secrets, &mut Default::default());
    let mut passed: Vec<u8> = reply
        .chunks(usize::from(size % 16) + 1)
        .flat_map(|chunk| scrubber.scrub_chunk(chunk))
        .collect();
    passed.extend(scrubber.finish());
    assert_eq!(passed, scrubber.scrub(reply));
    assert_eq!(memchr::memmem::find(&passed, VALUE.as_bytes()), None);
}
