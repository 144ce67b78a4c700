//! A server's schema, against a client's arguments.

use ravenclaws_protocol::wire::InputSchema;
use serde_json::{Value, json};

/// The check refuses only what surely does not fit, so it never refuses the same arguments under
/// both a schema and its negation. White space in the arguments changes nothing.
///
/// The input is a schema, a newline, and the arguments.
pub fn schema(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let Some((schema_text, arguments_text)) = text.split_once('\n') else {
        return;
    };
    let Ok(schema) = serde_json::from_str::<Value>(schema_text) else {
        return;
    };
    let Ok(arguments) = serde_json::from_str::<Value>(arguments_text) else {
        return;
    };

    // Whatever the two are, the check ends and does not panic.
    let _ = InputSchema::new(schema_text).check(arguments_text);

    // References can use up the check's steps, and it then refuses whatever it is given. They
    // would also point elsewhere inside the negation.
    let schema_text = schema.to_string();
    if schema_text.contains("$ref") {
        return;
    }
    let compact = arguments.to_string();
    let fits = InputSchema::new(&schema_text).check(&compact).is_ok();
    let fits_when_indented = InputSchema::new(&schema_text)
        .check(&format!("{arguments:#}"))
        .is_ok();
    assert_eq!(fits, fits_when_indented);

    let negation = json!({"not": schema}).to_string();
    assert!(fits || InputSchema::new(&negation).check(&compact).is_ok());
}
