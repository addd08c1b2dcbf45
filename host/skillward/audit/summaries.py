"""What is counted about a run of records, in a form that adds up across runs."""

import re
from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from math import ceil, exp, log

import msgspec

from skillward.audit.records import Record

DENIALS = frozenset({"denied", "rate_limited"})
_NO_FAULT = frozenset({"ok", "approval_required"})
# The few microseconds of a call that never ran would hide how slow its tool is.
_NEVER_RAN = DENIALS | {"approval_required", "not_found", "invalid_arguments", "in_progress", "held_back"}
UNKNOWN = "(unknown)"  # stands for every name that no skill has, of which a model can make up any number
MIXED = 0  # the signature of what is left once a tool has failed in too many ways
MAX_WAYS = 50
_STEPS = 50  # to each factor of e, so that a duration is kept to within 1%
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\S*[\d/@]\S*""")

ToolKey = tuple[str | None, str | None]  # a skill and its tool


class Tally(msgspec.Struct, array_like=True):
    calls: int = 0
    failures: int = 0
    denials: int = 0
    memory: int = 0
    durations: dict[int, int] = {}

    def count(self, record: Record) -> None:
        self.calls += 1
        if (outcome := record.outcome) in DENIALS:
            self.denials += 1
        elif outcome not in _NO_FAULT:
            self.failures += 1
        if record.memory and record.memory > self.memory:
            self.memory = record.memory
        if outcome == "unavailable" and not record.memory:  # no worker had it, as while its skill rests
            return
        if (duration := record.duration_ms) is not None and outcome not in _NEVER_RAN and not record.replayed:
            step = round(log(duration if duration > 0.001 else 0.001) * _STEPS)
            self.durations[step] = self.durations.get(step, 0) + 1

    def add(self, other: "Tally") -> None:
        self.calls += other.calls
        self.failures += other.failures
        self.denials += other.denials
        self.memory = max(self.memory, other.memory)
        durations = self.durations
        for step, count in other.durations.items():
            durations[step] = durations.get(step, 0) + count

    def percentile(self, percent: int) -> float | None:
        """By nearest rank, in milliseconds."""
        rank = ceil(sum(self.durations.values()) * percent / 100)
        for step in sorted(self.durations):
            if (rank := rank - self.durations[step]) <= 0:
                return float(f"{exp(step / _STEPS):.4g}")
        return None


class Failures(msgspec.Struct, array_like=True):
    """Like failures. The index holds no text of theirs, only where the latest is."""

    count: int
    first: float
    offset: int


class Unpaired(msgspec.Struct, array_like=True):
    """Calls of which a run holds only the start, with its offset, or only the end."""

    starts: dict[str, int] = {}
    ends: list[str] = []


def fingerprint(*parts: object) -> int:
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest(), signed=True)


NO_SUCH_TOOL = fingerprint(None, UNKNOWN, "not_found")


def tool_key(record: Record) -> ToolKey:
    return record.skill, UNKNOWN if record.outcome == "not_found" and not record.skill else record.tool


def by_tool(records: Iterable[Record]) -> dict[ToolKey, Tally]:
    tallies: dict[ToolKey, Tally] = {}
    for record in records:
        if record.event == "call":
            (tallies.get(key := tool_key(record)) or tallies.setdefault(key, Tally())).count(record)
    return tallies


def by_time(records: Iterable[Record], seconds: int) -> dict[int, Tally]:
    tallies: dict[int, Tally] = {}
    for record in records:
        if record.event == "call":
            start = int(record.time.timestamp()) // seconds * seconds
            (tallies.get(start) or tallies.setdefault(start, Tally())).count(record)
    return tallies


def by_likeness(records: Iterable[tuple[int, Record]]) -> dict[tuple[int, int], Failures]:
    """The key is a fingerprint of who failed and with which code, and a signature of how."""
    groups: dict[tuple[int, int], Failures] = {}
    ways: Counter[int] = Counter()
    for offset, record in records:
        if record.outcome not in _NO_FAULT and record.event in ("call", "connection"):
            who = fingerprint(*tool_key(record), record.outcome)
            if (key := (who, _signature(record))) not in groups:
                ways[who] += 1
                key = key if ways[who] <= MAX_WAYS else (who, MIXED)
            group = groups.setdefault(key, Failures(0, record.time.timestamp(), offset))
            group.count, group.offset = group.count + 1, offset
    return groups


def _signature(record: Record) -> int:
    """Failures are alike if one rule made them, or one line raised one type, or only their particulars differ."""
    if record.outcome == "not_found" and not record.skill:
        return 1
    if record.rule and (record.outcome in DENIALS or record.want):
        return fingerprint(record.rule)
    message = (record.message or "")[:300]
    if record.traceback and (frames := re.findall(r'(?m)^[ |]*File (".*)$', record.traceback)):
        return fingerprint(frames[-1], message.partition(":")[0])
    return fingerprint(_PARTICULARS.sub("", message).split()[:12])


def unpaired(records: Iterable[tuple[int, Record]]) -> Unpaired:
    found = Unpaired()
    for offset, record in records:
        if record.id:
            if record.event == "start":
                found.starts[record.id] = offset
            elif record.event == "call" and found.starts.pop(record.id, None) is None:
                found.ends.append(record.id)
    return found
