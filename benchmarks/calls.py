"""Warm calls, with policy, timeout and audit on, beside an unconfined pebble pool with a timeout."""

import asyncio
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pebble
from rounds import ADD, in_turn

CALLERS = 32
PAUSE = 0.05  # by then the processor's caches are cold, and a longer one adds little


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
    """Each is a name, a way to drive calls, how many make a round, the target, our call, and the peer's."""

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
    yield "Small call", in_turn, 2000, 0.4, *small
    yield "Small call, async", in_tasks(1), 2000, 0.4, ours, peer
    yield f"{CALLERS} threads", in_threads, 20_000, 0.5, *small
    yield f"{CALLERS} tasks", in_tasks(CALLERS), 20_000, 0.5, ours, peer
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
                0.5,
                *sync(f"bench_{tool}", echo, value, value=value),
            )


def rows(bench):
    with pebble.ProcessPool(max_workers=2) as pool:
        pool.schedule(add, (1, 2)).result()
        with bench.host({"bench": {}}) as host:
            for name, drive, count, target, ours, peer in cases(host, pool):
                yield bench.compare(f"{name}; pebble", ours, peer, count=count, drive=drive, target=target)
            _, _, _, _, *small = next(cases(host, pool))
            yield bench.compare("Small call after a pause; pebble", *small, count=1, rounds=100, pause=PAUSE)


def beside(bench):
    """What else can do a warm call: a bare pipe, and an interpreter for a subset of Python."""
    from pydantic_monty import Monty

    near, far = socket.socketpair()
    if not (pid := os.fork()):
        near.close()
        while data := far.recv(100):
            far.send(data)
        os._exit(0)
    with (
        near,
        far,
        bench.host({"bench": {}}) as host,
        Monty() as pool,
        pool.checkout(limits={"max_feed_duration_secs": 30}) as monty,
    ):
        monty.feed_run("def add(a, b): return a + b")
        for name, peer in (
            ("a bare pipe", lambda: near.send(b"1 2") and near.recv(100)),
            ("pydantic-monty", lambda: monty.feed_run("add(a, b)", inputs=ADD)),
        ):
            ours = partial(host.call, "bench_add", ADD)
            yield bench.compare(f"Small call; {name}", ours, peer, count=2000)
            yield bench.compare(f"Small call after a pause; {name}", ours, peer, count=1, rounds=100, pause=PAUSE)
        text = {"value": "x" * 10**6}
        ours, peer = lambda: host.call("bench_text", text), lambda: monty.feed_run("value", inputs=text)
        yield bench.compare("1 MB of ASCII; pydantic-monty", ours, peer, count=40)
        near.shutdown(socket.SHUT_RDWR)
    os.waitpid(pid, 0)
