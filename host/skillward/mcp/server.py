"""A conversation's tools as an MCP server."""

import asyncio
import base64
import importlib.metadata
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from skillward.conversation import Conversation
from skillward.host import Host
from skillward.result import Result
from skillward.skills import Tool
from skillward_plugins.description import Schema


def build_server(host: Host, chat: Conversation) -> Server[Any]:
    """Call it on the loop that will run the server."""
    tools = {tool.name: tool for tool in chat.tools()}
    loop, bus = asyncio.get_running_loop(), InMemorySubscriptionBus()
    sessions: list[ServerSession] = []  # of clients from before 2026, which are told without asking

    async def announce() -> None:
        server.instructions = chat.instructions() or None
        tools.update({tool.name: tool for tool in chat.tools()})
        await bus.publish(ToolsListChanged())
        for session in sessions:
            await session.send_tool_list_changed()

    async def initialized(ctx: ServerRequestContext[Any], params: object) -> None:
        sessions.append(ctx.session)

    async def list_tools(ctx: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        offered, catalog = await asyncio.to_thread(lambda: (chat.tools(), chat.catalog()))
        return types.ListToolsResult(tools=[_definition(tool, catalog) for tool in offered])

    async def call_tool(ctx: ServerRequestContext[Any], params: types.CallToolRequestParams) -> types.CallToolResult:
        reports: list[asyncio.Task[None]] = []

        def report(done: float, total: float | None, message: str) -> None:
            reports.append(asyncio.create_task(ctx.session.report_progress(done, total, message or None)))

        result = await chat.acall(params.name, params.arguments, on_progress=report)
        if reports:
            await asyncio.gather(*reports)
        return _reply(result, tools.get(params.name))

    server: Server[Any] = Server(
        "skillward",
        version=importlib.metadata.version("skillward"),
        instructions=chat.instructions() or None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_subscriptions_listen=ListenHandler(bus),
    )
    server.add_notification_handler("notifications/initialized", types.NotificationParams, initialized)
    host.on_change(lambda: loop.is_closed() or asyncio.run_coroutine_threadsafe(announce(), loop))
    return server


def _is_wrapped(schema: Schema) -> bool:
    """Clients of 2025-11-25 take only an object as structured output."""
    return schema.get("type") != "object"


def _definition(tool: Tool, catalog: str) -> types.Tool:
    output = tool.output_schema
    if output is not None and _is_wrapped(output):
        inner = dict(output)
        shared = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
        output = {"type": "object", "properties": {"result": inner}, "required": ["result"], **shared}
    return types.Tool(
        name=tool.name,
        title=tool.label,
        # Instructions are sent only once, and many clients drop them.
        description=f"{tool.description}\n\n{catalog}" if tool.name == "use_skill" else tool.description,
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
