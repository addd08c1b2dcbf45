"""One system call that seccomp has paused, and handed to the broker."""

import errno
import fcntl
import os
import struct

_RECEIVE, _SEND, _STILL_WAITING = 0xC0502100, 0xC0182101, 0x40082102
_ADD_DESCRIPTOR, _IN_PLACE = 0x40182103, 1
_REQUEST, _RESPONSE = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_CONTINUE = 1
_AT_FDCWD = -100
_PATH_MAX = 4096


def refusal(code: int = errno.EPERM) -> OSError:
    return OSError(code, os.strerror(code))


class Notification:
    """The caller's other threads can change its memory at any time, so each argument is copied once."""

    def __init__(self, listener: int) -> None:
        request = bytearray(_REQUEST.size)
        fcntl.ioctl(listener, _RECEIVE, request)
        self._listener = listener
        fields: tuple[int, ...] = _REQUEST.unpack(request)
        self._id, self.thread, _, self.number, _, _, *self.arguments = fields

    def integer(self, index: int) -> int:
        """An argument as the C `int` that the kernel takes it for."""
        return (self.arguments[index] + 2**31) % 2**32 - 2**31

    def memory(self, index: int, size: int, *, exact: bool = True) -> bytes:
        """What a pointer argument leads to."""
        fd = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            data = os.pread(fd, size, self.arguments[index])
        except (OSError, OverflowError):
            raise refusal(errno.EFAULT) from None
        finally:
            os.close(fd)
        if exact and len(data) < size:
            raise refusal(errno.EFAULT)
        return data

    def text(self, index: int) -> str:
        text, terminator, _ = self.memory(index, _PATH_MAX, exact=False).partition(b"\0")
        if not terminator:
            raise refusal(errno.ENAMETOOLONG)
        return os.fsdecode(text)

    def locate(self, directory: int = _AT_FDCWD, path: str = "") -> str:
        """A path by which the broker reaches what the caller means by these."""
        own = f"/proc/{self.thread}"
        if path.startswith("/proc/self/"):
            return own + path.removeprefix("/proc/self")
        if path.startswith("/"):
            return f"{own}/root{path}"
        start = f"{own}/cwd" if directory == _AT_FDCWD else f"{own}/fd/{directory}"
        if not os.path.lexists(start):
            raise refusal(errno.EBADF)
        return f"{start}/{path}" if path else start

    def socket_flags(self, index: int) -> int:
        """The open flags of the socket that an argument names."""
        if not os.readlink(self.locate(max(self.integer(index), -1))).startswith("socket:"):
            raise refusal(errno.ENOTSOCK)
        with open(f"/proc/{self.thread}/fdinfo/{self.integer(index)}") as lines:
            return next(int(line.split()[1], 8) for line in lines if line.startswith("flags:"))

    def replace_descriptor(self, index: int, fd: int, flags: int) -> None:
        """Put a copy of our `fd` in the place of the caller's, as `dup2` would."""
        request = struct.pack("=Q4I", self._id, _IN_PLACE, fd, self.integer(index), flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, bytearray(request))

    def confirm(self) -> None:
        """Raise unless the caller still waits; if it has gone, its thread id may now be another's."""
        fcntl.ioctl(self._listener, _STILL_WAITING, struct.pack("=Q", self._id))

    def answer(self, error: int = 0) -> None:
        fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, 0, -error, 0))

    def proceed(self) -> None:
        """Let the kernel run the call. Safe only if the verdict rests on no argument that is a pointer."""
        fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, 0, 0, _CONTINUE))
