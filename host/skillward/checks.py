"""`policy check`: what a valid policy would still run into."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from skillward.catalog import for_agent
from skillward.home import folder_name
from skillward.plans import Planner
from skillward.skills import Skill
from skillward.vault import Vault
from skillward_policies.commands import CommandRules
from skillward_policies.commands.shell import BUILTINS
from skillward_policies.grant import reaches
from skillward_policies.layering import covers_host, preset
from skillward_policies.model import Policy
from skillward_policies.rules import SkillRules
from skillward_sandbox.handles import Unavailable
from skillward_sandbox.programs import search_path


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning"]
    skill: str
    message: str


def check(policy: Policy, skills: Sequence[Skill], planner: Planner, vault: Vault) -> list[Finding]:
    findings = [
        Finding("warning", key, message)
        for key in policy.skills
        if (rules := policy.rules(key)).enabled
        for message in _doubts(rules)
    ]
    if sys.platform != "linux":
        return [*findings, Finding("warning", "*", "skills run only on Linux, so only the file was checked")]
    enabled = [skill for skill in skills if skill.status == "enabled"]
    for skill in (*skills, *(narrowed for agent in policy.agents for narrowed in for_agent(enabled, policy, agent))):
        is_on = skill.key and skill.status != "disabled"
        findings += [Finding("warning", skill.name, note) for note in (skill.notes if is_on else ())]
        if skill.error:
            severity: Literal["error", "warning"] = "error" if (skill.key or skill.name) in policy.skills else "warning"
            findings.append(Finding(severity, skill.name, skill.error.strip()))
        elif skill.status == "enabled":
            try:
                findings += [Finding("warning", skill.name, message) for message in _try(skill, planner, vault)]
            except (Unavailable, OSError) as error:
                findings.append(Finding("error", skill.name, str(error)))
    return list(dict.fromkeys(findings))


def _try(skill: Skill, planner: Planner, vault: Vault) -> Iterator[str]:
    """Take every step of starting a skill, short of starting it."""
    assert skill.key and skill.rules and skill.load
    for source in skill.rules.secret_sources:
        if not source.callback:
            vault.reveal(source, None)
    grant = planner.grant(skill.key, skill.rules, dict.fromkeys(skill.rules.placeholders, folder_name(None)))
    plan, carve_outs = planner.plan(grant, skill.load)
    carve_outs.close()
    for path in sorted(grant.protected & plan.carve_outs.keys()):
        if os.path.isfile(path) and plan.access(os.path.dirname(path)) == "write" and skill.name != "files":
            yield f"{path} lies in a folder that it may write; stop the host before you edit that file, or move it"


def missing_programs(rules: SkillRules) -> Iterator[str]:
    from_preset = preset(rules.preset).commands.allow if rules.preset else ()
    for program in CommandRules(rules.commands.allow).programs:
        known = "/" in program or program in from_preset or rules.commands.folders or program in BUILTINS
        if not known and not shutil.which(program, path=search_path()):
            yield f'commands.allow names "{program}", which is not installed here'


def _doubts(rules: SkillRules) -> Iterator[str]:
    commands = CommandRules(rules.commands.allow, rules.commands.deny)
    from_preset = preset(rules.preset).commands.allow if rules.preset else ()
    if rules.paths.write and not reaches(rules.level, "write"):
        yield f'paths.write gives only reading, since level is "{rules.level}"'
    if commands.programs and not reaches(rules.level, "execute"):
        yield f'commands.allow has no effect, since level is "{rules.level}" and not "execute"'
    yield from missing_programs(rules)
    if open_ended := commands.runs_any_code():
        yield f"{', '.join(open_ended)} can run any code, so only the wall binds it, and no rule on arguments"
    for rule in rules.commands.allow:
        if rule not in from_preset and commands.judge_line(rule).rule == "commands.deny":
            yield f'commands.allow: "{rule}" can never match, since commands.deny covers it'
    for rule in rules.hosts.allow:
        if rule in rules.hosts.deny or "*" in rules.hosts.deny or covers_host(rules.hosts.deny, rule):
            yield f'hosts.allow: "{rule}" can never match, since hosts.deny covers it'
    for name, secret in rules.secrets.items():
        if not covers_host(rules.hosts.allow, secret.host if ":" in secret.host else f"{secret.host}:443"):
            yield f'secrets.{name} is for "{secret.host}", which hosts.allow does not allow'
