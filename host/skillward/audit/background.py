"""Keeping the index nearly up to date from a process of its own, so that neither calls nor queries pay for it."""

import os
import subprocess
import sys
import threading
from contextlib import suppress

from skillward.home import Home

_PROGRAM = "import sys; from skillward.audit.index import update; update(sys.argv[1])"
_NICER = 5  # much more, and on a busy machine it would never catch up


class Indexer:
    """Nothing depends on it: a query indexes whatever is left."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._process: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None
        self._stopped = False

    def start(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._run, name="skillward-index", daemon=True)
            with suppress(RuntimeError):  # no more threads, or the interpreter is ending
                self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        if self._process:
            self._process.kill()
        if self._thread and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        command, nowhere = [sys.executable, "-P", "-c", _PROGRAM, str(self._home.root)], subprocess.DEVNULL
        with (
            suppress(OSError),
            subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, cwd="/") as self._process,
        ):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, os.getpriority(os.PRIO_PROCESS, 0) + _NICER)
            if self._stopped:
                self._process.kill()
