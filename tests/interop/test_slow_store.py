"""A store that does not answer holds up only the calls that wait for it."""

import socket
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from http_peer import call, eventually, send
from scratch import Command, Scratch, decision_of, program
from test_replicas import READ, free_port, is_open

CLIENTS = 4
# Each request with a named token begins by reading its grant.
GRANT_KEY = b"access/grants/"
COUNTER_KEY = b"counts/"
# The store is given up after a second, so an attempt that is slower than that is made again.
ATTEMPT_SECS = 0.8


class Valve:
    """A relay to the store that can hold back its replies, and that counts the grants asked for meanwhile."""

    def __init__(self, store_port: int) -> None:
        self.store_port = store_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.is_open = threading.Event()
        self.is_open.set()
        self.asked = threading.Semaphore(0)
        self.shuts_at: bytes | None = None
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                store = socket.create_connection(("127.0.0.1", self.store_port))
                threading.Thread(target=self.pass_requests, args=(client, store), daemon=True).start()
                threading.Thread(target=self.pass_replies, args=(store, client), daemon=True).start()

    def pass_requests(self, client: socket.socket, store: socket.socket) -> None:
        with suppress(OSError), client:
            while chunk := client.recv(1 << 16):
                if self.shuts_at and self.shuts_at in chunk:
                    self.shuts_at = None
                    self.shut()
                if not self.is_open.is_set() and GRANT_KEY in chunk:
                    self.asked.release(chunk.count(GRANT_KEY))
                store.sendall(chunk)
            store.shutdown(socket.SHUT_WR)

    def pass_replies(self, store: socket.socket, client: socket.socket) -> None:
        with suppress(OSError), store:
            while chunk := store.recv(1 << 16):
                self.is_open.wait()
                client.sendall(chunk)

    def shut(self) -> None:
        self.asked = threading.Semaphore(0)
        self.is_open.clear()


@pytest.fixture
def stack() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


def start(stack: ExitStack, user: Scratch, command: Command, port: int) -> None:
    process = stack.enter_context(subprocess.Popen(command, env=user.env, cwd=user.workdir, stdout=subprocess.DEVNULL))
    stack.callback(process.kill)
    eventually(lambda: is_open(port))


@pytest.fixture
def valve(scratch: Scratch, tmp_path: Path, stack: ExitStack) -> Valve:
    store_port = free_port()
    options: Command = ["--bind", "127.0.0.1", "--port", str(store_port), "--dir", tmp_path]
    start(stack, scratch, [program("valkey-server"), *options], store_port)
    valve = Valve(store_port)
    stack.enter_context(valve.listener)
    return valve


def test_calls_wait_for_the_store_together_and_health_does_not_wait(
    scratch: Scratch, valve: Valve, stack: ExitStack
) -> None:
    port = free_port()
    config = f'security.allowed_paths = ["."]\nstate.url = "redis://127.0.0.1:{valve.port}"\n[http]\n'
    scratch.write_home(".config/ravenclaws/config.toml", config)
    token = scratch.run([scratch.binary, "mcp", "clients", "add", "ci"]).strip()
    start(stack, scratch, [scratch.binary, "mcp", "serve", "--http", f":{port}"], port)
    origin = f"http://127.0.0.1:{port}"

    def overlaps() -> bool:
        with ThreadPoolExecutor(CLIENTS) as pool:
            valve.shut()
            calls = [pool.submit(call, f"{origin}/mcp", token, "read_file", READ) for _ in range(CLIENTS)]
            are_all_asking = all(valve.asked.acquire(timeout=ATTEMPT_SECS) for _ in calls)
            is_healthy = send(f"{origin}/health").status == 200
            are_all_waiting = not any(pending.done() for pending in calls)
            valve.is_open.set()
            are_all_served = all(pending.result().status == 200 for pending in calls)
        return are_all_asking and is_healthy and are_all_waiting and are_all_served

    eventually(overlaps)


def test_a_call_that_waits_for_the_store_during_a_reload_meets_the_new_policy(scratch: Scratch, valve: Valve) -> None:
    config = f"""
        security.allowed_paths = ["."]
        state.url = "redis://127.0.0.1:{valve.port}"
        tool_hooks = [{{ hook = "rate_limit", calls = 1000, per_secs = 600 }}]
    """
    rule = 'security.denied_paths = ["**/notes.txt"]'

    def reloads() -> int:
        return (scratch.state / "audit.jsonl").read_text().count('"type":"reload"')

    def meets_the_rule() -> bool:
        with scratch.serve_config(config) as client, ThreadPoolExecutor(1) as pool:
            client.answer("read_file", **READ)
            before = reloads()
            valve.shuts_at = COUNTER_KEY
            pending = pool.submit(client.call, "read_file", **READ)
            eventually(lambda: not valve.is_open.is_set())
            scratch.write_home("agent.toml", config + rule)
            eventually(lambda: reloads() > before)
            valve.is_open.set()
            result = pending.result()
        decision = decision_of(result)
        assert decision, f"the call was decided by the old policy: {result}"
        # If the reload took too long, the store was given up first.
        return bool(decision["rule"] == "denied_paths")

    eventually(meets_the_rule)


def test_a_call_that_has_run_keeps_its_result_if_it_is_cancelled_during_the_wait(
    scratch: Scratch, valve: Valve
) -> None:
    config = f'security.allowed_paths = ["."]\nstate.url = "redis://127.0.0.1:{valve.port}"'
    with scratch.serve_config(config) as client:
        # The store is told which file the run has read, once the call has read it.
        valve.shuts_at = READ["path"].encode()
        params = {"name": "read_file", "arguments": READ}
        client.conversation.send({"jsonrpc": "2.0", "id": "slow", "method": "tools/call", "params": params})
        eventually(lambda: not valve.is_open.is_set())
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "slow"}}
        client.conversation.send(cancel)
        client.request("ping", {})
        valve.is_open.set()

    [result] = scratch.verified_records("result")
    assert result["bytes"] > 0, result
