"""The log's files, the lock that orders their writers, and reading them by lines.

audit.jsonl                  the live file
audit/000000052000.jsonl     an older one, named for its last record. It never changes
audit/000000000000.jsonl     a log of version 1, as it was found
audit/hosts/NAME             locked for as long as the host that uses this name lives
"""

import errno
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path

from skillward.audit.chain import ORIGIN, Link, link_of
from skillward.audit.records import parse
from skillward.audit.syscalls import UNLOCK, flock
from skillward.home import Home

PATIENCE = 10.0
_CHUNK = 1 << 20


def lock(fd: int, *, shared: bool = False) -> None:
    """The kernel has no timed flock, and a host that was suspended in mid-append must not hang the others for good."""
    deadline, pause = time.monotonic() + PATIENCE, 0.00001
    while not _try_lock(fd, shared):
        if time.monotonic() > deadline:
            raise OSError(errno.EBUSY, f"another process has held the state folder's lock for {PATIENCE:g}s")
        time.sleep(pause := min(pause * 2, 0.005))


def _try_lock(fd: int, shared: bool) -> bool:
    try:
        import fcntl
    except ImportError:
        raise OSError("this system cannot lock a folder; on Windows, use WSL 2") from None
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(fd: int) -> None:
    """Closing is not enough: a fork may hold the same open file."""
    flock(fd, UNLOCK)


def older_path(home: Home, last: int) -> Path:
    return home.audit_folder / f"{last:012}.jsonl"


def older_paths(home: Home) -> list[Path]:
    found = (path for path in home.audit_folder.glob("*.jsonl") if re.fullmatch("[0-9]{12,18}", path.stem))
    return sorted(found, key=lambda path: int(path.stem))


def living_hosts(home: Home, *, sweep: bool = False) -> set[str]:
    """A process id would not do: hosts in several containers can share a state folder."""
    living = set()
    for path in home.audit_folder.glob("hosts/*"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            if not _try_lock(file.fileno(), shared=True):
                living.add(path.name)
            elif sweep:
                path.unlink()
    return living


@dataclass(frozen=True)
class Segment:
    """One open file of the log, up to the size that it had then."""

    path: Path
    fd: int
    size: int

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self.fd, end - start, start)

    def line_at(self, start: int) -> bytes:
        """Empty if there is no whole line."""
        return next(self.chunks(start, size=1024), (0, b""))[1].partition(b"\n")[0]

    def chunks(self, start: int = 0, size: int = _CHUNK) -> Iterator[tuple[int, bytes]]:
        """Runs of whole lines, each with its offset. A torn last line is left out."""
        wanted = size
        while data := self.read(start, min(start + wanted, max(start, self.size))):
            if end := data.rfind(b"\n") + 1:
                yield start, data[:end]
                start, wanted = start + end, size
            elif len(data) < wanted:
                if parse(data):  # it lacks only its newline
                    yield start, data + b"\n"
                return
            else:
                wanted *= 4

    def backwards(self) -> Iterator[bytes]:
        """First whatever follows the last newline, which is nothing unless a write was cut short; then each line."""
        end, rest, step = self.size, b"", 1024
        while end:
            start = max(0, end - step)
            rest, *lines = (self.read(start, end) + rest).split(b"\n")
            yield from reversed(lines)
            end, step = start, max(min(step * 4, _CHUNK), len(rest))
        yield rest

    def torn(self) -> bytes:
        """What a write that was cut short has left at the end."""
        return b"" if parse(rest := next(self.backwards())) else rest

    def head(self) -> Link | None:
        lines = islice(self.backwards(), bool(self.torn()), None)  # arguments can look like a line's end
        return next(filter(None, map(link_of, lines)), None)

    @property
    def is_live(self) -> bool:
        return not self.path.stem.isdigit()

    def is_version_1(self) -> bool:
        if not self.is_live:
            return not int(self.path.stem)
        return b'{"version":1,' in self.line_at(0) and not any(map(link_of, islice(self.backwards(), 1, 100)))

    def digest(self) -> str:
        digest = sha256()
        for start in range(0, self.size, _CHUNK):
            digest.update(self.read(start, min(start + _CHUNK, self.size)))
        return digest.hexdigest()


@contextmanager
def opened(path: Path) -> Iterator[Segment]:
    with path.open("rb", buffering=0) as file:
        yield Segment(path, file.fileno(), os.fstat(file.fileno()).st_size)


@dataclass(frozen=True)
class Snapshot:
    """The log at one moment, oldest file first. Later writes and rotations do not change it."""

    segments: list[Segment]
    living: set[str]

    def head(self) -> Link:
        chained = (segment for segment in reversed(self.segments) if not segment.is_version_1())
        return next(filter(None, map(Segment.head, chained)), ORIGIN)


@contextmanager
def snapshot(home: Home) -> Iterator[Snapshot]:
    with ExitStack() as files:
        segments, living = [], set()
        if home.root.exists():
            with ExitStack() as locked:
                locked.callback(os.close, fd := os.open(home.root, os.O_RDONLY))
                lock(fd, shared=True)
                locked.callback(unlock, fd)
                paths = [*older_paths(home), *[home.audit] * home.audit.exists()]
                segments, living = [files.enter_context(opened(path)) for path in paths], living_hosts(home)
        yield Snapshot(segments, living)
