"""Checking a plugin's description of itself. It is hostile input, and goes on to models and clients."""

import graphlib
from typing import Any

import msgspec
from pydantic_core import from_json

from skillward.home import digest
from skillward_plugins.description import (
    ID,
    MAX_TOOLS,
    About,
    Offer,
    PluginDescription,
    Schema,
    SkillDescription,
    ToolDescription,
    check_name,
)
from skillward_policies.units import parse_duration

MAX_DESCRIPTION = 8_000_000
MAX_SCHEMA, MAX_SCHEMA_DEPTH, MAX_TEXT = 200_000, 64, 32_000
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


class _Root(msgspec.Struct, rename={"definitions": "$defs", "dialect": "$schema"}):
    definitions: dict[str, Any] = {}
    dialect: str = ""
    properties: dict[str, dict[str, Any] | bool] = {}
    required: list[str] = []


def vet(data: bytes) -> PluginDescription:
    """Raises ValueError, saying what the author must change."""
    try:
        plugin = msgspec.convert(from_json(data, allow_inf_nan=False), PluginDescription)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error!s:.300}") from None
    for skill in plugin.skills:
        _vet_about(skill.about)
        if skill.manual is not None or skill.fields or skill.notes:
            raise ValueError("only a SKILL.md has a manual, fields and notes")
        if len({tool.about.name for tool in skill.tools}) < len(skill.tools):
            raise ValueError(f"two tools of {skill.about.name} have one name")
        _vet_schema(skill.settings_schema or {}, skill.about.name)
        for tool in skill.tools:
            _vet_tool(tool, skill.about.name)
    return plugin


def vet_offer(value: object, skill: SkillDescription) -> Offer:
    """A tool that fails is rejected by itself, since another party may have written it. Raises ValueError."""
    try:
        offer = msgspec.convert(value, Offer)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error!s:.300}") from None
    if len(offer.tools) + len(offer.rejected) > MAX_TOOLS:
        raise ValueError(f"it has over {MAX_TOOLS} tools")
    tools, rejected = [], dict(offer.rejected)
    taken = {name for tool in skill.tools for name in (tool.about.name, tool.about.id)}
    for tool in offer.tools:
        try:
            _vet_tool(tool, skill.about.name)
            if not taken.isdisjoint(names := {tool.about.name, tool.about.id or tool.about.name}):
                raise ValueError("another of its tools has this name")
        except ValueError as error:
            rejected[tool.about.name] = str(error)
        else:
            taken |= names
            tools.append(tool)
    return Offer(tools=tuple(tools), rejected={name[:128]: reason[:1000] for name, reason in rejected.items()})


def spoken_digest(plugin: PluginDescription) -> str:
    """Changes with the words that reach a model, and not with how a later Skillward spells a schema."""

    def descriptions(node: Any) -> list[Any]:
        own = [node["description"]] if type(node) is dict and type(node.get("description")) is str else []
        return own + [text for child in _children(node) for text in descriptions(child)]

    words: list[object] = []
    for skill in plugin.skills:
        words += skill.about.name, skill.about.guidance(), *["toolset"] * (skill.toolset is not None)
        for tool in skill.tools:
            arguments = sorted(tool.input_schema.get("properties", ())), sorted(descriptions(tool.input_schema))
            words += tool.about.name, tool.level, tool.docstring, tool.about.guidance(), arguments
    return digest(words)


def _vet_tool(tool: ToolDescription, skill: str) -> None:
    _vet_about(tool.about, tool.docstring)
    name = check_name(f"{skill}_{tool.about.name}", "the tool")
    if tool.timeout is not None:
        parse_duration(tool.timeout)
    if tool.input_schema.get("type") != "object":
        raise ValueError(f"the arguments of {name} are not an object")
    _vet_schema(tool.input_schema, name)
    _vet_schema(tool.output_schema or {}, name)


def _vet_about(about: About, docstring: str = "") -> None:
    check_name(about.name, "the name")
    if about.id is not None and not ID.fullmatch(about.id):
        raise ValueError(f"the id of {about.name} must be up to 128 letters, digits and _ . : -")
    if len(msgspec.json.encode(about)) + len(docstring) > MAX_TEXT:
        raise ValueError(f"the text that describes {about.name} is longer than {MAX_TEXT} characters")


def _vet_schema(schema: Schema, owner: str) -> None:
    if len(msgspec.json.encode(schema)) > MAX_SCHEMA:
        raise ValueError(f"a schema of {owner} is larger than {MAX_SCHEMA} bytes")
    try:  # the parts that we, and MCP's own types, take apart
        definitions = msgspec.convert(schema, _Root).definitions
    except msgspec.ValidationError as error:
        raise ValueError(f"a schema of {owner} is malformed: {error!s:.200}") from None
    targets = {f"#/$defs/{name}": definition for name, definition in definitions.items()}

    level: list[Any] = [schema]
    for _ in range(MAX_SCHEMA_DEPTH):
        for node in level:
            # A client that followed one of these would fetch from the network, or fail.
            reference = node.get("$ref") if type(node) is dict else None
            if type(reference) is str and reference not in targets:
                raise ValueError(f"a schema of {owner} refers to something outside itself")
            if type(node) is dict and any(type(node.get(key)) is str for key in ("$dynamicRef", "$id")):
                raise ValueError(f"a schema of {owner} uses $dynamicRef or $id")
        level = [child for node in level for child in _children(node)]
    if level:
        raise ValueError(f"a schema of {owner} is nested deeper than {MAX_SCHEMA_DEPTH} levels")

    try:
        graphlib.TopologicalSorter({name: _aliases(node) for name, node in targets.items()}).prepare()
    except graphlib.CycleError:
        raise ValueError(f"a schema of {owner} is defined as itself, so no validator would finish") from None


def _children(node: Any) -> list[Any]:
    return list(node.values()) if type(node) is dict else node if type(node) is list else []


def _aliases(node: Any) -> list[str]:
    """The references that apply to the very same value, and not to a part of it."""
    if type(node) is list:
        return [alias for item in node for alias in _aliases(item)]
    if type(node) is not dict:
        return []
    own = [node["$ref"]] if type(node.get("$ref")) is str else []
    return own + _aliases([node[key] for key in _SAME_VALUE if key in node])
