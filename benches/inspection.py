"""The inspecting proxy's table: a cold `npm ci` from the machine's registry, against the same with no jail."""

import contextlib
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from harness import Bench, BenchmarkError, table
from jail import BASH, session_allowing, time_program
from undo import commit_all, make_package

INSTALL = "npm ci --cache .npm --silent --no-audit --no-fund"
REGISTRIES = "allow_registries = true\n"


def cold(install: Callable[[], float]) -> float:
    for folder in (".npm", "node_modules"):
        shutil.rmtree(folder)
    return install()


def passing_uninspected() -> tuple[str, int]:
    """A config that lets the connections to the lock file's hosts pass as they are, and the number of packages."""
    packages = json.loads(Path("package-lock.json").read_text())["packages"].values()
    urls = [package["resolved"] for package in packages if "resolved" in package]
    hosts = {urlsplit(url).netloc for url in urls}
    return REGISTRIES + "".join(f'[[requests]]\nhost = "{host}"\neffect = "allow"\n' for host in hosts), len(urls)


def inspection_table(bench: Bench) -> str:
    plain_path = bench.path
    with contextlib.chdir(bench.new_folder("inspection")):
        bench.path = f"{make_package()}:{plain_path}"
        commit_all()
        uninspected, packages = passing_uninspected()
        with session_allowing(bench, "*", uninspected) as tunnel, session_allowing(bench, "*", REGISTRIES) as proxy:
            installs = {
                "No jail": partial(time_program, bench, [*BASH, INSTALL], ""),
                "Jailed, with its connections passed as they are": partial(tunnel.time_shell, INSTALL),
                "Jailed, with each request inspected": partial(proxy.time_shell, INSTALL),
            }
            runs = bench.take_turns({name: partial(cold, install) for name, install in installs.items()})
    bench.path = plain_path

    if (bench.state / "audit.jsonl").read_text().count('"type":"request"') < bench.rounds * packages // 2:
        raise BenchmarkError("the requests were not inspected")
    rows = []
    for name, times in runs.items():
        ratios = [took / floor for took, floor in zip(times, runs["No jail"], strict=True)]
        ratio = median(times) / median(runs["No jail"])
        rows.append([name, f"{median(times):,.0f} ms", f"{ratio:.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"])
    return table([f"A cold `npm ci` of {packages} packages", "Time", "Ratio", "Ratio by round"], rows)
