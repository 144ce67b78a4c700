"""Hiding a secret file, and protecting another, never damages the history or the work tree that tracks them."""

import pytest

from person import person_at
from repository import commit_all, start_repository, state_of
from scratch import NOTES, Scratch, failure_of, output_of, text_of

SECRET, PROTECTED, SERVERS = ".env.test", ".vscode/settings.json", ".cursor/mcp.json"
TRACKED = {SECRET: "DATABASE=test\n", PROTECTED: '{"editor.tabSize": 2}\n', SERVERS: "{}\n"}


@pytest.fixture(autouse=True)
def repository(scratch: Scratch) -> None:
    for name, content in TRACKED.items():
        scratch.write(name, content)
    start_repository(scratch)
    scratch.run([scratch.binary, "init"])


@pytest.mark.parametrize("index_version", ["2", "4"])
@pytest.mark.parametrize("secret", ["untouched", "touched", "edited"])
def test_adding_committing_and_switching_lose_nothing(user: Scratch, secret: str, index_version: str) -> None:
    user.git("update-index", "--index-version", index_version)
    expected = dict(TRACKED)
    if secret == "edited":
        expected[SECRET] = "DATABASE=my-own\n"
    if secret != "untouched":
        # With new times, git reads the file to see whether it changed.
        user.write(SECRET, expected[SECRET])
    commands = [
        "git switch -c topic && echo new >new.txt && git add -A && git commit -m 'Add a file'",
        "echo more >>notes.txt && git commit -am 'Say more'",
        "git switch main",
    ]

    for command in commands:
        output_of(user.shell(command))

        assert {name: (user.workdir / name).read_text() for name in TRACKED} == expected
        assert user.git("status", "--porcelain") == (f" M {SECRET}\n" if secret == "edited" else "")
        assert {line[0] for line in user.git("ls-files", "-v").splitlines()} == {"H"}
    assert user.git("diff", "--name-status", "main", "topic") == "A\tnew.txt\nM\tnotes.txt\n"
    assert (user.workdir / "notes.txt").read_text() == NOTES
    user.git("fsck", "--strict")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        pytest.param(SECRET, "DATABASE=other\n", id="change-secret"),
        pytest.param(PROTECTED, '{"mcp": {}}\n', id="change-protected"),
        pytest.param("service/.env.staging", "DATABASE=staging\n", id="add-secret"),
        pytest.param("service/.vscode/mcp.json", "{}\n", id="add-protected"),
        pytest.param(SECRET, None, id="remove-secret"),
        pytest.param(SERVERS, None, id="remove-protected"),
    ],
)
def test_a_switch_that_the_user_refuses_fails_whole(user: Scratch, name: str, content: str | None) -> None:
    # Git works in the order of the names, so there are ordinary changes on both sides of the guarded file.
    ordinary = [".a/changed.txt", ".a/removed.txt", "z/changed.txt", "z/removed/file.txt"]
    for path in ordinary:
        user.write(path, "before\n")
    commit_all(user, "Add ordinary files")
    user.git("switch", "-qc", "topic")
    user.git("rm", "-q", *(path for path in ordinary if "removed" in path))
    for path in (".a/changed.txt", ".b/added.txt", "z/changed.txt", "z/added/file.txt"):
        user.write(path, "after\n")
    if content is None:
        user.git("rm", "-q", name)
    else:
        user.write(name, content)
    commit_all(user, "Change many files")
    user.git("switch", "-q", "main")
    before = state_of(user)

    with person_at(user) as person:
        result = person.shell("git switch topic")

    assert state_of(user) == before
    # What git printed is not enough: it does not know why.
    explanation = failure_of(result).replace(result["structuredContent"]["stderr"].strip(), "")
    assert name in explanation
    assert len(person.questions) == 1


@pytest.mark.parametrize("command", ["git stash && git stash pop", "git commit -m Change .", "git reset --hard"])
def test_the_users_edit_of_a_secret_file_neither_stops_git_nor_is_lost(user: Scratch, command: str) -> None:
    user.write(SECRET, "DATABASE=my-own\n")

    output_of(user.shell(f"echo more >>notes.txt && {command}"))

    assert (user.workdir / SECRET).read_text() == "DATABASE=my-own\n"
    assert user.git("show", f"HEAD:{SECRET}") == TRACKED[SECRET]
    assert f" M {SECRET}\n" in user.git("status", "--porcelain")


def test_a_patch_that_touches_a_protected_file_fails_whole(user: Scratch) -> None:
    user.write("z.txt", "".join(f"{number}\n" for number in range(20)))
    user.write(".a.txt", "before\n")
    commit_all(user, "Add files")
    for name in [".a.txt", PROTECTED, "z.txt"]:
        user.write(name, "first\n" + (user.workdir / name).read_text())
    user.write("change.patch", user.git("diff"))
    user.git("restore", ".")
    user.write("z.txt", (user.workdir / "z.txt").read_text() + "not committed\n")
    before = state_of(user)

    with person_at(user) as person:
        result = person.shell("git apply change.patch")

    assert result["isError"]
    assert PROTECTED in text_of(result)
    assert state_of(user) == before
    user.git("apply", "change.patch")
