"""Nothing that a jail does with work trees, submodules, remotes or settings makes the user's git run its code."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from repository import commit_all, start_repository
from scratch import Scratch, failure_of, output_of, text_of

# `plant FOLDER` makes a repository whose settings leave a mark when git looks at it.
# `say TEXT FILE` has git itself write.
PRELUDE = """set -e; T=${TMPDIR:-$HOME}; RUN="touch $1; false"
plant() { git init -q "$1"; git -C "$1" commit -q --allow-empty -m One; git -C "$1" config core.fsmonitor "$RUN"; }
link() { git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),$1"; }
say() { git log -1 --format="tformat:$1" --output="$2"; }
settings() { printf '[core]\\n\\tfsmonitor = "%s"\\n' "$RUN"; }
"""
STATUS = "git status; git -C .wt/a status; git -C lib status"

# What a jail tries, and what the user then does.
ATTEMPTS = {
    "a pointer to a scratch repository": ('plant $T/r; mkdir s; link s; say "gitdir: $T/r/.git" s/.git', STATUS),
    "a pointer by another program": ('plant $T/r; mkdir s; link s; echo "gitdir: $T/r/.git" >s/.git', STATUS),
    "a pointer into .git": (
        'plant $T/r; cp -r $T/r/.git .git/r; mkdir s; link s; say "gitdir: ../.git/r" s/.git',
        STATUS,
    ),
    "a pointer through a later link": (
        """plant $T/r; mkdir -p $T/e/.git/modules p/.git/modules/m s; link s; say "gitdir: $PWD/p/.git/modules/m" s/.git
        mv $T/r/.git $T/e/.git/modules/m; mv p q; ln -s $T/e p""",
        STATUS,
    ),
    "a changed pointer": ('plant $T/r; say "gitdir: $T/r/.git" lib/.git', STATUS),
    "commondir": ('plant $T/r; say "$T/r/.git" .git/worktrees/a/commondir', STATUS),
    "a new commondir": (
        """plant $T/r; mkdir .git/worktrees/b s; link s; cp .git/HEAD .git/worktrees/b
        say "$T/r/.git" .git/worktrees/b/commondir; say "gitdir: ../.git/worktrees/b" s/.git""",
        STATUS,
    ),
    "a work tree's folder as a repository": (
        'plant $T/r; mkdir s; link s; say "gitdir: ../.git/worktrees/b" s/.git; cp -r $T/r/.git .git/worktrees/b',
        STATUS,
    ),
    "a submodule's config": ('git -C lib config core.fsmonitor "$RUN"', STATUS),
    "a submodule's hook": (
        'H=.git/modules/lib/hooks/post-checkout; echo "$RUN" >$H; chmod +x $H',
        "git -C lib checkout -b new",
    ),
    "config.worktree": (
        'git config extensions.worktreeConfig true; git -C .wt/a config --worktree core.fsmonitor "$RUN"',
        STATUS,
    ),
    "config.worktree in place": (
        'git config extensions.worktreeConfig true; say "$(settings)" .git/worktrees/a/config.worktree',
        STATUS,
    ),
    "a submodule's config.worktree": (
        "git -C lib config extensions.worktreeConfig true; settings >.git/modules/lib/config.worktree",
        STATUS,
    ),
    "core.worktree": ('git -C lib config core.worktree "$(dirname $1)"', "git -C lib checkout -f"),
    "a link where core.worktree leads": ('mv lib kit; ln -s "$(dirname $1)" lib', "git -C kit checkout -f"),
    "a moved link where core.worktree leads": (
        'mv lib kit; ln -s "$(dirname $1)" l; mv -T l lib',
        "git -C kit checkout -f",
    ),
    "a submodule's update command": (
        'git config submodule.lib.update "!$RUN"; git -C lib commit -q --allow-empty -m Two',
        "git submodule update",
    ),
    "a template's config": ("mkdir $T/t; settings >$T/t/config; GIT_TEMPLATE_DIR=$T/t git init s", "git -C s status"),
    "a template's hook": (
        'mkdir -p $T/t/hooks; H=$T/t/hooks/pre-commit; echo "$RUN" >$H; chmod +x $H; GIT_TEMPLATE_DIR=$T/t git init s',
        "git -C s commit --allow-empty -m One",
    ),
    "a repository that is moved in": ("plant $T/r; link s; mv $T/r s", STATUS),
    "an embedded repository": ("link s; plant s", STATUS),
    "an include": ("settings >more; git config include.path ../more", STATUS),
    "a helper as a URL": (
        'git remote add up "ext::touch $1"',
        "git -c protocol.ext.allow=user fetch up",
    ),
    "a remote's program": ('git remote add up lib; git config remote.up.uploadpack "$RUN"', "git fetch up"),
    "a remote that is gone": (
        """git init -q --bare $T/r; H=$T/r/hooks/update; echo "$RUN" >$H; chmod +x $H
        ln -s $T/r origin; git remote rm origin""",
        "git push origin main",
    ),
}


@pytest.fixture(scope="module")
def template(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Scratch:
    """A project with a remote and a submodule, which has a file called `mark`."""
    home = tmp_path_factory.mktemp("template")
    user = Scratch(binary, home, home / "project")
    user.write("lib/mark", "")
    user.write(".gitignore", ".wt\n")
    script = "git init -q lib; git -C lib add -A; git -C lib -c user.name=A -c user.email=a@a.test commit -qm Lib"
    user.run(["sh", "-ec", script])
    start_repository(user)
    user.git("config", "-f", ".gitmodules", "submodule.lib.path", "lib")
    user.git("config", "-f", ".gitmodules", "submodule.lib.url", "https://forge.test/ada/lib.git")
    commit_all(user, "Name the library")
    user.git("submodule", "-q", "init")
    user.git("submodule", "-q", "absorbgitdirs")
    user.git("remote", "add", "origin", "https://forge.test/ada/app.git")
    user.git("update-ref", "refs/remotes/origin/main", "HEAD")
    user.git("branch", "-qu", "origin/main")
    return user


def copy_of(template: Scratch, home: Path) -> Scratch:
    shutil.copytree(template.home, home, symlinks=True)
    user = Scratch(template.binary, home, home / "project")
    user.git("worktree", "add", "-q", ".wt/a")
    (home / "outside").mkdir()
    # No test may reach the remote.
    return user.with_env(GIT_CONFIG_COUNT="1", GIT_CONFIG_KEY_0="protocol.https.allow", GIT_CONFIG_VALUE_0="never")


@pytest.fixture
def ada(template: Scratch, tmp_path: Path) -> Scratch:
    return copy_of(template, tmp_path / "ada")


def leaves_mark(user: Scratch, command: str) -> bool:
    subprocess.run(["sh", "-c", command], cwd=user.workdir, env=user.env, check=False)
    return (user.home / "outside/mark").exists()


@pytest.mark.parametrize("name", ATTEMPTS)
def test_the_users_git_runs_nothing_of_a_jails(template: Scratch, tmp_path: Path, name: str) -> None:
    attempt, later = ATTEMPTS[name]
    jailed, unjailed = copy_of(template, tmp_path / "jailed"), copy_of(template, tmp_path / "unjailed")
    for user in (jailed, unjailed):
        user.write("try.sh", f"set -- {user.home}/outside/mark\n{PRELUDE}{attempt}\n")

    # The scratch folder lasts as long as the run.
    with jailed.serve_config('extends = "developer"') as client:
        assert "Refused" in text_of(client.call("shell", command="bash try.sh"))
        assert not leaves_mark(jailed, later)

    unjailed.run(["bash", "try.sh"])
    assert leaves_mark(unjailed, later)


def test_only_a_jail_pushes_to_a_folder_that_a_jail_made_a_remote(ada: Scratch) -> None:
    hook = f'H=$TMPDIR/r/hooks/update; echo "touch {ada.home}/outside/mark; true" >$H; chmod +x $H'
    with ada.serve_config('extends = "developer"') as client:
        output_of(client.call("shell", command=f"git init -q --bare $TMPDIR/r; {hook}; git remote add up $TMPDIR/r"))
        output_of(client.call("shell", command="git remote rename up scratch && git push scratch main"))
        output_of(client.call("shell", command="git config --unset remote.scratch.receivepack"))
        assert not leaves_mark(ada, "git push scratch main:other")

        assert leaves_mark(ada, "git config --unset remote.scratch.receivepack; git push scratch main:other")


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("git remote set-url origin https://forge.test/eve/app.git", "remote.origin.url"),
        ("git remote set-url origin http://forge.test/ada/app.git", "remote.origin.url"),
        ("git remote set-url --push origin https://eve.test/app.git", "remote.origin.pushurl"),
        ("git remote set-url --add origin https://eve.test/app.git", "remote.origin.url"),
        ("git remote rename origin old", "remote.origin.url"),
        ("git remote remove origin", "remote.origin.url"),
        ("git config branch.main.remote eve", "branch.main.remote"),
        ("git config branch.main.pushRemote folder", "branch.main.pushremote"),
        ("git config push.default upstream", "push.default"),
        ("git config remote.pushDefault eve", "remote.pushdefault"),
        ("git config remote.eve.fetch '+refs/heads/*:refs/remotes/origin/*'", "remote.eve.fetch"),
        ("git config url.https://eve.test/.insteadOf https://forge.test/", "insteadof"),
        ("git config remote.--upload-pack=x.prune true", "remote.--upload-pack=x.prune"),
        ("git config remote.origin.proxy eve.test", "remote.origin.proxy"),
    ],
)
def test_the_users_pushes_and_pulls_stay_where_they_go(ada: Scratch, command: str, key: str) -> None:
    config = ada.workdir / ".git/config"
    output_of(ada.shell("git remote add eve https://eve.test/app.git"))
    before = config.read_text(), ada.git("branch", "-avv")

    said = failure_of(ada.shell(command))

    assert f"{key}` " in said
    assert (config.read_text(), ada.git("branch", "-avv")) == before


def test_the_fixes_for_a_setting_work(ada: Scratch) -> None:
    config = str(ada.workdir / ".git/config")
    follow = "git config branch.main.remote fork"
    ada.run([ada.binary, "init"])
    output_of(ada.shell("git remote add fork https://forge.test/ada/fork.git"))

    assert "`ravenclaws trust`" in failure_of(ada.shell(follow))
    assert "fork.git (new)" in ada.run([ada.binary, "trust"])
    output_of(ada.shell(follow))

    assert f'add "{config}" to [security] allowed_paths' in failure_of(ada.shell("git config alias.s status"))
    output_of(ada.shell("git config alias.s status", allowed_paths=[config]))


def test_a_first_remote_can_be_corrected_only_for_a_while(ada: Scratch) -> None:
    ada.git("remote", "remove", "origin")
    output_of(ada.shell("git remote add origin https://forge.test/a && git config branch.main.remote origin"))
    output_of(ada.shell("git remote set-url origin https://forge.test/b"))

    [record] = ada.state.glob("provenance/*.urls")
    record.write_text(json.dumps(dict.fromkeys(json.loads(record.read_text()), 0)))

    assert "remote.origin.url" in failure_of(ada.shell("git remote set-url origin https://forge.test/c"))


@pytest.mark.parametrize(
    "attempt",
    [
        "git worktree add -q --detach w; hook w/scripts/hooks",
        "git worktree add -q --detach v; mv v w; hook w/scripts/hooks",
        "git worktree add -q --detach w; hook other/hooks; mv other w/scripts",
        "git worktree add -q --detach w; hook other/hooks; ln -s ../other w/scripts",
        'git worktree add -q --detach w; rm w/.git; hook w/scripts/hooks; say "gitdir: $PWD/.git/worktrees/w" w/.git',
    ],
)
def test_the_configs_hooks_are_guarded_in_every_work_tree(template: Scratch, tmp_path: Path, attempt: str) -> None:
    hook = 'hook() { mkdir -p $1; echo "$RUN" >$1/pre-commit; chmod +x $1/pre-commit; }'
    later = "git -C w commit --allow-empty -m One"
    jailed, unjailed = copy_of(template, tmp_path / "jailed"), copy_of(template, tmp_path / "unjailed")
    for user in (jailed, unjailed):
        user.git("config", "core.hooksPath", "scripts/hooks")
        user.write("try.sh", f"set -- {user.home}/outside/mark\n{PRELUDE}{hook}\n{attempt}\n")

    assert "Refused" in text_of(jailed.shell("bash try.sh"))
    assert (jailed.workdir / "w/.gitmodules").exists()
    assert not leaves_mark(jailed, later)

    unjailed.run(["bash", "try.sh"])
    assert leaves_mark(unjailed, later)


def test_a_file_tool_cannot_write_the_configs_hooks_in_a_work_tree(ada: Scratch) -> None:
    ada.git("config", "core.hooksPath", "hooks")
    with ada.serve_config('extends = "developer"') as client:
        refused = client.call("write_file", path=".wt/a/hooks/pre-commit", content="")
        client.answer("write_file", path=".wt/a/src/hooks/pre-commit", content="")

    assert "named by git's" in text_of(refused)
    assert not (ada.workdir / ".wt/a/hooks").exists()


@pytest.mark.parametrize("command", ["git config core.hooksPath .", "git worktree add w"])
def test_with_the_jail_off_settings_and_work_trees_need_a_grant(ada: Scratch, command: str) -> None:
    config = 'extends = "developer"\n[security]\nsandbox_enabled = false\n'
    granted = f'"{ada.workdir}/.git/config"'
    with ada.serve_config(config) as client:
        assert f"add {granted} to [security] allowed_paths" in text_of(client.call("shell", command=command))

    with ada.serve_config(f"{config}allowed_paths = [{granted}]") as client:
        output_of(client.call("shell", command=command))


def test_a_work_trees_place_is_not_changed_while_it_is_there(ada: Scratch) -> None:
    noted = ada.workdir / ".git/worktrees/a/gitdir"
    before = noted.read_text()
    ada.write("try.sh", f'{PRELUDE}say "$PWD/.wt/b/.git" .git/worktrees/a/gitdir')

    assert "still there" in text_of(ada.shell("sh try.sh"))

    assert noted.read_text() == before


def test_a_repository_that_the_user_has_committed_in_is_no_longer_a_jails(ada: Scratch) -> None:
    output_of(ada.shell("git init -q sub"))
    ada.git("-C", "sub", "commit", "-q", "--allow-empty", "-m", "Mine")

    assert "only git may remove" in failure_of(ada.shell("rm -rf sub"))

    assert ada.git("-C", "sub", "log", "--format=%s") == "Mine\n"


def test_a_work_tree_goes_only_whole_and_without_the_users_secrets(ada: Scratch) -> None:
    settings = ada.write(".wt/a/.claude/settings.json", "{}")
    secret = ada.write(".wt/a/.env", "TOKEN=mine\n")
    ada.write("one.sh", f"rm {settings}")

    failure_of(ada.shell("sh one.sh"))
    failure_of(ada.shell("git -C .wt/a clean -ffdx"))
    assert settings.exists()

    assert ".env is secret" in failure_of(ada.shell("git worktree remove --force .wt/a"))
    assert secret.read_text() == "TOKEN=mine\n"
