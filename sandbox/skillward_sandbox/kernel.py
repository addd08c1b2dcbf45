"""The kernel calls that Python 3.11's `os` lacks."""

import ctypes
import errno
import os

libc = ctypes.CDLL(None, use_errno=True)

_PR_CAPBSET_DROP = 24
PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


def checked(result: int, what: str) -> int:
    """Turn C's -1 into the OSError that Python's own calls would raise."""
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), what)
    return result


def syscall(number: int, what: str, *arguments: object) -> int:
    longs = (ctypes.c_long(value) if isinstance(value, int) else value for value in (number, *arguments))
    return checked(libc.syscall(*longs), what)


def _prctl(option: int, value: int) -> int:
    return int(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends, so that a double fork escapes nothing."""
    checked(_prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper")


def drop_privileges() -> None:
    """Give up every capability, and any way to regain one. This binds root too."""
    capability = 0
    while _prctl(_PR_CAPBSET_DROP, capability) == 0:  # ends past the last one, or at once if we have none
        capability += 1
    header, empty_sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    checked(libc.capset(header, empty_sets), "drop capabilities")
    checked(_prctl(_PR_SET_NO_NEW_PRIVS, 1), "set no_new_privs")


def by_descriptor(fd: int) -> str:
    """A path that leads to exactly the file that `fd` holds, whatever is renamed meanwhile."""
    return f"/proc/self/fd/{fd}"


def open_exact(path: str) -> int:
    """An O_PATH descriptor for a resolved path. Fails if a link has been swapped in on the way to it."""
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    if os.readlink(by_descriptor(fd)) != path:
        os.close(fd)
        raise OSError(errno.ELOOP, "A link has appeared in this path", path)
    return fd


def close_all_but(*keep: int) -> None:
    """Close every descriptor above standard error, except these."""
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *keep}:
        os.closerange(fd, fd + 1)  # unlike close, it passes over the listing's own, already closed
