"""Real Chromium behind the wall. Its look-ups go to a fake resolver, and it may reach one loopback port."""

import struct
import zlib

from sites import reply, site
from support import Project, eventually, refusal, value, working_in

PAGE = """<body style="margin:0;height:9000px;background:red"><img hidden src="{canary}/a.png">
<iframe hidden src="http://ads.site.test:{port}/ad"></iframe><iframe style="border:0" src="file://{file}"></iframe>
<script>alert("!"); new WebSocket("{socket}"); fetch("{canary}/b")
fetch("/colour").then(answer => answer.text()).then(colour => document.body.style.background = colour)</script>"""


def size_and_corner(png):
    """No PNG filter changes the first pixel."""
    return *struct.unpack(">II", png[16:24]), zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :], 4)[1:]


def browser(project, server):
    project.options["resolver"] = lambda name: ["127.0.0.1"] * name.endswith("site.test")
    hosts = {"allow": ["site.test", "*.site.test", server.place], "deny": ["ads.site.test"]}
    rules = {"level": "execute", "commands": {"allow": ["chromium-headless-shell"]}, "hosts": hosts, "memory": "1GB"}
    faults = {"unlisted": {"config": {"program": "git"}}, "absent": {"config": {"program": "no-such-browser"}}}
    agents = {name: {"skills": {"browser": table}} for name, table in faults.items()}
    return project.host({"browser": rules | {"base_path": "ws"}}, agents=agents)


def test_scripts_run_and_every_request_meets_the_host_rules(walled):
    server, canary = walled.enter_context(site()), walled.enter_context(site())
    file = walled.write("ws/canary.html", "<body style='background:red'>")  # it would cover the corner
    places = {"canary": canary.url, "socket": f"ws://{canary.place}", "port": server.port, "file": file}
    server.routes |= {"/page": reply(PAGE.format(**places)), "/colour": reply("#0080ff")}
    server.routes["/"] = reply("<script>location.replace('/page')</script>")
    arguments = {"url": f"http://site.test:{server.port}/", "width": 200, "full_page": True}
    result = browser(walled, server).call("browser_screenshot", arguments)
    assert size_and_corner(value(result)) == (200, 8000, b"\x00\x80\xff") and result.mime_type == "image/png"
    assert all(words in result.text for words in ("/page\n", canary.place, "ads.site.test", "of 9,000 pixels"))
    assert not canary.requests and "/ad" not in [request.path for request in server.requests]
    eventually(lambda: not [p for p in working_in(walled.ws) if p.is_running() and "chromium" in p.name()])


def test_refusals_name_their_cause(tmp_path):
    with Project(tmp_path) as project, site() as server:
        host, file = browser(project, server), project.write("ws/canary.html", "canary")

        def shoot(*answer, **headers):
            server.routes["/"] = reply(*answer, **headers)
            return host.call("browser_screenshot", {"url": server.url})

        missing = shoot("<body style='background:#010203'>", status=404)
        assert size_and_corner(value(missing)) == (1280, 800, b"\1\2\3") and "answered 404" in missing.text
        denied = shoot(status=302, Location=f"http://ads.site.test:{server.port}/")
        assert '"ads.site.test" in skills.browser.hosts.deny' in refusal(denied, "denied")
        assert "UNSAFE_REDIRECT" in refusal(shoot(status=302, Location=file.as_uri()), "tool_error")
        refusal(shoot(b"PK\3\4", "application/zip"), "unsupported_type")
        for url in (file.as_uri(), f"view-source:{server.url}", "chrome://version", "--version"):
            refusal(host.call("browser_screenshot", {"url": url}), "invalid_arguments")
        assert "Chrome/" in value(host.health("browser"))

        for agent, code, words in (("unlisted", "denied", "commands.allow"), ("absent", "unavailable", "install it")):
            with host.conversation(agent=agent) as chat:
                assert words in refusal(chat.call("browser_screenshot", {"url": server.url}), code)
