"""Real clients in the jail reach the hosts that are listed, by name and with no set-up, and no others."""

import base64
import json
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from loopback import ALLOWED, BEYOND_PROXY, UNLISTED, Certificates, OuterProxy, Site, connections, knowing_the_names
from repository import start_repository
from scratch import Scratch, failure_of, output_of

PAGE = "Served from outside the jail.\n"
WHEEL = "sample-1.2.3-py3-none-any.whl"
TOKEN = "quince-harbour-meadow"
FETCH = "const reply = await fetch(process.argv[2]);\nprocess.stdout.write(await reply.text());\n"

# A command, and what it prints once it has reached the site.
CLIENTS = {
    "curl": ("curl -fsS {url}/page.txt", PAGE),
    "git": ("git clone -q {url}/sample.git && cat sample/page.txt", PAGE),
    "pip": ("pip download -q --retries 0 {trust} --index-url {url}/simple sample && ls *.whl", f"{WHEEL}\n"),
    "npm": ("npm view --fetch-retries 0 --registry {url} sample version", "1.2.3\n"),
    "fetch": ("node fetch.mjs {url}/page.txt", PAGE),
}

# The user's file that names a registry, its text, and a command that relies on it.
REGISTRIES = {
    "npm": (".npmrc", "registry=http://{host}/\n//{host}/:_authToken={token}\n", "npm view sample version"),
    "pip": (
        ".config/pip/pip.conf",
        "[global]\nindex-url = http://ada:{token}@{host}/simple\ntrusted-host = {host}\n",
        "pip download -q sample && ls *.whl",
    ),
}
LOGINS = {"npm": f"Bearer {TOKEN}", "pip": "Basic " + base64.b64encode(f"ada:{TOKEN}".encode()).decode()}


@pytest.fixture
def user(user: Scratch) -> Scratch:
    user.write("fetch.mjs", FETCH)
    return knowing_the_names(user).with_program("pip")


@pytest.fixture(autouse=True)
def published(scratch: Scratch, web: Path) -> None:
    """A page, a repository, and a package for each of pip and npm."""
    site = replace(scratch, workdir=web)
    site.write("page.txt", PAGE)
    start_repository(site)
    site.git("update-server-info")
    (web / ".git").rename(web / "sample.git")
    version = {"name": "sample", "version": "1.2.3"}
    site.write(
        "sample", json.dumps({"name": "sample", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": version}})
    )
    index = site.write("simple/sample/index.html", f'<!DOCTYPE html><a href="{WHEEL}">{WHEEL}</a>')
    with zipfile.ZipFile(index.with_name(WHEEL), "w") as wheel:
        wheel.writestr("sample-1.2.3.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.2.3\n")
        wheel.writestr("sample-1.2.3.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")


@pytest.fixture
def proxy(secure_site: Site) -> Iterator[OuterProxy]:
    server = OuterProxy(secure_site)
    with server.running():
        yield server


def command_for(client: str, url: str) -> str:
    # pip takes plain HTTP only from a host that it is told to trust.
    trust = f"--trusted-host {url.removeprefix('http://')}" if url.startswith("http:") else ""
    return CLIENTS[client][0].format(url=url, trust=trust)


def script_for(user: Scratch, client: str, url: str) -> str:
    """The command that runs a client from a script, so that the jail decides and the policy has no URL to see."""
    user.write("client.sh", command_for(client, url))
    return "sh client.sh"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_an_allowed_name(user: Scratch, site: Site, client: str) -> None:
    result = user.shell(command_for(client, site.url(ALLOWED)), allowed_domains=[site.at(ALLOWED), site.at()])

    assert output_of(result) == CLIENTS[client][1]
    assert (site.at(ALLOWED), True) in connections(user)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_is_refused_an_unlisted_name_for_the_same_address(user: Scratch, site: Site, client: str) -> None:
    command = script_for(user, client, site.url(UNLISTED))

    said = failure_of(user.shell(command, allowed_domains=[site.at(ALLOWED), site.at()]))

    assert site.requests == []
    assert "allowed_domains" in said
    assert (UNLISTED, False) in connections(user)


def test_an_allowed_name_does_not_grant_the_private_address_behind_it(user: Scratch, site: Site) -> None:
    said = failure_of(user.shell(script_for(user, "curl", site.url(ALLOWED)), allowed_domains=[site.at(ALLOWED)]))

    assert site.requests == []
    assert site.at() in said
    assert connections(user) == {(site.at(ALLOWED), False)}


@pytest.mark.parametrize("client", REGISTRIES)
def test_the_users_registry_gets_a_token_that_is_unreadable(user: Scratch, site: Site, client: str) -> None:
    name, settings, command = REGISTRIES[client]
    original = user.write_home(name, settings.format(host=site.at(ALLOWED), token=TOKEN))
    user.write("look.sh", f"cat {original} ~/{name}; env\n")

    fetched, seen = user.shell(command), output_of(user.shell("sh look.sh"))

    assert output_of(fetched) == CLIENTS[client][1]
    assert {request.authorization for request in site.requests} == {LOGINS[client]}
    assert site.at(ALLOWED) in seen
    assert TOKEN not in seen
    assert TOKEN not in (user.state / "audit.jsonl").read_text()


@pytest.mark.parametrize("client", CLIENTS)
def test_an_outer_proxy_and_a_private_ca_are_honoured(
    user: Scratch, proxy: OuterProxy, certificates: Certificates, client: str
) -> None:
    # Each of these clients has its own variable for a CA, in the jail as outside it.
    variable = {"curl": "SSL_CERT_FILE", "git": "GIT_SSL_CAINFO", "pip": "PIP_CERT"}.get(client, "NODE_EXTRA_CA_CERTS")
    user = user.with_env(HTTPS_PROXY=f"http://ada:{TOKEN}@{proxy.at()}", **{variable: certificates.authority})
    # A `cafile` in the machine's npmrc would win over npm's variable.
    user.write_home(".npmrc", f"cafile={certificates.authority}\n" if client == "npm" else "")
    command = script_for(user, client, f"https://{BEYOND_PROXY}")

    assert output_of(user.shell(command, allowed_domains=[BEYOND_PROXY])) == CLIENTS[client][1]
    login = "Basic " + base64.b64encode(f"ada:{TOKEN}".encode()).decode()
    assert (f"{BEYOND_PROXY}:443", "", login) in proxy.requests
    assert (f"{BEYOND_PROXY}:443", True) in connections(user)


def test_an_outer_proxy_is_no_way_to_an_unlisted_name(user: Scratch, proxy: OuterProxy) -> None:
    user = user.with_env(HTTPS_PROXY=f"http://{proxy.at()}")

    failure_of(user.shell(script_for(user, "curl", f"https://{BEYOND_PROXY}")))

    assert proxy.requests == []
    assert connections(user) == {(BEYOND_PROXY, False)}
