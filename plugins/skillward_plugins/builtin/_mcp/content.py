"""From the result of `tools/call` to what a tool returns."""

import base64
import re
from typing import Any

from skillward_plugins import Image, SkillError, ToolResult


def result_of(result: dict[str, Any], typed: bool) -> Any:
    """A result holds one binary value. With several, the value is the server's own list of blocks."""
    blocks, structured = result.get("content") or [], result.get("structuredContent")
    try:
        parts = [_part(block) for block in blocks]
    except (ValueError, TypeError) as error:
        raise SkillError(f"its server sent a malformed result: {error!s:.200}") from None
    files = [part for part in parts if isinstance(part, Image)]
    text = "\n".join(
        part if isinstance(part, str) else f"[{len(part.data)} bytes of {part.mime_type}]" for part in parts
    )
    if result.get("isError"):
        raise SkillError(text or "its server reported an error, and gave no reason", detail=structured)
    if typed or (structured is not None and not files):
        return ToolResult.success(structured, text or None)
    if files:
        return ToolResult.success(files[0] if len(files) == 1 else blocks, text)
    return text or ToolResult.no_data()


def _part(block: Any) -> str | Image:
    match block:
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "resource_link", "uri": str(uri)}:
            return " ".join(str(block[key]) for key in ("name", "description") if block.get(key)) + f" <{uri}>"
        case {"data": str(data)} | {"resource": {"blob": str(data)}}:
            kind = re.match(
                r"[\w.+-]{1,64}/[\w.+-]{1,128}", str(block.get("resource", block).get("mimeType")), re.ASCII
            )
            return Image(base64.b64decode(data), kind[0] if kind else "application/octet-stream")
        case {"type": str(kind)}:
            return f"[{kind:.50} content, which cannot be shown]"
    raise ValueError("a block of its content has no type")
