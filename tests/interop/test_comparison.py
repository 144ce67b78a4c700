"""A program does in the jail just what it does outside, or is refused with a note. See comparison/cases.toml."""

import os
import shutil
import signal
import subprocess
import time
import tomllib
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from repository import IDENTITY
from scratch import SUITE, TIMEOUT_SECS, Scratch, text_of

FOLDER = SUITE / "comparison"
# Root has no capabilities in the jail, so it has none outside either.
WITHOUT_CAPABILITIES = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")


@dataclass(frozen=True)
class Case:
    name: str
    prints: str
    setup: str = ""
    command: str = "bash case.sh"
    script: str = ""
    workdir: str = ""
    status: int = 0
    stopped: bool = False
    refused: str | None = None
    programs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    stdout: str
    stderr: str
    status: int | None
    files: dict[str, tuple[int, bytes | str | None]]


CASES = [Case(**row) for row in tomllib.loads((FOLDER / "cases.toml").read_text())["case"]]


def files_in(folder: Path) -> dict[str, tuple[int, bytes | str | None]]:
    """Each path with its mode and content. Of a repository, whose files hold times, only the locks that are left."""
    files = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if ".git" in name.parts and path.suffix != ".lock":
            continue
        content = str(path.readlink()) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        files[str(name)] = (path.lstat().st_mode, content)
    return files


def wait_for(path: Path) -> None:
    deadline = time.monotonic() + TIMEOUT_SECS
    while not path.exists():
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.01)


def run_unjailed(user: Scratch, case: Case) -> Outcome:
    wrapper = user.wrapper or (WITHOUT_CAPABILITIES if os.geteuid() == 0 else ())
    with subprocess.Popen(
        [*wrapper, "bash", "--norc", "-c", case.command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=user.workdir / case.workdir,
        env=user.env,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            if case.stopped:
                wait_for(user.workdir / "ready")
                os.killpg(process.pid, signal.SIGTERM)
            stdout, stderr = process.communicate(timeout=TIMEOUT_SECS)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    status = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return Outcome(stdout, stderr, None if case.stopped else status, files_in(user.workdir))


def run_jailed(user: Scratch, case: Case) -> tuple[Outcome, str]:
    """Also returns what a model would read."""
    with replace(user, workdir=user.workdir / case.workdir).serve_config('extends = "developer"') as client:
        results = [client.call("shell", command=case.command, background=case.stopped)]
        if case.stopped:
            wait_for(user.workdir / "ready")
            results.append(client.call("job", id=1, stop=True))
    assert all("structuredContent" in result for result in results), text_of(results[0])
    parts = [result["structuredContent"] for result in results]
    stdout, stderr = ("".join(part[stream] for part in parts) for stream in ("stdout", "stderr"))
    return Outcome(stdout, stderr, parts[-1]["exit_code"], files_in(user.workdir)), text_of(results[-1])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name.replace(" ", "_"))
def test_the_jail_changes_nothing(user: Scratch, case: Case) -> None:
    user.write_home(".gitconfig", IDENTITY)
    user.write("case.sh", case.script)
    for name in case.programs:
        shutil.copy(FOLDER / name, user.workdir)
    user.run(["bash", "-ec", case.setup])
    start = user.home / "start"
    user.run(["cp", "-a", user.workdir, start])

    unjailed = run_unjailed(user, case)
    user.workdir.rename(user.home / "unjailed")
    start.rename(user.workdir)
    before = files_in(user.workdir)
    jailed, told = run_jailed(user, case)

    assert (unjailed.stdout, unjailed.status) == (case.prints, None if case.stopped else case.status), unjailed.stderr
    if case.refused is None:
        assert jailed == unjailed, told
    else:
        assert jailed.status != 0, told
        assert case.refused in told
        assert {name: jailed.files.get(name) for name in before} == before


def test_sh_finds_every_file_in_twenty_runs_on_busy_cores(scratch: Scratch) -> None:
    (case,) = (case for case in CASES if case.name == "sh globs while its background jobs end")
    scratch.run(["bash", "-ec", case.setup])

    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            busy = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(busy.kill)
        client = stack.enter_context(scratch.serve_config('extends = "developer"'))
        counts = [client.answer("shell", command=f"rm -f in/*/*.gz; {case.command}") for _ in range(20)]

    assert counts == [case.prints] * 20
