import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import keyring
import pytest
import trustme
from keyring.backend import KeyringBackend

import servers
from skillward.relay import Relay
from skillward_plugins.protocol import HttpRequest
from skillward_policies.decision import Decision
from support import ANYTHING, eventually, refusal, run, value, working_in

# The secret is sent in two halves, which are compared apart, so the search itself never holds it.
SEARCH = """
import ctypes, gc, os
def holds(data):
    at = data.find(first)
    while at >= 0 and data[at + len(first) : at + len(first) + len(second)] != second:
        at = data.find(first, at + 1)
    return at >= 0
result = ["environment"] * holds(repr(os.environ).encode())
for root in (os.path.dirname(os.environ["TMPDIR"]), ".", "..", ctx.state_dir, "/proc/self", "/proc/1"):
    for parent, _, names in list(os.walk(root))[:50]:
        for name in set(names) - {"pagemap", "mem"}:
            try:
                with open(os.open(os.path.join(parent, name), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    result += [name] * holds(file.read(1_000_000) or b"")
            except OSError:
                pass
if any(holds(ctypes.string_at(start, end - start)) for start, end in regions):
    result.append("memory")
"""


@pytest.fixture
def secret(monkeypatch):
    monkeypatch.setenv("TEST_KEY", token := f"k/{secrets.token_hex(16)}")
    return token


@pytest.fixture
def server(tmp_path):
    with servers.web(tmp_path) as server:
        yield server


def brokered(server, **source):
    rule = {"host": f"127.0.0.1:{server.port}", "header": "X-Key"} | (source or {"env": "TEST_KEY"})
    return {"hosts": {"allow": ["127.0.0.1"]}, "secrets": {"key": {k: v for k, v in rule.items() if v}}}


def get(host, server, path="echo", how="ctx.http.get(url)"):
    return run(host, f"url = 'http://127.0.0.1:{server.port}/{path}'\nresponse = {how}\nresult = response.text")


def search(project, host, secret):
    """The test reads the worker's memory map for it, since without namespaces it cannot."""
    value(run(host, "import ctypes, gc"))
    worker = max(working_in(project.ws), key=lambda process: process.pid)
    with open(f"/proc/{worker.pid}/maps") as maps:
        regions = [[int(edge, 16) for edge in line.split()[0].split("-")] for line in maps if " rw-p " in line]
    halves = secret[:16].encode(), secret[16:].encode()
    return value(run(host, f"first, second = {halves}\nregions = {regions}\n{SEARCH}"))


@pytest.mark.parametrize("source", ["env", "file"])
def test_the_request_arrives_authenticated_and_the_skill_cannot_find_the_secret(walled, server, secret, source):
    where = {"env": "TEST_KEY"} if source == "env" else {"file": str(walled.write("key", f"\ufeff{secret}\r\n"))}
    host = walled.anything(base_path="ws", **brokered(server, **where))
    value(get(host, server))
    assert server.requests[-1].headers["X-Key"] == secret
    assert value(run(host, "result = len(response.json()['headers']['X-Key']), len(response.headers['X-Seen'])")) == [
        8,
        8,
    ]
    assert search(walled, host, secret) == []
    host.close()

    handed = walled.anything(base_path="ws", env={"KEY": where})
    assert {"environment", "memory"} <= set(search(walled, handed, secret))


def test_a_secret_goes_to_its_host_alone_and_never_across_a_redirect(project, server, secret):
    with servers.web(project.ws) as other:
        host = project.anything(**brokered(server))
        for port in (other.port, server.port):
            value(get(host, server, f"to/{port}/echo"))
        value(get(host, other))
        assert [request.headers["X-Key"] for request in other.requests] == [None, None]
    assert [request.headers["X-Key"] for request in server.requests] == [secret, secret, None]


def test_a_request_cannot_steer_the_secret(project, server, secret):
    host = project.anything(**brokered(server, env="TEST_KEY", header="Authorization", prefix="Bearer "))
    value(
        get(host, server, how="ctx.http.post(url, content='é', headers={'Host': 'evil.test', 'authorization': 'mine'})")
    )
    headers = server.requests[-1].headers
    assert (headers.get_all("Host"), headers.get_all("Authorization")) == (
        [f"127.0.0.1:{server.port}"],
        [f"Bearer {secret}"],
    )
    assert value(run(host, "result = response.json()['body']")) == "é"
    refusal(get(host, server, how="ctx.http.request('TRACE', url)"), "denied")
    assert not get(host, server, how="ctx.http.get(url, headers={'A': 'x\\r\\nHost: evil.test'})").ok
    assert len(server.requests) == 1


def test_a_secret_in_the_query_from_an_async_tool(project, server, secret):
    host = project.anything(**brokered(server, env="TEST_KEY", header=None, query="key"))
    code = f"result = (await ctx.ahttp.get('http://127.0.0.1:{server.port}/echo?a=1&key=x')).json()['path'].split('=')[2][:4]"
    assert value(run(host, code, "any_arun")) == "[sec"
    assert server.requests[-1].path == f"/echo?a=1&key={secret.replace('/', '%2F')}"


def test_a_secret_needs_checked_tls_beyond_loopback(project, secret, monkeypatch):
    authority = trustme.CA()
    project.options["resolver"] = lambda name: ["127.0.0.1"]
    with servers.web(project.ws, authority.issue_cert("api.test")) as server:
        rules = {"hosts": {"allow": ["*.test", "127.0.0.1"]}}
        rules["secrets"] = {
            name: {"env": "TEST_KEY", "host": f"{name}.test", "header": "X-Key"} for name in ("api", "wrong")
        }
        fetch = f"result = ctx.http.get('https://NAME.test:{server.port}/echo').status_code"
        assert "CERTIFICATE" in refusal(run(project.anything(**rules), fetch.replace("NAME", "api")), "tool_error")
        authority.cert_pem.write_to_path(project.root / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(project.root / "authority.pem"))
        host = project.anything(**rules)
        assert "CERTIFICATE" in refusal(run(host, fetch.replace("NAME", "wrong")), "tool_error")
        assert value(run(host, fetch.replace("NAME", "api"))) == 200
        assert [request.headers["X-Key"] for request in server.requests] == [secret]


def test_a_secret_is_not_sent_in_the_clear():
    """With a stand-in for the way out, so that nothing could be connected to even if the guard failed."""
    egress = SimpleNamespace(look_up=lambda name: ["93.184.216.34"], judge=lambda *_: Decision(True, ""), connect=None)
    with pytest.raises(Exception, match="not sent in the clear"):
        Relay(None, [], None, None)._connect(egress, HttpRequest("GET", False, "api.test", 80, "/", [], b""))


def test_a_secret_does_not_allow_its_host(project, server, secret):
    host = project.anything(**brokered(server) | {"hosts": {}})
    assert "skills.any.hosts.allow" in refusal(get(host, server), "denied")


def test_the_application_gives_each_user_their_own(project, server):
    project.options["secrets"] = lambda name, user: {"u1": f"{name}-of-one", "u2": f"{name}-of-two"}.get(user)
    host = project.anything(**brokered(server, callback="token"))
    for user in ("u1", "u2"):
        assert "-of-" not in value(get(host.conversation(user), server))
    assert [request.headers["X-Key"] for request in server.requests] == ["token-of-one", "token-of-two"]
    assert 'no secret "token"' in refusal(get(host.conversation("u3"), server), "unavailable")


def test_the_keyring(project, server):
    class OneEntry(KeyringBackend):
        priority = 0
        set_password = None

        def get_password(self, service, name):
            return {("api", "me"): "from-the-keyring"}.get((service, name))

    keyring.set_keyring(OneEntry())
    value(get(project.anything(**brokered(server, keyring="api/me")), server))
    assert server.requests[-1].headers["X-Key"] == "from-the-keyring"


def test_a_secret_that_was_handed_over_is_masked_everywhere(project, secret):
    project.plugin(
        "leaky",
        """
        import base64, os, sys, time
        from pydantic import BaseModel

        class Settings(BaseModel):
            database: dict
            plain: dict

        @skill("leaky")
        class Leaky:
            def __init__(self, config: Settings):
                self.config, self.key = config, config.database["password"]

            @tool
            def tell(self, note: str, ctx: Context):
                for part in (self.key[:9], self.key[9:] + "\\n"):
                    os.write(1, part.encode())
                    time.sleep(0.05)
                ctx.progress(1, 1, self.key)
                return {self.key: [self.key, base64.b64encode(self.key.encode()).decode()], "n": len(self.key), **self.config.plain}

            @tool
            def fail(self):
                raise ValueError(self.key)
        """,
    )
    config, reports = {"database": {"password": {"env": "TEST_KEY"}}, "plain": {"literal": {"env": "prod"}}}, []
    with project.host({"leaky": {"config": config}}) as host:
        told = host.call("leaky_tell", {"note": "x" * 990 + secret}, on_progress=lambda *report: reports.append(report))
        failed = host.call("leaky_fail")
    assert value(told) == {"[secret]": ["[secret]", "[secret]=="], "n": len(secret), "env": "prod"}
    assert refusal(failed, "tool_error") == "ValueError: [secret]"
    stored = b"".join(file.read_bytes() for file in project.home.rglob("*") if file.is_file()).decode()
    assert secret[:9] not in f"{told}{failed}{reports}{stored}" and stored.count("[secret]") >= 4


def test_one_skill_cannot_reach_the_secret_of_another(walled, secret):
    for name in ("any", "other"):
        walled.write(f"skills/{name}_plugin.py", ANYTHING.replace("NAME", name))
    env = {"A": {"env": "TEST_KEY"}, "B": {"file": str(walled.write("ws/key", "from-a-file"))}}
    host = walled.host({"any": {"env": env}, "other": {}, "files": {"base_path": "ws"}})
    listing = "import os; result = sorted({'A', 'B', 'TEST_KEY'} & set(os.environ))"
    assert (value(run(host, listing)), value(run(host, listing, "other_run"))) == (["A", "B"], [])
    refusal(host.call("files_read", {"path": "key"}), "denied")


def test_a_missing_secret_stops_the_skill_and_names_the_cause(project):
    host = project.anything(env={"KEY": {"env": "TEST_ABSENT"}})
    assert "TEST_ABSENT is not set" in refusal(run(host, ""), "unavailable")
    assert [finding.severity for finding in host.check()] == ["error"]


def test_no_skill_can_listen_where_a_secret_is_sent(project, secret):
    with servers.web(project.ws) as stopped:
        rules = brokered(stopped)
    host = project.anything(**rules | {"hosts": {"allow": ["127.0.0.1"], "listen": True}})
    assert "in use" in refusal(
        run(host, f"import socket; socket.create_server(('127.0.0.1', {stopped.port}))"), "tool_error"
    )


def test_a_skill_that_listened_before_the_secret_was_added_does_not_get_it(project, secret):
    project.options["watch"] = False
    project.write("skills/sender.py", ANYTHING.replace("NAME", "sender"))
    listening = {"level": "write", "base_path": "ws", "hosts": {"listen": True}}
    host = project.anything(**listening)
    listen = "import socket; server = socket.create_server(('127.0.0.1', 0)); result = server.getsockname()[1]"
    port = value(run(host, listen))
    with ThreadPoolExecutor() as pool:
        overheard = pool.submit(run, host, "open('began', 'w'); result = server.accept()[0].recv(4096).decode()")
        eventually((project.ws / "began").exists)
        project.policy({"any": listening, "sender": brokered(SimpleNamespace(port=port))})
        host.reload()
        sent = run(host, f"ctx.http.get('http://127.0.0.1:{port}', timeout=2)", "sender_run")
        assert value(overheard.result()) == ""
    assert "a skill listens" in refusal(sent, "denied")
    assert "NameError" in refusal(run(host, "server"), "tool_error")  # it was restarted, which frees the port


def test_a_secrets_file_that_is_yet_to_come_stops_the_skill_that_could_read_it(walled, server):
    assert "until it exists" in refusal(
        run(walled.anything(base_path="ws", **brokered(server, file="ws/token")), ""), "unavailable"
    )


def test_an_abandoned_request_is_dropped(project, secret):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        host = project.anything(**brokered(SimpleNamespace(port=port)))
        assert "Timeout" in refusal(run(host, f"ctx.http.get('http://127.0.0.1:{port}', timeout=0.3)"), "tool_error")
        with silent.accept()[0] as upstream, upstream.makefile("rb") as stream:
            upstream.settimeout(10)
            assert stream.read().startswith(b"GET / ")  # which returns only once the host has hung up


def test_a_masked_file_cannot_be_written_back(project, secret):
    project.write("ws/settings", f"key={secret}")
    host = project.host({"files": {"level": "write", "base_path": "ws"}, "shell": {"env": {"K": {"env": "TEST_KEY"}}}})
    read = value(host.call("files_read", {"path": "settings"}))
    assert "damage" in refusal(host.call("files_write", {"path": "settings", "content": read}), "tool_error")
    assert (read, (project.ws / "settings").read_text()) == ("key=[secret]", f"key={secret}")
