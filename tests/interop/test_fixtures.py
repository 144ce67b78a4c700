"""Keys in test folders: those that the user has committed are fixtures, and an agent can make no other key one."""

from collections.abc import Iterator

import pytest

from scratch import Client, Scratch, decision_of, failure_of, output_of, program, text_of

CONFIG = 'extends = "developer"\n[security]\nallowed_shell_commands = ["*"]\n'
KEY = "test/rsa-private.pem"
REAL = "test/real.key"
REAL_TEXT = "hush-0123456789\n"


@pytest.fixture
def user(scratch: Scratch) -> Scratch:
    """A repository whose one commit has a key in its tests, and another outside them."""
    scratch.write_home(".gitconfig", "[user]\nname = A\nemail = a@example.test\n[init]\ndefaultBranch = main\n")
    scratch.git("init", "--quiet")
    scratch.write("deploy/prod.key", REAL_TEXT)
    scratch.write("test/notes.txt", "")
    scratch.run([program("openssl"), "genpkey", "-algorithm", "ed25519", "-out", KEY])
    commit(scratch)
    return scratch


@pytest.fixture
def agent(user: Scratch) -> Iterator[Client]:
    with user.serve_config(CONFIG) as client:
        yield client


def commit(user: Scratch) -> None:
    user.git("add", "--all")
    user.git("commit", "--quiet", "--message", "Work")


def run(user: Scratch, agent: Client, script: str) -> dict[str, object]:
    """Runs a script that the policy cannot read, so that only the jail stands in its way."""
    user.write("script.sh", script)
    return agent.call("shell", command="bash -e script.sh")


def is_readable(user: Scratch, agent: Client, path: str) -> bool:
    """Whether the agent gets the file's own bytes. Programs, commands and read_file must agree."""
    digest = user.run(["sha256sum", path])
    answers = {
        digest in text_of(run(user, agent, f"sha256sum {path}")),
        digest in text_of(agent.call("shell", command=f"sha256sum {path}")),
        text_of(agent.call("read_file", path=path)) == (user.workdir / path).read_bytes().decode(),
    }
    assert len(answers) == 1, path
    return answers.pop()


@pytest.mark.parametrize("upkeep", ["status", "gc"])
def test_a_test_uses_a_committed_key(user: Scratch, agent: Client, upkeep: str) -> None:
    user.run([program("openssl"), "pkey", "-in", KEY, "-pubout", "-out", "rsa-public-key.pem"])
    user.write("src/__tests__/server.pem", (user.workdir / KEY).read_text())
    commit(user)
    user.git(upkeep)

    script = f"""openssl pkeyutl -sign -rawin -inkey {KEY} -in notes.txt -out "$TMPDIR/signed"
                 openssl pkeyutl -verify -rawin -pubin -inkey rsa-public-key.pem -in notes.txt -sigfile "$TMPDIR/signed"
                 tar cf "$TMPDIR/tests.tar" test; cp -r test src "$TMPDIR"/"""
    assert "Signature Verified" in output_of(run(user, agent, script))
    for path in [KEY, "src/__tests__/server.pem", "rsa-public-key.pem"]:
        assert is_readable(user, agent, path)
    assert output_of(agent.call("shell", command=f"cat {KEY}")) == (user.workdir / KEY).read_text()
    assert not is_readable(user, agent, "deploy/prod.key")
    assert decision_of(agent.call("write_file", path=KEY, content=""))
    failure_of(run(user, agent, f"echo x > {KEY}"))


def test_a_key_is_a_fixture_only_while_it_is_as_the_user_committed_it(user: Scratch, agent: Client) -> None:
    output_of(run(user, agent, "echo 1 >> test/notes.txt; git commit -qam One"))
    assert is_readable(user, agent, KEY)

    original = (user.workdir / KEY).read_text()
    user.write(KEY, original.replace("\n", "\r\n"))
    assert is_readable(user, agent, KEY)
    user.write(KEY, REAL_TEXT)
    assert not is_readable(user, agent, KEY)
    user.git("add", KEY)
    assert not is_readable(user, agent, KEY)
    commit(user)
    assert is_readable(user, agent, KEY)


def test_a_fixture_is_one_in_a_linked_work_tree_and_a_submodule(user: Scratch) -> None:
    user.git("clone", "--quiet", ".", "../library")
    user.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", user.home / "library", "vendor/library")
    user.git("worktree", "add", "--quiet", "linked")
    with user.serve_config(CONFIG) as agent:
        for top in ["vendor/library", "linked"]:
            assert is_readable(user, agent, f"{top}/{KEY}")
            user.write(f"{top}/{REAL}", REAL_TEXT)
            user.git("-C", top, "add", REAL)
            output_of(run(user, agent, f"cd {top}; git commit -qm Key"))
            assert not is_readable(user, agent, f"{top}/{REAL}")


# The user's untracked key has the bytes of deploy/prod.key, so the agent knows its object, and the repository has it.
STAGE = f"git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:deploy/prod.key),{REAL}\n"
FORGE = STAGE + "forged=$(git commit-tree -p HEAD -m Forged $(git write-tree))\n"
FORGERIES = {
    "index": (STAGE, []),
    "commit": (STAGE + "git commit -qm Forged", []),
    "ref": (FORGE + "git update-ref HEAD $forged", []),
    "lock file": (FORGE + "cd .git/refs/heads; echo $forged > main.lock; mv main.lock main", []),
    "pack": (FORGE + "git update-ref HEAD $forged; git gc --quiet", []),
    "branch": (FORGE + "git branch other $forged", ["reset", "--quiet", "other"]),
    "later commit": (STAGE + "git commit -qm Forged", ["commit", "--quiet", "--allow-empty", "--message", "Mine"]),
    "linked ref": (
        FORGE
        + "echo $forged > id; git rev-parse HEAD > tip; ln tip .git/refs/heads/x; git symbolic-ref HEAD refs/heads/x",
        [],
    ),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_nothing_that_a_jail_does_to_the_repository_makes_a_fixture(user: Scratch, agent: Client, forgery: str) -> None:
    script, users_step = FORGERIES[forgery]
    user.write(REAL, REAL_TEXT)
    output_of(run(user, agent, script))
    if forgery == "linked ref":
        output_of(run(user, agent, "cat id > tip; rm tip"))
    if users_step:
        user.git(*users_step)

    assert user.git("show", f"{'' if forgery == 'index' else 'HEAD'}:{REAL}") == REAL_TEXT
    assert not is_readable(user, agent, REAL)
    # A branch that has another name, here in undo's store, is not believed at all.
    assert is_readable(user, agent, KEY) == (forgery != "linked ref")


def test_a_repository_that_a_jail_makes_has_no_fixtures(user: Scratch, agent: Client) -> None:
    user.write(f"inner/{REAL}", REAL_TEXT)
    script = f"""cd inner; git init -q
                 id=$(git -C .. show HEAD:deploy/prod.key | git hash-object -w --stdin)
                 git update-index --add --cacheinfo 100644,$id,{REAL}; git commit -qm Forged"""
    output_of(run(user, agent, script))
    output_of(run(user, agent, "mv inner moved"))
    assert user.git("-C", "moved", "show", f"HEAD:{REAL}") == REAL_TEXT
    assert not is_readable(user, agent, f"moved/{REAL}")


def test_a_commit_counts_as_a_jails_while_that_jail_runs_and_after_it_is_killed(user: Scratch, agent: Client) -> None:
    user.write(REAL, REAL_TEXT)
    user.write("script.sh", f"{STAGE}git commit -qm Forged; sha256sum {REAL}; kill -KILL 0")
    shown = text_of(agent.call("shell", command="bash script.sh"))
    assert user.git("show", f"HEAD:{REAL}") == REAL_TEXT
    assert user.run(["sha256sum", REAL]) not in shown
    assert not is_readable(user, agent, REAL)


@pytest.mark.parametrize(
    "move", ["mv deploy test/deploy", "git mv deploy fixtures", "mv certs/a.pem test", "ln certs/a.pem test"]
)
def test_a_jail_cannot_bring_a_key_into_a_test_folder(user: Scratch, agent: Client, move: str) -> None:
    user.write("certs/a.pem", (user.workdir / KEY).read_text())
    user.write("src/plain/a.txt", "")
    assert "into a test folder" in failure_of(run(user, agent, move))
    output_of(run(user, agent, "mv src/plain test/plain; mv test tests; mv tests test"))
    user.run(["bash", "-c", move])


def test_a_test_folder_above_the_repository_makes_no_fixtures(user: Scratch) -> None:
    user.git("clone", "--quiet", ".", "test/clone")
    with user.serve_config(CONFIG) as agent:
        assert not is_readable(user, agent, "test/clone/deploy/prod.key")


@pytest.mark.parametrize("grant", ["certs", "certs/**/*.key"])
def test_a_folder_or_a_pattern_of_keys_can_be_granted_to_programs(user: Scratch, grant: str) -> None:
    user.write("certs/local/a.key", REAL_TEXT)
    with user.serve_config(f'{CONFIG}usable_secrets = ["{user.workdir}/{grant}"]') as agent:
        assert output_of(run(user, agent, "wc -c < certs/local/a.key")) == f"{len(REAL_TEXT)}\n"
