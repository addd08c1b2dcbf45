"""A conversation's tools as an MCP server."""

import asyncio
import base64
import importlib.metadata
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from skillward.conversation import Conversation
from skillward.result import Result
from skillward.skills import Tool
from skillward_plugins.description import Schema


def build_server(chat: Conversation) -> Server[Any]:
    tools = {tool.name: tool for tool in chat.tools()}
    listing = [_definition(tool) for tool in tools.values()]

    async def list_tools(ctx: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listing)

    async def call_tool(ctx: ServerRequestContext[Any], params: types.CallToolRequestParams) -> types.CallToolResult:
        reports: list[asyncio.Task[None]] = []

        def report(done: float, total: float | None, message: str) -> None:
            reports.append(asyncio.create_task(ctx.session.report_progress(done, total, message or None)))

        result = await chat.acall(params.name, params.arguments, on_progress=report)
        if reports:
            await asyncio.gather(*reports)
        return _reply(result, tools.get(params.name))

    return Server(
        "skillward",
        version=importlib.metadata.version("skillward"),
        instructions=chat.instructions() or None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _is_wrapped(schema: Schema) -> bool:
    """Clients of 2025-11-25 take only an object as structured output."""
    return schema.get("type") != "object"


def _definition(tool: Tool) -> types.Tool:
    output = tool.output_schema
    if output is not None and _is_wrapped(output):
        inner = dict(output)
        shared = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
        output = {"type": "object", "properties": {"result": inner}, "required": ["result"], **shared}
    return types.Tool(
        name=tool.name,
        title=tool.label,
        description=tool.description,
        input_schema=tool.input_schema,
        output_schema=output,
    )


def _reply(result: Result, tool: Tool | None) -> types.CallToolResult:
    if result.error:
        text = types.TextContent(text=f"{result.error.code}: {result.text}")
        return types.CallToolResult(content=[text], is_error=True, _meta={"skillward/error": result.error.code})
    content: list[types.ContentBlock] = [types.TextContent(text=result.text)]
    if result.mime_type:
        data = base64.b64encode(result.value).decode()
        if result.mime_type.startswith("image/"):
            image = types.ImageContent(data=data, mime_type=result.mime_type)
            return types.CallToolResult(content=[image, *content])
        blob = types.BlobResourceContents(uri="skillward://result", mime_type=result.mime_type, blob=data)
        return types.CallToolResult(content=[types.EmbeddedResource(resource=blob), *content])
    schema = tool.output_schema if tool else None
    if schema is not None and _is_wrapped(schema):
        return types.CallToolResult(content=content, structured_content={"result": result.value})
    if isinstance(result.value, dict):
        return types.CallToolResult(content=content, structured_content=result.value)
    return types.CallToolResult(content=content)
