"""Tools and results, as MCP spells them."""

import base64
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import mcp_types as types

from skillward.result import Result
from skillward.skills import Tool
from skillward_plugins.description import Schema
from skillward_plugins.file import File


def definition(tool: Tool, catalog: str) -> types.Tool:
    output = tool.output_schema
    if output is not None and _is_wrapped(output):
        inner = dict(output)
        shared = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
        output = {"type": "object", "properties": {"result": inner}, "required": ["result"], **shared}
    return types.Tool(
        name=tool.name,
        title=tool.label,
        description=tool.describe(catalog),
        input_schema=tool.input_schema,
        output_schema=output,
        annotations=types.ToolAnnotations(read_only_hint=tool.level == "read", destructive_hint=tool.level != "read"),
    )


def reply(result: Result, tool: Tool | None) -> types.CallToolResult:
    notes = {
        "error": result.error and result.error.code,
        "invalidates": result.invalidates,
        "replayed": result.replayed,
    }
    meta: Any = {f"skillward/{name}": note for name, note in notes.items() if note} or None
    content: list[types.ContentBlock] = [*map(_block, result.files), types.TextContent(text=result.message)]
    if result.error:
        return types.CallToolResult(content=content, is_error=True, _meta=meta)
    if result.mime_type and not result.files:
        content.insert(0, _block(File("result", result.value, result.mime_type)))
    structured = result.value if isinstance(result.value, dict) else None
    if tool and tool.output_schema is not None and _is_wrapped(tool.output_schema):
        structured = {"result": result.value}
    if structured is None:
        return types.CallToolResult(content=content, _meta=meta)
    return types.CallToolResult(content=content, structured_content=structured, _meta=meta)


def contents(uri: str, data: str | bytes, mime_type: str) -> types.TextResourceContents | types.BlobResourceContents:
    if isinstance(data, bytes) and (mime_type.startswith("text/") or mime_type == "application/json"):
        with suppress(UnicodeDecodeError):
            data = data.decode()
    if isinstance(data, str):
        return types.TextResourceContents(uri=uri, mime_type=mime_type, text=data)
    return types.BlobResourceContents(uri=uri, mime_type=mime_type, blob=base64.b64encode(data).decode())


def _is_wrapped(schema: Schema) -> bool:
    """Clients of 2025-11-25 take only an object as structured output."""
    return schema.get("type") != "object"


def _block(file: File) -> types.ContentBlock:
    if file.mime_type.startswith(("image/", "audio/")):
        kind = types.ImageContent if file.mime_type.startswith("image/") else types.AudioContent
        return kind(data=base64.b64encode(file.data).decode(), mime_type=file.mime_type)
    return types.EmbeddedResource(
        resource=contents(f"skillward://{quote(file.name, safe='')}", file.data, file.mime_type)
    )
