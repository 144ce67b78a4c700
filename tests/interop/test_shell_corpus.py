"""The shell parser against the one-liners of NL2Bash. They are only ever parsed: many would do harm."""

import json
import subprocess
from pathlib import Path

import pytest

from scratch import Scratch

pytestmark = pytest.mark.corpus


def bash_parses(scratch: Scratch, command: str) -> bool:
    checked = subprocess.run(
        ["bash", "-n"], input=command.encode(), capture_output=True, cwd=scratch.workdir, env=scratch.env, check=False
    )
    return checked.returncode == 0


def test_nearly_every_command_that_bash_parses_has_its_programs_named(scratch: Scratch, corpora: Path) -> None:
    lines = (corpora / "nl2bash/commands.txt").read_text(encoding="utf-8").split("\n")
    commands = [line for line in lines if line and bash_parses(scratch, line)]
    batch = "".join(json.dumps({"tool": "shell", "arguments": {"command": command}}) + "\n" for command in commands)

    output = scratch.run([scratch.binary, "policy", "explain", "--batch"], stdin=batch)

    decisions = map(json.loads, output.removesuffix("\n").split("\n"))
    unparsed = [
        f"{command}\n    {decision['reason']}"
        for command, decision in zip(commands, decisions, strict=True)
        if "programs" not in decision
    ]
    print(f"{len(unparsed)} of {len(commands)} commands were not parsed:", *unparsed, sep="\n")
    assert len(commands) > len(lines) * 0.9
    assert len(unparsed) <= len(commands) * 0.01
