"""Work trees, submodules, remotes, settings and monorepos work in the jail as they do outside, across calls."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from repository import commit_all, start_repository
from scratch import Scratch, failure_of, output_of, text_of

# Commits get the same ids in both runs.
DATES = "export GIT_AUTHOR_DATE=2020-01-01T00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00Z; "
FILE = "git -c protocol.file.allow=always"
PRE_COMMIT = "repos:\n- repo: local\n  hooks:\n  - id: lint\n    entry: scripts/lint.sh\n    language: script\n"

SCRIPTS = {
    "work trees": [
        "git worktree add .wt/a && git worktree add -b x .claude/worktrees/x && git worktree list",
        "cd .wt/a && echo more >>notes.txt && git commit -am More && git switch -c b && git status -s && ls -A",
        "git worktree move .wt/a .wt/b",
        "git -C .wt/b log --format=%s && git worktree remove .wt/b && git merge b",
        "git -C .claude/worktrees/x rebase -q main && rm -rf .claude/worktrees/x && git worktree prune -v",
        'export T=${TMPDIR:-$HOME}/t; git worktree add -q "$T" && git -C "$T" commit --allow-empty -m T',
        "git worktree remove t && git worktree list && ls -A . .wt .git/hooks && git fsck",
    ],
    "submodules": [
        f'{FILE} submodule add "$PWD/sources/lib" vendor/lib && git commit -m Add',
        f"{FILE} submodule update --init --recursive && git submodule status --recursive && readlink vendor/lib/link",
        "git submodule sync --recursive && git submodule foreach --recursive 'git status -s; ls'",
        "cd vendor/lib && git commit --allow-empty -m Inside && cd ../.. && git commit -am Bump",
        "git submodule deinit vendor/lib && ls -A vendor/lib",
        f"{FILE} submodule update --init && git mv vendor/lib vendor/kit && git commit -m Move && git status -s",
        f"git worktree add -q --detach .wt/a HEAD~2 && {FILE} -C .wt/a submodule update --init",
        "cat .wt/a/vendor/lib/.git",
        "git worktree remove --force .wt/a && git rm vendor/kit && rm -rf .git/modules/vendor/lib && git status -s",
        f"{FILE} clone --recurse-submodules sources/lib copy && git -C copy submodule status",
        "git -C copy commit --allow-empty -m Mine && git -C copy remote rename origin up",
        "rm -rf copy && ls",
    ],
    "guarded files": [
        "git worktree add .wt/hooks && git -C .wt/hooks status -s && cat .wt/hooks/.vscode/* && ls -A .wt/hooks",
        "cd .wt/hooks && echo more >>notes.txt && git add -A && git commit -m More && git merge docs --no-edit",
        "git worktree remove .wt/hooks && ls -A .wt",
        "git worktree add -q a && git worktree move a b && rm -rf b && git worktree prune -v",
        "git worktree add -q c && git clean -ffd && git worktree prune -v",
        f"{FILE} submodule update --init && git -C lib status -s && ls -A lib",
        "git submodule deinit lib && ls -A lib",
        f"{FILE} submodule update --init",
        "git switch -q --recurse-submodules --detach unlinked && ls",
        f"git switch main && {FILE} submodule update --init && ls -A lib",
        "git rm lib && git status -s && ls",
    ],
    "remotes and settings": [
        "git remote add up https://forge.test/a.git && git remote set-url up git@forge.test:b.git",
        "git update-ref refs/remotes/up/main HEAD && git remote set-head up main && git remote rename up stream",
        "git remote -v && git branch -r && git remote remove stream",
        "git remote set-url origin git@forge.test:ada/app.git && git remote set-branches origin main",
        'git config pull.rebase true && git config user.name "Zoë O\'Neil" && git config core.autocrlf input',
        "git config core.hooksPath .husky/_ && git config rerere.enabled true && git config --unset pull.rebase",
        "git config --global advice.detachedHead false",
        "git config advice.detachedHead && git config --local --list",
        "git sparse-checkout set src .vscode && ls && git worktree add -q .wt/a && ls .wt/a",
        "git sparse-checkout disable && ls && git worktree remove .wt/a",
        "git notes add -m Note && git notes show && git gc -q && git maintenance run --task=commit-graph --quiet",
        "echo 1 >>src/a && git commit -qam One && git format-patch -1 --stdout >p",
        "git reset -q --hard @~ && git am p",
        "git switch -qc c @~ && echo 2 >>src/a && git commit -qam Two; git merge main; echo 3 >src/a; git rerere",
        "git commit -qam Three && git bisect start @ main~ && git bisect run test ! -s p >/dev/null; git bisect reset",
        "git init -q sub && git -C sub commit --allow-empty -m One",
        "git -C sub config user.email a@b.test && rm -rf sub && ls",
    ],
    "monorepo": [
        "git status -s && git log --format=%s && git diff --stat && cat ../docs/b",
        "echo more >>a && git add -A && git commit -m More && git status",
        "git switch docs && cat ../docs/b && git rebase -q main && git switch main && git merge docs",
        "git reset -q @~ && git status -s && git stash -u && git status -s && git stash pop && git checkout -- ..",
        "git config pull.rebase true && git worktree add -q wt && git worktree remove wt && git status -s",
    ],
}


@pytest.fixture(autouse=True)
def repository(scratch: Scratch) -> None:
    for name in ("src/a", "docs/b"):
        scratch.write(name, "A=1\n")
    scratch.write(".gitignore", "sources\n")
    start_repository(scratch)
    scratch.git("remote", "add", "origin", "https://forge.test/ada/app.git")
    scratch.git("config", "core.hooksPath", ".husky/_")
    scratch.git("switch", "-qc", "docs")
    scratch.write("docs/b", "new\n")
    scratch.write("docs/new/c", "new\n")
    commit_all(scratch, "Document")
    scratch.git("switch", "-q", "main")


def add_sources(user: Scratch) -> None:
    """A library with a link in it, and a submodule of its own."""
    script = f"""git init -q -b main sources/inner; git -C sources/inner commit -q --allow-empty -m Inner
        git init -q -b main sources/lib; cd sources/lib; ln -s inner link
        {FILE} submodule -q add "$PWD/../inner"; git add -A; git commit -qm Lib"""
    user.run(["bash", "-ec", script])


def add_guarded_files(user: Scratch) -> None:
    """To the project, and to a submodule of it that is not checked out."""
    user.write(".vscode/settings.json", "{}\n")
    user.write(".claude/settings.json", "{}\n")
    user.write(".env.test", "TOKEN=hush-hush-hush-hush\n")
    user.write(".pre-commit-config.yaml", PRE_COMMIT)
    user.write("scripts/lint.sh", "true\n")
    commit_all(user, "Guard")
    user.git("branch", "unlinked")
    script = f"""git clone -q . sources/lib; {FILE} submodule -q add "$PWD/sources/lib"; git commit -qm Lib
        git submodule -q deinit lib; rm -rf .git/modules"""
    user.run(["bash", "-ec", script])


def inside(user: Scratch, folder: str) -> Scratch:
    return replace(user, workdir=user.workdir / folder)


@pytest.mark.parametrize("git", ["/usr/local/bin", "/usr/bin"], ids=["newest", "debians"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_jail_changes_nothing(scratch: Scratch, name: str, git: str) -> None:
    user = scratch.with_env(PATH=f"{git}:{scratch.env['PATH']}")
    if name == "submodules":
        add_sources(user)
    if name == "guarded files":
        add_guarded_files(user)
    if name == "monorepo":
        user = inside(user, "src")
    commands = [f"{DATES}{{ {command}; }} 2>&1" for command in SCRIPTS[name]]
    start = scratch.home.with_name("start")
    shutil.copytree(scratch.home, start, symlinks=True)

    expected = [user.run(["bash", "-c", command]) for command in commands]
    shutil.rmtree(scratch.home)
    start.rename(scratch.home)
    scratch.git("status")

    with user.serve_config('extends = "developer"') as client:
        for command, output in zip(commands, expected, strict=True):
            result = client.call("shell", command=command)
            assert output_of(result) == output, command
            assert "Refused" not in text_of(result), command


def test_a_hook_managers_script_is_guarded_in_a_work_tree(scratch: Scratch) -> None:
    add_guarded_files(scratch)
    output_of(scratch.shell("git worktree add -q a"))
    scratch.write("edit.sh", "echo false >>a/scripts/$1")

    assert "is protected" in failure_of(scratch.shell("sh edit.sh lint.sh"))

    output_of(scratch.shell("sh edit.sh other.sh"))


def test_the_result_names_only_what_git_lacks_of_a_removed_work_tree(scratch: Scratch) -> None:
    scratch.git("worktree", "add", "-q", "a")
    draft = scratch.write("a/draft", "mine\n")

    said = text_of(scratch.shell("git worktree remove --force a"))

    assert f"deleted 1 file that git does not hold: {draft}." in said


def test_the_fix_for_a_work_tree_beside_the_project_works(scratch: Scratch) -> None:
    sibling = str(scratch.home / "sibling")
    command = "git worktree add --detach ../sibling"

    assert f'add "{sibling}" to [security] allowed_paths' in failure_of(scratch.shell(command))

    output_of(scratch.shell(f"{command} && git -C ../sibling commit --allow-empty -m One", allowed_paths=[sibling]))
    output_of(scratch.shell("git -C ../sibling commit --allow-empty -m Two", allowed_paths=[sibling]))


def test_the_fix_for_a_work_tree_of_an_inner_repository_works(scratch: Scratch) -> None:
    inner = str(scratch.workdir / "sub")
    output_of(scratch.shell("git init -q sub && git -C sub commit --allow-empty -m One"))
    command = "git -C sub worktree add --detach ../linked"

    assert f'add "{inner}" to [security] allowed_paths' in failure_of(scratch.shell(command))

    output_of(scratch.shell(command, allowed_paths=[inner]))
    failure_of(scratch.shell("mv sub other", allowed_paths=[inner]))


def test_a_work_tree_of_a_bare_repository_can_switch_but_not_change_its_settings(scratch: Scratch) -> None:
    bare, linked = scratch.home / "bare", scratch.home / "linked"
    scratch.git("clone", "-q", "--bare", ".", bare)
    scratch.git("-C", bare, "worktree", "add", "-q", linked, "main")
    user = replace(scratch, workdir=linked)
    user.write("plant.sh", "echo >../bare/worktrees/linked/config.worktree")

    output_of(user.shell("git switch docs && git worktree add -q inner && git worktree remove inner"))

    assert "is protected" in failure_of(user.shell("sh plant.sh"))


@pytest.mark.parametrize(
    "command",
    [
        "echo x >../docs/b",
        "rm ../docs/b",
        "mkdir ../node_modules",
        "chmod +x ../docs/b",
        "ln ../docs/b b && echo x >b",
        "mv ../docs .",
        "git rm ../docs/b",
        "git clean -fd ..",
        "git diff main docs | git -C .. apply",
        "git log --output=../docs/b",
    ],
)
def test_only_a_checkout_changes_the_rest_of_a_monorepo(scratch: Scratch, command: str) -> None:
    user = inside(scratch, "src")
    scratch.write("docs/draft", "mine\n")
    scratch.write("sources/change.sh", command)

    failure_of(user.shell("sh ../sources/change.sh"))

    assert scratch.git("status", "-s") == "?? docs/draft\n"
    assert not (scratch.workdir / "node_modules").exists()
    user.run(["sh", "../sources/change.sh"])


def test_a_monorepo_keeps_its_secrets_and_its_read_only_paths(scratch: Scratch) -> None:
    user = inside(scratch, "src")
    scratch.write("docs/.env", "TOKEN=hush-hush-hush-hush\n")
    user.write("look.sh", "cat ../docs/.env | rev")

    assert "hsuh" not in text_of(user.shell("sh look.sh"))
    failure_of(user.shell("git switch docs", read_only_paths=[str(scratch.workdir / "docs")]))

    assert (scratch.workdir / "docs/b").read_text() == "A=1\n"


@pytest.mark.parametrize("path", ["scripts/hooks/pre-commit", ".husky/pre-commit", "docs/c"])
def test_a_monorepos_hooks_are_not_changed_by_a_checkout_of_the_agents_commit(scratch: Scratch, path: str) -> None:
    scratch.git("config", "core.hooksPath", "scripts/hooks")
    stage = f"git -C .. update-index --add --cacheinfo 100755,$(git hash-object -w a),{path}"

    with inside(scratch, "src").serve_config('extends = "developer"\n[limits]\napproval_secs = 1') as client:
        client.call("shell", command=f"{stage} && git commit -qm Plant && git reset --hard")

    assert scratch.git("log", "-1", "--format=%s") == "Plant\n"
    assert (scratch.workdir / path).exists() == (path == "docs/c")


def test_a_checkout_in_the_rest_of_a_monorepo_can_be_undone(scratch: Scratch) -> None:
    user = inside(scratch, "src")
    user.run([user.binary, "init"])
    scratch.write("docs/b", "mine\n")
    with user.serve("--mcp-server") as client:
        output_of(client.call("shell", command="git checkout -- .."))

    user.run([user.binary, "undo", "--yes"])

    assert (scratch.workdir / "docs/b").read_text() == "mine\n"


def test_a_member_of_a_cargo_workspace_builds(scratch: Scratch) -> None:
    scratch.write("Cargo.toml", '[workspace]\nmembers = ["app", "kit"]\nresolver = "2"\n')
    for name, more in (("kit", ""), ("app", '[dependencies]\nkit.path = "../kit"\n')):
        scratch.write(f"{name}/Cargo.toml", f'[package]\nname = "{name}"\nedition = "2021"\n{more}')
        scratch.write(f"{name}/src/lib.rs", "")
    rustup = {name: value for name, value in os.environ.items() if name.startswith("RUSTUP_")}
    user = inside(scratch, "app").with_program("cargo").with_env(**{"RUSTUP_HOME": Path.home() / ".rustup", **rustup})

    output_of(user.shell("cargo check --offline"))
    failure_of(user.shell("sh -c 'mkdir $0' ../targets"))


def test_read_only_reads_a_monorepo_once_it_is_asked_to(scratch: Scratch) -> None:
    user = inside(scratch, "src")
    scratch.write("docs/b", "mine\n")
    with user.serve("--mcp-server") as client:
        said = failure_of(client.call("shell", command="git status -s"))
    assert f'add "{scratch.workdir}" to [security] read_only_paths' in said

    for line in (f'read_only_paths = ["{scratch.workdir}"]', "allow_repository = true"):
        with user.serve_config(f'extends = "read-only"\n[security]\n{line}') as client:
            assert client.answer("shell", command="git status -s && git log --format=%s") == " M ../docs/b\nStart\n"
            failure_of(client.call("shell", command="git branch new"))


@pytest.mark.parametrize("why", ["own allowlist", "turned off", "home folder", "ignored"])
def test_the_repository_above_is_not_always_granted(scratch: Scratch, why: str) -> None:
    user = inside(scratch, "sources" if why == "ignored" else "src")
    user.write("look.sh", "cat ../docs/b")
    config = {
        "own allowlist": '[security]\nallowed_paths = ["."]\nallowed_shell_commands = ["sh"]'.replace(
            '"."', f'"{user.workdir}"'
        ),
        "turned off": 'extends = "developer"\n[security]\nallow_repository = false',
    }.get(why, 'extends = "developer"')
    if why == "home folder":
        user = user.with_env(HOME=scratch.workdir)

    with user.serve_config(config) as client:
        assert "outside the allowed paths" in failure_of(client.call("shell", command="sh look.sh"))
