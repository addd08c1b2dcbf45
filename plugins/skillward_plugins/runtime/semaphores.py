"""`multiprocessing` where there is no /dev/shm to use.

Without namespaces that folder is the machine's, and holds other programs' memory, so it stays closed.
Locks, queues and pools need only memory that forks share, which an anonymous map gives.
"""

import _multiprocessing
import ctypes
import mmap
import multiprocessing.heap
import os
from typing import Any

from skillward_sandbox.kernel import checked, libc


class SemLock(_multiprocessing.SemLock):  # type: ignore[misc]
    def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
        memory = mmap.mmap(-1, mmap.PAGESIZE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        checked(libc.sem_init(ctypes.c_void_p(address), 1, value), "make a semaphore")
        lock = cls._rebuild(address, kind, maxvalue, None)
        lock.memory = memory
        return lock


def install_if_needed() -> None:
    try:
        os.close(os.open("/dev/shm", os.O_RDONLY))
    except OSError:
        _multiprocessing.SemLock = SemLock
        multiprocessing.heap.Arena._dir_candidates = []  # type: ignore[attr-defined]
