"""All that a node may ask of the host, outside a call's own notes. Each method is a `Topic`."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

import msgspec

from skillward.cell import Services
from skillward.cluster import parcels
from skillward.cluster.fence import FencedLog
from skillward.cluster.placement import is_shared
from skillward.routes import Route
from skillward.skills import Skill
from skillward.ticket import Ticket
from skillward_policies.decision import Decision
from skillward_policies.grant import Grant
from skillward_policies.model import Policy
from skillward_policies.paths import within_any
from skillward_policies.rules import SkillRules
from skillward_policies.secrets import SecretSource
from skillward_sandbox.handles import Unavailable


class Desk:
    def __init__(self, services: Services) -> None:
        self.services = services

    @property
    def policy(self) -> Policy:
        return self.services.planner.policy

    def route(self, route: Route) -> tuple[Route, Policy, str | None]:
        """The route, with no more of its skill than running it takes; and the hash of that skill's files."""
        skill = Skill(**{field.name: getattr(route.skill, field.name) for field in fields(Skill)})
        assert skill.load
        source = skill.load.source
        content = parcels.content_hash(self.code(route)) if source.code else None
        load = msgspec.structs.replace(skill.load, source=msgspec.structs.replace(source, snapshot=()))
        return replace(route, skill=replace(skill, load=load, tools=()), quotas=[]), self.policy, content

    def code(self, route: Route) -> list[parcels.Entry]:
        source, rules = route.skill.source, route.skill.rules
        assert source and rules
        grant = self.services.planner.grant(route.key, rules, dict.fromkeys(rules.placeholders, "_"))
        roots, granted = list(map(os.path.realpath, source.code)), grant.read | grant.write
        # Not the state folder that installed code lies in: that code shows through it.
        grant = replace(grant, hidden=frozenset(path for path in grant.hidden if within_any(path, roots)))

        def is_covered(file: str) -> bool:
            real = os.path.join(os.path.realpath(os.path.dirname(file)), os.path.basename(file))
            return within_any(real, grant.hidden) or (
                within_any(real, granted) and not grant.judge_path(real, write=False).allowed
            )

        return parcels.pack(source, is_covered)

    def grant(self, key: str, rules: SkillRules, folders: Mapping[str, str]) -> Grant:
        grant = self.services.planner.grant(key, rules, folders)
        for path in grant.read | grant.write:
            if not is_shared(path, self.policy.cluster):
                raise Unavailable(f"a link in its paths leads to {path}, which is not in cluster.shared_paths")
        return grant

    def secret(self, source: SecretSource, user: str | None) -> str:
        return self.services.vault.reveal(source, user)

    def look_up(self, name: str) -> Sequence[str]:
        return list(self.services.resolver(name))

    def connection(self, grant: Grant, user: str | None, address: str, decision: Decision, own: list[str]) -> None:
        assert isinstance(self.services.audit, FencedLog)
        self.services.audit.connection(grant, user, address, decision, own)

    def log(self, ticket: Ticket | None, skill: str, user: str | None, level: int, text: str) -> None:
        """The node has made it safe text. Only the host knows every secret, and it knows them without the indents."""
        tags = {"skill": skill, "user": user, "tool": ticket and ticket.name, "call": ticket and ticket.id}
        logger = logging.getLogger("skillward.skills").getChild(skill)
        text = self.services.vault.mask(user).text(text.replace("\n  ", "\n"))
        logger.log(level, "%s", text.replace("\n", "\n  "), extra=tags)
