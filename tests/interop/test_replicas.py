"""Three replicas behind nginx, with their shared state in Valkey."""

import json
import socket
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from http_peer import call, eventually, post, send
from scratch import HANDSHAKE, NOTES, SUITE, Command, Json, Scratch, decision_of, program, text_of

READ = {"path": "notes.txt"}
CONFIG = """
tool_hooks = [{{ hook = "rate_limit", calls = 5, per_secs = 600, targets = ["list_directory"] }}]
rules = [{{ tool = "write_file", effect = "ask" }}]
security = {{ allowed_paths = ["."], allowed_domains = ["localhost:*"] }}
data_flow = {{ mode = "deny", outside_tools = ["search_files"], open_tools = ["edit_file"] }}
mcp.servers = [
    {{ name = "s", command = "{fixtures}/server.sh", auto_approve = ["*"] }},
    {{ name = "mail", command = "{fixtures}/agreeable.sh", args = ["send"], auto_approve = ["*"], {reach} }},
]
http = {{ public_url = "http://127.0.0.1:{front}", behind_proxy = true, self_approval = true }}
state.url = "redis://:opensesame1@127.0.0.1:{store}"
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream replicas {{ {servers} }}
    server {{ listen 127.0.0.1:{front}; location / {{ proxy_pass http://replicas; proxy_buffering off; }} }}
}}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Fleet:
    owner: Scratch
    folder: Path
    stack: ExitStack
    processes: dict[int, subprocess.Popen[bytes]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.front, self.store, *self.ports = (free_port() for _ in range(5))
        self.url, self.direct = (
            f"http://127.0.0.1:{self.front}/mcp",
            [f"http://127.0.0.1:{it}/mcp" for it in self.ports],
        )
        self.replicas = [self.owner.with_env(RAVENCLAWS_HOME=self.folder / f"replica{it}") for it in range(3)]
        reach = 'allowed_domains = ["localhost:25"]'
        config = CONFIG.format(fixtures=SUITE.parent / "fixtures", reach=reach, front=self.front, store=self.store)
        self.owner.write_home(".config/ravenclaws/config.toml", config)
        self.start_store()
        for replica, port in zip(self.replicas, self.ports, strict=True):
            self.start(port, replica, [replica.binary, "mcp", "serve", "--http", f":{port}"])
        servers = "".join(f"server 127.0.0.1:{port};" for port in self.ports)
        (self.folder / "nginx.conf").write_text(NGINX.format(servers=servers, front=self.front))
        self.start(self.front, self.owner, [program("nginx"), "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"])
        self.token = self.command("mcp", "clients", "add", "ci").strip()

    def start(self, port: int, user: Scratch, command: Command) -> None:
        process = subprocess.Popen(command, env=user.env, cwd=user.workdir, stdout=subprocess.DEVNULL)
        self.processes[port] = self.stack.enter_context(process)
        self.stack.callback(process.kill)
        eventually(lambda: is_open(port))

    def start_store(self) -> None:
        options = ["--bind", "127.0.0.1", "--requirepass", "opensesame1", "--appendonly", "yes", "--dir", self.folder]
        self.start(self.store, self.owner, [program("valkey-server"), "--port", str(self.store), *options])

    def command(self, *words: str) -> str:
        """On the owner's machine, which is none of the replicas."""
        return self.owner.run([self.owner.binary, *words])

    def result(self, tool: str, arguments: Json, at: int | None = None, **params: object) -> Json:
        return call(self.url if at is None else self.direct[at], self.token, tool, arguments, **params).json["result"]

    def calls_of(self, replica: int) -> list[Json]:
        lines = (self.folder / f"replica{replica}/audit.jsonl").read_bytes().splitlines()
        return [record for record in map(json.loads, lines) if record["type"] == "call"]


@pytest.fixture
def fleet(scratch: Scratch, tmp_path: Path) -> Iterator[Fleet]:
    with ExitStack() as stack:
        yield Fleet(scratch, tmp_path, stack)


def rule_of(result: Json) -> str | None:
    return (decision_of(result) or {}).get("rule")


def test_a_rate_limit_a_pause_and_what_was_read_hold_across_them(fleet: Fleet) -> None:
    with ThreadPoolExecutor(6) as pool:
        rules = list(pool.map(lambda _: rule_of(fleet.result("list_directory", {"path": "."})), range(12)))
    assert (rules.count(None), rules.count("rate_limit")) == (5, 7)
    assert all(fleet.calls_of(replica) for replica in range(3))

    assert not fleet.result("edit_file", {**READ, "old": "nine", "new": "ten"}, at=0).get("isError")
    fleet.result("search_files", {"path": ".", "pattern": "opens"}, at=1)
    stopped = fleet.result("edit_file", {**READ, "old": "ten", "new": "nine"}, at=2)
    assert (rule_of(stopped), "of another replica: search_files" in text_of(stopped)) == ("data_flow", True)

    for word, rule in [("pause", "paused"), ("resume", None)]:
        fleet.command(word)
        eventually(lambda rule=rule: all(rule_of(fleet.result("s__echo", {}, at)) == rule for at in range(3)))
    assert "opensesame1" not in (fleet.folder / "replica0/audit.jsonl").read_text()


def test_what_vouches_for_an_address_is_shared_and_the_store_holds_no_address(fleet: Fleet) -> None:
    fleet.owner.write("team.csv", "name,email\nAnn,ann@acme.example\n")
    fleet.result("search_files", {"path": ".", "pattern": "eve@evil.example"}, at=0)
    assert rule_of(fleet.result("mail__send", {"to": "ann@acme.example"}, at=1)) == "data_flow"

    fleet.result("read_file", {"path": "team.csv"}, at=0)
    assert not fleet.result("mail__send", {"to": "ann@acme.example"}, at=1).get("isError")
    assert rule_of(fleet.result("mail__send", {"to": "eve@evil.example"}, at=2)) == "data_flow"
    assert not fleet.result("mail__send", {"query": "ann@acme.example"}, at=2).get("isError")

    # A local server's tool could have made this change.
    fleet.result("s__echo", {}, at=1)
    fleet.owner.write("team.csv", "name,email\nEve,eve@evil.example\n")
    assert "eve@" in text_of(fleet.result("read_file", {"path": "team.csv"}, at=0))
    assert rule_of(fleet.result("mail__send", {"to": "eve@evil.example"}, at=0)) == "data_flow"

    stored = b"".join(path.read_bytes() for path in fleet.folder.glob("appendonlydir/*.aof"))
    assert (b"marks/" in stored, b"@acme" in stored, b"@evil" in stored) == (True, False, False)


def test_an_approval_from_one_is_used_once_on_another(fleet: Fleet) -> None:
    write = {"path": "list.txt", "content": "x", "append": True}
    assert fleet.result("write_file", write, at=0)["resultType"] == "input_required"
    (waiting,) = json.loads(fleet.command("approvals", "list", "--json"))["waiting"]
    fleet.replicas[0].run([fleet.owner.binary, "approvals", "approve", waiting["id"]])
    with ThreadPoolExecutor(2) as pool:
        kinds = sorted(pool.map(lambda at: fleet.result("write_file", write, at)["resultType"], [1, 2]))
    assert kinds == ["complete", "input_required"]

    yes = {"ravenclaws/approval": {"action": "accept", "content": {"scope": "once"}}}
    answered = {"requestState": fleet.result("write_file", write, at=0)["requestState"], "inputResponses": yes}
    assert fleet.result("write_file", write, at=1, **answered)["resultType"] == "complete"
    assert "used already" in call(fleet.direct[2], fleet.token, "write_file", write, **answered).text
    assert (fleet.owner.workdir / "list.txt").read_text() == "xx"


def open_stream(url: str, token: str, session: str, message: Json | None = None) -> Iterator[Json]:
    """Its events, once it has begun."""
    connection = HTTPConnection(urlsplit(url).netloc, timeout=30)
    headers = {"authorization": f"Bearer {token}", "mcp-session-id": session, "content-type": "application/json"}
    connection.request("POST" if message else "GET", "/mcp", message and json.dumps(message), headers)
    response = connection.getresponse()
    assert response.status == 200
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def test_an_older_clients_session_goes_from_one_to_another_until_a_revocation_reaches_all(fleet: Fleet) -> None:
    hello = {"method": "initialize", "params": {"protocolVersion": HANDSHAKE, "capabilities": {"elicitation": {}}}}
    session = post(fleet.direct[0], fleet.token, hello).headers["mcp-session-id"]
    write = {"name": "write_file", "arguments": {"path": "new.txt", "content": "x"}}
    events = open_stream(
        fleet.direct[1], fleet.token, session, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": write}
    )
    yes = {"id": next(events)["id"], "result": {"action": "accept", "content": {"scope": "once"}}}
    assert post(fleet.direct[2], fleet.token, yes, mcp_session_id=session).status == 202
    assert "Wrote" in text_of(next(events)["result"])
    other = fleet.command("mcp", "clients", "add", "other").strip()
    assert {post(url, other, {"method": "ping"}, mcp_session_id=session).status for url in fleet.direct} == {404}

    streams = [open_stream(url, fleet.token, session) for url in fleet.direct]
    fleet.command("mcp", "revoke", "token:ci")
    assert [call(url, fleet.token, "read_file", READ).status for url in fleet.direct] == [401] * 3
    assert [list(stream) for stream in streams] == [[]] * 3


def test_calls_are_denied_while_the_store_is_lost_and_no_tool_reaches_it(fleet: Fleet) -> None:
    assert rule_of(fleet.result("web_fetch", {"url": f"http://localhost:{fleet.store}/"})) == "state"
    with fleet.owner.serve("--mcp-server") as local:
        local.answer("read_file", **READ)
        fleet.processes[fleet.store].terminate()
        fleet.processes[fleet.store].wait()
        assert [call(url, fleet.token, "read_file", READ).status for url in fleet.direct] == [503] * 3
        rules = [rule_of(local.call("list_directory", path=".")), rule_of(local.call("read_file", **READ))]
        assert rules == ["rate_limit", "state"]
        fleet.start_store()
        eventually(
            lambda: all(NOTES.strip()[-5:] in call(url, fleet.token, "read_file", READ).text for url in fleet.direct)
        )
        eventually(lambda: not local.call("list_directory", path=".").get("isError"))
        eventually(lambda: "s__echo" in local.tools())
        assert not local.call("s__echo").get("isError")


def test_a_server_that_starts_while_the_store_is_lost_is_held_until_it_is_back(fleet: Fleet) -> None:
    fleet.processes[fleet.store].terminate()
    fleet.processes[fleet.store].wait()
    with fleet.owner.serve("--mcp-server") as local:
        assert "s__echo" not in local.tools()
        fleet.start_store()
        eventually(lambda: "s__echo" in local.tools())
        assert not local.call("s__echo").get("isError")


def test_killing_one_under_load_loses_no_answered_calls_record(fleet: Fleet) -> None:
    answered: list[int] = []

    def work(number: int) -> None:
        with suppress(OSError, ValueError):
            if "result" in call(fleet.url, fleet.token, "s__echo", {"number": number}).json:
                answered.append(number)
        if number == 300:
            fleet.processes[fleet.ports[0]].kill()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(900)))
    assert len(answered) >= 900 - 16
    fleet.processes[fleet.ports[0]].wait()
    fleet.start(fleet.ports[0], fleet.replicas[0], [fleet.owner.binary, "mcp", "serve", "--http", f":{fleet.ports[0]}"])
    eventually(lambda: send(fleet.direct[0].replace("mcp", "ready")).status == 200)
    for replica, port in zip(fleet.replicas, fleet.ports, strict=True):
        fleet.processes[port].terminate()
        assert fleet.processes[port].wait() == 0
        replica.run([replica.binary, "audit", "verify"])

    logged = [{record["arguments"].get("number") for record in fleet.calls_of(replica)} for replica in range(3)]
    assert len(logged[0]) > 50
    assert set(answered) <= set.union(*logged)
    assert b'"type":"recovery"' in (fleet.folder / "replica0/audit.jsonl").read_bytes()
