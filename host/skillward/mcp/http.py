"""MCP over streamable HTTP. Each caller has a server of their own, so no session or stream can cross over."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from time import monotonic

import msgspec
from mcp.server.streamable_http_manager import DEFAULT_SESSION_IDLE_TIMEOUT, StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request as HttpRequest
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send

from skillward.conversation import Conversation
from skillward.home import digest
from skillward.host import Host
from skillward.mcp.server import MAX_SESSIONS, Request, ToolServer
from skillward.party import Identity
from skillward.tokens import Tokens

MAX_REQUEST = 32_000_000
LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_SESSION, _CONVERSATION = "mcp-session-id", "skillward-conversation"


class HttpApp:
    """An ASGI application that answers on any path. Every request needs a bearer token.

    Args:
        authenticate: Given a token, returns who it stands for, or None. It may be async. The default is
            the policy's `[tokens]`.
        hosts: The values that `Host` may have. One without a port admits every port.
        origins: The web pages that may call. Requests from other programs name none.
        max_request: In bytes.
        sessions: False gives clients from before 2026 no session, as several processes behind one address need.
        resources: Tools by address, such as `{"notes://{name}": "read_note"}`, for clients to read as resources.
    """

    def __init__(
        self,
        host: Host,
        *,
        authenticate: Callable[[str], Identity | Awaitable[Identity | None] | None] | None = None,
        hosts: Iterable[str] = LOOPBACK,
        origins: Iterable[str] = (),
        max_request: int = MAX_REQUEST,
        sessions: bool = True,
        resources: Mapping[str, str] = {},
    ) -> None:
        self.host, self.max_request, self.sessions, self.resources = host, max_request, sessions, resources
        self._authenticate = authenticate
        self._tokens = None if authenticate else Tokens(host)
        names = [form for name in hosts for form in (name, f"{name}:*")]
        self._guard = TransportSecurityMiddleware(
            TransportSecuritySettings(allowed_hosts=names, allowed_origins=list(origins))
        )
        self._endpoints: dict[bytes, _Endpoint] = {}
        host.on_change(self._announce)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return None
        request = HttpRequest(scope)
        if refusal := await self._guard.validate_request(request):
            return await refusal(scope, receive, send)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip() or (who := await self._identify(token.strip())) is None:
            refusal = PlainTextResponse("A valid bearer token is needed.", 401, {"WWW-Authenticate": "Bearer"})
            return await refusal(scope, receive, send)
        if self.host._path.outdated():  # here, or whatever next looks at the policy would reload it on the loop
            await asyncio.to_thread(self.host._path.refresh)
        key = msgspec.json.encode(who, order="sorted")
        if (endpoint := self._endpoints.get(key)) is None or endpoint.task.done():
            endpoint = self._endpoints[key] = _Endpoint(self, who)
            endpoint.task.add_done_callback(lambda _: self._endpoints.get(key) is endpoint and self._endpoints.pop(key))
        return await endpoint.serve(request, receive, send)

    async def _identify(self, token: str) -> Identity | None:
        if self._tokens:
            return await self._tokens.identify(token)
        assert self._authenticate
        if inspect.iscoroutinefunction(self._authenticate):
            who = await self._authenticate(token)
        else:
            who = await asyncio.to_thread(self._authenticate, token)
        return msgspec.structs.replace(who, audience="mcp") if isinstance(who, Identity) else None

    def _announce(self) -> None:
        for endpoint in list(self._endpoints.values()):
            if not (loop := endpoint.task.get_loop()).is_closed():
                asyncio.run_coroutine_threadsafe(endpoint.server.announce(), loop)


class _Endpoint:
    """One caller's server. It ends when they have been away as long as a session lasts."""

    def __init__(self, app: HttpApp, who: Identity) -> None:
        self._host, self._who = app.host, who
        self._named = lru_cache(MAX_SESSIONS)(self._open)
        self.server = ToolServer(self._chat, app.resources)
        self._manager = StreamableHTTPSessionManager(
            self.server, stateless=not app.sessions, max_request_body_size=app.max_request, max_sessions=MAX_SESSIONS
        )
        self._ready = asyncio.Event()
        self._busy, self._last_used = 0, monotonic()
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def serve(self, request: HttpRequest, receive: Receive, send: Send) -> None:
        async def noting(message: Message) -> None:
            statuses.append(message.get("status"))
            await send(message)

        self._busy += 1
        statuses: list[object] = []
        try:
            await self._ready.wait()
            await self._manager.handle_request(request.scope, receive, noting if request.method == "DELETE" else send)
        finally:
            self._busy, self._last_used = self._busy - 1, monotonic()
        if 200 in statuses and _SESSION in request.headers and _CONVERSATION not in request.headers:
            chat = self._named(request.headers[_SESSION])
            self.server.forget(chat.id)
            self._named.cache_clear()
            with suppress(OSError):
                await asyncio.to_thread(chat.delete)

    async def _run(self) -> None:
        async with self._manager.run():
            self._ready.set()
            while self._busy or monotonic() - self._last_used < DEFAULT_SESSION_IDLE_TIMEOUT:
                await asyncio.sleep(60)

    def _chat(self, ctx: Request | None) -> Conversation:
        headers = ctx.request.headers if ctx and ctx.request else {}
        return self._named(headers.get(_CONVERSATION) or headers.get(_SESSION, ""))

    def _open(self, name: str) -> Conversation:
        """The same caller and name give the same conversation, in every process."""
        who = self._who
        # One of the policy's tokens keeps its conversations when its rights change. Any other is known only by those.
        rights = who.token or (who.roles, who.scopes, who.agent)
        return self._host.following(who, digest(rights, who.user, sorted(who.attributes.items()), name)[:32])
