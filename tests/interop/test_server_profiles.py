"""Real servers, installed beforehand, work in the jail that their profiles give them."""

import json
import re
from pathlib import Path

import pytest

from loopback import Site, connections
from scratch import NPM_PROGRAMS, Scratch

# Only a browser that ran the script shows the sum.
PAGE = "<!DOCTYPE html><title>Sums</title><h1></h1><script>document.querySelector('h1').append('Total ', 6*7)</script>"


def entry(program: str, approved: str, *hosts: str) -> str:
    """The tools that only read need no approval: the profile gives it."""
    return f"""
        [[mcp.servers]]
        name = "server"
        command = {json.dumps(str(NPM_PROGRAMS / program))}
        prefix = ""
        auto_approve = ["{approved}"]
        allowed_domains = {json.dumps(hosts)}
    """


@pytest.fixture
def page(web: Path, site: Site) -> str:
    (web / "index.html").write_text(PAGE)
    return site.url()


def assert_jailed_with_one_host(user: Scratch, host: str) -> None:
    (launch,) = user.verified_records("launch")
    assert (launch["jail"]["kind"], launch["jail"]["hosts"]) == ("landlock", [host])
    assert {to for to, allowed in connections(user) if allowed} == {host}


def test_playwright_reads_a_page_in_chromium(user: Scratch, site: Site, page: str) -> None:
    with user.serve_config(entry("playwright-mcp", "browser_navigate", site.at())) as client:
        client.answer("browser_navigate", url=page)

        assert 'heading "Total 42"' in client.answer("browser_snapshot")
    assert_jailed_with_one_host(user, site.at())


def test_chrome_devtools_reads_a_page_in_chromium(user: Scratch, site: Site, page: str) -> None:
    with user.serve_config(entry("chrome-devtools-mcp", "new_page", site.at())) as client:
        pages = client.answer("new_page", url=page)
        selected = re.search(r"^(\d+): .*\[selected\]", pages, re.MULTILINE)
        assert selected, pages

        assert 'heading "Total 42"' in client.answer("take_snapshot", pageId=int(selected[1]))
    assert_jailed_with_one_host(user, site.at())


def test_the_memory_server_remembers_from_one_run_to_the_next(user: Scratch) -> None:
    ada = {"name": "Ada", "entityType": "person", "observations": ["likes engines"]}
    config = entry("mcp-server-memory", "create_entities")

    with user.serve_config(config) as client:
        client.answer("create_entities", entities=[ada])
    with user.serve_config(config) as client:
        assert json.loads(client.answer("read_graph"))["entities"] == [ada]
