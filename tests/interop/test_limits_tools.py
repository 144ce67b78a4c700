"""Past the limits on a jail, on the built-in tools and on the agent."""

import json
import os
import shutil
import socket
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from capped import CAP_MB, MIB, OPEN, READ, Actor, Scripted, capped, complaint_of, said, serving
from model import KEY, Model
from scratch import NOTES, Scratch, failure_of, output_of, text_of

NOBODY = 65534
THREADS = """
import threading
threading.stack_size(1 << 16)
for _ in range(1000 + int(open("/proc/loadavg").read().split()[3].split("/")[1])):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


def python(user: Scratch, code: str) -> str:
    return f"python3 {user.write('script.py', code).name}"


@pytest.mark.parametrize(
    ("limit", "code", "complaint"),
    [
        ("memory_mb = 64", "import time; held = b'x' * (100 << 20); time.sleep(60)", "[limits] memory_mb"),
        ("open_files = 32", "files = [open('notes.txt') for _ in range(33)]", "[limits] open_files"),
    ],
    ids=["memory_mb", "open_files"],
)
def test_a_jailed_process_is_refused_more(scratch: Scratch, limit: str, code: str, complaint: str) -> None:
    with serving(capped(scratch, f"{OPEN}limits.{limit}")) as client:
        assert complaint in failure_of(client.call("shell", command=python(scratch, code)))


def test_a_file_stops_growing_at_file_mb(scratch: Scratch) -> None:
    with serving(capped(scratch, f"{OPEN}limits.file_mb = 1")) as client:
        assert "[limits] file_mb" in failure_of(client.call("shell", command="yes > large"))
    assert (scratch.workdir / "large").stat().st_size == MIB


def test_a_process_is_ended_at_cpu_secs(scratch: Scratch) -> None:
    with serving(capped(scratch, f"{OPEN}limits.cpu_secs = 1")) as client:
        result = client.call("shell", command="while :; do :; done")
    assert result["structuredContent"]["exit_code"] > 128


def test_an_ordinary_users_jail_is_refused_more_threads(scratch: Scratch) -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        ordinary = Scratch(Path(shutil.copy(scratch.binary, home)), home, home / "project")
        ordinary.write("notes.txt", NOTES)
        user, command = capped(ordinary, f"{OPEN}limits.processes = 8", cap_mb=1024), python(ordinary, THREADS)
        # The kernel does not hold the real root to this limit, and that user's files are out of any other's reach.
        if Path("/proc/self/uid_map").read_text().split()[:2] == ["0", "0"]:
            user.run(["chown", "-R", f"{NOBODY}:{NOBODY}", home])
            user = replace(user, wrapper=["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"])
        with serving(user) as client:
            assert "[limits] processes" in failure_of(client.call("shell", command=command))


def test_each_tools_output_is_cut_at_output_kb(scratch: Scratch) -> None:
    with scratch.write("huge", "needle\n" * 10_000).open("a") as file:
        file.truncate(1 << 32)
    for number in range(200):
        scratch.write(f"many/{number}", "needle\n")
    with serving(capped(scratch, f"{OPEN}limits.output_kb = 1")) as client:
        outputs = [
            client.answer("shell", command=f"head -c {CAP_MB + 1}M /dev/zero"),
            client.answer("list_directory", path="many"),
            client.answer("search_files", path="many", pattern="needle"),
        ]
        assert [(len(text) < 1200, "[limits] output_kb" in text) for text in outputs] == [(True, True)] * 3
        start = client.answer("read_file", path="huge")
        assert (len(start) < 1300, "offset" in start) == (True, True), start


def test_a_file_past_message_mb_is_not_edited(scratch: Scratch) -> None:
    with scratch.write("huge", "old").open("a") as file:
        file.truncate(1 << 32)
    with serving(capped(scratch, OPEN)) as client:
        assert "64 MiB ([limits] message_mb)" in client.refusal("edit_file", path="huge", old="old", new="new")


def test_a_command_too_long_too_deep_or_with_too_many_names_is_denied(scratch: Scratch) -> None:
    commands = {
        "[limits] command_kb": "x" * (128 * 1024 + 1),
        "[limits] command_depth": "$(" * 60_000,
        "more than 10000 programs and files": "ls;" * 10_001,
    }
    with serving(capped(scratch, OPEN)) as client:
        for cause, command in commands.items():
            assert cause in client.refusal("shell", command=command)


def test_a_job_past_the_limit_is_denied_until_another_ends(scratch: Scratch) -> None:
    job = {"command": "sleep 600", "background": True}
    with serving(capped(scratch, f"{OPEN}limits.jobs = 1")) as client:
        client.answer("shell", **job)
        assert "[limits] jobs" in client.refusal("shell", **job)
        client.answer("job", id=1, stop=True)
        client.answer("shell", **job)


def test_a_listing_stops_at_100_000_entries(scratch: Scratch) -> None:
    # Links are much quicker to make than files.
    files = [str(scratch.write(f"many/file{number}", "")) for number in range(100)]
    for number in range(100_000):
        os.link(files[number % 100], f"{scratch.workdir}/many/{number}")
    with serving(capped(scratch)) as client:
        assert client.answer("list_directory", path="many").endswith("[only 100000 entries are listed]")


def test_a_jail_may_have_256_connections_open(scratch: Scratch) -> None:
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener, serving(capped(scratch, OPEN)) as client:
        code = f"""import socket
held = []
for count in range(300):
    print(count)
    held.append(socket.create_connection({listener.getsockname()}))"""
        result = client.call("shell", command=python(scratch, code))
        assert "a jail may have 256 connections open" in failure_of(result)
        assert result["structuredContent"]["stdout"].split()[-1] == "256"


def test_a_jail_may_look_up_10_000_names_with_those_that_are_listed(scratch: Scratch) -> None:
    hosts = ["*.more.test", *(f"{number}.listed.test" for number in range(9998))]
    config = f"[security]\nallowed_paths = ['.']\nallowed_shell_commands = ['*']\nallowed_domains = {hosts}"
    code = """import socket
for name in "abca":
    try:
        print(bool(socket.gethostbyname(f"{name}.more.test")))
    except socket.gaierror:
        print(False)"""
    with serving(capped(scratch, config)) as client:
        found = output_of(client.call("shell", command=python(scratch, code)))
    assert found.split() == ["True", "True", "False", "True"]


def test_a_web_request_follows_10_redirects(scratch: Scratch) -> None:
    site = Scripted(lambda it: it.answer(302, Location="/again"))
    with site.running(), serving(capped(scratch, OPEN)) as client:
        assert "more than 10 redirects" in client.refusal("web_fetch", url=site.origin)
    assert len(site.requests) == 11


def test_an_endless_text_is_cut_at_output_kb(scratch: Scratch) -> None:
    site = Scripted(lambda it: it.endless("text/plain", b"x" * MIB))
    with site.running(), serving(capped(scratch, OPEN)) as client:
        assert f"[... cut after {MIB} bytes" in client.answer("web_fetch", url=site.origin)


def test_endless_html_is_cut(scratch: Scratch) -> None:
    site = Scripted(lambda it: it.endless("text/html", b"x" * MIB, b"<p>Welcome</p><script>"))
    with site.running(), serving(capped(scratch, OPEN)) as client:
        page = client.answer("web_fetch", url=site.origin)
    assert (page[:7], "[... cut after" in page) == ("Welcome", True)


def test_a_snippet_stops_at_its_length_its_memory_and_its_computation(scratch: Scratch) -> None:
    snippets = {
        "[limits] command_kb": " " * (128 * 1024 + 1),
        "64 MB ([limits] snippet_mb)": "const all = []; for (;;) all.push(new ArrayBuffer(1e7))",
        "1 s ([limits] snippet_cpu_secs)": "for (;;);",
    }
    with serving(capped(scratch, "limits.snippet_cpu_secs = 1"), "--tools=code") as client:
        for cause, code in snippets.items():
            assert cause in client.refusal("run", code=code)


def test_a_snippets_fifth_call_waits(scratch: Scratch) -> None:
    code = "return (await Promise.all([...'abcde'].map((n) => tools.s__a({n})))).join('')"
    with Actor() as server, serving(capped(scratch, server.entry()), "--tools=code") as client:
        params = {"name": "run", "arguments": {"code": code}}
        client.conversation.send({"jsonrpc": "2.0", "id": "run", "method": "tools/call", "params": params})
        running = [server.next("tools/call") for _ in range(4)]
        server.send({"jsonrpc": "2.0", "id": "before the fifth", "method": "ping"})
        assert server.unanswered.get()["id"] == "before the fifth"
        for request in running:
            server.reply(request, said(request["params"]["arguments"]["n"]))
        server.reply(server.next("tools/call"), said("e"))
        assert text_of(client.next()["result"]) == "abcde"


def test_the_model_gets_agent_output_kb_of_a_result(scratch: Scratch) -> None:
    scratch.write("long", "line\n" * 100_000)
    model = Model("openai", [[("read_file", {"path": "long"})], "Done."])
    user = capped(scratch).with_env(**model.variables)
    with model.running():
        assert user.run([user.binary, "--exec", "Read"]) == "Done.\n"
    (result,) = model.checked_results()
    assert (len(result) < 33 * 1024, "[limits] agent_output_kb" in result) == (True, True)


def test_a_turn_of_more_than_256_calls_ends_the_run_and_none_is_made(scratch: Scratch) -> None:
    model = Model("openai", [[("read_file", READ)] * 257])
    user = capped(scratch).with_env(**model.variables)
    with model.running():
        assert "more than 256 parts" in complaint_of(user, "--exec", "Read")
    assert user.verified_calls() == []


def test_a_turn_of_more_than_256_blocks_ends_the_run(scratch: Scratch) -> None:
    start = {"type": "content_block_start", "content_block": {"type": "text", "text": ""}}
    events = "".join(f"data: {json.dumps(start | {'index': index})}\n\n" for index in range(257))
    model = Scripted(lambda it: it.endless("text/event-stream", b": busy\n\n", events.encode()))
    user = capped(scratch).with_env(ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=model.origin)
    with model.running():
        assert "more than 256 parts" in complaint_of(user, "--exec", "Read")


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_a_models_endless_reply_ends_the_run(scratch: Scratch, kind: str) -> None:
    model = Scripted(lambda it: it.endless(kind, b"x" * MIB, b"data: "))
    with model.running():
        complaint = complaint_of(capped(scratch), "--endpoint", f"{model.origin}/v1", "--exec", "Read")
    assert "64 MiB ([limits] message_mb)" in complaint


def test_a_drawn_table_has_200_rows_and_12_columns(scratch: Scratch) -> None:
    table = "tool_ui_components.a.completed = { component = 'table', props.rows = '{{result.rows}}' }"
    with Actor() as server:
        server.answers["tools/call"] = lambda _: said(json.dumps({"rows": [["cell"] * 13] * 201}))
        user = capped(scratch, server.entry(table))
        *rows, last = user.run([user.binary, "mcp", "call", "s__a"]).splitlines()
    assert ([row.split() for row in rows], "1 more" in last) == ([["cell"] * 12] * 200, True)


def test_a_process_that_passes_cpu_secs_is_told_so(scratch: Scratch) -> None:
    with serving(capped(scratch, f"{OPEN}limits.cpu_secs = 1")) as client:
        assert "[limits] cpu_secs" in failure_of(client.call("shell", command="while :; do :; done"))


def test_a_path_pattern_may_have_126_names_of_4_kib(scratch: Scratch) -> None:
    for pattern, cause in {"?" * 400_000: "longer than 4096 bytes", "/".join("?" * 127): "more than 126"}.items():
        complaint = complaint_of(capped(scratch, f"security.denied_paths = ['**/{pattern}']"), "policy", "check")
        assert cause in complaint
        assert len(complaint) < 4096
    with serving(capped(scratch, f"extends = 'developer'\nsecurity.denied_paths = ['**/{'?' * 4096}']")):
        pass
