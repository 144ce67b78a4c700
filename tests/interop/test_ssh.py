"""Git reaches an SSH remote with the user's agent once a person agrees, and nothing in the jail gets that agent."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from person import person_at
from repository import start_repository
from scratch import TIMEOUT_SECS, Command, Scratch, failure_of, output_of, program


@dataclass(frozen=True)
class SshHost:
    user: Scratch
    repository: Path
    url: str
    log: Path

    def logins(self) -> int:
        return self.log.read_text().count("Accepted publickey")

    def subject(self) -> str:
        return self.user.git("-C", self.repository, "log", "-1", "--format=%s", "main").strip()


@contextmanager
def running(command: Command, ready: Path) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + TIMEOUT_SECS
            while not ready.exists():
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.02)
            yield
        finally:
            process.terminate()


@pytest.fixture
def host(scratch: Scratch, tmp_path_factory: pytest.TempPathFactory) -> Iterator[SshHost]:
    """A real sshd. The user's key is in their agent, and in no file."""
    folder = tmp_path_factory.mktemp("ssh")
    for name in ("host", "user"):
        scratch.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    scratch.write_home(".ssh/known_hosts", f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    settings = [f"ListenAddress=127.0.0.1:{port}", f"AuthorizedKeysFile={folder}/user.pub", "StrictModes=no"]
    settings += [f"HostKey={folder}/host", f"PidFile={folder}/pid", "AcceptEnv=GIT_PROTOCOL"]
    # sshd needs a folder in /run, which it gets in a mount namespace of its own.
    own_run = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /run && mkdir /run/sshd && exec "$@"', "sh"]
    sshd = [*own_run, program("sshd"), "-D", "-f", "/dev/null", "-E", folder / "log", *(f"-o{it}" for it in settings)]

    start_repository(scratch)
    scratch.git("clone", "-q", "--bare", ".", folder / "app.git")
    url = f"ssh://root@127.0.0.1:{port}{folder}/app.git"
    scratch.git("remote", "add", "origin", url)
    scratch.git("commit", "-q", "--allow-empty", "-m", "Open at ten")
    user = scratch.with_env(SSH_AUTH_SOCK=folder / "agent")
    with running(sshd, folder / "pid"), running(["ssh-agent", "-D", "-a", folder / "agent"], folder / "agent"):
        user.run(["ssh-add", "-q", folder / "user"])
        (folder / "user").unlink()
        user.run([user.binary, "init"])
        yield SshHost(user, folder / "app.git", url, folder / "log")


def test_a_fetch_and_a_push_use_the_agent_only_once_they_are_approved(host: SshHost) -> None:
    with person_at(host.user) as person:
        for command in ("git fetch", "git push origin main"):
            assert "said no" in failure_of(person.shell(command))
        assert host.logins() == 0

        person.scope = "run"
        output_of(person.shell("git fetch && git pull --ff-only origin main"))
        output_of(person.shell("git fetch"))
        assert len(person.questions) == 3

        output_of(person.shell("git push origin main"))
        output_of(person.shell("git push origin main:second"))

    assert host.subject() == "Open at ten"
    assert len(person.questions) == 5
    assert "for git push origin main:second" in person.questions[-1]


def test_an_allowed_push_asks_nothing_and_a_fetch_still_does(host: SshHost) -> None:
    host.user.write("ravenclaws.toml", 'extends = "developer"\nsecurity.allowed_shell_commands = ["git push"]\n')
    host.user.run([host.user.binary, "trust"])

    with person_at(host.user) as person:
        output_of(person.shell("git push origin main"))
        assert (person.questions, host.subject()) == ([], "Open at ten")
        assert "said no" in failure_of(person.shell("git fetch"))


def test_a_hook_of_an_approved_push_gets_neither_the_agent_nor_the_remote(host: SshHost) -> None:
    attempts = {
        "agent": "ssh-add -l",
        "git": "git ls-remote origin",
        "command": '$GIT_SSH_COMMAND root@127.0.0.1 "cat /etc/passwd"',
    }
    lines = "".join(f"{command} </dev/null >{name}.out || echo {name} refused\n" for name, command in attempts.items())
    host.user.write(".git/hooks/pre-push", f"#!/bin/sh\n{lines}").chmod(0o755)

    with person_at(host.user, "always") as person:
        said = output_of(person.shell("git push origin main"))

    assert "agent refused\ngit refused\n" in said
    assert [(host.user.workdir / f"{name}.out").read_text() for name in attempts] == ["", "", ""]
    assert (len(person.questions), host.logins(), host.subject()) == (1, 1, "Open at ten")


def test_another_repository_at_that_host_is_refused(host: SshHost) -> None:
    with person_at(host.user, "once") as person:
        said = failure_of(person.shell(f"git ls-remote {host.url.replace('app.git', 'other.git')}"))

    assert "allowed_domains" in said
    assert host.logins() == 0


def test_the_failure_of_ssh_is_told(host: SshHost) -> None:
    host.user.run(["ssh-add", "-q", "-D"])

    with person_at(host.user, "once") as person:
        assert "Permission denied" in failure_of(person.shell("git fetch"))
