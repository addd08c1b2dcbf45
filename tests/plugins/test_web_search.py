"""`web_search` against loopback servers that speak as each provider's SDK or source says it does."""

import re
import tomllib
from collections.abc import Callable
from typing import NamedTuple

import pytest

from sites import reply, site
from support import ROOT, Project, refusal, value

KEY, QUERY = "key-0123456789", 'thé & "milk"?'
HIT = {"title": "Tea", "url": "https://tea.example/"}


class Api(NamedTuple):
    route: str
    key: tuple[str, str] | None
    request: dict
    found: Callable
    hit: dict
    error: Callable
    spent: int | None = 402


APIS = {
    "exa": Api(
        "POST /search",
        ("x-api-key", KEY),
        {"query": QUERY, "numResults": 2, "contents": {"highlights": {"maxCharacters": 1000}}},
        lambda hits: {"requestId": "r1", "results": hits, "costDollars": {"total": 0.007}},
        {"id": "1", "publishedDate": "2026-03-04T00:00:00.000Z", "author": None, "highlights": ["Add\nmilk."]},
        lambda text: {"requestId": "r1", "error": text, "tag": "SOME_TAG"},
    ),
    "tavily": Api(
        "POST /search",
        ("Authorization", f"Bearer {KEY}"),
        {"query": QUERY, "max_results": 2},
        lambda hits: {"query": QUERY, "answer": None, "images": [], "results": hits, "response_time": 1.1},
        {"content": "Add\nmilk.", "score": 0.8, "raw_content": None},
        lambda text: {"detail": {"error": text}},
        432,
    ),
    "firecrawl": Api(
        "POST /v2/search",
        ("Authorization", f"Bearer {KEY}"),
        {"query": QUERY, "limit": 2},
        lambda hits: {"success": True, "data": {"web": hits} if hits else {}},
        {"description": "Add\nmilk.", "position": 1},
        lambda text: {"success": False, "error": text},
    ),
    "parallel": Api(
        "POST /v1/search",
        ("x-api-key", KEY),
        {
            "objective": QUERY,
            "search_queries": [QUERY],
            "advanced_settings": {"max_results": 2, "excerpt_settings": {"max_chars_per_result": 1000}},
        },
        lambda hits: {"search_id": "search_1", "session_id": "session_1", "results": hits, "warnings": None},
        {"excerpts": ["Add\nmilk."], "publish_date": "2026-03-04"},
        lambda text: {"type": "error", "error": {"ref_id": "r1", "message": text, "detail": None}},
    ),
    "searxng": Api(
        "GET /search",
        None,
        {"q": QUERY, "format": "json"},
        lambda hits: {"query": QUERY, "results": hits, "answers": [], "infoboxes": [], "unresponsive_engines": []},
        {"content": "Add\nmilk.", "engine": "wikipedia", "publishedDate": None},
        lambda text: {"error": text},
        None,
    ),
}


def documented_secret(provider):
    row = re.search(rf"(?m)^\| `{provider}` \| `(\{{.*\}})` \|", (ROOT / "docs/skills/web.md").read_text())
    return tomllib.loads(f"key = {row[1]}")["key"]


@pytest.fixture(scope="module")
def searching(tmp_path_factory):
    """One host. Each provider has a server, and an agent profile that chooses it."""
    with Project(tmp_path_factory.mktemp("search")) as project, pytest.MonkeyPatch.context() as patch:
        servers = {name: project.enter_context(site()) for name in APIS}
        secrets = {name: documented_secret(name) | {"host": servers[name].place} for name in APIS if APIS[name].key}
        for secret in secrets.values():
            patch.setenv(secret["env"], KEY)
        configs = {name: {"provider": name, "search_url": server.url} for name, server in servers.items()}
        configs |= {"nowhere": {"provider": "searxng"}, "unlisted": {"provider": "exa"}}
        rules = {"hosts": {"allow": [server.place for server in servers.values()]}, "secrets": secrets}
        agents = {name: {"skills": {"web": {"config": config}}} for name, config in configs.items()}
        yield project.host({"web": rules}, agents=agents), servers


@pytest.mark.parametrize("provider", APIS)
def test_a_provider(provider, searching, request):
    server, chat = searching[1][provider], searching[0].conversation(agent=provider)
    request.addfinalizer(chat.close)
    api, answers = APIS[provider], []
    method, path = api.route.split()

    def answer(request):
        if api.key and request.headers[api.key[0]] != api.key[1]:
            return reply(api.error("Invalid API key"), status=401)
        return answers.pop()

    def search(*response, **headers):
        answers.append(reply(*response, **headers))
        return chat.call("web_search", {"query": QUERY, "limit": 2})

    server.routes[path] = answer
    result = search(api.found([HIT | api.hit, HIT | api.hit | {"title": None}, HIT | api.hit]))
    (sent,) = server.requests
    assert (sent.command, sent.json or sent.query) == (method, api.request)
    first = HIT | {"excerpt": "Add milk.", "published": "2026-03-04" if provider in ("exa", "parallel") else None}
    assert value(result) == [first, first | {"title": ""}] and result.text.startswith("1. Tea\nhttps://tea.example/\n")
    assert search(api.found([])).no_data

    limited = search(api.error("Slow down"), status=429, Retry_After=30)
    assert "after 30 seconds): Slow down" in refusal(limited, "rate_limited")
    assert refusal(search(api.error("Bad query"), status=400), "tool_error").endswith(": Bad query")
    assert "502" in refusal(search("<h1>Bad Gateway</h1>", status=502), "unavailable")
    assert "no search results" in refusal(search("<h1>Log in to the Wi-Fi</h1>"), "unavailable")
    if api.key:
        assert "No credit" in refusal(search(api.error("No credit"), status=api.spent), "unavailable")
        message = refusal(search(api.error(f"{KEY} is revoked"), status=401), "unavailable")
        assert "[secret] is revoked" in message and f'header = "{api.key[0]}"' in message
        assert "401" in refusal(chat.call("web_fetch", {"url": server.url + path}), "http_error")  # it has no key
    else:
        assert "search.formats" in refusal(search("<h1>Forbidden</h1>", status=403), "unavailable")
        blocked = api.found([]) | {"unresponsive_engines": [["bing", "CAPTCHA"]]}
        assert "bing (CAPTCHA)" in refusal(search(blocked), "unavailable")


def test_search_says_what_it_lacks(searching):
    def search(agent):
        with searching[0].conversation(agent=agent) as chat:
            return chat.call("web_search", {"query": "tea"})

    assert "config.provider" in refusal(search(None), "unavailable")
    assert "search_url" in search("nowhere").error.message
    assert 'add "api.exa.ai:443"' in refusal(search("unlisted"), "denied")
