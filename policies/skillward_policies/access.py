"""Who may call which tool, and how much."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from skillward_policies.decision import Decision, table_of
from skillward_policies.grant import Level, reaches
from skillward_policies.rules import Quota, SkillRules


def judge_call(rules: SkillRules, tool: str, level: Level, roles: Set[str] | None) -> Decision:
    """Judge a call to the method `tool`, which declares `level`, by a caller who has `roles` (None: all)."""
    action = f'run its tool "{tool}"'
    own = rules.tools.get(tool)
    if own and not own.enabled:
        return Decision(False, f"tools.{tool}.enabled", action, "turned off by {rule}")
    for key, needed in (("roles", rules.roles), (f"tools.{tool}.roles", own and own.roles)):
        if needed is not None and roles is not None and roles.isdisjoint(needed):
            return Decision(False, key, f"{action} for this caller", "the caller has none of the roles in {rule}")
    if not reaches(rules.level, level):
        reason = f'it needs level "{level}", and {{rule}} is "{rules.level}"'
        return Decision(False, "level", action, reason, ("level", level))
    if rules.approve or (own and own.approve):
        return Decision(
            True, "approve" if rules.approve else f"tools.{tool}.approve", action, "once approved, as {rule} asks"
        )
    return Decision(True, "enabled", action)


def covers(scopes: Iterable[str], scope: str) -> bool:
    """`files` covers `files:read`, and all else beneath it."""
    return any(f"{scope}:".startswith(f"{held}:") for held in scopes)


@dataclass(frozen=True, slots=True)
class Counted:
    """A quota that a call counts against. `prefix` is where its keys are in the policy."""

    prefix: str
    quota: Quota
    per_user: bool


def quotas(everywhere: Quota, skill: str, rules: SkillRules, tool: str) -> list[Counted]:
    found = [Counted("per_user", everywhere, True)]
    for prefix, table in ((table_of(skill), rules), (f"{table_of(skill)}.tools.{tool}", rules.tools.get(tool))):
        if table:
            found += [Counted(prefix, table, False), Counted(f"{prefix}.per_user", table.per_user, True)]
    return [counted for counted in found if counted.quota.rate_limit or counted.quota.max_concurrent]
