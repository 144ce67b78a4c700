"""The messages that we originate, against the JSON Schemas of the MCP specification."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from scratch import HANDSHAKE, MODERN, Conversation, Json, Scratch

pytestmark = pytest.mark.corpus

CLIENT = {"name": "interop", "version": "1"}
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"

both_eras = pytest.mark.parametrize("version", [HANDSHAKE, MODERN])
handshake_era = pytest.mark.parametrize("version", [HANDSHAKE])
modern_era = pytest.mark.parametrize("version", [MODERN])


@dataclass(frozen=True)
class Checked:
    """A client of one version, which checks each reply against that version's schema."""

    server: Conversation
    version: str
    schema: Json

    def check(self, value: Json, definition: str) -> None:
        Draft202012Validator({**self.schema, "$ref": f"#/$defs/{definition}"}).validate(value)

    def request(self, method: str, params: Json) -> Json:
        meta = {
            VERSION_KEY: MODERN,
            "io.modelcontextprotocol/clientInfo": CLIENT,
            "io.modelcontextprotocol/clientCapabilities": {"roots": {}},
        }
        params = {"_meta": meta, **params} if self.version == MODERN else params
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}

    def result(self, method: str, params: Json, definition: str) -> Json:
        reply = self.server.ask(self.request(method, params))
        self.check(reply, "JSONRPCResultResponse")
        self.check(reply["result"], definition)
        return reply["result"]

    def error(self, method: str, params: Json) -> Json:
        reply = self.server.ask(self.request(method, params))
        self.check(reply, "JSONRPCErrorResponse")
        return reply

    def initialize(self) -> Json:
        hello = {"protocolVersion": HANDSHAKE, "capabilities": {"roots": {}}, "clientInfo": CLIENT}
        result = self.result("initialize", hello, "InitializeResult")
        self.server.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return result


@pytest.fixture
def schema(corpora: Path, version: str) -> Json:
    return json.loads((corpora / f"mcp/schema-{version}.json").read_bytes())


@pytest.fixture
def client(scratch: Scratch, version: str, schema: Json) -> Iterator[Checked]:
    with scratch.talk_to([scratch.binary, "--mcp-server", "--tools", "full", "--allow-write"]) as server:
        yield Checked(server, version, schema)


@pytest.fixture
def client_in_home(scratch: Scratch, version: str, schema: Json) -> Iterator[Checked]:
    with scratch.talk_to([scratch.binary, "--mcp-server"], cwd=scratch.home) as server:
        yield Checked(server, version, schema)


@handshake_era
def test_the_answer_to_initialize_is_valid(client: Checked) -> None:
    assert client.initialize()["protocolVersion"] == HANDSHAKE


@modern_era
def test_the_answer_to_discover_is_valid(client: Checked) -> None:
    assert MODERN in client.result("server/discover", {}, "DiscoverResult")["supportedVersions"]


@both_eras
def test_the_listing_and_the_schemas_in_it_are_valid(client: Checked) -> None:
    tools = client.result("tools/list", {}, "ListToolsResult")["tools"]

    assert {"shell", "write_file", "web_fetch"} <= {tool["name"] for tool in tools}
    for tool in tools:
        Draft202012Validator.check_schema(tool["inputSchema"])
        Draft202012Validator.check_schema(tool.get("outputSchema", {}))


@both_eras
@pytest.mark.parametrize(
    ("tool", "arguments", "is_error"),
    [
        ("shell", {"command": "cat notes.txt"}, False),
        ("shell", {"command": "id"}, True),
        ("read_file", {"path": "notes.txt"}, False),
        ("read_file", {"path": "missing.txt"}, True),
        ("read_file", {"path": 7}, True),
        ("write_file", {"path": "new.txt", "content": "new"}, False),
        ("edit_file", {"path": "notes.txt", "old": "nine", "new": "ten"}, False),
        ("list_directory", {"path": "."}, False),
        ("search_files", {"path": ".", "pattern": "nine"}, False),
        ("web_fetch", {"url": "https://example.invalid/"}, True),
    ],
)
def test_the_result_of_a_call_is_valid(client: Checked, tool: str, arguments: Json, is_error: bool) -> None:
    result = client.result("tools/call", {"name": tool, "arguments": arguments}, "CallToolResult")

    assert result.get("isError", False) == is_error


@both_eras
@pytest.mark.parametrize(
    ("method", "params", "code"),
    [("no/such/method", {}, -32601), ("tools/call", {"name": "no_such_tool"}, -32602), ("tools/call", {}, -32602)],
)
def test_an_error_is_valid(client: Checked, method: str, params: Json, code: int) -> None:
    assert client.error(method, params)["error"]["code"] == code


@both_eras
def test_the_error_for_a_broken_frame_is_valid_but_for_its_null_id(client: Checked) -> None:
    client.server.send('{"jsonrpc": "2.0", "id": ')
    reply = client.server.receive()

    # JSON-RPC 2.0 demands a null id here. The MCP schemas would have it left out.
    assert reply.pop("id") is None
    client.check(reply, "JSONRPCErrorResponse")
    assert reply["error"]["code"] == -32700


@modern_era
def test_the_error_for_an_unknown_version_is_valid(client: Checked) -> None:
    reply = client.error("tools/list", {"_meta": {VERSION_KEY: "2999-01-01"}})

    client.check(reply, "UnsupportedProtocolVersionError")


@modern_era
def test_the_acknowledgement_of_a_subscription_is_valid(client: Checked) -> None:
    client.server.send(client.request("subscriptions/listen", {"notifications": {"toolsListChanged": True}}))

    client.check(client.server.receive(), "SubscriptionsAcknowledgedNotification")


@handshake_era
def test_the_request_for_roots_is_valid(client_in_home: Checked) -> None:
    client_in_home.initialize()

    client_in_home.check(client_in_home.server.receive(), "ListRootsRequest")


@modern_era
def test_the_question_about_roots_is_valid(client_in_home: Checked) -> None:
    call = {"name": "read_file", "arguments": {"path": "notes.txt"}}

    result = client_in_home.result("tools/call", call, "InputRequiredResult")

    assert result["resultType"] == "input_required"
    assert [question["method"] for question in result["inputRequests"].values()] == ["roots/list"]
