"""What the policy says of each tool, worked out once for each profile and set of roles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from skillward.catalog import for_agent
from skillward.packages import TOOLS as PACKAGE_TOOLS
from skillward.party import Party
from skillward.result import Result, failed
from skillward.skills import Skill, Tool
from skillward_plugins.protocol import HEALTH
from skillward_policies.access import Counted, judge_call, quotas
from skillward_policies.decision import Decision
from skillward_policies.loading import nearest
from skillward_policies.model import Policy

_VISIBILITY = {"level", "roles", "tools", "audience"}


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

    def find(self, name: str, arguments: object, party: Party) -> Route | None:
        if name in PACKAGE_TOOLS and (package := _package_in(arguments)) is not None:
            name = f"{name} {package}"
        return self._view(party).get(name)

    def offered(self, party: Party) -> list[Route]:
        """A route for each tool that this caller may call. One that packages share comes once for each."""
        return [route for route in self._view(party).values() if route.decision.allowed]

    def visible(self, party: Party) -> list[Tool]:
        return list({route.tool.name: route.tool for route in self.offered(party)}.values())

    def checkup(self, skill: Skill) -> Route:
        """The route to a skill's `health` hook, which only the operator takes."""
        assert skill.rules and skill.key
        rules, name = skill.rules, f"{skill.name} (health)"
        tool = Tool(name, "", {}, None, skill.name, "read", None, rules.timeout, "timeout", HEALTH, HEALTH)
        return Route(skill, tool, skill.key, rules.isolation, rules.placeholders, Decision(True, "enabled"), False, [])

    def identities(self) -> set[str]:
        return {skill.identity for skills in self._enabled.values() for skill in skills}

    def offer(self) -> object:
        """Differs between two routers if any caller's tools or instructions could."""
        return {
            agent: [
                (s.tools, s.details and s.details.about, s.rules and s.rules.model_dump(include=_VISIBILITY))
                for s in skills
            ]
            for agent, skills in self._enabled.items()
        }

    def _view(self, party: Party) -> dict[str, Route]:
        if (routes := self._routes.get(party.view)) is None:
            roles = frozenset(party.caller.roles)
            skills = [skill for skill in self._enabled.get(party.agent, ()) if _is_for(skill, party)]
            routes = self._routes[party.view] = {
                f"{tool.name} {skill.name}" if skill.is_package else tool.name: self._route(skill, tool, roles)
                for skill in skills
                for tool in skill.tools
            }
        return routes

    def unknown(self, name: str, arguments: object, party: Party) -> Result:
        """The result of a call that has no route."""
        if name in PACKAGE_TOOLS and (result := self._unknown_package(_package_in(arguments), party)) is not None:
            return result
        for skill in sorted(self.skills, key=lambda skill: skill.status == "broken"):
            if not name.startswith(f"{skill.name}_"):
                continue
            if skill.error:
                return failed("unavailable", f"{skill.name} is broken: {skill.error.strip().splitlines()[-1]}")
            if skill.details and (reason := skill.details.rejected.get(name[len(skill.name) + 1 :])):
                return failed("unavailable", f"{name} cannot be offered as a tool: {reason:.1000}")
            if any(tool.name == name for tool in skill.tools):
                if skill.status == "enabled":
                    rule = f"agents.{party.agent}.skills" if _is_for(skill, party) else f"skills.{skill.key}.audience"
                    return failed(
                        "denied", f"{skill.name} is kept from this caller by {rule} in {self.label}", rule=rule
                    )
                fix = f"skills.{skill.key}.enabled is false in" if skill.key else f"add [skills.{skill.name}] to"
                return failed("not_found", f"{name} is not enabled: {fix} {self.label}")
            if skill.status == "enabled":
                break
        visible = [tool.name for tool in self.visible(party)]
        return failed("not_found", f"there is no tool {name!r:.100}; {nearest(name, visible)}")

    def _unknown_package(self, wanted: str | None, party: Party) -> Result | None:
        """None if this caller is offered no packages, and so none of their tools."""
        for skill in self.skills:
            if skill.error and skill.name == wanted and skill.name in self._policy.skills:
                return failed("unavailable", f"{skill.name} is broken: {skill.error}")
        if not (packages := {route.skill.name for route in self.offered(party) if route.skill.is_package}):
            return None
        if wanted is None:
            return failed("invalid_arguments", f"skill: give a skill's name; {nearest('', packages)}")
        return failed("not_found", f"there is no skill {wanted!r:.100}; {nearest(wanted, packages)}")

    def _route(self, skill: Skill, tool: Tool, roles: frozenset[str]) -> Route:
        assert skill.rules and skill.key
        rules, decision = skill.rules, judge_call(skill.rules, tool.key, tool.level, roles)
        counted = quotas(self._policy.per_user, skill.key, rules, tool.key)
        needs_approval = decision.rule.endswith("approve")
        return Route(skill, tool, skill.key, rules.isolation, rules.placeholders, decision, needs_approval, counted)


def _package_in(arguments: object) -> str | None:
    name = arguments.get("skill") if isinstance(arguments, Mapping) else None
    return name if isinstance(name, str) else None


def _is_for(skill: Skill, party: Party) -> bool:
    return skill.rules is not None and skill.rules.audience in ("both", party.audience)
