"""Permissions that are asked for, by a plugin's `needs` or by a recorded denial, set against a grant.

Both come from plugins, so only the keys below can be asked for, and a want grants nothing by itself.
"""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from skillward_policies.decision import Want
from skillward_policies.grant import LEVELS, Level, reaches
from skillward_policies.layering import covers_host
from skillward_policies.paths import within, within_any
from skillward_policies.rules import SkillRules

LISTS = ("paths.read", "paths.write", "commands.allow", "hosts.allow")
_CHOICES: dict[str, tuple[str, ...]] = {"level": LEVELS, "git": ("write",), "hosts.listen": ("true",)}
_SHORT = {"commands": "commands.allow", "hosts": "hosts.allow", "paths": "paths.read"}
_LEVEL_FOR: dict[str, Level] = {"paths.write": "write", "git": "write", "commands.allow": "execute"}


def is_valid(want: Want) -> bool:
    key, value = want
    return (key in LISTS and 0 < len(value) <= 1000 and value.isprintable()) or value in _CHOICES.get(key, ())


def requested(needs: Mapping[str, Any], prefix: str = "") -> Iterator[Want]:
    """A plugin's `needs` as wants. Some may not be valid."""
    for name, value in needs.items():
        if isinstance(value, Mapping):
            yield from requested(value, f"{prefix}{name}.")
            continue
        for item in value if isinstance(value, list) else [value]:
            yield _SHORT.get(prefix + name, prefix + name), "true" if item is True else str(item)


def is_granted(rules: SkillRules, want: Want, folder: str) -> bool:
    key, value = want
    if not is_valid(want) or not reaches(rules.level, _LEVEL_FOR.get(key, "read")):
        return False
    with suppress(ValueError):  # a value that is no rule
        match key:
            case "level":
                return LEVELS.index(rules.level) >= LEVELS.index(value)
            case "git":
                return rules.git == "write"
            case "hosts.listen":
                return rules.hosts.listen
            case "hosts.allow":
                return value in rules.hosts.allow or covers_host(rules.hosts.allow, value)
            case "commands.allow":
                from skillward_policies.commands import CommandRules

                return (
                    value in rules.commands.allow
                    or CommandRules(rules.commands.allow).judge_argv(shlex.split(value)).allowed
                )
        granted = rules.granted if key == "paths.read" else rules.writable
        return within_any(_real(value, folder), map(os.path.realpath, granted))
    return False


def changes_for(rules: SkillRules, wants: Iterable[Want], folder: str, *, widen_base: bool) -> dict[str, Any]:
    """The least to set in a skill's table, or to add to its lists, that grants all of `wants`.

    A higher level would also make the base path writable. Unless `widen_base`, it is kept read-only.
    """
    missing = [want for want in dict.fromkeys(wants) if not is_granted(rules, want, folder)]
    needed = [value if key == "level" else _LEVEL_FOR.get(key, "read") for key, value in missing]
    changes: dict[str, Any] = {}
    if (level := max([rules.level, *needed], key=LEVELS.index)) != rules.level:
        changes["level"] = level
        if rules.level == "read" and rules.base_path and not rules.read_only and not widen_base:
            changes["read_only"] = True
    raised = rules.model_copy(update=changes)
    missing = [want for want in missing if not is_granted(raised, want, folder)]

    paths = [(key, _real(value, folder)) for key, value in missing if key.startswith("paths.")]
    for key, value in missing:
        if key.startswith("paths."):
            path = _real(value, folder)
            if any((k, p) != (key, path) and within(path, p) and k in (key, "paths.write") for k, p in paths):
                continue
            value = os.path.relpath(path, os.path.realpath(folder)) if within(path, os.path.realpath(folder)) else value
        if key in LISTS:
            changes[key] = list(dict.fromkeys([*changes.get(key, []), value]))
        else:
            changes[key] = True if value == "true" else value
    return changes


def _real(path: str, folder: str) -> str:
    return os.path.realpath(os.path.join(folder, os.path.expanduser(path)))
