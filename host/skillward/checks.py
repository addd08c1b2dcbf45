"""`policy check`: what a valid policy would still run into."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from skillward.home import folder_name
from skillward.plans import Planner
from skillward.skills import Skill
from skillward_policies.commands import CommandRules
from skillward_policies.grant import reaches
from skillward_policies.model import Policy, SkillRules
from skillward_sandbox.handles import Unavailable
from skillward_sandbox.system import search_path


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning"]
    skill: str
    message: str


def check(policy: Policy, skills: Sequence[Skill], planner: Planner) -> list[Finding]:
    findings = [
        Finding("warning", key, message)
        for key, rules in policy.skills.items()
        if rules.enabled
        for message in _doubts(rules)
    ]
    if sys.platform != "linux":
        return [*findings, Finding("warning", "*", "skills run only on Linux, so only the file was checked")]
    for skill in skills:
        if skill.error:
            severity: Literal["error", "warning"] = (
                "error" if (skill.key or skill.name) in policy.skills else "warning"
            )
            findings.append(Finding(severity, skill.name, skill.error.strip()))
        elif skill.status == "enabled" and skill.key and skill.load:
            try:
                planner.plan(planner.grant(skill.key, folder_name(None)), skill.load, state=None)[1].close()
            except (Unavailable, OSError) as error:
                findings.append(Finding("error", skill.name, str(error)))
    return findings


def _doubts(rules: SkillRules) -> Iterator[str]:
    commands = CommandRules(rules.commands.allow, rules.commands.deny)
    if rules.paths.write and not reaches(rules.level, "write"):
        yield f'paths.write gives only reading, since level is "{rules.level}"'
    if commands.programs and not reaches(rules.level, "execute"):
        yield f'commands.allow has no effect, since level is "{rules.level}" and not "execute"'
    for program in commands.programs:
        if "/" not in program and not shutil.which(program, path=search_path()):
            yield f'commands.allow names "{program}", which is not installed here'
    if rules.commands.deny and (open_ended := commands.runs_any_code()):
        yield f"{', '.join(open_ended)} can run any code, which only the wall binds, not commands.deny"
