"""Cold installs from the public registries pass through the inspecting proxy, and ask nothing."""

import os
from pathlib import Path

import pytest

from person import person_at
from scratch import Scratch, output_of, program

pytestmark = pytest.mark.registry

NODE = {"package.json": '{"dependencies": {"express": "4.21.2"}}'}
PYTHON = {"pyproject.toml": '[project]\nname = "app"\nversion = "1"\ndependencies = ["requests==2.32.3"]\n'}
RUST = {"Cargo.toml": '[package]\nname = "app"\n[dependencies]\nserde_json = "=1.0.145"\n', "src/lib.rs": ""}

INSTALLS = {
    "npm install --audit": NODE,
    "pnpm install": NODE,
    "uv sync --no-managed-python": PYTHON,
    "pip install --target lib requests==2.32.3": {},
    "cargo fetch": RUST,
}


@pytest.mark.parametrize("command", INSTALLS)
def test_a_cold_install_asks_nothing(online: Scratch, command: str) -> None:
    for name, text in INSTALLS[command].items():
        online.write(name, text)
    rustup = {name: value for name, value in os.environ.items() if name.startswith("RUSTUP_")}
    user = online.with_program("cargo").with_env(**{"RUSTUP_HOME": Path.home() / ".rustup", **rustup})
    user = user.with_env(PATH=f"{user.env['PATH']}:{program('pnpm').parent}")
    user.run([user.binary, "init"])

    with person_at(user) as person:
        output_of(person.shell(command))

    assert person.questions == []
    assert {record["allowed"] for record in user.verified_records("request")} == {True}
