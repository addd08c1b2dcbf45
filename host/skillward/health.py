"""Whether a skill is healthy: it has what it needs, it starts, its hook passes, and it does not keep crashing."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from skillward.audit import History
from skillward.checks import missing_programs
from skillward.crashes import Crashes, crashing
from skillward.host import Host
from skillward.packages import missing_prerequisites
from skillward.party import Identity
from skillward.skills import Skill
from skillward_policies.grant import reaches
from skillward_sandbox.handles import Unavailable

_AT_ONCE = 4


@dataclass(frozen=True)
class Checkup:
    """`degraded`: it crashes, but for other users. `unchecked`: only the application could start it."""

    skill: str
    status: Literal["healthy", "degraded", "unhealthy", "unchecked"]
    message: str  # from its hook, or why there was none
    problems: list[str]


def examine(host: Host, name: str | None, caller: Mapping[str, Any]) -> list[Checkup]:
    """The skill of this name; or all that the policy, and the caller's profile, turn on. Raises ValueError."""
    who, policy = Identity(**caller), host.policy
    host.following(who)  # which refuses an unknown profile
    tables = policy.agents[who.agent].skills if who.agent else policy.skills
    keys = {key for key in tables if policy.rules(key, who.agent).enabled}
    names = [name] if name else dict.fromkeys(skill.name for skill in host.skills() if skill.key in keys)
    crashes = crashing(History(host._live.home))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(lambda skill: _examine(host, skill, caller, crashes), map(host.skill, names)))


def _examine(host: Host, skill: Skill, caller: Mapping[str, Any], crashing: Mapping[str, Crashes]) -> Checkup:
    user = caller.get("user")
    if skill.status != "enabled" or not skill.rules:
        reasons = [skill.error.strip()] if skill.error else [f"it is {skill.status}", *skill.notes]
        return Checkup(skill.name, "unhealthy", "", reasons)
    problems = list(_lacking(host, skill, user))
    if needs_application := any(source.callback for source in skill.rules.secret_sources):
        message = "it was not started, since a secret of its comes from the application"
    elif (result := host.health(skill.name, **caller)).ok:
        message = result.text
    else:
        message, problems = "", [*(problem for problem in problems if problem not in result.text), result.message]
    crashes = crashing.get(skill.key or "")
    failed = bool(problems) or bool(crashes and crashes.affects(user))
    problems += [crashes.message] if crashes else []
    return Checkup(
        skill.name,
        "unhealthy" if failed else "degraded" if crashes else "unchecked" if needs_application else "healthy",
        message,
        problems,
    )


def _lacking(host: Host, skill: Skill, user: str | None) -> Iterator[str]:
    """What it would miss only once a call needed it."""
    assert skill.details and skill.rules
    yield from missing_prerequisites(skill.details, skill.rules)
    yield from missing_programs(skill.rules) if reaches(skill.rules.level, "execute") else ()
    for source in skill.rules.secret_sources:
        try:
            if not source.callback:
                host._live.services.vault.reveal(source, user)
        except Unavailable as error:
            yield str(error)
