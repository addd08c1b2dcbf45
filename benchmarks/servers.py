"""A confined MCP server through Skillward, beside the same server unconfined through the SDK's own client.

Run scripts/test first, which installs the reference servers.
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from skillward import Host, Policy

SERVERS = Path(sys.prefix, "mcp-servers")
CASES = {
    "Python": (f"{SERVERS}/bin/mcp-server-time", [], "get_current_time", {"timezone": "UTC"}),
    "Node": (f"{SERVERS}/node_modules/.bin/mcp-server-filesystem", ["/"], "list_allowed_directories", {}),
}
ROUNDS, CALLS = 5, 300


async def timed(call, began):
    """Seconds to the first result, and for a warm call."""
    await call()
    first, times = time.perf_counter() - began, []
    for _ in range(CALLS):
        began = time.perf_counter()
        await call()
        times.append(time.perf_counter() - began)
    return first, statistics.median(times)


async def confined(host, tool, arguments):
    async def call():
        assert (await chat.acall(f"server_{tool}", arguments)).ok

    with host.conversation() as chat:
        return await timed(call, time.perf_counter())


async def direct(command, args, tool, arguments):
    async def call():
        assert not (await client.call_tool(tool, arguments)).is_error

    began = time.perf_counter()
    async with Client(stdio_client(StdioServerParameters(command=command, args=args), subprocess.DEVNULL)) as client:
        return await timed(call, began)


async def main():
    for name, (command, args, *call) in CASES.items():
        policy = Policy(skills={"server": {"mcp": {"command": command, "args": args}}})
        with tempfile.TemporaryDirectory() as home, Host(policy, home=home, installed=False, watch=False) as host:
            rounds = [(*await confined(host, *call), *await direct(command, args, *call)) for _ in range(ROUNDS)]
        first, warm, their_first, their_warm = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name}: first result {first * 1e3:.0f} ms, {first / their_first:.2f} of the SDK's;", end=" ")
        print(f"warm call {warm * 1e6:.0f} µs, {warm / their_warm:.2f}")


if __name__ == "__main__":
    asyncio.run(main())
