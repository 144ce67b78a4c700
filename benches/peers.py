"""The programs that we are measured against. Those that no distribution has are installed once, under target/."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import KIT, BenchmarkError, Command

FASTMCP = "fastmcp==4.2.11"
MCP_PROXY = "mcp-proxy@0.6.0"
PEERS = KIT / "peers"
FASTMCP_PROXY = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
create_proxy(StdioTransport(sys.argv[1], sys.argv[2:])).run(show_banner=False, log_level="error")
"""


def packaged(program: str, package: str) -> str:
    found = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    if not found:
        raise BenchmarkError(f"`{program}` is missing: install the package {package}")
    return found


def nginx() -> str:
    return packaged("nginx", "nginx-light")


def valkey() -> str:
    return packaged("valkey-server", "valkey-server")


def bubblewrap() -> list[str]:
    jail = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-all", "--die-with-parent"]
    return [packaged("bwrap", "bubblewrap"), *jail]


def mcp_proxy() -> Path:
    if not (PEERS / "bin/mcp-proxy").exists():
        subprocess.run(
            ["cargo", "install", MCP_PROXY, "--locked", "--no-default-features", "--root", PEERS], check=True
        )
    return PEERS / "bin/mcp-proxy"


def fastmcp() -> Command:
    """It takes the server's command after these words."""
    venv = PEERS / "fastmcp"
    if not (venv / "bin/fastmcp").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", FASTMCP], check=True, stdout=sys.stderr)
    return ["env", "FASTMCP_CHECK_FOR_UPDATES=off", venv / "bin/python", "-c", FASTMCP_PROXY]
