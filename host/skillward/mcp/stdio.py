"""Serving on standard input and output.

The SDK does the protocol. Its own streams hop to a thread for every line, and it cancels the requests
in flight when input ends. These do neither, so piped requests all get their replies.
"""

import asyncio
import fcntl
import os
import select
import sys
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

import msgspec
from mcp.server.stdio import stdio_server

from skillward.conversation import Conversation
from skillward.host import Host
from skillward.mcp.server import ToolServer
from skillward.mcp.shortcut import Shortcut
from skillward.party import Identity

MAX_LINE = 128_000_000
_STARTING = 60.0  # allowed on top of the longest timeout, for the last replies after input has ended


class _Cancelled(msgspec.Struct, rename="camel"):
    request_id: int | str | None = None


class _Envelope(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: _Cancelled | None = None


_decode = msgspec.json.Decoder(_Envelope).decode


def _envelope(line: str | bytes) -> _Envelope:
    with suppress(ValueError, RecursionError):
        return _decode(line)
    return _Envelope()  # the SDK says what is wrong with it


class _Output:
    """Lines go out whole and in order. One that the pipe might not take at once is left to a thread."""

    def __init__(self, fd: int) -> None:
        self._fd, self._room = fd, select.poll()
        self._room.register(fd, select.POLLOUT)
        self._thread = ThreadPoolExecutor(1, "skillward")
        self.last: Future[None] | None = None

    def write(self, data: bytes) -> None:
        if len(data) <= select.PIPE_BUF and (self.last is None or self.last.done()) and self._room.poll(0):
            self._write_all(data)
        else:
            self.last = self._thread.submit(self._write_all, data)

    async def drain(self) -> None:
        if self.last and not self.last.done():
            await asyncio.shield(asyncio.wrap_future(self.last))

    def close(self) -> None:
        self._thread.shutdown()

    def _write_all(self, data: bytes) -> None:
        view = memoryview(data)
        with suppress(BrokenPipeError):
            while view:
                try:
                    view = view[os.write(self._fd, view) :]
                except BlockingIOError:  # the client gave us a pipe that does not wait
                    select.select([], [self._fd], [])


class _Pipes:
    """What the SDK takes for its standard input and output."""

    def __init__(self, output: _Output, shortcut: Shortcut, patience: float) -> None:
        self._output, self._shortcut, self._patience = output, shortcut, patience
        self._unanswered: Counter[str] = Counter()
        self._answered = asyncio.Event()

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in _lines():
            if self._shortcut.takes(line):
                continue
            try:
                text = line.decode()
            except UnicodeDecodeError:
                text = "a line that is not UTF-8"  # which the SDK refuses
            message = _envelope(text)
            if message.method not in (None, "subscriptions/listen") and message.id is not None:
                self._unanswered[str(message.id)] += 1
            elif (
                message.method == "notifications/cancelled" and message.params and message.params.request_id is not None
            ):
                self._shortcut.cancel(message.params.request_id)
                self._settle(message.params.request_id)
            yield text
        self._answered.clear()
        last = [*self._shortcut.running.values(), *([self._answered.wait()] if self._unanswered else [])]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*last), self._patience)

    async def write(self, line: str) -> None:
        self._output.write(data := line.encode())
        if (message := _envelope(data)).method is None:
            self._settle(message.id)

    async def flush(self) -> None:
        await self._output.drain()

    def _settle(self, id: object) -> None:
        self._unanswered[str(id)] -= 1
        if self._unanswered[str(id)] <= 0:
            del self._unanswered[str(id)]
        if not self._unanswered:
            self._answered.set()


async def _lines() -> AsyncIterator[bytes]:
    """Lines of standard input. Of one past `MAX_LINE`, only a stub comes, which the SDK refuses."""
    loop, ready, pending = asyncio.get_running_loop(), asyncio.Event(), bytearray()
    try:
        loop.add_reader(0, ready.set)
        watched = True
    except PermissionError:  # a file, which is always ready
        watched = False
    while True:
        has_waited = False
        while watched and not select.select([0], [], [], 0)[0]:
            ready.clear()
            has_waited = await ready.wait()
        if not has_waited:  # input that never pauses must not hold up the calls that it has begun
            await asyncio.sleep(0)
        chunk = os.read(0, 1 << 20 if pending else 1 << 16)
        *ends, rest = _split(chunk or b"\n")
        for end in ends:
            line, pending = b"".join([pending, end]) if pending else end, bytearray()
            if line and not line.isspace():
                yield line if len(line) <= MAX_LINE else b"a line past the size limit"
        if not chunk:
            loop.remove_reader(0)
            return
        if len(pending) <= MAX_LINE:
            pending += rest


def _split(chunk: bytes) -> list[bytes]:
    """As `split`, which looks at each byte in turn. Most of a long message holds no line's end, or one at its end."""
    end = chunk.find(b"\n")
    return [chunk] if end < 0 else [chunk[:end], *chunk[end + 1 :].split(b"\n")]


def serve_stdio(host: Host, who: Identity | None = None, *, resources: Mapping[str, str] = {}) -> None:
    """Serve one client until its input ends. Meanwhile, whatever this program prints goes to standard error."""
    sys.stdout.flush()
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        with host.following(msgspec.structs.replace(who or Identity(), audience="mcp")) as chat:
            asyncio.run(_serve(host, chat, resources, output))
    finally:
        sys.stdout.flush()
        os.dup2(output, 1)
        os.close(output)


async def _serve(host: Host, chat: Conversation, resources: Mapping[str, str], output: int) -> None:
    for fd in (0, output):
        with suppress(OSError, AttributeError):  # it is no pipe, or this is not Linux
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, 1 << 20)  # a large message then needs fewer turns
    server, loop = ToolServer(lambda _: chat, resources), asyncio.get_running_loop()
    host.on_change(lambda: loop.is_closed() or asyncio.run_coroutine_threadsafe(server.announce(), loop))
    with closing(_Output(output)) as lines:
        patience = _STARTING + max((tool.timeout for tool in chat.tools()), default=0)
        pipes: Any = _Pipes(lines, Shortcut(server, chat, lines.write), patience)
        async with stdio_server(pipes, pipes) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
