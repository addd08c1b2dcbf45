"""The warden: the trusted parent of one template, outside its wall. Limits and kills come from here.

The host holds a leash on each worker, a socket on which it can do three things:

    send a byte     a call begins, so the worker has a new allowance
    shut it down    kill the worker and all that it started, then answer with an `Ending`
    close it        the worker may take `GRACE` seconds to finish by itself

Every process beneath the warden stays beneath it, as PID 1 or as a subreaper. When the host ends, or
the template does, or the template breaks the protocol, the warden kills them all.
"""

import math
import os
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, count

import msgspec

from skillward_policies.masking import Mask
from skillward_sandbox import litter, template, tree
from skillward_sandbox.broker import Broker
from skillward_sandbox.kernel import drop_privileges
from skillward_sandbox.meter import INTERVAL, Meter
from skillward_sandbox.plan import CONFINED, Ending, Plan
from skillward_sandbox.sentry import hand_over

GRACE = 2.0
_FORKS_AT_ONCE = 4  # until it is reported, a fork counts as one of the template's own processes
_QUIET_SAMPLES = 10  # and then the sentry takes over


@dataclass(eq=False)
class _Worker:
    number: int
    leash: socket.socket
    meter: Meter
    pid: int = 0  # until the template has forked it
    pidfd: int = -1
    deadline: float = math.inf


class _Finished(Exception):
    """Ends the template and everything in it. The argument is the `Ending` for its workers."""


class Warden:
    def __init__(
        self, plan: Plan, control: socket.socket, gate: socket.socket, host: int, entry: str, post: socket.socket
    ) -> None:
        self._post = post
        self._plan, self._control, self._gate, self._host = plan, control, gate, host
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._workers: set[_Worker] = set()
        self._unforked: deque[_Worker] = deque()
        self._orders: deque[tuple[int, list[int]]] = deque()
        self._numbers = count(1)
        self._forks = self._forking = 0  # since the last sample; and ordered, but not yet reported
        self._unreaped: set[int] = set()  # ended workers, whose totals must not be charged to the template
        self._log = litter.Log(plan.log)

        os.mkdir(plan.temp, 0o700)
        self._template, inner = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._output, output = os.pipe()
        self._pid = template.fork(partial(template.run, plan, entry, inner, output))
        inner.close()
        os.close(output)
        self._meter = Meter(plan.limits, self._pid)

    def run(self) -> None:
        ending = Ending()
        try:
            drop_privileges()
            self._await_wall()
            self._serve()
        except _Finished as finished:
            (ending,) = finished.args
        except (ConnectionError, ProcessLookupError):  # the template or the host ended since the last poll
            pass
        finally:
            tree.kill_orphans()
            self._keep_output()
            self._log.flush()
            self._control.shutdown(socket.SHUT_RD)
            for worker in self._workers:
                _report(worker, ending)
            litter.remove_all(self._plan.temp)

    def _await_wall(self) -> None:
        report, fds, _, _ = socket.recv_fds(self._template, 4096, 1)
        if report == CONFINED and self._plan.carve_outs and self._plan.machine.namespaces:
            # Replacing a file from outside, as editors save, takes the mount off it.
            self._watch(os.open(f"/proc/{self._pid}/mounts", os.O_RDONLY), _on_mount_lost, select.POLLPRI)
        self._control.send(report)
        if report != CONFINED:
            raise _Finished(Ending())
        for listener in fds:
            self._watch(listener, partial(_on_system_call, Broker(listener, self._plan, self._gate)))
        self._template.setblocking(False)
        os.set_blocking(self._output, False)
        self._watch(self._host, _on_host_gone)
        self._watch(os.pidfd_open(self._pid), self._on_template_gone)
        self._watch(self._control.fileno(), self._on_request)
        self._watch(self._template.fileno(), self._on_forked)
        self._watch(self._output, self._on_output)

    def _serve(self) -> None:
        next_sample, quiet = 0.0, 0
        while self._workers or self._control.fileno() in self._handlers:
            if quiet >= _QUIET_SAMPLES:
                self._sleep()
                quiet = 0
            # A handler can close a descriptor that a later one reuses, so find them all first.
            events = self._poll.poll(max(0, next_sample - time.monotonic()) * 1000)
            for fd, event, handler in [(fd, event, self._handlers[fd]) for fd, event in events]:
                if self._handlers.get(fd) is handler:
                    handler(event)
            self._send_orders()
            if (now := time.monotonic()) >= next_sample:
                next_sample = now + INTERVAL
                quiet = quiet + 1 if self._is_quiet() else 0
                if not quiet:
                    self._sample(now)

    def _is_quiet(self) -> bool:
        """Whether nothing has run since the last sample, and nothing is due."""
        return (
            all(worker.deadline == math.inf and worker.meter.idle() for worker in self._workers) and self._meter.idle()
        )

    def _sleep(self) -> None:
        """Until something runs, or there is an event."""
        meters = [self._meter, *(worker.meter for worker in self._workers)]
        clocks = {pid: shown for meter in meters for pid, shown in meter.clocks.items()}
        if self._is_quiet() and not self._orders and (alarm := hand_over(self._post, clocks)):
            with alarm:
                self._poll.register(alarm, select.POLLIN)
                self._poll.poll()
                self._poll.unregister(alarm)

    def _watch(self, fd: int, handler: Callable[[int], None], events: int = select.POLLIN) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, events)

    def _forget(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._poll.unregister(fd)

    def _on_request(self, event: int) -> None:
        message, fds, _, _ = socket.recv_fds(self._control, 1 << 17, 2)
        if message and not fds:  # sent only now, so that they never pass through the launcher
            self._log.mask = Mask(msgspec.msgpack.decode(message, type=list[str]))
            return
        if not fds:
            self._forget(self._control.fileno())
            for worker in self._workers:
                worker.deadline = min(worker.deadline, time.monotonic() + GRACE)
            return
        channel, leash = fds
        worker = _Worker(next(self._numbers), socket.socket(fileno=leash), Meter(self._plan.limits))
        worker.leash.setblocking(False)
        self._workers.add(worker)
        self._unforked.append(worker)
        self._orders.append((worker.number, [channel]))
        self._watch(leash, partial(self._on_leash, worker), select.POLLRDHUP)

    def _send_orders(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while self._orders:
                number, fds = self._orders[0]
                if fds and self._forking == _FORKS_AT_ONCE:
                    return
                socket.send_fds(self._template, [template.NUMBER.pack(number)], fds)
                self._orders.popleft()
                self._forking += len(fds)
                for fd in fds:
                    os.close(fd)

    def _on_forked(self, event: int) -> None:
        """The template is plugin code by now. The process that it names must be a new child of its own."""
        with suppress(BlockingIOError):
            while not event & select.POLLHUP:
                answer = self._template.recv(template.NUMBER.size + 1)
                pid = template.NUMBER.unpack(answer)[0] if len(answer) == template.NUMBER.size else 0
                known = any(worker.pid == pid for worker in self._workers)
                if not self._forking or known or tree.parent(pid) != self._pid:
                    raise _Finished(Ending())
                worker = self._unforked.popleft()
                worker.pid, worker.pidfd = pid, os.pidfd_open(pid)
                self._watch(worker.pidfd, partial(self._on_exit, worker))
                self._forks, self._forking = self._forks + 1, self._forking - 1
            self._forget(self._template.fileno())

    def _on_leash(self, worker: _Worker, event: int) -> None:
        if event & select.POLLHUP:
            self._forget(worker.leash.fileno())
            worker.deadline = time.monotonic() + GRACE
        else:
            self._end(worker)

    def _on_exit(self, worker: _Worker, event: int) -> None:
        self._end(worker)

    def _on_template_gone(self, event: int) -> None:
        raise _Finished(Ending(status=tree.exit_status(self._pid)))

    def _on_output(self, event: int) -> None:
        if not self._keep_output():
            self._forget(self._output)

    def _keep_output(self) -> bool:
        """Returns whether more can come."""
        with suppress(BlockingIOError):
            if not (data := os.read(self._output, 1 << 16)):
                return False
            self._log.write(data)
        return True

    def _sample(self, now: float) -> None:
        for worker in list(self._workers):
            if now >= worker.deadline:
                self._end(worker)
            elif worker.pid and not worker.meter.idle():
                group = chain([worker.pid], tree.descendants(worker.pid))
                if limit := worker.meter.sample(group, _calls_begun(worker)):
                    self._end(worker, limit)
        if not self._meter.idle():
            if self._unforked:
                self._on_forked(0)
            self._unreaped &= set(tree.children(self._pid))
            rest = tree.descendants(os.getpid(), skip=self._unreaped | {worker.pid for worker in self._workers})
            if limit := self._meter.sample(rest, self._forks, self._forking):
                raise _Finished(Ending(limit))
            self._forks = 0

    def _end(self, worker: _Worker, limit: str | None = None) -> None:
        if not worker.pid:  # the template hangs, most likely in an import
            raise _Finished(Ending(status=tree.exit_status(self._pid) or None))
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(worker.pidfd, signal.SIGKILL)
        exited = select.poll()
        exited.register(worker.pidfd)
        exited.poll()
        tree.kill_orphans(spare=self._pid)
        self._workers.remove(worker)
        self._forget(worker.pidfd)
        self._forget(worker.leash.fileno())
        os.close(worker.pidfd)
        _report(worker, Ending(limit, tree.exit_status(worker.pid)))
        self._orders.append((worker.pid, []))
        self._unreaped.add(worker.pid)
        litter.discard(os.path.join(self._plan.temp, str(worker.number)))


def _on_host_gone(event: int) -> None:
    raise _Finished(Ending())


def _on_mount_lost(event: int) -> None:
    raise _Finished(Ending(unguarded=True))


def _on_system_call(broker: Broker, event: int) -> None:
    if event & select.POLLIN:
        broker.serve()


def _calls_begun(worker: _Worker) -> int:
    with suppress(OSError):
        return len(worker.leash.recv(4096))
    return 0


def _report(worker: _Worker, ending: Ending) -> None:
    with worker.leash, suppress(OSError):
        _calls_begun(worker)  # closing on unread bytes would reset the socket
        worker.leash.send(msgspec.msgpack.encode(ending))
