"""`policy learn`: the least that would have allowed the denials in the audit log. No plugin runs for this."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from skillward.audit.records import Record
from skillward_policies.commands import check_rule
from skillward_policies.decision import Want
from skillward_policies.hosts import parse_rule
from skillward_policies.model import Policy
from skillward_policies.paths import PLACEHOLDER, fixed_part, within
from skillward_policies.wants import changes_for, is_valid


def learn(policy: Policy, records: Iterable[Record], skills: Collection[str]) -> dict[str, dict[str, Any]]:
    """The changes to make, for each skill that has any."""
    wants: defaultdict[str, dict[Want, None]] = defaultdict(dict)
    wrote_in_base = set()
    for record in records:
        ours = record.policy == str(policy.file) and record.skill in policy.skills
        if ours and record.skill and record.want and (not skills or record.skill in skills):
            wants[record.skill][record.want] = None
            if record.want[0] == "paths.write" and record.rule in ("level", "read_only"):
                wrote_in_base.add(record.skill)
    changes = {}
    for skill, wanted in wants.items():
        rules, usable = policy.rules(skill), [want for want in wanted if can_write(want, policy)]
        # No one path can stand for each caller's own folder, so the whole base path becomes writable.
        personal = skill in wrote_in_base and bool(PLACEHOLDER.search(rules.base_path or ""))
        changes[skill] = changes_for(
            rules, usable + [("level", "write")] * personal, policy.folder, widen_base=personal
        )
        changes[skill] |= {"read_only": False} if personal and rules.read_only else {}
    return {skill: change for skill, change in changes.items() if change}


def can_write(want: Want, policy: Policy) -> bool:
    """Whether a want, which a plugin may have made up, makes a valid rule that opens no user's own folder."""
    key, value = want
    if not is_valid(want):
        return False
    if key.startswith("paths."):
        path = os.path.realpath(os.path.join(policy.folder, os.path.expanduser(value)))
        granted = [granted for rules in policy.skills.values() for granted in rules.granted]
        personal = [os.path.realpath(fixed_part(other)) for other in granted if PLACEHOLDER.search(other)]
        overlaps = any(within(path, folder) or within(folder, path) for folder in personal)
        return os.path.exists(path) and not PLACEHOLDER.search(path) and not overlaps
    try:
        {"commands.allow": check_rule, "hosts.allow": parse_rule}.get(key, str)(value)
    except ValueError:
        return False
    return True
