"""Changing one skill's table in a policy's text, and keeping the comments and layout around it."""

import io
import json
import re
import tomllib
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from functools import partial
from typing import Any

import tomlkit
from ruamel.yaml import YAML
from ruamel.yaml.util import load_yaml_guess_indent
from tomlkit.exceptions import TOMLKitError

Changes = Mapping[str, Any]  # by dotted key: a list is added to what is there


def edit(text: str, suffix: str, skill: str, changes: Changes) -> str:
    """The text must be a valid policy, with its line endings as `\\n`."""
    if suffix.lower() == ".toml":
        return _edit_toml(text, skill, changes)
    if suffix.lower() == ".json":
        data = json.loads(text) or {}
        _apply(data, skill, changes, [dict] * 3)
        indent = re.search(r"\n([ \t]+)", text)
        return json.dumps(data, indent=indent[1] if indent else None, ensure_ascii=False) + "\n"
    yaml, output = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 10_000
    _, sequence, offset = load_yaml_guess_indent(text)
    mapping = re.search(r"(?m)^( +)[^ #-]", text)
    yaml.indent(mapping=len(mapping[1]) if mapping else 2, sequence=sequence or 2, offset=offset or 0)
    data = yaml.load(text)
    if data is None:  # comments alone, which the loader does not keep
        data = {}
        output.write(text and text.rstrip("\n") + "\n")
    _apply(data, skill, changes, [dict] * 3)
    yaml.dump(data, output)
    # An alias makes two keys share one table, and a change to one must not reach the other.
    plain = YAML(typ="safe", pure=True)
    expected = _unshared(plain.load(text) or {})
    _apply(expected, skill, changes, [dict] * 3)
    if plain.load(output.getvalue()) != expected:
        raise ValueError(f"skills.{skill} shares a table by a YAML alias; there, set or add {json.dumps(changes)}")
    return output.getvalue()


def _unshared(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def _edit_toml(text: str, skill: str, changes: Changes) -> str:
    """A new header in the wrong place would capture the keys after it, so the outcome is checked."""
    expected = tomllib.loads(text)
    is_new = skill not in expected.get("skills", ())
    _apply(expected, skill, changes, [dict] * 3)
    if is_new and any(key.startswith("mcp.") for key in changes):
        # Its operator has more to add, and TOML allows no dotted key beside an inline table.
        lines = [f"{key} = {_inline(value)}" for key, value in changes.items()]
        with suppress(ValueError):
            edited = "\n".join([text.rstrip("\n"), "", f"[skills.{tomlkit.key(skill).as_string()}]", *lines, ""])
            if tomllib.loads(edited) == expected:
                return edited
    for own_table in (tomlkit.table, tomlkit.inline_table):
        with suppress(ValueError, TOMLKitError):
            document = tomlkit.parse(text)
            _apply(document, skill, changes, [partial(tomlkit.table, True), own_table, tomlkit.inline_table])
            if tomllib.loads(edited := tomlkit.dumps(document)) == expected:
                return edited
    raise ValueError(f"the policy's layout cannot be kept; in [skills.{skill}], set or add {json.dumps(changes)}")


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(key).as_string()} = {_inline(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list) else str(tomlkit.item(value).as_string())


def _apply(document: MutableMapping[str, Any], skill: str, changes: Changes, new: list[Callable[[], Any]]) -> None:
    """`new` makes an empty table for each depth: `skills`, the skill's own, and those inside it."""

    def table(*names: str) -> Any:
        current = document
        for make, name in zip(new, names, strict=False):
            if current.get(name) is None:
                current[name] = make()
            current = current[name]
        return current

    table("skills", skill)
    for key, value in changes.items():
        *parents, name = key.split(".")
        parent = table("skills", skill, *parents)
        if isinstance(value, list) and name in parent:
            parent[name].extend(value)
        else:
            parent[name] = value
