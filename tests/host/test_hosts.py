"""Unmodified clients reach an allowed loopback server by name, and no other."""

import socket
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import trustme

import servers
from support import EVERY_WALL, Project, refusal, run, value

WEB_CLIENTS = {
    "urllib": "import urllib.request; result = urllib.request.urlopen(url).read().decode()",
    "requests": "import requests; result = requests.get(url).text",
    "httpx": "import httpx; result = httpx.get(url, follow_redirects=True).text",
    "aiohttp": """
import aiohttp, asyncio
async def get():
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        return await response.text()
result = asyncio.run(get())""",
    "ctx.http": "result = ctx.http.get(url).text",
    "curl": "import subprocess; result = subprocess.check_output(['curl', '-fsSL', url], text=True)",
    "git": """
import subprocess, tempfile
subprocess.run(['git', 'clone', '-q', url.replace('hello', '.git'), folder := tempfile.mkdtemp()], check=True)
result = open(folder + '/hello').read()""",
    "node": """
import subprocess
script = 'fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))'
result = subprocess.check_output(['node', '-e', script, url], text=True)""",
}
OTHER_CLIENTS = {
    "smtplib": (
        "mail",
        "import smtplib; result = smtplib.SMTP(name, port).sendmail('a@b.test', 'c@d.test', 'x') == {}",
    ),
    "psycopg": (
        "database",
        "import psycopg; result = psycopg.connect(host=name, port=port, user='test', dbname='postgres')"
        ".execute('select true').fetchone()[0]",
    ),
    "raw TCP": ("mail", "import socket; s = socket.socket(); s.connect((name, port)); result = s.recv(3) == b'220'"),
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    site, authority = tmp_path_factory.mktemp("site"), trustme.CA()
    (site / "hello").write_text("hello")
    commit = (
        "git init -q && git add hello && git -c user.name=t -c user.email=t@t commit -qm t && git update-server-info"
    )
    subprocess.run(commit, shell=True, cwd=site, check=True)
    authority.cert_pem.write_to_path(site / "authority.pem")
    certificate = authority.issue_cert("localhost", "api.test", "other.test")
    with ExitStack() as stack:
        database, database_socket = stack.enter_context(servers.postgres())
        yield SimpleNamespace(
            authority=str(site / "authority.pem"),
            allowed={
                "http": stack.enter_context(servers.web(site)),
                "https": stack.enter_context(servers.web(site, certificate)),
            },
            second={
                "http": stack.enter_context(servers.web(site)),
                "https": stack.enter_context(servers.web(site, certificate)),
            },
            mail=stack.enter_context(servers.smtp()),
            database=database,
            database_socket=database_socket,
        )


@pytest.fixture(scope="module", params=[name for name in EVERY_WALL if name != "namespaces-abi4"])
def walls(request, world, tmp_path_factory):
    """One skill may reach the allowed servers. Another is the same, but has only some other port."""
    variables = "SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS"
    rules = {
        "level": "execute",
        "commands": {"allow": ["curl", "git", "node"]},
        "paths": {"read": [world.authority]},
        "env": dict.fromkeys(variables.split(), world.authority),
    }
    ports = [server.port for server in world.allowed.values()] + [world.mail, world.database]
    with Project(tmp_path_factory.mktemp("hosts"), EVERY_WALL[request.param]) as project:
        project.options["resolver"] = lambda name: ["127.0.0.1"]
        allow = [f"{host}:{port}" for host in ("localhost", "api.test") for port in ports]
        yield (
            project.anything(**rules, hosts={"allow": allow}),
            project.anything(**rules, hosts={"allow": ["localhost:1"]}),
        )


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("client", WEB_CLIENTS)
def test_a_web_client_reaches_the_allowed_server_alone(world, walls, client, scheme):
    def fetch(name, port, path="hello"):
        return run(walls[0], f"url = '{scheme}://{name}:{port}/{path}'\n{WEB_CLIENTS[client]}")

    allowed, second = world.allowed[scheme], world.second[scheme]
    assert value(fetch("localhost", allowed.port)) == "hello"
    assert value(fetch("api.test", allowed.port, f"to/{allowed.port}/hello")) == "hello"
    for place in (
        ("api.test", second.port),
        ("api.test", allowed.port, f"to/{second.port}/hello"),
        ("other.test", allowed.port),
    ):
        result = fetch(*place)
        if client in ("curl", "git", "node"):
            assert "CalledProcessError" in refusal(result, "tool_error")
        else:
            assert f'add "{place[0]}:' in refusal(result, "denied")
    assert second.requests == []


def test_certificates_are_checked(world, walls):
    code = f"url = 'https://127.0.0.1:{world.allowed['https'].port}/hello'\n{WEB_CLIENTS['urllib']}"
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(run(walls[0], code), "tool_error")


@pytest.mark.parametrize("client", OTHER_CLIENTS)
def test_another_client_reaches_its_server_only_if_allowed(world, walls, client):
    server, code = OTHER_CLIENTS[client]
    for name in ("localhost", "api.test"):
        attempt = f"name, port = {name!r}, {getattr(world, server)}\n{code}"
        assert value(run(walls[0], attempt)) is True
        assert not run(walls[1], attempt).ok


def test_a_unix_socket_needs_its_own_rule(walled, world):
    folder = world.database_socket.rpartition("/")[0]
    code = f"name, port = {folder!r}, {world.database}\n{OTHER_CLIENTS['psycopg'][1]}"
    assert value(run(walled.anything(hosts={"allow": [f"unix:{world.database_socket}"]}), code)) is True
    assert not run(walled.anything(hosts={"allow": ["localhost"]}), code).ok


def test_a_strangers_socket_in_the_workspace_stays_closed(walled):
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.bind(str(walled.ws / "s"))
        stranger.listen()
        host = walled.anything(level="write", base_path="ws")
        assert f"unix:{walled.ws}/s" in refusal(run(host, "import socket; socket.socket(1).connect('s')"), "denied")


def test_a_name_cannot_be_rebound_to_loopback(project, world):
    """The fake resolver's first answer is a public address. It is looked at, and never connected to."""
    answers, asked = iter([["93.184.216.34"], ["127.0.0.1"]]), []
    project.options["resolver"] = lambda name: asked.append(name) or next(answers)
    host, server = project.anything(hosts={"allow": ["rebind.test"]}), world.second["http"]
    assert value(run(host, "import socket; result = socket.gethostbyname('rebind.test')")) == "93.184.216.34"
    message = refusal(run(host, f"socket.create_connection(('rebind.test', {server.port}))"), "denied")
    assert "leads to 127.0.0.1, which is not a public address" in message

    refusal(run(host, f"socket.create_connection(('leak.test', {server.port}))"), "denied")
    assert asked == ["rebind.test"] * 2 and server.requests == []


def test_a_star_is_the_public_internet_only(project, world):
    port = world.second["http"].port
    project.options["resolver"] = lambda name: ["127.0.0.1"]
    host = project.anything(hosts={"allow": ["*"]})
    for name in ("127.0.0.1", "localhost", "any.test", "::ffff:127.0.0.1", "0.0.0.0", "2130706433"):
        refusal(run(host, f"import socket; socket.create_connection(({name!r}, {port}))"), "denied")


def test_each_connection_is_audited(project, world):
    allowed, second = world.allowed["http"].port, world.second["http"].port
    chat = project.anything(hosts={"allow": [f"127.0.0.1:{allowed}"]}).conversation("u1")
    for port in (allowed, second):
        run(chat, f"import socket; socket.socket().connect_ex(('127.0.0.1', {port}))")
    assert [(r["skill"], r["user"], r["address"], r["outcome"], r["rule"]) for r in project.audit("connection")] == [
        ("any", "u1", f"127.0.0.1:{allowed}", "ok", "hosts.allow"),
        ("any", "u1", f"127.0.0.1:{second}", "denied", "hosts.allow"),
    ]


def test_listening_is_on_loopback_and_opens_no_other_port(every_wall):
    serve = "import socket; server = socket.create_server(('0.0.0.0', 0)); result = address = server.getsockname()"
    assert "skills.any.hosts.listen" in refusal(run(every_wall.anything(), serve), "denied")

    host = every_wall.anything(hosts={"listen": True})
    address, port = value(run(host, serve))
    assert address == "127.0.0.1"
    with socket.create_connection((address, port)) as visitor:
        visitor.send(b"hi")
        assert value(run(host, "with server.accept()[0] as visitor: result = visitor.recv(2)")) == b"hi"
    value(run(host, "socket.create_connection(address).close(); server.close()"))
    with socket.create_server((address, port)):
        refusal(run(host, "socket.create_connection(address)"), "denied")


def test_a_link_cannot_redirect_a_rule_for_a_socket(walled):
    (walled.ws / "db.sock").symlink_to(walled.root / "elsewhere.sock")
    host = walled.anything(level="write", base_path="ws", hosts={"allow": ["unix:ws/db.sock"]})
    assert "link" in refusal(run(host, ""), "unavailable")
