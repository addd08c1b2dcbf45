"""What this process has running or open."""

import os
import resource
from collections.abc import Container
from contextlib import suppress


def threads() -> int:
    """Native threads too."""
    return len(os.listdir("/proc/self/task"))


def _is_child(kind: int, pid: int) -> bool:
    with suppress(ChildProcessError):
        os.waitid(kind, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def has_children(except_groups: Container[int] = ()) -> bool:
    """The kernel's own list cannot be read without namespaces, so each process is asked after."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit()) if _is_child(os.P_ALL, 0) else ()
    return any(_is_child(os.P_PID, pid) and os.getpgid(pid) not in except_groups for pid in pids)


def descriptors() -> int:
    return len(os.listdir("/proc/self/fd"))


def fork_safe(descriptors_before: int) -> bool:
    """Whether forks of this process would each be whole, and apart from one another.

    A fork lacks its parent's threads, and shares its open files and its children's pipes. Libraries
    such as OpenBLAS stop their threads when a fork comes, so those are counted after a trial.
    """
    if has_children() or descriptors() != descriptors_before:
        return False
    if threads() > 1:
        if (pid := os.fork()) == 0:
            os._exit(0)
        os.waitpid(pid, 0)
    return threads() == 1


def peak_memory() -> int:
    """Of this process and its largest child, to a tenth of a megabyte."""
    kilobytes = sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return round(kilobytes * 1024, -5)
