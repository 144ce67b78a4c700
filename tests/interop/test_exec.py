"""`--exec` in both wire formats, with a real server and with a chained instance."""

import json

import pytest

from model import KEY, Model
from scratch import NOTES, Scratch
from terminal import at_terminal

PROVIDERS = ["openai", "anthropic"]


@pytest.mark.registry
@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_readmes_command_works_as_it_is_written(online: Scratch, provider: str) -> None:
    calls = [("filesystem__list_allowed_directories", {}), ("list_directory", {"path": "."})]
    model = Model(provider, [calls, "There is notes.txt."])
    server, prompt = "npx @modelcontextprotocol/server-filesystem /tmp", "List files in the current directory"

    with model.running():
        answer = online.with_env(**model.variables).run([online.binary, "--mcp-client", server, "--exec", prompt])

    allowed, listing = model.checked_results()
    assert (answer, allowed.split()[-1], listing.split()[0]) == ("There is notes.txt.\n", "/tmp", "notes.txt")
    assert set(online.verified_calls()) == {(name, "allow") for name, _ in calls}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_chained_instance_decides_the_agents_calls(scratch: Scratch, provider: str) -> None:
    scratch.write("agent2.toml", "extends = 'strict'")
    calls = [("ravenclaws__read_file", {"path": path}) for path in ["notes.txt", "/etc/passwd"]]
    model = Model(provider, [calls, "Done."])
    command = [scratch.binary, "--mcp-client", "ravenclaws --mcp-server --config agent2.toml", "--exec", "Read"]

    with model.running():
        last = json.loads(scratch.with_env(**model.variables).run([*command, "--json"]).splitlines()[-1])

    read, refused = model.checked_results()
    assert (read, "Denied" in refused) == (NOTES, True)
    assert (last["answer"], last["usage"]) == ("Done.", {"input_tokens": 20, "output_tokens": 4})
    assert ("read_file", "deny") in scratch.verified_calls()
    assert KEY not in (scratch.state / "audit.jsonl").read_text()


def test_each_question_at_the_terminal_stands_alone_and_takes_its_own_answer(scratch: Scratch) -> None:
    calls = [("shell", {"command": "echo one"}), ("shell", {"command": "curl x"}), ("shell", {"command": "echo two"})]
    model = Model("openai", [calls, "Done."])
    user = scratch.with_env(**model.variables)

    with model.running(), at_terminal(user, "--require-approval", "-e", "Go") as terminal:
        terminal.answer("[N]: ", "y\ny")
        meanwhile = terminal.answer("[N]: ", "n")

    ran, _, refused = model.checked_results()
    assert (ran, "at the terminal said no" in refused) == ("one\n", True)
    assert meanwhile.startswith("y\r\ny\r\n")
    assert "`curl` is not an allowed command" in meanwhile
