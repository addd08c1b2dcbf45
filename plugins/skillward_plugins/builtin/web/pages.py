"""Long text, a part at a time. It is kept on disk, so that later parts are of the same text in any worker."""

import hashlib
import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from skillward_plugins import SkillError

_FOLDER = "pages-1"  # the number is the format's version
_KEPT_SECONDS, _KEPT_BYTES, _KEPT_FILES = 24 * 3600, 100_000_000, 200
_CURSOR = re.compile(r"([0-9a-f]{12})-([0-9]{1,12})")


class Part(BaseModel):
    content: str
    next_cursor: str | None = None
    remaining_bytes: int = 0

    def with_cursor(self) -> str:
        if not self.next_cursor:
            return self.content
        more = (
            f'{self.remaining_bytes:,} more bytes. For the next part, pass the same url and cursor="{self.next_cursor}"'
        )
        return f"{self.content}\n\n[{more}]"


class Shelf:
    def __init__(self, state: Path, size: int) -> None:
        self._folder, self._size = state / _FOLDER, size

    def first_part(self, url: str, text: str) -> Part:
        if len(data := text.encode()) <= self._size:
            return Part(content=text)
        self._folder.mkdir(exist_ok=True)
        self._make_room()
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as draft:
            draft.write(data)
        os.replace(draft.name, self._file(url, version := _digest(data)))
        return self.part(url, f"{version}-0")

    def part(self, url: str, cursor: str) -> Part:
        match = _CURSOR.fullmatch(cursor)
        with suppress(FileNotFoundError):
            if match and (start := int(match[2])) < (total := (path := self._file(url, match[1])).stat().st_size):
                with path.open("rb") as file:
                    file.seek(start)
                    data = file.read(self._size)
                if start + len(data) == total:
                    return Part(content=data.decode(errors="ignore"))
                # At the end of a line if one is near, and never inside a character.
                content = data[: data.rfind(b"\n", self._size // 2) + 1 or None].decode(errors="ignore")
                end = start + len(content.encode())
                return Part(content=content, next_cursor=f"{match[1]}-{end}", remaining_bytes=total - end)
        raise SkillError("cursor: it has expired, or is not for this url; fetch again without one", "invalid_arguments")

    def _file(self, url: str, version: str) -> Path:
        return self._folder / f"{_digest(url.encode())}-{version}"

    def _make_room(self) -> None:
        used, oldest = 0, time.time() - _KEPT_SECONDS
        with suppress(FileNotFoundError):  # another worker is at it too
            files = sorted(((path.stat(), path) for path in self._folder.iterdir()), key=lambda f: -f[0].st_mtime)
            for count, (status, path) in enumerate(files, 1):
                used += status.st_size
                if used > _KEPT_BYTES or count > _KEPT_FILES or status.st_mtime < oldest:
                    path.unlink()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
