"""Finding the paths inside a grant that it must not reach, and noticing when the wall no longer fits the disk."""

import errno
import glob
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from skillward_policies.grant import Grant
from skillward_policies.paths import within_any
from skillward_sandbox.handles import Unavailable
from skillward_sandbox.plan import Access
from skillward_sandbox.watcher import Inbox, Watcher


def merge(found: Iterable[tuple[str, Access]]) -> dict[str, Access]:
    """Hidden wins. A read-only mount at or beneath a hidden path would show it again."""
    pairs = list(found)
    hidden = frozenset(path for path, access in pairs if access == "hidden")
    return {path: access for path, access in pairs if access == "hidden" or not within_any(path, hidden)}


class CarveOuts:
    """`found` has the matches of `paths.deny`, each `.git` that the grant could write, and the `fixed` ones.

    With no `watcher`, no later match is noticed.
    """

    def __init__(self, grant: Grant, fixed: dict[str, Access], *, watcher: Watcher | None) -> None:
        self._grant, self._granted = grant, grant.read | grant.write
        self._guards_git = bool(grant.write) and not grant.git_writable
        self._roots = self._granted if grant.deny else grant.write if self._guards_git else ()
        self._watcher = watcher if self._roots else None
        self._inbox: Inbox = deque()
        self._lock = threading.Lock()
        self._stale = False
        # The kernel holds these by inode, so a new file of the same name is not what was granted or guarded.
        self._inodes = {path: _inode(path) for path in (*self._granted, *fixed)}
        try:
            self.found = merge([*self._search(self._roots), *fixed.items()])
        except OSError as error:
            self.close()
            raise Unavailable(
                f"cannot watch the granted folders for carve-outs ({error}): raise the sysctl "
                "fs.inotify.max_user_watches, or grant smaller folders"
            ) from None

    def widen(self, grant: Grant) -> Grant:
        """The grant, with what its links and `.git` files lead to. No pattern shows those, and `files` must know."""
        unseen = {
            path: access
            for path, access in self.found.items()
            if grant.judge_path(path, write=access == "read").allowed
        }
        deny = [glob.escape(path) for path, access in unseen.items() if access == "hidden"]
        protected = {path for path, access in unseen.items() if access == "read"}
        return replace(grant, deny=(*grant.deny, *deny), protected=grant.protected | protected) if unseen else grant

    def changed(self) -> bool:
        """Whether `stale` has anything to look into. This is quick, and that may not be."""
        if self._watcher:
            self._watcher.poll()
        for path, inode in self._inodes.items():
            if _inode(path) != inode:
                self._stale = True
        return bool(self._inbox) or self._lock.locked() or self._stale

    def stale(self) -> bool:
        """Whether a carve-out has appeared, or it or a granted path has been replaced."""
        self.changed()
        with self._lock:
            try:
                while self._inbox and not self._stale:
                    if (path := self._inbox.popleft()) is None:
                        self._stale = any(new not in self.found for new, _ in self._search(self._roots))
                    else:
                        self._stale = path in self.found or any(self._search([path]))
            except OSError:
                self._stale = True
            return self._stale

    def close(self) -> None:
        with self._lock:
            self._stale = True
            if self._watcher:
                self._watcher.remove(self._inbox)

    def _search(self, tops: Iterable[str]) -> Iterator[tuple[str, Access]]:
        grant, waiting = self._grant, [(top, os.path.isdir(top) and not os.path.islink(top)) for top in tops]
        while waiting:
            path, is_folder = waiting.pop()
            if grant.deny and grant.denied.match(path):
                yield from ((guarded, "hidden") for guarded in _with_target(path, self._granted))
                continue
            if self._guards_git and path.endswith("/.git") and within_any(path, grant.write):
                yield from ((guarded, "read") for guarded in _with_target(path, grant.write))
            if is_folder and not within_any(path, grant.hidden):
                try:
                    waiting += self._enter(path)
                except (FileNotFoundError, NotADirectoryError):
                    pass
                except PermissionError:  # what cannot be searched is hidden, if a skill could get in at all
                    if os.access(path, os.X_OK) or os.lstat(path).st_uid == os.geteuid():
                        yield path, "hidden"
                except OSError as error:
                    if error.errno != errno.ENAMETOOLONG:
                        raise
                    yield os.path.dirname(path), "hidden"

    def _enter(self, folder: str) -> list[tuple[str, bool]]:
        """The watch comes first, so that nothing can arrive unseen between the two."""
        if self._watcher:
            self._watcher.add(folder, self._inbox)
        with os.scandir(folder) as entries:
            return [(entry.path, entry.is_dir(follow_symlinks=False)) for entry in entries]


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _with_target(path: str, reachable: frozenset[str]) -> list[str]:
    """A link, or a `.git` file, is worth guarding only together with what it leads to."""
    target = path
    if path.endswith("/.git") and os.path.isfile(path):
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            pointer = os.fsdecode(file.read(4096) or b"").removeprefix("gitdir:").replace("\0", "").strip()
            target = os.path.join(os.path.dirname(path), pointer).partition("/worktrees/")[0]
    target = os.path.realpath(target)
    return [path] * os.path.lexists(path) + [target] * (os.path.exists(target) and within_any(target, reachable))
