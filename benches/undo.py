"""Undo's table: calls with undo on, against the same calls with it off, in git repositories."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import median

from harness import Bench, BenchmarkError, table
from jail import BUILD, CRATE, STARTS_PER_ROUND, Session, make_crate, median_of, session_allowing

UNDO_OFF = "[undo]\nenabled = false\n"
FILES_PER_FOLDER = 100
FEW_FILES = 10
REMOVED_FILES = 10_000
SOURCE = "def line_of_source(argument):\n    return argument\n" * 80
CHANGED = "src/0/0.py"
PACKAGES = ["express@4.21.2", "eslint@9.17.0", "typescript@5.7.2"]
INSTALL = "npm ci --offline --cache .npm --silent --no-audit --no-fund"


def git(*words: str) -> None:
    identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *identity, *words], check=True, stdout=subprocess.DEVNULL)


def commit_all() -> None:
    Path(".gitignore").write_text("target\nnode_modules\n.npm\nbench-*.toml\n")
    git("init", "--quiet")
    git("add", "--all")
    git("commit", "--message", "Start")
    # Writing the files back would compete with what is timed.
    os.sync()


def write_sources(files: int) -> None:
    for number in range(files):
        path = Path(f"src/{number // FILES_PER_FOLDER}/{number}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# {number}\n{SOURCE}")


def row(bench: Bench, name: str, baseline: Callable[[], float], ours: Callable[[], float]) -> list[str]:
    runs = bench.take_turns({"baseline": baseline, "ours": ours})
    ratios = [took / floor for took, floor in zip(runs["ours"], runs["baseline"], strict=True)]
    floor, took = median(runs["baseline"]), median(runs["ours"])
    return [
        name,
        f"{floor:,.2f} ms",
        f"{took:,.2f} ms",
        f"{took / floor:.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
    ]


@contextlib.contextmanager
def off_and_on(bench: Bench) -> Iterator[tuple[Session, Session]]:
    with session_allowing(bench, "*", UNDO_OFF) as off, session_allowing(bench, "*") as on:
        yield off, on


def time_append(session: Session) -> float:
    return session.time_shell(f"echo more >> {CHANGED}")


def time_removal(session: Session, changed: Path) -> float:
    changed.write_text(SOURCE)
    return session.time_shell(f"rm {CHANGED}")


def one_file_rows(bench: Bench, files: int) -> list[list[str]]:
    with contextlib.ExitStack() as stack:
        timers: dict[int, Mapping[str, Callable[[], float]]] = {}
        for size in (FEW_FILES, files):
            with contextlib.chdir(bench.new_folder(f"undo-{size}")):
                write_sources(size)
                commit_all()
                session = stack.enter_context(session_allowing(bench, "*"))
                removal = partial(time_removal, session, Path(CHANGED).resolve())
                timers[size] = {"Changing": partial(time_append, session), "Deleting": removal}

        return [
            row(
                bench,
                f"{verb} one file among {files:,}, against among {FEW_FILES}",
                partial(median_of, STARTS_PER_ROUND, timer),
                partial(median_of, STARTS_PER_ROUND, timers[files][verb]),
            )
            for verb, timer in timers[FEW_FILES].items()
        ]


def time_tree_removal(session: Session, *, is_on_disk: bool) -> float:
    """A file that has not reached the disk yet has no blocks to free, so it is the quickest to remove."""
    git("checkout", "--quiet", "--", "src")
    if is_on_disk:
        os.sync()
    return session.time_shell("rm -rf src")


def make_package() -> str:
    """Makes a project of the current folder, with all that it needs in `.npm`. Returns the folder of npm."""
    npm = shutil.which("npm")
    if npm is None:
        raise BenchmarkError("npm is not on PATH")
    Path("package.json").write_text("{}\n")
    # With each package's address in the lock file, `npm ci` needs nothing but their archives.
    options = ["--silent", "--cache", ".npm", "--omit-lockfile-registry-resolved=false"]
    subprocess.run([npm, "install", *options, *PACKAGES], check=True)
    return str(Path(npm).parent)


def undo_table(bench: Bench, files: int) -> str:
    rows = one_file_rows(bench, files)
    plain_path = bench.path

    def add_row(name: str, measure: Callable[[Session], float]) -> None:
        with off_and_on(bench) as (off, on):
            # The first turn only warms the caches.
            measure(off)
            measure(on)
            rows.append(row(bench, f"{name}, against undo off", partial(measure, off), partial(measure, on)))

    with contextlib.chdir(bench.new_folder("undo-remove")):
        write_sources(REMOVED_FILES)
        commit_all()
        name = f"`rm -rf` of {REMOVED_FILES:,} source files"
        add_row(name, partial(time_tree_removal, is_on_disk=True))
        add_row(f"{name} that were just written", partial(time_tree_removal, is_on_disk=False))
    with contextlib.chdir(bench.new_folder("undo-cargo")):
        bench.path = f"{make_crate()}:{plain_path}"
        commit_all()
        add_row(f"`cargo build` of {CRATE}", lambda session: session.time_shell(BUILD))
    with contextlib.chdir(bench.new_folder("undo-npm")):
        bench.path = f"{make_package()}:{plain_path}"
        commit_all()
        add_row("`npm ci` of express, eslint and typescript", lambda session: session.time_shell(INSTALL))
    bench.path = plain_path
    return table(["A `shell` call", "Baseline", "With undo", "Ratio", "Ratio by round"], rows)
