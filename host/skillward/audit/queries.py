"""Questions to the log. Each is answered from one snapshot, and a `History` can be used from many threads."""

import os
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from math import inf

import msgspec

from skillward.audit import summaries
from skillward.audit.advice import likely_fix
from skillward.audit.files import Snapshot, snapshot
from skillward.audit.index import FIELDS, Block, indexed
from skillward.audit.records import Record
from skillward.audit.summaries import MAX_WAYS, MIXED, NO_SUCH_TOOL, Tally, ToolKey
from skillward.audit.verifying import Verification, verify
from skillward.home import Home

CUT_OFF, RUNNING = "cut_off", "running"
MAX_BUCKETS = 10_000
_Groups = dict[tuple[int, int], tuple[int, float, Block, int]]  # how many, since when, and where the latest is


@dataclass(frozen=True)
class Filter:
    """All that is set must hold. `since` is inclusive, `until` is not, and both need a time zone."""

    skill: str | None = None
    tool: str | None = None
    user: str | None = None
    outcome: str | None = None
    event: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        if any(moment and moment.utcoffset() is None for moment in (self.since, self.until)):
            raise ValueError("`since` and `until` need a time zone")
        if self.since and self.until and self.since > self.until:
            raise ValueError("`since` is later than `until`")

    @property
    def terms(self) -> dict[str, str]:
        return {name: value for name in FIELDS if (value := getattr(self, name)) is not None}

    @property
    def span(self) -> tuple[float, float]:
        return self.since.timestamp() if self.since else -inf, self.until.timestamp() if self.until else inf

    def among(self, records: list[tuple[int, Record]]) -> list[tuple[int, Record]]:
        for name, value in self.terms.items():
            records = [pair for pair in records if getattr(pair[1], name) == value]
        if since := self.since:
            records = [pair for pair in records if pair[1].time >= since]
        if until := self.until:
            records = [pair for pair in records if pair[1].time < until]
        return records

    def touches(self, block: Block) -> bool:
        return block.latest >= self.span[0] and block.earliest < self.span[1]

    def covers(self, block: Block) -> bool:
        """As far as time goes."""
        return self.span[0] <= block.earliest and (block.latest < self.span[1] or not self.until)

    def is_summed_in(self, block: Block, *fields: str) -> bool:
        """Whether the block's summaries will do, given that they keep skills, tools and these fields apart."""
        if not (self.covers(block) and self.terms.keys() <= {"skill", "tool", *fields}):
            return False
        return self.tool is None or not block.having({"tool": self.tool, "outcome": "not_found"})  # those are lumped

    def within(self, block: Block) -> list[tuple[int, Record]]:
        return self.among(block.having(self.terms)) if self.touches(block) else []


EVERYTHING = Filter()


@dataclass(frozen=True)
class Figures:
    """The percentiles are of calls that ran, to within 1%. `memory` is the most that a worker was seen to use."""

    calls: int
    failures: int
    denials: int
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    memory: int | None


@dataclass(frozen=True)
class ToolStats(Figures):
    skill: str | None
    tool: str | None


@dataclass(frozen=True)
class Bucket(Figures):
    start: datetime


@dataclass(frozen=True)
class ErrorGroup:
    """Like failures, with the latest as their example. If `mixed`, they share only their tool and their code."""

    count: int
    first: datetime
    latest: Record
    fix: str
    mixed: bool = False


class History:
    """Reads the audit log of a state folder: by default, the one that a `Host` would use. It needs no host."""

    def __init__(self, home: Home | str | os.PathLike[str] | None = None) -> None:
        self._home = home if isinstance(home, Home) else Home(home)

    def verify(self, head: str | None = None) -> Verification:
        return verify(self._home, head)

    def position(self) -> int:
        """The `seq` of the latest record, to follow from."""
        with snapshot(self._home) as log:
            return log.head().seq

    def records(
        self, where: Filter = EVERYTHING, *, last: int | None = None, after: int | None = None, through: float = inf
    ) -> Iterator[Record]:
        """Oldest first: all that match, or the `last` so many, from the positions past `after` up to `through`.

        A call's "start" record is left out once the call has ended, unless `where` asks for that event. Until
        then, its outcome reads "running" or "cut_off".
        """
        with indexed(self._home) as (log, blocks):
            unfinished = _unfinished(log, blocks)

            def matches(block: Block) -> list[Record]:
                found = {at: record for at, record in where.within(block) if record.event != "start" or where.event}
                found |= where.among(unfinished.get(id(block), []))
                return [
                    record
                    for _, record in sorted(found.items())
                    if (after is None or after < record.seq) and record.seq <= through
                ]

            wanted = [block for block in blocks if after is None or block.last_seq > after]
            if last is None:
                yield from (record for block in wanted for record in matches(block))
            else:
                newest = (record for block in reversed(wanted) for record in reversed(matches(block)))
                yield from reversed(list(islice(newest, min(last, sys.maxsize))))

    def follow(
        self, where: Filter = EVERYTHING, *, after: int | None = None, stop: threading.Event | None = None
    ) -> Iterator[Record]:
        """Each record past a position, by default the present one, as it is written; until `stop` is set."""
        return self._follow(where, self.position() if after is None else after, stop or threading.Event())

    def _follow(self, where: Filter, after: int, stop: threading.Event) -> Iterator[Record]:
        while True:
            if (position := self.position()) != after:
                yield from self.records(where, after=after if after < position else 0, through=position)
                after = position
            if stop.wait(0.2):
                return

    def stats(self, where: Filter = EVERYTHING) -> list[ToolStats]:
        """For each tool, the busiest first. A call that was cut off counts as a failure."""
        totals: defaultdict[ToolKey, Tally] = defaultdict(Tally)
        with indexed(self._home) as (log, blocks):
            totals.update(summaries.by_tool(_cut_off(log, blocks, where)))
            for block in filter(where.touches, blocks):
                if where.is_summed_in(block):
                    rows = block.tools().items()
                    part = {key: t for key, t in rows if where.skill in (None, key[0]) and where.tool in (None, key[1])}
                else:
                    part = summaries.by_tool(record for _, record in where.within(block))
                for key, tally in part.items():
                    totals[key].add(tally)
        stats = [ToolStats(*_figures(tally), *key) for key, tally in totals.items()]
        return sorted(stats, key=lambda row: (-row.calls, row.tool or ""))

    def timeline(self, where: Filter, seconds: int) -> list[Bucket]:
        """Rate and latency in buckets of whole seconds, empty ones too, from the one that holds `where.since`."""
        if not where.since or seconds < 1:
            raise ValueError("a timeline needs `since`, and buckets of a second or more")
        end = min(where.span[1] - 1e-6, datetime.now(UTC).timestamp())
        starts = range(int(where.span[0]) // seconds * seconds, int(end) + 1, seconds)
        if len(starts) > MAX_BUCKETS:
            raise ValueError(f"that makes {len(starts)} buckets, and the most is {MAX_BUCKETS}; make them longer")
        where = replace(where, since=datetime.fromtimestamp(starts.start, UTC))
        totals: defaultdict[int, Tally] = defaultdict(Tally)
        with indexed(self._home) as (log, blocks):
            totals.update(summaries.by_time(_cut_off(log, blocks, where), seconds))
            for block in filter(where.touches, blocks):
                if where.covers(block) and not where.terms and block.grain and not seconds % block.grain:
                    part = block.times()
                else:
                    part = summaries.by_time((record for _, record in where.within(block)), seconds)
                for start, tally in part.items():
                    totals[start // seconds * seconds].add(tally)
        return [Bucket(*_figures(totals[start]), datetime.fromtimestamp(start, UTC)) for start in starts]

    def errors(self, where: Filter = EVERYTHING) -> list[ErrorGroup]:
        """Failed and refused calls, refused connections, and calls that were cut off. The latest group first."""
        seen: _Groups = {}
        with indexed(self._home) as (log, blocks):
            for block in filter(where.touches, blocks):
                whole = where.is_summed_in(block, "outcome")  # then each group's example is asked if it matches
                for key, part in (block.failures() if whole else summaries.by_likeness(where.within(block))).items():
                    if whole and where.tool and key[0] == NO_SUCH_TOOL:
                        continue
                    count, first, *_ = seen.pop(key, (0, part.first))
                    seen[key] = count + part.count, first, block, part.offset
            _lump_oldest(seen)
            groups = [
                ErrorGroup(count, datetime.fromtimestamp(first, UTC), record, likely_fix(record), key[1] == MIXED)
                for key, (count, first, block, offset) in seen.items()
                if (record := block.record_at(offset)) and where.among([(offset, record)])
            ]
            cut: defaultdict[str | None, list[Record]] = defaultdict(list)
            for record in _cut_off(log, blocks, where):
                cut[record.tool].append(record)
        groups += [ErrorGroup(len(same), same[0].time, same[-1], likely_fix(same[-1])) for same in cut.values()]
        return sorted(groups, key=lambda group: group.latest.time, reverse=True)


def _lump_oldest(groups: _Groups) -> None:
    """A tool whose every message differs must not bury the others."""
    ways: Counter[int] = Counter()
    for key in reversed(list(groups)):
        ways[who := key[0]] += 1
        if ways[who] > MAX_WAYS and key[1] != MIXED:
            count, first, block, offset = groups.pop(key)
            more, since, block, offset = groups.get((who, MIXED), (0, first, block, offset))
            groups[who, MIXED] = count + more, min(first, since), block, offset


def _figures(tally: Tally) -> tuple[int, int, int, float | None, float | None, float | None, int | None]:
    p50, p95, p99 = map(tally.percentile, (50, 95, 99))
    return tally.calls, tally.failures, tally.denials, p50, p95, p99, tally.memory or None


def _unfinished(log: Snapshot, blocks: list[Block]) -> dict[int, list[tuple[int, Record]]]:
    """The starts that have no end, by the `id` of their block."""
    starts: dict[str, tuple[Block, int]] = {}
    for block in blocks:
        unpaired = block.unpaired()
        for call in unpaired.ends:
            starts.pop(call, None)
        starts.update((call, (block, offset)) for call, offset in unpaired.starts.items())
    found = defaultdict(list)
    for block, offset in starts.values():
        if record := block.record_at(offset):
            record.outcome, record.message = RUNNING, None
            if record.host not in log.living:
                record.outcome, record.message = CUT_OFF, "it started, and its host ended before the call did"
            found[id(block)].append((offset, record))
    return found


def _cut_off(log: Snapshot, blocks: list[Block], where: Filter) -> list[Record]:
    """As the records that those calls never got."""
    starts = (pair for pairs in _unfinished(log, blocks).values() for pair in pairs if pair[1].outcome == CUT_OFF)
    return [r for _, r in where.among([(at, msgspec.structs.replace(start, event="call")) for at, start in starts])]
