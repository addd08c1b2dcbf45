"""`Context`: what a tool knows of its call, and its helpers."""

import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from skillward_plugins.program import CommandResult, Program
from skillward_plugins.protocol import Call, Progress, Start
from skillward_plugins.results import SkillError
from skillward_sandbox.resolving import judge_spelled
from skillward_sandbox.rules import Decision, Grant, Limits

if TYPE_CHECKING:
    import httpx2

_PROGRESS_INTERVAL = 0.05

Arguments = Sequence[str | os.PathLike[str]]


class Denied(SkillError):
    def __init__(self, grant: Grant, decision: Decision) -> None:
        super().__init__(grant.explain(decision), "denied")
        self.decision = decision


class Line(Protocol):
    """A call's way to ask the host."""

    def ask(self, id: int, tool: str, arguments: object) -> Any: ...

    async def aask(self, id: int, tool: str, arguments: object) -> Any: ...


class Context:
    """A tool gets this by annotating a parameter with it. The parameter is not part of the tool's schema.

    The helpers refuse early and say why. They are a convenience: a plain `open` or `subprocess.run`
    meets the same wall.
    """

    partial: object = None
    """What the caller gets as the result's value, if this call is cancelled or times out."""

    cancelled = False
    """For an application's sync tool, which nothing can stop: its caller no longer waits."""

    _next_progress = 0.0
    _reported_end = False

    def __init__(
        self, start: Start, call: Call, report: Callable[[Progress], object], line: Line | None = None
    ) -> None:
        self._start, self._call, self._report, self._line = start, call, report, line

    @property
    def user(self) -> str | None:
        """None when the application has not named a user."""
        return self._call.caller.user

    @property
    def roles(self) -> tuple[str, ...]:
        return self._call.caller.roles

    @property
    def conversation(self) -> str:
        return self._call.caller.conversation

    @property
    def limits(self) -> Limits:
        return self._start.grant.limits

    @property
    def state_dir(self) -> Path:
        """A folder that lasts, for this skill and this user alone. It is writable at every level."""
        if not self._start.state:
            fix = f"set skills.{self._start.grant.skill}.placement.stateless = false in {self._start.grant.policy}"
            raise SkillError(f"it needs its state folder, which its node does not have: {fix}", "unavailable")
        folder = Path(self._start.state, self._call.caller.folder)
        folder.mkdir(exist_ok=True)
        return folder

    @property
    def http(self) -> "httpx2.Client":
        """An HTTP client that follows redirects. The host adds the policy's secrets to its requests."""
        from skillward_plugins.http import client

        return client(self._start.grant, self.user)

    @property
    def ahttp(self) -> "httpx2.AsyncClient":
        """As `http`, for an async tool."""
        from skillward_plugins.http import async_client

        return async_client(self._start.grant, self.user)

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Tell the caller how far the work is. Reports closer than 50 ms are dropped, except the last."""
        if (now := time.monotonic()) >= self._next_progress or (done == total and not self._reported_end):
            self._reported_end |= done == total
            self._next_progress = now + _PROGRESS_INTERVAL
            total = None if total is None else float(total)
            self._report(Progress(self._call.id, float(done), total, str(message)[:1000]))

    def call(self, tool: str, arguments: Mapping[str, object] = {}) -> Any:
        """Call an application's tool that the policy's `calls` names, as this call's user.

        Returns its value, or raises `SkillError` with its code.
        """
        return self._to_host().ask(self._call.id, tool, arguments)

    async def acall(self, tool: str, arguments: Mapping[str, object] = {}) -> Any:
        """As `call`, for an async tool."""
        return await self._to_host().aask(self._call.id, tool, arguments)

    def _to_host(self) -> Line:
        if self._line is None:
            raise TypeError("only a plugin calls tools through its context; the application calls its own directly")
        return self._line

    def path(self, path: str | os.PathLike[str], *, write: bool = False, follow: bool = True) -> Path:
        """Resolve a path against the base path, and raise `denied` unless the policy grants it.

        With `follow=False`, a link at the end of the path means the link itself.
        """
        grant, spelled = self._start.grant, os.fspath(path)
        if "\0" in spelled or len(spelled) > 4096:
            raise SkillError("path: a path has no NUL, and at most 4,096 characters", "invalid_arguments")
        real, decision = judge_spelled(grant, spelled, write=write, follow=follow)
        self._obey(decision)
        return Path(real)

    def allows(self, path: str | os.PathLike[str], *, write: bool = False) -> bool:
        """Whether the policy grants an absolute path with no link or `..` in it. For walks: it asks no disk."""
        return self._start.grant.judge_path(os.fspath(path), write=write).allowed

    def run(
        self, argv: Arguments, *, input: str | bytes | None = None, cwd: str | None = None, env: Mapping[str, str] = {}
    ) -> CommandResult:
        """Run a program that the policy lists, with no shell, and wait for it. `env` adds variables."""
        with self._begin(self._judged(argv), input, cwd, env) as program:
            program.wait()
        return program.result

    async def arun(
        self, argv: Arguments, *, input: str | bytes | None = None, cwd: str | None = None, env: Mapping[str, str] = {}
    ) -> CommandResult:
        """As `run`, for an async tool. If the call times out, the caller gets the output so far."""
        return await self._finish(self._begin(self._judged(argv), input, cwd, env))

    async def shell(self, line: str) -> CommandResult:
        """Run a bash line, once every command in it has been judged. The policy must also list `bash`."""
        self._obey(self._start.grant.judge_command(line))
        return await self._finish(self._begin(["bash", "--noprofile", "--norc", "-c", "--", line], None, None, {}))

    def _judged(self, argv: Arguments) -> list[str]:
        if isinstance(argv, str) or not argv:
            raise TypeError('pass a program and its arguments as a list, such as ["git", "status"]')
        words = [os.fspath(word) for word in argv]
        self._obey(self._start.grant.judge_command(words))
        if "/" not in words[0] and not shutil.which(words[0]):
            raise SkillError(f'"{words[0]}" is allowed, but is not installed on this machine', "unavailable")
        return words

    def _begin(self, argv: list[str], input: str | bytes | None, cwd: str | None, env: Mapping[str, str]) -> Program:
        # Both streams must fit in one result, even where JSON spells each byte with six.
        return Program(argv, input, cwd, env, max(0, self.limits.max_output - 200) // 12)

    async def _finish(self, program: Program) -> CommandResult:
        try:
            with program:
                await program.await_exit()
        except BaseException:
            self.partial = getattr(program, "result", None)
            raise
        return program.result

    def _obey(self, decision: Decision) -> None:
        if not decision.allowed:
            raise Denied(self._start.grant, decision)
