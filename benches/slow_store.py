"""What a slow shared store costs. It must hold up only the calls that wait for it."""

import asyncio
import contextlib
import json
import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from harness import KIT, Bench, BenchmarkError, Command, table
from over_http import SECONDS, driver, free_port, serving
from peers import valkey

DELAY_SECS = 0.02
CLIENTS = 32
HEALTH_PROBES = 100
PROBE_GAP_SECS = 0.01
CHUNK_BYTES = 1 << 16


async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    """Delivers each chunk `delay` after it came, as a long cable would."""
    loop = asyncio.get_running_loop()
    with contextlib.suppress(ConnectionError):
        while chunk := await source.read(CHUNK_BYTES):
            loop.call_later(delay, sink.write, chunk)
    loop.call_later(delay, sink.close)


def relay(port: int, store_port: int) -> None:
    async def serve(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_store, to_store = await asyncio.open_connection("127.0.0.1", store_port)
        await asyncio.gather(copy(from_client, to_store, 0), copy(from_store, to_client, DELAY_SECS))

    async def listen() -> None:
        await (await asyncio.start_server(serve, "127.0.0.1", port)).serve_forever()

    asyncio.run(listen())


@contextlib.contextmanager
def slow_store(bench: Bench) -> Iterator[int]:
    """Yields the port of a Valkey whose every reply is delayed."""
    store_port, port = free_port(), free_port()
    process = multiprocessing.Process(target=relay, args=(port, store_port))
    process.start()
    try:
        with serving(bench, [valkey(), "--bind", "127.0.0.1", "--port", str(store_port), "--save", ""], store_port):
            yield port
    finally:
        process.terminate()
        process.join()


def health_us(port: int) -> float:
    took = []
    with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
        for _ in range(HEALTH_PROBES):
            time.sleep(PROBE_GAP_SECS)
            began = time.perf_counter()
            connection.request("GET", "/health")
            response = connection.getresponse()
            response.read()
            took.append(time.perf_counter() - began)
            if response.status != 200:
                raise BenchmarkError(f"/health answered {response.status}")
    return median(took) * 1e6


class Front:
    """The HTTP front, with a named token and one server."""

    def __init__(self, bench: Bench, stack: contextlib.ExitStack, name: str, state: str) -> None:
        self.bench = bench
        self.port = free_port()
        config = Path(f"{name}.toml").resolve()
        server = f'name = "s"\ncommand = "{KIT / "echo_server"}"\nauto_approve = ["echo"]'
        config.write_text(f"[http]\n{state}\n[[mcp.servers]]\n{server}\n")
        ours: Command = [bench.binary, "--config", config]
        self.token = bench.output_of([*ours, "mcp", "clients", "add", name]).strip()
        stack.enter_context(serving(bench, [*ours, "mcp", "serve", "--http", f":{self.port}"], self.port))

    def load(self, clients: int) -> Command:
        return driver(f"http://127.0.0.1:{self.port}/mcp", "s__echo", clients, SECONDS, self.token)

    def calls_per_second(self, clients: int) -> float:
        figures = json.loads(self.bench.output_of(self.load(clients)))
        self.bench.calls_made += figures["calls"]
        return float(figures["calls_per_s"])

    def health_under_load(self) -> float:
        with serving(self.bench, self.load(CLIENTS), None) as crowd:
            took = health_us(self.port)
            output = crowd.communicate()[0]
        self.bench.calls_made += json.loads(output)["calls"]
        return took


def store_table(bench: Bench) -> str:
    with contextlib.chdir(bench.new_folder("store")), contextlib.ExitStack() as stack:
        port = stack.enter_context(slow_store(bench))
        slow = Front(bench, stack, "slow", f'[state]\nurl = "redis://127.0.0.1:{port}"')
        local = Front(bench, stack, "local", "")
        contenders: dict[str, Callable[[], float]] = {
            "one": partial(slow.calls_per_second, 1),
            "many": partial(slow.calls_per_second, CLIENTS),
            "idle, slow": partial(health_us, slow.port),
            "idle, local": partial(health_us, local.port),
            "busy, slow": slow.health_under_load,
            "busy, local": local.health_under_load,
        }
        figures = bench.take_turns(contenders)
    result = {name: median(values) for name, values in figures.items()}
    rows = [
        [
            f"Calls a second: {CLIENTS} clients, and one",
            f"{result['many']:,.0f}",
            f"{result['one']:,.1f}",
            f"{result['many'] / result['one']:.1f}",
        ]
    ]
    for load, words in (("idle", "when idle"), ("busy", f"under {CLIENTS} clients")):
        with_store, without = result[f"{load}, slow"], result[f"{load}, local"]
        label = f"`/health` {words}: with that store, and with none"
        rows.append([label, f"{with_store:,.0f} µs", f"{without:,.0f} µs", f"{with_store / without:.2f}"])
    return table(
        [f"A store whose replies take {DELAY_SECS * 1e3:.0f} ms longer", "Measured", "Baseline", "Ratio"], rows
    )
