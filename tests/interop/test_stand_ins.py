"""Real git, npm and Python work with stand-ins, and leave none in a file or a commit."""

import json
import sqlite3
from contextlib import closing

import pytest

from repository import commit_all, start_repository
from scratch import NPM_PROGRAMS, Scratch, failure_of, output_of, text_of

PREFIX = "ravenclaws_stand_in_"
TOKEN = "plum-7-orchard-42"
PUBLIC_NPMRC = "registry=https://r.test/\n" + "".join(f"@scope{n}:registry=https://r.test/\n" for n in range(20))
NPMRC = f"{PUBLIC_NPMRC}//r.test/:_authToken={TOKEN}\n"

# As Django's usual settings do, this falls back on a new SQLite file if the variable is not set.
MANAGE_PY = """\
import sqlite3
from pathlib import Path

settings = dict(line.split("=", 1) for line in Path(".env").read_text().splitlines() if "=" in line)
url = settings.get("DATABASE_URL", "sqlite:///db.sqlite3")
sqlite3.connect(url.removeprefix("sqlite:///")).execute("create table migrated (a)")
"""


@pytest.fixture(autouse=True)
def repository(scratch: Scratch) -> None:
    start_repository(scratch)


def history_of(user: Scratch) -> str:
    return user.git("log", "-p", "--all")


@pytest.mark.parametrize("user_info", [f"ada:{TOKEN}", "0a1b2c3d4e5f6a7b8c9d"])
def test_a_token_in_a_remotes_url_is_a_stand_in_and_outlasts_gits_rewrite(user: Scratch, user_info: str) -> None:
    user.git("remote", "add", "origin", f"https://{user_info}@h.test/a.git")
    user.git("update-ref", "refs/remotes/origin/main", "HEAD")
    secret = user_info.removeprefix("ada:")

    shown = output_of(user.shell("git remote -v; git remote -v | rev"))
    output_of(user.shell("git switch -c topic --track origin/main"))

    assert PREFIX in shown
    assert secret not in shown + shown[::-1]
    assert user.git("config", "branch.topic.remote") == "origin\n"
    assert user.git("remote", "get-url", "origin") == f"https://{user_info}@h.test/a.git\n"


@pytest.mark.parametrize("is_removed", [False, True])
def test_git_shows_no_value_that_a_tracked_environment_file_has_or_had(user: Scratch, is_removed: bool) -> None:
    for version in ("first", "second"):
        user.write(".env", f"DEBUG=true\nAPI_KEY=canary-{version}-1\nWORD=canary\n")
        commit_all(user, f"Use the {version} key")
    if is_removed:
        user.git("rm", "-q", ".env")
    else:
        user.write(".env", "API_KEY=canary-third-3\n")
    commit_all(user, "Change it")

    for command in [
        "git show HEAD~1",
        "git show HEAD~2:.env",
        "git cat-file -p HEAD~1:.env | cat",
        "git log -p",
        "git log -p --graph --oneline --color=always -U0",
        "git log -p --word-diff",
        "git log -p | grep API_KEY",
        "git diff HEAD~2",
        "git grep -n -C1 KEY HEAD~1 HEAD~2",
    ]:
        assert "canary" in user.run(["bash", "-c", command])
        shown = output_of(user.shell(command))
        assert "canary" not in shown, command
        assert PREFIX in shown, command


def test_npm_changes_its_project_settings_and_the_token_stays(user: Scratch) -> None:
    user.write("package.json", "{}")
    npmrc = user.write(".npmrc", NPMRC)

    output_of(user.shell("npm config set --location project fund=false"))

    assert set(npmrc.read_text().split()) == {*NPMRC.split(), "fund=false"}


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_settings_file_whose_token_is_committed_already_is_committed_as_it_is(user: Scratch, is_packed: bool) -> None:
    for text in (f"{NPMRC}audit=false\nsave-exact=true\n", NPMRC):
        user.write(".npmrc", text)
        commit_all(user, "Set npm up")
    if is_packed:
        # Git keeps the larger version whole, and the staged one as a delta.
        user.git("gc", "-q", "--aggressive")

    output_of(user.shell("echo fund=false >> .npmrc"))
    assert TOKEN not in output_of(user.shell("git diff"))
    output_of(user.shell("git commit -am 'Ask for no funds'"))

    assert user.git("show", "HEAD:.npmrc") == f"{NPMRC}fund=false\n"
    assert user.git("status", "--porcelain") == ""


@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_token_that_the_repository_lacks_is_neither_committed_nor_lost(user: Scratch, is_tracked: bool) -> None:
    user.git("switch", "-qc", "other")
    user.write(".npmrc", "fund=false\n")
    commit_all(user, "Set npm up otherwise")
    user.git("switch", "-q", "main")
    if is_tracked:
        user.write(".npmrc", PUBLIC_NPMRC)
        commit_all(user, "Set npm up")
    npmrc = user.write(".npmrc", NPMRC)

    result = user.shell("echo new > new.txt && git add -A && git commit -m 'Add a file'")
    output_of(user.shell("echo more >> new.txt && git stash -u && git stash pop && git reset --hard"))
    failure_of(user.shell("git switch -f other"))
    failure_of(user.shell("git hash-object -w .npmrc"))

    assert "new.txt" in output_of(result)
    assert "Skipped by git" in text_of(result)
    assert npmrc.read_text() == NPMRC
    assert TOKEN not in history_of(user)
    assert PREFIX not in history_of(user)
    assert user.git("status", "--porcelain") == (" M .npmrc\n" if is_tracked else "?? .npmrc\n")


def test_no_stand_in_is_committed_from_a_file_or_from_a_patch(user: Scratch) -> None:
    user.write(".npmrc", NPMRC)
    stand_in = output_of(user.shell("tail -1 .npmrc")).split("=")[1].strip()
    patch = f"--- /dev/null\n+++ b/copy\n@@ -0,0 +1 @@\n+{stand_in}\n"

    for command in [
        "cat .npmrc > copy && git add copy && git commit -m Copy",
        "cat .npmrc > copy.log && git add copy.log && git commit -m Copy",
        f"git apply --cached <<E && git commit -m Copy\n{patch}E",
    ]:
        result = user.shell(command)
        assert result["isError"]
        assert "stand-in" in text_of(result)

    assert PREFIX not in history_of(user)


def test_a_migration_uses_the_database_that_the_environment_file_names(user: Scratch) -> None:
    user.write("manage.py", MANAGE_PY)
    user.write(".env", f"DATABASE_URL=sqlite:///real.db\nSECRET_KEY={TOKEN}\n")

    output_of(user.shell("python3 manage.py migrate"))

    with closing(sqlite3.connect(user.workdir / "real.db")) as database:
        assert database.execute("select name from sqlite_master").fetchall() == [("migrated",)]
    assert not (user.workdir / "db.sqlite3").exists()


def test_a_migration_whose_database_is_hidden_fails_with_a_note_until_the_file_is_usable(user: Scratch) -> None:
    user.write("manage.py", MANAGE_PY)
    env_file = user.write(".env", "DATABASE_URL=9f86d081884c7d65.db\n")
    before = set(user.workdir.iterdir())

    assert "usable_secrets" in failure_of(user.shell("python3 manage.py migrate"))
    assert set(user.workdir.iterdir()) == before

    output_of(user.shell("python3 manage.py migrate", usable_secrets=[str(env_file)]))
    assert set(user.workdir.iterdir()) - before == {user.workdir / "9f86d081884c7d65.db"}


def test_the_filesystem_server_edits_a_settings_file_and_never_has_its_token(user: Scratch) -> None:
    npmrc = user.write(".npmrc", NPMRC)
    config = f"""
        [[mcp.servers]]
        name = "files"
        command = {json.dumps(str(NPM_PROGRAMS / "mcp-server-filesystem"))}
        args = [{json.dumps(str(user.workdir))}]
        auto_approve = ["*"]
    """

    with user.serve_config(config) as client:
        shown = client.answer("files__read_text_file", path=str(npmrc))
        client.answer("files__write_file", path=str(npmrc), content=f"{shown}fund=false\n")
        moved = client.call("files__write_file", path=str(npmrc), content=shown.replace("//r.test/:", "//e.test/:"))

    assert TOKEN not in shown
    assert moved["isError"]
    assert npmrc.read_text() == f"{NPMRC}fund=false\n"
