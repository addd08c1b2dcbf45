"""The broker: judges the system calls that Landlock cannot see. It runs in the warden, with no capabilities.

For metadata it opens the file itself, judges the file that it holds, and makes the change itself, so
nothing can be swapped between the check and the act. It never handles `open` or `exec`.
"""

import ctypes
import errno
import os
import socket
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from skillward_sandbox import seccomp, tree
from skillward_sandbox.connections import Connections
from skillward_sandbox.kernel import by_descriptor, checked, libc
from skillward_sandbox.notification import Notification, refusal
from skillward_sandbox.plan import Plan

_NO_FOLLOW, _EMPTY_PATH = 0x100, 0x1000
_XATTR_SIZE_MAX = 65536


def _chmod(call: Notification, at: int, file: str) -> None:
    mode = call.arguments[at] & 0o7777
    if mode & (stat.S_ISUID | stat.S_ISGID) and not os.path.isdir(file):
        raise refusal()
    os.chmod(file, mode)


def _chown(call: Notification, at: int, file: str) -> None:
    owner, group = (ctypes.c_uint(value) for value in call.arguments[at : at + 2])
    checked(libc.chown(file.encode(), owner, group), file)


def _set_times(call: Notification, at: int, file: str) -> None:
    times = call.memory(at, 32) if call.arguments[at] else None
    checked(libc.utimensat(-1, file.encode(), times, 0), file)


def _set_attribute(call: Notification, at: int, file: str) -> None:
    size = call.arguments[at + 2]
    if size > _XATTR_SIZE_MAX:
        raise refusal(errno.E2BIG)
    os.setxattr(file, call.text(at), call.memory(at + 1, size), call.integer(at + 3))


def _remove_attribute(call: Notification, at: int, file: str) -> None:
    os.removexattr(file, call.text(at))


class _Shape(NamedTuple):
    """How a call names its file. The arguments for `change` follow those."""

    change: Callable[[Notification, int, str], None]
    descriptor: bool = False
    path: bool = True
    follows: bool = True
    flags_at: int | None = None


_SHAPES = {
    "chmod": _Shape(_chmod),
    "fchmod": _Shape(_chmod, descriptor=True, path=False),
    "fchmodat": _Shape(_chmod, descriptor=True),
    "chown": _Shape(_chown),
    "lchown": _Shape(_chown, follows=False),
    "fchown": _Shape(_chown, descriptor=True, path=False),
    "fchownat": _Shape(_chown, descriptor=True, flags_at=4),
    "utimensat": _Shape(_set_times, descriptor=True, flags_at=3),
    "setxattr": _Shape(_set_attribute),
    "lsetxattr": _Shape(_set_attribute, follows=False),
    "fsetxattr": _Shape(_set_attribute, descriptor=True, path=False),
    "removexattr": _Shape(_remove_attribute),
    "lremovexattr": _Shape(_remove_attribute, follows=False),
    "fremovexattr": _Shape(_remove_attribute, descriptor=True, path=False),
}


class Broker:
    def __init__(self, listener: int, plan: Plan, gate: socket.socket) -> None:
        self._listener, self._plan = listener, plan
        self._connections = Connections(gate, plan)
        self._names = {
            seccomp.number(name): name for name in (*_SHAPES, *seccomp.SIGNALS.split(), *seccomp.CONNECTIONS)
        }

    def serve(self) -> None:
        """Answer one waiting call."""
        with suppress(FileNotFoundError):  # the caller has died, or was interrupted
            call = Notification(self._listener)
            name = self._names[call.number]
            try:
                if name in _SHAPES:
                    self._change_metadata(call, _SHAPES[name])
                elif name in seccomp.CONNECTIONS:
                    self._connections.handle(call, name)
                else:
                    _signal(call, name)
            except OSError as error:
                call.answer(error.errno or errno.EPERM)

    def _change_metadata(self, call: Notification, shape: _Shape) -> None:
        fd = _open_target(call, shape)
        try:
            call.confirm()
            file = by_descriptor(fd)
            if self._plan.access(os.readlink(file)) != "write":
                raise refusal()
            shape.change(call, shape.descriptor + shape.path, file)
        finally:
            os.close(fd)
        call.answer()


def _open_target(call: Notification, shape: _Shape) -> int:
    flags = 0 if shape.flags_at is None else call.integer(shape.flags_at)
    path_at = int(shape.descriptor)
    named = shape.path and (call.arguments[path_at] or not shape.descriptor)  # futimens passes no path
    path = call.text(path_at) if named else ""
    if named and not path and not flags & _EMPTY_PATH:
        raise refusal(errno.ENOENT)
    follows = not path or (shape.follows and not flags & _NO_FOLLOW)
    place = call.locate(call.integer(0), path) if shape.descriptor else call.locate(path=path)
    return os.open(place, os.O_PATH if follows else os.O_PATH | os.O_NOFOLLOW)


def _signal(call: Notification, name: str) -> None:
    """Every one of these calls names its process, thread or group first, in a register."""
    target, inside = call.integer(0), list(tree.descendants(os.getpid()))
    if name == "kill" and target <= 0:
        # The template began its own session, so a group with one member inside has all of them inside.
        allowed = target == 0 or (target != -1 and any(_group(pid) == -target for pid in inside))
    else:
        allowed = any(os.path.exists(f"/proc/{pid}/task/{target}") for pid in inside)
    if not allowed:
        exists = target == -1 or os.path.exists(f"/proc/{abs(target)}")
        raise refusal(errno.EPERM if exists else errno.ESRCH)
    call.proceed()


def _group(pid: int) -> int | None:
    with suppress(ProcessLookupError):
        return os.getpgid(pid)
    return None
