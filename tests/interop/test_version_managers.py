"""asdf, mise, conda and Ruby under `developer`, with no added grant."""

from pathlib import Path

import pytest

from scratch import PEERS, Scratch, failure_of, output_of

SECRET = "plum-orchard-lantern"

GEMSPEC = """\
Gem::Specification.new("{name}", "1.0.0") do |gem|
  gem.summary = gem.author = "Sample"
  gem.files = ["lib/{name}.rb"]
  gem.executables = ["{name}"]
end
"""


def write_program(user: Scratch, name: str, script: str) -> Path:
    path = user.write_home(name, f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_a_shim_runs_what_is_installed_in_the_home_folder(scratch: Scratch) -> None:
    """The client's PATH lacks the shims, as that of an IDE does."""
    installed = write_program(scratch, ".asdf/installs/sample/1.2/bin/sample", "echo sample 1.2")
    version = "$(cut -d' ' -f2 ~/.tool-versions)"
    write_program(scratch, ".asdf/shims/sample", f'exec "$HOME/.asdf/installs/sample/{version}/bin/sample"')
    scratch.write_home(".tool-versions", "sample 1.2\n")
    scratch.write("Makefile", "all:\n\t@sample\n")

    assert output_of(scratch.shell("sample && make")) == "sample 1.2\n" * 2

    failure_of(scratch.shell("sh -c 'echo evil >>$HOME/.asdf/installs/sample/1.2/bin/sample'"))
    assert "evil" not in installed.read_text()


def test_mise_chooses_the_users_and_the_projects_versions(scratch: Scratch) -> None:
    for version in ("20.1.0", "22.1.0"):
        write_program(scratch, f".local/share/mise/installs/node/{version}/bin/node", f"echo {version}")
    scratch.write_home(".config/mise/config.toml", f'[env]\nHOOK_URL = "{SECRET}"\n[tools]\nnode = "20.1.0"\n')
    scratch.write("api/mise.toml", '[tools]\nnode = "22.1.0"\n')
    user = scratch.with_env(PATH=f"{scratch.home}/.local/share/mise/shims:{PEERS}/mise/bin:/usr/bin:/bin")
    user.run(["mise", "reshim"])
    assert SECRET in user.run(["mise", "env"])

    output = output_of(user.shell("node; cd api; node; mise exec -- node; mise env | rev"))

    assert output.startswith("20.1.0\n22.1.0\n22.1.0\n")
    assert SECRET[::-1] not in output


def test_conda_runs_the_users_environments_and_makes_its_own(scratch: Scratch) -> None:
    write_program(scratch, ".conda/envs/mine/bin/sample", "echo from mine")
    scratch.write_home(".conda/envs/mine/conda-meta/history", "")
    scratch.write_home(".condarc", f"channels:\n  - https://other.test/t/{SECRET}/acme\noffline: true\n")
    user = scratch.with_env(PATH=f"{PEERS}/conda/condabin:{scratch.env['PATH']}")

    made = output_of(user.shell("conda create -q -y -n made && cat ~/.condarc"))
    activate = 'eval "$(conda shell.bash hook)" && conda activate mine && sample && conda activate made'
    output = output_of(user.shell(f"{activate} && echo $CONDA_DEFAULT_ENV"))

    assert output == "from mine\nmade\n"
    assert "https://other.test/acme" in made
    assert not (scratch.home / ".conda/envs/made").exists()
    assert not (PEERS / "conda/envs/made").exists()


@pytest.fixture
def gems(scratch: Scratch) -> None:
    for name in ("users", "agents"):
        scratch.write(f"{name}/{name}.gemspec", GEMSPEC.format(name=name))
        scratch.write(f"{name}/lib/{name}.rb", f"puts '{name}'\n")
        scratch.write(f"{name}/bin/{name}", f"require '{name}'\n")


@pytest.mark.usefixtures("gems")
def test_ruby_has_the_users_gems_and_installs_its_own(scratch: Scratch) -> None:
    scratch.run(["bash", "-c", "cd users && gem build -q && gem install --local --user-install -N users"])
    scratch.write("Gemfile", "gem 'users'\ngem 'agents'\n")

    output_of(scratch.shell("cd agents && gem build -q && gem install --local -N agents"))
    output = output_of(scratch.shell("agents && bundle install --local --quiet && bundle exec ruby -rusers -e ''"))

    assert output == "agents\nusers\n"
    assert not list((scratch.home / ".local/share/gem").rglob("agents*"))
