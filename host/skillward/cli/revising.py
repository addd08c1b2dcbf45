"""`enable`, `disable` and `policy learn`: the commands that change the policy's file."""

import sys
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from skillward.cli.completion import skill_names
from skillward.cli.terminal import Refusal, json_option, open_host, plain_errors, say, say_json

if TYPE_CHECKING:
    from skillward.revision import Revision
    from skillward_policies.model import Policy

yes_option = click.option("--yes", "-y", is_flag=True, help="Agree without being asked.")


def revise(policy: "Policy", changes: Mapping[str, Mapping[str, Any]]) -> "Revision":
    from skillward.host import config_folder
    from skillward.revision import Revision

    return Revision(policy.file or config_folder() / "policy.toml", changes)


def agrees(question: str, yes: bool) -> bool:
    return yes or (sys.stdin.isatty() and click.confirm(question, err=True))


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="SKILL...", shell_complete=skill_names)
@yes_option
@json_option
def enable(names: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Turn skills on. What they request is granted only if you agree."""
    from skillward.cli.skills import request_lines
    from skillward.learning import can_write
    from skillward.reports import requests
    from skillward_policies.wants import changes_for

    switches, grants, lines = {}, {}, []
    with open_host() as host, plain_errors():
        policy = host.policy
        for skill in map(host.skill, names):
            if skill.error:
                raise Refusal(
                    f"{skill.name} is broken, so it cannot be enabled; `skillward show {skill.name}` says why"
                )
            if not (skill.details and skill.rules):
                raise Refusal(f"{skill.name} cannot be enabled yet: {'; '.join(skill.notes)}")
            key, asked = skill.key or skill.name, requests(skill, policy)
            switches[key] = {} if skill.rules.enabled else {"enabled": True}
            wants = [want for row in asked if can_write(want := (row["key"], row["value"]), policy)]
            if grant := changes_for(skill.rules, wants, policy.folder, widen_base=True):
                grants[key] = grant
                lines += [f"{skill.name} requests:", *request_lines(asked), ""]
        revision = revise(policy, {key: switch | grants.get(key, {}) for key, switch in switches.items()})
        if grants:
            say("\n".join([*lines, revision.diff()]), err=as_json)
        granted = bool(grants) and agrees("Grant what is requested?", yes)
        (revision if granted else revise(policy, switches)).save()
    if as_json:
        return say_json({"enabled": list(switches), "granted": grants if granted else {}})
    advice = " The request was not granted; pass --yes to agree to it." * (bool(grants) and not granted)
    return say(f"Enabled {', '.join(switches)} in {revision.file}.{advice}")


@click.command()
@click.argument("name", metavar="SKILL", shell_complete=skill_names)
@json_option
@click.pass_obj
def disable(path: str | None, name: str, as_json: bool) -> None:
    """Turn a skill off, and keep its rules."""
    from skillward.host import find_policy

    with plain_errors():
        policy = find_policy(path)
        # A table that the policy has needs no plugin loaded, so even a skill that is gone can be turned off.
        if name in policy.skills:
            revise(policy, {name: {"enabled": False}}).save()
        else:
            with open_host() as host:
                host.disable(name)
    say_json({"disabled": [name]}) if as_json else say(f"{name} is disabled.")


@click.command()
@click.argument("skills", nargs=-1, metavar="[SKILL]...", shell_complete=skill_names)
@click.option("--since", metavar="DURATION", help="Learn only from the last 10m, 2h and so on.")
@yes_option
@json_option
@click.pass_obj
def learn(path: str | None, skills: tuple[str, ...], since: str | None, yes: bool, as_json: bool) -> None:
    """Turn recorded denials into the smallest rules that would allow them, as a diff to accept.

    Read the diff: a denial may have been right. A call stops at its first denial, so it can take a few rounds.
    """
    from skillward import learning
    from skillward.audit import Filter, History
    from skillward.host import find_policy
    from skillward_policies.loading import nearest
    from skillward_policies.units import parse_duration

    with plain_errors():
        policy = find_policy(path)
        for name in sorted(set(skills) - policy.skills.keys()):
            raise Refusal(f"{policy.label} has no skill {name!r}; {nearest(name, policy.skills)}")
        start = datetime.now(UTC) - timedelta(seconds=parse_duration(since)) if since else None
        changes = learning.learn(policy, History().records(Filter(outcome="denied", since=start)), skills)
        revision = revise(policy, changes)
        say(revision.diff() if changes else "No recorded denial is left that a rule would allow.", err=as_json)
        if written := bool(changes) and agrees("Write these rules?", yes):
            revision.save()
    if as_json:
        say_json({"changes": changes, "diff": revision.diff(), "written": written})
    elif changes:
        say(f"Written to {revision.file}." if written else "Nothing was written; pass --yes to accept.")
