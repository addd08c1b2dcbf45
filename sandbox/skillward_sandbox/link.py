"""The host's end of one worker's channel, shared by any number of threads and event loops.

There is no reader thread, because handing a reply to another thread would cost as much as the call.
One waiting thread at a time reads for all who wait; an event loop reads when no thread does.

The worker is hostile. Each message must answer an open request, nothing here ever blocks on the
socket, and after any fault the link stays dead. An exception from a signal's handler is a fault too,
wherever it may have come between a system call and its bookkeeping: bytes would be lost, or sent twice.
"""

import asyncio
import os
import select
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from operator import attrgetter
from time import monotonic
from typing import Any

from skillward_sandbox.frames import Decoder, Message, Violation
from skillward_sandbox.spinning import Spinner
from skillward_sandbox.waiters import Exchange, LoopWatch

MAX_INTERIM_RATE = 100  # messages a second, for one request, before its final answer
_answers = attrgetter("answers")
_LONGEST_TURN = 0.001  # for which one task may get its answers without letting its loop run
_PATIENCE = 0.5  # for a lock that is let go at once, unless a signal's handler has come between


class Link:
    def __init__(self, channel: socket.socket, decode: Callable[[memoryview], Any], limit: int) -> None:
        channel.setblocking(False)
        self.next_id = count(1).__next__
        self.fault: Exception | None = None
        self._channel = channel
        self._decoder = Decoder(decode, limit)
        self._open: dict[int, Exchange] = {}
        self._sleepers: dict[Exchange, None] = {}
        self._outbox: deque[memoryview | bytearray] = deque()
        self._congested = False  # the socket is full, and the outbox is not empty
        self._reading, self._writing = threading.Lock(), threading.Lock()
        self._readable = select.poll()
        self._readable.register(channel, select.POLLIN)
        self._spinner = Spinner(self._readable)
        self._loops: dict[asyncio.AbstractEventLoop, LoopWatch] = {}
        self._yielded = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def awaits(self, id: int) -> bool:
        return id in self._open

    def alive(self) -> bool:
        """Also notices a worker that died, or spoke, while nobody was listening."""
        if not self._open:
            self._glance()
        return self.fault is None

    def request(self, id: int, frame: bytearray, loop: asyncio.AbstractEventLoop | None = None) -> Exchange:
        exchange = self._open[id] = Exchange()
        try:
            self._outbox.append(frame)
            if not (loop and len(self._open) > 1 and (watch := self._loops.get(loop))):
                if not (self._sleepers and self._is_one_waking()):
                    self._write()
            elif not watch.will_write:  # the loop's other tasks may add theirs, and one write then takes all
                watch.will_write = True
                loop.call_soon(self._write_for, watch)
        except BaseException:  # or it would run later, with nobody to keep its time
            self._fail(InterruptedError())
            raise
        if self.fault is not None:
            exchange.answers.append(None)
        return exchange

    def post(self, frame: bytearray) -> None:
        """Send what needs no answer. Whoever waits on this link sees it through."""
        self._outbox.append(frame)
        self._write()

    def receive(self, exchange: Exchange, deadline: float) -> Message | None:
        """The next answer, or None if the link is dead. Raises TimeoutError at the deadline."""
        while not exchange.answers:
            if (left := deadline - monotonic()) <= 0:
                self._glance()  # the caller may have been busy while the answer came
                self._hand_over()
                break
            if not (self._sleepers and self._is_one_waking()) and self._reading.acquire(False):
                try:
                    self._lead(exchange, deadline)
                finally:
                    self._stop_reading()
            elif self._congested:
                self._push(min(left, 0.01))
            else:
                self._follow(exchange, left)
        return exchange.take(deadline)

    async def areceive(self, exchange: Exchange, deadline: float) -> Message | None:
        """As `receive`, on the running loop."""
        if len(self._open) == 1 and exchange.began < self._yielded + _LONGEST_TURN and self._reading.acquire(False):
            try:
                if not exchange.answers and self.fault is None and self._spinner.spin():
                    self._read()
            finally:
                self._stop_reading()
        loop = asyncio.get_running_loop()
        while not exchange.answers:
            if monotonic() >= deadline:
                self._glance()
                break
            watch = self._loops.get(loop) or self._attach(loop)
            future = exchange.future = loop.create_future()  # first, so that nothing is missed that comes after a look
            if watch and self._congested:
                loop.add_writer(watch, self._on_writable, loop, watch)
            if watch and not exchange.answers:
                watch.wake_by(deadline, loop)
                watch.waiting.add(future)
                try:
                    await future
                finally:
                    watch.waiting.discard(future)
                    exchange.future, self._yielded = None, monotonic()
        return exchange.take(deadline)

    def close(self) -> None:
        self._fail(EOFError())
        held = [lock for lock in (self._reading, self._writing) if lock.acquire(timeout=_PATIENCE)]
        if len(held) == 2:  # or else its descriptor may be in use, and is left to the collector
            self._channel.close()
        for lock in held:
            lock.release()
        self._drop_closed_loops()

    def _glance(self) -> None:
        """Read what is there, unless another is reading."""
        try:
            if self._reading.acquire(False):
                try:
                    if self.fault is None and self._readable.poll(0):
                        self._read()
                finally:
                    self._stop_reading()
        except BaseException:  # it may have left the lock held
            self._fail(InterruptedError())
            raise

    def _lead(self, exchange: Exchange, deadline: float) -> None:
        while not exchange.answers and (left := deadline - monotonic()) > 0:
            longest = 0.005 if self._outbox else 3600  # a writer that finds the socket full cannot wake us from `poll`
            if self.fault is not None:
                exchange.answers.append(None)
            elif self._congested:
                self._push(left, select.POLLIN)
                self._read()
            elif (len(self._open) == 1 and self._spinner.spin()) or self._readable.poll(min(left, longest) * 1000):
                self._read()

    def _follow(self, exchange: Exchange, seconds: float) -> None:
        bell = threading.Lock()
        bell.acquire()
        exchange.bell, self._sleepers[exchange] = bell, None
        try:
            # Looked at only now that we can be woken, so that no answer, congestion or vacancy is missed.
            if not (exchange.answers or self._congested) and (self._reading.locked() or self._is_one_waking()):
                bell.acquire(timeout=min(seconds, 3600))
        finally:
            del self._sleepers[exchange]
            if self._outbox and not self._is_one_waking():
                self._write()
            if exchange.answers or self._is_one_waking():
                self._hand_over()

    def _is_one_waking(self) -> bool:
        """Threads that have their answers are about to run. The last of them writes for all who came before it."""
        return any(map(_answers, list(self._sleepers)))

    def _stop_reading(self) -> None:
        self._reading.release()
        if self._sleepers:
            self._hand_over()

    def _hand_over(self) -> None:
        """Wake one thread, which wakes the next: one that has its answer, or else one to read, if nobody does.

        Woken all at once, they would each go to sleep again to wait for the interpreter's lock.
        """
        if sleepers := list(self._sleepers):
            if answered := next(filter(_answers, sleepers), None):
                answered.wake()
            elif not self._reading.locked():
                sleepers[0].wake()

    def _read(self) -> None:
        try:
            if not (size := self._channel.recv_into(self._decoder.space)):
                raise EOFError
            for message in self._decoder.commit(size):
                self._deliver(message)
            if self._sleepers:
                self._hand_over()
        except BlockingIOError:
            pass
        except (OSError, EOFError, Violation) as fault:
            self._fail(fault)
        except BaseException:
            self._fail(InterruptedError())
            raise

    def _deliver(self, message: Message) -> None:
        exchange = self._open.pop(message.id, None) if message.final else self._open.get(message.id)
        if exchange is None:
            raise Violation("an answer that nobody asked for")
        if not message.final:
            exchange.interim += 1
            if exchange.interim > MAX_INTERIM_RATE * (1 + monotonic() - exchange.began):
                raise Violation("a flood of messages")
        exchange.answers.append(message)
        if exchange not in self._sleepers:  # those are woken in turn
            exchange.wake()

    def _write(self) -> None:
        """Send what the socket takes. Whoever finds the lock held leaves its frame to the holder."""
        outbox = self._outbox
        while outbox and self._writing.acquire(False):
            try:
                while outbox:
                    batch = [outbox[index] for index in range(min(len(outbox), 64))]
                    sent = self._channel.sendmsg(batch, (), socket.MSG_NOSIGNAL)
                    for frame in batch:
                        if sent < len(frame):
                            outbox[0] = memoryview(frame)[sent:]
                            raise BlockingIOError
                        sent -= len(outbox.popleft())
                self._congested = False
            except BlockingIOError:
                if not self._congested:
                    self._congested = True
                    for exchange in list(self._open.values()):  # its owner may be asleep, and must push
                        exchange.wake()
                return
            except OSError as fault:
                outbox.clear()
                self._congested = False
                if not isinstance(fault, ConnectionError):  # which the reader meets, after any answers still to read
                    self._fail(fault)
            except BaseException:
                self._fail(InterruptedError())
                raise
            finally:
                self._writing.release()

    def _write_for(self, watch: LoopWatch) -> None:
        watch.will_write = False
        self._write()

    def _push(self, seconds: float, also: int = 0) -> None:
        ready = select.poll()
        with suppress(ValueError):  # closed meanwhile
            ready.register(self._channel, select.POLLOUT | also)
            ready.poll(min(seconds, 3600) * 1000)
        self._write()

    def _fail(self, fault: Exception) -> None:
        self.fault = self.fault or fault
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        for id in list(self._open):
            if exchange := self._open.pop(id, None):
                exchange.answers.append(None)
                exchange.wake()

    def _attach(self, loop: asyncio.AbstractEventLoop) -> LoopWatch | None:
        """A loop gets a descriptor of its own, so that no other thread can close one that it watches."""
        self._drop_closed_loops()
        try:
            watch = self._loops[loop] = LoopWatch(os.dup(self._channel.fileno()))
        except OSError as fault:
            self._fail(fault)
            return None
        loop.add_reader(watch, self._on_readable, loop, watch)
        return watch

    def _drop_closed_loops(self) -> None:
        for loop in list(self._loops):
            if loop.is_closed() and (watch := self._loops.pop(loop, None)):
                watch.close()

    def _on_readable(self, loop: asyncio.AbstractEventLoop, watch: LoopWatch) -> None:
        if self.fault is None and self._reading.acquire(False):
            try:
                self._read()
            finally:
                self._stop_reading()
        if self.fault is not None:
            loop.remove_reader(watch)
            loop.remove_writer(watch)
            watch.stop_timer()
            self._loops.pop(loop).close()

    def _on_writable(self, loop: asyncio.AbstractEventLoop, watch: LoopWatch) -> None:
        self._write()
        if not self._congested:
            loop.remove_writer(watch)
