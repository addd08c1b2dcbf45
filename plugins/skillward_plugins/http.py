"""`ctx.http`: an httpx client whose requests to a secret's host go by way of the host, which adds it."""

import asyncio
import socket
from functools import lru_cache
from typing import Self

import httpx2
import msgspec

from skillward_plugins.protocol import HttpRefusal, HttpRequest, HttpResponse
from skillward_plugins.results import SkillError
from skillward_sandbox.plan import RELAY
from skillward_sandbox.rules import Grant, names_host

_SENT = "skillward.sent"  # a redirect inherits the extensions of the request that led to it
_TIMEOUT = 30.0


class _Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, grant: Grant, direct: httpx2.HTTPTransport | httpx2.AsyncHTTPTransport) -> None:
        self._grant, self._direct = grant, direct

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if self._needs_secret(request):
            request.read()
            return _relay(request)
        assert isinstance(self._direct, httpx2.HTTPTransport)
        return self._direct.handle_request(request)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if self._needs_secret(request):
            await request.aread()
            return await asyncio.to_thread(_relay, request)
        assert isinstance(self._direct, httpx2.AsyncHTTPTransport)
        return await self._direct.handle_async_request(request)

    def _needs_secret(self, request: httpx2.Request) -> bool:
        redirected, request.extensions[_SENT] = _SENT in request.extensions, True
        host, port = _place(request.url)
        return not redirected and any(names_host(rule, host, port) for rule in self._grant.secret_hosts)


def _place(url: httpx2.URL) -> tuple[str, int]:
    return url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)


def _relay(request: httpx2.Request) -> httpx2.Response:
    url = request.url
    sent = HttpRequest(
        request.method, url.scheme == "https", *_place(url), url.raw_path.decode(), request.headers.raw, request.content
    )
    try:
        with socket.create_connection(RELAY, request.extensions.get("timeout", {}).get("read")) as host:
            host.sendall(msgspec.msgpack.encode(sent))
            host.shutdown(socket.SHUT_WR)
            with host.makefile("rb") as stream:
                answer = msgspec.msgpack.decode(stream.read(), type=HttpResponse | HttpRefusal)
    except TimeoutError as error:
        raise httpx2.ReadTimeout(str(error), request=request) from None
    except (ConnectionError, msgspec.DecodeError):
        raise httpx2.WriteError("the request is larger than max_input", request=request) from None
    if isinstance(answer, HttpResponse):
        return httpx2.Response(answer.status, headers=answer.headers, content=answer.body)
    if answer.code == "network":
        raise httpx2.ConnectError(answer.message, request=request)
    raise SkillError(answer.message, answer.code)


class _Client(httpx2.Client):
    """It outlives each call, so `with ctx.http as client` must not close it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class _AsyncClient(httpx2.AsyncClient):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        pass


# A client keeps cookies, so where users share a worker each has their own.
@lru_cache(256)
def client(grant: Grant, user: str | None) -> httpx2.Client:
    transport = _Transport(grant, httpx2.HTTPTransport())
    return _Client(transport=transport, follow_redirects=True, timeout=_TIMEOUT)


@lru_cache(256)
def async_client(grant: Grant, user: str | None) -> httpx2.AsyncClient:
    transport = _Transport(grant, httpx2.AsyncHTTPTransport())
    return _AsyncClient(transport=transport, follow_redirects=True, timeout=_TIMEOUT)
