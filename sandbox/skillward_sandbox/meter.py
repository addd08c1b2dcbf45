"""Sampling a group of processes against the limits that no rlimit can hold for a tree, or for root."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

import psutil

from skillward_policies.grant import Limits
from skillward_sandbox.tree import children, own_writes

INTERVAL = 0.05


class Meter:
    """CPU time and writes are allowances: each call brings a new one, and what is left does not pile up."""

    def __init__(self, limits: Limits, template: int | None = None) -> None:
        self._limits = limits
        self._template = template
        self._allowance = {"cpu_time": limits.cpu_time, "max_written": float(limits.max_written)}
        self._left = dict(self._allowance)
        self._totals = dict.fromkeys(self._allowance, 0.0)
        self.clocks: dict[int, int | None] = {}
        self._children: list[int] = []

    def idle(self) -> bool:
        """Whether no process has run or joined since the last sample, in which case nothing can have changed."""
        return (
            bool(self.clocks)
            and all(_cpu_clock(pid) == then for pid, then in self.clocks.items())
            and self._children_now() == self._children
        )

    def sample(self, group: Iterable[int], calls: int, guests: int = 0) -> str | None:
        """The policy key of a limit that `group` has passed. `calls` began since the last sample.

        It may hold so many `guests` beyond its own processes.
        """
        limits = self._limits
        before, self._children = {pid: _cpu_clock(pid) for pid in self.clocks}, self._children_now()
        pids = list(islice(group, limits.max_processes + guests + 1))
        if len(pids) > limits.max_processes + guests:
            return "max_processes"
        # A clock that was read before the walk cannot hide a fork that came after it.
        self.clocks = {pid: before.get(pid, -1) for pid in pids}
        totals = dict.fromkeys(self._allowance, 0.0)
        resident = threads = 0
        for pid in pids:
            with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
                resident += _memory(process, exact=False)
                threads += process.num_threads()
                # A template reaps its workers, and would be charged again for all that they did.
                totals["cpu_time"] += sum(process.cpu_times()[: 2 if pid == self._template else 4])
                totals["max_written"] += own_writes(pid) if pid == self._template else _writes(process)
        if threads > limits.max_threads:
            return "max_threads"
        if resident > limits.memory and _exact_memory(pids) > limits.memory:
            return "memory"
        for key, allowance in self._allowance.items():
            left = self._left[key] + calls * allowance - max(0, totals[key] - self._totals[key])
            if left < 0:
                return key
            self._left[key] = min(left, allowance)
        self._totals = totals
        return None

    def _children_now(self) -> list[int]:
        """A template can fork a worker that keeps no orphans. They fall to it or to the warden, and neither runs."""
        return children(self._template) + children(os.getpid()) if self._template else []


def clock_of(pid: int) -> int:
    """The id that clock_getcpuclockid(3) would give."""
    return ~pid << 3 | 2


def _cpu_clock(pid: int) -> int | None:
    try:
        return time.clock_gettime_ns(clock_of(pid))
    except OSError:
        return None


def _writes(process: psutil.Process) -> int:
    """`write_chars` misses mapped files, and `write_bytes` misses file systems in memory."""
    counters = process.io_counters()
    return max(counters.write_chars, counters.write_bytes)


def _memory(process: psutil.Process, *, exact: bool) -> int:
    """Resident size is cheap, but counts the pages that forks share once for each of them."""
    if not process.memory_info().vms and process.num_threads() > 1:
        # Its first thread has left and shows no memory. The others still hold all of it.
        process = psutil.Process(process.threads()[-1].id)
    return process.memory_full_info().pss if exact else process.memory_info().rss


def _exact_memory(pids: list[int]) -> int:
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += _memory(psutil.Process(pid), exact=True)
    return total
