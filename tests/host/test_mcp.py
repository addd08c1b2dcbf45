import asyncio
import json
import re
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from support import eventually, working_in

PLUGIN = """
import time
from pydantic import BaseModel

class Node(BaseModel):
    next: "Node | None" = None

@skill("demo", guardrails="Be careful.")
class Demo:
    @tool
    def add(self, a: int, b: int) -> int:
        print("noise on stdout")
        return a + b

    @tool
    def echo(self, text: str) -> str:
        return text

    @tool
    def nodes(self) -> list[Node]:
        return [Node(next=Node())]

    @tool
    def picture(self) -> Image:
        return Image(b"\\x89PNG")

    @tool
    def raw(self) -> bytes:
        return b"\\x89PNG"

    @tool
    def slow(self, seconds: float, ctx: Context) -> Node:
        ctx.progress(1, 2, "half")
        time.sleep(seconds)
        return Node()
"""


@pytest.fixture
def server(project):
    project.plugin("demo", PLUGIN)
    project.policy({"demo": {"base_path": "ws"}})
    program, *arguments = project.command("serve")
    return StdioServerParameters(command=program, args=arguments, env=project.environment)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client(project, server, mode):
    async def main():
        async with Client(server, mode=mode) as client:
            assert "Guardrail: Be careful." in client.instructions
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert tools["demo_add"].input_schema["required"] == ["a", "b"]

            added = await client.call_tool("demo_add", {"a": 9007199254740992, "b": 1})
            assert (added.content[0].text, added.structured_content) == (
                "9007199254740993",
                {"result": 9007199254740993},
            )
            assert (await client.call_tool("demo_nodes")).structured_content == {"result": [{"next": {"next": None}}]}
            assert (await client.call_tool("demo_echo", {"text": "é\n" * 300_000})).content[0].text == "é\n" * 300_000
            image, raw = (
                (await client.call_tool("demo_picture")).content[0],
                (await client.call_tool("demo_raw")).content[0],
            )
            assert (image.type, image.data, raw.resource.blob) == ("image", "iVBORw==", "iVBORw==")

            for name, start in (("demo_add", "invalid_arguments: a: required"), ("nope", "not_found")):
                failed = await client.call_tool(name, {})
                assert failed.is_error and failed.content[0].text.startswith(start)

            began = asyncio.Event()

            async def on_progress(done, total, message):
                assert (done, total, message) == (1, 2, "half")
                began.set()

            call = asyncio.create_task(client.call_tool("demo_slow", {"seconds": 10}, progress_callback=on_progress))
            await began.wait()
            call.cancel()
            await asyncio.to_thread(eventually, lambda: project.audit()[-1]["outcome"] == "cancelled", 5)
            await asyncio.to_thread(eventually, lambda: len(working_in(project.ws)) == 1, 5)
            assert (await client.call_tool("demo_slow", {"seconds": 0})).structured_content == {"next": None}

    asyncio.run(main())


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_piped_requests_all_get_their_replies(project, server, source):
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    slow = {"name": "demo_slow", "arguments": {"seconds": 0.2}}
    messages = [
        {"id": 0, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        *({"id": id, "method": "tools/call", "params": slow} for id in (1, "two", 3)),
        {"id": 4, "method": "no/such"},
    ]
    text = "not json\r\n" + "\r\n".join(json.dumps({"jsonrpc": "2.0", **message}) for message in messages)
    with project.write("requests", text).open() as file:
        done = project.cli("serve", **({"input": text} if source == "pipe" else {"stdin": file}))
    replies = {reply["id"]: reply for reply in map(json.loads, done.stdout.splitlines())}
    assert done.returncode == 0 and replies.keys() >= {0, 1, "two", 3, 4}
    assert all(replies[id]["result"]["structuredContent"] == {"next": None} for id in (1, "two", 3))


@pytest.mark.parametrize("version", ["2026-07-28", "2025-11-25"])
def test_the_short_way_answers_as_the_sdk_does(project, server, version):
    modern = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
    meta = modern if version > "2026" else {}
    calls = [("demo_add", {"a": 2**70, "b": 1}), ("demo_add", {}), ("nope", {}), ("demo_nodes", {})]
    calls += [("demo_picture", {}), ("demo_raw", {}), ("demo_echo", {"text": "é\n" * 5000})]
    with subprocess.Popen(
        project.command("serve"), env=project.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:

        def send(**message):
            process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            process.stdin.flush()

        def ask(name, arguments, **more):
            send(id=1, method="tools/call", params={"name": name, "arguments": arguments, "_meta": meta, **more})
            return json.loads(re.sub(rb"file_\w+", b"ID", process.stdout.readline()))

        if not meta:
            send(
                id=0,
                method="initialize",
                params={"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}},
            )
            send(method="notifications/initialized")
            process.stdout.readline()
        for call in calls:
            by_the_sdk = ask(*call, unknown=1)
            assert "result" in by_the_sdk and ask(*call) == by_the_sdk
        assert ask("demo_echo", {"text": json.loads("[" * 250 + "]" * 250)})["error"]["message"] == "Parse error"
        send(id=2, method="tools/call", params={"name": "demo_slow", "arguments": {"seconds": 20}, "_meta": meta})
        assert "result" in ask("nope", {})
        send(method="notifications/cancelled", params={"requestId": 2 if meta else "2"})
        eventually(lambda: project.audit()[-1]["outcome"] == "cancelled")
        send(id=3, method="tools/call", params={"name": "demo_slow", "arguments": {"seconds": 0.1}, "_meta": meta})
        assert json.loads(process.communicate()[0])["id"] == 3
