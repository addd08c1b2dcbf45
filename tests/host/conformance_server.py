"""A server with the tools and resources that the MCP conformance suite calls by name. It prints its address."""

import sys

from skillward import File, Host, Identity, Image, listening
from skillward.mcp import HttpApp

host = Host(sys.argv[1])
RESOURCES = {"test://static-text": "text", "test://static-binary": "binary", "test://template/{id}/data": "data"}


@host.tool
def text() -> str:
    """Some text."""
    return "Text."


@host.tool
def binary() -> Image:
    """A picture."""
    return Image(b"\x89PNG")


@host.tool
def data(id: str) -> File:
    """Data by id."""
    return File("data.json", f'{{"id": "{id}"}}'.encode())


@host.tool
def test_trigger_tool_change() -> None:
    """Add a tool."""
    host.tool(f"added_{len(host.tools())}", purpose="To change the list.")(text)


app = HttpApp(host, authenticate={"suite": Identity()}.get, resources=RESOURCES, origins=["http://127.0.0.1:*"])


async def with_token(scope, receive, send):
    """The suite cannot send one."""
    await app(scope | {"headers": [*scope["headers"], (b"authorization", b"Bearer suite")]}, receive, send)


with host:
    server, place = listening.listen("127.0.0.1", 0)
    print(f"http://{place}/mcp", flush=True)
    listening.run(with_token, server)
