"""Namespaces: carve-outs, a private /proc and /dev/shm, and a process tree that dies with its warden.

A skill sees the machine's own folder tree, read-only, with its writable paths mounted over it. So paths
mean the same with and without namespaces, and in both cases it is Landlock that decides what opens.
"""

import ctypes
import os
import stat
from pathlib import Path, PurePath

from skillward_policies.paths import within_any
from skillward_sandbox.kernel import by_descriptor, checked, libc, open_exact, syscall
from skillward_sandbox.plan import Access, nearest_above

_NEW_MOUNT, _NEW_IPC, _NEW_USER, _NEW_PID, _NEW_NET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # the same on x86-64 and arm64
_CLONE_TREE, _EMPTY_PATH, _RECURSIVE, _BOTH_PATHS_EMPTY = 1, 0x1000, 0x8000, 0x44
_READ_ONLY, _NO_SUID, _NO_DEV, _NO_EXEC = 1, 2, 4, 8
_PRIVATE = 1 << 18


def become_init() -> int:
    """Fork into new user, PID and mount namespaces. Returns as `os.fork` does; the child is PID 1."""
    user, group = os.geteuid(), os.getegid()
    checked(libc.unshare(_NEW_USER | _NEW_PID | _NEW_MOUNT), "create namespaces")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    pid = os.fork()
    if pid == 0:
        _set_attributes(open_exact("/"), 0, propagation=_PRIVATE)
        _mount("proc", "/proc", "")
    return pid


def build_view(layout: dict[str, Access], shared_memory: int | None) -> None:
    """Leave the warden's mount, network and IPC namespaces, and mount `layout`."""
    checked(libc.unshare(_NEW_MOUNT | _NEW_NET | _NEW_IPC), "create namespaces")
    layout = _changes(layout | dict.fromkeys(_kernel_secrets(), "hidden"))
    hidden = [path for path, access in layout.items() if access == "hidden"]
    # These must be copied now: in a moment they are read-only, or out of sight.
    early = {
        path: _copy(path, _NO_DEV if access == "write" else _READ_ONLY)
        for path, access in layout.items()
        if access == "write" or (access == "read" and within_any(path, hidden))
    }
    _set_attributes(open_exact("/"), _READ_ONLY | _NO_SUID)
    _pin_parents(layout)
    for path, access in layout.items():
        if access == "hidden":
            _hide(path, [inner for inner in early if nearest_above(os.path.dirname(inner), layout) == path])
        else:
            _attach(early[path] if path in early else _copy(path, _READ_ONLY), path)
    if shared_memory:
        _mount("tmpfs", "/dev/shm", f"size={shared_memory},nr_inodes=4096")


def _changes(layout: dict[str, Access]) -> dict[str, Access]:
    """Outermost first, without entries that change nothing. Each needless mount would break a rename."""
    kept: dict[str, Access] = {}
    for path in sorted(layout, key=len):
        above = next((kept[str(p)] for p in PurePath(path).parents if str(p) in kept), "read")
        if layout[path] != above:
            kept[path] = layout[path]
    return kept


def _kernel_secrets() -> list[str]:
    """What /proc shows to uid 0 alone, which a skill has when its host does."""
    return [entry.path for entry in os.scandir("/proc") if not entry.stat().st_mode & stat.S_IROTH]


def _pin_parents(layout: dict[str, Access]) -> None:
    """Stop a carve-out from being moved away with its parent, and replaced.

    The kernel will not rename a folder that has a mount on it anywhere in the namespace. These mounts
    end up beneath the writable copies, where they pin the folders and yet split no file system.
    """
    writable = [path for path, access in layout.items() if access == "write"]
    parents = {str(parent) for path in layout for parent in PurePath(path).parents}
    for parent in sorted(parents - layout.keys(), key=len):
        if within_any(parent, writable):
            _attach(_copy(parent, _READ_ONLY), parent)


def _hide(path: str, keep: list[str]) -> None:
    """Cover a path with something that cannot be opened. The folders in `keep` get a place inside it."""
    fd = open_exact(path)
    if stat.S_ISDIR(os.fstat(fd).st_mode):
        _mount("tmpfs", by_descriptor(fd), "mode=111")
        for inner in keep:
            os.makedirs(inner, exist_ok=True)
        _set_attributes(open_exact(path), _READ_ONLY)
    else:
        _attach(_copy("/dev/null", _READ_ONLY | _NO_DEV), path)
    os.close(fd)


def _mount(kind: str, target: str, options: str) -> None:
    flags = ctypes.c_ulong(_NO_SUID | _NO_DEV | _NO_EXEC)
    result = libc.mount(kind.encode(), os.fsencode(target), kind.encode(), flags, options.encode())
    checked(result, f"mount {kind} on {target}")


def _copy(path: str, attributes: int) -> int:
    """A detached copy of the mounts at `path`."""
    fd = open_exact(path)
    tree = syscall(_OPEN_TREE, path, fd, b"", _CLONE_TREE | _RECURSIVE | _EMPTY_PATH | os.O_CLOEXEC)
    os.close(fd)
    _set_attributes(os.dup(tree), attributes | _NO_SUID)
    return tree


def _attach(tree: int, path: str) -> None:
    fd = open_exact(path)
    syscall(_MOVE_MOUNT, path, tree, b"", fd, b"", _BOTH_PATHS_EMPTY)
    os.close(fd)
    os.close(tree)


def _set_attributes(fd: int, attributes: int, propagation: int = 0) -> None:
    """Change every mount at and beneath `fd`, and close it."""
    change = (ctypes.c_uint64 * 4)(attributes, 0, propagation, 0)
    syscall(_MOUNT_SETATTR, "change a mount", fd, b"", _EMPTY_PATH | _RECURSIVE, change, ctypes.sizeof(change))
    os.close(fd)
