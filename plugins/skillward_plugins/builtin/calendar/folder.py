"""Events in a folder of .ics files."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

from skillward_plugins import Context, SkillError
from skillward_plugins.builtin.calendar.components import MAX_SIZE


class Folder:
    def __init__(self, ctx: Context, folder: str | None) -> None:
        self._ctx, self._granted = ctx, folder is not None
        self._path = ctx.state_dir if folder is None else ctx.path(folder)
        if not self._path.is_dir():
            raise SkillError(f"{self._path} is not a folder; the operator must correct config.folder", "unavailable")

    def describe(self) -> str:
        return f"{len(self._names())} calendar files in {self._path}"

    def files(self, low: datetime, high: datetime) -> Iterator[tuple[str, bytes | Exception]]:
        for name in self._names():
            try:
                yield name, self.get(name)
            except (OSError, SkillError) as error:
                yield name, error

    def get(self, name: str) -> bytes:
        if not _is_calendar(name) or not (path := self._place(name, write=False)).is_file():
            raise FileNotFoundError("it is not a file")
        with path.open("rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_SIZE) + 1)

    def add(self, name: str, data: bytes) -> None:
        _save(self._place(name, write=True), data, None)

    def edit(self, name: str, change: Callable[[bytes], bytes | None]) -> None:
        """Replace a file with what `change` makes of it, or delete it for None."""
        path, lock = self._place(name, write=True), os.open(self._path, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # against other conversations' workers
            new = change(old := self.get(name))
            if not path.stat().st_mode & 0o200:
                raise SkillError(f"{name} is marked read-only", "denied")
            if new is not None:
                _save(path, new, old)
            else:
                _require_unchanged(path, old)
                (self._path / name).unlink()
        finally:
            os.close(lock)

    def _names(self) -> list[str]:
        return sorted(filter(_is_calendar, os.listdir(self._path)))

    def _place(self, name: str, *, write: bool) -> Path:
        return self._ctx.path(self._path / name, write=write) if self._granted else self._path / name


def _is_calendar(name: str) -> bool:
    return name.lower().endswith((".ics", ".ical")) and not name.startswith(".")


def _save(path: Path, data: bytes, old: bytes | None) -> None:
    """The file is always either the old one or the new."""
    fd, draft = tempfile.mkstemp(prefix=".skillward-", dir=path.parent)
    try:
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(fd)
            if old is not None:
                os.fchmod(fd, path.stat().st_mode & 0o777)
                _require_unchanged(path, old)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _require_unchanged(path: Path, old: bytes) -> None:
    if path.read_bytes() != old:
        raise SkillError("another program has just changed this event; read it again, then retry", "conflict")
