"""What the policy says of each tool, worked out once for each profile and set of roles."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from skillward.catalog import for_agent
from skillward.conversations import Toolset
from skillward.packages import TOOLS as PACKAGE_TOOLS
from skillward.party import Identity, Party
from skillward.result import Result, failed
from skillward.skills import Skill, Tool
from skillward.ticket import Ticket
from skillward_plugins.file import FILE_ID
from skillward_plugins.protocol import HEALTH
from skillward_policies.access import Counted, covers, judge_call, quotas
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
    takes_files: bool = False

    @property
    def start_timeout(self) -> float:
        return self.skill.rules.start_timeout if self.skill.rules else 0


class Router:
    def __init__(self, policy: Policy, skills: Sequence[Skill]) -> None:
        self.skills, self.label, self.policy = skills, policy.label, policy
        self._application: dict[str, Skill] = {}
        self._toolsets: dict[object, Toolset] = {}
        enabled = [skill for skill in skills if skill.status == "enabled"]
        self._enabled = {None: enabled} | {agent: for_agent(enabled, policy, agent) for agent in policy.agents}
        self._routes: dict[object, dict[str, Route]] = {}

    def enabled(self, agent: str | None) -> list[Skill]:
        if agent not in self._enabled:
            raise ValueError(f"{self.label} has no profile {agent!r}; {nearest(agent, self.policy.agents)}")
        return self._enabled[agent]

    def add(self, skills: Iterable[Skill]) -> None:
        """Offer the application's tools. They win over a plugin that takes such a name later."""
        self._application.update((skill.tools[0].name, skill) for skill in skills)
        self._routes, self._toolsets = {}, {}

    def find(self, name: str, arguments: object, party: Party) -> Route | None:
        if name in PACKAGE_TOOLS:
            name = _route_name(name, arguments)
        route = (self._routes.get(party.view) or self._view(party)).get(name)
        if party.tools is not None and name not in party.tools and route and route.decision.allowed:
            return None
        return route

    def route(self, ticket: Ticket) -> Route | None:
        """A skill reaches the application's tools that its table names, within its caller's roles and scopes."""
        if ticket.via is None:
            return self.find(ticket.name, ticket.arguments, ticket.party)
        caller = next((s for s in self._enabled.get(ticket.party.who.agent, ()) if s.key == ticket.via), None)
        if (
            caller
            and caller.rules
            and ticket.name in caller.rules.calls
            and (skill := self._application.get(ticket.name))
        ):
            return self._route(skill, skill.tools[0], ticket.party.who)
        return None

    def unknown_to_skill(self, ticket: Ticket) -> Result:
        message = (
            f"{ticket.via} may not call {ticket.name!r:.100}: skills.{ticket.via}.calls in {self.label} must name it"
        )
        return failed("denied", f"{message}, and the application must have it", rule="calls")

    def offered(self, party: Party) -> list[Route]:
        """A route for each tool that this caller may call. One that packages share comes once for each."""
        routes = self._view(party).items()
        return [
            route for name, route in routes if route.decision.allowed and (party.tools is None or name in party.tools)
        ]

    def toolset(self, party: Party) -> Toolset:
        """What a conversation would begin with now."""
        toolsets = self._toolsets
        if (toolset := toolsets.get(party.view)) is None:
            tools = {name: route.tool for name, route in self._view(party).items() if route.decision.allowed}
            toolset = toolsets[party.view] = Toolset(tools)
        return toolset

    def visible(self, party: Party) -> list[Tool]:
        tools = (route.tool for route in self.offered(party)) if party.tools is None else party.tools.values()
        return list({tool.name: tool for tool in tools}.values())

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
        return (
            self.policy.application,
            self.policy.agents,
            {
                agent: [
                    (s.tools, s.details and s.details.about, s.rules and s.rules.model_dump(include=_VISIBILITY))
                    for s in skills
                ]
                for agent, skills in self._enabled.items()
            },
        )

    def _view(self, party: Party) -> dict[str, Route]:
        views, who = self._routes, party.who
        if (routes := views.get(party.view)) is None:
            profile = self.policy.agents.get(who.agent or "")
            own = [
                s
                for name, s in list(self._application.items())
                if who.agent is None or (profile and name in profile.application)
            ]
            routes = views[party.view] = {
                f"{tool.name} {skill.name}" if skill.is_package else tool.name: self._route(skill, tool, who)
                for skill in (*self._enabled.get(who.agent, ()), *own)
                if _is_for(skill, party)
                for tool in skill.tools
            }
        return routes

    def unknown(self, name: str, arguments: object, party: Party) -> Result:
        """The result of a call that has no route."""
        if _route_name(name, arguments) in self._view(party):
            return failed("not_found", f"{name} is not among the tools of this conversation or request")
        result = self._absent(name, arguments, party)
        if (
            party.tools
            and _route_name(name, arguments) in party.tools
            and result.error
            and result.error.code == "not_found"
        ):
            return failed("denied", f"{name} has been withdrawn since this conversation began", rule="enabled")
        return result

    def _absent(self, name: str, arguments: object, party: Party) -> Result:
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
                    rule = (
                        f"agents.{party.who.agent}.skills" if _is_for(skill, party) else f"skills.{skill.key}.audience"
                    )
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
            if skill.error and skill.name == wanted and skill.name in self.policy.skills:
                return failed("unavailable", f"{skill.name} is broken: {skill.error}")
        if not (packages := {route.skill.name for route in self.offered(party) if route.skill.is_package}):
            return None
        if wanted is None:
            return failed("invalid_arguments", f"skill: give a skill's name; {nearest('', packages)}")
        return failed("not_found", f"there is no skill {wanted!r:.100}; {nearest(wanted, packages)}")

    def _route(self, skill: Skill, tool: Tool, who: Identity) -> Route:
        assert skill.rules and skill.key
        rules, decision = skill.rules, judge_call(skill.rules, tool.key, tool.level, frozenset(who.roles))
        if decision.allowed and who.scopes is not None and not covers(who.scopes, tool.scope):
            decision = Decision(False, "scopes", decision.action, f'the caller lacks the scope "{tool.scope}"')
        counted = quotas(self.policy.per_user, skill.key, rules, tool.key)
        needs_approval = decision.rule.endswith("approve")
        takes_files = FILE_ID.encode() in msgspec.json.encode(tool.input_schema)
        return Route(
            skill, tool, skill.key, rules.isolation, rules.placeholders, decision, needs_approval, counted, takes_files
        )


def _route_name(name: str, arguments: object) -> str:
    package = _package_in(arguments) if name in PACKAGE_TOOLS else None
    return name if package is None else f"{name} {package}"


def _package_in(arguments: object) -> str | None:
    name = arguments.get("skill") if isinstance(arguments, Mapping) else None
    return name if isinstance(name, str) else None


def _is_for(skill: Skill, party: Party) -> bool:
    return skill.rules is not None and skill.rules.audience in ("both", party.who.audience)
