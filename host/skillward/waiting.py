"""The two ways to wait. The call path is written once, as a coroutine, and is given one of these."""

import asyncio
import inspect
import queue
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from skillward_sandbox.frames import Message
from skillward_sandbox.link import Link
from skillward_sandbox.waiters import Exchange

T = TypeVar("T")
Mailbox = tuple[Callable[[Any], None], Callable[[float], Coroutine[Any, Any, Any]]]


class Waiting(Protocol):
    on_loop: bool

    def receive(self, link: Link, exchange: Exchange, deadline: float, /) -> Coroutine[Any, Any, Message | None]: ...

    async def block(self, work: Callable[[], T], /) -> T:
        """Do work that blocks. Once begun it runs to its end, even if the caller is cancelled."""

    async def ask(self, callback: Callable[[], object], /) -> object:
        """Call one of the application's functions, which may block or may be async."""

    async def sleep(self, seconds: float, /) -> None: ...

    def mailbox(self) -> Mailbox:
        """A way to post from any thread, and a way to take the next message or raise TimeoutError at a deadline."""


class InThread:
    """These coroutines never suspend, so `finish` can run a whole call with no event loop."""

    on_loop = False

    @staticmethod
    async def receive(link: Link, exchange: Exchange, deadline: float) -> Message | None:
        return link.receive(exchange, deadline)

    @staticmethod
    async def block(work: Callable[[], T]) -> T:
        return work()

    @staticmethod
    async def ask(callback: Callable[[], object]) -> object:
        if not inspect.isawaitable(answer := callback()):
            return answer
        with ThreadPoolExecutor(1) as thread:  # this one may have a loop running already
            return thread.submit(asyncio.run, asyncio.wait_for(answer, None)).result()

    @staticmethod
    async def sleep(seconds: float) -> None:
        time.sleep(seconds)

    @staticmethod
    def mailbox() -> Mailbox:
        messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

        async def take(deadline: float) -> Any:
            try:
                return messages.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                raise TimeoutError from None

        return messages.put, take


class OnLoop:
    on_loop = True
    receive = staticmethod(Link.areceive)

    @staticmethod
    async def block(work: Callable[[], T]) -> T:
        # A thread of its own: in the loop's small pool, a few hanging plugins would hold up all others.
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()
        threading.Thread(target=settle, args=(outcome, work), name="skillward", daemon=True).start()
        return await asyncio.wrap_future(outcome)

    @classmethod
    async def ask(cls, callback: Callable[[], object]) -> object:
        answer = await cls.block(callback)
        return await answer if inspect.isawaitable(answer) else answer

    @staticmethod
    async def sleep(seconds: float) -> None:
        await asyncio.sleep(seconds)

    @staticmethod
    def mailbox() -> Mailbox:
        loop, messages = asyncio.get_running_loop(), asyncio.Queue[Any]()

        def post(message: Any) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(messages.put_nowait, message)

        async def take(deadline: float) -> Any:
            async with asyncio.timeout(deadline - time.monotonic()):
                return await messages.get()

        return post, take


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
