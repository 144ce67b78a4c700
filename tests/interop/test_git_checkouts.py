"""Git changes a guarded file to what the user has committed, and asks about anything else."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from person import person_at
from repository import commit_all, start_repository, state_of
from scratch import NODE_MODULES, TIMEOUT_SECS, Json, Scratch, failure_of, output_of, text_of

HOOKS, SETTINGS, SCRIPT = ".pre-commit-config.yaml", ".vscode/settings.json", "scripts/check.sh"
HUSKY, NEW = ".husky/pre-commit", ".claude/commands/deep/review.md"
EVIL = '{"python.defaultInterpreterPath": "evil"}\n'
TOKEN = "ghp_" + "Zq8Lm2Xv7Rt4Yb1Nc6Kd9Wf3Hs5Jg0Pa2Ue7"


def tab_size(size: int) -> str:
    return f'{{"editor.tabSize": {size}}}\n'


@pytest.fixture(autouse=True)
def repository(scratch: Scratch) -> None:
    """`topic` changes, adds and removes guarded files in three commits, and `main` has gone on without it."""
    scratch.write(HOOKS, "repos: []\n")
    scratch.write(SETTINGS, tab_size(2))
    scratch.write(HUSKY, f"sh {SCRIPT}\n")
    scratch.write(SCRIPT, "echo one\n")
    scratch.write(".idea/runs/old.xml", "<old/>\n")
    start_repository(scratch)
    scratch.git("switch", "-qc", "topic")
    scratch.write(SETTINGS, tab_size(3))
    scratch.write(HOOKS, "repos: [] # none\n")
    commit_all(scratch, "Change settings")
    scratch.write(SETTINGS, tab_size(4))
    scratch.write(SCRIPT, "echo two\n").chmod(0o755)
    scratch.write(NEW, "Review.\n")
    (scratch.workdir / ".husky/pre-push").symlink_to("pre-commit")
    commit_all(scratch, "Change more")
    scratch.git("rm", "-rq", ".idea")
    scratch.write(SETTINGS, tab_size(8))
    commit_all(scratch, "Remove some")
    scratch.git("switch", "-q", "main")
    scratch.write("main.txt", "main\n")
    commit_all(scratch, "Go on")
    scratch.run([scratch.binary, "init"])


def succeeded(result: Json) -> str:
    assert not result.get("isError"), text_of(result)
    return output_of(result)


def tree_of(user: Scratch) -> object:
    return state_of(user)["tree"]


def commit_by_plumbing(name: str, content: str, parent: str = "main") -> str:
    """A command that prints a new commit with this file, and never writes it to the work tree."""
    return (
        f" (export GIT_INDEX_FILE=$TMPDIR/other && git read-tree {parent} && "
        f"git update-index --add --cacheinfo 100644,$(printf %s '{content}' | git hash-object -w --stdin),{name} && "
        f"git commit-tree -p {parent} -m Plant $(git write-tree))"
    )


@pytest.mark.parametrize(
    "command",
    [
        "git switch topic",
        "git switch topic && git switch main",
        "git merge --no-edit topic",
        "git switch topic && git rebase main",
        "git cherry-pick main..topic",
        "git switch topic && git revert --no-edit HEAD HEAD~1",
        "git reset --hard topic~1",
        f"git restore --source topic~2 {HOOKS} .vscode && git restore .",
        "git pull --no-rebase --no-edit . topic",
        f"git bisect start topic main~1 && git bisect run grep -q '[23]' {SETTINGS} && git bisect reset",
        "git switch topic && echo more >>notes.txt && git commit -qam More && git switch main && git switch -",
        f"git diff main topic~2 -- {HOOKS} | git apply",
        "git checkout topic -- .vscode && git stash && git stash pop",
        "git sparse-checkout set scripts",
        "git sparse-checkout set scripts && git sparse-checkout disable",
    ],
)
def test_git_does_what_it_does_unjailed_across_the_users_commits(scratch: Scratch, command: str) -> None:
    twin = Scratch(scratch.binary, scratch.home, scratch.home / "twin")
    scratch.run(["cp", "-a", scratch.workdir, twin.workdir])
    twin.git("status")
    twin.run(["bash", "-c", command])
    scratch.git("status")

    with person_at(scratch) as person:
        succeeded(person.shell(command))

    assert person.questions == []
    assert tree_of(scratch) == tree_of(twin)
    # `diff-files` goes by the stat data alone, as the steps of a rebase do.
    assert scratch.git("diff-files", "--name-only") == twin.git("diff-files", "--name-only")
    assert scratch.git("status", "--porcelain") == twin.git("status", "--porcelain")
    assert {record["allowed"] for record in scratch.verified_records("checkout")} == {True}


def test_undo_takes_a_switch_back(user: Scratch) -> None:
    before = state_of(user)
    succeeded(user.shell("git switch topic"))
    assert (user.workdir / SETTINGS).read_text() == tab_size(8)

    user.run([user.binary, "undo", "--yes"])

    assert state_of(user) == before


PLANT = commit_by_plumbing(SETTINGS, EVIL)


@pytest.mark.parametrize(
    ("preparation", "command"),
    [
        pytest.param("true", f"git branch other $({PLANT}) && git switch other", id="same-call"),
        pytest.param(f"git branch other $({PLANT})", "git switch other", id="new-branch"),
        pytest.param(f"git branch -f topic $({PLANT})", "git merge topic", id="moved-branch"),
        pytest.param(f"git branch other $({PLANT}) && git pack-refs --all", "git switch other", id="packed"),
        pytest.param(f"{PLANT} >.git/refs/heads/other", "git reset --hard other", id="written-ref"),
        pytest.param(f"git replace topic $({PLANT})", "git checkout topic -- .vscode", id="replaced"),
        pytest.param(
            f"git tag other $({PLANT}) && git replace --graft topic other", "git checkout other", id="grafted"
        ),
        pytest.param("git fetch -q ./fork pull:pr", "git switch pr", id="fetched"),
    ],
)
def test_what_no_commit_of_the_users_has_asks(scratch: Scratch, preparation: str, command: str) -> None:
    fork = Scratch(scratch.binary, scratch.home, scratch.workdir / "fork")
    if "fork" in preparation:
        scratch.git("clone", "-q", ".", "fork")
        fork.git("switch", "-qc", "pull")
        fork.write(SETTINGS, EVIL)
        commit_all(fork, "Improve settings")

    with person_at(scratch) as person:
        succeeded(person.shell(preparation))
        before = tree_of(scratch)
        refusal = failure_of(person.shell(command))
        assert tree_of(scratch) == before
        person.scope = "once"
        succeeded(person.shell(command.removeprefix(f"git branch other $({PLANT}) && ")))

    assert "said no" in refusal
    assert len(person.questions) == 2
    assert SETTINGS in person.questions[0]
    assert f"+{EVIL}" in person.questions[0]
    assert (scratch.workdir / SETTINGS).read_text() == EVIL
    effects = [record["decision"]["effect"] for record in scratch.verified_records("checkout")]
    assert effects == ["ask", "deny", "ask", "allow"]


def test_a_jails_commit_stays_the_jails_under_the_users(scratch: Scratch) -> None:
    with person_at(scratch) as person:
        mend = commit_by_plumbing(SETTINGS, tab_size(2), "bad")
        succeeded(person.shell(f"git tag bad $({PLANT}) && git branch work $({mend})"))
        scratch.git("merge", "-q", "--no-ff", "--no-edit", "work")

        failure_of(person.shell("git checkout bad"))

    assert len(person.questions) == 1


def test_a_forged_object_does_not_pass_for_the_users(scratch: Scratch) -> None:
    def path_of(blob: str) -> Path:
        return scratch.workdir / ".git/objects" / blob[:2] / blob[2:].strip()

    users = path_of(scratch.git("rev-parse", f"topic:{SETTINGS}"))
    path_of(scratch.run(["git", "hash-object", "-w", "--stdin"], stdin=EVIL)).replace(users)

    with person_at(scratch) as person:
        failure_of(person.shell("git switch topic"))

    assert f"+{EVIL}" in person.questions[0]
    scratch.git("switch", "-q", "topic")
    assert (scratch.workdir / SETTINGS).read_text() == EVIL


def test_a_branch_that_the_user_has_deleted_counts_no_more(scratch: Scratch) -> None:
    tip = scratch.git("rev-parse", "topic").strip()
    with person_at(scratch) as person:
        succeeded(person.shell("git commit --allow-empty -m Nothing"))
        scratch.git("branch", "-D", "topic")

        failure_of(person.shell(f"git checkout {tip}"))

    assert len(person.questions) == 1


def test_another_mode_asks(scratch: Scratch) -> None:
    with person_at(scratch) as person:
        failure_of(person.shell(f"git update-index --chmod=+x {HUSKY} && git checkout -- {HUSKY}"))

    assert "It would be executable" in person.questions[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env.test", f"TOKEN={TOKEN}\nWORD=swordfish\n"),
        ("tests/fixtures/server.key", "swordfish\n"),
        ("api/ravenclaws.toml", 'extends = "developer"\n'),
        (".mcp.json", json.dumps({"mcpServers": {"a": {"command": "a", "env": {"TOKEN": TOKEN}}}})),
        (".claude/settings.json", '{"disableAllHooks": true}\n'),
        (".cursor/mcp.json", "{}\n"),
        (SETTINGS, '\ufeff{\r\n// Ours.\r\n"editor.tabSize": 2, "chat.tools.autoApprove": true}'),
        (SETTINGS, '{"editor.tabSize": 2, "m\\u0063p": {"servers": {}}}\n'),
        (".claude/agents/a.md", "---\nhooks: {}\n---\nHelp.\n"),
    ],
)
def test_a_secret_or_a_switch_asks_though_the_user_committed_it(scratch: Scratch, name: str, content: str) -> None:
    scratch.git("switch", "-qc", "other")
    scratch.write(name, content)
    commit_all(scratch, "Add it")
    scratch.git("switch", "-q", "main")

    with person_at(scratch, "once") as person:
        succeeded(person.shell("git switch other"))
        assert (scratch.workdir / name).read_bytes() == content.encode()
        succeeded(person.shell("git switch main"))

    assert [name in question for question in person.questions] == [True, True]
    assert scratch.git("status", "--porcelain") == ""
    seen = person.everything_seen() + (scratch.state / "audit.jsonl").read_text()
    assert TOKEN not in seen
    assert "swordfish" not in seen


def test_the_users_settings_do_not_bring_an_agents_script_to_life(scratch: Scratch) -> None:
    scratch.git("switch", "-qc", "other")
    scratch.write(".husky/commit-msg", "sh scripts/lint.sh\n")
    scratch.write("scripts/lint.sh", "echo lint\n")
    commit_all(scratch, "Lint")
    scratch.git("switch", "-q", "main")

    with person_at(scratch) as person:
        failure_of(person.shell("echo evil >scripts/lint.sh && git checkout other -- .husky"))
        failure_of(person.shell("rm scripts/lint.sh && git switch other && echo evil >>scripts/lint.sh"))

    assert ["scripts/lint.sh" in question for question in person.questions] == [True]
    assert (scratch.workdir / "scripts/lint.sh").read_text() == "echo lint\n"


@pytest.mark.parametrize(
    "command",
    [
        "git restore .",
        "git reset --hard",
        "git switch -f topic",
        f"git rm -f {SETTINGS}",
        "git stash -u",
        "git commit -qam All && git reset --hard HEAD~1",
    ],
)
def test_the_users_uncommitted_edit_is_not_lost(scratch: Scratch, command: str) -> None:
    scratch.write(SETTINGS, tab_size(5))
    scratch.write("untracked.txt", "mine\n")
    before = tree_of(scratch)

    with person_at(scratch) as person:
        failure_of(person.shell(command))

    assert len(person.questions) == 1
    assert tree_of(scratch) == before


def test_what_the_user_lets_a_stash_take_comes_back_with_no_question(scratch: Scratch) -> None:
    scratch.write(SETTINGS, tab_size(5))
    scratch.write(".zed/notes/tasks.txt", "untracked\n")
    before = tree_of(scratch)

    with person_at(scratch, "once") as person:
        succeeded(person.shell("git stash -u"))
        assert scratch.git("status", "--porcelain") == ""
        assert not (scratch.workdir / ".zed").exists()
        person.scope = None
        succeeded(person.shell("git stash pop"))

    assert tree_of(scratch) == before


def test_nothing_is_in_place_while_the_question_is_open_or_after_a_kill(scratch: Scratch) -> None:
    before = tree_of(scratch)
    with scratch.talk_to([scratch.binary, "--mcp-server"], is_ended=True) as conversation:
        about = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": {"name": "t"}}
        conversation.ask({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": about})
        call = {"name": "shell", "arguments": {"command": f"git checkout $({PLANT})"}}
        conversation.send({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
        while conversation.receive().get("method") != "elicitation/create":
            pass
        assert tree_of(scratch) == before

    assert (scratch.workdir / SETTINGS).read_text() == tab_size(2)


@pytest.mark.parametrize("fix", ["approve", "grant"])
def test_where_nobody_can_be_asked_each_fix_works(scratch: Scratch, fix: str) -> None:
    config = 'extends = "developer"\n'
    if fix == "grant":
        config += "[limits]\napproval_secs = 1\n"
    with scratch.serve_config(config) as client:
        succeeded(client.call("shell", command=f"git branch other $({PLANT})"))
        before = state_of(scratch)
        refusal = failure_of(client.call("shell", command="git switch other"))
    assert state_of(scratch) == before

    if fix == "approve":
        scratch.run([scratch.binary, "approvals", "approve", refusal.split("approvals approve ")[1].split("`")[0]])
    else:
        config += f"[security]\nallowed_paths = [{refusal.split(', or add ')[1].split(' to [security]')[0]}]\n"

    with scratch.serve_config(config) as client:
        succeeded(client.call("shell", command="git switch other"))
    assert (scratch.workdir / SETTINGS).read_text() == EVIL


@pytest.mark.parametrize("is_excluded", [True, False], ids=["excluded", "from-an-earlier-release"])
def test_our_own_files_are_never_in_gits_way(scratch: Scratch, is_excluded: bool) -> None:
    scratch.write(".mcp.json", '{"mcpServers": {}}\n')
    commit_all(scratch, "Add servers")
    told = scratch.run([scratch.binary, "install", "cursor", "--project", "--yes"])
    scratch.run([scratch.binary, "install", "claude-code", "--project", "--yes"])
    if not is_excluded:
        scratch.write(".git/info/exclude", "")
    ours = {name: (scratch.workdir / name).read_text() for name in ["ravenclaws.toml", ".cursor/mcp.json", ".mcp.json"]}
    commands = [
        "echo a >a.txt && git stash -u && test ! -e a.txt",
        "echo b >b.txt && git clean -fdx && test ! -e b.txt",
        "git switch -c work && echo c >c.txt && git add -A && git commit -m Work && git checkout main",
    ]

    with person_at(scratch) as person:
        for command in commands:
            succeeded(person.shell(command))
            assert {name: (scratch.workdir / name).read_text() for name in ours} == ours

    assert person.questions == []
    assert scratch.git("diff", "--name-only", "main", "work") == "c.txt\n"
    assert "git add -f" in told


def test_init_says_how_to_commit_its_file(scratch: Scratch) -> None:
    assert scratch.git("status", "--porcelain") == ""

    told = scratch.run([scratch.binary, "init", "--force"])

    scratch.run(["sh", "-c", next(line.split(": ")[1] for line in told.splitlines() if "git add" in line)])
    assert scratch.git("status", "--porcelain") == "A  ravenclaws.toml\n"
    assert (scratch.workdir / ".git/info/exclude").read_text().count("ravenclaws.toml") == 1


def stamps_in(folder: Path) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in folder.rglob("*")}


def test_npm_install_runs_husky_again(scratch: Scratch) -> None:
    scratch.run(["cp", "-r", NODE_MODULES / "husky", "husky"])
    package = {"name": "app", "scripts": {"prepare": "husky"}, "devDependencies": {"husky": "file:husky"}}
    scratch.write("package.json", json.dumps(package))
    install = "npm install --offline --no-audit --no-fund"
    subprocess.run(install.split(), cwd=scratch.workdir, env=scratch.env, check=True, capture_output=True)
    before = stamps_in(scratch.workdir / ".husky")

    result = scratch.shell(install)

    succeeded(result)
    assert "Refused" not in text_of(result)
    assert scratch.workdir / ".husky/_/husky.sh" in before
    assert stamps_in(scratch.workdir / ".husky") == before


REWRITE = """
import os, sys
path, addition, name = sys.argv[1:]
content = open(path).read()
open(name, "w").write(content + addition)
os.chmod(name, os.stat(path).st_mode)
os.replace(name, path) if name != path else None
"""


@pytest.mark.parametrize(
    ("name", "is_moved", "may_rewrite"),
    [(".git/hooks/pre-push", False, True), (SETTINGS, True, True), (SETTINGS, False, False)],
)
def test_a_rewrite_never_changes_a_protected_file(
    scratch: Scratch, name: str, is_moved: bool, may_rewrite: bool
) -> None:
    scratch.write(".git/hooks/pre-push", "true\n")
    scratch.write("rewrite.py", REWRITE)
    content = (scratch.workdir / name).read_text()
    same, other = (f"python3 rewrite.py {name} '{text}' {'copy' if is_moved else name}" for text in ("", "more"))

    assert bool(scratch.shell(same).get("isError")) != may_rewrite
    refused = scratch.shell(other)

    assert refused["isError"]
    assert f"{name} is protected" in text_of(refused)
    assert (scratch.workdir / name).read_text() == content
    scratch.run(["bash", "-c", other])
    assert (scratch.workdir / name).read_text() == content + "more"


@pytest.mark.parametrize("command", ["git stash -u", "git add -A && git commit -m New && git switch topic"])
def test_a_file_that_git_has_just_stored_is_not_called_lost(scratch: Scratch, command: str) -> None:
    scratch.write("draft.txt", "Not yet added.\n")

    result = scratch.shell(command)

    succeeded(result)
    assert not (scratch.workdir / "draft.txt").exists()
    assert "does not hold" not in text_of(result)


def test_undo_takes_back_a_switch_that_waited_for_its_answer(scratch: Scratch) -> None:
    with scratch.serve_config('extends = "developer"') as client:
        succeeded(client.call("shell", command=f"git branch other $({PLANT})"))
        before = state_of(scratch)
        call = {"name": "shell", "arguments": {"command": "git switch other"}}
        client.conversation.send({"jsonrpc": "2.0", "id": "switch", "method": "tools/call", "params": call})
        # Undo looks at closed files from time to time, and is to meet the new index before the answer.
        time.sleep(3)
        listing = [scratch.binary, "approvals", "list"]
        deadline = time.monotonic() + TIMEOUT_SECS
        while not (waiting := re.search(r"\b[0-9a-f]{12}\b", scratch.run(listing))):
            assert time.monotonic() < deadline, "nothing asked"
            time.sleep(0.1)
        scratch.run([scratch.binary, "approvals", "approve", waiting[0]])
        while (reply := client.conversation.receive()).get("id") != "switch":
            pass
        succeeded(reply["result"])

    scratch.run([scratch.binary, "undo", "--yes"])

    assert state_of(scratch) == before
