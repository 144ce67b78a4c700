"""The launchers from an empty cache, against the registries that whoever runs the suite is configured for."""

import json
import shutil
import time

import pytest

from repository import ADA, last_commit, start_repository
from scratch import NOTES, TIMEOUT_SECS, Client, Scratch

pytestmark = pytest.mark.registry


def wait_for_tools(client: Client) -> None:
    """A listing waits only so long for a server that is still being installed."""
    deadline = time.monotonic() + TIMEOUT_SECS
    while not client.tools():
        assert time.monotonic() < deadline, "the server listed no tools"
        time.sleep(0.5)


def assert_only_the_installer_had_hosts(user: Scratch) -> None:
    installer, server = user.verified_records("launch")
    assert installer["installs"]
    assert installer["jail"]["kind"] == server["jail"]["kind"] == "landlock"
    assert installer["jail"]["hosts"]
    assert installer["jail"]["write"] == []
    assert server["jail"]["hosts"] == []
    reached = [record["seq"] for record in user.verified_records("connection") if record["allowed"]]
    assert reached
    assert installer["seq"] < min(reached) <= max(reached) < server["seq"]


@pytest.mark.parametrize("launcher", ["npx", "bunx"])
def test_a_launcher_installs_and_runs_the_filesystem_server(online: Scratch, launcher: str) -> None:
    command = [launcher, "@modelcontextprotocol/server-filesystem", online.workdir]
    with online.with_program(launcher).serve("wrap", "--", *command) as client:
        wait_for_tools(client)

        assert client.answer("read_text_file", path=str(online.workdir / "notes.txt")) == NOTES
    assert_only_the_installer_had_hosts(online)


def test_uvx_installs_the_git_server_which_commits_as_the_user(online: Scratch) -> None:
    start_repository(online)
    online.write("new.txt", "new\n")

    with online.serve("wrap", "--", "uvx", "mcp-server-git") as client:
        wait_for_tools(client)
        client.answer("git_add", repo_path=str(online.workdir), files=["new.txt"])
        client.answer("git_commit", repo_path=str(online.workdir), message="Add a file")
        online.write("staged.txt", "staged\n")
        client.answer("git_add", repo_path=str(online.workdir), files=["staged.txt"])
        client.answer("git_reset", repo_path=str(online.workdir))
        client.answer("git_create_branch", repo_path=str(online.workdir), branch_name="topic")
        client.answer("git_checkout", repo_path=str(online.workdir), branch_name="topic")

    assert last_commit(online) == ("Add a file", ADA, ADA)
    assert online.git("show", "HEAD:new.txt") == "new\n"
    assert online.git("status", "--short", "--branch") == "## topic\n?? staged.txt\n"
    assert_only_the_installer_had_hosts(online)


def test_uvx_installs_and_runs_the_time_server(online: Scratch) -> None:
    with online.serve("wrap", "--", "uvx", "mcp-server-time@2026.10.19") as client:
        wait_for_tools(client)
        answer = client.answer("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")

    assert json.loads(answer)["target"]["datetime"].endswith("T21:00:00+09:00")
    assert_only_the_installer_had_hosts(online)


@pytest.mark.parametrize(
    "words", [["npx", "@modelcontextprotocol/server-memory"], ["uvx", "mcp-server-time"]], ids=" ".join
)
def test_the_same_package_installed_again_matches_its_pin(online: Scratch, words: list[str]) -> None:
    for _ in range(2):
        shutil.rmtree(online.home / ".cache", ignore_errors=True)
        with online.serve("wrap", "--", *words) as client:
            wait_for_tools(client)

    assert {record["event"] for record in online.verified_records("pin")} == {"pinned"}
    pins = json.loads(online.run([online.binary, "mcp", "pins", "--json", "--mcp-client", " ".join(words)]))
    assert any("mcp" in line or "modelcontextprotocol" in line for line in pins["servers"][0]["package"])
