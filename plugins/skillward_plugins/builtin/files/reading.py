"""A file as a result: all of it, or a page of its lines."""

import re
from typing import BinaryIO

from pydantic_core import to_json

from skillward_plugins import Image, SkillError, ToolResult

_PAGE_LINES, _PAGE_BYTES, _BLOCK = 2000, 100_000, 1 << 16
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF(?s:.{4})WEBP)"
)


def whole(file: BinaryIO, shown: str, max_output: int) -> str | bytes | Image | ToolResult[str]:
    """The value is all of it. Of a long text, the model is shown the first page."""
    data = file.read(max_output + 1)
    if len(data) > max_output:
        limit = f"the {max_output} bytes that skills.files.max_output allows"
        raise SkillError(f"{shown} is larger than {limit}; pass start_line to read it in pages", "limit_exceeded")
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return Image(data, f"image/{kind.lastgroup}") if (kind := _IMAGE.match(data)) else data
    if len(data) <= _PAGE_BYTES:
        return text
    page = data[: data.rfind(b"\n", 0, _PAGE_BYTES) + 1].decode()  # whole lines: a cut could leave half a secret
    count = page.count("\n")
    part = f"Lines 1-{count} of a longer file" if page else "Line 1 is very long, so a search may serve better"
    told = f"{page}\n[{part}. Pass start_line={count + 1} for more.]"
    return ToolResult.success(text, told) if len(to_json([text, told])) <= max_output else text


def lines(file: BinaryIO, shown: str, first: int, last: int | None, max_output: int) -> ToolResult[str]:
    """The value is the lines as they stand. The model's text also says where to go on."""
    if last is not None and last < first:
        raise SkillError("end_line: it comes before start_line", "invalid_arguments")
    room = max_output // 8  # it is sent twice, once as JSON, which spells some bytes with six
    _skip(file, first - 1)
    page: list[bytes] = []
    size, more = 0, False
    while first + len(page) - 1 != last and (line := file.readline(room + 1)):
        size += len(line)
        if more := bool(page) and (size > min(room, _PAGE_BYTES) or len(page) == _PAGE_LINES):
            break
        if size > room:
            problem = f"line {first} of {shown} is too long for skills.files.max_output; search in it instead"
            raise SkillError(problem, "limit_exceeded")
        page.append(line)
    if not page:
        return ToolResult.no_data(f"{shown} ends before line {first}.")
    data, after = b"".join(page), first + len(page)
    if b"\0" in data:
        raise SkillError(f"{shown} is not UTF-8 text, so it has no lines; read it without a range")
    text = data.decode(errors="replace")
    notes = [f"[Lines {first}-{after - 1}. Pass start_line={after} for more.]"] * more
    notes += ["[Bytes that are not UTF-8 show as \ufffd.]"] * (text.encode() != data)
    return ToolResult.success(text, "\n".join([text, *notes]) if notes else None)


def _skip(file: BinaryIO, count: int) -> None:
    while count and (block := file.read(_BLOCK)):
        if (found := block.count(b"\n")) >= count:
            file.seek(-len(block.split(b"\n", count)[-1]), 1)
            return
        count -= found
