#!/usr/bin/env python3
"""Compares two builds of ravenclaws in one run, and prints Markdown.

The two take turns on one core. Each row has the median of the ratios of all rounds, so above 1 is slower.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import rules
from harness import KIT, Bench, BenchmarkError, Command, Load, table
from jail import GREP, GREP_OUTPUT, STARTS_PER_ROUND, TRUE, fill, median_of, session_allowing
from over_http import driver, free_port, serving
from run import build_kit, machine, positive

FILES = 20_000
SERVERS = 200
STARTS = 10


@dataclass(frozen=True)
class Case:
    """`measure` returns one figure for each of the `rows`."""

    rows: list[str]
    measure: Callable[[Bench], list[float]]
    folder: str = "empty"


def proxied(load: Load, figures: list[str], bench: Bench, *flags: str) -> list[float]:
    measured = bench.drive(load, [bench.binary, *flags, "wrap", "--"])
    return [float(measured[figure]) for figure in figures]


def start_up(bench: Bench) -> list[float]:
    return [median(proxied(Load("", 64, 1, 1), ["startup_ms"], bench)[0] for _ in range(STARTS))]


def synced(bench: Bench) -> list[float]:
    config = bench.folder / "sync.toml"
    config.write_text('[audit]\ndurability = "sync"\n')
    return proxied(Load("", 64, 1, 500), ["p50_us"], bench, "--config", str(config))


def many_servers(bench: Bench) -> list[float]:
    entry = f'command = "{KIT / "echo_server"}"\nargs = ["25"]\nauto_approve = ["*"]'
    config = bench.folder / "many.toml"
    config.write_text("".join(f'[[mcp.servers]]\nname = "s{number}"\n{entry}\n' for number in range(SERVERS)))
    measured = bench.drive_whole(Load("", 64, 1, 2_000), [bench.binary, "--config", config, "--mcp-server"])
    return [measured["startup_ms"], measured["p50_us"]]


def over_http(bench: Bench) -> list[float]:
    with serving(bench, [KIT / "http_echo"], None) as echo:
        assert echo.stdout
        upstream = f"http://127.0.0.1:{int(echo.stdout.readline())}/mcp"
        port = free_port()
        command: Command = [bench.binary, "--http", f":{port}", "wrap", "--", upstream]
        with serving(bench, command, port):
            url = f"http://127.0.0.1:{port}/mcp"
            return [json.loads(bench.output_of(driver(url, "echo", clients, 1)))["p50_us"] for clients in (1, 32)]


def shell(command: str, expected: str, times: int, bench: Bench) -> list[float]:
    with session_allowing(bench, Path(command.split(maxsplit=1)[0]).name) as session:
        return [median_of(times, partial(session.time_shell, command, expected))]


def decision(bench: Bench) -> list[float]:
    calls, config = bench.folder / "calls", bench.folder / "rules.toml"
    calls.write_text(rules.CALL * rules.DECISIONS)
    shape = rules.SHAPES["One pattern, a regex each"]
    config.write_text(rules.SERVER + "".join(f'[[rules]]\neffect = "deny"\n{shape(n)}\n' for n in range(rules.FEW)))
    return [rules.seconds(bench, config, calls) * 1e3]


def verifying(log: Bench, bench: Bench) -> list[float]:
    """Both builds read the same log."""
    began = time.perf_counter()
    log.output_of([bench.binary, "audit", "verify"])
    return [(time.perf_counter() - began) * 1e3]


def cases(log: Bench) -> list[Case]:
    return [
        Case(["64 B, µs", "Its 99th percentile, µs"], partial(proxied, Load("", 64, 1, 10_000), ["p50_us", "p99_us"])),
        Case(["10 KB, µs"], partial(proxied, Load("", 10_000, 1, 3_000), ["p50_us"])),
        Case(["1 MB, µs"], partial(proxied, Load("", 1_000_000, 1, 40), ["p50_us"])),
        Case(["20 MB, µs"], partial(proxied, Load("", 20_000_000, 1, 3), ["p50_us"])),
        Case(
            ["64 B with 32 in flight, µs a call", "Its peak memory, MiB"],
            partial(proxied, Load("", 64, 32, 30_000), ["us_per_call", "peak_rss_mib"]),
        ),
        Case(["64 B with `sync`, µs"], synced),
        Case(["Start-up, ms"], start_up),
        Case([f"Start-up with {SERVERS} servers, ms", "Their latency, µs"], many_servers),
        Case(["Over HTTP, µs", "The same with 32 clients, µs"], over_http),
        Case([f"`{TRUE}`, ms"], partial(shell, TRUE, "", STARTS_PER_ROUND)),
        Case([f"`{TRUE} ;`, ms"], partial(shell, f"{TRUE} ;", "", STARTS_PER_ROUND)),
        Case([f"`{TRUE}` among {FILES:,} files, ms"], partial(shell, TRUE, "", STARTS_PER_ROUND), "large"),
        Case([f"`grep -r` over {FILES:,} files, ms"], partial(shell, GREP, GREP_OUTPUT, 1), "large"),
        Case([f"{rules.DECISIONS:,} decisions, ms"], decision),
        Case(["Verifying a log, ms"], partial(verifying, log)),
    ]


def rows_of(case: Case, before: Bench, after: Bench) -> list[list[str]]:
    runs = before.take_turns({"before": partial(case.measure, before), "after": partial(case.measure, after)})
    rows = []
    for index, name in enumerate(case.rows):
        old = [figures[index] for figures in runs["before"]]
        new = [figures[index] for figures in runs["after"]]
        low, middle, high = quantiles([b / a for a, b in zip(old, new, strict=True)], n=4)
        rows.append([name, f"{median(old):,.1f}", f"{median(new):,.1f}", f"{middle:.2f}", f"{low:.2f} to {high:.2f}"])
    return rows


def new_bench(binary: Path, folder: Path, rounds: int) -> Bench:
    (folder / "home").mkdir(parents=True)
    return Bench(binary.resolve(strict=True), folder, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)
    parser.add_argument("--rounds", type=positive, default=11, help="turns that each build gets (default: 11)")
    parser.add_argument("--only", default="", help="make just the rows whose name has this text")
    options = parser.parse_args()
    rounds = max(options.rounds, 2)

    build_kit()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory(dir=KIT.parent, prefix="bench-") as name:
        folder = Path(name)
        before = new_bench(options.before, folder / "one", rounds)
        after = new_bench(options.after, folder / "two", rounds)
        log = new_bench(options.before, folder / "log", rounds)
        (folder / "empty").mkdir()
        (folder / "large").mkdir()
        fill(folder / "large", FILES)
        with contextlib.chdir(folder / "empty"):
            proxied(Load("", 64, 32, 100_000), [], log)
        os.sync()

        rows = []
        for case in cases(log):
            if any(options.only in row for row in case.rows):
                with contextlib.chdir(folder / case.folder):
                    rows += rows_of(case, before, after)
    print(f"Medians of {rounds} rounds on one core of {machine()}.\n")
    print(table(["Case", "Before", "After", "Ratio", "Middle half of the rounds"], rows))


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"benches/compare.py: {error}")
