"""A grant: all that one skill may do for one user, with every path resolved."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from skillward_policies.commands import CommandRules
from skillward_policies.decision import Decision, format_size
from skillward_policies.paths import compile_patterns, within_any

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
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    git_writable: bool = False
    allow_commands: tuple[str, ...] = ()
    deny_commands: tuple[str, ...] = ()

    @cached_property
    def denied(self) -> re.Pattern[str]:
        return compile_patterns(self.deny)

    @cached_property
    def commands(self) -> CommandRules:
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
        return f"{self.skill} passed its limit of {amount}: see skills.{self.skill}.{key} in {self.policy}"

    def judge_path(self, path: str, *, write: bool) -> Decision:
        """Judge a path whose links are resolved. The kernel enforces the same answer."""
        quoted = json.dumps(path, ensure_ascii=False)
        action = f"{'write' if write else 'read'} {quoted}"
        if self.denied.match(path):
            return Decision(False, "paths.deny", action, "denied by {rule}")
        if within_any(path, self.hidden):
            return Decision(False, "paths", action, "it is Skillward's state, which no policy can grant")
        rule = "base_path" if self.base_path and within_any(path, [self.base_path]) else ""
        if not write:
            if within_any(path, self.read + self.write):
                return Decision(True, rule or "paths.read")
            return Decision(False, "paths.read", action, f"it is outside the grant; add {quoted} to {{rule}}")
        if within_any(path, self.protected):
            return Decision(False, "paths", action, "the policy, plugins and Python are always read-only")
        if not reaches(self.level, "write"):
            return Decision(False, "level", action, 'set {rule} to "write" to allow writing')
        if not within_any(path, self.write):
            if rule:
                return Decision(False, "read_only", action, "{rule} keeps the base path read-only")
            return Decision(False, "paths.write", action, f"it is not writable; add {quoted} to {{rule}}")
        if not self.git_writable and self._in_git_folder(path):
            return Decision(False, "git", action, '.git is read-only unless {rule} is "write"')
        return Decision(True, rule or "paths.write")

    def judge_command(self, command: str | Sequence[str]) -> Decision:
        """Judge a shell line, or the arguments of one program."""
        if not reaches(self.level, "execute"):
            return Decision(False, "level", "run programs", 'set {rule} to "execute", and list the commands')
        if isinstance(command, str):
            return self.commands.judge_line(command)
        return self.commands.judge_argv(command)

    @staticmethod
    def _in_git_folder(path: str) -> bool:
        return ".git" in path.lower().split("/")
