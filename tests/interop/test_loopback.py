"""Real servers and daemons that one call starts, and that later calls use and stop."""

from collections.abc import Iterator

import pytest

from scratch import NOTES, Client, Scratch, output_of, text_of

SERVE = """nohup python3 -u -m http.server 0 --bind {address} >log 2>&1 & echo $! >pid
until grep -q port log; do sleep 0.05; done; grep -oP 'port \\K\\d+' log >port"""
GONE = "while kill -0 $(cat pid) 2>/dev/null; do sleep 0.05; done"


@pytest.fixture
def client(scratch: Scratch) -> Iterator[Client]:
    with scratch.serve_config('extends = "developer"') as client:
        yield client


@pytest.mark.parametrize(
    ("address", "stop"),
    [
        ("127.0.0.1", "kill $(cat pid)"),
        ("::1", "pkill -f '[h]ttp.server 0'"),
        ("0.0.0.0", "lsof -ti tcp:$(cat port) | xargs kill"),
        ("::", "fuser -k $(cat port)/tcp"),
    ],
)
def test_a_dev_server_answers_later_calls_and_is_stopped_by_one(client: Client, address: str, stop: str) -> None:
    assert "goes on as job 1" in text_of(client.call("shell", command=SERVE.format(address=address)))
    assert text_of(client.call("shell", command="curl -sS localhost:$(cat port)/notes.txt")) == NOTES
    assert "http.server 0" in output_of(client.call("shell", command="ps -o args= -p $(cat pid)"))
    output_of(client.call("shell", command=f"{stop} && {GONE}", timeout_secs=30))
    assert not client.call("job", id=1, wait_secs=30)["structuredContent"]["running"]


def test_tmux_lasts_between_calls_and_its_programs_have_a_terminal(client: Client) -> None:
    output_of(client.call("shell", command="tmux new -d -s work bash"))
    output_of(client.call("shell", command="tmux send-keys -t work 'echo $((6 * 7)) >/dev/tty' Enter"))
    output_of(
        client.call("shell", command="until tmux capture-pane -p | grep -q 42; do sleep 0.05; done", timeout_secs=30)
    )
    output_of(client.call("shell", command="tmux kill-server"))
    assert not client.call("job", id=1, wait_secs=30)["structuredContent"]["running"]
    output_of(client.call("shell", command="tmux new -d -s again && tmux has-session -t again"))
