"""A server that is reached by streamable HTTP, under the skill's host rules and with its secrets."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx2
from pydantic_core import from_json, to_json

from skillward_plugins import Context, SkillError, skill
from skillward_plugins.builtin._mcp.bridge import MODERN, Bridge, Message, Refused
from skillward_plugins.builtin._mcp.headers import header_problem, routing

_TIMEOUT = httpx2.Timeout(None, connect=10)  # the call has its own
_SESSION = "Mcp-Session-Id"


@dataclass
class Settings:
    url: str
    headers: dict[str, str]
    max_message: int


class _SessionLost(SkillError):
    """The server has forgotten the session, and so has not run the request."""


@skill("remote", stateful=False)
class Remote(Bridge):
    eras = ("modern", "handshake")  # the first needs no session

    def __init__(self, config: Settings) -> None:
        super().__init__()
        self._config = config
        self._session: tuple[str, Context] | None = None
        self._telling: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._session = None

    async def stop(self) -> None:
        with suppress(SkillError):
            if self._session:
                async with self._send("DELETE", None, self.version, self._session[1]):
                    pass

    async def request(self, method: str, params: Message, ctx: Context | None) -> Message:
        try:
            return await super().request(method, params, ctx)
        except _SessionLost:
            return await super().request(method, params, ctx)

    def problem(self, listed: Message) -> str | None:
        return super().problem(listed) or (
            header_problem(listed.get("inputSchema")) if self.version == MODERN else None
        )

    async def tell(self, message: Message, version: str | None, ctx: Context | None) -> None:
        async with self._send("POST", message, version, ctx):
            pass

    async def withdraw(self, notice: Message, ctx: Context | None) -> None:
        if self.version != MODERN:  # where closing the request's stream has said it
            # Outside the call's context, so that it can outlast the call and not count as work left running.
            telling = contextvars.Context().run(asyncio.create_task, self.tell(notice, self.version, ctx))
            self._telling.add(telling)
            telling.add_done_callback(self._telling.discard)
            await asyncio.shield(telling)

    async def exchange(self, request: Message, version: str | None, ctx: Context | None) -> Message:
        resume: dict[str, str] = {}
        while True:
            method, sent = ("GET", None) if resume else ("POST", request)
            async with self._send(method, sent, version, ctx, resume) as response:
                if request["method"] == "initialize" and ctx and _SESSION in response.headers:
                    self._session = response.headers[_SESSION], ctx
                if response.status_code == 404 and _SESSION in response.request.headers and not resume:
                    self.version = None
                    raise _SessionLost("its server keeps forgetting the session", "unavailable")
                if not response.headers.get("Content-Type", "").lower().startswith("text/event-stream"):
                    return await self._whole(response)
                pause = 1000
                async for event in httpx2.EventSource(response, max_event_size=self._config.max_message):
                    resume, pause = {"Last-Event-ID": event.id} if event.id else resume, event.retry or pause
                    if event.data and "method" not in (message := _decoded(event.data)):
                        return message
                    if event.data:
                        await self.hear(message, ctx)
            if not resume or version == MODERN:
                raise SkillError("its server hung up before it answered; the call may have run", "unavailable")
            await asyncio.sleep(pause / 1000)

    async def _whole(self, response: httpx2.Response) -> Message:
        body, status = bytearray(), f"HTTP {response.status_code}"
        if response.status_code in (401, 403):
            raise SkillError(f"its server refused access ({status}); give it a valid token in `secrets`", "unavailable")
        if response.is_redirect:
            place = response.headers.get("Location")
            raise SkillError(
                f"its server redirects to {place!r:.300}; if that is right, put it in mcp.url", "unavailable"
            )
        if response.status_code == 429:
            raise SkillError(f"its server is limiting requests ({status}); try again later", "rate_limited")
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > self._config.max_message:
                raise SkillError("its server sent a message far larger than max_output", "limit_exceeded")
        with suppress(Refused):
            if "jsonrpc" in (message := _decoded(body)):
                return message
        if response.status_code > 500:
            raise SkillError(f"its server is not available ({status})", "unavailable")
        raise Refused(f"{status}, and no MCP message; mcp.url must be a streamable-HTTP endpoint")

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        message: Message | None,
        version: str | None,
        ctx: Context | None,
        more: Mapping[str, str] = {},
    ) -> AsyncIterator[httpx2.Response]:
        assert ctx
        headers = {**self._config.headers, "Accept": "application/json, text/event-stream", **more}
        headers |= {"Content-Type": "application/json"} if message else {}
        headers |= {"MCP-Protocol-Version": version} if version else {}
        headers |= {_SESSION: self._session[0]} if self._session else {}
        if message and version == MODERN and "method" in message:
            headers |= routing(message["method"], message.get("params", {}), self.schemas)
        options: Any = {"content": message and to_json(message), "follow_redirects": False, "timeout": _TIMEOUT}
        try:
            async with ctx.ahttp.stream(method, self._config.url, headers=headers, **options) as response:
                yield response
        except httpx2.SSEError as error:
            raise SkillError(f"its server's answer cannot be read: {error}", "limit_exceeded") from None
        except httpx2.HTTPError as error:
            place = f"{(url := httpx2.URL(self._config.url)).host}:{url.port or (443 if url.scheme == 'https' else 80)}"
            problem = f"its server at {place} cannot be reached ({str(error) or type(error).__name__})"
            raise SkillError(f"{problem}; see that it runs, and that hosts.allow lists it", "unavailable") from None


def _decoded(data: str | bytearray) -> Message:
    with suppress(ValueError):
        if isinstance(message := from_json(data), dict):
            return message
    raise Refused("its response is not a JSON object")
