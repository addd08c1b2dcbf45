"""Finding the lines that match a regular expression.

The engine is Rust's `regex`, which pydantic carries. It never backtracks, so no pattern can hang a worker.
"""

import os
import re
import stat
from collections.abc import Callable, Iterator
from itertools import compress, count

from pydantic import BaseModel
from pydantic_core import SchemaError, SchemaValidator, core_schema

from skillward_plugins import SkillError
from skillward_plugins.builtin.files.disk import READING
from skillward_plugins.builtin.files.globs import Glob
from skillward_plugins.builtin.files.walking import Walk

_BLOCK, _MAX_LINE, _EXCERPT = 1 << 16, 16_000_000, 400
_WORD = re.compile(r"[\w+/=.~-]{0,200}", re.ASCII)


class Match(BaseModel):
    path: str
    line: int
    text: str


class _Unsearchable(Exception):
    pass


class Search:
    def __init__(self, pattern: str, *, literal: bool, ignore_case: bool) -> None:
        if "\n" in pattern:
            raise SkillError("pattern: a match lies within one line; search for one of them", "invalid_arguments")
        if literal:
            pattern = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", pattern)
        try:  # m and R: ^ and $ match at each line, whether it ends in LF or CRLF
            schema = core_schema.str_schema(pattern=f"(?mR{'i' * ignore_case}){pattern}", regex_engine="rust-regex")
            self._matches: Callable[[str], bool] = SchemaValidator(schema).isinstance_python
        except SchemaError as error:
            cause = str(error).splitlines()[-1].strip().removeprefix("error: ")
            raise SkillError(f"pattern: {cause}. Correct it, or pass literal=true", "invalid_arguments") from None
        # One test rules out a whole block, unless the pattern can tell a block's ends from a line's.
        self._by_block = not re.search(r"\\[Az]|\(\?\w*-", pattern)

    def run(self, walk: Walk, glob: Glob, size: int) -> list[Match]:
        found: list[Match] = []
        for folder, name, path, kind in walk.entries(glob, or_file=True):
            if kind != stat.S_IFREG:
                if kind != stat.S_IFDIR:
                    walk.skipped["links and special files"] += 1
                continue
            try:
                for number, line in self._in_file(walk, folder, name, path):
                    if not (shown := walk.shown(path)):
                        break
                    if len(found) == size:
                        walk.stop(path, number)
                        break
                    found.append(Match(path=shown, line=number, text=self._excerpt(line)))
            except _Unsearchable as reason:
                walk.skipped[str(reason)] += 1
            except FileNotFoundError:  # gone since the listing
                pass
            except OSError:
                walk.skipped["files that cannot be read"] += 1
        return found

    def _in_file(self, walk: Walk, folder: int, name: str, path: str) -> Iterator[tuple[int, str]]:
        fd = os.open(name, READING, dir_fd=folder)
        try:
            first, number, text = walk.first_line(path), 1, ""
            for block in _blocks(fd):
                if text:
                    number += text.count("\n")
                    if number > first and walk.is_late():
                        return walk.stop(path, number)
                text = block.decode(errors="replace")
                text = text.removeprefix("\ufeff") if number == 1 else text
                if (number >= first or number + text.count("\n") >= first) and (
                    not self._by_block or self._matches(text)
                ):
                    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
                    for index in compress(count(), map(self._matches, lines)):
                        if number + index >= first:
                            yield number + index, lines[index]
        finally:
            os.close(fd)

    def _excerpt(self, line: str) -> str:
        """A long line is cut around its match, and between words: the host could not mask half a secret."""
        if len(line) <= _EXCERPT:
            return line
        starts = range(0, len(line), _EXCERPT // 2)
        start = next((at for at in starts if self._matches(line[at : at + _EXCERPT])), 0)
        end = start + _EXCERPT + _word_length(line[start + _EXCERPT : start + 2 * _EXCERPT])
        start -= _word_length(line[max(0, start - _EXCERPT) : start][::-1])
        return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


def _word_length(text: str) -> int:
    return word.end() if (word := _WORD.match(text)) else 0


def _blocks(fd: int) -> Iterator[bytes]:
    """A file's content, in pieces of whole lines."""
    pending: list[bytes] = []
    while block := os.read(fd, _BLOCK):
        if b"\0" in block:
            raise _Unsearchable("binary or UTF-16 files")
        if end := block.rfind(b"\n") + 1:
            yield b"".join([*pending, block[:end]])
            pending = []
        elif len(pending) * _BLOCK > _MAX_LINE:
            raise _Unsearchable("the rest of files with a line over 16 MB")
        if end < len(block):
            pending.append(block[end:])
    if pending:
        yield b"".join(pending)
