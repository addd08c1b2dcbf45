"""A skill's tools under its rules, with those that its toolset has offered."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import msgspec

from skillward.home import digest
from skillward.packages import TOOLS as PACKAGE_TOOLS
from skillward.servers import Server, remarks, weighed
from skillward.skills import Skill, tool_under
from skillward_policies.model import Policy
from skillward_policies.rules import SkillRules

if TYPE_CHECKING:
    from skillward.toolsets import Survey

Surveyor = Callable[[Sequence[Skill]], Sequence["Survey"]]


@dataclass(frozen=True, eq=False)
class Surveyed(Skill):
    """A profile with settings of its own may have other tools."""

    profiles: Mapping[str, Skill] = field(default_factory=dict, repr=False)


def under(skill: Skill, rules: SkillRules, identity: str) -> Skill:
    assert skill.details
    prefix, described = "" if skill.is_package else f"{skill.name}_", skill.details.tools
    if isinstance(skill.source, Server):
        rules, described = skill.source.configured(rules), tuple(weighed(tool, rules) for tool in described)
    tools = tuple(tool_under(skill.name, prefix, tool, rules) for tool in described)
    return replace(skill, rules=rules, tools=tools, identity=digest(identity, rules) if skill.key else identity)


def with_toolsets(skills: Sequence[Skill], policy: Policy, survey: Surveyor) -> list[Skill]:
    forms: dict[tuple[Skill, str | None], Skill] = {}
    for skill in skills:
        if skill.status == "enabled" and skill.key and skill.details and skill.details.toolset is not None:
            forms[skill, None] = skill
            for agent, profile in policy.agents.items():
                if (table := profile.skills.get(skill.key)) and table.enabled and table.config:
                    forms[skill, agent] = under(skill, policy.rules(skill.key, agent), skill.identity)
    names = {skill.name for skill in skills if skill.status == "enabled"}
    taken = {*PACKAGE_TOOLS, *(tool.name for skill in skills if skill.status == "enabled" for tool in skill.tools)}
    surveys = zip(forms.items(), survey(list(forms.values())), strict=True)
    forms = {place: _extended(form, found, names, taken) for (place, form), found in surveys}

    def surveyed(skill: Skill) -> Skill:
        own = forms[skill, None]
        profiles = {agent: form for (origin, agent), form in forms.items() if agent and origin is skill}
        notes = (
            *own.notes,
            *(f"for the profile {agent}, {form.error}" for agent, form in profiles.items() if form.error),
        )
        return Surveyed(**vars(replace(own, notes=notes)), profiles=profiles)

    return [surveyed(skill) if (skill, None) in forms else skill for skill in skills]


def _extended(skill: Skill, survey: "Survey", skills: set[str], taken: set[str]) -> Skill:
    """A toolset's names can change at any time, so it gets none that is, or could become, another skill's."""
    assert skill.details and skill.rules
    if survey.error:
        return replace(skill, status="broken", error=survey.error)
    theirs = tuple(f"{name}_" for name in skills if name.startswith(f"{skill.name}_"))
    tools, rejected = list(skill.details.tools), skill.details.rejected | survey.offer.rejected
    for tool in survey.offer.tools:
        if (name := f"{skill.name}_{tool.about.name}") in taken or name.startswith(theirs):
            rejected[tool.about.name] = "its name could be taken for a tool of another skill; rename either skill"
        else:
            tools.append(tool)
    details = msgspec.structs.replace(skill.details, tools=tuple(tools), rejected=rejected)
    skill = replace(skill, details=details, notes=(*skill.notes, *remarks(tools, skill.rules)))
    assert skill.rules
    return under(skill, skill.rules, digest(survey.fingerprint, survey.offer))
