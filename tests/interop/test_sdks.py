"""The official SDKs as clients. Each checks a result against the tool's output schema."""

import pytest

from scratch import NOTES, SDKS, Scratch, Sdk, decision_of, text_of

pytestmark = pytest.mark.parametrize("sdk", SDKS, ids=str)


def test_an_sdk_lists_and_calls_the_tools_that_the_policy_allows(scratch: Scratch, sdk: Sdk) -> None:
    calls = [("read_file", {"path": "notes.txt"}), ("shell", {"command": "cat notes.txt | tr a-z A-Z"})]

    tools, (read, shell) = scratch.through_sdk(sdk, ["--mcp-server"], calls)

    assert tools == {"shell", "job", "read_file", "list_directory", "search_files"}
    assert text_of(read) == NOTES
    assert shell["structuredContent"] == {"stdout": "THE CAFé OPENS AT NINE.\n", "stderr": "", "exit_code": 0}
    assert scratch.verified_calls() == [("read_file", "allow"), ("shell", "allow")]


def test_an_sdk_gets_the_decision_with_a_denial_and_can_go_on(scratch: Scratch, sdk: Sdk) -> None:
    calls = [("shell", {"command": "rm notes.txt"}), ("read_file", {"path": "notes.txt"})]

    _, (denied, read) = scratch.through_sdk(sdk, ["--mcp-server"], calls)

    decision = decision_of(denied)
    assert denied["isError"]
    assert decision
    assert (decision["effect"], decision["rule"], decision["programs"]) == ("deny", "allowed_shell_commands", ["rm"])
    assert decision["reason"] in text_of(denied)
    assert decision["fix"] in text_of(denied)
    assert text_of(read) == NOTES
    assert scratch.verified_calls() == [("shell", "deny"), ("read_file", "allow")]
