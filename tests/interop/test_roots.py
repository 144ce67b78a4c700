"""An IDE starts us in the home folder, and names its project as a root."""

import pytest

from scratch import NOTES, SDKS, Scratch, Sdk, decision_of, text_of

pytestmark = pytest.mark.parametrize("sdk", SDKS, ids=str)


def test_the_first_root_becomes_the_workdir(scratch: Scratch, sdk: Sdk) -> None:
    # The space is escaped in the root's URI.
    first = scratch.write("first root/plan.txt", "in the first root\n").parent
    second = scratch.write("second/plan.txt", "in the second root\n").parent
    calls = [
        ("read_file", {"path": "plan.txt"}),
        ("shell", {"command": "cat plan.txt"}),
        ("read_file", {"path": str(second / "plan.txt")}),
    ]

    _, (read, shell, outside) = scratch.through_sdk(
        sdk, ["--mcp-server"], calls, cwd=scratch.home, roots=[first, second]
    )

    assert text_of(read) == text_of(shell) == "in the first root\n"
    assert decision_of(outside)
    assert scratch.verified_calls() == [("read_file", "allow"), ("shell", "allow"), ("read_file", "deny")]


@pytest.mark.parametrize("offer", ["no capability", "no roots", "the home folder"])
def test_without_a_usable_root_the_denial_names_the_workdir_flag(scratch: Scratch, sdk: Sdk, offer: str) -> None:
    roots = {"no capability": None, "no roots": [], "the home folder": [scratch.home]}[offer]
    calls = [("read_file", {"path": "project/notes.txt"})]

    _, (denied,) = scratch.through_sdk(sdk, ["--mcp-server"], calls, cwd=scratch.home, roots=roots)

    assert "--workdir" in text_of(denied)
    assert scratch.verified_calls() == [("read_file", "deny")]


def test_a_root_does_not_replace_a_chosen_workdir(scratch: Scratch, sdk: Sdk) -> None:
    root = scratch.write("other/notes.txt", "in the root\n").parent
    arguments = ["--mcp-server", "--workdir", scratch.workdir]

    _, (read,) = scratch.through_sdk(
        sdk, arguments, [("read_file", {"path": "notes.txt"})], cwd=scratch.home, roots=[root]
    )

    assert text_of(read) == NOTES
