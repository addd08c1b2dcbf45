"""Landlock: which files can be opened, and which processes signalled."""

import os
import struct
from collections.abc import Callable, Iterable

import landlockpy
from landlockpy import AccessFS as Right

from skillward_sandbox.kernel import checked, libc, open_exact, syscall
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
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _PATH_BENEATH = 444, 445, 446, 1  # the same on x86-64 and arm64
_HANDLED, _RULE = struct.Struct("=QQQ"), struct.Struct("=Qi")
_WRITABLE = int(_WRITE)

Rule = tuple[str, int]


def abi_version() -> int:
    return syscall(_CREATE_RULESET, "ask for Landlock's version", None, 0, 1)


class Layer:
    """It denies every right that the ABI knows, except the plan's. It is worked out once, for every fork to add."""

    def __init__(self, plan: Plan, *, read: list[str], write: list[str]) -> None:
        abi = plan.machine.landlock_abi
        self._handled = _HANDLED.pack(
            landlockpy.fs_for_abi(abi), landlockpy.net_for_abi(abi), landlockpy.scope_for_abi(abi)
        )
        self._rules = [
            *_rules(plan.read + read, _READ),
            *_rules(plan.write + write, _WRITE),
            *_rules(plan.execute, _READ | Right.EXECUTE),
            *_rules([plan.temp] * plan.execute_temp, Right.EXECUTE),
            *_rules([*plan.listable, "/proc"], Right.READ_DIR),
            *_rules(_DEVICES, Right.READ_FILE | Right.WRITE_FILE),
        ]

    def add(self, temp: str) -> None:
        """As the boundary, with this folder writable too. A link that was swapped in stops it."""
        _restrict(self._handled, [*self._rules, (temp, _WRITABLE)], open_exact)

    def add_again(self, temp: str) -> None:
        """Inside the boundary. A further layer can only narrow, so its paths need no such care."""
        _restrict(self._handled, [*self._rules, (temp, _WRITABLE)], _open)


def restrict_sockets(folders: list[str]) -> None:
    """Let this one thread make socket files only beneath these folders."""
    _restrict(_HANDLED.pack(Right.MAKE_SOCK, 0, 0), _rules(filter(os.path.isdir, folders), Right.MAKE_SOCK), open_exact)


def _rules(paths: Iterable[str], rights: Right) -> list[Rule]:
    return [(path, int(rights if os.path.isdir(path) else rights & _FOR_FILES)) for path in dict.fromkeys(paths)]


def _open(path: str) -> int:
    return os.open(path, os.O_PATH)


def _restrict(handled: bytes, rules: list[Rule], open_path: Callable[[str], int]) -> None:
    ruleset = syscall(_CREATE_RULESET, "create a Landlock ruleset", handled, len(handled), 0)
    try:
        for path, rights in rules:
            try:
                fd = open_path(path)
            except (FileNotFoundError, PermissionError):
                continue  # gone or hidden, so there is nothing to allow
            added = libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, _RULE.pack(rights, fd), 0) if rights else 0
            os.close(fd)
            checked(added, path)
        syscall(_RESTRICT_SELF, "apply Landlock", ruleset, 0)
    finally:
        os.close(ruleset)
