"""The two ways to wait. The call path is written once, as a coroutine, and is given one of these."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from skillward_sandbox.frames import Message
from skillward_sandbox.link import Exchange, Link

T = TypeVar("T")


class Waiting(Protocol):
    def receive(
        self, link: Link, exchange: Exchange, deadline: float, /
    ) -> Coroutine[Any, Any, Message | None]: ...

    async def block(self, work: Callable[[], T], /) -> T:
        """Do work that blocks. Once begun it runs to its end, even if the caller is cancelled."""


class InThread:
    """These coroutines never suspend, so `finish` can run a whole call with no event loop."""

    @staticmethod
    async def receive(link: Link, exchange: Exchange, deadline: float) -> Message | None:
        return link.receive(exchange, deadline)

    @staticmethod
    async def block(work: Callable[[], T]) -> T:
        return work()


class OnLoop:
    receive = staticmethod(Link.areceive)

    @staticmethod
    async def block(work: Callable[[], T]) -> T:
        # A thread of its own: in the loop's small pool, a few hanging plugins would hold up all others.
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()
        threading.Thread(target=settle, args=(outcome, work), name="skillward", daemon=True).start()
        return await asyncio.wrap_future(outcome)


IN_THREAD: Waiting = InThread()
ON_LOOP: Waiting = OnLoop()


def settle(outcome: Future[T], work: Callable[[], T]) -> None:
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise RuntimeError("a call that waits in its thread was suspended")
