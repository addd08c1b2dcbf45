"""The sentry: it watches the CPU clocks of idle skills, so that their wardens can sleep.

Nothing can pass a limit without running. One process that reads all the clocks costs far less than a hundred
that each wake to read two. A warden is woken by the closing of its alarm, so if the sentry dies, all wake.
"""

import os
import select
import socket
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import chain

import msgspec

from skillward_sandbox.meter import INTERVAL, clock_of

_MOST = 200  # descriptors in one message


def hand_over(post: socket.socket, clocks: Mapping[int, int | None]) -> socket.socket | None:
    """For a warden: an alarm that is readable once any of these clocks has moved. None if it must go on looking."""
    with ExitStack() as stack, ExitStack() as on_failure, suppress(OSError):
        if len(clocks) < _MOST:
            alarm, far = socket.socketpair()
            on_failure.enter_context(alarm)
            fds = [stack.enter_context(far).fileno()]
            for pid in clocks:  # by descriptor, since the sentry is in another PID namespace
                fds.append(os.pidfd_open(pid))
                stack.callback(os.close, fds[-1])
            socket.send_fds(post, [msgspec.msgpack.encode(list(clocks.values()))], fds)
            on_failure.pop_all()
            return alarm
    return None


class Sentry:
    def __init__(self) -> None:
        self._desk, self.post = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.post.setblocking(False)
        self._events = select.epoll()
        self._events.register(self._desk, select.EPOLLIN)
        self._alarms: dict[int, tuple[list[int], list[int]]] = {}  # each with its clocks, and what they last showed
        self._all: list[list[int]] | None = None  # the same, joined: most rounds need only that one look
        self._next_round = 0.0

    def stand_until(self, fd: int) -> None:
        """Returns when there is something to read on `fd`."""
        self._events.register(fd, select.EPOLLIN)
        while True:
            ready = dict(self._events.poll(max(0, self._next_round - time.monotonic()) if self._alarms else None))
            for alarm in ready.keys() & self._alarms.keys():  # its warden is up already
                self._ring(alarm)
            if self._desk.fileno() in ready:
                self._take_over()
            if (now := time.monotonic()) >= self._next_round:
                self._next_round = now + INTERVAL
                self._go_round()
            if fd in ready:
                return self._events.unregister(fd)

    def leave(self) -> None:
        """In a fork, whose copies would keep the alarms from ringing."""
        self._desk.close()
        self._events.close()
        for alarm in self._alarms:
            os.close(alarm)

    def _take_over(self) -> None:
        message, fds, _, _ = socket.recv_fds(self._desk, 4096, _MOST)
        with ExitStack() as stack, suppress(OSError, ValueError):
            for fd in fds:
                stack.callback(os.close, fd)
            alarm, *pidfds = fds
            clocks = [clock_of(_pid_of(pidfd)) for pidfd in pidfds], msgspec.msgpack.decode(message)
            self._alarms[alarm := os.dup(alarm)], self._all = clocks, None
            self._events.register(alarm, select.EPOLLIN)

    def _go_round(self) -> None:
        self._all = self._all or [list(chain(*column)) for column in zip(*self._alarms.values(), strict=True)]
        if self._all and _has_run(*self._all):
            for alarm in [alarm for alarm, watched in self._alarms.items() if _has_run(*watched)]:
                self._ring(alarm)

    def _ring(self, alarm: int) -> None:
        del self._alarms[alarm]
        self._all = None
        self._events.unregister(alarm)
        os.close(alarm)


def _has_run(clocks: list[int], shown: list[int]) -> bool:
    try:
        return list(map(time.clock_gettime_ns, clocks)) != shown
    except OSError:  # one has ended
        return True


def _pid_of(pidfd: int) -> int:
    with open(f"/proc/self/fdinfo/{pidfd}") as lines:
        (pid,) = (int(line.split()[1]) for line in lines if line.startswith("Pid:"))
    if pid <= 0:
        raise ProcessLookupError
    return pid
