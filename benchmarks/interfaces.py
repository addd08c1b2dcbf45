"""MCP, the command line and memory, beside the MCP SDK's own server, which confines nothing."""

import asyncio
import os
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

import httpx2
import psutil
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from rounds import ADD, PLUGIN, Row, ok

PEER_SERVER = """
import sys
from mcp.server import MCPServer
server = MCPServer("peer", log_level="ERROR")
@server.tool()
async def bench_add(a: int, b: int) -> int:
    return a + b
@server.tool()
async def bench_text(value: str) -> str:
    return value
server.run(*sys.argv[1:2], **({"port": int(sys.argv[2])} if sys.argv[1:] else {}))
"""
PEER = StdioServerParameters(command=sys.executable, args=["-c", PEER_SERVER])
TOKEN = "for-the-benchmark-alone"


def command(bench, policy, *words):
    environment = os.environ | {"SKILLWARD_HOME": str(bench.home), "SKILLWARD_TOKEN": TOKEN}
    return [os.path.join(os.path.dirname(sys.executable), "skillward"), "--policy", str(policy), *words], environment


def many_plugins(bench, count):
    (folder := bench.folder / f"many{count}").mkdir(exist_ok=True)
    for number in range(count):
        (folder / f"p{number}.py").write_text(PLUGIN.replace('"bench"', f'"s{number}"'))
    return {f"s{number}": {} for number in range(count)}, [folder.name]


def calls(bench, transport, ours, peer):
    async def repeat(call, count):
        for _ in range(count):
            await call()

    def caller(client, *call):
        async def once():
            assert not (await client.call_tool(*call)).is_error

        return once

    with start_blocking_portal() as portal, ExitStack() as stack:
        clients = [stack.enter_context(portal.wrap_async_context_manager(Client(side))) for side in (ours, peer)]
        for name, call, count, target in (
            ("A call", ("bench_add", ADD), 200, 0.65 if transport == "stdio" else None),
            ("1 MB", ("bench_text", {"value": "x" * 10**6}), 5, None),
        ):
            sides = (caller(client, *call) for client in clients)
            drive = partial(portal.call, repeat)
            yield bench.compare(
                f"{name} over MCP {transport}; the SDK's server", *sides, count=count, drive=drive, target=target
            )


def over_stdio(bench):
    (program, *arguments), environment = command(bench, bench.policy({"bench": {}}), "serve")
    yield from calls(bench, "stdio", StdioServerParameters(command=program, args=arguments, env=environment), PEER)


def over_http(bench):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        ports = [str(placeholder.getsockname()[1]) for placeholder in (one, two)]
    argv, environment = command(bench, bench.policy({"bench": {}}), "serve", "--http", "--port", ports[0])
    with ExitStack() as stack:
        for words, port in (
            (argv, ports[0]),
            ([sys.executable, "-c", PEER_SERVER, "streamable-http", ports[1]], ports[1]),
        ):
            server = stack.enter_context(subprocess.Popen(words, env=environment, stderr=subprocess.DEVNULL))
            stack.callback(server.terminate)
            while server.poll() is None and not any(
                c.laddr.port == int(port) for c in psutil.Process(server.pid).net_connections()
            ):
                time.sleep(0.05)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        sides = [
            streamable_http_client(f"http://127.0.0.1:{port}/mcp", http_client=httpx2.AsyncClient(headers=headers))
            for port in ports
        ]
        yield from calls(bench, "HTTP", *sides)


def commands(bench):
    async def first_result():
        began = time.perf_counter()
        async with Client(PEER) as client:
            await client.call_tool("bench_add", ADD)
            return time.perf_counter() - began

    def whole(policy, words):
        began, (argv, environment) = time.perf_counter(), command(bench, policy, *words)
        subprocess.run(argv, env=environment, check=True, capture_output=True)
        return time.perf_counter() - began

    for name, policy, words, target in (
        ("`skillward call`", bench.policy({"bench": {}}), ["call", "bench_add", "a=1", "b=2"], 0.5),
        ("`skillward list`, 200 plugins", bench.policy(*many_plugins(bench, 200)), ["list"], 0.4),
    ):
        _, *turns = [(whole(policy, words) * 1e6, asyncio.run(first_result()) * 1e6) for _ in range(bench.rounds + 1)]
        sides = list(zip(*turns, strict=True))
        print(
            row := Row(f"{name}; that server's first result", *map(statistics.median, sides), *map(max, sides), target)
        )
        yield row


def memory(bench):
    def children():
        return set(psutil.Process().children(recursive=True)) - others

    def used():
        time.sleep(0.5)
        return sum(process.memory_full_info().pss for process in [psutil.Process(), *children()]) / 1e6

    async def one_server():
        async with Client(PEER) as client:
            await client.call_tool("bench_add", ADD)
            return sum(process.memory_full_info().pss for process in children()) / 1e6

    def processor_time():
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)

    others = set(psutil.Process().children(recursive=True))
    peer, (skills, plugins) = asyncio.run(one_server()), many_plugins(bench, 100)
    with bench.host(skills, plugins) as host:
        none = used()
        assert [ok(host.call(f"{name}_add", ADD)) for name in skills] == [3] * 100
        warm, processes = used(), [psutil.Process(), *children()]
        time.sleep(3)
        before = processor_time()
        time.sleep(10)
        idle = (processor_time() - before) / 10 * 100
        assert [ok(host.conversation().call("s0_add", ADD)) for _ in range(100)] == [3] * 100
        found = [
            Row("Memory for each idle skill; that server", (warm - none) / 100, peer, target=0.25, unit="MB"),
            Row("For each further conversation; that server", (used() - warm) / 100, peer, target=0.1, unit="MB"),
            Row("An idle host with 100 warm skills; 1% of a core", idle, 1, target=1, unit="%"),
        ]
    print(*found, sep="\n")
    yield from found


def edits(bench):
    file, waits = bench.folder / "edited.py", []
    file.write_text(PLUGIN)
    with bench.host({"bench": {}}, [file.name]) as host:
        for extra in range(1, 16):
            file.write_text(PLUGIN.replace("a + b", f"a + b + {extra}"))
            began = time.perf_counter()
            while host.call("bench_add", ADD).value != 3 + extra:
                time.sleep(0.005)
            waits.append((time.perf_counter() - began) * 1000)
    print(f"An edit is served after {statistics.median(waits):.0f} ms (median), and {max(waits):.0f} ms at most.")
    return ()
