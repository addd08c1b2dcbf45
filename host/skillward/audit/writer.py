"""Appending to the chain from many threads and processes, and keeping the log within its bounds.

Every change is made under a flock on the state folder, which the kernel lets go of when its holder dies. A writer
remembers how long it left the live file. If the file is still that long, nobody else has written, and its own last
hash is the head. Otherwise it catches up from the disk. So that this notices a rotation too, a file gets one last
record before it is moved. A kill between any two steps leaves a state that `_catch_up` can go on from.
"""

import errno
import os
import secrets
import stat
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from math import inf
from pathlib import Path
from time import monotonic

from skillward.audit import files
from skillward.audit.background import Indexer
from skillward.audit.chain import ORIGIN, VERSION, Link, chained
from skillward.audit.files import Segment, older_path, older_paths, opened
from skillward.audit.records import Record, encode, parse
from skillward.audit.syscalls import LOCK, UNLOCK, flock, size_of, write
from skillward.home import Home

PARTS = 16  # the log is kept in about this many files, and the oldest goes whole
INDEX_EVERY = 25_000
_SMALLEST_PART = 4096
_LOOK_EVERY = 0.02  # seconds for which we trust that nobody has moved the file or filled the disk

Chore = Callable[[Callable[[bytes], None]], None]  # runs under the lock, and is given a way to add records

_writers: "weakref.WeakSet[Writer]" = weakref.WeakSet()


class Writer:
    """Its methods raise OSError unless the whole record was written. With no bounds, it deletes nothing."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._lock = threading.RLock()
        self._indexer = Indexer(home)
        self._folder = self._fd = self._size = -1
        self._presence: tuple[Path, int] | None = None
        self._seq, self._hash = ORIGIN
        self._busy = self._closed = False
        self._part = inf
        self._failure: str | None = None
        self._chores: deque[Chore] = deque()
        self.bound(inf, None)
        _writers.add(self)

    def bound(self, max_size: float, retention: float | None, chosen: Callable[[], float] = int) -> None:
        """`chosen` is asked before anything is deleted, and its answer holds if it is larger than `max_size`."""
        self._max_size, self._retention, self._chosen = max_size, retention or inf, chosen
        self._next_look = self._next_tidy = 0.0

    def ready(self) -> None:
        if monotonic() > self._next_look:
            self.append(None)

    def before_all_else(self, chore: Chore) -> None:
        """If it fails now, it is tried again before each later record, and before the log says that it is ready."""
        with self._lock:
            self._chores.append(chore)
            self._next_look = 0.0
            self.append(None)

    def append(self, record: bytes | None) -> None:
        """Add a record's JSON to the chain. With None, only make sure that one could be added."""
        with self._lock:
            if self._busy:  # a signal handler or a finalizer, which would fork the chain
                raise OSError(errno.EDEADLK, "this thread is in the middle of another record")
            try:
                self._busy = True
                if self._folder < 0:
                    self._folder = os.open(self._home.folder(), os.O_RDONLY)
                if flock(self._folder, LOCK):
                    files.lock(self._folder)
                as_left = 0 <= self._size == size_of(self._fd, 0, os.SEEK_END) < self._part
                if not as_left or monotonic() > self._next_look:
                    self._look()
                if record:
                    self._write(record)
            except OSError as error:
                self._failure, self._size, self._next_look = str(error), -1, 0.0
                raise
            finally:
                self._busy = False
                flock(self._folder, UNLOCK)
                if self._closed:  # this was a call that the closing host cut off
                    self._release()

    def name(self) -> str:
        """What readers can ask `living_hosts` about, to tell a call that still runs from one that was cut off."""
        if not self._presence:
            self.ready()  # so that chores do not pile up while the log is out of order
            self.before_all_else(self._announce)
        return self._name

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._presence:
                with suppress(OSError):
                    self._presence[0].unlink()
            if not self._busy:
                self._release()
        self._indexer.stop()

    def _announce(self, _: object) -> None:
        if not self._presence:
            files.living_hosts(self._home, sweep=True)
            self._name = secrets.token_hex(6)
            path = self._home.folder(self._home.audit_folder.name, "hosts") / self._name
            files.lock(fd := os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            self._presence = path, fd

    def _release(self) -> None:
        held = self._folder, self._fd, self._presence[1] if self._presence else -1
        self._folder = self._fd = self._size = -1
        self._presence = None
        for fd in held:
            if fd >= 0:
                os.close(fd)

    def _after_fork(self) -> None:
        """A flock belongs to the open file. Through its parent's, a child would exclude nobody, or outlive a kill."""
        self._lock, self._indexer, self._busy = threading.RLock(), Indexer(self._home), False
        self._release()

    def _write(self, record: bytes) -> None:
        seq, size = self._seq + 1, self._size
        line, digest = chained(record, seq, self._hash)
        if write(self._fd, line, len(line)) != len(line):
            self._write_again(line, size)
        self._seq, self._hash, self._size = seq, digest, size + len(line)
        if not seq % INDEX_EVERY and not self._closed:
            self._indexer.start()

    def _write_again(self, line: bytes, size: int) -> None:
        """The slow way, which says why it fails, and leaves no part of the line behind."""
        try:
            os.ftruncate(self._fd, size)
            while line:
                line = line[os.write(self._fd, line) :]
        except OSError:
            os.ftruncate(self._fd, size)
            raise

    def _note(self, message: str, **detail: object) -> None:
        self._write(encode(Record(VERSION, datetime.now(UTC), "log", None, "ok", message, detail=detail or None)))

    def _live(self) -> Segment:
        return Segment(self._home.audit, self._fd, self._size)

    def _look(self) -> None:
        self._catch_up()
        if (now := monotonic()) > self._next_look:
            disk = os.fstatvfs(self._fd)
            if disk.f_blocks and not (disk.f_bavail if os.geteuid() else disk.f_bfree):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._home.audit))
            self._next_look = now + _LOOK_EVERY
        if self._failure:
            self._note(f"a record may be missing here, since the log could not be written: {self._failure}")
            self._failure = None
        while self._chores:
            self._chores[0](self._write)
            self._chores.popleft()
        if self._size >= self._part or now > self._next_tidy:
            self._tidy()
            self._next_tidy = now + min(60, self._retention / PARTS)

    def _catch_up(self) -> None:
        try:
            status = os.stat(self._home.audit)
            moved = self._size < 0 or not os.path.samestat(status, self._status)
        except FileNotFoundError:
            moved = True
        if moved:
            status = self._reopen()
        elif status.st_size == self._size:
            return
        self._size = status.st_size
        live = self._live()
        if not self._seq and live.is_version_1() and not older_paths(self._home):
            self._move_aside(0)
            return
        torn, head = live.torn(), live.head() or self._older_head()
        # A log that ends before our own last record has lost some. Going on from ours lets `verify` say so.
        if head.seq >= self._seq:
            self._seq, self._hash = head
        if torn:
            os.ftruncate(self._fd, size := self._size - len(torn))
            self._size = size
        elif next(live.backwards()):  # a whole record, but for its newline
            self._size += os.write(self._fd, b"\n")
        if not self._seq and (path := older_path(self._home, 0)).exists():
            with opened(path) as old:
                self._note(f"the log of version 1 is kept as {path.name}", version_1=old.digest())
            if old.size > 10**7:
                self._indexer.start()
        if torn:
            self._note("a record was cut short, and is kept here", torn=torn.decode(errors="replace"))

    def _reopen(self) -> os.stat_result:
        if not os.path.samestat(os.fstat(self._folder), os.stat(self._home.folder())):  # deleted, and made again
            stale, self._folder = self._folder, os.open(self._home.root, os.O_RDONLY)
            os.close(stale)
            files.lock(self._folder)
        stale, self._fd = self._fd, os.open(self._home.audit, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        if stale >= 0:
            os.close(stale)
        self._status = os.fstat(self._fd)
        if not stat.S_ISREG(self._status.st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file", str(self._home.audit))
        return self._status

    def _older_head(self) -> Link:
        for path in reversed(older_paths(self._home)):
            with opened(path) as segment:
                if int(path.stem) and (head := segment.head()):
                    return head
        return ORIGIN

    def _move_aside(self, last: int) -> None:
        self._home.folder(self._home.audit_folder.name)
        os.rename(self._home.audit, older_path(self._home, last))
        self._catch_up()

    def _tidy(self) -> None:
        max_size = max(self._max_size, self._chosen())
        self._part = max(max_size / PARTS, _SMALLEST_PART)
        first = parse(self._live().line_at(0))
        if self._size >= self._part or (first and _age(first) > self._retention / PARTS):
            while older_path(self._home, self._seq + 1).exists():  # only after damage, and never to be overwritten
                self._note("the name for this file is taken")
            self._note("the log goes on in a new file")
            self._move_aside(self._seq)
        # The log of version 1 was written when nothing was ever deleted, so a size that nobody chose spares it.
        sizes = {path: path.stat().st_size if int(path.stem) else 0 for path in older_paths(self._home)}
        excess = sum(sizes.values()) + self._part - max_size if max_size < inf else 0
        for path, size in sizes.items():
            with opened(path) as segment:
                too_large = bool(size) and excess > 0
                if too_large or (self._retention < inf and _newest_age(segment) > self._retention):
                    key, head = "max_size" if too_large else "retention", (size and segment.head()) or ORIGIN
                    self._note(f"{path.name} is deleted, as audit.{key} asks", deleted=str(head))
                    path.unlink()
                    excess -= size
                elif size:
                    break


def _age(record: Record) -> float:
    return (datetime.now(UTC) - record.time).total_seconds()


def _newest_age(segment: Segment) -> float:
    """The note that closes a file can be much younger than all that the file is kept for."""
    records = filter(None, map(parse, islice(segment.backwards(), 1000)))
    return next((_age(record) for record in records if record.event != "log"), inf)


def _after_fork() -> None:
    for writer in list(_writers):
        writer._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
