"""A server that is a child of the worker, and so behind the same wall and under the same limits."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from skillward_plugins import Context, SkillError, skill
from skillward_plugins.builtin._mcp.bridge import Bridge, Message

_LAST_WORDS = 600


@dataclass
class Settings:
    argv: list[str]
    max_message: int


@skill("stdio")
class Stdio(Bridge):
    eras = ("handshake", "modern")  # some older servers exit, or say nothing, at a method that they do not know
    _server: Process

    def __init__(self, config: Settings) -> None:
        super().__init__()
        self._config = config
        self._waiting: dict[object, asyncio.Future[Message]] = {}
        self._reader: asyncio.Task[None] | None = None

    async def start(self) -> None:
        try:
            await self.connect(None)
        except SkillError as error:
            raise SkillError(f"{error.message} (if it must read more to load, add that to paths.read)") from None

    async def stop(self) -> None:
        if self._reader and self._server.stdin:
            self._server.stdin.close()
            await self._reader

    async def open(self) -> None:
        if self._reader is None or self._reader.done():
            self._server = await asyncio.create_subprocess_exec(
                *self._config.argv,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                limit=self._config.max_message,
                process_group=0,
            )
            self._reader = asyncio.create_task(self._read(self._server))

    async def exchange(self, request: Message, version: str | None, ctx: Context | None) -> Message:
        self._waiting[request["id"]] = response = asyncio.Future[Message]()
        try:
            await self.tell(request, version, ctx)
            return await response
        finally:
            del self._waiting[request["id"]]

    async def tell(self, message: Message, version: str | None, ctx: Context | None) -> None:
        assert self._server.stdin
        self._server.stdin.write(to_json(message) + b"\n")

    async def withdraw(self, notice: Message, ctx: Context | None) -> None:
        """No answer says that the work has stopped. So the server gets a moment, and then ends with the worker."""
        await self.tell(notice, self.version, ctx)
        await asyncio.Event().wait()

    async def _read(self, server: Process) -> None:
        assert server.stdout and server.stderr
        said, failure = bytearray(), None
        logging = asyncio.create_task(_log(server.stderr, said))
        try:
            while line := await server.stdout.readline():
                await self._take(line)
        except ValueError:
            failure = SkillError("its server sent a message far larger than max_output", "limit_exceeded")
        with suppress(TimeoutError):
            await asyncio.wait_for(server.wait(), 0 if failure else 0.5)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        while await server.stdout.read(1 << 16):
            pass
        await logging
        lines = said.decode(errors="replace").splitlines()[len(said) == _LAST_WORDS :]  # half a secret is not masked
        words = " ".join(line.strip() for line in lines)
        ended = f"its server ended with status {await server.wait()}" + f", after saying: {words}" * bool(words)
        self.version = None  # so the next call starts another
        for response in self._waiting.values():
            if not response.done():
                response.set_exception(failure or SkillError(ended, "crashed"))

    async def _take(self, line: bytes) -> None:
        try:
            message = from_json(line)
        except ValueError:
            message = None
        match message:
            case {"method": _}:
                await self.hear(message, None)
            case {"id": int(number)}:
                if (response := self._waiting.get(number)) and not response.done():
                    response.set_result(message)
            case _:  # many a server prints a banner
                print(line[:1000].decode(errors="replace").rstrip(), file=sys.stderr)


async def _log(stream: asyncio.StreamReader, last: bytearray) -> None:
    while data := await stream.read(1 << 16):
        sys.stderr.buffer.write(data)
        sys.stderr.flush()
        last[:] = (last + data)[-_LAST_WORDS:]
