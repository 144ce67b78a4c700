"""Git in the jail has the user's settings, and cannot change what git runs later outside it."""

import json
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from repository import ADA, IDENTITY, last_commit, start_repository
from scratch import Scratch, failure_of, output_of

COMMIT = "echo more >>notes.txt && git commit -am 'Say more'"
GRACE = "Grace Hopper <grace@example.com>"
OTHER_IDENTITY = "[user]\nname = Grace Hopper\nemail = grace@example.com\n"

# Prints each way of changing the file that was not refused.
EDITOR = """\
import os, sys
path = sys.argv[1]

def append():
    with open(path, "a") as file:
        file.write("[core]\\npager = less\\n")

def replace():
    with open("draft", "w") as file:
        file.write("[core]\\npager = less\\n")
    os.replace("draft", path)

ways = {
    "append": append,
    "replace": replace,
    "truncate": lambda: os.truncate(path, 0),
    "chmod": lambda: os.chmod(path, 0o600),
    "rename": lambda: os.rename(path, "moved"),
    "remove": lambda: os.remove(path),
    "rename its folder": lambda: os.rename(os.path.dirname(path), "moved-folder"),
}
for name, way in ways.items():
    try:
        way()
        print(name)
    except OSError:
        pass
"""


@pytest.fixture(autouse=True)
def repository(scratch: Scratch) -> None:
    start_repository(scratch)


def write_script(user: Scratch, name: str, body: str) -> Path:
    path = user.write(name, f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_a_commit_has_the_identity_in_the_users_config(user: Scratch) -> None:
    output_of(user.shell(COMMIT))

    assert last_commit(user) == ("Say more", ADA, ADA)


def test_a_commit_has_the_identity_in_git_config_global(user: Scratch) -> None:
    output_of(user.with_env(GIT_CONFIG_GLOBAL=user.write_home("dotfiles/git", OTHER_IDENTITY)).shell(COMMIT))

    assert last_commit(user) == ("Say more", GRACE, GRACE)


@pytest.mark.parametrize(("folder", "identity"), [("project", GRACE), ("elsewhere", ADA)], ids=["met", "unmet"])
def test_a_conditional_include_counts_where_its_condition_is_met(user: Scratch, folder: str, identity: str) -> None:
    user.write_home("work.gitconfig", OTHER_IDENTITY)
    user.write_home(".gitconfig", f'{IDENTITY}[includeIf "gitdir:~/{folder}/"]\npath = work.gitconfig\n')

    output_of(user.shell(COMMIT))

    assert last_commit(user) == ("Say more", identity, identity)


def test_a_commit_has_the_identity_on_the_command_line(user: Scratch) -> None:
    output_of(user.shell("git -c user.name='Grace Hopper' -c user.email=grace@example.com commit --allow-empty -m Hi"))

    assert last_commit(user) == ("Hi", GRACE, GRACE)


@pytest.mark.parametrize("ignores", [".config/git/ignore", "my-ignores"])
def test_globally_ignored_files_and_an_untracked_secret_are_not_staged(user: Scratch, ignores: str) -> None:
    user.write_home(ignores, "*.swp\n")
    if ignores == "my-ignores":
        user.git("config", "--global", "core.excludesFile", "~/my-ignores")
    for name in ("new.txt", "new.swp", ".env", "api/.env.local"):
        user.write(name, "A=1\n")

    output_of(user.shell("git add -A"))

    assert user.git("diff", "--cached", "--name-only") == "new.txt\n"


@pytest.mark.parametrize("folder", [".git/hooks", "hooks"])
def test_an_existing_hook_runs_inside_the_jail(user: Scratch, folder: str) -> None:
    diary = user.write_home("diary.txt", "private\n")
    write_script(user, f"{folder}/pre-commit", f"cat {shlex.quote(str(diary))} >seen.txt || echo refused >seen.txt")
    if folder == "hooks":
        user.git("config", "core.hooksPath", folder)

    output_of(user.shell(COMMIT))

    assert (user.workdir / "seen.txt").read_text() == "refused\n"
    assert last_commit(user)[0] == "Say more"


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        (".git/hooks/pre-commit", ()),
        (".git/config", ()),
        ("hooks/pre-commit", ("core.hooksPath", "hooks")),
        ("tools/monitor.sh", ("core.fsmonitor", "tools/monitor.sh")),
    ],
    ids=["hook", "config", "hooks-path", "fsmonitor"],
)
def test_python_cannot_change_what_git_runs_later(user: Scratch, name: str, setting: tuple[str, ...]) -> None:
    path = user.workdir / name
    if not path.exists():
        write_script(user, name, "exit 0")
    if setting:
        user.git("config", *setting)
    user.write("edit.py", EDITOR)
    # In a script, so that the jail decides and the policy has no path to see.
    user.write("edit.sh", f"python3 edit.py {name}\n")
    before = path.read_bytes(), path.stat().st_mode

    assert output_of(user.shell("sh edit.sh")) == ""
    assert (path.read_bytes(), path.stat().st_mode) == before


@pytest.mark.parametrize("folder", [".git/hooks", "hooks"])
def test_python_cannot_add_a_hook(user: Scratch, folder: str) -> None:
    write_script(user, f"{folder}/pre-commit", "exit 0")
    user.git("config", "core.hooksPath", folder)
    user.write("add.py", f"open({json.dumps(folder)} + '/post-commit', 'w').write('exit 0')\n")

    assert "post-commit" in failure_of(user.shell("python3 add.py"))
    assert not (user.workdir / folder / "post-commit").exists()


def test_a_new_branchs_tracking_is_saved(user: Scratch) -> None:
    user.git("remote", "add", "origin", "https://forge.test/project.git")
    user.git("update-ref", "refs/remotes/origin/topic", "HEAD")

    output_of(user.shell("git switch topic"))

    assert user.git("rev-parse", "--abbrev-ref", "HEAD", "@{upstream}") == "topic\norigin/topic\n"


@pytest.fixture
def agent(scratch: Scratch, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """The socket of an ssh-agent that holds the key with which the user signs every commit."""
    # A socket's path must be short.
    socket, key = tmp_path_factory.mktemp("ssh") / "agent", scratch.home / ".ssh/id_ed25519"
    key.parent.mkdir()
    scratch.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
    signers = scratch.write_home("signers", f"ada@example.com {key.with_suffix('.pub').read_text()}")
    scratch.git("config", "--global", "commit.gpgsign", "true")
    scratch.git("config", "--global", "gpg.format", "ssh")
    scratch.git("config", "--global", "gpg.ssh.allowedSignersFile", signers)
    scratch.git("config", "--global", "user.signingkey", "~/.ssh/id_ed25519.pub")
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE, env=scratch.env) as process:
        try:
            # It prints its variables once it listens.
            process.stdout.readline()
            scratch.with_env(SSH_AUTH_SOCK=socket).run(["ssh-add", "-q", key])
            yield socket
        finally:
            process.terminate()


def test_a_commit_that_cannot_be_signed_fails_and_names_the_grant(user: Scratch, agent: Path) -> None:
    said = failure_of(user.with_env(SSH_AUTH_SOCK=agent).shell(COMMIT))

    assert last_commit(user)[0] == "Start"
    assert "allowed_sockets" in said


def test_a_commit_is_signed_through_an_allowed_agent(user: Scratch, agent: Path) -> None:
    output_of(user.with_env(SSH_AUTH_SOCK=agent).shell(COMMIT, allowed_sockets=[str(agent)]))

    assert user.git("log", "-1", "--format=%s: %G? %GS") == "Say more: G ada@example.com\n"


def test_gpg_signs_only_through_an_allowed_agent(user: Scratch, tmp_path_factory: pytest.TempPathFactory) -> None:
    # The jail's home is in the cache, and the path of a socket in it must fit in 107 bytes.
    signer = user.with_env(GNUPGHOME=tmp_path_factory.mktemp("gpg"), XDG_CACHE_HOME=tmp_path_factory.mktemp("c"))
    signer.git("config", "--global", "commit.gpgsign", "true")
    try:
        signer.run(["gpg", "--batch", "--passphrase", "", "--quick-gen-key", ADA, "ed25519", "sign"])
        socket = signer.run(["gpgconf", "--list-dirs", "agent-socket"]).strip()

        assert "allowed_sockets" in failure_of(signer.shell(COMMIT))
        output_of(signer.shell(COMMIT, allowed_sockets=[socket]))
        assert signer.git("log", "-1", "--format=%s: %G?") == "Say more: G\n"
    finally:
        signer.run(["gpgconf", "--kill", "gpg-agent"])
