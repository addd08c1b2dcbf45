"""Landlock: which files can be opened, and which processes signalled."""

import os
import struct
from collections.abc import Iterable

import landlockpy
from landlockpy import AccessFS as Right

from skillward_policies.paths import within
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

Rule = tuple[str, int]


def abi_version() -> int:
    return syscall(_CREATE_RULESET, "ask for Landlock's version", None, 0, 1)


class Layer:
    """It denies every right that the ABI knows, except the plan's."""

    def __init__(self, plan: Plan, *, read: list[str], write: list[str]) -> None:
        abi, self._temp = plan.machine.landlock_abi, plan.temp
        self._all = int(landlockpy.fs_for_abi(abi))
        self._handled = _HANDLED.pack(self._all, landlockpy.net_for_abi(abi), landlockpy.scope_for_abi(abi))
        self._rules = [
            *_rules(plan.read + read, _READ),
            *_rules(plan.write + write, _WRITE),
            *_rules(plan.execute, _READ | Right.EXECUTE),
            *_rules([plan.temp] * plan.execute_temp, Right.EXECUTE),
            *_rules([*plan.listable, "/proc"], Right.READ_DIR),
            *_rules(_DEVICES, Right.READ_FILE | Right.WRITE_FILE),
        ]
        self._inner = list(dict.fromkeys(map(self._widest, self._rules)))

    def add(self) -> None:
        """The boundary. A link that was swapped in stops it."""
        _restrict(self._handled, [*self._rules, (self._temp, int(_WRITE))])

    def add_inner(self, own: str) -> None:
        """Within the boundary, close all of the temp folder but `own`. An access must pass both layers."""
        _restrict(self._handled, [*self._inner, (own, self._all)])

    def _widest(self, rule: Rule) -> Rule:
        """The largest folder around a rule's path that does not hold the temp folder, since each rule slows a fork.

        All that can be written get equal rights, because Landlock moves no file to where it would gain one.
        """
        path, rights = rule
        if within(self._temp, path):
            return path, self._all if rights & Right.REFER else rights
        while not within(self._temp, parent := os.path.dirname(path)):
            path = parent
        return path, self._all if os.path.isdir(path) else rights


def restrict_sockets(folders: list[str]) -> None:
    """Let this one thread make socket files only beneath these folders."""
    _restrict(_HANDLED.pack(Right.MAKE_SOCK, 0, 0), _rules(filter(os.path.isdir, folders), Right.MAKE_SOCK))


def _rules(paths: Iterable[str], rights: Right) -> list[Rule]:
    return [(path, int(rights if os.path.isdir(path) else rights & _FOR_FILES)) for path in dict.fromkeys(paths)]


def _restrict(handled: bytes, rules: list[Rule]) -> None:
    ruleset = syscall(_CREATE_RULESET, "create a Landlock ruleset", handled, len(handled), 0)
    try:
        for path, rights in rules:
            try:
                fd = open_exact(path)
            except (FileNotFoundError, PermissionError):
                continue  # gone or hidden, so there is nothing to allow
            added = libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, _RULE.pack(rights, fd), 0) if rights else 0
            os.close(fd)
            checked(added, path)
        syscall(_RESTRICT_SELF, "apply Landlock", ruleset, 0)
    finally:
        os.close(ruleset)
