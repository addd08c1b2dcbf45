"""What the policy says of each tool, worked out once for each profile and set of roles."""

from collections.abc import Sequence
from dataclasses import dataclass

from skillward.catalog import for_agent
from skillward.party import Party
from skillward.result import Result, failed
from skillward.skills import Skill, Tool
from skillward_policies.access import Counted, judge_call, quotas
from skillward_policies.decision import Decision
from skillward_policies.loading import nearest
from skillward_policies.model import Policy


@dataclass(frozen=True, slots=True)
class Route:
    skill: Skill
    tool: Tool
    key: str  # the skill's table in the policy
    isolation: str
    placeholders: tuple[str, ...]
    decision: Decision
    needs_approval: bool
    quotas: list[Counted]


class Router:
    def __init__(self, policy: Policy, skills: Sequence[Skill]) -> None:
        self.skills, self.label = skills, policy.label
        self._policy = policy
        enabled = [skill for skill in skills if skill.status == "enabled"]
        self._enabled = {None: enabled} | {agent: for_agent(enabled, policy, agent) for agent in policy.agents}
        self._routes: dict[object, dict[str, Route]] = {}

    def enabled(self, agent: str | None) -> list[Skill]:
        if agent not in self._enabled:
            raise ValueError(f"{self.label} has no profile {agent!r}; {nearest(agent, self._policy.agents)}")
        return self._enabled[agent]

    def routes(self, party: Party) -> dict[str, Route]:
        if (routes := self._routes.get(party.view)) is None:
            roles, skills = frozenset(party.caller.roles), self.enabled(party.agent)
            routes = {tool.name: self._route(skill, tool, roles) for skill in skills for tool in skill.tools}
            self._routes[party.view] = routes
        return routes

    def visible(self, party: Party) -> list[Tool]:
        return [route.tool for route in self.routes(party).values() if route.decision.allowed]

    def unknown(self, name: str, party: Party) -> Result:
        """The result of calling a name that has no route."""
        for skill in sorted(self.skills, key=lambda skill: skill.status == "broken"):
            if not name.startswith(f"{skill.name}_"):
                continue
            if skill.error:
                return failed("unavailable", f"{skill.name} is broken: {skill.error.strip().splitlines()[-1]}")
            if skill.details and (reason := skill.details.rejected.get(name[len(skill.name) + 1 :])):
                return failed("unavailable", f"{name} cannot be offered as a tool: {reason:.1000}")
            if any(tool.name == name for tool in skill.tools):
                if skill.status == "enabled":
                    rule = f"agents.{party.agent}.skills"
                    return failed("denied", f"{skill.name} is not among {rule} in {self.label}", rule=rule)
                fix = f"skills.{skill.key}.enabled is false in" if skill.key else f"add [skills.{skill.name}] to"
                return failed("not_found", f"{name} is not enabled: {fix} {self.label}")
            if skill.status == "enabled":
                break
        visible = [tool.name for tool in self.visible(party)]
        return failed("not_found", f"there is no tool {name!r:.100}; {nearest(name, visible)}")

    def _route(self, skill: Skill, tool: Tool, roles: frozenset[str]) -> Route:
        assert skill.rules and skill.key
        rules, decision = skill.rules, judge_call(skill.rules, tool.key, tool.level, roles)
        counted = quotas(self._policy.per_user, skill.key, rules, tool.key)
        needs_approval = decision.rule.endswith("approve")
        return Route(skill, tool, skill.key, rules.isolation, rules.placeholders, decision, needs_approval, counted)
