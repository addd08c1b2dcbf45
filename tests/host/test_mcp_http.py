"""MCP over HTTP, and what both transports share: approvals, skills and changes."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import httpx2
import mcp_types as types
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.extensions.skills.client import SkillsClient

from skillward import Host
from support import ANYTHING, eventually, value

VERSION = "2026-07-28"


def secret(name):
    return f"token-of-{name}-0123456789"


def tokens(project, **callers):
    return {
        name: {"file": str(project.write(f"tokens/{name}", f"{secret(name)}\r\n")), "user": name, **more}
        for name, more in callers.items()
    }


@contextmanager
def serving(project, *options):
    command = project.command("serve", "--http", "--port", "0", *options)
    with subprocess.Popen(command, env=project.environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            assert line.startswith("Serving MCP at http://127.0.0.1:"), line + server.stderr.read()
            yield line.split()[-1]
        finally:
            server.terminate()
    assert server.returncode == 0


@asynccontextmanager
async def connected(url, name, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {secret(name)}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


def request(token, tool, arguments={}, headers={}, can={}, **more):  # noqa: B006
    """A 2026 call, as keywords for `post`."""
    meta = {"io.modelcontextprotocol/protocolVersion": VERSION, "io.modelcontextprotocol/clientCapabilities": can}
    params = {"name": tool, "arguments": arguments, **more, "_meta": meta | more.get("_meta", {})}
    fixed = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": VERSION,
        "Mcp-Method": "tools/call",
    }
    return {
        "json": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
        "headers": fixed | {"Mcp-Name": tool, "Authorization": f"Bearer {token}"} | headers,
        "timeout": 60,
    }


def answer(response):
    return json.loads(response.text.rpartition("data: ")[2])


def test_tokens_hosts_origins_and_sizes(project):
    skills = {"files": {"level": "write", "base_path": "ws/{user}", "tools": {"delete": {"roles": ["staff"]}}}}
    callers = tokens(project, ann={"roles": ["staff"]}, bob={"scopes": ["files:read"]})
    project.policy(skills, tokens=callers)

    async def offered(url, name):
        async with connected(url, name) as client:
            return {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}

    with serving(project, "--max-request", "10KB") as url:

        def post(token=secret("ann"), tool="files_list", arguments={}, **options):  # noqa: B006, B008
            return httpx2.post(url, **request(token, tool, arguments, **options))

        assert [post(token).status_code for token in ("x", secret("eve"), secret("ann")[:-1], secret("ann"))] == [
            401
        ] * 3 + [200]
        assert [httpx2.request(method, url).status_code for method in ("GET", "POST", "DELETE")] == [401] * 3
        assert post(headers={"Host": "evil.test"}).status_code == 421
        assert [
            post(headers={"Origin": origin}).status_code
            for origin in ("http://evil.test", "null", "http://localhost:1")
        ] == [403] * 3
        assert post(tool="files_write", arguments={"path": "f", "content": "x" * 10_000}).status_code == 413
        ann, bob = (asyncio.run(offered(url, name)) for name in callers)
        assert (ann["files_read"], ann["files_delete"]) == (True, False) and set(bob.values()) == {True}

        write = {
            "tool": "files_write",
            "arguments": {"path": "f", "content": secret("bob")},
            "_meta": {"skillward/idempotencyKey": "k"},
        }
        assert [answer(post(**write))["result"]["_meta"].get("skillward/replayed") for _ in range(2)] == [None, True]
        assert answer(post(tool="files_read", arguments={"path": "f"}))["result"]["content"][0]["text"] == "[secret]"
        assert "scope" in answer(post(secret("bob"), **write))["result"]["content"][0]["text"]
        project.policy(skills, tokens={"bob": callers["bob"]})
        assert post().status_code == 401
    assert (project.ws / "ann/f").exists() and {record["user"] for record in project.audit()} == {"ann", "bob"}


def test_a_weak_or_doubled_token_is_refused(project):
    callers = tokens(project, ann={}, bob={})
    for text, reason in (("short", "16 ASCII"), (secret("ann"), "same value")):
        project.write("tokens/bob", text)
        project.policy({}, tokens=callers)
        done = project.cli("serve", "--http", "--port", "0")
        assert done.returncode == 2 and "tokens.bob" in done.stderr and reason in done.stderr


def test_the_printed_settings_connect(project):
    project.write("ws/f", "text")
    project.policy({"files": {"base_path": "ws"}})
    files = json.loads(project.cli("config", "--json").stdout)
    entry = files["claude-desktop"]["mcpServers"]["skillward"]
    assert entry == files["vscode"]["servers"]["skillward"] and files["cursor"] == files["claude-code"]

    async def main():
        async with Client(
            StdioServerParameters(command=entry["command"], args=entry["args"], env=entry["env"], cwd="/")
        ) as client:
            return (await client.call_tool("files_read", {"path": "f"})).content[0].text

    assert asyncio.run(main()) == "text"
    with serving(project, "--user", "me") as url:
        entry = json.loads(project.cli("config", "cursor", "--url", url).stdout)["mcpServers"]["skillward"]
        assert httpx2.post(url, **request("wrong", "files_list")).status_code == 401
        assert not answer(httpx2.post(entry["url"], **request("", "files_list", headers=entry["headers"])))["result"][
            "isError"
        ]
    assert project.audit()[-1]["user"] == "me"


@pytest.fixture
def guarded(project):
    skills = {"files": {"level": "write", "base_path": "ws", "tools": {"write": {"approve": True}}}}
    project.policy(skills, tokens=tokens(project, ann={}, bob={}))


def test_approval_by_elicitation(project, guarded):
    async def main(connect):
        shown, actions = [], iter(["decline", "cancel", "accept"])

        async def elicit(context, params):
            shown.append(params.message)
            return types.ElicitResult(action=next(actions), content={})

        call = "files_write", {"path": "f", "content": "a\u202eb"}
        async with connect(elicitation_callback=elicit) as client:
            for runs in (False, False, True):
                assert (await client.call_tool(*call)).is_error != runs == (project.ws / "f").exists()
        assert len(shown) == 3 and '"content": "a\\u202eb"' in shown[0]
        (project.ws / "f").unlink()

    program, *arguments = project.command("serve")
    stdio = StdioServerParameters(command=program, args=arguments, env=project.environment)
    with serving(project) as url:
        for mode in ("auto", "legacy"):
            asyncio.run(main(lambda mode=mode, **options: connected(url, "ann", mode=mode, **options)))
            asyncio.run(main(lambda mode=mode, **options: Client(stdio, mode=mode, **options)))

        def post(name="ann", path="f", can={"elicitation": {}}, **more):  # noqa: B006
            return answer(
                httpx2.post(
                    url, **request(secret(name), "files_write", {"path": path, "content": "x"}, can=can, **more)
                )
            )

        assert "nobody to ask" in post(can={})["result"]["content"][0]["text"]
        yes = {"requestState": post()["result"]["requestState"], "inputResponses": {"approval": {"action": "accept"}}}
        assert "error" in post(path="other", **yes) and "error" in post("bob", **yes) and not list(project.ws.iterdir())
        ending = {"Authorization": f"Bearer {secret('ann')}", "Mcp-Session-Id": ""}
        assert httpx2.delete(url, headers=ending).status_code == 404 and not post(**yes)["result"]["isError"]
        (project.ws / "f").unlink()
        assert post(**yes)["result"]["_meta"]["skillward/replayed"] and not list(project.ws.iterdir())


def test_a_client_cannot_answer_an_approval_that_is_the_operators(project, guarded):
    with serving(project, "--defer-approvals") as url, Host(project.file, home=project.home) as host:
        call = secret("ann"), "files_write", {"path": "f", "content": "x"}
        assert answer(httpx2.post(url, **request(*call, can={"elicitation": {}})))["result"]["isError"]
        (waiting,) = host.approvals()
        yes = {"requestState": waiting.id, "inputResponses": {"approval": {"action": "accept"}}}
        assert answer(httpx2.post(url, **request(*call, can={"elicitation": {}}, **yes)))["result"]["isError"]
        assert not (project.ws / "f").exists() and value(host.approve(waiting.id))


def test_packages_are_skills_and_resources(project):
    project.write(
        "skills/My_Guide/SKILL.md", "\ufeff---\r\ndescription: Use when: lost\r\nlicense: MIT\r\n---\r\nRead notes."
    )
    project.write("skills/My_Guide/references/a b.md", "Notes.")
    (project.root / "skills/My_Guide/logo.png").write_bytes(b"\x89PNG")
    (project.root / "skills/My_Guide/link").symlink_to(project.write("canary", "canary"))
    project.write("skills/staff/SKILL.md", "---\nname: staff\ndescription: For staff.\n---\nPrivate.")
    project.policy({}, tokens=tokens(project, ann={}))
    name = next(s["name"] for s in json.loads(project.cli("list", "--json").stdout) if "uide" in s["name"])
    project.policy({name: {}, "staff": {"roles": ["staff"]}}, tokens=tokens(project, ann={}))

    async def main(url, mode):
        async with connected(url, "ann", mode=mode) as client:
            skills = SkillsClient(client)
            (skill,) = (await skills.list_skills()).skills
            assert skill.frontmatter == {"name": "my-guide", "description": "Use when: lost", "license": "MIT"}
            assert [resource.uri for resource in (await client.list_resources()).resources] == [skill.uri]
            assert len(skill.resources) == 3 and (await skills.get_skill(skill.uri)).skill == skill
            for resource in skill.resources:
                assert await skills.read_file(skill, resource.uri)  # which checks its digest
            for uri in ("my-guide/link", "my-guide/..%2F..%2Fcanary", "staff/SKILL.md"):
                with pytest.raises(MCPError):
                    await client.read_resource(f"skill://{uri}")

    with serving(project) as url:
        asyncio.run(main(url, "auto"))
        asyncio.run(main(url, "legacy"))
    assert {"use_skill", "read_skill_file"} == {record["tool"] for record in project.audit()}


def test_an_older_client_is_told_of_changes_and_its_session_is_its_own(project):
    project.write("skills/any_plugin.py", ANYTHING.replace("NAME", "any"))
    project.policy({"any": {}}, tokens=(callers := tokens(project, ann={}, bob={})))

    async def main(url):
        told = asyncio.Event()

        async def on_message(message):
            if isinstance(message, types.ToolListChangedNotification):
                told.set()

        async with (
            connected(url, "ann", mode="legacy", message_handler=on_message) as one,
            connected(url, "ann", mode="legacy") as two,
        ):
            await one.call_tool("any_run", {"code": "kept = 1"})
            assert [(await client.call_tool("any_run", {"code": "kept"})).is_error for client in (one, two)] == [
                False,
                True,
            ]
            project.policy({"any": {}, "files": {"base_path": "ws"}}, tokens=callers)
            await asyncio.wait_for(told.wait(), 20)
            assert "files_read" in [tool.name for tool in (await one.list_tools()).tools]

    with serving(project) as url:
        asyncio.run(main(url))


def test_an_application_serves_its_own_tools_and_may_print(project):
    program = """if True:
        import sys
        from skillward import Host, Identity, Context
        from skillward.mcp import serve_stdio
        with Host(sys.argv[1]) as host:
            @host.tool(invalidates=["notes"])
            def save(ctx: Context) -> str:
                print("noise", end="", flush=True)
                return ctx.user
            serve_stdio(host, Identity("me"))
    """

    async def main():
        server = StdioServerParameters(
            command=sys.executable, args=["-c", program, str(project.policy({}))], env=project.environment
        )
        async with Client(server) as client:
            return await client.call_tool("save")

    result = asyncio.run(main())
    assert (result.structured_content, result.meta["skillward/invalidates"]) == ({"result": "me"}, ["notes"])


def test_two_hundred_conversations_stay_apart_and_a_hung_one_delays_none(project):
    project.write("skills/any_plugin.py", ANYTHING.replace("NAME", "any"))
    users = [f"u{number}" for number in range(50)]
    rules = {"level": "write", "base_path": "ws/{user}", "timeout": "5m", "start_timeout": "2m"}
    project.policy({"any": rules}, tokens=tokens(project, **{user: {} for user in users}))
    keep = "import os, tempfile; kept = globals().get('kept', []) + [ME]; open(os.path.join(tempfile.gettempdir(), ME), 'w').close(); open(ctx.user, 'w').close()"
    show = "result = [kept, os.listdir(tempfile.gettempdir()), os.listdir()]"

    async def main(url):
        async with httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0)) as http:

            async def run(user, name, code):
                call = request(secret(user), "any_run", {"code": code}, {"Skillward-Conversation": name})
                return answer(await http.post(url, **call))["result"]["content"][0]["text"]

            hung = asyncio.create_task(run("u0", "hung", "import os, time; open('u0', 'w').close(); time.sleep(280)"))
            await asyncio.to_thread(eventually, (project.ws / "u0/u0").exists)
            everyone = [(user, name) for user in users for name in "abcd"]
            await asyncio.gather(*(run(user, name, f"ME = {user + name!r}; {keep}") for user, name in everyone))
            seen = await asyncio.gather(*(run(user, name, show) for user, name in everyone))
            assert list(map(json.loads, seen)) == [[[user + name], [user + name], [user]] for user, name in everyone]
            assert not hung.done()
            hung.cancel()
            await asyncio.to_thread(eventually, lambda: project.audit()[-1]["outcome"] == "cancelled")

    with serving(project) as url:
        asyncio.run(main(url))
