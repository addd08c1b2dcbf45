"""The one path that every call takes, from every interface: resolve, authorise, rate limit, run, audit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from skillward.audit import AuditLog
from skillward.rates import Rates
from skillward.result import Error, Result, failed
from skillward.runner import Runner
from skillward.skills import Skill, Tool
from skillward.waiting import Waiting
from skillward.workers import OnProgress
from skillward_plugins.protocol import Caller
from skillward_policies.access import judge_call
from skillward_policies.loading import nearest
from skillward_policies.units import CallRate


@dataclass(frozen=True, slots=True)
class Route:
    """What the policy says of one tool, for callers with one set of roles."""

    skill: Skill
    tool: Tool
    refusal: str | None
    rates: dict[str, CallRate]


class CallPath:
    def __init__(self, skills: Sequence[Skill], policy: str, runner: Runner, audit: AuditLog) -> None:
        self.skills, self.runner = skills, runner
        self._policy, self._audit = policy, audit
        self._rates = Rates()
        self._routes: dict[tuple[str, ...], dict[str, Route]] = {}

    def routes(self, roles: tuple[str, ...]) -> dict[str, Route]:
        if (routes := self._routes.get(roles)) is None:
            enabled = [skill for skill in self.skills if skill.status == "enabled"]
            routes = self._routes[roles] = {
                t.name: self._route(s, t, roles) for s in enabled for t in s.tools
            }
        return routes

    async def call(
        self, name: str, arguments: object, caller: Caller, on_progress: OnProgress | None, waiting: Waiting
    ) -> Result:
        began = monotonic()
        try:
            route = self.routes(caller.roles).get(name)
            if route is None:
                result = self._unknown(name, caller)
            elif route.refusal:
                result = failed("denied", route.refusal)
            elif (named := _named(arguments)) is None:
                result = failed(
                    "invalid_arguments", "the arguments must be an object that gives each by its name"
                )
            elif route.rates and (full := self._rates.admit(route.rates, began)):
                result = self._rate_limited(route, *full)
            else:
                result = await self.runner.run(route.skill, route.tool, named, caller, on_progress, waiting)
        except BaseException as error:
            outcome = Error("cancelled", f"the caller stopped waiting ({type(error).__name__})")
            self._record(name, caller, arguments, outcome, began)
            raise
        return self._record(name, caller, arguments, result.error, began) or result

    def _record(
        self, name: str, caller: Caller, arguments: object, error: Error | None, began: float
    ) -> Result | None:
        """No result is given without its record."""
        try:
            self._audit.record(name, caller, arguments, error, monotonic() - began)
        except (OSError, ValueError) as problem:
            ran = "failed" if error else "was made"
            return failed("unavailable", f"the call {ran}, but the audit log cannot be written: {problem}")
        return None

    def _route(self, skill: Skill, tool: Tool, roles: tuple[str, ...]) -> Route:
        assert skill.rules and skill.key
        decision = judge_call(skill.rules, tool.key, tool.level, frozenset(roles))
        own = skill.rules.tools.get(tool.key)
        rates = {
            f"skills.{skill.key}.rate_limit": skill.rules.rate_limit,
            f"skills.{skill.key}.tools.{tool.key}.rate_limit": own.rate_limit if own else None,
        }
        refusal = None if decision.allowed else decision.explain(skill.key, self._policy)
        return Route(skill, tool, refusal, {key: rate for key, rate in rates.items() if rate})

    def _rate_limited(self, route: Route, key: str, wait: float) -> Result:
        limit = f"{route.rates[key].text}, set by {key} in {self._policy}"
        return failed(
            "rate_limited", f"{route.tool.name} is limited to {limit}; try again in {math.ceil(wait)}s"
        )

    def _unknown(self, name: str, caller: Caller) -> Result:
        for skill in sorted(self.skills, key=lambda skill: skill.status == "broken"):
            if not name.startswith(f"{skill.name}_"):
                continue
            if skill.error:
                return failed(
                    "unavailable", f"{skill.name} is broken: {skill.error.strip().splitlines()[-1]}"
                )
            if skill.details and (reason := skill.details.rejected.get(name[len(skill.name) + 1 :])):
                return failed("unavailable", f"{name} cannot be offered as a tool: {reason:.1000}")
            if any(tool.name == name for tool in skill.tools):
                fix = (
                    f"skills.{skill.key}.enabled is false in"
                    if skill.key
                    else f"add [skills.{skill.name}] to"
                )
                return failed("not_found", f"{name} is not enabled: {fix} {self._policy}")
            if skill.status == "enabled":
                break
        visible = [tool for tool, route in self.routes(caller.roles).items() if not route.refusal]
        return failed("not_found", f"there is no tool {name!r:.100}; {nearest(name, visible)}")


def _named(arguments: object) -> dict[str, Any] | None:
    if not isinstance(arguments, dict | Mapping):
        return {} if arguments is None else None
    for name in arguments:
        if not isinstance(name, str):
            return None
    return arguments if type(arguments) is dict else dict(arguments)
