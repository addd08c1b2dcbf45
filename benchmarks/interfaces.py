"""Fresh processes, commands, connections, MCP and the CLI, each beside a peer that confines nothing."""

import asyncio
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

from rounds import PLUGIN, compare

PEER_SERVER = """
from mcp.server import MCPServer
server = MCPServer("peer", log_level="ERROR")
@server.tool()
def bench_add(a: int, b: int) -> int:
    return a + b
@server.tool()
def bench_text(value: str) -> str:
    return value
server.run()
"""
DOWNLOAD = """
import socket
def download(port: int, size: int) -> int:
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as stream:
        connection.sendall(size.to_bytes(4))
        return sum(map(len, iter(lambda: stream.read1(1 << 18), b"")))
"""
NETWORK = f"""from skillward import skill, tool{DOWNLOAD}
@skill("net")
class Net:
    get = staticmethod(tool("get")(download))
"""
ADD = {"a": 1, "b": 2}
row = partial(compare, rounds=9)


def processes(folder):
    from skillward import Host, Policy

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pydantic.main", "pkgutil"])
    del sys.modules["__main__"].__file__  # or each of its children would import this script again

    def forked():
        (process := context.Process(target=abs, args=[1])).start()
        process.join()

    def host(**skills):
        return Host(Policy(plugins=[folder], skills=skills), home=folder / "state")

    def ok(result):
        assert result.ok, result

    with host(bench={"isolation": "call"}) as fresh:
        row("A fresh process for each call; forkserver", lambda: ok(fresh.call("bench_add", ADD)), forked, count=50)
    with host(bench={}, shell={"level": "execute", "commands": {"allow": ["true"]}}) as warm:

        def new_conversation():
            with warm.conversation("u1") as chat:
                ok(chat.call("bench_add", ADD))

        row("A new conversation's first call; forkserver", new_conversation, forked, count=50)
        true = partial(subprocess.run, ["bash", "-c", "/usr/bin/true"], check=True, capture_output=True)
        row(
            "`shell_exec` of `true`; bash",
            lambda: ok(warm.call("shell_exec", {"command": "/usr/bin/true"})),
            true,
            count=50,
        )

    with socket.create_server(("127.0.0.1", 0)) as server:
        port, scope = server.getsockname()[1], {}
        exec(DOWNLOAD, scope)
        threading.Thread(target=send_zeros, args=[server], daemon=True).start()
        with host(net={"hosts": {"allow": [f"127.0.0.1:{port}"]}}) as online:
            for name, size, count in (("One connection", 1, 50), ("A 100 MB download", 100_000_000, 1)):
                ours = partial(online.call, "net_get", {"port": port, "size": size})
                assert ours().value == size
                row(f"{name} on loopback; the same code", ours, partial(scope["download"], port, size), count=count)


def edits(folder):
    from skillward import Host, Policy

    file, waits = folder / "bench.py", []
    with Host(Policy(plugins=[file], skills={"bench": {}}), home=folder / "state") as host:
        for extra in range(1, 16):
            file.write_text(PLUGIN.replace("a + b", f"a + b + {extra}"))
            began = time.perf_counter()
            while host.call("bench_add", ADD).value != 3 + extra:
                time.sleep(0.005)
            waits.append((time.perf_counter() - began) * 1000)
    print(f"An edit is served after {statistics.median(waits):.0f} ms (median), and {max(waits):.0f} ms at most.")


def send_zeros(server):
    zeros = memoryview(bytes(100_000_000))
    while True:
        with server.accept()[0] as connection:
            connection.sendall(zeros[: int.from_bytes(connection.recv(4))])


def servers(folder):
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    (folder / "policy.toml").write_text('plugins = ["bench.py"]\n[skills.bench]')
    environment = os.environ | {
        "SKILLWARD_HOME": str(folder / "state"),
        "SKILLWARD_POLICY": str(folder / "policy.toml"),
    }
    ours = StdioServerParameters(command=sys.executable, args=["-m", "skillward", "serve"], env=environment)
    peer = StdioServerParameters(command=sys.executable, args=["-c", PEER_SERVER])

    async def repeat(client, call, count):
        for _ in range(count):
            assert not (await client.call_tool(*call)).is_error

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(ours)) as our_client,
        portal.wrap_async_context_manager(Client(peer)) as peer_client,
    ):
        for name, call, count in (
            ("A small call", ("bench_add", ADD), 200),
            ("1 MB", ("bench_text", {"value": "x" * 10**6}), 5),
        ):
            drive = partial(lambda call, client, count: portal.call(repeat, client, call, count), call)
            row(f"{name} over MCP; the SDK's server", our_client, peer_client, count=count, drive=drive)

    async def first_result():
        async with Client(peer) as client:
            await repeat(client, ("bench_add", ADD), 1)

    for words in (["call", "bench_add", "a=1", "b=2"], ["list"]):
        command = partial(
            subprocess.run,
            [sys.executable, "-m", "skillward", *words],
            env=environment,
            check=True,
            capture_output=True,
        )
        row(
            f"`skillward {words[0]}`; that server, from start to exit",
            command,
            lambda: asyncio.run(first_result()),
            count=1,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp:
        Path(temp, "bench.py").write_text(PLUGIN)
        Path(temp, "net.py").write_text(NETWORK)
        processes(Path(temp))
        servers(Path(temp))
        edits(Path(temp))
