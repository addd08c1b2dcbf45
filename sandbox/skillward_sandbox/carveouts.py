"""Finding the paths inside a grant that it must not reach, and noticing when another appears."""

import errno
import os
import select
import struct
import threading
from contextlib import suppress

from skillward_policies.grant import Grant
from skillward_policies.paths import within_any
from skillward_sandbox.handles import Unavailable
from skillward_sandbox.kernel import checked, libc
from skillward_sandbox.plan import Access

_MOVED_TO, _CREATED, _OVERFLOW, _IGNORED = 0x80, 0x100, 0x4000, 0x8000
_ONLY_FOLDERS, _NO_FOLLOW = 0x1000000, 0x2000000
_EVENT = struct.Struct("=iIII")


class CarveOuts:
    """Matches of `paths.deny`, and `.git` where the grant could write it.

    This uses inotify directly, and not a watcher thread, so that `stale` is exact: a match that
    appeared before a call began is always known to that call.
    """

    def __init__(self, grant: Grant, *, watch: bool) -> None:
        self._grant = grant
        self._guards_git = bool(grant.write) and not grant.git_writable
        self._folders: dict[int, str] = {}
        self._lock = threading.Lock()
        self._ready = select.poll()
        self._stale = False
        self._fd: int | None = None
        self.found: dict[str, Access] = {}
        roots = grant.read + grant.write if grant.deny else grant.write if self._guards_git else ()
        try:
            if watch and roots:
                self._fd = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "watch for carve-outs")
                self._ready.register(self._fd, select.POLLIN)
            for root in roots:
                self.found |= self._search(root)
        except OSError as error:
            self.close()
            raise Unavailable(
                f"cannot watch the granted folders for carve-outs ({error}): raise the sysctls "
                "fs.inotify.max_user_watches and fs.inotify.max_user_instances, or grant smaller folders"
            ) from None

    def stale(self) -> bool:
        """Whether a carve-out has appeared, or been replaced, since the search."""
        if self._fd is None:
            return self._stale
        with self._lock:
            try:
                while self._fd is not None and not self._stale and self._ready.poll(0):
                    self._stale = self._any_found(os.read(self._fd, 1 << 16))
            except OSError:
                self._stale = True
            return self._stale

    def close(self) -> None:
        with self._lock:
            if self._fd is not None:
                os.close(self._fd)
                self._fd = None

    def _any_found(self, events: bytes) -> bool:
        offset = 0
        while offset < len(events):
            watch, mask, _, size = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + size
            name = os.fsdecode(events[offset - size : offset].rstrip(b"\0"))
            if mask & _IGNORED:
                self._folders.pop(watch, None)
            elif mask & _OVERFLOW:
                return True
            elif watch in self._folders:
                path = os.path.join(self._folders[watch], name)
                if path in self.found or self._search(path):
                    return True
        return False

    def _search(self, top: str) -> dict[str, Access]:
        grant, found, waiting = self._grant, dict[str, Access](), [(top, os.path.isdir(top))]
        while waiting:
            path, is_folder = waiting.pop()
            if grant.denied.match(path):
                found |= dict.fromkeys(self._with_target(path), "hidden")
                continue
            if self._guards_git and path.endswith("/.git") and within_any(path, grant.write):
                found |= {guarded: "read" for guarded in self._with_target(path) if guarded not in found}
            if is_folder and not os.path.islink(path) and not within_any(path, grant.hidden):
                try:
                    waiting += self._enter(path)
                except (FileNotFoundError, NotADirectoryError):
                    pass
                except PermissionError:  # what cannot be searched is hidden, if a skill could get in at all
                    if os.access(path, os.X_OK) or os.lstat(path).st_uid == os.geteuid():
                        found[path] = "hidden"
                except OSError as error:
                    if error.errno != errno.ENAMETOOLONG:
                        raise
                    found[os.path.dirname(path)] = "hidden"
        return found

    def _enter(self, folder: str) -> list[tuple[str, bool]]:
        """The watch comes first, so that nothing can arrive unseen between the two."""
        if self._fd is not None:
            mask = _CREATED | _MOVED_TO | _ONLY_FOLDERS | _NO_FOLLOW
            self._folders[checked(libc.inotify_add_watch(self._fd, os.fsencode(folder), mask), folder)] = (
                folder
            )
        with os.scandir(folder) as entries:
            return [(entry.path, entry.is_dir(follow_symlinks=False)) for entry in entries]

    def _with_target(self, path: str) -> list[str]:
        """A link, or a `.git` file, is worth guarding only together with what it leads to."""
        target = path
        if path.endswith("/.git") and os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as file:
                pointer = os.fsdecode(file.read(4096)).removeprefix("gitdir:").replace("\0", "").strip()
                target = os.path.join(os.path.dirname(path), pointer).partition("/worktrees/")[0]
        target = os.path.realpath(target)
        granted = os.path.exists(target) and within_any(target, self._grant.read + self._grant.write)
        return [path] * os.path.lexists(path) + [target] * granted
