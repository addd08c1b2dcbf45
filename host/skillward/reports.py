"""What an operator is told of a skill, as plain data. The command line and the console both show these."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from skillward.bundled import is_bundled
from skillward.skills import Skill, Tool
from skillward_policies.access import judge_call
from skillward_policies.model import Policy
from skillward_policies.wants import is_granted, requested

BUILT_IN = "built in"
_GRANT = {"level", "base_path", "read_only", "git", "paths", "commands", "hosts", "secrets", "mcp"}


def grouped(skills: Iterable[Skill]) -> list[list[Skill]]:
    """A SKILL.md and a class can be the parts of one skill."""
    groups: defaultdict[object, list[Skill]] = defaultdict(list)
    for skill in skills:
        groups[skill.name, origin(skill), skill.error].append(skill)
    return list(groups.values())


def origin(skill: Skill) -> str | None:
    return BUILT_IN if is_bundled(skill.source) else skill.source.name if skill.source else None


def summary(*parts: Skill) -> dict[str, Any]:
    first = parts[0]
    return {
        "name": first.name,
        "status": first.status,
        "tools": [tool.name for part in parts for tool in part.tools if is_offered(part, tool) and not part.error],
        "error": first.error,
        "source": origin(first),
        "notes": [note for part in parts for note in part.notes],
        "rejected": {name: why for part in parts if part.details for name, why in part.details.rejected.items()},
    }


def describe(skill: Skill, policy: Policy) -> dict[str, Any]:
    """Its summary; and, if it loads, its grant beside its requests, and each tool in full."""
    if not (details := skill.details):
        return summary(skill)
    grant = skill.rules.model_dump(mode="json", include=_GRANT, exclude_defaults=True) if skill.rules else {}
    return {
        **summary(skill),
        **msgspec.to_builtins(details.about),
        "settings_schema": details.settings_schema,
        "frontmatter": details.fields,
        "requests": requests(skill, policy),
        "grant": {key: value for key, value in grant.items() if value},
        "tools": [
            {
                **msgspec.to_builtins(described.about),
                "name": tool.name,
                "description": tool.description,
                "operator_description": described.about.description,
                "level": tool.level,
                "offered": is_offered(skill, tool),
                "input_schema": tool.input_schema,
                "output_schema": tool.output_schema,
            }
            for tool, described in zip(skill.tools, details.tools, strict=True)
        ],
    }


def requests(skill: Skill, policy: Policy) -> list[dict[str, Any]]:
    """What a skill asks for, each beside whether the policy grants it."""
    assert skill.details and skill.rules
    wants = requested(skill.details.needs)
    return [
        {"key": want[0], "value": want[1], "granted": is_granted(skill.rules, want, policy.folder)} for want in wants
    ]


def is_offered(skill: Skill, tool: Tool) -> bool:
    """Whether anyone may call it, given the right roles."""
    return not (skill.key and skill.rules) or judge_call(skill.rules, tool.key, tool.level, None).allowed
