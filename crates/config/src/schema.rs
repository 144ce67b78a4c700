//! Keeps `policies/config.schema.json` equal to the types that read a config.

use ravenclaws_protocol::Limits;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use crate::SCHEMA;
use crate::file::ConfigFile;

/// The schema of `[limits]`, which is read as a map but has fixed keys.
pub fn limits(_: &mut SchemaGenerator) -> Schema {
    let mut defaults = Limits::default();
    let mut on_large_machine = Limits::for_machine(1 << 10, 1 << 40);
    let mut properties = Map::new();
    for key in Limits::KEYS {
        if let Some((default, max)) = defaults.by_key(key) {
            let mut bounds = json!({"type": "integer", "minimum": 1, "maximum": max});
            // A default that grows with the machine has no one value.
            if on_large_machine
                .by_key(key)
                .is_some_and(|(other, _)| other == default)
            {
                bounds["default"] = json!(default);
            }
            properties.insert(key.to_string(), bounds);
        }
    }
    json_schema!({"type": "object", "additionalProperties": false, "properties": properties})
}

/// Removes null, which TOML does not have, and empty defaults, which an editor would offer.
fn adapt_to_toml(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.retain(|key, value| key != "format" && (key != "default" || value.is_number()));

    // An `Option` lists its own type first, and null second.
    if let Some(Value::Array(types)) = keywords.get("type") {
        keywords.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(values)) = keywords.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(alternatives)) = keywords.shift_remove("anyOf")
        && let [Value::Object(not_null), _] = alternatives.as_slice()
    {
        keywords.extend(not_null.clone());
    }
}

#[test]
fn the_schema_is_that_of_the_types() {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(adapt_to_toml));
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<ConfigFile>();
    schema.insert("title".into(), "ravenclaws.toml".into());
    let text = serde_json::to_string_pretty(&schema).unwrap() + "\n";

    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write("../../policies/config.schema.json", &text).unwrap();
    }
    assert!(
        text == SCHEMA,
        "run this test with UPDATE_SCHEMA=1, and then again"
    );
}
