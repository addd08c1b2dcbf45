"""A call on a two-node Ray cluster beside a bare actor call, and throughput on one node and on two.

It makes its own cluster, in a network namespace that has no route out.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from rounds import ADD, PLUGIN, compare, ok

from skillward import Host, Policy

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from ray_nodes import Nodes, cut_off

CALLERS = 16
SLOW = """
    @tool
    def wait(self) -> None:
        import time
        time.sleep(0.02)
"""


class Bare:
    def add(self, a, b):
        return a + b

    def text(self, value):
        return value


def host_on(nodes, folder, **placement):
    cluster = {"address": nodes.address, "temp_dir": str(nodes.temp)}
    skills = {"bench": {"placement": {"stateless": True, **placement}}}
    policy = Policy(plugins=[folder / "bench.py"], skills=skills, cluster=cluster)
    return Host(policy, home=tempfile.mkdtemp(dir=folder), installed=False)


def cost(host):
    import ray

    # On the host's own node, as the skill is.
    bare = ray.remote(Bare).options(num_cpus=0, label_selector={"rack": "1"}).remote()
    text = "x" * 1_000_000

    def awaited(call, count):
        async def calls():
            for _ in range(count):
                await call()

        asyncio.run(calls())

    async def abare():
        await bare.add.remote(1, 2)

    print("| Work | Skillward | Bare actor | Ratio |\n|---|---|---|---|")
    ours = partial(host.call, "bench_add", ADD)
    compare("Warm call", ours, lambda: ray.get(bare.add.remote(1, 2)), count=25, rounds=121)
    compare("With asyncio", partial(host.acall, "bench_add", ADD), abare, count=25, rounds=121, drive=awaited)
    ours = partial(host.call, "bench_text", {"value": text})
    compare("1 MB there and back", ours, lambda: ray.get(bare.text.remote(text)), count=5, rounds=9)


def processor_time(processes):
    """By process. One that Ray has ended meanwhile was idle."""
    times = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times[process] = sum(process.cpu_times()[:2])
    return times


def throughput(chats, nodes, tool, arguments):
    """Calls a second; and the processor time of each call in the host, and on the nodes."""

    def calls(chat):
        count = 0
        while time.monotonic() < end:
            ok(chat.call(tool, arguments))
            count += 1
        return count

    sides = [psutil.Process()], [*nodes.processes(1), *nodes.processes(2)]
    before, end = list(map(processor_time, sides)), (began := time.monotonic()) + 1
    with ThreadPoolExecutor(CALLERS) as threads:
        count = sum(threads.map(calls, chats))
    used = [sum(now - then[process] for process, now in processor_time(then).items()) / count * 1e6 for then in before]
    return count / (time.monotonic() - began), *used


def growth(nodes, one, two):
    groups = [[host.conversation() for _ in range(CALLERS)] for host in (one, two)]
    assert all(chat.call("bench_add", ADD).ok for chats in groups for chat in chats)
    print(f"\n| {CALLERS} callers | Nodes | Calls a second | Host's CPU a call | Nodes' CPU a call |")
    print("|---|---|---|---|---|")
    for tool, arguments in (("add", ADD), ("wait", {})):
        rounds = [[throughput(chats, nodes, f"bench_{tool}", arguments) for chats in groups] for _ in range(3)]
        for count, runs in enumerate(zip(*rounds, strict=True), 1):
            rate, host, node = map(statistics.median, zip(*runs, strict=True))
            print(f"| `{tool}` | {count} | {rate:,.0f} | {host:,.0f} µs | {node:,.0f} µs |")
    actors = [process for process in nodes.processes(2) if process.name() == "ray::Node"]
    print(f"\nMemory of a node's actor (PSS): {actors[0].memory_full_info().pss / 1e6:.0f} MB")


def main():
    with Nodes(2) as nodes, tempfile.TemporaryDirectory() as temp:
        (folder := Path(temp)).joinpath("bench.py").write_text(PLUGIN + SLOW)
        with host_on(nodes, folder, labels={"rack": "1"}) as one, host_on(nodes, folder) as two:
            began = time.monotonic()
            assert one.call("bench_add", ADD).value == 3
            print(f"First call, with the node's proof: {time.monotonic() - began:.1f} s\n")
            cost(one)
            growth(nodes, one, two)


if __name__ == "__main__":
    if os.getpid() != 1:
        command = cut_off(sys.executable, __file__)
        os.execvp(command[0], command)
    main()
