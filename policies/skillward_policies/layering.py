"""Laying one table over another: `extends`, presets and defaults add up, and an agent profile only narrows."""

import os
import shlex
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar

from skillward_policies.fields import Table
from skillward_policies.grant import reaches
from skillward_policies.hosts import HostRules, parse_rule
from skillward_policies.paths import anchor, within_any
from skillward_policies.rules import SkillRules, ToolRules
from skillward_policies.secrets import SecretSource

T = TypeVar("T", bound=Table)

_CEILINGS = """timeout start_timeout idle_timeout memory cpu_time max_processes max_threads max_open_files
    max_file_size max_written max_input max_output"""
_STRICTER = {"enabled": False, "read_only": True, "approve": True, "git": "read", "hosts.listen": False}
_ADDED = ("config", "paths.deny", "commands.deny", "hosts.deny")


@cache
def preset(name: str) -> SkillRules:
    return SkillRules(**tomllib.loads(files(__package__).joinpath("presets.toml").read_text())[name])


def overlay(under: T, over: Table, *, add: bool = True) -> T:
    """What `over` sets wins. Tables merge, and lists add up, so no layer can drop another's deny rule.

    `roles` is replaced, since a longer list would admit more. So is every allow list, if `add` is False.
    """

    def merge(name: str, old: Any, new: Any) -> Any:
        if isinstance(old, Table) and isinstance(new, Table) and not isinstance(new, SecretSource):
            return overlay(old, new, add=add)
        if isinstance(old, dict) and isinstance(new, dict):
            return old | {key: merge("", old.get(key), value) for key, value in new.items()}
        if isinstance(old, tuple) and type(new) is tuple and name not in ("", "roles") and (add or name == "deny"):
            return tuple(dict.fromkeys(old + new)) if name != "tests" else old + new
        return new

    changes = {name: getattr(over, name) for name in over.model_fields_set}
    changes |= {
        name: merge(name, getattr(under, name), changes[name]) for name in changes.keys() & under.model_fields_set
    }
    return under.model_copy(update=changes)


def narrow(rules: SkillRules, profile: SkillRules) -> SkillRules:
    """A skill's rules as one profile has them. Raises ValueError, naming a key that would widen them."""
    for name, value in _set_keys(profile):
        if not _narrows(rules, name, value):
            raise ValueError(f"{name}: a profile can only narrow what the skill's own table grants")
    return overlay(pin_patterns(rules), profile, add=False)


def pin_patterns(rules: SkillRules, *folders: str) -> SkillRules:
    """A deny pattern is read in each granted folder. It must still be, when a later layer changes those."""
    if not rules.paths.deny:
        return rules
    kept = [form for pattern in rules.paths.deny for form in anchor(pattern, (*rules.granted, *folders))]
    return rules.model_copy(update={"paths": rules.paths.model_copy(update={"deny": (*rules.paths.deny, *kept)})})


def _set_keys(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name in sorted(table.model_fields_set):
        value = getattr(table, name)
        if name == "tools":
            yield from (pair for tool, own in value.items() for pair in _set_keys(own, f"tools.{tool}."))
        elif isinstance(value, Table):
            yield from _set_keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _narrows(rules: SkillRules, name: str, value: Any) -> bool:
    def inside(paths: Any, granted: tuple[str, ...]) -> bool:
        return all(within_any(os.path.realpath(path), map(os.path.realpath, granted)) for path in paths)

    if name.startswith("tools."):
        tool, _, key = name.removeprefix("tools.").rpartition(".")
        if key == "timeout":
            return bool(value <= (rules.tools.get(tool, ToolRules()).timeout or rules.timeout))
        return key in _STRICTER and value == _STRICTER[key]
    if name in _CEILINGS.split():
        return bool(value <= (getattr(rules, name) or rules.timeout))
    match name:
        case "level":
            return reaches(rules.level, value)
        case "base_path":
            return inside([value], tuple(filter(None, [rules.base_path])))
        case "paths.read":
            return inside(value, rules.granted)
        case "paths.write":
            return inside(value, rules.writable)
        case "commands.allow":
            from skillward_policies.commands import CommandRules

            commands = CommandRules(rules.commands.allow)
            if not set(CommandRules(value).programs) <= set(commands.programs):
                return False
            return all(rule in rules.commands.allow or commands.judge_argv(shlex.split(rule)).allowed for rule in value)
        case "calls":
            return set(value) <= set(rules.calls)
        case "hosts.allow":
            return all(rule in rules.hosts.allow or covers_host(rules.hosts.allow, rule) for rule in value)
    return name in _ADDED or (name in _STRICTER and value == _STRICTER[name])


def covers_host(allow: tuple[str, ...], text: str) -> bool:
    """Whether these rules allow all that one more would."""
    rule, hosts = parse_rule(text), HostRules(allow)
    if not isinstance(rule.host, str) and rule.host.num_addresses > 1:
        return text in allow
    host = rule.host if isinstance(rule.host, str) else str(rule.host[0])
    # A gap can begin only at the first port, or where another rule's ports end.
    edges = {rule.ports[0], *(parse_rule(other).ports.stop for other in allow)}
    return all(hosts.judge(host, port).allowed for port in edges if port in rule.ports)
