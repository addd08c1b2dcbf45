"""Walking the whole chain, to name the first record that is not as it was written. The index plays no part."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from skillward.audit.chain import ORIGIN, Link, hash_of, link_of, parse_link
from skillward.audit.files import Segment, snapshot
from skillward.audit.records import parse
from skillward.home import Home

Kind = Literal["changed", "removed", "reordered", "inserted", "rewritten"]
_Line = tuple[Segment, int, bytes]


@dataclass(frozen=True)
class Fault:
    """`seq` is the first record that is wrong, or 0 for the log of version 1. `line` is where it is, or should be."""

    kind: Kind
    seq: int
    message: str
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Verification:
    """`records` and `head` cover what is sound, up to the fault if there is one."""

    fault: Fault | None
    records: int
    head: str
    notes: list[str] = field(default_factory=list)


def verify(home: Home, head: str | None = None) -> Verification:
    """`head` is one that an earlier run gave, and that was kept elsewhere. Raises ValueError if it is malformed."""
    walk = _Walk(None if head is None else parse_link(head))
    with snapshot(home) as log:
        fault = walk.through(log.segments)
    return Verification(fault, walk.count, str(walk.head), walk.notes)


def _lines(segments: list[Segment]) -> Iterator[_Line]:
    for segment in segments:
        number = 0
        for _, data in segment.chunks():
            for line in data.split(b"\n")[:-1]:
                yield segment, (number := number + 1), line
        if not segment.is_live and (rest := segment.torn()):
            yield segment, number + 1, rest


class _Walk:
    def __init__(self, kept: Link | None) -> None:
        self.head, self.count, self.notes = ORIGIN, 0, list[str]()
        self._kept, self._met = kept, False
        self._deleted: dict[int, Link] = {}  # the last record of each file that the log's own bounds took
        self._version_1: str | None = None

    def through(self, segments: list[Segment]) -> Fault | None:
        old = next(filter(Segment.is_version_1, segments[:1]), None)
        segments = [segment for segment in segments if segment is not old]
        # Where the chain now starts is told by a later record, which the walk will then have to vouch for.
        first = next(_lines(segments), None)
        if first and (link := link_of(first[2])) and link.seq > 1:
            self._read_deletions(segments)
            before = [seq for seq in self._deleted if seq < link.seq]
            self.head = self._deleted[max(before)] if before else ORIGIN
        start = self.head
        if start.seq:
            self.notes.append(f"Records 1 to {start.seq} were deleted, as the policy's [audit] table asks.")
        if segments and segments[-1].torn():
            self.notes.append("The last write was cut short, which does no harm.")
        return self._chain(_lines(segments)) or self._check_old(old) or self._check_kept(start)

    def _read_deletions(self, segments: list[Segment]) -> None:
        for segment in segments:
            for _, data in segment.chunks():
                for line in data.split(b"\n") if b'"event":"log"' in data else ():
                    self._read_note(line)

    def _read_note(self, line: bytes) -> None:
        if b'"event":"log"' in line and (record := parse(line)) and record.event == "log" and record.detail:
            self._version_1 = record.detail.get("version_1", self._version_1)
            try:
                link = parse_link(str(record.detail.get("deleted")))
            except ValueError:
                return
            self._deleted[link.seq] = link

    def _chain(self, lines: Iterator[_Line]) -> Fault | None:
        for segment, number, line in lines:
            if fault := self._compare_kept():
                return fault
            link = link_of(line)
            if not (link and link.seq == self.head.seq + 1 and link.hash == hash_of(line, self.head.hash)):
                kind, what = self._diagnose(line, link, lines)
                message = f"{what}, at line {number} of {segment.path}"
                return Fault(kind, self.head.seq + 1, message, str(segment.path), number)
            self.head, self.count = link, self.count + 1
            self._read_note(line)
        return self._compare_kept()

    def _diagnose(self, line: bytes, link: Link | None, rest: Iterator[_Line]) -> tuple[Kind, str]:
        seq, follower = self.head.seq + 1, None
        for *_, later in rest:
            found = link_of(later)
            follower = follower or found
            if found and found.seq == seq and found.hash == hash_of(later, self.head.hash):
                if link and link.seq > seq:
                    return "reordered", f"record {seq} was reordered: record {link.seq} stands in its place"
                return "inserted", f"a line was inserted before record {seq}"
        if link and link.seq > seq and not (follower and follower.seq == seq + 1):
            which = f"record {seq} was" if link.seq == seq + 1 else f"records {seq} to {link.seq - 1} were"
            return "removed", f"{which} removed"
        if not link and line.startswith(b'{"version":1,'):
            return "inserted", f"a record of version 1, as an older host writes, follows record {seq - 1}"
        return "changed", f"record {seq} was changed"

    def _compare_kept(self) -> Fault | None:
        if self._kept:
            if self._kept.hash == self.head.hash and self._kept.seq in (-1, self.head.seq):
                self._met = True
            elif self._kept.seq == self.head.seq:
                message = f"record {self.head.seq} has another hash than the kept one: the chain was written anew"
                return Fault("rewritten", self.head.seq, message)
        return None

    def _check_old(self, old: Segment | None) -> Fault | None:
        if old and not self._version_1:
            self.notes.append(f"{old.path} is of version 1, and no record in the chain vouches for it.")
        elif old and old.digest() != self._version_1:
            return Fault("changed", 0, f"the log of version 1, {old.path}, was changed", str(old.path))
        elif self._version_1 and not old and 0 not in self._deleted:
            return Fault("removed", 0, "the log of version 1 was removed")
        return None

    def _check_kept(self, start: Link) -> Fault | None:
        if not self._kept or self._met:
            return None
        if self._kept.seq > self.head.seq:
            message = f"the log ends at record {self.head.seq}, so those from there to {self._kept.seq} were removed"
            return Fault("removed", self.head.seq + 1, message)
        if self._kept.seq >= 0:
            message = f"the kept head is older than record {start.seq + 1}, the oldest left, so it proves nothing"
            return Fault("removed", self._kept.seq, message)
        return Fault("rewritten", self.head.seq + 1, "no record has the kept hash: it was removed, or written anew")
