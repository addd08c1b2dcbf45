"""Opening and replacing files by descriptor, so that a path which was judged cannot be swapped for a link."""

import errno
import fcntl
import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from skillward_plugins import SkillError

READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # without the last, a named pipe would wait for a writer
LISTING = os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY
_PATIENCE = 2
_ADVICE: dict[int | None, str] = {
    errno.ENOTDIR: "has a file where a folder should be; list the folder above to see which",
    errno.ENOTEMPTY: "is a folder that is not empty; delete what it holds first",
}


@contextmanager
def inside(folder: Path, shown: str, *, create: bool = False) -> Iterator[int]:
    """A descriptor for a resolved folder. Errors in the block name the path as the caller gave it."""
    fd = os.open("/", os.O_PATH)
    try:
        for name in folder.parts[1:]:
            if create and not os.access(name, os.F_OK, dir_fd=fd):
                with suppress(FileExistsError):  # another worker was quicker
                    os.mkdir(name, dir_fd=fd)
            fd, parent = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd), fd
            os.close(parent)
        yield fd
    except FileNotFoundError:
        raise SkillError(f"{shown} does not exist; list its folder to see what does") from None
    except OSError as error:
        if advice := _ADVICE.get(error.errno):
            raise SkillError(f"{shown} {advice}") from None
        raise OSError(error.errno, error.strerror, shown) from None
    finally:
        os.close(fd)


@contextmanager
def listable(folder: int, name: str = ".") -> Iterator[int]:
    fd = os.open(name, LISTING, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def opened(folder: int, name: str, shown: str) -> Iterator[BinaryIO]:
    fd = os.open(name or ".", READING, dir_fd=folder)
    try:
        _require_file(os.fstat(fd), shown)
        with open(fd, "rb", closefd=False) as file:
            yield file
    finally:
        os.close(fd)


@contextmanager
def turn(folder: int) -> Iterator[None]:
    """Workers take turns to change a folder's files. Any program can hold this lock, so the wait is short."""
    with listable(folder) as fd:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.002)
                continue
            except OSError:  # NFS locks no folders
                pass
            break
        yield


def mode_to_keep(folder: int, name: str, shown: str) -> int | None:
    """The permissions of a file that is about to be replaced, or None if there is none."""
    try:
        status = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    _require_file(status, shown)
    if not os.access(name, os.W_OK, dir_fd=folder):
        raise SkillError(f"{shown} is marked read-only", "denied")
    return status.st_mode & 0o777


@contextmanager
def drafted(folder: int, data: bytes, mode: int | None) -> Iterator[str]:
    """The name of a whole new file in `folder`. Rename it into place, and no reader ever sees half of it."""
    draft, permissions = f".skillward-{secrets.token_hex(8)}", 0o666 if mode is None else mode
    try:  # a file with no name leaves nothing behind if this process is killed
        fd = os.open(".", os.O_WRONLY | os.O_TMPFILE, permissions, dir_fd=folder)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:  # as on NFS, and in older containers
            raise
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions, dir_fd=folder)
    try:
        with open(fd, "wb") as file:
            if mode is not None and os.fstat(fd).st_mode & 0o777 != mode:  # the umask took some of it
                os.fchmod(fd, mode)
            file.write(data)
            file.flush()
            os.fsync(fd)
            if not os.fstat(fd).st_nlink:
                os.link(f"/proc/self/fd/{fd}", draft, dst_dir_fd=folder)
        yield draft
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        raise


def require_unchanged(folder: int, name: str, before: os.stat_result, shown: str) -> None:
    now = os.lstat(name, dir_fd=folder)
    if (now.st_ino, now.st_size, now.st_ctime_ns) != (before.st_ino, before.st_size, before.st_ctime_ns):
        raise SkillError(f"something else changed {shown} meanwhile, so it was left alone; read it, and try again")


def readable(name: str) -> str:
    """A name need not be UTF-8, and a result must."""
    return os.fsencode(name).decode(errors="replace")


def _require_file(status: os.stat_result, shown: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise SkillError(f"{shown} is a folder; use the list tool on it")
    if not stat.S_ISREG(status.st_mode):
        raise SkillError(f"{shown} is not a regular file")
