"""Warm calls, with policy, timeout and audit on, beside an unconfined pebble pool with a timeout."""

import argparse
import asyncio
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pebble
from rounds import PLUGIN, compare, in_turn

from skillward import Host

CALLERS = 32


def add(a, b):
    return a + b


def echo(value):
    return value


def in_threads(call, count):
    with ThreadPoolExecutor(CALLERS) as threads:
        list(threads.map(lambda _: in_turn(call, count // CALLERS), range(CALLERS)))


def in_tasks(tasks):
    async def caller(call, count):
        for _ in range(count):
            await call()

    async def together(call, count):
        await asyncio.gather(*(caller(call, count // tasks) for _ in range(tasks)))

    return lambda call, count: asyncio.run(together(call, count))


def cases(host, pool):
    """Each is a name, a way to drive calls, how many make a round, our call, and the peer's."""

    def sync(tool, function, expected, **arguments):
        def ours():
            assert host.call(tool, arguments).value == expected

        def peer():
            assert pool.schedule(function, kwargs=arguments, timeout=30).result() == expected

        return ours, peer

    async def ours():
        assert (await host.acall("bench_add", {"a": 1, "b": 2})).value == 3

    async def peer():
        assert await asyncio.wrap_future(pool.schedule(add, (1, 2), timeout=30)) == 3

    small = sync("bench_add", add, 3, a=1, b=2)
    yield "Small call", in_turn, 1600, *small
    yield "Small call, async", in_tasks(1), 1600, ours, peer
    yield f"{CALLERS} threads", in_threads, 3200, *small
    yield f"{CALLERS} tasks", in_tasks(CALLERS), 3200, ours, peer
    for megabytes, count in ((1, 40), (10, 4)):
        for kind, tool, unit in (
            ("bytes", "data", b"abcd"),
            ("ASCII", "text", "abcd"),
            ("other text", "text", "aé."),
        ):
            value = unit * (250_000 * megabytes)
            yield (
                f"{megabytes} MB of {kind}",
                in_turn,
                count,
                *sync(f"bench_{tool}", echo, value, value=value),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--no-namespaces", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp, pebble.ProcessPool(max_workers=2) as pool:
        (plugin := Path(temp, "bench.py")).write_text(PLUGIN)
        rules = {"plugins": [plugin.name], "skills": {"bench": {}}, "wall": {"namespaces": not options.no_namespaces}}
        (policy := Path(temp, "policy.json")).write_text(json.dumps(rules))
        pool.schedule(add, (1, 2)).result()
        with Host(policy, home=Path(temp, "state")) as host:
            for name, drive, count, ours, peer in cases(host, pool):
                compare(name, ours, peer, count=count, rounds=options.rounds, drive=drive)


if __name__ == "__main__":
    main()
