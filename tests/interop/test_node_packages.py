"""pnpm and Yarn share one `node_modules` between the jail and the user."""

import json

import pytest

from forge import archive
from scratch import PEERS, Scratch, output_of, program

LOAD_ALL = "node -p \"['a', 'b', 'c'].map(name => require(name)).join('')\""


@pytest.fixture(autouse=True)
def packages(scratch: Scratch) -> None:
    for name in "abc":
        manifest = {"name": name, "version": "1.0.0", "bin": {f"run-{name}": "index.js"}}
        files = {"package/package.json": json.dumps(manifest), "package/index.js": f"module.exports = '{name}'"}
        (scratch.workdir / f"{name}.tgz").write_bytes(archive(files))
    scratch.write("package.json", json.dumps({"name": "app", "license": "MIT", "dependencies": {"a": "file:a.tgz"}}))


def with_pnpm(user: Scratch) -> Scratch:
    return user.with_env(PATH=f"{user.env['PATH']}:{program('pnpm').parent}")


def with_yarn(user: Scratch, release: str) -> Scratch:
    return user.with_env(PATH=f"{PEERS}/{release}/bin:{user.env['PATH']}")


def run_in_turn(user: Scratch, starts_in_jail: bool, commands: list[str]) -> str:
    """Runs every second command in the jail, each time of a new run. Returns the last one's output."""
    output = ""
    for index, command in enumerate(commands):
        is_jailed = starts_in_jail == (index % 2 == 0)
        output = output_of(user.shell(command)) if is_jailed else user.run(["bash", "-c", command])
    return output


@pytest.mark.parametrize("starts_in_jail", [True, False])
@pytest.mark.parametrize("npmrc", ["", "store-dir=~/elsewhere/store\n"], ids=["usual-store", "moved-store"])
def test_pnpm_takes_turns_with_the_user(scratch: Scratch, starts_in_jail: bool, npmrc: str) -> None:
    scratch.write_home(".npmrc", npmrc)
    commands = ["pnpm install", "pnpm add ./b.tgz", "pnpm add ./c.tgz", LOAD_ALL]

    assert run_in_turn(with_pnpm(scratch), starts_in_jail, commands) == "abc\n"


def test_pnpm_goes_on_after_a_restart_and_never_writes_the_users_store(scratch: Scratch) -> None:
    user = with_pnpm(scratch)

    output_of(user.shell("pnpm install"))
    output_of(user.shell("pnpm add ./b.tgz && pnpm add ./c.tgz"))

    assert output_of(user.shell(LOAD_ALL)) == "abc\n"
    assert not (user.home / ".local/share/pnpm").exists()
    assert f"{user.home}/.local/share/pnpm/store/v" in (user.workdir / "node_modules/.modules.yaml").read_text()


@pytest.mark.parametrize("starts_in_jail", [True, False])
@pytest.mark.parametrize("release", ["yarn-classic", "yarn-berry"])
def test_yarn_takes_turns_with_the_user(scratch: Scratch, release: str, starts_in_jail: bool) -> None:
    """Yarn reads its settings in every folder above the project, so it meets the user's own."""
    scratch.write_home(".npmrc", "//registry.example.com/:_authToken=marmalade-lighthouse\n")
    scratch.write_home(".yarnrc", "lastUpdateCheck 1\n")
    scratch.write_home(".yarnrc.yml", "enableTelemetry: false\nnpmAuthToken: marmalade-lighthouse\n")
    commands = ["yarn install", "yarn add b@file:b.tgz", "yarn add c@file:c.tgz", f"yarn {LOAD_ALL}"]

    assert "abc\n" in run_in_turn(with_yarn(scratch, release), starts_in_jail, commands)


def test_a_global_install_lasts_in_the_jails_home(scratch: Scratch) -> None:
    output_of(scratch.shell("npm install --global --offline ./a.tgz"))

    assert output_of(scratch.shell("command -v run-a")).endswith("/.local/bin/run-a\n")
    assert not (scratch.home / ".local/bin").exists()


def test_bun_runs_scripts_and_learns_nothing_of_the_folders_above(scratch: Scratch) -> None:
    scratch.write_home("canary.txt", "")
    scratch.write("package.json", json.dumps({"scripts": {"look": "bun look.js"}}))
    scratch.write(
        "look.js", "console.log('seen:', await Array.fromAsync(new Bun.Glob('*.txt').scan('..')).catch(() => []))"
    )

    user = scratch.with_env(PATH=f"{scratch.env['PATH']}:{program('bun').parent}")

    assert "canary" in user.run(["bun", "run", "look"])
    assert output_of(user.shell("bun run look")) == "seen: []\n"
