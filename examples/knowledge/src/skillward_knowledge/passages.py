"""From a folder to passages that are short enough for the model."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import BaseModel
from w3lib.encoding import html_to_unicode

from skillward import Context, SkillError
from skillward_knowledge.model import MAX_TOKENS

MAX_FILE = 5_000_000
_ENOUGH = 64  # tokens, after which the end of a paragraph ends the passage
_PIECE = re.compile(r".{0,79}\n|.{0,79} |.{1,80}")  # a line, or some words of a long one


class Passage(BaseModel):
    file: str
    first_line: int
    last_line: int
    text: str

    def key(self) -> str:
        """It follows from the content, so a passage that is in the index is up to date."""
        return str(uuid.uuid5(uuid.NAMESPACE_URL, json.dumps([self.file, self.first_line, self.text])))


def texts(folder: Path, ctx: Context, skipped: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each text file and its text. Names that start with a dot are left out; other files go in `skipped`."""
    for parent, folders, names in os.walk(folder, onerror=lambda error: skipped.update({error.filename: "unreadable"})):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in sorted(os.path.join(parent, name) for name in names if not name.startswith(".")):
            try:
                yield file, _text(file, ctx)
            except (SkillError, OSError) as error:
                skipped[file] = "denied" if isinstance(error, SkillError) else error.strerror or str(error)


def _text(file: str, ctx: Context) -> str:
    path = ctx.path(file)
    if re.search("[\ud800-\udfff]", file):
        raise OSError("its name is not UTF-8")
    if not path.is_file():
        raise OSError("not a regular file")
    if path.stat().st_size > MAX_FILE:
        raise OSError(f"larger than {MAX_FILE:,} bytes")
    _, text = html_to_unicode(None, path.read_bytes())
    if "\0" in text or text.startswith("%PDF-"):
        raise OSError("not text")
    return re.sub(r"\r\n?", "\n", text)


def passages(file: str, text: str, tokens: Callable[[str], int]) -> Iterator[Passage]:
    start, line, size = 0, 1, 0
    for piece in [*_PIECE.finditer(text), None]:
        end, more = (piece.start(), tokens(piece[0])) if piece else (len(text), 0)
        paragraph = text.endswith("\n\n", 0, end) and size >= (1 if text.startswith("#", end) else _ENOUGH)
        if not piece or paragraph or size + more > MAX_TOKENS - 2 or end - start > 16 * MAX_TOKENS:
            if kept := (whole := text[start:end]).strip():
                first = line + whole[: whole.index(kept)].count("\n")
                yield Passage(file=file, first_line=first, last_line=first + kept.count("\n"), text=kept)
            start, line, size = end, line + whole.count("\n"), 0
        size += more
