"""What each feature adds to a plain call, and how time and memory grow at ten times the usual size."""

import asyncio
import itertools
import resource
import statistics
import tempfile
import time
from contextlib import suppress
from functools import partial

import psutil
from calls import in_tasks
from interfaces import many_plugins
from rounds import ADD, Bench, ok

from skillward import LATER

FILES = """
from skillward import Context, File, Image, skill, tool

@skill("more")
class More:
    @tool
    def size(self, file: File) -> int:
        return len(file.data)

    @tool
    def picture(self) -> Image:
        return Image(bytes(100_000))

    @tool
    def ask(self, ctx: Context) -> int:
        return ctx.call("own", {"a": 1, "b": 2})

    @tool(level="write")
    def change(self) -> None: ...

    @tool
    def limited(self) -> None: ...

    @tool
    def risky(self) -> None: ...
"""


def own(a: int, b: int) -> int:
    return a + b


async def own_async(a: int, b: int) -> int:
    return a + b


def features(bench):
    (bench.folder / "more.py").write_text(FILES)
    tools = {"limited": {"rate_limit": "1000000/hour"}, "risky": {"approve": True}}
    skills = {"bench": {}, "more": {"level": "write", "calls": ["own"], "tools": tools}}
    with bench.host(skills, ["bench.py", "more.py"]) as host:
        host.tool(own), host.tool(own_async)
        chat, keys = host.conversation("u1"), map(str, itertools.count())
        small, large = (chat.attach("a.txt", b"x" * size).id for size in (100, 900_000))
        plain = partial(chat.call, "bench_add", ADD)

        async def aplain():
            await chat.acall("bench_add", ADD)

        for name, call, options in (
            ("The application's sync tool", ("own", ADD), dict),
            ("Its async tool", ("own_async", ADD), dict),
            ("A plugin that calls it", ("more_ask",), dict),
            ("A tool at level `write`", ("more_change",), dict),
            ("A rate limit", ("more_limited",), dict),
            ("An approver", ("more_risky",), lambda: {"approve": lambda _: True}),
            ("An idempotency key", ("bench_add", ADD), lambda: {"idempotency_key": next(keys)}),
            ("A small attachment", ("more_size", {"file": small}), dict),
            ("One of 900 KB", ("more_size", {"file": large}), dict),
            ("An image of 100 KB", ("more_picture",), dict),
        ):

            async def later(call=call, options=options):
                ok(await chat.acall(*call, **options()))

            bench.compare(name, lambda call=call, options=options: ok(chat.call(*call, **options())), plain, count=100)
            bench.compare(f"{name}, async", later, aplain, count=100, drive=in_tasks(1))
        bench.compare(
            "An approval that waits",
            lambda: ok(chat.approve(chat.call("more_risky", approve=LATER).approval)),
            plain,
            count=20,
        )
        bench.compare("A batch of 8", lambda: chat.batch([("bench_add", ADD)] * 8), plain, count=50)
        bench.compare(
            "Resuming, and a call", lambda: host.resume(chat.id, "u1").call("bench_add", ADD), plain, count=100
        )


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def used():
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):  # a spare worker that was let go
            total += process.memory_full_info().pss
    return total / 1e6


def skills(bench, count):
    rules, plugins = many_plugins(bench, count)
    first = timed(lambda: bench.host(rules, plugins).close())
    began, host = time.perf_counter(), bench.host(rules, plugins)

    def edit():
        with open(bench.folder / plugins[0] / "p1.py", "a") as file:
            file.write("# edited\n")
        host.reload()

    with host:
        return {
            "first start": first,
            "later start": time.perf_counter() - began,
            "reload": timed(host.reload),
            "reload after one edit": timed(edit),
            **use(host, "s0_add", ADD),
        }


def tools(bench, count):
    methods = "".join(
        f"    @tool\n    def t{number}(self, a: int, b: int) -> int: return a + b\n" for number in range(100)
    )
    (folder := bench.folder / f"tools{count}").mkdir()
    for number in range(count // 100):
        (folder / f"p{number}.py").write_text(
            f"from skillward import skill, tool\n@skill('s{number}')\nclass S:\n{methods}"
        )
    rules = {f"s{number}": {} for number in range(count // 100)}
    bench.host(rules, [folder.name]).close()
    began, host = time.perf_counter(), bench.host(rules, [folder.name])
    with host:
        return {
            "later start": time.perf_counter() - began,
            "an unknown tool": timed(lambda: host.call("s0_tt")),
            **use(host, "s0_t0", ADD),
        }


def conversations(bench, count):
    with bench.host({"bench": {}}, conversations={"max_idle_workers": 2000}) as host:
        ok(host.call("bench_add", ADD))
        before, chats = used(), [host.conversation() for _ in range(count)]

        async def together():
            list(map(ok, await asyncio.gather(*(chat.acall("bench_add", ADD) for chat in chats))))

        found = {
            "first calls": timed(lambda: asyncio.run(together())),
            "next calls": timed(lambda: asyncio.run(together())),
        }
        return found | {"MB": used() - before, "closing": timed(host.close)}


def files(bench, count):
    for number in range(count):
        if not number % 100:
            (folder := bench.folder / f"tree{count}/{number}").mkdir(parents=True)
        (folder / str(number)).touch()
    with bench.host({"bench": {"level": "write", "base_path": f"tree{count}"}}) as host:
        return use(host, "bench_add", ADD)


def use(host, *call):
    return {
        "first conversation": timed(host.conversation),
        "100 more": timed(lambda: [host.conversation() for _ in range(100)]),
        "first call": timed(lambda: ok(host.call(*call))),
        "1,000 calls": statistics.median(timed(lambda: [host.call(*call) for _ in range(1000)]) for _ in range(41)),
    }


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as temp:
        features(bench := Bench(temp, rounds=5))
        for measure, usual in ((skills, 100), (tools, 1000), (conversations, 100), (files, 10_000)):
            small, large = measure(bench, usual), measure(bench, 10 * usual)
            for name in small:
                figures = f"{small[name]:.3f} | {large[name]:.3f} | {large[name] / small[name]:.1f}"
                print(
                    f"| {10 * usual:,} {measure.__name__}: {name} | {figures} |",
                    flush=True,
                )
