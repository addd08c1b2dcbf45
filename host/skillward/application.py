"""The application's own tools. They are trusted, so they run in its process: one more way to "run"."""

import asyncio
import contextvars
import logging
import threading
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, Literal

from skillward import wire
from skillward.grants import limits_of
from skillward.home import Home, digest
from skillward.party import names
from skillward.result import Refused, Result, failed, from_answer, misfit, size
from skillward.routes import Route
from skillward.skills import Skill, tool_under
from skillward.ticket import Ticket
from skillward.workers import timed_out, too_large
from skillward_plugins.context import Context
from skillward_plugins.description import Execution, ToolDescription
from skillward_plugins.marks import Details, tool_marker
from skillward_plugins.protocol import Call, Progress, Start
from skillward_plugins.results import Misfit, SkillError
from skillward_plugins.signature import Signature, to_json
from skillward_policies.decision import APPLICATION
from skillward_policies.grant import Grant, Level
from skillward_policies.layering import overlay
from skillward_policies.loading import nearest
from skillward_policies.model import Policy
from skillward_policies.rules import SkillRules, ToolRules

_log = logging.getLogger("skillward")


class Options(Details, total=False):
    level: Level
    timeout: str
    execution: Execution
    scope: str
    invalidates: str | Iterable[str]
    audience: Literal["both", "agent", "mcp", "skills"]
    roles: Iterable[str]
    approve: bool
    rate_limit: str


@dataclass(frozen=True)
class Function:
    """One registered tool."""

    call: Callable[..., Any]
    signature: Signature
    description: ToolDescription
    scope: str | None
    invalidates: tuple[str, ...]
    audience: str
    rules: ToolRules

    @classmethod
    def of(cls, call: Callable[..., Any], name: str | None, options: Options) -> "Function":
        rest: dict[str, Any] = dict(options)
        scope, invalidates = rest.pop("scope", None), names(rest.pop("invalidates", ()))
        if (audience := rest.pop("audience", "both")) not in ("both", "agent", "mcp", "skills"):
            raise ValueError(f'a tool\'s audience is "both", "agent", "mcp" or "skills", not {audience!r}')
        rules = ToolRules(**{key: rest.pop(key) for key in ("roles", "approve", "rate_limit") if key in rest})
        rest.setdefault("level", "write" if invalidates else "read")
        signature = Signature(call, skip_self=False)
        mark = tool_marker(**rest)(name or call.__name__)
        return cls(call, signature, mark.describe(*signature.describe()), scope, invalidates, audience, rules)

    def under(self, policy: Policy) -> Skill:
        """As a skill of one tool, so that every rule meets it as it meets any other."""
        about, table = self.description.about, policy.application
        key = about.id if about.id and about.id in table.tools else about.name
        rules = overlay(SkillRules(level="admin", tools={key: self.rules}), table)
        rules = rules.model_copy(update={"audience": self.audience})
        tool = tool_under("application", "", self.description, rules)
        tool = replace(tool, scope=self.scope or tool.scope, invalidates=self.invalidates, is_applications=True)
        identity = digest(policy.files, tool, rules)
        return Skill("application", "enabled", tools=(tool,), key=APPLICATION, rules=rules, identity=identity)


class Application:
    def __init__(self, home: Home, policy: Callable[[], Policy]) -> None:
        self.functions: dict[str, Function] = {}
        self._home, self._policy = home, policy
        self._starts: dict[str, Start] = {}

    def mistake(self) -> str | None:
        """A rule for a mistyped tool would leave the real one open, so until it is mended none runs."""
        policy = self._policy()
        if unknown := policy.application.tools.keys() - self.functions.keys():
            unknown -= {function.description.about.id for function in self.functions.values()}
        if not unknown:
            return None
        advice = nearest(min(unknown), self.functions)
        return f"{policy.label}: application.tools.{min(unknown)}: the application has no such tool; {advice}"

    async def run(self, route: Route, ticket: Ticket) -> Result:
        if mistake := self.mistake():
            raise Refused(failed("unavailable", mistake))
        function, start, tool = self.functions[route.tool.name], self._start(route), route.tool
        try:
            packed = wire.pack(ticket.arguments)
        except wire.UNSENDABLE as error:
            return failed("invalid_arguments", f"the arguments cannot be sent: {error}")
        if len(packed) > start.grant.limits.max_input:
            return too_large(start.grant, "max_input")

        post, take = ticket.waiting.mailbox()
        context = Context(start, Call(0, tool.name, {}, ticket.party.caller), post)
        work = _Work(function, wire.unpack(packed), ticket, context, post)
        ticket.stop = lambda: post(failed("cancelled", f"{tool.name} was cancelled"))
        deadline = min(ticket.deadline, monotonic() + tool.timeout)
        if ticket.cancelled or monotonic() >= deadline:
            raise Refused(failed("cancelled", f"{tool.name} did not run, since its caller no longer waits"))
        try:
            work.begin()
            while isinstance(answer := await take(deadline), Progress):
                if ticket.on_progress:
                    ticket.on_progress(answer.done, answer.total, answer.message)
        except TimeoutError:
            if function.signature.is_async:
                return timed_out(tool, start.grant)
            late = f"{tool.name} did not end within application.{tool.timeout_key} in {start.grant.policy}"
            return failed("timeout", f"{late}. It still runs and may take effect, so do not repeat it")
        finally:
            work.abandon()
        if isinstance(answer, Result):
            return answer
        return (
            too_large(start.grant, "max_output")
            if size(answer) > start.grant.limits.max_output
            else from_answer(answer)
        )

    def _start(self, route: Route) -> Start:
        if (start := self._starts.get(route.skill.identity)) is None:
            assert route.skill.rules
            grant = Grant(APPLICATION, self._policy().label, limits_of(route.skill.rules))
            state = str(self._home.folder("state", "@application"))
            start = self._starts[route.skill.identity] = Start(0, "application", {}, grant, state, {})
        return start


class _Work:
    """An async function runs on its caller's loop. Any other gets a thread, which its caller can stop waiting for."""

    _task: asyncio.Task[None] | None = None

    def __init__(
        self, function: Function, arguments: Any, ticket: Ticket, context: Context, post: Callable[[object], None]
    ) -> None:
        self._function, self._arguments, self._ticket = function, arguments, ticket
        self._context, self._post = context, post
        self._ended: Future[None] = Future()

    def begin(self) -> None:
        is_async = self._function.signature.is_async
        if is_async and self._ticket.waiting.on_loop:
            self._task = asyncio.create_task(self._await())
            return
        body = (lambda: asyncio.run(self._await())) if is_async else self._call
        threading.Thread(target=contextvars.copy_context().run, args=[body], name="skillward", daemon=True).start()

    def abandon(self) -> None:
        self._context.cancelled = True
        if not self._function.signature.is_async and not self._ended.done():
            self._ticket.lingering = self._ended
        if self._task and not self._task.done():
            with suppress(RuntimeError):  # its loop has just ended
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def _call(self) -> None:
        try:
            answer: object = self._function.signature.answer(0, self._invoke())
        except BaseException as error:
            answer = self._failure(error)
        self._ended.set_result(None)
        self._post(answer)

    async def _await(self) -> None:
        self._task = asyncio.current_task()
        try:
            if not self._context.cancelled:
                self._post(self._function.signature.answer(0, await self._invoke()))
        except asyncio.CancelledError:
            self._post(failed("cancelled", f"{self._ticket.name} was cancelled"))
        except BaseException as error:
            self._post(self._failure(error))

    def _invoke(self) -> Any:
        signature = self._function.signature
        arguments = signature.bind(self._arguments, self._ticket.files)
        return self._function.call(**arguments, **dict.fromkeys(signature.context_names, self._context))

    def _failure(self, error: BaseException) -> Result:
        if isinstance(error, Misfit):
            return misfit(error.message)
        if isinstance(error, SkillError):
            with suppress(SkillError):
                return failed(error.code, str(error.message), to_json(error.detail))
            return failed(error.code, str(error.message))
        # Trusted code holds what a model must not see, and so may the text of its exceptions.
        _log.error("%s failed", self._ticket.name, exc_info=error)
        trace = "".join(traceback.format_exception(error))
        return failed("tool_error", f"{self._ticket.name} failed with {type(error).__name__}", traceback=trace)
