"""A user of ravenclaws who has nothing but a home folder and a project."""

import json
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

SUITE = Path(__file__).resolve().parent
NODE_MODULES = SUITE / "node_modules"
NPM_PROGRAMS = NODE_MODULES / ".bin"
TIMEOUT_SECS = 120

HANDSHAKE = "2025-11-25"
MODERN = "2026-07-28"

# What the `scratch` fixture puts in the project's notes.txt.
NOTES = "The café opens at nine.\n"

Json = dict[str, Any]
Command = Sequence[str | Path]


def text_of(result: Json) -> str:
    """The text that a model would read in a tool's result."""
    return "".join(block["text"] for block in result["content"])


def decision_of(result: Json) -> Json | None:
    """The denial that a tool's result carries, if any."""
    decision: Json | None = result.get("_meta", {}).get("ravenclaws/decision")
    return decision


def node() -> Path:
    """The Node that `run` chose."""
    found = shutil.which("node")
    assert found, "node is not on PATH: start the suite with tests/interop/run"
    return Path(found)


@dataclass(frozen=True)
class Sdk:
    """One of the programs in clients/, and the protocol version that it is to speak."""

    language: str
    version: str

    def __str__(self) -> str:
        return f"{self.language}-{self.version}"

    @property
    def command(self) -> Command:
        if self.language == "python":
            return [sys.executable, SUITE / "clients/python_sdk.py"]
        return [node(), SUITE / "clients/typescript_sdk.js"]


PYTHON_SDK = Sdk("python", HANDSHAKE)
# The pinned TypeScript SDK knows only the versions that begin with a handshake.
SDKS = [PYTHON_SDK, Sdk("python", MODERN), Sdk("typescript", HANDSHAKE)]


@dataclass(frozen=True)
class Conversation:
    """JSON lines to and from a running program."""

    to_program: IO[str]
    from_program: IO[str]

    def send(self, message: Json | str) -> None:
        """A string goes as it is, so that it need not be JSON."""
        print(message if isinstance(message, str) else json.dumps(message), file=self.to_program, flush=True)

    def receive(self) -> Json:
        line = self.from_program.readline()
        assert line, f"the program ended, or was stopped after {TIMEOUT_SECS} s"
        message: Json = json.loads(line)
        return message

    def ask(self, request: Json) -> Json:
        """Returns the reply to `request`, passing over whatever comes before it."""
        self.send(request)
        while True:
            message = self.receive()
            if message.get("id") == request["id"] and "method" not in message:
                return message


@dataclass(frozen=True)
class Scratch:
    """Runs programs with a cleared environment, in the workdir unless told otherwise."""

    binary: Path
    home: Path
    workdir: Path

    @property
    def state(self) -> Path:
        """The default place, since most clients pass HOME on to a server but drop RAVENCLAWS_HOME."""
        return self.home / ".local/state/ravenclaws"

    @property
    def env(self) -> Mapping[str, str]:
        return {"HOME": str(self.home), "PATH": f"{node().parent}:/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}

    def write(self, name: str, content: str) -> Path:
        """Makes a file in the workdir."""
        path = self.workdir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
        return path

    def run(self, command: Command, *, stdin: str = "", status: int = 0) -> str:
        """Returns the output of a command, which must exit with `status`. Pytest shows its stderr after a failure."""
        done = subprocess.run(
            command,
            input=stdin,
            stdout=subprocess.PIPE,
            cwd=self.workdir,
            env=self.env,
            encoding="utf-8",
            timeout=TIMEOUT_SECS,
            check=False,
        )
        assert done.returncode == status, f"{command} exited with {done.returncode}:\n{done.stdout}"
        return done.stdout

    @contextmanager
    def talk_to(self, command: Command, *, cwd: Path | None = None) -> Iterator[Conversation]:
        """Starts a program that speaks JSON lines. It must exit with 0 once its input ends."""
        pipe, cwd = subprocess.PIPE, cwd or self.workdir
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=cwd, env=self.env, encoding="utf-8") as process:
            assert process.stdin
            assert process.stdout
            watchdog = threading.Timer(TIMEOUT_SECS, process.kill)
            watchdog.start()
            try:
                yield Conversation(process.stdin, process.stdout)
            finally:
                process.communicate()
                watchdog.cancel()
        assert process.returncode == 0, f"{command} exited with {process.returncode}"

    def through_sdk(
        self,
        sdk: Sdk,
        arguments: Command,
        calls: Sequence[tuple[str, Json]],
        *,
        cwd: Path | None = None,
        roots: Sequence[Path] | None = None,
    ) -> tuple[set[str], list[Json]]:
        """Has an SDK start the binary, list its tools and make `calls`. Returns the tools' names and the results."""
        job = {
            "command": str(self.binary),
            "args": [str(word) for word in arguments],
            "cwd": str(cwd or self.workdir),
            "version": sdk.version,
            "roots": None if roots is None else [root.as_uri() for root in roots],
            "calls": calls,
        }
        report = json.loads(self.run(sdk.command, stdin=json.dumps(job)))
        assert report["version"] == sdk.version
        return set(report["tools"]), report["results"]

    def verified_records(self, kind: str) -> list[Json]:
        """The log's records of one type. `audit verify` must find the whole log intact."""
        self.run([self.binary, "audit", "verify"])
        records = map(json.loads, (self.state / "audit.jsonl").read_bytes().splitlines())
        return [record for record in records if record["type"] == kind]

    def verified_calls(self) -> list[tuple[str, str]]:
        """The tool and the decision of each call in the log."""
        return [(call["tool"], call["decision"]["effect"]) for call in self.verified_records("call")]
