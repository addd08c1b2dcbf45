"""Timing Skillward and a peer in turns, within one run, so that other load falls on both alike."""

import statistics
import time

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


def in_turn(call, count):
    for _ in range(count):
        call()


def compare(name, ours, peer, *, count, rounds, drive=in_turn):
    """Print a table row: the median time for one call on each side, and their ratio."""
    times = [[], []]
    for _ in range(rounds + 1):
        for side, call in zip(times, (ours, peer), strict=True):
            began = time.perf_counter()
            drive(call, count)
            side.append((time.perf_counter() - began) / count * 1e6)
    ours, peer = (statistics.median(side[1:]) for side in times)  # the first round warms up
    print(f"| {name} | {ours:,.0f} µs | {peer:,.0f} µs | {ours / peer:.2f} |", flush=True)
