"""The built-in skills' place in the catalog: when one gives way, and what is said of one that lacks its extra."""

import re
import shlex
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from skillward.bindings import Bindings
from skillward.servers import Server
from skillward.skills import Skill
from skillward_plugins.protocol import Load, Source
from skillward_policies.model import Policy

RESERVED = ("files", "shell")  # no plugin has ever had these names
_MISSING = re.compile(r"^ModuleNotFoundError: No module named '([\w.]+)'\s*\Z", re.MULTILINE)


def is_bundled(source: Source | None) -> bool:
    return bool(source and source.kind == "builtin" and not isinstance(source, Server))


def has_name(skill: Skill, name: str) -> bool:
    return name in (skill.name, skill.details and skill.details.about.id)


def gives_way(name: str, source: Source, others: Iterable[Skill], policy: Policy, bindings: Bindings) -> bool:
    """A new built-in must not displace an operator's own skill, and a stranger must not displace a built-in.

    So it yields to the source that the table is bound to; or, with none, to a file that the policy lists.
    """
    if name in RESERVED and not (name in policy.skills and policy.skills[name].mcp):
        return False
    if name in policy.skills and (admitted := bindings.admits(name, source)) is not None:
        return not admitted
    rivals = [skill for skill in others if skill.source and has_name(skill, name)]
    return any(skill.key not in (None, name) or (skill.source and skill.source.kind == "path") for skill in rivals)


def missing_extra(source: Source, error: str) -> str | None:
    """What to do, if this is a built-in whose import failed for want of a library."""
    if not is_bundled(source) or not (missing := _MISSING.search(error)):
        return None
    command = shlex.join([sys.executable, "-m", "pip", "install", f"skillward[{source.title}]"])
    return f"it needs {missing[1]}, which comes with an extra: {command}"


def _on_demand(name: str) -> Any:
    return property(lambda self: getattr(self._described, name))


class Unopened(Skill):
    """A built-in that the policy does not name. Some take a second to import, so it is described only if looked at."""

    is_package = False
    tools, details, notes = map(_on_demand, ("tools", "details", "notes"))

    def __init__(self, source: Source, policy: Policy, describe: Callable[[], Iterable[Skill]]) -> None:
        load = Load(source, in_template=False)
        vars(self).update(name=source.title, status="disabled", load=load, rules=policy.rules(), _describe=describe)

    @cached_property
    def _described(self) -> Skill:
        skill: Skill = {skill.name: skill for skill in vars(self)["_describe"]()}[self.name]  # its module's name
        return Skill(self.name, "disabled", notes=(skill.error,)) if skill.error else skill
