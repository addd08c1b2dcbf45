"""The broker's part in `connect` and `bind`. The kernel never runs either for a skill.

A new socket is made outside the wall, from the broker's own copy of the address, and put in the place
of the skill's. Unix sockets among a skill's own processes are settled here; all else goes to the host.
"""

import errno
import os
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

import msgspec

from skillward_policies.hosts import UNIX
from skillward_sandbox import landlock
from skillward_sandbox.kernel import by_descriptor
from skillward_sandbox.notification import Notification, refusal
from skillward_sandbox.plan import Dial, Plan

_MAX_WAITING, _MAX_OWN = 256, 256


class Connections:
    def __init__(self, gate: socket.socket, plan: Plan) -> None:
        self._gate, self._plan = gate, plan
        self._slots = threading.Semaphore(_MAX_WAITING)
        self._lock = threading.Lock()
        # Each socket file that this skill made is held open, so that no other can come to have its inode.
        self._own: dict[tuple[int, int], int] = {}

    def handle(self, call: Notification, name: str) -> None:
        """Either may wait, so each gets a thread."""
        if not self._slots.acquire(blocking=False):
            raise refusal(errno.EAGAIN)
        provide = self._connect if name == "connect" else self._bind
        threading.Thread(target=self._replace, args=(call, provide), daemon=True).start()

    def _replace(self, call: Notification, provide: Callable[[Notification, str, int, bool], socket.socket]) -> None:
        try:
            flags = call.socket_flags(0)
            address, port = _parse(call.memory(1, min(max(call.integer(2), 0), 128)))
            with provide(call, address, port, not flags & os.O_NONBLOCK) as made:
                waiting = provide == self._connect and _still_connecting(made)
                call.replace_descriptor(0, made.fileno(), flags)
            call.answer(errno.EINPROGRESS if waiting else 0)
        except OSError as error:
            with suppress(OSError):
                call.answer(error.errno or errno.EPERM)
        finally:
            self._slots.release()

    def _connect(self, call: Notification, address: str, port: int, blocking: bool) -> socket.socket:
        if not address.startswith(UNIX):
            return self._ask(call, Dial(address, port, blocking))
        with ExitStack() as stack, ExitStack() as on_failure:
            stack.callback(os.close, fd := os.open(call.locate(path=address.removeprefix(UNIX)), os.O_PATH))
            if _identity(fd) not in self._own:
                return self._ask(call, Dial(UNIX + _printable(os.readlink(by_descriptor(fd))), 1, blocking))
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.setblocking(blocking)
            connection.connect(by_descriptor(fd))
            on_failure.pop_all()
        return connection

    def _bind(self, call: Notification, address: str, port: int, blocking: bool) -> socket.socket:
        """A bound socket listens at once. The skill's own `listen` does nothing, so it has nothing to race."""
        if not address.startswith(UNIX):
            return self._ask(call, Dial(address, port, blocking, listen=True))
        path = os.path.join(os.readlink(call.locate()), address.removeprefix(UNIX))
        call.confirm()
        if self._plan.access(os.path.realpath(path)) != "write":
            raise refusal(errno.EACCES)
        landlock.restrict_sockets([*self._plan.write, self._plan.temp])  # should a link be swapped in now
        with ExitStack() as on_failure:
            server = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            server.setblocking(False)
            server.bind(path)
            server.listen(1024)
            fd = _own_file(server, path)
            server.setblocking(blocking)
            with self._lock:
                self._own[_identity(fd)] = fd
                if len(self._own) > _MAX_OWN:
                    os.close(self._own.pop(next(iter(self._own))))
            on_failure.pop_all()
        return server

    def _ask(self, call: Notification, dial: Dial) -> socket.socket:
        call.confirm()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                socket.send_fds(self._gate, [msgspec.msgpack.encode(dial)], [theirs.fileno()])
            code, fds, _, _ = socket.recv_fds(ours, 1, 1)
        if not fds:
            raise refusal(code[0] if code else errno.EPERM)
        return socket.socket(fileno=fds[0])


def _parse(raw: bytes) -> tuple[str, int]:
    """A `sockaddr` as an address and a port. Abstract Unix names are the whole machine's, so none is taken."""
    family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4])
    if family == socket.AF_INET and len(raw) >= 8:
        return socket.inet_ntop(family, raw[4:8]), port
    if family == socket.AF_INET6 and len(raw) >= 24:
        return socket.inet_ntop(family, raw[8:24]), port
    if family == socket.AF_UNIX and (path := raw[2:].partition(b"\0")[0]):
        return UNIX + os.fsdecode(path), 1
    raise refusal()


def _own_file(server: socket.socket, path: str) -> int:
    """The file that `server` is bound to. The path may lead to a stranger's by now, so try a connection."""
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as trial:
            trial.connect(by_descriptor(fd))
            (maker,) = struct.unpack("i", trial.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
        if maker != os.getpid():
            raise refusal()
        server.accept()[0].close()
    except OSError:
        os.close(fd)
        raise
    return fd


def _identity(fd: int) -> tuple[int, int]:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino


def _printable(path: str) -> str:
    return path.encode(errors="replace").decode()


def _still_connecting(connection: socket.socket) -> bool:
    try:
        connection.getpeername()
    except OSError:
        return True
    return False
