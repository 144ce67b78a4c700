"""Apps and an identity provider's users at our HTTP front."""

import base64
import hashlib
import json
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from playwright.sync_api import Page, expect

from http_peer import Handler, Reply, call, eventually, post, send
from loopback import Server, Site
from scratch import NOTES, SUITE, Json, Scratch, text_of
from test_console import MARKUP, console

READ = {"path": "notes.txt"}
VERIFIER = "v" * 43
REDIRECT = "https://app.example.test/back"


def serving(scratch: Scratch) -> AbstractContextManager[str]:
    scratch.write_home(
        ".config/ravenclaws/config.toml", "extends = 'developer'\nsecurity.allowed_domains = ['localhost:*']\n[http]"
    )
    return scratch.serve_http("mcp", "serve")


@pytest.fixture
def url(scratch: Scratch) -> Iterator[str]:
    with serving(scratch) as served:
        yield served


@pytest.mark.parametrize("may_write", [True, False])
def test_an_sdk_is_let_in_through_the_page_and_is_refused_once_revoked(
    scratch: Scratch, page: Page, site: Site, *, may_write: bool
) -> None:
    button = "Allow all" if may_write else "Allow reading only"
    program = [sys.executable, SUITE / "clients/oauth_app.py"]
    # The log is verified after the server has ended, since the newest records of a running one are not yet signed.
    with serving(scratch) as url, scratch.talk_to([*program, url, MARKUP, f"{site.url()}/"], is_ended=True) as app:
        page.goto(app.receive()["visit"])
        expect(page.locator("body")).to_contain_text(MARKUP)
        for code in ["2222-2222-2222", scratch.run([scratch.binary, "mcp", "clients", "code"]).lower()]:
            assert page.url.startswith(url.removesuffix("/mcp"))
            page.get_by_role("textbox").fill(code.strip())
            with page.expect_navigation():
                page.get_by_role("button", name=button).click()
        app.send(page.url)
        assert ("write_file" in app.receive()["tools"]) == may_write
        app.send({"name": "read_file", "arguments": READ})
        assert text_of(app.receive()) == NOTES

        (grant,) = json.loads(scratch.run([scratch.binary, "mcp", "clients", "--json"]))["clients"]
        scratch.run([scratch.binary, "mcp", "revoke", grant["id"]])
        app.send({"name": "read_file", "arguments": READ})
        assert "visit" in app.receive()
    assert [call["principal"] for call in scratch.verified_records("call")] == [grant["principal"]]


@dataclass
class App:
    """One that may cheat."""

    user: Scratch
    origin: str
    client_id: str = ""

    def form(self, path: str, **fields: str) -> Reply:
        return send(f"{self.origin}/oauth/{path}", urlencode(fields))

    def register(self, redirect: str = REDIRECT) -> Reply:
        reply = send(f"{self.origin}/oauth/register", json.dumps({"redirect_uris": [redirect]}))
        self.client_id = reply.json.get("client_id", "")
        return reply

    def authorize(self, code: str = "", **changed: str) -> Reply:
        challenge = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("=")
        asked = {"response_type": "code", "client_id": self.client_id, "redirect_uri": REDIRECT}
        asked |= {"code_challenge": challenge, "code_challenge_method": "S256", **changed}
        code = code or self.user.run([self.user.binary, "mcp", "clients", "code"]).strip()
        return self.form(f"authorize?{urlencode(asked)}", code=code, access="all")

    def redeem(self, answer: Reply, **changed: str) -> Json:
        code = dict(parse_qsl(urlsplit(answer.headers["Location"]).query))["code"]
        fields = {"grant_type": "authorization_code", "client_id": self.client_id, "code_verifier": VERIFIER}
        return self.form("token", code=code, **(fields | changed)).json

    def refresh(self, token: str) -> Json:
        return self.form("token", grant_type="refresh_token", client_id=self.client_id, refresh_token=token).json


def test_codes_and_refresh_tokens_work_once_and_only_as_they_were_given(scratch: Scratch, url: str) -> None:
    app = App(scratch, url.removesuffix("/mcp"))
    assert [app.register(uri).status for uri in ["javascript:alert(1)", "http://a.test/", REDIRECT]] == [400, 400, 201]
    wrong = [{"redirect_uri": "https://evil.test/"}, {"code_challenge_method": "plain"}, {"resource": "https://b.test"}]
    assert {(it.status, it.headers["Location"]) for it in (app.authorize(**changed) for changed in wrong)} == {
        (400, None)
    }
    code = scratch.run([scratch.binary, "mcp", "clients", "code"]).strip()
    answer = app.authorize(code)
    assert (answer.status, app.authorize(code).status) == (303, 403)
    for changed in [{"code_verifier": "w" * 43}, {"client_id": "app.other"}, {"redirect_uri": "https://evil.test/"}]:
        assert app.redeem(answer, **changed)["error"] == "invalid_grant"
    first = app.redeem(answer)
    assert app.redeem(answer)["error"] == app.refresh(first["access_token"])["error"] == "invalid_grant"
    second = app.refresh(first["refresh_token"])
    statuses = [call(url, second[kind], "read_file", READ).status for kind in ("access_token", "refresh_token")]
    assert statuses == [200, 401]

    # Each replay is refused, and one that is no slip of the app's own ends its access.
    eventually(lambda: "revoked" in app.refresh(first["refresh_token"])["error_description"])
    assert call(url, second["access_token"], "read_file", READ).status == 401
    assert app.refresh(second["refresh_token"])["error"] == "invalid_grant"


def test_an_empty_parameter_is_absent_and_no_token_is_cached(scratch: Scratch, url: str) -> None:
    app = App(scratch, url.removesuffix("/mcp"))
    app.register()
    first = app.redeem(app.authorize(resource=url.replace("http:", "HTTP:")), redirect_uri="", resource="")
    reply = app.form("token", grant_type="refresh_token", client_id=app.client_id, refresh_token=first["refresh_token"])
    assert (reply.status, reply.headers["Cache-Control"]) == (200, "no-store")


def test_a_metadata_document_is_fetched_only_for_the_owner(scratch: Scratch, url: str, site: Site, web: Path) -> None:
    app = App(scratch, url.removesuffix("/mcp"), f"{site.url()}/app.json")
    (web / "app.json").write_text(json.dumps({"client_id": app.client_id, "redirect_uris": [REDIRECT]}))
    assert (app.authorize("a stranger's guess").status, site.requests) == (403, [])
    assert app.authorize(redirect_uri="https://evil.test/").status == 400
    assert call(url, app.redeem(app.authorize())["access_token"], "read_file", READ).status == 200


def test_the_console_gives_codes_and_revokes(scratch: Scratch, url: str, page: Page) -> None:
    app = App(scratch, url.removesuffix("/mcp"))
    app.register()
    with console(scratch, page, ""):
        page.get_by_role("button", name="Code for an app").click()
        expect(page.get_by_role("status")).to_contain_text("approval page")
        token = app.redeem(app.authorize(page.get_by_role("status").inner_text().split()[-1]))["access_token"]
        page.get_by_role("button", name="Revoke app:").click()
        expect(page.get_by_role("status")).to_contain_text("revoked")
    assert call(url, token, "read_file", READ).status == 401


class Provider(Server):
    def __init__(self) -> None:
        super().__init__(ProviderHandler)
        self.issuer = f"http://{self.at()}"
        self.keys = {"RS256": rsa.generate_private_key(65537, 2048)}

    def token(self, audience: str, algorithm: str = "RS256", key: object = None, **changed: object) -> str:
        claims = {"iss": self.issuer, "aud": audience, "sub": "u-1", "exp": int(time.time()) + 600, "scope": "mcp"}
        claims = {name: value for name, value in (claims | changed).items() if value is not None}
        return jwt.encode(claims, key or self.keys.get(algorithm), algorithm, headers={"kid": algorithm})


class ProviderHandler(Handler):
    server: Provider

    def do_GET(self) -> None:
        keys = self.server.keys.items()
        jwks = [jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), True) | {"kid": name} for name, key in keys]
        shared = {"kty": "oct", "kid": "HS256", "k": base64.urlsafe_b64encode(b"s" * 33).decode()}
        metadata = {"issuer": self.server.issuer, "jwks_uri": f"{self.server.issuer}/keys"}
        self.answer(200, {"keys": [{"kty": "new"}, shared, *jwks]} if self.path == "/keys" else metadata)


def test_a_providers_jwts_are_taken_and_no_others(scratch: Scratch) -> None:
    provider = Provider()
    jwt_section = f"[http.jwt]\nissuer = '{provider.issuer}'\ngroups_claim = 'realm.roles'\nscopes = ['mcp']"
    config = scratch.write_home(
        "team.toml", f"[[rules]]\ntool = 'shell'\neffect = 'deny'\ngroup = 'guests'\n{jwt_section}"
    )
    with provider.running(), scratch.serve_http("mcp", "serve", "--config", config) as url:
        refused = {
            "expired": provider.token(url, exp=int(time.time()) - 30),
            "not yet valid": provider.token(url, nbf=int(time.time()) + 300),
            "lasting for ever": provider.token(url, exp=None),
            "for another audience": provider.token("https://other.test/mcp"),
            "for no audience": provider.token(url, aud=None),
            "from another issuer": provider.token(url, iss="https://other.test"),
            "unsigned": provider.token(url, "none"),
            "signed with a published secret": provider.token(url, "HS256", b"s" * 33),
            "signed by a stranger": provider.token(url, key=rsa.generate_private_key(65537, 2048)),
            "posing as the owner": provider.token(url, sub="local"),
            "posing as a named token": provider.token(url, sub="token:ci"),
            "with groups that cannot be read": provider.token(url, realm={"roles": [{"name": "guests"}]}),
        }
        statuses = {kind: call(url, token, "read_file", READ).status for kind, token in refused.items()}
        assert statuses == dict.fromkeys(refused, 401)
        narrow = call(url, provider.token(url, scope="other"), "read_file", READ)
        assert (narrow.status, 'scope="mcp"' in narrow.headers["WWW-Authenticate"]) == (403, True)
        tokens = [provider.token(url, realm={"roles": [role]}) for role in ("staff", "guests")]
        assert ["result" in call(url, token, "shell", {"command": "ls"}).json for token in tokens] == [True, False]

        provider.keys["ES256"] = ec.generate_private_key(ec.SECP256R1())
        eventually(lambda: call(url, provider.token(url, "ES256"), "read_file", READ).status == 200)
        origin = url.removesuffix("/mcp")
        assert send(f"{origin}/.well-known/oauth-protected-resource").json["authorization_servers"] == [provider.issuer]
        assert send(f"{origin}/oauth/register", "{}").status == 404
    assert {call["principal"] for call in scratch.verified_records("call")} == {"u-1"}


def test_a_providers_user_is_revoked_until_it_is_restored_and_then_inherits_nothing(scratch: Scratch) -> None:
    provider = Provider()
    config = scratch.write_home("team.toml", f"extends = 'developer'\n[http.jwt]\nissuer = '{provider.issuer}'")
    owner = [scratch.binary, "--config", config, "mcp"]
    with provider.running(), scratch.serve_http("mcp", "serve", "--config", config) as url:
        token = provider.token(url, iat=int(time.time()) - 1)
        call(url, token, "shell", {"command": "echo mine > $HOME/note"})
        assert "mine" in call(url, token, "shell", {"command": "cat $HOME/note"}).text
        call(url, token, "shell", {"command": "sleep 600", "background": True})

        scratch.run([*owner, "revoke", "u-1"])
        tokens = [token, provider.token(url), provider.token(url, sub="u-2")]
        assert [call(url, each, "read_file", READ).status for each in tokens] == [401, 401, 200]
        eventually(lambda: '"job":1' in (scratch.state / "audit.jsonl").read_text())
        assert "u-1" in scratch.run([*owner, "clients"])

        scratch.run([*owner, "clients", "restore", "u-1"])
        assert call(url, token, "read_file", READ).status == 401
        fresh = provider.token(url, iat=int(time.time()) + 1)
        assert "No such file" in call(url, fresh, "shell", {"command": "cat $HOME/note"}).text
    assert [record["event"] for record in scratch.verified_records("access")] == ["revoked", "restored"]


def test_it_serves_tls_and_takes_up_a_renewed_certificate(scratch: Scratch) -> None:
    def renew() -> ssl.SSLContext:
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=ours"]
        scratch.run([*request, "-addext", "subjectAltName=IP:127.0.0.1", "-out", "ours.crt", "-keyout", "ours.secret"])
        return ssl.create_default_context(cafile=scratch.workdir / "ours.crt")

    trust, config = renew(), scratch.write("tls.toml", "http.tls = { certificate = 'ours.crt', key = 'ours.secret' }")
    token = scratch.run([scratch.binary, "mcp", "clients", "add", "ci"]).strip()
    read = {"method": "tools/call", "params": {"name": "read_file", "arguments": {"path": "ours.secret"}}}
    with scratch.serve_http("mcp", "serve", "--config", config) as url:
        assert "denied path" in post(url, token, read, trust).text
        assert post(url, "none", read, renew()).status == 401
