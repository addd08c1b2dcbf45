"""A thread that calls back when source files or the policy change."""

import logging
import os
import threading
from collections.abc import Callable

from skillward.stamps import files_in, stamp

_log = logging.getLogger("skillward")
_QUIET = 60  # milliseconds with no further change, so that a file is not read in the middle of a save


class Watch:
    """`paths` gives those whose own entries matter, and those where all that lies beneath does.

    The parent of `settled` is not watched for its sake: that holds the audit log, and each call would wake us.
    """

    def __init__(
        self, paths: Callable[[], tuple[list[str], list[str]]], on_change: Callable[[], object], settled: str
    ) -> None:
        self._paths, self._on_change, self._settled = paths, on_change, settled
        self._stopped = threading.Event()
        self._seen = self._survey()
        self._thread = threading.Thread(target=self._run, name="skillward", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _survey(self) -> tuple[frozenset[str], str]:
        """The folders to watch, and a stamp of all that matters in them."""
        shallow, deep = self._paths()
        files = {*shallow, *(file for file in files_in(deep) if "/__pycache__/" not in file)}
        entries = {entry.path for folder in filter(os.path.isdir, shallow) for entry in list(os.scandir(folder))}
        # A new folder among the plugins may be about to get its SKILL.md or __init__.py.
        parents = map(os.path.dirname, map(os.path.realpath, files - {self._settled}))
        folders = {*parents, *shallow, *filter(_is_real_folder, entries)}
        marks = [f"{path}/{name}" for path in entries for name in ("__init__.py", "SKILL.md", "skill.md")]
        named = [path for path in entries if path.endswith(".py") or os.path.islink(path)]
        return frozenset(filter(os.path.isdir, folders)), stamp(
            sorted({*filter(os.path.isfile, files), *marks, *named})
        )

    def _run(self) -> None:
        import watchfiles

        while not self._stopped.is_set():
            try:
                folders = self._seen[0]
                changes = watchfiles.watch(
                    *folders,
                    watch_filter=None,
                    recursive=False,
                    stop_event=self._stopped,
                    step=_QUIET,
                    debounce=400,
                    rust_timeout=_QUIET,
                    yield_on_timeout=True,
                )
                for turn, changed in enumerate(changes):
                    # The first turn covers what changed before the watch stood.
                    if (changed or not turn) and (now := self._survey()) != self._seen:
                        stamp_changed, self._seen = now[1] != self._seen[1], now
                        if stamp_changed:
                            self._on_change()
                        self._seen = self._survey()[0], now[1]
                        break
            except FileNotFoundError:
                self._stopped.wait(_QUIET / 1000)
                self._seen = self._survey()[0], self._seen[1]
            except Exception:
                _log.exception("a change could not be taken up; trying again in a minute")
                self._stopped.wait(60)


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and not os.path.basename(path).startswith((".", "__"))
