"""How the host holds a launcher, its templates and their workers."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from skillward_policies.protections import Machine
from skillward_sandbox import spawning
from skillward_sandbox.link import Link
from skillward_sandbox.plan import CONFINED, Ending, Greeting, Plan

_PATIENCE = 30.0  # for our own processes, which answer in milliseconds unless the machine is stuck
_QUIETLY = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL if sys.platform == "linux" else 0


class Unavailable(Exception):
    """The wall cannot be built. The message gives the cause and, where there is one, the fix."""


class Worker:
    def __init__(self, link: Link, leash: socket.socket) -> None:
        self.link = link
        self._leash = leash
        self._lock = threading.Lock()
        self._ending: Ending | None = None
        self._burst_ends, self._burst = 0.0, 0

    def renew_allowance(self) -> None:
        """A burst of calls sends only its first few, which is allowance enough until the next sample."""
        if (now := time.monotonic()) > self._burst_ends:
            self._burst_ends, self._burst = now + 0.025, 0
        if self._burst < 16:
            self._burst += 1
            try:  # noqa: SIM105 (most calls come here, and `suppress` is slow)
                self._leash.send(b".", _QUIETLY)
            except OSError:  # the worker has ended
                pass

    def kill(self) -> Ending:
        """Returns when the worker and all that it started are dead."""
        with self._lock:
            if self._ending is None:
                self._ending = Ending()
                with self._leash, suppress(OSError, msgspec.DecodeError):
                    self._leash.shutdown(socket.SHUT_WR)
                    self._leash.settimeout(_PATIENCE)
                    self._ending = msgspec.msgpack.decode(self._leash.recv(4096), type=Ending)
                self.link.close()
            return self._ending

    def release(self) -> None:
        """Let the worker finish by itself. Its warden kills it if that takes long."""
        with self._lock:
            self._ending = self._ending or Ending()
            self._leash.close()
            self.link.close()


class Template:
    def __init__(self, control: socket.socket, gatekeeper: threading.Thread) -> None:
        self._control, self._gatekeeper = control, gatekeeper

    def mask(self, secrets: list[str]) -> None:
        """Keep these out of the template's log."""
        self._control.send(msgspec.msgpack.encode(secrets))

    def spawn(self, decode: Callable[[memoryview], Any], frame_limit: int) -> Worker:
        """Ask for a worker, without waiting for it. Raises OSError if the template has ended."""
        (channel, far_channel), (leash, far_leash) = socket.socketpair(), socket.socketpair()
        for end in (channel, far_channel):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 21)  # large frames need fewer turns
        worker = Worker(Link(channel, decode, frame_limit), leash)
        with far_channel, far_leash:
            try:
                _send(self._control, far_channel.fileno(), far_leash.fileno())
            except OSError:
                worker.release()
                raise
        return worker

    def release(self) -> None:
        """Start no more workers, and give those that remain a moment to finish."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Returns when every process and temp file of the template is gone."""
        self.release()
        with self._control, suppress(OSError):
            self._control.recv(1)
        self._gatekeeper.join(1)


class Launcher:
    """Starts on first use, and again if it has died. `entry` names a `template.Entry` as module:function.

    With `preload`, it is imported once for all templates. A plugin that has packages of its own needs it not to be.
    """

    def __init__(self, entry: str, *, preload: bool = True) -> None:
        self._entry, self._preload = entry, preload
        self._lock = threading.Lock()
        self._running: spawning.Spawned | None = None
        self._greeting: Greeting | None = None

    def greeting(self) -> Greeting:
        if sys.platform != "linux":
            return Greeting(Machine(), [])
        with self._lock:
            if self._greeting is None:
                self._connect()
            assert self._greeting is not None
            return self._greeting

    def launch(self, plan: Plan, egress: Callable[[socket.socket], object] = socket.socket.close) -> Template:
        """Returns once the wall stands; the plugin may still be loading. `egress` serves its connections."""
        control, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        gate, far_gate = socket.socketpair(type=socket.SOCK_SEQPACKET)
        gatekeeper = threading.Thread(target=egress, args=[gate], name="skillward", daemon=True)
        gatekeeper.start()
        control.settimeout(_PATIENCE)
        try:
            with far, far_gate, open(os.memfd_create("plan"), "w+b") as file, self._lock:
                file.write(msgspec.msgpack.encode(plan))
                file.seek(0)
                _send(self._connect(), far.fileno(), file.fileno(), far_gate.fileno())
            if (report := control.recv(4096)) != CONFINED:
                raise Unavailable(f"the wall could not be built: {report.decode() or 'its warden ended'}")
        except BaseException:
            control.close()
            raise
        return Template(control, gatekeeper)

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _stop(self) -> None:
        if self._running:
            spawning.stop(self._running)
            self._running = None

    def _connect(self) -> socket.socket:
        if self._running and self._running[0].poll() is None:
            return self._running[1]
        self._stop()
        process, requests = self._running = spawning.spawn(self._entry, preload=self._preload)
        requests.settimeout(_PATIENCE)
        if not (greeting := requests.recv(1 << 17)):
            raise Unavailable(f"the launcher ended with status {process.wait()}; its error is on standard error")
        self._greeting = msgspec.msgpack.decode(greeting, type=Greeting)
        return requests


def _send(peer: socket.socket, *fds: int) -> None:
    socket.send_fds(peer, [b"."], fds)
