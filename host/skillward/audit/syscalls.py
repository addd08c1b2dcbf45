"""The calls of one append, made without letting go of the interpreter's lock.

Python's own wrappers give it up around each, and with many threads every one of those is a switch of threads while
the log is locked. The flock here never waits, and the write goes to the page cache. Each returns -1 for any failure,
which the caller then meets again through the ordinary wrappers.
"""

import ctypes
import os
from typing import Any

LOCK, UNLOCK = 2 | 4, 8  # LOCK_EX | LOCK_NB, and LOCK_UN

# Windows can check a policy, and gets no further than opening the state folder to lock it.
_libc: Any = ctypes.PyDLL(None) if os.name == "posix" else None
flock, write, size_of = (_libc.flock, _libc.write, _libc.lseek) if _libc else (lambda *_: -1,) * 3
if _libc:
    _libc.lseek.restype = ctypes.c_long
