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


def reply(result: Result, tool: Tool | None) -> dict[str, Any]:
    """As it goes on the wire, less what differs between revisions."""
    files = result.files or ([File("result", result.value, result.mime_type)] if result.mime_type else [])
    content = [_block(file).model_dump(by_alias=True, exclude_none=True, mode="json") for file in files]
    reply: dict[str, Any] = {"content": [*content, {"type": "text", "text": result.message}], "isError": not result.ok}
    if result.error or result.invalidates or result.replayed:
        notes = {
            "error": result.error and result.error.code,
            "invalidates": result.invalidates,
            "replayed": result.replayed,
        }
        reply["_meta"] = {f"skillward/{name}": note for name, note in notes.items() if note}
    if result.ok and tool and tool.output_schema is not None and _is_wrapped(tool.output_schema):
        reply["structuredContent"] = {"result": result.value}
    elif result.ok and isinstance(result.value, dict):
        reply["structuredContent"] = result.value
    return reply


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
