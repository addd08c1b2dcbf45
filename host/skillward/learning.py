"""`policy learn`: the least that would have allowed the denials in the audit log. No plugin runs for this."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any

from skillward_policies.commands import check_rule
from skillward_policies.decision import Want
from skillward_policies.hosts import parse_rule
from skillward_policies.model import Policy
from skillward_policies.paths import PLACEHOLDER, fixed_part, within_any
from skillward_policies.rules import SkillRules
from skillward_policies.wants import changes_for, is_valid


def learn(
    policy: Policy, records: Iterable[Mapping[str, Any]], skills: Collection[str], since: datetime | None
) -> dict[str, dict[str, Any]]:
    """The changes to make, for each skill that has any."""
    wants: defaultdict[str, dict[Want, None]] = defaultdict(dict)
    for record in records:
        ours = record.get("want") and record.get("policy") == str(policy.file) and record["skill"] in policy.skills
        if ours and (not skills or record["skill"] in skills):
            recent = since is None or datetime.fromisoformat(record["time"]) >= since
            wants[record["skill"]].update(dict.fromkeys([tuple(record["want"])] * recent))
    changes = {}
    for skill, wanted in wants.items():
        rules = policy.rules(skill)
        usable = [want for want in wanted if can_write(want, rules, policy.folder)]
        changes[skill] = changes_for(rules, usable, policy.folder, widen_base=False)
    return {skill: change for skill, change in changes.items() if change}


def can_write(want: Want, rules: SkillRules, folder: str) -> bool:
    """Whether a want, which a plugin may have made up, makes a valid rule that leaks no user's own folder."""
    key, value = want
    if not is_valid(want):
        return False
    if key.startswith("paths."):
        path = os.path.realpath(os.path.join(folder, os.path.expanduser(value)))
        personal = [os.path.realpath(fixed_part(granted)) for granted in rules.granted if PLACEHOLDER.search(granted)]
        return os.path.exists(path) and not PLACEHOLDER.search(path) and not within_any(path, personal)
    try:
        {"commands.allow": check_rule, "hosts.allow": parse_rule}.get(key, str)(value)
    except ValueError:
        return False
    return True
