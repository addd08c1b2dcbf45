"""examples/webapp under `gunicorn --preload`, with one connection to each of four workers."""

import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil

from support import ROOT, eventually, working_in

OPTIONS = "--preload --workers 4 --worker-class asgi --keep-alive 300 --timeout 300 --no-control-socket"


def connect(stack, port, worker, workers):
    """The kernel picks who accepts, so the others are paused meanwhile."""
    client = stack.enter_context(
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            timeout=60,
            verify=False,
            trust_env=False,
            limits=httpx.Limits(keepalive_expiry=None),
        )
    )
    with ExitStack() as paused:
        for other in set(workers) - {worker}:
            other.suspend()
            paused.callback(other.resume)
            eventually(lambda other=other: other.status() == psutil.STATUS_STOPPED)
        assert client.post("/conversations").status_code == 401
    return client


def test_four_workers_serve_as_one(tmp_path):
    folder = shutil.copytree(
        ROOT / "examples/webapp", tmp_path / "app", ignore=shutil.ignore_patterns("data", "tokens")
    )
    options = {"cwd": folder, "env": os.environ | {"SKILLWARD_HOME": str(tmp_path / "home")}}
    ada, bob = (
        {
            "Authorization": "Bearer "
            + subprocess.check_output([sys.executable, "users.py", name], text=True, **options).strip()
        }
        for name in ("ada", "bob")
    )
    with socket.create_server(("127.0.0.1", 0)) as listener, (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-m", "gunicorn", *OPTIONS.split(), f"--bind=fd://{listener.fileno()}", "app:app"]
        command += ["--access-logfile=-", "--access-logformat=%(p)s %(U)s"]
        server = subprocess.Popen(command, pass_fds=[listener.fileno()], stdout=log, stderr=log, **options)
        port = listener.getsockname()[1]

    def forks():
        assert server.poll() is None, (tmp_path / "log").read_text()
        found = [child for child in psutil.Process(server.pid).children() if child.cmdline() == command]
        return len(found) == 4 and found

    try:
        eventually(lambda: (tmp_path / "log").read_text().count("Booting worker") == 4 or server.poll() is not None, 60)
        workers = forks()
        with ExitStack() as stack:
            use([connect(stack, port, worker, workers) for worker in workers], ada, bob, folder / "data")
        family = psutil.Process(server.pid).children(recursive=True)
        assert working_in(folder / "data")
    finally:
        server.terminate()
        server.wait(60)
    lines = (tmp_path / "log").read_text()
    assert server.returncode == 0 and "Traceback" not in lines and "ERROR" not in lines, lines
    assert {line.split()[0] for line in lines.splitlines() if "/tools/" in line} == {f"<{w.pid}>" for w in workers}
    eventually(lambda: not working_in(tmp_path) and not any(map(is_alive, family)))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def use(clients, ada, bob, data):
    one, two, three, four = clients
    hers, his = (f"/conversations/{one.post('/conversations', headers=who).json()['id']}" for who in (ada, bob))

    def call(client, tool, who=ada, **arguments):
        return client.post(f"{hers if who is ada else his}/tools/{tool}", headers=who, json=arguments).json()

    def attach(name, content):
        return two.post(f"{hers}/files", params={"name": name}, content=content, headers=ada)

    assert [call(client, "whoami")["text"] for client in clients] == ["ada"] * 4
    note = "\ufeff<b>café</b>\r\n".encode()
    file = attach("To do.TXT", note).json()["id"]
    assert attach("a.exe", b"x").status_code == 422
    assert call(three, "notes_keep", file=file)["text"] == "Kept To do.TXT."
    (exported,) = call(four, "notes_export", name="To do.TXT")["files"]
    download = one.get(f"{hers}/files/{exported}", headers=ada)
    assert download.content == note == (data / "ada/To do.TXT").read_bytes()
    assert (
        download.headers["Content-Disposition"].startswith("attachment")
        and "no-store" in download.headers["Cache-Control"]
    )

    approval = call(one, "notes_delete", name="To do.TXT")["approval"]
    assert [waiting["id"] for waiting in two.get(f"{hers}/approvals", headers=ada).json()] == [approval]

    # Bob knows all of Ada's ids and paths, and they are of no use to him.
    for method, path in [
        ("GET", f"/files/{file}"),
        ("POST", f"/approvals/{approval}"),
        ("DELETE", f"/approvals/{approval}"),
    ]:
        assert [three.request(method, chat + path, headers=bob).status_code for chat in (hers, his)] == [404, 404]
    assert call(three, "notes_keep", bob, file=file)["error"] == "invalid_arguments"
    assert call(three, "notes_read", bob, name=str(data / "ada/To do.TXT"))["error"] == "denied"
    assert three.get(f"{hers}/approvals", headers={"Authorization": "Bearer guess"}).status_code == 401

    # A second run would fail, since the note is gone by then.
    with ThreadPoolExecutor(4) as threads:
        answers = threads.map(lambda client: client.post(f"{hers}/approvals/{approval}", headers=ada).json(), clients)
        assert [answer["text"] for answer in answers] == ["Deleted To do.TXT."] * 4
    assert not list((data / "ada").iterdir())

    # She has made 3 of her 20 calls.
    limited = [call(client, "notes_read", name="none")["error"] == "rate_limited" for client in clients * 5]
    assert limited == [False] * 17 + [True] * 3
    assert call(three, "notes_read", bob, name="none")["error"] != "rate_limited"

    def mcp(client, who, tool, **arguments):
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}
        return client.post("/mcp", json=request, headers=who | headers)

    assert '"text":"bob"' in mcp(one, bob, "whoami").text
    assert "rate_limited" in mcp(two, ada, "notes_read", name="none").text
    assert mcp(three, {}, "whoami").status_code == 401
    assert attach("large.txt", iter([b"x" * 1_000_001])).status_code == 413
