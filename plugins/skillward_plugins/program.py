"""Running one program for a tool, with bounded output, and leaving nothing of it behind."""

import asyncio
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import ClassVar

from pydantic import BaseModel

_LINGER = 0.05  # for output that a background process is still writing when the program ends


class CommandResult(BaseModel):
    """How a command ended. A negative exit code is the signal that killed it."""

    exit_code: int
    stdout: str
    stderr: str


class _Output:
    """The first `limit` bytes of a stream. The rest is read and counted, so that the writer never blocks."""

    def __init__(self, limit: int) -> None:
        self._kept, self._limit, self._total = bytearray(), limit, 0

    def add(self, data: bytes) -> None:
        self._kept += data[: self._limit - len(self._kept)]
        self._total += len(data)

    def text(self) -> str:
        cut = self._total - len(self._kept)
        return self._kept.decode(errors="replace") + (f"\n[cut: {cut} more bytes]" if cut else "")


class Program:
    """Use it in a `with` block. Leaving the block kills its process group, and sets `result`."""

    groups: ClassVar[set[int]] = set()  # of those that are running
    result: CommandResult

    def __init__(
        self, argv: Sequence[str], stdin: str | bytes | None, cwd: str | None, env: Mapping[str, str], limit: int
    ) -> None:
        with ExitStack() as stack:
            source: int = subprocess.DEVNULL
            if stdin is not None:
                file = stack.enter_context(tempfile.TemporaryFile())
                file.write(stdin.encode() if isinstance(stdin, str) else stdin)
                file.seek(0)
                source = file.fileno()
            self._process = subprocess.Popen(
                argv,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env={**os.environ, **env} if env else None,
                process_group=0,
            )
        pipes = filter(None, (self._process.stdout, self._process.stderr))
        self._outputs = {pipe.fileno(): _Output(limit) for pipe in pipes}
        self.groups.add(self._process.pid)
        self._exit = os.pidfd_open(self._process.pid)
        self._waiting = {self._exit, *self._outputs}
        self._events = select.epoll()
        for fd in self._waiting:
            self._events.register(fd, select.EPOLLIN)

    def __enter__(self) -> "Program":
        return self

    def wait(self) -> None:
        while self._exit in self._waiting:
            self._step(None)

    async def await_exit(self) -> None:
        loop, exited = asyncio.get_running_loop(), asyncio.Event()

        def on_ready() -> None:
            self._step(0)
            if self._exit not in self._waiting:
                exited.set()

        loop.add_reader(self._events, on_ready)
        try:
            await exited.wait()
        finally:
            loop.remove_reader(self._events)

    def __exit__(self, *exception: object) -> None:
        group = self._process.pid
        if self._exit not in self._waiting:
            self._drain(_LINGER)
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
        with self._process, self._events:
            exit_code = self._process.wait()
            with suppress(ChildProcessError):  # the worker has adopted the rest of the group
                while os.waitpid(-group, 0):
                    pass
            self._drain(0)
        os.close(self._exit)
        self.groups.discard(group)
        stdout, stderr = (output.text() for output in self._outputs.values())
        self.result = CommandResult(exit_code=exit_code, stdout=stdout, stderr=stderr)

    def _drain(self, seconds: float) -> None:
        for _ in range(16):  # more than the pipes hold, and yet an end to a writer that never stops
            if not self._waiting or not self._step(seconds):
                break

    def _step(self, seconds: float | None) -> bool:
        events = self._events.poll(seconds)
        for fd, _ in events:
            if fd != self._exit and (data := os.read(fd, 1 << 16)):
                self._outputs[fd].add(data)
            else:
                self._events.unregister(fd)
                self._waiting.remove(fd)
        return bool(events)
