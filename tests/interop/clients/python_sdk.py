"""Does the job on stdin with the Python SDK, and prints what it saw. `Scratch.through_sdk` is the other side."""

import asyncio
import json
import sys
from typing import Any

from mcp import Client, StdioServerParameters, types

MODERN = "2026-07-28"


async def report_on(job: dict[str, Any]) -> dict[str, Any]:
    async def list_roots(context: object) -> types.ListRootsResult:  # noqa: ARG001 - the SDK's protocol names it
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in job["roots"]])

    async with Client(
        StdioServerParameters(command=job["command"], args=job["args"], cwd=job["cwd"]),
        # Unlike a pinned version, "auto" begins with server/discover.
        mode="auto" if job["version"] == MODERN else "legacy",
        list_roots_callback=None if job["roots"] is None else list_roots,
    ) as client:
        listing = await client.list_tools()
        results = [await client.call_tool(name, arguments) for name, arguments in job["calls"]]
        return {
            "version": client.protocol_version,
            "tools": [tool.name for tool in listing.tools],
            "results": [result.model_dump(mode="json", by_alias=True, exclude_none=True) for result in results],
        }


if __name__ == "__main__":
    json.dump(asyncio.run(report_on(json.load(sys.stdin))), sys.stdout)
