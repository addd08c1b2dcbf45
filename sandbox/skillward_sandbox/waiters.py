"""Who waits on a link: one request, and one event loop."""

import asyncio
import math
import socket
import threading
from collections import deque
from contextlib import suppress
from time import monotonic

from skillward_sandbox.frames import Message


class Exchange:
    """One request, and the answers that have come for it."""

    __slots__ = ("answers", "began", "bell", "future", "interim")

    def __init__(self) -> None:
        self.answers: deque[Message | None] = deque()  # None: the link has died
        self.began = monotonic()
        self.interim = 0
        self.bell: threading.Lock | None = None
        self.future: asyncio.Future[None] | None = None

    def take(self, deadline: float) -> Message | None:
        """The next answer. Past the deadline there is none unless the last has come, however many wait before it."""
        answers = self.answers
        if not answers or ((last := answers[-1]) is not None and not last.final and monotonic() >= deadline):
            raise TimeoutError
        return answers.popleft()

    def wake(self) -> None:
        if (future := self.future) is not None:
            loop = future.get_loop()
            if asyncio._get_running_loop() is loop:
                _resolve(future)
            else:
                with suppress(RuntimeError):  # that loop has closed
                    loop.call_soon_threadsafe(_resolve, future)
        if (bell := self.bell) is not None:
            with suppress(RuntimeError):  # it has rung already
                bell.release()


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class LoopWatch(socket.socket):
    """One loop's descriptor for a channel. It has one timer for all who wait, since a timer each is slow."""

    def __init__(self, fd: int) -> None:
        super().__init__(fileno=fd)
        self.waiting: set[asyncio.Future[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._due, self.will_write = math.inf, False

    def wake_by(self, deadline: float, loop: asyncio.AbstractEventLoop) -> None:
        if deadline < self._due:
            self.stop_timer()
            self._timer, self._due = loop.call_later(deadline - monotonic(), self._wake_all), deadline

    def stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _wake_all(self) -> None:
        """Each then looks at its own deadline, and waits again."""
        self._timer, self._due = None, math.inf
        for future in self.waiting:
            _resolve(future)

    def __del__(self) -> None:
        """A loop can close without telling anyone, which leaves its descriptor to the collector."""
        self.close()
