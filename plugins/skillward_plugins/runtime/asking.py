"""`ctx.call`: asking the host during a call, and getting its reply off the worker's one channel."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from skillward_plugins.protocol import Ask, Reply
from skillward_plugins.results import SkillError
from skillward_plugins.signature import to_json


class Asking:
    """Each call has one question with the host at a time. The others wait here."""

    main_thread_is_busy = False  # with a sync tool. Nobody reads the channel then, unless an asker does

    def __init__(self, send: Callable[[Ask], bool], receive: Callable[[], None]) -> None:
        self._send, self._receive = send, receive
        self._lock, self._reading = threading.RLock(), threading.Lock()
        self._open: dict[int, deque[tuple[Ask, Future[Any]]]] = {}

    def ask(self, id: int, tool: str, arguments: object) -> Any:
        if not self.main_thread_is_busy and threading.current_thread() is threading.main_thread():
            raise TypeError("an async tool must `await ctx.acall(...)`")
        reply = self._queue(Ask(id, tool[:100], to_json(arguments)))
        with self._reading:
            while self.main_thread_is_busy and not reply.done():
                self._receive()
        return reply.result()

    async def aask(self, id: int, tool: str, arguments: object) -> Any:
        if self.main_thread_is_busy:  # a loop of the sync tool's own
            return await asyncio.to_thread(self.ask, id, tool, arguments)
        return await asyncio.wrap_future(self._queue(Ask(id, tool[:100], to_json(arguments))))

    def take_back(self) -> None:
        """Returns when no other thread reads the channel."""
        with self._reading:
            self.main_thread_is_busy = False

    def deliver(self, reply: Reply) -> None:
        with self._lock:
            if not (waiting := self._open.get(reply.id)):
                return
            _, future = waiting.popleft()
            if waiting:
                self._send(waiting[0][0])
        if reply.error:
            future.set_exception(SkillError(reply.error[1], reply.error[0], detail=reply.value))
        else:
            future.set_result(reply.value)

    def forget(self, id: int) -> None:
        if self._open:
            with self._lock:
                for _, future in self._open.pop(id, ()):
                    future.set_exception(SkillError("the call has ended", "cancelled"))

    def hang_up(self) -> None:
        for id in list(self._open):
            self.forget(id)

    def _queue(self, ask: Ask) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            (waiting := self._open.setdefault(ask.id, deque())).append((ask, future))
            if len(waiting) == 1 and not self._send(ask):
                self.forget(ask.id)
        return future
