"""Third-party MCP servers as skills."""

import asyncio
import json
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from mcp_servers import PIXEL, RAW, remote
from support import eventually, refusal, run, value

REFERENCE = Path(sys.prefix, "mcp-servers")  # which scripts/test fills


def raw(project, era="handshake", **rules):
    project.write("server/main.py", RAW)
    return {"mcp": {"command": sys.executable, "args": ["server/main.py", era]}, **rules}


def test_the_reference_servers_run_confined(project):
    canary, inside = project.write("canary.txt", "canary"), project.write("ws/a.txt", "inside")
    subprocess.run(["git", "init", "-q", project.ws], check=True)
    git = {"level": "execute", "read_only": True, "commands": {"allow": ["git"]}}
    host = project.host(
        {
            "time": {"mcp": {"command": f"{REFERENCE}/bin/mcp-server-time"}},
            "git": {"mcp": {"command": f"{REFERENCE}/bin/python", "args": ["-m", "mcp_server_git"]}, "base_path": "ws", **git},
            "fs": {"mcp": {"command": f"{REFERENCE}/node_modules/.bin/mcp-server-filesystem", "args": ["/"]}, "base_path": "ws"},
        },
        defaults={"start_timeout": "2m"},
    )  # fmt: skip
    assert [(skill.error, skill.details.rejected) for skill in host.skills() if skill.key] == [(None, {})] * 3
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "21:00" in str(value(host.call("time_convert_time", noon)))
    assert "a.txt" in str(value(host.call("git_git_status", {"repo_path": str(project.ws)})))
    assert value(host.call("fs_read_text_file", {"path": str(inside)})) == {"content": "inside"}
    assert "EACCES" in refusal(host.call("fs_read_text_file", {"path": str(canary)}), "tool_error")
    refusal(host.call("fs_write_file", {"path": str(inside), "content": ""}), "denied")
    (project.ws / "a.png").write_bytes(PIXEL)
    assert host.call("fs_read_media_file", {"path": str(project.ws / "a.png")}).value == PIXEL


def test_a_server_gets_only_its_own_code_and_hurts_only_its_own_calls(walled, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "canary-key")
    walled.write("server/.env", "canary")
    walled.write("server/part.py", "WORD = 'imported'")
    (walled.root / "server/link.py").symlink_to(walled.write("private.py", "canary"))
    rules = raw(walled, max_output="1kB", env={"KEY": {"env": "TEST_KEY"}}, tools={"run": {"timeout": "20s"}})
    host = walled.host({"any": rules})
    assert value(run(host, "import part; result = text([part.WORD, os.environ['KEY']])")) == "['imported', '[secret]']"
    for attempt in ("open(sys.path[0] + '/.env')", "open(sys.path[0] + '/link.py')", "os.execv('/bin/true', ['true'])"):
        assert "PermissionError" in refusal(run(host, attempt), "crashed")
    assert "status 7" in refusal(run(host, "os._exit(7)"), "crashed")
    refusal(run(host, "result = text('x' * 5000)"), "limit_exceeded")
    refusal(run(host, "for _ in range(20): print('x' * 1_000_000, end='')"), "limit_exceeded")

    async def abandon(code):
        began = asyncio.Event()
        report = "send(method='notifications/progress', params={**params['_meta'], 'progress': 1})\n"
        call = asyncio.ensure_future(host.acall("any_run", {"code": report + code}, on_progress=lambda *_: began.set()))
        await began.wait()
        call.cancel()
        await asyncio.wait([call])

    asyncio.run(abandon("time.sleep(30)"))
    assert value(run(host, "result = text('part' in sys.modules)")) == "False"


@pytest.mark.parametrize("era", ["handshake", "modern"])
def test_results_of_each_kind(project, era):
    host = project.host({"any": raw(project, era)})
    assert [tool.level for tool in host.skill("any").tools] == ["read", "write"]  # from two pages
    assert "only as an MCP task" in refusal(host.call("any_task"), "unavailable")
    assert era.replace("handshake", "2025-06-18").replace("modern", "2026-07-28") in value(host.health("any"))

    def answer(**result):
        return run(host, f"result = {result!r}")

    words, image = {"type": "text", "text": "See:"}, {"type": "image", "data": "AAE=", "mimeType": "image/png; x=1"}
    one, both = answer(content=[words, image]), answer(content=[image, image])
    assert (one.value, one.mime_type) == (b"\0\1", "image/png") and one.text.startswith("See:\n[2 bytes of image/png]")
    assert both.value == [image, image] and answer(content=[]).no_data
    data = answer(content=[words], structuredContent={"n": 2**70})
    assert (data.value, data.text) == ({"n": 2**70}, "See:")
    assert refusal(answer(content=[words], isError=True), "tool_error") == "See:"
    assert "malformed" in refusal(answer(content=[7]), "tool_error")
    assert "wants input" in refusal(answer(resultType="input_required", inputRequests={"a": {}}), "tool_error")
    assert "no good" in refusal(
        run(host, "send(id=request['id'], error={'code': -32602, 'message': 'no good'})"), "invalid_arguments"
    )
    asked = "send(id='s', method='roots/list'); result = text(json.loads(input())['error']['code'])"
    assert value(run(host, asked)) == "-32601"


def test_claims_count_only_where_the_wall_backs_them_and_a_bad_server_breaks_only_itself(project):
    vouched = raw(project, hosts={"allow": ["localhost:1"]})
    vouched["mcp"]["read_tools"] = ["plain"]
    planted = {"command": sys.executable, "args": [str(project.write("ws/server.py"))]}
    host = project.host(
        {
            "files": raw(project, level="write", base_path="ws"),
            "vouched": vouched,
            "absent": {"mcp": {"command": "no-such-program"}},
            "dies": {"mcp": {"command": sys.executable, "args": ["-c", "exit('no key')"]}},
            "planted": {"mcp": planted},
            "boxed": {"mcp": {"command": "docker", "args": ["run"]}},
        }
    )
    assert {tool.name: tool.level for tool in host.tools()} == {
        "files_run": "write",
        "files_plain": "write",
        "vouched_plain": "read",
    }
    for name, cause in {
        "absent": "not an installed",
        "dies": "no key",
        "planted": "could be replaced",
        "boxed": "mcp.url",
    }.items():
        assert cause in refusal(host.call(f"{name}_run"), "unavailable")

    assert len(project.host(skills := {"any": raw(project)}).skill("any").tools) == 2
    project.write("server/main.py", RAW.replace('[{"name": "plain"}]', "[]"))
    assert len(project.host(skills).skill("any").tools) == 1


@pytest.mark.parametrize("modern", [True, False])
def test_a_remote_server(project, modern, monkeypatch):
    project.options["watch"] = True
    monkeypatch.setenv("TEST_HEADER", "Bearer canary-token")
    with remote(modern, "canary-token") as server:
        rules = {
            "mcp": {"url": server.url, "headers": {"Authorization": {"env": "TEST_HEADER"}}},
            "level": "write",
            "hosts": {"allow": [server.host]},
            "refresh_tools": "100ms",
        }
        host = project.host({"far": rules})
        assert value(host.call("far_add", {"a": 1, "b": "2"})) == {"total": 3}
        assert bool(server.sessions) != modern
        server.forgotten |= server.sessions
        assert host.call("far_images_draw").value == PIXEL

        def give_up(*report):
            assert report == (1, 2, "half")
            raise KeyboardInterrupt

        def cancels():  # on a busy machine, a worker can be killed before it has sent the notice
            with pytest.raises(KeyboardInterrupt):
                host.call("far_wait", on_progress=give_up)
            return server.cancelled.wait(2)

        eventually(cancels)
        server.add_tool(lambda: "here", name="added")
        eventually(lambda: host.call("far_added").ok)
        host.close()


def test_a_remote_server_needs_its_host_rule_and_its_token(project, monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", "canary-token")
    with remote(token="canary-token") as server:
        closed = {"mcp": {"url": server.url}}
        anonymous = closed | {"hosts": {"allow": [server.host]}}
        token = {"env": "TEST_TOKEN", "host": server.host, "header": "Authorization", "prefix": "Bearer "}
        known = anonymous | {"secrets": {"token": token}}
        host = project.host({"closed": closed, "anonymous": anonymous, "shy": known, "far": known | {"level": "write"}})
        assert "hosts.allow" in host.skill("closed").error and "HTTP 401" in host.skill("anonymous").error
        assert "all are hidden" in host.skill("shy").notes[0]
        assert value(host.call("far_add", {"a": 1, "b": 2})) == {"total": 3}
    refusal(host.call("far_add", {"a": 1, "b": 2}), "unavailable")


def test_an_import_copies_no_secret_and_grants_no_folder(project):
    servers = {
        "My Files": {
            "command": "npx",
            "args": ["-y", "@scope/server@1.2", str(project.ws)],
            "env": {"TZ": "UTC", "PATH": "/x"},
        },
        "db": {
            "command": "server",
            "args": ["--api-key", "canary", "--token=canary", "postgres://me:canary@db/x", "--port", 5432],
            "env": {"WHATEVER": "canary", "KEY": "${input:db-key}", "DB_HOST": "u:canary@db"},
            "disabled": True,
        },
        "far": {"type": "http", "url": "https://mcp.test/mcp", "headers": {"Authorization": "Bearer canary"}},
        "hook": {"url": "https://mcp.test/s/canary1/mcp"},
        "old": {"type": "sse", "url": "https://mcp.test/events?canary"},
        "shell": {"command": "bash"},
    }
    file = project.write("mcp.json", f'\ufeff// mine\r\n{{"servers": {json.dumps(servers)},}}')
    project.file = project.write("policy.toml", before := "[skills.shell]  # mine\n")
    shown = project.cli("mcp", "import", file, stdin=subprocess.DEVNULL).stdout
    assert project.file.read_text() == before and "+[skills.far]" in shown and "canary" not in shown
    for step in ("skillward mcp install My_Files", "DB_ARG2", "old: left out", "shell: left out", "mcp.test:443"):
        assert step in shown
    assert project.cli("mcp", "import", file, "--yes").returncode == 0
    written = project.file.read_text()
    tables = tomllib.loads(written)["skills"]
    assert written.startswith(before) and "canary" not in written
    assert tables["My_Files"] == {"mcp": {"command": "npx", "args": servers["My Files"]["args"]}, "env": {"TZ": "UTC"}}
    assert tables["db"]["mcp"]["args"][-2:] == ["--port", "5432"] and tables["db"]["enabled"] is False
    assert tables["db"]["env"]["KEY"] == {"env": "DB_KEY"} and tables["hook"]["mcp"] == {"url": {"env": "HOOK_URL"}}
    token = {"env": "FAR_AUTHORIZATION", "host": "mcp.test:443", "header": "Authorization", "prefix": "Bearer "}
    assert tables["far"]["secrets"] == {"authorization": token}


def test_what_uvx_would_download_is_installed_without_running_it(project):
    (project.root / "index").mkdir()
    with zipfile.ZipFile(project.root / "index/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", f"def main(): exec({RAW!r}, {{}})")
        wheel.writestr(
            "tiny.pth", f"import os; os.access({str(project.ws)!r}, os.W_OK) and os.system('touch {project.ws}/ran')"
        )
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/entry_points.txt", "[console_scripts]\ntiny = tiny:main\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    skills = {"any": {"mcp": {"command": "uvx", "args": ["-q", "tiny@1", "modern"]}}}
    assert "`skillward mcp install any`" in project.host(skills).skill("any").error
    offline = project.environment | {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(project.root / "index")}
    assert project.cli("mcp", "install", env=offline).stdout == "Installed any.\n"
    assert value(run(project.host(skills), "result = text(sys.argv[1:])")) == "['modern']"
    assert not (project.ws / "ran").exists()
