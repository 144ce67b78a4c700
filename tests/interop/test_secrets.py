"""A server holds a stand-in for its token, and only the named host gets the real one."""

import json
import sys
from collections.abc import Iterator

import pytest

from loopback import ALLOWED, OTHER, Certificates, Site, knowing_the_names
from scratch import SUITE, Client, Json, Scratch

REAL = "walnut-compass-thistle"


@pytest.fixture
def holder(
    user: Scratch, secure_site: Site, certificates: Certificates, capfd: pytest.CaptureFixture[str]
) -> Iterator[Client]:
    """A client of the server. Afterwards, the real value must be in no file of ours, nor on stderr."""
    config = f"""
        [[mcp.servers]]
        name = "holder"
        command = {json.dumps(sys.executable)}
        args = [{json.dumps(str(SUITE / "servers/token_holder.py"))}]
        prefix = ""
        auto_approve = ["*"]
        allowed_domains = ["{secure_site.at(OTHER)}", "{secure_site.at()}"]
        secrets = {{ API_TOKEN = {{ from = "env:SOURCE", hosts = ["{secure_site.at(ALLOWED)}"] }} }}
    """
    user = knowing_the_names(user).with_env(SOURCE=REAL, SSL_CERT_FILE=certificates.authority)
    with user.serve_config(config) as client:
        yield client
    assert user.verified_calls()
    assert [path for path in user.home.rglob("*") if path.is_file() and REAL.encode() in path.read_bytes()] == []
    assert REAL not in capfd.readouterr().err


def seen_by(holder: Client, tool: str, **arguments: str) -> Json:
    seen = bytes.fromhex(holder.answer(tool, **arguments)).decode()
    assert REAL not in seen
    return json.loads(seen)


def test_the_named_host_gets_the_real_value_and_its_echo_returns_as_the_stand_in(
    holder: Client, secure_site: Site
) -> None:
    stand_in = seen_by(holder, "environment")["API_TOKEN"]

    echo = seen_by(holder, "get", url=f"{secure_site.url(ALLOWED)}/echo")

    assert secure_site.requests == [(secure_site.at(ALLOWED), "/echo", f"Bearer {REAL}")]
    assert echo == {"header": f"Bearer {stand_in}", "body": f"Bearer {stand_in}"}


def test_another_allowed_host_gets_the_stand_in(holder: Client, secure_site: Site) -> None:
    stand_in = seen_by(holder, "environment")["API_TOKEN"]

    seen_by(holder, "get", url=f"{secure_site.url(OTHER)}/echo")

    assert secure_site.requests == [(secure_site.at(OTHER), "/echo", f"Bearer {stand_in}")]
