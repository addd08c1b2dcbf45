"""Learning what has appeared in a set of folders.

This is inotify itself, and not a watcher thread, so that `poll` is exact: whatever appeared before a
call began is known to that call. A user may have only a few instances, so a host's skills share one.
"""

import os
import select
import struct
import threading
from collections import deque

from skillward_sandbox.kernel import checked, libc

_MOVED_TO, _CREATED, _OVERFLOW, _IGNORED = 0x80, 0x100, 0x4000, 0x8000
_ONLY_FOLDERS, _NO_FOLLOW = 0x1000000, 0x2000000
_EVENT = struct.Struct("=iIII")

Inbox = deque[str | None]  # new paths; None where some were missed


class Watcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ready = select.poll()
        self._fd = -1  # until there is something to watch
        self._watches: dict[int, dict[int, tuple[str, Inbox]]] = {}  # by watch, then by the inbox's id

    def add(self, folder: str, inbox: Inbox) -> None:
        with self._lock:
            if self._fd < 0:
                self._fd = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "watch folders")
                self._ready.register(self._fd, select.POLLIN)
            mask = _CREATED | _MOVED_TO | _ONLY_FOLDERS | _NO_FOLLOW
            watch = checked(libc.inotify_add_watch(self._fd, os.fsencode(folder), mask), folder)
            self._watches.setdefault(watch, {})[id(inbox)] = folder, inbox

    def remove(self, inbox: Inbox) -> None:
        with self._lock:
            for watch, owners in list(self._watches.items()):
                if owners.pop(id(inbox), None) and not owners:
                    libc.inotify_rm_watch(self._fd, watch)
                    del self._watches[watch]
            if not self._watches and self._fd >= 0:
                self._ready.unregister(self._fd)
                os.close(self._fd)
                self._fd = -1

    def poll(self) -> None:
        """Bring every inbox up to date."""
        with self._lock:
            while self._ready.poll(0):
                self._deliver(os.read(self._fd, 1 << 16))

    def _deliver(self, events: bytes) -> None:
        offset = 0
        while offset < len(events):
            watch, mask, _, size = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + size
            if mask & _IGNORED:
                self._watches.pop(watch, None)
            elif mask & _OVERFLOW:
                for inbox in {
                    key: box for owners in self._watches.values() for key, (_, box) in owners.items()
                }.values():
                    inbox.append(None)
            else:
                name = os.fsdecode(events[offset - size : offset].rstrip(b"\0"))
                for folder, inbox in self._watches.get(watch, {}).values():
                    inbox.append(os.path.join(folder, name))
