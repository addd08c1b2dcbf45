"""Search providers. Each says how to ask and where the hits are. None sees its key: the host adds that."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

import httpx2
from pydantic import BaseModel, HttpUrl

from skillward_plugins import SkillError
from skillward_plugins.builtin.web.downloads import Download, download

ProviderName = Literal["exa", "tavily", "firecrawl", "parallel", "searxng"]

_EXCERPT = 1000
_IN_HEADER, _AS_BEARER = 'header = "x-api-key"', 'header = "Authorization", prefix = "Bearer "'


class Hit(BaseModel):
    title: str
    url: str
    excerpt: str
    published: str | None = None

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.title, self.url, self.published, self.excerpt]))


def _hit(item: dict[str, Any], excerpt: str | None, published: str | None = None) -> Hit:
    """Each field on one line, so that a page's own text cannot pass for another result."""
    title, url, excerpt = (" ".join((text or "").split()) for text in (item.get("title"), item["url"], excerpt))
    return Hit(title=title[:_EXCERPT], url=url, excerpt=excerpt[:_EXCERPT], published=published and published[:10])


class Provider(ABC):
    url: str | None = None
    method, path = "POST", "/search"
    key = ""  # where the policy must put it

    @abstractmethod
    def ask(self, query: str, limit: int) -> dict[str, Any]:
        """The request's `json` or `params`."""

    @abstractmethod
    def hits(self, answer: Any) -> Iterator[Hit]: ...

    def complaint(self, answer: Any) -> Any:
        """The message in an error's body."""
        return answer["error"]

    def remedy(self, host: str) -> str:
        """What the operator does about a 401 or a 403."""
        return f'check skills.web.secrets.key, which should be {{ env = "...", host = "{host}", {self.key} }}'

    async def search(
        self, http: httpx2.AsyncClient, at: HttpUrl | None, query: str, limit: int, most: int
    ) -> list[Hit]:
        url = httpx2.URL(str(at or self.url).rstrip("/").removesuffix(self.path) + self.path)
        got = await download(http, self.method, url, most, **self.ask(query, limit))
        if got.status == 200:
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                return list(islice(self.hits(json.loads(got.body)), limit))
        raise self._failure(got)

    def _failure(self, got: Download) -> SkillError:
        said = f"{got.summary}, and no search results" if got.status == 200 else ""
        with suppress(ValueError, LookupError, TypeError):
            said = str(self.complaint(json.loads(got.body)))[:500]
        if got.status in (401, 403):
            said = f"{said} (the operator must {self.remedy(got.url.host)})"
        return got.failure(type(self).__name__, said, "tool_error" if got.status in (400, 422) else "unavailable")


class Exa(Provider):
    url, key = "https://api.exa.ai", _IN_HEADER

    def ask(self, query: str, limit: int) -> dict[str, Any]:
        return {"json": {"query": query, "numResults": limit, "contents": {"highlights": {"maxCharacters": _EXCERPT}}}}

    def hits(self, answer: Any) -> Iterator[Hit]:
        for item in answer["results"]:
            yield _hit(item, " … ".join(item.get("highlights") or ()), item.get("publishedDate"))


class Tavily(Provider):
    url, key = "https://api.tavily.com", _AS_BEARER

    def ask(self, query: str, limit: int) -> dict[str, Any]:
        return {"json": {"query": query, "max_results": limit}}

    def hits(self, answer: Any) -> Iterator[Hit]:
        return (_hit(item, item.get("content")) for item in answer["results"])

    def complaint(self, answer: Any) -> Any:
        return answer["detail"]["error"]


class Firecrawl(Provider):
    url, path, key = "https://api.firecrawl.dev", "/v2/search", _AS_BEARER

    def ask(self, query: str, limit: int) -> dict[str, Any]:
        return {"json": {"query": query, "limit": limit}}

    def hits(self, answer: Any) -> Iterator[Hit]:
        if not answer["success"]:
            raise ValueError
        return (_hit(item, item.get("description")) for item in (answer.get("data") or {}).get("web", ()))


class Parallel(Provider):
    url, path, key = "https://api.parallel.ai", "/v1/search", _IN_HEADER

    def ask(self, query: str, limit: int) -> dict[str, Any]:
        settings = {"max_results": limit, "excerpt_settings": {"max_chars_per_result": _EXCERPT}}
        return {"json": {"objective": query, "search_queries": [query], "advanced_settings": settings}}

    def hits(self, answer: Any) -> Iterator[Hit]:
        return (_hit(item, " … ".join(item["excerpts"]), item.get("publish_date")) for item in answer["results"])

    def complaint(self, answer: Any) -> Any:
        return answer["error"]["message"]


class SearXNG(Provider):
    method = "GET"

    def ask(self, query: str, limit: int) -> dict[str, Any]:
        return {"params": {"q": query, "format": "json"}}

    def hits(self, answer: Any) -> Iterator[Hit]:
        if not answer["results"] and (failed := answer.get("unresponsive_engines")):  # it still answers 200
            engines = ", ".join(f"{engine} ({cause})" for engine, cause in failed)
            raise SkillError(f"SearXNG found nothing, and these engines of it failed: {engines}", "unavailable")
        return (
            _hit(item, item.get("content"), item.get("publishedDate")) for item in answer["results"] if item.get("url")
        )

    def remedy(self, host: str) -> str:
        return f"add json to search.formats in the settings.yml of {host}"


PROVIDERS: dict[ProviderName, Provider] = {
    "exa": Exa(),
    "tavily": Tavily(),
    "firecrawl": Firecrawl(),
    "parallel": Parallel(),
    "searxng": SearXNG(),
}
