"""`policy explain` and `policy test`: the decision on a call, a command, a path or a host. Nothing runs."""

import os
from dataclasses import dataclass, replace

from skillward.party import Identity, Party
from skillward.plans import Planner
from skillward.routes import Router
from skillward_policies.access import judge_call
from skillward_policies.decision import Decision, table_of
from skillward_policies.grant import Grant
from skillward_policies.hosts import UNIX, parse_rule
from skillward_policies.loading import nearest
from skillward_policies.model import Question
from skillward_policies.paths import within_any
from skillward_sandbox.handles import Unavailable
from skillward_sandbox.resolving import judge_spelled


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    rule: str | None
    message: str


def explain(question: Question, router: Router, planner: Planner) -> Verdict:
    """Raises ValueError for a question about something that does not exist."""
    party = Party(Identity(question.user, question.roles, question.agent, question.attributes))
    if question.call is not None:
        if route := router.find(question.call, None, party):
            return _verdict(route.decision, route.key, router.label)
        tools = [tool.name for skill in router.skills for tool in skill.tools]
        if question.call not in tools:
            raise ValueError(f"there is no tool {question.call!r}; {nearest(question.call, tools)}")
        return Verdict(False, None, router.unknown(question.call, None, party).text)

    skill = next((skill for skill in router.enabled(question.agent) if question.skill in (skill.name, skill.key)), None)
    if not (skill and skill.key and skill.rules):
        if question.skill not in (names := [skill.name for skill in router.skills]):
            raise ValueError(f"there is no skill {question.skill!r}; {nearest(question.skill, names)}")
        if any(skill.error for skill in router.skills if skill.name == question.skill):
            raise ValueError(f"{question.skill} is broken; `skillward show {question.skill}` says why")
        return Verdict(False, None, f"{question.skill} is not enabled for this caller")
    if not (entry := judge_call(skill.rules, "", "read", frozenset(question.roles))).allowed:
        return _verdict(replace(entry, action="run for this caller"), skill.key, router.label)
    try:
        grant = planner.grant(skill.key, skill.rules, party.folders)
    except Unavailable as error:
        raise ValueError(f"{skill.name} cannot run: {error}") from None
    if question.read is not None and within_any(
        os.path.realpath(os.path.join(grant.base_path or "/", question.read)), planner.public()
    ):
        return Verdict(True, None, f"{skill.name} may read {question.read}: every skill can, to run Python")
    return _verdict(_judge(question, grant), skill.key, router.label)


def _verdict(decision: Decision, skill: str, policy: str) -> Verdict:
    return Verdict(decision.allowed, f"{table_of(skill)}.{decision.rule}", decision.explain(skill, policy))


def _judge(question: Question, grant: Grant) -> Decision:
    if question.command is not None:
        return grant.judge_command(question.command)
    if question.host is None:
        path = question.write if question.read is None else question.read
        return judge_spelled(grant, path or ".", write=question.read is None)[1]
    if question.host.startswith(UNIX):
        return grant.hosts.judge(UNIX + os.path.realpath(question.host.removeprefix(UNIX)))
    rule = parse_rule(question.host)
    if 1 < len(rule.ports) < 65535 or "*" in question.host or "/" in question.host:
        raise ValueError(f"ask about one host and one port, not {question.host!r}")
    host = rule.host if isinstance(rule.host, str) else str(rule.host[0])
    return grant.hosts.judge(host, rule.ports[0] if len(rule.ports) == 1 else 443)
