"""A soak: mixed calls from threads and tasks, while workers are killed and the plugin and the policy are reloaded.

`python tests/soak.py` makes a million. It exits non-zero if an answer is wrong, a record is missing, anything is left, or
one of our own processes fails. Every flood and hang in it ends by itself.
"""

import argparse
import asyncio
import gc
import itertools
import os
import random
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from skillward import Context
from skillward.audit import Filter, History
from skillward_sandbox.kernel import libc
from support import WALLS, Project, eventually, working_in

PLUGIN = """
import asyncio, os, tempfile, time

@skill("NAME")
class Soaked:
    @tool
    def echo(self, text: str, ctx: Context) -> list:
        return [ctx.user, text]

    @tool(level="write")
    async def aecho(self, text: str, ctx: Context) -> list:
        ctx.progress(1, 1)
        return [ctx.user, text]

    @tool
    def ask(self, text: str, ctx: Context) -> list:
        tempfile.mkdtemp()
        return ctx.call("own", {"text": text})

    @tool
    def fail(self, text: str) -> None:
        raise SkillError(text, "as_asked")

    @tool
    def crash(self, text: str) -> None:
        os._exit(1)

    @tool(timeout="20ms")
    def hang(self, text: str) -> None:
        time.sleep(2)

    @tool
    async def wait(self, text: str) -> None:
        await asyncio.sleep(2)

    @tool
    def flood(self, text: str) -> str:
        print("x" * 500_000)
        return "x" * 2_000_000
"""
# How often each is called, and the error that it must end with, unless its worker is lost.
MIX = {
    "echo": (7000, None),
    "aecho": (2000, None),
    "own": (300, None),
    "ask": (100, None),
    "fail": (300, "as_asked"),
    "nope": (100, "not_found"),
    "crash": (4, "crashed"),
    "hang": (2, "timeout"),
    "flood": (2, "limit_exceeded"),
    "wait": (20, "cancelled"),
}
LOST = ("crashed", "unavailable")
THREADS = TASKS = 6


class Soak:
    def __init__(self, project):
        self.project, self.outcomes, self.lock = project, Counter(), threading.Lock()
        project.options["watch"] = True
        self.edit(0)
        self.host = project.host(self.skills(0))
        self.host.tool("own")(own)

    def skills(self, turn):
        rules = {
            "level": "write",
            "base_path": "ws",
            "max_output": "1MB",
            "calls": ["own"],
            "idle_timeout": "1s",
            "timeout": f"{30 + turn % 2}s",
        }
        return {"a": rules, "b": rules | {"isolation": "shared"}}

    def edit(self, turn):
        for name in "ab":
            draft = self.project.write("draft", f"from skillward import *{PLUGIN.replace('NAME', name)}# {turn}")
            draft.replace(self.project.root / f"skills/{name}.py")

    def plan(self, seed, count):
        """Each is a conversation, a kind of call, and the call."""
        chance, chat = random.Random(seed), None
        for number, kind in enumerate(chance.choices(list(MIX), [weight for weight, _ in MIX.values()], k=count)):
            if not number % 500:
                chat and chat.delete()
                chat = self.host.conversation(f"u{chance.randrange(4)}")
            yield (
                chat,
                kind,
                (kind if kind == "own" else f"{chance.choice('aaab')}_{kind}", {"text": f"{seed} {number}"}),
            )
        chat and chat.delete()

    def judge(self, chat, kind, call, result):
        code, text = result.error and result.error.code, call[1]["text"]
        if code is None and kind != "wait":
            assert MIX[kind][1] is None and result.value == [chat.user, text], (call, result)
        else:
            assert code in (MIX[kind][1], *LOST) and (code != "as_asked" or result.error.message == text), (
                call,
                result,
            )
        self.count(code or "ok")

    def count(self, outcome):
        with self.lock:
            self.outcomes[outcome] += 1

    def in_thread(self, seed, count):
        for chat, kind, call in self.plan(seed, count):
            key = call[1]["text"] if kind == "ask" else None
            self.judge(
                chat,
                kind,
                call,
                self.cancelled(chat, call) if kind == "wait" else chat.call(*call, idempotency_key=key),
            )

    def cancelled(self, chat, call):
        def cancel_once_begun():
            while not ended.wait(0.01):
                if chat._party.presence.running:
                    chat.cancel()
                    break

        ended = threading.Event()
        (thread := threading.Thread(target=cancel_once_begun)).start()
        try:
            return chat.call(*call)
        finally:
            ended.set()
            thread.join()

    async def in_task(self, seed, count):
        for chat, kind, call in self.plan(seed, count):
            try:
                async with asyncio.timeout(0.01 if kind == "wait" else None):
                    result = await chat.acall(*call)
            except TimeoutError:
                self.count("cancelled")
            else:
                self.judge(chat, kind, call, result)

    def disturb(self, stop):
        chance = random.Random(0)
        for turn in itertools.count(1):
            if stop.wait(0.3):
                return
            if not turn % 7:
                self.edit(turn)
            elif not turn % 3:
                self.project.policy(self.skills(turn))
            elif victims := [
                process for process in psutil.Process().children(recursive=True) if self.is_skill(process)
            ]:
                with suppress(psutil.NoSuchProcess):
                    chance.choice(victims).kill()

    def is_skill(self, process):
        with suppress(psutil.Error):
            return Path(process.cwd()) == self.project.ws

    def run(self, calls, seed):
        async def tasks():
            await asyncio.gather(*(self.in_task(f"{seed}a{number}", each) for number in range(TASKS)))

        each, stop = -(-calls // (THREADS + TASKS)), threading.Event()
        with ThreadPoolExecutor(THREADS + 2) as pool:
            disturbing = pool.submit(self.disturb, stop)
            try:
                running = [pool.submit(self.in_thread, f"{seed}t{number}", each) for number in range(THREADS)]
                for future in [pool.submit(asyncio.run, tasks()), *running]:
                    future.result()
            finally:
                stop.set()
            disturbing.result()

    def at_rest(self):
        """What the host holds once its skills have timed out."""
        me, temp = psutil.Process(), self.project.home / "tmp"
        eventually(lambda: not working_in(self.project.ws) and not list(temp.iterdir()), 60)
        eventually(lambda: len(me.children(recursive=True)) <= 1, 60)  # the launcher
        gc.collect()
        libc.malloc_trim(0)  # the allocator keeps what large frames have freed
        return {
            "descriptors": me.num_fds(),
            "threads": threading.active_count(),
            "locks": len(list(self.project.home.glob("locks/*"))),
        }


def own(text: str, ctx: Context) -> list:
    return [ctx.user, text]


@contextmanager
def silence():
    """A launcher or a warden that fails says so only on standard error."""
    with tempfile.TemporaryFile() as said, open(os.dup(2), "wb") as original:
        os.dup2(said.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
        said.seek(0)
        assert not (text := said.read().decode()), text


@silence()
def soak(project, calls):
    test, me = Soak(project), psutil.Process()
    test.run(calls // 20, "warm")
    before, memory = test.at_rest(), me.memory_info().rss
    test.run(calls, "main")
    with suppress(AssertionError):
        eventually(lambda: all(count <= before[name] for name, count in test.at_rest().items()), 10)
    after, growth = test.at_rest(), (me.memory_info().rss - memory) / 1e6
    recorded = Counter(r.outcome for r in History(project.home).records(Filter(event="call")) if r.via is None)
    report = f"{test.outcomes.total():,} calls: {dict(test.outcomes)}; {before} before, {after} after; memory {growth:+.1f} MB"
    assert recorded == test.outcomes, f"the audit log has {dict(recorded)}, for {report}"
    assert all(after[name] <= before[name] for name in before) and growth < 30, report
    assert test.outcomes["ok"] > 0.8 * calls and project.cli("audit", "verify").returncode == 0, report
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--wall", choices=WALLS, default=next(iter(WALLS)))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Project(Path(folder), WALLS[options.wall]) as project:
        print(soak(project, options.calls))
