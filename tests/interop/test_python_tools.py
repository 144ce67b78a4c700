"""Tools from `pip --user`, pipx and `uv tool`, whether the user or the agent installed them; and pre-commit."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from forge import Forge
from loopback import Certificates, knowing_the_names
from person import person_at
from repository import commit_all, last_commit, start_repository
from scratch import PEERS, Scratch, failure_of, output_of, program

OFFLINE = "--no-index --find-links wheels"
PIP_USER = f"python3 -m pip install -q --user --break-system-packages --no-compile {OFFLINE}"
INSTALLERS = {
    "pip": PIP_USER,
    "uv": f"uv tool install -q --no-managed-python {OFFLINE}",
    "pipx": 'pipx install -q --backend uv --pip-args="--no-index --find-links=$PWD/wheels"',
}

HOOK = "{id: judge, name: judge, entry: judge.sh, language: script, always_run: true}"
JUDGE = '#!/bin/sh\necho "jailed: $RAVENCLAWS_JAIL" >judged\n! grep -q forbidden notes.txt\n'


@pytest.fixture
def developer(scratch: Scratch) -> Scratch:
    """A user with Python, pip and uv on PATH, and not the suite's own packages."""
    shutil.copytree(PEERS / "wheels", scratch.workdir / "wheels")
    scratch.write(".gitignore", "wheels\njudged\n")
    shutil.copy(program("uv"), scratch.write_home(".local/bin/uv", ""))
    python = Path(sys.executable).resolve().parent
    return scratch.with_env(PATH=f"{scratch.home}/.local/bin:{python}:{scratch.env['PATH']}")


def install_as_user(user: Scratch, installer: str, package: str) -> None:
    if installer == "pipx":
        install_as_user(user, "uv", "pipx")
    user.run(["bash", "-c", f"{INSTALLERS[installer]} {package}"])


def make_hook_repository(user: Scratch, folder: Path) -> None:
    hooks = replace(user, workdir=folder)
    hooks.write(".pre-commit-hooks.yaml", f"[{HOOK}]")
    hooks.write("judge.sh", JUDGE).chmod(0o755)
    start_repository(hooks)
    hooks.git("tag", "v1")


def use_hook_from(user: Scratch, repository: str | Path) -> None:
    user.write(".pre-commit-config.yaml", f"repos:\n- repo: {repository}\n  rev: v1\n  hooks: [id: judge]\n")
    start_repository(user)
    user.run(["pre-commit", "install"])


@pytest.mark.parametrize("installer", INSTALLERS)
def test_a_commit_runs_the_hooks_that_the_user_has_installed(developer: Scratch, installer: str) -> None:
    install_as_user(developer, installer, "pre-commit")
    make_hook_repository(developer, developer.home / "hooks")
    use_hook_from(developer, developer.home / "hooks")
    developer.write("notes.txt", "By the user.\n")
    commit_all(developer, "Run the hooks once")
    assert (developer.workdir / "judged").read_text() == "jailed: \n"

    output_of(developer.shell("echo more >>notes.txt && git commit -am 'Say more'"))
    refused = failure_of(developer.shell("echo forbidden >>notes.txt && git commit -am 'Say too much'"))

    assert (developer.workdir / "judged").read_text() == "jailed: 1\n"
    assert last_commit(developer)[0] == "Say more"
    assert "Failed" in refused


def test_pre_commit_clones_the_hooks_that_init_saw_and_nothing_else(
    developer: Scratch, forge: Forge, certificates: Certificates
) -> None:
    install_as_user(developer, "uv", "pre-commit")
    for name in ("public-hooks", "public-other"):
        make_hook_repository(developer, forge.folder / name)
    use_hook_from(developer, f"{forge.url}/git/public-hooks")
    user = knowing_the_names(developer).with_env(GIT_SSL_CAINFO=certificates.authority)
    user.run([user.binary, "init"])

    with person_at(user) as person:
        output_of(person.shell("echo more >>notes.txt && git commit -am 'Say more'"))
        assert person.questions == []
        failure_of(person.shell(f"git ls-remote {forge.url}/git/public-other"))

    assert (user.workdir / "judged").read_text() == "jailed: 1\n"
    assert not any("public-other" in request.path for request in forge.received)


@pytest.mark.parametrize("installer", INSTALLERS)
def test_what_the_agent_installs_lasts_and_is_not_the_users(developer: Scratch, installer: str) -> None:
    if installer == "pipx":
        install_as_user(developer, "uv", "pipx")

    output_of(developer.shell(f"{INSTALLERS[installer]} identify"))

    assert '"plain-text"' in output_of(developer.shell("identify-cli notes.txt"))
    assert not list((developer.home / ".local").rglob("identify*"))
