"""`enable`, `disable` and `policy learn`: the commands that change the policy's file."""

import difflib
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skillward.cli.terminal import Refusal, json_option, open_host, plain_errors, say, say_json

if TYPE_CHECKING:
    from skillward.skills import Skill
    from skillward_policies.model import Policy

yes_option = click.option("--yes", "-y", is_flag=True, help="Agree without being asked.")


class _Revision:
    """The policy's file with changes made, and found valid. Nothing is written until `save`."""

    def __init__(self, policy: "Policy", changes: Mapping[str, Mapping[str, Any]]) -> None:
        from skillward.host import config_folder
        from skillward_policies.editing import edit
        from skillward_policies.loading import load_policy

        self.file = policy.file or config_folder() / "policy.toml"
        self._stored = self.file.read_bytes() if policy.file else b"version = 1\n"
        self._old = self._new = self._stored.decode("utf-8-sig").replace("\r\n", "\n")
        for skill, change in changes.items():
            self._new = edit(self._new, self.file.suffix, skill, change)
        load_policy(self.file, self._new)

    def diff(self) -> str:
        old, new, name = self._old.splitlines(), self._new.splitlines(), self.file.name
        return "\n".join(difflib.unified_diff(old, new, name, name, lineterm=""))

    def save(self) -> None:
        """Whole or not at all, with the file's own mode, byte-order mark and line endings."""
        real = Path(os.path.realpath(self.file))
        if real.exists() and real.read_bytes() != self._stored:
            raise Refusal(f"{self.file} was changed meanwhile, so nothing was written; try again")
        real.parent.mkdir(parents=True, exist_ok=True)
        encoding = "utf-8-sig" if self._stored.startswith(b"\xef\xbb\xbf") else "utf-8"
        newline = "\r\n" if b"\r\n" in self._stored else "\n"
        with tempfile.NamedTemporaryFile(
            "w", encoding=encoding, newline=newline, dir=real.parent, delete=False
        ) as draft:
            draft.write(self._new)
        if real.exists():
            shutil.copymode(real, draft.name)
        os.replace(draft.name, real)


def _agrees(question: str, yes: bool) -> bool:
    return yes or (sys.stdin.isatty() and click.confirm(question, err=True))


def _find(name: str) -> "tuple[Policy, Skill]":
    from skillward.cli.skills import find_skill

    with open_host() as host:
        return host.policy, find_skill(host, name)


@click.command()
@click.argument("name", metavar="SKILL")
@yes_option
@json_option
def enable(name: str, yes: bool, as_json: bool) -> None:
    """Turn a skill on. What it requests is granted only if you agree."""
    from skillward.cli.skills import request_lines, requests
    from skillward.learning import can_write
    from skillward_policies.wants import changes_for

    policy, skill = _find(name)
    if skill.error or not skill.rules:
        raise Refusal(f"{skill.name} is broken, so it cannot be enabled; `skillward show {skill.name}` says why")
    key, asked = skill.key or skill.name, requests(skill, policy)
    switch = {} if skill.rules.enabled else {"enabled": True}
    wants = [want for row in asked if can_write(want := (row["key"], row["value"]), skill.rules, policy.folder)]
    grant = changes_for(skill.rules, wants, policy.folder, widen_base=True)
    with plain_errors():
        revision = _Revision(policy, {key: switch | grant})
        if grant:
            say("\n".join([f"{skill.name} requests:", *request_lines(asked), "", revision.diff()]), err=as_json)
        granted = bool(grant) and _agrees("Grant what it requests?", yes)
        (revision if granted else _Revision(policy, {key: switch})).save()
    if as_json:
        return say_json({"skill": skill.name, "enabled": True, "granted": grant if granted else {}})
    advice = " Its request was not granted; pass --yes to agree to it." * (bool(grant) and not granted)
    return say(f"{skill.name} is enabled in {revision.file}.{advice}")


@click.command()
@click.argument("name", metavar="SKILL")
@json_option
@click.pass_obj
def disable(path: str | None, name: str, as_json: bool) -> None:
    """Turn a skill off, and keep its rules."""
    from skillward.host import find_policy

    with plain_errors():
        policy = find_policy(path)
        # A table that the policy has needs no plugin loaded, so even a skill that is gone can be turned off.
        if key := name if name in policy.skills else _find(name)[1].key:
            _Revision(policy, {key: {"enabled": False}}).save()
    say_json({"skill": name, "enabled": False}) if as_json else say(f"{name} is disabled.")


@click.command()
@click.argument("skills", nargs=-1, metavar="[SKILL]...")
@click.option("--since", metavar="DURATION", help="Learn only from the last 10m, 2h and so on.")
@yes_option
@json_option
@click.pass_obj
def learn(path: str | None, skills: tuple[str, ...], since: str | None, yes: bool, as_json: bool) -> None:
    """Turn recorded denials into the smallest rules that would allow them, as a diff to accept.

    Read the diff: a denial may have been right. A call stops at its first denial, so it can take a few rounds.
    """
    from skillward import audit, learning
    from skillward.home import Home
    from skillward.host import find_policy
    from skillward_policies.loading import nearest
    from skillward_policies.units import parse_duration

    with plain_errors():
        policy = find_policy(path)
        for name in sorted(set(skills) - policy.skills.keys()):
            raise Refusal(f"{policy.label} has no skill {name!r}; {nearest(name, policy.skills)}")
        start = datetime.now(UTC) - timedelta(seconds=parse_duration(since)) if since else None
        changes = learning.learn(policy, audit.read(Home()), skills, start)
        revision = _Revision(policy, changes)
        say(revision.diff() if changes else "No recorded denial is left that a rule would allow.", err=as_json)
        if written := bool(changes) and _agrees("Write these rules?", yes):
            revision.save()
    if as_json:
        say_json({"changes": changes, "diff": revision.diff(), "written": written})
    elif changes:
        say(f"Written to {revision.file}." if written else "Nothing was written; pass --yes to accept.")
