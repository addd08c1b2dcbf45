"""MCP servers to be a client of: one that misbehaves on request, and one built on the SDK."""

import asyncio
import base64
import socket
import threading
from contextlib import contextmanager
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from pydantic import BaseModel, Field

from support import eventually

# For stdio. Its argument is the one era that it speaks, and its tool runs what it is sent.
RAW = """
import json, os, sys, time

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}

print("Starting up...", flush=True)
modern = sys.argv[1] == "modern"
pages = [[{"name": "run", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}], [{"name": "plain"}]]
pages[0].append({"name": "task", "execution": {"taskSupport": "required"}})
for line in sys.stdin:
    request = json.loads(line)
    method, params, result = request.get("method"), request.get("params", {}), None
    enveloped = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    if method == "notifications/cancelled":
        print("cancelled", params["requestId"], file=sys.stderr, flush=True)
    elif "id" in request and enveloped != modern:
        send(id=request["id"], error={"code": -32022, "message": "wrong era"})
    elif method in ("initialize", "server/discover"):
        result = {"supportedVersions": ["2026-07-28"]} if modern else {"protocolVersion": "2025-06-18"}
    elif method == "tools/list":
        result = {"tools": pages[1]} if params.get("cursor") else {"tools": pages[0], "nextCursor": "2"}
    elif method == "tools/call":
        exec(params["arguments"]["code"])
    if result is not None:
        send(id=request["id"], result=result)
"""
PIXEL = base64.b64decode("iVBORw0KGgo=")


class Sum(BaseModel):
    total: int


@contextmanager
def remote(modern=True, token=None):
    """Yields the SDK's server, with `url`, `host`, and the sessions that it has `forgotten`."""
    server = MCPServer("test", log_level="CRITICAL")
    server.cancelled, server.sessions, server.forgotten = threading.Event(), set(), set()

    @server.tool()
    def add(a: int, b: Annotated[int, Field(json_schema_extra={"x-mcp-header": "B"})]) -> Sum:
        return Sum(total=a + b)

    @server.tool(name="images.draw")
    def draw() -> Image:
        return Image(data=PIXEL, format="png")

    @server.tool()
    async def wait(ctx: Context) -> str:
        try:
            await ctx.report_progress(1, 2, "half")
            await asyncio.sleep(30)
        finally:
            server.cancelled.set()
        return "late"

    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        session = headers.get(b"mcp-session-id")
        server.sessions |= {session} - {None}
        refusals = {
            401: token and headers.get(b"authorization") != f"Bearer {token}".encode(),
            400: not modern and headers.get(b"mcp-protocol-version") == b"2026-07-28",
            404: session in server.forgotten,
        }
        if scope["type"] != "http" or not any(refusals.values()):
            return await inner(scope, receive, send)
        await send({"type": "http.response.start", "status": next(s for s, applies in refusals.items() if applies)})
        return await send({"type": "http.response.body"})

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server.host = f"127.0.0.1:{listener.getsockname()[1]}"
        server.url = f"http://{server.host}/mcp"
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=web.run, args=[[listener]], daemon=True)).start()
        try:
            eventually(lambda: web.started)
            yield server
        finally:
            web.should_exit = True
            thread.join()
