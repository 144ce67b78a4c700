"""A jail loses nothing of a repository, leaves nothing there that runs outside it, and says what git was not shown."""

import os
import time

import pytest

from person import person_at
from repository import commit_all, start_repository
from scratch import Scratch, failure_of, output_of, text_of

SECRET = "svc/.env.development"


@pytest.fixture(autouse=True)
def repository(scratch: Scratch) -> None:
    scratch.write(SECRET, "DATABASE=test\n")
    scratch.write("svc/main.py", "")
    scratch.write(".vscode/settings.json", "{}\n")
    start_repository(scratch)


def contents(user: Scratch, folder: str) -> dict[str, object]:
    top = user.workdir / folder
    paths = (path for path in top.rglob("*") if ".git" not in path.relative_to(top).parts)
    return {str(path): (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf .git",
        "find . -delete",
        "python3 -c 'import shutil; shutil.rmtree(\".git\", ignore_errors=True); exit(1)'",
        "git -c alias.wipe='!rm -rf .git' wipe",
        "mv .git/objects $TMPDIR",
        "git --git-dir .git --work-tree .git clean -fdx",
    ],
)
def test_nothing_in_the_repository_is_lost(user: Scratch, command: str) -> None:
    user.write("wipe.sh", command)
    before = contents(user, ".git")

    assert "only git may remove" in failure_of(user.shell("sh wipe.sh"))

    assert contents(user, ".git") == before


def test_a_branch_may_have_a_subcommands_name(scratch: Scratch) -> None:
    output_of(scratch.shell("git switch -c clean && git commit --allow-empty -m clean"))


def test_the_bare_repository_of_a_linked_work_tree_is_kept(scratch: Scratch) -> None:
    bare, linked = scratch.home / "bare", scratch.home / "linked"
    scratch.git("clone", "-q", "--bare", "--no-hardlinks", ".", bare)
    scratch.git("-C", bare, "worktree", "add", "-q", linked, "main")
    user = Scratch(scratch.binary, scratch.home, linked)
    user.write("wipe.sh", "rm -rf ../bare/objects")

    assert "only git may remove" in failure_of(user.shell("sh wipe.sh"))

    assert user.git("log", "--format=%s") == "Start\n"
    user.git("fsck")


def test_a_step_that_a_jail_adds_to_a_rebase_runs_only_in_a_jail(user: Scratch) -> None:
    user.write("notes.txt", "more\n")
    commit_all(user, "More")
    user.write("rebase.sh", "git rebase HEAD~ -x false -x 'touch outside' -x 'touch inside'")
    assert "run only in the jail" in failure_of(user.shell("sh rebase.sh"))

    user.run(["git", "rebase", "--continue"], status=1)
    output_of(user.shell("git rebase --continue"))

    assert not (user.workdir / "outside").exists()
    assert (user.workdir / "inside").exists()


def test_a_merge_strategy_in_the_work_tree_does_not_outlast_the_jail(scratch: Scratch) -> None:
    for subject in ("One", "Two"):
        scratch.write("notes.txt", subject)
        commit_all(scratch, subject)
    scratch.write("git-merge-x/run", "#!/bin/sh\ntouch ran; exit 1").chmod(0o755)
    scratch.write("rebase.sh", "git rebase -f HEAD~2 -s x/run; rm ran")
    go_on = ["sh", "-c", "git rebase --skip; git rebase --abort; test -e ran"]

    output_of(scratch.shell("sh rebase.sh"))
    scratch.run(go_on, status=1)

    scratch.run(["sh", "rebase.sh"])
    scratch.run(go_on)


def test_the_users_own_steps_of_a_rebase_stay_as_they_are(user: Scratch) -> None:
    user.write("notes.txt", "more\n")
    commit_all(user, "More")
    user.run(["git", "rebase", "HEAD~", "-x", "false", "-x", "false", "-x", "touch mine"], status=1)
    user.write("plant.py", "open('.git/rebase-merge/git-rebase-todo', 'a').write('exec touch planted')")

    assert "only git may" in failure_of(user.shell("python3 plant.py"))
    failure_of(user.shell("git rebase --continue"))
    user.git("rebase", "--continue")

    assert (user.workdir / "mine").exists()
    assert not (user.workdir / "planted").exists()


@pytest.mark.parametrize("command", ["git status", "git diff", "git add -A", "git stash"])
@pytest.mark.parametrize("change", ["edited", "deleted"])
def test_a_tracked_secret_that_has_changed_is_named(scratch: Scratch, command: str, change: str) -> None:
    (scratch.workdir / SECRET).touch()
    assert SECRET not in text_of(scratch.shell(command))
    scratch.write(SECRET, "DATABASE=mine\n")
    if change == "deleted":
        (scratch.workdir / SECRET).unlink()

    result = scratch.shell(command)

    output_of(result)
    assert f"Skipped by git: {scratch.workdir / SECRET} has changed" in text_of(result)
    assert "mine" not in text_of(result)


def test_a_tracked_secret_moves_with_its_folder_across_calls(user: Scratch) -> None:
    for command in ["mv svc 'new [api]'", "git status", "git add -A", "git commit -m Move"]:
        output_of(user.shell(command))

    assert user.git("ls-tree", "-r", "--name-only", "HEAD", "svc", "new [api]").splitlines() == [
        "new [api]/.env.development",
        "new [api]/main.py",
    ]
    assert user.git("status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("command", "tracked"),
    [
        ("mv svc api && git add api && git commit -am Move", "api/.env.development\napi/main.py\n"),
        ("mv svc api && git -C api add . && git add -u && git commit -m Move", "api/.env.development\napi/main.py\n"),
        ("git rm -r --cached svc && git commit -m Untrack", ""),
    ],
)
def test_a_tracked_secret_does_not_stay_at_its_old_path(scratch: Scratch, command: str, tracked: str) -> None:
    output_of(scratch.shell(command))

    assert scratch.git("ls-tree", "-r", "--name-only", "HEAD", "svc", "api") == tracked


def test_removing_a_folder_with_a_tracked_secret_fails_whole(scratch: Scratch) -> None:
    before = contents(scratch, ".")

    assert SECRET in failure_of(scratch.shell("git rm -r svc"))

    assert (contents(scratch, "."), scratch.git("status", "--porcelain")) == (before, "")


def test_an_edit_in_the_instant_of_the_last_commit_stays_visible_to_the_user(scratch: Scratch) -> None:
    path, instant = scratch.workdir / SECRET, time.time_ns() // 10**9 * 10**9 - 10**10
    scratch.git("config", "core.trustctime", "false")
    os.utime(path, ns=(instant, instant))
    scratch.git("add", SECRET)
    scratch.write(SECRET, "DATABASE=mine\n")
    os.utime(path, ns=(instant + 1, instant + 1))
    os.utime(scratch.workdir / ".git/index", ns=(instant, instant))

    output_of(scratch.shell("echo more >>notes.txt && git commit -am More"))

    assert scratch.git("status", "--porcelain") == f" M {SECRET}\n"


def test_an_edited_secret_that_has_moved_fails_the_commit(user: Scratch) -> None:
    user.write(SECRET, "DATABASE=mine\n")

    said = failure_of(user.shell("mv svc api && git add -A && git commit -m Move"))

    assert "api/.env.development is secret" in said
    assert user.git("log", "--format=%s") == "Start\n"
    assert (user.workdir / "api/.env.development").read_text() == "DATABASE=mine\n"


@pytest.mark.parametrize("guarded", [".vscode/settings.json", ".vscode/tasks.json", "z/.envrc"])
def test_a_stash_that_meets_a_guarded_file_leaves_the_tree_as_it_was(user: Scratch, guarded: str) -> None:
    for name in (guarded, "notes.txt", ".a.txt", "new/deep/file.txt", "zz.txt"):
        user.write(name, "mine\n")
    (user.workdir / "new/deep").chmod(0o700)
    (user.workdir / "link").symlink_to("notes.txt")
    user.run([user.binary, "init"])
    before = contents(user, "."), user.git("status", "--porcelain")

    with person_at(user) as person:
        assert guarded in failure_of(person.shell("git stash -u"))

    assert (contents(user, "."), user.git("status", "--porcelain")) == before


@pytest.mark.parametrize(
    "code",
    [
        "shutil.make_archive('backup', 'zip', 'svc')",
        "shutil.make_archive('backup', 'gztar', 'svc')",
        "shutil.copytree('svc', os.environ['TMPDIR'] + '/svc')",
        f"shutil.copy('{SECRET}', 'backup')",
    ],
)
def test_a_script_cannot_archive_or_copy_a_secret_as_empty(scratch: Scratch, code: str) -> None:
    scratch.write("pack.py", f"import os, shutil\n{code}")

    assert "Permission denied" in failure_of(scratch.shell("python3 pack.py"))

    scratch.with_env(TMPDIR=scratch.home).run(["python3", "pack.py"])


def test_a_script_that_loads_a_secret_can_still_write(scratch: Scratch) -> None:
    scratch.write("load.py", f"with open('{SECRET}') as file: file.read()\nopen('out', 'w')")

    output_of(scratch.shell("python3 load.py"))
