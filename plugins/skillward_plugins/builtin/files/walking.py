"""Walking a folder in order of name: past what is hidden, through no link, and a page at a time."""

import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import TypeVar
from urllib.parse import quote, unquote

from skillward_plugins import Context, Page, SkillError, ToolResult
from skillward_plugins.builtin.files.disk import inside, listable, readable
from skillward_plugins.builtin.files.globs import Glob

T = TypeVar("T")

Found = tuple[int, str, str, int]  # its folder, its name, its path from the top, and S_IFREG, S_IFDIR or another

MAX_DEPTH = 200


class Walk:
    """One call's share of a walk. A cursor is a line and a path, so the next call starts right there."""

    def __init__(self, ctx: Context, path: str, cursor: str | None, seconds: float) -> None:
        if not (place := re.fullmatch(r"([0-9]{1,15}):(.*)", cursor or "0:")):
            raise SkillError("cursor: pass the next_cursor of the page before, or none", "invalid_arguments")
        self._ctx, self._path, self._top = ctx, path, ctx.path(path)
        self._line, self._start = int(place[1]), unquote(place[2], errors="surrogateescape")
        self._deadline = time.monotonic() + seconds
        self._next: str | None = None
        self._begun = False
        self.skipped: Counter[str] = Counter()

    def entries(self, glob: Glob, *, or_file: bool = False) -> Iterator[Found]:
        alone = or_file and not self._top.is_dir()
        with inside(self._top.parent if alone else self._top, self._path) as folder:
            if alone:
                yield folder, self._top.name, "", stat.S_IFMT(os.lstat(self._top.name, dir_fd=folder).st_mode)
            else:
                with listable(folder) as fd:
                    yield from self._within(fd, "", glob, self._start.split("/"))

    def _within(self, fd: int, prefix: str, glob: Glob, start: list[str]) -> Iterator[Found]:
        with os.scandir(fd) as listing:
            entries = sorted(listing, key=attrgetter("name"))
        top, first = os.path.join(self._top, ""), start[0] if start else ""
        for entry in entries:
            if (name := entry.name) < first:
                continue
            path, rest = prefix + name, start[1:] if name == first else []
            wanted = not rest and glob.matches(name)
            kind = (
                stat.S_IFREG
                if entry.is_file(follow_symlinks=False)
                else stat.S_IFDIR * entry.is_dir(follow_symlinks=False)
            )
            below = kind == stat.S_IFDIR and name != ".git" and glob.below(name)
            if not (wanted or below) or not self._ctx.allows(top + path):
                continue
            if name != first and self._begun and self.is_late():
                self.stop(path)
            self._begun = True  # however short the time, each call gets further
            if wanted and not self._next:
                yield fd, name, path, kind
            if below and not self._next:
                yield from self._enter(fd, name, path, below, rest)
            if self._next:
                return

    def _enter(self, fd: int, name: str, path: str, glob: Glob, start: list[str]) -> Iterator[Found]:
        if path.count("/") >= MAX_DEPTH:
            self.skipped[f"folders more than {MAX_DEPTH} deep"] += 1
            return
        try:
            with listable(fd, name) as inner:
                yield from self._within(inner, path + "/", glob, start)
        except PermissionError:
            self.skipped["folders that cannot be read"] += 1
        except (FileNotFoundError, NotADirectoryError):  # gone since the listing
            pass

    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def first_line(self, path: str) -> int:
        return self._line if path == self._start else 0

    def stop(self, path: str, line: int = 0) -> None:
        """End this page. The next begins with that line of that entry."""
        self._next = f"{line}:{quote(path, errors='surrogateescape')}"

    def shown(self, path: str) -> str | None:
        """An entry as the caller would spell it. None if a rule hides that spelling, as it can a link's."""
        spelled = os.path.join(self._path, path).removeprefix("./") if path else self._path
        try:
            if os.path.abspath(self._path) != str(self._top):
                self._ctx.path(spelled, follow=False)
        except SkillError:
            return None
        return readable(spelled)

    def result(self, page: type[Page[T]], items: list[T], lines: list[str]) -> ToolResult[Page[T]]:
        notes = [f"[Passed over {kind}: {count}.]" for kind, count in self.skipped.items()]
        if self._next:
            notes.append(f'[Not finished. Pass cursor="{self._next}" to go on.]')
        elif not items:
            return ToolResult.no_data(" ".join(["No matches.", *notes]))
        return ToolResult.success(page(items=items, next_cursor=self._next), "\n".join(lines + notes))
