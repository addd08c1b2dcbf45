"""The index: for each block of the log, what was counted there, and where each skill, tool, user and outcome is.

It is derived. A block's entry is made once and never changed, and whatever the index lacks is read from the log,
so a missing, damaged or unwritable index costs only time. The last, unfinished block is never stored.
"""

import os
import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from math import inf
from typing import TypeVar

import msgspec

from skillward.audit import summaries
from skillward.audit.files import Segment, Snapshot, snapshot
from skillward.audit.records import Record, parse, parse_all
from skillward.audit.summaries import Failures, Tally, ToolKey, Unpaired, fingerprint
from skillward.home import Home

T = TypeVar("T")

BLOCK = 2 << 20
FIELDS = ("event", "skill", "tool", "user", "outcome")
_NAME = "audit-index-2.sqlite"  # another layout, or way to count, takes another name
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS blocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, file, start, end, mark, earliest, latest, last_seq, grain,
    unpaired, tools, failures, times, UNIQUE (file, start));
CREATE TABLE IF NOT EXISTS places (block INTEGER, term INTEGER, offsets, PRIMARY KEY (block, term)) WITHOUT ROWID;
"""


@dataclass
class Block:
    """A run of whole lines. The defaults are those of one that is not in the index."""

    segment: Segment
    start: int
    end: int
    earliest: float = -inf
    latest: float = inf
    last_seq: float = inf
    grain: int = 0  # seconds in each of its tallies by time
    stored: "tuple[Index, int] | None" = None
    _read: list[tuple[int, Record]] | None = None

    def records(self) -> list[tuple[int, Record]]:
        return self._read or list(parse_all(self.start, self.segment.read(self.start, self.end)))

    def record_at(self, offset: int) -> Record | None:
        return parse(self.segment.line_at(offset))

    def having(self, terms: Mapping[str, str]) -> list[tuple[int, Record]]:
        """At least the records whose fields have these values."""
        offsets = self.stored[0].places(self.stored[1], terms) if terms and self.stored else None
        if offsets is not None and len(offsets) < 1000:  # past that, one read of the whole block is quicker
            return [(self.start + at, record) for at in offsets if (record := self.record_at(self.start + at))]
        return self.records()

    def tools(self) -> dict[ToolKey, Tally]:
        return self._summary("tools", dict[ToolKey, Tally], lambda: summaries.by_tool(r for _, r in self.records()))

    def times(self) -> dict[int, Tally]:
        return self._summary(
            "times", dict[int, Tally], lambda: summaries.by_time((r for _, r in self.records()), self.grain)
        )

    def failures(self) -> dict[tuple[int, int], Failures]:
        return self._summary("failures", dict[tuple[int, int], Failures], lambda: summaries.by_likeness(self.records()))

    def unpaired(self) -> Unpaired:
        return self._summary("unpaired", Unpaired, lambda: summaries.unpaired(self.records()))

    def _summary(self, column: str, kind: type[T], count: Callable[[], T]) -> T:
        if self.stored:
            with self.stored[0].dropped_if_damaged():
                for (data,) in self.stored[0].rows(f"SELECT {column} FROM blocks WHERE id = ?", self.stored[1]):
                    return msgspec.msgpack.decode(data, type=kind)
        return count()


class Index:
    def __init__(self, home: Home, stack: ExitStack) -> None:
        self._path, self._db = home.root / "cache" / _NAME, None
        if home.root.exists():
            with self.dropped_if_damaged():
                home.folder("cache")
                if not self._path.exists():  # closing it again would drop the locks of this process's connections
                    self._path.touch(0o600)
                self._db = stack.enter_context(closing(sqlite3.connect(self._path, 10, check_same_thread=False)))
                self._db.executescript(_SCHEMA)

    @contextmanager
    def dropped_if_damaged(self) -> Iterator[None]:
        """After any trouble, this query goes on without it."""
        try:
            yield
        except (sqlite3.OperationalError, OSError):  # full, locked or read-only
            self._db = None
        except (sqlite3.DatabaseError, msgspec.DecodeError):
            self._db = None
            with suppress(OSError):
                self._path.unlink()

    def rows(self, query: str, *values: object) -> list[tuple]:  # type: ignore[type-arg]
        return self._db.execute(query, values).fetchall() if self._db else []

    def places(self, block: int, terms: Mapping[str, str]) -> list[int] | None:
        """Counted from the block's start."""
        query = "SELECT offsets FROM blocks LEFT JOIN places ON block = id AND term = ? WHERE id = ?"
        with self.dropped_if_damaged():
            found = [self.rows(query, fingerprint(*term), block) for term in terms.items()]
            if all(found):
                return sorted(set.intersection(*(set(array("I", rows[0][0] or b"")) for rows in found)))
        return None

    def blocks(self, log: Snapshot) -> list[Block]:
        """All of the log, in order. What can be added to the index is added now."""
        names = [fingerprint(segment.line_at(0)) for segment in log.segments]  # a file keeps this when it is moved
        with self.dropped_if_damaged():
            for (name,) in self.rows("SELECT DISTINCT file FROM blocks"):
                if name not in names:
                    self._forget(name)
        return [block for pair in zip(names, log.segments, strict=True) for block in self._blocks_of(*pair)]

    def _blocks_of(self, name: int, segment: Segment) -> list[Block]:
        blocks: list[Block] = []
        query = (
            "SELECT id, mark, start, end, earliest, latest, last_seq, grain FROM blocks WHERE file = ? AND start = ?"
        )
        while (start := blocks[-1].end if blocks else 0) < segment.size:
            block = None
            with self.dropped_if_damaged():
                for number, mark, *facts in self.rows(query, name, start):
                    if mark != _mark(segment, facts[1]):
                        self._forget(name)  # the file was edited or replaced
                        return self._blocks_of(name, segment)
                    if facts[1] <= segment.size:  # or else it was made from a later snapshot than ours
                        block = Block(segment, *facts, stored=(self, number))  # type: ignore[misc]
            if not block:
                if not (data := next(segment.chunks(start, BLOCK), (0, b""))[1]):
                    break
                block = Block(segment, start, start + len(data))
                finished = not segment.is_live or start + BLOCK < segment.size
                if self._db or not finished:
                    block._read = list(parse_all(start, data))
                if self._db and finished:
                    with self.dropped_if_damaged():
                        self._store(name, block, self._db)
                    block._read = None
            blocks.append(block)
        return blocks

    def _store(self, name: int, block: Block, db: sqlite3.Connection) -> None:
        records = block.records()
        kinds: defaultdict[tuple[str | None, ...], list[int]] = defaultdict(list)
        for offset, r in records:
            kinds[r.event, r.skill, r.tool, r.user, r.outcome].append(offset - block.start)
        places: defaultdict[tuple[str, str | None], array[int]] = defaultdict(lambda: array("I"))
        for kind, offsets in kinds.items():
            for term in zip(FIELDS, kind, strict=True):
                places[term].extend(offsets)
        if times := [record.time for _, record in records]:
            block.earliest, block.latest = min(times).timestamp(), max(times).timestamp()
        block.last_seq = max((record.seq for _, record in records), default=0)
        block.grain = next((grain for grain in (1, 60) if block.latest - block.earliest <= grain * 300), 3600)
        facts = block.start, block.end, _mark(block.segment, block.end), block.earliest, block.latest, block.last_seq
        counted = map(msgspec.msgpack.encode, (block.unpaired(), block.tools(), block.failures(), block.times()))
        row = (name, *facts, block.grain, *counted)
        terms = [(fingerprint(*term), offsets.tobytes()) for term, offsets in places.items() if term[1] is not None]
        with db:
            added = db.execute(f"INSERT OR IGNORE INTO blocks VALUES (NULL{', ?' * len(row)})", row)
            if added.rowcount and (number := added.lastrowid):  # or else another process was quicker
                db.executemany(f"INSERT OR REPLACE INTO places VALUES ({number}, ?, ?)", sorted(terms))
                block.stored = self, number

    def _forget(self, name: int) -> None:
        if self._db:
            with self._db:
                self.rows("DELETE FROM places WHERE block IN (SELECT id FROM blocks WHERE file = ?)", name)
                self.rows("DELETE FROM blocks WHERE file = ?", name)


def _mark(segment: Segment, end: int) -> int:
    """A block ends in its last record's hash, which stands for all before it."""
    return fingerprint(segment.read(max(0, end - 512), end))


@contextmanager
def indexed(home: Home) -> Iterator[tuple[Snapshot, list[Block]]]:
    with ExitStack() as stack:
        log = stack.enter_context(snapshot(home))
        yield log, Index(home, stack).blocks(log)


def update(home: str | os.PathLike[str]) -> None:
    with indexed(Home(home)):
        pass
