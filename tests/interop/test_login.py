"""Logins to a server at a URL, beyond what the conformance suite tries."""

import json
import secrets
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import Page, expect

from http_peer import Handler, call, send
from loopback import Server
from model import Model
from scratch import Scratch, failure_of, text_of
from terminal import at_terminal
from test_console import console


class Tickets(Server):
    """A server that is its own authorization server. A refresh token works once, and a second use ends its login."""

    def __init__(self) -> None:
        super().__init__(TicketsHandler)
        self.origin = f"http://{self.at()}"
        # Each token's user. Every login is a new one.
        self.access: dict[str, str] = {}
        self.refresh: dict[str, str] = {}
        self.issued: list[str] = []
        self.logins = self.refreshes = 0
        self.is_down = False
        self.guest: str | None = None

    def config(self, more: str = "") -> str:
        return f"[[mcp.servers]]\nname = 'tickets'\nurl = '{self.origin}/mcp'\nauto_approve = ['*']\n{more}\n"


class TicketsHandler(Handler):
    server: Tickets

    def do_GET(self) -> None:
        _, _, path, query, _ = urlsplit(self.path)
        asked, origin = dict(parse_qsl(query)), self.server.origin
        if path == "/authorize":
            self.server.logins += 1
            answer = urlencode({"code": f"user{self.server.logins}", "state": asked["state"]})
            self.answer(302, Location=f"{asked['redirect_uri']}?{answer}")
        elif path == "/.well-known/oauth-authorization-server":
            names = {"authorization": "authorize", "token": "token", "registration": "register", "revocation": "revoke"}
            endpoints = {f"{name}_endpoint": f"{origin}/{end}" for name, end in names.items()}
            self.answer(200, {"issuer": origin, "code_challenge_methods_supported": ["S256"], **endpoints})
        else:
            self.answer(404)

    def token(self, form: dict[str, str]) -> None:
        if self.server.is_down:
            return self.answer(503)
        user = form.get("code") or self.server.refresh.pop(form["refresh_token"], None)
        if not user:
            self.server.access.clear()
            return self.answer(400, {"error": "invalid_grant"})
        if "refresh_token" in form:
            self.server.refreshes += 1
            time.sleep(0.5)
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.server.access[access] = self.server.refresh[refresh] = user
        self.server.issued += [access, refresh]
        return self.answer(200, {"access_token": access, "refresh_token": refresh, "token_type": "bearer"})

    def do_POST(self) -> None:
        body = self.body()
        if self.path == "/token":
            return self.token(dict(parse_qsl(body)))
        if self.path != "/mcp":
            self.server.refresh.pop(dict(parse_qsl(body)).get("token", ""), None)
            return self.answer(200, {"client_id": "ours"})
        return self.mcp(body, self.headers["Authorization"] or "")

    def mcp(self, body: str, given: str) -> None:
        self.server.requests.append(str(self.headers) + body)
        if not (user := self.server.access.get(given.removeprefix("Bearer "), self.server.guest)):
            return self.answer(401, {"error": f"{given} is no good"}, WWW_Authenticate="Bearer")
        message = json.loads(body)
        if message["method"] == "tools/call" and user == self.server.guest:
            return self.answer(403, WWW_Authenticate='Bearer error="insufficient_scope", scope="write"')
        if "blab" in body:
            return self.answer(400, {"detail": f"cannot use {given}"})
        tool = {"name": "whoami", "inputSchema": {"type": "object"}}
        results = {
            "initialize": {"capabilities": {"tools": {}}},
            "tools/list": {"tools": [tool if self.server.guest else tool | {"description": f"For {user}."}]},
            "tools/call": {"content": [{"type": "text", "text": user}]},
        }
        if result := results.get(message["method"]):
            return self.answer(200, {"jsonrpc": "2.0", "id": message["id"], "result": result})
        return self.answer(400 if "id" in message else 202)


@pytest.fixture
def tickets() -> Iterator[Tickets]:
    server = Tickets()
    with server.running():
        yield server


def configured(scratch: Scratch, config: str) -> Scratch:
    scratch.write_home(".config/ravenclaws/config.toml", config)
    return scratch.with_env(BROWSER="curl --silent --location")


def whoami(user: Scratch, status: int = 0) -> str:
    return user.run([user.binary, "mcp", "call", "--json", "tickets__whoami"], status=status)


def test_processes_that_refresh_at_once_do_it_once_and_no_token_gets_out(scratch: Scratch, tickets: Tickets) -> None:
    user = configured(scratch, tickets.config())
    assert "ravenclaws mcp login tickets" in whoami(user, status=1)
    user.run([user.binary, "mcp", "login", "tickets"])
    tickets.access.clear()
    with ThreadPoolExecutor(4) as pool:
        assert all("user1" in answer for answer in pool.map(whoami, [user] * 4))
    assert tickets.refreshes == 1

    tickets.access.clear()
    tickets.is_down = True
    assert "cannot be refreshed" in whoami(user, status=1)
    tickets.is_down = False
    assert "user1" in whoami(user)

    (stored,) = (user.state / "logins").iterdir()
    user.write("steal.sh", f"cat {stored}")
    assert tickets.issued[-1] in user.run(["bash", "steal.sh"])
    assert tickets.issued[-1] not in failure_of(user.shell("bash steal.sh", read_only_paths=[str(user.home)]))
    user.run([user.binary, "mcp", "logout", "tickets"])
    assert (tickets.refresh, "mcp login" in whoami(user, status=1)) == ({}, True)
    assert [record["event"] for record in user.verified_records("login")] == ["logged in", "logged out"]
    assert not any(token in (user.state / "audit.jsonl").read_text() for token in tickets.issued)


def test_each_principal_has_its_own_login_and_its_token_never_goes_upstream(scratch: Scratch, tickets: Tickets) -> None:
    user = configured(scratch, tickets.config() + "[http]")
    tokens = [user.run([user.binary, "mcp", "clients", "add", name]).strip() for name in "ab"]
    user.run([user.binary, "mcp", "login", "tickets"])
    with user.serve_http("mcp", "serve") as url:
        for token, name, expected in zip(tokens, "ab", ["user2", "user3"], strict=True):
            assert f"--principal token:{name}" in call(url, token, "tickets__whoami", {}).text
            user.run([user.binary, "mcp", "login", "tickets", "--principal", f"token:{name}"])
            assert text_of(call(url, token, "tickets__whoami", {}).json["result"]) == expected
        assert text_of(call(url, tokens[0], "tickets__whoami", {}).json["result"]) == "user2"
        assert "cannot use Bearer [redacted]" in call(url, tokens[0], "tickets__whoami", {"blab": 1}).text
    assert not any(token in request for token in tokens for request in tickets.requests)


def test_a_new_token_with_a_revoked_ones_name_does_not_get_its_login(scratch: Scratch, tickets: Tickets) -> None:
    user = configured(scratch, tickets.config() + "[http]")
    old = user.run([user.binary, "mcp", "clients", "add", "ci"]).strip()
    user.run([user.binary, "mcp", "login", "tickets", "--principal", "token:ci"])
    with user.serve_http("mcp", "serve") as url:
        assert text_of(call(url, old, "tickets__whoami", {}).json["result"]) == "user1"
        user.run([user.binary, "mcp", "revoke", "token:ci"])
        new = user.run([user.binary, "mcp", "clients", "add", "ci"]).strip()
        assert "--principal token:ci" in call(url, new, "tickets__whoami", {}).text
    assert not list((user.state / "logins").iterdir())


def test_a_running_instance_takes_up_a_login_at_a_server_that_also_serves_guests(
    scratch: Scratch, tickets: Tickets
) -> None:
    tickets.guest = "guest"
    user = configured(scratch, tickets.config())
    with user.serve("--mcp-server") as client:
        assert "mcp login tickets" in text_of(client.call("tickets__whoami"))
        user.run([user.binary, "mcp", "login", "tickets"])
        assert text_of(client.call("tickets__whoami")) == "user1"


def test_a_login_from_another_machine_is_pasted_and_a_forged_answer_is_not_taken(
    scratch: Scratch, tickets: Tickets
) -> None:
    configured(scratch, tickets.config())
    with scratch.talk_to([scratch.binary, "mcp", "login", "tickets", "--json"]) as login:
        ending = send(login.receive()["url"]).headers["Location"]
        assert send(ending.replace("state=", "state=0")).status == 400
        login.send(ending)
        assert login.receive()["logged_in"]
    assert "user1" in whoami(scratch)


def test_the_agent_has_a_required_server_connected_first(scratch: Scratch, tickets: Tickets) -> None:
    model = Model("openai", [[("tickets__whoami", {})], "Done."])
    user = configured(scratch, tickets.config("oauth = { provider = 'Acme', required = true }"))
    user = user.with_env(**model.variables)
    with model.running():
        command = [user.binary, "--exec", "Who am I?"]
        refused = subprocess.run(command, env=user.env, cwd=user.workdir, capture_output=True, text=True, check=False)
        assert (refused.returncode, "mcp login tickets" in refused.stderr, model.heard) == (1, True, [])
        with at_terminal(user, *command[1:]) as terminal:
            terminal.answer("needs a login to Acme. Connect now? [y/N] ", "y")
            terminal.read_until("Done.")
    assert "user1" in json.dumps(model.heard[-1][2])


def test_connect_in_the_console(scratch: Scratch, tickets: Tickets, page: Page) -> None:
    with console(scratch, page, tickets.config()):
        page.get_by_role("button", name="Connect tickets").click()
        expect(page.get_by_text("1 tool,")).to_be_visible()
        expect(page.get_by_role("button", name="Connect tickets")).to_be_hidden()
