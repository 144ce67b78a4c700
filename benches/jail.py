"""The jail's table: shell calls and a build, against the same command with no jail."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import IO

from harness import Bench, BenchmarkError, Command, Json, table
from peers import bubblewrap

BASH = ["bash", "-c"]
TRUE = "/bin/true"
GREP = "grep -r needle ."
GREP_OUTPUT = "./0/0.txt:needle\n"
CRATE = "serde_json 1.0.145"
BUILD = "cargo clean --quiet && cargo build --quiet --offline"
FILES_PER_FOLDER = 100
STARTS_PER_ROUND = 50


@dataclass(frozen=True)
class Session:
    """A client of one ravenclaws on stdio."""

    bench: Bench
    requests: IO[bytes]
    replies: IO[bytes]

    def ask(self, method: str, params: Json) -> tuple[Json, float]:
        """The result, and the milliseconds that it took."""
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
        began = time.perf_counter()
        self.requests.write(request)
        self.requests.flush()
        line = self.replies.readline()
        took = time.perf_counter() - began
        reply = json.loads(line or "{}")
        if "result" not in reply:
            raise BenchmarkError(f"{method} was answered with {line!r}")
        return reply["result"], took * 1e3

    def time_shell(self, command: str, expected: str = "") -> float:
        result, took = self.ask("tools/call", {"name": "shell", "arguments": {"command": command}})
        self.bench.calls_made += 1
        ran = result.get("structuredContent", {})
        if (ran.get("stdout"), ran.get("stderr"), ran.get("exit_code")) != (expected, "", 0):
            raise BenchmarkError(f"`{command}` was answered with {result}")
        return took


@contextlib.contextmanager
def session_allowing(bench: Bench, program: str, more: str = "") -> Iterator[Session]:
    """Serves the current folder. `more` is added to the config."""
    config = Path(f"bench-{len(more)}.toml").resolve()
    config.write_text(f'[security]\nallowed_paths = ["."]\nallowed_shell_commands = ["{program}"]\n{more}')
    command: Command = [bench.binary, "--mcp-server", "--config", config]
    with subprocess.Popen(command, env=bench.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdin
        assert server.stdout
        session = Session(bench, server.stdin, server.stdout)
        client = {"name": "bench", "version": "1"}
        session.ask("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
        server.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        yield session


def time_program(bench: Bench, words: list[str], expected: str) -> float:
    """Milliseconds from start to exit. `subprocess` would add its own time to the baseline, and so flatter us."""
    program, env = shutil.which(words[0]) or words[0], bench.env
    reader, writer = os.pipe()
    streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, writer, 1)]
    with os.fdopen(reader, "rb", buffering=0) as pipe:
        began = time.perf_counter()
        pid = os.posix_spawn(program, words, env, file_actions=streams)
        os.close(writer)
        output = pipe.readall()
        _, status = os.waitpid(pid, 0)
        took = time.perf_counter() - began
    if status != 0 or output.decode() != expected:
        raise BenchmarkError(f"{words} exited with {os.waitstatus_to_exitcode(status)} and printed {output!r}")
    return took * 1e3


def median_of(times: int, measure: Callable[[], float]) -> float:
    """The first run only warms the caches."""
    measure()
    return median(measure() for _ in range(times))


def fill(workdir: Path, files: int) -> None:
    """Small files, of which one holds the word that grep looks for, and a secret for the jail to keep."""
    for number in range(files):
        folder = workdir / str(number // FILES_PER_FOLDER)
        folder.mkdir(exist_ok=True)
        (folder / f"{number}.txt").write_text("a line of hay\n" * 20 if number else "needle\n")
    (workdir / ".env").write_text("TOKEN=secret\n")


def make_crate() -> str:
    """Makes a project of the current folder. Returns the folder of the toolchain's programs."""
    toolchain = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    # `cargo init` would add it to our own workspace, which lies above.
    Path("Cargo.toml").write_text('package = { name = "built", edition = "2024" }\n[workspace]\n')
    Path("src").mkdir()
    Path("src/main.rs").write_text("fn main() {}\n")
    subprocess.run(["cargo", "add", "--quiet", CRATE.replace(" ", "@=")], check=True)
    subprocess.run(["cargo", "vendor", "--quiet", "--respect-source-config"], check=True)
    Path(".cargo").mkdir()
    Path(".cargo/config.toml").write_text('source.crates-io.replace-with = "here"\nsource.here.directory = "vendor"\n')
    return f"{toolchain}/bin"


def jail_table(bench: Bench, files: int) -> str:
    baselines = {"bash": BASH, "bubblewrap and bash": bubblewrap() + BASH, "bubblewrap alone": bubblewrap()}

    def rows(name: str, command: str, expected: str, times: int, against: Mapping[str, list[str]]) -> list[list[str]]:
        with session_allowing(bench, Path(command.split(maxsplit=1)[0]).name) as session:
            timers = {"ours": partial(session.time_shell, command, expected)} | {
                baseline: partial(time_program, bench, [*start, command], expected)
                for baseline, start in against.items()
            }
            runs = bench.take_turns({who: partial(median_of, times, timer) for who, timer in timers.items()})
        ours = median(runs["ours"])
        floors = {baseline: median(runs[baseline]) for baseline in against}
        return [
            [f"{name}, against {baseline}", f"{floor:,.2f} ms", f"{ours:,.2f} ms", f"{ours / floor:.2f}"]
            for baseline, floor in floors.items()
        ]

    with contextlib.chdir(bench.new_folder("empty")):
        found = rows(f"`{TRUE}` in an empty workdir", TRUE, "", STARTS_PER_ROUND, baselines)
        # A plain command is started without bash, and any shell syntax brings it in.
        with_bash = {name: start for name, start in baselines.items() if start != bubblewrap()}
        found += rows(f"`{TRUE} ;`, which needs bash", f"{TRUE} ;", "", STARTS_PER_ROUND, with_bash)
    with contextlib.chdir(bench.new_folder("large")):
        fill(Path.cwd(), files)
        # Writing them back would compete with what is timed.
        os.sync()
        found += rows(f"`{TRUE}` among {files:,} files", TRUE, "", STARTS_PER_ROUND, baselines)
        found += rows(f"`grep -r` over {files:,} files", GREP, GREP_OUTPUT, 1, {"bash": BASH})
    with contextlib.chdir(bench.new_folder("build")):
        plain, bench.path = bench.path, f"{make_crate()}:{bench.path}"
        found += rows(f"`cargo build` of {CRATE}", BUILD, "", 1, {"bash": BASH})
        bench.path = plain
    return table(["A `shell` call", "Baseline", "ravenclaws", "Ratio"], found)
