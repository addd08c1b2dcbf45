"""Locks among the processes on one state folder. The kernel lets one go if its holder dies."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FileLock:
    path: Path
    fd: int

    @classmethod
    def take(cls, path: Path) -> "FileLock | None":
        """None while another holds it."""
        import fcntl  # which Windows lacks, where a policy can still be checked

        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(fd).st_nlink:  # else its last holder removed it just now
                return cls(path, fd)
        except BlockingIOError:
            pass
        except BaseException:
            os.close(fd)
            raise
        os.close(fd)
        return None

    def release(self) -> None:
        with suppress(OSError):  # a file that stays is free for the next to take
            self.path.unlink()
        os.close(self.fd)
