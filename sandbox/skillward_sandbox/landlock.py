"""Landlock: which files can be opened, and which processes signalled."""

import os
import stat
from collections.abc import Iterable

import landlockpy
from landlockpy import AccessFS as Right

from skillward_sandbox.kernel import by_descriptor, open_exact
from skillward_sandbox.plan import Plan

_READ = Right.READ_FILE | Right.READ_DIR
_WRITE = (
    _READ
    | Right.WRITE_FILE
    | Right.TRUNCATE
    | Right.REMOVE_DIR
    | Right.REMOVE_FILE
    | Right.MAKE_DIR
    | Right.MAKE_REG
    | Right.MAKE_SYM
    | Right.MAKE_FIFO
    | Right.REFER
)
_FOR_FILES = Right.READ_FILE | Right.WRITE_FILE | Right.TRUNCATE | Right.EXECUTE
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


def restrict(plan: Plan, *, read: list[str], write: list[str]) -> None:
    """Add a layer that denies every right the ABI knows, except those of the plan and these further paths."""
    abi = plan.machine.landlock_abi
    with landlockpy.Ruleset(
        handled_fs=landlockpy.fs_for_abi(abi),
        handled_net=landlockpy.net_for_abi(abi),
        scoped=landlockpy.scope_for_abi(abi),
        best_effort=False,
    ) as ruleset:
        _allow(ruleset, plan.read + read, _READ)
        _allow(ruleset, plan.write + write, _WRITE)
        _allow(ruleset, plan.execute, _READ | Right.EXECUTE)
        _allow(ruleset, [plan.temp] * plan.execute_temp, Right.EXECUTE)
        _allow(ruleset, [*plan.listable, "/proc"], Right.READ_DIR)
        _allow(ruleset, _DEVICES, Right.READ_FILE | Right.WRITE_FILE)
        ruleset.restrict()


def restrict_sockets(folders: list[str]) -> None:
    """Let this one thread make socket files only beneath these folders."""
    with landlockpy.Ruleset(handled_fs=Right.MAKE_SOCK, handled_net=landlockpy.AccessNet.NONE) as ruleset:
        _allow(ruleset, filter(os.path.isdir, folders), Right.MAKE_SOCK)
        ruleset.restrict()


def _allow(ruleset: landlockpy.Ruleset, paths: Iterable[str], rights: Right) -> None:
    for path in paths:
        try:
            fd = open_exact(path)
        except (FileNotFoundError, PermissionError):
            continue  # gone or hidden, so there is nothing to allow
        is_folder = stat.S_ISDIR(os.fstat(fd).st_mode)
        ruleset.allow_path(by_descriptor(fd), rights if is_folder else rights & _FOR_FILES)
        os.close(fd)
