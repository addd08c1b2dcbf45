"""The calls of one append, made without letting go of the interpreter's lock.

Python's own wrappers give it up around each, and with many threads every one of those is a switch of threads while
the log is locked. The flock here never waits, and the write goes to the page cache. Each returns -1 for any failure,
which the caller then meets again through the ordinary wrappers.
"""

import ctypes
import sys

if sys.platform != "win32":
    import fcntl

    _libc = ctypes.PyDLL(None)
    LOCK, UNLOCK = fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_UN
    flock, write, size_of = _libc.flock, _libc.write, _libc.lseek
    size_of.restype = ctypes.c_long
