"""Who may call which tool."""

from collections.abc import Set

from skillward_policies.decision import Decision
from skillward_policies.grant import Level, reaches
from skillward_policies.model import SkillRules


def judge_call(rules: SkillRules, tool: str, level: Level, roles: Set[str] | None) -> Decision:
    """Judge a call to the method `tool`, which declares `level`, by a caller who has `roles` (None: all)."""
    action = f'run its tool "{tool}"'
    own = rules.tools.get(tool)
    if own and not own.enabled:
        return Decision(False, f"tools.{tool}.enabled", action, "turned off by {rule}")
    if not reaches(rules.level, level):
        return Decision(False, "level", action, f'it needs level "{level}", and {{rule}} is "{rules.level}"')
    for key, needed in (("roles", rules.roles), (f"tools.{tool}.roles", own and own.roles)):
        if needed is not None and roles is not None and roles.isdisjoint(needed):
            return Decision(
                False, key, f"{action} for this caller", "the caller has none of the roles in {rule}"
            )
    return Decision(True, "enabled")
