"""Finding and killing the processes beneath a warden."""

import os
import re
import signal
from collections.abc import Container, Iterator
from contextlib import suppress

GONE = (FileNotFoundError, ProcessLookupError)


def _thread_files(pid: int, name: str) -> Iterator[bytes]:
    with suppress(*GONE):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(*GONE), open(f"/proc/{pid}/task/{thread}/{name}", "rb", buffering=0) as file:
                yield file.read()


def children(pid: int) -> list[int]:
    """Read from the kernel's own list: psutil would scan every process of the machine."""
    return [int(child) for text in _thread_files(pid, "children") for child in text.split()]


def parent(pid: int) -> int | None:
    """None unless it is a process: a thread has a folder in /proc too."""
    with suppress(*GONE), open(f"/proc/{pid}/status", "rb", buffering=0) as file:
        found = re.search(rb"\nTgid:\t(\d+)\n.*?\nPPid:\t(\d+)\n", file.read(), re.DOTALL)
        return int(found[2]) if found and int(found[1]) == pid else None
    return None


def descendants(pid: int, skip: Container[int] = ()) -> Iterator[int]:
    """Parents come first, and a process's children are noted before it is given out."""
    waiting = children(pid)
    while waiting:
        process = waiting.pop()
        if process not in skip:
            waiting += children(process)
            yield process


def kill_orphans(spare: int = 0) -> None:
    """Kill and reap all of this process's descendants, except `spare` and those beneath it.

    The caller is a subreaper. Whatever forks away from one pass becomes its child, and meets the next.
    """
    me = os.getpid()
    while orphans := set(children(me)) - {spare}:
        for pid in descendants(me, skip={spare}):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for pid in orphans:
            os.kill(pid, signal.SIGKILL)  # the walk can miss one while the list changes
            os.waitpid(pid, 0)


def own_writes(pid: int) -> int:
    """Bytes written by a process's living threads, leaving out the children that it has reaped."""
    try:
        counters = [dict(line.split(b": ") for line in text.splitlines()) for text in _thread_files(pid, "io")]
    except PermissionError:  # it has just ended
        return 0
    return sum(max(int(counter[b"wchar"]), int(counter[b"write_bytes"])) for counter in counters)


def exit_status(pid: int) -> int | None:
    """How an unreaped process ended, as `subprocess` would give it, without being its parent."""
    with suppress(*GONE), open(f"/proc/{pid}/stat", "rb") as file:
        return os.waitstatus_to_exitcode(int(file.read().split()[-1]))
    return None
