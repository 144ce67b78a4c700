//! Keeps `policies/config.schema.json` equal to the types that read a config.

use ravenclaws_protocol::Limits;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

pub fn limits(_: &mut SchemaGenerator) -> Schema {
    let bounds = Limits::KEYS.iter().filter_map(|key| {
        let bound = |(default, most)| json!({"type": "integer", "minimum": 1, "maximum": most, "default": default});
        Some((key.to_string(), Limits::default().by_key(key).map(bound)?))
    });
    json_schema!({"type": "object", "additionalProperties": false, "properties": bounds.collect::<Map<_, _>>()})
}

/// TOML has no null, and an editor would offer each empty default.
fn for_toml(schema: &mut Schema) {
    let Some(keys) = schema.as_object_mut() else {
        return;
    };
    keys.retain(|key, value| key != "format" && (key != "default" || value.is_number()));
    if let Some(Value::Array(types)) = keys.get("type") {
        keys.insert("type".into(), types[0].clone());
    }
    keys.get_mut("enum")
        .and_then(Value::as_array_mut)
        .into_iter()
        .for_each(|all| all.retain(|it| !it.is_null()));
    if let Some([Value::Object(given), _]) = keys
        .shift_remove("anyOf")
        .as_ref()
        .and_then(Value::as_array)
        .map(Vec::as_slice)
    {
        keys.extend(given.clone());
    }
}

#[test]
fn the_schema_is_that_of_the_types() {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(for_toml));
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<super::file::File>();
    schema.insert("title".into(), "ravenclaws.toml".into());
    let text = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write("../../policies/config.schema.json", &text).unwrap();
    }
    assert!(
        text == super::SCHEMA,
        "run this test with UPDATE_SCHEMA=1, and then again"
    );
}
