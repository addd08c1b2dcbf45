"""A grant: all that one skill may do for one user, with every path resolved."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, get_args

from skillward_policies.decision import Decision, format_size, table_of
from skillward_policies.hosts import HostRules
from skillward_policies.paths import Patterns, within_any

if TYPE_CHECKING:
    from skillward_policies.commands import CommandRules

Level = Literal["read", "write", "execute", "admin"]
LEVELS: tuple[Level, ...] = get_args(Level)


def reaches(level: Level, needed: Level) -> bool:
    return LEVELS.index(level) >= LEVELS.index(needed)


@dataclass(frozen=True)
class Limits:
    """Each field has the name of its policy key. Sizes are in bytes, times in seconds."""

    memory: int
    cpu_time: float
    max_processes: int
    max_threads: int
    max_open_files: int
    max_file_size: int
    max_written: int
    max_input: int
    max_output: int


@dataclass(frozen=True)
class Grant:
    skill: str
    policy: str
    limits: Limits
    level: Level = "read"
    base_path: str | None = None
    read: frozenset[str] = frozenset()
    write: frozenset[str] = frozenset()
    deny: tuple[str, ...] = ()
    hidden: frozenset[str] = frozenset()
    protected: frozenset[str] = frozenset()
    git_writable: bool = False
    allow_commands: tuple[str, ...] = ()
    deny_commands: tuple[str, ...] = ()
    program_folders: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    deny_hosts: tuple[str, ...] = ()
    listen: bool = False
    secret_ports: frozenset[int] = frozenset()  # where any skill's secret is sent, so that none may listen there
    secret_hosts: tuple[str, ...] = ()  # where `ctx.http` sends a request by way of the host

    @cached_property
    def denied(self) -> Patterns:
        return Patterns(self.deny)

    @cached_property
    def hosts(self) -> HostRules:
        return HostRules(self.allow_hosts, self.deny_hosts)

    @property
    def programs(self) -> Sequence[str]:
        return list(self.commands.programs) if self.allow_commands else []

    @cached_property
    def commands(self) -> "CommandRules":
        from skillward_policies.commands import CommandRules  # which most policies need not wait for

        return CommandRules(self.allow_commands, self.deny_commands)

    def explain(self, decision: Decision) -> str:
        return decision.explain(self.skill, self.policy)

    def explain_limit(self, key: str) -> str:
        """The sentence for a limit that was passed, given its policy key."""
        value = getattr(self.limits, key)
        if key == "cpu_time":
            amount = f"{value:g}s"
        else:
            counted = key in ("max_processes", "max_threads", "max_open_files")
            amount = str(value) if counted else format_size(value)
        return f"{self.skill} passed its limit of {amount}: see {table_of(self.skill)}.{key} in {self.policy}"

    def judge_path(self, path: str, *, write: bool) -> Decision:
        """Judge a path whose links are resolved. The kernel enforces the same answer."""
        quoted = json.dumps(path, ensure_ascii=False)
        key = "paths.write" if write else "paths.read"
        action = f"{'write' if write else 'read'} {quoted}"
        in_base = bool(self.base_path and within_any(path, [self.base_path]))
        if self.denied.match(path):
            return Decision(False, "paths.deny", action, "denied by {rule}")
        if within_any(path, self.hidden):
            return Decision(False, "paths", action, "no policy can grant Skillward's state, or a secret's file")
        if write and within_any(path, self.protected):
            return Decision(False, "paths", action, "the policy, plugins and Python are always read-only")
        if (
            write
            and not self.git_writable
            and ".git" in path.lower().split("/")
            and (in_base or within_any(path, self.write))
        ):
            return Decision(False, "git", action, '.git is read-only unless {rule} is "write"', ("git", "write"))
        if within_any(path, self.write) or (not write and within_any(path, self.read)):
            return Decision(True, "base_path" if in_base else key, action)

        low = write and not reaches(self.level, "write")
        if in_base:
            key, reason = ("level", 'set {rule} to "write"') if low else ("read_only", "{rule} forbids it")
            return Decision(False, key, action, reason, ("paths.write", path))
        reason = f"it is outside the grant; add {quoted} to {{rule}}" + ', with level = "write"' * low
        return Decision(False, key, action, reason, (key, path))

    def judge_command(self, command: str | Sequence[str]) -> Decision:
        """Judge a shell line, or the arguments of one program."""
        decision = self.commands.judge_line(command) if isinstance(command, str) else self.commands.judge_argv(command)
        if not reaches(self.level, "execute"):
            reason = 'set {rule} to "execute", and list the commands'
            return Decision(False, "level", "run programs", reason, decision.want or ("level", "execute"))
        return replace(decision, action="run it") if decision.allowed else decision
