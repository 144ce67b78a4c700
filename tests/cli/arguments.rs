//! A call's arguments against its tool's schema.

use serde_json::json;

use crate::client::{Client, call};
use crate::puppet::{Puppet, everything, older_client, text};
use crate::world::{World, assert_has};

fn with_schema(more: &str) -> (World, Client, Puppet) {
    let (world, client, stage) = older_client(json!({}), more);
    let schema = json!({
        "type": "object", "required": ["id"], "additionalProperties": false,
        "properties": {
            "id": {"type": "integer", "minimum": 1},
            "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "maxItems": 2},
            "note": {"anyOf": [{"type": "string", "pattern": "^[a-z]+$"}, {"type": "null"}]},
            "far": {"$ref": "https://example.test/schema.json"},
        },
        "$defs": {"tag": {"enum": ["bug", "idea"]}},
    });
    let mut server = stage.accept();
    server.greet(json!({"capabilities": everything()}));
    let circle = json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]});
    server.answer(
        "tools/list",
        json!({"tools": [{"name": "a", "inputSchema": schema}, {"name": "circle", "inputSchema": circle}]}),
    );
    (world, client, server)
}

#[test]
fn arguments_that_break_the_schema_are_denied_and_the_denial_says_where() {
    let (world, mut client, mut server) = with_schema("");
    let wrong = [
        (json!({}), "`id`"),
        (json!({"id": "1"}), "`id`"),
        (json!({"id": 0}), "`id`"),
        (json!({"id": null}), "`id`"),
        (json!({"id": 1, "tags": ["bug", "wish"]}), "tags"),
        (json!({"id": 1, "note": "A"}), "note"),
        (json!({"id": 1, "Id": 2}), "Id"),
    ];
    for (arguments, place) in &wrong {
        let denied = client.call("s__a", arguments.clone());
        assert_eq!(denied.denied_by(), "arguments");
        assert_has(denied.text(), place);
    }
    for arguments in [
        json!({"id": 1.0, "tags": ["idea"], "note": null}),
        json!({"id": 12345678901234567890u64, "far": 1, "tags": null}),
    ] {
        client.send(call(1, "s__a", arguments.clone()));
        assert_eq!(
            server.answer("tools/call", text("ran"))["arguments"],
            arguments
        );
        client.result().ok();
    }
    assert_eq!(client.call("s__circle", json!({})).denied_by(), "arguments");
    assert_eq!(world.records("call").len(), wrong.len() + 3);
}

#[test]
fn a_server_whose_schemas_are_wrong_can_be_excused() {
    let (_world, mut client, mut server) = with_schema("validate_arguments = false");
    client.send(call(1, "s__a", json!({"id": "1"})));
    server.answer("tools/call", text("ran"));
    client.result().ok();
}
