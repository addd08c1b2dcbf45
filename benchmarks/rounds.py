"""Timing Skillward and a peer in turns, within one run, so that other load falls on both alike."""

import inspect
import json
import secrets
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

PLUGIN = """
from skillward import skill, tool

@skill("bench")
class Bench:
    @tool
    def add(self, a: int, b: int) -> int:
        return a + b

    @tool
    def text(self, value: str) -> str:
        return value

    @tool
    def data(self, value: bytes) -> bytes:
        return value
"""


ADD = {"a": 1, "b": 2}


class Bench:
    """A folder with the plugin in it, and the wall to measure with."""

    def __init__(self, folder, namespaces=True, rounds=9):
        self.folder, self.wall, self.rounds = Path(folder), {"namespaces": namespaces}, rounds
        self.home = self.folder / "state"
        (self.folder / "bench.py").write_text(PLUGIN)

    def policy(self, skills, plugins=("bench.py",), **top):
        file = self.folder / f"policy-{secrets.token_hex(4)}.json"
        file.write_text(json.dumps({"plugins": plugins, "skills": skills, "wall": self.wall, **top}))
        return file

    def host(self, skills, plugins=("bench.py",), **top):
        from skillward import Host

        return Host(self.policy(skills, plugins, **top), home=self.home)

    def compare(self, *sides, **options):
        return compare(*sides, **{"rounds": self.rounds} | options)


def ok(result):
    assert result.ok, result
    return result.value


def in_turn(call, count):
    for _ in range(count):
        call()


@dataclass(frozen=True)
class Row:
    name: str
    ours: float
    peer: float
    ours_p99: float | None = None
    peer_p99: float | None = None
    target: float | None = None
    unit: str = "µs"

    @property
    def ratio(self):
        return self.ours / self.peer

    def __str__(self):
        ours, peer = (self._spelled(*pair) for pair in ((self.ours, self.ours_p99), (self.peer, self.peer_p99)))
        return f"| {self.name} | {ours} | {peer} | {self.ratio:.2f} |" + (f" {self.target} |" if self.target else "")

    def _spelled(self, median, p99):
        scale, unit = (1000, "ms") if self.unit == "µs" and median >= 1000 else (1, self.unit)
        shown = [f"{value / scale:,.{int(value / scale < 20)}f}" for value in (median, p99) if value]
        return f"{shown[0]} {unit}" + "".join(f" ({value})" for value in shown[1:])


def compare(name, ours, peer, *, count, rounds, drive=in_turn, target=None, pause=0):
    """Print a table row: each side's median time for one call, with its p99 in brackets, and their ratio."""
    times, singles = [[], []], [[], []]
    for _ in range(rounds + 1):
        for side, call in zip(times, (ours, peer), strict=True):
            time.sleep(pause)
            began = time.perf_counter()
            drive(call, count)
            side.append((time.perf_counter() - began) / count * 1e6)
    for side, call, whole in zip(singles, (ours, peer), times, strict=True):  # apart, since timing each costs time
        side += whole[1:] if count == 1 else ()
        for _ in range(3 if count > 1 else 0):
            drive(_timed(call, side), count)
    medians = (statistics.median(side[1:]) for side in times)  # the first round warms up
    row = Row(name, *medians, *(sorted(side)[len(side) * 99 // 100] for side in singles), target)
    print(row, flush=True)
    return row


def _timed(call, times):
    def timed():
        began = time.perf_counter()
        call()
        times.append((time.perf_counter() - began) * 1e6)

    async def atimed():
        began = time.perf_counter()
        await call()
        times.append((time.perf_counter() - began) * 1e6)

    return atimed if inspect.iscoroutinefunction(call) else timed
