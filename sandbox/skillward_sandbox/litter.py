"""What a skill leaves on disk outside its grant: a log of its output, and temp folders."""

import codecs
import os
import shutil
import threading
from contextlib import suppress

from skillward_policies.masking import Mask
from skillward_sandbox.text import as_text

LOG_SIZE = 1_000_000


class Log:
    """A skill's standard output and error. At `LOG_SIZE` the file replaces the one before it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self.mask = Mask()

    def write(self, data: bytes) -> None:
        self._held = self.mask.text(self._held + self._decoder.decode(data))
        self.flush(keep=self.mask.unfinished(self._held))

    def flush(self, keep: int = 0) -> None:
        text, self._held = self._held[: len(self._held) - keep], self._held[len(self._held) - keep :]
        with suppress(OSError), open(self._path, "a", encoding="utf-8") as file:  # a full disk fails no call
            file.write(as_text(text))
            if file.tell() >= LOG_SIZE:
                os.replace(self._path, f"{self._path}.1")


def discard(folder: str) -> None:
    """Remove what can be removed of one worker's folder, without making the warden wait."""
    try:
        os.rmdir(folder)
    except OSError:
        threading.Thread(target=_remove, args=[folder], daemon=True).start()


def remove_all(folder: str) -> None:
    """Remove a template's folder, locked parts too. Nothing may still run that could swap a link in."""
    with suppress(OSError, RecursionError):
        os.chmod(folder, 0o700)
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    with suppress(FileNotFoundError):
                        os.chmod(path, 0o700)
    _remove(folder)


def _remove(folder: str) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
