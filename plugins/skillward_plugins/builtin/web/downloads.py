"""One HTTP exchange, with its redirects, and with a bound on how much of it is read."""

from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import httpx2

from skillward_plugins import SkillError
from skillward_plugins.builtin._urls import is_web

_MAX_REDIRECTS = 10
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Skillward)"}


@dataclass(frozen=True)
class Download:
    url: httpx2.URL  # after redirects
    status: int
    headers: httpx2.Headers
    body: bytes

    @property
    def media_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()[:100]

    @property
    def summary(self) -> str:
        return f"{len(self.body):,} bytes of {self.media_type or 'an unnamed type'}"

    def failure(self, who: str, said: str | None, code: str = "http_error") -> SkillError:
        message = f"{who} answered {self.status} {httpx2.codes.get_reason_phrase(self.status)}".strip()
        if wait := self.headers.get("Retry-After", "")[:40]:
            message += f" (try again after {wait}{' seconds' * wait.isdigit()})"
        if said and said.strip():
            message += f": {said.strip()[:1000]}"
        return SkillError(message, "rate_limited" if self.status == 429 else code)


async def download(client: httpx2.AsyncClient, method: str, url: httpx2.URL, most: int, **parts: Any) -> Download:
    """Redirects are followed here, because the client would read the whole body of each."""
    request = client.build_request(method, url, headers=_HEADERS, **parts)
    try:
        for _ in range(_MAX_REDIRECTS + 1):
            async with aclosing(await client.send(request, stream=True, follow_redirects=False)) as response:
                if response.next_request is None:
                    return Download(request.url, response.status_code, response.headers, await _body(response, most))
            request = response.next_request
            if not is_web(request.url):
                raise SkillError(f"{url} redirects to {request.url!s:.200}, which is no http(s) address", "denied")
    except httpx2.TimeoutException:
        raise SkillError(f"{request.url} did not answer in time; try again later", "timeout") from None
    except httpx2.RequestError as error:
        # Not a SkillError: where the cause is the wall's refusal, the caller is then told the rule.
        raise ConnectionError(f"{request.url} could not be read: {str(error) or type(error).__name__}") from error
    raise SkillError(f"{url} redirects more than {_MAX_REDIRECTS} times", "http_error")


async def _body(response: httpx2.Response, most: int) -> bytes:
    packing = response.headers.get("Content-Encoding", "").lower()
    if packing in ("br", "zstd") and packing not in response.request.headers["Accept-Encoding"]:
        raise SkillError(f"{response.url} came packed with {packing}, which was not asked for", "unsupported_type")
    body, declared = bytearray(), response.headers.get("Content-Length", "")
    if not declared.isdecimal() or int(declared) <= most:
        async for chunk in response.aiter_bytes():  # which unpacks a megabyte at a time
            body += chunk
            if len(body) > most:
                break
        else:
            return bytes(body)
    kind = response.headers.get("Content-Type", "of an unnamed type")[:100]
    limit = f"the {most:,} bytes that skills.web.config.max_download allows"
    raise SkillError(f"{response.url} ({kind}) is larger than {limit}", "limit_exceeded")
