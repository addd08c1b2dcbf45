"""What this process has running or open."""

import os
from contextlib import suppress


def threads() -> int:
    """Native threads too."""
    return len(os.listdir("/proc/self/task"))


def has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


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
