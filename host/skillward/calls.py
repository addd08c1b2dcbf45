"""The one path that every call takes: resolve, authorise, count, approve, run, mask, audit."""

import copy
import logging
from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic
from typing import Any

from skillward.approvals import Approval
from skillward.audit import AuditLog
from skillward.party import Party
from skillward.quotas import Quotas
from skillward.result import Error, Result, failed, masked
from skillward.routes import Route, Router
from skillward.runner import Runner
from skillward.vault import Vault
from skillward.waiting import Waiting
from skillward.workers import OnProgress

_log = logging.getLogger("skillward")


class CallPath:
    def __init__(self, router: Router, runner: Runner, audit: AuditLog, vault: Vault) -> None:
        self.router, self.runner = router, runner
        self._audit, self._vault = audit, vault
        self._quotas = Quotas()
        # A host that follows its policy's file puts its own here.
        self.outdated: Callable[[], bool] = bool
        self.refresh: Callable[[], object] = bool

    async def call(
        self,
        name: str,
        arguments: object,
        party: Party,
        on_progress: OnProgress | None,
        waiting: Waiting,
        route: Route | None = None,
    ) -> Result:
        began, name, user = monotonic(), str(name), party.caller.user
        approved = False
        try:
            if self.outdated():
                await waiting.block(self.refresh)
            if (route := route or self.router.find(name, arguments, party)) is None:
                result = self.router.unknown(name, arguments, party)
            elif not route.decision.allowed:
                result = self._denied(route)
            elif (named := _named(arguments)) is None:
                result = failed("invalid_arguments", "the arguments must be an object that gives each by its name")
            elif route.quotas and (full := self._quotas.enter(route.quotas, user, began)):
                message = f"{name} is limited by {full[0]} in {self.router.label} to {full[1]}"
                result = failed("rate_limited", message, rule=full[0])
            else:
                try:
                    refusal = None
                    if route.needs_approval:
                        arguments, refusal = await self._approve(route, named, party, waiting)
                        named, approved = arguments, refusal is None
                    reporter = on_progress and partial(self._report, on_progress, user)
                    result = refusal or await self.runner.run(route, named, party, reporter, waiting)
                finally:
                    if route.quotas:
                        self._quotas.leave(route.quotas, user)
        except BaseException as error:
            outcome = Error("cancelled", f"the caller stopped waiting ({type(error).__name__})")
            self._record(name, route, party, arguments, outcome, began, approved)
            raise
        if mask := self._vault.mask(user):
            result = masked(result, mask)
        return self._record(name, route, party, arguments, result.error, began, approved) or result

    def _denied(self, route: Route, reason: str | None = None) -> Result:
        decision = route.decision
        message = decision.explain(route.key, self.router.label)
        if reason:
            message = f"{route.tool.name} needs approval, as skills.{route.key}.{decision.rule} asks, and {reason}"
        return failed("denied", message, rule=decision.rule, want=decision.want)

    async def _approve(
        self, route: Route, arguments: dict[str, Any], party: Party, waiting: Waiting
    ) -> tuple[dict[str, Any], Result | None]:
        """The arguments to run, which nobody else can change any more; and the refusal, if it is one."""
        if party.approve is None:
            return arguments, self._denied(route, "there is nobody to ask")
        try:
            arguments = copy.deepcopy(arguments)
            approval = Approval(route.tool.name, copy.deepcopy(arguments), party.caller.user, party.caller.conversation)
            answer = await waiting.ask(partial(party.approve, approval))
        except Exception:
            _log.exception("asking for approval of %s failed", route.tool.name)
            return arguments, self._denied(route, "asking for it failed")
        if answer is not True:
            return arguments, self._denied(route, "it was not given")
        if self.outdated():
            await waiting.block(self.refresh)
        now = self.router.find(route.tool.name, arguments, party)
        unchanged = now and now.skill.identity == route.skill.identity
        return arguments, None if unchanged else self._denied(route, "its code or rules changed meanwhile; ask again")

    def _report(
        self, on_progress: OnProgress, user: str | None, done: float, total: float | None, message: str
    ) -> None:
        on_progress(done, total, self._vault.mask(user).text(message))

    def _record(
        self,
        name: str,
        route: Route | None,
        party: Party,
        arguments: object,
        error: Error | None,
        began: float,
        approved: bool,
    ) -> Result | None:
        """No result is given without its record."""
        try:
            self._audit.call(
                name, route.key if route else None, party.caller, arguments, error, monotonic() - began, approved
            )
        except OSError as problem:
            ran = "failed" if error else "was made"
            return failed("unavailable", f"the call {ran}, but the audit log cannot be written: {problem}")
        return None


def _named(arguments: object) -> dict[str, Any] | None:
    if not isinstance(arguments, dict | Mapping):
        return {} if arguments is None else None
    for name in arguments:
        if not isinstance(name, str):
            return None
    return arguments if type(arguments) is dict else dict(arguments)
