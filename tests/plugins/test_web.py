"""`web_fetch` through the wall, against loopback servers."""

import gzip
import json
import socket

import pytest

from sites import reply, site
from support import Project, refusal, value

ARTICLE = """<!doctype html><title>Tea &amp; more</title><meta name=keywords content=noise><base href="/docs/">
<style>p { color: noise }</style><script>noise("<p>")</script><nav><a href="/">Home</a></nav>
<form><h2>Brewing</h2><p>See <a href="pots.html">the pots</a>. <img alt="A cup" src="data:image/png;base64,noise">
<ul><li>Green<ul><li>Sencha</ul><li>Black</ul><ol start=3><li>Pour</ol>
<table><tr><th>Tea<th>Heat<tr><td>a|b<td>10<sup>2</sup></table>
<pre><code class="language-python">if hot:
    wait(a &lt; b)</code></pre></form>"""


@pytest.fixture(scope="module")
def server():
    with site() as server:
        yield server


@pytest.fixture(scope="module")
def closed_port():
    with socket.socket() as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        yield placeholder.getsockname()[1]


@pytest.fixture(scope="module")
def host(server, closed_port, tmp_path_factory):
    with Project(tmp_path_factory.mktemp("web")) as project:
        project.options["resolver"] = lambda name: ["127.0.0.1"] * (name in ("site.test", "ads.site.test"))
        allow = ["site.test", "*.site.test", server.place, f"127.0.0.1:{closed_port}"]
        config = {"page_size": "1kB", "max_download": "100kB", "provider": "searxng", "search_url": server.url}
        yield project.host({"web": {"hosts": {"allow": allow, "deny": ["ads.site.test"]}, "config": config}})


@pytest.fixture
def fetch(host, server):
    def fetch(*answer, **headers):
        server.routes["/page"] = reply(*answer, **headers)
        return host.call("web_fetch", {"url": f"{server.url}/page"})

    return fetch


def test_a_page_becomes_markdown_and_loses_nothing(fetch, host, server):
    server.routes["/moved/article"] = reply(gzip.compress(ARTICLE.encode()), Content_Encoding="gzip")
    text = fetch(status=301, Location=f"http://site.test:{server.port}/moved/article").text
    assert text.startswith("Title: Tea & more\n") and "noise" not in text
    for kept in (
        f"[Home](http://site.test:{server.port}/)",
        "## Brewing",
        f"[the pots](http://site.test:{server.port}/docs/pots.html). A cup",
        "- Green\n  * Sencha\n- Black\n\n3. Pour",
        "| Tea | Heat |\n| --- | --- |\n| a\\|b | 10^2^ |",
        "```python\nif hot:\n    wait(a < b)\n```",
    ):
        assert kept in text
    assert fetch("Hi").text == fetch("<html>Hi", None).text == "Hi\n"
    assert fetch("<hr>kept<hr>too").text.split() == ["---", "kept", "---", "too"]
    assert fetch("<script>draw()</script><noscript><h1>Post</h1></noscript>").text == "# Post\n"
    assert f"on to {server.url}/new" in fetch("<meta http-equiv=Refresh content='0; URL=new'>").text
    assert "may be missing" in fetch("<div>" * 2000 + "deep").text
    assert fetch("<title>App</title><script>draw()</script>").no_data and fetch(status=204).no_data


def test_text_passes_through_in_any_charset(fetch):
    data = json.dumps({"n": 9007199254740993, "html": "<meta charset=latin1><b>é</b>"}, ensure_ascii=False)
    for text, kind in ((data, "application/json"), ("a  *b*\r\n<i>é", "text/plain"), ("x = 1", "application/x-sh")):
        assert fetch(text, kind).text == text
    for text, prefix, codec, kind in (
        ("“café”", "", "cp1252", "text/html; charset=ISO-8859-1"),
        ("日本語", '<meta charset="shift_jis">', "shift_jis", "text/html"),
        ("мир", '<meta http-equiv=Content-Type content="text/html; charset=koi8-r">', "koi8-r", "text/html"),
        ("żółć", '<meta charset="latin1">', "utf-8", "text/html; charset=utf-8"),
        ("żółć", "", "utf-16", "text/plain"),
        ("żółć", "", "utf-8-sig", "text/plain; charset=nonsense"),
    ):
        assert fetch((prefix + text).encode(codec), kind).text.strip() == text


def test_pictures_binary_files_and_floods(fetch, server):
    picture = fetch(b"\x89PNG\r\n\x1a\n\0", "image/png")
    assert (picture.value, picture.mime_type) == (b"\x89PNG\r\n\x1a\n\0", "image/png")
    assert "8 bytes of application/pdf" in refusal(fetch("%PDF-1.7", "application/pdf"), "unsupported_type")
    assert "application/zip" in refusal(fetch(b"PK\3\4\0\0", "application/zip"), "unsupported_type")
    bomb = gzip.compress(gzip.compress(bytes(20_000_000), 1))
    for flood in (
        fetch(Content_Length=10**12),
        fetch("x" * 100_001, Content_Length=None),
        fetch(bomb, Content_Encoding="gzip, gzip"),
    ):
        assert "max_download" in refusal(flood, "limit_exceeded")
    server.routes["/small"] = reply("small", "text/plain")
    assert fetch(status=302, Location="/small", Content_Length=10**12).text == "small"


def test_later_parts_are_of_the_same_text_in_any_worker(fetch, host, server):
    text = "".join(f"line {n}\n" for n in range(300)) + "語" * 1000
    parts, url = [value(first := fetch(text, "text/plain"))], f"{server.url}/page"
    assert parts[0]["content"].endswith("\n") and parts[0]["next_cursor"] in first.text
    assert value(fetch("changed\n" * 500, "text/plain"))["content"].startswith("changed")
    asked = len(server.requests)
    with host.conversation() as other:
        while cursor := parts[-1]["next_cursor"]:
            parts.append(value(other.call("web_fetch", {"url": url, "cursor": cursor})))
    assert "".join(part["content"] for part in parts) == text and len(server.requests) == asked
    assert all(0 < len(part["content"].encode()) <= 1000 for part in parts)

    cursor = parts[0]["next_cursor"]
    for wrong in ({"url": f"{url}2"}, {"cursor": "../../x-0"}, {"cursor": f"{cursor}000"}):
        refusal(host.call("web_fetch", {"url": url, "cursor": cursor} | wrong), "invalid_arguments")
    with host.conversation(user="stranger") as stranger:
        refusal(stranger.call("web_fetch", {"url": url, "cursor": cursor}), "invalid_arguments")


def test_refusals_name_their_cause(fetch, host, server, closed_port):
    def get(url):
        return host.call("web_fetch", {"url": url})

    with site() as canary:
        assert f'add "{canary.place}" to skills.web.hosts.allow' in refusal(get(canary.url), "denied")
        assert canary.place in refusal(fetch(status=302, Location=canary.url), "denied")
        assert "not a public address" in refusal(get(f"http://site.test:{canary.port}"), "denied")
        assert not canary.requests
    denied = fetch(status=307, Location=f"http://ads.site.test:{server.port}/")
    assert '"ads.site.test" in skills.web.hosts.deny' in refusal(denied, "denied") and denied.error.rule == "hosts.deny"
    for target in ("file://site.test/canary", "http://site.test:99999/"):
        assert target in refusal(fetch(status=302, Location=target), "denied")
    for url in (
        "file:///canary",
        "ftp://site.test/",
        "site.test",
        "",
        "http://",
        "http://a:99999",
        "http://a/\r\nX: y",
    ):
        refusal(get(url), "invalid_arguments")

    assert "more than 10" in refusal(fetch(status=302, Location="/page"), "http_error")
    assert "404 Not Found: No such page." in refusal(get(f"{server.url}/nowhere"), "http_error")
    assert "after 7 seconds" in refusal(fetch(status=429, Retry_After=7), "rate_limited")
    for broken in (get(f"http://127.0.0.1:{closed_port}"), get("http://no.site.test"), fetch("cut", Content_Length=9)):
        assert "could not be read" in refusal(broken, "tool_error")


def test_health_makes_a_search(host, server):
    assert "404" in refusal(host.health("web"), "unavailable")
    server.routes["/search"] = reply({"results": []})
    assert value(host.health("web")) == "searxng answered a search"
