"""The fixes that need git work when they are followed. tests/cli/fixes has the others."""

import json
import re
from dataclasses import dataclass

import pytest

from person import person_at
from repository import start_repository
from scratch import Scratch, failure_of, output_of, text_of

TOKEN = "//r.test/:_authToken=k9Qz7Lm2Xw4Rt8Vb6Ny3"


@dataclass
class Example:
    # What the user has done, outside the jail.
    setup: str
    command: str
    is_learnt: bool = False
    # More of the config.
    given: str = ""


EXAMPLES = {
    "a hook's file, behind tail": Example(
        "echo a > ~/words; printf '#!/bin/sh\\ngrep -qs a %s\\n' ~/words > .git/hooks/pre-commit; "
        "chmod +x .git/hooks/*",
        "git commit --allow-empty -m New 2>&1 | tail -n 3; git log -1 --format=%s",
        is_learnt=True,
    ),
    "another repository": Example(
        "git init -q ~/other", "git -C {home}/other/.git/.. status 2>&1 | tail", is_learnt=True
    ),
    "withheld": Example(f"echo {TOKEN} > .npmrc", "git add -A && git ls-files --error-unmatch .npmrc"),
    "skipped": Example(
        "echo A=1 > .env.local; git add -f .env.local; git commit -qm Env; echo A=22 > .env.local", "git commit -am New"
    ),
    "checkout": Example(
        "git switch -qc b; echo A=1 > .env.local; git add -f .env.local; git commit -qm Env; git switch -q main",
        "git switch b",
    ),
    "checkout of an agent's settings": Example(
        "git switch -qc b; echo {} > .mcp.json; git add -f .mcp.json; git commit -qm Servers; git switch -q main",
        "git switch b",
    ),
    "checkout of a read-only file": Example(
        "echo a > A; git add A; git commit -qm A; git switch -qc b; echo b > A; git commit -qam B; git switch -q main",
        "git switch b",
        given='security.read_only_paths = ["A"]',
    ),
    "repository": Example("true", "rm .git/HEAD"),
    "git's config": Example("true", "git config alias.s status"),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_fix_works(scratch: Scratch, name: str) -> None:
    example = EXAMPLES[name]
    command = example.command.replace("{home}", str(scratch.home))
    start_repository(scratch)
    scratch.run(["bash", "-ec", example.setup])
    scratch.write(".git/info/exclude", "ravenclaws.toml\n")
    scratch.write("ravenclaws.toml", f'extends = "developer"\nlimits.approval_secs = 1\n{example.given}')

    # This client cannot be asked, so a question ends as a refusal with its Fix.
    call = [scratch.binary, "mcp", "call", "shell", json.dumps({"command": command})]
    said = scratch.run(["bash", "-c", '"$@" 2>&1; true', "bash", *call])
    fix = re.search(r'Fix: .*add ("[^"]+") to \[security\] (\w+).*`ravenclaws trust`', said)
    assert fix, said
    entry, key = fix.groups()

    if example.is_learnt:
        [grant] = json.loads(scratch.run([scratch.binary, "policy", "learn", "--json"]))["grants"]
        assert (grant["key"], grant["entry"].replace("~", str(scratch.home))) == (key, json.loads(entry))

    scratch.write("ravenclaws.toml", f'extends = "developer"\nsecurity.{key} = [{entry}]\n{example.given}')
    scratch.run([scratch.binary, "trust"])
    with person_at(scratch) as person:
        assert "Fix:" not in output_of(person.shell(command))


def test_the_fix_for_an_agents_own_environment_file_works(scratch: Scratch) -> None:
    scratch.write("ravenclaws.toml", 'extends = "developer"\n')
    start_repository(scratch)
    with person_at(scratch) as person:
        output_of(person.shell("echo A=1 > .env.local"))
        assert "stage it with `git add -f`" in text_of(person.shell("git add -A"))
        assert output_of(person.shell("git add -f .env.local && git diff --cached --name-only")) == ".env.local\n"


def test_the_fix_for_a_key_that_would_enter_a_test_folder_works(scratch: Scratch) -> None:
    scratch.write("tests/a", "")
    start_repository(scratch)
    scratch.write("keys/id_rsa", "hush")
    assert "Fix: ask the user to move it" in failure_of(scratch.shell("mv keys tests/"))
    scratch.run(["mv", "keys", "tests/"])
    assert output_of(scratch.shell("ls tests/keys")) == "id_rsa\n"


def test_the_fix_for_the_checkout_of_a_denied_path_works(scratch: Scratch) -> None:
    command = "git switch b"
    scratch.write("private/a", "a")
    start_repository(scratch)
    scratch.run(["bash", "-ec", "git switch -qc b; echo b > private/a; git commit -qam B; git switch -q main"])
    said = text_of(scratch.shell(command, denied_paths=[f"{scratch.workdir}/private"]))
    assert "that entry of [security] denied_paths" in said
    assert "allowed_paths" not in said
    output_of(scratch.shell(command))
