"""Changing a file's text, and nothing else about it."""

import re
from collections.abc import Iterable
from itertools import chain, islice, repeat

from skillward_plugins import SkillError

MASK = "[secret]"  # what the host puts in place of a secret in a file that was read
_BOM = "\ufeff"
_HIDDEN = f"{MASK} stands for text that was hidden from you"


def refuse_masks(content: str, old_lines: Iterable[bytes], shown: str) -> None:
    """A line may hold a mask only if the file has that very line already."""
    masked = {line.strip() for line in content.encode().split(b"\n") if MASK.encode() in line}
    if masked.difference(map(bytes.strip, old_lines)):
        raise SkillError(f"{_HIDDEN}; writing it would damage {shown}. Edit the text around it instead")


def edited(data: bytes, old: str, new: str, shown: str, *, every: bool, limit: int) -> tuple[bytes, int]:
    """The new content, and how many places changed. A line break matches LF and CRLF alike."""
    too_large = f"an edit takes and makes at most {limit} bytes: see skills.files.max_file_size, and memory"
    if len(data) > limit:
        raise SkillError(too_large, "limit_exceeded")
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SkillError(f"line {line} of {shown} is not UTF-8 text, and an edit could damage the file") from None
    bom = _BOM * text.startswith(_BOM)
    flat, old, new = (part.removeprefix(bom).replace("\r\n", "\n") for part in (text, old, new))
    if not old or old == new:
        raise SkillError("old_text: it must not be empty, nor the same as new_text", "invalid_arguments")
    if (at := flat.find(old)) < 0:
        advice = f"{_HIDDEN}, so match around it" if MASK in old else "read it again, and copy the text with its spaces"
        raise SkillError(f"old_text is not in {shown}; {advice}")
    if new.count(MASK) > old.count(MASK):
        raise SkillError(f"{_HIDDEN}; writing it would damage {shown}")
    if not every and (again := flat.find(old, at + 1)) >= 0:
        first, second = (flat.count("\n", 0, place) + 1 for place in (at, again))
        raise SkillError(
            f"old_text is in {shown} more than once, first at lines {first} and {second}; "
            "add the text around the one that you mean, or pass replace_all"
        )
    count = flat.count(old)
    if len(flat) + count * (len(new) - len(old)) > limit:
        raise SkillError(too_large, "limit_exceeded")
    if (pairs := text.count("\r\n")) in (0, text.count("\n")):
        text = flat.replace(old, new).replace("\n", "\r\n" if pairs else "\n")
    else:
        text = _with_own_endings(text, flat.split(old), old, new)
    return (bom + text).encode(), count


def _with_own_endings(text: str, kept: list[str], old: str, new: str) -> str:
    """For a file that mixes endings: each old line keeps its own, and a new line takes its neighbour's."""
    endings = re.findall(r"\r?\n", text)
    pieces, line = [], 0
    for index, part in enumerate(kept):
        if index:
            own = endings[line : line + old.count("\n")]
            line += len(own)
            pieces.append(_joined(new, chain(own, repeat(endings[min(line, len(endings) - 1)]))))
        pieces.append(_joined(part, endings[line : line + part.count("\n")]))
        line += part.count("\n")
    return "".join(pieces)


def _joined(flat: str, endings: Iterable[str]) -> str:
    *lines, rest = flat.split("\n")
    return "".join(map(str.__add__, lines, islice(endings, len(lines)))) + rest
