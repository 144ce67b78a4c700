"""Coding agents as clients. With no model to ask, they go as far as connecting."""

from scratch import NPM_PROGRAMS, Scratch


def test_claude_code_connects(scratch: Scratch) -> None:
    claude = NPM_PROGRAMS / "claude"
    scratch.run([claude, "mcp", "add", "guarded", "--", scratch.binary, "--mcp-server"])

    # It exits with 0 whether or not it could connect.
    listing = scratch.run([claude, "mcp", "list"])

    (status,) = (line for line in listing.splitlines() if line.startswith("guarded:"))
    assert status.endswith(" Connected")
    assert {start["workdir"] for start in scratch.verified_records("start")} == {str(scratch.workdir)}


def test_codex_connects_and_lists_the_tools(scratch: Scratch) -> None:
    codex = NPM_PROGRAMS / "codex"
    scratch.run([codex, "mcp", "add", "guarded", "--", scratch.binary, "--mcp-server"])

    with scratch.talk_to([codex, "app-server"]) as app:
        app.ask({"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "interop", "version": "1"}}})
        app.send({"method": "initialized"})
        (server,) = app.ask({"id": 2, "method": "mcpServerStatus/list", "params": {}})["result"]["data"]

    assert (server["name"], server["serverInfo"]["name"]) == ("guarded", "ravenclaws")
    assert set(server["tools"]) == {"shell", "job", "read_file", "list_directory", "search_files"}
    assert scratch.verified_records("start")
